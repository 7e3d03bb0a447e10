//! Splits a list of events into sets that each fit one pass.

use std::collections::BTreeSet;

use crate::counting::inventory::Inventory;
use crate::error::{ErrorKind, Result};
use crate::events::event::Event;
use crate::events::name::{EventName, PAPI_PREFIX};

/// The most events in one control or PAPI event set.
pub const CUPTIE_MAX_EVENTS: usize = 256;

const MAX_PLANNED_EVENTS: usize = 1024;

/// Placing an event asks CUPTI about it beside each set, at some milliseconds a question.
const MOST_PLACED_SINGLY: usize = 32;

/// The busy cycles of the tensor pipe, and its instructions that are no matrix products. Chips with
/// the second use that pipe for FP16 arithmetic and for loading constants.
const TENSOR_WITNESSES: [&str; 2] =
    ["sm__pipe_tensor_cycles_active.sum", "sm__inst_executed_pipe_tensor_op_hmma_type_hfma2.sum"];
/// On GH100. Where it differs, a kernel with such instructions is not spared any pass.
const CYCLES_PER_HFMA2: f64 = 2.0;

/// From the values of a plan's witnesses.
pub fn shows_no_tensor_operations(witnesses: &[f64]) -> bool {
    let explained = |hfma2: &[f64]| CYCLES_PER_HFMA2 * hfma2.iter().sum::<f64>();
    witnesses.split_first().is_some_and(|(cycles, hfma2)| *cycles == explained(hfma2))
}

fn counts_tensor_operations(event: &Event) -> bool {
    event.base.starts_with("sm__ops_path_tensor_") && event.is_additive()
}

pub fn check_event_count(count: usize) -> Result<()> {
    match count {
        0 => Err(ErrorKind::InvalidInput.because("a set needs at least one event")),
        1..=CUPTIE_MAX_EVENTS => Ok(()),
        _ => Err(ErrorKind::TooMany.because(format!(
            "{count} events are more than the limit of {CUPTIE_MAX_EVENTS} in a set"
        ))),
    }
}

/// The distinct metrics of one device's events, in order.
pub fn metrics_on<'a>(device: usize, events: impl IntoIterator<Item = &'a Event>) -> Vec<String> {
    let mut metrics = Vec::new();
    for metric in events.into_iter().filter(|event| event.device == device).map(Event::metric) {
        if !metrics.contains(&metric) {
            metrics.push(metric);
        }
    }
    metrics
}

#[derive(Clone)]
pub struct Planned {
    /// As `PAPI_add_named_event` takes it.
    pub name: String,
    pub event: Event,
    /// The other events that a preset counts, on the same device.
    pub companions: Vec<Event>,
}

impl Planned {
    pub fn new(inventory: &Inventory, name: &str) -> Result<Self> {
        let event = inventory.resolve(name)?;
        let name = format!("{PAPI_PREFIX}{}", event.spelling(EventName::parse(name)?.device));
        Ok(Self { name, event, companions: Vec::new() })
    }

    fn events(&self) -> impl Iterator<Item = &Event> {
        [&self.event].into_iter().chain(&self.companions)
    }

    fn metrics(&self) -> Vec<String> {
        metrics_on(self.event.device, self.events())
    }
}

/// A list of events as few single-pass sets.
#[derive(Default)]
pub struct Plan {
    pub sets: Vec<Vec<Planned>>,
    /// Events that do not fit one pass even alone, and the passes that they need.
    pub left_out: Vec<(Planned, Option<usize>)>,
    /// Metrics that were added to show whether the sets of only tensor operations are needed.
    pub witnesses: Vec<String>,
}

impl Plan {
    pub fn check_length(events: usize) -> Result<()> {
        if events > MAX_PLANNED_EVENTS {
            return Err(ErrorKind::TooMany.because(format!(
                "{events} events are more than the limit of {MAX_PLANNED_EVENTS} in a plan"
            )));
        }
        Ok(())
    }

    pub fn new(inventory: &Inventory, names: &[&str]) -> Result<Self> {
        Self::check_length(names.len())?;
        let events = names.iter().map(|name| Planned::new(inventory, name));
        Self::of(inventory, events.collect::<Result<_>>()?)
    }

