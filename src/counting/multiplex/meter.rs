//! Measures single launches on one GPU, in one pass at a time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::passes::Passes;
use crate::counting::backend::{Options, PassGroup};
use crate::counting::control::Control;
use crate::counting::inventory::Inventory;
use crate::error::Result;

/// How many raw sums wait for those of the other passes, for each kind of launch and pass.
const MOST_UNPAIRED: usize = 16;

/// What one launch gave in one pass.
pub struct Sample {
    pub correlation: u32,
    pub pass: usize,
    /// Of [`Passes::with_clock`], or `None` while the metrics' other passes are missing.
    pub values: Option<Vec<f64>>,
}

struct Measured {
    correlation: u32,
    class: usize,
    control: Control,
    /// Its range holds this launch and nothing else.
    is_clean: bool,
}

pub struct Meter {
    inventory: &'static Inventory,
    device: usize,
    passes: Arc<Passes>,
    /// By pass.
    groups: Vec<PassGroup>,
    pass: usize,
    /// Paused controls of that pass, which keep the counters set up.
    spare: Vec<Control>,
    /// Its range is open, from before its launch until its kernel is known to have ended.
    running: Option<Measured>,
    /// Their counts are still in the hardware.
    owed: Vec<Measured>,
    /// By class and pass.
    unpaired: BTreeMap<(usize, usize), VecDeque<Vec<u64>>>,
}

impl Meter {
    pub fn new(inventory: &'static Inventory, device: usize, passes: Arc<Passes>) -> Self {
        let (spare, running, owed, unpaired) = Default::default();
        let groups = passes.groups();
        Self { inventory, device, groups, passes, pass: 0, spare, running, owed, unpaired }
    }

    pub fn owed(&self) -> usize {
        self.owed.len()
    }

    fn names(&self) -> Vec<String> {
        let metrics = self.passes.with_clock(&self.passes.all[self.pass], &self.passes.metrics);
        metrics.iter().map(|metric| format!("{metric}:device={}", self.device)).collect()
    }

    /// Counts in the caller's context, until `end`. Call `collect` before another pass.
    ///
    /// An auto range would hold the launch until its kernel ends, and split at child kernels.
    pub fn begin(&mut self, pass: usize, (correlation, class): (u32, usize)) -> Result<()> {
        // Dropping the last control would give the counters back, so those of another pass only stop.
        let mut retired = Vec::new();
        if std::mem::replace(&mut self.pass, pass) != pass {
            retired = std::mem::take(&mut self.spare);
            retired.iter_mut().try_for_each(Control::stop)?;
        }
        let mut control = match self.spare.pop() {
            Some(control) => control,
            None => {
                let joint = self.passes.all[pass].joint.as_ref();
                let pass = joint.map(|joint| pass - joint.start);
                let options = Options { pass, allows_tracing: true, ..Options::BATCHED_IN_RANGES };
                let names = self.names();
                let names = Vec::from_iter(names.iter().map(String::as_str));
                let control = Control::unbound(self.inventory, &names, options)?;
                control.with_group(self.groups[self.pass].clone())
            }
        };
        control.resume()?;
        drop(retired);
        self.running = Some(Measured { correlation, class, control, is_clean: true });
        Ok(())
    }

    /// The running launch is to give no sample.
    pub fn spoil(&mut self) {
        self.running.iter_mut().for_each(|launch| launch.is_clean = false);
    }

    /// For a copy beside the running launch, which `sass` counters do not see.
    pub fn spoil_unless_patched(&mut self) {
        if !self.passes.all[self.pass].patches_kernels {
            self.spoil();
        }
    }

    /// Waits for the running launch, if there is one.
    pub fn end(&mut self) -> Result<()> {
        let Some(mut last) = self.running.take() else { return Ok(()) };
        last.control.pause()?;
        self.owed.extend(last.is_clean.then_some(last));
        Ok(())
    }

    pub fn collect(&mut self) -> Vec<Result<Sample>> {
        std::mem::take(&mut self.owed).into_iter().map(|launch| self.fetch(launch)).collect()
    }

    fn fetch(&mut self, mut launch: Measured) -> Result<Sample> {
        let values = Some(launch.control.read()?);
        let values = match self.passes.all[self.pass].joint {
            Some(_) => self.join(launch.class, launch.control.raw_sum())?,
            None => values,
        };
        launch.control.reset()?;
        self.spare.push(launch.control);
        Ok(Sample { correlation: launch.correlation, pass: self.pass, values })
    }

    /// Evaluates the metrics once each of their passes has the counters of a like launch.
    fn join(&mut self, class: usize, raw: Option<Vec<u64>>) -> Result<Option<Vec<f64>>> {
        let waiting = self.unpaired.entry((class, self.pass)).or_default();
        waiting.extend(raw);
        waiting.drain(..waiting.len().saturating_sub(MOST_UNPAIRED));
        let keys = self.passes.all[self.pass].joint.clone().unwrap_or_default();
        let keys = keys.map(|pass| (class, pass));
        if keys.clone().any(|key| self.unpaired.get(&key).is_none_or(VecDeque::is_empty)) {
            return Ok(None);
        }
        let sums: Vec<_> =
            keys.filter_map(|key| self.unpaired.get_mut(&key)?.pop_front()).collect();
        let metric = |name: &String| self.inventory.resolve(name).map(|event| event.metric());
        let metrics = self.names().iter().map(metric).collect::<Result<Vec<_>>>()?;
        self.inventory.combine_passes(self.device, &sums, &metrics).map(Some)
    }

    /// Gives the GPU's counters back, with the counts that have not been collected.
    pub fn release(&mut self) {
        self.running = None;
        self.owed.clear();
        self.spare.clear();
    }
}
