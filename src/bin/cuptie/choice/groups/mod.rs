//! Groups: named sets of metrics, such as `flops`, computed from a chip's events.

mod chips;
mod file;
mod formula;
mod main_metrics;
mod rule;
#[cfg(test)]
mod rule_tests;
mod rule_text;
mod selection;
mod single;
#[cfg(test)]
mod tests;

use std::path::Path;

use cuptie::command_support::{Estimate, Metric};

use crate::Result;
use chips::Chips;
use formula::Formula;
pub use main_metrics::guess as guess_main_metrics;
use rule::Rule;
pub use rule_text::NO_LIMIT;
pub use selection::Selection;

const SECONDS: &str = Estimate::SECONDS;
const CALLS: &str = "calls";

#[derive(Clone)]
pub struct Group {
    /// A built-in name, or the path of a user's file.
    pub name: String,
    pub explanation: String,
    /// A formula may use only the metrics before it.
    pub definitions: Vec<Definition>,
    /// The metrics that a table of one line an entry shows, the most important first.
    main: Vec<String>,
    /// In the order in which they are tried.
    pub rules: Vec<Rule>,
}

#[derive(Clone)]
pub struct Definition {
    pub metric: Metric,
    pub explanation: String,
    /// Alternative formulas. A chip gets the first one whose inputs it has.
    variants: Vec<Variant>,
    /// If no variant fits the chip, the metric is left out instead of being an error.
    is_optional: bool,
    not_on: Chips,
    /// A user's metric of the same name replaces this definition.
    is_overridable: bool,
    /// File and line.
    place: String,
}

#[derive(Clone)]
struct Variant {
    formula: Formula,
    inputs: Vec<(String, Input)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Input {
    Seconds,
    Calls,
    Metric,
    Event,
}

impl Group {
    /// The groups that `-g` arguments name: built-in ones and files, separated by commas.
    pub fn load(arguments: &[String]) -> Result<Vec<Self>> {
        let mut groups = Vec::new();
        for argument in arguments {
            // A file's name may have commas and blanks of its own.
            if is_path(argument) && Path::new(argument).exists() {
                groups.push(file::load(argument.as_ref())?);
                continue;
            }
            for item in argument.split(',').map(str::trim) {
                if is_path(item) {
                    groups.push(file::load(item.as_ref())?);
                } else {
                    for name in item.split_whitespace() {
                        groups.push(file::built_in(name).map_err(|error| {
                            format!(
                                "{error}, and a file of your own needs .toml or a / in its name"
                            )
                        })?);
                    }
                }
            }
        }
        if groups.is_empty() && !arguments.is_empty() {
            return Err("the list of groups is empty; `cuptie list --groups` shows them".into());
        }
        Ok(groups)
    }

    pub fn all_built_in() -> Result<Vec<Self>> {
        file::BUILT_IN.iter().map(|(name, _)| file::built_in(name)).collect()
    }

    /// The `roofline` group's peaks for the FLOP rates among `metrics`, if there are any.
    pub fn of_peaks_for(metrics: &[Metric]) -> Result<Option<Self>> {
        let rates = metrics.iter().filter(|metric| metric.unit == "GFLOP/s");
        let rates = rates.filter_map(|metric| metric.name.strip_prefix("rate_"));
        let rates: Vec<_> =
            rates.filter(|of| ["fp64", "fp32", "fp16", "tensor"].contains(of)).collect();
        if rates.is_empty() {
            return Ok(None);
        }
        let is_wanted = |name: &str| {
            let of = name.strip_prefix("peak_");
            name == "sm_clock" || of.is_some_and(|of| rates.iter().any(|rate| of.starts_with(rate)))
        };
        let mut group = file::built_in("roofline")?;
        group.definitions.retain(|definition| is_wanted(&definition.metric.name));
        Ok(Some(group))
    }

    fn uses(&self, metric: &str) -> bool {
        let variants = self.definitions.iter().flat_map(|definition| &definition.variants);
        let mut inputs = variants.flat_map(|variant| &variant.inputs);
        inputs.any(|(name, input)| name == metric && *input == Input::Metric)
    }
}

impl Variant {
    fn events(&self) -> impl Iterator<Item = &str> {
        let events = self.inputs.iter().filter(|(_, input)| *input == Input::Event);
        events.map(|(name, _)| name.as_str())
    }
}

impl Definition {
    pub fn formulas(&self) -> impl Iterator<Item = &str> {
        self.variants.iter().map(|variant| variant.formula.text.as_str())
    }

    fn means_the_same_as(&self, other: &Self) -> bool {
        let mut variants = self.variants.iter().zip(&other.variants);
        self.metric == other.metric
            && self.not_on == other.not_on
            && self.formulas().eq(other.formulas())
            && variants.all(|(own, theirs)| own.inputs == theirs.inputs)
    }
}

fn is_path(text: &str) -> bool {
    text.contains('/') || text.to_ascii_lowercase().ends_with(".toml")
}

/// Groups may share a metric, but must define it alike.
fn add_once(definitions: &mut Vec<Definition>, new: Definition) -> Result<()> {
    match definitions.iter_mut().find(|known| known.metric.name == new.metric.name) {
        None => definitions.push(new),
        Some(known) if known.means_the_same_as(&new) => known.is_optional &= new.is_optional,
        Some(known) => Err(format!(
            "{}: {} has another meaning in {}; rename one of them",
            new.place, new.metric.name, known.place
        ))?,
    }
    Ok(())
}
