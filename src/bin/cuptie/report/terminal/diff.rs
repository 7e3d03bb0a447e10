//! `cuptie report --diff`: two runs, entry by entry.

use std::collections::BTreeMap;
use std::path::Path;

use cuptie::command_support::{
    Certainty, Format, Limit, Metric, Name, Number, Scope, note_lines, printable, readable,
};
use itertools::Itertools;
use serde_json::{Value, json};

use super::grid::{self, ABSENT, Figures, Grid, format_for, hidden_entries};
use super::view::{Key, Room, Section, View};
use super::{brief_lines, variants};
use crate::Result;
use crate::output::{duration, rows, tenths};
use crate::report::merged::{Figure, Merged, MergedEntry, Share, short_names};
use crate::report::read;
use crate::report::summary::{Brief, Summary, energy};

const SIDES: [&str; 2] = ["Old", "New"];
const HEADINGS: [&str; 5] = ["Metric", "Unit", "Old", "New", "Change"];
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

/// The old run's, and then the new run's.
type Both<T> = [Option<T>; 2];

pub struct Diff {
    runs: [Merged; 2],
    metrics: Vec<Metric>,
}

struct Pair<'a> {
    scope: Scope,
    /// The new run's, if it has the entry.
    name: &'a Name,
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
    let mut runs = read::read(&paths, splits_sizes)?;
    match runs.len() {
        0 => Err(format!("no file matches {path:?}").into()),
        1 => Ok(runs.remove(0)),
        count => Err(format!("{path:?} matches files of {count} runs; --diff needs one").into()),
    }
}

/// In percent of the old figure. `None` if only the old figure is 0.
fn change([old, new]: Both<f64>) -> Option<f64> {
    let (old, new) = old.zip(new)?;
    Some(if old == new { 0.0 } else { 100.0 * (new - old) / old.abs() }).filter(|it| it.is_finite())
}

/// Marked as rough if either figure is.
fn change_text(figures: Both<Figure>) -> Option<String> {
    let worst = figures[0]?.certainty.max(figures[1]?.certainty);
    let mark = if worst == Certainty::Rough { worst } else { Certainty::Exact };
    Some(match change(figures.map(|it| Some(it?.value))) {
        Some(0.0) => format!("{mark}0%"),
        Some(percent) => format!("{mark}{percent:+.1}%"),
        None => format!("{mark}from 0"),
    })
}

impl<'a> Pair<'a> {
    fn is_shared(&self) -> bool {
        self.entries.iter().all(Option::is_some)
    }

    /// The old run's name for the entry, if that is another.
    fn former_name(&self) -> Option<&'a Name> {
        self.entries[0].map(|old| &old.name).filter(|&old| old != self.name)
    }

    /// The limit in each run's slowest process, unless neither has one.
    fn limits(&self) -> Option<[&'static str; 2]> {
        let limits = self.entries.map(|entry| {
            let judged = entry?.shares.iter().filter(|share| share.verdict.is_given());
            let seconds = |share: &Share| share.seconds.unwrap_or(0.0);
            judged.max_by(|a, b| seconds(a).total_cmp(&seconds(b)))?.verdict.limit
        });
        (limits != [None; 2]).then(|| limits.map(|limit| limit.map_or(ABSENT, Limit::name)))
    }

    fn figures(&self, key: Key) -> Both<Figure> {
        self.entries.map(|entry| key.figure(entry?))
    }

    fn values(&self, key: Key) -> Both<f64> {
        self.figures(key).map(|figure| Some(figure?.value))
    }

    fn texts(&self, key: Key, format: fn(f64) -> String) -> [String; 2] {
        self.figures(key).map(|figure| figure.map_or(ABSENT.into(), |it| it.text(format)))
    }
}

impl Diff {
    pub fn read([old, new]: [&Path; 2], splits_sizes: bool) -> Result<Self> {
        let runs = [read_one_run(old, splits_sizes)?, read_one_run(new, splits_sizes)?];
        let mut metrics = runs[0].metrics.to_vec();
        for metric in runs[1].metrics.iter() {
            match metrics.iter().find(|known| known.name == metric.name) {
                None => metrics.push(metric.clone()),
                Some(known) if known == metric => {}
                Some(_) => Err(read::disagreement(new, old, metric))?,
            }
        }
        let sections = runs.each_ref().map(|run| {
            let is_there = |section: &Section| run.entries.iter().any(|it| section.has(it.scope));
            Section::ALL.into_iter().filter(is_there).map(Section::heading).collect_vec()
        });
        if let [[left, ..], [right, ..]] = sections.each_ref().map(Vec::as_slice)
            && !sections[0].iter().any(|section| sections[1].contains(section))
        {
            Err(format!("{old:?} has {left}s and {new:?} has {right}s, which cannot be compared"))?;
        }
        Ok(Self { runs, metrics })
    }

