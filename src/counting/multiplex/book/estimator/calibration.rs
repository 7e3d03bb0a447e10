//! Makes what the samples predict for each stratum add up to the bulk count.

use foldhash::HashMap;

use super::part::SLACK;
use super::{Bounds, INSTRUCTIONS, Part, UNSEEN};
use crate::counting::multiplex::book::{Book, Census, Stratum, Sums};

/// No stratum has more than this many times the mean rate of a bulk count.
const BEYOND_MEAN: f64 = 100.0;
/// A count that most kernels lack may still come at this rate, for each second, in one of them.
const ANY_RATE: f64 = 1e12;

/// A census, with its counts shared out among its strata.
#[derive(Default)]
pub struct Calibration {
    /// By metric and stratum.
    pub shares: HashMap<(usize, Stratum), Share>,
    /// By metric: the bulk count, and the sum of the strata's bounds.
    pub totals: HashMap<usize, (Bounds, Bounds)>,
    /// By metric: the sum of the strata's `missed`.
    missed: HashMap<usize, f64>,
    /// The largest share of a gauge's total that the samples cannot explain.
    pub surprise: f64,
}

/// A stratum's part of a bulk count.
#[derive(Clone, Copy)]
pub struct Share {
    pub sums: Sums,
    /// What the samples alone predict, if that is more than 0.
    pub by_samples: Option<f64>,
    pub alone: Bounds,
    /// For a sum over all of its kernel's strata, in which some errors cancel.
    pub in_kernel: Bounds,
    /// What its samples may have missed by being all 0. `None` without a sample or a proof.
    missed: Option<f64>,
}

struct Prediction {
    bounds: Bounds,
    by_samples: Option<f64>,
    /// How far the truth may lie beyond the bounds, if the bulk count shows an error somewhere.
    leeway: f64,
    /// The largest count that the stratum's time has room for.
    ceiling: f64,
}

fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

fn predict(part: &Part, metric: usize, ceiling: f64) -> Prediction {
    let (proved, sampled) = (part.proved(metric), part.predict(metric, 0.0));
    let unknown = || part.extrapolate(metric, None).map(|it| it.0).unwrap_or_default();
    let bounds =
        proved.map(Bounds::exact).or(sampled).unwrap_or_else(|| unknown().including(ceiling));
    // The work may differ from the samples' by this share without showing in the time.
    let unseen =
        share(SLACK.1 / 2.0 * part.sums.launches, part.sums.seconds()).min(0.2) + 0.75 * SLACK.0;
    let leeway = sampled.filter(|_| proved.is_none()).map_or(0.0, |it| unseen * it.best);
    let (ceiling, by_samples) = (ceiling.max(bounds.best), sampled.map(|it| it.best));
    let bounds = if bounds.high.is_finite() { bounds } else { bounds.within(0.0, ceiling) };
    Prediction { bounds, by_samples, leeway, ceiling }
}

impl Calibration {
    pub fn of(book: &Book, census: &Census) -> Self {
        let parts =
            Vec::from_iter(census.strata.iter().map(|(&it, &sums)| Part::new(book, it, sums)));
        let mut calibration = Self::default();
        for (metric, &total) in census.totals.iter().enumerate() {
            if book.passes.is_in_bulk_count(metric) {
                let surprise = calibration.share_out(&parts, metric, total);
                calibration.surprise =
                    calibration.surprise.max(surprise * f64::from(book.passes.is_gauge(metric)));
            }
        }
        calibration
    }

