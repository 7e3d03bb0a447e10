//! The passes that one GPU's events need.

use std::ops::Range;
use std::sync::Arc;

use super::bounds::Bounds;
use super::formula::Formula;
use super::metric::{INSTRUCTIONS, Metric, Pipe};
use crate::counting::backend::PassGroup;
use crate::counting::inventory::Inventory;
use crate::counting::plan::{Plan, Planned, can_count};
use crate::counting::witness::Witness;
use crate::error::Result;
use crate::events::event::patches_kernels;
use crate::events::form::DURATION;
use crate::nvidia::cupti::padding::Padding;

/// The pass that counts all launches that no other pass measures.
pub(crate) const BULK: usize = 0;

const IN_EVERY_BULK: [&str; 2] = ["smsp__inst_executed.sum", "sm__warps_launched.sum"];
const BLOCKS: [&str; 2] = ["sm__ctas_launched.sum", "sm__ctas_launched.avg"];
/// Gives the same count as `smsp__inst_executed`.
const SASS_INSTRUCTIONS: &str = "smsp__sass_inst_executed.sum";

/// Getting back to a pass runs all others of its set-up, at about 10 ms each.
const MOST_PASSES_IN_A_SET_UP: usize = 12;

pub struct Pass {
    /// Indices of the metrics that the pass counts.
    pub metrics: Range<usize>,
    /// If the metrics need several passes each, the indices of all those passes.
    pub joint: Option<Range<usize>>,
    pub patches_kernels: bool,
    /// Witnesses can rule out all of its metrics.
    pub is_witnessed: bool,
    /// Counted after the pass's metrics: the range's time, or a patched launch's instructions.
    pub extra: Option<&'static str>,
}

/// The passes that witnesses can spare come last.
#[derive(Default)]
pub struct Passes {
    pub metrics: Vec<Metric>,
    pub all: Vec<Pass>,
    /// The metric of launched warps, if it fits the bulk pass.
    pub warps: Option<usize>,
    /// The metrics of all launched blocks and of the average SM's, in any pass.
    pub blocks: [Option<usize>; 2],
    /// The figures of `traced_instructions` were measured on this chip.
    pub knows_tracing: bool,
    /// What measuring adds to a kernel's time.
    pub padding: Padding,
}

impl Passes {
    pub fn on_chip(chip: &str) -> Self {
        Self {
            knows_tracing: chip == "GH100",
            padding: Padding::of_user_range(chip),
            ..Self::default()
        }
    }

    /// The instructions that concurrent tracing adds to kernels.
    pub fn traced_instructions(&self, kernels: f64, warps: f64) -> Bounds {
        // On an H100, five kernels of 32 to 32,768 warps had exactly this.
        let added = Bounds::exact(40.0 * kernels + 8.0 * warps);
        if self.knows_tracing { added } else { added.widened(added.best) }
    }

    pub fn plan(inventory: &Inventory, device: usize, formulas: &[Formula]) -> Result<Self> {
        let catalog = inventory.backend(device)?.catalog();
        let fits = |metrics: &[String], more: &str| -> Result<bool> {
            let all = [metrics, &[more.to_owned()]].concat();
            Ok(can_count(inventory, device, more) && catalog.fit_one_pass(&all)?)
        };
        let terms = Vec::from_iter(formulas.iter().flat_map(|it| &it.terms).map(|it| &it.0));
        let mut names = Vec::from(IN_EVERY_BULK.map(String::from));
        for choices in Pipe::wanted_for(&terms) {
            for pipe in choices {
                if fits(&names, pipe)? {
                    names.push(pipe.to_owned());
                    break;
                }
            }
        }
        let names = names.iter().chain(terms).map(|name| format!("{name}:device={device}"));
        let names = Vec::from_iter(names);
        let names = Vec::from_iter(names.iter().map(String::as_str));
        let plan = Plan::sparing_tensor_passes(inventory, &names, true)?;

        let patches = |planned: &Planned| patches_kernels(&planned.event.metric());
        let spread = plan.left_out.iter().map(|(planned, _)| planned.clone());
        let (patching, plain): (Vec<_>, Vec<_>) = spread.partition(patches);
        let mut sets = Vec::from_iter(plan.sets.iter().map(|set| (set, false)));
        sets.extend([(&plain, true), (&patching, true)].iter().filter(|it| !it.0.is_empty()));
        let is_witnessed = |set: &[Planned]| !plan.witnesses_of(set).is_empty();
        sets.sort_by_key(|&(set, is_joint)| (is_witnessed(set), is_joint, set.iter().any(patches)));

        let mut passes = Self::on_chip(&inventory.label(device)?.chip);
        for (set, is_joint) in sets {
            let counted = Vec::from_iter(set.iter().map(|planned| planned.event.metric()));
            let metrics = passes.metrics.len()..passes.metrics.len() + set.len();
            let witness = |it: &Planned| plan.witnesses_of(std::slice::from_ref(it)).pop();
            passes.metrics.extend(set.iter().map(|it| Metric::new(&it.event, witness(it))));
            let patches_kernels = set.iter().any(patches);
            let has_time = passes.metrics[metrics.clone()].iter().any(|it| it.power_of_time != 0);
            let extra = match patches_kernels {
                true => {
                    (!is_joint && fits(&counted, SASS_INSTRUCTIONS)?).then_some(SASS_INSTRUCTIONS)
                }
                false => has_time.then_some(DURATION),
            };
            let count = if is_joint { inventory.passes_to_combine(device, &counted)? } else { 1 };
            let own = passes.all.len()..passes.all.len() + count;
            passes.all.extend(own.clone().map(|_| Pass {
                metrics: metrics.clone(),
                joint: is_joint.then(|| own.clone()),
                patches_kernels,
                is_witnessed: is_witnessed(set),
                extra,
            }));
        }
        Ok(passes.linked())
    }

