//! A session's work on the hardware, for which the GPU must be idle. After an error call `fail`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::{Hardware, Key, Session, SideEffect, context_lost_at_start};
use crate::counting::backend::{Extent, Launches, Options, Sampling, Setup, Target, mps};
use crate::counting::sharing::tally::{Phase, Request};
use crate::error::{Error, ErrorKind, Result};
use crate::events::event::patches_kernels;
use crate::nvidia::cupti::callbacks;

/// Switching between auto ranges and user ranges takes a new set-up, of 0.3 s. So a program that
/// mixes kernels and graphs gets back to auto ranges only a few times, and then seldom.
const FREE_SWITCHES: u32 = 4;
const TIME_BETWEEN_SWITCHES: Duration = Duration::from_secs(4);

/// See `Session::spare_backoff`. With a backoff of 1, every other spare interval could go unused.
const BACKOFF_AFTER_UNUSED_SPARE: u8 = 2;

impl Session {
    /// Marks the tallies that lose counts by this error, and frees the hardware. Returns the error,
    /// with its likely cause added.
    pub fn fail(&mut self, mut cause: Error) -> Error {
        if cause.is_kernel_fault() && self.patches_kernels() {
            cause.message += ". sass counters patch kernels, and that patching is the likely cause \
                              if the program runs well without them";
        }
        self.lose_counts(&cause);
        self.is_handing_over = self.is_sampling();
        self.hardware = None;
        self.has_failed = true;
        cause
    }

    /// Checks that a reserved tally can still join, and fits one pass beside the running tallies.
    /// Do not call `fail` on a refusal: the hardware is unharmed.
    pub fn check_admission(&self, key: Key, target: Target) -> Result<()> {
        self.check_aim(target)?;
        if self.aim.is_none() {
            return Err(context_lost_at_start(self.device));
        }
        let is_whole_gpu = self.tallies[key].request.is_whole_gpu();
        if self.members(None).any(|member| member.is_whole_gpu() != is_whole_gpu) {
            return Err(ErrorKind::OtherControl.because(format!(
                "GPU {} has one set of counters, so sets with and without :scope=gpu cannot count \
                 at once",
                self.device
            )));
        } else if !is_whole_gpu && !matches!(target, Target::Device(_)) {
            mps::check_for_clients(self.device, !target.is_awaited())?;
        }
        if self.is_set_up_for(key) || self.members(None).next().is_none() {
            return Ok(());
        } else if target.is_awaited() && !is_whole_gpu && callbacks::tenure().is_none() {
            return Err(ErrorKind::OtherContext.because("more events may need a context"));
        }
        let wanted = self.wanted_metrics(Some(key));
        if wanted == self.wanted_metrics(None)
            || self.tallies[key].request.backend.catalog().fit_one_pass(&Vec::from_iter(wanted))?
        {
            return Ok(());
        }
        Err(ErrorKind::OtherControl.because(format!(
            "the event set does not fit one pass beside those that are counting {} on GPU {}. \
             Stop them first",
            Vec::from_iter(self.wanted_metrics(None)).join(", "),
            self.device
        )))
    }

    /// What the paused and running tallies want, and lastly the newcomer that is joining.
    fn members(&self, newcomer: Option<Key>) -> impl Iterator<Item = &Request> {
        let active = self.running().map(|(key, _)| key).chain(newcomer);
        self.tallies.paused_requests().chain(active.map(|key| &*self.tallies[key].request))
    }

    fn wanted_metrics(&self, newcomer: Option<Key>) -> BTreeSet<String> {
        // Thousands of open regions may have the same metrics.
        let mut lists = Vec::from_iter(self.members(newcomer).map(|request| &request.metrics));
        lists.dedup();
        lists.into_iter().flatten().cloned().collect()
    }

    pub(super) fn wanted_options(&self) -> Options {
        let active = self.tallies.active().map(|(_, tally)| &*tally.request);
        active.chain(self.tallies.paused_requests()).map(|it| it.options).max().unwrap_or_default()
    }

