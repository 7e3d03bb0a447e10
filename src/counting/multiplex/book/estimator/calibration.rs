//! Makes what the samples predict for each stratum add up to the bulk count.

use foldhash::HashMap;

use super::part::SLACK;
use super::{Bounds, Part};
use crate::counting::multiplex::book::{Book, Census, Stratum, Sums};

/// No stratum has more than this many times the mean rate of a bulk count.
const BEYOND_MEAN: f64 = 100.0;

/// A census, with its counts shared out among its strata.
#[derive(Default)]
pub struct Calibration {
    /// By metric and stratum: the launches, their count by samples alone, and its final bounds.
    /// Those are for a sum over all of a kernel's strata, in which some errors cancel.
    pub shares: HashMap<(usize, Stratum), (Sums, f64, Bounds)>,
    /// By metric: the bulk count, and the sum of the strata's bounds.
    pub totals: HashMap<usize, (Bounds, Bounds)>,
    /// The largest share of a gauge's total that the samples cannot explain.
    pub surprise: f64,
}

struct Prediction {
    bounds: Bounds,
    is_sampled: bool,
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
    let (ceiling, is_sampled) = (ceiling.max(bounds.best), proved.is_some() || sampled.is_some());
    Prediction { bounds: bounds.within(0.0, ceiling), is_sampled, leeway, ceiling }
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

    /// Gives what the predictions lack of the total to those whose bounds have room for it. Returns
    /// the share of the total that the bounds could hardly explain.
    fn share_out(&mut self, parts: &[Part], metric: usize, total: Bounds) -> f64 {
        let seconds: f64 = parts.iter().filter_map(|it| Some(it.seconds()?.best)).sum();
        let ceiling = |it: &Part| {
            BEYOND_MEAN * total.high * it.seconds().map_or(1.0, |it| share(it.best, seconds))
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
            let (Bounds { low, best, high }, wide) = (shifted(it), kernels[&kernel(part)]);
            let narrow = wide.narrowed(sum, total);
            let low = best - (best - low) * share(narrow.best - narrow.low, wide.best - wide.low);
            let high =
                best + (high - best) * share(narrow.high - narrow.best, wide.high - wide.best);
            let by_samples = it.bounds.best * f64::from(it.is_sampled);
            narrowed += Bounds { low, best, high };
            self.shares.insert(
                (metric, part.stratum),
                (part.sums, by_samples, Bounds { low, best, high }),
            );
        }
        self.totals.insert(metric, (total, narrowed));
        share(surprise, total.best.max(predicted))
    }
}
