//! Counts the program's launches and copies, and times the host between them.

use std::time::{Duration, Instant};

use crate::counting::sharing::captures;
use crate::nvidia::cupti::callbacks::{Launch, Work};
use crate::tools::inject::job::HostWork;

#[derive(Default)]
pub struct Meter {
    launches: u64,
    copies: u64,
    /// The program's own tracer has taken the launch callbacks.
    pub is_blind: bool,
    /// The time outside launch calls, which is where single kernels are measured.
    between_launches: Duration,
    last_return: Option<Instant>,
}

impl Meter {
    pub fn count(&mut self, launch: &Launch) {
        // Asking the driver is dear, so that is left for threads that have begun a capture.
        if captures::own_capture(launch.context).is_some() && captures::is_captured(launch) {
            return;
        }
        match launch.work {
            Work::Kernel | Work::Graph => self.launches += 1,
            Work::Copy => self.copies += 1,
            Work::Memset | Work::Other => {}
        }
    }

    pub fn start_host_clock(&mut self) {
        self.last_return = Some(Instant::now());
    }

    /// Forgets the time since the last launch, as counting has been turned on or off in it.
    pub fn reset_host_clock(&mut self) {
        self.last_return = None;
    }

    pub fn stop_host_clock(&mut self) {
        self.between_launches += self.last_return.take().map_or(Duration::ZERO, |at| at.elapsed());
    }

    pub fn work(&self, copy_seconds: f64) -> Option<HostWork> {
        let Self { launches, copies, .. } = *self;
        let between_launches = self.between_launches.as_secs_f64();
        (!self.is_blind).then_some(HostWork { launches, copies, between_launches, copy_seconds })
    }
}
