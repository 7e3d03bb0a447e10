//! The passes that one GPU's events need, and how each event follows from their metrics.

use std::ops::Range;
use std::sync::Arc;

use crate::counting::backend::PassGroup;
use crate::counting::inventory::Inventory;
use crate::counting::plan::{Plan, Planned};
use crate::counting::witness::Witness;
use crate::error::{ErrorKind, Result};
use crate::events::catalog::obstacle;
use crate::events::event::{Event, Kind, is_of_memory, patches_kernels};
use crate::events::form::{DURATION, power_of_time};
use crate::events::name::Scope;

/// Getting back to a pass runs all others of its set-up, at about 10 ms each.
const MOST_PASSES_IN_A_SET_UP: usize = 8;

/// How the values of launches make up the value of all of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Combination {
    Sum,
    /// A ratio to the elapsed time, so that launches weigh as much as they take.
    MeanOverTime,
    /// A ratio to some other counter, whose weights are not known.
    Mean,
}

/// An event as a weighted sum of metrics.
#[derive(Clone, Debug)]
pub struct Formula {
    pub terms: Vec<(String, f64)>,
    pub combination: Combination,
    /// Copies and memsets add to it too, and they are never measured.
    pub counts_copies: bool,
}

impl Formula {
    /// Fails if no number of passes can count the event.
    fn check(inventory: &Inventory, event: &Event) -> Result<()> {
        inventory.check_multiplexing(event.device)?;
        match inventory.backend(event.device)?.catalog().passes(&[event.metric()])? {
            Some(_) => Ok(()),
            None => {
                let why = obstacle(None).unwrap_or_default();
                Err(ErrorKind::MultiPass.because(format!("{} {why}", event.metric())))
            }
        }
    }

    pub fn of(inventory: &Inventory, event: &Event) -> Result<Self> {
        if event.scope == Scope::Gpu {
            return Err(ErrorKind::Unsupported.because(format!(
                "{} cannot be multiplexed, as that measures this process's kernels one by one",
                event.spelling(None)
            )));
        }
        Self::check(inventory, event)?;
        let name = format!("{}:device={}", event.spelling(None), event.device);
        let term = |addend: &String| {
            let addend = inventory.resolve(addend)?;
            Ok((Event { scale: 1.0, ..addend.clone() }.spelling(None), addend.scale))
        };
        let metric = event.metric();
        let combination = if event.kind == Kind::Counter && event.submetric.is_none() {
            Combination::Sum
        } else if metric.ends_with("_elapsed") || metric.ends_with("per_second") {
            Combination::MeanOverTime
        } else {
            Combination::Mean
        };
        Ok(Self {
            terms: inventory.addends(&name)?.iter().map(term).collect::<Result<_>>()?,
            counts_copies: combination == Combination::Sum && is_of_memory(&metric),
            combination,
        })
    }
}

pub struct Pass {
    /// Indices of the metrics that it counts.
    pub metrics: Range<usize>,
    /// For metrics that need several passes each, all of those. This is one of them.
    pub joint: Option<Range<usize>>,
    pub patches_kernels: bool,
    /// See [`Plan::witnesses_of`].
    pub witnesses: Vec<Witness>,
}

/// The most useful passes come first.
#[derive(Default)]
pub struct Passes {
    /// Events' names without a device or a scale.
    pub metrics: Vec<String>,
    /// The same as the backend names them.
    pub counted: Vec<String>,
    pub all: Vec<Pass>,
}

