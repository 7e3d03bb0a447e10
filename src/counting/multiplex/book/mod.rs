//! One GPU's launches, their times, their samples and their bulk counts. A book never calls the
//! driver or CUPTI.

mod counts;
mod estimator;
mod recent;
mod records;
mod review;
mod strata;

use std::cell::OnceCell;
use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use counts::OpenBulk;
use estimator::{Calibration, Rate};
pub use estimator::{Figures, Value};
use foldhash::HashMap;
use recent::{Recent, RecentLaunch};
use review::Recurrence;
pub use strata::{Census, Ending, Function, Sample, Stratum, Sums};
use strata::{Size, Tally, file};

use super::exclusions::Exclusions;
use super::need::Need;
use super::passes::{BULK, Pass, Passes};
use super::schedule::{Budget, Candidate, Schedule, Step};
use crate::counting::hooks::Notice;
use crate::error::{Error, ErrorKind};
use crate::nvidia::cupti::Correlation;
use crate::nvidia::cupti::activity::BusyTime;
use crate::nvidia::cupti::callbacks::{Launch, Work};
use crate::nvidia::demangle::demangled;
use crate::results::{Copies, Kind, Name};

/// Past this many kernels and graphs on a GPU, new graphs are only in the bulk count.
const MOST_FUNCTIONS: usize = 16_384;
/// The launches that a thread can have queued, which may all run beside another thread's.
const QUEUED_LAUNCHES: u32 = 1024;

/// Whatever launches are added up for: an event set, a region or the whole run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Account(pub(super) u64);

impl Account {
    pub fn unused() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// A function's launches of one size.
struct Class {
    function: usize,
    /// The longest of the class's recent times, in seconds.
    longest: f64,
    has_record: bool,
}

#[derive(Default)]
pub struct Book {
    /// The running sets that have events on the GPU.
    pub users: usize,
    /// Why no more of the GPU's launches are measured.
    pub failure: Option<Error>,
    pub passes: Arc<Passes>,
    pub schedule: Schedule,
    exclusions: Arc<Exclusions>,
    functions: Vec<Function>,
    classes: Vec<Class>,
    /// Functions by their context and handle, and by their work and symbol.
    by_handle: HashMap<(usize, usize), usize>,
    by_symbol: HashMap<(Work, &'static CStr), usize>,
    /// Classes by their function and their size.
    by_size: HashMap<(usize, Size), usize>,
    recent: Recent,
    pub(super) tallies: HashMap<Account, Tally>,
    /// Of all timed launches, for the schedule.
    recurrences: HashMap<Stratum, Recurrence>,
    pub bulk: OpenBulk,
    /// The sum of all bulk counts that have been collected.
    census: Census,
    /// What `rates` and `calibration` gave, until the next sample or bulk count.
    derived: (OnceCell<Vec<Option<Rate>>>, OnceCell<Calibration>),
    has_samples: bool,
    /// The last bulk count had work that the samples did not explain.
    was_surprised: bool,
    /// The thread of the last kernel, and how many more may run beside another thread's.
    crowding: (usize, u32),
    /// The chosen copies outside graphs.
    pub copies: Copies,
    /// Of the chosen launches. It is for a run without counters, so it ends at the first sample.
    pub busy: BusyTime,
    /// The kernels whose launches had no callback.
    pub unseen_launches: u64,
}

fn sums_of(launch: &Launch) -> Sums {
    launch.shape.map_or(Sums::ONE, |shape| Sums::of_grid(shape.grid, shape.block))
}

impl Book {
    /// The book begins with one user.
    pub fn new(passes: Arc<Passes>, exclusions: Arc<Exclusions>) -> Self {
        Self { users: 1, passes, exclusions, ..Self::default() }
    }

