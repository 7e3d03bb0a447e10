//! What to do about the errors that users meet.

use super::{CUptiResult, CUresult, cudaError};

impl CUptiResult {
    /// Whether the GPU's model or configuration allows no counting, whatever the process does.
    pub(crate) fn rules_out_the_gpu(self) -> bool {
        matches!(
            self,
            Self::CUPTI_ERROR_VIRTUALIZED_DEVICE_NOT_SUPPORTED
                | Self::CUPTI_ERROR_CONFIDENTIAL_COMPUTING_NOT_SUPPORTED
                | Self::CUPTI_ERROR_CMP_DEVICE_NOT_SUPPORTED
                | Self::CUPTI_ERROR_MIG_DEVICE_NOT_SUPPORTED
                | Self::CUPTI_ERROR_SLI_DEVICE_NOT_SUPPORTED
                | Self::CUPTI_ERROR_WSL_DEVICE_NOT_SUPPORTED
        )
    }

    /// The usual cause and its remedy, for an error that users can do something about.
    pub fn advice(self) -> Option<&'static str> {
        Some(match self {
            Self::CUPTI_ERROR_HARDWARE_BUSY => {
                "the GPU's counters are in use by another process, such as a profiler, another \
                 rank or DCGM monitoring. End it, or pause DCGM with `dcgmi profile --pause`, and \
                 start again. Ranks that share a GPU can all start if each event has :scope=gpu"
            }
            Self::CUPTI_ERROR_INSUFFICIENT_PRIVILEGES => {
                "the driver lets only administrators use the GPU's counters. Ask for the nvidia \
                 module option NVreg_RestrictProfilingToAdminUsers=0, or run with CAP_SYS_ADMIN"
            }
            Self::CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES => {
                "this virtual GPU may not use the counters. Ask for profiling to be enabled for \
                 it on the host"
            }
            Self::CUPTI_ERROR_VIRTUALIZED_DEVICE_NOT_SUPPORTED => {
                "CUPTI cannot count on this virtual GPU. Ask for a GPU that is passed through \
                 whole, or for a vGPU with profiling enabled"
            }
            Self::CUPTI_ERROR_CONFIDENTIAL_COMPUTING_NOT_SUPPORTED => {
                "the GPU is in confidential computing mode, which allows no counting or tracing. \
                 Measure on a GPU that has this mode off"
            }
            Self::CUPTI_ERROR_CMP_DEVICE_NOT_SUPPORTED => {
                "CUPTI does not serve crypto mining processors (CMP). Choose another GPU with \
                 CUDA_VISIBLE_DEVICES"
            }
            Self::CUPTI_ERROR_MIG_DEVICE_NOT_SUPPORTED => {
                "this way of counting does not work on a MIG instance. Unset CUPTIE_BACKEND and \
                 count with `cuptie stat` or PAPI, or use a GPU that has MIG mode off"
            }
            Self::CUPTI_ERROR_SLI_DEVICE_NOT_SUPPORTED => {
                "CUPTI cannot count on GPUs that are joined by SLI. Turn SLI off"
            }
            Self::CUPTI_ERROR_WSL_DEVICE_NOT_SUPPORTED => {
                "CUPTI cannot count under this WSL. It needs WSL 2 on Windows 11, a driver from \
                 525 on and CUPTI 12 or later"
            }
            Self::CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED => {
                "another tool in this process has CUPTI's only subscriber slot. Run one tracer at \
                 a time; CUPTIE_CALLBACKS=off keeps cuptie from taking the slot"
            }
            Self::CUPTI_ERROR_NOT_INITIALIZED => {
                "CUPTI could not attach to the driver. Check that the driver works and is of \
                 CUPTI's major release or a later one"
            }
            Self::CUPTI_ERROR_OLD_PROFILER_API_INITIALIZED => {
                "CUPTI does not let this process use both the Event API and the newer ones. Give \
                 it GPUs of one generation with CUDA_VISIBLE_DEVICES, and run no other profiler"
            }
            Self::CUPTI_ERROR_LEGACY_PROFILER_NOT_SUPPORTED => {
                "the Event API serves only compute capability 7.0 and below, and only before \
                 CUDA 13 and driver 580. Use Nsight Compute's metric names, which `cuptie list` shows"
            }
            _ => return None,
        })
    }
}

impl CUresult {
    /// The usual cause and its remedy, for an error that users can do something about.
    pub fn advice(self) -> Option<&'static str> {
        Some(match self {
            Self::CUDA_ERROR_NO_DEVICE => {
                "the NVIDIA driver sees no GPU. Check CUDA_VISIBLE_DEVICES and the job's GPU \
                 allocation, or set CUPTIE_CHIP=GH100 (or another chip) to list and plan events \
                 without one"
            }
            Self::CUDA_ERROR_STUB_LIBRARY => {
                "the libcuda that was loaded is the toolkit's stub. Take its stubs folder off \
                 LD_LIBRARY_PATH"
            }
            Self::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH => {
                "libcuda and the kernel module are of different driver releases. Reboot after a \
                 driver update, and check for an old libcuda on LD_LIBRARY_PATH"
            }
            Self::CUDA_ERROR_ILLEGAL_ADDRESS => {
                "a kernel of the program used a bad address, which ends its context. Find it with \
                 compute-sanitizer"
            }
            _ => return None,
        })
    }
}

impl cudaError {
    /// The usual cause and its remedy, for an error that users can do something about.
    pub fn advice(self) -> Option<&'static str> {
        match self {
            Self::cudaErrorInsufficientDriver => Some(
                "the driver is missing, or older than the CUDA runtime. Update it, or build with \
                 an older toolkit",
            ),
            // The runtime and the driver give their common errors the same numbers.
            _ => CUresult(self.0).advice(),
        }
    }
}
