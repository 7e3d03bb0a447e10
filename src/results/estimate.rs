//! What is known of a value that was scaled up from some of the launches.

use serde::{Deserialize, Serialize};

use super::text::{CsvRow, counted, readable};
use super::{Entry, Metric, Note, Results, Scope, short_names};

/// Leaving out a larger share of the time is worth a warning.
/// cbindgen:ignore
pub const TOLERABLE_LEFT_OUT: f64 = 0.05;

/// An estimate is rough if its uncertainty is a larger share of its value.
const TOLERABLE_UNCERTAINTY: f64 = 0.25;

/// A percentage that is right to this many points is not rough, however small it is.
const TOLERABLE_POINTS: f64 = 2.0;

/// An entry with less than this share of the longest entry's time is named last in a note.
const NOTABLE_TIME: f64 = 0.01;

/// Nearly every kernel has a patched launch, so a time counts as exact within this share.
const TOLERABLE_DOUBT_OF_TIME: f64 = 0.01;

const MOST_NAMED: usize = 3;

/// What is known of a multiplexed value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The launches that were measured for it.
    pub measured: u64,
    /// All launches of kernels and graphs.
    pub launches: u64,
    /// The true value is within this of the estimate, with 99% confidence.
    pub uncertainty: f64,
    /// The share of the GPU time, from 0 to 1, for which no sample gave even a scale.
    pub left_out: f64,
    /// All work is like samples that were 0, and is uncertain only as those are no proof.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_zeros: bool,
}

#[doc(hidden)]
impl Estimate {
    /// The key, among an entry's estimates, of its time if that is not known exactly.
    pub const SECONDS: &str = "seconds";
    pub const COLUMNS: [&str; 5] =
        ["measured", "launches", "uncertainty", "left_out", "only_zeros"];

    pub fn csv_cells(&self) -> CsvRow {
        let figures = [self.measured as f64, self.launches as f64, self.uncertainty, self.left_out];
        let cells =
            figures.iter().map(f64::to_string).chain(self.only_zeros.then(|| "true".into()));
        Self::COLUMNS.into_iter().zip(cells).collect()
    }

    /// The estimate of a sum of several processes' values, each given with its seconds. The
    /// processes' errors may go together, so uncertainties add up in full.
    pub fn of_sum(parts: impl IntoIterator<Item = (Self, Option<f64>)>) -> Option<Self> {
        let add = |(sum, earlier): (Self, f64), (part, seconds): (Self, f64)| {
            let all = earlier + seconds;
            let sum = Self {
                measured: sum.measured.saturating_add(part.measured),
                launches: sum.launches.saturating_add(part.launches),
                uncertainty: sum.uncertainty + part.uncertainty,
                left_out: match all > 0.0 {
                    true => (sum.left_out * earlier + part.left_out * seconds) / all,
                    false => sum.left_out.max(part.left_out),
                },
                only_zeros: (sum.only_zeros || part.only_zeros)
                    && [sum, part].iter().all(|it| it.only_zeros || it.is_proved()),
            };
            (sum, all)
        };
        let timed = parts.into_iter().map(|(part, seconds)| (part, seconds.unwrap_or(0.0)));
        timed.reduce(add).map(|(sum, _)| sum)
    }

    /// For an entry that has no value. A sum over processes needs the most that its value can be.
    pub fn without_value(self, most: f64) -> Self {
        Self { uncertainty: most, left_out: 1.0, only_zeros: false, ..self }
    }

    fn is_proved(&self) -> bool {
        self.uncertainty == 0.0 && self.left_out == 0.0
    }

    pub fn may_be_off_by(&self, share: f64, value: f64) -> bool {
        self.uncertainty > share * value.abs() && !(self.only_zeros && value == 0.0)
    }

    pub fn is_rough(&self, value: f64) -> bool {
        self.may_be_off_by(TOLERABLE_UNCERTAINTY, value)
    }

    /// Whether the value leaves out much of its work.
    pub fn is_partial(&self) -> bool {
        self.left_out > TOLERABLE_LEFT_OUT
    }

    /// As `is_rough`, for a figure that is shown with this unit.
    fn looks_rough(&self, value: f64, unit: &str) -> bool {
        let is_percentage = matches!(unit, "%" | "percent");
        self.is_rough(value) && !(is_percentage && self.uncertainty <= TOLERABLE_POINTS)
    }

    /// The uncertainty, as a percentage where the value allows one.
    pub fn spread(&self, value: f64) -> String {
        match self.uncertainty / value.abs() {
            share if share.is_finite() => percent(share),
            _ => readable(self.uncertainty),
        }
    }

    /// Such as `± 2.1%  (0.4% measured, 12% of the time left out)`.
    pub fn remark(&self, value: f64) -> String {
        let spread = self.spread(value);
        if self.launches == 0 {
            return format!("± {spread}");
        }
        let measured = percent(self.measured as f64 / self.launches as f64);
        let left_out = format!(", {} of the time left out", percent(self.left_out));
        format!(
            "± {spread}  ({measured} measured{})",
            if self.left_out > 0.0 { &left_out } else { "" }
        )
    }
}

/// How far a figure can be trusted. It is written as the mark that tables put before the figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Certainty {
    #[strum(to_string = "")]
    Exact,
    #[strum(to_string = "~")]
    Estimated,
    /// The estimate is uncertain, or leaves out much of the work.
    #[strum(to_string = "~~")]
    Rough,
}

