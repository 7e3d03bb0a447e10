//! Adds an account's parts up to the values of its events.

use std::collections::BTreeMap;

use super::{Basis, Bounds, Calibration, Part, UNSEEN};
use crate::counting::multiplex::book::{Account, Book};
use crate::counting::multiplex::formula::{Combination, Formula};
use crate::counting::multiplex::metric::INSTRUCTIONS;
use crate::results::{Estimate, Name};

/// A `sass` count is plotted, and so misleads if it may be this many times larger. A hardware
/// counter's value still shows then that its unit is nearly idle.
const USELESS_FACTOR: f64 = 20.0;
/// The shortest that anything runs, so that untimed launches weigh something.
const LEAST_SECONDS: f64 = 1e-6;

/// The totals of some launches.
#[derive(Clone, Debug, Default)]
pub struct Figures {
    /// Of kernels and graphs.
    pub launches: u64,
    /// With copies and memsets. `None` if some kernel was never timed.
    pub seconds: Option<f64>,
    /// A patched launch has no time of its own.
    pub uncertain_seconds: f64,
    /// For each formula.
    pub values: Vec<Value>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Value {
    /// NaN if there were launches, and nothing to go by.
    pub best: f64,
    pub estimate: Estimate,
    /// The value may be off by too much to be shown as a result.
    pub is_useless: bool,
}

impl Book {
    pub fn figures(&self, account: Account, formulas: &[Formula]) -> Figures {
        let (calibration, parts) = self.parts(account);
        calibration.add_up(self, &parts, formulas)
    }

    pub fn figures_by_kernel(
        &self,
        account: Account,
        formulas: &[Formula],
    ) -> Vec<(Name, Figures)> {
        let ((calibration, parts), mut by_name) =
            (self.parts(account), BTreeMap::<_, Vec<_>>::new());
        for part in parts.into_iter().filter(|it| it.function.runs_kernels()) {
            by_name.entry(&part.function.name).or_default().push(part);
        }
        by_name
            .iter()
            .map(|(&name, parts)| (name.clone(), calibration.add_up(self, parts, formulas)))
            .collect()
    }

    fn parts(&self, account: Account) -> (Calibration, Vec<Part<'_>>) {
        let Some(tally) = self.tallies.get(&account) else { return Default::default() };
        let mut parts = Vec::from_iter(tally.samples.iter().map(|it| Part::of_sample(self, it)));
        for (&stratum, &sums) in &tally.strata {
            let counted = tally.census.strata.get(&stratum).copied().unwrap_or_default();
            let part = |sums, is_counted| Part { is_counted, ..Part::new(self, stratum, sums) };
            let both = [part(counted, true), part(sums - counted, false)];
            parts.extend(both.into_iter().filter(|part| part.sums.launches > 0.0));
        }
        (Calibration::of(self, &tally.census), parts)
    }
}

impl Calibration {
    fn add_up(&self, book: &Book, parts: &[Part], formulas: &[Formula]) -> Figures {
        let kernels = parts.iter().filter(|part| part.function.runs_kernels());
        let launches = kernels.map(|part| part.sums.launches).sum::<f64>() as u64;
        let time: Option<Bounds> = parts.iter().map(Part::seconds).sum();
        let timed = |&part: &_| {
            (
                part,
                Part::seconds(&part).unwrap_or(Bounds::exact(LEAST_SECONDS * part.sums.launches)),
            )
        };
        let timed = Vec::from_iter(parts.iter().map(timed));
        let value = |formula: &Formula| {
            let parts =
                timed.iter().filter(|it| it.0.function.runs_kernels() || formula.counts_copies);
            self.value(book, parts.copied().collect(), formula, launches)
        };
        let (values, uncertain_seconds) =
            (formulas.iter().map(value).collect(), time.map_or(0.0, Bounds::uncertainty));
        Figures { launches, seconds: time.map(|it| it.best), uncertain_seconds, values }
    }

