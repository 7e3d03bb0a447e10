//! Chooses each metric's formula for a chip, and evaluates it.

use std::collections::{BTreeMap, BTreeSet};

use cuptie::command_support::{
    Entry, Estimate, EventName, Inventory, Kind, LaunchValue, Metric, Scope, Verdict,
};
use itertools::Itertools;

use super::chips::Chips;
use super::file::OVERRIDABLE;
use super::rule::{self, Rule};
use super::{CALLS, Definition, Group, Input, SECONDS, Variant, add_once, main_metrics};
use crate::Result;

#[derive(Default)]
pub struct Selection {
    chosen: Vec<(Metric, Variant)>,
    /// The groups' main metrics, of which the chip may lack some.
    main: Vec<String>,
    /// Metrics that this chip or CUPTI release has no counters for.
    left_out: Vec<String>,
    /// For each event in the formulas, the events that are counted and summed to give it.
    addends: BTreeMap<String, Vec<String>>,
    /// For each of those counted events and for the time, the indices of the metrics that follow from it.
    dependents: BTreeMap<String, BTreeSet<usize>>,
    rules: Vec<Rule>,
}

/// A chip's events. A trait, so that tests need no CUPTI.
pub trait Events {
    /// Such as `GH100`.
    fn chip(&self) -> Result<String, String>;

    /// Fails for a bare counter, which would silently mean its average.
    fn has(&self, name: &str) -> Result<bool, String>;

    fn why_missing(&self, name: &str) -> String;

    /// The full spellings of the events that are summed to give `name`.
    fn addends(&self, name: &str) -> Result<Vec<String>, String>;
}

impl Events for Inventory {
    fn chip(&self) -> Result<String, String> {
        self.label(0).map(|gpu| gpu.chip).map_err(|error| error.message)
    }

    fn has(&self, name: &str) -> Result<bool, String> {
        let is_cuptis = name.contains("__");
        let begins_with = |base: &String| {
            let rest = name.trim_start_matches("cuda:::").strip_prefix(base.as_str());
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', ':']))
        };
        // Resolving an unknown name searches the whole catalog for suggestions.
        if is_cuptis && !self.base_names().iter().any(begins_with) {
            return Ok(false);
        }
        match self.resolve(name) {
            Ok(event) if is_cuptis && event.stat == "avg" && !name.contains("avg") => {
                Err(format!("{name} would be an average over hardware units; write .sum or .avg"))
            }
            resolved => Ok(resolved.is_ok()),
        }
    }

    fn why_missing(&self, name: &str) -> String {
        let why = self.resolve(name).err().map(|error| error.message).unwrap_or_default();
        if name.contains("__") {
            why
        } else {
            format!("no earlier metric is named {name}, and {why}")
        }
    }

    fn addends(&self, name: &str) -> Result<Vec<String>, String> {
        let spelled =
            |name: &String| Ok(self.resolve(name)?.spelling(EventName::parse(name)?.device));
        let addends =
            Inventory::addends(self, name).and_then(|all| all.iter().map(spelled).collect());
        addends.map_err(|error| error.message)
    }
}

impl Selection {
    pub fn new(groups: &[Group], chip: &dyn Events) -> Result<Self> {
        let all = groups.iter().flat_map(|group| &group.definitions);
        let mut definitions = Vec::new();
        for group in groups {
            for definition in &group.definitions {
                let name = &definition.metric.name;
                let overrides =
                    |other: &Definition| !other.is_overridable && other.metric.name == *name;
                if !definition.is_overridable || group.uses(name) || !all.clone().any(overrides) {
                    add_once(&mut definitions, definition.clone())?;
                }
            }
        }
        let is_replaced = |name: &String| {
            OVERRIDABLE.contains(&name.as_str())
                && !definitions.iter().any(|it| it.metric.name == *name && it.is_overridable)
        };
        let rules = groups.iter().flat_map(|group| group.rules.clone());
        let rules = rules.filter(|it| !(it.is_built_in && it.names().any(is_replaced))).collect();
        let mut selection = Self { main: main_metrics::in_turn(groups), rules, ..Self::default() };
        for definition in &definitions {
            selection
                .choose(definition, chip)
                .map_err(|why| format!("{}: {why}", definition.place))?;
        }
        for group in groups {
            if !group.definitions.iter().any(|each| selection.has(&each.metric.name)) {
                return Err(format!("this GPU has no counters for the group {}", group.name).into());
            }
        }
        Ok(selection)
    }

