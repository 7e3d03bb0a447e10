//! The report as one self-contained HTML page.

use std::collections::BTreeMap;

use cuptie::command_support::{Scope, printable, readable};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::column::Column;
use super::grid::{duration, tenths};
use super::merge::{Merged, MergedEntry};
use super::print::{
    self, LINE_HEADINGS, LINE_NUMBERS, POINT_HEADINGS, POINT_NUMBERS, line_cells, percent,
};
use super::roofline::{Roof, Roofline, Unplaced};
use super::summary::{EntrySummary, ROUGH, Summary};
use super::{activity, charts, names, source};
use crate::Result;

const SHOWN_NOTES: usize = 20;
const SHOWN_POINTS: usize = 16;
const SHOWN_LONGEST: usize = 15;
const SHOWN_BALANCES: usize = 4;
const SHOWN_DETAILS: usize = 100;

pub fn page(runs: &[Merged], summary: &Summary) -> Result<String> {
    let commands = print::commands(summary);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { "cuptie report: " (commands) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                @for (merged, summary) in runs.iter().zip(summary.of_each_run()) { (one_run(merged, summary)?) }
            }
        }
    };
    Ok(page.into_string())
}

fn one_run(merged: &Merged, summary: &Summary) -> Result<Markup> {
    let (commands, names) = (print::commands(summary), ShortNames::of(merged));
    Ok(html! {
        header {
            p.brand { "cuptie report" }
            h1.name title=(commands) { (commands) }
            p {
                (print::job_size(summary))
                @for gpu in &summary.gpus { " · " (printable(gpu)) }
                @if !summary.uncounted.is_empty() {
                    " · " strong { (readable(summary.uncounted.len() as f64)) " not counted" }
                }
            }
            @if let Some(run) = summary.run { p.aside { "The run " (printable(&run.to_string())) } }
            @for sentence in activity::sentences(summary) { p { (sentence.replace('`', "")) } }
        }
        (notes(&summary.notes))
        (limits(merged, summary, &names))
        @for each in &summary.rooflines { (roofline(each, &names)?) }
        (longest("Top kernels", Scope::Kernel, merged, summary, &names))
        (longest("Top regions", Scope::Region, merged, summary, &names))
        (longest("Top copies", Scope::Copy, merged, summary, &names))
        (longest("Memsets", Scope::Memset, merged, summary, &names))
        (source::annotated(merged))
        (balance(merged)?)
        (details(summary))
        @if summary.rooflines.is_empty() {
            p.aside {
                "For a roofline, measure with " code { "cuptie stat -g roofline" } "."
            }
        }
    })
}

/// Uses an exponent for large numbers, to keep tables within the page's width.
fn short(number: f64) -> String {
    if number.abs() < 1e9 { readable(number) } else { format!("{number:.3e}") }
}

fn rest(all: usize, shown: usize) -> Markup {
    html! {
        @if all > shown {
            p.aside { (readable((all - shown) as f64)) " more are in the JSON report, and in the table of --full." }
        }
    }
}

fn notes(notes: &[String]) -> Markup {
    html! {
        @if !notes.is_empty() {
            section.notes {
                ul { @for note in notes.iter().take(SHOWN_NOTES) { li { (printable(note)) } } }
                (rest(notes.len(), SHOWN_NOTES))
            }
        }
    }
}

fn headings(texts: &[&str], numbers: &[usize]) -> Markup {
    html! { @for (column, text) in texts.iter().enumerate() { th.number[numbers.contains(&column)] { (text) } } }
}

/// Each entry has the same short name in all tables.
struct ShortNames<'a>(BTreeMap<(Scope, &'a str), String>);

