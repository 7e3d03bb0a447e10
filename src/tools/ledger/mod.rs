//! Calls, time and totals by name, over any number of calls.
//!
//! Each name has a control that runs while the name is open. A counting error never fails a call.
//! The error leaves a note and drops that call's counts, or else all of the name's doubtful ones.
//! Under multiplexing there are no controls, and the values are `Estimates`.

mod estimates;
mod event_list;
mod names;
mod page;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use estimates::Estimates;
pub use event_list::EventList;
pub use names::{CUPTIE_MAX_REGIONS, family_of};
use names::{Names, Place};
pub use page::Page;
use page::{Counting, OpenPeriod};
use parking_lot::{Mutex, MutexGuard};

use crate::counting::backend::Extent;
use crate::counting::control::Control;
use crate::counting::launch_counter::is_transient;
use crate::counting::multiplex::Multiplexer;
use crate::counting::sharing::{self, Housekeeping, WaitLimit};
use crate::error::{Error, ErrorKind, Result};
use crate::nvidia::cuda::{Context, lock_unless_in_host_function};
use crate::os::process;
use crate::results::{Entry, Kind, Name, Scope, readable};
use crate::tools::host::Notes;

const PADDED: &str = "some kernels ran between graphs or beside the program's own event sets, so \
                      their seconds include about 4 us of measuring, and their elapsed times and \
                      sm_activity about 15 us";

const PART_OF_THE_WORK: &str = "the GPU's work had not ended at the last read, so an entry that \
                                was still open has only a part of that work";

const MOST_NOTES_ON_CALLS: usize = 16;

/// How far [`Ledger::entries`] goes for the latest counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Read {
    /// Waits for the GPU. Fails, and loses nothing, during a stream capture.
    Waiting,
    /// As of the last collection.
    AsCollected,
    /// For a GPU whose work does not end. Open names then have a part of that work. Fails if
    /// ranges hold counts, as CUPTI gives those only once the GPU is idle.
    BesideWork,
}

impl Read {
    /// `obstacle` says why the GPU could not be waited for.
    pub fn after(obstacle: Option<&Error>) -> Self {
        let is_busy = obstacle.is_some_and(|error| error.kind == ErrorKind::GpuBusy);
        if is_busy { Self::BesideWork } else { Self::Waiting }
    }

    /// Takes a ledger's lock, whose holder may be waiting for the GPU.
    pub fn lock<T>(self, ledger: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
        const LOCK_TIMEOUT: Duration = Duration::from_millis(20);
        match self {
            Self::Waiting => lock_unless_in_host_function(ledger),
            _ => ledger.try_lock_for(LOCK_TIMEOUT).ok_or_else(endless_work),
        }
    }
}

fn not_counted(cause: &Error) -> String {
    format!("not counted: {cause}")
}

fn endless_work() -> Error {
    ErrorKind::GpuBusy.because("the GPU's work does not end")
}

#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    New,
    /// Another try at a call that [was postponed](Ledger::is_postponed) and closed.
    Postponed,
    /// The call goes on after `cudaProfilerStop`, or after work in another context.
    Interrupted,
}

pub struct Ledger {
    scope: Scope,
    pub event_list: EventList,
    pub estimates: Option<Estimates>,
    /// The error of a first call, which has shown that counting is impossible.
    veto: Option<Error>,
    pub has_counted: bool,
    /// The last `entries` were read beside running work.
    is_partial: bool,
    /// How often the end of a call has waited for the GPU.
    pub waits: u64,
    /// In the order of their first calls.
    pub pages: Vec<Page>,
    names: Names,
    /// The indices of the pages with an open call.
    open: BTreeSet<usize>,
    pub notes: Notes,
}

impl Ledger {
    pub fn new(scope: Scope, event_list: EventList, notes: Notes) -> Self {
        let (estimates, veto, has_counted, is_partial, waits, pages, names, open) =
            Default::default();
        Self {
            scope,
            event_list,
            estimates,
            veto,
            has_counted,
            is_partial,
            waits,
            pages,
            names,
            open,
            notes,
        }
    }

    /// The note that says why nothing could be counted.
    pub fn refusal(&self) -> Option<String> {
        let veto = self.veto.clone().filter(|_| self.has_no_counters());
        veto.or_else(|| self.estimates.as_ref()?.refusal()).as_ref().map(not_counted)
    }

    /// Whether no control has counted, and none will.
    pub fn has_no_counters(&self) -> bool {
        !self.has_counted && !self.may_count()
    }

    fn may_count(&self) -> bool {
        self.veto.is_none() && self.event_list.is_exact()
    }

    /// For a multiplexed list of events, before the first call.
    pub fn multiplex_with(&mut self, multiplexer: Result<Arc<Multiplexer>>) {
        let formulas = &self.event_list.formulas;
        if !formulas.is_empty() {
            let estimates = multiplexer.and_then(|it| Estimates::new(it, formulas.clone()));
            self.estimates = estimates.inspect_err(|error| self.notes.add(not_counted(error))).ok();
        }
    }

