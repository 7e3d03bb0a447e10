//! Counts the program's launches and copies, and times the host between them.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::host_clock::{Hold, HostClock};
use super::steady_time::SteadyTime;
use crate::counting::sharing::captures;
use crate::nvidia::cupti::Correlation;
use crate::nvidia::cupti::callbacks::{Launch, Work};
use crate::tools::inject::job::{HostWork, Workload};

#[derive(Default)]
pub struct HostWorkLog {
    /// Kernels and graphs, also those that went into a capture.
    pub kernels: Workload,
    pub clock: HostClock,
    launches: u64,
    copies: u64,
    /// The calls in those two counts that have not returned, and that the driver may yet refuse.
    under_way: Vec<(Correlation, Work)>,
    steady: SteadyTime,
    /// The latest kernel whose call has not returned, with a hash of its name.
    launching: Option<(Correlation, u64)>,
    /// The clock at the latest kernel's return.
    lap_began: Option<f64>,
    /// The GPU's time is not known for the latest kernel, and for some work in this lap.
    is_kernel_untimed: bool,
    is_lap_untimed: bool,
}

impl HostWorkLog {
    /// Laps are left out in which the GPU has work that is not `is_timed`. Returns false for a
    /// launch that only goes into a capture.
    pub fn add(&mut self, launch: &Launch, is_timed: bool) -> bool {
        let runs_kernels = matches!(launch.work, Work::Kernel | Work::Graph);
        self.is_lap_untimed |= !is_timed;
        if runs_kernels {
            // The seed is fixed, as the fingerprints of several runs are compared.
            let hasher = FixedState::default();
            let kernel = hasher.hash_one(launch.symbol);
            (self.launching, self.is_kernel_untimed) =
                (Some((launch.correlation, kernel)), !is_timed);
            let at_its_size = hasher.hash_one((kernel, launch.threads()));
            self.kernels.launches += 1;
            self.kernels.fingerprint = self.kernels.fingerprint.wrapping_add(at_its_size);
        }
        // Asking the driver is dear, so only threads that have begun a capture ask.
        let runs =
            captures::own_capture(launch.context).is_none() || !captures::is_captured(launch);
        if let Some(count) = self.count_of(launch.work).filter(|_| runs) {
            *count += 1;
            self.under_way.push((launch.correlation, launch.work));
        }
        runs
    }

    fn count_of(&mut self, work: Work) -> Option<&mut u64> {
        match work {
            Work::Kernel | Work::Graph => Some(&mut self.launches),
            Work::Copy => Some(&mut self.copies),
            _ => None,
        }
    }

    pub fn launch_returns(&mut self, call: Correlation, has_failed: bool) {
        let returned = self.under_way.extract_if(.., |it| it.0 == call).next();
        if let Some(count) = returned.filter(|_| has_failed).and_then(|it| self.count_of(it.1)) {
            *count -= 1;
        }
        let now = self.clock.release(Hold::Launch(call));
        let Some((_, kernel)) = self.launching.take_if(|(own, _)| *own == call) else { return };
        let is_untimed = std::mem::replace(&mut self.is_lap_untimed, self.is_kernel_untimed);
        if let Some(began) = self.lap_began.replace(now).filter(|_| !is_untimed) {
            self.steady.add_lap(kernel, now - began);
        }
    }

    pub fn summary(&self) -> HostWork {
        let steady_seconds = self.steady.seconds();
        HostWork {
            launches: self.launches,
            copies: self.copies,
            steady_seconds,
            setup_seconds: self.lap_began.unwrap_or(0.0) - steady_seconds,
            measuring_seconds: self.clock.held_seconds,
        }
    }
}