impl<'a> ShortNames<'a> {
    fn of(merged: &'a Merged) -> Self {
        let entries = Vec::from_iter(merged.entries.iter().map(|it| (it.scope, it.name.as_str())));
        // A roofline may have both kernels and regions.
        let marked = |(&entry, short): (&(Scope, &'a str), String)| match entry.0 {
            Scope::Region => (entry, format!("region {short}")),
            _ => (entry, short),
        };
        Self(entries.iter().zip(names::short(&entries)).map(marked).collect())
    }

    fn cells(&self, entry: (Scope, &'a str), texts: &[String], numbers: &[usize]) -> Markup {
        cells(&self.0[&entry], texts, numbers)
    }
}

/// `name` stands for the first text, which may be long and shows under the pointer.
fn cells(name: &str, texts: &[String], numbers: &[usize]) -> Markup {
    html! {
        td.name title=(texts[0]) { (name) }
        @for (column, text) in texts.iter().enumerate().skip(1) {
            td.number[numbers.contains(&column)] { (text) }
        }
    }
}

fn background(precision: &str) -> String {
    let color = charts::color(precision);
    format!("background:rgb({},{},{})", color.0, color.1, color.2)
}

fn limits(merged: &Merged, summary: &Summary, names: &ShortNames) -> Markup {
    let kernels = merged.entries.iter().zip(&summary.entries);
    let kernels = Vec::from_iter(kernels.filter(|(entry, _)| entry.scope == Scope::Kernel));
    if kernels.iter().all(|(entry, _)| entry.verdicts.is_empty()) {
        return html! {};
    }
    let all: f64 = kernels.iter().filter_map(|(entry, _)| entry.seconds.sum()).sum();
    html! {
        section {
            h2 { "What limits each kernel" }
            .scroll { table.limits {
                tr { (headings(&["Name", "Share", "Limit", "Why", "What to try"], &[1])) }
                @for (entry, summarized) in kernels.iter().take(SHOWN_LONGEST) {
                    @let short = &names.0[&(entry.scope, entry.name.as_str())];
                    @let share = entry.seconds.sum().map(|time| 100.0 * time / all).filter(|it| it.is_finite());
                    @for (place, finding) in summarized.verdicts.iter().enumerate() {
                        tr {
                            td.name title=(printable(&entry.name)) { @if place == 0 { (short) } }
                            td.number { @if let Some(share) = share.filter(|_| place == 0) { (tenths(share)) "%" } }
                            td.limit.absent[finding.limit.is_none()] { (finding.heading(summary.expected_processes())) }
                            td.words { (finding.reason()) }
                            td.words { (printable(finding.advice)) }
                        }
                    }
                }
            } }
            (rest(kernels.len(), SHOWN_LONGEST))
        }
    }
}

fn roofline(roofline: &Roofline, names: &ShortNames) -> Result<Markup> {
    let points: Vec<_> = (1..).zip(roofline.points.iter().take(SHOWN_POINTS)).collect();
    let is_used = |roof: &&Roof| {
        points.is_empty() || points.iter().any(|(_, point)| point.precision == roof.precision)
    };
    let roofs: Vec<_> = roofline.roofs.iter().filter(is_used).collect();
    Ok(html! {
        section {
            h2 { "Roofline" span { (printable(&roofline.gpu)) } }
            p.aside {
                "Under the slope, memory is the limit; under a flat roof, arithmetic is. A point far \
                 below its roof is held back by something else, such as latency or idle time. A \
                 disc's area follows its time, down to a least size. Where discs would overlap, a \
                 line leads to the true place."
                @if points.iter().any(|(_, point)| point.is_rough) {
                    " A pale disc, with " (ROUGH) " before its figures, rests on a rough estimate."
                }
            }
            ul.legend {
                li { i {} "DRAM " b { (readable(roofline.peak_gb_per_second)) " GB/s" } }
                @for roof in &roofs {
                    li {
                        i style=(background(roof.precision)) {}
                        (roof.precision) " " b { (readable(roof.peak_gflop_per_second)) " GFLOP/s" }
                    }
                }
            }
            (PreEscaped(charts::roofline(roofline.peak_gb_per_second, &roofs, &points)?))
            @if !points.is_empty() {
                .scroll { table {
                    tr { th {} (headings(&POINT_HEADINGS, &POINT_NUMBERS)) }
                    @for (number, point) in &points {
                        tr {
                            td { span.point style=(background(point.precision)) { (number) } }
                            (names.cells((point.scope, point.name), &print::point_cells(point), &POINT_NUMBERS))
                        }
                    }
                } }
            }
            (rest(roofline.points.len(), SHOWN_POINTS))
            (unplaced(roofline, names))
        }
    })
}

fn unplaced(roofline: &Roofline, names: &ShortNames) -> Markup {
    const HEADINGS: [&str; 5] = ["Name", "Why", "Time of all calls", "DRAM GB/s", "Of its peak"];
    const NUMBERS: [usize; 3] = [2, 3, 4];
    let texts = |entry: &Unplaced| {
        let share = |rate: f64| tenths(100.0 * rate / roofline.peak_gb_per_second) + "%";
        [
            entry.scope.title(entry.name),
            entry.reason.to_owned(),
            entry.seconds.map(duration).unwrap_or_default(),
            entry.gb_per_second.map(short).unwrap_or_default(),
            entry.gb_per_second.map(share).unwrap_or_default(),
        ]
    };
    html! {
        @if !roofline.unplaced.is_empty() {
            h3 { "Not on the roofline" }
            .scroll { table {
                tr { (headings(&HEADINGS, &NUMBERS)) }
                @for entry in roofline.unplaced.iter().take(SHOWN_LONGEST) {
                    tr { (names.cells((entry.scope, entry.name), &texts(entry), &NUMBERS)) }
                }
            } }
            (rest(roofline.unplaced.len(), SHOWN_LONGEST))
        }
    }
}

fn longest(
    heading: &str,
    scope: Scope,
    merged: &Merged,
    summary: &Summary,
    names: &ShortNames,
) -> Markup {
    const HEADINGS: [&str; 8] = [
        "Name",
        "Calls",
        "Time of a call",
        "Time of all calls",
        "In the slowest process",
        "At",
        "Imbalance",
        "Processes",
    ];
    const NUMBERS: [usize; 6] = [1, 2, 3, 4, 6, 7];
    let columns = if summary.expected_processes() > 1 { HEADINGS.len() } else { 4 };
    let entries = merged.entries.iter().zip(&summary.entries);
    let entries: Vec<_> = entries.filter(|(entry, _)| entry.scope == scope).collect();
    let most = entries.first().and_then(|(entry, _)| entry.seconds.sum()).unwrap_or(0.0);
    let texts = |entry: &MergedEntry, summarized: &EntrySummary| {
        let name =
            if scope == Scope::Memset { scope.title(&entry.name) } else { printable(&entry.name) };
        let mut texts = vec![name, entry.calls.sum().map(readable).unwrap_or_default()];
        let times = [entry.seconds_per_call(), entry.seconds.sum()];
        texts.extend(times.map(|time| time.map(duration).unwrap_or_default()));
        if let Some(time) = &summarized.seconds {
            texts.extend(line_cells(time, summary.expected_processes(), duration).drain(6..));
        }
        texts.resize(columns, String::new());
        texts
    };
    html! {
        // Sampled kernels have no calls, and their own section.
        @if entries.iter().any(|(entry, _)| entry.calls.sum() != Some(0.0)) {
            section {
                h2 { (heading) }
                .scroll { table {
                    tr { (headings(&HEADINGS[..columns], &NUMBERS)) th {} }
                    @for (entry, summarized) in entries.iter().take(SHOWN_LONGEST) {
                        tr {
                            (names.cells((scope, &entry.name), &texts(entry, summarized), &NUMBERS))
                            td.bar {
                                @match entry.seconds.sum() {
                                    Some(all) => div title={ (readable(all)) " s" }
                                        style={ "width:" (percent(100.0 * all / most.max(f64::MIN_POSITIVE))) } {},
                                    None => "not timed",
                                }
                            }
                        }
                    }
                } }
                (rest(entries.len(), SHOWN_LONGEST))
            }
        }
    }
}

/// The columns to chart, with their imbalance: an entry's time, its first additive metric or both.
fn balance_columns<'a>(
    merged: &'a Merged,
    entry: &'a MergedEntry,
) -> Vec<(&'a str, &'a Column, f64)> {
    let judged = |name, column: &'a Column| {
        let spread = column.spread().filter(|spread| spread.max.1 > 0.0)?;
        Some((name, column, spread.imbalance()?))
    };
    let time = judged("seconds", &entry.seconds);
    let mut additive = entry.values.iter().filter(|&(&place, _)| merged.metrics[place].additive);
    let work = additive.find_map(|(&place, column)| judged(&merged.metrics[place].name, column));
    // Ranks that wait for each other have equal total times, so only work shows an imbalance.
    let shows_work = time.is_none() || entry.scope == Scope::Total;
    time.into_iter().chain(work.filter(|_| shows_work)).collect()
}

