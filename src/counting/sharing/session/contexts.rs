//! Which context a session counts, when the program has none yet, destroys it, or uses several.

use super::Session;
use crate::counting::backend::{Extent, Sampling, Target};
use crate::error::{ErrorKind, Result};
use crate::events::form::are_all_clocks;
use crate::nvidia::cuda::Context;
use crate::nvidia::cupti::callbacks;

/// Each move of ranges to another context takes 0.3 s, so a program that alternates gets few.
const MOST_MOVES: u32 = 8;

impl Session {
    pub fn aim_at(&mut self, target: Target) -> Result<()> {
        if !self.is_active() {
            (self.follows_work, self.moves) = (false, 0);
        }
        let is_bound = !target.is_awaited();
        let target = if self.is_active() { self.resolve(target) } else { target };
        if self.follows_work {
            self.retarget(target);
        }
        self.check_aim(target)?;
        self.aim = Some(target);
        self.follows_work |= target.is_awaited() && self.is_sampling();
        self.follows_work &= !is_bound;
        Ok(())
    }

    /// A tally that awaits a context takes the context that the other tallies count.
    pub fn resolve(&self, target: Target) -> Target {
        self.aim.filter(|_| target.is_awaited()).unwrap_or(target)
    }

    pub(super) fn check_aim(&self, target: Target) -> Result<()> {
        if self.is_unusable {
            return Err(self.unusable_error());
        }
        let is_other = |aim: Target| aim != target && !aim.is_awaited();
        if self.is_active() && self.aim.is_some_and(is_other) {
            return Err(ErrorKind::OtherContext.because(format!(
                "GPU {} is being counted in another CUDA context, and has one set of counters. \
                 Stop the other event set first, or use one context",
                self.device
            )));
        }
        Ok(())
    }

    /// Whether tallies are running, and count nothing until a launch shows which context to count.
    pub fn is_suspended(&self) -> bool {
        self.is_running() && self.hardware.as_ref().is_none_or(|held| held.awaits_launch)
    }

    /// Whether nothing can be missed by counting only from the next launch on.
    pub(super) fn can_await_launch(&self) -> bool {
        let is_whole_gpu = self.wanted_options().sampling == Sampling::WholeGpu;
        self.hardware.as_ref().is_some_and(|held| {
            let can_sampler_wait =
                callbacks::tenure().is_some() && !is_whole_gpu && !are_all_clocks(&held.metrics);
            held.target.is_awaited() && (can_sampler_wait || !held.collector.is_sampler())
        })
    }

    /// Call before an interval begins. The sampler needs no context, but the making of a context
    /// moves memory, which would be counted.
    pub(super) fn decide_whether_to_await_launch(&mut self) {
        let can_wait = self.can_await_launch();
        self.hardware.iter_mut().for_each(|held| held.awaits_launch = can_wait);
    }

    /// Whether the active tallies count this process's work in whichever context gets that work.
    pub fn is_unbound(&self) -> bool {
        self.is_active() && self.tallies.active().all(|(_, tally)| tally.is_unbound())
    }

    /// Whether some running tally has no hold on the context, so that the CUDA runtime may destroy
    /// the context at the exit.
    pub fn has_adopted_context(&self) -> bool {
        self.running().any(|(_, tally)| tally.is_unbound())
    }

    pub fn follows_work(&self) -> bool {
        self.follows_work && self.is_sampling() && !self.is_suspended()
    }

    /// Goes on sampling although the context is gone.
    pub fn follow_work(&mut self) {
        self.follows_work = true;
        self.retarget(Target::Awaited(self.device));
    }

    /// Makes cuts wait for this context. The choice is a guess until the context has launched.
    pub fn follow(&mut self, context: Context, has_launched: bool) {
        self.retarget(Target::Context(context));
        self.follows_work = !has_launched;
    }

    fn retarget(&mut self, target: Target) {
        self.aim = Some(target);
        if let Some(held) = self.hardware.as_mut().filter(|held| held.target != target) {
            (held.target, held.idle) = (target, None);
            held.collector.change_context();
        }
    }

    /// Releases the hardware for a context that is about to end.
    pub fn suspend(&mut self) -> Result<()> {
        if self.is_sampling() {
            self.follow_work();
            self.vacated_in = callbacks::tenure();
            return Ok(());
        }
        self.aim = None;
        self.release()
    }

    /// Whether ranges may be set up again, in another context.
    pub fn may_move(&mut self) -> bool {
        self.moves += 1;
        self.moves <= MOST_MOVES
    }

    /// Casts doubt on the running tallies, as ranges cannot follow the work to another context.
    pub fn miss_work(&mut self) {
        let why = ErrorKind::DataLost.because(format!(
            "the program works in several CUDA contexts of GPU {}, and the Range Profiler counts \
             one at a time. Add the events while the context to count is current",
            self.device
        ));
        for key in Vec::from_iter(self.running().map(|(key, _)| key)) {
            self.tallies[key].cast_doubt(usize::MAX, || why.clone());
        }
    }

    /// Lets suspended or following tallies go on in the context that is about to get work.
    pub fn resume(&mut self, context: Context) -> Result<()> {
        let target = Target::Context(context);
        if !self.is_suspended() {
            self.follow(context, true);
            return Ok(());
        } else if self.is_sampling() && self.handover().is_none() {
            self.follow(context, true);
        } else {
            self.release()?;
            (self.aim, self.follows_work) = (Some(target), false);
            // The making of this very context may have looked like another process, so try the
            // sampler again.
            self.is_handing_over = false;
            self.open(target, None, Extent::AnyWork)?;
        }
        self.begin_interval()
    }
}
