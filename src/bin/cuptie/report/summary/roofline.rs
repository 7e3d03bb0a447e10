//! Places entries under the roofs of one GPU, from the `roofline` group's metrics.

use std::collections::BTreeMap;

use cuptie::command_support::{
    Cause, Certainty, Excess, Limit, Name, Note, Scope, abridged, readable,
};
use itertools::Itertools;
use serde::Serialize;

use super::half::Evidence;
use super::roofs::{Bound, Load, UNITS};
use crate::output::percent;
use crate::report::merged::{Merged, MergedEntry, Share};

/// Further below its nearest roof, an entry is not bound by that roof.
const BINDING_PERCENT: f64 = 50.0;
const NO_VERDICT: &str = "no verdict";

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

/// Each level of memory, and the metrics of its bytes and its peak.
pub const LEVELS: [(&str, &str, &str); 3] = [
    (DRAM, "dram_bytes", "peak_dram_bandwidth"),
    ("L2", "l2_traffic", "peak_l2_bandwidth"),
    ("L1", "l1_traffic", "peak_l1_bandwidth"),
];

const DRAM: &str = "DRAM";
const HALF: &str = "FP16";

/// A precision gets a point if its units are busy for this share of the busiest precision's time.
const LEAST_SHARE: f64 = 0.1;
/// A brief entry's clock may read 2% high, so a peak needs this share of the longest entry's time.
const LEAST_TIME_FOR_A_PEAK: f64 = 0.01;

#[derive(Serialize)]
pub struct Roofline<'a> {
    pub gpu: String,
    pub peak_gb_per_second: f64,
    /// DRAM, and the caches that were measured.
    pub levels: Vec<Level>,
    pub roofs: Vec<Roof>,
    pub points: Vec<Point<'a>>,
    /// Entries denied an FP16 point, as their FP16 instructions may only load constants.
    #[serde(skip)]
    doubted: Vec<&'a MergedEntry>,
    #[serde(skip)]
    pub unplaced: Vec<Unplaced<'a>>,
}

/// An entry without a point.
pub struct Unplaced<'a> {
    pub entry: &'a MergedEntry,
    pub reason: &'static str,
    /// Summed over the model's processes.
    pub seconds: Option<f64>,
    pub gb_per_second: Option<f64>,
    /// `None` if the work that was not counted may be nearer to its roof.
    pub nearest: Option<Load>,
}

#[derive(Serialize)]
pub struct Level {
    pub level: &'static str,
    pub peak_gb_per_second: f64,
}

#[derive(Serialize)]
pub struct Roof {
    pub precision: &'static str,
    pub peak_gflop_per_second: f64,
}

#[derive(Serialize)]
pub struct Point<'a> {
    #[serde(skip)]
    pub entry: &'a MergedEntry,
    scope: Scope,
    name: &'a Name,
    pub precision: &'static str,
    /// `None` without DRAM traffic.
    pub flop_per_byte: Option<f64>,
    /// The average of one GPU.
    pub gflop_per_second: f64,
    /// The level of memory that is nearest to its peak, and the intensity there. Its bytes are those
    /// that it could have moved while it was busy, so the point is as near its slope as the load says.
    pub level: &'static str,
    pub flop_per_level_byte: Option<f64>,
    bound_by: Bound,
    roof: &'static str,
    percent_of_roof: f64,
    #[serde(skip)]
    pub nearest: Load,
    /// The nearer of DRAM and the precision's roof.
    #[serde(skip)]
    classic: Load,
    /// The operations or the bytes are a rough estimate.
    pub is_rough: bool,
    /// Summed over the model's processes.
    #[serde(skip)]
    pub seconds: f64,
}

/// Sums over the processes that measured FLOPs, bytes and seconds.
struct Work {
    flops: f64,
    bytes: f64,
    seconds: f64,
    certainty: Certainty,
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
            models.entry(member.gpu_names.iter().join(", ")).or_default().push(place);
        }
        let roofline = |(gpu, members)| Model { merged, members }.roofline(gpu);
        models.into_iter().filter_map(roofline).collect()
    }

    /// The roof that each point, and each entry without one, comes nearest to.
    pub fn nearest(&self) -> impl Iterator<Item = (&'a MergedEntry, Load)> {
        let unplaced = self.unplaced.iter().filter_map(|it| Some((it.entry, it.nearest?)));
        self.points.iter().map(|point| (point.entry, point.nearest)).chain(unplaced)
    }
}