fn balance(merged: &Merged) -> Result<Markup> {
    let entries = merged.entries.iter().filter(|entry| entry.scope != Scope::Line);
    let shown = entries.flat_map(|entry| {
        balance_columns(merged, entry).into_iter().map(move |column| (entry, column))
    });
    let shown: Vec<_> = shown.take(SHOWN_BALANCES).collect();
    Ok(html! {
        @if merged.members.len() > 1 && !shown.is_empty() {
            section {
                h2 { "Rank balance" }
                p.aside {
                    "Imbalance is how far the largest value lies above the mean, which is dashed. \
                     A cross marks a process without a value."
                    @if merged.members.len() > charts::MAX_BARS {
                        " Each bar stands for several processes: dark up to their least, pale up \
                         to their most."
                    }
                }
                .figures {
                    @for (entry, (quantity, column, imbalance)) in shown {
                        @let title = entry.scope.title(&entry.name);
                        figure {
                            figcaption {
                                .name title=(title) { (title) }
                                span.aside { (printable(quantity)) ", imbalance " b { (percent(imbalance)) } }
                            }
                            (PreEscaped(charts::balance(column, &merged.members)?))
                        }
                    }
                }
            }
        }
    })
}

fn details(summary: &Summary) -> Markup {
    let entries = Vec::from_iter(summary.entries.iter().filter(|entry| entry.scope != Scope::Line));
    html! {
        section {
            h2 { "All metrics" }
            @if summary.entries.is_empty() { p { "Nothing was measured." } }
            @else { p.aside { "Each figure covers all calls in one process. Min, mean and max are over processes." } }
            @for (place, entry) in entries.iter().take(SHOWN_DETAILS).enumerate() {
                @let title = entry.scope.title(entry.name);
                details open[place == 0] {
                    summary.name title=(title) { (title) }
                    .scroll { table {
                        tr { (headings(&LINE_HEADINGS, &LINE_NUMBERS)) }
                        @for line in entry.shown_lines() {
                            @let texts = line_cells(line, summary.expected_processes(), short);
                            tr { (cells(&texts[0], &texts, &LINE_NUMBERS)) }
                        }
                    } }
                }
            }
            (rest(entries.len(), SHOWN_DETAILS))
        }
    }
}