    fn choose(&mut self, definition: &Definition, chip: &dyn Events) -> Result<(), String> {
        if definition.not_on != Chips::default() && definition.not_on.include(&chip.chip()?) {
            self.left_out.push(definition.metric.name.clone());
            return Ok(());
        }
        let mut first_missing = None;
        for variant in &definition.variants {
            let Some(missing) = self.missing_input(variant, chip)? else {
                let index = self.chosen.len();
                let metrics = variant.inputs.iter().filter(|(_, input)| *input == Input::Metric);
                let inputs =
                    BTreeSet::from_iter(metrics.filter_map(|(name, _)| self.index_of(name)));
                for dependents in self.dependents.values_mut() {
                    dependents.extend((!dependents.is_disjoint(&inputs)).then_some(index));
                }
                if variant.inputs.iter().any(|(_, input)| *input == Input::Seconds) {
                    self.dependents.entry(SECONDS.into()).or_default().insert(index);
                }
                for name in variant.events() {
                    let addends = chip.addends(name)?;
                    for addend in &addends {
                        self.dependents.entry(addend.clone()).or_default().insert(index);
                    }
                    self.addends.insert(name.to_owned(), addends);
                }
                self.chosen.push((definition.metric.clone(), variant.clone()));
                return Ok(());
            };
            first_missing.get_or_insert(missing);
        }
        match first_missing.filter(|_| !definition.is_optional) {
            Some((name, Input::Event)) => Err(chip.why_missing(name)),
            Some((name, _)) => Err(format!("this GPU has no counters for {name}")),
            None => {
                self.left_out.push(definition.metric.name.clone());
                Ok(())
            }
        }
    }

