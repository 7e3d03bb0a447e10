//! One backend for each of CUPTI's counter interfaces, behind two traits.

mod auto;
mod choice;
mod events;
pub mod mps;
mod ownership;
mod products;
mod range;
mod requirements;
mod sampled;
mod sass;
mod vacancy;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use choice::{for_chip, for_gpus};
pub use ownership::Ownership;
use parking_lot::Mutex;
pub use range::combine_passes;
pub use sampled::warn_of_second_context;
pub use sass::{Launches, blind_to_graphs};

use crate::config::CounterApi;
use crate::error::{Error, ErrorKind, Result};
use crate::events::catalog::Catalog;
use crate::nvidia::cuda::Context;
use crate::nvidia::cupti::events::EventCounts;
pub use crate::nvidia::cupti::recorder::Extent;
use crate::nvidia::cupti::totals::Totals;

/// One CUPTI interface on one chip.
pub trait Backend: Send + Sync {
    fn catalog(&self) -> &Catalog;

    fn api(&self) -> CounterApi {
        self.catalog().chip.api
    }

    /// Claims and configures the GPU's counters.
    fn open(&self, setup: Setup) -> Result<Box<dyn Collector>>;

    /// Fails, with the reason, unless the sampler would count these metrics. Given a device, also
    /// looks at who uses that GPU now.
    fn check_fast_reads(&self, _metrics: &[String], _device: Option<usize>) -> Result<()> {
        Err(ErrorKind::Unsupported.because(format!("the backend is {}", self.api().name())))
    }
}

pub struct Setup<'a> {
    pub target: Target,
    /// The metrics, with derived events expanded. They fit one pass, unless `options.pass` is set.
    pub metrics: &'a [String],
    pub options: Options,
    /// No set is tied to the target's context, so the work of the process's other contexts may
    /// count too.
    pub is_unbound: bool,
    /// Ignored by backends without ranges.
    pub extent: Extent,
    /// `Some` if `metrics` are one of several groups that will be counted in turn.
    pub group: Option<&'a PassGroup>,
}

/// One of several lists of metrics that share a set-up, so that changing lists is quick.
#[derive(Clone)]
pub struct PassGroup {
    pub all: Arc<[Vec<String>]>,
    pub index: usize,
}

impl PassGroup {
    pub fn shares_set_up_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.all, &other.all)
    }
}

/// How a control counts. The default suits an event set, which is read often.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Options {
    /// Counts only this pass of metrics that need several. The result is a raw sum, not values.
    pub pass: Option<usize>,
    /// Makes room for many intervals between two collections, for regions and kernels.
    pub is_batched: bool,
    /// Accepts that our own tracing adds instructions to kernels.
    pub allows_tracing: bool,
    pub sampling: Sampling,
    /// Single kernels get auto ranges, even where user ranges could count them.
    pub has_auto_ranges: bool,
}

/// When the sampler may stand in for ranges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sampling {
    #[default]
    WherePossible,
    /// Not for counters that keep a thread busy decoding, which rare cuts would not repay.
    UnlessBusy,
    /// For metrics of several passes, and beside our own tracing: only ranges leave out the kernels
    /// that tracing adds.
    Never,
    /// Always, and for the work of all processes.
    WholeGpu,
}

impl Options {
    pub(crate) const BATCHED: Self = Self {
        pass: None,
        is_batched: true,
        allows_tracing: false,
        sampling: Sampling::WherePossible,
        has_auto_ranges: false,
    };
    pub(crate) const BATCHED_IN_RANGES: Self =
        Self { sampling: Sampling::Never, has_auto_ranges: true, ..Self::BATCHED };
}

/// Raw counts, added up over intervals. A sum outlasts the collector that began it.
#[derive(Default)]
pub struct Sum {
    /// The counters of ranges or samples, once some have been added.
    counters: Option<Totals>,
    /// The events of the Event API.
    events: EventCounts,
    /// The host's time in the intervals, for the backends whose values depend on it.
    pub time: Duration,
    /// How many intervals the sampler has added.
    intervals: u64,
}

