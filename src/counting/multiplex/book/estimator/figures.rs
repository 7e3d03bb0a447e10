//! Adds an account's parts up to the values of its events.

use std::collections::BTreeMap;

use super::calibration::narrow;
use super::{BEYOND_SAMPLES, Bounds, Calibration, Estimator, Part};
use crate::counting::multiplex::book::{Account, Book};
use crate::counting::multiplex::formula::{Combination, Formula};
use crate::counting::multiplex::metric::INSTRUCTIONS;
use crate::results::{Estimate, Name};

/// About the most that a warp's instruction adds to a count: the FLOPs of an `HFMA2`.
const MOST_PER_INSTRUCTION: f64 = 128.0;
/// Samples of 0 are no proof. Other launches may have this much for each instruction, or as a ratio.
const UNSEEN: f64 = 1e-3;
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
        let (estimator, parts) = Estimator::of(self, account);
        estimator.add_up(&parts, formulas)
    }

    pub fn figures_by_kernel(
        &self,
        account: Account,
        formulas: &[Formula],
    ) -> Vec<(Name, Figures)> {
        let (estimator, parts) = Estimator::of(self, account);
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for part in parts.into_iter().filter(|it| it.function.runs_kernels()) {
            by_name.entry(&part.function.name).or_default().push(part);
        }
        let add_up =
            |(name, parts): (&Name, Vec<_>)| (name.clone(), estimator.add_up(&parts, formulas));
        by_name.into_iter().map(add_up).collect()
    }
}

impl<'a> Estimator<'a> {
    fn of(book: &'a Book, account: Account) -> (Self, Vec<Part<'a>>) {
        let Some(tally) = book.tallies.get(&account) else {
            return (Self { book, own: Calibration::default() }, Vec::new());
        };
        let samples = tally.samples.iter().map(|sample| Part::of_sample(book, sample));
        let mut parts = Vec::from_iter(samples);
        for (&stratum, &sums) in &tally.strata {
            let counted = tally.census.strata.get(&stratum).copied().unwrap_or_default();
            let part = |sums, is_counted| Part { is_counted, ..Part::new(book, stratum, sums) };
            let both = [part(counted, true), part(sums - counted, false)];
            parts.extend(both.into_iter().filter(|part| part.sums.launches > 0.0));
        }
        (Self { book, own: Calibration::of(book, &tally.census) }, parts)
    }

    fn add_up(&self, parts: &[Part], formulas: &[Formula]) -> Figures {
        let kernels = parts.iter().filter(|part| part.function.runs_kernels());
        let launches = kernels.map(|part| part.sums.launches).sum::<f64>() as u64;
        let seconds = Vec::from_iter(parts.iter().map(Part::seconds));
        let time: Bounds = seconds.iter().flatten().copied().sum();
        let doubt_of_time = time.uncertainty() / time.best.max(LEAST_SECONDS);
        let value = |formula: &Formula| {
            let mut value = self.value(parts, &seconds, doubt_of_time, formula);
            value.estimate.launches = launches;
            value
        };
        let values = formulas.iter().map(value).collect();
        let all = seconds.iter().all(Option::is_some).then_some(time);
        let uncertain_seconds = all.map_or(0.0, Bounds::uncertainty);
        Figures { launches, seconds: all.map(|it| it.best), uncertain_seconds, values }
    }

    fn value(
        &self,
        parts: &[Part],
        seconds: &[Option<Bounds>],
        doubt_of_time: f64,
        formula: &Formula,
    ) -> Value {
        let timed = parts.iter().zip(seconds).filter_map(|(&part, seconds)| {
            let seconds = seconds.map_or(LEAST_SECONDS * part.sums.launches, |it| it.best);
            let counts = part.function.runs_kernels() || formula.counts_copies;
            counts.then_some((part, seconds.max(f64::MIN_POSITIVE)))
        });
        let timed = Vec::from_iter(timed);
        let (mut sum, mut unsampled, mut left_out) = (Bounds::default(), 0.0_f64, 0.0_f64);
        let (mut measured, mut metrics) = (u64::MAX, Vec::new());
        for (name, weight) in &formula.terms {
            let metric = self.book.passes.find(name).expect("the passes cover the formula");
            let (term, shares) = self.term(&timed, metric, formula.combination);
            let power = f64::from(self.book.passes.metrics[metric].power_of_time.abs());
            let term = term.widened(power * doubt_of_time * term.best);
            sum += self.completed(term, shares.1, &timed, formula) * *weight;
            (unsampled, left_out) = (unsampled.max(shares.0), left_out.max(shares.1));
            let samples = timed.iter().filter_map(|(part, ..)| part.sample?.value(metric));
            measured = measured.min(samples.count() as u64);
            metrics.push(metric);
        }
        let is_sass = metrics.iter().all(|&it| self.book.passes.metrics[it].patches_kernels);
        let is_a_guess = (unsampled > 0.5 && sum.high > 2.0 * sum.best)
            || (is_sass && sum.best > 0.0 && sum.high > USELESS_FACTOR * sum.best);
        let mut unproved = if sum.high == 0.0 { timed } else { Vec::new() };
        unproved.retain(|(part, _)| !metrics.iter().all(|&it| self.is_proved(part, it)));
        let only_zeros = !unproved.is_empty();
        if only_zeros {
            let instructions = || self.term(&unproved, INSTRUCTIONS, Combination::Sum).0.high;
            sum.high = if formula.is_whole { (UNSEEN * instructions()).max(1.0) } else { UNSEEN };
        }
        let mut sum = sum.within(0.0, formula.most);
        if formula.is_whole {
            sum = Bounds { low: sum.low.round(), best: sum.best.round(), high: sum.high.round() };
        }
        let estimate = Estimate {
            measured,
            launches: 0,
            uncertainty: sum.uncertainty(),
            left_out,
            only_zeros,
        };
        Value {
            best: if left_out < 1.0 { sum.best } else { f64::NAN },
            is_useless: estimate.is_partial() || is_a_guess,
            estimate,
        }
    }

