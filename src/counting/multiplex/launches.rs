//! What the multiplexer does inside the program's launches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::book::{Account, Book, Ending};
use super::books::Measuring;
use super::meter::Meter;
use super::passes::BULK;
use super::schedule::{PATCHED_SLOWDOWN, Step};
use super::{HOLD, Multiplexer};
use crate::counting::exit;
use crate::counting::hooks::{Notice, Observer};
use crate::counting::sharing::{WaitLimit, captures};
use crate::error::Result;
use crate::nvidia::cuda::Context;
use crate::nvidia::cupti::Correlation;
use crate::nvidia::cupti::activity;
use crate::nvidia::cupti::callbacks::{Launch, Work};

/// How long a launch waits for the work before it, so that it can be measured. The GPU is busy
/// meanwhile. That work may be waiting for this very launch, more likely so after an excluded kernel.
pub(super) const DRAIN: Duration = Duration::from_secs(2);
const DRAIN_AFTER_WAITING_KERNEL: Duration = Duration::from_millis(50);
/// After a wait that was in vain, nothing is measured for this many times as long.
const REST_PER_WAIT: u32 = 10;

/// The samples that may wait for a collection. Each holds a control.
const MOST_OWED: usize = 128;

/// A launch on a GPU that is being counted.
struct Sorted {
    device: usize,
    class: usize,
    /// Empty if the launch only adds to the bulk count.
    accounts: Arc<[Account]>,
}

/// Tells the calling thread from all other live ones, without a system call.
fn thread_mark() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

impl Multiplexer {
    /// The GPU of the launch's context.
    pub fn device_of(&self, launch: &Launch) -> Option<usize> {
        if let Some(&device) = self.books.lock().contexts.get(&launch.context) {
            return Some(device);
        }
        let device = Context::current().map_err(|error| self.lose(error)).ok()??.device;
        self.books.lock().contexts.insert(launch.context, device);
        Some(device)
    }

    pub fn is_measuring(&self, call: Correlation) -> bool {
        self.measuring.lock().is_some_and(|it| it.correlation == call)
    }

    pub(super) fn let_pass(&self) {
        self.turnstile.enter(|| self.end_burst());
    }

    /// As `launch_begins`. A launch that is not chosen goes to no account.
    pub fn admit(&self, launch: &Launch, is_chosen: bool) {
        let is_capturing = captures::is_capturing();
        if self.books_now().take_due_check() && !is_capturing {
            self.check();
        }
        let runs = !is_capturing || !captures::is_captured(launch);
        let Some((sorted, step)) = runs.then(|| self.sort(launch, is_chosen)).flatten() else {
            return self.let_pass();
        };
        let step = match step {
            Step::Skip => step,
            _ if is_capturing => Step::Skip,
            _ => self.change_counters(launch, &sorted),
        };
        match (step, launch.work) {
            (Step::Measure(_), _) => {}
            (_, Work::Copy | Work::Memset) if !is_capturing => {
                self.turnstile.enter_beside_burst();
                self.await_measured_kernel();
            }
            _ => self.let_pass(),
        }
        let books = &mut *self.books.lock();
        books.progress += u64::from(!sorted.accounts.is_empty());
        if let Some(book) = books.gpus.get_mut(&sorted.device) {
            // A set with other events may have replaced the book, and so the classes, since `sort`.
            let (class, circumstances) = (book.classify(launch), (thread_mark(), &books.budget));
            book.add_launch(launch, (class, step), sorted.accounts, circumstances);
            books.has_waiting_kernel |= book.may_wait(class);
        }
    }

