//! A lock between processes, on a file or folder that exists anyway.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

#[derive(Clone, Copy)]
#[repr(i32)]
pub enum Access {
    Shared = libc::LOCK_SH,
    Exclusive = libc::LOCK_EX,
}

/// Held until it is dropped, or the process ends.
pub struct FileLock(File);

impl FileLock {
    /// Gives [`io::ErrorKind::WouldBlock`] rather than wait.
    pub fn take(path: &Path, access: Access) -> io::Result<Self> {
        let file = File::open(path)?;
        // SAFETY: the descriptor is open.
        match unsafe { libc::flock(file.as_raw_fd(), access as i32 | libc::LOCK_NB) } {
            0 => Ok(Self(file)),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing would leave it to a child that was forked meanwhile.
        // SAFETY: the descriptor is open.
        unsafe { libc::flock(self.0.as_raw_fd(), libc::LOCK_UN) };
    }
}