    /// Whether the part's value has been counted, or a bulk count of 0 leaves no room for any.
    fn is_proved(&self, part: &Part, metric: usize) -> bool {
        let counted = self.book.passes.metrics[metric].gauge().unwrap_or(metric);
        let is_absent = self.book.passes.is_in_bulk_count(counted)
            && self.own.totals.get(counted).is_some_and(|(total, _)| total.high == 0.0);
        (part.is_counted && is_absent) || part.proved(metric).is_some()
    }

    /// Takes the work for which no sample gives a scale to be like the rest of its entry, or far more.
    fn completed(&self, rest: Bounds, share: f64, parts: &[(Part, f64)], of: &Formula) -> Bounds {
        if share == 0.0 || share == 1.0 {
            return rest;
        }
        let instructions = || self.term(parts, INSTRUCTIONS, Combination::Sum).0.high;
        let most = match rest.high {
            0.0 => of.most.min(MOST_PER_INSTRUCTION * instructions()),
            high => BEYOND_SAMPLES * high,
        };
        let weight = if of.combination == Combination::Sum { 1.0 / (1.0 - share) } else { 1.0 };
        (rest * (1.0 - share) + Bounds { low: 0.0, best: rest.best, high: most } * share) * weight
    }

    /// Also returns two shares of the time: that without a sample, and that without any value.
    fn term(
        &self,
        parts: &[(Part, f64)],
        metric: usize,
        combination: Combination,
    ) -> (Bounds, (f64, f64)) {
        let passes = &self.book.passes;
        let (mut known, mut unsampled, mut left_out) = (Vec::new(), 0.0, 0.0);
        for &(part, seconds) in parts {
            let guess = self.guess(&part, metric);
            unsampled += if guess.as_ref().is_some_and(|it| it.is_sampled) { 0.0 } else { seconds };
            left_out += if guess.is_some() { 0.0 } else { seconds };
            let over_time = seconds.powi(passes.metrics[metric].power_of_time);
            known.extend(guess.map(|it| (it.bounds * over_time, part.is_counted, seconds)));
        }
        let known_seconds: f64 = known.iter().map(|&(.., seconds)| seconds).sum();
        let all_seconds = (known_seconds + left_out).max(f64::MIN_POSITIVE);
        let shares = (unsampled / all_seconds, left_out / all_seconds);
        if combination == Combination::Sum {
            let (counted, others): (Vec<_>, Vec<_>) = known.iter().partition(|it| it.1);
            let sum = |parts: &[&(Bounds, bool, f64)]| parts.iter().map(|it| it.0).sum::<Bounds>();
            let totals = self.own.totals.get(metric).filter(|_| passes.is_in_bulk_count(metric));
            let counted = match totals {
                Some(&(total, _)) if counted.len() == self.own.strata.len() => {
                    sum(&counted).within(total.low, total.high)
                }
                Some(&(total, all)) if !counted.is_empty() => narrow(sum(&counted), all, total),
                _ => sum(&counted),
            };
            return (counted + sum(&others), shares);
        }
        let weighted = known.iter().map(|&(each, _, seconds)| (each, seconds / known_seconds));
        let mean: Bounds = weighted.clone().map(|(each, weight)| each * weight).sum();
        let distances = weighted.map(|(each, weight)| ((each.best - mean.best).abs(), weight));
        let doubt_of_weights = match combination {
            Combination::MeanOverActiveTime => distances.map(|(it, weight)| it * weight).sum(),
            Combination::Mean => {
                distances.filter(|it| it.1 > 0.01).fold(0.0, |most, it| it.0.max(most))
            }
            _ => 0.0,
        };
        (mean.widened(doubt_of_weights), shares)
    }
}
