//! The driver's ways to wait for a context's work, and the states in which the driver forbids
//! waiting.

use std::ffi::{c_int, c_uint};
use std::ptr;

use parking_lot::{Mutex, MutexGuard};

use super::context::current_address;
use super::{Current, Driver};
use crate::constants::CUresult;
use crate::error::{Error, ErrorKind, Result};
use crate::logging::warn_once;
use crate::nvidia::sys::cuda::{self as sys, CUcontext, CUevent};
use crate::nvidia::sys::{call, release};

/// Each of these waits fails during a stream capture or in a host function.
impl Current {
    /// Waits for the context's work. No capture may begin meanwhile.
    pub fn synchronize(&self) -> Result<()> {
        self.refuse_visible_capture()?;
        let _mode = RelaxedCaptureMode::enter(self.driver);
        // SAFETY: no arguments.
        unsafe { call!(self.driver.api, cuCtxSynchronize()) }.map_err(explain_broken_capture)
    }

    /// Records an event behind the context's work, with `cuCtxRecordEvent`. No capture may begin
    /// during this call, but a capture may begin afterwards. `None` with a driver before CUDA 12.5.
    pub fn fence(&self) -> Result<Option<Fence<'_>>> {
        let api = &self.driver.api;
        if !api.cuCtxRecordEvent.exists() {
            return Ok(None);
        }
        let fence = self.new_event(sys::CU_EVENT_DISABLE_TIMING as c_uint)?;
        // SAFETY: the event is of this context. An event without timing gives the GPU no work.
        unsafe { call!(api, cuCtxRecordEvent(self.address as CUcontext, fence.event)) }
            .map_err(explain_broken_capture)?;
        Ok(Some(fence))
    }

    /// Has the GPU switch to this context, by the least work that does so: an event's timestamp.
    pub fn load_onto_gpu(&self) -> Result<()> {
        let fence = self.new_event(0)?;
        // After a copy, a stream's events go to the copy engine, which loads no context.
        for stream in [sys::CU_STREAM_LEGACY, sys::CU_STREAM_PER_THREAD] {
            // SAFETY: the event is of this context.
            unsafe { call!(self.driver.api, cuEventRecord(fence.event, stream)) }?;
            fence.wait()?;
        }
        Ok(())
    }

    fn new_event(&self, flags: c_uint) -> Result<Fence<'_>> {
        self.refuse_visible_capture()?;
        let (_mode, mut event) = (RelaxedCaptureMode::enter(self.driver), ptr::null_mut());
        // SAFETY: the pointer is to a live handle.
        unsafe { call!(self.driver.api, cuEventCreate(&mut event, flags)) }?;
        Ok(Fence { current: self, event, _mode })
    }

    /// In place of a thread's default stream, queries the legacy stream, which waits for all
    /// default streams.
    pub fn is_stream_idle(&self, stream: usize) -> Result<bool> {
        self.refuse_visible_capture()?;
        let is_default = stream <= sys::CU_STREAM_PER_THREAD as usize;
        let stream = if is_default { sys::CU_STREAM_LEGACY } else { stream as sys::CUstream };
        let _mode = RelaxedCaptureMode::enter(self.driver);
        // SAFETY: the driver checks the handle.
        is_ready(unsafe { call!(self.driver.api, cuStreamQuery(stream)) })
    }

    /// The legacy stream reveals a capture on any blocking stream; no query reveals a capture on a
    /// non-blocking stream.
    pub fn refuse_visible_capture(&self) -> Result<()> {
        let implicit = CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
        for stream in [sys::CU_STREAM_LEGACY, sys::CU_STREAM_PER_THREAD] {
            match is_being_captured(stream as usize) {
                Ok(false) => {}
                Err(error) if !error.is(implicit) => return Err(error),
                _ => return Err(capture_in_progress()),
            }
        }
        Ok(())
    }
}

fn is_ready(answer: Result<()>) -> Result<bool> {
    match answer {
        Err(error) if error.is(CUresult::CUDA_ERROR_NOT_READY) => Ok(false),
        answer => answer.map(|()| true),
    }
}

pub struct Fence<'a> {
    current: &'a Current,
    event: CUevent,
    _mode: RelaxedCaptureMode,
}

impl Fence<'_> {
    pub fn is_reached(&self) -> Result<bool> {
        // SAFETY: the event is live.
        is_ready(unsafe { call!(self.current.driver.api, cuEventQuery(self.event)) })
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { call!(self.current.driver.api, cuEventSynchronize(self.event)) }
    }
}

impl Drop for Fence<'_> {
    fn drop(&mut self) {
        // SAFETY: the event is live. This fails only in a context that has faulted.
        let _ = unsafe { call!(self.current.driver.api, cuEventDestroy_v2(self.event)) };
    }
}

/// Keeps this thread's waits from invalidating another thread's capture in the global mode.
struct RelaxedCaptureMode {
    driver: &'static Driver,
    previous: Option<c_int>,
}

impl RelaxedCaptureMode {
    fn enter(driver: &'static Driver) -> Self {
        Self { driver, previous: Self::exchange(driver, sys::CU_STREAM_CAPTURE_MODE_RELAXED).ok() }
    }

    fn exchange(driver: &Driver, mut mode: c_int) -> Result<c_int> {
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(driver.api, cuThreadExchangeStreamCaptureMode(&mut mode)) }.map(|()| mode)
    }
}

impl Drop for RelaxedCaptureMode {
    fn drop(&mut self) {
        self.previous.inspect(|&mode| release(|| Self::exchange(self.driver, mode)));
    }
}

fn explain_broken_capture(error: Error) -> Error {
    match error.cuda_result() {
        Some(
            CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
            | CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
        ) => {
            let message = format!(
                "a non-blocking stream was being captured, and CUDA has invalidated that capture \
                 ({error}). cuptie sees only captures that begin while it holds CUPTI's \
                 subscriber slot; CUPTIE_CALLBACKS=on takes that at each start"
            );
            // A read hides this error from its caller, so the user is told here.
            warn_once(&message);
            ErrorKind::StreamCapture.because(message)
        }
        _ => error,
    }
}

/// For a stream of the current context. `cuStreamIsCapturing` breaks no capture.
pub fn is_being_captured(stream: usize) -> Result<bool> {
    let mut state = sys::CU_STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: the driver checks the handle, and the pointer is to a live integer.
    unsafe { call!(Driver::get()?.api, cuStreamIsCapturing(stream as sys::CUstream, &mut state)) }?;
    Ok(state != sys::CU_STREAM_CAPTURE_STATUS_NONE)
}

pub fn capture_in_progress() -> Error {
    ErrorKind::StreamCapture.because(
        "a stream is being captured into a graph, and waiting for the GPU would break that \
         capture. That has to wait until cudaStreamEndCapture",
    )
}

/// The GPU's work includes the host function, so a wait from inside a host function would never
/// end.
pub fn refuse_host_function() -> Result<()> {
    match current_address() {
        Err(error) if error.is(CUresult::CUDA_ERROR_NOT_PERMITTED) => Err(ErrorKind::HostFunction
            .because(format!(
                "a CUDA host function (cudaLaunchHostFunc or a stream callback) is running on \
                 this thread, and may not wait for the GPU ({error})"
            ))),
        _ => Ok(()),
    }
}

/// Takes a lock whose holder may be waiting for the GPU, which would deadlock a host function.
pub fn lock_unless_in_host_function<T>(mutex: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
    mutex.try_lock().map_or_else(|| refuse_host_function().map(|()| mutex.lock()), Ok)
}
