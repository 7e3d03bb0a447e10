//! What all GPUs share: the open accounts and the budget.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::book::{Account, Book};
use super::schedule::{Budget, Choice};
use crate::error::Error;
use crate::nvidia::cupti::activity::Overlaps;

/// CUPTI delivers times by the thousand, which in a short run is too late to show a change in a
/// kernel's work. So from this many launches on, they are fetched whenever the launches have doubled.
const FIRST_TIME_CHECK: u64 = 128;

pub struct Gpu {
    pub book: Book,
    /// The running sets that have events on it.
    pub users: usize,
    /// Why it measures no more launches.
    pub failure: Option<Error>,
}

pub struct Books {
    pub gpus: BTreeMap<usize, Gpu>,
    /// The GPU of each context that has had a launch, by its address.
    pub contexts: BTreeMap<usize, usize>,
    pub budget: Budget,
    began: Instant,
    open: BTreeSet<Account>,
    /// A copy of `open` that launches share.
    shared_open: Option<Arc<[Account]>>,
    last_account: u64,
    /// Grows with each launch.
    pub progress: u64,
    /// The `progress` at which times are next fetched, unless they arrive before.
    times_due_at: u64,
    /// Since the GPUs were last idle, a kernel was launched that may wait for a later one.
    pub has_waiting_kernel: bool,
    /// Nothing is measured until then, as the GPUs could not be waited for.
    pub resting_until: Option<Instant>,
    /// A measured kernel has outlasted its launch, and copies wait for it until then.
    pub copies_wait_until: Option<Instant>,
    pub overlaps: Overlaps,
    /// Why launches have gone unseen or untimed.
    pub loss: Option<Error>,
}

impl Books {
    pub fn new() -> Self {
        Self {
            gpus: BTreeMap::new(),
            contexts: BTreeMap::new(),
            budget: Budget::default(),
            began: Instant::now(),
            open: BTreeSet::new(),
            shared_open: None,
            last_account: 0,
            progress: 0,
            times_due_at: FIRST_TIME_CHECK,
            has_waiting_kernel: false,
            resting_until: None,
            copies_wait_until: None,
            overlaps: Overlaps::default(),
            loss: None,
        }
    }

    pub fn new_account(&mut self) -> Account {
        self.last_account += 1;
        Account(self.last_account)
    }

    pub fn set_open(&mut self, account: Account, is_open: bool) {
        if if is_open { self.open.insert(account) } else { self.open.remove(&account) } {
            self.shared_open = None;
        }
    }

    pub fn forget(&mut self, account: Account) {
        self.set_open(account, false);
        self.each_book(|book| book.forget(account));
    }

    /// `None` if no account is open.
    pub fn open_accounts(&mut self) -> Option<Arc<[Account]>> {
        let open = self.shared_open.get_or_insert_with(|| self.open.iter().copied().collect());
        (!open.is_empty()).then(|| open.clone())
    }

    pub fn each_book(&mut self, change: impl Fn(&mut Book)) {
        self.gpus.values_mut().for_each(|gpu| change(&mut gpu.book));
    }

    pub fn note_fresh_times(&mut self) {
        self.times_due_at = self.times_due_at.max(2 * self.progress);
    }

    /// True once for each time that they are.
    pub fn are_times_due(&mut self) -> bool {
        let are_due = self.progress >= self.times_due_at && self.may_wait(Instant::now());
        if are_due {
            self.note_fresh_times();
        }
        are_due
    }

    fn may_wait(&self, now: Instant) -> bool {
        self.loss.is_none() && self.resting_until.is_none_or(|until| now >= until)
    }

    pub fn choose(&mut self, device: usize, class: usize) -> Option<Choice> {
        let now = Instant::now();
        let may_wait = self.may_wait(now);
        let gpu = self.gpus.get_mut(&device).filter(|gpu| may_wait && gpu.failure.is_none())?;
        gpu.book.choose(class, &self.budget, (now - self.began).as_secs_f64())
    }

    pub fn carry_out(&mut self, device: usize, choice: Choice) {
        if let Some(gpu) = self.gpus.get_mut(&device) {
            gpu.book.rotation.begin(choice, &mut self.budget, self.began.elapsed().as_secs_f64());
        }
    }
}
