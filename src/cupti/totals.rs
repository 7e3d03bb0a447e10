//! Sums of raw counters, and the metrics that follow from them.
//!
//! Adding raw counters and evaluating the sum is what keeps ratios, minima and maxima right
//! however often the counters are read.

use std::ffi::c_void;

use super::host::{Chip, Host};
use super::{Cupti, Image};
use crate::error::Result;
use crate::sys::nvperf::*;
use crate::sys::release;

pub(super) fn initialize(api: &Api) -> Result<()> {
    // SAFETY: the parameters hold no pointers.
    unsafe { api.NVPW_InitializeHost.run(Default::default()) }.map(drop)
}

/// The raw counters of one stretch of time.
#[derive(Clone, Copy)]
pub struct Counters<'a> {
    pub(super) image: &'a Image,
    pub(super) index: usize,
}

/// A running sum. It may be given counters of another configuration, and takes those it has.
pub struct Totals {
    api: &'static Api,
    combiner: *mut c_void,
    image: Image,
    index: usize,
}

// SAFETY: a combiner is tied to no thread, and `Totals` is not `Sync`.
unsafe impl Send for Totals {}

impl Totals {
    pub(super) fn new(blank: &Image) -> Result<Self> {
        let api = &Cupti::get()?.nvperf;
        let mut image = blank.clone();
        let params = NVPW_CounterDataCombiner_Create_Params {
            pCounterDataDst: image.as_mut_ptr(),
            ..Default::default()
        };
        // SAFETY: the image is initialised counter data, and lives as long as the combiner.
        let created = unsafe { api.NVPW_CounterDataCombiner_Create.run(params) }?;
        let mut totals = Self { api, combiner: created.pCounterDataCombiner, image, index: 0 };
        let descriptions = [c"totals".as_ptr()];
        let params = NVPW_CounterDataCombiner_CreateRange_Params {
            pCounterDataCombiner: totals.combiner,
            numDescriptions: descriptions.len(),
            ppDescriptions: descriptions.as_ptr(),
            ..Default::default()
        };
        // SAFETY: the combiner and the description are live.
        totals.index =
            unsafe { api.NVPW_CounterDataCombiner_CreateRange.run(params) }?.rangeIndexDst;
        Ok(totals)
    }

    pub fn add(&mut self, counters: Counters) -> Result<()> {
        let params = NVPW_CounterDataCombiner_SumIntoRange_Params {
            pCounterDataCombiner: self.combiner,
            rangeIndexDst: self.index,
            pCounterDataSrc: counters.image.as_ptr(),
            rangeIndexSrc: counters.index,
            ..Default::default()
        };
        // SAFETY: the combiner is live, and `Counters` names a range that its image holds.
        unsafe { self.api.NVPW_CounterDataCombiner_SumIntoRange.run(params) }.map(drop)
    }

    pub fn counters(&self) -> Counters<'_> {
        Counters { image: &self.image, index: self.index }
    }
}

impl Drop for Totals {
    fn drop(&mut self) {
        release(|| {
            let params = NVPW_CounterDataCombiner_Destroy_Params {
                pCounterDataCombiner: self.combiner,
                ..Default::default()
            };
            // SAFETY: the combiner is live until this succeeds.
            unsafe { self.api.NVPW_CounterDataCombiner_Destroy.run(params) }
        });
    }
}

/// Computes metrics for one GPU.
///
/// A host object takes the GPU's unit counts from the first image that it evaluates, for good.
/// Sums lack them, so an object that saw a sum first would give NaN ever after.
pub struct Evaluator {
    host: Host,
    /// What to evaluate in order to learn the GPU; `None` once that is done.
    lesson: Option<Vec<String>>,
}

impl Evaluator {
    pub fn new(chip: &Chip, metrics: &[String]) -> Result<Self> {
        Ok(Self { host: Host::new(chip)?, lesson: Some(metrics.to_vec()) })
    }

    /// Must be shown counters straight from the hardware before it evaluates a sum.
    pub fn learn_the_gpu(&mut self, decoded: Counters) -> Result<()> {
        self.lesson.take().map_or(Ok(()), |metrics| self.evaluate(decoded, &metrics).map(drop))
    }

    pub fn evaluate(&self, counters: Counters, metrics: &[String]) -> Result<Vec<f64>> {
        self.host.evaluate(counters.image, counters.index, metrics)
    }
}
