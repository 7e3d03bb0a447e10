//! One event set's state and totals on one GPU.

mod tallies;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use tallies::{Key, Tallies};

use super::counts::Counts;
use crate::counting::backend::{Backend, Collector, Extent, Options, PassGroup, Sampling};
use crate::error::{Error, ErrorKind, Result};
use crate::events::catalog::Expansion;
use crate::events::event::{is_of_memory, stands_still_while_idle};
use crate::events::form::Weighted;
use crate::nvidia::cuda::managed;
use crate::os::thread::{self, ThreadId};

#[derive(Clone)]
pub struct Request {
    pub backend: &'static dyn Backend,
    pub metrics: Vec<String>,
    pub options: Options,
    pub extent: Extent,
    pub group: Option<PassGroup>,
    /// How much idle time a start or stop may be off by, so that it can share another's cut. The
    /// slack matters only for metrics that advance while the GPU is idle.
    pub slack: Duration,
}

impl Request {
    pub fn is_whole_gpu(&self) -> bool {
        self.options.sampling == Sampling::WholeGpu
    }
}

pub enum Phase {
    /// The tally is reserved, but its first interval has not begun.
    Joining,
    Running,
    /// Keeps its totals and the hardware, and will run again.
    Paused,
    Stopped,
    /// Missed some work, so its totals would be wrong.
    Lost(Error),
}

pub struct Tally {
    pub request: Arc<Request>,
    /// None of the metrics advances while the GPU is idle.
    stands_still: bool,
    pub counts_memory: bool,
    /// The thread that started the set.
    pub thread: ThreadId,
    /// The set was started or resumed before its thread had a context.
    pub has_no_context: bool,
    /// [`Tallies::set_phase`] changes it.
    phase: Phase,
    /// A kernel got a user range instead of an auto range, which inflates the kernel's times.
    pub is_padded: bool,
    /// Why the totals may be wrong. Unlike a loss, a doubt leaves the tally running, and a reset
    /// ends the doubt.
    pub doubt: Option<Error>,
    /// The metrics over the collected intervals. They are evaluated at each collection, and so
    /// outlast the hardware.
    pub values: Vec<f64>,
    /// The tally's time in ended intervals, without our work between the intervals.
    pub time: Duration,
    /// When the tally entered the open interval.
    pub counting_since: Option<Instant>,
    expansion: Expansion,
    counted: Weighted,
    pub counts: Counts,
    /// The call of a region or kernel since the last resume, while that call can still be
    /// discarded.
    call: Option<Call>,
}

/// The state that `drop_call` restores if one call of a region or kernel is miscounted.
struct Call {
    /// An index among the uncollected intervals.
    first_interval: usize,
    earlier_time: Duration,
    /// The counts and the values without the call, saved before the call's first interval is added.
    earlier: Option<(Counts, Vec<f64>)>,
}

impl Tally {
    fn new(request: &Request) -> Self {
        let expansion = request.backend.catalog().expand(&request.metrics);
        Self {
            request: Arc::new(request.clone()),
            stands_still: request.metrics.iter().all(|metric| stands_still_while_idle(metric)),
            counts_memory: request.metrics.iter().any(|metric| is_of_memory(metric)),
            thread: thread::current(),
            has_no_context: false,
            phase: Phase::Joining,
            is_padded: false,
            doubt: None,
            values: vec![0.0; request.metrics.len()],
            time: Duration::ZERO,
            counting_since: None,
            counted: Weighted::new(&expansion.counted),
            expansion,
            counts: Counts::default(),
            call: None,
        }
    }

    pub fn add_time_until(&mut self, now: Instant) {
        self.time += self.counting_since.take().map_or(Duration::ZERO, |began| now - began);
    }

    /// Whether the idle time after `since` makes no difference to the totals, or is within the
    /// slack.
    pub fn can_ignore_idling_since(&self, since: Instant) -> bool {
        // The elapsed time of a kernel is the GPU's busy time.
        let is_timeless = self.stands_still || self.request.extent == Extent::OneKernel;
        (is_timeless && !self.sees_unannounced_work()) || since.elapsed() < self.request.slack
    }

