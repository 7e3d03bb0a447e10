//! Takes the last counts while CUDA still works, for tools that read from later exit handlers.

use crate::counting::hooks;
use crate::counting::sharing::{self, SharedGpu};
use crate::error::Result;
use crate::os::process;
use crate::os::shared_objects::{self, SharedObject};
use crate::os::thread::Thread;

/// How long an exiting process waits for its last kernels, which may never end.
pub(crate) const EXIT_WAIT_SECONDS: libc::time_t = 2;

/// Call after CUDA and CUPTI have registered their exit handlers, so that ours runs first.
pub fn register() -> Result<()> {
    process::at_exit(take_last_counts)
}

extern "C" fn take_last_counts() {
    if process::is_exiting() {
        return;
    }
    let has_counted =
        hooks::is_observed() || sharing::shared_gpus().iter().any(SharedGpu::was_used);
    if has_counted && process::is_forked_child() {
        // Once the parent has counted, the driver's destructor reads GPU memory that a child does
        // not inherit, and crashes.
        shared_objects::remembered().iter().for_each(SharedObject::skip_destructors);
    } else if has_counted {
        process::mark_settling();
        Thread::run_within(EXIT_WAIT_SECONDS, || {
            hooks::process_ends();
            sharing::shared_gpus().iter().for_each(SharedGpu::retire);
            sharing::watchdog::dismiss();
        });
    }
    process::mark_exiting();
}
