//! The driver calls that CUPTI's subscriber slot lets us see.

mod slot;

use std::ffi::{CStr, c_int, c_void};
use std::panic::catch_unwind;
use std::ptr;
use std::sync::OnceLock;

pub use slot::{Lease, finish_giving_back, is_held_by_another_tool, subscribe_once_early};

use super::Cupti;
use crate::constants::{
    CUpti_ApiCallbackSite as Site, CUpti_CallbackDomain as Domain,
    CUpti_CallbackIdResource as Resource, CUptiResult, CUresult,
};
use crate::error::Result;
use crate::os::process;
use crate::sys::callbacks::*;
use crate::sys::{call, text};

/// CUPTI 13.0 numbers about 800 driver functions. Asking for their names finds later ones too.
const CALLBACK_IDS: u32 = 2048;

/// What a driver call is about to do.
#[derive(Clone, Copy, Debug)]
pub enum Intent<'a> {
    Launch(Launch<'a>),
    /// Begin or end a capture in the context at this address.
    Capture {
        context: usize,
    },
    /// `cuProfilerStart` or `cuProfilerStop`.
    Switch {
        is_on: bool,
    },
    DestroyContext {
        context: usize,
    },
    DestroyPrimaryContext {
        device: usize,
    },
}

/// A driver call that gives the GPU work.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    pub work: Work,
    /// The context's address.
    pub context: usize,
    /// Activity records of the work have the same number.
    pub correlation: u32,
    /// A kernel's mangled name, or empty.
    pub symbol: &'a CStr,
    /// In all of a kernel's blocks. Only the usual calls for a kernel tell us this and the stream.
    pub threads: Option<u64>,
    pub stream: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Kernel,
    Graph,
    Copy,
    Other,
}

/// What a driver call did to a stream capture.
#[derive(Clone, Copy, Debug)]
pub enum Capture {
    Began { stream: usize, context: usize },
    Ended { stream: usize },
}

/// The streams that are being captured, and their contexts.
#[derive(Default)]
pub struct Captures(Vec<(usize, usize)>);

impl Captures {
    pub const NONE: Self = Self(Vec::new());

    pub fn follow(&mut self, capture: Capture) {
        match capture {
            Capture::Began { stream, context } => self.0.push((stream, context)),
            // Each thread's default stream has the same handle, so only one entry goes.
            Capture::Ended { stream } => {
                if let Some(index) = self.0.iter().position(|known| known.0 == stream) {
                    self.0.swap_remove(index);
                }
            }
        }
    }

    pub fn streams_in(&self, context: usize) -> impl Iterator<Item = usize> {
        self.0.iter().filter(move |known| known.1 == context).map(|known| known.0)
    }

    pub fn forget(&mut self, context: usize) {
        self.0.retain(|known| known.1 != context);
    }

    pub fn any(&self) -> bool {
        !self.0.is_empty()
    }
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
    Launch(Work),
    /// Its parameters are `cuLaunchKernel_params`.
    LaunchKernel,
    /// Its parameters begin with a pointer to a `CUlaunchConfig`.
    LaunchKernelEx,
    Switch(bool),
    BeginCapture,
    EndCapture,
    DestroyContext,
    DestroyPrimaryContext,
}

/// Name prefixes, of which the first that fits counts. Some copies and memsets run as kernels.
const WATCHED: [(&str, Call); 15] = [
    ("cuProfilerStart", Call::Switch(true)),
    ("cuProfilerStop", Call::Switch(false)),
    ("cuLaunchKernelEx", Call::LaunchKernelEx),
    ("cuLaunchKernel", Call::LaunchKernel),
    ("cuLaunchHostFunc", Call::Launch(Work::Other)),
    ("cuLaunch", Call::Launch(Work::Kernel)),
    ("cuGraphLaunch", Call::Launch(Work::Graph)),
    ("cuMemcpy", Call::Launch(Work::Copy)),
    ("cuMemset", Call::Launch(Work::Other)),
    ("cuStreamBeginCapture", Call::BeginCapture),
    ("cuStreamEndCapture", Call::EndCapture),
    ("cuStreamDestroy", Call::EndCapture),
    ("cuCtxDestroy", Call::DestroyContext),
    ("cuDevicePrimaryCtxReset", Call::DestroyPrimaryContext),
    ("cuDevicePrimaryCtxRelease", Call::DestroyPrimaryContext),
];

/// By callback id.
static CALLS: OnceLock<Vec<Option<Call>>> = OnceLock::new();

