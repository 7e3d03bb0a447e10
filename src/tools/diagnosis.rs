//! The checks of `cuptie doctor`.

use crate::config::{Callbacks, Config, Switch};
use crate::constants::{CUdevice_attribute as Attribute, CUptiResult};
use crate::counting::backend::mps;
use crate::counting::runtime::Runtime;
use crate::error::{Error, ErrorKind, Result};
use crate::events::catalog::check_one_pass;
use crate::events::event::Event;
use crate::events::name::Scope;
use crate::nvidia::cuda::{Driver, PrimaryHold};
use crate::nvidia::cupti::Cupti;
use crate::nvidia::cupti::callbacks::can_skip_idle_reads;
use crate::nvidia::nvml::EnergyMeter;

/// Every chip has one of these, and they count without a kernel.
const TRIAL_METRICS: [&str; 2] = ["sm__cycles_elapsed.max", "elapsed_cycles_sm"];

const UNDER_MPS: &str = "is in use, and the counters cannot tell its clients apart. Beside another \
                         client,\nevents need :scope=gpu, and `cuptie stat` gives the whole GPU's total";

const WITHOUT_PERMISSION: &str = "\
NVIDIA's driver keeps them for administrators (ERR_NVGPUCTRPERM). To let users count, please put
    options nvidia NVreg_RestrictProfilingToAdminUsers=0
into a file in /etc/modprobe.d, rebuild the initramfs, and reload the driver or reboot.
Counters can show other jobs' activity, so nodes that run one job at a time would be enough.
NVIDIA's instructions are at https://developer.nvidia.com/ERR_NVGPUCTRPERM";
const ON_A_VIRTUAL_GPU: &str = "\
This is a virtual GPU that may not use them. Please enable profiling for it on its host.";
const BESIDE_A_MONITOR: &str = "\
Another process holds them, and they serve one at a time. If that is DCGM, please run
    dcgmi profile --pause
before jobs that ask for the counters, and `dcgmi profile --resume` after them.";

pub struct Finding {
    pub subject: String,
    /// What was found, or what is wrong and how to fix it.
    pub outcome: Result<String>,
}

#[derive(Default)]
pub struct Diagnosis {
    pub findings: Vec<Finding>,
    /// At least one GPU counted.
    pub can_count: bool,
    /// What to send to an administrator, if only one can help.
    pub request: Option<String>,
    /// `stat` has no times either, as CUPTI refuses the GPU altogether.
    pub lacks_times: bool,
}

impl Diagnosis {
    fn note(&mut self, subject: &str, outcome: Result<String>) {
        // A step repeats the error of a step that it depends on, so show each error once.
        let message =
            |outcome: &Result<String>| outcome.as_ref().err().map(|error| error.message.clone());
        let is_known = outcome.is_err()
            && self.findings.iter().any(|known| message(&known.outcome) == message(&outcome));
        if !is_known {
            self.findings.push(Finding { subject: subject.to_owned(), outcome });
        }
    }
}

/// Briefly counts on each GPU, and says how fast `events` would be read there.
pub fn diagnose(events: &[&str]) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    if let Err(error) = Config::get() {
        diagnosis.note("environment", Err(error));
    }
    let driver = Driver::get().map(|driver| format!("supports CUDA {}", driver.version));
    diagnosis.note("driver", driver);
    for device in 0..Driver::get().map_or(0, |driver| driver.gpus.len()) {
        diagnosis.note(&format!("GPU {device}"), attributes(device));
        diagnosis.note(&format!("energy of GPU {device}"), Ok(energy(device)));
    }
    let cupti = Cupti::get()
        .map(|cupti| format!("{}, API version {}", cupti.path.display(), cupti.api_version));
    diagnosis.note("CUPTI", cupti);
    if let Some(failure) = Cupti::get().ok().and_then(Cupti::nvperf_failure) {
        diagnosis.note("libnvperf_host", Err(failure.clone()));
    }

    let runtime = Runtime::init();
    let listing = runtime
        .clone()
        .map(|runtime| format!("{} base metrics", runtime.inventory.base_names().len()));
    diagnosis.note("events", listing);
    if let Ok(runtime) = runtime {
        for device in 0..runtime.inventory.devices.len() {
            let outcome = try_counting(runtime, device);
            let counts = outcome.is_ok();
            diagnosis.can_count |= counts;
            let subject = format!("counting on GPU {device}");
            diagnosis.findings.push(Finding { subject, outcome });
            if mps::is_used(device) {
                diagnosis.note(&format!("MPS on GPU {device}"), Ok(UNDER_MPS.to_owned()));
            }
            if counts {
                diagnosis.note(&format!("reads on GPU {device}"), reads(runtime, device, events));
            }
        }
        if diagnosis.can_count {
            diagnosis.note("idle reads", idle_reads());
        }
        Runtime::shutdown();
    }
    let mut errors = diagnosis.findings.iter().filter_map(|finding| finding.outcome.as_ref().err());
    let remedy = errors.find_map(remedy_for);
    Diagnosis {
        request: remedy.map(request),
        lacks_times: remedy == Some(ON_A_VIRTUAL_GPU),
        ..diagnosis
    }
}

