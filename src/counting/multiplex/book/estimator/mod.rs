//! Estimates an account's values: the samples predict each stratum, the bulk count corrects the
//! predictions, and metrics of other passes follow the corrected ones. `docs/multiplexing.md`
//! explains it.

mod calibration;
mod figures;
mod part;

use calibration::{Prediction, Share, calibrate};
pub use figures::{Figures, Value};
use foldhash::HashMap;
pub use part::Part;

use super::{Book, Census, Stratum, Sums};
use crate::counting::multiplex::bounds::Bounds;
use crate::counting::multiplex::metric::{INSTRUCTIONS, Pipe};

/// See `Query::least_doubt`. It is for predictions that no bulk count checks.
const LEAST_DOUBT: f64 = 0.06;
/// Work without a sample has at most this many times the highest rate of any sample, and more if it
/// fills more of the GPU than any did.
const BEYOND_SAMPLES: f64 = 4.0;
/// The rates of shorter launches are no guide to those of longer ones.
const AT_FULL_RATE: f64 = 2e-5;
/// Instructions vary by this share at the same work, as warps poll barriers.
const POLLING: f64 = 1e-3;
/// No stratum has more than this many times the mean rate of a bulk count.
const BEYOND_MEAN: f64 = 100.0;

/// A census, with its counts shared out among its strata.
#[derive(Default)]
pub struct Calibration {
    /// Each stratum's launches, and its bounds for each metric of the bulk count.
    strata: HashMap<Stratum, (Sums, Vec<Share>)>,
    /// By metric: the bulk count, and the sum of the strata's bounds.
    totals: Vec<(Bounds, Bounds)>,
    /// The largest share of a gauge's total that the samples cannot explain.
    pub surprise: f64,
}

impl Calibration {
    pub fn of(book: &Book, census: &Census) -> Self {
        let parts =
            Vec::from_iter(census.strata.iter().map(|(&it, &sums)| Part::new(book, it, sums)));
        let seconds = |part: &Part| part.seconds().map_or(0.0, |it| it.best);
        let all_seconds = parts.iter().map(seconds).sum::<f64>().max(f64::MIN_POSITIVE);
        let strata = parts.iter().map(|part| (part.stratum, (part.sums, Vec::new())));
        let mut calibration = Self { strata: strata.collect(), ..Self::default() };
        for (metric, &total) in census.totals.iter().enumerate() {
            let predict = |part: &Part| {
                let share = part.seconds().map_or(1.0, |it| it.best / all_seconds);
                let ceiling = BEYOND_MEAN * total.high * share;
                let unknown = || extrapolate(book, part, metric, None).unwrap_or_default();
                let (bounds, leeway) = match (part.proved(metric), part.predict(metric, 0.0)) {
                    (Some(value), _) => (Bounds::exact(value), 0.0),
                    (_, Some(bounds)) if bounds.high.is_finite() => {
                        (bounds, part.leeway() * bounds.best)
                    }
                    (_, Some(bounds)) => (bounds.within(0.0, ceiling.max(bounds.best)), 0.0),
                    _ => (unknown().including(ceiling), 0.0),
                };
                let group = 2 * book.classes[part.stratum.class].function
                    + usize::from(part.stratum.is_chosen);
                let is_crowded = part.stratum.is_crowded && bounds.low > 0.0;
                Prediction { group, bounds, leeway, is_crowded, ceiling: ceiling.max(bounds.best) }
            };
            let (all, surprise) = match book.passes.is_in_bulk_count(metric) {
                true => calibrate(&Vec::from_iter(parts.iter().map(predict)), total),
                false => (vec![Share::default(); parts.len()], 0.0),
            };
            calibration.totals.push((total, all.iter().map(|it| it.in_kernel).sum()));
            for (part, bounds) in parts.iter().zip(all) {
                calibration.strata.entry(part.stratum).and_modify(|it| it.1.push(bounds));
            }
            if book.passes.is_gauge(metric) {
                calibration.surprise = calibration.surprise.max(surprise);
            }
        }
        calibration
    }
}