    fn sort(&self, launch: &Launch, is_chosen: bool) -> Option<(Sorted, Step)> {
        let device = self.device_of(launch)?;
        let mut books = self.books.lock();
        let accounts = if is_chosen { books.open_accounts() } else { Arc::default() };
        let class = books.gpus.get_mut(&device)?.classify(launch);
        let step = books.choose(device, (class, launch.context), !accounts.is_empty());
        Some((Sorted { device, class, accounts }, step))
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

    fn check(&self) {
        // The kernel that could not be waited for may have ended long before the rest does.
        if self.books.lock().is_resting() && self.drain(WaitLimit::HOUSEKEEPING).is_err() {
            return;
        }
        self.books.lock().resting_until = None;
        if self.get_gpus_alone() {
            scopeguard::defer!(self.turnstile.open(false));
            self.end_burst();
            self.catch_up(|_| true);
        }
    }

    /// Returns the step that was taken. After `Step::Measure`, the turnstile stays shut.
    fn change_counters(&self, launch: &Launch, sorted: &Sorted) -> Step {
        if !self.get_gpus_alone() {
            return Step::Skip;
        }
        let device = sorted.device;
        let step = self.choose_again(launch, sorted);
        let step = self.carry_out(step, launch, sorted).unwrap_or_else(|error| {
            self.fail(device, error);
            Step::Skip
        });
        self.books.lock().end_excuse();
        let Step::Measure(pass) = step else {
            self.end_burst();
            self.turnstile.open(false);
            return step;
        };
        let expected = |book: &mut Book| {
            let seconds = book.candidate(sorted.class, true).seconds;
            (seconds, f64::from(book.passes.all[pass].patches_kernels) * PATCHED_SLOWDOWN * seconds)
        };
        let (usual_seconds, slowdown) = self.with_book(device, expected).unwrap_or_default();
        let (correlation, class, began) = (launch.correlation, sorted.class, Instant::now());
        *self.measuring.lock() =
            Some(Measuring { correlation, device, class, began, usual_seconds, slowdown });
        step
    }

    /// Chooses with the latest times, and with the latest counts if those must be collected anyway.
    fn choose_again(&self, launch: &Launch, Sorted { device, class, accounts }: &Sorted) -> Step {
        let _cost = self.charge("choosing");
        let choose =
            || self.books.lock().choose(*device, (*class, launch.context), !accounts.is_empty());
        self.flush();
        let counted = self.with_book(*device, |book| book.bulk.context).flatten();
        let needs_collection = || {
            let pass = match choose() {
                Step::Measure(pass) => pass,
                Step::Count => BULK,
                Step::Skip => return false,
            };
            let is_full = |it: &Meter| it.holds_another_pass(pass) || it.owed() >= MOST_OWED;
            (pass == BULK && counted != Some(launch.context))
                || self.meters.lock().get(device).is_some_and(is_full)
        };
        // A collection costs a round of the passes, and the times alone may show that to be in vain.
        if needs_collection() {
            self.with_book(*device, Book::review);
        }
        if needs_collection() {
            self.collect(*device);
            self.with_book(*device, Book::review);
        }
        let awaits_records = self.with_book(*device, |it| it.awaits_records(*class)) == Some(true);
        match choose() {
            // Only records show what patching will cost, and whether a graph may be measured.
            Step::Measure(pass)
                if awaits_records && (pass != BULK || launch.work == Work::Graph) =>
            {
                Step::Skip
            }
            step => step,
        }
    }

    fn carry_out(&self, step: Step, launch: &Launch, sorted: &Sorted) -> Result<Step> {
        log::debug!("{step:?} for {:?}", launch.symbol);
        let (_cost, mut meters) = (self.charge("setting the counters"), self.meters.lock());
        let Some(meter) = meters.get_mut(&sorted.device) else { return Ok(Step::Skip) };
        let is_counting = self.with_book(sorted.device, |it| it.bulk.context).flatten().is_some();
        if matches!(step, Step::Count | Step::Measure(BULK)) && !is_counting {
            meter.begin_bulk()?;
            self.with_book(sorted.device, |book| book.bulk.context = Some(launch.context));
        }
        let is_serial = self.with_book(sorted.device, |book| book.is_traced_serially(sorted.class));
        match step {
            Step::Measure(pass) if self.trace_serially(is_serial == Some(true)) => {
                meter.begin(pass, (launch.correlation, sorted.class)).map(|()| step)
            }
            Step::Measure(_) => Ok(Step::Skip),
            _ => Ok(step),
        }
    }

    /// A kernel that takes long keeps its range until the next launch.
    fn end_measuring(&self, measuring: Measuring) {
        let Measuring { device, class, began, slowdown, .. } = measuring;
        scopeguard::defer!(self.turnstile.open(true));
        let has_ended = self.drain(WaitLimit::AFTER_LAUNCH).is_ok();
        let waited = began.elapsed().as_secs_f64();
        if has_ended {
            self.end_ranges();
        }
        let mut books = self.books.lock();
        // Waiting for a kernel that runs at full speed costs next to nothing.
        let slowed = if has_ended { waited.min(slowdown) } else { slowdown };
        books.budget.spent += slowed;
        match books.gpus.get_mut(&device).filter(|_| has_ended) {
            Some(book) => book.note_ending(class, Ending::InItsLaunch),
            None => books.outlasting = Some(measuring),
        }
    }
}

impl Observer for Multiplexer {
    /// The turnstile holds other launches, and only beside a measured one.
    fn serializes_launches(&self) -> bool {
        false
    }

    fn will_wait_at(&self, _: &Launch) -> bool {
        false
    }

    fn launch_begins(&self, launch: &Launch) -> bool {
        self.admit(launch, true);
        true
    }

    fn launch_ends(&self, correlation: Correlation, has_failed: bool) {
        let measuring = self.measuring.lock().take_if(|own| own.correlation == correlation);
        if has_failed {
            if let Some(Measuring { device, .. }) = measuring {
                self.meters.lock().entry(device).and_modify(Meter::spoil);
            }
            self.each_book(|book| book.remove_launch(correlation));
        }
        match measuring {
            Some(measuring) => self.end_measuring(measuring),
            None => self.turnstile.leave(),
        }
        if activity::has_buffer() {
            self.read_records();
        }
    }

    fn notice(&self, notice: Notice) {
        match notice {
            Notice::CaptureBegins => self.let_pass(),
            Notice::CaptureIsKnown => self.turnstile.leave(),
            // A graph must be instantiated with tracing in the state that its launches will have.
            Notice::GraphChanges => self.await_burst_end(),
            Notice::GraphInstantiated { .. } | Notice::ModuleEnds => {
                self.each_book(|it| it.notice(notice))
            }
            Notice::ContextEnds(context) => {
                self.books.lock().contexts.remove(&context);
                self.each_book(|book| book.notice(notice));
            }
            // A tracer that takes the records shows at the next `read_records`.
            Notice::ProgramSwitches(_) | Notice::TracerStarts(_) => {}
            Notice::ProcessEnds => self.finish(exit::wait_limit()),
        }
    }
}
