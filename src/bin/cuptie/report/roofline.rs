//! Places entries under the roofs of one GPU, from the `roofline` group's metrics.

use std::collections::BTreeMap;

use cuptie::command_support::{Cause, Excess, Scope};
use serde::Serialize;

use super::column::Column;
use super::half::Evidence;
use super::merge::{Merged, MergedEntry};
use super::print::percent;

/// The suffixes of the metrics `flops_*` and `peak_*`, and their labels.
pub const PRECISIONS: [(&str, &str); 9] = [
    ("fp64", "FP64"),
    ("fp32", "FP32"),
    ("fp16", HALF),
    ("tensor_fp64", "tensor FP64"),
    ("tensor_tf32", "tensor TF32"),
    ("tensor_bf16", "tensor BF16"),
    ("tensor_fp16", "tensor FP16"),
    ("tensor_fp8", "tensor FP8"),
    ("tensor_fp4", "tensor FP4"),
];

const HALF: &str = "FP16";

/// A precision gets a point if it keeps its units busy for this share of the busiest one's time.
const LEAST_SHARE: f64 = 0.1;

#[derive(Serialize)]
pub struct Roofline<'a> {
    pub gpu: String,
    pub peak_gb_per_second: f64,
    pub roofs: Vec<Roof>,
    pub points: Vec<Point<'a>>,
    /// Entries denied an FP16 point, as their FP16 instructions may only load constants.
    #[serde(skip)]
    pub doubted: Vec<(Scope, &'a str)>,
    #[serde(skip)]
    pub unplaced: Vec<Unplaced<'a>>,
}

/// An entry without a point.
pub struct Unplaced<'a> {
    pub scope: Scope,
    pub name: &'a str,
    pub reason: &'static str,
    /// Summed over the model's processes.
    pub seconds: Option<f64>,
    pub gb_per_second: Option<f64>,
}

#[derive(Serialize)]
pub struct Roof {
    pub precision: &'static str,
    pub peak_gflop_per_second: f64,
}

#[derive(Serialize)]
pub struct Point<'a> {
    pub scope: Scope,
    pub name: &'a str,
    pub precision: &'static str,
    /// `None` without DRAM traffic.
    pub flop_per_byte: Option<f64>,
    /// The average of one GPU.
    pub gflop_per_second: f64,
    pub bound_by: &'static str,
    pub percent_of_roof: f64,
    /// Its operations or bytes are an estimate that is uncertain, or leaves out much.
    pub is_rough: bool,
    /// Summed over the model's processes.
    #[serde(skip)]
    pub seconds: f64,
}

/// Sums over the processes that measured FLOPs, bytes and seconds.
#[derive(Default)]
struct Work {
    flops: f64,
    bytes: f64,
    seconds: f64,
    is_rough: bool,
}

/// The processes that ran on one model of GPU.
struct Model<'a> {
    merged: &'a Merged,
    /// Indices in `Merged::members`, ascending.
    members: Vec<usize>,
}

impl<'a> Roofline<'a> {
    pub fn of_each_model(merged: &'a Merged) -> Vec<Self> {
        let mut models = BTreeMap::<_, Vec<_>>::new();
        for (place, member) in merged.members.iter().enumerate() {
            let names: Vec<_> = member.gpu_names.iter().map(String::as_str).collect();
            models.entry(names.join(", ")).or_default().push(place);
        }
        let roofline = |(gpu, members)| Model { merged, members }.roofline(gpu);
        models.into_iter().filter_map(roofline).collect()
    }

    pub fn excesses(&self) -> impl Iterator<Item = Excess> {
        self.points.iter().filter_map(|point| {
            let cause = match point.bound_by {
                "memory" => Cause::Dram,
                _ if point.precision.starts_with("tensor") => Cause::Tensor,
                _ => Cause::Arithmetic,
            };
            Excess::of(point.percent_of_roof / 100.0, cause, || {
                let share = percent(point.percent_of_roof);
                let figure = format!("its {} point at {share} of the roof", point.precision);
                (point.scope.title(point.name), figure)
            })
        })
    }
}

