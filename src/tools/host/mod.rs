//! The life of a tool inside the program: launches, on and off, checkpoints, tracers and the exit.
//!
//! A [`Tool`] says what to do with a launch, and how to collect and save its results. Its [`Host`]
//! decides when. Every end has one order: admit no launch, wait for those under way, drain the
//! GPUs, collect, save.

mod checkpoints;
mod launches;
mod notes;
mod per_gpu;

use std::sync::{Arc, Weak};
use std::time::Duration;

use checkpoints::Checkpoints;
pub use checkpoints::{Checkpoint, Pace, Part};
use launches::Launches;
pub use notes::Notes;
use parking_lot::Mutex;
pub use per_gpu::PerGpu;

use crate::counting::exit;
use crate::counting::hooks::{self, Notice, Observer};
use crate::counting::sharing::WaitLimit;
use crate::error::{Error, Result};
use crate::nvidia::cupti::Correlation;
use crate::nvidia::cupti::callbacks::Launch;
use crate::nvidia::cupti::tracers::Need;
use crate::os::process;
use crate::results::counted;

pub const TRACER_ADDS_INSTRUCTIONS: &str = "the program started a CUPTI tracer of its own, which \
                                            adds instructions to the kernels that it traces";
pub const RACED: &str =
    "threads used several contexts of one GPU at once, so some kernels may be missing";

/// The GPU's work may be waiting for the thread that switches a tool or starts a tracer.
pub const SWITCH_WAIT: WaitLimit = WaitLimit::Limited(Duration::from_secs(60));
/// As `SWITCH_WAIT`, for a stop that is only a checkpoint, so that giving up loses nothing.
const CHECKPOINT_WAIT: WaitLimit = WaitLimit::Limited(Duration::from_secs(5));

/// No method is called after the final `save`, apart from `launch_ends` for a launch under way.
pub trait Tool: Send + Sync {
    fn host(&self) -> &Host;

    /// See [`Observer::serializes_launches`]. By default, launches run side by side.
    fn serializes_launches(&self) -> bool {
        false
    }

    /// See [`Observer::will_wait_at`]. Asked only of a tool that serialises launches.
    fn will_wait_at(&self, _: &Launch) -> bool {
        false
    }

    /// Told of every launch. Only those with `is_on` belong in the results.
    fn launch_begins(&self, _: &Launch, _is_on: bool) {}

    fn launch_ends(&self, _correlation: Correlation, _has_failed: bool) {}

    /// For a tool that remembers contexts, kernels or graphs by their addresses.
    fn notice(&self, _: Notice) {}

    /// Called before the first launch is admitted, and after the last one's work has ended.
    fn switch(&self, _is_on: bool) {}

    /// Whether the tool can go on beside a tracer of the program's. If not, the host ends the tool.
    fn goes_on_beside(&self, need: Need) -> bool;

    /// Grows with the work that a part has seen. By default, that is the program's launches.
    fn progress(&self, _: Part) -> u64 {
        self.host().launches.progress()
    }

    /// Whether the part's work has ended, so that a standstill in `progress` is a pause.
    fn is_idle(&self, _: Part) -> bool {
        true
    }

    /// Collects one part's results, unless that would hold up the program. With `is_late`, the
    /// results may hold a part of the work that is still running.
    fn checkpoint(&self, _: Part, _is_late: bool) -> Checkpoint {
        Ok(true)
    }

    /// Collects all results. `obstacle` says why the GPUs' work could not be waited for.
    fn collect(&self, occasion: Occasion, obstacle: Option<&Error>);

    /// Writes what has been collected, unless the tool writes as it goes.
    fn save(&self, _: Status) {}
}

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// The program has called `cudaProfilerStop`.
    Stop,
    /// The tool ends, to make way for the program's tracer.
    Tracer,
    Exit,
}

impl Occasion {
    pub fn wait_limit(self) -> WaitLimit {
        match self {
            Self::Stop | Self::Tracer => SWITCH_WAIT,
            Self::Exit => exit::wait_limit(),
        }
    }
}

pub struct Status {
    /// The tool is off or has ended, and has collected everything before that.
    pub is_complete: bool,
    /// The program waits in `cudaProfilerStop`, after which a server is often killed.
    pub needs_receipt: bool,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    On,
    Off,
    Ended,
}

/// What turns a tool on and off.
#[derive(Clone, Copy, PartialEq)]
pub enum Switching {
    AlwaysOn,
    /// The program's `cudaProfilerStart` and `cudaProfilerStop`.
    ByProgram {
        is_on_at_first: bool,
    },
}

pub struct Host {
    tool: Weak<dyn Tool>,
    pub switching: Switching,
    /// Held while the tool switches, collects for an [`Occasion`] or saves. Launches never take it.
    stage: Mutex<Stage>,
    pub launches: Launches,
    checkpoints: Checkpoints,
    pub notes: Notes,
}

