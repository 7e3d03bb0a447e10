//! Gives launches the times and sizes of their activity records.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::recent::RecentLaunch;
use super::strata::{Ending, Recorded, Stratum, Sums, quarter_octave};
use super::{Account, Book};
use crate::nvidia::cupti::Correlation;
use crate::nvidia::cupti::activity::{Activity, Kernel, Record};
use crate::nvidia::cupti::callbacks::Work;
use crate::results::{Kind, Name};

/// A kernel is crowded if others ran for more than this share of its time.
const TOLERABLE_OVERLAP: f64 = 0.1;
/// What each launch leaves of `Class::longest`.
const DECAY: f64 = 0.999;

/// For records in the order of their starts, the nanoseconds in which another kernel ran too.
fn overlaps(records: &[&Record]) -> Vec<u64> {
    let (mut overlaps, mut latest) = (vec![0; records.len()], None::<usize>);
    let kernels = records.iter().enumerate();
    for (index, record) in kernels.filter(|(_, it)| matches!(it.activity, Activity::Kernel(..))) {
        let end = latest.map_or(0, |latest| records[latest].end);
        let both = end.min(record.end).saturating_sub(record.start);
        latest.into_iter().chain([index]).for_each(|each| overlaps[each] += both);
        latest = if record.end > end { Some(index) } else { latest };
    }
    overlaps
}

impl Book {
    /// `records` are in the order of their starts. A kernel whose launch had no callback goes to
    /// the accounts that are `open`.
    pub fn add_records(&mut self, records: &[&Record], open: &Arc<[Account]>) {
        for (record, overlap) in records.iter().zip(overlaps(records)) {
            let kernel = match &record.activity {
                Activity::Kernel(_, kernel) if !kernel.is_the_programs() => continue,
                _ if record.end == 0 => continue,
                Activity::Kernel(_, kernel) => Some(kernel),
                _ => None,
            };
            let launch = match (self.recent.find(record.correlation).cloned(), kernel) {
                (Some(launch), _) => launch,
                (None, Some(kernel)) if self.recent.spans(record.correlation) => {
                    self.add_unseen_launch(kernel, open)
                }
                _ => continue,
            };
            self.add_record(launch, record, overlap);
        }
    }

    fn add_unseen_launch(&mut self, kernel: &Kernel, accounts: &Arc<[Account]>) -> RecentLaunch {
        let function = self.function_named(Work::Kernel, kernel.symbol);
        let size = Sums::of_grid(kernel.grid, kernel.block).octaves();
        let (class, is_chosen) = (self.class_of(function, size), !accounts.is_empty());
        self.unseen_launches += 1;
        let launch = RecentLaunch {
            stratum: Stratum { class, size, is_chosen, ..Stratum::default() },
            sums: Sums::ONE,
            accounts: accounts.clone(),
            bulk: self.bulk.context.map(|_| self.bulk.admit(accounts)),
            ..RecentLaunch::default()
        };
        self.open_tallies(&launch);
        launch
    }

    /// A graph has a record for each of its nodes, and moves to another stratum with each.
    fn add_record(&mut self, old: RecentLaunch, record: &Record, overlap: u64) {
        let (class, mut new) =
            (old.stratum.class, RecentLaunch { has_record: true, ..old.clone() });
        let function = self.classes[class].function;
        let (work, is_chosen) = (self.functions[function].work, old.stratum.is_chosen);
        let is_patched = old.pass.is_some_and(|pass| self.passes.all[pass].patches_kernels);
        let is_alone = old.pass.is_some() && work == Work::Kernel;
        let seconds = record.end.saturating_sub(record.start) as f64 / 1e9;
        let seconds = self.passes.padding.take_off(seconds, old.is_serial.into());
        let mut more = match &record.activity {
            Activity::Kernel(_, kernel) => Sums::of_grid(kernel.grid, kernel.block),
            _ if work == Work::Graph => Sums::ONE,
            Activity::Copy(_, transfer) => Sums { size: transfer.bytes as f64, ..Sums::ONE },
            Activity::Memset(_, bytes) => Sums { size: *bytes as f64, ..Sums::ONE },
            _ => return,
        };
        more.nanoseconds = (1e9 * seconds).round();
        if is_chosen && !self.has_samples {
            self.busy.add(record);
        }
        if let Activity::Kernel(_, kernel) = &record.activity {
            new.kernels += 1.0;
            // Outside graphs the launch names the kernel, as a record's name may be stale.
            let is_in_graph = work == Work::Graph;
            let run = if is_in_graph {
                self.function_named(Work::Kernel, kernel.symbol)
            } else {
                function
            };
            if is_in_graph && self.functions[run].ending == Ending::Excluded {
                self.functions[function].ending = Ending::Waits;
            }
            if is_chosen {
                let recorded = &mut self.functions[run].recorded[usize::from(is_in_graph)];
                recorded.sums.add(kernel, is_patched);
                recorded.seconds += seconds;
            }
            if !old.is_serial && old.bulk == Some(self.bulk.number) {
                self.bulk.traced_kernels += 1.0;
                self.bulk.traced_warps += more.size;
            }
        } else {
            self.functions[function].has_copies = true;
            if let (Activity::Copy(_, transfer), Work::Copy, true) =
                (&record.activity, work, is_chosen)
            {
                self.copies.add(transfer, seconds);
            }
        }
        new.sums = Sums { launches: 1.0, ..more + old.sums * f64::from(old.has_record) };
        new.stratum.size = new.sums.octaves();
        new.stratum.time = (!is_patched).then(|| quarter_octave(new.sums.nanoseconds));
        new.stratum.is_crowded |=
            work == Work::Kernel && !is_alone && overlap as f64 > TOLERABLE_OVERLAP * 1e9 * seconds;
        let class = &mut self.classes[class];
        class.has_record = true;
        // A class of copies has all sizes, so that an early large one says nothing of the next.
        let decay = if self.functions[function].runs_kernels() { DECAY } else { 0.0 };
        class.longest = (decay * class.longest).max(f64::from(!is_patched) * new.sums.seconds());
        for (launch, sign) in [(&old, -1.0), (&new, 1.0)] {
            self.file(launch, sign);
            self.note_recurrence(launch, sign);
        }
        self.recent.find(record.correlation).into_iter().for_each(|launch| *launch = new.clone());
    }

    /// `None` for a launch without a time of its own.
    pub fn seconds_of(&mut self, launch: Correlation) -> Option<f64> {
        self.recent.find(launch).and_then(|it| it.stratum.time.map(|_| it.sums.seconds()))
    }

    /// By the name of each kernel's entry, which is another for its runs inside graphs.
    pub fn recorded_kernels(&self) -> BTreeMap<Name, Recorded> {
        let mut by_name = BTreeMap::<_, Recorded>::new();
        for function in self.functions.iter().filter(|it| it.work == Work::Kernel) {
            let runs = [Kind::Whole, Kind::InGraphs].into_iter().zip(&function.recorded);
            for (kind, own) in runs.filter(|(_, own)| own.sums.launches > 0) {
                let all = by_name.entry(Name { kind, ..function.name.clone() }).or_default();
                all.sums.include(&own.sums);
                all.seconds += own.seconds;
            }
        }
        by_name
    }
}
