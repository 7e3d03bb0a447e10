//! A table of kernels or regions with one line an entry.

use std::collections::{BTreeSet, HashMap};

use cuptie::command_support::{IN_GRAPHS, printable, readable};

use super::grid::{self, Figures, duration, tenths};
use super::merge::{Merged, MergedEntry};
use super::names;
use super::roofline::Point;
use super::summary::{EntrySummary, ROUGH, Summary};
use super::verdicts;
use super::view::{Key, Room, Section, View, hidden_entries};

pub const SUMS_AND_MEANS: &str =
    "Times and counts are sums over processes, and other figures are means.";

const NAME_WIDTH_IN_A_SENTENCE: usize = 32;

pub struct Row<'a> {
    pub entry: &'a MergedEntry,
    pub summary: &'a EntrySummary<'a>,
    short_name: String,
}

/// One section's entries, in the view's order.
pub struct Overview<'a> {
    merged: &'a Merged,
    summary: &'a Summary<'a>,
    section: Section,
    pub shown: Vec<Row<'a>>,
    hidden: Vec<Row<'a>>,
}

fn seconds(row: &Row) -> f64 {
    row.entry.seconds.sum().unwrap_or(0.0)
}

/// Kernels inside graphs are in the graphs' entry too.
fn seconds_of(rows: &[Row]) -> f64 {
    let rows = rows.iter().filter(|row| !row.entry.name.contains(IN_GRAPHS));
    rows.fold(0.0, |sum, row| sum + seconds(row))
}

