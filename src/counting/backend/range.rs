//! Counting with the Range Profiler or the older Profiler API. An interval is a range, and a
//! collection is a stop and a decode.

use std::ops::Range;

use super::ownership::Ownership;
use super::sass::{Canary, blind_under_tracing};
use super::vacancy::Vacancy;
use super::{Backend, Collector, Extent, Launches, Options, Setup, Sum, leak};
use crate::config::CounterApi;
use crate::error::{Error, Result};
use crate::events::catalog::Catalog;
use crate::events::event::patches_kernels;
use crate::events::form::{CLOCKS, Clocks, needs_clocks};
use crate::nvidia::cupti::metrics::Chip;
use crate::nvidia::cupti::other_tracer;
use crate::nvidia::cupti::padding::Padding;
use crate::nvidia::cupti::range::RangeProfiler;
use crate::nvidia::cupti::recorder::Recorder;
use crate::nvidia::cupti::session::ProfilerSession;
use crate::nvidia::cupti::totals::Evaluator;

pub struct RangeBackend {
    catalog: Catalog,
}

impl RangeBackend {
    pub fn new(chip: Chip) -> Result<Self> {
        Ok(Self { catalog: Catalog::of_chip(chip)? })
    }

    fn passes(&self, metrics: &[String]) -> Result<usize> {
        Ok(self.catalog.passes(metrics)?.unwrap_or(1))
    }

    /// The metrics and the clocks with which user ranges can count single kernels, if they fit one
    /// pass.
    ///
    /// An auto range holds a launch until its kernel ends, and splits at child kernels. Auto ranges
    /// are still used for several passes, whose idle times would differ, and for serial tracing.
    fn with_kernel_clocks(&self, setup: &Setup) -> Result<Option<Vec<String>>> {
        let mut metrics = setup.metrics.to_vec();
        if setup.extent != Extent::OneKernel || setup.options.has_auto_ranges {
            return Ok(None);
        } else if metrics.iter().any(|metric| needs_clocks(metric)) {
            let missing =
                CLOCKS.map(String::from).into_iter().filter(|it| !setup.metrics.contains(it));
            metrics.extend(missing);
        }
        Ok(self.catalog.fit_one_pass(&metrics)?.then_some(metrics))
    }

    /// The lists of metrics to set up, and the index of the list that is counted first.
    fn lists_of(&self, setup: &Setup) -> Result<(Vec<Vec<String>>, usize)> {
        let alone = || (vec![setup.metrics.to_vec()], 0);
        let Some(group) = setup.group else {
            return Ok(alone());
        };
        let lists =
            Vec::from_iter(group.all.iter().map(|metrics| self.catalog.expand(metrics).counted));
        // A list of constants has no pass to change to.
        let passes = lists.iter().map(|metrics| self.passes(metrics));
        let has_empty_list = passes.collect::<Result<Vec<_>>>()?.contains(&0);
        Ok(if has_empty_list { alone() } else { (lists, group.index) })
    }
}

/// One range for the interval, and one each for the canary kernel before and after the interval.
const RANGES_WITH_CANARY: usize = 3;

/// A collection costs 15 times more than changing range. Room for a range costs 1.4 MiB, and 0.08
/// ms in every collection of `sass` counters.
fn capacity_for(options: Options) -> usize {
    // The second range lets a reset or a restart skip the collection.
    if options.is_batched { 64 } else { 2 }
}

impl Backend for RangeBackend {
    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn open(&self, setup: Setup) -> Result<Box<dyn Collector>> {
        let Setup { target, options, extent, .. } = setup;
        let chip = &self.catalog.chip;
        let Some(context) = target.context() else {
            return Ok(Box::new(Vacancy::reserve(target.device(), chip.api, setup.metrics)?));
        };
        let (mut lists, own) = self.lists_of(&setup)?;
        let clocked = self.with_kernel_clocks(&setup)?;
        let (times_kernels, mut extent) = (clocked.is_some(), extent);
        if let Some(metrics) = clocked {
            (lists, extent) = (vec![metrics], Extent::AnyWork);
        }
        let has_one_pass = lists.len() == 1 && options.pass.is_none();
        let mut groups: Vec<Group> = Vec::new();
        for mut metrics in lists {
            let first = groups.last().map_or(0, |last| last.passes.end);
            let passes = if has_one_pass { 1 } else { self.passes(&metrics)?.max(1) };
            let is_patching = metrics.iter().any(|metric| patches_kernels(metric));
            let canary = match is_patching && passes == 1 {
                true => Canary::for_metrics(context, &self.catalog, &mut metrics)?,
                false => None,
            };
            groups.push(Group { metrics, passes: first..first + passes, is_patching, canary });
        }
        let has_canary = groups.iter().any(|group| group.canary.is_some());
        let capacity = capacity_for(options).max(if has_canary { RANGES_WITH_CANARY } else { 0 });
        let lists = Vec::from_iter(groups.iter().map(|it| &*it.metrics));
        let _ownership = Ownership::take(context.device, chip.api)?;
        let (profiler, prefix): (Box<dyn Recorder>, _) = if chip.api == CounterApi::Profiler {
            let (session, prefix) =
                ProfilerSession::begin(context, &chip.name, &lists, capacity, extent)?;
            (Box::new(session), Some(prefix))
        } else {
            (Box::new(RangeProfiler::enable(context, chip, &lists, capacity, extent)?), None)
        };
        Ok(Box::new(RangeCollector {
            profiler,
            evaluator: Evaluator::new(chip, prefix)?,
            capacity,
            extent,
            kernel_padding: times_kernels.then(|| Padding::beyond_auto_range(&chip.name)),
            wanted_pass: groups[own].pass(options.pass),
            next_pass: 0,
            groups,
            group: own,
            ranges: 0,
            intervals: Vec::new(),
            is_started: false,
            follows_canary: false,
            _ownership,
        }))
    }
}