    fn value(
        &self,
        book: &Book,
        mut parts: Vec<(Part, Bounds)>,
        formula: &Formula,
        launches: u64,
    ) -> Value {
        let (mut sum, mut unsampled, mut left_out) = (Bounds::default(), 0.0_f64, 0.0_f64);
        let (mut measured, mut metrics) = (u64::MAX, Vec::new());
        for (name, weight) in &formula.terms {
            let metric = book.passes.find(name).expect("the passes cover the formula");
            let (term, shares) =
                self.term(book, &parts, metric, (formula.combination, formula.most / weight.abs()));
            (sum, unsampled, left_out) =
                (sum + term * *weight, unsampled.max(shares[0]), left_out.max(shares[1]));
            measured = measured
                .min(parts.iter().filter_map(|it| it.0.sample?.value(metric)).count() as u64);
            metrics.push(metric);
        }
        let is_sass = metrics.iter().all(|&it| book.passes.metrics[it].patches_kernels);
        let is_a_guess = (unsampled > 0.5 && sum.high > 2.0 * sum.best)
            || (is_sass && sum.best > 0.0 && sum.high > USELESS_FACTOR * sum.best);
        parts.retain(|it| {
            sum.high == 0.0 && !metrics.iter().all(|&metric| self.is_proved(&it.0, metric))
        });
        let only_zeros = !parts.is_empty();
        if only_zeros {
            let instructions =
                self.term(book, &parts, INSTRUCTIONS, (Combination::Sum, f64::MAX)).0.high;
            sum.high = if formula.is_whole { (UNSEEN * instructions).max(1.0) } else { UNSEEN };
        }
        let sum =
            sum.within(0.0, formula.most).map(|it| if formula.is_whole { it.round() } else { it });
        let estimate =
            Estimate { measured, launches, uncertainty: sum.uncertainty(), left_out, only_zeros };
        let best = if left_out < 1.0 { sum.best } else { f64::NAN };
        Value { best, is_useless: estimate.is_partial() || is_a_guess, estimate }
    }

    /// Whether the part's value has been counted, or a bulk count of 0 leaves no room for any.
    fn is_proved(&self, part: &Part, metric: usize) -> bool {
        let total = self.totals.get(&part.book.passes.metrics[metric].gauge().unwrap_or(metric));
        (part.is_counted && total.is_some_and(|it| it.0.high == 0.0))
            || part.proved(metric).is_some()
    }

    /// Also returns two shares of the time: that without a sample, and that without a scale.
    fn term(
        &self,
        book: &Book,
        parts: &[(Part, Bounds)],
        metric: usize,
        (combination, most): (Combination, f64),
    ) -> (Bounds, [f64; 2]) {
        let (time, power) = (
            parts.iter().map(|it| it.1).sum::<Bounds>(),
            book.passes.metrics[metric].power_of_time,
        );
        let all = Vec::from_iter(parts.iter().map(|(part, seconds)| {
            let ((bounds, basis), seconds) =
                (self.estimate(part, metric), seconds.best.max(f64::MIN_POSITIVE));
            ((bounds * seconds.powi(power)).within(0.0, most), basis, seconds, part.is_counted)
        }));
        let seconds = |from| all.iter().filter(|it| it.1 >= from).map(|it| it.2).sum::<f64>();
        let whole = seconds(Basis::OwnKernel).max(f64::MIN_POSITIVE);
        let sum =
            |is_counted| all.iter().filter(|it| it.3 == is_counted).map(|it| it.0).sum::<Bounds>();
        let mean: Bounds = all.iter().map(|it| it.0 * (it.2 / whole)).sum();
        let distances = all.iter().map(|it| ((it.0.best - mean.best).abs(), it.2 / whole));
        let term = match (combination, self.totals.get(&metric)) {
            (Combination::Sum, Some(&(total, all))) => {
                let counted = sum(true).narrowed(all, total);
                let missed = self.missed_beside(parts.iter().map(|it| &it.0), metric);
                counted.including(counted.low - missed) + sum(false)
            }
            (Combination::Sum, None) => sum(true) + sum(false),
            (Combination::MeanOverTime, _) => mean,
            (Combination::MeanOverActiveTime, _) => {
                mean.widened(distances.map(|it| it.0 * it.1).sum())
            }
            (Combination::Mean, _) => mean
                .widened(distances.filter(|it| it.1 > 0.01).fold(0.0, |most, it| it.0.max(most))),
        };
        let doubt_of_time =
            f64::from(power.abs()) * time.uncertainty() / time.best.max(LEAST_SECONDS);
        (
            term.widened(doubt_of_time * term.best),
            [Basis::OtherKernels, Basis::Nothing].map(|it| seconds(it) / whole),
        )
    }
}