impl<'a> Overview<'a> {
    pub fn new(
        (merged, summary): (&'a Merged, &'a Summary<'a>),
        section: Section,
        view: &View,
        room: Room,
    ) -> Self {
        let pairs = merged.entries.iter().zip(&summary.entries);
        let pairs = pairs.filter(|(entry, _)| Section::of(entry.scope) == section);
        let whole: Vec<_> = pairs.clone().map(|(entry, _)| (entry.scope, &*entry.name)).collect();
        let row = |((entry, summary), short_name)| Row { entry, summary, short_name };
        let mut shown: Vec<_> = pairs.zip(names::short(&whole)).map(row).collect();
        // Entries come by scope, and ties are to go by time.
        shown.sort_by(|left, right| seconds(right).total_cmp(&seconds(left)));
        let figure = |row: &Row| view.key().figure(merged, row.entry);
        let count = view.arrange(&mut shown, room, |row| &row.short_name, figure);
        Self { merged, summary, section, hidden: shown.split_off(count), shown }
    }

    /// The time that shares are of. Regions nest, so their sum means nothing.
    fn all_seconds(&self) -> Option<f64> {
        let all = seconds_of(&self.shown) + seconds_of(&self.hidden);
        (self.section == Section::Kernels && all > 0.0).then_some(all)
    }

    pub fn hidden_entries(&self) -> Option<String> {
        let share = self.all_seconds().map(|all| share(seconds_of(&self.hidden), all));
        hidden_entries(self.hidden.len(), share)
    }

    pub fn table(&self, view: &View, room: Room) -> String {
        let measured =
            self.shown.iter().chain(&self.hidden).flat_map(|row| row.entry.values.keys());
        let measured: BTreeSet<_> = measured.collect();
        let measured: Vec<_> = measured.into_iter().map(|&at| &self.merged.metrics[at]).collect();
        let wanted = view.columns(&self.merged.main_metrics).into_iter();
        let main = wanted.filter_map(|name| measured.iter().find(|metric| metric.name == name));

        let mut figures = self.times(view);
        figures.extend(self.limits());
        figures.extend(self.ranks(view));
        figures.extend(self.roofs());
        let others = measured.len() - main.clone().count();
        figures.extend(main.map(|metric| {
            let format = if metric.unit == "%" { tenths } else { readable };
            self.keyed(view, Key::Metric(&metric.name), (&metric.name, &metric.unit), format)
        }));
        let names: Vec<_> = self.shown.iter().map(|row| row.short_name.as_str()).collect();
        let (table, dropped) = grid::lay_out(self.section.heading(), &names, figures, room.width);

        let whole_names = self.shown.iter().map(|row| row.entry.name.as_str());
        let sentences = [
            self.all_seconds().map(|all| format!("Shares are of {} in all.", duration(all))),
            (self.merged.members.len() > 1).then(|| SUMS_AND_MEANS.into()),
            table.contains(ROUGH).then(|| format!("{ROUGH} marks a rough estimate.")),
            self.hidden_entries(),
            dropped,
            in_full(others, whole_names, &table),
        ];
        format!("\n{table}{}", grid::sentences(sentences.into_iter().flatten(), room.width))
    }

    fn column(&self, title: &str, cell: impl Fn(&Row) -> Option<String>) -> Figures {
        Figures::new(title, "", self.shown.iter().map(cell))
    }

    fn keyed(
        &self,
        view: &View,
        key: Key,
        (title, unit): (&str, &str),
        format: impl Fn(f64) -> String,
    ) -> Figures {
        let cell = |row: &Row| {
            let figure = format(key.figure(self.merged, row.entry)?);
            let line = row.summary.metrics.iter().find(|line| key == Key::Metric(line.name));
            Some(line.map_or(figure.clone(), |line| line.marked(figure)))
        };
        let cells = self.shown.iter().map(cell);
        let mut figures = Figures::new(title, unit, cells);
        figures.is_key = view.key() == key;
        figures
    }

    fn times(&self, view: &View) -> Vec<Figures> {
        let calls = self.keyed(view, Key::Calls, ("calls", ""), readable);
        if self.shown.iter().all(|row| row.summary.seconds.is_none()) {
            return vec![calls];
        }
        let shares = self.all_seconds().map(|all| {
            self.column("share", |row| row.entry.seconds.sum().map(|time| share(time, all)))
        });
        let time = self.keyed(view, Key::Time, ("time", ""), duration);
        let per_call = self.keyed(view, Key::PerCall, ("per_call", ""), duration);
        shares.into_iter().chain([time, calls, per_call]).collect()
    }

    fn limits(&self) -> Option<Figures> {
        let is_judged = self.shown.iter().any(|row| !row.summary.verdicts.is_empty());
        is_judged.then(|| self.column("limit", |row| verdicts::cell(row.summary).map(Into::into)))
    }

    /// A sentence for each verdict on the first entries, or with `--full` on all.
    pub fn verdicts(&self, view: &View) -> Vec<String> {
        let names: Vec<_> = self.shown.iter().map(|row| row.short_name.as_str()).collect();
        if self.shown.iter().all(|row| row.summary.verdicts.is_empty()) {
            return Vec::new();
        }
        let rows = self.shown.iter().zip(names::fit(&names, NAME_WIDTH_IN_A_SENTENCE));
        let (mut sentences, all) = (Vec::new(), self.summary.expected_processes());
        for (row, name) in rows.take(if view.full { usize::MAX } else { verdicts::EXPLAINED }) {
            sentences.extend(row.summary.verdicts.iter().map(|each| each.sentence(&name, all)));
        }
        sentences
    }

    fn ranks(&self, view: &View) -> Vec<Figures> {
        let mut figures = Vec::new();
        let is_spread = |row: &Row| row.entry.seconds.samples().len() > 1;
        if self.shown.iter().any(is_spread) {
            let percent = |excess| tenths(excess) + "%";
            figures.push(self.keyed(view, Key::Imbalance, ("imbalance", ""), percent));
            let slowest = |row: &Row| Some(printable(&row.summary.seconds.as_ref()?.max_at));
            figures.push(self.column("slowest", slowest));
        }
        // The fewest that any of the line's figures covers.
        let having = |row: &Row| row.summary.lines().map(|line| line.processes).min().unwrap_or(0);
        let all = self.summary.expected_processes();
        if all > 1 && self.shown.iter().any(|row| having(row) < all) {
            figures.push(self.column("processes", |row| Some(format!("{} of {all}", having(row)))));
        }
        figures
    }

    /// Of an entry's points on the roofline, the one nearest to its roof.
    fn roofs(&self) -> Vec<Figures> {
        let mut nearest = HashMap::<_, &Point>::new();
        let points = self.summary.rooflines.iter().flat_map(|each| &each.points);
        for point in points.filter(|point| Section::of(point.scope) == self.section) {
            let known = nearest.entry(point.name).or_insert(point);
            if point.percent_of_roof > known.percent_of_roof {
                *known = point;
            }
        }
        if nearest.is_empty() {
            return Vec::new();
        }
        let point = |row: &Row| nearest.get(row.entry.name.as_str()).copied();
        let roof = |it: &Point| if it.bound_by == "memory" { "DRAM" } else { it.precision }.into();
        vec![
            self.column("roof", |row| point(row).map(roof)),
            self.column("of_roof", |row| {
                let mark = if row.entry.estimates.is_empty() { "" } else { "~" };
                let mark = if point(row)?.is_rough { ROUGH } else { mark };
                Some(format!("{mark}{}%", tenths(point(row)?.percent_of_roof)))
            }),
        ]
    }
}

fn share(seconds: f64, all: f64) -> String {
    tenths(100.0 * seconds / all) + "%"
}

/// The sentence on what only `--full` shows. The table ends with a line for each of the names.
pub fn in_full<'a>(
    metrics: usize,
    whole_names: impl DoubleEndedIterator<Item = &'a str>,
    table: &str,
) -> Option<String> {
    let mut lines = table.lines().rev().zip(whole_names.rev());
    let has_short_names = lines.any(|(line, name)| !line.contains(&printable(name)));
    let more = format!("{metrics} more metric{}", if metrics == 1 { "" } else { "s" });
    match (metrics > 0, has_short_names) {
        (true, true) => Some(format!("{more}, and whole names: see --full.")),
        (true, false) => Some(format!("{more}: see --full.")),
        (false, true) => Some("Whole names: see --full.".into()),
        (false, false) => None,
    }
}
