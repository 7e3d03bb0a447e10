//! CUPTI's only subscriber slot, and the driver calls that it lets us see.

use std::ffi::{c_int, c_void};
use std::panic::catch_unwind;
use std::ptr;
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::Cupti;
use crate::constants::{
    CUpti_ApiCallbackSite as Site, CUpti_CallbackDomain as Domain,
    CUpti_CallbackIdResource as Resource, CUptiResult, CUresult,
};
use crate::error::Result;
use crate::os::process;
use crate::sys::callbacks::*;
use crate::sys::{call, release, text};

/// CUPTI 13.0 numbers about 800 driver functions. Asking for their names finds later ones too.
const CALLBACK_IDS: u32 = 2048;

/// What a driver call is about to do.
#[derive(Clone, Copy, Debug)]
pub enum Intent {
    /// Launch work or touch a capture, in the context at this address.
    Use {
        context: usize,
    },
    DestroyContext {
        context: usize,
    },
    DestroyPrimaryContext {
        device: usize,
    },
}

/// What a driver call did to a stream capture.
#[derive(Clone, Copy, Debug)]
pub enum Capture {
    Began { stream: usize },
    Ended { stream: usize },
}

/// Called on the program's threads, from inside the driver.
pub trait Listener {
    fn call_begins(intent: Intent);
    fn call_ends(capture: Option<Capture>);
    /// The context at this address still works, for the last time.
    fn context_dying(context: usize);
}

#[derive(Clone, Copy)]
enum Call {
    Launch,
    BeginCapture,
    EndCapture,
    DestroyContext,
    DestroyPrimaryContext,
}

/// Name prefixes. Copies and memsets are here because some of them run as kernels.
const WATCHED: [(&str, Call); 10] = [
    ("cuLaunch", Call::Launch),
    ("cuGraphLaunch", Call::Launch),
    ("cuMemcpy", Call::Launch),
    ("cuMemset", Call::Launch),
    ("cuStreamBeginCapture", Call::BeginCapture),
    ("cuStreamEndCapture", Call::EndCapture),
    ("cuStreamDestroy", Call::EndCapture),
    ("cuCtxDestroy", Call::DestroyContext),
    ("cuDevicePrimaryCtxReset", Call::DestroyPrimaryContext),
    ("cuDevicePrimaryCtxRelease", Call::DestroyPrimaryContext),
];

/// By callback id.
static CALLS: OnceLock<Vec<Option<Call>>> = OnceLock::new();

fn classify(cupti: &Cupti, id: u32) -> Result<Option<Call>> {
    let mut name = ptr::null();
    // SAFETY: CUPTI stores a static string, or leaves the pointer null.
    let name = unsafe {
        match call!(
            cupti.callbacks,
            cuptiGetCallbackName(Domain::CUPTI_CB_DOMAIN_DRIVER_API, id, &mut name)
        ) {
            Err(error) if error.is(CUptiResult::CUPTI_ERROR_INVALID_PARAMETER) => return Ok(None),
            named => named?,
        }
        text(name)
    };
    let watched = WATCHED.iter().find(|(prefix, _)| name.starts_with(prefix));
    Ok(watched.map(|&(_, call)| call))
}

fn watched_calls(cupti: &Cupti) -> Result<&'static [Option<Call>]> {
    if let Some(calls) = CALLS.get() {
        return Ok(calls);
    }
    let calls = (0..CALLBACK_IDS).map(|id| classify(cupti, id)).collect::<Result<_>>()?;
    Ok(CALLS.get_or_init(|| calls))
}

struct Subscription {
    cupti: &'static Cupti,
    handle: usize,
}

impl Subscription {
    fn new<L: Listener>() -> Result<Self> {
        let cupti = Cupti::get()?;
        let mut handle = ptr::null_mut();
        // SAFETY: `dispatch` has the callback's type and ignores the user data.
        unsafe {
            call!(cupti.callbacks, cuptiSubscribe(&mut handle, dispatch::<L>, ptr::null_mut()))
        }?;
        let subscription = Self { cupti, handle: handle as usize };
        // SAFETY: the handle is live.
        let enable = |domain, id| unsafe {
            call!(cupti.callbacks, cuptiEnableCallback(1, handle, domain, id))
        };
        enable(
            Domain::CUPTI_CB_DOMAIN_RESOURCE,
            Resource::CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING.0,
        )?;
        for (id, _) in (0..).zip(watched_calls(cupti)?).filter(|(_, call)| call.is_some()) {
            enable(Domain::CUPTI_CB_DOMAIN_DRIVER_API, id)?;
        }
        log::debug!("took CUPTI's subscriber slot");
        Ok(subscription)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // SAFETY: the handle is live until this succeeds.
        release(|| unsafe {
            call!(self.cupti.callbacks, cuptiUnsubscribe(self.handle as *mut c_void))
        });
        log::debug!("gave CUPTI's subscriber slot back");
    }
}

struct Slot {
    subscription: Option<Subscription>,
    leases: usize,
}

static SLOT: Mutex<Slot> = Mutex::new(Slot { subscription: None, leases: 0 });

/// A share in the subscriber slot, which is free again when the last share is dropped.
pub struct Lease(());

impl Lease {
    /// Fails when another tool has the slot. All leases must name the same listener.
    pub fn acquire<L: Listener>() -> Result<Self> {
        let mut slot = SLOT.lock();
        if slot.leases == 0 {
            slot.subscription = Some(Subscription::new::<L>()?);
        }
        slot.leases += 1;
        Ok(Self(()))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut slot = SLOT.lock();
        slot.leases -= 1;
        if slot.leases == 0 {
            slot.subscription = None;
        }
    }
}

unsafe extern "C" fn dispatch<L: Listener>(
    _: *mut c_void,
    domain: Domain,
    id: u32,
    data: *const c_void,
) {
    if process::is_exiting() || process::is_forked_child() {
        return;
    }
    // SAFETY: each domain passes its own data type, and we enable one resource callback.
    let _ = catch_unwind(|| unsafe {
        if domain == Domain::CUPTI_CB_DOMAIN_RESOURCE {
            L::context_dying((*data.cast::<CUpti_ResourceData>()).context as usize);
        } else if let Some(&Some(call)) = CALLS.get().and_then(|calls| calls.get(id as usize)) {
            dispatch_call::<L>(call, &*data.cast());
        }
    });
}

/// # Safety
/// `data` describes a driver function of the kind `call`.
unsafe fn dispatch_call<L: Listener>(call: Call, data: &CUpti_CallbackData) {
    // SAFETY: each watched function that is asked has that handle or ordinal as its first argument.
    let handle = || unsafe { *data.functionParams.cast::<usize>() };
    // SAFETY: as above.
    let ordinal = || unsafe { *data.functionParams.cast::<c_int>() } as usize;
    if data.callbackSite == Site::CUPTI_API_ENTER {
        return L::call_begins(match call {
            Call::DestroyContext => Intent::DestroyContext { context: handle() },
            Call::DestroyPrimaryContext => Intent::DestroyPrimaryContext { device: ordinal() },
            _ => Intent::Use { context: data.context as usize },
        });
    }
    // SAFETY: on exit, this points to the function's `CUresult`.
    let status = unsafe { *data.functionReturnValue.cast::<CUresult>() };
    L::call_ends(match call {
        Call::BeginCapture if status == CUresult::CUDA_SUCCESS => {
            Some(Capture::Began { stream: handle() })
        }
        // A capture also ends when it fails, unless the wrong thread tried to end it.
        Call::EndCapture if status != CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD => {
            Some(Capture::Ended { stream: handle() })
        }
        _ => None,
    });
}
