//! A lock between processes, on a file or folder that exists anyway.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation as Operation, flock};

/// Held until it is dropped, or the process ends.
pub struct FileLock(File);

#[derive(Clone, Copy)]
pub enum Access {
    Shared,
    Exclusive,
}

impl FileLock {
    /// Gives [`io::ErrorKind::WouldBlock`] rather than wait.
    pub fn take(path: &Path, access: Access) -> io::Result<Self> {
        let file = File::open(path)?;
        match access {
            Access::Shared => flock(&file, Operation::NonBlockingLockShared)?,
            Access::Exclusive => flock(&file, Operation::NonBlockingLockExclusive)?,
        }
        Ok(Self(file))
    }

    /// As `take`, and tries again for this long.
    pub fn take_within(path: &Path, access: Access, time: Duration) -> io::Result<Self> {
        let began = Instant::now();
        loop {
            match Self::take(path, access) {
                Err(cause)
                    if cause.kind() == io::ErrorKind::WouldBlock && began.elapsed() < time =>
                {
                    std::thread::sleep(Duration::from_millis(10));
                }
                taken => return taken,
            }
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing alone would leave it locked through a child that was forked meanwhile.
        let _ = flock(&self.0, Operation::Unlock);
    }
}
