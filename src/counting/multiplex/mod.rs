//! Counts any events in one run: a few launches of each kernel are measured in each pass, all others
//! are in one bulk count, and the estimates are made to agree with that count.
//!
//! Every launch is timed by its activity record. A measured one runs alone, with the turnstile shut.

mod book;
mod books;
mod bounds;
mod control;
mod exclusions;
mod formula;
mod launches;
mod meter;
mod metric;
mod need;
mod passes;
mod schedule;
pub mod shared;
#[cfg(test)]
mod tests;
mod turnstile;
mod unpaired;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use book::Ending;
pub use book::{Account, Book, Figures, Value};
use books::{Books, Measuring};
pub use control::MultiplexedControl;
pub use exclusions::Exclusions;
pub use formula::Formula;
use meter::Meter;
use need::Urgency;
use parking_lot::{Mutex, MutexGuard};
use passes::Passes;
use turnstile::Turnstile;

use crate::constants::CUpti_ActivityKind as Kind;
use crate::counting::hooks::Notice;
use crate::counting::inventory::Inventory;
use crate::counting::launch_counter::is_transient;
use crate::counting::sharing::{self, WaitLimit};
use crate::error::{Error, ErrorKind, Result};
use crate::nvidia::cuda::refuse_host_function;
use crate::nvidia::cupti::activity::{self, Record, Tracing};

/// The activity records that a multiplexer needs.
/// cbindgen:ignore
pub const TRACED_KINDS: [Kind; 4] = [
    Kind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
    Kind::CUPTI_ACTIVITY_KIND_MEMCPY,
    Kind::CUPTI_ACTIVITY_KIND_MEMCPY2,
    Kind::CUPTI_ACTIVITY_KIND_MEMSET,
];

/// How long other threads' launches are held, so that one thread can work alone.
const HOLD: Duration = Duration::from_millis(20);

/// An [`Observer`](crate::counting::hooks::Observer) that is installed itself, or called by `stat`.
pub struct Multiplexer {
    pub inventory: &'static Inventory,
    pub exclusions: Arc<Exclusions>,
    /// The locks, in their order. The last two are never held during a wait for a GPU.
    turnstile: Turnstile,
    meters: Mutex<BTreeMap<usize, Meter>>,
    measuring: Mutex<Option<Measuring>>,
    tracing: Mutex<Option<Tracing>>,
    pub books: Mutex<Books>,
    created: Instant,
}

impl Multiplexer {
    /// `exclusions` are patterns for kernels that are never measured.
    pub fn new(inventory: &'static Inventory, exclusions: &[String]) -> Result<Self> {
        Ok(Self {
            inventory,
            exclusions: Arc::new(Exclusions::new(exclusions)?),
            turnstile: Turnstile::default(),
            meters: Mutex::default(),
            measuring: Mutex::default(),
            tracing: Mutex::default(),
            books: Mutex::default(),
            created: Instant::now(),
        })
    }

    /// Call before the first observed launch, with `TRACED_KINDS` enabled.
    pub fn begin(&self, tracing: Tracing) {
        *self.tracing.lock() = Some(tracing);
        self.turnstile.reset();
        let mut books = self.books.lock();
        (books.loss, books.outlasting) = (None, None);
        books.gpus.values_mut().for_each(|book| book.failure = None);
        // Kernels and contexts may have come and gone unseen.
        books.contexts.clear();
        books.gpus.values_mut().for_each(|book| book.notice(Notice::ModuleEnds));
    }

    /// Waits until no launch is being measured, and ends the burst.
    fn await_burst_end(&self) {
        self.let_pass();
        self.turnstile.leave();
    }

    /// Gives back the counters and the tracing. Call once no more launches are observed.
    pub fn end(&self) {
        // The measured launch's end will not be observed, and other threads may be waiting for it.
        if self.measuring.lock().take().is_some() {
            self.turnstile.open(false);
        }
        self.meters.lock().values_mut().for_each(Meter::rest);
        *self.tracing.lock() = None;
        self.each_book(|book| book.add_bulk(None));
    }

    /// Brings in the times and counts that can be had within the limit. For a checkpoint, the last
    /// few launches' counts can wait.
    pub fn settle_or_flush(&self, wait_limit: WaitLimit, is_checkpoint: bool) {
        let can_wait = |book: &Book| is_checkpoint && book.can_read_without_bulk(None);
        if let Err(error) = self.settle(wait_limit, can_wait) {
            log::debug!("the last launches were not waited for: {error}");
            self.flush();
        }
    }

