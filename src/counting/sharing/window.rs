//! One event set's view of one GPU, from a start to a stop.

use parking_lot::{MappedMutexGuard, MutexGuard};

use super::session::Session;
use super::shared_gpu::{SharedGpu, Use, shared_gpu};
use super::tally::{Key, Phase, Request, Tally};
use crate::counting::backend::Target;
use crate::error::Result;
use crate::nvidia::cupti::callbacks::IdlePeriod;

/// The metrics since the start or the last reset.
pub struct Readout {
    pub values: Vec<f64>,
    /// While this period lasts, another read gives the same values, unless the set is reset or
    /// stopped.
    pub holds_during: Option<IdlePeriod>,
}

/// An error from any call leaves the window either as it was or [lost](Self::is_lost).
pub struct Window {
    gpu: &'static SharedGpu,
    key: Key,
}

impl Window {
    pub fn open(target: Target, request: &Request) -> Result<Self> {
        let gpu = shared_gpu(target.device())?;
        gpu.check_context()?;
        let key = gpu.session.lock().reserve(request, target)?;
        let window = Self { gpu, key };
        if let Err(error) = window.join(target).and_then(|()| gpu.tidy()) {
            window.close();
            return Err(error);
        }
        Ok(window)
    }

    /// Goes on after a pause, perhaps for another target.
    pub fn resume(&self, target: Target) -> Result<()> {
        self.gpu.check_context()?;
        let mut session = self.gpu.session.lock();
        session.tally(self.key).check_loss()?;
        session.aim_at(target)?;
        session.set_phase(self.key, Phase::Joining);
        session.tally(self.key).has_no_context = target.is_awaited();
        drop(session);
        self.join(target).and_then(|()| self.gpu.tidy()).inspect_err(|_| {
            let mut session = self.gpu.session.lock();
            if session.tally(self.key).is_joining() {
                session.set_phase(self.key, Phase::Paused);
            }
        })
    }

    pub fn pause(&self) -> Result<()> {
        if self.gpu.while_idle(|session| session.halt_while_idle(self.key, Phase::Paused)) {
            return self.check_loss();
        }
        self.with_idle_gpu(Use::StartOrStop, "the end of a region", |session| {
            session.halt(self.key, Phase::Paused)?;
            // Without callbacks, a device reset would lose uncollected counts, so collect now.
            let is_exposed = self.gpu.gate.context().is_none() && !session.is_sampling();
            if is_exposed && session.is_lingering() { session.update() } else { Ok(()) }
        })
    }

    pub fn drop_call(&self) -> bool {
        self.gpu.session.lock().drop_call(self.key)
    }

    fn join(&self, target: Target) -> Result<()> {
        if self.gpu.while_idle(|session| session.join_while_idle(self.key, session.resolve(target)))
        {
            return self.check_loss();
        }
        // An outer error fails the whole session, an inner error only this window. `None` retries.
        let attempt = |session: &mut Session| -> Result<Option<Result<()>>> {
            let target = session.resolve(target);
            if session.held_target().is_some_and(|held| held != target) {
                // Hardware that lingers in another context is released first, while that context is
                // idle.
                return session.release().map(|()| None);
            }
            match session.check_admission(self.key, target) {
                Ok(()) => session.join(self.key, target).map(|()| Some(Ok(()))),
                refusal => Ok(Some(refusal)),
            }
        };
        loop {
            let purpose = "a start, or the beginning of a region,";
            if let Some(outcome) = self.gpu.with_idle_gpu_for(Use::StartOrStop, purpose, attempt)? {
                outcome?;
                return self.check_loss();
            }
        }
    }

    pub fn read(&self) -> Result<Readout> {
        if !self.gpu.while_idle(|session| session.update_while_idle(self.key)) && self.is_owed() {
            self.with_idle_gpu(Use::ReadOrReset, "a read", Session::update)?;
        }
        self.as_collected()
    }

    pub fn read_without_waiting(&self) -> Result<Readout> {
        self.gpu.cut_without_waiting()?;
        self.as_collected()
    }

    /// Keeps the subscriber slot for a read that the caller serves from an earlier [`Readout`].
    pub fn note_read(&self) {
        self.gpu.note_use();
    }

    /// The metrics up to the last collection, without touching the hardware.
    pub fn as_collected(&self) -> Result<Readout> {
        let mut session = self.gpu.session.lock();
        let holds_during = session.up_to_date_during(self.key);
        let tally = session.tally(self.key);
        tally.check_loss().map(|()| Readout { values: tally.values.clone(), holds_during })
    }

    /// Reads and resets in one cut, so that no work falls between the two.
    pub fn take(&self) -> Result<Readout> {
        let values =
            self.with_idle_gpu(Use::ReadOrReset, "a read", |session| session.take(self.key))?;
        Ok(Readout { values, holds_during: None })
    }

    /// Whether a read has to fetch counts from the hardware.
    pub fn is_owed(&self) -> bool {
        self.gpu.session.lock().owes(self.key)
    }

    pub fn reset(&self) -> Result<()> {
        if self.gpu.while_idle(|session| session.reset_while_idle(self.key)) {
            return Ok(());
        }
        let mut session = self.gpu.session.lock();
        if session.tally(self.key).is_running() && !session.is_suspended() {
            drop(session);
            return self
                .with_idle_gpu(Use::ReadOrReset, "a reset", |session| session.reset(self.key));
        }
        session.clear(self.key);
        session.tally(self.key).check_loss()
    }

    pub fn stop(&self) -> Result<()> {
        if self.gpu.while_idle(|session| session.halt_while_idle(self.key, Phase::Stopped)) {
            return self.gpu.tidy().and(self.check_loss());
        }
        let mut session = self.gpu.session.lock();
        if session.tally(self.key).is_paused() {
            session.set_phase(self.key, Phase::Stopped);
            drop(session);
        } else if session.tally(self.key).is_running() {
            drop(session);
            let halted = self.with_idle_gpu(Use::StartOrStop, "a stop", |session| {
                session.halt(self.key, Phase::Stopped)
            });
            let is_running = self.tally().is_running();
            return if is_running { halted } else { self.gpu.tidy().and(halted) };
        } else {
            return Ok(());
        }
        self.gpu.tidy()
    }

    /// Ends the window, and gives the hardware back at once unless other windows use the hardware.
    /// Merely dropping a stopped window lets the hardware linger.
    pub fn close(self) {
        let gpu = self.gpu;
        drop(self);
        if let Err(error) = gpu.release_if_idle() {
            log::warn!("{error}");
        }
    }

    /// The session is locked until the guard is dropped.
    pub fn tally(&self) -> MappedMutexGuard<'static, Tally> {
        MutexGuard::map(self.gpu.session.lock(), |session| session.tally(self.key))
    }

    fn check_loss(&self) -> Result<()> {
        self.tally().check_loss()
    }

    pub fn is_lost(&self) -> bool {
        self.check_loss().is_err()
    }

    /// The context or device being counted, which changes when a context is replaced.
    pub fn target(&self) -> Option<Target> {
        self.gpu.session.lock().target()
    }

    fn with_idle_gpu<T: Send>(
        &self,
        kind: Use,
        purpose: &'static str,
        work: impl FnOnce(&mut Session) -> Result<T> + Send,
    ) -> Result<T> {
        let outcome = self.gpu.with_idle_gpu_for(kind, purpose, work);
        let outcome = outcome.and_then(|done| self.check_loss().map(|()| done));
        if outcome.is_err() && self.is_lost() {
            self.gpu.release_if_idle()?;
        }
        outcome
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.gpu.session.lock().remove(self.key);
    }
}
