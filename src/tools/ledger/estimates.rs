//! A ledger's values under multiplexing: each name has an account with the multiplexer.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::not_counted;
use crate::counting::multiplex::{Account, Book, Figures, Formula, Multiplexer, Value};
use crate::error::{Error, Result};
use crate::events::launch::LaunchSums;
use crate::results::{Entry, Estimate, Kind, Scope};

pub struct Estimates {
    pub multiplexer: Arc<Multiplexer>,
    /// By device.
    formulas: BTreeMap<usize, Vec<Formula>>,
    /// By the ledger's indices.
    accounts: Vec<Account>,
}

impl Estimates {
    /// The GPUs count these events for as long as the multiplexer runs.
    pub fn new(
        multiplexer: Arc<Multiplexer>,
        formulas: BTreeMap<usize, Vec<Formula>>,
    ) -> Result<Self> {
        formulas.iter().try_for_each(|(&device, formulas)| multiplexer.want(device, formulas))?;
        Ok(Self { multiplexer, formulas, accounts: Vec::new() })
    }

    pub fn set_open(&mut self, index: usize, is_open: bool) {
        self.accounts.resize_with(self.accounts.len().max(index + 1), Account::unused);
        self.multiplexer.books.lock().set_open(self.accounts[index], is_open);
    }

    /// Why nothing at all was measured.
    pub fn refusal(&self) -> Option<Error> {
        let of_gpu =
            |&device| self.multiplexer.with_book(device, |book| book.refusal().cloned())?;
        self.formulas.keys().map(of_gpu).collect::<Option<Vec<_>>>()?.pop()
    }

    /// The formulas of each GPU. One whose counters were refused has only times.
    fn counted(&self) -> impl Iterator<Item = (usize, &[Formula])> {
        self.formulas.iter().map(|(&device, formulas)| {
            let is_refused = self.multiplexer.with_book(device, |book| book.refusal().is_some());
            (device, if is_refused == Some(true) { &[] } else { &formulas[..] })
        })
    }

    /// Gives the entry its values, and the GPU time of its work as its seconds.
    pub fn fill(&self, index: usize, entry: &mut Entry) {
        entry.seconds = Some(0.0);
        for (device, formulas) in self.counted() {
            let read = |book: &mut Book| {
                (book.figures(self.accounts[index], formulas), book.unseen_launches)
            };
            let (figures, unseen) = self.multiplexer.with_book(device, read).unwrap_or_default();
            entry.seconds = entry.seconds.zip(figures.seconds).map(|(sum, more)| sum + more);
            // Without callbacks, a region in which nothing was seen is not known to be empty.
            if figures.launches > 0 || unseen == 0 {
                put(formulas, &figures, entry);
            }
        }
    }

    /// For each GPU: an entry for each kernel name of the account, and one with the times of each
    /// kernel in graphs.
    pub fn kernels(&self, account: Account) -> Vec<(Entry, Option<LaunchSums>)> {
        let new =
            |name, calls, seconds| Entry::new(Scope::Kernel, name, calls, seconds, BTreeMap::new());
        let mut entries = Vec::new();
        for (device, formulas) in self.counted() {
            let read = |book: &mut Book| {
                (book.figures_by_kernel(account, formulas), book.recorded_kernels())
            };
            let (figures, recorded) = self.multiplexer.with_book(device, read).unwrap_or_default();
            for (name, figures) in figures {
                let sums = recorded.get(&name).map(|runs| runs.sums);
                let mut entry = new(name, figures.launches, figures.seconds);
                put(formulas, &figures, &mut entry);
                entries.push((entry, sums));
            }
            for (name, runs) in recorded.into_iter().filter(|it| it.0.kind == Kind::InGraphs) {
                entries.push((new(name, runs.sums.launches, Some(runs.seconds)), Some(runs.sums)));
            }
        }
        entries
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for &device in self.formulas.keys() {
            let failure = self.multiplexer.failure(device);
            self.multiplexer.with_book(device, |book| {
                let is_refusal = |it: &Error| book.refusal().is_some_and(|own| own.kind == it.kind);
                let failure = failure.filter(|error| !is_refusal(error));
                notes.extend(book.refusal().map(not_counted));
                notes.extend(failure.map(|error| format!("measuring has ended on GPU {device}: {error}")));
                notes.extend(book.has_doubtful_times().then(|| DOUBTFUL_TIMES.into()));
                notes.extend((book.unseen_launches > 0).then(|| format!(
                    "{} kernels were launched without a callback. Totals and kernels have them, but a \
                     region may lack its own or have others'",
                    book.unseen_launches
                )));
                notes.extend(book.has_children().then(|| CHILDREN.into()));
            });
        }
        notes
    }
}

const DOUBTFUL_TIMES: &str = "a launch that sass counters slowed has no time of its own, so its \
                              kernel's time is an estimate too";
const CHILDREN: &str = "some kernels were launched by the GPU, as child kernels or in a graph's \
                        loop. They are in their parent's counts. A parent kernel's time is an \
                        estimate, and a graph's time lacks them";

fn put(formulas: &[Formula], figures: &Figures, entry: &mut Entry) {
    if figures.uncertain_seconds > 0.0 && !formulas.is_empty() {
        let time = entry.estimates.entry(Estimate::SECONDS.into()).or_default();
        time.uncertainty += figures.uncertain_seconds;
    }
    for (formula, &Value { best, estimate, is_useless }) in formulas.iter().zip(&figures.values) {
        let none = estimate.without_value((best + estimate.uncertainty).max(0.0));
        entry.values.extend((!is_useless).then(|| (formula.name.clone(), best)));
        entry.estimates.insert(formula.name.clone(), if is_useless { none } else { estimate });
    }
}
