//! Figures above the hardware's peak, and the notes on them.

use super::{Entry, Metric, Note, Peaks, abridged, readable};
use crate::events::event::is_share;
use crate::events::name::EventName;

const MOST_NOTES: usize = 5;

/// A smaller excess would print as 100.0%.
const LEAST_RATIO: f64 = 1.0005;

/// The groups' percentages that the hardware keeps within 100.
const BOUNDED: [&str; 7] = [
    "shared_conflicts",
    "dram_utilization",
    "sm_activity",
    "occupancy",
    "issue_utilization",
    "l1_hit_rate",
    "l2_hit_rate",
];

const TENSOR_TYPES: [&str; 6] = ["fp64", "tf32", "bf16", "fp16", "fp8", "fp4"];

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Dram,
    Arithmetic,
    Tensor,
    Ratio,
}

pub struct Excess {
    /// The entry's title, such as `region solve`.
    entry: String,
    figure: String,
    /// The figure divided by the peak.
    ratio: f64,
    cause: Cause,
}

impl Cause {
    fn text(self) -> &'static str {
        match self {
            Self::Dram => {
                "DRAM counters see the whole GPU, so the likely cause is traffic outside the \
                 measured time, such as the driver clearing freshly allocated memory, or other \
                 processes' copies"
            }
            Self::Arithmetic => {
                "Operations and time come from different runs or launches, so the likely cause is \
                 that those did different work or ran at different clocks"
            }
            Self::Tensor => {
                "Peaks are for dense matrices, so the likely cause is sparse products, or else \
                 runs that did different work"
            }
            Self::Ratio => {
                "The likely cause is that its counters come from different runs or launches, or \
                 from a very short time"
            }
        }
    }
}

impl Excess {
    /// `None` within the peak. `words` gives the entry's title and the figure.
    pub fn of(ratio: f64, cause: Cause, words: impl FnOnce() -> (String, String)) -> Option<Self> {
        let (entry, figure) = (ratio.is_finite() && ratio >= LEAST_RATIO).then(words)?;
        Some(Self { entry, figure, ratio, cause })
    }

    /// `given` supplies the peaks that are not among the entry's values.
    pub(super) fn in_entry(entry: &Entry, metrics: &[Metric], given: Option<&Peaks>) -> Vec<Self> {
        let peak = |name: &str| {
            // Check the unit, as a user's group may use the name for something else.
            let is_a_peak = |metric: &Metric| {
                metric.name == name && matches!(metric.unit.as_str(), "GB/s" | "GFLOP/s")
            };
            let own = entry.value(name).filter(|_| metrics.iter().any(is_a_peak));
            let peak = own.or_else(|| given?.get(name).copied());
            peak.filter(|&peak| peak > 0.0)
        };
        let excess = |metric: &Metric| {
            let value = entry.value(&metric.name)?;
            let (limit, cause) = limit(metric, entry, peak)?;
            Self::of(value / limit, cause, || {
                let Metric { name, unit, .. } = metric;
                let (value, limit) = (readable(value), readable(limit));
                let figure = format!("{name} at {value} {unit}, where the peak is {limit}");
                (entry.scope.title(&entry.name), figure)
            })
        };
        metrics.iter().filter_map(excess).collect()
    }

    /// A note for each entry and cause, the largest first, and one for all beyond the first few.
    pub fn notes(excesses: Vec<Self>) -> Vec<Note> {
        let mut merged: Vec<Self> = Vec::new();
        for excess in excesses {
            let of_the_entry = merged.iter_mut().rev();
            let mut of_the_entry = of_the_entry.take_while(|known| known.entry == excess.entry);
            match of_the_entry.find(|known| known.cause == excess.cause) {
                Some(known) => {
                    known.figure += &format!(", and {}", excess.figure);
                    known.ratio = known.ratio.max(excess.ratio);
                }
                None => merged.push(excess),
            }
        }
        merged.sort_by(|left, right| right.ratio.total_cmp(&left.ratio));
        let (told, others) = merged.split_at(merged.len().min(MOST_NOTES));
        let note = |Self { entry, figure, cause, .. }: &Self| {
            Note::AbovePeak(format!("{entry} has {figure}. {}", cause.text()))
        };
        let mut notes: Vec<_> = told.iter().map(note).collect();
        if !others.is_empty() {
            let names = abridged(others.iter().map(|each| each.entry.clone()));
            let count = readable(others.len() as f64);
            notes.push(Note::AbovePeak(format!("{count} more, by less: {names}")));
        }
        notes
    }
}

impl Entry {
    /// The parts of an estimated percentage come from different launches, so it can exceed 100.
    pub fn keep_estimated_shares_in_bounds(&mut self, metrics: &[Metric]) {
        let is_share = |name: &str| BOUNDED.contains(&name) || name.ends_with("_busy");
        for Metric { name, .. } in metrics.iter().filter(|it| it.unit == "%" && is_share(&it.name))
        {
            if let Some((value, estimate)) =
                self.values.get_mut(name).zip(self.estimates.get_mut(name))
            {
                estimate.uncertainty = estimate.uncertainty.max(*value - 100.0).min(100.0);
                *value = value.clamp(0.0, 100.0);
            }
        }
    }
}

/// The most that the hardware allows, in the metric's own unit.
fn limit(
    metric: &Metric,
    entry: &Entry,
    peak: impl Fn(&str) -> Option<f64>,
) -> Option<(f64, Cause)> {
    let name = metric.name.as_str();
    let cause_of_a_share = if name.starts_with("dram") { Cause::Dram } else { Cause::Ratio };
    match (name, metric.unit.as_str()) {
        ("dram_bandwidth", "GB/s") => Some((peak("peak_dram_bandwidth")?, Cause::Dram)),
        ("rate_fp64" | "rate_fp32" | "rate_fp16", "GFLOP/s") => {
            Some((peak(&name.replace("rate", "peak"))?, Cause::Arithmetic))
        }
        ("rate_tensor", "GFLOP/s") => Some((peak_of_the_mix(entry, peak)?, Cause::Tensor)),
        (_, "%") if BOUNDED.contains(&name) => Some((100.0, cause_of_a_share)),
        _ if name.contains("__") => {
            let event = EventName::parse(name).ok()?;
            let scale = event.scale.unwrap_or(1.0);
            // A bare throughput or hit rate is a percentage.
            if name.contains("pct_of_peak") || (is_share(name) && metric.unit == "percent") {
                Some((100.0 * scale, cause_of_a_share))
            } else if is_dram_rate(metric) {
                Some((1e9 * scale * peak("peak_dram_bandwidth")?, Cause::Dram))
            } else {
                None
            }
        }
        _ => None,
    }
}

/// True for a rate that is checked against the GPU's peak DRAM bandwidth.
pub(super) fn is_dram_rate(Metric { name, .. }: &Metric) -> bool {
    name == "dram_bandwidth"
        || (name.starts_with("dram__bytes")
            && name.contains("per_second")
            && !name.contains("peak"))
}

/// The rate at which tensor cores could do the entry's own blend of types.
fn peak_of_the_mix(entry: &Entry, peak: impl Fn(&str) -> Option<f64>) -> Option<f64> {
    let (mut operations, mut least_time) = (0.0, 0.0);
    for inputs in TENSOR_TYPES {
        if let Some(done) = entry.value(&format!("flops_tensor_{inputs}")).filter(|&it| it > 0.0) {
            operations += done;
            least_time += done / peak(&format!("peak_tensor_{inputs}"))?;
        }
    }
    (operations > 0.0).then(|| operations / least_time)
}
