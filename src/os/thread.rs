//! Threads that take none of the host's signals.
//!
//! `std::thread` touches thread-local destructors, which may already have run where tools call
//! us: in exit handlers and thread destructors.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use crate::error::{Code, Result};

pub type ThreadId = libc::c_long;

/// Unlike a `pthread_t`, it does not go straight to the next thread when this one ends.
pub fn current() -> ThreadId {
    // SAFETY: no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) }
}

/// Dropping it detaches the thread.
pub struct Thread(libc::pthread_t);

type Job = Box<dyn FnOnce() + Send>;

extern "C" fn run(job: *mut c_void) -> *mut c_void {
    // SAFETY: `spawn` passes a boxed job and gives up its ownership.
    let job = unsafe {
        libc::pthread_setname_np(libc::pthread_self(), c"cuptie".as_ptr());
        Box::from_raw(job.cast::<Job>())
    };
    let _ = catch_unwind(AssertUnwindSafe(job));
    ptr::null_mut()
}

impl Thread {
    pub fn spawn(job: impl FnOnce() + Send + 'static) -> Result<Self> {
        let job: *mut Job = Box::into_raw(Box::new(Box::new(job)));
        let mut thread = 0;
        let (mut all, mut previous) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: each set is filled before it is read; the job is freed by exactly one side.
        unsafe {
            // The new thread inherits the mask, so it is never open to a signal.
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), previous.as_mut_ptr());
            let status = libc::pthread_create(&mut thread, ptr::null(), run, job.cast());
            libc::pthread_sigmask(libc::SIG_SETMASK, previous.as_ptr(), ptr::null_mut());
            if status != 0 {
                drop(Box::from_raw(job));
                let cause = std::io::Error::from_raw_os_error(status);
                return Err(Code::CallFailed.because(format!("pthread_create failed: {cause}")));
            }
        }
        Ok(Self(thread))
    }

    pub fn join(self) {
        // SAFETY: the thread is joinable, and `forget` keeps it from being detached as well.
        unsafe { libc::pthread_join(self.0, ptr::null_mut()) };
        std::mem::forget(self);
    }

    /// Joins the thread, or detaches it if it takes longer than this.
    pub fn join_within(self, seconds: libc::time_t) {
        let mut deadline = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: as in `join`.
        let status = unsafe {
            libc::clock_gettime(libc::CLOCK_REALTIME, &mut deadline);
            deadline.tv_sec += seconds;
            libc::pthread_timedjoin_np(self.0, ptr::null_mut(), &deadline)
        };
        if status == 0 {
            std::mem::forget(self);
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: the thread has been neither joined nor detached.
        unsafe { libc::pthread_detach(self.0) };
    }
}
