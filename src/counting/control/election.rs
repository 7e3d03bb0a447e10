//! Chooses the one set on a node that reads an event of `:scope=gpu`, so that sums count it once.

use std::time::{Duration, Instant};

use crate::error::{ErrorKind, Result};
use crate::nvidia::cuda::Driver;
use crate::os::lock::NamedLocks;

/// Setting the hardware up takes far less, unless that process is suspended.
const LONGEST_TURN: Duration = Duration::from_secs(20);
/// The hardware of another process lingers after its stop, but not for this long.
const LAST_READERS_RELEASE: Duration = Duration::from_secs(1);

/// Makes a set the reader of its metrics, until it is dropped.
pub struct Office(#[expect(dead_code, reason = "it is held for its drop")] NamedLocks);

/// The time for which a set that was not elected has been running.
pub struct Standby {
    earlier: Duration,
    since: Option<Instant>,
}

impl Standby {
    pub fn begin() -> Self {
        Self { earlier: Duration::ZERO, since: Some(Instant::now()) }
    }

    pub fn pause(&mut self) {
        *self = Self { earlier: self.time(), since: None };
    }

    pub fn resume(&mut self) {
        self.since.get_or_insert_with(Instant::now);
    }

    pub fn time(&self) -> Duration {
        self.earlier + self.since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

/// Runs `start` if no other set reads these metrics. Otherwise returns `None`, and only once that
/// set counts, so that it misses none of the caller's later work.
pub fn start_as_reader<T>(
    device: usize,
    metrics: &[String],
    start: impl Fn() -> Result<T>,
) -> Result<Option<(Office, T)>> {
    let gpu = format!("cuptie {}", Driver::get()?.pci_address(device));
    let failure = |cause| {
        ErrorKind::CallFailed.because(format!("no set can be chosen to read :scope=gpu: {cause}"))
    };
    let (turn, began) = (NamedLocks::new().map_err(failure)?, Instant::now());
    while !turn.try_take(&gpu).map_err(failure)? {
        if began.elapsed() > LONGEST_TURN {
            return Err(ErrorKind::CountersBusy
                .because(format!("another set's start with :scope=gpu hangs on GPU {device}")));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    let (office, mut taken) = (NamedLocks::new().map_err(failure)?, Vec::new());
    for metric in metrics {
        if !office.try_take(&format!("{gpu} {metric}")).map_err(failure)? {
            taken.push(metric.as_str());
        }
    }
    if taken.is_empty() {
        let (mut started, began) = (start(), Instant::now());
        while started.as_ref().is_err_and(|error| error.kind == ErrorKind::CountersBusy)
            && began.elapsed() < LAST_READERS_RELEASE
        {
            std::thread::sleep(Duration::from_millis(50));
            started = start();
        }
        started.map(|started| Some((Office(office), started)))
    } else if taken.len() == metrics.len() {
        Ok(None)
    } else {
        Err(ErrorKind::OtherControl.because(format!(
            "another set reads {} for all of GPU {device}, but not this set's other events. Give \
             all sets with :scope=gpu the same events",
            taken.join(", ")
        )))
    }
}