    /// As `end`, with the times and counts that can be had within the limit.
    pub fn finish(&self, wait_limit: WaitLimit) {
        if let Err(error) = self.settle(wait_limit, |_| false) {
            self.lose(
                error.kind.because(format!("{error}, so the last launches lack their counts")),
            );
            activity::flush_all().unwrap_or_else(|error| self.lose(error));
            self.read_records();
        }
        self.end();
    }

    /// Has a GPU count these events, and adds a user to its book. A book that covers them is kept.
    pub fn want(&self, device: usize, formulas: &[Formula]) -> Result<()> {
        let join = |books: &mut Books| match books.gpus.get_mut(&device) {
            Some(book) if book.passes.cover(formulas) => {
                book.users += 1;
                // The work of this start may be unlike the last one's.
                book.schedule.refresh(Urgency::Minor);
                books.start_checks();
                Some(Ok(()))
            }
            Some(book) if book.users > 0 => Some(Err(ErrorKind::OtherControl.because(format!(
                "GPU {device} is multiplexing other events. Stop their set first, or give it these \
                 events too"
            )))),
            _ => None,
        };
        if let Some(joined) = join(&mut self.books_now()) {
            return joined;
        }
        let passes = Arc::new(Passes::plan(self.inventory, device, formulas)?);
        let (mut meters, mut books) = (self.meters.lock(), self.books_now());
        join(&mut books).unwrap_or_else(|| {
            books.gpus.insert(device, Book::new(passes.clone(), self.exclusions.clone()));
            books.budget.passes = books.gpus.values().map(|book| book.passes.all.len()).sum();
            books.start_checks();
            drop(books);
            meters.insert(device, Meter::new(self.inventory, device, passes));
            Ok(())
        })
    }

    /// Grows with each launch.
    pub fn progress(&self) -> u64 {
        let books = self.books.lock();
        books.progress + books.gpus.values().map(|book| book.unseen_launches).sum::<u64>()
    }

    /// `None` if the GPU was never wanted.
    pub fn with_book<T>(&self, device: usize, action: impl FnOnce(&mut Book) -> T) -> Option<T> {
        self.books.lock().gpus.get_mut(&device).map(action)
    }

    fn each_book(&self, action: impl FnMut(&mut Book)) {
        self.books.lock().gpus.values_mut().for_each(action);
    }

    /// Why the GPU's launches are no longer measured, or times are missing.
    pub fn failure(&self, device: usize) -> Option<Error> {
        let books = self.books.lock();
        books.loss.clone().or_else(|| books.gpus.get(&device)?.failure.clone())
    }

    /// Waits for the GPUs, and brings in the times and counts of all launches so far. A GPU's bulk
    /// count keeps running if `can_wait` says so.
    fn settle(&self, wait_limit: WaitLimit, can_wait: impl Fn(&Book) -> bool) -> Result<()> {
        refuse_host_function()?;
        self.drain(wait_limit)?;
        // Another thread may be measuring a long kernel, which was not launched before this call.
        if self.turnstile.close(Instant::now() + HOLD) {
            scopeguard::defer!(self.turnstile.open(false));
            // Other threads' later kernels may be waiting for launches that are now held.
            let is_idle = self.drain(wait_limit.or_limited(launches::DRAIN)).is_ok();
            self.end_burst();
            if is_idle {
                self.catch_up(can_wait);
            }
        }
        self.flush();
        Ok(())
    }

