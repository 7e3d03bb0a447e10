//! Takes in samples and bulk counts, once the records of their launches have been added.

use std::sync::Arc;

use super::estimator::Calibration;
use super::strata::{Census, Sample, Sums};
use super::{Account, Book};
use crate::counting::multiplex::bounds::Bounds;
use crate::counting::multiplex::meter::Measurement;
use crate::counting::multiplex::metric::INSTRUCTIONS;
use crate::counting::multiplex::need::Urgency;
use crate::counting::multiplex::passes::BULK;
use crate::counting::multiplex::schedule::Budget;

/// All kernels are measured again if their samples fail to explain this share of a bulk count.
const TOLERABLE_SURPRISE: f64 = 0.01;

/// A read may leave this share of each stratum in the open bulk count. While no count surprises, it
/// may leave as much for each earlier collection, so that frequent reads get cheap.
const UNCOLLECTED_SHARE: f64 = 0.01;
/// Beyond this GPU time, earlier collections let a read leave no more.
const UNCOLLECTED_SECONDS: f64 = 0.1;
/// In seconds of GPU time.
const LEAST_BETWEEN_COLLECTIONS: f64 = 0.25;

/// The bulk count that has not been collected yet.
#[derive(Default)]
pub struct OpenBulk {
    pub number: u64,
    /// The address of the context that is being counted, if any.
    pub context: Option<usize>,
    /// Once the counted context has ended, the count moves to the next one that gets work.
    pub has_other_contexts: bool,
    /// The census's totals are what is to be taken off for samples.
    pub census: Census,
    /// The accounts that have all chosen launches of the count. `None` before any such launch.
    pub accounts: Option<Arc<[Account]>>,
    /// The kernels that ran with tracing's instructions, and their warps.
    pub traced_kernels: f64,
    pub traced_warps: f64,
}

impl OpenBulk {
    /// Notes a launch of these accounts, and returns the count's number.
    pub fn admit(&mut self, accounts: &Arc<[Account]>) -> u64 {
        match &mut self.accounts {
            _ if accounts.is_empty() => {}
            Some(all) if all.iter().any(|it| !accounts.contains(it)) => {
                *all = all.iter().copied().filter(|it| accounts.contains(it)).collect();
            }
            all => _ = all.get_or_insert_with(|| accounts.clone()),
        }
        self.number
    }
}

impl Book {
    /// Whether a check is to collect the counters: for a search's samples, or as the GPU time has
    /// grown much. Only the bulk count shows a change in the work that leaves the times alone.
    pub fn is_collection_due(&mut self, budget: &Budget) -> bool {
        let growth = if budget.allows(Urgency::Minor, 0.0) { 1.0 } else { 3.0 };
        let has_grown = self.bulk.accounts.is_some()
            && self.bulk.census.seconds()
                > (growth * self.census.seconds()).max(LEAST_BETWEEN_COLLECTIONS);
        if has_grown {
            self.schedule.refresh(Urgency::Routine);
        }
        has_grown || self.schedule.has_news()
    }

    /// Whether a read needs no collection, as the bulk count has only a little more of known strata.
    /// Without an account, the read is of all.
    pub fn can_read_without_bulk(&self, account: Option<Account>) -> bool {
        let own = account.map_or(Some(&self.census), |it| Some(&self.tallies.get(&it)?.census));
        let Some(own) = own else { return true };
        let share =
            UNCOLLECTED_SHARE * if self.was_surprised { 1.0 } else { f64::from(own.counts) };
        let is_known = |(stratum, more): (_, &Sums)| {
            own.strata.get(stratum).is_some_and(|known| more.launches <= share * known.launches)
        };
        self.schedule.current == BULK
            && !self.schedule.awaits_news
            && self.bulk.census.strata.iter().all(is_known)
            && self.bulk.census.seconds()
                <= UNCOLLECTED_SECONDS.max(UNCOLLECTED_SHARE * own.seconds())
    }

