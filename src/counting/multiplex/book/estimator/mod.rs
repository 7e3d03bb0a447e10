//! Estimates an account's values: the samples predict each stratum, the bulk count corrects the
//! predictions, and metrics of other passes follow the corrected ones. `docs/multiplexing.md`
//! explains it.

mod calibration;
mod curve;
mod figures;
mod part;
mod rates;

pub use calibration::Calibration;
use curve::Curve;
pub use figures::{Figures, Value};
pub use part::Part;
pub use rates::Rate;

use crate::counting::multiplex::bounds::Bounds;
use crate::counting::multiplex::metric::INSTRUCTIONS;

/// See `Curve::least_doubt`. It is for predictions that no bulk count checks.
const LEAST_DOUBT: f64 = 0.06;
const CLOCK_DOUBT: f64 = 0.01;
/// Samples of 0 are no proof. Other launches may have this much for each instruction, or as a ratio.
const UNSEEN: f64 = 1e-3;
/// Instructions vary by this share at the same work, as warps poll barriers.
const POLLING: f64 = 1e-3;
/// About the most that a warp's instruction adds to a count: the FLOPs of an `HFMA2`.
const MOST_PER_INSTRUCTION: f64 = 128.0;

/// What a part's value rests on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    OwnKernel,
    OtherKernels,
    /// No sample gives even a scale.
    Nothing,
}

/// `self` is of the bulk counts that hold the account's launches alone.
impl Calibration {
    fn estimate(&self, part: &Part, metric: usize) -> (Bounds, Basis) {
        let (book, about) = (part.book, &part.book.passes.metrics[metric]);
        let amount = about.gauge().map(|gauge| self.estimate(part, gauge));
        let least = amount.map_or(Basis::OwnKernel, |it| it.1);
        let amount = amount.map(|it| it.0).filter(|it| least < Basis::Nothing || it.best > 0.0);
        let own = match (part.proved(metric), about.gauge().zip(amount)) {
            _ if book.passes.is_in_bulk_count(metric) => self.of_bulk(part, metric),
            (Some(value), _) => return (Bounds::exact(value), Basis::OwnKernel),
            (_, Some((_, amount))) if amount.high == 0.0 => Some(amount),
            (_, Some((gauge, amount))) => {
                Curve { least_doubt: LEAST_DOUBT, ..part.over_count(metric, gauge) }.predict(amount)
            }
            _ if about.describes_gpu => {
                let all = book.rates()[metric].map(|it| it.ratio);
                all.map(|all| {
                    part.predict(metric, CLOCK_DOUBT).unwrap_or(all).within(all.low, all.high)
                })
            }
            _ if about.is_work => self.follow_instructions(part, metric),
            _ => part.predict(metric, LEAST_DOUBT),
        };
        let others = || self.by_other_kernels(part, metric, amount);
        let (bounds, basis) = match own {
            Some(own) if own.high.is_finite() && about.pipe.is_none() => (own, Basis::OwnKernel),
            Some(own) => (own.within(0.0, others().0.high.max(own.best)), Basis::OwnKernel),
            None => others(),
        };
        (bounds, basis.max(least))
    }

    /// `amount` is the part's count of the metric's gauge.
    fn by_other_kernels(
        &self,
        part: &Part,
        metric: usize,
        amount: Option<Bounds>,
    ) -> (Bounds, Basis) {
        let counted = self.of_bulk(part, INSTRUCTIONS).filter(|it| it.high.is_finite());
        let instructions = counted.or_else(|| Some(part.extrapolate(INSTRUCTIONS, None)?.0));
        let Some((pipe, amount)) = part.book.passes.metrics[metric].pipe.zip(amount) else {
            let most = MOST_PER_INSTRUCTION * instructions.unwrap_or_default().high;
            return part
                .extrapolate(metric, amount)
                .unwrap_or((Bounds::default().including(most), Basis::Nothing));
        };
        // Code that consists of the pipe's instructions is full of FMAs.
        let density =
            instructions.map_or(0.0, |all| pipe.in_warps(amount.best) / all.best.max(1.0));
        let usual = part.book.rates()[metric].map_or(pipe.usual * pipe.most, |it| it.ratio.best);
        let best = usual + ((density - 0.4) / 0.3).clamp(0.0, 1.0) * (pipe.most - usual);
        let bounds = Bounds { low: 0.0, best: best * amount.best, high: pipe.most * amount.high };
        (bounds * pipe.fill(part.sums.fill()), Basis::OtherKernels)
    }

    /// Launches outside the account's own bulk counts are corrected as their stratum was in any.
    fn of_bulk(&self, part: &Part, metric: usize) -> Option<Bounds> {
        let find = |it: &Self| it.shares.get(&(metric, part.stratum)).copied();
        let own = || part.predict(metric, LEAST_DOUBT);
        let whole =
            match (part.proved(metric), find(self).or_else(|| find(part.book.calibration()))) {
                (_, Some(whole)) if part.is_counted => return Some(whole.in_kernel),
                (Some(value), _) => return Some(Bounds::exact(value)),
                (_, None) => return own(),
                (_, Some(whole)) => whole,
            };
        let Some((own, predicted)) = own().zip(whole.by_samples) else {
            let by_time = whole.alone * (part.sums.nanoseconds / whole.sums.nanoseconds.max(1.0));
            let bounds =
                by_time.spanning(whole.alone * (part.sums.size / whole.sums.size.max(1.0)));
            return Some(bounds.widened(LEAST_DOUBT * bounds.best));
        };
        // These launches may have more than their share of the correction.
        let (share, correction) = (own.best / predicted, (whole.in_kernel.best - predicted).abs());
        Some((whole.in_kernel * share).spanning(own).widened(correction * (4.0 * share).min(1.0)))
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
}
