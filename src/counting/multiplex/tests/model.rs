//! A GPU whose kernels have known counts, and whose measuring costs what it did on an H100.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::Arc;

use proptest::prelude::RngExt;
use proptest::test_runner::TestRng;

use super::shapes::{self, Launch};
use crate::counting::multiplex::book::{Account, Book, Ending, Value};
use crate::counting::multiplex::books::Books;
use crate::counting::multiplex::formula::{Combination, Formula};
use crate::counting::multiplex::meter::Measurement;
use crate::counting::multiplex::metric::Metric;
use crate::counting::multiplex::need::Urgency;
use crate::counting::multiplex::passes::{BULK, Pass, Passes};
use crate::counting::multiplex::schedule::Step;
use crate::events::event::{Event, Kind};
use crate::nvidia::cupti::Correlation;
use crate::nvidia::cupti::activity::{Activity, Kernel, Record, Stream};
use crate::nvidia::cupti::callbacks::{self, Work};
use crate::results::Name;

/// A collection runs through all passes.
const COLLECTION_SECONDS: f64 = 0.03;
const RANGE_SECONDS: f64 = 0.002;
const PADDING_SECONDS: f64 = 1.8e-6;
const PATCHED_SLOWDOWN: f64 = 64.0;
const MOST_OWED: usize = 60;

const METRICS: [&str; 6] = [
    "smsp__inst_executed",
    "sm__inst_executed_pipe_fma",
    "sm__warps_launched",
    "dram__bytes",
    "l1tex__t_requests",
    "flops_fp32",
];
const PATCHED: usize = 2;

/// Among the values, which are those of the last four metrics.
pub const WARPS: usize = 0;
pub const BYTES: usize = 1;
pub const LOADS: usize = 2;
pub const FLOPS: usize = 3;
pub const ALL: Account = Account(1);

const SYMBOLS: [&CStr; 4] = [c"kernel 0", c"kernel 1", c"kernel 2", c"kernel 3"];
const GRAPHS: &str = "graphs";

/// The seconds, and the counts by metric.
#[derive(Clone, Copy, Default)]
struct Counts(f64, [f64; 6]);

impl Counts {
    fn add(&mut self, more: Self) {
        self.0 += more.0;
        self.1.iter_mut().zip(more.1).for_each(|(sum, more)| *sum += more);
    }

    fn shown(&self) -> [f64; 4] {
        std::array::from_fn(|index| self.1[2 + index])
    }
}

pub struct Model {
    books: Books,
    random: TestRng,
    correlation: Correlation,
    pass: usize,
    records: Vec<Record>,
    owed: Vec<Measurement>,
    bulk: Option<Counts>,
    accounts: BTreeMap<Account, Counts>,
    kernels: BTreeMap<String, Counts>,
    pub seconds: f64,
    pub unmeasured_seconds: f64,
    /// What a measured launch loses on its first megabyte, which it does not find in a cache.
    pub cold_seconds_per_byte: f64,
}

fn passes() -> Passes {
    let metric = |name: &str| {
        let (base, stat) = (name.into(), if name.contains("__") { "sum" } else { "" }.into());
        let (kind, scope) = (Kind::Counter, Default::default());
        Metric::new(
            &Event { base, kind, stat, submetric: None, device: 0, scale: 1.0, scope },
            None,
        )
    };
    let pass = |metrics, patches_kernels| Pass {
        metrics,
        joint: None,
        patches_kernels,
        is_witnessed: false,
        extra: None,
    };
    let all = vec![pass(0..4, false), pass(4..5, false), pass(5..6, true)];
    let metrics = METRICS.map(metric).into();
    Passes { metrics, all, ..Passes::on_chip("GH100") }.linked()
}

impl Model {
    pub fn new(seed: u64) -> Self {
        let (mut books, book) = (Books::default(), Book::new(Arc::new(passes()), Arc::default()));
        books.budget.passes = book.passes.all.len();
        books.gpus.insert(0, book);
        books.start_checks();
        Self {
            books,
            random: shapes::random(!seed),
            correlation: Correlation(1),
            pass: BULK,
            records: Vec::new(),
            owed: Vec::new(),
            bulk: None,
            accounts: BTreeMap::new(),
            kernels: BTreeMap::new(),
            seconds: 0.0,
            unmeasured_seconds: 0.0,
            cold_seconds_per_byte: 0.0,
        }
    }