    pub fn stands_still(&self) -> bool {
        self.stands_still && !self.sees_unannounced_work()
    }

    /// Other processes' kernels, and the host's page faults, come with no driver call of this
    /// process.
    fn sees_unannounced_work(&self) -> bool {
        self.request.is_whole_gpu() || (self.counts_memory && managed::is_used())
    }

    pub fn is_unbound(&self) -> bool {
        self.has_no_context || self.request.is_whole_gpu()
    }

    pub fn is_joining(&self) -> bool {
        matches!(self.phase, Phase::Joining)
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running)
    }

    pub fn is_active(&self) -> bool {
        matches!(self.phase, Phase::Joining | Phase::Running)
    }

    pub fn is_paused(&self) -> bool {
        matches!(self.phase, Phase::Paused)
    }

    pub fn check_loss(&self) -> Result<()> {
        match &self.phase {
            Phase::Lost(cause) => Err(cause.clone()),
            _ => self.doubt.clone().map_or(Ok(()), Err),
        }
    }

    pub fn clear(&mut self) {
        (self.time, self.counting_since) = (Duration::ZERO, None);
        (self.doubt, self.is_padded) = (None, false);
        (self.counts, self.call) = Default::default();
        self.values.fill(0.0);
    }

    /// At exit: keeps the values, and frees the sum while CUPTI still works.
    pub fn retire(&mut self) {
        (self.counts, self.call) = Default::default();
    }

    pub fn begin_call(&mut self, first_interval: usize) {
        let call = Call { first_interval, earlier_time: self.time, earlier: None };
        self.call = self.request.options.is_batched.then_some(call);
    }

    /// Discards the last call's counts. Returns that call's first uncollected interval, or `None`
    /// if earlier calls are miscounted too.
    pub fn drop_call(&mut self) -> Option<usize> {
        let call = self.call.take().filter(|_| self.is_running() || self.is_paused())?;
        if let Some(earlier) = call.earlier {
            (self.counts, self.values) = earlier;
        }
        (self.time, self.counting_since, self.doubt) = (call.earlier_time, None, None);
        Some(call.first_interval)
    }

    pub fn cast_doubt(&mut self, interval: usize, why: impl FnOnce() -> Error) {
        self.doubt.get_or_insert_with(why);
        self.call.take_if(|call| interval < call.first_interval);
    }

    /// Adds collected intervals. After a failure, this tally's totals are wrong.
    pub fn credit(&mut self, collector: &dyn Collector, intervals: &[usize]) -> Result<()> {
        for &index in intervals {
            collector.doubt(index).into_iter().for_each(|why| self.cast_doubt(index, || why));
        }
        // A call that has ended without a doubt is never dropped, so it needs no saved state.
        let may_be_dropped = self.is_running() || self.doubt.is_some();
        let Some(mut call) = self.call.take().filter(|_| may_be_dropped) else {
            return self.add(collector, intervals);
        };
        let first = std::mem::take(&mut call.first_interval);
        let (earlier, own) = intervals.split_at(intervals.partition_point(|&index| index < first));
        self.add(collector, earlier)?;
        if call.earlier.is_none() && !own.is_empty() {
            call.earlier = Some((self.counts.try_clone()?, self.values.clone()));
        }
        self.call = Some(call);
        self.add(collector, own)
    }

    fn add(&mut self, collector: &dyn Collector, intervals: &[usize]) -> Result<()> {
        if intervals.is_empty() {
            return Ok(());
        }
        let Some(counted) =
            self.counts.add(collector, intervals, &self.counted, self.request.extent)?
        else {
            return Ok(());
        };
        let values = self.expansion.combine(counted);
        // CUPTI gives 0 for a ratio over no work, so NaN always means missing data.
        let missing = values.iter().position(|value| !value.is_finite());
        if let Some(missing) = missing.filter(|_| self.request.options.pass.is_none()) {
            return Err(ErrorKind::DataLost.because(format!(
                "CUPTI has no data for {} (it gives {}); this GPU may lack that counter",
                self.request.metrics[missing], values[missing]
            )));
        }
        self.values = values;
        Ok(())
    }
}