impl Passes {
    pub fn plan(inventory: &Inventory, device: usize, formulas: &[Formula]) -> Result<Self> {
        let terms = formulas.iter().flat_map(|formula| &formula.terms);
        let names: Vec<_> = terms.map(|(name, _)| format!("{name}:device={device}")).collect();
        let names = Vec::from_iter(names.iter().map(String::as_str));
        let plan = Plan::sparing_tensor_passes(inventory, &names)?;
        let patches = |planned: &Planned| patches_kernels(&planned.event.metric());
        let mut sets: Vec<_> = plan.sets.iter().collect();
        sets.sort_by_key(|set| (!plan.witnesses_of(set).is_empty(), set.iter().any(patches)));

        let mut passes = Self::default();
        for set in sets {
            let metrics = passes.append(set);
            let (patches_kernels, witnesses) = (set.iter().any(patches), plan.witnesses_of(set));
            passes.all.push(Pass { metrics, joint: None, patches_kernels, witnesses });
        }
        let spread = plan.left_out.iter().map(|(planned, _)| planned.clone());
        let (patching, plain): (Vec<_>, Vec<_>) = spread.partition(patches);
        for (set, patches_kernels) in [(plain, false), (patching, true)] {
            if set.is_empty() {
                continue;
            }
            let names = Vec::from_iter(set.iter().map(|planned| planned.event.metric()));
            let count = inventory.passes_to_combine(device, &names)?;
            let (metrics, joint) =
                (passes.append(&set), passes.all.len()..passes.all.len() + count);
            passes.all.extend(joint.clone().map(|_| Pass {
                metrics: metrics.clone(),
                joint: Some(joint.clone()),
                patches_kernels,
                witnesses: Vec::new(),
            }));
        }
        Ok(passes)
    }

    fn append(&mut self, set: &[Planned]) -> Range<usize> {
        let first = self.metrics.len();
        self.metrics.extend(set.iter().map(|planned| planned.event.spelling(None)));
        self.counted.extend(set.iter().map(|planned| planned.event.metric()));
        first..self.metrics.len()
    }

    /// For each pass, its metrics among those that are set up together.
    pub fn groups(&self) -> Vec<PassGroup> {
        let mut set_ups: Vec<Vec<&[Pass]>> = Vec::new();
        for group in self.all.chunk_by(|left, right| left.metrics == right.metrics) {
            let has_room = |set_up: &&mut Vec<&[Pass]>| {
                set_up.iter().map(|it| it.len()).sum::<usize>() + group.len()
                    <= MOST_PASSES_IN_A_SET_UP
            };
            match set_ups.last_mut().filter(has_room) {
                Some(set_up) => set_up.push(group),
                None => set_ups.push(vec![group]),
            }
        }
        let mut by_pass = Vec::new();
        for set_up in set_ups {
            let lists = set_up.iter().map(|group| self.with_clock(&group[0], &self.counted));
            let all: Arc<[_]> = lists.collect();
            for (index, group) in set_up.iter().enumerate() {
                by_pass.extend(group.iter().map(|_| PassGroup { all: all.clone(), index }));
            }
        }
        by_pass
    }

    /// A pass's part of `metrics` or `counted`, with the range's time where a metric depends on it.
    pub fn with_clock(&self, pass: &Pass, names: &[String]) -> Vec<String> {
        let mut names = names[pass.metrics.clone()].to_vec();
        if self.clock(pass) == Some(names.len()) {
            names.push(DURATION.into());
        }
        names
    }

    /// Where the range's time is in `with_clock`. A patched kernel has no time of its own to go by.
    fn clock(&self, pass: &Pass) -> Option<usize> {
        let own = &self.counted[pass.metrics.clone()];
        let is_needed = !pass.patches_kernels && own.iter().any(|it| power_of_time(it) != 0);
        is_needed.then(|| own.iter().position(|it| it == DURATION).unwrap_or(own.len()))
    }

    /// The values over a kernel's own time, from those over its range, which has idle time too.
    pub fn over_kernel(&self, pass: &Pass, over_range: &[f64], seconds: f64) -> Vec<f64> {
        let share = self.clock(pass).map_or(1.0, |clock| 1e9 * seconds / over_range[clock]);
        let metrics = self.counted[pass.metrics.clone()].iter().zip(over_range);
        metrics.map(|(metric, value)| value * share.powi(power_of_time(metric))).collect()
    }

    pub fn find(&self, metric: &str) -> Option<usize> {
        self.metrics.iter().position(|known| known == metric)
    }

    pub fn cover(&self, formulas: &[Formula]) -> bool {
        let mut terms = formulas.iter().flat_map(|formula| &formula.terms);
        terms.all(|(metric, _)| self.find(metric).is_some())
    }

    /// The first pass that counts this metric.
    pub fn counting(&self, metric: usize) -> usize {
        self.all.partition_point(|pass| pass.metrics.end <= metric)
    }
}
