//! CUPTI's callback API.

use std::ffi::{c_char, c_int, c_void};

use super::cuda::CUcontext;

constants! {
    CUPTI_API_ENTER = 0;
    CUPTI_CB_DOMAIN_DRIVER_API = 1;
    CUPTI_CB_DOMAIN_RESOURCE = 3;
    CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING = 2;
}

structs! {
    CUpti_CallbackData {
        callbackSite: c_int,
        functionName: *const c_char,
        functionParams: *const c_void,
        functionReturnValue: *const c_int,
        symbolName: *const c_char,
        context: CUcontext
    }
    CUpti_ResourceData { context: CUcontext }
}

pub type CUpti_CallbackFunc = unsafe extern "C" fn(*mut c_void, c_int, u32, *const c_void);

functions! { Api {
    cuptiSubscribe(*mut *mut c_void, CUpti_CallbackFunc, *mut c_void);
    cuptiUnsubscribe(*mut c_void);
    cuptiEnableCallback(u32, *mut c_void, c_int, u32);
    cuptiGetCallbackName(c_int, u32, *mut *const c_char);
}}
