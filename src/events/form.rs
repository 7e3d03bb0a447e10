//! How a metric depends on time, and so how its values for two periods give the value for both.
//!
//! The raw counters of the sampler and of the Range Profiler cannot be added up. So the sampler
//! counts only metrics that have a `Form`, and another backend can take over from it at any cut.

use crate::events::event::{patches_kernels, stands_still_while_idle};
use crate::nvidia::cupti::padding::Padding;

pub const DURATION: &str = "gpu__time_duration.sum";
/// The metrics that give a period's length, and the share of it in which the GPU was busy.
pub const CLOCKS: [&str; 3] = ["gr__cycles_active.avg", "gr__cycles_elapsed.avg", DURATION];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// An amount of work.
    Count,
    /// Elapsed time or cycles.
    Elapsed,
    /// A peak of the hardware.
    Constant,
    /// Cycles in a second.
    ClockRate,
    /// A count over active cycles.
    PerActive,
    /// A count over elapsed time or cycles.
    PerElapsed,
}

impl Form {
    /// `None` for a minimum, a maximum, a ratio, a throughput, or a counter that idling advances.
    pub fn of(metric: &str) -> Option<Self> {
        let (base, stat, submetric) = parts(metric)?;
        // A clock's units all tick alike, so even a clock's maximum adds up.
        if base.ends_with("__cycles_elapsed") || base == "gpu__time_duration" {
            return match submetric {
                "" => Some(Self::Elapsed),
                "per_second" => Some(Self::ClockRate),
                _ => None,
            };
        }
        let is_work = stands_still_while_idle(base)
            || ["gr__cycles_active", "gpu__cycles_active"].contains(&base);
        if !is_work || base.contains("throughput") || !matches!(stat, "sum" | "avg") {
            return None;
        }
        Some(match submetric {
            "" | "peak_sustained_active" => Self::Count,
            "peak_sustained_elapsed" => Self::Elapsed,
            "peak_sustained" => Self::Constant,
            "per_cycle_active" | "pct_of_peak_sustained_active" => Self::PerActive,
            "per_second" | "per_cycle_elapsed" | "pct_of_peak_sustained_elapsed" => {
                Self::PerElapsed
            }
            _ => return None,
        })
    }
}

/// The power of the elapsed time that a metric is in proportion to, while the work stays the same.
pub fn power_of_time(metric: &str) -> i32 {
    let ends_with_any = |endings: &[&str]| endings.iter().any(|ending| metric.ends_with(ending));
    let is_clock = metric.contains("__cycles_elapsed") || metric.starts_with("gpu__time_duration");
    let grows = (is_clock && !metric.ends_with(".peak_sustained"))
        || metric.contains(".peak_sustained_elapsed");
    let falls = ends_with_any(&["per_second", "per_cycle_elapsed", "of_peak_sustained_elapsed"]);
    i32::from(grows) - i32::from(falls)
}

/// What the `CLOCKS` say of a period.
pub struct Clocks {
    pub seconds: f64,
    pub busy_share: f64,
}

impl Clocks {
    /// Takes the values of the `CLOCKS` from behind those of `count` metrics, if they are there.
    pub fn split_off(values: &mut Vec<f64>, count: usize) -> Option<Self> {
        let [busy_cycles, cycles, nanoseconds] = values.split_off(count).try_into().ok()?;
        Some(Self { seconds: nanoseconds / 1e9, busy_share: busy_cycles / cycles })
    }

    /// Gives the metrics the values of a period that is just its kernels' own time.
    pub fn cut_to_kernels(
        &self,
        padding: Padding,
        kernels: u64,
        metrics: &[String],
        values: &mut [f64],
    ) {
        let busy = self.seconds * self.busy_share;
        let own = padding.take_off(busy, kernels).max(f64::MIN_POSITIVE);
        scale_time(metrics, values, own / self.seconds);
        for (metric, value) in metrics.iter().zip(values) {
            *value *= if is_busy_time(metric) && busy > 0.0 { own / busy } else { 1.0 };
        }
    }
}

fn is_busy_time(metric: &str) -> bool {
    metric.starts_with("gr__cycles_active") || metric.starts_with("gpu__cycles_active")
}

/// Whether the time before and after a kernel changes the metric.
pub fn needs_clocks(metric: &str) -> bool {
    !patches_kernels(metric) && (power_of_time(metric) != 0 || is_busy_time(metric))
}

/// Gives the metrics the values that they would have if the same work took `factor` times as long.
pub fn scale_time(metrics: &[String], values: &mut [f64], factor: f64) {
    for (metric, value) in metrics.iter().zip(values) {
        let power = power_of_time(metric);
        *value *= factor.powi(power);
        // Sums of nanoseconds and of cycles are whole.
        if power > 0 && metric.ends_with(".sum") {
            *value = value.round();
        }
    }
}

