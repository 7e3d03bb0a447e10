//! An event set whose values are estimates.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::shared::{self, Running};
use super::{Account, Book, Formula, Multiplexer};
use crate::counting::inventory::Inventory;
use crate::counting::plan::check_event_count;
use crate::counting::sharing::WaitLimit;
use crate::error::{ErrorKind, Result};
use crate::events::event::Event;
use crate::logging::{warn_once, warn_once_of};
use crate::nvidia::cupti::Cupti;
use crate::os::process;
use crate::results::{Estimate, TOLERABLE_LEFT_OUT};

/// PAPI has no error bars, so a larger share of a value gets a warning.
const TOLERABLE_ERROR: f64 = 0.1;

pub struct MultiplexedControl {
    inventory: &'static Inventory,
    pub events: Vec<Event>,
    /// By device, in the order of the events.
    formulas: BTreeMap<usize, Vec<Formula>>,
    multiplexer: Arc<Multiplexer>,
    run: Option<Run>,
    /// The values as last read. `None` before the first start.
    readings: Option<Vec<(f64, Estimate)>>,
    /// For each event, what `reset_to_last_read` has taken off its total, and the uncertainty of that.
    offsets: Vec<(f64, f64)>,
    /// What `Multiplexer::progress` gave before that read.
    read_at: Option<u64>,
    /// PAPI cannot stop a set whose read fails, so a failure is reported only once.
    is_failure_reported: bool,
}

/// From a start to a stop.
struct Run {
    running: Running,
    account: Account,
    devices: Vec<usize>,
}

impl Drop for Run {
    fn drop(&mut self) {
        let mut books = self.running.0.books.lock();
        books.forget(self.account);
        self.devices.iter().for_each(|&it| _ = books.gpus.entry(it).and_modify(|it| it.users -= 1));
    }
}

impl MultiplexedControl {
    /// Claims no GPU and creates no context.
    pub fn new(inventory: &'static Inventory, names: &[&str]) -> Result<Self> {
        check_event_count(names.len())?;
        let events =
            names.iter().map(|name| inventory.resolve(name)).collect::<Result<Vec<_>>>()?;
        let mut formulas = BTreeMap::<_, Vec<_>>::new();
        for event in &events {
            formulas.entry(event.device).or_default().push(Formula::of(inventory, event, false)?);
        }
        Ok(Self {
            inventory,
            offsets: vec![(0.0, 0.0); events.len()],
            events,
            formulas,
            multiplexer: shared::multiplexer(inventory)?,
            run: None,
            readings: None,
            read_at: None,
            is_failure_reported: false,
        })
    }

    pub fn start(&mut self) -> Result<()> {
        if self.run.is_some() {
            return Err(ErrorKind::AlreadyRunning.because("the control is already running"));
        }
        // PAPI shows its users only the return code, so the reason goes to stderr.
        let run =
            self.begin().inspect_err(|error| warn_once(&format!("cannot start counting: {error}")));
        self.run = Some(run?);
        self.is_failure_reported = false;
        self.clear();
        Ok(())
    }

    fn begin(&self) -> Result<Run> {
        self.inventory.check_for_gpus()?;
        if Cupti::is_counting_forbidden() {
            Cupti::get()?.initialize_profiler()?;
        }
        let multiplexer = &self.multiplexer;
        let running = Running::begin(multiplexer)?;
        let mut run = Run { running, account: Account::unused(), devices: Vec::new() };
        for (&device, formulas) in &self.formulas {
            multiplexer.want(device, formulas)?;
            run.devices.push(device);
        }
        // A bulk count corrects only the sets that have all of its launches.
        let _ = self.multiplexer.settle(WaitLimit::HOUSEKEEPING, |_| false);
        multiplexer.books.lock().set_open(run.account, true);
        Ok(run)
    }

    fn clear(&mut self) {
        self.readings = Some(vec![Default::default(); self.events.len()]);
        self.offsets.fill((0.0, 0.0));
        self.read_at = None;
    }

    /// The set keeps running if the GPU cannot be waited for: in a capture or a host function.
    pub fn stop(&mut self) -> Result<()> {
        if self.run.is_none() {
            return Err(ErrorKind::NotRunning.because("the control is not running"));
        }
        self.update(true)?;
        let reported = self.report();
        self.run = None;
        reported
    }

    pub fn reset(&mut self) -> Result<()> {
        if let Some(Run { account, .. }) = &mut self.run {
            let _ = self.multiplexer.settle(WaitLimit::HOUSEKEEPING, |_| false);
            let mut books = self.multiplexer.books.lock();
            books.forget(std::mem::replace(account, Account::unused()));
            books.set_open(*account, true);
        }
        if self.readings.is_some() {
            self.clear();
        }
        Ok(())
    }

