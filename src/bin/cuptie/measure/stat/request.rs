//! What the user asks for, and the runs that it takes.

use std::collections::BTreeMap;

use cuptie::command_support::{
    Entry, Event, EventName, Inventory, LaunchValue, Metric, Plan, Planned, Witness, obstacle,
    patches_kernels,
};
use itertools::Itertools;

use crate::Result;
use crate::choice::groups::{Group, Selection};
use crate::choice::shorthand::{self, Wanted};

/// Cycles over their rate give the time with work. Unlike tracing, these counters change no kernel.
const BUSY_CYCLES: &str = "gr__cycles_active.avg";
const CYCLES_PER_SECOND: &str = "gr__cycles_elapsed.avg.per_second";
/// Each run that has room counts these, to show whether the runs did the same work. On GH100
/// the first pass of a roofline has room only for the second counter.
pub const INSTRUCTIONS: [&str; 2] = ["smsp__inst_executed.sum", "sm__inst_executed_realtime.sum"];

const STATISTICS: [&str; 4] = ["sum", "avg", "min", "max"];

/// What a kernel shows in place of counts, unless other launch values were asked for.
const MAIN_LAUNCH_VALUES: [&str; 3] =
    ["launch__grid_size", "launch__block_size", "launch__registers_per_thread"];

#[derive(Default)]
pub struct Pass {
    pub events: Vec<String>,
    /// This pass's number, for events that need several passes.
    pub number: Option<usize>,
    /// See [`Plan::witnesses_of`]. Passes with witnesses come last.
    pub witnesses: Vec<Witness>,
}

struct Shown {
    metric: Metric,
    /// The events that are summed to give the metric.
    addends: Vec<String>,
}

#[derive(Default)]
pub struct Request {
    shown: Vec<Shown>,
    pub launch_values: Vec<&'static LaunchValue>,
    /// Further values for the rules. No kernel is traced for their sake.
    pub free_launch_values: Vec<&'static LaunchValue>,
    pub groups: Selection,
    /// The metrics of `groups` that are there only as inputs of a metric that `-e` names.
    hidden: Vec<String>,
    /// Not shown: counted only to warn of rates above the hardware's peak.
    pub peaks: Selection,
    /// By their full spellings, as processes report them.
    events: BTreeMap<String, Event>,
    /// The full spellings of all events to count, in the order in which they are planned.
    counted: Vec<String>,
    /// Empty until `plan` or `multiplex`.
    pub passes: Vec<Pass>,
    /// `passes` is then one list of all events, and the program runs once.
    pub is_multiplexed: bool,
}

fn resolve(inventory: &Inventory, name: &str) -> Result<Event> {
    if EventName::parse(name)?.device.is_some() {
        Err(format!("{name}: each GPU that the program uses is measured; drop :device"))?;
    }
    Ok(inventory.resolve(name)?)
}

fn spellings(set: &[Planned]) -> Vec<String> {
    set.iter().map(|planned| planned.event.spelling(None)).collect()
}

/// The events' full spellings, if they fit one pass.
pub fn one_pass(inventory: &Inventory, names: &[&str]) -> Result<Vec<String>> {
    let planned = shorthand::expand(inventory, names, &[])?.into_iter().map(|wanted| {
        let name = match wanted {
            Wanted::Event(name) => name,
            Wanted::LaunchValue(value) => value.name.into(),
            Wanted::Metric(name, _) => Err(format!(
                "{name} is a group's metric; `cuptie plan -e {name}` shows its events"
            ))?,
        };
        resolve(inventory, &name)?;
        Ok(Planned::new(inventory, &name)?)
    });
    let plan = Plan::of(inventory, planned.collect::<Result<_>>()?)?;
    match (&plan.sets[..], plan.left_out.first()) {
        (_, Some((planned, passes))) => {
            Err(format!("{} {}", planned.name, obstacle(*passes).unwrap_or_default()).into())
        }
        ([set], None) => Ok(spellings(set)),
        (sets, None) => {
            Err(format!("the events need {} passes, and must fit one", sets.len()).into())
        }
    }
}