    /// Gives each metric the indices of its pipe and of its witness.
    pub fn linked(mut self) -> Self {
        let in_bulk = |name: &str| self.find(name).filter(|&it| self.is_in_bulk_count(it));
        let link = |metric: &Metric| {
            let witness = metric.witness.and_then(|it| self.find(it.metrics()[0]));
            (Pipe::of(&metric.name, in_bulk), witness)
        };
        let links = Vec::from_iter(self.metrics.iter().map(link));
        (self.warps, self.blocks) = (in_bulk(IN_EVERY_BULK[1]), BLOCKS.map(|it| self.find(it)));
        for (metric, link) in self.metrics.iter_mut().zip(links) {
            (metric.pipe, metric.witness_metric) = link;
        }
        self
    }

    /// For each of the first `count` passes, its metrics among those that are set up together.
    pub fn groups(&self, count: usize) -> Vec<PassGroup> {
        let mut set_ups: Vec<Vec<&[Pass]>> = Vec::new();
        for group in self.all[..count].chunk_by(|left, right| left.metrics == right.metrics) {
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
            let lists = set_up.iter().map(|group| self.names(&group[0], |it| &it.counted));
            let all: Arc<[_]> = lists.collect();
            for (index, group) in set_up.iter().enumerate() {
                by_pass.extend(group.iter().map(|_| PassGroup { all: all.clone(), index }));
            }
        }
        by_pass
    }

    /// The names of all that a pass counts.
    pub fn names(&self, pass: &Pass, name: fn(&Metric) -> &String) -> Vec<String> {
        let own = self.metrics[pass.metrics.clone()].iter().map(name).cloned();
        own.chain(pass.extra.map(String::from)).collect()
    }

    /// The values of `names` by metric, and NaN for other passes' metrics unless a witness rules
    /// them out. A range has idle time too, so its time is divided out of timed metrics.
    pub fn spread(&self, pass: usize, counted: &[f64]) -> Vec<f64> {
        let (pass, mut values) = (&self.all[pass], vec![f64::NAN; self.metrics.len()]);
        let extra = counted.get(pass.metrics.len()).copied().unwrap_or(f64::NAN);
        for (metric, value) in pass.metrics.clone().zip(counted) {
            values[metric] = value * (extra / 1e9).powi(-self.metrics[metric].power_of_time);
        }
        if pass.patches_kernels {
            values[INSTRUCTIONS] = extra;
        }
        let value = |name: &str| Some(values[self.find(name)?]).filter(|it| it.is_finite());
        let is_ruled_out = |it: Witness| it.rules_out(value);
        let or_zero = |(metric, &value): (&Metric, &f64)| {
            if value.is_nan() && metric.witness.is_some_and(is_ruled_out) { 0.0 } else { value }
        };
        self.metrics.iter().zip(&values).map(or_zero).collect()
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.metrics.iter().position(|known| known.name == name)
    }

    pub fn cover(&self, formulas: &[Formula]) -> bool {
        let mut terms = formulas.iter().flat_map(|formula| &formula.terms);
        terms.all(|(metric, _)| self.find(metric).is_some())
    }

    pub fn is_in_bulk_count(&self, metric: usize) -> bool {
        self.all[BULK].metrics.contains(&metric) && self.metrics[metric].is_work
    }

    /// Whether estimates of other metrics rest on this metric.
    pub fn is_gauge(&self, metric: usize) -> bool {
        let is_pipe = self.metrics.iter().any(|it| it.gauge() == Some(metric));
        metric == INSTRUCTIONS || Some(metric) == self.warps || is_pipe
    }

    /// The passes of a joint metric each measure another launch.
    pub fn is_of_one_launch(&self, metric: usize) -> bool {
        self.all[self.all.partition_point(|pass| pass.metrics.end <= metric)].joint.is_none()
    }
}
