//! The sampler beneath PM sampling, in `libnvperf_host`.
//!
//! The Nsight Perf SDK documents the `NVPW_GPU_` calls. CUPTI's headers declare only the others.

use std::ffi::{c_int, c_void};

use super::nvperf::NVPA_Status;

pub(crate) const TRIGGER_SOURCE_CPU_SYSCALL: u32 = 1;
/// Lower reasons are that the bytes, the image's room or the records have run out.
pub(crate) const DECODE_STOP_REASON_UNEXPECTED_RECORD: u32 = 5;

constants! {
    NVPA_STATUS_RESOURCE_UNAVAILABLE = 20;
}

pub mod records {
    structs! {
        NVPW_PciBusId { domain: u32, bus: u16, device: u16 }
    }
}
pub use records::NVPW_PciBusId;

params! {
    NVPW_GetDeviceCount_Params { numDevices: usize }
    NVPW_Device_GetPciBusIds_Params { pBusIds: *mut NVPW_PciBusId, numDevices: usize }
    NVPW_PeriodicSampler_CounterData_GetInfo_Params {
        pCounterDataImage: *const u8,
        counterDataImageSize: usize,
        numTotalRanges: usize,
        numPopulatedRanges: usize,
        numCompletedRanges: usize,
    }
    NVPW_GPU_PeriodicSampler_BeginSession_V2_Params {
        deviceIndex: usize,
        maxNumUndecodedSamplingRanges: usize,
        pTriggerSources: *const u32,
        numTriggerSources: usize,
        samplingInterval: u64,
        recordBufferSize: usize,
        recordBufferAppendMode: c_int,
    }
    NVPW_GPU_PeriodicSampler_SetConfig_Params {
        deviceIndex: usize,
        pConfig: *const u8,
        configSize: usize,
        passIndex: usize,
    }
    NVPW_GPU_PeriodicSampler_Device_Params { deviceIndex: usize }
    NVPW_GPU_PeriodicSampler_DecodeCounters_V3_Params {
        deviceIndex: usize,
        pCounterDataImage: *mut u8,
        counterDataImageSize: usize,
        numBytesToRead: usize,
        readStartpointTimestamp: u64,
        readEndpointTimestamp: u64,
        decodeStopReason: u32,
        numSamplesMerged: usize,
        numBytesConsumed: usize,
    }
    NVPW_GPU_PeriodicSampler_AcknowledgeRecordBuffer_Params { deviceIndex: usize, numBytes: usize }
    NVPW_GPU_PeriodicSampler_GetRecordBufferStatus_V2_Params {
        deviceIndex: usize,
        queryNumUnreadBytes: u8,
        queryOverflow: u8,
        queryWriteOffset: u8,
        queryReadOffset: u8,
        totalSize: usize,
        numUnreadBytes: usize,
        overflow: u8,
        writeOffset: usize,
        readOffset: usize,
    }
}

functions! { Api -> NVPA_Status {
    NVPW_GetDeviceCount(*mut NVPW_GetDeviceCount_Params);
    NVPW_Device_GetPciBusIds(*mut NVPW_Device_GetPciBusIds_Params);
    NVPW_PeriodicSampler_CounterData_GetInfo(*mut NVPW_PeriodicSampler_CounterData_GetInfo_Params);
    NVPW_GPU_PeriodicSampler_BeginSession_V2(*mut NVPW_GPU_PeriodicSampler_BeginSession_V2_Params);
    NVPW_GPU_PeriodicSampler_EndSession(*mut NVPW_GPU_PeriodicSampler_Device_Params);
    NVPW_GPU_PeriodicSampler_SetConfig(*mut NVPW_GPU_PeriodicSampler_SetConfig_Params);
    NVPW_GPU_PeriodicSampler_StartSampling(*mut NVPW_GPU_PeriodicSampler_Device_Params);
    NVPW_GPU_PeriodicSampler_StopSampling(*mut NVPW_GPU_PeriodicSampler_Device_Params);
    NVPW_GPU_PeriodicSampler_CpuTrigger(*mut NVPW_GPU_PeriodicSampler_Device_Params);
    NVPW_GPU_PeriodicSampler_DecodeCounters_V3(*mut NVPW_GPU_PeriodicSampler_DecodeCounters_V3_Params);
    NVPW_GPU_PeriodicSampler_AcknowledgeRecordBuffer(
        *mut NVPW_GPU_PeriodicSampler_AcknowledgeRecordBuffer_Params
    );
    NVPW_GPU_PeriodicSampler_GetRecordBufferStatus_V2(
        *mut NVPW_GPU_PeriodicSampler_GetRecordBufferStatus_V2_Params
    );
}}
