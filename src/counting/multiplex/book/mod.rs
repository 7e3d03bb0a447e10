//! One GPU's launches, their times and their samples. It never calls the driver or CUPTI.

mod class;
mod figures;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::ffi::CStr;
use std::sync::Arc;

use class::Class;
pub use figures::{Figures, KernelTime};
use foldhash::HashMap;

use super::estimator::Times;
use super::exclusions::Exclusions;
use super::meter::Sample;
use super::passes::Passes;
use super::schedule::{Budget, Candidate, Choice, Rotation};
use crate::events::launch::LaunchSums;
use crate::nvidia::cupti::activity::{Activity, Record};
use crate::nvidia::cupti::callbacks::{Launch, Shape, Work, follows};
use crate::nvidia::cupti::padding::Padding;

/// The most kinds of launch on a GPU that are measured. Later ones are only timed.
/// cbindgen:ignore
pub const MOST_CLASSES: usize = 16_384;

/// Far more launches than pass before one's activity record comes.
const RECENT_LAUNCHES: usize = 1 << 16;

/// Whatever launches are added up for: an event set, a region or the whole run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Account(pub(super) u64);

/// Launches are alike if these are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    context: usize,
    handle: usize,
    shape: Option<Shape>,
}

/// One account's launches of one class.
#[derive(Default)]
struct Tally {
    launches: u64,
    times: Times,
    /// By pass. Empty until one is measured.
    measured: Vec<u32>,
}

struct RecentLaunch {
    correlation: u32,
    class: usize,
    accounts: Arc<[Account]>,
    is_measured: bool,
    is_patched: bool,
    seconds: Option<f64>,
}