impl Request {
    pub fn new(inventory: &Inventory, names: &[&str], groups: &[Group]) -> Result<Self> {
        let wanted = shorthand::expand(inventory, names, groups)?;
        let is_in_groups = |name: &str| groups.iter().any(|group| group.defines(name));
        let (mut names, mut launch_values, mut named, mut singles) =
            (vec![], vec![], vec![], vec![]);
        for wanted in wanted {
            match wanted {
                Wanted::Event(name) => names.push(name),
                Wanted::LaunchValue(value) => launch_values.push(value),
                Wanted::Metric(name, group) => {
                    named.push(name);
                    singles.push(group);
                }
            }
        }
        let groups = Selection::new(&[&singles, groups].concat(), inventory)?;
        let metrics = groups.metrics().into_iter().map(|metric| metric.name);
        let mut request = Self {
            launch_values: launch_values.into_iter().unique_by(|value| value.name).collect(),
            hidden: metrics.filter(|name| !named.contains(name) && !is_in_groups(name)).collect(),
            groups,
            ..Self::default()
        };
        for name in &names {
            let event = resolve(inventory, name)?;
            let typed = EventName::parse(name)?;
            let is_bare = event.stat == "avg" && typed.stat.is_none() && typed.metric == event.base;
            let stats = if is_bare && event.submetric.is_none() {
                &STATISTICS[..]
            } else {
                &[&*event.stat]
            };
            for stat in stats {
                request.show(inventory, Event { stat: (*stat).to_owned(), ..event.clone() })?;
            }
        }
        request.counted = request.shown.iter().flat_map(|shown| shown.addends.clone()).collect();
        for name in request.groups.events() {
            request.events.insert(name.to_owned(), resolve(inventory, name)?);
            request.counted.push(name.to_owned());
        }
        inventory.check_scopes(request.events.values())?;
        if let Some(peaks) = Group::of_peaks_for(&request.groups.metrics())? {
            // Without such counters, rates are not checked.
            request.peaks = Selection::new(&[peaks], inventory).unwrap_or_default();
            // The peaks come first, to share the clock's pass, which has no `sass` counters.
            request.counted.splice(..0, request.peaks.events().into_iter().map(str::to_owned));
        }
        Ok(request)
    }

    /// What is left of the request where there are no counters.
    pub fn without_counters(&self, has_kernels: bool) -> Self {
        let mut launch_values = self.launch_values.clone();
        if launch_values.is_empty() && has_kernels {
            launch_values.extend(MAIN_LAUNCH_VALUES.into_iter().flat_map(LaunchValue::named));
        }
        let (passes, is_multiplexed) = (vec![Pass::default()], self.is_multiplexed);
        Self { launch_values, passes, is_multiplexed, ..Self::default() }
    }

    fn show(&mut self, inventory: &Inventory, event: Event) -> Result<()> {
        let metric = inventory.metric(&event, event.spelling(None))?;
        if self.shown.iter().all(|shown| shown.metric.name != metric.name) {
            let addends = inventory.addends(&metric.name)?;
            for addend in &addends {
                self.events.insert(addend.clone(), inventory.resolve(addend)?);
            }
            self.shown.push(Shown { metric, addends });
        }
        Ok(())
    }

    /// Whether the events can be multiplexed, and must be for one run. That is quicker to ask than
    /// a plan, which a multiplexed process makes for itself.
    pub fn calls_for_multiplexing(&self, inventory: &Inventory) -> Result<bool> {
        let (metrics, _) = metrics(inventory, &self.counted)?;
        Ok(self.has_counters() && inventory.passes_to_combine(0, &metrics).is_ok_and(|it| it > 1))
    }

    pub fn plan(&mut self, inventory: &Inventory) -> Result<()> {
        if !self.has_counters() {
            self.passes = vec![Pass::default()];
            return Ok(());
        }
        let clock = [BUSY_CYCLES, CYCLES_PER_SECOND];
        let mut asked_for = self.events.keys().cloned().collect_vec();
        let mut names = Vec::from_iter(self.counted.iter().map(String::as_str));
        if clock.iter().all(|name| inventory.resolve(name).is_ok()) {
            names.extend(clock);
        }
        let plan = Plan::sparing_tensor_passes(inventory, &names, false)?;
        if let Some((planned, passes)) = plan.left_out.iter().find(|(_, passes)| passes.is_none()) {
            Err(format!("{} {}", planned.name, obstacle(*passes).unwrap_or_default()))?;
        }
        let (sparable, needed): (Vec<_>, Vec<_>) =
            plan.sets.iter().partition(|set| !plan.witnesses_of(set).is_empty());
        let mut sets: Vec<_> = needed.into_iter().map(|set| spellings(set)).collect();
        let witnesses = sparable.iter().flat_map(|set| plan.witnesses_of(set));
        asked_for.extend(witnesses.flat_map(Witness::metrics).map(|&metric| metric.to_owned()));
        let mut spread: Vec<_> =
            plan.left_out.iter().map(|(planned, _)| planned.event.spelling(None)).collect();
        // The time gets a run of its own only if a formula needs it, and has no other to join.
        let has_other_run = !spread.is_empty();
        let is_for_time = |set: &mut Vec<String>| !set.iter().any(|name| asked_for.contains(name));
        let is_needed = self.groups.uses_seconds() || self.needs_plain_run();
        if let Some(time) = sets.pop_if(|set| is_for_time(set) && (has_other_run || !is_needed)) {
            spread.extend(time.into_iter().filter(|_| has_other_run));
        }
        // The first run gives the wall time and the energy, which `sass` counters would spoil.
        sets.sort_by_key(|set| set.iter().any(|event| patches_kernels(event)));

        let pass = |events, witnesses| Pass { events, number: None, witnesses };
        self.passes.extend(sets.into_iter().map(|set| pass(set, Vec::new())));
        if has_other_run {
            let passes = inventory.passes_to_combine(0, &metrics(inventory, &spread)?.0)?;
            let pass = |number| Pass { events: spread.clone(), number, witnesses: Vec::new() };
            self.passes.extend((0..passes).map(Some).map(pass));
        }
        self.passes
            .extend(sparable.into_iter().map(|set| pass(spellings(set), plan.witnesses_of(set))));
        Ok(())
    }