    fn book(&mut self) -> &mut Book {
        self.books.gpus.get_mut(&0).unwrap()
    }

    fn spend(&mut self, seconds: f64) {
        self.books.budget.spent += seconds;
        self.seconds += seconds;
        self.books.budget.elapsed = self.seconds;
    }

    fn counts_of(&mut self, launch: Launch) -> Counts {
        let (warps, rounds) = (8.0 * f64::from(launch.blocks), launch.elements.div_ceil(32) as f64);
        let (elements, fmas) = (launch.elements as f64, f64::from(launch.fmas));
        let instructions = 10.0 * warps + rounds * (14.0 + (1.2 * fmas).round());
        let bytes = (8.0 * elements * self.random.random_range(0.99..1.01)).round();
        let busy = (bytes / 2.5e12).max(instructions / 8e11) * self.random.random_range(0.98..1.02);
        let seconds = busy + self.random.random_range(1.7e-6..2.3e-6);
        let pipe = warps + rounds * (3.0 + fmas);
        Counts(seconds, [instructions, pipe, warps, bytes, rounds, 2.0 * elements * fmas])
    }

    fn flush(&mut self) {
        let records = std::mem::take(&mut self.records);
        self.book().add_records(&Vec::from_iter(&records), &Arc::default());
    }

    fn collect(&mut self) {
        self.spend(f64::from(self.bulk.is_some() || !self.owed.is_empty()) * COLLECTION_SECONDS);
        let (owed, bulk) = (std::mem::take(&mut self.owed), self.bulk.take());
        owed.iter().for_each(|reading| self.book().add_sample(reading));
        self.book().add_bulk(bulk.as_ref().map(|counts| &counts.1[..4]));
    }

    pub fn check(&mut self, collects_bulk: bool) {
        self.flush();
        if self.books.is_collection_due(0, |_| !collects_bulk) {
            self.collect();
        }
        self.book().review();
    }

    fn choose(&mut self, class: usize) -> Step {
        let choose = |model: &Self| model.books.choose(0, (class, 1), true);
        if choose(self) == Step::Skip {
            return Step::Skip;
        }
        self.flush();
        let is_due = |model: &Self| match choose(model) {
            Step::Measure(pass) => pass != model.pass || model.owed.len() >= MOST_OWED,
            step => step == Step::Count && model.pass != BULK,
        };
        if is_due(self) {
            self.book().review();
        }
        if is_due(self) {
            self.collect();
            self.book().review();
        }
        let step = choose(self);
        if matches!(step, Step::Count | Step::Measure(BULK)) {
            (self.pass, self.bulk) = (BULK, self.bulk.or(Some(Counts::default())));
            self.book().bulk.context = Some(1);
        }
        self.books.end_excuse();
        step
    }

    pub fn launch(&mut self, launch: Launch) {
        self.books.budget.elapsed = self.seconds;
        if self.books.take_due_check() {
            self.check(false);
        }
        self.correlation.0 += 1;
        let (correlation, grid, block) = (self.correlation, [launch.blocks, 1, 1], [256, 1, 1]);
        let symbol = SYMBOLS[launch.kernel];
        let call = callbacks::Launch {
            work: if launch.is_graph { Work::Graph } else { Work::Kernel },
            context: 1,
            correlation,
            symbol,
            shape: (!launch.is_graph).then_some(callbacks::Shape {
                grid,
                block,
                ..Default::default()
            }),
            handle: 1 + launch.kernel,
            stream: None,
        };
        let class = self.book().classify(&call);
        let (step, counts) = (self.choose(class), self.counts_of(launch));
        let is_serial = matches!(step, Step::Measure(_)) && self.book().is_traced_serially(class);
        let accounts = Arc::<[_]>::from_iter([ALL].into_iter().chain(launch.region));
        let name = if launch.is_graph { GRAPHS } else { symbol.to_str().unwrap() };
        self.kernels.entry(name.into()).or_default().add(counts);
        accounts.iter().for_each(|&it| self.accounts.entry(it).or_default().add(counts));
        self.books.progress += 1;
        let (book, thread) = (self.books.gpus.get_mut(&0).unwrap(), 1 + launch.threads.1);
        book.add_launch(&call, (class, step), accounts, (thread, &self.books.budget));

        let start = (1e9 * self.seconds) as u64;
        let seconds = self.run(launch, (step, is_serial), counts);
        if matches!(step, Step::Measure(_)) {
            self.book().note_ending(class, Ending::InItsLaunch);
        }
        let kernel = Kernel { symbol, grid, block, ..Kernel::default() };
        let activity = Activity::Kernel(Stream { device: 0, context: 1, id: 1 }, kernel);
        self.records.push(Record {
            start,
            end: start + (1e9 * seconds) as u64,
            correlation,
            activity,
        });
    }

