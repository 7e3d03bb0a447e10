//! What the sampler counts, so that its values mean the same as the values of ranges.

use crate::error::{ErrorKind, Result};
use crate::events::catalog::{Catalog, first_misfit};
use crate::events::event::{is_of_memory, patches_kernels};
use crate::events::form::{CLOCKS, Form, needs_clocks};

/// The cycles that the GPU spends on switching between contexts.
pub const SWITCH_CYCLES: &str = "gpu__gr_cycles_active_cmd_ctxsw.sum";

/// Metrics and their twins, which give the same counts and leave more room in the sampler's pass.
/// They were equal on an H100, with clusters, child kernels and memsets too. Other chips have not
/// been tried.
const TWINS_ON_GH100: [(&str, &str); 5] = [
    ("sm__warps_launched.sum", "sm__warps_launched_shader_cs.sum"),
    ("sm__warps_launched.avg", "sm__warps_launched_shader_cs.avg"),
    ("sm__warps_launched.sum.per_second", "sm__warps_launched_shader_cs.sum.per_second"),
    ("sm__ctas_launched.sum", "gr__ctas_launched.sum"),
    ("sm__ctas_launched.sum.per_second", "gr__ctas_launched.sum.per_second"),
];

/// Whether a counter may overflow so often that the sampler writes records between two triggers.
/// The counters of instructions, pipes and resident warps may, depending on what shares their pass.
pub fn may_fill_the_buffer(metrics: &[String]) -> bool {
    const QUIET: [&str; 4] = ["_launched.", "__cycles_active.", "__cycles_elapsed.", "__time_"];
    let is_quiet = |metric: &String| QUIET.iter().any(|part| metric.contains(part));
    !metrics.iter().all(|metric| is_quiet(metric) || is_of_memory(metric))
}

#[derive(Default)]
pub struct Recipe {
    /// What the sampler is set up for.
    pub counted: Vec<String>,
    pub has_switch_counter: bool,
    twins: &'static [(&'static str, &'static str)],
    /// The sampler stands in for ranges: it may count twins, and its elapsed time leaves out the
    /// cuts.
    pub stands_in: bool,
}

impl Recipe {
    pub fn as_named(metrics: &[String]) -> Self {
        Self { counted: metrics.to_vec(), ..Self::default() }
    }

    /// A recipe in place of ranges. An error names the metric that the sampler cannot count.
    pub fn standing_in(catalog: &Catalog, metrics: &[String]) -> Result<Self> {
        let refusal = |metric, why| Err(ErrorKind::Unsupported.because(format!("{metric} {why}")));
        for metric in metrics {
            if patches_kernels(metric) {
                return refusal(metric, "is counted by patching kernels, which only ranges do");
            } else if !catalog.has_metric(metric) {
                return refusal(metric, "is not among the sampler's counters");
            } else if metric.contains("__icc_") {
                return refusal(metric, "reads less in the sampler than in ranges");
            } else if Form::of(metric).is_none() {
                return refusal(metric, "is no sum or rate of work, so it needs ranges");
            }
        }
        if let Some(recipe) = Self::in_one_pass(catalog, metrics)? {
            return Ok(recipe);
        }
        let fitting =
            first_misfit(metrics, |part| Ok(Self::in_one_pass(catalog, part)?.is_some()))?;
        let beside = if fitting == 0 { "" } else { " beside the events before it" };
        refusal(&metrics[fitting], &format!("does not fit the sampler's pass{beside}"))
    }

    fn in_one_pass(catalog: &Catalog, metrics: &[String]) -> Result<Option<Self>> {
        let has_switch_counter = catalog.has_metric(SWITCH_CYCLES);
        let known: &[_] = if catalog.chip.name == "GH100" { &TWINS_ON_GH100 } else { &[] };
        for twins in [&[], known] {
            let mut recipe =
                Self { counted: Vec::new(), has_switch_counter, twins, stands_in: true };
            recipe.counted = recipe.inputs_of(metrics);
            recipe.counted.extend(has_switch_counter.then(|| SWITCH_CYCLES.to_owned()));
            if recipe.counted.iter().all(|metric| catalog.has_metric(metric))
                && catalog.fit_one_pass(&recipe.counted)?
            {
                return Ok(Some(recipe));
            }
        }
        Ok(None)
    }

    /// The metrics or their twins, and then the `CLOCKS` if a metric depends on time.
    pub fn inputs_of(&self, metrics: &[String]) -> Vec<String> {
        let twin = |metric: &String| {
            let pair = self.twins.iter().find(|(own, _)| own == metric);
            pair.map_or_else(|| metric.clone(), |&(_, twin)| twin.to_owned())
        };
        let clocks =
            (self.stands_in && metrics.iter().any(|it| needs_clocks(it))).then_some(CLOCKS);
        metrics.iter().map(twin).chain(clocks.into_iter().flatten().map(str::to_owned)).collect()
    }
}
