//! Events and their qualifiers in words.

use super::Inventory;
use crate::error::Result;
use crate::event::{Event, Kind};

pub struct Description {
    /// Never empty.
    pub summary: String,
    /// Empty for a plain number.
    pub unit: String,
    /// What the base name means on its own, such as `avg`.
    pub bare_meaning: String,
}

pub struct Qualifier {
    /// Can be appended to the event's name, as in `:stat=avg`.
    pub example: String,
    /// Has no colon, at which PAPI would split it.
    pub help: String,
}

impl Inventory {
    pub fn describe(&self, event: &Event) -> Result<Description> {
        let properties = self.backend(event.device)?.catalog().properties(event)?;
        let mut summary = properties.description.trim().trim_end_matches('.').to_owned();
        if summary.is_empty() {
            summary = format!("a {} that CUPTI does not describe", event.kind);
        }
        if event.needs_a_link() {
            summary += " (reads fail where this link is not connected)";
        }
        Ok(Description {
            summary,
            unit: properties.unit,
            bare_meaning: event.kind.default_suffix(),
        })
    }

    /// The description as one text, for PAPI.
    pub fn long_description(&self, event: &Event) -> Result<String> {
        let Description { summary, unit, bare_meaning } = self.describe(event)?;
        let mut text = format!("{summary}. A bare name means {bare_meaning}.");
        if !unit.is_empty() {
            text += &format!(" Unit is {unit}.");
        }
        if event.device != 0 {
            text += &format!(" On device {}.", event.device);
        }
        Ok(text)
    }

    /// How often the work must run to count this event alone. Takes some milliseconds.
    pub fn passes(&self, event: &Event) -> Result<Option<usize>> {
        self.backend(event.device)?.catalog().passes(&[event.metric()])
    }

    /// In the order stat, device, scale and, unless it is a ratio, submetric.
    pub fn qualifiers(&self, event: &Event) -> Result<Vec<Qualifier>> {
        let forms = self.backend(event.device)?.catalog().forms(&event.base, event.kind)?;
        let stats: Vec<_> = forms.stats().collect();
        let devices: Vec<_> = self.usable().map(|(ordinal, _)| ordinal.to_string()).collect();
        let what_stat_is = match event.kind {
            Kind::Ratio => "form of the ratio",
            Kind::Counter | Kind::Throughput => "statistic over the hardware units",
        };
        let mut qualifiers = vec![
            Qualifier {
                example: format!(":stat={}", event.stat),
                help: format!("{what_stat_is} [{}]", stats.join(", ")),
            },
            Qualifier {
                example: format!(":device={}", event.device),
                help: format!("GPU to count [{}, rank], 0 by default", devices.join(", ")),
            },
            Qualifier {
                example: format!(":scale={}", event.scale),
                help: "factor applied before rounding".to_owned(),
            },
        ];
        let submetrics: Vec<_> = forms.submetrics(&event.stat).collect();
        if let Some(example) = event.submetric.as_deref().or(submetrics.last().copied()) {
            qualifiers.push(Qualifier {
                example: format!(":submetric={example}"),
                help: format!("derived quantity [{}]", submetrics.join(", ")),
            });
        }
        Ok(qualifiers)
    }
}