/// What all of a GPU's samples say of a metric.
#[derive(Clone, Copy)]
pub struct Rate {
    /// Of the metric to its gauge, or else to the time.
    ratio: Bounds,
    /// The seconds of the longest sample.
    longest: f64,
    /// The highest [`Part::fullness`] of a sample.
    fullest: f64,
}

pub fn rates(book: &Book) -> Vec<Option<Rate>> {
    let rate = |metric: usize| {
        let about = &book.passes.metrics[metric];
        let (mut longest, mut fullest) = (0.0_f64, 0.0_f64);
        let pairs = Vec::from_iter(book.samples().filter_map(|sample| {
            let (value, part) = (sample.value(metric)?, Part::of_sample(book, sample));
            let amount = match about.gauge() {
                Some(gauge) => {
                    part.amount_of(gauge)?
                        * about.pipe.map_or(1.0, |it| it.fill(sample.sums.fill()))
                }
                None if about.is_count => sample.seconds()?,
                None => 1.0,
            };
            longest = longest.max(part.seconds()?.best);
            fullest = fullest.max(part.fullness().unwrap_or(0.0));
            (amount > 0.0).then_some((value, amount))
        }));
        let all = Bounds::of_all(pairs.iter().map(|(value, amount)| value / amount))?;
        let (values, amounts): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        let best = values.iter().sum::<f64>() / amounts.iter().sum::<f64>();
        Some(Rate { ratio: Bounds { best, ..all }, longest, fullest })
    };
    (0..book.passes.metrics.len()).map(rate).collect()
}

/// For launches that are unlike all samples of their kernel, by the samples of all kernels.
/// `amount` is the launches' count of the metric's gauge. `None` if no sample gives a scale.
fn extrapolate(book: &Book, part: &Part, metric: usize, amount: Option<Bounds>) -> Option<Bounds> {
    let about = &book.passes.metrics[metric];
    let Rate { ratio, longest, fullest } =
        book.rates()[metric].filter(|rate| rate.ratio.high > 0.0)?;
    let seconds = part.seconds()?;
    let least = (seconds.best / part.sums.launches / BEYOND_SAMPLES).min(AT_FULL_RATE);
    if longest < least && about.gauge().is_none() {
        return None;
    }
    let amount = match about.gauge() {
        _ if !about.is_count => {
            return Some(ratio.including(0.0).including(BEYOND_SAMPLES * ratio.high));
        }
        Some(_) => amount?,
        None => {
            let room = part.fullness().filter(|_| fullest > 0.0).map_or(1.0, |it| it / fullest);
            seconds.including(room * seconds.high)
        }
    };
    let high = BEYOND_SAMPLES * ratio.high * amount.high;
    let (low, best) = part.of_grids(metric).map_or((0.0, ratio.best * amount.best), |it| (it, it));
    Some(Bounds { low, best, high: high.max(BEYOND_SAMPLES * low) })
}

/// A part's value, and whether samples of its own kernel stand behind it.
struct Guess {
    bounds: Bounds,
    is_sampled: bool,
}

struct Estimator<'a> {
    book: &'a Book,
    /// Of the bulk counts that hold the account's launches alone.
    own: Calibration,
}

