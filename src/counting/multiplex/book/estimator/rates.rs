//! Extrapolates to launches that are unlike all samples of their kernel, from those of all kernels.

use super::{Basis, Bounds, Part};
use crate::counting::multiplex::book::Book;

/// Work without a sample has at most this many times the highest rate of any sample.
const BEYOND_SAMPLES: f64 = 4.0;
/// The rates of a launch with fewer seconds or warps than these are no guide to larger launches.
const AT_FULL_RATE: (f64, f64) = (8e-5, 8192.0);

/// What all of a GPU's samples say of a metric.
#[derive(Clone, Copy)]
pub struct Rate {
    /// Of a count to its gauge, or else to the time.
    pub ratio: Bounds,
    /// The highest `load` of a sample.
    load: f64,
}

/// How near a launch is to the GPU's full rates. A copy needs no warps for that.
fn load(part: &Part) -> Option<f64> {
    let warps = if part.function.runs_kernels() { part.sums.size } else { f64::INFINITY };
    let share = |all: f64, full: f64| (all / part.sums.launches / full).min(1.0);
    Some(share(part.seconds()?.best, AT_FULL_RATE.0) * share(warps, AT_FULL_RATE.1))
}

impl Rate {
    pub fn of(book: &Book, metric: usize) -> Option<Self> {
        let (about, mut most) = (&book.passes.metrics[metric], 0.0_f64);
        let pairs = Vec::from_iter(book.samples().filter_map(|sample| {
            let (value, part) = (sample.value(metric)?, Part::of_sample(book, sample));
            let fill = about.pipe.map_or(1.0, |it| it.fill(sample.sums.fill()));
            let amount = match about.gauge() {
                Some(gauge) => part.amount_of(gauge)? * fill,
                None if about.is_count => sample.seconds()?,
                None => 1.0,
            };
            most = most.max(load(&part)?);
            (amount > 0.0).then_some((value / amount, amount))
        }));
        let all = Bounds::of_all(pairs.iter().map(|it| it.0))?;
        let best = pairs.iter().map(|it| it.0 * it.1).sum::<f64>()
            / pairs.iter().map(|it| it.1).sum::<f64>();
        Some(Self { ratio: Bounds { best, ..all }, load: most })
    }
}

impl Part<'_> {
    /// `amount` is the launches' count of the metric's gauge. `None` if no sample has more than 0.
    pub fn extrapolate(&self, metric: usize, amount: Option<Bounds>) -> Option<(Bounds, Basis)> {
        let about = &self.book.passes.metrics[metric];
        let rate = self.book.rates()[metric].filter(|rate| rate.ratio.high > 0.0)?;
        let (amount, growth) = match about.gauge() {
            Some(_) => (amount?, 1.0),
            None if about.is_count => (self.seconds()?, load(self)? / rate.load),
            None => (Bounds::exact(1.0), load(self)? / rate.load),
        };
        let (low, best) =
            self.of_grids(metric).map_or((0.0, rate.ratio.best * amount.best), |it| (it, it));
        let high = BEYOND_SAMPLES * best.max(growth.max(1.0) * rate.ratio.high * amount.high);
        let basis = if growth > BEYOND_SAMPLES { Basis::Nothing } else { Basis::OtherKernels };
        Some((Bounds { low, best, high }, basis))
    }
}
