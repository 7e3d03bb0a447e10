//! Counting with the Range Profiler or the older Profiler API. An interval is a range, and a
//! collection is a stop and a decode.

use super::{Backend, Collector, Target};
use crate::catalog::Catalog;
use crate::cupti::chip::Method;
use crate::cupti::range::RangeProfiler;
use crate::cupti::recorder::Recorder;
use crate::cupti::session::ProfilerSession;
use crate::cupti::totals::{Counters, Evaluator};
use crate::error::{Code, Result};

pub struct RangeBackend(pub Catalog);

/// A second range lets a reset or restart skip the collection, which costs 15 times more than
/// changing range. Each range also costs 1.4 MiB, and 0.08 ms in every collection of `sass`
/// counters, which otherwise takes only 0.2 ms.
fn capacity_for(metrics: &[String]) -> usize {
    if metrics.iter().all(|metric| metric.contains("sass")) { 1 } else { 2 }
}

impl Backend for RangeBackend {
    fn name(&self) -> &'static str {
        if self.0.chip.method == Method::Sessions { "profiler" } else { "range" }
    }

    fn catalog(&self) -> &Catalog {
        &self.0
    }

    fn counts_one_context(&self) -> bool {
        true
    }

    fn open(&self, target: Target, metrics: &[String]) -> Result<Box<dyn Collector>> {
        let context = target.context().ok_or_else(|| Code::Bug.because("ranges need a context"))?;
        let capacity = capacity_for(metrics);
        let chip = &self.0.chip;
        let (profiler, prefix): (Box<dyn Recorder>, _) = if chip.method == Method::Sessions {
            let (session, prefix) = ProfilerSession::begin(context, &chip.name, metrics, capacity)?;
            (Box::new(session), Some(prefix))
        } else {
            (Box::new(RangeProfiler::enable(context, chip, metrics, capacity)?), None)
        };
        let evaluator = Evaluator::new(chip, prefix)?;
        Ok(Box::new(RangeCollector { profiler, evaluator, capacity, begun: 0 }))
    }
}

struct RangeCollector {
    profiler: Box<dyn Recorder>,
    evaluator: Evaluator,
    capacity: usize,
    /// Ranges pushed since the last collection.
    begun: usize,
}

impl Collector for RangeCollector {
    fn capacity(&self) -> usize {
        self.capacity
    }

    fn begin(&mut self) -> Result<()> {
        if self.begun == 0 {
            self.profiler.start()?;
        }
        self.profiler.push(self.begun)?;
        self.begun += 1;
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        self.profiler.pop()
    }

    fn collect(&mut self) -> Result<()> {
        self.profiler.stop(std::mem::take(&mut self.begun))?;
        self.evaluator.learn_the_gpu(self.profiler.data().range(0))
    }

    fn interval(&self, index: usize) -> Counters<'_> {
        self.profiler.data().range(index)
    }

    fn evaluator(&self) -> &Evaluator {
        &self.evaluator
    }

    fn abandon(self: Box<Self>) {
        // CUPTI may still point into its images.
        ABANDONED.lock().push(self.profiler);
    }
}

/// Profilers that outlived their context. Never dropped, and at most one for each GPU.
static ABANDONED: parking_lot::Mutex<Vec<Box<dyn Recorder>>> = parking_lot::Mutex::new(Vec::new());