impl Estimator<'_> {
    fn guess(&self, part: &Part, metric: usize) -> Option<Guess> {
        let (book, about) = (self.book, &self.book.passes.metrics[metric]);
        let of_bulk = |metric| self.of_bulk(part, metric);
        let capped = |bounds: Option<Bounds>, metric, amount| match bounds {
            Some(bounds) if bounds.high.is_finite() => Some(bounds),
            _ => extrapolate(book, part, metric, amount)
                .map(|all| bounds.map_or(all, |own| own.within(0.0, all.high.max(own.best)))),
        };
        let amount = about.gauge().and_then(|gauge| capped(of_bulk(gauge), gauge, None));
        let bounds = match (part.proved(metric), about.gauge()) {
            _ if book.passes.is_in_bulk_count(metric) => of_bulk(metric),
            (Some(value), _) => Some(Bounds::exact(value)),
            (_, Some(_)) if amount.is_some_and(|it| it.high == 0.0) => amount,
            (_, Some(gauge)) => {
                amount.and_then(|it| part.by_gauge(metric, (gauge, it), LEAST_DOUBT))
            }
            _ if about.describes_gpu => {
                part.predict(metric, 0.0).or(book.rates()[metric].map(|it| it.ratio))
            }
            _ if about.is_work => self.follow_instructions(part, metric),
            _ => part.predict(metric, LEAST_DOUBT),
        };
        let is_sampled = bounds.is_some();
        let bounds = match about.pipe {
            Some(pipe) if part.proved(metric).is_none() => {
                let by_pipe = || {
                    Some(
                        self.by_pipe(metric, pipe, amount?, of_bulk(INSTRUCTIONS))
                            * pipe.fill(part.sums.fill()),
                    )
                };
                bounds.or_else(by_pipe)?.within(0.0, pipe.most * amount?.high)
            }
            _ => capped(bounds, metric, amount)?,
        };
        Some(Guess { bounds, is_sampled })
    }

    /// Launches outside `own` are corrected as their stratum was in any bulk count.
    fn of_bulk(&self, part: &Part, metric: usize) -> Option<Bounds> {
        let mut calibrations = [&self.own, self.book.calibration()].into_iter();
        let counted = calibrations.find_map(|it| it.strata.get(&part.stratum));
        if let Some(value) = part.proved(metric).filter(|_| !part.is_counted) {
            return Some(Bounds::exact(value));
        }
        let Some((sums, all)) = counted else { return part.predict(metric, LEAST_DOUBT) };
        let Share { alone, in_kernel } = all[metric];
        if part.is_counted {
            return Some(in_kernel);
        }
        let of_counted = Part::new(self.book, part.stratum, *sums).predict(metric, 0.0);
        let both = part.predict(metric, LEAST_DOUBT).zip(of_counted.filter(|it| it.best > 0.0));
        let by_size = part.sums.size / sums.size.max(1.0);
        Some(match both {
            Some((own, of_counted)) => {
                let share = own.best / of_counted.best;
                // These launches may have more than their share of the correction.
                let correction = (in_kernel.best - of_counted.best).abs();
                (in_kernel * share).spanning(own).widened(correction * (4.0 * share).min(1.0))
            }
            None => {
                let by_time = part.sums.nanoseconds / sums.nanoseconds.max(1.0);
                let bounds = (alone * by_time).spanning(alone * by_size);
                bounds.widened(LEAST_DOUBT * bounds.best)
            }
        })
    }

    /// A count of another pass changes as the instructions turned out to, or not at all.
    fn follow_instructions(&self, part: &Part, metric: usize) -> Option<Bounds> {
        let count = part.predict(metric, LEAST_DOUBT)?;
        let predicted = part.predict(INSTRUCTIONS, 0.0).filter(|it| it.best > 0.0);
        let Some((predicted, found)) = predicted.zip(self.of_bulk(part, INSTRUCTIONS)) else {
            return Some(count);
        };
        let scaled = |to: f64, from: f64| count.best * to / from.max(predicted.best / 4.0);
        let is_same = (found.best - predicted.best).abs() <= POLLING * predicted.best;
        let best = if is_same { count.best } else { scaled(found.best, predicted.best) };
        let ends = [scaled(found.low, predicted.high), scaled(found.high, predicted.low)];
        Some(ends.into_iter().fold(Bounds { best, ..count }, Bounds::including))
    }

    /// Arithmetic without a sample. Code that consists of the pipe's instructions is full of FMAs.
    fn by_pipe(&self, metric: usize, pipe: Pipe, amount: Bounds, all: Option<Bounds>) -> Bounds {
        let usual = self.book.rates()[metric].map_or(pipe.usual * pipe.most, |it| it.ratio.best);
        let density = all.map_or(0.0, |all| pipe.in_warps(amount.best) / all.best.max(1.0));
        let fullness = ((density - 0.4) / 0.3).clamp(0.0, 1.0);
        let best = amount.best * (usual + fullness * (pipe.most - usual));
        Bounds { low: 0.0, best, high: pipe.most * amount.high }
    }
}
