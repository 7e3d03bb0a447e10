//! The CUDA driver and its GPUs.

/// Calls a driver function. The enclosing `unsafe` block says why its arguments are valid.
macro_rules! call {
    ($driver:expr, $function:ident($($argument:expr),*)) => {
        $driver.api.$function.call(|function| function($($argument),*), |status| $driver.name_of(status))
    };
}

mod context;

use std::ffi::{CStr, c_char, c_int};
use std::fmt;
use std::sync::LazyLock;

pub use context::{Context, Current, PrimaryHold, capture_in_progress};

use crate::error::{Code, Error, Result};
use crate::loader;
use crate::sys::cuda as sys;

/// A `major.minor` number: a CUDA release or a compute capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.0, self.1)
    }
}

#[derive(Clone, Debug)]
pub struct Gpu {
    pub name: String,
    pub capability: Version,
}

pub struct Driver {
    api: sys::Api,
    /// The newest CUDA release that it supports.
    pub version: Version,
    /// The visible GPUs, by CUDA's ordinal.
    pub gpus: Vec<Gpu>,
}

impl Driver {
    /// Loads and initialises the driver on first use, which creates no context.
    pub fn get() -> Result<&'static Self> {
        static DRIVER: LazyLock<Result<Driver>> = LazyLock::new(Driver::load);
        DRIVER.as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self> {
        let library = loader::driver()?;
        // SAFETY: this is the driver, and the loader pins it.
        let api = unsafe { sys::Api::resolve(&library) };
        let mut driver = Self { api, version: Version(0, 0), gpus: Vec::new() };
        let (mut version, mut count) = (0, 0);
        // SAFETY: the pointers are to live integers.
        unsafe {
            call!(driver, cuInit(0)).map_err(explain_init_failure)?;
            call!(driver, cuDriverGetVersion(&mut version))?;
            call!(driver, cuDeviceGetCount(&mut count))?;
        }
        if count == 0 {
            return Err(no_gpu());
        }
        driver.version = Version(version as u32 / 1000, version as u32 % 1000 / 10);
        driver.gpus = (0..count).map(|device| driver.gpu(device)).collect::<Result<_>>()?;
        log::debug!("driver: supports CUDA {}, sees {count} GPUs", driver.version);
        Ok(driver)
    }

    fn gpu(&self, device: c_int) -> Result<Gpu> {
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the pointer is to a live integer.
            unsafe { call!(self, cuDeviceGetAttribute(&mut value, attribute, device)) }?;
            Ok(value as u32)
        };
        let mut name: [c_char; 256] = [0; _];
        // SAFETY: the driver gets one byte less than the buffer has, so it stays terminated.
        let name = unsafe {
            call!(self, cuDeviceGetName(name.as_mut_ptr(), 255, device))?;
            CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned()
        };
        let capability = Version(
            attribute(sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        );
        Ok(Gpu { name, capability })
    }

    fn name_of(&self, status: c_int) -> String {
        self.api.cuGetErrorName.name_of(status)
    }
}

fn no_gpu() -> Error {
    Code::Unsupported.because(
        "the NVIDIA driver sees no GPU. Check CUDA_VISIBLE_DEVICES and the job's GPU allocation, \
         or set CUPTIE_CHIP=GH100 (or another chip) to list and plan events without one",
    )
}

fn explain_init_failure(error: Error) -> Error {
    let remedy = match error.status {
        Some(sys::CUDA_ERROR_NO_DEVICE) => return no_gpu(),
        Some(sys::CUDA_ERROR_STUB_LIBRARY) => "Take the toolkit's stubs folder off LD_LIBRARY_PATH",
        _ => "Check that nvidia-smi works",
    };
    Code::Unsupported.because(format!("the NVIDIA driver does not work: {error}. {remedy}"))
}