/// Evaluates metrics that need several passes of ranges, from the [raw](Sum::raw) sum of each pass.
pub fn combine_passes(chip: &Chip, sums: &[Vec<u64>], metrics: &[String]) -> Result<Vec<f64>> {
    let is_session = chip.api == CounterApi::Profiler;
    let prefix = is_session.then(|| ProfilerSession::data_prefix(&chip.name, metrics));
    Evaluator::new(chip, prefix.transpose()?)?.combine(sums, metrics)
}

/// A list of metrics with passes of its own.
struct Group {
    metrics: Vec<String>,
    passes: Range<usize>,
    is_patching: bool,
    canary: Option<Canary>,
}

impl Group {
    /// The index of the group's own pass among the passes of all groups.
    fn pass(&self, own: Option<usize>) -> usize {
        self.passes.start + own.unwrap_or(0) % self.passes.len()
    }
}

struct RangeCollector {
    profiler: Box<dyn Recorder>,
    evaluator: Evaluator,
    capacity: usize,
    extent: Extent,
    /// `Some` if user ranges stand in for auto ranges.
    kernel_padding: Option<Padding>,
    groups: Vec<Group>,
    /// The index of the group that is being counted.
    group: usize,
    /// Each stop advances CUPTI to the next pass, so empty passes are run to get to the wanted
    /// pass.
    wanted_pass: usize,
    next_pass: usize,
    /// Ranges recorded since the profiler was started.
    ranges: usize,
    intervals: Vec<Interval>,
    is_started: bool,
    /// The canary ran after the last interval, and need not run again before the next interval.
    follows_canary: bool,
    /// Last, to be dropped after the profiler.
    _ownership: Ownership,
}

struct Interval {
    ranges: Range<usize>,
    /// The ranges in which the canary ran.
    canaries: Vec<usize>,
    /// What `other_tracer::untraced_period` gave when the interval began.
    untraced_period: Option<u64>,
    doubt: Option<Error>,
}

impl RangeCollector {
    fn canary(&self) -> Option<&Canary> {
        self.groups[self.group].canary.as_ref()
    }

    fn stop(&mut self, ranges: usize) -> Result<()> {
        let passes = self.groups.last().map_or(1, |last| last.passes.end);
        self.next_pass = (self.next_pass + 1) % passes;
        self.profiler.stop(ranges)
    }

    /// How many ranges the next interval may need.
    fn ranges_needed(&self) -> usize {
        match self.canary() {
            None => 1,
            Some(_) if other_tracer::is_present() => RANGES_WITH_CANARY,
            Some(_) => 2,
        }
    }

    /// Runs the canary in a range of its own, and returns that range. `None` if the canary cannot
    /// run.
    fn run_canary(&mut self) -> Result<Option<usize>> {
        let slot = &mut self.groups[self.group].canary;
        let Some(canary) = slot.as_mut().filter(|_| self.ranges < self.capacity) else {
            return Ok(None);
        };
        if let Err(error) = canary.load() {
            log::debug!("sass counters cannot be checked: {error}");
            *slot = None;
            return Ok(None);
        }
        if self.extent == Extent::AnyWork {
            self.profiler.push(self.ranges)?;
            canary.launch()?;
            self.profiler.pop()?;
        } else {
            canary.launch()?;
        }
        self.ranges += 1;
        Ok(Some(self.ranges - 1))
    }

    /// Checks whether another tool's tracing hid the interval's kernels from `sass` counters.
    fn check_for_tracing(&mut self, interval: &mut Interval, launches: Launches) -> Result<()> {
        self.follows_canary = false;
        if !self.groups[self.group].is_patching || (launches.kernels == 0 && !launches.has_gap) {
            return Ok(());
        }
        if other_tracer::untraced_period().is_none_or(|now| Some(now) != interval.untraced_period) {
            interval.doubt = Some(blind_under_tracing(true));
            return Ok(());
        }
        // Another subscriber would see the canary, so without the slot the canary runs only if a
        // tracer is known.
        let is_wanted = launches.may_add_ours && (other_tracer::is_present() || !launches.has_gap);
        let range = if is_wanted { self.run_canary()? } else { None };
        interval.canaries.extend(range);
        if range.is_none() && other_tracer::is_present() {
            interval.doubt = Some(blind_under_tracing(false));
        }
        self.follows_canary = range.is_some();
        Ok(())
    }
}