/// Whether these metrics only tell the time or a peak, and so need no work to have a value.
pub fn are_all_clocks<'a>(metrics: impl IntoIterator<Item = &'a String>) -> bool {
    let is_clock = |form| matches!(form, Form::Elapsed | Form::ClockRate | Form::Constant);
    metrics.into_iter().all(|metric| Form::of(metric).is_some_and(is_clock))
}

fn parts(metric: &str) -> Option<(&str, &str, &str)> {
    let (base, suffix) = metric.split_once('.')?;
    let (stat, submetric) = suffix.split_once('.').unwrap_or((suffix, ""));
    Some((base, stat, submetric))
}

/// A metric in proportion to this quotient's divisor, which needs no further counter.
fn weight_of(metric: &str) -> Option<String> {
    let (base, _, submetric) = parts(metric)?;
    match Form::of(metric)? {
        Form::Count | Form::Elapsed | Form::Constant => None,
        _ if submetric == "per_second" => Some(DURATION.to_owned()),
        Form::PerActive => Some(format!("{base}.avg.peak_sustained_active")),
        Form::ClockRate | Form::PerElapsed => Some(format!("{base}.avg.peak_sustained_elapsed")),
    }
}

/// A list of metrics, followed by the weights that joining two periods' values needs.
pub struct Weighted {
    pub metrics: Vec<String>,
    /// For each of `metrics`, the index of its weight.
    weights: Vec<Option<usize>>,
}

impl Weighted {
    /// Adds no weights if a metric has no form, as the sampler then counts none of the list.
    pub fn new(own: &[String]) -> Self {
        let can_join = own.iter().all(|metric| Form::of(metric).is_some());
        let mut metrics = own.to_vec();
        let mut place = |weight: String| {
            metrics.push(weight);
            metrics.len() - 1
        };
        let place_weight = |metric: &String| weight_of(metric).filter(|_| can_join).map(&mut place);
        let mut weights: Vec<_> = own.iter().map(place_weight).collect();
        weights.resize(metrics.len(), None);
        Self { metrics, weights }
    }

    pub fn join(&self, earlier: &[f64], later: &[f64]) -> Vec<f64> {
        let value = |(index, weight): (usize, &Option<usize>)| match *weight {
            Some(weight) if earlier[weight] + later[weight] == 0.0 => 0.0,
            Some(weight) => {
                (earlier[index] * earlier[weight] + later[index] * later[weight])
                    / (earlier[weight] + later[weight])
            }
            None if Form::of(&self.metrics[index]) == Some(Form::Constant) => later[index],
            None => earlier[index] + later[index],
        };
        self.weights.iter().enumerate().map(value).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_time_raises_clocks_and_lowers_rates() {
        for (metric, power) in [
            ("sm__cycles_elapsed.max", 1),
            ("gpu__time_duration.sum", 1),
            ("dram__bytes.sum.peak_sustained_elapsed", 1),
            ("dram__bytes.sum", 0),
            ("dram__bytes.sum.peak_sustained", 0),
            ("dram__bytes.sum.peak_sustained_elapsed.per_second", 0),
            ("sm__cycles_elapsed.avg.per_second", 0),
            ("sm__warps_active.avg.pct_of_peak_sustained_active", 0),
            ("dram__bytes.sum.per_second", -1),
            ("sm__inst_executed.avg.per_cycle_elapsed", -1),
            ("sm__throughput.avg.pct_of_peak_sustained_elapsed", -1),
        ] {
            assert_eq!(power_of_time(metric), power, "{metric}");
        }
    }

    #[test]
    fn metrics_whose_periods_do_not_join_have_no_form() {
        for metric in [
            "sm__warps_launched.max",
            "lts__t_sector_hit_rate.pct",
            "sm__throughput.avg.pct_of_peak_sustained_elapsed",
            "gr__cycles_idle.sum",
            "pcie__write_bytes.sum",
            "sm__warps_active.avg.peak_sustained_active.per_second",
            "warps_launched",
        ] {
            assert_eq!(Form::of(metric), None, "{metric}");
        }
    }

    #[test]
    fn counts_add_up_and_quotients_are_weighted_by_their_divisors() {
        let list = Weighted::new(
            &[
                "dram__bytes.sum",
                "dram__bytes.sum.per_second",
                "sm__warps_active.avg.pct_of_peak_sustained_active",
                "sm__warps_active.avg.peak_sustained",
            ]
            .map(String::from),
        );
        assert_eq!(list.metrics[4..], [DURATION, "sm__warps_active.avg.peak_sustained_active"]);
        // 100 bytes in 1 s at an occupancy of 50%, and then 3 s without work.
        let (busy, idle) =
            ([100.0, 100.0, 50.0, 64.0, 1e9, 640.0], [0.0, 0.0, 0.0, 64.0, 3e9, 0.0]);
        assert_eq!(list.join(&busy, &idle), [100.0, 25.0, 50.0, 64.0, 4e9, 640.0]);
        assert_eq!(list.join(&idle, &idle), [0.0, 0.0, 0.0, 64.0, 6e9, 0.0]);
    }
}
