//! CUPTI's PM sampling, of which we need only the counter data image.

use std::ffi::{c_char, c_void};

use crate::constants::CUptiResult;

params! {
    CUpti_PmSampling_Enable_Params { deviceIndex: usize, pPmSamplingObject: *mut c_void }
    CUpti_PmSampling_Disable_Params { pPmSamplingObject: *mut c_void }
    CUpti_PmSampling_GetCounterDataSize_Params {
        pPmSamplingObject: *mut c_void,
        pMetricNames: *const *const c_char,
        numMetrics: usize,
        maxSamples: u32,
        counterDataSize: usize,
    }
    CUpti_PmSampling_CounterDataImage_Initialize_Params {
        pPmSamplingObject: *mut c_void,
        counterDataSize: usize,
        pCounterData: *mut u8,
    }
}

functions! { Api -> CUptiResult {
    cuptiPmSamplingEnable(*mut CUpti_PmSampling_Enable_Params);
    cuptiPmSamplingDisable(*mut CUpti_PmSampling_Disable_Params);
    cuptiPmSamplingGetCounterDataSize(*mut CUpti_PmSampling_GetCounterDataSize_Params);
    cuptiPmSamplingCounterDataImageInitialize(*mut CUpti_PmSampling_CounterDataImage_Initialize_Params);
}}