impl Certainty {
    pub fn of(value: f64, unit: &str, estimate: Option<Estimate>) -> Self {
        match estimate {
            None => Self::Exact,
            Some(it) if it.looks_rough(value, unit) || it.is_partial() => Self::Rough,
            Some(_) => Self::Estimated,
        }
    }
}

/// A small share is never shown as 0%.
fn percent(share: f64) -> String {
    match 100.0 * share {
        0.0 => "0%".into(),
        small if small < 0.05 => "<0.1%".into(),
        percent => format!("{percent:.1}%"),
    }
}

impl Entry {
    /// What is known of `seconds`, if they are notably uncertain.
    pub fn estimate_of_time(&self) -> Option<Estimate> {
        let (estimate, seconds) = (self.estimates.get(Estimate::SECONDS)?, self.seconds?);
        estimate.may_be_off_by(TOLERABLE_DOUBT_OF_TIME, seconds).then_some(*estimate)
    }

    /// The metric that leaves out the largest share of the entry's time, and that share. Of equals,
    /// the first in `main` wins.
    fn most_left_out(&self, main: &[String]) -> Option<(&str, f64)> {
        let main = main.iter().filter_map(|name| self.estimates.get_key_value(name));
        let shares = main.chain(&self.estimates).map(|(name, it)| (name.as_str(), it.left_out));
        shares.rev().max_by(|left, right| left.1.total_cmp(&right.1))
    }

    /// Whether one of the values leaves out much of its work.
    pub fn has_partial_value(&self) -> bool {
        let mut estimates = self.values.keys().filter_map(|name| self.estimates.get(name));
        estimates.any(Estimate::is_partial)
    }
}

impl Results {
    /// If the values are estimates, says so, and names the values that leave out much or are rough.
    pub(super) fn note_estimates(&mut self) {
        let is_estimated = self.entries.iter().any(|entry| !entry.estimates.is_empty());
        if is_estimated && !self.notes.contains(&Note::Estimates) {
            let names = Vec::from_iter(self.entries.iter().map(|it| (it.scope, &it.name)));
            let titled = self.entries.iter().zip(short_names::of(&names));
            let titled = Vec::from_iter(titled.map(|(it, name)| (it, short_title(it.scope, name))));
            let notes = [self.note_of_left_out(&titled), self.note_of_rough_values(&titled)];
            self.notes.push(Note::Estimates);
            self.notes.extend(notes.into_iter().flatten().map(Note::parse));
        }
    }

    fn note_of_left_out(&self, titled: &[(&Entry, String)]) -> Option<String> {
        let partial = titled.iter().filter_map(|(entry, title)| {
            let tolerable = if entry.scope == Scope::Total { 0.0 } else { TOLERABLE_LEFT_OUT };
            let (metric, share) =
                entry.most_left_out(&self.main_metrics).filter(|&(_, share)| share > tolerable)?;
            Some(format!("{} of the time of {title} (in {metric})", percent(share)))
        });
        Some(format!(
            "values leave out {}. A kernel may run too seldom or too briefly to be measured in each \
             pass; --rerun measures all launches",
            first_few(partial)?
        ))
    }

    /// Covers only the main metrics, as some small count is noisy in nearly every run. The roughest
    /// values come first, but entries with next to no time come last.
    fn note_of_rough_values(&self, titled: &[(&Entry, String)]) -> Option<String> {
        let is_main = |name| self.main_metrics.is_empty() || self.main_metrics.contains(name);
        let main = Vec::from_iter(self.metrics.iter().filter(|metric| is_main(&metric.name)));
        let longest = self.entries.iter().filter_map(|entry| entry.seconds).fold(0.0, f64::max);
        let roughest = |(entry, title): &(&Entry, String)| {
            let rough = main.iter().filter_map(|Metric { name, unit, .. }| {
                let (estimate, value) = (entry.estimates.get(name)?, entry.value(name)?);
                let phrase = || format!("{name} of {title} (± {})", estimate.spread(value));
                estimate
                    .looks_rough(value, unit)
                    .then(|| (estimate.uncertainty / value.abs(), phrase()))
            });
            let (share, phrase) = rough.max_by(|left, right| left.0.total_cmp(&right.0))?;
            Some((entry.seconds.unwrap_or(0.0) >= NOTABLE_TIME * longest, share, phrase))
        };
        let mut rough = Vec::from_iter(titled.iter().filter_map(roughest));
        rough.sort_by(|left, right| right.0.cmp(&left.0).then(right.1.total_cmp(&left.1)));
        let rough = rough.into_iter().map(|(.., phrase)| phrase);
        Some(format!(
            "some estimates are rough: {}. Their launches differ, or few were measured",
            first_few(rough)?
        ))
    }
}

fn short_title(scope: Scope, short_name: String) -> String {
    const MOST_CHARACTERS: usize = 64;
    let title = match scope {
        Scope::Total => "the whole run".into(),
        Scope::Kernel | Scope::Region => scope.title(&short_name),
        _ => short_name,
    };
    match title.char_indices().nth(MOST_CHARACTERS) {
        Some((end, _)) => format!("{}…", &title[..end]),
        None => title,
    }
}

/// Lists phrases about entries. `None` if there are none.
fn first_few(mut phrases: impl Iterator<Item = String>) -> Option<String> {
    let mut named = Vec::from_iter(phrases.by_ref().take(MOST_NAMED));
    let more = phrases.count();
    let others = counted(more, "more entry", "more entries");
    named.extend((more > 0).then(|| format!("and likewise in {others}")));
    (!named.is_empty()).then(|| named.join(", "))
}
