//! Like launches, and what their kernel's samples alone say of them.

use std::sync::Arc;

use super::Bounds;
use super::curve::Curve;
use crate::counting::multiplex::book::{Book, Function, Sample, Stratum, Sums};
use crate::counting::multiplex::metric::INSTRUCTIONS;
use crate::counting::multiplex::passes::BULK;
use crate::counting::multiplex::schedule::PATCHED_SLOWDOWN;
use crate::nvidia::cupti::callbacks::Work;

/// Measuring, clocks and caches change a launch's time by this share and these seconds.
pub const SLACK: (f64, f64) = (0.04, 0.5e-6);
/// This much of a launch's time does not depend on its work.
const FIXED_SECONDS: f64 = 2e-6;
/// Below about this many warps, a kernel's time does not follow its grid.
const FILLING_THE_GPU: f64 = 2048.0;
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

impl<'a> Part<'a> {
    pub fn new(book: &'a Book, stratum: Stratum, sums: Sums) -> Self {
        let function = book.function_of(stratum.class);
        Self { book, function, stratum, sums, sample: None, is_counted: false }
    }

    pub fn of_sample(book: &'a Book, sample: &'a Sample) -> Self {
        Self { sample: Some(sample), ..Self::new(book, sample.stratum, sample.sums) }
    }

    /// A value that needs no estimate: a sample's own, or what a kernel's grids give.
    pub fn proved(&self, metric: usize) -> Option<f64> {
        let is_plain = self.function.work == Work::Kernel && !self.function.has_children();
        let own = self.sample.filter(|_| self.book.passes.is_of_one_launch(metric));
        own.and_then(|it| it.value(metric)).or_else(|| self.of_grids(metric).filter(|_| is_plain))
    }

    /// The warps or blocks of the recorded kernels. Children and a graph's copies may add to them.
    pub fn of_grids(&self, metric: usize) -> Option<f64> {
        let [blocks, per_sm] = self.book.passes.blocks;
        let sms =
            |it: &Sample| Some(it.value(blocks?)? / it.value(metric)?).filter(|it| it.is_normal());
        match Some(metric).filter(|_| self.function.runs_kernels())? {
            own if Some(own) == self.book.passes.warps => Some(self.sums.size),
            own if Some(own) == blocks => Some(self.sums.blocks),
            own if Some(own) == per_sm => {
                Some(self.sums.blocks / self.book.samples().find_map(sms)?.round())
            }
            _ => None,
        }
    }

    /// The time of all the part's launches. A patched or unrecorded launch has no time of its own,
    /// and a record lacks the time of child kernels.
    pub fn seconds(&self) -> Option<Bounds> {
        let lacks_children = self.function.work == Work::Kernel && self.function.has_children();
        let (samples, own) = (self.function.samples.iter(), self.sums.seconds());
        if self.stratum.time.is_some() && (self.sample.is_some() || !lacks_children) {
            return Some(Bounds::exact(own));
        }
        let Some(instructions) = self.own_instructions() else {
            let like = samples.filter(|it| it.stratum.class == self.stratum.class);
            return Some(Bounds::of_all(like.filter_map(|it| it.seconds()))? * self.sums.launches);
        };
        let curve = self.draw(|it| self.scaled(it, INSTRUCTIONS).zip(self.scaled_seconds(it)));
        // The patched time is the most that the launch can have taken.
        let unknown = Bounds { low: 0.0, best: own / PATCHED_SLOWDOWN, high: own };
        Some(curve.predict(instructions).unwrap_or(unknown).within(0.0, own))
    }

    /// The instructions that a patched launch has counted.
    fn own_instructions(&self) -> Option<Bounds> {
        self.sample.filter(|it| it.seconds().is_none())?.value(INSTRUCTIONS).map(Bounds::exact)
    }

    /// What a metric is in proportion to: warps, full warps or nothing.
    fn units(&self, metric: usize) -> f64 {
        let (about, fill) = (&self.book.passes.metrics[metric], self.sums.fill());
        match about.pipe {
            _ if !about.is_count => 1.0,
            _ if !about.counts_threads => self.sums.size,
            pipe => self.sums.size * pipe.map_or(fill, |it| it.fill(fill)),
        }
    }

    /// A sample's value, for as many warps as the part has.
    fn scaled(&self, sample: &Sample, metric: usize) -> Option<f64> {
        Some(
            sample.value(metric)? / Self { sums: sample.sums, ..*self }.units(metric)
                * self.units(metric),
        )
    }

    /// A sample's time, for as many launches as the part has, and with their grids.
    fn scaled_seconds(&self, sample: &Sample) -> Option<f64> {
        let spread = |sums: Sums| (sums.size / sums.launches).max(FILLING_THE_GPU);
        let (own, growth) = (sample.seconds()?, spread(self.sums) / spread(sample.sums) - 1.0);
        Some((own + growth * (own - FIXED_SECONDS).max(0.0)) * self.sums.launches)
    }

    fn draw(&self, point: impl Fn(&Sample) -> Option<(f64, f64)>) -> Curve {
        let points = self.function.samples.iter().filter_map(|it| point(it));
        Curve { points: points.collect(), ..Curve::default() }
    }

