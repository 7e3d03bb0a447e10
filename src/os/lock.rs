//! A lock between processes, on a file or folder that exists anyway.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

const POLL_EVERY: Duration = Duration::from_millis(1);

/// Held until it is dropped, or the process ends.
pub struct FileLock(File);

impl FileLock {
    /// The wait has a limit, as the holder may be suspended.
    pub fn take_within(patience: Duration, path: &Path) -> io::Result<Self> {
        let (file, began) = (File::open(path)?, Instant::now());
        // SAFETY: the descriptor is open.
        while unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } != 0 {
            let cause = io::Error::last_os_error();
            if cause.kind() != io::ErrorKind::WouldBlock || began.elapsed() > patience {
                return Err(cause);
            }
            std::thread::sleep(POLL_EVERY);
        }
        Ok(Self(file))
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing would leave it to a child that was forked meanwhile.
        // SAFETY: the descriptor is open.
        unsafe { libc::flock(self.0.as_raw_fd(), libc::LOCK_UN) };
    }
}