/// The name of an API function, if this CUPTI knows its number.
pub fn function_name(domain: Domain, id: u32) -> Result<Option<String>> {
    let mut name = ptr::null();
    // SAFETY: CUPTI stores a static string, or leaves the pointer null.
    unsafe {
        match call!(Cupti::get()?.callbacks, cuptiGetCallbackName(domain, id, &mut name)) {
            Err(error) if error.is(CUptiResult::CUPTI_ERROR_INVALID_PARAMETER) => Ok(None),
            named => named.map(|()| Some(text(name))),
        }
    }
}

fn classify(id: u32) -> Result<Option<Call>> {
    let name = function_name(Domain::CUPTI_CB_DOMAIN_DRIVER_API, id)?.unwrap_or_default();
    let watched = WATCHED.iter().find(|(prefix, _)| name.starts_with(prefix));
    Ok(watched.map(|&(_, call)| call))
}

/// The callbacks that `dispatch` understands.
fn wanted() -> Result<impl Iterator<Item = (Domain, u32)>> {
    let calls = match CALLS.get() {
        Some(calls) => calls,
        None => {
            let calls = (0..CALLBACK_IDS).map(classify).collect::<Result<_>>()?;
            CALLS.get_or_init(|| calls)
        }
    };
    let ids = (0..).zip(calls).filter(|(_, call)| call.is_some());
    let destruction = Resource::CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING.0;
    Ok([(Domain::CUPTI_CB_DOMAIN_RESOURCE, destruction)]
        .into_iter()
        .chain(ids.map(|(id, _)| (Domain::CUPTI_CB_DOMAIN_DRIVER_API, id))))
}

unsafe extern "C" fn dispatch<L: Listener>(
    _: *mut c_void,
    domain: Domain,
    id: u32,
    data: *const c_void,
) {
    let _presence = slot::Presence::begin();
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

/// A launch's threads and its stream, unless the pointer to its parameters is null.
macro_rules! shape {
    ($pointer:expr) => {
        $pointer.as_ref().map(|raw| {
            let sizes = [
                raw.gridDimX,
                raw.gridDimY,
                raw.gridDimZ,
                raw.blockDimX,
                raw.blockDimY,
                raw.blockDimZ,
            ];
            (sizes.into_iter().map(u64::from).fold(1, u64::wrapping_mul), raw.hStream as usize)
        })
    };
}

/// # Safety
/// `data` describes a driver function of the kind `call`.
unsafe fn dispatch_call<L: Listener>(call: Call, data: &CUpti_CallbackData) {
    // SAFETY: each watched function that is asked has that handle or ordinal as its first argument.
    let handle = || unsafe { *data.functionParams.cast::<usize>() };
    // SAFETY: as above.
    let ordinal = || unsafe { *data.functionParams.cast::<c_int>() } as usize;
    if data.callbackSite == Site::CUPTI_API_ENTER {
        let context = data.context as usize;
        let launch = |work, shape: Option<(u64, usize)>| {
            let mut symbol = c"";
            if work == Work::Kernel && !data.symbolName.is_null() {
                // SAFETY: for a kernel launch, the name is a C string that lasts for the call.
                symbol = unsafe { CStr::from_ptr(data.symbolName) };
            }
            let (threads, stream) = shape.unzip();
            Intent::Launch(Launch {
                work,
                context,
                correlation: data.correlationId,
                symbol,
                threads,
                stream,
            })
        };
        return L::call_begins(match call {
            Call::DestroyContext => Intent::DestroyContext { context: handle() },
            Call::DestroyPrimaryContext => Intent::DestroyPrimaryContext { device: ordinal() },
            Call::BeginCapture | Call::EndCapture => Intent::Capture { context },
            Call::Switch(is_on) => Intent::Switch { is_on },
            Call::Launch(work) => launch(work, None),
            // SAFETY: as `Call` says.
            Call::LaunchKernel => unsafe {
                launch(Work::Kernel, shape!(data.functionParams.cast::<cuLaunchKernel_params>()))
            },
            // SAFETY: as `Call` says.
            Call::LaunchKernelEx => unsafe {
                launch(Work::Kernel, shape!(handle() as *const CUlaunchConfig))
            },
        });
    }
    // SAFETY: on exit, this points to the function's `CUresult`.
    let status = unsafe { *data.functionReturnValue.cast::<CUresult>() };
    L::call_ends(match call {
        Call::BeginCapture if status == CUresult::CUDA_SUCCESS => {
            Some(Capture::Began { stream: handle(), context: data.context as usize })
        }
        // A capture also ends when it fails, unless the wrong thread tried to end it.
        Call::EndCapture if status != CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD => {
            Some(Capture::Ended { stream: handle() })
        }
        _ => None,
    });
}
