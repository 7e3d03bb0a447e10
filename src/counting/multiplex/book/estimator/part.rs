//! Like launches, and what their kernel's samples alone say of them.

use std::sync::Arc;

use super::Bounds;
use crate::counting::multiplex::book::{Book, Function, Sample, Stratum, Sums};
use crate::counting::multiplex::curve::{Axes, Curve, Gauge, Growth, Point, Query, Size};
use crate::counting::multiplex::metric::INSTRUCTIONS;
use crate::counting::multiplex::passes::{BULK, Passes};
use crate::counting::multiplex::schedule::PATCHED_SLOWDOWN;
use crate::nvidia::cupti::callbacks::Work;

/// Measuring, clocks and caches change a launch's time by this share and these seconds.
const SLACK: (f64, f64) = (0.04, 0.5e-6);
/// This much of a launch's time does not depend on its work.
const FIXED_SECONDS: f64 = 2e-6;
/// Below about this many warps, a kernel's time does not follow its grid.
const FILLING_THE_GPU: f64 = 2048.0;
/// About the most that a large GPU runs at once.
const RESIDENT_WARPS: f64 = 8192.0;
/// Beside other kernels, a launch may take this many times as long as it does alone.
const MOST_CROWDING: f64 = 8.0;
/// A `sass` sample is of use if its gauge is known to this share.
const WELL_PLACED: f64 = 0.1;

/// A stratum's launches in some account, or one measured launch.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub book: &'a Book,
    pub function: &'a Function,
    pub stratum: Stratum,
    pub sums: Sums,
    pub sample: Option<&'a Sample>,
    /// The part is a whole stratum of its account's own bulk counts.
    pub is_counted: bool,
}

/// What the time of these launches is divided by, to compare it with that of other grids.
fn spread_over(sums: &Sums) -> f64 {
    sums.size.max(FILLING_THE_GPU * sums.launches)
}

impl<'a> Part<'a> {
    pub fn new(book: &'a Book, stratum: Stratum, sums: Sums) -> Self {
        let function = book.function_of(stratum.class);
        Self { book, function, stratum, sums, sample: None, is_counted: false }
    }

    pub fn of_sample(book: &'a Book, sample: &'a Sample) -> Self {
        Self { sample: Some(sample), ..Self::new(book, sample.stratum, sample.sums) }
    }

