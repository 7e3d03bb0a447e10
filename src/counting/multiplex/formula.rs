//! How an event follows from the metrics that are counted.

use crate::counting::inventory::Inventory;
use crate::error::{ErrorKind, Result};
use crate::events::catalog::obstacle;
use crate::events::event::{Event, Kind, is_of_memory, is_share};
use crate::events::name::Scope;

/// How the values of launches make up the value of all of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Combination {
    Sum,
    /// A ratio to the elapsed time, so that launches weigh as much as they take.
    MeanOverTime,
    /// A ratio to active cycles, which mostly follow the time.
    MeanOverActiveTime,
    /// A ratio to some other counter, whose weights are not known.
    Mean,
}

/// An event as a weighted sum of metrics.
#[derive(Clone, Debug)]
pub struct Formula {
    /// The event's name in results.
    pub name: String,
    pub terms: Vec<(String, f64)>,
    pub combination: Combination,
    /// Copies and memsets add to the event too.
    pub counts_copies: bool,
    /// The true value is a whole number.
    pub is_whole: bool,
    /// The most that the value can be.
    pub most: f64,
}

impl Formula {
    /// Unless the event `is_vetted`, also makes sure that some number of passes can count it.
    pub fn of(inventory: &Inventory, event: &Event, is_vetted: bool) -> Result<Self> {
        if event.scope == Scope::Gpu {
            return Err(ErrorKind::Unsupported.because(format!(
                "{} cannot be multiplexed, as that measures this process's kernels one by one",
                event.spelling(None)
            )));
        }
        inventory.check_multiplexing(event.device)?;
        let name = format!("{}:device={}", event.spelling(None), event.device);
        let term = |addend: &String| {
            let addend = inventory.resolve(addend)?;
            Ok((Event { scale: 1.0, ..addend.clone() }.spelling(None), addend.scale))
        };
        let metric = event.metric();
        let combination = if event.kind == Kind::Counter && event.submetric.is_none() {
            Combination::Sum
        } else if metric.ends_with("_elapsed") || metric.ends_with("per_second") {
            Combination::MeanOverTime
        } else if metric.ends_with("_active") {
            Combination::MeanOverActiveTime
        } else {
            Combination::Mean
        };
        let terms = inventory.addends(&name)?.iter().map(term).collect::<Result<_>>()?;
        if !is_vetted
            && inventory.backend(event.device)?.catalog().passes(&[event.metric()])?.is_none()
        {
            let why = obstacle(None).unwrap_or_default();
            return Err(ErrorKind::MultiPass.because(format!("{metric} {why}")));
        }
        Ok(Self {
            terms,
            counts_copies: combination == Combination::Sum && is_of_memory(&metric),
            is_whole: event.is_additive() && event.stat != "avg" && event.scale.fract() == 0.0,
            most: if metric.contains(".pct") && is_share(&metric) {
                100.0 * event.scale
            } else {
                f64::INFINITY
            },
            combination,
            name,
        })
    }
}
