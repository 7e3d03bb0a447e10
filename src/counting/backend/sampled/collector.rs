//! The sampler's intervals, and when ranges must take over from the sampler.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::neighbours::Lookout;
use super::recipe::Recipe;
use super::samples::{Interval, Samples};
use crate::counting::backend::ownership::Ownership;
use crate::counting::backend::{Collector, Extent, Handover, Launches, Sum, Target};
use crate::error::{Error, Result};
use crate::events::form::{Clocks, scale_time};
use crate::logging::warn_once;
use crate::nvidia::cupti::metrics::Chip;
use crate::nvidia::cupti::padding::Padding;

/// Another process must be seen early enough for our work to end before that process's first
/// kernel.
const POLL_EVERY: Duration = Duration::from_millis(25);
/// How often an unread sampler is cut and decoded, unless its counters fill the buffer.
const FETCH_EVERY: Duration = Duration::from_millis(100);
/// A larger fetch shows that the counters are filling the buffer. A sample is about 5 KiB.
const FILLING_BYTES: usize = 1 << 20;

const MOST_INTERVALS: usize = 64;

/// What the sampler has cost beyond ranges lately, in seconds of a core, by an H100 node's figures.
struct Debt {
    seconds: f64,
    settled: Instant,
}

impl Debt {
    const DECODED_BYTES_A_SECOND: f64 = 270e6;
    /// The debt that is forgiven for each second that passes.
    const ALLOWANCE: f64 = 0.02;
    const SAVED_BY_A_CUT: f64 = 0.7e-3;
    const SAVED_BY_A_COLLECTION: f64 = 10e-3;
    /// Ranges take over once the debt is as large as this.
    const HANDOVER: f64 = 0.25;

    fn add(&mut self, seconds: f64) {
        let waited = std::mem::replace(&mut self.settled, Instant::now()).elapsed().as_secs_f64();
        self.seconds = (self.seconds + seconds - Self::ALLOWANCE * waited).max(0.0);
    }
}

pub struct SampledCollector {
    samples: Samples,
    recipe: Recipe,
    kernel_padding: Padding,
    series: u64,
    device: usize,
    /// When the open interval began, if there is one.
    began: Option<Instant>,
    /// No event set has run since the last cut, so the next interval must begin with a cut.
    is_resting: bool,
    is_collected: bool,
    /// An interval since the last collection may have had launches that we did not see.
    has_gap: bool,
    /// The GPU has our context loaded, so any context switch is to another context.
    has_loaded_context: bool,
    last_poll: Instant,
    next_fetch: Instant,
    debt: Debt,
    /// Last, to be dropped after the sampler.
    _ownership: Ownership,
}

impl SampledCollector {
    /// The target's context, if there is one, must be idle.
    pub fn open(
        chip: &Chip,
        target: Target,
        recipe: Recipe,
        lookout: Option<Lookout>,
    ) -> Result<Self> {
        static LAST_SERIES: AtomicU64 = AtomicU64::new(0);
        let _ownership = Ownership::take(target.device(), chip.api)?;
        let mut samples = Samples::begin(target.device(), chip, &recipe)?;
        // A new session unloads the context, and its next load would look like another process's
        // work.
        let loads = target.context().filter(|_| recipe.has_switch_counter && lookout.is_some());
        loads.map(|context| context.make_current()?.load_onto_gpu()).transpose()?;
        // The first sample is discarded. Fetching it shows that the GPU delivers samples, while
        // ranges can still be used instead.
        samples.cut(None).and_then(|()| samples.fetch())?;
        samples.lookout = lookout;
        samples.lookout.as_mut().map(Lookout::restart).transpose()?;
        let now = Instant::now();
        Ok(Self {
            samples,
            recipe,
            kernel_padding: Padding::of_sampler(&chip.name),
            series: LAST_SERIES.fetch_add(1, Ordering::Relaxed) + 1,
            device: target.device(),
            began: None,
            is_resting: true,
            is_collected: false,
            has_gap: false,
            has_loaded_context: loads.is_some(),
            last_poll: now,
            next_fetch: now + FETCH_EVERY,
            debt: Debt { seconds: 0.0, settled: now },
            _ownership,
        })
    }

    fn cut(&mut self) -> Result<()> {
        self.samples.cut(self.began.map(|_| self.samples.intervals.len() - 1))
    }

