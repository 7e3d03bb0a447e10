//! Forks and the end of the process.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::{ErrorKind, Result};

static HAS_FORKED_OFF: AtomicBool = AtomicBool::new(false);
static OWNER: AtomicU32 = AtomicU32::new(0);
static SETTLING: AtomicBool = AtomicBool::new(false);
static EXITING: AtomicBool = AtomicBool::new(false);
static BUSY_THREADS: AtomicUsize = AtomicUsize::new(0);
static EXIT_HANDLERS: Mutex<Vec<extern "C" fn()>> = Mutex::new(Vec::new());

/// How long the exit waits for a thread of ours that is inside one of NVIDIA's libraries.
const LONGEST_BUSY_WAIT: Duration = Duration::from_secs(10);

/// Records that this process is the one that loads CUDA, unless an ancestor did.
pub fn claim() {
    extern "C" fn mark_child() {
        HAS_FORKED_OFF.store(true, Ordering::SeqCst);
    }
    let claimed = OWNER.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |owner| {
        (owner == 0).then(std::process::id)
    });
    if claimed.is_ok() {
        // SAFETY: the library is never unloaded, so the handler stays valid.
        unsafe { libc::pthread_atfork(None, None, Some(mark_child)) };
    }
}

/// As `is_forked_child`, without its system call. It misses the children of `vfork` and `clone`,
/// which may not call CUDA anyway.
pub fn has_forked_off() -> bool {
    HAS_FORKED_OFF.load(Ordering::SeqCst)
}

/// Whether our state was inherited through `fork`, so that any of its locks may be held forever.
pub fn is_forked_child() -> bool {
    let owner = OWNER.load(Ordering::SeqCst);
    owner != 0 && owner != std::process::id()
}

/// Whether this process is in the machine's own PID namespace, and not in a container's.
pub fn sees_all_processes() -> bool {
    /// Linux gives the first PID namespace this fixed inode.
    const FIRST_NAMESPACE: u64 = 0xEFFF_FFFC;
    rustix::fs::stat("/proc/self/ns/pid").is_ok_and(|file| file.st_ino == FIRST_NAMESPACE)
}

/// Records that our exit handler has begun to take the last counts and records.
pub fn mark_settling() {
    SETTLING.store(true, Ordering::SeqCst);
}

pub fn is_settling() -> bool {
    SETTLING.load(Ordering::SeqCst)
}

/// Forbids further calls of NVIDIA's libraries, which may run their destructors from here on.
/// Returns once our threads have left them.
pub fn mark_exiting() {
    let deadline = Instant::now() + LONGEST_BUSY_WAIT;
    let wait_for_our_threads = || {
        let is_busy = || BUSY_THREADS.load(Ordering::SeqCst) > 0 && !is_forked_child();
        while is_busy() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(200));
        }
    };
    wait_for_our_threads();
    EXITING.store(true, Ordering::SeqCst);
    wait_for_our_threads();
}

/// Makes `mark_exiting` wait until it is dropped. It has no effect on the program's own threads.
pub struct Busy(bool);

impl Busy {
    pub fn begin() -> Self {
        let is_ours = super::thread::is_ours();
        if is_ours {
            BUSY_THREADS.fetch_add(1, Ordering::SeqCst);
        }
        Self(is_ours)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        if self.0 {
            BUSY_THREADS.fetch_sub(1, Ordering::SeqCst);
        }
    }
}

pub fn is_exiting() -> bool {
    EXITING.load(Ordering::SeqCst)
}

/// Runs our handlers in the order that `exit` would, for a process that calls `_exit`.
pub(super) fn run_exit_handlers() {
    let handlers = EXIT_HANDLERS.lock().clone();
    handlers.iter().rev().for_each(|handler| handler());
}

/// The handler may run twice, as the program's own exit handlers may call `_exit`.
pub fn at_exit(handler: extern "C" fn()) -> Result<()> {
    EXIT_HANDLERS.lock().push(handler);
    // SAFETY: the library is never unloaded, so the handler stays valid.
    match unsafe { libc::atexit(handler) } {
        0 => Ok(()),
        _ => Err(ErrorKind::OutOfMemory.because("atexit failed")),
    }
}
