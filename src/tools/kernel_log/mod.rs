//! Profiler control: a log of the kernels and copies between each start and stop.

mod configuration;
mod counts;
pub mod environment;
mod events;
mod layout;
mod occupancy;
mod output;
mod span;

use std::path::Path;
use std::sync::Arc;

pub use layout::Mode;
use parking_lot::Mutex;

use crate::counting::hooks::{Observation, Observer};
use crate::counting::runtime::{Runtime, User};
use crate::counting::sharing::{self, CaptureState, WaitLimit};
use crate::error::{ErrorKind, Result};
use crate::nvidia::cuda::{Context, capture_in_progress};
use crate::nvidia::cupti::activity;
use crate::nvidia::cupti::callbacks::{Launch, Work};
use crate::nvidia::cupti::tracers::Need;
use crate::tools::ledger::is_transient;
use configuration::Configuration;
use counts::KernelCounts;
use layout::Layout;
use output::{Log, Pattern};
use span::{Setup, Span};

static PROFILER: Mutex<Option<Profiler>> = Mutex::new(None);

struct Profiler {
    /// `Some` between a start and a stop.
    observation: Option<Observation>,
    logger: Arc<LaunchLogger>,
    _user: User,
}

/// The profiler's state that launch callbacks use.
struct LaunchLogger {
    counts: Option<Arc<KernelCounts>>,
    /// Never held during a wait for a GPU.
    state: Mutex<(Setup, Option<Span>)>,
}

fn with<T>(action: impl FnOnce(&mut Option<Profiler>) -> Result<T>) -> Result<T> {
    Runtime::refuse_forked_child()?;
    action(&mut PROFILER.lock())
}

/// A bad argument gives [`ErrorKind::InvalidInput`], and changes nothing.
pub fn initialize(configuration: &Path, output: &Path, mode: Mode) -> Result<()> {
    let configuration = Configuration::load(configuration)?;
    let pattern = Pattern::new(output)?;
    with(|profiler| {
        let was_started = profiler.as_ref().is_some_and(|old| old.observation.is_some());
        let mut new = Profiler::new(&configuration, pattern, mode, was_started)?;
        let stopped = profiler.as_mut().filter(|_| was_started).map_or(Ok(()), Profiler::stop);
        if profiler.as_ref().is_some_and(|old| old.observation.is_some()) {
            return stopped;
        }
        // The old events must leave the hardware first.
        *profiler = None;
        let is_enabled = configuration.is_enabled_on_start.unwrap_or(false);
        let started = if was_started || is_enabled { new.start() } else { Ok(()) };
        *profiler = Some(new);
        stopped.and(started)
    })
}

pub fn start() -> Result<()> {
    with(|profiler| initialized(profiler)?.start())
}

pub fn stop() -> Result<()> {
    with(|profiler| initialized(profiler)?.stop())
}

fn initialized(profiler: &mut Option<Profiler>) -> Result<&mut Profiler> {
    profiler.as_mut().ok_or_else(|| {
        ErrorKind::NotInitialized.because("cuptie_profiler_initialize has not succeeded")
    })
}

impl Profiler {
    fn new(
        configuration: &Configuration,
        pattern: Pattern,
        mode: Mode,
        holds_cupti: bool,
    ) -> Result<Self> {
        let user = User::new().map_err(|error| ErrorKind::Unsupported.because(error.message))?;
        let inventory = &user.runtime.inventory;
        let first_usable = inventory.usable().next().map_or(0, |(device, _)| device);
        let current = if inventory.has_gpus() { Context::current()? } else { None };
        let device = current.map_or(first_usable, |context| context.device);
        let columns = events::choose(configuration, inventory, device)?;
        if !inventory.has_gpus() {
            let why = "CUPTIE_CHIP is set, and profiling needs a GPU";
            return Err(ErrorKind::Unsupported.because(why));
        }
        if !holds_cupti {
            Observation::check()?;
        }
        let titles: Vec<_> = columns.iter().map(|column| column.title.as_str()).collect();
        let log = Log::new(pattern, Layout::new(mode, configuration, &titles, activity::now()?)?);
        let events: Vec<_> = columns.into_iter().map(|column| column.event).collect();
        let counts = (!events.is_empty()).then(|| Arc::new(KernelCounts::new(inventory, events)));
        let state = Mutex::new((Setup { log, counts: counts.clone(), device }, None));
        let logger = Arc::new(LaunchLogger { counts, state });
        Ok(Self { observation: None, logger, _user: user })
    }