    /// Through the samples that are nearest in size. Also returns the nearest one.
    fn over_time(&self, metric: usize) -> Option<(Curve, &Sample)> {
        let distance = |sample: &Sample| sample.stratum.size.distance(self.stratum.size);
        let useful = self.function.samples.iter().filter(|it| it.value(metric).is_some());
        let nearest = useful.min_by_key(|it| distance(it))?;
        let value = |it: &Sample| {
            self.scaled(it, metric).filter(|_| distance(it) <= distance(nearest).max(1))
        };
        let least_slack = SLACK.1 + self.book.passes.padding.doubt();
        let curve = Curve {
            slack: SLACK.0 * self.seconds()?.best + least_slack * self.sums.launches,
            fixed: FIXED_SECONDS * self.sums.launches,
            is_ratio: !self.book.passes.metrics[metric].is_count,
            ..self.draw(|it| Some((self.scaled_seconds(it)?, value(it)?)))
        };
        Some((curve, nearest))
    }

    /// The time that the launches would take alone, as samples run.
    fn seconds_alone(&self, curve: &Curve) -> Option<Bounds> {
        let all = self.seconds().filter(|_| self.sums.size > 0.0)?;
        let least = all.best / MOST_CROWDING;
        let best =
            curve.sides(all.best + curve.slack)[0].map_or(all.best, |it| it.clamp(least, all.best));
        let low = curve.sides(least - curve.slack)[1].map_or(least, |it| it.min(best));
        Some(if self.stratum.is_crowded { Bounds { low, best, ..all } } else { all })
    }

    /// The kinds of tensor instructions are a matter of a kernel's code, and not of its size.
    fn lacks_instructions(&self, metric: usize) -> bool {
        let values = self.function.samples.iter().filter_map(|it| it.value(metric));
        self.book.passes.metrics[metric].witness.is_some() && values.reduce(f64::max) == Some(0.0)
    }

    /// A hardware counter's value, without the power of time that it has.
    pub fn predict(&self, metric: usize, least_doubt: f64) -> Option<Bounds> {
        let (passes, is_count) = (&self.book.passes, self.book.passes.metrics[metric].is_count);
        let is_in_bulk = is_count && passes.all[BULK].metrics.contains(&metric);
        if let Some(instructions) = self.own_instructions().filter(|_| is_in_bulk) {
            return Curve { least_doubt, ..self.over_count(metric, INSTRUCTIONS) }
                .predict(instructions);
        } else if self.lacks_instructions(metric) {
            return Some(Bounds::default());
        }
        let (curve, nearest) = self.over_time(metric)?;
        let seconds = self.seconds_alone(&curve)?;
        // A region may have just those short launches that hide the most.
        let hidden = curve.most_hidden(seconds.best).filter(|_| least_doubt > 0.0 && is_in_bulk);
        let bounds = Curve { least_doubt, ..curve }.predict(seconds)?;
        let bounds = bounds.including(hidden.unwrap_or(bounds.best));
        let (own, other) = (self.stratum.size, nearest.stratum.size);
        let unlike = (f64::from(own.distance(other).saturating_sub(1)) / 4.0).min(1.0);
        // The count may be one for each block.
        let blocks =
            2_f64.powi(i32::from(is_count) * (i32::from(other.block) - i32::from(own.block)));
        Some(bounds.widened(unlike * bounds.best).including(blocks * bounds.best))
    }

    /// The curve of a count over one of the bulk pass.
    pub fn over_count(&self, metric: usize, gauge: usize) -> Curve {
        let point = |sample: &Arc<Sample>| {
            let (value, own) = (sample.value(metric)?, Part::of_sample(self.book, sample));
            Some((own.amount_of(gauge)? / own.sums.size, value / own.units(metric)))
        };
        let known = self.function.points.borrow().get(&(metric, gauge)).cloned();
        let points =
            known.unwrap_or_else(|| self.function.samples.iter().filter_map(point).collect());
        let scaled =
            points.iter().map(|it| (it.0 * self.sums.size, it.1 * self.units(metric))).collect();
        self.function.points.borrow_mut().insert((metric, gauge), points);
        let pipe = self.book.passes.metrics[metric].pipe.filter(|it| it.metric == gauge);
        Curve { points: scaled, most: pipe.map(|it| it.most), ..Curve::default() }
    }

    /// The count of a metric of the bulk pass, if known well enough to place a sample by.
    pub fn amount_of(&self, metric: usize) -> Option<f64> {
        let is_sharp = |it: &Bounds| it.uncertainty() <= WELL_PLACED * it.best;
        self.proved(metric).or_else(|| Some(self.predict(metric, 0.0).filter(is_sharp)?.best))
    }

    /// Whether the metric has samples of launches like these, or cannot be told to lack them yet.
    pub fn is_covered(&self, metric: usize) -> bool {
        if self.book.passes.metrics[metric].patches_kernels {
            let curve = self.over_count(metric, INSTRUCTIONS);
            // The latest sample may be the only one of a new phase.
            let like =
                self.function.samples.iter().filter(|it| it.stratum.time == self.stratum.time);
            let latest = like.rev().find_map(|it| self.scaled(it, INSTRUCTIONS));
            let usual = self.predict(INSTRUCTIONS, 0.0).map(|it| it.best);
            return usual.into_iter().chain(latest).all(|each| curve.covers(each));
        }
        let is_near = |(curve, nearest): (Curve, &Sample)| {
            let covers = |Bounds { best, high, .. }| {
                curve.covers(high) || (5.0 * best > high && curve.covers(best))
            };
            nearest.stratum.size.distance(self.stratum.size) <= 1
                && self.seconds_alone(&curve).is_none_or(covers)
        };
        self.lacks_instructions(metric) || self.over_time(metric).is_some_and(is_near)
    }
}
