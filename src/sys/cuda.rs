//! The CUDA driver API.

use std::ffi::{c_char, c_int, c_uint, c_void};

pub type CUcontext = *mut c_void;
pub type CUstream = *mut c_void;

pub const CU_STREAM_LEGACY: CUstream = std::ptr::without_provenance_mut(1);
pub const CU_STREAM_PER_THREAD: CUstream = std::ptr::without_provenance_mut(2);

constants! {
    CUDA_SUCCESS = 0;
    CUDA_ERROR_DEINITIALIZED = 4;
    CUDA_ERROR_STUB_LIBRARY = 34;
    CUDA_ERROR_NO_DEVICE = 100;
    CUDA_ERROR_INVALID_CONTEXT = 201;
    CUDA_ERROR_CONTEXT_IS_DESTROYED = 709;
    CUDA_ERROR_NOT_PERMITTED = 800;
    CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900;
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED = 901;
    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906;
    CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD = 908;
    CU_STREAM_CAPTURE_STATUS_NONE = 0;
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75;
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76;
}

functions! { Api {
    cuInit(c_uint);
    cuGetErrorName(c_int, *mut *const c_char);
    cuDriverGetVersion(*mut c_int);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGetName(*mut c_char, c_int, c_int);
    cuDeviceGetAttribute(*mut c_int, c_int, c_int);
    cuDevicePrimaryCtxGetState(c_int, *mut c_uint, *mut c_int);
    cuDevicePrimaryCtxRetain(*mut CUcontext, c_int);
    cuDevicePrimaryCtxRelease_v2(c_int);
    cuCtxGetCurrent(*mut CUcontext);
    cuCtxGetDevice(*mut c_int);
    cuCtxGetId(CUcontext, *mut u64);
    cuCtxPushCurrent_v2(CUcontext);
    cuCtxPopCurrent_v2(*mut CUcontext);
    cuCtxSynchronize();
    cuStreamIsCapturing(CUstream, *mut c_int);
}}