    /// Begins a call, and returns the index to `close`.
    pub fn open(&mut self, name: &Name, opening: Opening) -> Result<usize> {
        let index = self.index_of(name)?;
        let page = &mut self.pages[index];
        page.calls += u64::from(opening == Opening::New);
        if opening == Opening::Interrupted {
            // A reading since the interruption holds only a part of this call.
            page.last_whole_reading.take_if(|reading| reading.calls == page.counted_calls);
            self.enter(index).is_resumed = true;
        } else {
            page.is_last_call_dropped = false;
            let period = self.enter(index);
            period.calls += 1;
            self.pages[index].counted_calls += u64::from(period.counting == Counting::On);
        }
        Ok(index)
    }

    fn enter(&mut self, index: usize) -> &mut OpenPeriod {
        let period = self.pages[index].open.take().unwrap_or_else(|| {
            self.estimates.iter_mut().for_each(|estimates| estimates.set_open(index, true));
            let counting = self.resume(index);
            OpenPeriod { counting, depth: 0, calls: 0, began: Instant::now(), is_resumed: false }
        });
        self.open.insert(index);
        self.pages[index].open.insert(OpenPeriod { depth: period.depth + 1, ..period })
    }

    fn index_of(&mut self, name: &Name) -> Result<usize> {
        let scope: &str = self.scope.into();
        let name = match self.names.place(name) {
            Place::Known(index) => return Ok(index),
            Place::New => name.clone(),
            Place::NewShared(shared) => {
                self.notes.add(format!(
                    "there are more than {CUPTIE_MAX_REGIONS} numbered {scope} names, so later ones \
                     that differ only in their numbers share an entry, which ends in \"(the rest)\""
                ));
                shared
            }
            Place::NoRoom => {
                return Err(ErrorKind::TooMany.because(format!(
                    "there are more {scope} names than the limit of {CUPTIE_MAX_REGIONS}, and the \
                     later ones are left out"
                )));
            }
        };
        self.pages.push(Page { name, ..Page::default() });
        Ok(self.pages.len() - 1)
    }

    fn resume(&mut self, index: usize) -> Counting {
        let may_count = self.may_count();
        let page = &mut self.pages[index];
        let is_kernel = self.scope == Scope::Kernel && page.name.kind != Kind::Graphs;
        let resumed = match &mut page.control {
            _ if page.is_last_call_dropped => return Counting::Off,
            Some(control) => control.resume(),
            None if page.has_failed || !may_count => return Counting::Off,
            None => self.event_list.control().and_then(|control| {
                let extent = if is_kernel { Extent::OneKernel } else { Extent::AnyWork };
                let mut control = control.with_extent(extent);
                control.resume()?;
                (page.control, self.has_counted) = (Some(control), true);
                Ok(())
            }),
        };
        match resumed {
            Ok(()) => return Counting::On,
            Err(error) if is_transient(&error) => {
                self.notes.add(format!("calls are left out while {error}"));
                return Counting::NotYet;
            }
            Err(error) if page.control.is_none() => {
                self.notes.add(not_counted(&error));
                self.veto = Some(error);
            }
            Err(error) => self.spoil(index, &error),
        }
        Counting::Off
    }

    pub fn close(&mut self, index: usize) {
        let page = &mut self.pages[index];
        let Some(period) = &mut page.open else { return };
        period.depth -= 1;
        if period.depth > 0 {
            return;
        }
        match page.running_control().map(Control::pause) {
            Some(Ok(())) => self.waits += 1,
            Some(Err(error)) => self.spoil(index, &error),
            None => {}
        }
        let page = &mut self.pages[index];
        page.time += page.open.take().map(|period| period.began.elapsed()).unwrap_or_default();
        self.open.remove(&index);
        self.estimates.iter_mut().for_each(|estimates| estimates.set_open(index, false));
    }

    /// Takes back the latest call of an open name, which turned out to run nothing.
    pub fn withdraw_call(&mut self, index: usize) {
        let page = &mut self.pages[index];
        if let Some(period) = page.open.as_mut().filter(|period| period.calls > 0) {
            period.calls -= 1;
            page.calls -= 1;
            page.counted_calls -= u64::from(period.counting == Counting::On);
        }
    }

    /// True if an open name is not counted yet, as during a stream capture.
    pub fn is_postponed(&self, index: usize) -> bool {
        self.pages[index].counting() == Counting::NotYet
    }

    /// True if the open call cannot have counted the work of `context`.
    pub fn misses(&mut self, index: usize, context: Context, on_any_gpu: bool) -> bool {
        let control = self.pages[index].running_control();
        control.is_some_and(|control| control.misses(context, on_any_gpu))
    }