fn remedy_for(obstacle: &Error) -> Option<&'static str> {
    Some(match obstacle.kind {
        _ if obstacle.is(CUptiResult::CUPTI_ERROR_INSUFFICIENT_PRIVILEGES) => WITHOUT_PERMISSION,
        ErrorKind::PermissionDenied => ON_A_VIRTUAL_GPU,
        ErrorKind::CountersBusy => BESIDE_A_MONITOR,
        _ => return None,
    })
}

fn request(remedy: &str) -> String {
    let host = crate::os::host::name();
    format!(
        "I would like to read the GPUs' performance counters on {host}, to profile my programs.\n{remedy}"
    )
}

/// Says whether a read after GPU work is the sampler's, as the GPU is used now.
fn reads(runtime: &Runtime, device: usize, names: &[&str]) -> Result<String> {
    let inventory = &runtime.inventory;
    let events = names.iter().map(|name| inventory.find(name)).collect::<Result<Vec<_>>>()?;
    inventory.check_scopes(events.iter())?;
    let mut metrics = Vec::from_iter(events.iter().map(Event::metric));
    let needs_solitude = events.iter().all(|event| event.scope != Scope::Gpu);
    let backend = inventory.backend(device)?;
    let subject = if names.is_empty() {
        metrics.push(TRIAL_METRICS[0].to_owned());
        "for events that fit the sampler.\n`cuptie doctor -e EVENTS` checks a list"
    } else {
        check_one_pass(backend.catalog(), &metrics)?;
        "for these events"
    };
    Ok(match backend.check_fast_reads(&metrics, Some(device).filter(|_| needs_solitude)) {
        Ok(()) => format!("fast, under a millisecond after GPU work, {subject}"),
        Err(cause) => format!("slow, some milliseconds after GPU work, as {cause}"),
    })
}

/// Says whether reads after no GPU work skip the hardware. Most of TAU's and Caliper's are such.
fn idle_reads() -> Result<String> {
    const COST: &str = "Each read then costs as much as one after GPU work";
    let config = Config::get()?;
    Ok(if config.callbacks == Callbacks::Off || config.skip_idle_reads == Switch::Off {
        format!("go to the hardware, as CUPTIE_CALLBACKS or CUPTIE_SKIP_IDLE_READS is off.\n{COST}")
    } else if can_skip_idle_reads() {
        format!("skip the hardware, unless a tracer has CUPTI's subscriber slot.\n{COST}")
    } else {
        let driver = Driver::get()?.version;
        format!(
            "go to the hardware, as this CUPTI cannot report the driver's newest calls.\n{COST}.\n\
             Use CUPTI {driver}, or set CUPTIE_SKIP_IDLE_READS=on if the program was built for a \
             CUDA no newer than this CUPTI"
        )
    })
}

/// Counting works without a meter, so its absence is no failure.
fn energy(device: usize) -> String {
    match EnergyMeter::of(device).and_then(|meter| meter.joules()) {
        Ok(_) => "is metered by NVML, for the totals of `cuptie stat`".into(),
        Err(cause) => format!("is not metered, as {cause}"),
    }
}

fn attributes(device: usize) -> Result<String> {
    let driver = Driver::get()?;
    let (gpu, attribute) = (&driver.gpus[device], |which| driver.attribute(device, which));
    Ok(format!(
        "{}, compute capability {}\n\
         {} SMs at {} MHz, {} threads each, {} KiB of L2 cache\n\
         {} MiB of memory at {} MHz, on a {}-bit bus",
        gpu.name,
        gpu.capability,
        attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        attribute(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)? / 1000,
        attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
        attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? >> 10,
        driver.memory_bytes(device)? >> 20,
        attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)? / 1000,
        attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?,
    ))
}

fn try_counting(runtime: &'static Runtime, device: usize) -> Result<String> {
    let backend = runtime.inventory.backend(device)?;
    let mut trials = TRIAL_METRICS.iter().map(|metric| format!("{metric}:device={device}"));
    let trial = trials.find(|name| runtime.inventory.resolve(name).is_ok()).ok_or_else(|| {
        ErrorKind::UnknownEvent.because(format!("it has neither {}", TRIAL_METRICS.join(" nor ")))
    })?;
    let trial = if mps::is_used(device) { trial + ":scope=gpu" } else { trial };
    // A GPU that cannot have a context cannot count either.
    let _context = PrimaryHold::take(device)?;
    let mut set = runtime.exact_set(&[&trial], None)?;
    set.start()?;
    set.read()?;
    Ok(format!("{} counts with the {} backend", backend.catalog().chip.name, backend.api().name()))
}
