//! Starts, reads, resets and stops that skip the hardware, as the open interval has had no work.
//!
//! Such an interval adds nothing to metrics that stand still on an idle GPU. So a tally can be
//! added to the interval's owners or removed at any time, with the same result. Each `_while_idle`
//! function returns false, and does nothing, if the interval has had work or the tally's metrics
//! advance anyway.

use std::time::Instant;

use super::{Hardware, Key, Session};
use crate::counting::backend::{Extent, Sampling, Target};
use crate::counting::sharing::tally::Phase;
use crate::nvidia::cupti::callbacks::IdlePeriod;

impl Session {
    /// The hardware, if the GPU has had no work since the last cut.
    fn idle_hardware(&self) -> Option<&Hardware> {
        let is_idle = |held: &&Hardware| held.idle.is_some_and(IdlePeriod::lasts);
        self.hardware.as_ref().filter(|held| held.extent == Extent::AnyWork).filter(is_idle)
    }

    fn can_ignore_open_interval(&self, key: Key) -> bool {
        let began = self.idle_hardware().and_then(|held| held.began);
        began.is_some_and(|began| self.tallies[key].can_ignore_idling_since(began))
    }

    /// The period for which a running tally's values are sure to be up to date.
    pub fn up_to_date_during(&self, key: Key) -> Option<IdlePeriod> {
        let (held, tally) = (self.idle_hardware()?, &self.tallies[key]);
        let (_, ended) = held.began.and(held.owners.split_last())?;
        let is_owed = ended.iter().any(|keys| keys.contains(&key));
        held.idle.filter(|_| tally.stands_still() && tally.is_running() && !is_owed)
    }

    fn enter_open_interval(&mut self, key: Key) {
        let open = self.hardware.iter_mut().filter_map(|held| held.owners.last_mut());
        open.for_each(|keys| keys.push(key));
        self.tallies[key].counting_since = Some(Instant::now());
    }

    pub fn join_while_idle(&mut self, key: Key, target: Target) -> bool {
        let can = self.can_ignore_open_interval(key)
            && !self.needs_auto_ranges(key)
            && self.aim == Some(target)
            && self.wanted_options().sampling != Sampling::WholeGpu
            && self
                .hardware_that_serves(key)
                .is_some_and(|held| held.target == target && held.other_client.is_none());
        if can {
            self.set_phase(key, Phase::Running);
            self.enter_open_interval(key);
            self.begin_call(key);
        }
        can
    }

    pub fn update_while_idle(&mut self, key: Key) -> bool {
        let can = self.up_to_date_during(key).is_some();
        if can {
            let (tally, now) = (&mut self.tallies[key], Instant::now());
            tally.add_time_until(now);
            tally.counting_since = Some(now);
        }
        can
    }

    pub fn reset_while_idle(&mut self, key: Key) -> bool {
        let can = self.tallies[key].is_running() && self.can_ignore_open_interval(key);
        if can {
            self.clear(key);
            self.enter_open_interval(key);
        }
        can
    }

    pub fn halt_while_idle(&mut self, key: Key, phase: Phase) -> bool {
        let can = self.tallies[key].is_running() && self.can_ignore_open_interval(key);
        if let Some(held) = self.hardware.as_mut().filter(|_| can) {
            held.owners.last_mut().into_iter().for_each(|open| open.retain(|&own| own != key));
            held.last_used = Instant::now();
            self.tallies[key].add_time_until(held.last_used);
            self.set_phase(key, phase);
        }
        can
    }

    /// Whether to open a spare interval after this tally's stop, so that a start needs no hardware.
    pub(super) fn is_spare_interval_worthwhile_after(&self, key: Key) -> bool {
        self.spare_backoff == 0
            && self.handover().is_none()
            && !self.is_running()
            && !self.needs_auto_ranges(key)
            && self.idle_hardware().is_some_and(|held| {
                self.tallies[key].can_ignore_idling_since(held.last_used)
                    && held.collector.has_room(held.owners.len())
            })
    }

    /// Whether this start follows a stop or pause with neither work nor a collection in between.
    pub(super) fn would_have_used_a_spare_interval(&self, key: Key) -> bool {
        !self.needs_auto_ranges(key)
            && self.idle_hardware().is_some_and(|held| {
                held.began.is_none()
                    && !held.owners.is_empty()
                    && self.tallies[key].can_ignore_idling_since(held.last_used)
            })
    }
}
