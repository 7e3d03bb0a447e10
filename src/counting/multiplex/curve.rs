//! Predicts a metric from a gauge of the work, such as time, by the samples that are nearest in it.

use std::ops::Range;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::bounds::Bounds;

/// Samples whose gauges differ by less than this share are of one kind of launch.
const ALIKE: f64 = 0.01;
/// Launches within this factor of a sample are taken to run the same code.
const NEAR: f64 = 1.1;
const SAME_WORK_WITHIN: f64 = 1.3;
/// Samples say nothing of launches that are this many times larger, and zeros reach less far.
const REACH: f64 = 2.0;
const REACH_OF_ZERO: f64 = 1.25;
/// A count may grow this many times faster than in proportion, as caches fill up.
const STEEPEST: f64 = 3.0;

/// The octaves of a launch's warps or bytes, and of the warps in one of its blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Size {
    pub all: u8,
    pub block: u8,
}

impl Size {
    /// Above 1 for launches that are not taken to be alike.
    pub fn distance(self, other: Self) -> u8 {
        self.all.abs_diff(other.all) + 2 * self.block.abs_diff(other.block)
    }
}

/// What a curve is drawn against, for each warp or byte of a launch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Gauge {
    /// The time, in the samples that are nearest to this size.
    Time(Size),
    Metric(usize),
}

/// A curve's metric, or `None` for the time, and its gauge.
pub type Axes = (Option<usize>, Gauge);

/// How a metric follows its gauge beyond the samples.
#[derive(Clone, Copy)]
pub enum Growth {
    /// A ratio, which tends to stay.
    Level,
    Count,
    /// A count that cannot be more than this for each unit of the gauge.
    AtMost(f64),
}

#[derive(Clone, Copy)]
pub struct Point {
    pub gauge: f64,
    pub value: f64,
    /// Of a kernel's first launch, which finds the caches cold.
    pub is_cold: bool,
}

/// Samples with nearly the same gauge.
#[derive(Clone, Copy)]
struct Cluster {
    gauge: f64,
    value: f64,
    doubt: f64,
}

/// The mean gauge, the values and the number of some points.
type Summary = (f64, Bounds, f64);

pub struct Curve {
    /// In the order of their gauges.
    points: Vec<Point>,
    growth: Growth,
    /// By the points' indices. Hundreds of samples may be alike, and each asks for the same ones.
    summaries: Mutex<HashMap<Range<usize>, Option<Summary>>>,
    pub is_zero: bool,
    /// For a gauge of time, the nearest size among the samples that have the metric.
    pub nearest_size: Option<Size>,
}

/// What is known of the launches whose value is wanted.
#[derive(Clone, Copy)]
pub struct Query {
    pub gauge: Bounds,
    /// By how much a gauge may differ from a sample's at the same work.
    pub slack: f64,
    /// What has been taken off the gauge, as no work accounts for it.
    pub fixed: f64,
    /// By what share a launch may differ from a lone sample. More samples divide it.
    pub least_doubt: f64,
}

impl Curve {
    pub fn new(mut points: Vec<Point>, growth: Growth) -> Self {
        points.sort_by(|one, other| one.gauge.total_cmp(&other.gauge));
        let is_zero = !points.is_empty() && points.iter().all(|point| point.value == 0.0);
        Self { points, growth, summaries: Mutex::default(), is_zero, nearest_size: None }
    }

    /// `None` if the launches are beyond the samples' reach. If in doubt, there is no upper bound.
    pub fn predict(&self, query: Query) -> Option<Bounds> {
        let is_beyond = |gauge: f64| {
            let Some(edge) = self.at(gauge, query).map(|(nearest, _)| nearest) else { return true };
            let reach = if edge.value == 0.0 { REACH_OF_ZERO } else { REACH };
            self.nearest_sides(gauge).1.is_none() && gauge > reach * edge.gauge + 1.5 * query.slack
        };
        let Bounds { low, best, high } = query.gauge;
        let [low, best, most] = [low, best, high].map(|gauge| Some(self.at(gauge, query)?.1));
        let all = best?.spanning(low?).spanning(most?);
        let all = if is_beyond(high) { all.including(f64::INFINITY) } else { all };
        (!is_beyond(query.gauge.best)).then_some(all)
    }

    /// The most work that a time can hide which is mostly fixed: what the slack is worth on the way
    /// to the next longer samples.
    pub fn most_hidden(&self, query: Query) -> Option<f64> {
        let reach = Some(query.gauge.best).filter(|&it| it < query.fixed)? + query.slack;
        let longer = self.cluster(self.nearest_sides(reach).1?, query)?;
        Some(longer.value * (reach / longer.gauge).min(1.0))
    }

    /// Whether samples lie close by, or within reach on both sides.
    pub fn covers(&self, gauge: f64, slack: f64) -> bool {
        let is_within = |factor, other: f64| gauge.max(other) <= factor * gauge.min(other) + slack;
        match self.nearest_sides(gauge) {
            (Some(below), Some(above)) => is_within(REACH, below) || is_within(REACH, above),
            (below, above) => below.or(above).is_some_and(|only| is_within(NEAR, only)),
        }
    }

