//! An event: one fully named metric on one device.

use crate::events::name::{DeviceChoice, Scope};
use crate::events::nvprof::{self, inputs};
pub use crate::nvidia::cupti::metrics::Kind;
use crate::nvidia::cupti::metrics::suffix;

/// Whether a metric is counted by instrumenting kernels, which slows the kernels. A constant peak
/// needs no instrumenting.
pub fn patches_kernels(metric: &str) -> bool {
    inputs(metric).any(|metric| {
        matches!(metric, "flops_fp64" | "flops_fp32" | "flops_fp16")
            || (metric.contains("sass") && !metric.ends_with(".peak_sustained"))
    })
}

/// Whether a metric is sure to keep its value until the GPU gets work.
pub fn stands_still_while_idle(metric: &str) -> bool {
    inputs(metric).all(counts_only_work)
}

fn counts_only_work(metric: &str) -> bool {
    const SM_UNITS: [&str; 3] = ["sm", "smsp", "l1tex"];
    const TRAFFIC: [&str; 3] = ["bytes", "sector", "requests"];
    /// Parts of names whose value depends on time, and peaks, which an idle GPU also reports.
    const TIMED: [&str; 7] =
        ["elapsed", "per_second", "frame", "region", "idle", "inactive", ".peak_"];
    let has_any = |parts: &[&str]| parts.iter().any(|part| metric.contains(part));
    let is_work = match metric.split_once("__") {
        Some(_) if is_of_memory(metric) => has_any(&TRAFFIC),
        Some(("gr", counter)) => counter.starts_with("ctas_"),
        Some((unit, _)) => SM_UNITS.contains(&unit),
        None => metric.starts_with("flops_"),
    };
    is_work && !has_any(&TIMED)
}

/// Whether a metric, if it is in percent, cannot exceed 100. Other ratios have a `.pct` too.
pub fn is_share(metric: &str) -> bool {
    inputs(metric)
        .any(|it| ["pct_of_peak", "throughput", "hit_rate"].iter().any(|part| it.contains(part)))
}

/// Whether a metric belongs to DRAM or the L2 cache.
pub fn is_of_memory(metric: &str) -> bool {
    inputs(metric).any(|metric| metric.starts_with("dram__") || metric.starts_with("lts__"))
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// The name that `cuptie list` shows, or one of nvprof's names with [a
    /// mark](nvprof::plain_name).
    pub base: String,
    pub kind: Kind,
    /// Empty for an event that has one form only.
    pub stat: String,
    pub submetric: Option<String>,
    pub device: usize,
    pub scale: f64,
    pub scope: Scope,
}

impl Event {
    /// Whether the event takes a statistic, such as `.sum`.
    pub fn has_forms(&self) -> bool {
        !self.stat.is_empty()
    }

    /// The name that backends take. With a statistic, this is CUPTI's and Nsight Compute's name.
    pub fn metric(&self) -> String {
        if self.has_forms() {
            format!("{}.{}", self.base, suffix(&self.stat, self.submetric.as_deref()))
        } else {
            self.base.clone()
        }
    }

    /// The full name, with defaults written out. The device stays as the user gave it.
    pub fn spelling(&self, device: Option<DeviceChoice>) -> String {
        let mut name = nvprof::plain_name(&self.base).map_or_else(|| self.metric(), str::to_owned);
        match device {
            Some(DeviceChoice::Ordinal(ordinal)) => name += &format!(":device={ordinal}"),
            Some(DeviceChoice::Rank) => name += ":device=rank",
            None => {}
        }
        if self.scale != 1.0 {
            name += &format!(":scale={}", self.scale);
        }
        if self.scope == Scope::Gpu {
            name += ":scope=gpu";
        }
        name
    }

    /// Whether the values of two periods add up to the value of both.
    pub fn is_additive(&self) -> bool {
        self.kind == Kind::Counter
            && self.submetric.is_none()
            && matches!(self.stat.as_str(), "" | "sum" | "avg")
    }

    /// Whether the event stays 0 until a kernel runs, unlike clocks and memory traffic.
    pub fn needs_a_kernel(&self) -> bool {
        inputs(&self.base).all(|base| base.starts_with("sm") && !base.contains("elapsed"))
    }

    /// Whether the event belongs to a link between chips, which a board or a machine may not
    /// connect.
    pub fn needs_a_link(&self) -> bool {
        self.is_of_any(&["nvlrx__", "nvltx__", "ctc__"])
    }

    /// Whether the event has a counter in one of these units, such as `lts__`.
    pub fn is_of_any(&self, units: &[&str]) -> bool {
        inputs(&self.base).any(|base| units.iter().any(|unit| base.contains(unit)))
    }
}

/// The distinct metrics of one device's events, in order.
pub fn metrics_on<'a>(device: usize, events: impl IntoIterator<Item = &'a Event>) -> Vec<String> {
    let mut metrics = Vec::new();
    for metric in events.into_iter().filter(|event| event.device == device).map(Event::metric) {
        if !metrics.contains(&metric) {
            metrics.push(metric);
        }
    }
    metrics
}

/// Rounds to the nearest integer, if 64 bits hold that integer.
pub fn round(value: f64) -> Option<i64> {
    // The cast of i64::MAX rounds up to 2^63, which is the first value that does not fit.
    Some(value.round()).filter(|rounded| rounded.abs() < i64::MAX as f64).map(|fits| fits as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_instruction_counts_patch_kernels() {
        let ffma = "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum";
        assert!(["flops_fp64", "flops_fp32", "flops_fp16", ffma].into_iter().all(patches_kernels));
        let peak = format!("{ffma}.peak_sustained");
        assert!(!["flops_tensor", "flops_tensor_fp64", &peak].into_iter().any(patches_kernels));
    }

    #[test]
    fn only_counts_of_work_stand_still_while_idle() {
        for metric in [
            "flops_tensor_fp64",
            "sm__warps_launched.sum",
            "sm__warps_active.avg.pct_of_peak_sustained_active",
            "dram__bytes_read.sum",
            "lts__t_sector_hit_rate.pct",
        ] {
            assert!(stands_still_while_idle(metric), "{metric}");
        }
        for metric in [
            "gpu__time_duration.sum",
            "sm__cycles_elapsed.max",
            "tpc__cycles_active.sum",
            "sm__throughput.avg.pct_of_peak_sustained_elapsed",
            "sm__warps_launched.sum.peak_sustained",
            "dram__bytes.sum.per_second",
            "dram__cycles_active.avg",
            "nvlrx__bytes.sum",
            "unit_of_a_later_chip__bytes.sum",
            "elapsed_cycles_sm",
        ] {
            assert!(!stands_still_while_idle(metric), "{metric}");
        }
    }

    #[test]
    fn a_translated_metric_behaves_as_its_counters_and_the_event_apis_does_not() {
        let traits =
            |name: &str| [patches_kernels(name), stands_still_while_idle(name), is_of_memory(name)];
        for (name, expected) in [
            ("flop_count_dp", [true, true, false]),
            ("gld_efficiency", [true, true, false]),
            ("dram_read_bytes", [false, true, true]),
            ("dram_read_throughput", [false, false, true]),
        ] {
            assert_eq!(traits(&nvprof::equivalents(name).unwrap()[0].base), expected, "{name}");
            assert_eq!(traits(name), [false; 3], "{name}");
        }
    }

    #[test]
    fn values_round_to_nearest_or_are_refused() {
        assert_eq!([0.49, 0.5, 799.9999].map(round), [Some(0), Some(1), Some(800)]);
        assert_eq!([2f64.powi(63), -1e19, f64::NAN].map(round), [None; 3]);
    }
}
