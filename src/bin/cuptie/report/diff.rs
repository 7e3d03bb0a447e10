//! `cuptie report --diff`: two runs, entry by entry.

use std::collections::BTreeMap;
use std::path::Path;

use cuptie::command_support::{Estimate, Format, Metric, Number, Scope, printable, readable};
use serde_json::Value;

use super::grid::{self, ABSENT, Figures, duration, tenths};
use super::merge::{Merged, MergedEntry};
use super::overview::{SUMS_AND_MEANS, in_full};
use super::summary::{ROUGH, Summary};
use super::view::{Key, Room, Section, View, hidden_entries};
use super::{names, print, reader, table};
use crate::Result;
use crate::output::Rows;

const SIDES: [&str; 2] = ["Old", "New"];
const COLUMNS: [&str; 9] = [
    "scope",
    "name",
    "metric",
    "unit",
    "old",
    "new",
    "change_percent",
    "old_uncertainty",
    "new_uncertainty",
];

/// The old one, and then the new one.
type Both<T> = [Option<T>; 2];

pub struct Diff {
    runs: [Merged; 2],
    metrics: Vec<Metric>,
}

struct Pair<'a> {
    scope: Scope,
    name: &'a str,
    entries: Both<&'a MergedEntry>,
}

/// One file, or the files of a job that a pattern matches.
fn read_one_run(path: &Path, splits_sizes: bool) -> Result<Merged> {
    let pattern = path.to_str().filter(|text| text.contains(['*', '?', '[']) && !path.exists());
    let paths = match pattern.map(glob::glob) {
        Some(Ok(matches)) => matches.collect::<Result<_, _>>()?,
        Some(Err(error)) => Err(format!("bad pattern {path:?}: {}", error.msg))?,
        None => vec![path.to_owned()],
    };
    let mut runs = reader::read(&paths, splits_sizes)?;
    match runs.len() {
        0 => Err(format!("no file matches {path:?}").into()),
        1 => Ok(runs.remove(0)),
        count => Err(format!("{path:?} matches files of {count} runs; --diff needs one").into()),
    }
}

/// In percent of the old figure. `None` if that is 0 and the new one is not.
fn change([old, new]: Both<f64>) -> Option<f64> {
    let (old, new) = old.zip(new)?;
    Some(if old == new { 0.0 } else { 100.0 * (new - old) / old.abs() }).filter(|it| it.is_finite())
}

fn change_text(figures: Both<f64>) -> Option<String> {
    match change(figures) {
        Some(0.0) => Some("0%".into()),
        Some(percent) => Some(format!("{percent:+.1}%")),
        None => figures.iter().all(Option::is_some).then(|| "from 0".into()),
    }
}

/// Such as `8→10`, or `8` for both.
fn from_to([old, new]: [String; 2]) -> Option<String> {
    Some(if old == new { old } else { format!("{old}→{new}") })
}

impl Diff {
    pub fn read([old, new]: [&Path; 2], splits_sizes: bool) -> Result<Self> {
        let runs = [read_one_run(old, splits_sizes)?, read_one_run(new, splits_sizes)?];
        let mut metrics = runs[0].metrics.clone();
        for metric in &runs[1].metrics {
            match metrics.iter().find(|known| known.name == metric.name) {
                None => metrics.push(metric.clone()),
                Some(known) if known == metric => {}
                Some(_) => Err(reader::disagreement(new, old, metric))?,
            }
        }
        let diff = Self { runs, metrics };
        let sections = diff.runs.each_ref().map(|run| {
            Section::ALL.map(|of| run.entries.iter().any(|entry| Section::of(entry.scope) == of))
        });
        let kinds = sections.map(|has| has.iter().position(|&is_there| is_there));
        if let [Some(left), Some(right)] = kinds
            && !sections[0].iter().zip(sections[1]).any(|(&old, new)| old && new)
        {
            let [left, right] = [left, right].map(|kind| Section::ALL[kind].heading());
            Err(format!("{old:?} has {left}s and {new:?} has {right}s, which cannot be compared"))?;
        }
        Ok(diff)
    }

    pub fn render(&self, format: Format, view: &View, room: Room) -> Result<String> {
        view.check_key(&self.metrics)?;
        let summaries = self.runs.each_ref().map(Summary::of);
        let notes = SIDES.iter().zip(&summaries).flat_map(|(side, summary)| {
            summary.notes.iter().map(move |note| format!("{side}: {note}"))
        });
        let notes: Vec<_> = notes.collect();
        if format != Format::Table {
            return self.rows(&notes).render(format);
        }
        let mut text = String::new();
        for (side, summary) in SIDES.iter().zip(&summaries) {
            text +=
                &format!("{side}: {}", print::opening(summary).trim_end().replace('\n', "\n     "));
            text += "\n";
        }
        text.extend(Section::ALL.map(|section| self.section(section, view, room)));
        Ok(text + &table::notes(&notes))
    }