    pub fn nearest_sides(&self, gauge: f64) -> (Option<f64>, Option<f64>) {
        let (below, above) =
            self.points.split_at(self.points.partition_point(|it| it.gauge <= gauge));
        (below.last().map(|it| it.gauge), above.first().map(|it| it.gauge))
    }

    fn cluster(&self, gauge: f64, query: Query) -> Option<Cluster> {
        let radius = query.slack + ALIKE * gauge;
        let near = self.points.partition_point(|it| gauge - it.gauge > radius)
            ..self.points.partition_point(|it| it.gauge - gauge <= radius);
        let summarize = || summary_of(self.points.get(near.clone())?);
        let (gauge, values, count) =
            (*self.summaries.lock().entry(near.clone()).or_insert_with(summarize))?;
        // The fewer the samples, the less of the whole spread they show.
        let spread = values.uncertainty() * (1.0 + 8.0 / count.powi(2));
        Some(Cluster {
            gauge,
            value: values.best,
            doubt: spread + query.least_doubt * values.best / count,
        })
    }

    /// Returns the nearest cluster, and the value at this gauge.
    fn at(&self, gauge: f64, query: Query) -> Option<(Cluster, Bounds)> {
        let (below, above) = self.nearest_sides(gauge);
        let distance = |other: f64| (other - gauge).abs();
        if below.into_iter().chain(above).any(|other| distance(other) <= query.slack) {
            let like = self.cluster(gauge, query)?;
            return Some((like, Bounds::exact(like.value).widened(like.doubt)));
        }
        let cluster = |side: Option<f64>| self.cluster(side?, query);
        match (cluster(below), cluster(above)) {
            (Some(low), Some(high)) if low.gauge < gauge && gauge < high.gauge => {
                let nearest = if distance(low.gauge) < distance(high.gauge) { low } else { high };
                Some((nearest, between(low, high, gauge, query)))
            }
            (low, high) => low.or(high).map(|edge| (edge, self.beyond(edge, gauge, query.fixed))),
        }
    }

    fn beyond(&self, edge: Cluster, gauge: f64, fixed: f64) -> Bounds {
        let working = edge.gauge.max(fixed / 4.0).max(f64::MIN_POSITIVE);
        let factor =
            if edge.gauge + fixed > 0.0 { (gauge + fixed) / (edge.gauge + fixed) } else { 1.0 };
        let steepest = if factor > 1.0 { STEEPEST } else { STEEPEST / 2.0 } * edge.value / working;
        // Caches and the kernels around it can change a launch's time by this much.
        let is_same_work = fixed > 0.0 && factor.max(factor.recip()) < SAME_WORK_WITHIN;
        let scaled = edge.value * if is_same_work { 1.0 } else { factor };
        let along = |slope: f64| (scaled, edge.value + slope * (gauge - edge.gauge));
        let (best, utmost) = match self.growth {
            Growth::Level => (edge.value, edge.value * factor),
            Growth::Count => along(steepest),
            Growth::AtMost(most) if factor.max(factor.recip()) < NEAR => along(steepest.min(most)),
            Growth::AtMost(most) => along(most),
        };
        let bounds = Bounds::exact(best).including(edge.value).including(utmost);
        let is_level = matches!(self.growth, Growth::Level);
        let bounds = if is_level { bounds.widened(bounds.uncertainty()) } else { bounds };
        bounds.widened(edge.doubt * factor.max(1.0))
    }
}

/// Cold points count only where there are no others.
fn summary_of(points: &[Point]) -> Option<Summary> {
    let has_warm = points.iter().any(|point| !point.is_cold);
    let points = points.iter().filter(|point| !(point.is_cold && has_warm));
    let of = |figure: fn(&Point) -> f64| Bounds::of_all(points.clone().map(figure));
    Some((of(|it| it.gauge)?.best, of(|it| it.value)?, points.clone().count() as f64))
}

/// On the line between two clusters. The line is trusted as far as the value either stays or is in
/// proportion, and as far as one cluster is near.
fn between(low: Cluster, high: Cluster, gauge: f64, Query { slack, fixed, .. }: Query) -> Bounds {
    let (rise, run) = (high.value - low.value, high.gauge - low.gauge);
    let share = (gauge - low.gauge) / run;
    let bend = rise.abs().min((high.value / high.gauge - low.value / low.gauge).abs() * gauge);
    let remoteness = ((gauge + fixed) / (low.gauge + fixed))
        .min((high.gauge + fixed) / (gauge + fixed))
        .min(2.0)
        - 1.0;
    let doubt = low.doubt + share * (high.doubt - low.doubt);
    Bounds::exact(low.value + share * rise)
        .widened(doubt + bend * remoteness + (rise / run).abs() * slack)
}