    pub fn classify(&mut self, launch: &Launch) -> usize {
        self.recent.first.get_or_insert(launch.correlation);
        let key = (launch.context, launch.handle);
        let function = self.by_handle.get(&key).copied().unwrap_or_else(|| {
            let is_own = launch.work != Work::Kernel && self.functions.len() < MOST_FUNCTIONS;
            let function = match launch.work {
                work if is_own && launch.handle != 0 => {
                    self.add_function(work, String::new(), false)
                }
                work => self.function_named(work, launch.lasting_symbol()),
            };
            let is_kept = launch.handle != 0 && (is_own || launch.work == Work::Kernel);
            self.by_handle.extend(is_kept.then_some((key, function)));
            function
        });
        self.class_of(function, sums_of(launch).octaves())
    }

    fn function_named(&mut self, work: Work, symbol: &'static CStr) -> usize {
        self.by_symbol.get(&(work, symbol)).copied().unwrap_or_else(|| {
            let name = demangled(symbol);
            let is_excluded = work != Work::Kernel || self.exclusions.cover(&name);
            self.by_symbol.insert((work, symbol), self.functions.len());
            self.add_function(work, name, is_excluded)
        })
    }

    fn add_function(&mut self, work: Work, name: String, is_excluded: bool) -> usize {
        let name = if work == Work::Graph { Name::new("", Kind::Graphs) } else { name.into() };
        self.functions.push(Function::new(name, work, is_excluded));
        self.functions.len() - 1
    }

    fn class_of(&mut self, function: usize, size: Size) -> usize {
        let class = *self.by_size.entry((function, size)).or_insert(self.classes.len());
        if class == self.classes.len() {
            // Arithmetic for each instruction carries over to other grids.
            let is_new = self.functions[function].samples.iter().all(|it| it.seconds().is_some());
            let is_wanted = |pass: &Pass| !pass.is_witnessed && (is_new || !pass.patches_kernels);
            let need = |pass: &Pass| Need::new(pass.patches_kernels, is_wanted(pass));
            self.schedule.add_class(self.passes.all.iter().map(need).collect());
            self.classes.push(Class { function, longest: 0.0, has_record: false });
        }
        class
    }

    /// Forgets the addresses that may now be given to others. Samples go by kernels' names.
    pub fn notice(&mut self, notice: Notice) {
        match notice {
            Notice::ModuleEnds => {
                self.by_handle.retain(|_, it| self.functions[*it].work != Work::Kernel)
            }
            Notice::GraphInstantiated { handle } => self.by_handle.retain(|key, _| key.1 != handle),
            Notice::ContextEnds(context) => {
                self.by_handle.retain(|key, _| key.0 != context);
                self.bulk.context.take_if(|counted| *counted == context);
            }
            _ => {}
        }
    }

    pub fn candidate(&self, class: usize, is_chosen: bool) -> Candidate {
        let (function, launches) = (self.function_of(class), self.schedule.launches(class));
        // Only records show whether one of a graph's kernels is excluded.
        let is_known = function.work != Work::Graph || launches > 0;
        // Samples of other launches let the bulk count be shared out.
        let is_of_use = is_chosen || (self.bulk.accounts.is_some() && self.bulk.context.is_some());
        Candidate {
            class,
            seconds: self.classes[class].longest,
            may_be_measured: function.ending < Ending::Waits && is_known && is_of_use,
            may_leave_bulk: is_chosen && function.runs_kernels(),
            // CUPTI holds a patched kernel's launch until the kernel ends.
            may_be_patched: function.work == Work::Kernel && function.ending == Ending::InItsLaunch,
        }
    }

    pub fn note_ending(&mut self, class: usize, ending: Ending) {
        let known = &mut self.functions[self.classes[class].function].ending;
        *known = if ending > *known { ending } else { *known };
    }

    /// For a measured launch. Serial tracing adds no instructions, but holds later kernels until
    /// the traced one ends, and has one record for a whole graph.
    pub fn is_traced_serially(&self, class: usize) -> bool {
        let function = self.function_of(class);
        function.work == Work::Kernel && function.ending != Ending::Unknown
    }

    /// Whether none of the class's earlier launches has had its record yet.
    pub fn awaits_records(&self, class: usize) -> bool {
        self.schedule.launches(class) > 0 && !self.classes[class].has_record
    }

