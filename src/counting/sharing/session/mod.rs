//! One GPU's counters and the tallies that share them.
//!
//! Every start, reset, read and stop cuts time into a new interval. Each interval is credited to
//! the tallies that were running at the interval's beginning, so no tally disturbs another.

mod contexts;
mod hardware;
mod idle;
mod polling;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::tally::{Key, Phase, Request, Tallies, Tally};
use crate::counting::backend::{
    Collector, Extent, Launches, Options, PassGroup, Target, blind_to_graphs,
};
use crate::error::{Error, ErrorKind, Result};
use crate::events::event::patches_kernels;
use crate::nvidia::cuda::managed;
use crate::nvidia::cupti::callbacks::IdlePeriod;
use crate::nvidia::cupti::graphs;

struct Hardware {
    collector: Box<dyn Collector>,
    target: Target,
    metrics: BTreeSet<String>,
    options: Options,
    extent: Extent,
    group: Option<PassGroup>,
    patches_kernels: bool,
    /// For each uncollected interval, the tallies that get its counts.
    owners: Vec<Vec<Key>>,
    /// When the open interval began, if there is one.
    began: Option<Instant>,
    /// When the last interval ended.
    last_used: Instant,
    /// While this period lasts, the GPU has had no work since an interval last began or ended.
    idle: Option<IdlePeriod>,
    /// No interval begins before the program's next launch.
    awaits_launch: bool,
    /// When we last looked for other clients of MPS, if their kernels would spoil the counts.
    last_look: Option<Instant>,
    /// Why the open interval may hold such a client's kernels.
    other_client: Option<Error>,
}

impl Hardware {
    fn open_owners(&self) -> Option<&Vec<Key>> {
        self.began.and(self.owners.last())
    }

    /// Whether an interval is open without owners, so that the next start may need no hardware.
    fn has_spare_interval(&self) -> bool {
        self.open_owners().is_some_and(Vec::is_empty)
    }
}

/// What the current set-up would do to kernels that are launched while no tally is running.
#[derive(Clone, Copy, PartialEq)]
pub enum SideEffect {
    /// Auto ranging would make a range of each kernel.
    Isolation,
    /// `sass` counters would patch the kernels, which slows them.
    Patching,
}

#[derive(Default)]
pub struct Session {
    device: usize,
    tallies: Tallies,
    hardware: Option<Hardware>,
    /// What the active tallies count. `None` from the end of their context until another gets work.
    aim: Option<Target>,
    /// The sampler's context is only a guess, or there is none yet: the next launch decides.
    follows_work: bool,
    /// How often ranges have followed the work to another context, since the first start.
    moves: u32,
    /// The tenure of the subscriber slot in which the sampler's context last ended.
    vacated_in: Option<u64>,
    /// The sampler is to make way, so the next set-up uses ranges.
    is_handing_over: bool,
    /// The context was destroyed under a live profiler. CUPTI cannot use this GPU again.
    is_unusable: bool,
    has_failed: bool,
    /// The launches since an interval last began or ended.
    launches: Launches,
    /// A graph may have been built inside a range of `sass` counters.
    has_patched_graph: bool,
    /// How often the session has switched back to auto ranges, and the time of the last switch.
    switches: (u32, Option<Instant>),
    /// The idle period that began with the current `with_idle_gpu`, if that call has shut the gate.
    idle: Option<IdlePeriod>,
    /// A spare interval that goes unused wastes a cut. After such a waste, stops open no spare
    /// interval until this many starts in a row could have used one.
    spare_backoff: u8,
}

pub fn context_lost_at_start(device: usize) -> Error {
    ErrorKind::ContextDestroyed
        .because(format!("the CUDA context on GPU {device} was destroyed during the start"))
}

/// Bookkeeping, which never touches the hardware.
impl Session {
    pub fn new(device: usize) -> Self {
        Self { device, ..Self::default() }
    }

    pub fn tally(&mut self, key: Key) -> &mut Tally {
        &mut self.tallies[key]
    }

    pub fn set_phase(&mut self, key: Key, phase: Phase) {
        self.tallies.set_phase(key, phase);
    }

    /// What the hardware is set up for.
    pub fn held_target(&self) -> Option<Target> {
        self.hardware.as_ref().map(|hardware| hardware.target)
    }

    /// What the hardware is, or is about to be, set up for.
    pub fn target(&self) -> Option<Target> {
        self.held_target().or(self.aim.filter(|_| self.is_active()))
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed || self.is_unusable
    }

    pub fn is_active(&self) -> bool {
        self.tallies.active().next().is_some()
    }

    pub fn is_being_joined(&self) -> bool {
        self.tallies.active().any(|(_, tally)| tally.is_joining())
    }

    /// Whether any tally is starting, running or paused.
    pub fn is_wanted(&self) -> bool {
        self.is_active() || self.tallies.paused_requests().next().is_some()
    }

    /// Whether counts may wait in the hardware for long, where a device reset would lose the
    /// counts.
    pub fn is_batching(&self) -> bool {
        self.wanted_options().is_batched
    }

    fn running(&self) -> impl Iterator<Item = (Key, &Tally)> {
        self.tallies.active().filter(|(_, tally)| tally.is_running())
    }

    fn is_running(&self) -> bool {
        self.running().next().is_some()
    }

    /// Whether tallies are running in ranges, which count nothing during a cut.
    pub fn pauses_at_cuts(&self) -> bool {
        let has_ranges = self.running().any(|(_, tally)| tally.request.backend.api().has_ranges());
        has_ranges && !self.is_sampling() && !self.is_suspended()
    }

