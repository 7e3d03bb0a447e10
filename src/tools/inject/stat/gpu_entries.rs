//! `stat`'s entries for one GPU.

use std::collections::{BTreeMap, BTreeSet};

use crate::counting::inventory::Inventory;
use crate::counting::sharing::Housekeeping;
use crate::error::{Error, Result};
use crate::nvidia::cupti::activity;
use crate::results::{GpuLabel, Name, Scope};
use crate::tools::host::Notes;
use crate::tools::inject::job::{CountedEntry, Share};
use crate::tools::ledger::{EventList, Ledger, Opening, Page, Read};

/// Open ranges or kernels by name, each with the serial number of its call.
pub type Calls = BTreeMap<Name, u64>;

pub struct GpuEntries {
    pub gpu: GpuLabel,
    pub ledger: Ledger,
    /// The address of the CUDA context that is being counted.
    context: Option<usize>,
    /// Each open name's call number, and its index in the ledger.
    open: BTreeMap<Name, (u64, usize)>,
    /// How each call is to be opened again that has been interrupted or postponed.
    reopenings: BTreeMap<u64, Opening>,
    /// [`activity::deliveries`] at the last checkpoint.
    deliveries: u64,
}

impl GpuEntries {
    pub fn new(
        inventory: &'static Inventory,
        device: usize,
        scope: Scope,
        events: &[String],
        mut event_list: EventList,
    ) -> Result<Self> {
        let notes = Notes::silent();
        for event in events {
            if let Err(error) = event_list.add(inventory, event, Some(device)) {
                notes.add(format!("GPU {device} does not count {event}: {error}"));
            }
        }
        let (gpu, ledger) = (inventory.label(device)?, Ledger::new(scope, event_list, notes));
        let (context, open, reopenings, deliveries) = Default::default();
        Ok(Self { gpu, ledger, context, open, reopenings, deliveries })
    }

    /// Switches to this context. Returns true if that interrupted the counting of another.
    pub fn move_to(&mut self, context: usize) -> bool {
        let has_moved = self.context.replace(context).is_some_and(|old| old != context);
        if has_moved {
            self.interrupt();
        }
        has_moved
    }

    /// Starts counting these calls in the current context. Returns false if any was postponed.
    pub fn open(&mut self, calls: &Calls) -> bool {
        let mut is_complete = true;
        for (name, &call) in calls {
            match self.open.get(name) {
                Some(&(known, _)) if known == call => continue,
                // Another thread has ended the earlier call, and is waiting for our lock.
                Some(&(earlier, _)) => self.close(name, earlier),
                None => {}
            }
            let opening = self.reopenings.get(&call).copied().unwrap_or(Opening::New);
            match self.ledger.open(name, opening) {
                // A later launch tries again.
                Ok(index) if self.ledger.is_postponed(index) => {
                    self.reopenings.entry(call).or_insert(Opening::Postponed);
                    self.ledger.close(index);
                    is_complete = false;
                }
                Ok(index) => drop(self.open.insert(name.clone(), (call, index))),
                Err(error) => self.ledger.notes.add(error.to_string()),
            }
        }
        is_complete
    }

    pub fn close(&mut self, name: &Name, call: u64) {
        self.reopenings.remove(&call);
        if let Some(&(_, index)) = self.open.get(name).filter(|open| open.0 == call) {
            self.open.remove(name);
            self.ledger.close(index);
        }
    }

    pub fn close_all_but(&mut self, calls: &Calls) {
        let going_on = BTreeSet::from_iter(calls.values());
        self.reopenings.retain(|call, _| going_on.contains(call));
        self.open.retain(|name, &mut (call, index)| {
            let goes_on = calls.get(name) == Some(&call);
            if !goes_on {
                self.ledger.close(index);
            }
            goes_on
        });
    }

    pub fn interrupt(&mut self) {
        for (call, index) in std::mem::take(&mut self.open).into_values() {
            self.ledger.close(index);
            self.reopenings.insert(call, Opening::Interrupted);
        }
    }

    pub fn withdraw_open_calls(&mut self) {
        self.open.values().for_each(|&(_, index)| self.ledger.withdraw_call(index));
    }

    pub fn drop_open_calls(&mut self, why: &Error) {
        self.open.values().for_each(|&(_, index)| self.ledger.spoil(index, why));
        self.close_all_but(&Calls::new());
    }

    /// Without exact counters, times come from records, which CUPTI keeps while any work is in
    /// flight. So a checkpoint waits for an idle moment, and a late one makes do with full buffers.
    pub fn prepare_checkpoint(&mut self, is_late: bool) -> Result<Read, Housekeeping> {
        let is_ready = !self.ledger.has_no_counters()
            || activity::try_to_flush().unwrap_or(true)
            || (is_late && activity::deliveries() > self.deliveries);
        if !is_ready {
            return Err(Housekeeping::ProgramIsBusy);
        }
        self.deliveries = activity::deliveries();
        self.ledger.prepare_checkpoint(is_late)
    }

    pub fn share(&mut self, read: Read) -> Result<Share> {
        let entries = self.ledger.entries(read)?;
        let has_one_pass_of_several = self.ledger.event_list.options.pass.is_some();
        let counted = |(entry, page): (_, &Page)| {
            let mut counted = CountedEntry::new(entry, None);
            counted.leaves_out_calls = page.left_out() > 0;
            if has_one_pass_of_several {
                counted.sums.extend(page.control.as_ref().and_then(|control| control.raw_sum()));
                counted.entry.values.clear();
            }
            counted
        };
        let entries = entries.into_iter().zip(&self.ledger.pages).map(counted).collect();
        let (gpu, refusal) = (self.gpu.clone(), self.ledger.refusal());
        let (copies, traced_seconds, busy_seconds) = Default::default();
        Ok(Share { gpu, entries, copies, traced_seconds, busy_seconds, refusal })
    }

    /// Releases the GPU's counters for good.
    pub fn retire(&mut self) {
        self.open.clear();
        self.ledger = Ledger::new(Scope::Total, EventList::default(), Notes::silent());
    }
}