    /// Leaves out the name's open call if that is enough, or else all calls since its last reading.
    pub fn spoil(&mut self, index: usize, error: &Error) {
        let page = &mut self.pages[index];
        // An error in one graph launch, such as blind `sass` counters, applies to them all.
        let may_recover = page.name.kind != Kind::Graphs;
        let title = self.scope.title(&page.name.to_string());
        self.notes.add(if may_recover && page.drop_open_calls() {
            format!("a call of {title} has no counts: {error}")
        } else {
            page.fail();
            let extent = if page.last_whole_reading.is_some() { "later counts" } else { "counts" };
            format!("{title} has no {extent}: {error}")
        });
    }

    pub fn all_notes(&self) -> Vec<String> {
        let mut short = self.pages.iter().filter(|page| page.left_out() > 0);
        let number = |count: u64| readable(count as f64);
        let note = |page: &Page| {
            let (some, all) = (number(page.left_out()), number(page.calls));
            format!(
                "calls left out of {}: {some} of {all}",
                self.scope.title(&page.name.to_string())
            )
        };
        let mut notes = self.notes.to_vec();
        let is_cut_short = self.is_partial && self.is_sampled() && !self.open.is_empty();
        notes.extend(is_cut_short.then(|| PART_OF_THE_WORK.into()));
        notes.extend(self.estimates.iter().flat_map(Estimates::notes));
        notes.extend(short.by_ref().take(MOST_NOTES_ON_CALLS).map(note));
        let others: u64 = short.map(Page::left_out).sum();
        notes.extend((others > 0).then(|| format!("calls left out of others: {}", number(others))));
        notes
    }

    pub fn open_indices(&self) -> impl Iterator<Item = usize> {
        self.open.iter().copied()
    }

    pub fn open_names(&self) -> impl Iterator<Item = String> {
        self.open_indices().map(|index| self.pages[index].name.to_string())
    }

    /// Open names have their totals up to now.
    pub fn entries(&mut self, read: Read) -> Result<Vec<Entry>> {
        let limit = match read {
            Read::Waiting => WaitLimit::Unlimited("a read"),
            Read::AsCollected | Read::BesideWork => WaitLimit::HOUSEKEEPING,
        };
        let estimates = self.estimates.as_ref().filter(|_| !process::is_exiting());
        estimates.inspect(|it| it.multiplexer.settle_or_flush(limit, read == Read::AsCollected));
        self.is_partial = read == Read::BesideWork && self.collect_if_idle().is_err();
        if self.is_partial {
            if !self.is_sampled() {
                return Err(endless_work());
            }
            // One cut fetches the counts of all names.
            let mut controls = self.pages.iter_mut().filter_map(|it| it.control.as_mut());
            controls
                .find(|control| control.is_owed())
                .map(Control::read_without_waiting)
                .transpose()?;
        }
        // The read of one open name collects for all, of which there may be thousands.
        let mut is_collected = false;
        let mut entries = Vec::new();
        for index in 0..self.pages.len() {
            let is_running = |ledger: &Self| ledger.pages[index].counting() == Counting::On;
            let waits = read == Read::Waiting && !(is_collected && is_running(self));
            let fetch = if waits { Control::read } else { Control::read_as_collected };
            entries.push(self.entry(index, fetch)?);
            is_collected |= is_running(self);
        }
        Ok(entries)
    }

    /// Fetches the counts that are still in the hardware, unless a GPU is busy.
    fn collect_if_idle(&self) -> Result<(), Housekeeping> {
        let is_owed = self.pages.iter().flat_map(|page| &page.control).any(Control::is_owed);
        let mut tries = self.event_list.devices().filter(|_| is_owed).map(sharing::collect_if_idle);
        tries.find(|&outcome| outcome != Housekeeping::Done).map_or(Ok(()), Err)
    }

    /// How a checkpoint can read the entries now. See [`Tool::checkpoint`](super::host::Tool).
    pub fn prepare_checkpoint(&self, is_late: bool) -> Result<Read, Housekeeping> {
        match self.collect_if_idle() {
            Err(_) if is_late && self.is_sampled() => Ok(Read::BesideWork),
            collected => collected.map(|()| Read::AsCollected),
        }
    }

    fn is_sampled(&self) -> bool {
        self.event_list.devices().all(sharing::is_sampling)
    }

    fn entry(&mut self, index: usize, read: fn(&mut Control) -> Result<Vec<f64>>) -> Result<Entry> {
        let values = loop {
            match self.pages[index].control.as_mut().map(read).transpose() {
                Ok(values) => break values,
                Err(error) if is_transient(&error) => return Err(error),
                // This drops the open call or the control, so the loop ends.
                Err(error) => self.spoil(index, &error),
            }
        };
        let page = &mut self.pages[index];
        if page.control.as_ref().is_some_and(Control::is_padded) {
            self.notes.add(PADDED.to_owned());
        }
        let reading = page.reading(values);
        let values = self.event_list.names().map(str::to_owned).zip(reading.values).collect();
        let seconds = Some(reading.time.as_secs_f64());
        let mut entry = Entry::new(self.scope, page.name.clone(), reading.calls, seconds, values);
        self.estimates.iter().for_each(|estimates| estimates.fill(index, &mut entry));
        Ok(entry)
    }
}