    /// Whether a launch of this class may be waiting for one that has not been made yet.
    pub fn may_wait(&self, class: usize) -> bool {
        let function = self.function_of(class);
        (function.runs_kernels() && function.ending >= Ending::Waits)
            || (function.work == Work::Graph && self.awaits_records(class))
    }

    /// `step` is what was done with the launch. `accounts` is empty unless the launch was chosen.
    pub fn add_launch(
        &mut self,
        launch: &Launch,
        (class, step): (usize, Step),
        accounts: Arc<[Account]>,
        (thread, budget): (usize, &Budget),
    ) {
        let (is_chosen, number) = (!accounts.is_empty(), self.schedule.launches(class));
        self.schedule.note(self.candidate(class, is_chosen), step, budget);
        let pass = if let Step::Measure(pass) = step { Some(pass) } else { None };
        if launch.work == Work::Kernel {
            let is_other = self.crowding.0 != thread && self.crowding.0 != 0;
            let left = if is_other { QUEUED_LAUNCHES } else { self.crowding.1.saturating_sub(1) };
            self.crowding = (thread, left);
        }
        let is_crowded = launch.work == Work::Kernel && pass.is_none() && self.crowding.1 > 0;
        let sums = sums_of(launch);
        let is_counted = self.bulk.context == Some(launch.context);
        self.bulk.has_other_contexts |= !is_counted && self.bulk.accounts.is_some();
        let is_in_bulk = is_counted && pass.is_none_or(|it| it == BULK);
        let launch = RecentLaunch {
            correlation: launch.correlation,
            stratum: Stratum { class, size: sums.octaves(), time: None, is_crowded, is_chosen },
            sums,
            bulk: is_in_bulk.then(|| self.bulk.admit(&accounts)),
            accounts,
            number,
            pass,
            is_serial: pass.is_some() && self.is_traced_serially(class),
            ..RecentLaunch::default()
        };
        self.open_tallies(&launch);
        self.recent.push(launch);
    }

    fn open_tallies(&mut self, launch: &RecentLaunch) {
        for &account in launch.accounts.iter() {
            self.tallies.entry(account).or_default();
        }
        self.file(launch, 1.0);
    }

    /// For a launch that the driver refused.
    pub fn remove_launch(&mut self, correlation: Correlation) {
        self.recent.remove(correlation).inspect(|launch| self.file(launch, -1.0));
    }

    /// Adds a launch to its stratum wherever it counts, or with a `sign` of -1 takes it out.
    fn file(&mut self, launch: &RecentLaunch, sign: f64) {
        // A copy of nothing gets no record, so a copy counts from its record on.
        if !launch.has_record && !self.function_of(launch.stratum.class).runs_kernels() {
            return;
        }
        for account in launch.accounts.iter() {
            if let Some(tally) = self.tallies.get_mut(account) {
                file(&mut tally.strata, launch.stratum, launch.sums * sign);
            }
        }
        if launch.bulk == Some(self.bulk.number) {
            file(&mut self.bulk.census.strata, launch.stratum, launch.sums * sign);
        }
    }

    pub fn function_of(&self, class: usize) -> &Function {
        &self.functions[self.classes[class].function]
    }

    /// The failure, if the counters were kept from this process all along.
    pub fn refusal(&self) -> Option<&Error> {
        let refusals = [ErrorKind::PermissionDenied, ErrorKind::CountersBusy];
        let refusal = self.failure.as_ref().filter(|error| refusals.contains(&error.kind));
        refusal.filter(|_| !self.has_samples)
    }

    pub fn has_children(&self) -> bool {
        self.functions.iter().any(Function::has_children)
    }

    pub fn samples(&self) -> impl Iterator<Item = &Sample> {
        self.functions.iter().flat_map(|function| &function.samples).map(Arc::as_ref)
    }

    /// By metric.
    pub fn rates(&self) -> &[Option<Rate>] {
        self.derived
            .0
            .get_or_init(|| (0..self.passes.metrics.len()).map(|it| Rate::of(self, it)).collect())
    }

    /// The calibration to all bulk counts so far.
    pub fn calibration(&self) -> &Calibration {
        self.derived.1.get_or_init(|| Calibration::of(self, &self.census))
    }
}