    pub fn render(&self, format: Format, view: &View, room: Room) -> Result<String> {
        view.check_key(&self.metrics)?;
        let summaries = self.runs.each_ref().map(Summary::of);
        let (mut text, mut notes, mut shown) = (String::new(), Vec::new(), Vec::new());
        for (side, summary) in SIDES.iter().zip(&summaries) {
            text += &format!("{side}: {}\n", summary.opening().join("\n     ").trim_end());
            notes.extend(summary.notes.iter().map(|note| format!("{side}: {note}")));
        }
        if format != Format::Table {
            return rows::render(&COLUMNS, &self.rows(&notes), format);
        }
        text.extend(Section::ALL.map(|section| self.section(section, view, room, &mut shown)));
        let notes = match view.full {
            true => note_lines(&notes),
            false => brief_lines(brief(&summaries, &shown), room),
        };
        Ok(text + &self.energy_block() + &notes)
    }

    /// The name, the unit and the values of each figure. A run that was metered in part has none.
    fn energies(&self) -> impl Iterator<Item = (&str, &str, Both<f64>)> {
        let both = self.runs.each_ref().map(|run| energy::whole(run).map(|it| it.figures()));
        let figures = both[0].or(both[1]).into_iter().flatten().enumerate();
        figures.map(move |(index, (name, _, unit))| (name, unit, both.map(|it| Some(it?[index].1))))
    }

    fn energy_block(&self) -> String {
        let row = |(name, unit, values): (&str, &str, Both<f64>)| {
            let [old, new] = values.map(|value| value.map_or(ABSENT.into(), readable));
            let change = change_text(values.map(|it| it.map(Figure::exact)));
            vec![name.into(), unit.into(), old, new, change.unwrap_or_default()]
        };
        let rows = self.energies().map(row).collect_vec();
        if rows.is_empty() {
            String::new()
        } else {
            grid::block("energy", &HEADINGS, &[2, 3, 4], rows)
        }
    }