    /// Whether the hardware is set up for all of this tally's metrics.
    fn is_set_up_for(&self, key: Key) -> bool {
        let metrics = &self.tallies[key].request.metrics;
        self.hardware
            .as_ref()
            .is_some_and(|held| metrics.iter().all(|own| held.metrics.contains(own)))
    }

    /// The hardware, unless this joining tally needs a set-up with other counters or options.
    pub(super) fn hardware_that_serves(&self, key: Key) -> Option<&Hardware> {
        // Counters that no set wants can slow kernels. Drop them, unless a new set-up would
        // interrupt a running set.
        let has_no_surplus = |held: &Hardware| {
            held.metrics.len() == self.tallies[key].request.metrics.len()
                || self.is_running()
                || held.metrics == self.wanted_metrics(Some(key))
        };
        self.hardware.as_ref().filter(|held| {
            self.handover().is_none()
                && self.is_set_up_for(key)
                && held.options == self.wanted_options()
                && has_no_surplus(held)
        })
    }

    pub fn join(&mut self, key: Key, target: Target) -> Result<()> {
        if self.would_have_used_a_spare_interval(key) {
            self.spare_backoff = self.spare_backoff.saturating_sub(1);
        } else if self.spare_backoff > 0 && !self.is_running() {
            self.spare_backoff = BACKOFF_AFTER_UNUSED_SPARE;
        }
        let is_one_kernel = self.is_one_kernel(key);
        let extent =
            if is_one_kernel && !self.is_running() { Extent::OneKernel } else { Extent::AnyWork };
        let is_set_up = self.hardware_that_serves(key).is_some();
        let usable = self.hardware.as_ref().filter(|_| is_set_up || self.may_change_group(key));
        let keeps_extent = match usable.map(|held| held.extent) {
            Some(_) if self.times_kernels() => true,
            Some(Extent::AnyWork) if extent == Extent::OneKernel => {
                !self.try_switch_to_auto_ranges()
            }
            held => held == Some(extent),
        };
        self.end_interval()?;
        if !(keeps_extent && (is_set_up || self.change_group(key)?)) {
            self.release()?;
            self.open(target, Some(key), extent)?;
        }
        self.tallies[key].is_padded |= self.needs_auto_ranges(key)
            && self.hardware.as_ref().is_some_and(|held| held.extent == Extent::AnyWork);
        // A collection above may have failed for this tally, which then stays lost.
        if self.tallies[key].is_active() {
            self.set_phase(key, Phase::Running);
        }
        self.begin_interval().map(|()| self.begin_call(key))
    }

    fn is_one_kernel(&self, key: Key) -> bool {
        let request = &self.tallies[key].request;
        request.extent == Extent::OneKernel && request.backend.api().has_ranges()
    }

    pub(super) fn needs_auto_ranges(&self, key: Key) -> bool {
        self.is_one_kernel(key) && !self.times_kernels()
    }

    /// See [`Collector::times_kernels`](crate::counting::backend::Collector::times_kernels).
    pub fn times_kernels(&self) -> bool {
        self.hardware.as_ref().is_some_and(|held| held.collector.times_kernels())
    }

    /// Whether this joining tally is alone, and wants another group of the hardware's current
    /// set-up.
    fn may_change_group(&self, key: Key) -> bool {
        let held = self.hardware.as_ref().and_then(|held| held.group.as_ref());
        let groups = held.zip(self.tallies[key].request.group.as_ref());
        groups.is_some_and(|(held, own)| held.shares_set_up_with(own))
            && self.members(None).next().is_none()
    }

    /// Changes to the tally's group. Returns false if the backend needs a new set-up for the
    /// change.
    fn change_group(&mut self, key: Key) -> Result<bool> {
        self.collect()?;
        let Request { metrics, options, group, .. } = &*self.tallies[key].request;
        let (Some(held), Some(group)) = (&mut self.hardware, group) else { return Ok(false) };
        let has_changed = held.collector.change_group(group.index, options.pass);
        if has_changed {
            (held.metrics, held.options) = (metrics.iter().cloned().collect(), *options);
            held.patches_kernels = metrics.iter().any(|name| patches_kernels(name));
        }
        Ok(has_changed)
    }