    /// As `new` for one GPU's events, but with witnesses if those spare passes for a program
    /// without tensor operations.
    pub fn sparing_tensor_passes(inventory: &Inventory, names: &[&str]) -> Result<Self> {
        let plain = Self::new(inventory, names)?;
        let (mut tensor, mut others): (Vec<_>, Vec<_>) = (names.iter())
            .map(|name| Planned::new(inventory, name))
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .partition(|planned| counts_tensor_operations(&planned.event));
        let mut seen = BTreeSet::new();
        tensor.retain(|planned| seen.insert(planned.name.clone()));
        let Some(device) = tensor.first().map(|planned| planned.event.device) else {
            return Ok(plain);
        };
        let witness = |name| Planned::new(inventory, &format!("{name}:device={device}")).ok();
        let witnesses: Vec<_> = TENSOR_WITNESSES.into_iter().map_while(witness).collect();
        let known = |it: &&Planned| others.iter().all(|other| other.event != it.event);
        others.extend(Vec::from_iter(witnesses.iter().filter(known).cloned()));
        let mut sparing = Self::of(inventory, others)?;
        if witnesses.is_empty() || sparing.sets.len() >= plain.sets.len() {
            return Ok(plain);
        }
        sparing.add_singly(inventory, tensor)?;
        sparing.witnesses = witnesses.iter().map(|planned| planned.event.metric()).collect();
        Ok(sparing)
    }

    /// Whether all events of the set are 0 where the witnesses show no tensor operations.
    pub fn can_spare(&self, set: &[Planned]) -> bool {
        !self.witnesses.is_empty() && set.iter().all(|it| counts_tensor_operations(&it.event))
    }

    /// Puts each event into the first set that has room for it.
    pub fn of(inventory: &Inventory, mut events: Vec<Planned>) -> Result<Self> {
        Self::check_length(events.len())?;
        let mut names = BTreeSet::new();
        events.retain(|planned| names.insert(planned.name.clone()));
        // Otherwise each query for passes would create a context and destroy it again.
        let devices = BTreeSet::from_iter(events.iter().map(|planned| planned.event.device));
        let hold = |&device| inventory.backend(device)?.catalog().hold_a_context();
        let _contexts = devices.iter().map(hold).collect::<Result<Vec<_>>>()?;
        let mut plan = Self::default();
        if events.len() > MOST_PLACED_SINGLY {
            for device in devices {
                plan.pack(inventory, device, &mut events)?;
            }
        }
        plan.add_singly(inventory, events).map(|()| plan)
    }

    fn add_singly(&mut self, inventory: &Inventory, events: Vec<Planned>) -> Result<()> {
        for planned in events {
            match inventory.backend(planned.event.device)?.catalog().passes(&planned.metrics())? {
                Some(0 | 1) => self.place(inventory, planned)?,
                passes => self.left_out.push((planned, passes)),
            }
        }
        Ok(())
    }

    /// Moves into sets those of a device's events that its catalog can sort quickly.
    fn pack(
        &mut self,
        inventory: &Inventory,
        device: usize,
        events: &mut Vec<Planned>,
    ) -> Result<()> {
        let is_own = |planned: &Planned| planned.event.device == device;
        let own: Vec<_> = events.iter().filter(|planned| is_own(planned)).cloned().collect();
        let items: Vec<_> = own.iter().map(Planned::metrics).collect();
        for pass in inventory.backend(device)?.catalog().pack(&items, CUPTIE_MAX_EVENTS)? {
            let members: Vec<_> = pass.iter().map(|&index| own[index].clone()).collect();
            events.retain(|planned| members.iter().all(|member| member.name != planned.name));
            let has_room = |set: &&mut Vec<Planned>| {
                set.len() + members.len() <= CUPTIE_MAX_EVENTS && !set.iter().any(is_own)
            };
            match self.sets.iter_mut().find(has_room) {
                Some(set) => set.extend(members),
                None => self.sets.push(members),
            }
        }
        Ok(())
    }

    fn place(&mut self, inventory: &Inventory, planned: Planned) -> Result<()> {
        let device = planned.event.device;
        let catalog = inventory.backend(device)?.catalog();
        for set in self.sets.iter_mut().filter(|set| set.len() < CUPTIE_MAX_EVENTS) {
            let events = set.iter().chain([&planned]).flat_map(Planned::events);
            if catalog.fit_one_pass(&metrics_on(device, events))? {
                set.push(planned);
                return Ok(());
            }
        }
        self.sets.push(vec![planned]);
        Ok(())
    }
}