    fn fetch(&mut self) -> Result<()> {
        let bytes = self.samples.fetch()?;
        self.debt.add(bytes as f64 / Debt::DECODED_BYTES_A_SECOND);
        let pause = if bytes > FILLING_BYTES { Duration::ZERO } else { FETCH_EVERY };
        self.next_fetch = Instant::now() + pause;
        Ok(())
    }
}

pub fn warn_of_second_context(device: usize) {
    warn_once(&format!(
        "this process has used a second CUDA context on GPU {device}, whose kernels are counted \
         too. CUPTIE_BACKEND=range counts one context alone"
    ));
}

impl Collector for SampledCollector {
    fn has_room(&self, intervals: usize) -> bool {
        intervals < MOST_INTERVALS
    }

    fn begin(&mut self, _: Launches) -> Result<()> {
        if std::mem::take(&mut self.is_collected) {
            self.samples.intervals.clear();
        }
        if std::mem::take(&mut self.is_resting) {
            self.cut()?;
        }
        self.samples.intervals.push(Interval::default());
        self.began = Some(Instant::now());
        Ok(())
    }

    fn end(&mut self, launches: Launches) -> Result<()> {
        let time = self.began.expect("an interval has begun").elapsed();
        self.samples.intervals.last_mut().expect("an interval has begun").time = time;
        self.cut()?;
        self.began = None;
        self.has_gap |= launches.has_gap;
        self.samples.sees_all_launches = !self.has_gap;
        self.debt.add(-Debt::SAVED_BY_A_CUT);
        Ok(())
    }

    fn collect(&mut self) -> Result<()> {
        self.fetch()?;
        self.debt.add(-Debt::SAVED_BY_A_COLLECTION);
        // With the subscriber slot, a launch in another context would have ended the sampling.
        let has_switched = self.samples.intervals.iter().any(|interval| interval.has_switched);
        if has_switched && self.has_gap && self.has_loaded_context && self.handover().is_none() {
            warn_of_second_context(self.device);
        }
        (self.is_collected, self.has_gap) = (true, false);
        Ok(())
    }

    fn add(
        &self,
        intervals: &[usize],
        sum: &mut Sum,
        metrics: &[String],
        extent: Extent,
    ) -> Result<Option<Vec<f64>>> {
        let evaluator = &self.samples.evaluator;
        let counters = intervals.iter().flat_map(|&index| self.samples.counters_of(index));
        let totals = evaluator.add(counters, &mut sum.counters)?;
        intervals.iter().for_each(|&index| sum.time += self.samples.intervals[index].time);
        sum.intervals += intervals.len() as u64;
        let mut values = evaluator.evaluate(totals.counters(), &self.recipe.inputs_of(metrics))?;
        // A sample lasts from trigger to trigger, 0.25 ms longer than a range would. So its elapsed
        // time is cut down to the host's time between the cuts, or for a kernel to the busy time.
        if let Some(clocks) = Clocks::split_off(&mut values, metrics.len()) {
            if extent == Extent::OneKernel {
                clocks.cut_to_kernels(self.kernel_padding, sum.intervals, metrics, &mut values);
            } else {
                let share = (sum.time.as_secs_f64() / clocks.seconds).max(clocks.busy_share);
                scale_time(metrics, &mut values, share.clamp(f64::EPSILON, 1.0));
            }
        }
        Ok(Some(values))
    }

    fn series(&self) -> u64 {
        // Without twins, every set-up counts a metric by the same raw counters.
        if self.recipe.stands_in { self.series } else { 0 }
    }

    fn doubt(&self, interval: usize) -> Option<Error> {
        self.samples.intervals[interval].doubt.clone()
    }

    fn rest(&mut self) {
        self.is_resting = true;
    }

    fn is_sampler(&self) -> bool {
        true
    }

    fn change_context(&mut self) {
        self.has_loaded_context = false;
    }

    fn handover(&self) -> Option<Handover> {
        let is_spoilt = self.samples.intervals.last().is_some_and(|last| last.doubt.is_some());
        match self.samples.lookout.as_ref()?.has_company() {
            true if !is_spoilt => Some(Handover::Urgent),
            has_company => {
                (has_company || self.debt.seconds > Debt::HANDOVER).then_some(Handover::WhenIdle)
            }
        }
    }

    fn next_poll(&self) -> Option<Instant> {
        Some(self.last_poll + POLL_EVERY)
    }

    fn poll(&mut self) -> Result<()> {
        self.samples.lookout.iter_mut().for_each(Lookout::look);
        if Instant::now() >= self.next_fetch {
            self.cut()?;
            self.fetch()?;
        }
        self.last_poll = Instant::now();
        Ok(())
    }
}