    pub fn passes(&self) -> &'a Passes {
        &self.book.passes
    }

    /// A value that needs no estimate: a sample's own, or what a kernel's grids give.
    pub fn proved(&self, metric: usize) -> Option<f64> {
        let is_own = self.passes().is_of_one_launch(metric);
        let is_plain = self.function.work == Work::Kernel && !self.function.has_children();
        let own = self.sample.filter(|_| is_own).and_then(|it| it.value(metric));
        own.or_else(|| is_plain.then(|| self.of_grids(metric))?)
    }

    /// The warps or blocks of the recorded kernels. Children and a graph's copies may add to them.
    pub fn of_grids(&self, metric: usize) -> Option<f64> {
        let Passes { warps, blocks: [blocks, per_sm], .. } = *self.passes();
        match Some(metric) {
            _ if !self.function.runs_kernels() => None,
            own if own == warps => Some(self.sums.size),
            own if own == blocks => Some(self.sums.blocks),
            own if own == per_sm => {
                let blocks = blocks?;
                let mut sms = self
                    .book
                    .samples()
                    .filter_map(|it| Some(it.value(blocks)? / it.value(metric)?));
                Some(self.sums.blocks / sms.find(|it| it.is_normal())?.round())
            }
            _ => None,
        }
    }

    /// The share of the GPU that a launch has warps for. A copy needs none.
    pub fn fullness(&self) -> Option<f64> {
        let warps = self.sums.size / self.sums.launches;
        self.function.runs_kernels().then(|| (warps / RESIDENT_WARPS).min(1.0))
    }

    /// The time of all the part's launches. A patched or unrecorded launch has no time of its own,
    /// and a record lacks the time of child kernels.
    pub fn seconds(&self) -> Option<Bounds> {
        let lacks_children = self.function.work == Work::Kernel && self.function.has_children();
        if self.stratum.time.is_some() && (self.sample.is_some() || !lacks_children) {
            return Some(Bounds::exact(self.sums.seconds()));
        }
        let Some(instructions) = self.own_instructions() else {
            let like =
                self.function.samples.iter().filter(|it| it.stratum.class == self.stratum.class);
            return Some(Bounds::of_all(like.filter_map(|it| it.seconds()))? * self.sums.launches);
        };
        let per_size = |sample: &Sample| Some(sample.seconds()? / spread_over(&sample.sums));
        let gauge = Gauge::Metric(INSTRUCTIONS);
        let curve =
            self.remembered((None, gauge), || self.draw(gauge, (Growth::Count, true), per_size));
        let by_instructions = self.along(&curve, Bounds::exact(instructions), 0.0);
        let by_instructions =
            by_instructions.map(|it| it * (spread_over(&self.sums) / self.sums.size));
        // The patched time is the most that the launch can have taken.
        let at_most = |seconds: Bounds| seconds.within(0.0, self.sums.seconds());
        let typical = self.sums.seconds() / PATCHED_SLOWDOWN;
        let unknown = Bounds { low: 0.0, best: typical, high: self.sums.seconds() };
        Some(by_instructions.map_or(unknown, at_most))
    }

    /// The share by which the work may differ from the samples' without showing in the time.
    pub fn leeway(&self) -> f64 {
        let unseen =
            SLACK.1 / 2.0 * self.sums.launches / self.sums.seconds().max(f64::MIN_POSITIVE);
        SLACK.0 * 0.75 + unseen.min(0.2)
    }

    /// The instructions that a patched launch has counted.
    fn own_instructions(&self) -> Option<f64> {
        self.sample.filter(|it| it.seconds().is_none())?.value(INSTRUCTIONS)
    }

    /// A hardware counter's value, without the power of time that it has. See [`Query`] for the
    /// `least_doubt`.
    pub fn predict(&self, metric: usize, least_doubt: f64) -> Option<Bounds> {
        let is_in_bulk = self.passes().all[BULK].metrics.contains(&metric);
        let is_count = self.passes().metrics[metric].is_count;
        if let Some(instructions) = self.own_instructions().filter(|_| is_in_bulk && is_count) {
            return self.by_gauge(metric, (INSTRUCTIONS, Bounds::exact(instructions)), least_doubt);
        }
        let curve = self.curve(metric, Gauge::Time(self.stratum.size));
        // The kinds of tensor instructions are a matter of a kernel's code, and not of its size.
        if self.passes().metrics[metric].witness.is_some() && curve.is_zero {
            return Some(Bounds::default());
        }
        let query = Query { least_doubt, ..self.time_on(&curve)? };
        // A region may have just those short launches that hide the most.
        let is_unchecked = least_doubt > 0.0 && self.passes().is_in_bulk_count(metric);
        let hidden = is_unchecked.then(|| curve.most_hidden(query)).flatten();
        let bounds = hidden.into_iter().fold(curve.predict(query)?, Bounds::including);
        let nearest = curve.nearest_size?;
        let (size, best) = (self.stratum.size, bounds.best);
        let unlike_sizes = (f64::from(size.distance(nearest).saturating_sub(1)) / 4.0).min(1.0);
        let is_unlike = query.gauge.best == 0.0 && !self.has_sample_of_like_time();
        let bounds = bounds.widened(if is_unlike { best } else { unlike_sizes * best });
        // The count may be one for each block.
        let by_blocks = best * 2_f64.powi(i32::from(nearest.block) - i32::from(size.block));
        Some(if is_count {
            bounds.including(by_blocks) * self.units(metric, &self.sums)
        } else {
            bounds
        })
    }

    /// Curves do not tell times below `FIXED_SECONDS` apart.
    fn has_sample_of_like_time(&self) -> bool {
        let own = self.seconds().map_or(0.0, |it| it.best / self.sums.launches);
        let mut times = self.function.samples.iter().filter_map(|it| it.seconds());
        times.any(|it| (it - own).abs() <= self.slack(own, 1.0))
    }

    /// By how much the time of so many launches may differ from samples' at the same work.
    fn slack(&self, seconds: f64, launches: f64) -> f64 {
        SLACK.0 * seconds + (SLACK.1 + self.passes().padding.doubt()) * launches
    }

    /// A count by a metric of the bulk pass, of which the part has this much.
    pub fn by_gauge(
        &self,
        metric: usize,
        (gauge, amount): (usize, Bounds),
        least_doubt: f64,
    ) -> Option<Bounds> {
        let count = self.along(&self.curve(metric, Gauge::Metric(gauge)), amount, least_doubt)?;
        Some(count * (self.units(metric, &self.sums) / self.sums.size))
    }

    fn along(&self, curve: &Curve, amount: Bounds, least_doubt: f64) -> Option<Bounds> {
        let gauge = amount * (1.0 / self.sums.size);
        Some(curve.predict(Query { gauge, slack: 0.0, fixed: 0.0, least_doubt })? * self.sums.size)
    }

    /// A metric's curves give its value for each of these units: warps, full warps or launches.
    fn units(&self, metric: usize, sums: &Sums) -> f64 {
        match &self.passes().metrics[metric] {
            about if about.counts_threads => {
                sums.size * about.pipe.map_or(sums.fill(), |it| it.fill(sums.fill()))
            }
            about if about.is_count => sums.size,
            _ => sums.launches,
        }
    }

    /// Whether the metric has samples of launches like these, or cannot be told to lack them yet.
    pub fn is_covered(&self, metric: usize) -> bool {
        if self.passes().metrics[metric].patches_kernels {
            let curve = self.curve(metric, Gauge::Metric(INSTRUCTIONS));
            let usual = self.predict(INSTRUCTIONS, 0.0).map(|it| it.best / self.sums.size);
            // The latest sample may be the only one of a new phase.
            let like =
                self.function.samples.iter().filter(|it| it.stratum.time == self.stratum.time);
            let latest = like.rev().find_map(|it| Some(it.value(INSTRUCTIONS)? / it.sums.size));
            return usual.into_iter().chain(latest).all(|each| curve.covers(each, 0.0));
        }
        let curve = self.curve(metric, Gauge::Time(self.stratum.size));
        if self.passes().metrics[metric].witness.is_some() && curve.is_zero {
            return true;
        }
        let covers = |Query { gauge, slack, .. }| {
            curve.covers(gauge.high, slack)
                || (gauge.best + slack > gauge.high / 5.0 && curve.covers(gauge.best, slack))
        };
        curve.nearest_size.is_some_and(|it| it.distance(self.stratum.size) <= 1)
            && self.time_on(&curve).is_none_or(covers)
    }

    fn time_on(&self, curve: &Curve) -> Option<Query> {
        let per_launch = self.sums.launches / spread_over(&self.sums);
        let all =
            self.seconds().filter(|_| self.sums.size > 0.0)? * (1.0 / spread_over(&self.sums));
        let fixed = FIXED_SECONDS * per_launch;
        let mut gauge = (all + Bounds::exact(-fixed)).within(0.0, f64::INFINITY);
        let slack = self.slack(all.best, per_launch);
        if self.stratum.is_crowded {
            let least = (all.best / MOST_CROWDING - fixed).max(0.0);
            let (longest, _) = curve.nearest_sides(gauge.best + slack);
            let (_, shortest) = curve.nearest_sides(least - slack);
            gauge.best = longest.map_or(gauge.best, |it| it.max(least).min(gauge.best));
            gauge.low = shortest.map_or(least, |it| it.min(gauge.best));
        }
        Some(Query { gauge, slack, fixed, least_doubt: 0.0 })
    }

    fn curve(&self, metric: usize, gauge: Gauge) -> Arc<Curve> {
        self.remembered((Some(metric), gauge), || {
            let about = &self.passes().metrics[metric];
            let growth = match about.pipe {
                Some(pipe) if gauge == Gauge::Metric(pipe.metric) => Growth::AtMost(pipe.most),
                _ if about.is_count => Growth::Count,
                _ => Growth::Level,
            };
            let useful = self.function.samples.iter().filter(|it| it.value(metric).is_some());
            let distance = |size: &Size| size.distance(self.stratum.size);
            let nearest_size = useful.map(|it| it.stratum.size).min_by_key(distance);
            let reach = nearest_size.as_ref().map_or(0, distance).max(1);
            let value = |sample: &Sample| match gauge {
                Gauge::Time(size) if sample.stratum.size.distance(size) > reach => None,
                _ => Some(sample.value(metric)? / self.units(metric, &sample.sums)),
            };
            // Caches do not change which instructions run.
            let heeds_cold = !self.passes().is_gauge(metric);
            let mut curve = self.draw(gauge, (growth, heeds_cold), value);
            curve.nearest_size = nearest_size;
            curve
        })
    }

    fn remembered(&self, key: Axes, draw: impl FnOnce() -> Curve) -> Arc<Curve> {
        let known = self.function.curves.borrow().get(&key).cloned();
        known.unwrap_or_else(|| {
            let curve = Arc::new(draw());
            self.function.curves.borrow_mut().insert(key, curve.clone());
            curve
        })
    }

    fn draw(
        &self,
        gauge: Gauge,
        (growth, heeds_cold): (Growth, bool),
        value: impl Fn(&Sample) -> Option<f64>,
    ) -> Curve {
        let point = |sample: &Arc<Sample>| {
            let value = value(sample)?;
            let gauge = match gauge {
                Gauge::Time(_) => {
                    (sample.seconds()? - FIXED_SECONDS).max(0.0) / spread_over(&sample.sums)
                }
                Gauge::Metric(metric) => {
                    Part::of_sample(self.book, sample).amount_of(metric)? / sample.sums.size
                }
            };
            Some(Point { gauge, value, is_cold: sample.is_cold && heeds_cold })
        };
        Curve::new(self.function.samples.iter().filter_map(point).collect(), growth)
    }

    /// The count of a metric of the bulk pass, if known well enough to place a sample by.
    pub fn amount_of(&self, metric: usize) -> Option<f64> {
        let is_sharp = |it: &Bounds| it.uncertainty() <= WELL_PLACED * it.best;
        self.proved(metric).or_else(|| Some(self.predict(metric, 0.0).filter(is_sharp)?.best))
    }
}
