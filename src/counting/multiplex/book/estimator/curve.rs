//! Predicts a value from a gauge of the work, such as time, by the samples that are nearest in it.

use super::Bounds;

/// Samples whose gauges differ by less than this share are of one kind of launch.
const ALIKE: f64 = 0.01;
/// Launches within this factor of a sample are taken to run the same code.
const NEAR: f64 = 1.1;
/// Caches and the kernels around it can change a launch's time by this factor.
const SAME_WORK_WITHIN: f64 = 1.3;
/// Samples say nothing of launches that are this many times larger, and zeros reach less far.
const REACH: f64 = 2.0;
const REACH_OF_ZERO: f64 = 1.25;
/// A count may grow this many times faster than in proportion, as caches fill up.
const STEEPEST: f64 = 3.0;

#[derive(Default)]
pub struct Curve {
    /// Each sample's gauge and value, scaled to the grid of the launches whose value is wanted.
    pub points: Vec<(f64, f64)>,
    /// By how much a gauge may differ from a sample's at the same work.
    pub slack: f64,
    /// The part of a gauge that no work accounts for.
    pub fixed: f64,
    /// By what share a launch may differ from a lone sample. More samples divide it.
    pub least_doubt: f64,
    /// A ratio tends to stay as the gauge grows, and a count to grow with it.
    pub is_ratio: bool,
    /// The most that a count can be for each unit of the gauge.
    pub most: Option<f64>,
}

/// The mean gauge and the value of samples with nearly the same gauge.
type Cluster = (f64, Bounds);

impl Curve {
    /// `None` if the launches are beyond the samples' reach. If in doubt, there is no upper bound.
    pub fn predict(&self, gauge: Bounds) -> Option<Bounds> {
        let best = self.at(gauge.best)?;
        let at = |end| if end == gauge.best { Some(best) } else { self.at(end) };
        let most = at(gauge.high).unwrap_or(best.including(f64::INFINITY));
        Some(best.spanning(at(gauge.low)?).spanning(most))
    }

    /// The most work that a time can hide which is mostly fixed: what the slack is worth on the way
    /// to the next longer samples.
    pub fn most_hidden(&self, gauge: f64) -> Option<f64> {
        let reach = Some(gauge).filter(|&it| it < 2.0 * self.fixed)?.max(self.fixed) + self.slack;
        let (longer, value) = self.cluster(self.sides(reach)[1]?)?;
        Some(value.best * (self.working(reach) / self.working(longer - self.slack)).min(1.0))
    }

    /// Whether samples lie close by, or within reach on both sides.
    pub fn covers(&self, gauge: f64) -> bool {
        let is_within = |by, other: f64| self.reaches(gauge.min(other), by, gauge.max(other));
        match self.sides(gauge) {
            [Some(below), Some(above)] => is_within(REACH, below) || is_within(REACH, above),
            [below, above] => below.or(above).is_some_and(|only| is_within(NEAR, only)),
        }
    }

    /// The samples' gauges that are nearest below this one, and above it.
    pub fn sides(&self, gauge: f64) -> [Option<f64>; 2] {
        let all = self.points.iter().map(|point| point.0);
        let below = all.clone().filter(|&it| it <= gauge).reduce(f64::max);
        [below, all.filter(|&it| it > gauge).reduce(f64::min)]
    }

    fn cluster(&self, gauge: f64) -> Option<Cluster> {
        let near =
            self.points.iter().filter(|it| (it.0 - gauge).abs() <= self.slack + ALIKE * gauge);
        let (values, count) =
            (Bounds::of_all(near.clone().map(|it| it.1))?, near.clone().count() as f64);
        // The fewer the samples, the less of the whole spread they show.
        let spread = values.uncertainty() * (1.0 + 8.0 / count.powi(2));
        let value =
            Bounds::exact(values.best).widened(spread + self.least_doubt * values.best / count);
        Some((Bounds::of_all(near.map(|it| it.0))?.best, value))
    }

    fn at(&self, gauge: f64) -> Option<Bounds> {
        let sides = self.sides(gauge);
        if sides.iter().flatten().any(|side| (side - gauge).abs() <= self.slack) {
            return Some(self.cluster(gauge)?.1);
        }
        match sides.map(|side| self.cluster(side?)) {
            [Some(low), Some(high)] if low.0 < gauge && gauge < high.0 => {
                Some(self.between(low, high, gauge))
            }
            [low, high] => self.beyond(low.or(high)?, gauge),
        }
    }

    /// On the line between two clusters. The line is trusted as far as the value either stays or is
    /// in proportion, and as far as one cluster is near.
    fn between(&self, (from, low): Cluster, (to, high): Cluster, gauge: f64) -> Bounds {
        let (rise, share) = ((high.best - low.best).abs(), (gauge - from) / (to - from));
        let rate = |value: Bounds, at| value.best / self.working(at);
        let bend = rise.min((rate(high, to) - rate(low, from)).abs() * self.working(gauge));
        let remoteness = (gauge / from).min(to / gauge).min(2.0) - 1.0;
        (low * (1.0 - share) + high * share)
            .widened(bend * remoteness + rise / (to - from) * self.slack)
    }

    fn beyond(&self, (edge, value): Cluster, gauge: f64) -> Option<Bounds> {
        let factor = gauge / edge.max(f64::MIN_POSITIVE);
        let is_within = |by: f64| factor.max(factor.recip()) < by;
        let steepest =
            if factor > 1.0 { STEEPEST } else { STEEPEST / 2.0 } * value.best / self.working(edge);
        let slope =
            self.most.map_or(steepest, |it| if is_within(NEAR) { steepest.min(it) } else { it });
        let stays = self.is_ratio || (self.fixed > 0.0 && is_within(SAME_WORK_WITHIN));
        let bounds = Bounds::exact(value.best * if stays { 1.0 } else { factor });
        let bounds = match self.is_ratio {
            true => bounds.widened(2.0 * value.best * (factor - 1.0).abs()),
            false => bounds.including(value.best).including(value.best + slope * (gauge - edge)),
        };
        let reach = if value.best == 0.0 { REACH_OF_ZERO } else { REACH };
        self.reaches(edge, reach, gauge)
            .then(|| bounds.widened(value.uncertainty() * factor.max(1.0)))
    }

    fn reaches(&self, from: f64, factor: f64, to: f64) -> bool {
        to <= from + (factor - 1.0) * (from - self.fixed).max(0.0) + self.slack
    }

    fn working(&self, gauge: f64) -> f64 {
        (gauge - self.fixed).max(self.fixed / 4.0).max(f64::MIN_POSITIVE)
    }
}
