//! Finds the GPUs and gives each its backend.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Device, Inventory};
use crate::backend::{self, Backend};
use crate::config::Config;
use crate::cuda::{Driver, Gpu, Version};
use crate::cupti::Cupti;
use crate::error::{Code, Error, Result};

const OLDEST_CAPABILITY: Version = Version(7, 0);
/// CUDA 13 dropped the GPUs before this.
const OLDEST_IN_CUDA_13: Version = Version(7, 5);

/// CUPTI names a GPU's chip only to users who may count, but the others can still list events.
const CHIP_BY_CAPABILITY: [(Version, &str); 12] = [
    (Version(7, 0), "GV100"),
    (Version(7, 5), "TU102"),
    (Version(8, 0), "GA100"),
    (Version(8, 6), "GA102"),
    (Version(8, 7), "GA10B"),
    (Version(8, 9), "AD102"),
    (Version(9, 0), "GH100"),
    (Version(10, 0), "GB100"),
    (Version(10, 3), "GB110"),
    (Version(11, 0), "GB10B"),
    (Version(12, 0), "GB202"),
    (Version(12, 1), "GB20B"),
];

impl Inventory {
    /// For `chip` or else `CUPTIE_CHIP`, which need no GPU, or else for this machine's GPUs.
    pub fn discover(chip: Option<&str>) -> Result<Self> {
        match chip.or(Config::get()?.chip.as_deref()) {
            Some(chip) => Self::of_chip(&chip.to_ascii_uppercase()),
            None => Self::of_gpus(),
        }
    }

    fn of_chip(chip: &str) -> Result<Self> {
        if let Err(error) = Cupti::get()?.initialize_profiler() {
            log::debug!("listing goes on although {error}");
        }
        Ok(Self::new(vec![Device { gpu: None, backend: Ok(backend::for_chip(chip)?) }]))
    }

    fn of_gpus() -> Result<Self> {
        let gpus = &Driver::get()?.gpus;
        if gpus.iter().all(|gpu| gpu.capability < OLDEST_CAPABILITY) {
            return Err(too_old(0, &gpus[0]));
        }
        let cupti = Cupti::get()?;
        let may_count = match cupti.initialize_profiler() {
            Err(error) if error.code != Code::Permission => {
                return Err(Code::Unsupported.because(format!(
                    "the CUPTI at {} does not work with this driver: {error}. Use the CUPTI of a \
                     toolkit that the driver supports",
                    cupti.path.display()
                )));
            }
            initialized => initialized,
        };

        let mut by_chip = BTreeMap::<String, Result<Arc<dyn Backend>>>::new();
        let mut backend_of = |ordinal: usize, gpu: &Gpu| {
            if gpu.capability < OLDEST_CAPABILITY {
                return Err(too_old(ordinal, gpu));
            }
            if gpu.capability < OLDEST_IN_CUDA_13 && cupti.major_release() >= 13 {
                return Err(Code::Unsupported.because(format!(
                    "GPU {ordinal} ({}) is too old for CUDA 13. Use a CUPTI of CUDA 11 or 12",
                    gpu.name
                )));
            }
            let chip = match &may_count {
                Ok(()) => cupti.chip_of(ordinal),
                Err(refusal) => guess_chip(gpu).ok_or_else(|| refusal.clone()),
            };
            let backend = chip.and_then(|chip| {
                log::debug!("GPU {ordinal}: {}, chip {chip}", gpu.name);
                by_chip.entry(chip).or_insert_with_key(|chip| backend::for_chip(chip)).clone()
            });
            backend.map_err(|error| {
                Code::Unsupported
                    .because(format!("GPU {ordinal} ({}) cannot count: {error}", gpu.name))
            })
        };
        let devices: Vec<_> = (0..)
            .zip(gpus)
            .map(|(ordinal, gpu)| Device {
                gpu: Some(gpu.clone()),
                backend: backend_of(ordinal, gpu),
            })
            .collect();
        let reasons: Vec<_> =
            devices.iter().filter_map(|device| device.backend.as_ref().err()).collect();
        if reasons.len() == devices.len() {
            let reasons: Vec<_> = reasons.iter().map(|reason| reason.message.as_str()).collect();
            return Err(Code::Unsupported.because(reasons.join("; ")));
        }
        Ok(Self::new(devices))
    }
}

fn guess_chip(gpu: &Gpu) -> Option<String> {
    let known = CHIP_BY_CAPABILITY.iter().find(|(capability, _)| *capability == gpu.capability);
    known.map(|&(_, chip)| chip.to_owned())
}

fn too_old(ordinal: usize, gpu: &Gpu) -> Error {
    Code::Unsupported.because(format!(
        "GPU {ordinal} ({}) is too old: it has compute capability {}, and cuptie needs \
         {OLDEST_CAPABILITY}. Use a Volta or later GPU",
        gpu.name, gpu.capability
    ))
}