impl Collector for RangeCollector {
    fn has_room(&self, intervals: usize) -> bool {
        intervals == 0 || self.ranges.max(intervals) + self.ranges_needed() <= self.capacity
    }

    fn begin(&mut self, launches: Launches) -> Result<()> {
        if !self.is_started {
            while self.next_pass != self.wanted_pass {
                self.profiler.start()?;
                self.stop(0)?;
            }
            self.profiler.start()?;
            self.intervals.clear();
            (self.is_started, self.ranges) = (true, 0);
        }
        let untraced_period = other_tracer::untraced_period();
        let mut canaries = Vec::new();
        if self.extent == Extent::AnyWork {
            let is_due =
                other_tracer::is_present() && launches.may_add_ours && !self.follows_canary;
            let has_room = self.ranges + RANGES_WITH_CANARY <= self.capacity;
            // Under tracing the canary is sure to read 0, and would show in the program's trace.
            let is_of_use = self.canary().is_some() && untraced_period.is_some();
            if is_of_use && has_room && (Canary::is_first_run() || is_due) {
                canaries.extend(self.run_canary()?);
            }
            self.profiler.push(self.ranges)?;
        }
        let ranges = self.ranges..self.ranges;
        self.intervals.push(Interval { ranges, canaries, untraced_period, doubt: None });
        Ok(())
    }

    fn end(&mut self, launches: Launches) -> Result<()> {
        self.ranges += match self.extent {
            Extent::AnyWork => self.profiler.pop().map(|()| 1)?,
            Extent::OneKernel => launches.kernels,
        };
        let mut interval = self.intervals.pop().expect("an interval has begun");
        interval.ranges.end = self.ranges;
        self.check_for_tracing(&mut interval, launches)?;
        self.intervals.push(interval);
        Ok(())
    }

    fn collect(&mut self) -> Result<()> {
        self.is_started = false;
        self.stop(self.ranges)?;
        let data = self.profiler.data();
        if self.ranges > 0 {
            self.evaluator.set_device_attributes(data.at(0))?;
        }
        let canary_metric = Vec::from_iter(self.canary().map(|canary| canary.metric.clone()));
        let mut are_alive = true;
        for interval in &mut self.intervals {
            let value = |&range| Ok(self.evaluator.evaluate(data.at(range), &canary_metric)?[0]);
            let values: Vec<_> = interval.canaries.iter().map(value).collect::<Result<_>>()?;
            // An interval without a canary inherits the result of the previous interval.
            if !values.is_empty() {
                are_alive = values.into_iter().all(Canary::was_seen);
            }
            if !are_alive {
                other_tracer::note_presence();
                interval.doubt = Some(blind_under_tracing(true));
                self.follows_canary = false;
            }
        }
        Ok(())
    }

    fn add(
        &self,
        intervals: &[usize],
        sum: &mut Sum,
        metrics: &[String],
        extent: Extent,
    ) -> Result<Option<Vec<f64>>> {
        let ranges = intervals.iter().flat_map(|&index| self.intervals[index].ranges.clone());
        if ranges.clone().next().is_none() {
            return Ok(None);
        }
        let ranges = ranges.map(|index| self.profiler.data().at(index));
        let totals = self.evaluator.add(ranges, &mut sum.counters)?;
        let is_timed = extent == Extent::OneKernel && metrics.iter().any(|it| needs_clocks(it));
        let padding = self.kernel_padding.filter(|_| is_timed);
        let clocks = Vec::from_iter(padding.iter().flat_map(|_| CLOCKS.map(String::from)));
        let mut values =
            self.evaluator.evaluate(totals.counters(), &[metrics, &clocks].concat())?;
        // A user range is longer than its kernel, so the values are scaled to the kernel's own time.
        if let Some((padding, clocks)) = padding.zip(Clocks::split_off(&mut values, metrics.len()))
        {
            clocks.cut_to_kernels(padding, totals.ranges, metrics, &mut values);
        }
        Ok(Some(values))
    }

    fn times_kernels(&self) -> bool {
        self.kernel_padding.is_some()
    }

    fn change_group(&mut self, index: usize, pass: Option<usize>) -> bool {
        let can = self.groups.len() > 1;
        if can {
            (self.group, self.wanted_pass) = (index, self.groups[index].pass(pass));
        }
        can
    }

    fn doubt(&self, interval: usize) -> Option<Error> {
        self.intervals[interval].doubt.clone()
    }

    fn abandon(self: Box<Self>) {
        // CUPTI may still point into the profiler's images.
        leak(self.profiler);
    }

    fn rest(&mut self) {
        self.follows_canary = false;
    }
}
