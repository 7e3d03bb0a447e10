//! Takes the last counts while CUDA still works, for tools that read from later exit handlers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Once, OnceLock};
use std::time::{Duration, Instant};

use crate::counting::hooks;
use crate::counting::sharing::{self, SharedGpu, WaitLimit};
use crate::error::Result;
use crate::os::shared_objects::{self, SharedObject};
use crate::os::thread::{Thread, retry};
use crate::os::{immediate_exit, process};

/// How long an exiting process waits for its last kernels, which may never end.
const EXIT_WAIT: Duration = Duration::from_secs(2);

/// Each thread in `exit` takes the next handler, and must find one of ours before NVIDIA's. A taken
/// one is replaced, but this many threads may come before that.
const SIMULTANEOUS_EXITS: usize = 32;

/// Ends a tool that is no observer, after the observer. It needs an earlier `register`.
pub static ENDING: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();
static ARE_TOOLS_SAVED: AtomicBool = AtomicBool::new(false);
static HAS_SETTLED: AtomicBool = AtomicBool::new(false);

/// Call after CUDA and CUPTI have registered their exit handlers, so that ours runs first.
pub fn register() -> Result<()> {
    (0..SIMULTANEOUS_EXITS).try_for_each(|_| process::at_exit(exit_handler))
}

/// Takes the last counts at `_exit` too, and when a pool terminates its worker.
pub fn cover_immediate_exits() {
    immediate_exit::watch(take_last_counts);
}

/// What is left of the one wait that all tools and GPUs share at the exit.
pub fn wait_limit() -> WaitLimit {
    static DEADLINE: LazyLock<Instant> = LazyLock::new(|| Instant::now() + EXIT_WAIT.mul_f64(0.9));
    // An idle GPU still needs a moment to show that it is idle.
    let least = Duration::from_millis(10);
    WaitLimit::Limited(DEADLINE.saturating_duration_since(Instant::now()).max(least))
}

fn has_counted() -> bool {
    hooks::is_observed() || sharing::shared_gpus().iter().any(SharedGpu::was_used)
}

extern "C" fn exit_handler() {
    if process::is_forked_child() {
        // Once the parent has counted, the driver's destructor reads GPU memory that a child does
        // not inherit, and crashes.
        if !process::is_exiting() && has_counted() {
            shared_objects::remembered().iter().for_each(SharedObject::skip_destructors);
        }
        return process::mark_exiting();
    }
    immediate_exit::note_an_end();
    if !process::is_exiting() {
        // Another thread's `exit` would go on to the next handlers, NVIDIA's, while we need those.
        let _ = process::at_exit(exit_handler);
        take_last_counts();
    }
    immediate_exit::yield_to_an_earlier_end();
}

/// Later callers wait for the first.
fn take_last_counts() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        process::mark_settling();
        let has_work = has_counted() || ENDING.get().is_some();
        let spawn = || Thread::spawn(settle).inspect_err(|error| log::warn!("{error}"));
        if let Some(Ok(thread)) = has_work.then(spawn) {
            let has_settled = || HAS_SETTLED.load(Ordering::SeqCst);
            if retry(Instant::now() + EXIT_WAIT, Duration::from_micros(200), has_settled, |it| !it)
            {
                thread.join();
            }
        }
        process::mark_exiting();
        if ENDING.get().is_some() && !ARE_TOOLS_SAVED.load(Ordering::SeqCst) {
            log::warn!(
                "the last results may be lost, as another thread is still waiting for the GPU"
            );
        }
    });
}

fn settle() {
    hooks::process_ends();
    ENDING.get().inspect(|ending| ending());
    ARE_TOOLS_SAVED.store(true, Ordering::SeqCst);
    sharing::shared_gpus().iter().filter(|gpu| gpu.was_used()).for_each(SharedGpu::retire);
    sharing::watchdog::dismiss();
    HAS_SETTLED.store(true, Ordering::SeqCst);
}