    fn pairs(&self) -> impl Iterator<Item = Pair<'_>> {
        let mut pairs = BTreeMap::<_, Both<_>>::new();
        for (side, run) in self.runs.iter().enumerate() {
            // An edit moves lines, so their numbers do not match between two runs.
            for entry in run.entries.iter().filter(|entry| entry.scope != Scope::Line) {
                pairs.entry((entry.scope, entry.name.as_str())).or_default()[side] = Some(entry);
            }
        }
        pairs.into_iter().map(|((scope, name), entries)| Pair { scope, name, entries })
    }

    fn figures(&self, pair: &Pair, key: Key) -> Both<f64> {
        [0, 1].map(|side| key.figure(&self.runs[side], pair.entries[side]?))
    }

    /// `None` for an exact figure.
    fn estimates(&self, pair: &Pair, key: Key) -> Both<(Estimate, &Metric)> {
        [0, 1].map(|side| {
            let mut metrics = self.runs[side].metrics.iter().enumerate();
            let (index, metric) = metrics.find(|(_, it)| key == Key::Metric(&it.name))?;
            let estimate = pair.entries[side]?.estimate(index, metric.additive)?;
            self.figures(pair, key)[side].and(Some((estimate, metric)))
        })
    }

    fn marks(&self, pair: &Pair, key: Key) -> [&'static str; 2] {
        let (figures, estimates) = (self.figures(pair, key), self.estimates(pair, key));
        [0, 1].map(|side| match estimates[side].zip(figures[side]) {
            Some(((it, metric), figure)) if it.looks_rough(figure, &metric.unit) => ROUGH,
            Some(((it, _), _)) if it.is_partial() => ROUGH,
            Some(_) => "~",
            None => "",
        })
    }

    fn texts(&self, pair: &Pair, key: Key, format: fn(f64) -> String) -> [String; 2] {
        let (figures, marks) = (self.figures(pair, key), self.marks(pair, key));
        let text = |side: usize| Some(format!("{}{}", marks[side], format(figures[side]?)));
        [0, 1].map(|side| text(side).unwrap_or(ABSENT.into()))
    }

    /// The name, the unit and the key of everything that either run has measured.
    fn quantities(&self, pair: &Pair) -> Vec<(&str, &str, Key<'_>)> {
        let own = [
            ("calls", "", Key::Calls),
            ("seconds", "s", Key::Time),
            ("seconds_per_call", "s", Key::PerCall),
        ];
        let metrics = self.metrics.iter().map(|it| (&*it.name, &*it.unit, Key::Metric(&it.name)));
        let all = own.into_iter().chain(metrics);
        all.filter(|&(.., key)| self.figures(pair, key) != [None, None]).collect()
    }

    fn rows(&self, notes: &[String]) -> Rows<9> {
        let number = |figure: Option<f64>| {
            serde_json::to_value(figure.map(Number)).unwrap_or_else(|_| figure.into())
        };
        let mut rows = Vec::new();
        for pair in self.pairs() {
            for (metric, unit, key) in self.quantities(&pair) {
                let figures = self.figures(&pair, key);
                let spreads = self.estimates(&pair, key).map(|it| Some(it?.0.uncertainty));
                let [old_spread, new_spread] = spreads.map(number);
                let texts = [pair.scope.into(), pair.name, metric, unit];
                let [scope, name, metric, unit] = texts.map(Value::from);
                let [old, new, change] = [figures[0], figures[1], change(figures)].map(number);
                rows.push([scope, name, metric, unit, old, new, change, old_spread, new_spread]);
            }
        }
        for note in notes {
            let mut row = [const { Value::Null }; 9];
            (row[0], row[1]) = ("note".into(), note.as_str().into());
            rows.push(row);
        }
        Rows { columns: COLUMNS, rows }
    }

    fn section(&self, section: Section, view: &View, room: Room) -> String {
        let pairs: Vec<_> = self.pairs().filter(|it| Section::of(it.scope) == section).collect();
        let short = names::short(&Vec::from_iter(pairs.iter().map(|it| (it.scope, it.name))));
        let mut pairs: Vec<_> = pairs.into_iter().zip(short).collect();
        let difference = |(pair, _): &(Pair, String)| match self.figures(pair, view.key()) {
            [None, None] => None,
            [old, new] => Some((new.unwrap_or(0.0) - old.unwrap_or(0.0)).abs()),
        };
        let count = view.arrange(&mut pairs, room, |(_, short)| short, difference);
        let (pairs, short): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        let (shown, hidden) = (&pairs[..count], hidden_entries(pairs.len() - count, None));
        if view.full || section == Section::Totals || shown.is_empty() {
            let blocks: String = shown.iter().map(|pair| self.block(pair)).collect();
            return blocks + &grid::sentences(hidden, room.width);
        }

        let is_measured = |metric: &&Metric| {
            pairs.iter().any(|pair| self.figures(pair, Key::Metric(&metric.name)) != [None, None])
        };
        let measured: Vec<_> = self.metrics.iter().filter(is_measured).collect();
        let wanted = view.columns(self.runs.iter().flat_map(|run| &run.main_metrics)).into_iter();
        let main = wanted.filter_map(|name| measured.iter().find(|metric| metric.name == name));
        let is_wanted = |metric: &&Metric| {
            let key = Key::Metric(&metric.name);
            let is_in = |side: usize| pairs.iter().any(|it| self.figures(it, key)[side].is_some());
            key == view.key() || (is_in(0) && is_in(1))
        };
        let main: Vec<_> = main.copied().filter(is_wanted).collect();
        let short: Vec<_> = short[..count].iter().map(String::as_str).collect();
        let figures = self.columns(shown, &main, view);
        let (table, dropped) = grid::lay_out(section.heading(), &short, figures, room.width);
        let shared = pairs.iter().filter(|pair| pair.entries.iter().all(Option::is_some));
        let has_unshared = shared.clone().count() < pairs.len();
        // Regions nest.
        let adds_up = section == Section::Kernels;
        let sentences = [
            self.sums("In all", pairs.iter()).filter(|_| adds_up),
            self.sums("In the entries that both have", shared).filter(|_| adds_up && has_unshared),
            self.runs.iter().any(|run| run.members.len() > 1).then(|| SUMS_AND_MEANS.into()),
            table.contains(ROUGH).then(|| format!("{ROUGH} marks a rough estimate.")),
            hidden,
            dropped,
            in_full(measured.len() - main.len(), shown.iter().map(|pair| pair.name), &table),
        ];
        format!("\n{table}{}", grid::sentences(sentences.into_iter().flatten(), room.width))
    }

    fn columns(&self, shown: &[Pair], main: &[&Metric], view: &View) -> Vec<Figures> {
        let of_pairs = |title, unit, key: Key, cell: &dyn Fn(&Pair) -> Option<String>| {
            let mut column = Figures::new(title, unit, shown.iter().map(cell));
            column.is_key = view.key() == key;
            column
        };
        let column = |title, unit, key: Key, cell: &dyn Fn(Both<f64>) -> Option<String>| {
            of_pairs(title, unit, key, &|pair| cell(self.figures(pair, key)))
        };
        let both = |title, unit, key: Key, format: fn(f64) -> String| {
            of_pairs(title, unit, key, &|pair| from_to(self.texts(pair, key, format)))
        };
        let fates = shown.iter().map(|pair| match pair.entries {
            [None, _] => Some("new".into()),
            [_, None] => Some("gone".into()),
            _ => change_text(self.figures(pair, Key::Time)),
        });
        let mut columns = vec![
            column("old", "", Key::Time, &|[old, _]| old.map(duration)),
            column("new", "", Key::Time, &|[_, new]| new.map(duration)),
            Figures::new("change", "", fates),
            both("calls", "", Key::Calls, readable),
            column("per_call", "", Key::PerCall, &change_text),
        ];
        if view.key() == Key::Imbalance {
            columns.push(both("imbalance", "%", Key::Imbalance, tenths));
        }
        for Metric { name, unit, .. } in main {
            let format = if unit == "%" { tenths } else { readable };
            columns.push(both(name, unit, Key::Metric(name), format));
        }
        columns
    }

    fn sums<'a>(
        &self,
        what: &str,
        pairs: impl Iterator<Item = &'a Pair<'a>> + Clone,
    ) -> Option<String> {
        let sums = [0, 1].map(|side| {
            let times = pairs.clone().filter_map(|pair| self.figures(pair, Key::Time)[side]);
            times.reduce(|sum, time| sum + time)
        });
        let (old, new) = (duration(sums[0]?), duration(sums[1]?));
        Some(format!("{what}, from {old} to {new}: {}.", change_text(sums)?))
    }

    fn block(&self, pair: &Pair) -> String {
        let row = |(name, unit, key): (&str, &str, Key)| {
            let [old, new] = self.texts(pair, key, readable);
            let mark = if self.marks(pair, key).contains(&ROUGH) { ROUGH } else { "" };
            let change = change_text(self.figures(pair, key)).map(|text| format!("{mark}{text}"));
            vec![printable(name), printable(unit), old, new, change.unwrap_or_default()]
        };
        let (title, rows) =
            (pair.scope.title(pair.name), self.quantities(pair).into_iter().map(row));
        table::block(
            &title,
            &["Metric", "Unit", "Old", "New", "Change"],
            &[2, 3, 4],
            rows.collect(),
        )
    }
}