    pub fn add_sample(&mut self, reading: &Measurement) {
        let launch = self.recent.remove(reading.correlation);
        let Some(launch) = launch.filter(|it| it.has_record && it.sums.size > 0.0) else { return };
        self.file(&launch, -1.0);
        let function = &mut self.functions[self.classes[launch.stratum.class].function];
        let mut values = self.passes.spread(reading.pass, &reading.values);
        if launch.bulk == Some(self.bulk.number) {
            let totals = &mut self.bulk.census.totals;
            // The sample's own count has what tracing added to it.
            let traced = f64::from(!launch.is_serial && function.runs_kernels());
            self.bulk.traced_kernels -= traced * launch.kernels;
            self.bulk.traced_warps -= traced * launch.sums.size;
            totals.resize(self.passes.all[BULK].metrics.end, Bounds::default());
            totals.iter_mut().zip(&values).for_each(|(sum, &it)| *sum += Bounds::exact(it));
        }
        if !launch.is_serial && function.runs_kernels() {
            let added = self.passes.traced_instructions(launch.kernels, launch.sums.size);
            values[INSTRUCTIONS] -= added.best;
            let spoilt = values.iter_mut().zip(&self.passes.metrics).skip(INSTRUCTIONS + 1);
            spoilt.filter(|(_, it)| it.counts_tracing).for_each(|(value, _)| *value = f64::NAN);
        }
        if let Some(warps) = self.passes.warps.filter(|_| reading.pass == BULK) {
            function.has_unrecorded_warps = values[warps] > launch.sums.size;
        }
        log::debug!("{} in pass {}, at {:?}: {values:?}", function.name, reading.pass, launch.sums);
        let (stratum, sums, is_cold) = (launch.stratum, launch.sums, launch.number == 0);
        let sample = Arc::new(Sample { stratum, sums, values, is_cold });
        function.add_sample(sample.clone());
        self.has_samples = true;
        for account in launch.accounts.iter() {
            self.tallies.entry(*account).and_modify(|tally| tally.samples.push(sample.clone()));
        }
        self.derived = Default::default();
    }

    /// Ends the bulk count, which holds the samples of its pass too. `counts` is `None` if lost.
    pub fn add_bulk(&mut self, counts: Option<&[f64]>) {
        self.schedule.note_collection();
        let next = OpenBulk { number: self.bulk.number + 1, ..OpenBulk::default() };
        let ended = std::mem::replace(&mut self.bulk, next);
        let counts = counts.filter(|_| ended.context.is_some() || !ended.has_other_contexts);
        let OpenBulk { mut census, accounts, traced_kernels: kernels, traced_warps: warps, .. } =
            ended;
        let (Some(counts), Some(accounts)) = (counts, accounts) else { return };
        let counts = self.passes.spread(BULK, counts);
        census.totals.resize(self.passes.all[BULK].metrics.end, Bounds::default());
        let rest = |metric: usize| counts[metric] - census.totals[metric].best;
        // Kernels that have no record may have been traced too.
        let all_warps = self.passes.warps.map_or(warps, |metric| rest(metric).max(warps));
        let added = self.passes.traced_instructions(kernels, warps);
        let added = added.spanning(self.passes.traced_instructions(kernels, all_warps));
        let total = |metric: usize| {
            let total = Bounds::exact(rest(metric));
            let total = match &self.passes.metrics[metric] {
                _ if metric == INSTRUCTIONS => total + added * -1.0,
                about if about.counts_tracing => total.including(total.best - added.high),
                _ => total,
            };
            total.within(0.0, f64::INFINITY)
        };
        census.totals = (0..census.totals.len()).map(total).collect();
        if census.strata.is_empty() {
            return;
        }
        let is_surprised = Calibration::of(self, &census).surprise > TOLERABLE_SURPRISE;
        if is_surprised {
            self.schedule.refresh(if self.was_surprised { Urgency::Minor } else { Urgency::Major });
        }
        self.was_surprised = is_surprised;
        self.census.include(&census);
        for account in accounts.iter() {
            self.tallies.entry(*account).and_modify(|tally| tally.census.include(&census));
        }
        self.derived = Default::default();
    }
}
