//! How an entry's quantities are spread over the processes.

use cuptie::command_support::{
    Certainty, Estimate, Limit, Metric, Name, Number, Scope, Source, printable, readable,
};
use serde::Serialize;

use super::verdicts::{self, Finding};
use crate::output::percent;
use crate::report::merged::{Column, Merged, MergedEntry};

#[derive(Serialize)]
pub struct EntrySummary<'a> {
    #[serde(skip)]
    pub merged: &'a MergedEntry,
    pub scope: Scope,
    pub name: &'a Name,
    pub calls: Option<Line<'a>>,
    pub seconds: Option<Line<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_seconds: Option<Line<'a>>,
    pub metrics: Vec<Line<'a>>,
    /// Only if all processes with a verdict agree.
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<Limit>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub verdicts: Vec<Finding<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<&'a Source>,
}

#[derive(Serialize)]
pub struct Line<'a> {
    pub name: &'a str,
    pub unit: &'a str,
    pub processes: usize,
    /// `None` unless the quantity is additive.
    pub total: Option<Number>,
    pub min: Number,
    pub min_at: String,
    pub mean: Number,
    pub max: Number,
    pub max_at: String,
    pub imbalance_percent: Option<Number>,
    /// The estimate of the total, or else of the mean.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<Estimate>,
}

impl<'a> EntrySummary<'a> {
    pub fn of(entry: &'a MergedEntry, run: &Merged) -> Self {
        let line = |name, unit, is_additive: bool, column: Column| {
            let (spread, processes) = (column.spread()?, column.0.len());
            Some(Line {
                name,
                unit,
                processes,
                total: column.sum().filter(|_| is_additive).map(Number),
                min: Number(spread.min.1),
                min_at: run.label(spread.min.0),
                mean: Number(spread.mean),
                max: Number(spread.max.1),
                max_at: run.label(spread.max.0),
                imbalance_percent: spread.imbalance().filter(|_| processes > 1).map(Number),
                estimate: None,
            })
        };
        let of_metric = |(place, Metric { name, unit, additive }): (usize, &'a Metric)| {
            let line = line(name, unit, *additive, entry.column(|share| share.value(place)))?;
            Some(Line { estimate: entry.figure(place)?.estimate, ..line })
        };
        let of_time = |line: Line<'a>| {
            let mean = entry.time().map(|all| all.per(line.processes as f64));
            Line { estimate: mean.and_then(|it| it.estimate), ..line }
        };
        let verdicts = verdicts::findings(entry, run);
        Self {
            merged: entry,
            scope: entry.scope,
            name: &entry.name,
            calls: line("calls", "", true, entry.column(|share| share.calls)),
            // Ranks run side by side, so their times do not add up to the job's.
            seconds: line("seconds", "s", false, entry.column(|share| share.seconds)).map(of_time),
            host_seconds: line("host_seconds", "s", false, entry.column(|it| it.host_seconds)),
            metrics: entry.metrics.iter().enumerate().filter_map(of_metric).collect(),
            limit: verdicts.first().filter(|_| verdicts.len() == 1).and_then(|only| only.limit),
            verdicts,
            source: entry.source.as_ref(),
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = &Line<'_>> {
        self.calls.iter().chain(&self.seconds).chain(&self.host_seconds).chain(&self.metrics)
    }

    /// For tables. `hotspots` counts no calls, and its 0 would read as a kernel that never ran.
    pub fn shown_lines(&self) -> impl Iterator<Item = &Line<'_>> {
        let calls = self.calls.iter().filter(|calls| calls.max.0 > 0.0 || self.seconds.is_some());
        calls.chain(&self.seconds).chain(&self.host_seconds).chain(&self.metrics)
    }

    /// The text of the column `limit`.
    pub fn limit_cell(&self) -> Option<&'static str> {
        self.limit.map(Limit::name).or((self.verdicts.len() > 1).then_some("mixed"))
    }
}

impl Line<'_> {
    pub const HEADINGS: [&'static str; 10] =
        ["Metric", "Unit", "Total", "Min", "At", "Mean", "Max", "At", "Imbalance", "Processes"];
    /// The columns that hold numbers.
    pub const NUMBERS: [usize; 6] = [2, 3, 5, 6, 8, 9];

    fn value(&self) -> f64 {
        self.total.as_ref().unwrap_or(&self.mean).0
    }

    /// Puts the mark of an estimate before one of the line's figures.
    pub fn marked(&self, figure: String) -> String {
        format!("{}{figure}", Certainty::of(self.value(), self.unit, self.estimate))
    }

    pub fn remark(&self) -> Option<String> {
        Some(self.estimate?.remark(self.value()))
    }

    /// `number` formats the min, mean and max. The total is always written in full.
    pub fn cells(&self, all_processes: usize, number: fn(f64) -> String) -> Vec<String> {
        vec![
            printable(self.name),
            printable(self.unit),
            self.total.as_ref().map(|total| self.marked(readable(total.0))).unwrap_or_default(),
            self.marked(number(self.min.0)),
            printable(&self.min_at),
            self.marked(number(self.mean.0)),
            self.marked(number(self.max.0)),
            printable(&self.max_at),
            self.imbalance_percent.as_ref().map(|excess| percent(excess.0)).unwrap_or_default(),
            format!("{} of {all_processes}", self.processes),
        ]
    }
}