    /// If there are several runs, each run that has room counts instructions too.
    pub fn add_checks(&mut self, inventory: &Inventory) {
        let has_several_runs = self.passes.len() > 1;
        for pass in self.passes.iter_mut().filter(|pass| has_several_runs && pass.number.is_none())
        {
            for check in INSTRUCTIONS {
                let with_check =
                    Vec::from_iter(pass.events.iter().map(String::as_str).chain([check]));
                if let Ok(events) = one_pass(inventory, &with_check) {
                    pass.events = events;
                }
            }
        }
    }

    /// Whether launch values need a run with unpatched kernels, beside the runs for the events.
    fn needs_plain_run(&self) -> bool {
        let all_patch = self.events.values().all(|event| patches_kernels(&event.metric()));
        let needs_unpatched = self.launch_values.iter().any(|it| it.needs_unpatched_launch());
        needs_unpatched && all_patch
    }

    pub fn add_launch_values_of_rules(&mut self) {
        let is_new =
            |value: &&LaunchValue| self.launch_values.iter().all(|it| it.name != value.name);
        self.free_launch_values =
            self.groups.launch_values().filter(is_new).unique_by(|value| value.name).collect();
    }

    /// Puts all passes into one run. Its times come from tracing, so it needs no clock.
    pub fn multiplex(&mut self) {
        let mut events = self.counted.iter().unique().cloned().collect_vec();
        if events.is_empty() {
            // With only launch values: a GPU is watched only if it has something to count.
            events.push(BUSY_CYCLES.into());
        }
        self.passes = vec![Pass { events, number: None, witnesses: Vec::new() }];
        self.is_multiplexed = true;
    }

    pub fn metrics(&self) -> Vec<Metric> {
        let mut of_groups = self.groups.metrics();
        of_groups.retain(|metric| !self.hidden.contains(&metric.name));
        let own = self.shown.iter().map(|shown| &shown.metric);
        let own = own.filter(|metric| !of_groups.iter().any(|known| known.name == metric.name));
        let metric = |value: &&LaunchValue| Metric {
            name: value.name.into(),
            unit: value.unit.into(),
            additive: false,
        };
        let asked_for = own.cloned().chain(self.launch_values.iter().map(metric));
        let free = self.free_launch_values.iter().map(metric);
        asked_for.chain(of_groups.iter().cloned()).chain(free).collect()
    }

    /// Whether `sass` counters patch all launches of the run that the host's times are from.
    pub fn slows_first_run(&self) -> bool {
        let mut events = self.passes.iter().take(1).flat_map(|first| &first.events);
        !self.is_multiplexed && events.any(|event| patches_kernels(event))
    }

    pub fn main_metrics(&self) -> Vec<String> {
        let mut main = self.groups.main_among(&self.metrics());
        main.retain(|name| self.free_launch_values.iter().all(|value| value.name != name));
        main
    }

    /// The base names of all events that `-e` and the groups need.
    pub fn event_names(&self) -> Vec<&str> {
        self.events.values().map(|event| event.base.as_str()).collect()
    }

    pub fn has_counters(&self) -> bool {
        !self.events.is_empty()
    }

    /// True if two processes' values of this event can be summed.
    pub fn is_additive(&self, counted: &str) -> bool {
        self.events.get(counted).is_some_and(Event::is_additive)
    }

    /// False for the events that we count only for ourselves, such as the clock.
    pub fn wants(&self, counted: &str) -> bool {
        self.events.contains_key(counted)
    }

    /// The metrics that are computed from an event.
    pub fn dependents_of(&self, event: &str) -> impl Iterator<Item = &String> {
        let shown = self.shown.iter().filter(move |it| it.addends.iter().any(|own| own == event));
        shown.map(|shown| &shown.metric.name).chain(self.groups.dependents_of(event))
    }

    /// Adds the metrics of `-e` to those of the groups, and takes the hidden ones out.
    pub fn with_shown(
        &self,
        mut of_groups: BTreeMap<String, f64>,
        counted: &Entry,
    ) -> BTreeMap<String, f64> {
        of_groups.retain(|name, _| !self.hidden.contains(name));
        for Shown { metric, addends } in &self.shown {
            if let Some(sum) = addends.iter().map(|addend| counted.value(addend)).sum() {
                of_groups.entry(metric.name.clone()).or_insert(sum);
            }
        }
        of_groups
    }
}

pub fn busy_seconds(counted: &Entry) -> Option<f64> {
    Some(counted.value(BUSY_CYCLES)? / counted.value(CYCLES_PER_SECOND)?)
        .filter(|seconds| seconds.is_finite())
}

/// The events' CUPTI metric names, and their scales.
pub fn metrics(inventory: &Inventory, events: &[String]) -> Result<(Vec<String>, Vec<f64>)> {
    let events = events.iter().map(|name| inventory.resolve(name));
    Ok(events
        .map(|event| event.map(|event| (event.metric(), event.scale)))
        .collect::<Result<_, _>>()?)
}
