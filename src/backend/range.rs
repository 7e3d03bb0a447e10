//! Counting with the Range Profiler: an interval is a range, and a collection a stop and decode.

use super::{Backend, Collector, Target};
use crate::catalog::Catalog;
use crate::cupti::host::{Chip, Method};
use crate::cupti::range::RangeProfiler;
use crate::cupti::totals::{Counters, Evaluator, Totals};
use crate::error::{Code, Result};

pub struct RangeBackend(Catalog);

impl RangeBackend {
    pub fn new(chip: &str) -> Result<Self> {
        Catalog::load(Chip { name: chip.to_owned(), method: Method::Ranges }).map(Self)
    }
}

/// A second range lets a reset or restart skip the collection, which costs 15 times more than
/// changing range. Each range also costs 1.4 MiB, and 0.08 ms in every collection of `sass`
/// counters, which otherwise takes only 0.2 ms.
fn capacity_for(metrics: &[String]) -> usize {
    if metrics.iter().all(|metric| metric.contains("sass")) { 1 } else { 2 }
}

impl Backend for RangeBackend {
    fn name(&self) -> &'static str {
        "range"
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
        Ok(Box::new(RangeCollector {
            evaluator: Evaluator::new(&self.0.chip, metrics)?,
            profiler: RangeProfiler::enable(context, &self.0.chip, metrics, capacity)?,
            capacity,
            begun: 0,
        }))
    }
}

struct RangeCollector {
    profiler: RangeProfiler,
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
        self.evaluator.learn_the_gpu(self.profiler.range(0))
    }

    fn interval(&self, index: usize) -> Counters<'_> {
        self.profiler.range(index)
    }

    fn new_totals(&self) -> Result<Totals> {
        self.profiler.new_totals()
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
static ABANDONED: parking_lot::Mutex<Vec<RangeProfiler>> = parking_lot::Mutex::new(Vec::new());
