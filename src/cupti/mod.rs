//! Safe wrappers of CUPTI and `libnvperf_host`.

pub mod callbacks;
pub mod host;
mod image;
pub mod range;
pub mod sampling;
pub mod totals;

use std::ffi::{CString, c_char};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

pub use image::Image;

use crate::config::Config;
use crate::cuda::Driver;
use crate::error::{Code, Result};
use crate::loader::{self, HOW_TO_CHOOSE_CUPTI};
use crate::os::{images, memory};
use crate::sys::profiler::*;
use crate::sys::{self, call};

/// First exported by CUPTI 13.2. From that release on, every call fails unless a driver works,
/// and in 13.2 by overflowing the stack, so it cannot even be asked for its version.
const NEEDS_DRIVER_MARK: &[u8] = b"cuptiGetEnabledCallbacks";

pub struct Cupti {
    pub path: PathBuf,
    /// What `cuptiGetVersion` reports.
    pub api_version: u32,
    profiler: sys::profiler::Api,
    host: sys::host::Api,
    range: sys::range::Api,
    sampling: sys::sampling::Api,
    callbacks: sys::callbacks::Api,
    nvperf: sys::nvperf::Api,
    is_profiler_ready: AtomicBool,
    code: Vec<Range<usize>>,
}

impl Cupti {
    /// Loads CUPTI on first use.
    pub fn get() -> Result<&'static Self> {
        static CUPTI: LazyLock<Result<Cupti>> = LazyLock::new(Cupti::load);
        CUPTI.as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self> {
        let driver = Driver::get().ok().map(|driver| driver.version);
        let (library, path) = loader::cupti(Config::get()?, driver.map(|version| version.0))?;
        let unusable = |why: &str| {
            let path = path.display();
            Code::Unsupported.because(format!("the CUPTI at {path} {why}; {HOW_TO_CHOOSE_CUPTI}"))
        };
        let newer_than_driver = |driver| {
            unusable(&format!(
                "is newer than the driver, which supports CUDA {driver}. Update the driver, or \
                 use a CUPTI of the driver's major release"
            ))
        };

        // SAFETY: this is CUPTI, the loader pins it, and the mark is never called.
        let (profiler, host, range, sampling, callbacks, needs_driver) = unsafe {
            (
                sys::profiler::Api::resolve(&library),
                sys::host::Api::resolve(&library),
                sys::range::Api::resolve(&library),
                sys::sampling::Api::resolve(&library),
                sys::callbacks::Api::resolve(&library),
                library.get::<*const ()>(NEEDS_DRIVER_MARK).is_ok(),
            )
        };
        if !range.cuptiRangeProfilerEnable.exists() {
            return Err(unusable(
                "is too old: the Range Profiler needs CUPTI 12.6.80 (CUDA 12.6 Update 2) or later",
            ));
        }
        match driver {
            None if needs_driver => {
                return Err(unusable(
                    "is release 13.2 or later, which works only with a driver and a GPU. To list \
                     and plan without them, use 12.6.80 to 13.1",
                ));
            }
            Some(driver) if needs_driver && driver.0 < 13 => return Err(newer_than_driver(driver)),
            _ => {}
        }

        // SAFETY: this is libnvperf_host, and the loader pins it.
        let nvperf = unsafe { sys::nvperf::Api::resolve(&loader::nvperf(&path)?) };
        let mut api_version = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(profiler, cuptiGetVersion(&mut api_version)) }?;
        // Releases before 13 number their API 1, 2, 3 and so on; later ones write 130000.
        let major = (api_version / 10_000).max(12);
        if let Some(driver) = driver.filter(|driver| driver.0 < major) {
            return Err(newer_than_driver(driver));
        }
        totals::initialize(&nvperf)?;
        let is_profiler_ready = AtomicBool::new(false);
        let code = images::find(loader::CUPTI).map(|image| image.code).unwrap_or_default();
        Ok(Self {
            path,
            api_version,
            profiler,
            host,
            range,
            sampling,
            callbacks,
            nvperf,
            is_profiler_ready,
            code,
        })
    }

    /// Must be tried before any host call, which works afterwards even if this fails.
    pub fn initialize_profiler(&self) -> Result<()> {
        if !self.is_profiler_ready.load(Ordering::SeqCst) {
            // SAFETY: the parameters hold no pointers.
            unsafe { self.profiler.cuptiProfilerInitialize.run(Default::default()) }?;
            self.is_profiler_ready.store(true, Ordering::SeqCst);
        }
        Ok(())
    }

    /// For a forked child that is exiting. Once the parent has counted, CUPTI's exit handler
    /// touches GPU memory that a child does not inherit, and crashes. Handlers cannot be
    /// unregistered, and ending the child at once would skip the program's own.
    pub fn disarm_exit_handlers(&self) {
        for segment in &self.code {
            // SAFETY: CUPTI is of no use in a child, and this process is ending.
            unsafe { memory::blank_code(segment.clone()) };
        }
    }

    pub fn chip_of(&self, device: usize) -> Result<String> {
        let params = CUpti_Device_GetChipName_Params { deviceIndex: device, ..Default::default() };
        // SAFETY: the parameters hold no pointers, and the name is a static string.
        unsafe {
            let params = self.profiler.cuptiDeviceGetChipName.run(params)?;
            Ok(sys::text(params.pChipName))
        }
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Code::Invalid.because(format!("{text:?} holds a NUL byte")))
}

/// Metric names as the array of C strings that CUPTI takes.
struct Names {
    _strings: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl Names {
    fn new(names: &[String]) -> Result<Self> {
        let strings = names.iter().map(|name| c_string(name)).collect::<Result<Vec<_>>>()?;
        let pointers = strings.iter().map(|string| string.as_ptr()).collect();
        Ok(Self { _strings: strings, pointers })
    }
}