impl Host {
    pub fn new<T: Tool + 'static>(tool: &Weak<T>, switching: Switching, notes: Notes) -> Self {
        let is_on = switching != Switching::ByProgram { is_on_at_first: false };
        Self {
            tool: tool.clone(),
            switching,
            stage: Mutex::new(if is_on { Stage::On } else { Stage::Off }),
            launches: Launches::new(is_on),
            checkpoints: Checkpoints::default(),
            notes,
        }
    }

    fn tool(&self) -> Arc<dyn Tool> {
        self.tool.upgrade().expect("a host is a field of its tool")
    }

    /// Install this observer to have the tool told of launches.
    pub fn observer(&self) -> Arc<dyn Observer> {
        self.launches.set_visible(true);
        Arc::new(Hosted(self.tool()))
    }

    /// Observes until the process ends. See [`hooks::observe_for_the_command`].
    pub fn observe(&self, needs_launches: bool) -> Result<()> {
        let observed = hooks::observe_for_the_command(self.observer(), needs_launches);
        self.launches.set_visible(observed.as_ref().is_ok_and(|&shows_launches| shows_launches));
        if observed.is_err() {
            self.launches.end();
        }
        observed.map(drop)
    }

    /// For a tool that sees no launches, and so is no observer.
    pub fn end_at_exit(&self) {
        let tool = self.tool();
        exit::ENDING.get_or_init(|| Box::new(move || tool.host().end(Occasion::Exit)));
    }

    pub fn note(&self, note: impl Into<String>) {
        self.notes.add(note.into());
    }

    /// Notes a failure, preceded by its consequence for the results.
    pub fn note_failure(&self, consequence: &str, outcome: Result<()>) {
        outcome.unwrap_or_else(|error| self.note(format!("{consequence}: {error}")));
    }

    /// Runs `write` unless the tool has ended. Meanwhile no other thread saves, so that an earlier
    /// state never replaces a later one.
    pub fn while_saving<T>(&self, write: impl FnOnce(Status) -> T) -> Option<T> {
        let stage = self.stage.lock();
        (*stage != Stage::Ended).then(|| write(self.status(*stage)))
    }

    pub fn save(&self) {
        self.while_saving(|status| self.tool().save(status));
    }

    /// As `save`, for a caller that may be inside `switch` or `collect`, which a save follows anyway.
    pub fn try_to_save(&self) {
        if let Some(stage) = self.stage.try_lock().filter(|stage| **stage != Stage::Ended) {
            self.tool().save(self.status(*stage));
        }
    }

    fn status(&self, stage: Stage) -> Status {
        Status { is_complete: stage != Stage::On, needs_receipt: false, notes: self.notes.to_vec() }
    }

    fn program_starts(&self) {
        let (tool, mut stage) = (self.tool(), self.stage.lock());
        if *stage == Stage::Off {
            tool.switch(true);
            *stage = Stage::On;
            tool.save(self.status(*stage));
        }
        self.launches.set_on(true);
    }

    fn program_stops(&self) {
        let stays_on = self.switching == Switching::AlwaysOn;
        self.launches.set_on(stays_on);
        let has_new_work = self.launches.take_work_since_stop();
        let limit = || if stays_on { CHECKPOINT_WAIT } else { SWITCH_WAIT };
        let drained = if has_new_work { self.launches.await_and_drain(limit) } else { Ok(()) };
        let (tool, mut stage) = (self.tool(), self.stage.lock());
        // Another thread may have called `cudaProfilerStart` meanwhile.
        let switches = *stage == Stage::On && !self.launches.is_on();
        if *stage == Stage::Ended || !(switches || (has_new_work && drained.is_ok())) {
            return;
        }
        if switches {
            tool.switch(false);
            *stage = Stage::Off;
        }
        tool.collect(Occasion::Stop, drained.as_ref().err());
        tool.save(Status { needs_receipt: has_new_work, ..self.status(*stage) });
    }

    fn tracer_starts(&self, need: Need) {
        if !self.tool().goes_on_beside(need) {
            let launches =
                self.launches.count().map(|it| counted(it as usize, "launch", "launches"));
            let after = launches.map(|launches| format!(" after {launches}"));
            self.note(format!(
                "the program started a CUPTI tracer of its own{}, and cuptie made way for it: all \
                 later work is left out",
                after.unwrap_or_default()
            ));
            self.end(Occasion::Tracer);
        }
        if need == Need::SubscriberSlot {
            self.launches.set_visible(false);
        }
    }

    /// The hooks have waited for the launches that the tool counts one by one.
    fn end(&self, occasion: Occasion) {
        if !self.launches.end() {
            return;
        }
        let drained = self.launches.drain(|| occasion.wait_limit());
        let (tool, mut stage) = (self.tool(), self.stage.lock());
        // The exit's time limit is for endless kernels, and must not cut our own work short.
        let _busy = process::Busy::begin();
        tool.collect(occasion, drained.as_ref().err());
        *stage = Stage::Ended;
        tool.save(self.status(*stage));
    }
}

struct Hosted(Arc<dyn Tool>);

impl Observer for Hosted {
    fn serializes_launches(&self) -> bool {
        !self.0.host().launches.has_ended() && self.0.serializes_launches()
    }

    fn will_wait_at(&self, launch: &Launch) -> bool {
        self.0.will_wait_at(launch)
    }

    fn launch_begins(&self, launch: &Launch) -> bool {
        let host = self.0.host();
        host.offer_checkpoint_after_pause(launch);
        host.launches.admit(launch).map(|is_on| self.0.launch_begins(launch, is_on)).is_some()
    }

    fn launch_ends(&self, correlation: Correlation, has_failed: bool) {
        // A stop waits for this, so a panic must not skip it.
        scopeguard::defer!(self.0.host().launches.returns(correlation));
        self.0.launch_ends(correlation, has_failed);
    }

    fn notice(&self, notice: Notice) {
        let host = self.0.host();
        if let Notice::ContextEnds(context) = notice {
            host.launches.forget(context);
        }
        match notice {
            _ if host.launches.has_ended() => {}
            Notice::ProgramSwitches(true) => host.program_starts(),
            Notice::ProgramSwitches(false) => host.program_stops(),
            Notice::TracerStarts(need) => host.tracer_starts(need),
            Notice::ProcessEnds => host.end(Occasion::Exit),
            _ => self.0.notice(notice),
        }
    }
}
