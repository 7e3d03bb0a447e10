//! One kernel, region or total, in all processes that have it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use cuptie::command_support::{Certainty, Estimate, Metric, Name, Scope, Source, Verdict};

use super::column::Column;

pub struct MergedEntry {
    pub scope: Scope,
    pub name: Name,
    /// The same in all tables, and printable.
    pub short_name: String,
    /// Only for a line.
    pub source: Option<Source>,
    /// In the order of their members.
    pub shares: Vec<Share>,
    /// The run's metrics, whose indices the shares use.
    pub metrics: Rc<[Metric]>,
}

/// What one process has measured of an entry.
pub struct Share {
    /// The process's index in `Merged::members`.
    pub member: usize,
    /// `None` for a process that ran uncounted, and so did not see its calls.
    pub calls: Option<f64>,
    pub seconds: Option<f64>,
    pub estimate_of_time: Option<Estimate>,
    pub host_seconds: Option<f64>,
    /// By metric, with NaN for none. Names as keys would take gigabytes for a large job.
    pub values: Vec<f64>,
    pub estimates: BTreeMap<usize, Estimate>,
    /// A value that tables show is missing, as too few launches were measured for it.
    pub lacks_value: bool,
    pub verdict: Verdict,
    /// Its part of a line's `Source::inner`.
    pub inner: BTreeMap<String, u64>,
}

/// A quantity over all processes.
#[derive(Clone, Copy)]
pub struct Figure {
    pub value: f64,
    pub estimate: Option<Estimate>,
    pub certainty: Certainty,
}

impl Figure {
    pub fn exact(value: f64) -> Self {
        Self { value, estimate: None, certainty: Certainty::Exact }
    }

    /// The sum of times, each with its estimate.
    pub fn of_times(times: impl Iterator<Item = (f64, Option<Estimate>)> + Clone) -> Option<Self> {
        let value = times.clone().map(|it| it.0).reduce(|sum, more| sum + more)?;
        let estimate = Estimate::of_sum(times.filter_map(|it| Some((it.1?, None))));
        Some(Self { value, estimate, certainty: Certainty::of(value, "s", estimate) })
    }

    pub fn per(self, count: f64) -> Self {
        let estimate = self.estimate.map(|mut it| {
            it.uncertainty /= count;
            it
        });
        Self { value: self.value / count, estimate, ..self }
    }

    /// The value, after the mark of its certainty.
    pub fn text(self, format: fn(f64) -> String) -> String {
        format!("{}{}", self.certainty, format(self.value))
    }
}

impl Share {
    pub fn value(&self, metric: usize) -> Option<f64> {
        self.values.get(metric).copied().filter(|value| value.is_finite())
    }
}

fn time_of<'a>(shares: impl Iterator<Item = &'a Share> + Clone) -> Option<Figure> {
    Figure::of_times(shares.filter_map(|it| Some((it.seconds?, it.estimate_of_time))))
}

impl MergedEntry {
    pub fn title(&self) -> String {
        self.scope.title(&self.name)
    }

    pub fn short_title(&self) -> String {
        match self.scope {
            Scope::Kernel | Scope::Region => self.scope.title(&self.short_name),
            _ => self.title(),
        }
    }

    pub fn column(&self, quantity: impl Fn(&Share) -> Option<f64>) -> Column {
        Column(self.shares.iter().filter_map(|it| Some((it.member, quantity(it)?))).collect())
    }

    /// Adds up several quantities, over the processes that have all of them.
    pub fn sums<const N: usize>(
        &self,
        of: impl Fn(&Share) -> Option<[f64; N]>,
    ) -> Option<[f64; N]> {
        let add = |sums: [f64; N], more: [f64; N]| std::array::from_fn(|at| sums[at] + more[at]);
        self.shares.iter().filter_map(of).reduce(add)
    }

    pub fn calls(&self) -> Option<f64> {
        self.column(|share| share.calls).sum()
    }

    pub fn seconds(&self) -> Option<f64> {
        self.column(|share| share.seconds).sum()
    }

    /// `seconds`, with how certain they are.
    pub fn time(&self) -> Option<Figure> {
        time_of(self.shares.iter())
    }

    /// Over the same processes as `seconds`.
    pub fn host_seconds(&self) -> Option<f64> {
        self.shares.iter().map(|share| share.host_seconds).sum()
    }

    /// A verdict, if all processes that have one agree on the limit.
    pub fn verdict(&self) -> Option<&Verdict> {
        let mut given = self.shares.iter().map(|share| &share.verdict).filter(|it| it.is_given());
        given.next().filter(|first| given.all(|other| other.limit == first.limit))
    }

    /// A key to sort by. The bits of positive floats have the floats' order.
    pub fn longest_first(&self) -> Reverse<u64> {
        Reverse(self.seconds().filter(|&seconds| seconds > 0.0).map_or(0, f64::to_bits))
    }

    pub fn time_per_call(&self) -> Option<Figure> {
        let [calls] = self.sums(|share| share.seconds.and(share.calls).map(|calls| [calls]))?;
        let time = time_of(self.shares.iter().filter(|share| share.calls.is_some()))?;
        (calls > 0.0).then(|| time.per(calls))
    }

    /// An additive metric's sum over the processes, and any other metric's mean.
    pub fn figure(&self, metric: usize) -> Option<Figure> {
        let Metric { unit, additive, .. } = &self.metrics[metric];
        let column = self.column(|share| share.value(metric));
        let value = if *additive { column.sum()? } else { column.spread()?.mean };
        let part = |share: &Share| Some((*share.estimates.get(&metric)?, share.seconds));
        let mut estimate = Estimate::of_sum(self.shares.iter().filter_map(part));
        if let Some(estimate) = estimate.as_mut().filter(|_| !additive) {
            estimate.uncertainty /= column.0.len() as f64;
        }
        Some(Figure { value, estimate, certainty: Certainty::of(value, unit, estimate) })
    }
}