    fn pairs(&self) -> impl Iterator<Item = Pair<'_>> {
        let mut pairs = BTreeMap::<_, Both<_>>::new();
        for (side, run) in self.runs.iter().enumerate() {
            // An edit moves lines, so their numbers do not match between two runs.
            for entry in run.entries.iter().filter(|entry| entry.scope != Scope::Line) {
                pairs.entry((entry.scope, &entry.name)).or_default()[side] = Some(entry);
            }
        }
        let only_in = |side: usize| {
            let kernels =
                pairs.iter().filter(|it| it.0.0 == Scope::Kernel && it.1[1 - side].is_none());
            kernels.map(|it| it.0.1).collect()
        };
        for [old, new] in variants::pair([only_in(0), only_in(1)]) {
            let [entry, _] = pairs.remove(&(Scope::Kernel, old)).unwrap_or_default();
            pairs.entry((Scope::Kernel, new)).or_default()[0] = entry;
        }
        pairs.into_iter().map(|((scope, name), entries)| Pair { scope, name, entries })
    }

    /// The name, the unit and the key of everything that either run has measured.
    fn quantities(&self, pair: &Pair) -> Vec<(&str, &str, Key<'_>)> {
        let own = [
            ("calls", "", Key::Calls),
            ("seconds", "s", Key::Time),
            ("seconds_per_call", "s", Key::PerCall),
        ];
        let metrics = self.metrics.iter().map(|it| (&*it.name, &*it.unit, Key::Metric(&it.name)));
        own.into_iter().chain(metrics).filter(|&(.., key)| pair.values(key) != [None; 2]).collect()
    }

    fn rows(&self, notes: &[String]) -> Vec<Value> {
        let number = |figure: Option<f64>| {
            serde_json::to_value(figure.map(Number)).unwrap_or_else(|_| figure.into())
        };
        let (mut rows, mut notes) = (Vec::new(), notes.to_vec());
        for pair in self.pairs() {
            notes.extend(pair.former_name().map(|old| format!("{} was {old}", pair.name)));
            if let Some([old, new]) =
                pair.limits().filter(|[old, new]| old != new && pair.is_shared())
            {
                notes.push(format!("the limit of {} went from {old} to {new}", pair.name));
            }
            for (metric, unit, key) in self.quantities(&pair) {
                let values = pair.values(key);
                let spreads = pair.figures(key).map(|it| Some(it?.estimate?.uncertainty));
                rows.push(json!({
                    "scope": pair.scope, "name": pair.name, "metric": metric, "unit": unit,
                    "old": number(values[0]), "old_uncertainty": number(spreads[0]),
                    "new": number(values[1]), "new_uncertainty": number(spreads[1]),
                    "change_percent": number(change(values)),
                }));
            }
        }
        rows.extend(self.energies().map(|(metric, unit, values)| {
            json!({
                "scope": "energy", "name": "", "metric": metric, "unit": unit,
                "old": number(values[0]), "new": number(values[1]),
                "change_percent": number(change(values)),
            })
        }));
        rows.extend(notes.iter().map(|note| json!({"scope": "note", "name": note})));
        rows
    }

    /// Adds the entries that it shows to `all_shown`.
    fn section<'a>(
        &'a self,
        section: Section,
        view: &View,
        room: Room,
        all_shown: &mut Vec<Both<&'a MergedEntry>>,
    ) -> String {
        let pairs = self.pairs().filter(|pair| section.has(pair.scope)).collect_vec();
        let names = pairs.iter().flat_map(|it| it.entries).flatten();
        let names = names.map(|entry| (entry.scope, &entry.name)).collect_vec();
        let short_by_name = BTreeMap::from_iter(names.iter().copied().zip(short_names::of(&names)));
        let short_of = |scope, name| short_by_name[&(scope, name)].clone();
        let short = pairs.iter().map(|it| short_of(it.scope, it.name)).collect_vec();
        let mut pairs = pairs.into_iter().zip(short).collect_vec();
        // Files of `hotspots` have samples, and no times.
        let is_timed = pairs.iter().any(|(pair, _)| pair.values(Key::Time) != [None; 2]);
        let first =
            self.runs[0].main_metrics.first().filter(|_| view.key() == Key::Time && !is_timed);
        let key = first.map_or(view.key(), |name| Key::Metric(name));
        let difference = |(pair, _): &(Pair, String)| match pair.values(key) {
            [None, None] => None,
            [old, new] => Some((new.unwrap_or(0.0) - old.unwrap_or(0.0)).abs()),
        };
        let count = view.arrange(&mut pairs, room, |(_, short)| short, difference);
        let (pairs, short): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        let (shown, hidden) = (&pairs[..count], hidden_entries(pairs.len() - count, None));
        all_shown.extend(shown.iter().map(|pair| pair.entries));
        if view.full || section == Section::Totals || shown.is_empty() {
            let blocks: String = shown.iter().map(|pair| self.block(pair)).collect();
            return blocks + &grid::sentences(hidden, room.width);
        }

        let sides_with = |metric: &Metric| {
            let key = Key::Metric(&metric.name);
            (0..2).filter(|&side| pairs.iter().any(|it| it.values(key)[side].is_some())).count()
        };
        let measured = self.metrics.iter().filter(|metric| sides_with(metric) > 0).collect_vec();
        let mut main = view.columns(self.runs.iter().flat_map(|run| &run.main_metrics), &measured);
        main.retain(|metric| view.key() == Key::Metric(&metric.name) || sides_with(metric) == 2);
        let renamed = shown.iter().zip(&short).filter_map(|(pair, short)| {
            Some(format!("{short} was {}.", short_of(pair.scope, pair.former_name()?)))
        });
        // Regions nest, so their sum means nothing.
        let sums = if section == Section::Kernels { sums(&pairs) } else { Vec::new() };
        let grid = Grid {
            heading: section.heading(),
            names: short.iter().zip(shown).map(|(short, pair)| (&**short, pair.name)).collect(),
            figures: columns(shown, &main, view, first.map(|_| key)),
            sums: renamed.chain(sums).collect(),
            has_several_processes: self.runs.iter().any(|run| run.members.len() > 1),
            hidden,
            other_metrics: measured.len() - main.len(),
        };
        grid.render(room.width)
    }

    fn block(&self, pair: &Pair) -> String {
        let row = |(name, unit, key): (&str, &str, Key)| {
            let [old, new] = pair.texts(key, readable);
            let change = change_text(pair.figures(key));
            vec![printable(name), printable(unit), old, new, change.unwrap_or_default()]
        };
        let limits = pair.limits().map(|[old, new]| ["limit", "", old, new, ""].map(String::from));
        let rows =
            self.quantities(pair).into_iter().map(row).chain(limits.map(Vec::from)).collect();
        let former = pair.former_name().map(|old| format!("\nwas {}", printable(old)));
        let title = pair.scope.title(pair.name) + &former.unwrap_or_default();
        grid::block(&title, &HEADINGS, &[2, 3, 4], rows)
    }
}

