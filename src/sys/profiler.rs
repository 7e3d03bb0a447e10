//! What all of CUPTI's counter interfaces share.

use std::ffi::{c_char, c_int};

constants! {
    CUPTI_ERROR_INVALID_PARAMETER = 1;
    CUPTI_ERROR_OUT_OF_MEMORY = 8;
    CUPTI_ERROR_HARDWARE_BUSY = 26;
    CUPTI_ERROR_NOT_SUPPORTED = 27;
    CUPTI_ERROR_INSUFFICIENT_PRIVILEGES = 35;
    CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES = 40;
}

params! {
    CUpti_Profiler_Initialize_Params {}
    CUpti_Device_GetChipName_Params { deviceIndex: usize, pChipName: *const c_char }
}

functions! { Api {
    cuptiGetVersion(*mut u32);
    cuptiGetResultString(c_int, *mut *const c_char);
    cuptiProfilerInitialize(*mut CUpti_Profiler_Initialize_Params);
    cuptiDeviceGetChipName(*mut CUpti_Device_GetChipName_Params);
}}
