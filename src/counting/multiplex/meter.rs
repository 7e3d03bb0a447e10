//! Measures single launches on one GPU, in one pass at a time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::passes::Passes;
use crate::counting::backend::{Extent, Options, PassGroup};
use crate::counting::control::Control;
use crate::counting::inventory::Inventory;
use crate::error::Result;

/// How many raw sums wait for those of the other passes, for each kind of launch and pass.
const MOST_UNPAIRED: usize = 16;

/// What one launch gave in one pass.
pub struct Sample {
    pub correlation: u32,
    pub pass: usize,
    /// `None` while the metrics' other passes are missing.
    pub values: Option<Vec<f64>>,
    /// It had a user range, which inflates its times.
    pub is_padded: bool,
}

struct Measured {
    correlation: u32,
    class: usize,
    extent: Extent,
    control: Control,
}

pub struct Meter {
    inventory: &'static Inventory,
    device: usize,
    passes: Arc<Passes>,
    /// By pass.
    groups: Vec<PassGroup>,
    pass: usize,
    /// Paused controls of that pass, which keep the counters set up.
    spare: Vec<(Extent, Control)>,
    /// Their counts are still in the hardware. The last one runs during its launch.
    owed: Vec<Measured>,
    /// By class and pass.
    unpaired: BTreeMap<(usize, usize), VecDeque<Vec<u64>>>,
}

impl Meter {
    pub fn new(inventory: &'static Inventory, device: usize, passes: Arc<Passes>) -> Self {
        let (spare, owed, unpaired) = Default::default();
        Self { inventory, device, groups: passes.groups(), passes, pass: 0, spare, owed, unpaired }
    }

    pub fn owed(&self) -> usize {
        self.owed.len()
    }

    fn names(&self) -> Vec<String> {
        let metrics = &self.passes.metrics[self.passes.all[self.pass].metrics.clone()];
        metrics.iter().map(|metric| format!("{metric}:device={}", self.device)).collect()
    }

    /// Counts in the caller's context, until `end`. Call `collect` before another pass.
    pub fn begin(
        &mut self,
        pass: usize,
        (correlation, class): (u32, usize),
        extent: Extent,
    ) -> Result<()> {
        // Dropping the last control would give the counters back, so those of another pass only stop.
        let mut retired = Vec::new();
        if std::mem::replace(&mut self.pass, pass) != pass {
            retired = std::mem::take(&mut self.spare);
            retired.iter_mut().try_for_each(|(_, control)| control.stop())?;
        }
        let mut control = match self.spare.iter().position(|(own, _)| *own == extent) {
            Some(index) => self.spare.swap_remove(index).1,
            None => {
                let joint = self.passes.all[pass].joint.as_ref();
                let pass = joint.map(|joint| pass - joint.start);
                let options = Options { pass, allows_tracing: true, ..Options::BATCHED_IN_RANGES };
                let names = self.names();
                let names = Vec::from_iter(names.iter().map(String::as_str));
                let control = Control::unbound(self.inventory, &names, options)?;
                control.with_extent(extent).with_group(self.groups[self.pass].clone())
            }
        };
        control.resume()?;
        drop(retired);
        self.owed.push(Measured { correlation, class, extent, control });
        Ok(())
    }

    /// Waits for the launch. It gives no sample unless it `has_run`.
    pub fn end(&mut self, has_run: bool) -> Result<()> {
        let Some(mut last) = self.owed.pop() else { return Ok(()) };
        last.control.pause()?;
        self.owed.extend(has_run.then_some(last));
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
        let is_padded = launch.control.is_padded();
        launch.control.reset()?;
        self.spare.push((launch.extent, launch.control));
        Ok(Sample { correlation: launch.correlation, pass: self.pass, values, is_padded })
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
        self.owed.clear();
        self.spare.clear();
    }
}
