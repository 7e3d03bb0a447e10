//! An account's totals, from the launches of each class and that class's samples.

use std::collections::BTreeMap;
use std::ffi::CStr;

use super::class::Class;
use super::{Account, Book, Tally};
use crate::counting::multiplex::estimator::{Population, Prediction};
use crate::counting::multiplex::passes::{Combination, Formula};
use crate::nvidia::cupti::callbacks::Work;
use crate::results::Estimate;

/// The totals of some launches.
#[derive(Clone, Debug, Default)]
pub struct Figures {
    /// Of kernels and graphs.
    pub launches: u64,
    /// With copies and memsets. `None` if some kernel was never timed.
    pub seconds: Option<f64>,
    /// For each formula. The value is NaN if there were launches and none of them has one.
    pub values: Vec<(f64, Estimate)>,
}

/// All runs of a kernel inside graphs.
#[derive(Clone, Copy)]
pub struct KernelTime {
    pub symbol: &'static CStr,
    pub calls: u64,
    pub seconds: f64,
}

impl KernelTime {
    pub(super) fn new(symbol: &'static CStr) -> Self {
        Self { symbol, calls: 0, seconds: 0.0 }
    }

    pub(super) fn add(&mut self, seconds: f64) {
        self.calls += 1;
        self.seconds += seconds;
    }
}

#[derive(Clone, Copy)]
struct Part<'a> {
    class: &'a Class,
    tally: &'a Tally,
}

impl Part<'_> {
    fn runs_kernels(&self) -> bool {
        matches!(self.class.work, Work::Kernel | Work::Graph)
    }

    /// A launch that was patched, or whose record has not come yet, takes the mean of the others.
    fn seconds(&self) -> Option<f64> {
        if !self.runs_kernels() {
            return Some(self.tally.times.seconds);
        }
        Some(self.tally.times.mean().or(self.class.recent_seconds())? * self.tally.launches as f64)
    }
}

impl Book {
    fn parts(&self, account: Account) -> impl Iterator<Item = Part<'_>> {
        let tallies = self.tallies.get(&account).into_iter().flatten();
        let tallies = tallies.filter(|(_, tally)| tally.launches > 0);
        tallies.map(|(&class, tally)| Part { class: &self.classes[class], tally })
    }

    pub fn figures(&self, account: Account, formulas: &[Formula]) -> Figures {
        self.add_up(&Vec::from_iter(self.parts(account)), formulas)
    }

    /// By the name that `name` gives each kernel's symbol, and `None` for graphs.
    pub fn figures_by_kernel(
        &self,
        account: Account,
        formulas: &[Formula],
        mut name: impl FnMut(Option<&'static CStr>) -> String,
    ) -> Vec<(String, Figures)> {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for part in self.parts(account).filter(Part::runs_kernels) {
            let symbol = (part.class.work == Work::Kernel).then_some(part.class.symbol);
            by_name.entry(name(symbol)).or_default().push(part);
        }
        by_name.into_iter().map(|(name, parts)| (name, self.add_up(&parts, formulas))).collect()
    }

    /// Of all copies and memsets.
    pub fn copy_seconds(&self) -> f64 {
        let copies = self.unmeasurable.get(&(c"", false));
        copies.map_or(0.0, |&class| self.classes[class].times.seconds)
    }

    pub fn kernels_in_graphs(&self) -> impl Iterator<Item = KernelTime> {
        self.in_graphs.values().map(|(time, _)| *time)
    }

    fn add_up(&self, parts: &[Part], formulas: &[Formula]) -> Figures {
        let kernels = parts.iter().filter(|part| part.runs_kernels());
        let launches = kernels.map(|part| part.tally.launches).sum();
        let value = |formula| {
            let (value, estimate) = self.estimate(parts, formula);
            (value, Estimate { launches, ..estimate })
        };
        Figures {
            launches,
            seconds: parts.iter().map(Part::seconds).sum(),
            values: formulas.iter().map(value).collect(),
        }
    }

    fn estimate(&self, parts: &[Part], formula: &Formula) -> (f64, Estimate) {
        // The shortest that anything runs, so that untimed launches weigh something.
        const LEAST_SECONDS: f64 = 1e-6;
        let (mut known, mut measured, mut unknown_seconds) = (Vec::new(), 0, 0.0);
        for part in parts.iter().filter(|part| part.runs_kernels() || formula.counts_copies) {
            let seconds = part.seconds().unwrap_or(LEAST_SECONDS * part.tally.launches as f64);
            match self.predict(*part, formula) {
                Some((prediction, count, left_out)) if left_out < 1.0 => {
                    known.push((prediction, (seconds * (1.0 - left_out)).max(f64::MIN_POSITIVE)));
                    unknown_seconds += seconds * left_out;
                    measured += count;
                }
                _ => unknown_seconds += seconds,
            }
        }
        if known.is_empty() {
            let is_empty = unknown_seconds == 0.0;
            let (value, left_out) = if is_empty { (0.0, 0.0) } else { (f64::NAN, 1.0) };
            return (value, Estimate { left_out, ..Estimate::default() });
        }
        let known_seconds: f64 = known.iter().map(|(_, seconds)| seconds).sum();
        let is_sum = formula.combination == Combination::Sum;
        let weighted = |&(prediction, seconds): &(Prediction, f64)| {
            if is_sum { prediction } else { prediction.scaled(seconds / known_seconds) }
        };
        let mut all = known.iter().map(weighted).fold(Prediction::default(), Prediction::plus);
        if formula.combination == Combination::Mean {
            // Whatever the true weights are, the ratio lies among those of the classes.
            let distances = known.iter().map(|(each, _)| (each.value - all.value).abs());
            all.bias += distances.fold(0.0, f64::max);
        }
        let left_out = unknown_seconds / (unknown_seconds + known_seconds);
        (all.value, Estimate { measured, launches: 0, uncertainty: all.uncertainty(), left_out })
    }

    /// With the fewest of the part's launches that any of the terms was measured in, and the
    /// share of its time that is left out.
    fn predict(
        &self,
        Part { class, tally }: Part,
        formula: &Formula,
    ) -> Option<(Prediction, u64, f64)> {
        let (mut sum, mut fewest, mut left_out) = (Prediction::default(), u64::MAX, 0.0);
        for (metric, weight) in &formula.terms {
            let (samples, pass) = class.samples(&self.passes, self.passes.find(metric)?)?;
            let in_pass = |pass| tally.measured.get(pass).map_or(0, |&count: &u32| count.into());
            let joint = self.passes.all[pass].joint.clone();
            // A sample of several passes belongs to no one launch.
            let measured = if joint.is_some() { 0 } else { in_pass(pass) };
            let population = Population { launches: tally.launches, measured, times: tally.times };
            let term = match formula.combination {
                Combination::Sum => samples.sum(population),
                Combination::MeanOverTime | Combination::Mean => samples.ratio(population),
            };
            // No counter is negative, though a line through the samples can be.
            let term =
                term.map(|it| Prediction { value: it.value.max(0.0), ..it })?.scaled(*weight);
            left_out = samples.left_out(population).max(left_out);
            // The terms come from the same launches, so their errors go together.
            sum = Prediction { noise: sum.noise + term.noise, ..sum.plus(term) };
            fewest = joint.unwrap_or(pass..pass + 1).map(in_pass).fold(fewest, u64::min);
        }
        Some((sum, fewest, left_out))
    }
}
