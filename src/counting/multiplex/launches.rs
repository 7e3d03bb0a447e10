//! What the multiplexer does inside the program's launches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::book::{Account, Book};
use super::meter::Meter;
use super::schedule::Choice;
use super::{HOLD, Multiplexer};
use crate::counting::hooks::Observer;
use crate::counting::sharing::{WaitLimit, captures};
use crate::nvidia::cuda::Context;
use crate::nvidia::cupti::activity::Tracing;
use crate::nvidia::cupti::callbacks::{Launch, Work};

/// How long a launch waits for the work before it, so that it can be measured. The GPU is busy
/// meanwhile. That work may be waiting for this very launch, more likely so after an excluded kernel.
const DRAIN: Duration = Duration::from_secs(2);
const DRAIN_AFTER_WAITING_KERNEL: Duration = Duration::from_millis(50);
/// After a wait that was in vain, nothing is measured for this many times as long.
const REST_PER_WAIT: u32 = 10;

/// As many as fit between two collections. A patched launch has a canary after it.
const MOST_OWED: usize = 60;
const MOST_PATCHED_OWED: usize = 30;

/// The launch that is being measured.
pub(super) struct Measuring {
    correlation: u32,
    device: usize,
    began: Instant,
    /// How long it would have run anyway.
    usual_seconds: f64,
    /// How much longer it is expected to run.
    slowdown: f64,
}

/// A launch that some account wants.
struct Wanted {
    device: usize,
    class: usize,
    accounts: Arc<[Account]>,
}

impl Multiplexer {
    /// The GPU of the launch's context.
    pub fn device_of(&self, launch: &Launch) -> Option<usize> {
        if let Some(&device) = self.books.lock().contexts.get(&launch.context) {
            return Some(device);
        }
        let device = Context::current().ok()??.device;
        self.books.lock().contexts.insert(launch.context, device);
        Some(device)
    }

    /// For a launch that is neither timed nor measured, in place of `launch_begins`.
    pub fn let_pass(&self) {
        self.turnstile.enter(|| self.end_burst());
    }

    fn classify(&self, launch: &Launch) -> Option<(Wanted, Option<Choice>)> {
        let device = self.device_of(launch)?;
        let mut books = self.books.lock();
        let accounts = books.open_accounts()?;
        let gpu = books.gpus.get_mut(&device).filter(|gpu| gpu.users > 0)?;
        let class = gpu.book.classify(launch, &self.exclusions);
        Some((Wanted { device, class, accounts }, books.choose(device, class)))
    }

    fn add_launch(&self, launch: &Launch, wanted: Wanted, pass: Option<usize>) {
        let books = &mut *self.books.lock();
        books.progress += 1;
        if let Some(gpu) = books.gpus.get_mut(&wanted.device) {
            gpu.book.add_launch((launch.correlation, wanted.class), wanted.accounts, pass);
            books.has_waiting_kernel |= gpu.book.may_wait(wanted.class);
        }
    }

    /// Shuts the turnstile on idle GPUs, or gives up.
    fn get_gpus_alone(&self) -> bool {
        let began = Instant::now();
        let has_waiting_kernel = self.books.lock().has_waiting_kernel;
        let limit = if has_waiting_kernel { DRAIN_AFTER_WAITING_KERNEL } else { DRAIN };
        // The long wait holds up no other thread.
        let mut is_alone =
            self.drain(WaitLimit::Limited(limit)).is_ok() && self.turnstile.close_in_turn(HOLD);
        // Other threads have launched more meanwhile.
        if is_alone && self.drain(WaitLimit::Limited(limit)).is_err() {
            self.end_burst();
            self.turnstile.open(false);
            is_alone = false;
        }
        if is_alone {
            self.end_ranges();
            self.books.lock().has_waiting_kernel = false;
        } else {
            self.books.lock().resting_until =
                Some(Instant::now() + REST_PER_WAIT * began.elapsed());
            // The records may show that a graph has no such kernel.
            self.flush();
        }
        is_alone
    }

    fn fetch_times(&self) {
        if self.get_gpus_alone() {
            scopeguard::defer!(self.turnstile.open(false));
            self.end_burst();
            self.flush();
        }
    }

    /// Begins to measure the launch, and returns its pass. The turnstile then stays shut.
    fn try_to_measure(&self, launch: &Launch, wanted: &Wanted, choice: Choice) -> Option<usize> {
        if !self.get_gpus_alone() {
            return None;
        }
        let began = Instant::now();
        let turnstile = scopeguard::guard((), |()| {
            self.books.lock().budget.spend(began.elapsed().as_secs_f64());
            self.end_burst();
            self.turnstile.open(false);
        });
        let Wanted { device, class, .. } = *wanted;
        let choice = self.confirm(wanted, choice)?;
        // Serial tracing would have one record for all of a graph's kernels.
        if !self.trace_serially(launch.work == Work::Kernel) {
            return None;
        }
        self.books.lock().carry_out(device, choice);
        let correlation = launch.correlation;
        let begun = self.meters.lock().get_mut(&device)?.begin(choice.pass, (correlation, class));
        begun.map_err(|error| self.fail(device, error)).ok()?;
        let expected = |book: &Book| (book.usual_seconds(class), book.slowdown(class, choice.pass));
        let (usual_seconds, slowdown) = self.with_book(device, expected).unwrap_or_default();
        *self.measuring.lock() =
            Some(Measuring { correlation, device, began, usual_seconds, slowdown });
        scopeguard::ScopeGuard::into_inner(turnstile);
        Some(choice.pass)
    }