/// Notes on points above their roofs, and on FP16 points that were denied.
pub fn notes(rooflines: &[Roofline]) -> Vec<Note> {
    let excesses = rooflines.iter().flat_map(|each| &each.points).filter_map(Point::excess);
    let mut notes = Excess::notes(excesses.collect());
    let doubted = rooflines.iter().flat_map(|each| &each.doubted);
    let names = abridged(doubted.map(|entry| entry.short_name.clone()));
    notes.extend((!names.is_empty()).then_some(Note::NoHalfPoint(names)));
    notes
}

impl Point<'_> {
    pub const HEADINGS: [&'static str; 8] =
        ["Name", "Precision", "GFLOP/s", "FLOP/byte", "Level", "Bound by", "Nearest roof", "Of it"];
    /// The columns that hold numbers.
    pub const NUMBERS: [usize; 3] = [2, 3, 7];

    pub fn cells(&self) -> Vec<String> {
        let mark = if self.is_rough { Certainty::Rough } else { Certainty::Exact };
        let limit = self.entry.verdict().map(|it| it.limit.map_or(NO_VERDICT, Limit::name));
        let limit = limit.or((self.percent_of_roof < BINDING_PERCENT).then_some(NO_VERDICT));
        vec![
            self.entry.title(),
            self.precision.into(),
            format!("{mark}{}", readable(self.gflop_per_second)),
            format!("{mark}{}", self.flop_per_level_byte.map_or("no DRAM bytes".into(), readable)),
            self.level.into(),
            limit.map_or(format!("{mark}{}", self.bound_by), Into::into),
            self.roof.into(),
            self.nearest.text(),
        ]
    }

    fn excess(&self) -> Option<Excess> {
        let cause = match self.classic.bound {
            Bound::Memory => Cause::Dram,
            _ if self.precision.starts_with("tensor") => Cause::Tensor,
            _ => Cause::Arithmetic,
        };
        Excess::of(self.classic.percent / 100.0, cause, || {
            let share = percent(self.classic.percent);
            (self.entry.title(), format!("its {} point at {share} of the roof", self.precision))
        })
    }
}