    /// Returns whether a switch back to auto ranges is allowed now, and counts an allowed switch.
    fn try_switch_to_auto_ranges(&mut self) -> bool {
        let (count, last) = self.switches;
        let is_allowed = count < FREE_SWITCHES
            || last.is_none_or(|last| last.elapsed() >= TIME_BETWEEN_SWITCHES);
        if is_allowed {
            self.switches = (count + 1, Some(Instant::now()));
        }
        is_allowed
    }

    pub fn update(&mut self) -> Result<()> {
        self.end_interval()?;
        self.collect()?;
        self.begin_interval()
    }

    pub fn take(&mut self, key: Key) -> Result<Vec<f64>> {
        self.end_interval()?;
        self.collect()?;
        let (values, doubt) = (self.tallies[key].values.clone(), self.tallies[key].doubt.take());
        self.clear(key);
        self.tallies[key].doubt = doubt;
        self.begin_interval().map(|()| values)
    }

    pub fn reset(&mut self, key: Key) -> Result<()> {
        self.end_interval()?;
        self.clear(key);
        self.begin_interval()
    }

    /// Stops or pauses a tally. Its last interval is collected only when the tally is read.
    pub fn halt(&mut self, key: Key, phase: Phase) -> Result<()> {
        self.end_interval()?;
        if self.tallies[key].is_running() {
            self.set_phase(key, phase);
        }
        if self.is_spare_interval_worthwhile_after(key) {
            self.open_interval(Vec::new())
        } else {
            self.begin_interval()
        }
    }

    /// Collects the remaining intervals and frees the hardware. Running tallies become suspended.
    pub fn release(&mut self) -> Result<()> {
        self.end_interval()?;
        self.collect()?;
        self.is_handing_over = self.is_wanted() && self.handover().is_some();
        self.hardware = None;
        Ok(())
    }

    pub fn release_if_idle_for(&mut self, time: Duration) -> Result<()> {
        if self.has_been_idle_for(time) { self.release() } else { Ok(()) }
    }

    /// Ends the open range, and any auto ranging, until the next `begin_interval`.
    pub fn leave_ranges(&mut self) -> Result<()> {
        self.end_interval()?;
        if self.side_effect() == Some(SideEffect::Isolation) { self.collect() } else { Ok(()) }
    }

    /// Stops every tally, at the exit of the process.
    pub fn retire(&mut self) -> Result<()> {
        self.release()?;
        for key in Vec::from_iter(self.tallies.all().map(|(key, _)| key)) {
            if self.tallies[key].is_running() || self.tallies[key].is_paused() {
                self.set_phase(key, Phase::Stopped);
            }
            self.tallies[key].retire();
        }
        Ok(())
    }

    pub(super) fn open(
        &mut self,
        target: Target,
        newcomer: Option<Key>,
        extent: Extent,
    ) -> Result<()> {
        // The target decides the backend, so all members have the same backend.
        let Some(last) = self.members(newcomer).last() else { return Ok(()) };
        let (backend, group) = (last.backend, last.group.clone());
        let metrics = self.wanted_metrics(newcomer);
        let names = Vec::from_iter(metrics.iter().cloned());
        log::debug!("GPU {}: setting up {}", self.device, names.join(", "));
        let (counted, options) = (backend.catalog().expand(&names).counted, self.wanted_options());
        let (group_of_all, is_unbound) = (group.as_ref(), self.is_unbound());
        let mut setup =
            Setup { target, metrics: &counted, options, is_unbound, extent, group: group_of_all };
        if std::mem::take(&mut self.is_handing_over) && options.sampling != Sampling::WholeGpu {
            setup.options.sampling = Sampling::Never;
        }
        let collector = backend.open(setup)?;
        self.follows_work = (self.follows_work || target.is_awaited()) && collector.is_sampler();
        let minds_clients = mps::is_used(self.device) && !collector.is_sampler();
        self.hardware = Some(Hardware {
            extent: if collector.times_kernels() { Extent::AnyWork } else { extent },
            collector,
            group,
            patches_kernels: names.iter().any(|name| patches_kernels(name)),
            options,
            target,
            metrics,
            owners: Vec::new(),
            began: None,
            last_used: Instant::now(),
            idle: None,
            awaits_launch: false,
            last_look: target.context().filter(|_| minds_clients).map(|_| Instant::now()),
            other_client: None,
        });
        Ok(())
    }

