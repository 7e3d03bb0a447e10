//! The counter data combiner of `libnvperf_host`.

use std::ffi::{c_char, c_void};

pub type NVPA_Status = u32;

params! {
    NVPW_InitializeHost_Params {}
    NVPW_CounterDataCombiner_Create_Params {
        pCounterDataDst: *mut u8,
        pCounterDataCombiner: *mut c_void,
    }
    NVPW_CounterDataCombiner_Destroy_Params { pCounterDataCombiner: *mut c_void }
    NVPW_CounterDataCombiner_CreateRange_Params {
        pCounterDataCombiner: *mut c_void,
        numDescriptions: usize,
        ppDescriptions: *const *const c_char,
        rangeIndexDst: usize,
    }
    NVPW_CounterDataCombiner_SumIntoRange_Params {
        pCounterDataCombiner: *mut c_void,
        rangeIndexDst: usize,
        pCounterDataSrc: *const u8,
        rangeIndexSrc: usize,
    }
}

functions! { Api -> NVPA_Status {
    NVPW_InitializeHost(*mut NVPW_InitializeHost_Params);
    NVPW_CounterDataCombiner_Create(*mut NVPW_CounterDataCombiner_Create_Params);
    NVPW_CounterDataCombiner_Destroy(*mut NVPW_CounterDataCombiner_Destroy_Params);
    NVPW_CounterDataCombiner_CreateRange(*mut NVPW_CounterDataCombiner_CreateRange_Params);
    NVPW_CounterDataCombiner_SumIntoRange(*mut NVPW_CounterDataCombiner_SumIntoRange_Params);
}}
