//! One event set's view of one GPU, from a start to a stop.

use super::session::{Key, Session};
use super::station::Station;
use super::tally::Phase;
use crate::backend::Target;
use crate::error::Result;

/// An error from any call leaves the window either as it was or [lost](Self::is_lost).
pub struct Window {
    station: &'static Station,
    key: Key,
}

impl Window {
    pub fn open(target: Target, metrics: &[String]) -> Result<Self> {
        let station = super::station(target.device())?;
        station.check_context()?;
        let key = station.session.lock().reserve(metrics, target)?;
        let window = Self { station, key };
        if let Err(error) = window.join(target).and_then(|()| station.tidy()) {
            window.close();
            return Err(error);
        }
        Ok(window)
    }

    fn join(&self, target: Target) -> Result<()> {
        // The outer error is the hardware's, the inner one only this window's.
        let attempt = |session: &mut Session| -> Result<Option<Result<()>>> {
            if session.held_target().is_some_and(|held| held != target) {
                // What lingers for another context is released while that one is quiet.
                return session.release().map(|()| None);
            }
            match session.check_admission(self.key, target) {
                Ok(()) => session.join(self.key, target).map(|()| Some(Ok(()))),
                refusal => Ok(Some(refusal)),
            }
        };
        loop {
            self.station.claim_slot();
            if let Some(outcome) = self.station.visit(attempt)? {
                return outcome.and_then(|()| self.check_loss());
            }
        }
    }

    /// The metrics since the start or the last reset.
    pub fn read(&self) -> Result<Vec<f64>> {
        let is_owed = self.station.session.lock().owes(self.key);
        if is_owed {
            self.visit(Session::update)?;
        }
        self.check_loss()?;
        Ok(self.station.session.lock().tally(self.key).values.clone())
    }

    pub fn reset(&self) -> Result<()> {
        if self.is_running() {
            return self.visit(|session| session.reset(self.key));
        }
        self.station.session.lock().clear(self.key);
        self.check_loss()
    }

    pub fn stop(&self) -> Result<()> {
        if self.is_running() {
            self.visit(|session| session.stop(self.key))?;
            self.station.tidy()?;
        }
        Ok(())
    }

    /// Ends the window, and gives the hardware back at once unless others are using it.
    /// Merely dropping a stopped window lets the hardware linger.
    pub fn close(self) {
        let station = self.station;
        drop(self);
        if let Err(error) = station.release_if_idle() {
            log::warn!("{error}");
        }
    }

    pub fn is_lost(&self) -> bool {
        self.check_loss().is_err()
    }

    /// What the GPU is being counted for, which changes when a context is replaced.
    pub fn target(&self) -> Option<Target> {
        self.station.session.lock().target()
    }

    pub fn is_running(&self) -> bool {
        self.station.session.lock().tally(self.key).is_running()
    }

    fn check_loss(&self) -> Result<()> {
        match &self.station.session.lock().tally(self.key).phase {
            Phase::Lost(cause) => Err(cause.clone()),
            _ => Ok(()),
        }
    }

    fn visit(&self, work: impl FnOnce(&mut Session) -> Result<()>) -> Result<()> {
        let outcome = self.station.visit(work).and_then(|()| self.check_loss());
        if outcome.is_err() && self.is_lost() {
            self.station.release_if_idle()?;
        }
        outcome
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.station.session.lock().remove(self.key);
    }
}