    fn books_now(&self) -> MutexGuard<'_, Books> {
        let mut books = self.books.lock();
        books.budget.elapsed = self.created.elapsed().as_secs_f64();
        books
    }

    /// Adds the time until the guard's drop to what measuring has cost.
    fn charge(&self, purpose: &'static str) -> impl Drop {
        scopeguard::guard(Instant::now(), move |began| {
            log::debug!("{purpose} took {:?}", began.elapsed());
            self.books.lock().budget.spent += began.elapsed().as_secs_f64();
        })
    }

    /// Brings in the times that are ready, without waiting for a GPU.
    pub fn flush(&self) {
        if let Err(error) = activity::flush_finished() {
            self.lose(error);
        }
        self.read_records();
    }

    fn drain(&self, wait_limit: WaitLimit) -> Result<()> {
        let contexts = Vec::from_iter(self.books.lock().contexts.keys().copied());
        sharing::drain(contexts, wait_limit)
    }

    fn lose(&self, error: Error) {
        self.books.lock().loss.get_or_insert(error);
    }

    fn read_records(&self) {
        let mut tracing = self.tracing.lock();
        let Some(tracing) = tracing.as_mut() else { return };
        let read = tracing.read(|records| {
            let mut books = self.books.lock();
            let open = books.open_accounts();
            for (&device, book) in &mut books.gpus {
                let is_own =
                    |it: &&Record| it.activity.stream().is_some_and(|it| it.device == device);
                let own = Vec::from_iter(records.iter().filter(is_own));
                book.add_records(&own, &open);
            }
        });
        if let Err(error) = read {
            self.lose(error.kind.because(format!("{error}, and later launches were not measured")));
        }
    }

    /// Call once a measured kernel that has outlasted its launch is known to have ended.
    fn end_ranges(&self) {
        let _cost = self.charge("ending a sample");
        let mut meters = self.meters.lock();
        let ended: Vec<_> = meters.iter_mut().map(|(&device, it)| (device, it.end())).collect();
        drop(meters);
        let outlasting = self.books.lock().outlasting.take();
        if let Some(Measuring { device, class, .. }) = outlasting {
            self.with_book(device, |book| book.note_ending(class, Ending::BeforeLaterWork));
        }
        for (device, outcome) in ended {
            outcome.unwrap_or_else(|error| self.fail(device, error));
        }
    }

    /// Brings in the times, and the counts that are due or cannot wait. Call with the turnstile
    /// shut on idle GPUs.
    fn catch_up(&self, can_wait: impl Fn(&Book) -> bool) {
        self.end_ranges();
        let _cost = self.charge("a check");
        self.flush();
        let devices = Vec::from_iter(self.meters.lock().keys().copied());
        let is_due = |device: &usize| self.books.lock().is_collection_due(*device, &can_wait);
        devices.into_iter().filter(is_due).for_each(|device| self.collect(device));
        self.each_book(Book::review);
    }

    /// Ends the GPU's bulk count. Call after `flush`.
    fn collect(&self, device: usize) {
        let seconds = |launch| self.with_book(device, |book| book.seconds_of(launch))?;
        let collected = self.meters.lock().get_mut(&device).map(|meter| meter.collect(seconds));
        let Some((readings, bulk)) = collected else { return };
        self.with_book(device, |book| {
            readings.iter().flatten().for_each(|reading| book.add_sample(reading));
            book.add_bulk(bulk.as_ref().and_then(|counts| counts.as_deref().ok()));
        });
        let errors = readings.into_iter().filter_map(Result::err).chain(bulk.and_then(Result::err));
        errors.for_each(|error| self.fail(device, error));
    }

    /// Call with the turnstile shut, before any kernel that is not measured.
    fn end_burst(&self) {
        self.await_measured_kernel();
        let _cost = self.charge("ending a burst");
        self.trace_serially(false);
    }

    /// Keeps later work out of a measured kernel's range. That kernel may be waiting for the work,
    /// so in the end the wait is given up, with the sample.
    fn await_measured_kernel(&self) {
        let Some(kernel) = self.books.lock().outlasting else { return };
        let Measuring { device, class, began, usual_seconds, slowdown, .. } = kernel;
        let patience = launches::DRAIN + Duration::from_secs_f64(2.0 * (usual_seconds + slowdown));
        let limit = WaitLimit::Limited(patience.saturating_sub(began.elapsed()));
        if self.drain(limit).is_ok() {
            return self.end_ranges();
        }
        self.meters.lock().entry(device).and_modify(Meter::spoil);
        self.with_book(device, |book| book.note_ending(class, Ending::Waits));
    }

    fn trace_serially(&self, is_serial: bool) -> bool {
        let changed = self.tracing.lock().as_mut().map(|it| it.serialize_kernels(is_serial));
        changed.is_some_and(|changed| changed.map_err(|error| self.lose(error)).is_ok())
    }

    /// After an error of the counters, stops measuring on that GPU unless the error may pass.
    fn fail(&self, device: usize, error: Error) {
        log::debug!("GPU {device}: a launch was not measured: {error}");
        if !is_transient(&error) && error.kind != ErrorKind::SassBlind {
            self.meters.lock().entry(device).and_modify(Meter::release);
            self.with_book(device, |book| {
                book.add_bulk(None);
                book.failure = Some(error);
            });
        }
    }
}