impl<'a> Model<'a> {
    fn roofline(&self, gpu: String) -> Option<Roofline<'a>> {
        let level =
            |&(level, _, peak)| Some(Level { level, peak_gb_per_second: self.peak(peak, "GB/s")? });
        let bandwidth = level(&LEVELS[0])?.peak_gb_per_second;
        let levels = Vec::from_iter(LEVELS.iter().filter_map(level));
        let mut roofs = Vec::new();
        let mut flops_names = Vec::new();
        for (ending, precision) in PRECISIONS {
            if let Some(peak) = self.peak(&format!("peak_{ending}"), "GFLOP/s") {
                roofs.push(Roof { precision, peak_gflop_per_second: peak });
                flops_names.push(format!("flops_{ending}"));
            }
        }
        let (mut points, mut doubted, mut unplaced) = (Vec::new(), Vec::new(), Vec::new());
        let scopes = [Scope::Total, Scope::Region, Scope::Kernel];
        for entry in self.merged.entries.iter().filter(|entry| scopes.contains(&entry.scope)) {
            let done = roofs.iter().zip(&flops_names);
            let done = done.filter_map(|(roof, name)| Some((roof, self.work(entry, name)?)));
            let mut done: Vec<_> = done.collect();
            let load = |(roof, work): &(&Roof, Work)| work.flops / roof.peak_gflop_per_second;
            // A precision without a count may keep its units busy all the time.
            let is_partial = flops_names.iter().any(|name| self.lacks(entry, name));
            let is_unexplained = is_partial && Bound::of(entry.verdict()).is_none();
            let busy = |each: &(&Roof, Work)| {
                if is_unexplained { 1e9 * each.1.seconds } else { load(each) }
            };
            let least_load =
                |done: &[(&Roof, Work)]| LEAST_SHARE * done.iter().map(busy).fold(0.0, f64::max);
            let is_doubtful = |(roof, work): &(&Roof, Work)| {
                roof.precision == HALF && !self.evidence(entry, roof, work).shows_arithmetic()
            };
            if let Some(place) = done.iter().position(is_doubtful) {
                let would_show = load(&done.remove(place)) >= least_load(&done);
                doubted.extend(would_show.then_some(entry));
            }
            let least_load = least_load(&done);
            done.retain(|each| load(each) >= least_load);
            let loads = self.loads(entry, &levels);
            if done.is_empty() {
                unplaced.extend(self.unplaced(entry, &flops_names, is_partial, &loads));
            }
            let point = |(roof, work)| self.point(entry, roof, work, (&levels, &loads));
            points.extend(done.into_iter().filter_map(point));
        }
        let peak_gb_per_second = bandwidth;
        let roofline =
            Roofline { gpu, peak_gb_per_second, levels, roofs, points, doubted, unplaced };
        (!roofline.roofs.is_empty()).then_some(roofline)
    }

    fn point(
        &self,
        entry: &'a MergedEntry,
        roof: &Roof,
        work: Work,
        (levels, loads): (&[Level], &[Load]),
    ) -> Option<Point<'a>> {
        let (rate, verdict) = (work.flops / work.seconds / 1e9, entry.verdict());
        let own = Load {
            roof: roof.precision,
            bound: Bound::Arithmetic,
            percent: 100.0 * rate / roof.peak_gflop_per_second,
            certainty: work.certainty,
        };
        let dram = *loads.iter().find(|it| it.roof == DRAM)?;
        let classic = Load::nearest(&[dram, own], None)?;
        let nearest = Load::nearest(&[loads, &[own]].concat(), verdict)?;
        let has_bytes = |it: &&Load| self.traffic(entry, it.roof).is_some_and(|it| it.0 > 0.0);
        let busiest =
            Load::nearest(&loads.iter().filter(has_bytes).copied().collect_vec(), verdict);
        let Load { roof: level, percent, certainty, .. } = busiest.unwrap_or(dram);
        let peak = levels.iter().find(|it| it.level == level)?.peak_gb_per_second;
        let finite = |intensity: f64| intensity.is_finite().then_some(intensity);
        Some(Point {
            entry,
            scope: entry.scope,
            name: &entry.name,
            precision: roof.precision,
            flop_per_byte: finite(work.flops / work.bytes),
            gflop_per_second: rate,
            level,
            flop_per_level_byte: finite(rate / (peak * percent / 100.0)),
            bound_by: Bound::of(verdict).unwrap_or(nearest.bound),
            roof: nearest.roof,
            percent_of_roof: nearest.percent,
            nearest,
            classic,
            is_rough: work.certainty.max(certainty) == Certainty::Rough,
            seconds: work.seconds,
        })
    }

    /// The bytes a second at a level of memory.
    fn traffic(&self, entry: &MergedEntry, level: &str) -> Option<(f64, Certainty)> {
        let bytes = self.merged.find(LEVELS.iter().find(|it| it.0 == level)?.1, "byte")?;
        let [all, seconds] = self.sums(entry, |it| Some([it.value(bytes)?, it.seconds?]))?;
        (seconds > 0.0).then_some((all / seconds, entry.figure(bytes)?.certainty))
    }

    /// The loads on the levels of memory, and on the units that were measured for a verdict.
    fn loads(&self, entry: &MergedEntry, levels: &[Level]) -> Vec<Load> {
        let of_level = |&Level { level: roof, peak_gb_per_second: peak }| {
            let (rate, certainty) = self.traffic(entry, roof)?;
            Some(Load { roof, bound: Bound::Memory, percent: 100.0 * rate / 1e9 / peak, certainty })
        };
        let mean = |name, unit| {
            let metric = self.merged.find(name, unit)?;
            let [sum, processes] = self.sums(entry, |it| Some([it.value(metric)?, 1.0]))?;
            Some((sum / processes, entry.figure(metric)?.certainty))
        };
        // The units' shares are of busy SMs alone. A verdict that blames a unit quotes them so.
        let busy_sms = match Bound::of(entry.verdict()) {
            Some(Bound::Memory | Bound::Arithmetic) => Some(1.0),
            _ => mean("sm_activity", "%").map(|(percent, _)| percent / 100.0),
        };
        let of_unit = |(name, unit, factor, roof, bound): (_, _, f64, _, _)| {
            let (value, certainty) = mean(name, unit)?;
            Some(Load { roof, bound, percent: factor * value * busy_sms?, certainty })
        };
        levels.iter().filter_map(of_level).chain(UNITS.into_iter().filter_map(of_unit)).collect()
    }

    /// Whether the results have this count, but not for this entry.
    fn lacks(&self, entry: &MergedEntry, flops_name: &str) -> bool {
        self.merged.find(flops_name, "FLOP").is_some_and(|flops| entry.figure(flops).is_none())
    }

    /// `None` if the entry did not run on this model.
    fn unplaced(
        &self,
        entry: &'a MergedEntry,
        flops_names: &[String],
        is_partial: bool,
        loads: &[Load],
    ) -> Option<Unplaced<'a>> {
        self.sums(entry, |share| Some([share.calls?]))?;
        let flops = |name: &String| {
            let flops = self.merged.find(name, "FLOP")?;
            self.sums(entry, |share| Some([share.value(flops)?]))
        };
        let seconds = self.sums(entry, |share| Some([share.seconds?])).map(|[sum]| sum);
        let reason = if flops_names.iter().all(|name| flops(name) == Some([0.0])) {
            "no floating-point operations"
        } else if !is_partial && self.work(entry, "flops_fp16").is_some() {
            "its FP16 instructions may only load constants"
        } else if seconds.is_none_or(|seconds| seconds <= 0.0) {
            "not timed"
        } else {
            "not fully counted"
        };
        let gb_per_second = self.traffic(entry, DRAM).map(|(rate, _)| rate / 1e9);
        let is_known = !is_partial || Bound::of(entry.verdict()).is_some();
        let nearest = Load::nearest(loads, entry.verdict()).filter(|_| is_known);
        Some(Unplaced { entry, reason, seconds, gb_per_second, nearest })
    }

    fn evidence(&self, entry: &MergedEntry, roof: &Roof, work: &Work) -> Evidence<'_> {
        let flops = self.merged.find("flops_fp16", "FLOP");
        let per_flop = |name, unit| {
            let metric = self.merged.find(name, unit)?;
            let sums = self.sums(entry, |it| Some([it.value(metric)?, it.value(flops?)?]));
            sums.map(|[sum, flops]| sum / flops)
        };
        Evidence {
            chips: &self.merged.members[self.members[0]].chips,
            certain_share: per_flop("flops_fp16_certain", "FLOP"),
            instructions_per_flop: per_flop("thread_instructions", "inst"),
            share_of_peak: work.flops / work.seconds / 1e9 / roof.peak_gflop_per_second,
        }
    }

    /// As [`MergedEntry::sums`], over this model's processes.
    fn sums<const N: usize>(
        &self,
        entry: &MergedEntry,
        of: impl Fn(&Share) -> Option<[f64; N]>,
    ) -> Option<[f64; N]> {
        entry.sums(|share| self.members.binary_search(&share.member).ok().and(of(share)))
    }

    /// Peaks follow the clock, so this takes the entry with the highest mean.
    fn peak(&self, name: &str, unit: &str) -> Option<f64> {
        let metric = self.merged.find(name, unit)?;
        let counted = |share: &Share| Some([share.value(metric).filter(|&it| it > 0.0)?, 1.0]);
        let with_time = |entry: &MergedEntry| {
            let [sum, processes] = self.sums(entry, counted)?;
            Some((sum / processes, entry.seconds().unwrap_or(0.0)))
        };
        let peaks = self.merged.entries.iter().filter_map(with_time).collect_vec();
        let least = LEAST_TIME_FOR_A_PEAK * peaks.iter().map(|it| it.1).fold(0.0, f64::max);
        peaks.into_iter().filter(|it| it.1 >= least).map(|it| it.0).reduce(f64::max)
    }

    fn work(&self, entry: &MergedEntry, flops_name: &str) -> Option<Work> {
        let flops = self.merged.find(flops_name, "FLOP")?;
        let bytes = self.merged.find("dram_bytes", "byte")?;
        let certainty = entry.figure(flops)?.certainty.max(entry.figure(bytes)?.certainty);
        let [flops, bytes, seconds] =
            self.sums(entry, |it| Some([it.value(flops)?, it.value(bytes)?, it.seconds?]))?;
        let work = Work { flops, bytes, seconds, certainty };
        (flops > 0.0 && seconds > 0.0 && bytes >= 0.0).then_some(work)
    }
}
