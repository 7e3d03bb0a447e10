//! Makes what the samples predict for each stratum add up to the bulk count.

use foldhash::HashMap;

use super::Bounds;

const HARDLY_KNOWN: f64 = 0.5;

pub struct Prediction {
    /// Strata of one kernel have the same number.
    pub group: usize,
    pub bounds: Bounds,
    /// How far the truth may lie beyond the bounds, if the bulk count shows an error somewhere.
    pub leeway: f64,
    /// The upper bound is for a case that is possible, but explains no residual by itself.
    pub is_crowded: bool,
    /// The largest count that the stratum's time has room for.
    pub ceiling: f64,
}

/// A stratum's part of a bulk count.
#[derive(Clone, Copy, Default)]
pub struct Share {
    pub alone: Bounds,
    /// For a sum over all of its kernel's strata, in which some errors cancel.
    pub in_kernel: Bounds,
}

/// Shares out what the predictions lack of the total. Returns their new bounds, and the share of
/// the total that the old bounds could hardly explain.
pub fn calibrate(predictions: &[Prediction], total: Bounds) -> (Vec<Share>, f64) {
    let sum_of = |each: &dyn Fn(&Prediction) -> f64| predictions.iter().map(each).sum::<f64>();
    let predicted = sum_of(&|it| it.bounds.best);
    let residual = predicted.max(total.low).min(total.high) - predicted;
    let (gap, is_more) = (residual.abs(), residual > 0.0);
    let room = |it: &Prediction| match is_more {
        true => it.bounds.high - it.bounds.best,
        false => it.bounds.best - it.bounds.low,
    };
    // Any stratum may have changed unseen, once the residual takes over a third of all room.
    let likely_room = sum_of(&|it| match room(it) {
        _ if it.is_crowded => it.leeway,
        // A stratum that is hardly known may well lie at its bound.
        wide if wide > HARDLY_KNOWN * it.bounds.best => 3.0 * wide,
        room => room + it.leeway,
    });
    let surprise = (3.0 * gap - likely_room).clamp(0.0, gap);
    let weights: [&dyn Fn(&Prediction) -> f64; 3] =
        [&|it| it.leeway, &|it| it.bounds.low, &|it| it.ceiling];
    let weight = weights.into_iter().find(|it| sum_of(it) > 0.0).unwrap_or(weights[0]);
    let (all_room, all_weight) = (sum_of(&room), sum_of(weight));
    let share = |part: f64, whole: f64| if whole > 0.0 { part / whole } else { 0.0 };
    let shifted = |it: &Prediction| {
        let shift = gap.min(all_room) * share(room(it), all_room)
            + (gap - all_room).max(0.0) * share(weight(it), all_weight);
        let best = (it.bounds.best + shift.copysign(residual)).max(0.0);
        let unseen = it.bounds.best + (room(it) + surprise.min(it.ceiling)).copysign(residual);
        let bounds = it.bounds.widened(it.leeway.min(gap)).including(unseen).including(best);
        Bounds { best, ..bounds }
    };
    let shifted = Vec::from_iter(predictions.iter().map(shifted));
    let all = shifted.iter().copied().sum();
    let mut groups = HashMap::<_, Bounds>::default();
    for (prediction, &bounds) in predictions.iter().zip(&shifted) {
        *groups.entry(prediction.group).or_default() += bounds;
    }
    let narrowed = predictions.iter().zip(shifted).map(|(prediction, own)| {
        let (Bounds { low, best, high }, wide) = (own, groups[&prediction.group]);
        let group = narrow(wide, all, total);
        let low = best - (best - low) * share(group.best - group.low, wide.best - wide.low);
        let high = best + (high - best) * share(group.high - group.best, wide.high - wide.best);
        Share { alone: narrow(own, all, total), in_kernel: Bounds { low, best, high } }
    });
    (narrowed.collect(), share(surprise, total.best.max(predicted)))
}

/// A part is what the others leave of the total. `all` includes the part.
pub fn narrow(part: Bounds, all: Bounds, total: Bounds) -> Bounds {
    part.within(total.low - (all.high - part.high), total.high - (all.low - part.low))
}