pub struct Book {
    pub passes: Arc<Passes>,
    pub rotation: Rotation,
    /// Of a measured kernel.
    padding: Padding,
    classes: Vec<Class>,
    measurable: HashMap<Key, usize>,
    /// The classes of all other work, by its symbol and whether it is a graph.
    unmeasurable: BTreeMap<(&'static CStr, bool), usize>,
    /// By their correlation ids.
    recent: VecDeque<RecentLaunch>,
    /// Where in `recent` the last record's launch was. The next record is usually the next one's.
    last_recorded: usize,
    tallies: HashMap<Account, BTreeMap<usize, Tally>>,
    /// By the address of the symbol, and with whether it is excluded.
    in_graphs: HashMap<usize, (KernelTime, bool)>,
    /// By the address of the symbol, and whether it ran in a graph.
    launch_sums: HashMap<(usize, bool), (&'static CStr, LaunchSums)>,
}

impl Book {
    pub fn new(passes: Arc<Passes>, padding: Padding) -> Self {
        Self {
            rotation: Rotation::new(passes.all.len()),
            passes,
            padding,
            classes: Vec::new(),
            measurable: HashMap::default(),
            unmeasurable: BTreeMap::new(),
            recent: VecDeque::new(),
            last_recorded: 0,
            tallies: HashMap::default(),
            in_graphs: HashMap::default(),
            launch_sums: HashMap::default(),
        }
    }

    pub fn classify(&mut self, launch: &Launch, exclusions: &Exclusions) -> usize {
        let key = Key { context: launch.context, handle: launch.handle, shape: launch.shape };
        if let Some(&class) = self.measurable.get(&key) {
            return class;
        }
        let (symbol, next) = (launch.lasting_symbol(), self.classes.len());
        let is_measurable = launch.handle != 0 && next < MOST_CLASSES;
        let class = if is_measurable {
            *self.measurable.entry(key).or_insert(next)
        } else {
            *self.unmeasurable.entry((symbol, launch.work == Work::Graph)).or_insert(next)
        };
        if class == next {
            let is_excluded = !is_measurable || exclusions.cover(symbol);
            self.classes.push(Class::new(symbol, launch.work, is_excluded, &self.passes));
        }
        class
    }

    /// Call when kernels' addresses may be given to others. Graphs keep theirs.
    pub fn forget_kernels(&mut self) {
        self.measurable.retain(|key, _| key.shape.is_none());
    }

    pub fn forget_graph(&mut self, handle: usize) {
        self.measurable.retain(|key, _| key.handle != handle);
    }

    pub fn forget_context(&mut self, context: usize) {
        self.measurable.retain(|key, _| key.context != context);
    }

    pub fn forget(&mut self, account: Account) {
        self.tallies.remove(&account);
    }

    pub fn is_full(&self) -> bool {
        self.classes.len() > MOST_CLASSES
    }

    /// Whether a patched launch may have run much longer or shorter than the time it is given.
    pub fn has_doubtful_times(&self) -> bool {
        self.classes.iter().any(|class| class.has_unlike_patched_samples(&self.passes))
    }

    pub fn choose(&mut self, class: usize, budget: &Budget, elapsed: f64) -> Option<Choice> {
        self.rotation.choose(&self.classes[class].in_passes(&self.passes), budget, elapsed)
    }

    pub fn awaits_records(&self, class: usize) -> bool {
        self.classes[class].awaits_records()
    }

    pub fn usual_seconds(&self, class: usize) -> f64 {
        self.classes[class].recent_seconds().unwrap_or(0.0)
    }

    /// How much longer than usual a launch is expected to run in this pass.
    pub fn slowdown(&self, class: usize, pass: usize) -> f64 {
        self.classes[class].in_passes(&self.passes).slowdown(pass)
    }

    /// Whether a launch of this class may be waiting for one that has not been made yet.
    pub fn may_wait(&self, class: usize) -> bool {
        let class = &self.classes[class];
        match class.work {
            Work::Graph => class.is_excluded || class.awaits_records(),
            work => work == Work::Kernel && class.is_excluded,
        }
    }

    /// `pass` is the one in which it is measured.
    pub fn add_launch(
        &mut self,
        (correlation, class): (u32, usize),
        accounts: Arc<[Account]>,
        pass: Option<usize>,
    ) {
        for account in accounts.iter() {
            self.tallies.entry(*account).or_default().entry(class).or_default().launches += 1;
        }
        let is_patched = pass.is_some_and(|pass| self.passes.all[pass].patches_kernels);
        self.classes[class].plain_launches += u64::from(!is_patched);
        pass.into_iter().for_each(|pass| self.classes[class].note_taken(pass));
        if self.recent.len() == RECENT_LAUNCHES {
            self.recent.pop_front();
        }
        // Threads get here a little out of order.
        let later = self.recent.iter().rev().take_while(|it| follows(it.correlation, correlation));
        let is_measured = pass.is_some();
        let launch =
            RecentLaunch { correlation, class, accounts, is_measured, is_patched, seconds: None };
        self.recent.insert(self.recent.len() - later.count(), launch);
    }

    fn find(&self, correlation: u32) -> Option<usize> {
        let is_at =
            |&at: &usize| self.recent.get(at).is_some_and(|it| it.correlation == correlation);
        let search = || self.recent.partition_point(|it| follows(correlation, it.correlation));
        Some(self.last_recorded + 1).filter(is_at).or_else(|| Some(search()).filter(is_at))
    }

    /// For a launch that the driver refused.
    pub fn remove_launch(&mut self, correlation: u32) {
        let Some(launch) = self.find(correlation).and_then(|at| self.recent.remove(at)) else {
            return;
        };
        for_tallies(&mut self.tallies, &launch, |tally| tally.launches -= 1);
    }

    pub fn add_record(&mut self, record: &Record, exclusions: &Exclusions) {
        let Some(index) = self.find(record.correlation).filter(|_| record.end != 0) else { return };
        self.last_recorded = index;
        let launch = &mut self.recent[index];
        let class = &mut self.classes[launch.class];
        let seconds = record.end.saturating_sub(record.start) as f64 / 1e9;
        let is_padded = launch.is_measured && class.work == Work::Kernel;
        let seconds = self.padding.take_off(seconds, is_padded.into());
        if let Activity::Kernel(_, kernel) = &record.activity {
            if !kernel.is_the_programs() {
                return;
            }
            // A record may have the name of an unloaded kernel that had the same address.
            let symbol = if class.work == Work::Graph { kernel.symbol } else { class.symbol };
            let key = (symbol.as_ptr().addr(), class.work == Work::Graph);
            let new = || (symbol, LaunchSums::default());
            self.launch_sums.entry(key).or_insert_with(new).1.add(kernel, launch.is_patched);
            if launch.is_patched {
                return;
            }
            if class.work == Work::Graph {
                let symbol = kernel.symbol;
                let new = || (KernelTime::new(symbol), exclusions.cover(symbol));
                let (time, is_excluded) =
                    self.in_graphs.entry(symbol.as_ptr().addr()).or_insert_with(new);
                time.add(seconds);
                class.is_excluded |= *is_excluded;
            }
        }
        let earlier = launch.seconds;
        launch.seconds = Some(earlier.unwrap_or(0.0) + seconds);
        class.add_time(earlier, seconds);
        for_tallies(&mut self.tallies, launch, |tally| tally.times.add(earlier, seconds));
    }

    /// For each kernel, with whether they are of its runs in graphs.
    pub fn launch_sums(&self) -> impl Iterator<Item = (&'static CStr, bool, &LaunchSums)> {
        self.launch_sums.iter().map(|(key, (symbol, sums))| (*symbol, key.1, sums))
    }

    /// Call after the launch's records have been added.
    pub fn add_sample(&mut self, sample: &Sample) {
        let Some(launch) = self.find(sample.correlation).map(|at| &self.recent[at]) else { return };
        let (class, passes) = (&mut self.classes[launch.class], &*self.passes);
        if let Some(values) = &sample.values {
            // A patched launch's time is the measuring's. That of the last few stands in, unless the
            // kernel takes a time of its own in one of the launch's regions.
            let tallies =
                launch.accounts.iter().filter_map(|it| self.tallies.get(it)?.get(&launch.class));
            let mut steady =
                tallies.filter(|it| it.times.variation() == 0.0 && class.times.variation() > 0.0);
            let stand_in =
                || steady.find_map(|tally| tally.times.mean()).or(class.recent_seconds());
            let seconds = launch.seconds.or_else(stand_in).unwrap_or(0.0);
            let values = passes.over_kernel(&passes.all[sample.pass], values, seconds);
            log::debug!("{:?} in pass {}, at {seconds} s: {values:?}", class.symbol, sample.pass);
            class.add_sample(passes, sample.pass, seconds, &values);
        }
        for_tallies(&mut self.tallies, launch, |tally| {
            tally.measured.resize(passes.all.len(), 0);
            tally.measured[sample.pass] += 1;
        });
    }

    /// Call after new records or samples.
    pub fn review(&mut self) {
        self.classes.iter_mut().for_each(|class| class.review(&self.passes));
    }
}

fn for_tallies(
    tallies: &mut HashMap<Account, BTreeMap<usize, Tally>>,
    launch: &RecentLaunch,
    mut change: impl FnMut(&mut Tally),
) {
    for account in launch.accounts.iter() {
        let tally = tallies.get_mut(account).and_then(|own| own.get_mut(&launch.class));
        tally.into_iter().for_each(&mut change);
    }
}