/// Both runs' notes in turn, so that each has its gravest shown. A note of both is told once.
fn brief(summaries: &[Summary; 2], shown: &[Both<&MergedEntry>]) -> Brief {
    let briefs = [0, 1].map(|side| {
        Brief::of(&summaries[side].notes, &shown.iter().filter_map(|it| it[side]).collect_vec())
    });
    let briefs = &briefs;
    let [old, new] = [0, 1].map(|side| {
        briefs[side].notes.iter().map(move |note| match briefs[1 - side].notes.contains(note) {
            true => note.clone(),
            false => format!("{}: {note}", SIDES[side]),
        })
    });
    Brief {
        notes: old.interleave(new).unique().collect(),
        hidden: briefs[0].hidden + briefs[1].hidden,
    }
}

/// `untimed` is the metric that is compared in files without times.
fn columns(shown: &[Pair], main: &[&Metric], view: &View, untimed: Option<Key>) -> Vec<Figures> {
    let column = |title, key: Key, cell: fn(Both<Figure>) -> Option<String>| {
        let cells = shown.iter().map(|pair| cell(pair.figures(key)));
        Figures::new(title, "", cells).kept_if(view.key() == key)
    };
    // Such as `8→10`, or `8` for both.
    let from_to = |title, unit, key: Key, format| {
        let cells = shown.iter().map(|pair| Some(pair.texts(key, format).iter().dedup().join("→")));
        Figures::new(title, unit, cells).kept_if(view.key() == key)
    };
    let fates = shown.iter().map(|pair| match pair.entries {
        [None, _] => Some("new".into()),
        [_, None] => Some("gone".into()),
        _ => change_text(pair.figures(untimed.unwrap_or(Key::Time))),
    });
    let change = Figures::new("change", "", fates);
    let mut columns = match untimed {
        Some(_) => vec![change],
        None => vec![
            column("old", Key::Time, |[old, _]| old.map(|it| it.text(duration))),
            column("new", Key::Time, |[_, new]| new.map(|it| it.text(duration))),
            change,
            from_to("calls", "", Key::Calls, readable as fn(_) -> _),
            column("per_call", Key::PerCall, change_text),
        ],
    };
    if untimed.is_none() && shown.iter().any(|pair| pair.limits().is_some()) {
        let limits = shown.iter().map(|pair| Some(pair.limits()?.iter().dedup().join("→")));
        columns.insert(3, Figures::new("limit", "", limits).kept_if(true));
    }
    if view.key() == Key::Imbalance {
        columns.push(from_to("imbalance", "%", Key::Imbalance, tenths));
    }
    for Metric { name, unit, .. } in main {
        columns.push(from_to(name, unit, Key::Metric(name), format_for(unit)));
    }
    columns
}

/// Sentences on the time of all entries, and of the shared entries if some are not.
fn sums(pairs: &[Pair]) -> Vec<String> {
    let sentence = |what: &str, pairs: &[&Pair]| {
        let sums = [0, 1].map(|side| {
            let times = pairs.iter().filter_map(|pair| pair.figures(Key::Time)[side]);
            Figure::of_times(times.map(|it| (it.value, it.estimate)))
        });
        let (old, new) = (sums[0]?.text(duration), sums[1]?.text(duration));
        Some(format!("{what}, from {old} to {new}: {}.", change_text(sums)?))
    };
    let all = pairs.iter().collect_vec();
    let shared = pairs.iter().filter(|pair| pair.is_shared()).collect_vec();
    let of_shared = sentence("In the entries that both have", &shared);
    sentence("In all", &all)
        .into_iter()
        .chain(of_shared.filter(|_| shared.len() < all.len()))
        .collect()
}
