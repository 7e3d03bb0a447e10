//! The estimates of the metrics that are shown, from those of the events that were multiplexed.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use cuptie::command_support::{Entry, Estimate, Metric};

use super::request::Request;

/// A quotient reacts more to a fall of its divisor than to a rise, which matters once the
/// uncertainty is above this share of the value.
const LINEAR_WITHIN: f64 = 0.05;

/// Each event, and the time, is moved by its uncertainty in turn, and the changes of each metric are added up.
/// `metrics` are the request's, and `of_groups` has the hidden metrics' values too.
pub fn of_metrics(
    (request, metrics): (&Request, &[Metric]),
    counted: &Entry,
    of_groups: &BTreeMap<String, f64>,
    values: &BTreeMap<String, f64>,
) -> BTreeMap<String, Estimate> {
    if counted.estimates.is_empty() {
        return BTreeMap::new();
    }
    let mut estimates = BTreeMap::<String, Estimate>::new();
    for (event, &own) in counted.estimates.iter().filter(|it| it.0 != Estimate::SECONDS) {
        for name in request.dependents_of(event) {
            let weakest = estimates.entry(name.clone()).or_insert(own);
            weakest.measured = weakest.measured.min(own.measured);
            (weakest.left_out, weakest.uncertainty) = (weakest.left_out.max(own.left_out), 0.0);
            weakest.only_zeros = false;
        }
    }
    let metric = |name: &String| metrics.iter().find(|metric| metric.name == *name);
    estimates.retain(|name, it| {
        values.contains_key(name) || (it.left_out == 1.0 && metric(name).is_some())
    });
    let mut moved = counted.clone();
    for (event, &Estimate { uncertainty, left_out, only_zeros, .. }) in &counted.estimates {
        let Some(&mut value) = figure(&mut moved, event).filter(|it| it.is_finite()) else {
            continue;
        };
        // A sum says what it leaves out. A rate or a ratio of such a sum is off by that much.
        let missing =
            if request.is_additive(event) { value * left_out / (1.0 - left_out) } else { 0.0 };
        let rise = uncertainty + missing;
        if rise <= 0.0 || !rise.is_finite() {
            continue;
        }
        let mut values_at = |other: f64| {
            figure(&mut moved, event).into_iter().for_each(|it| *it = other);
            request.with_shown(request.groups.evaluate_again(event, &moved, of_groups), &moved)
        };
        let higher = values_at(value + rise);
        let is_curved = uncertainty > LINEAR_WITHIN * value && uncertainty < value;
        let lower = if is_curved { values_at(value - uncertainty) } else { BTreeMap::new() };
        figure(&mut moved, event).into_iter().for_each(|it| *it = value);
        for name in BTreeSet::from_iter(request.dependents_of(event)) {
            let Some(estimate) = estimates.get_mut(name) else { continue };
            let change = |others: &BTreeMap<String, f64>| {
                Some((others.get(name)? - values.get(name)?).abs()).filter(|it| it.is_finite())
            };
            let share =
                if metric(name).is_some_and(|it| it.additive) { uncertainty / rise } else { 1.0 };
            let (up, down) = (change(&higher).unwrap_or(0.0), change(&lower).unwrap_or(0.0));
            let more = (share * up).max(down);
            if more > 0.0 {
                let is_first = estimate.uncertainty == 0.0;
                estimate.only_zeros = only_zeros && (is_first || estimate.only_zeros);
                estimate.uncertainty += more;
            }
        }
    }
    bound_zeros(request, counted, values, &mut estimates);
    estimates.extend(counted.estimate_of_time().map(|it| (Estimate::SECONDS.into(), it)));
    estimates
}

/// No single change moves a product or a quotient of zeros, so all those events are moved at once.
fn bound_zeros(
    request: &Request,
    counted: &Entry,
    values: &BTreeMap<String, f64>,
    estimates: &mut BTreeMap<String, Estimate>,
) {
    let zeros = counted.estimates.iter().filter(|it| counted.value(it.0) == Some(0.0));
    let at_most = LazyCell::new(|| {
        let mut moved = counted.clone();
        moved.values.extend(zeros.clone().map(|(event, it)| (event.clone(), it.uncertainty)));
        request.with_shown(request.groups.evaluate(&moved), &moved)
    });
    for (name, estimate) in estimates {
        let is_zero = values.get(name) == Some(&0.0);
        if is_zero && estimate.uncertainty == 0.0 {
            let is_input = |event| request.dependents_of(event).any(|other| other == name);
            estimate.uncertainty = at_most.get(name).map_or(0.0, |it| it.abs());
            estimate.only_zeros = estimate.uncertainty > 0.0
                && zeros.clone().all(|(event, it)| it.only_zeros || !is_input(event));
        }
        estimate.only_zeros &= is_zero;
    }
}

fn figure<'a>(entry: &'a mut Entry, name: &str) -> Option<&'a mut f64> {
    if name == Estimate::SECONDS { entry.seconds.as_mut() } else { entry.values.get_mut(name) }
}