    fn missing_input<'a>(
        &self,
        variant: &'a Variant,
        chip: &dyn Events,
    ) -> Result<Option<&'a (String, Input)>, String> {
        for named @ (name, input) in &variant.inputs {
            let is_there = match input {
                Input::Seconds | Input::Calls => true,
                Input::Metric => self.has(name),
                Input::Event => chip.has(name)?,
            };
            if !is_there {
                return Ok(Some(named));
            }
        }
        Ok(None)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.index_of(name).is_some()
    }

    fn index_of(&self, name: &str) -> Option<usize> {
        self.chosen.iter().position(|(metric, _)| metric.name == name)
    }

    /// The events to count, without duplicates.
    pub fn events(&self) -> Vec<&str> {
        let named = self.chosen.iter().flat_map(|(_, variant)| variant.events());
        named.flat_map(|name| &self.addends[name]).map(String::as_str).unique().collect()
    }

    /// The metrics that are computed from an event of [`Self::events`].
    pub fn dependents_of(&self, event: &str) -> impl Iterator<Item = &String> {
        self.following(event).map(|(metric, _)| &metric.name)
    }

    fn following(&self, event: &str) -> impl Iterator<Item = &(Metric, Variant)> {
        self.dependents.get(event).into_iter().flatten().map(|&index| &self.chosen[index])
    }

    pub fn note(&self) -> Option<String> {
        // Where tensor operations can be counted, the chip lacks any type without a counter.
        let is_lacking = |name: &str| self.has("flops_tensor") && name.contains("_tensor_");
        let only_refines = |name: &String| {
            let users = self.rules.iter().filter(|rule| rule.names().any(|it| it == name));
            users.map(|rule| rule.is_built_in && rule.is_optional).all_equal_value() == Ok(true)
        };
        let names =
            self.left_out.iter().filter(|it| !is_lacking(it) && !only_refines(it)).join(", ");
        (!names.is_empty()).then(|| format!("CUPTI has no counters on this GPU for {names}"))
    }

    /// The formula that this chip uses for a metric.
    pub fn formula(&self, name: &str) -> Option<&str> {
        Some(&self.chosen[self.index_of(name)?].1.formula.text)
    }

    pub fn uses_seconds(&self) -> bool {
        let mut inputs = self.chosen.iter().flat_map(|(_, variant)| &variant.inputs);
        inputs.any(|(_, input)| *input == Input::Seconds)
    }

    pub fn metrics(&self) -> Vec<Metric> {
        self.chosen.iter().map(|(metric, _)| metric.clone()).collect()
    }

    /// The main metrics among `all`: first those of `-e`, and then those of the groups.
    pub fn main_among(&self, all: &[Metric]) -> Vec<String> {
        main_metrics::among(all, &self.main, |name| self.has(name))
    }

    /// The launch values that the rules name.
    pub fn launch_values(&self) -> impl Iterator<Item = &'static LaunchValue> {
        self.rules.iter().flat_map(Rule::names).filter_map(|name| LaunchValue::named(name))
    }

    pub fn has_rules(&self) -> bool {
        !self.rules.is_empty()
    }

    /// What the rules say of an entry of evaluated metrics. Only counted kernels are judged.
    pub fn judge(&self, entry: &Entry, chip: &str) -> Option<Verdict> {
        if !self.has_rules() || entry.scope != Scope::Kernel || entry.values.is_empty() {
            return None;
        }
        if matches!(entry.name.kind, Kind::Graphs | Kind::Rest) {
            return Some(Verdict::none("Its figures are those of several kernels."));
        }
        let judge = |moved: Option<(&str, f64)>| {
            rule::judge(&self.rules, chip, &|name| match (name, moved) {
                (SECONDS, _) => entry.seconds,
                (CALLS, _) => Some(entry.calls as f64),
                (_, Some((moved, value))) if moved == name => Some(value),
                _ => entry.value(name),
            })
        };
        let mut verdict = judge(None);
        let decides = |&(name, estimate): &(&String, &Estimate)| {
            entry.value(name).filter(|&value| estimate.is_rough(value)).is_some_and(|value| {
                let ends = [(value - estimate.uncertainty).max(0.0), value + estimate.uncertainty];
                ends.into_iter().any(|end| judge(Some((name, end))).limit != verdict.limit)
            })
        };
        let rough = entry.estimates.iter().find(decides).filter(|_| verdict.limit.is_some());
        if let Some((name, _)) = rough {
            verdict.evidence += &format!(" This rests on a rough estimate of {name}.");
        }
        let is_lacking =
            |name: &String| entry.value(name).is_none() && verdict.evidence.contains(name);
        if verdict.limit.is_none() && entry.estimates.keys().any(is_lacking) {
            verdict.advice = "Too few launches were measured; --rerun measures all.".into();
        }
        Some(verdict)
    }

    /// Computes the metrics from counts keyed by [`Self::events`], except those that lack an input.
    pub fn evaluate(&self, counted: &Entry) -> BTreeMap<String, f64> {
        let all = self.chosen.iter().filter(|_| !counted.values.is_empty());
        self.evaluate_some(all, counted, &BTreeMap::new())
    }

    /// The dependents of an event whose count has changed since `evaluate` gave `earlier`.
    pub fn evaluate_again(
        &self,
        event: &str,
        counted: &Entry,
        earlier: &BTreeMap<String, f64>,
    ) -> BTreeMap<String, f64> {
        self.evaluate_some(self.following(event), counted, earlier)
    }

    fn evaluate_some<'a>(
        &self,
        metrics: impl Iterator<Item = &'a (Metric, Variant)>,
        counted: &Entry,
        others: &BTreeMap<String, f64>,
    ) -> BTreeMap<String, f64> {
        let mut values = BTreeMap::new();
        for (metric, variant) in metrics {
            let value = variant.formula.evaluate(|name| {
                match variant.inputs.iter().find(|input| input.0 == name)?.1 {
                    Input::Seconds => counted.seconds,
                    Input::Calls => Some(counted.calls as f64),
                    Input::Metric => values.get(name).or_else(|| others.get(name)).copied(),
                    Input::Event => self.addends[name].iter().map(|each| counted.value(each)).sum(),
                }
            });
            values.extend(value.map(|value| (metric.name.clone(), value)));
        }
        values
    }
}