    /// Keeps the work since the last read, and the work that had no value then, where subtraction
    /// can do that.
    pub fn reset_to_last_read(&mut self) -> Result<()> {
        let Ok(readings) = self.readings() else { return Ok(()) };
        if !self.events.iter().all(Event::is_additive) {
            return self.reset();
        }
        self.offsets =
            readings.iter().map(|(value, it)| (value.max(0.0), it.uncertainty)).collect();
        Ok(())
    }

    /// A value is NaN if there were launches, and none has been measured for its event.
    pub fn read(&mut self) -> Result<Vec<f64>> {
        self.update(false).and_then(|()| self.report())?;
        let totals = self.readings()?.iter().zip(&self.offsets);
        Ok(totals.map(|((value, _), (offset, _))| value - offset).collect())
    }

    pub fn estimates(&self) -> Result<Vec<Estimate>> {
        let both = self.readings()?.iter().zip(&self.offsets);
        Ok(both
            .map(|(&(_, it), offset)| Estimate { uncertainty: it.uncertainty + offset.1, ..it })
            .collect())
    }

    fn readings(&self) -> Result<&[(f64, Estimate)]> {
        let readings = self.readings.as_deref();
        readings.ok_or_else(|| ErrorKind::NotRunning.because("the control has not been started"))
    }

    fn update(&mut self, is_last: bool) -> Result<()> {
        let (Some(run), Some(readings)) = (&self.run, &mut self.readings) else { return Ok(()) };
        if !process::is_exiting() {
            let can_wait = |book: &Book| !is_last && book.can_read_without_bulk(Some(run.account));
            match self.multiplexer.settle(WaitLimit::Unlimited("a read"), can_wait) {
                Err(error) if error.is_conflict() => return Err(error),
                Err(error) => self.multiplexer.lose(error),
                Ok(()) => {}
            }
        }
        // Only the records show launches that had no callback.
        let progress = self.multiplexer.progress();
        if self.read_at == Some(progress) && !is_last {
            return Ok(());
        }
        for (&device, formulas) in &self.formulas {
            let figures =
                self.multiplexer.with_book(device, |it| it.figures(run.account, formulas));
            let own = readings.iter_mut().zip(&self.events).filter(|(_, it)| it.device == device);
            for ((old, event), value) in own.zip(figures.unwrap_or_default().values) {
                let mut new = (value.best, value.estimate);
                // Tools subtract readings, so a later sample must not make a count go back.
                if event.is_additive() && old.0 > new.0 {
                    new.1.uncertainty += old.0 - new.0;
                    new.0 = old.0;
                }
                *old = new;
            }
        }
        self.read_at = Some(progress);
        Ok(())
    }

    fn report(&mut self) -> Result<()> {
        let Some(run) = self.run.as_ref().filter(|_| !self.is_failure_reported) else {
            return Ok(());
        };
        if let Some(error) = run.devices.iter().find_map(|&gpu| self.multiplexer.failure(gpu)) {
            self.is_failure_reported = true;
            warn_once_of(&error.message, ". The set's estimates rest on any samples so far");
            return Err(error);
        }
        let left_out = self.readings()?.iter().map(|(_, estimate)| estimate.left_out);
        let worst = left_out.zip(&self.events).max_by(|left, right| left.0.total_cmp(&right.0));
        if let Some((share, event)) = worst.filter(|(share, _)| *share > TOLERABLE_LEFT_OUT) {
            static WARNING: std::sync::Once = std::sync::Once::new();
            WARNING.call_once(|| {
                log::warn!(
                    "a multiplexed reading of {} is a guess for {:.0}% of the GPU time, as no sample gives a \
                     scale for that work. A kernel may run too seldom or too briefly for a pass",
                    event.spelling(None),
                    100.0 * share
                );
            });
        }
        let mut readings = self.readings()?.iter().zip(&self.events);
        if let Some(((value, estimate), event)) =
            readings.find(|((value, it), _)| it.may_be_off_by(TOLERABLE_ERROR, *value))
        {
            static WARNING: std::sync::Once = std::sync::Once::new();
            WARNING.call_once(|| {
                log::warn!(
                    "a multiplexed reading of {} is rough (± {}): its launches differ, or few were \
                     measured. Later readings make up for its error, so their differences may be \
                     far off too",
                    event.spelling(None),
                    estimate.spread(*value)
                );
            });
        }
        Ok(())
    }
}