impl Sum {
    /// The counters as words, for combining passes. `None` for the Event API.
    pub fn raw(&self) -> Option<Vec<u64>> {
        self.counters.as_ref().map(Totals::to_words)
    }

    pub fn try_clone(&self) -> Result<Self> {
        let counters = self.counters.as_ref().map(Totals::try_clone).transpose()?;
        Ok(Self { counters, events: self.events.clone(), ..*self })
    }
}

/// Leaks a CUPTI object whose context is gone, as its drop would crash. That happens at most once
/// for each GPU.
fn leak(object: Box<dyn Send>) {
    static LEAKED: Mutex<Vec<Box<dyn Send>>> = Mutex::new(Vec::new());
    LEAKED.lock().push(object);
}

/// Whose work is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Context(Context),
    /// The context on this GPU that gets work next.
    Awaited(usize),
    Device(usize),
}

impl Target {
    pub fn context(self) -> Option<Context> {
        match self {
            Self::Context(context) => Some(context),
            Self::Awaited(_) | Self::Device(_) => None,
        }
    }

    pub fn device(self) -> usize {
        match self {
            Self::Context(context) => context.device,
            Self::Awaited(device) | Self::Device(device) => device,
        }
    }

    pub fn is_awaited(self) -> bool {
        matches!(self, Self::Awaited(_))
    }
}

/// How soon ranges must take over from the sampler.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Handover {
    /// Before another process launches its first kernel.
    Urgent,
    WhenIdle,
}

/// Configured hardware that cuts time into intervals. A drop frees the hardware.
///
/// The calls go `(begin end)* collect`, repeatedly. After an error, a collector may only be
/// dropped.
pub trait Collector: Send {
    /// Whether another interval fits beside this many uncollected intervals.
    fn has_room(&self, intervals: usize) -> bool;

    fn begin(&mut self, launches: Launches) -> Result<()>;

    fn end(&mut self, launches: Launches) -> Result<()>;

    /// Fetches the ended intervals, which can be read until the next interval begins.
    fn collect(&mut self) -> Result<()>;

    /// Adds collected intervals to `sum`, and evaluates `metrics` from the sum.
    /// The sum may come from an earlier collector of the same series that also counted `metrics`.
    /// Returns `None` if the intervals hold no counters, as when a kernel failed to launch.
    fn add(
        &self,
        intervals: &[usize],
        sum: &mut Sum,
        metrics: &[String],
        extent: Extent,
    ) -> Result<Option<Vec<f64>>>;

    /// Collectors of one series have the same raw counters for a metric.
    fn series(&self) -> u64 {
        0
    }

    /// Switches to another [`PassGroup`] of the set-up, or returns false if the switch needs a new
    /// set-up. Call with all intervals collected. `pass` is as in [`Options`].
    fn change_group(&mut self, _index: usize, _pass: Option<usize>) -> bool {
        false
    }

    /// The reason, if any, why a collected interval may have missed kernels, or may hold other
    /// processes' kernels.
    fn doubt(&self, _interval: usize) -> Option<Error> {
        None
    }

    /// Frees what can be freed without touching a context that no longer exists.
    fn abandon(self: Box<Self>) {}

    /// No event set is running, so the next interval does not begin where the last one ended.
    fn rest(&mut self) {}

    /// A sampler counts through its cuts, has no use for auto ranges, and outlives contexts.
    fn is_sampler(&self) -> bool {
        false
    }

    /// Whether the collector gives a single kernel's values over the kernel's own time, without
    /// auto ranges.
    fn times_kernels(&self) -> bool {
        self.is_sampler()
    }

    /// Tells a sampler that the context of its set-up is gone.
    fn change_context(&mut self) {}

    /// `Some` once a sampler must make way for ranges.
    fn handover(&self) -> Option<Handover> {
        None
    }

    /// When a sampler next needs `poll`, to empty its buffer and look for other processes.
    fn next_poll(&self) -> Option<Instant> {
        None
    }

    fn poll(&mut self) -> Result<()> {
        Ok(())
    }
}