    /// Returns the time that its record has.
    fn run(&mut self, launch: Launch, (step, is_serial): (Step, bool), mut counts: Counts) -> f64 {
        let is_measured = matches!(step, Step::Measure(_));
        counts.1[0] += f64::from(!is_serial) * (40.0 + 8.0 * counts.1[2]);
        self.bulk.iter_mut().for_each(|bulk| bulk.add(counts));
        let crowding = self.random.random_range(1.0..=launch.threads.0 as f64);
        let seconds = counts.0 * if is_measured { 1.0 } else { crowding };
        (self.seconds, self.unmeasured_seconds) =
            (self.seconds + seconds, self.unmeasured_seconds + seconds);
        let Step::Measure(pass) = step else { return seconds };
        let metrics = self.book().passes.all[pass].metrics.clone();
        let values = [&counts.1[metrics], &counts.1[..1]].concat();
        self.owed.push(Measurement { correlation: self.correlation, pass, values });
        let slowdown = f64::from(pass == PATCHED) * (PATCHED_SLOWDOWN - 1.0) * seconds;
        self.pass = pass;
        self.spend(RANGE_SECONDS + slowdown);
        let cold = self.cold_seconds_per_byte * counts.1[3].min(1e6);
        seconds + slowdown + cold + f64::from(is_serial) * PADDING_SECONDS
    }

    /// As at a set's start, long after the last one.
    pub fn restart(&mut self) {
        self.seconds += 1.0;
        self.book().schedule.refresh(Urgency::Minor);
    }

    pub fn kept_samples(&self) -> usize {
        self.books.gpus[&0].samples().count()
    }

    pub fn finish(mut self) -> Self {
        self.check(true);
        self
    }

    fn formulas(&self) -> Vec<Formula> {
        let formula = |metric: &Metric| Formula {
            name: metric.name.clone(),
            terms: vec![(metric.name.clone(), 1.0)],
            combination: Combination::Sum,
            counts_copies: false,
            is_whole: true,
            most: f64::INFINITY,
        };
        self.books.gpus[&0].passes.metrics[2..].iter().map(formula).collect()
    }

    pub fn values(&self, account: Account) -> Vec<Value> {
        self.books.gpus[&0].figures(account, &self.formulas()).values
    }

    pub fn truth(&self, account: Account) -> [f64; 4] {
        self.accounts[&account].shown()
    }

    /// Each kernel's and account's name, share of the time, values and true values.
    pub fn entries(&self) -> Vec<(String, f64, Vec<Value>, [f64; 4])> {
        let name = |it: Name| if it.subject.is_empty() { GRAPHS.into() } else { it.subject };
        let kernels = self.books.gpus[&0].figures_by_kernel(ALL, &self.formulas());
        let kernels = kernels.into_iter().map(|(title, it)| (name(title), it.values));
        let kernels = kernels.map(|(name, values)| (self.kernels[&name], name, values));
        let accounts =
            self.accounts.iter().map(|(&it, &all)| (all, format!("{it:?}"), self.values(it)));
        let entry = |(counts, name, values): (Counts, _, _)| {
            (name, counts.0 / self.accounts[&ALL].0, values, counts.shown())
        };
        kernels.chain(accounts).map(entry).collect()
    }
}
