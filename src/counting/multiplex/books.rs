//! What all GPUs share: the open accounts and the budget.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::book::{Account, Book};
use super::schedule::{Budget, Step};
use crate::error::Error;
use crate::nvidia::cupti::Correlation;

/// CUPTI delivers times by the thousand, which is too late to show a change in a kernel's work. So
/// times are fetched whenever the launches have grown by this many, and by a quarter.
const LAUNCHES_BETWEEN_CHECKS: u64 = 8;

/// The launch that is being measured.
#[derive(Clone, Copy)]
pub struct Measuring {
    pub correlation: Correlation,
    pub device: usize,
    pub class: usize,
    pub began: Instant,
    /// How long the kernel would have run anyway.
    pub usual_seconds: f64,
    /// How much longer the kernel is expected to run.
    pub slowdown: f64,
}

#[derive(Default)]
pub struct Books {
    pub gpus: BTreeMap<usize, Book>,
    /// The GPU of each context that has had a launch, by its address.
    pub contexts: BTreeMap<usize, usize>,
    pub budget: Budget,
    /// What had been spent before a collection that was asked for, until the counters run again.
    excused_from: Option<f64>,
    open: BTreeSet<Account>,
    /// A copy of `open` that launches share.
    shared_open: Option<Arc<[Account]>>,
    /// Grows with each launch.
    pub progress: u64,
    /// The `progress` at the last start, and at which the next check is due.
    at_start: u64,
    check_due: u64,
    /// Since the GPUs were last idle, a kernel was launched that may wait for a later one.
    pub has_waiting_kernel: bool,
    /// Nothing is measured until then, as the GPUs could not be waited for.
    pub resting_until: Option<Instant>,
    /// A measured kernel that was still running when its launch returned.
    pub outlasting: Option<Measuring>,
    /// Why launches have gone unseen or untimed.
    pub loss: Option<Error>,
}

impl Books {
    /// Launches are added to all accounts that are open.
    pub fn set_open(&mut self, account: Account, is_open: bool) {
        if if is_open { self.open.insert(account) } else { self.open.remove(&account) } {
            self.shared_open = None;
        }
    }

    pub fn forget(&mut self, account: Account) {
        self.set_open(account, false);
        self.gpus.values_mut().for_each(|book| drop(book.tallies.remove(&account)));
    }

    pub fn open_accounts(&mut self) -> Arc<[Account]> {
        self.shared_open.get_or_insert_with(|| self.open.iter().copied().collect()).clone()
    }

    /// A collection that cannot wait is the program's own wish, and leaves the budget for samples.
    pub fn is_collection_due(&mut self, device: usize, can_wait: impl Fn(&Book) -> bool) -> bool {
        let Some(book) = self.gpus.get_mut(&device) else { return false };
        let is_asked_for = !can_wait(book);
        self.excused_from = self.excused_from.or(is_asked_for.then_some(self.budget.spent));
        is_asked_for || book.is_collection_due(&self.budget)
    }

    /// Call after each change of the counters. The first is the set-up, which takes 0.3 to 0.9 s
    /// whatever is measured.
    pub fn end_excuse(&mut self) {
        let from = self.excused_from.take().or((self.progress == 0).then_some(0.0));
        self.budget.spent = from.unwrap_or(self.budget.spent);
    }

    /// Has checks come as often as at the beginning of a run.
    pub fn start_checks(&mut self) {
        (self.at_start, self.check_due) = (self.progress, self.progress + LAUNCHES_BETWEEN_CHECKS);
    }

    /// Returns true once for each check.
    pub fn take_due_check(&mut self) -> bool {
        let is_due = self.progress >= self.check_due && self.loss.is_none();
        if is_due {
            let launches = (self.progress - self.at_start) / 4;
            self.check_due = self.progress + launches.max(LAUNCHES_BETWEEN_CHECKS);
        }
        is_due
    }

    pub fn is_resting(&self) -> bool {
        self.resting_until.is_some_and(|until| Instant::now() < until)
    }

    /// `Step::Skip` unless the counters need a change for the launch.
    pub fn choose(&self, device: usize, (class, context): (usize, usize), is_chosen: bool) -> Step {
        let book = self.gpus.get(&device).filter(|book| book.users > 0 && book.failure.is_none());
        let Some(book) = book.filter(|_| self.loss.is_none() && !self.is_resting()) else {
            return Step::Skip;
        };
        let (launch, counted) = (book.candidate(class, is_chosen), book.bulk.context);
        // Moving to another context is a new set-up, which only a sample is worth.
        match book.schedule.choose(launch, &self.budget) {
            Step::Count if counted.is_some() || !is_chosen => Step::Skip,
            Step::Measure(_) if !is_chosen && counted != Some(context) => Step::Skip,
            step => step,
        }
    }
}
