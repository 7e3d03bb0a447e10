//! Locks between processes, on files and folders that exist anyway.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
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

/// Locks that exclude every other holder on the node, in this process too, until they are dropped.
/// Each is one byte of `/dev/null`, which every user may write.
pub struct NamedLocks(File);

impl NamedLocks {
    pub fn new() -> io::Result<Self> {
        File::options().write(true).open("/dev/null").map(Self)
    }

    /// False if another holder has it.
    pub fn try_take(&self, name: &str) -> io::Result<bool> {
        // FNV-1a, as all releases must agree on the byte.
        let hash = name.bytes().fold(0xCBF2_9CE4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3)
        });
        match self.set(libc::F_WRLCK, (hash >> 2).cast_signed(), 1) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(false),
            taken => taken.map(|()| true),
        }
    }

    fn set(&self, kind: c_int, l_start: i64, l_len: i64) -> io::Result<()> {
        let range = libc::flock { l_type: kind as _, l_whence: 0, l_start, l_len, l_pid: 0 };
        // SAFETY: the file is open, and the range is live.
        match unsafe { libc::fcntl(self.0.as_raw_fd(), libc::F_OFD_SETLK, &range) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for NamedLocks {
    fn drop(&mut self) {
        // As for `FileLock`. A length of 0 means every byte.
        let _ = self.set(libc::F_UNLCK, 0, 0);
    }
}
