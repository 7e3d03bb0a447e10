//! Runs one GPU's counters: the bulk count, and the ranges of single launches.

use std::sync::Arc;
use std::time::Duration;

use super::passes::{BULK, Passes};
use super::unpaired::Unpaired;
use crate::counting::backend::{Options, PassGroup};
use crate::counting::control::Control;
use crate::counting::inventory::Inventory;
use crate::counting::launch_counter::LaunchCounter;
use crate::error::Result;
use crate::nvidia::cupti::Correlation;

/// A sample may take over a range that has been open for this long without work, which saves a cut.
const IDLE_IN_A_RANGE: Duration = Duration::from_millis(3);

/// What one launch gave in one pass.
pub struct Measurement {
    pub correlation: Correlation,
    pub pass: usize,
    /// Of [`Passes::names`].
    pub values: Vec<f64>,
}

struct Measured {
    correlation: Correlation,
    class: usize,
    /// Its range holds this launch and nothing else.
    is_clean: bool,
}

pub struct Meter {
    inventory: &'static Inventory,
    device: usize,
    passes: Arc<Passes>,
    /// By pass. Each change of pass runs through all, so tensor passes join only if needed.
    groups: Vec<PassGroup>,
    pass: usize,
    /// The samples of that pass.
    launches: LaunchCounter<Measured>,
    /// The bulk count, which runs beside the samples of its pass.
    bulk: Option<Control>,
    unpaired: Unpaired,
}

impl Meter {
    pub fn new(inventory: &'static Inventory, device: usize, passes: Arc<Passes>) -> Self {
        let (launches, bulk, unpaired) = Default::default();
        let groups = passes.groups(passes.all.partition_point(|pass| !pass.is_witnessed));
        Self { inventory, device, groups, passes, pass: BULK, launches, bulk, unpaired }
    }

    pub fn owed(&self) -> usize {
        self.launches.owed.len()
    }

    /// Whether `collect` must come before this pass.
    pub fn holds_another_pass(&self, pass: usize) -> bool {
        self.pass != pass && (self.bulk.is_some() || self.owed() > 0)
    }

    fn names(&self) -> Vec<String> {
        let metrics = self.passes.names(&self.passes.all[self.pass], |metric| &metric.name);
        metrics.iter().map(|metric| format!("{metric}:device={}", self.device)).collect()
    }

    /// A control that counts this pass in the caller's context.
    fn resume_in(&mut self, pass: usize) -> Result<Control> {
        // Dropping the last control would give the counters back, so old controls only stop.
        let is_other = std::mem::replace(&mut self.pass, pass) != pass;
        let mut retired = is_other.then(|| std::mem::take(&mut self.launches));
        retired.iter_mut().for_each(LaunchCounter::rest);
        if pass >= self.groups.len() {
            self.groups = self.passes.groups(self.passes.all.len());
        }
        let names = self.names();
        self.launches.resume(|| {
            let joint = self.passes.all[pass].joint.as_ref().map(|joint| pass - joint.start);
            let options =
                Options { pass: joint, allows_tracing: true, ..Options::BATCHED_IN_RANGES };
            let names = Vec::from_iter(names.iter().map(String::as_str));
            let control = Control::unbound(self.inventory, &names, options)?;
            Ok(control.with_group(self.groups[pass].clone()).with_slack(IDLE_IN_A_RANGE))
        })
    }

    /// Counts all launches in the caller's context, until `collect`.
    pub fn begin_bulk(&mut self) -> Result<()> {
        self.resume_in(BULK).map(|control| self.bulk = Some(control))
    }

    /// Counts one launch in the caller's context, until `end`.
    ///
    /// An auto range would hold the launch until its kernel ends, and split at child kernels.
    pub fn begin(&mut self, pass: usize, (correlation, class): (Correlation, usize)) -> Result<()> {
        let control = self.resume_in(pass)?;
        self.launches.running = Some((Measured { correlation, class, is_clean: true }, control));
        Ok(())
    }

    /// The running launch is to give no sample.
    pub fn spoil(&mut self) {
        self.launches.running.iter_mut().for_each(|(launch, _)| launch.is_clean = false);
    }

    /// Waits for the running launch, if there is one.
    pub fn end(&mut self) -> Result<()> {
        self.launches.end().map(|()| self.launches.owed.retain(|(launch, _)| launch.is_clean))
    }

    /// Returns the samples, and the bulk count if there was one. `seconds` gives a launch's own time.
    pub fn collect(
        &mut self,
        seconds: impl Fn(Correlation) -> Option<f64>,
    ) -> (Vec<Result<Measurement>>, Option<Result<Vec<f64>>>) {
        let bulk = self.bulk.take();
        let bulk = bulk.map(|mut bulk| bulk.pause().and_then(|()| self.launches.fetch(bulk)));
        let owed = std::mem::take(&mut self.launches.owed);
        let fetch = |(launch, control)| self.fetch(launch, control, &seconds).transpose();
        (owed.into_iter().filter_map(fetch).collect(), bulk)
    }

    /// `None` while other passes of the metrics lack a like launch.
    fn fetch(
        &mut self,
        Measured { correlation, class, .. }: Measured,
        mut control: Control,
        seconds: impl Fn(Correlation) -> Option<f64>,
    ) -> Result<Option<Measurement>> {
        let pass = self.pass;
        let measurement = |values| Measurement { correlation, pass, values };
        let Some(joint) = self.passes.all[pass].joint.clone() else {
            return self.launches.fetch(control).map(measurement).map(Some);
        };
        let raw = control.read().map(|_| control.raw_sum())?;
        self.launches.fetch(control)?;
        // Patched launches have no times to tell them apart by.
        let launch = raw.map(|raw| (seconds(correlation).unwrap_or(0.0), raw));
        let sums = launch.and_then(|it| self.unpaired.add((class, pass), joint, it));
        sums.map(|sums| self.evaluate(&sums).map(measurement)).transpose()
    }

    fn evaluate(&self, sums: &[Vec<u64>]) -> Result<Vec<f64>> {
        let metric = |name: &String| self.inventory.resolve(name).map(|event| event.metric());
        let metrics = self.names().iter().map(metric).collect::<Result<Vec<_>>>()?;
        self.inventory.combine_passes(self.device, sums, &metrics)
    }

    /// See [`LaunchCounter::rest`].
    pub fn rest(&mut self) {
        self.bulk = None;
        self.launches.rest();
    }

    /// Gives the GPU's counters back, with the counts that have not been collected.
    pub fn release(&mut self) {
        (self.launches, self.bulk) = Default::default();
    }
}
