//! The PM sampler of one GPU.

use std::ffi::c_void;
use std::ops::Range;
use std::time::Duration;

use super::host;
use super::image::Counters;
use super::metrics::Chip;
use super::{Cupti, Image, Names};
use crate::constants::CUptiResult;
use crate::error::{Error, ErrorKind, Result};
use crate::nvidia::sys::sampling::*;
use crate::nvidia::sys::{call, release};

#[derive(Clone, Copy)]
pub enum Trigger {
    Time(Duration),
    Cycles(u64),
}

/// A counter data image for decoded samples.
pub struct Samples {
    image: Image,
    capacity: usize,
    count: usize,
}

impl Samples {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn get(&self, index: usize) -> Counters<'_> {
        assert!(index < self.count, "sample {index} has not been decoded");
        Counters { image: &self.image, index }
    }
}

/// A reused image, whose clearing costs in proportion to the samples that it held.
pub struct ReusedSamples {
    pub samples: Samples,
    blank: Image,
    /// Whether decoding changes only the image's front, as in the CUPTI releases that we know.
    fills_in_order: Option<bool>,
}

impl ReusedSamples {
    pub fn new(samples: Samples) -> Self {
        Self { blank: samples.image.clone(), samples, fills_in_order: None }
    }

    pub fn clear(&mut self) {
        let Samples { image, capacity, count } = &mut self.samples;
        // One more for the header, and one for a sample that was only begun.
        image.restore_front(&self.blank, image.size() / *capacity * (*count + 2));
        if *count > 0 && self.fills_in_order.is_none() {
            self.fills_in_order = Some(*image == self.blank);
        }
        if self.fills_in_order != Some(true) {
            image.restore(&self.blank);
        }
        *count = 0;
    }
}

/// Owns the GPU's counters until it is dropped. It needs no context, and survives a reset.
pub struct Sampler {
    api: &'static Api,
    object: *mut c_void,
    metrics: Vec<String>,
    /// CUPTI keeps a pointer to it.
    configuration: Image,
    is_started: bool,
}

// SAFETY: the object may be used from any thread, and `Sampler` is not `Sync`.
unsafe impl Send for Sampler {}

impl Sampler {
    /// `buffer_bytes` of host memory hold the samples until they are decoded.
    pub fn enable(
        device: usize,
        chip: &Chip,
        metrics: &[String],
        trigger: Trigger,
        buffer_bytes: usize,
    ) -> Result<Self> {
        let cupti = Cupti::get()?;
        cupti.initialize_profiler()?;
        let (api, configuration) = (&cupti.sampling, host::configuration(chip, &[metrics])?);
        // SAFETY: no pointers go in.
        let object =
            unsafe { call!(api, cuptiPmSamplingEnable { deviceIndex: device }) }?.pPmSamplingObject;
        let sampler =
            Self { api, object, metrics: metrics.to_vec(), configuration, is_started: false };
        let (mode, interval) = match trigger {
            Trigger::Time(time) => {
                (CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL, time.as_nanos() as u64)
            }
            Trigger::Cycles(cycles) => (CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL, cycles),
        };
        // SAFETY: the configuration lives as long as the object.
        unsafe {
            call!(
                api,
                cuptiPmSamplingSetConfig {
                    pPmSamplingObject: sampler.object,
                    configSize: sampler.configuration.size(),
                    pConfig: sampler.configuration.as_ptr(),
                    hardwareBufferSize: buffer_bytes,
                    samplingInterval: interval,
                    triggerMode: mode,
                }
            )
        }
        .map_err(|error| cupti.explain_failed_claim(error))?;
        Ok(sampler)
    }

    /// The sampler then runs until it is dropped, because stopping and restarting loses counts.
    pub fn start(&mut self) -> Result<()> {
        // SAFETY: the object is live.
        unsafe { call!(self.api, cuptiPmSamplingStart { pPmSamplingObject: self.object }) }?;
        self.is_started = true;
        Ok(())
    }

    pub fn room_for(&self, capacity: usize) -> Result<Samples> {
        let names = Names::new(&self.metrics)?;
        // SAFETY: the object and names are live, and the image has the size that CUPTI asks for.
        unsafe {
            let measured = call!(
                self.api,
                cuptiPmSamplingGetCounterDataSize {
                    pPmSamplingObject: self.object,
                    pMetricNames: names.pointers.as_ptr(),
                    numMetrics: self.metrics.len(),
                    maxSamples: capacity as u32,
                }
            )?;
            let mut image = Image::zeroed(measured.counterDataSize);
            call!(
                self.api,
                cuptiPmSamplingCounterDataImageInitialize {
                    pPmSamplingObject: self.object,
                    counterDataSize: image.size(),
                    pCounterData: image.as_mut_ptr(),
                }
            )?;
            Ok(Samples { image, capacity, count: 0 })
        }
    }

    /// Decodes the finished samples into an empty image. Those that do not fit are lost.
    pub fn decode(&self, samples: &mut Samples) -> Result<()> {
        let image = &mut samples.image;
        // SAFETY: the object and the image are live.
        let decoded = unsafe {
            call!(
                self.api,
                cuptiPmSamplingDecodeData {
                    pPmSamplingObject: self.object,
                    pCounterDataImage: image.as_mut_ptr(),
                    counterDataImageSize: image.size(),
                }
            )
        };
        match decoded {
            Err(error) if !error.is(CUptiResult::CUPTI_ERROR_OUT_OF_MEMORY) => return Err(error),
            Ok(out)
                if out.overflow == 0
                    && out.decodeStopReason
                        != CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL => {}
            _ => return Err(overflow()),
        }
        // SAFETY: the image is live.
        let info = unsafe {
            call!(
                self.api,
                cuptiPmSamplingGetCounterDataInfo {
                    pCounterDataImage: image.as_ptr(),
                    counterDataImageSize: image.size()
                }
            )
        }?;
        samples.count = info.numCompletedSamples;
        Ok(())
    }

    /// The GPU's nanoseconds that a sample covers.
    pub fn time_of(&self, sample: Counters) -> Result<Range<u64>> {
        // SAFETY: the object and the image are live.
        let info = unsafe {
            call!(
                self.api,
                cuptiPmSamplingCounterDataGetSampleInfo {
                    pPmSamplingObject: self.object,
                    pCounterDataImage: sample.image.as_ptr(),
                    counterDataImageSize: sample.image.size(),
                    sampleIndex: sample.index,
                }
            )
        }?;
        Ok(info.startTimestamp..info.endTimestamp)
    }
}

pub fn overflow() -> Error {
    ErrorKind::DataLost.because(
        "samples were lost, because their buffer overflowed while this process did not run \
         (suspended, in a debugger or starved of CPU time). A reset starts counting again",
    )
}

impl Drop for Sampler {
    fn drop(&mut self) {
        if self.is_started {
            // SAFETY: the object is live.
            release(|| unsafe {
                call!(self.api, cuptiPmSamplingStop { pPmSamplingObject: self.object })
            });
        }
        // SAFETY: the object is live until this succeeds.
        release(|| unsafe {
            call!(self.api, cuptiPmSamplingDisable { pPmSamplingObject: self.object })
        });
    }
}
