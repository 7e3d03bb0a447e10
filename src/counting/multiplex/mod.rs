//! Counts any events in one run: a few launches of each kernel are measured in each pass, all others
//! run untouched, and the values are scaled by the launches.
//!
//! Every launch is timed by its activity record. A measured one runs alone, with the turnstile shut.

mod book;
mod books;
mod control;
mod estimator;
mod exclusions;
mod launches;
mod meter;
mod passes;
mod schedule;
pub mod shared;
mod turnstile;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use book::{Account, Book, Figures, MOST_CLASSES};
use books::{Books, Gpu};
pub use control::MultiplexedControl;
use exclusions::Exclusions;
use launches::Measuring;
use meter::Meter;
use parking_lot::Mutex;
pub use passes::Formula;
use passes::Passes;
use turnstile::Turnstile;

use crate::constants::CUpti_ActivityKind as Kind;
use crate::counting::inventory::Inventory;
use crate::counting::sharing::{self, WaitLimit};
use crate::error::{Error, ErrorKind, Result};
use crate::nvidia::cuda::refuse_host_function;
use crate::nvidia::cupti::activity::{self, Tracing};
use crate::nvidia::cupti::padding::Padding;

const TRACED_KINDS: [Kind; 4] = [
    Kind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
    Kind::CUPTI_ACTIVITY_KIND_MEMCPY,
    Kind::CUPTI_ACTIVITY_KIND_MEMCPY2,
    Kind::CUPTI_ACTIVITY_KIND_MEMSET,
];

/// How long other threads' launches are held, so that one thread can work alone.
const HOLD: Duration = Duration::from_millis(20);

pub fn trace_launches(mut tracing: Tracing) -> Result<Tracing> {
    TRACED_KINDS.into_iter().try_for_each(|kind| tracing.enable(kind)).map(|()| tracing)
}

/// It is an [`Observer`](crate::counting::hooks::Observer), or its owner is and tells it of launches.
pub struct Multiplexer {
    inventory: &'static Inventory,
    pub exclusions: Exclusions,
    /// The locks, in their order. The last two are never held during a wait for a GPU.
    turnstile: Turnstile,
    meters: Mutex<BTreeMap<usize, Meter>>,
    measuring: Mutex<Option<Measuring>>,
    tracing: Mutex<Option<Tracing>>,
    books: Mutex<Books>,
}

impl Multiplexer {
    /// `exclusions` are patterns for kernels that are never measured.
    pub fn new(inventory: &'static Inventory, exclusions: &[String]) -> Result<Self> {
        Ok(Self {
            inventory,
            exclusions: Exclusions::new(exclusions)?,
            turnstile: Turnstile::default(),
            meters: Mutex::default(),
            measuring: Mutex::default(),
            tracing: Mutex::default(),
            books: Mutex::new(Books::new()),
        })
    }

    /// Call before the first launch that it is told of, with what `trace_launches` gave.
    pub fn begin(&self, tracing: Tracing) {
        *self.tracing.lock() = Some(tracing);
        self.turnstile.reset();
        let mut books = self.books.lock();
        books.loss = None;
        books.gpus.values_mut().for_each(|gpu| gpu.failure = None);
        // Kernels and contexts may have come and gone unseen.
        books.contexts.clear();
    }

    /// Waits until no launch is being measured, and ends the burst.
    fn await_burst_end(&self) {
        self.let_pass();
        self.turnstile.leave();
    }

    /// Gives back the counters and the tracing. Call once it is told of no more launches.
    pub fn end(&self) {
        // Its launch's end will not be told, and other threads may be waiting for it.
        if self.measuring.lock().take().is_some() {
            self.turnstile.open(false);
        }
        self.meters.lock().values_mut().for_each(Meter::release);
        *self.tracing.lock() = None;
        self.books.lock().each_book(|book| book.rotation.current = None);
    }

    /// Has a GPU count these events until `release`. Its samples stay if it has counted them before.
    pub fn want(&self, device: usize, formulas: &[Formula]) -> Result<()> {
        let join = |books: &mut Books| match books.gpus.get_mut(&device) {
            Some(gpu) if gpu.book.passes.cover(formulas) => {
                gpu.users += 1;
                Some(Ok(()))
            }
            Some(gpu) if gpu.users > 0 => Some(Err(ErrorKind::OtherControl.because(format!(
                "GPU {device} is multiplexing other events. Stop their set first, or give it these \
                 events too"
            )))),
            _ => None,
        };
        if let Some(joined) = join(&mut self.books.lock()) {
            return joined;
        }
        let passes = Arc::new(Passes::plan(self.inventory, device, formulas)?);
        let padding = Padding::of_user_range(&self.inventory.label(device)?.chip);
        let (mut meters, mut books) = (self.meters.lock(), self.books.lock());
        join(&mut books).unwrap_or_else(|| {
            let book = Book::new(passes.clone(), padding);
            books.gpus.insert(device, Gpu { book, users: 1, failure: None });
            books.budget.passes = books.gpus.values().map(|gpu| gpu.book.passes.all.len()).sum();
            drop(books);
            meters.insert(device, Meter::new(self.inventory, device, passes));
            Ok(())
        })
    }

    pub fn release(&self, device: usize) {
        self.books.lock().gpus.entry(device).and_modify(|gpu| gpu.users -= 1);
    }

