//! Splits a list of events into sets that each fit one pass.

use std::collections::{BTreeMap, BTreeSet};

use crate::counting::inventory::Inventory;
use crate::counting::witness::Witness;
use crate::error::{ErrorKind, Result};
use crate::events::event::{Event, metrics_on};
use crate::events::name::{EventName, PAPI_PREFIX};

/// The most events in one control or PAPI event set.
pub const CUPTIE_MAX_EVENTS: usize = 256;

const MAX_PLANNED_EVENTS: usize = 1024;

/// Placing an event asks CUPTI about it beside each set, at some milliseconds a question.
const MOST_PLACED_SINGLY: usize = 12;

pub fn can_count(inventory: &Inventory, device: usize, metric: &str) -> bool {
    // Resolving an unknown name would search for suggestions.
    inventory.backend(device).is_ok_and(|backend| backend.catalog().has_metric(metric))
        && inventory.resolve(&format!("{metric}:device={device}")).is_ok()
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

    pub fn events(&self) -> impl Iterator<Item = &Event> + Clone {
        [&self.event].into_iter().chain(&self.companions)
    }
}

/// One GPU's events that must share a set.
type Item = Vec<Planned>;

fn metrics_of(item: &[Planned]) -> Vec<String> {
    metrics_on(item[0].event.device, item.iter().flat_map(Planned::events))
}

/// A list of events as few single-pass sets.
#[derive(Default)]
pub struct Plan {
    pub sets: Vec<Vec<Planned>>,
    /// Events that do not fit one pass even alone, and the passes that they need.
    pub left_out: Vec<(Planned, Option<usize>)>,
    /// By the name of the event that the witness can rule out. The sets count its metrics too.
    witnesses: BTreeMap<String, Witness>,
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
    /// without tensor operations. The sets that can be spared come last.
    ///
    /// On GH100, tensor operations add 14 ms to each start of their pass. So if the sets are
    /// `multiplexed`, the needed ones get no such event, even at the price of another spare set.
    pub fn sparing_tensor_passes(
        inventory: &Inventory,
        names: &[&str],
        multiplexed: bool,
    ) -> Result<Self> {
        let plain = Self::new(inventory, names)?;
        let (mut tensor, mut items, mut witnesses) = (Vec::new(), Vec::new(), BTreeMap::new());
        let events = names.iter().map(|name| Planned::new(inventory, name));
        for planned in without_repeats(events.collect::<Result<_>>()?) {
            let device = planned.event.device;
            let witness = Witness::of(&planned.event, |it| can_count(inventory, device, it));
            witnesses.extend(witness.map(|it| (planned.name.clone(), it)));
            if witness.is_some() { &mut tensor } else { &mut items }.push(vec![planned]);
        }
        let Some(device) = tensor.first().map(|item| item[0].event.device) else {
            return Ok(plain);
        };
        // A witness's metrics share a set, so that they count the same launches.
        for witness in BTreeSet::from_iter(witnesses.values()) {
            let plan = |metric| Planned::new(inventory, &format!("{metric}:device={device}"));
            let mut item = witness.metrics().iter().map(plan).collect::<Result<Item>>()?;
            item.retain(|new| items.iter().flatten().all(|known| known.event != new.event));
            items.extend((!item.is_empty()).then_some(item));
        }
        let (mut sparing, mut sets) = (Self { witnesses, ..Self::default() }, Vec::new());
        for items in if multiplexed { vec![items, tensor] } else { vec![[items, tensor].concat()] }
        {
            let part = Self::of_items(inventory, items)?;
            sets.extend(part.sets);
            sparing.left_out.extend(part.left_out);
        }
        // The FP64 set can come last, as work with only FP64 products skips the other sets.
        sets.sort_by_key(|set| {
            let witnesses = sparing.witnesses_of(set);
            (!witnesses.is_empty(), witnesses.contains(&Witness::Dmma))
        });
        let needed = sets.partition_point(|set| sparing.witnesses_of(set).is_empty());
        Ok(if needed < plain.sets.len() { Self { sets, ..sparing } } else { plain })
    }

    /// The witnesses that together rule out all of a set. Empty if the set is always needed.
    pub fn witnesses_of(&self, set: &[Planned]) -> Vec<Witness> {
        let each = set.iter().map(|planned| self.witnesses.get(&planned.name).copied());
        Vec::from_iter(each.collect::<Option<BTreeSet<_>>>().unwrap_or_default())
    }

    /// Puts each event into the first set that has room for it.
    pub fn of(inventory: &Inventory, events: Vec<Planned>) -> Result<Self> {
        Self::check_length(events.len())?;
        Self::of_items(inventory, without_repeats(events).map(|it| vec![it]).collect())
    }

    fn of_items(inventory: &Inventory, mut items: Vec<Item>) -> Result<Self> {
        // Otherwise each query for passes would create a context and destroy it again.
        let devices = BTreeSet::from_iter(items.iter().map(|item| item[0].event.device));
        let hold = |&device| inventory.backend(device)?.catalog().hold_a_context();
        let _contexts = devices.iter().map(hold).collect::<Result<Vec<_>>>()?;
        let mut plan = Self::default();
        if items.len() > MOST_PLACED_SINGLY {
            for device in devices {
                plan.pack(inventory, device, &mut items)?;
            }
        }
        items.into_iter().try_for_each(|item| plan.place(inventory, item)).map(|()| plan)
    }

    /// Moves into sets those of a device's items that its catalog can sort quickly.
    fn pack(&mut self, inventory: &Inventory, device: usize, items: &mut Vec<Item>) -> Result<()> {
        let is_own = |planned: &Planned| planned.event.device == device;
        let own = Vec::from_iter(items.iter().filter(|item| is_own(&item[0])).cloned());
        let metrics = Vec::from_iter(own.iter().map(|item| metrics_of(item)));
        // Some items have several events.
        let most = CUPTIE_MAX_EVENTS - own.iter().map(|item| item.len() - 1).sum::<usize>();
        for pass in inventory.backend(device)?.catalog().pack(&metrics, most)? {
            let members = Vec::from_iter(pass.iter().flat_map(|&index| own[index].clone()));
            items.retain(|item| members.iter().all(|member| member.name != item[0].name));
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

    fn place(&mut self, inventory: &Inventory, item: Item) -> Result<()> {
        let device = item[0].event.device;
        let catalog = inventory.backend(device)?.catalog();
        let passes = catalog.passes(&metrics_of(&item))?;
        if !matches!(passes, Some(0 | 1)) {
            self.left_out.extend(item.into_iter().map(|planned| (planned, passes)));
            return Ok(());
        }
        for set in self.sets.iter_mut().filter(|set| set.len() + item.len() <= CUPTIE_MAX_EVENTS) {
            let events = set.iter().chain(&item).flat_map(Planned::events);
            if catalog.fit_one_pass(&metrics_on(device, events))? {
                set.extend(item);
                return Ok(());
            }
        }
        self.sets.push(item);
        Ok(())
    }
}

fn without_repeats(events: Vec<Planned>) -> impl Iterator<Item = Planned> {
    let mut names = BTreeSet::new();
    events.into_iter().filter(move |planned| names.insert(planned.name.clone()))
}
