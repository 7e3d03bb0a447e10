//! Counting with the Range Profiler or the older Profiler API. An interval is a range, and a
//! collection is a stop and a decode.

use super::ownership::Ownership;
use super::{Backend, Collector, Pace, Sum, Target, keep_for_good};
use crate::catalog::Catalog;
use crate::cupti::chip::{Chip, Method};
use crate::cupti::range::RangeProfiler;
use crate::cupti::recorder::Recorder;
use crate::cupti::session::ProfilerSession;
use crate::cupti::totals::Evaluator;
use crate::error::{Code, Result};

pub struct RangeBackend {
    chip: Chip,
    catalog: Catalog,
}

impl RangeBackend {
    pub fn new(chip: Chip) -> Result<Self> {
        Ok(Self { catalog: Catalog::of_chip(&chip)?, chip })
    }
}

/// A collection costs 15 times more than changing range. Each range of room costs 1.4 MiB, and
/// 0.08 ms in every collection of `sass` counters.
fn capacity_for(pace: Pace) -> usize {
    match pace {
        // The second range lets a reset or a restart skip the collection.
        Pace::Reads | Pace::Slices => 2,
        Pace::Batches | Pace::Pass(_) => 64,
    }
}

impl Backend for RangeBackend {
    fn name(&self) -> &'static str {
        if self.chip.method == Method::Sessions { "profiler" } else { "range" }
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn counts_one_context(&self) -> bool {
        true
    }

    fn open(&self, target: Target, metrics: &[String], pace: Pace) -> Result<Box<dyn Collector>> {
        let context = target.context().ok_or_else(|| Code::Bug.because("ranges need a context"))?;
        let capacity = capacity_for(pace);
        let chip = &self.chip;
        let _ownership = Ownership::take(context.device, chip.method)?;
        let (profiler, prefix): (Box<dyn Recorder>, _) = if chip.method == Method::Sessions {
            let (session, prefix) = ProfilerSession::begin(context, &chip.name, metrics, capacity)?;
            (Box::new(session), Some(prefix))
        } else {
            (Box::new(RangeProfiler::enable(context, chip, metrics, capacity)?), None)
        };
        let evaluator = Evaluator::new(chip, prefix)?;
        let (passes_to_skip, other_passes) = match pace {
            Pace::Pass(pass) => {
                (pass, self.catalog.passes(metrics)?.unwrap_or(1).saturating_sub(1))
            }
            _ => (0, 0),
        };
        Ok(Box::new(RangeCollector {
            profiler,
            evaluator,
            capacity,
            begun: 0,
            passes_to_skip,
            other_passes,
            _ownership,
        }))
    }

    fn can_combine_passes(&self) -> bool {
        true
    }

    fn combine_passes(&self, sums: &[&[u64]], metrics: &[String]) -> Result<Vec<f64>> {
        let is_session = self.chip.method == Method::Sessions;
        let prefix = is_session.then(|| ProfilerSession::data_prefix(&self.chip.name, metrics));
        Evaluator::new(&self.chip, prefix.transpose()?)?.combine(sums, metrics)
    }
}

struct RangeCollector {
    profiler: Box<dyn Recorder>,
    evaluator: Evaluator,
    capacity: usize,
    /// Ranges pushed since the last collection.
    begun: usize,
    /// Each stop moves CUPTI on to the next pass, so empty ones lead back to ours.
    passes_to_skip: usize,
    other_passes: usize,
    /// Last, to be dropped after the profiler.
    _ownership: Ownership,
}

impl Collector for RangeCollector {
    fn capacity(&self) -> usize {
        self.capacity
    }

    fn begin(&mut self) -> Result<()> {
        if self.begun == 0 {
            for _ in 0..std::mem::replace(&mut self.passes_to_skip, self.other_passes) {
                self.profiler.start()?;
                self.profiler.stop(0)?;
            }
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

    fn add(
        &self,
        intervals: &[usize],
        sum: &mut Option<Sum>,
        metrics: &[String],
    ) -> Result<Vec<f64>> {
        let ranges = intervals.iter().map(|&index| self.profiler.data().range(index));
        let totals = Sum::get_or_begin(sum, || self.evaluator.new_totals())?;
        self.evaluator.add(ranges, totals, metrics)
    }

    fn abandon(self: Box<Self>) {
        // CUPTI may still point into its images.
        keep_for_good(self.profiler);
    }
}