    pub fn new_account(&self) -> Account {
        self.books.lock().new_account()
    }

    /// Launches are added to all accounts that are open. It never waits for a GPU.
    pub fn set_open(&self, account: Account, is_open: bool) {
        self.books.lock().set_open(account, is_open);
    }

    pub fn forget(&self, account: Account) {
        self.books.lock().forget(account);
    }

    /// Grows with each launch.
    pub fn progress(&self) -> u64 {
        self.books.lock().progress
    }

    pub fn copy_seconds(&self) -> f64 {
        self.books.lock().gpus.values().map(|gpu| gpu.book.copy_seconds()).sum()
    }

    /// `None` if the GPU was never wanted.
    pub fn with_book<T>(&self, device: usize, read: impl FnOnce(&Book) -> T) -> Option<T> {
        self.books.lock().gpus.get(&device).map(|gpu| read(&gpu.book))
    }

    /// Why the GPU's launches are no longer measured, or times are missing.
    pub fn failure(&self, device: usize) -> Option<Error> {
        let books = self.books.lock();
        books.loss.clone().or_else(|| books.gpus.get(&device)?.failure.clone())
    }

    /// Waits for the GPUs, and brings in the times and samples of all launches so far.
    pub fn settle(&self, wait_limit: WaitLimit) -> Result<()> {
        refuse_host_function()?;
        self.drain(wait_limit)?;
        // Another thread may be measuring a long kernel, which was not launched before this call.
        if self.turnstile.close(Instant::now() + HOLD) {
            scopeguard::defer!(self.turnstile.open(false));
            self.end_burst();
        }
        self.flush();
        Ok(())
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
        let tracing = self.tracing.lock();
        let Some(tracing) = tracing.as_ref() else { return };
        let mut records = Vec::new();
        let decoded = std::iter::from_fn(|| tracing.take_buffer())
            .try_for_each(|buffer| buffer.decode(&mut records).map(drop));
        match decoded.and_then(|()| tracing.take_dropped()) {
            Ok(0) if tracing.has_given_way() => self.lose(ErrorKind::DataLost.because(
                "the program started a CUPTI tracer of its own, and cuptie made way for it, so later \
                 launches are neither timed nor measured",
            )),
            Ok(0) => {}
            Ok(dropped) => self.lose(ErrorKind::DataLost.because(format!(
                "CUPTI dropped the times of {dropped} launches, and later ones were not measured"
            ))),
            Err(error) => self.lose(error),
        }
        records.sort_by_key(|record| record.start);
        let mut books = self.books.lock();
        for record in &mut records {
            books.overlaps.trim(record);
            let gpu = record.activity.stream().and_then(|it| books.gpus.get_mut(&it.device));
            gpu.into_iter().for_each(|gpu| gpu.book.add_record(record, &self.exclusions));
        }
        if !records.is_empty() {
            books.each_book(Book::review);
            books.note_fresh_times();
        }
    }

    /// Waits for a measured kernel that has outlasted its launch.
    fn end_ranges(&self) {
        let mut meters = self.meters.lock();
        let ended: Vec<_> = meters.iter_mut().map(|(&device, it)| (device, it.end())).collect();
        drop(meters);
        self.books.lock().copies_wait_until = None;
        for (device, outcome) in ended {
            outcome.unwrap_or_else(|error| self.fail(device, error));
        }
    }

    /// Call with the turnstile shut. The measured launches have ended.
    fn collect(&self) {
        let mut meters = self.meters.lock();
        let collected: Vec<_> = meters.iter_mut().map(|(&gpu, it)| (gpu, it.collect())).collect();
        drop(meters);
        self.flush();
        for (device, samples) in collected.into_iter().filter(|(_, all)| !all.is_empty()) {
            let (samples, errors): (Vec<_>, Vec<_>) = samples.into_iter().partition(Result::is_ok);
            if let Some(gpu) = self.books.lock().gpus.get_mut(&device) {
                samples.iter().flatten().for_each(|sample| gpu.book.add_sample(sample));
                gpu.book.review();
            }
            errors.into_iter().filter_map(Result::err).for_each(|error| self.fail(device, error));
        }
    }

    /// Call with the turnstile shut, before any launch that is not measured.
    fn end_burst(&self) {
        self.end_ranges();
        let began = Instant::now();
        if self.meters.lock().values().any(|meter| meter.owed() > 0) {
            self.collect();
        }
        self.trace_serially(false);
        let mut books = self.books.lock();
        books.each_book(|book| book.rotation.end_burst());
        books.budget.spend(began.elapsed().as_secs_f64());
    }

    fn trace_serially(&self, is_serial: bool) -> bool {
        let changed = self.tracing.lock().as_mut().map(|it| it.serialize_kernels(is_serial));
        changed.is_some_and(|changed| changed.map_err(|error| self.lose(error)).is_ok())
    }

    /// After an error of the counters, stops measuring on that GPU unless the error may pass.
    fn fail(&self, device: usize, error: Error) {
        log::debug!("GPU {device}: a launch was not measured: {error}");
        let may_pass = error.is_conflict() && error.kind != ErrorKind::CountersBusy;
        if !may_pass && error.kind != ErrorKind::SassBlind {
            self.meters.lock().entry(device).and_modify(Meter::release);
            self.books.lock().gpus.entry(device).and_modify(|gpu| gpu.failure = Some(error));
        }
    }
}
