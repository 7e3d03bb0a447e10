//! What a session does only while the sampler counts: it polls, follows the program from context to
//! context, and hands over to ranges.

use std::time::Instant;

use super::Session;
use crate::counting::backend::{Extent, Handover, Target};
use crate::error::Result;
use crate::nvidia::cuda::Context;

impl Session {
    pub fn is_sampling(&self) -> bool {
        self.hardware.as_ref().is_some_and(|held| held.collector.is_sampler())
    }

    pub fn next_poll(&self) -> Option<Instant> {
        self.hardware.as_ref()?.collector.next_poll()
    }

    /// Needs no idle GPU.
    pub fn poll(&mut self) -> Result<()> {
        self.hardware.as_mut().map_or(Ok(()), |hardware| hardware.collector.poll())
    }

    pub fn follows_work(&self) -> bool {
        self.follows_work && self.is_sampling()
    }

    /// Goes on sampling although the context is gone.
    pub fn follow_work(&mut self) {
        self.follows_work = true;
        self.retarget(Target::Device(self.device));
    }

    /// Takes the context for the one to wait for. Only a launch in it makes that certain.
    pub fn follow(&mut self, context: Context, has_launched: bool) {
        if self.follows_work() {
            self.retarget(Target::Context(context));
            self.follows_work = !has_launched;
        }
    }

    pub(super) fn retarget(&mut self, target: Target) {
        self.claim = Some(target);
        if let Some(held) = self.hardware.as_mut().filter(|held| held.target != target) {
            (held.target, held.idle) = (target, None);
            held.collector.change_context();
        }
    }

    /// `Some` if the sampler must make way for ranges.
    pub fn handover(&self) -> Option<Handover> {
        let held = self.hardware.as_ref()?;
        held.collector.handover().or(self.is_handing_over.then_some(Handover::WhenIdle))
    }

    /// The program is about to give work to another of its contexts, which is not to be counted.
    pub fn demand_handover(&mut self) {
        self.is_handing_over = self.is_sampling();
    }

    /// Call between two intervals. Ranges need a context, so without one the sampler goes on.
    pub(super) fn hand_over_if_due(&mut self) -> Result<()> {
        match self.handover().and(self.held_target()) {
            Some(target @ Target::Context(_)) => {
                self.release()?;
                self.open(target, None, Extent::AnyWork)
            }
            _ => Ok(()),
        }
    }
}