    pub fn begin_interval(&mut self) -> Result<()> {
        self.hand_over_if_due()?;
        self.decide_whether_to_await_launch();
        self.go_on_counting()
    }

    /// As `update`, for the sampler while the GPU may be busy.
    pub fn sample(&mut self) -> Result<()> {
        self.end_interval()?;
        self.collect()?;
        self.go_on_counting()
    }

    fn go_on_counting(&mut self) -> Result<()> {
        let is_full = |held: &Hardware| !held.collector.has_room(held.owners.len());
        if self.is_running() && self.hardware.as_ref().is_some_and(is_full) {
            self.collect()?;
        }
        let keys: Vec<_> = self.running().map(|(key, _)| key).collect();
        if keys.is_empty() || self.is_suspended() {
            self.hardware.iter_mut().for_each(|hardware| hardware.collector.rest());
            return Ok(());
        }
        self.open_interval(keys)
    }

    fn open_interval(&mut self, keys: Vec<Key>) -> Result<()> {
        let Some(hardware) = &mut self.hardware else { return Ok(()) };
        self.launches =
            Launches { may_add_ours: self.launches.may_add_ours, ..Launches::default() };
        hardware.collector.begin(self.launches)?;
        (hardware.began, hardware.idle) = (Some(Instant::now()), self.idle);
        hardware.other_client = None;
        keys.iter().for_each(|&key| self.tallies[key].counting_since = hardware.began);
        hardware.owners.push(keys);
        Ok(())
    }

    fn end_interval(&mut self) -> Result<()> {
        let Some(hardware) = &mut self.hardware else { return Ok(()) };
        let Some(keys) = hardware.open_owners() else { return Ok(()) };
        if keys.is_empty() {
            self.spare_backoff = BACKOFF_AFTER_UNUSED_SPARE;
        }
        let now = Instant::now();
        for &key in keys {
            self.tallies.get_mut(key).into_iter().for_each(|tally| tally.add_time_until(now));
        }
        (hardware.began, hardware.idle) = (None, self.idle);
        hardware.collector.end(self.launches)?;
        hardware.look_for_clients();
        let last = hardware.owners.len() - 1;
        for (key, why) in hardware.owners[last].iter().zip(hardware.other_client.iter().cycle()) {
            self.tallies
                .get_mut(*key)
                .into_iter()
                .for_each(|it| it.cast_doubt(last, || why.clone()));
        }
        if !hardware.owners.last().is_some_and(Vec::is_empty) {
            hardware.last_used = Instant::now();
        }
        Ok(())
    }

    fn collect(&mut self) -> Result<()> {
        let Some(hardware) = self.hardware.as_mut().filter(|held| !held.owners.is_empty()) else {
            return Ok(());
        };
        hardware.collector.collect()?;
        let mut by_owner = BTreeMap::<_, BTreeSet<_>>::new();
        for (interval, keys) in std::mem::take(&mut hardware.owners).into_iter().enumerate() {
            keys.into_iter().for_each(|key| _ = by_owner.entry(key).or_default().insert(interval));
        }
        for (key, intervals) in by_owner {
            let (tally, intervals) = (self.tallies.get_mut(key), Vec::from_iter(intervals));
            if let Some(Err(error)) = tally.map(|it| it.credit(&*hardware.collector, &intervals)) {
                self.tallies.set_phase(key, Phase::Lost(error));
            }
        }
        Ok(())
    }
}
