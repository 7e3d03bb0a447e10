//! Finds out how far counting gets on this machine.

use crate::config::Config;
use crate::cuda::Driver;
use crate::cupti::Cupti;
use crate::error::Result;
use crate::runtime::Runtime;

/// Every chip has it, and it counts without a kernel.
const TRIAL_METRIC: &str = "sm__cycles_elapsed.max";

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
}

impl Diagnosis {
    fn note(&mut self, subject: &str, outcome: Result<String>) {
        // Each step fails with the error of the step that it needs.
        let message =
            |outcome: &Result<String>| outcome.as_ref().err().map(|error| error.message.clone());
        let is_known = outcome.is_err()
            && self.findings.iter().any(|known| message(&known.outcome) == message(&outcome));
        if !is_known {
            self.findings.push(Finding { subject: subject.to_owned(), outcome });
        }
    }
}

/// Briefly counts on each GPU.
pub fn diagnose() -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    if let Err(error) = Config::get() {
        diagnosis.note("environment", Err(error));
    }
    let driver = Driver::get().map(|driver| format!("supports CUDA {}", driver.version));
    diagnosis.note("driver", driver);
    let cupti = Cupti::get()
        .map(|cupti| format!("{}, API version {}", cupti.path.display(), cupti.api_version));
    diagnosis.note("CUPTI", cupti);

    let runtime = Runtime::init().and_then(|()| Runtime::get());
    let listing = runtime
        .clone()
        .map(|runtime| format!("{} base metrics", runtime.inventory.base_names().len()));
    diagnosis.note("events", listing);
    if let Ok(runtime) = runtime {
        for device in 0..runtime.inventory.devices.len() {
            let outcome = try_counting(runtime, device);
            diagnosis.can_count |= outcome.is_ok();
            diagnosis.findings.push(Finding { subject: format!("GPU {device}"), outcome });
        }
        Runtime::shutdown();
    }
    diagnosis
}

fn try_counting(runtime: &'static Runtime, device: usize) -> Result<String> {
    let backend = runtime.inventory.backend(device)?;
    let handle = runtime.create_control(&[&format!("{TRIAL_METRIC}:device={device}")], None)?;
    let counted =
        runtime.registry.with(handle, |control| control.start().and_then(|()| control.read()));
    runtime.registry.destroy(handle)?;
    counted?;
    let gpu = &Driver::get()?.gpus[device];
    Ok(format!(
        "{}, chip {}, compute capability {}, counts with the {} backend",
        gpu.name,
        backend.catalog().chip.name,
        gpu.capability,
        backend.name()
    ))
}