    /// Chooses again where the counts and times that are still to come could change the choice.
    fn confirm(&self, &Wanted { device, class, .. }: &Wanted, choice: Choice) -> Option<Choice> {
        let awaits_records = || self.with_book(device, |book| book.awaits_records(class));
        let (is_same_pass, is_patched) = self.with_book(device, |book| {
            (
                book.rotation.current == Some(choice.pass),
                book.passes.all[choice.pass].patches_kernels,
            )
        })?;
        self.books.lock().gpus.get(&device).filter(|gpu| gpu.users > 0)?;
        let room = if is_patched { MOST_PATCHED_OWED } else { MOST_OWED };
        let has_room = self.meters.lock().get(&device)?.owed() < room;
        if is_same_pass && has_room && !awaits_records()? {
            return Some(choice);
        }
        self.collect();
        if awaits_records()? { None } else { self.books.lock().choose(device, class) }
    }

    /// A kernel that takes long keeps its range until the next launch.
    fn end_measuring(&self, Measuring { began, usual_seconds, slowdown, .. }: Measuring) {
        scopeguard::defer!(self.turnstile.open(true));
        let has_ended = self.drain(WaitLimit::AFTER_LAUNCH).is_ok();
        if has_ended {
            self.end_ranges();
        }
        let spent = began.elapsed().as_secs_f64() - usual_seconds;
        let mut books = self.books.lock();
        books.budget.spend(spent.max(if has_ended { 0.0 } else { slowdown }));
        let patience = DRAIN + Duration::from_secs_f64(2.0 * usual_seconds);
        books.copies_wait_until = (!has_ended).then(|| began + patience);
    }

    /// Keeps a copy out of a measured kernel's range. The kernel may be waiting for that copy.
    fn end_ranges_before_copy(&self) {
        let Some(deadline) = self.books.lock().copies_wait_until else { return };
        match self.drain(WaitLimit::Limited(deadline.saturating_duration_since(Instant::now()))) {
            Ok(()) => self.end_ranges(),
            Err(_) => self.meters.lock().values_mut().for_each(Meter::spoil_unless_patched),
        }
    }
}

impl Observer for Multiplexer {
    fn launch_begins(&self, launch: &Launch) {
        let is_capturing = captures::is_capturing();
        if !is_capturing && self.books.lock().are_times_due() {
            self.fetch_times();
        }
        let wanted =
            (!is_capturing || !captures::is_captured(launch)).then(|| self.classify(launch));
        let Some((wanted, choice)) = wanted.flatten() else { return self.let_pass() };
        let choice = choice.filter(|_| !is_capturing);
        let pass = choice.and_then(|choice| self.try_to_measure(launch, &wanted, choice));
        match (pass, launch.work) {
            (Some(_), _) => {}
            (None, Work::Copy | Work::Memset) if !is_capturing => {
                self.turnstile.enter_beside_burst();
                self.end_ranges_before_copy();
            }
            (None, _) => self.let_pass(),
        }
        self.add_launch(launch, wanted, pass);
    }

    fn launch_fails(&self, correlation: u32) {
        let measuring = self.measuring.lock();
        let device = measuring.iter().find(|it| it.correlation == correlation).map(|it| it.device);
        drop(measuring);
        if let Some(device) = device {
            self.meters.lock().entry(device).and_modify(Meter::spoil);
        }
        self.books.lock().each_book(|book| book.remove_launch(correlation));
    }

    fn launch_ends(&self, correlation: u32) {
        let measuring = self.measuring.lock().take_if(|own| own.correlation == correlation);
        match measuring {
            Some(measuring) => self.end_measuring(measuring),
            None => self.turnstile.leave(),
        }
        let has_buffer =
            self.tracing.try_lock().is_some_and(|it| it.iter().any(Tracing::has_buffer));
        if has_buffer {
            self.read_records();
        }
    }

    fn capture_begins(&self, register: &dyn Fn()) {
        self.let_pass();
        scopeguard::defer!(self.turnstile.leave());
        register();
    }

    /// It is to be built under the tracing that it will run under.
    fn graph_changes(&self) {
        self.await_burst_end();
    }

    fn graph_instantiated(&self, handle: usize) {
        self.books.lock().each_book(|book| book.forget_graph(handle));
    }

    fn context_ends(&self, context: usize) {
        let mut books = self.books.lock();
        books.contexts.remove(&context);
        books.each_book(|book| book.forget_context(context));
    }

    fn module_ends(&self) {
        self.books.lock().each_book(Book::forget_kernels);
    }

    fn process_ends(&self) {
        if let Err(error) = self.settle(WaitLimit::Unlimited("the exit")) {
            log::debug!("the last launches were not waited for: {error}");
            self.flush();
        }
        self.end();
    }
}
