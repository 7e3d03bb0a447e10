//! The host's own time. It stands still while measuring holds the program up, and while counting is
//! off. So the program takes at least this long when it is not measured.

use std::time::Instant;

use crate::nvidia::cupti::Correlation;

/// What holds the program up.
#[derive(Clone, Copy, PartialEq)]
pub enum Hold {
    Launch(Correlation),
    Other,
}

#[derive(Default)]
pub struct HostClock {
    /// The latest reading, while counting is on.
    read_at: Option<Instant>,
    holds: Vec<Hold>,
    seconds: f64,
    pub held_seconds: f64,
}

impl HostClock {
    pub fn read(&mut self) -> f64 {
        if let Some(read_at) = &mut self.read_at {
            let before = std::mem::replace(read_at, Instant::now());
            let sum =
                if self.holds.is_empty() { &mut self.seconds } else { &mut self.held_seconds };
            *sum += (*read_at - before).as_secs_f64();
        }
        self.seconds
    }

    pub fn switch(&mut self, is_on: bool) {
        self.read();
        self.read_at = is_on.then(Instant::now);
    }

    /// One release ends all holds for the same launch.
    pub fn hold(&mut self, hold: Hold) {
        self.read();
        if hold == Hold::Other || !self.holds.contains(&hold) {
            self.holds.push(hold);
        }
    }

    /// Returns the reading.
    pub fn release(&mut self, hold: Hold) -> f64 {
        let now = self.read();
        if let Some(index) = self.holds.iter().position(|&own| own == hold) {
            self.holds.swap_remove(index);
        }
        now
    }
}