impl<'a> Model<'a> {
    fn roofline(&self, gpu: String) -> Option<Roofline<'a>> {
        let bandwidth = self.peak("peak_dram_bandwidth", "GB/s")?;
        let mut roofs = Vec::new();
        let mut flops_names = Vec::new();
        for (ending, precision) in PRECISIONS {
            if let Some(peak) = self.peak(&format!("peak_{ending}"), "GFLOP/s") {
                roofs.push(Roof { precision, peak_gflop_per_second: peak });
                flops_names.push(format!("flops_{ending}"));
            }
        }
        let (mut points, mut doubted, mut unplaced) = (Vec::new(), Vec::new(), Vec::new());
        for entry in self.merged.entries.iter().filter(|entry| entry.scope != Scope::Line) {
            let done = roofs.iter().zip(&flops_names);
            let done = done.filter_map(|(roof, name)| Some((roof, self.work(entry, name)?)));
            let mut done: Vec<_> = done.collect();
            let load = |(roof, work): &(&Roof, Work)| work.flops / roof.peak_gflop_per_second;
            // A precision without a count may keep its units busy all the time.
            let is_partial = flops_names.iter().any(|name| self.lacks(entry, name));
            let busy =
                |each: &(&Roof, Work)| if is_partial { 1e9 * each.1.seconds } else { load(each) };
            let least_load =
                |done: &[(&Roof, Work)]| LEAST_SHARE * done.iter().map(busy).fold(0.0, f64::max);
            let is_doubtful = |(roof, work): &(&Roof, Work)| {
                roof.precision == HALF && !self.evidence(entry, roof, work).shows_arithmetic()
            };
            if let Some(place) = done.iter().position(is_doubtful) {
                let would_show = load(&done.remove(place)) >= least_load(&done);
                doubted.extend(would_show.then_some((entry.scope, entry.name.as_str())));
            }
            let least_load = least_load(&done);
            done.retain(|each| load(each) >= least_load);
            if done.is_empty() {
                unplaced.extend(self.unplaced(entry, &flops_names, is_partial));
            }
            for (roof, work) in done {
                let (intensity, peak) = (work.flops / work.bytes, roof.peak_gflop_per_second);
                let rate = work.flops / work.seconds / 1e9;
                points.push(Point {
                    scope: entry.scope,
                    name: &entry.name,
                    precision: roof.precision,
                    flop_per_byte: intensity.is_finite().then_some(intensity),
                    gflop_per_second: rate,
                    bound_by: if intensity * bandwidth < peak { "memory" } else { "arithmetic" },
                    percent_of_roof: 100.0 * rate / peak.min(intensity * bandwidth),
                    is_rough: work.is_rough,
                    seconds: work.seconds,
                });
            }
        }
        let roofline =
            Roofline { gpu, peak_gb_per_second: bandwidth, roofs, points, doubted, unplaced };
        (!roofline.roofs.is_empty()).then_some(roofline)
    }

    /// Whether the results have that count, but not for this entry.
    fn lacks(&self, entry: &MergedEntry, flops_name: &str) -> bool {
        self.merged.metrics.iter().any(|metric| metric.name == flops_name)
            && self.merged.column(entry, flops_name, "FLOP").is_none()
    }

    /// `None` if the entry did not run on this model.
    fn unplaced(
        &self,
        entry: &'a MergedEntry,
        flops_names: &[String],
        is_partial: bool,
    ) -> Option<Unplaced<'a>> {
        self.own(entry.calls.samples()).next()?;
        let sum = |column: &Column| self.own(column.samples()).map(|it| it.1).reduce(|a, b| a + b);
        let flops = |name: &String| sum(self.merged.column(entry, name, "FLOP")?);
        let seconds = sum(&entry.seconds);
        let reason = if flops_names.iter().all(|name| flops(name) == Some(0.0)) {
            "no floating-point operations"
        } else if !is_partial && self.work(entry, "flops_fp16").is_some() {
            "its FP16 instructions may only load constants"
        } else if seconds.is_none_or(|seconds| seconds <= 0.0) {
            "not timed"
        } else {
            "not fully counted"
        };
        let bytes = self.merged.column(entry, "dram_bytes", "byte");
        let timed = self.own(bytes.map_or(&[], Column::samples));
        let timed = timed.filter_map(|(member, bytes)| Some((bytes, entry.seconds.get(member)?)));
        let sums = timed.reduce(|sums, next| (sums.0 + next.0, sums.1 + next.1));
        let gb_per_second =
            sums.map(|(bytes, time)| bytes / time / 1e9).filter(|it| it.is_finite());
        Some(Unplaced { scope: entry.scope, name: &entry.name, reason, seconds, gb_per_second })
    }

    fn evidence(&self, entry: &MergedEntry, roof: &Roof, work: &Work) -> Evidence<'_> {
        // A metric divided by `flops_fp16`, over the processes that measured both.
        let beside_flops = |name, unit| {
            let flops = self.merged.column(entry, "flops_fp16", "FLOP")?;
            let samples = self.own(self.merged.column(entry, name, unit)?.samples());
            let pairs = samples.filter_map(|(member, value)| Some((value, flops.get(member)?)));
            let (sum, flops) = pairs.reduce(|sums, next| (sums.0 + next.0, sums.1 + next.1))?;
            Some(sum / flops)
        };
        Evidence {
            chips: &self.merged.members[self.members[0]].chips,
            certain_share: beside_flops("flops_fp16_certain", "FLOP"),
            instructions_per_flop: beside_flops("thread_instructions", "inst"),
            share_of_peak: work.flops / work.seconds / 1e9 / roof.peak_gflop_per_second,
        }
    }

    fn own(&self, samples: &[(usize, f64)]) -> impl Iterator<Item = (usize, f64)> {
        samples.iter().copied().filter(|sample| self.members.binary_search(&sample.0).is_ok())
    }

    /// Peaks follow the clock, so this takes the entry with the highest mean.
    fn peak(&self, name: &str, unit: &str) -> Option<f64> {
        let columns =
            self.merged.entries.iter().filter_map(|each| self.merged.column(each, name, unit));
        let means = columns.filter_map(|column| {
            let values = self.own(column.samples()).map(|sample| sample.1);
            let values: Vec<_> = values.filter(|&value| value > 0.0).collect();
            (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
        });
        means.reduce(f64::max)
    }

    fn work(&self, entry: &MergedEntry, flops_name: &str) -> Option<Work> {
        let flops = self.merged.column(entry, flops_name, "FLOP")?;
        let bytes = self.merged.column(entry, "dram_bytes", "byte")?;
        let is_rough = |name: &str, column: &Column| {
            let place = self.merged.metrics.iter().position(|metric| metric.name == name);
            let sum = column.samples().iter().map(|sample| sample.1).sum();
            let estimate = place.and_then(|place| entry.estimate(place, true));
            estimate.is_some_and(|it| it.is_rough(sum) || it.is_partial())
        };
        let is_rough = is_rough(flops_name, flops) || is_rough("dram_bytes", bytes);
        let mut work = Work { is_rough, ..Work::default() };
        for (member, flops) in self.own(flops.samples()) {
            if let (Some(bytes), Some(seconds)) = (bytes.get(member), entry.seconds.get(member)) {
                work.flops += flops;
                work.bytes += bytes;
                work.seconds += seconds;
            }
        }
        (work.flops > 0.0 && work.seconds > 0.0 && work.bytes >= 0.0).then_some(work)
    }
}