    fn start(&mut self) -> Result<()> {
        if self.observation.is_some() {
            return Err(ErrorKind::AlreadyRunning.because("the profiler is already started"));
        }
        Observation::check()?;
        // Enable callbacks last, so that the logger never sees CUPTI's own set-up kernels.
        let begun = self.logger.begin().and_then(|()| Observation::begin(self.logger.clone()));
        self.observation = Some(begun.inspect_err(|_| self.logger.cancel())?);
        Ok(())
    }

    /// Fails and stays started during a stream capture or in a host function. Otherwise it stops.
    fn stop(&mut self) -> Result<()> {
        if self.observation.is_none() {
            return Err(ErrorKind::NotRunning.because("the profiler is already stopped"));
        }
        let drained = self.logger.drain();
        if drained.as_ref().is_err_and(|error| error.is_conflict()) {
            return drained;
        }
        self.observation = None;
        self.logger.end().and(drained)
    }
}

impl LaunchLogger {
    fn begin(&self) -> Result<()> {
        if let Some(counts) = &self.counts
            && Context::current()?.is_some()
        {
            // A trial count, so that the start fails if the counters are busy or forbidden.
            match counts.begin(0).and_then(|()| counts.end(0)).and_then(|()| counts.fetch_own()) {
                Err(error) if !is_transient(&error) => return Err(error),
                _ => {}
            }
        }
        self.state.lock().1 = Some(Span::begin(self.counts.is_some())?);
        Ok(())
    }

    fn cancel(&self) {
        self.state.lock().1 = None;
        self.counts.iter().for_each(|counts| counts.rest());
    }

    fn with_span<T>(&self, action: impl FnOnce(&mut Span, &mut Setup) -> T) -> Option<T> {
        let (setup, span) = &mut *self.state.lock();
        span.as_mut().map(|span| action(span, setup))
    }

    /// Runs `action` if there are events. A failure is noted, and leaves kernels without counts.
    fn count(&self, action: impl FnOnce(&KernelCounts) -> Result<()>) {
        if let Some(Err(error)) = self.counts.as_deref().map(action) {
            self.with_span(|span, _| span.lose_counts(error));
        }
    }

    fn drain(&self) -> Result<()> {
        let contexts = self.with_span(|span, _| span.contexts()).unwrap_or_default();
        sharing::drain(contexts, WaitLimit::Unlimited("cuptie_profiler_stop"))
    }

    fn end(&self) -> Result<()> {
        self.count(KernelCounts::fetch_all);
        let ended = {
            let (setup, span) = &mut *self.state.lock();
            span.take().map_or(Ok(()), |span| span.end(setup))
        };
        self.counts.iter().for_each(|counts| counts.rest());
        ended
    }
}

impl Observer for LaunchLogger {
    fn serializes_launches(&self) -> bool {
        self.counts.is_some()
    }

    fn will_wait_at(&self, launch: &Launch) -> bool {
        launch.work == Work::Kernel
    }

    fn launch_begins(&self, launch: &Launch) {
        if matches!(launch.work, Work::Memset | Work::Other) {
            return;
        }
        if self.with_span(|span, _| span.is_counting()) == Some(true) {
            self.count(|counts| match launch.work {
                Work::Kernel => match CaptureState::of(launch) {
                    CaptureState::Free => counts.begin(launch.correlation),
                    CaptureState::BesideCapture => Err(capture_in_progress()),
                    CaptureState::Captured => Ok(()),
                },
                Work::Graph | Work::Copy | Work::Memset | Work::Other => Ok(()),
            });
        }
        self.with_span(|span, _| span.launch_begins(launch));
    }

    fn launch_ends(&self, correlation: u32) {
        let has_records = self.with_span(|span, _| span.launch_ends(correlation)) == Some(true);
        self.count(|counts| counts.end(correlation));
        // Rows need their counts, which cannot be fetched during a capture.
        if !sharing::is_capturing() {
            if has_records {
                self.count(KernelCounts::fetch_own);
            }
            self.with_span(|span, setup| span.write_rows(setup));
        }
    }

    fn tracer_starts(&self, need: Need) {
        // Records of work in flight would lack their times.
        if need == Need::ActivityRecords
            && self.with_span(|span, _| span.is_tracing()) == Some(true)
        {
            let _ = self.drain();
        }
    }

    fn process_ends(&self) {
        let drained = self.drain();
        if let Err(error) = self.end().and(drained) {
            log::warn!("{error}");
        }
    }
}