    /// A part without a sample gets what the others leave, and so what their samples of 0 missed.
    pub fn missed_beside<'a>(
        &self,
        parts: impl Iterator<Item = &'a Part<'a>>,
        metric: usize,
    ) -> f64 {
        let shares = parts
            .filter(|it| it.is_counted)
            .filter_map(|it| self.shares.get(&(metric, it.stratum)));
        let own = Vec::from_iter(shares.map(|it| it.missed));
        if own.contains(&None) {
            self.missed[&metric] - own.iter().flatten().sum::<f64>()
        } else {
            0.0
        }
    }

    /// Gives what the predictions lack of the total to those whose bounds have room for it. Returns
    /// the share of the total that the bounds could hardly explain.
    fn share_out(&mut self, parts: &[Part], metric: usize, total: Bounds) -> f64 {
        let seconds: f64 = parts.iter().filter_map(|it| Some(it.seconds()?.best)).sum();
        let highest_rate = (BEYOND_MEAN * share(total.high, seconds)).max(ANY_RATE);
        let ceiling = |it: &Part| {
            it.seconds().map_or(total.high, |it| (highest_rate * it.best).min(total.high))
        };
        let all = Vec::from_iter(parts.iter().map(|it| (it, predict(it, metric, ceiling(it)))));
        let sum_of =
            |each: &dyn Fn(&Prediction) -> f64| all.iter().map(|it| each(&it.1)).sum::<f64>();
        let predicted = sum_of(&|it| it.bounds.best);
        let residual = predicted.max(total.low).min(total.high) - predicted;
        let room = |it: &Prediction| {
            (if residual > 0.0 { it.bounds.high } else { it.bounds.low } - it.bounds.best).abs()
        };
        let likely_room = all.iter().map(|(part, it)| match room(it) {
            // A crowded launch's upper bound is possible, but explains no residual by itself.
            _ if part.stratum.is_crowded && it.bounds.low > 0.0 => it.leeway,
            // A stratum that is hardly known may well lie at its bound.
            wide if wide > it.bounds.best / 2.0 => 3.0 * wide,
            room => room + it.leeway,
        });
        // Any stratum may have changed unseen, once the residual takes over a third of all room.
        let gap = residual.abs();
        let surprise = (3.0 * gap - likely_room.sum::<f64>()).clamp(0.0, gap);
        let weight = |it: &Prediction| it.leeway + 1e-6 * it.bounds.low + 1e-12 * it.ceiling;
        let (all_room, all_weight) = (sum_of(&room), sum_of(&weight));
        let shifted = |it: &Prediction| {
            let shift = gap.min(all_room) * share(room(it), all_room)
                + (gap - all_room).max(0.0) * share(weight(it), all_weight);
            let best = (it.bounds.best + shift.copysign(residual)).max(0.0);
            let unseen = it.bounds.best + (room(it) + surprise.min(it.ceiling)).copysign(residual);
            Bounds {
                best,
                ..it.bounds.widened(it.leeway.min(gap)).including(unseen).including(best)
            }
        };
        let kernel = |part: &Part| (std::ptr::from_ref(part.function), part.stratum.is_chosen);
        let mut kernels = HashMap::<_, Bounds>::default();
        all.iter().for_each(|(part, it)| *kernels.entry(kernel(part)).or_default() += shifted(it));
        let (sum, mut narrowed) = (kernels.values().copied().sum(), Bounds::default());
        for (part, it) in &all {
            let (own, wide) = (shifted(it), kernels[&kernel(part)]);
            let (narrow, best) = (wide.narrowed(sum, total), own.best);
            let low =
                best - (best - own.low) * share(narrow.best - narrow.low, wide.best - wide.low);
            let high =
                best + (own.high - best) * share(narrow.high - narrow.best, wide.high - wide.best);
            let (in_kernel, alone) = (Bounds { low, best, high }, own.narrowed(sum, total));
            let instructions = self.shares.get(&(INSTRUCTIONS, part.stratum));
            let unseen = instructions
                .filter(|_| alone.high == 0.0)
                .map_or(0.0, |it| (UNSEEN * it.alone.high).ceil());
            let missed = part.proved(metric).map(|_| 0.0).or(it.by_samples.map(|_| unseen));
            *self.missed.entry(metric).or_default() += missed.unwrap_or(0.0);
            let by_samples = it.by_samples.filter(|&it| it > 0.0);
            self.shares.insert(
                (metric, part.stratum),
                Share { sums: part.sums, by_samples, in_kernel, alone, missed },
            );
            narrowed += in_kernel;
        }
        self.totals.insert(metric, (total, narrowed));
        share(surprise, total.best.max(predicted))
    }
}