    pub fn has_several_threads(&self) -> bool {
        let mut threads = self.tallies.active().map(|(_, tally)| tally.thread);
        threads.next().is_some_and(|first| threads.any(|thread| thread != first))
    }

    /// Whether the hardware is still set up although no tally is running.
    pub fn is_lingering(&self) -> bool {
        self.hardware.is_some() && !self.is_running()
    }

    /// When the hardware was last used, if the hardware is still set up and no tally wants it.
    pub fn idle_since(&self) -> Option<Instant> {
        self.hardware.as_ref().filter(|_| !self.is_wanted()).map(|hardware| hardware.last_used)
    }

    pub fn has_been_idle_for(&self, time: Duration) -> bool {
        self.idle_since().is_some_and(|since| since.elapsed() >= time)
    }

    /// Whether the hardware is, or is about to be, set up for `sass` counters.
    pub fn patches_kernels(&self) -> bool {
        let joining = self.tallies.active().filter(|(_, tally)| tally.is_joining());
        self.hardware.as_ref().is_some_and(|held| held.patches_kernels)
            || joining
                .flat_map(|(_, tally)| &tally.request.metrics)
                .any(|metric| patches_kernels(metric))
    }

    pub fn side_effect(&self) -> Option<SideEffect> {
        let held = self.hardware.as_ref()?;
        if held.extent == Extent::OneKernel && held.began.is_none() && !held.owners.is_empty() {
            return Some(SideEffect::Isolation);
        }
        (held.patches_kernels && held.has_spare_interval()).then_some(SideEffect::Patching)
    }

    pub fn note_patched_graph(&mut self) {
        self.has_patched_graph = true;
    }

    /// Call before work on the hardware, with the launches since the last call.
    pub fn note(&mut self, launches: Launches, idle: Option<IdlePeriod>) {
        self.idle = idle;
        self.launches.add(launches);
        if launches.has_gap && idle.is_some() && self.tallies.all().any(|it| it.1.counts_memory) {
            managed::search();
        }
        let is_unseen = launches.has_gap && graphs::exist();
        let Some(held) = self.hardware.as_ref().filter(|held| held.patches_kernels) else {
            return;
        };
        if launches.has_graph || is_unseen {
            // A patched graph's counts can land in any range that has not been collected.
            let is_patched = self.has_patched_graph || is_unseen;
            let spoilt = if is_patched { held.owners.len() } else { held.began.iter().len() };
            for (interval, keys) in held.owners.iter().enumerate().rev().take(spoilt) {
                for &key in keys {
                    if let Some(tally) = self.tallies.get_mut(key) {
                        tally.cast_doubt(interval, || blind_to_graphs(launches.has_graph));
                    }
                }
            }
        }
    }

    /// Whether some of this tally's counts are still in the hardware.
    pub fn owes(&self, key: Key) -> bool {
        let mut owners = self.hardware.iter().flat_map(|hardware| &hardware.owners);
        owners.any(|keys| keys.contains(&key))
    }

    pub fn reserve(&mut self, request: &Request, target: Target) -> Result<Key> {
        self.aim_at(target)?;
        let key = self.tallies.insert(request);
        self.tallies[key].has_no_context = target.is_awaited();
        Ok(key)
    }

    pub fn remove(&mut self, key: Key) {
        self.tallies.remove(key);
    }

    /// Discards all that the tally has counted, in the hardware too.
    pub fn clear(&mut self, key: Key) {
        for keys in self.hardware.iter_mut().flat_map(|hardware| &mut hardware.owners) {
            keys.retain(|&member| member != key);
        }
        self.tallies[key].clear();
    }

    /// Marks where a region's or kernel's call begins, once its tally has joined the open interval.
    fn begin_call(&mut self, key: Key) {
        let intervals = self.hardware.as_ref().map_or(0, |held| held.owners.len());
        self.tallies[key].begin_call(intervals.saturating_sub(1));
    }

    /// Pauses the tally, and discards the tally's counts since its last resume. Returns whether the
    /// remaining totals are right.
    pub fn drop_call(&mut self, key: Key) -> bool {
        let Some(first) = self.tallies[key].drop_call() else { return false };
        self.set_phase(key, Phase::Paused);
        let owners = self.hardware.iter_mut().flat_map(|hardware| &mut hardware.owners);
        owners.skip(first).for_each(|keys| keys.retain(|&member| member != key));
        true
    }

    /// Gives up hardware whose context is gone, without calling CUPTI, which would crash.
    pub fn abandon(&mut self) {
        self.is_unusable = true;
        self.aim = None;
        self.lose_counts(&self.unusable_error());
        if let Some(hardware) = self.hardware.take() {
            hardware.collector.abandon();
        }
    }

    fn unusable_error(&self) -> Error {
        ErrorKind::ContextDestroyed.because(format!(
            "the CUDA context on GPU {} was reset or destroyed while it was being counted, and \
             CUPTI cannot count on that GPU again in this process. Stop event sets before a \
             reset, or set CUPTIE_CALLBACKS=on",
            self.device
        ))
    }

    fn lose_counts(&mut self, cause: &Error) {
        let is_affected = |&(key, tally): &(Key, &Tally)| tally.is_running() || self.owes(key);
        let affected: Vec<_> = self.tallies.all().filter(is_affected).map(|(key, _)| key).collect();
        for key in affected {
            self.set_phase(key, Phase::Lost(cause.clone()));
        }
    }
}
