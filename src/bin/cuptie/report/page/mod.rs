//! The report as one self-contained HTML page.

mod answer;
mod charts;
mod markers;
mod parts;
mod source;

use cuptie::command_support::{Certainty, Scope, printable, readable};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::merged::{Column, Merged, MergedEntry};
use super::summary::roofline::{Point, Roof, Roofline, Unplaced};
use super::summary::{Brief, EntrySummary, HOST_TIME, Line, MOST_NOTES, Summary};
use crate::Result;
use crate::output::{duration, percent};
use parts::{bar, cells, headings, name_of, rest, short};

const SHOWN_NOTES: usize = 20;
const SHOWN_POINTS: usize = 12;
const SHOWN_UNPLACED: usize = 6;
const SHOWN_LONGEST: usize = 15;
const SHOWN_BALANCES: usize = 4;
const SHOWN_DETAILS: usize = 100;

pub fn render(summary: &Summary) -> Result<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { "cuptie report: " (summary.command_lines()) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { @for run in summary.of_each_run() { (one_run(run)?) } }
        }
    };
    Ok(page.into_string())
}

fn one_run(summary: &Summary) -> Result<Markup> {
    let commands = summary.command_lines();
    Ok(html! {
        header {
            p.brand { "cuptie report" }
            h1.name title=(commands) { (commands) }
            p {
                (summary.job_size())
                @for gpu in &summary.gpus { " · " (printable(gpu)) }
                @if !summary.uncounted.is_empty() {
                    " · " strong { (readable(summary.uncounted.len() as f64)) " not counted" }
                }
            }
            @if let Some(run) = summary.run { p.aside { "The run " (printable(run)) } }
            @for sentence in summary.sentences_on_activity() { p { (sentence.replace('`', "")) } }
        }
        (answer::answer(summary))
        (notes(summary))
        @for each in &summary.rooflines { (roofline(each)?) }
        (longest("Top kernels", &summary.gpu_work(), summary))
        (longest("Top regions", &Vec::from_iter(summary.of_scope(Scope::Region)), summary))
        (source::annotated(summary.merged))
        (balance(summary.merged)?)
        (details(summary))
        @if summary.rooflines.is_empty() {
            p.aside {
                "For a roofline, measure with " code { "cuptie stat -g roofline" } "."
            }
        }
    })
}

fn notes(summary: &Summary) -> Markup {
    let entries = summary.entries.iter().take(SHOWN_DETAILS).map(|entry| entry.merged);
    let Brief { notes, hidden } = Brief::of(&summary.notes, &Vec::from_iter(entries));
    let (first, others) = notes.split_at(notes.len().min(MOST_NOTES));
    let list = |notes: &[String]| html! { ul { @for note in notes.iter().take(SHOWN_NOTES) { li { (printable(note)) } } } };
    html! {
        @if notes.len() + hidden > 0 {
            section.notes {
                (list(first))
                @if !others.is_empty() { details { summary { "More notes" } (list(others)) } }
                (rest(others.len() + hidden, others.len().min(SHOWN_NOTES)))
            }
        }
    }
}

fn background(level: &str) -> String {
    let color = charts::color(level);
    format!("background:rgb({},{},{})", color.0, color.1, color.2)
}

fn roofline(roofline: &Roofline) -> Result<Markup> {
    let points: Vec<_> = (1..).zip(roofline.points.iter().take(SHOWN_POINTS)).collect();
    let is_used = |roof: &&Roof| {
        points.is_empty() || points.iter().any(|(_, point)| point.precision == roof.precision)
    };
    let roofs: Vec<_> = roofline.roofs.iter().filter(is_used).collect();
    Ok(html! {
        section {
            h2 { "Roofline" span { (printable(&roofline.gpu)) } }
            p.aside {
                "A disc stands at its intensity for the level of memory that it keeps busiest, and \
                 has the colour of that level's slope. Its area follows its time, down to a least \
                 size. L1's bytes are those that it could have moved while it was busy. A math unit \
                 can be busier than the disc shows, with work that is no FLOP."
                @if points.iter().any(|(_, point)| point.is_rough) {
                    " A pale disc, with " (Certainty::Rough) " before its figures, rests on a rough estimate."
                }
            }
            ul.legend {
                @for level in &roofline.levels {
                    li {
                        i style=(background(level.level)) {}
                        (level.level) " " b { (readable(level.peak_gb_per_second.round())) " GB/s" }
                    }
                }
                @for roof in &roofs {
                    li { i {} (roof.precision) " " b { (readable(roof.peak_gflop_per_second)) " GFLOP/s" } }
                }
            }
            (PreEscaped(charts::roofline(&roofline.levels, &roofs, &points)?))
            @if !points.is_empty() {
                .scroll { table {
                    tr { th {} (headings(&Point::HEADINGS, &Point::NUMBERS)) }
                    @for (number, point) in &points {
                        tr {
                            td { span.point style=(background(point.level)) { (number) } }
                            (cells(&name_of(point.entry), &point.cells(), &Point::NUMBERS))
                        }
                    }
                } }
            }
            (rest(roofline.points.len(), SHOWN_POINTS))
            (unplaced(roofline))
        }
    })
}

fn unplaced(roofline: &Roofline) -> Markup {
    const HEADINGS: [&str; 5] = ["Name", "Why", "Time of all calls", "DRAM GB/s", "Of its peak"];
    const NUMBERS: [usize; 3] = [2, 3, 4];
    let texts = |it: &Unplaced| {
        let share = |rate: f64| percent(100.0 * rate / roofline.peak_gb_per_second);
        [
            it.entry.title(),
            it.reason.to_owned(),
            it.seconds.map(duration).unwrap_or_default(),
            it.gb_per_second.map(short).unwrap_or_default(),
            it.gb_per_second.map(share).unwrap_or_default(),
        ]
    };
    html! {
        @if !roofline.unplaced.is_empty() {
            h3 { "Not on the roofline" }
            .scroll { table {
                tr { (headings(&HEADINGS, &NUMBERS)) }
                @for it in roofline.unplaced.iter().take(SHOWN_UNPLACED) {
                    tr { (cells(&name_of(it.entry), &texts(it), &NUMBERS)) }
                }
            } }
            (rest(roofline.unplaced.len(), SHOWN_UNPLACED))
        }
    }
}

fn longest(heading: &str, entries: &[&EntrySummary], summary: &Summary) -> Markup {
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
    let has_host = entries.iter().any(|entry| entry.host_seconds.is_some());
    let most = entries.first().and_then(|entry| entry.merged.seconds()).unwrap_or(0.0);
    let texts = |EntrySummary { merged: entry, seconds, .. }: &EntrySummary| {
        let name =
            if entry.name.subject.is_empty() { entry.title() } else { printable(&entry.name) };
        let mut texts = vec![name, entry.calls().map(readable).unwrap_or_default()];
        let times = [entry.time_per_call(), entry.time()];
        texts.extend(times.map(|time| time.map(|it| it.text(duration)).unwrap_or_default()));
        if let Some(time) = seconds {
            texts.extend(time.cells(summary.expected_processes(), duration).drain(6..));
        }
        texts.resize(columns, String::new());
        texts
    };
    html! {
        // Sampled kernels have no calls, and a section of their own.
        @if entries.iter().any(|entry| entry.merged.calls() != Some(0.0)) {
            section {
                h2 { (heading) }
                .scroll { table {
                    tr { (headings(&HEADINGS[..columns], &NUMBERS)) @if has_host { th.number { "On the host" } } th {} }
                    @for entry in entries.iter().take(SHOWN_LONGEST) {
                        tr {
                            (cells(&name_of(entry.merged), &texts(entry), &NUMBERS))
                            @if has_host { td.number { (entry.merged.host_seconds().map(duration).unwrap_or_default()) } }
                            td.bar {
                                @match entry.merged.seconds() {
                                    Some(all) => (bar(100.0 * all / most.max(f64::MIN_POSITIVE), Some(readable(all) + " s"))),
                                    None => "not timed",
                                }
                            }
                        }
                    }
                } }
                @if has_host { p.aside { (HOST_TIME) } }
                (rest(entries.len(), SHOWN_LONGEST))
            }
        }
    }
}

/// The columns to chart, with their imbalance: an entry's time, its first additive metric or both.
fn balance_columns(entry: &MergedEntry) -> impl Iterator<Item = (&str, Column, f64)> {
    let judged = |name, column: Column| {
        let spread = column.spread().filter(|spread| spread.max.1 > 0.0)?;
        Some((name, column, spread.imbalance()?))
    };
    let time = judged("seconds", entry.column(|share| share.seconds));
    let mut additive = entry.metrics.iter().enumerate().filter(|(_, metric)| metric.additive);
    let work =
        additive.find_map(|(at, metric)| judged(&metric.name, entry.column(|it| it.value(at))));
    // Ranks that wait for each other have equal total times, so only work shows an imbalance.
    let shows_work = time.is_none() || entry.scope == Scope::Total;
    time.into_iter().chain(work.filter(|_| shows_work))
}

fn balance(merged: &Merged) -> Result<Markup> {
    let entries = merged.entries.iter().filter(|entry| entry.scope != Scope::Line);
    let shown = entries.flat_map(|entry| balance_columns(entry).map(move |it| (entry, it)));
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
                        figure {
                            figcaption {
                                .name title=(entry.title()) { (entry.short_title()) }
                                span.aside { (printable(quantity)) ", imbalance " b { (percent(imbalance)) } }
                            }
                            (PreEscaped(charts::balance(&column, &merged.members)?))
                        }
                    }
                }
            }
        }
    })
}

/// The words for FP16 and tensor cores in metrics' names, where the roofline has points and none
/// of that kind.
fn unused_precisions(summary: &Summary) -> Vec<&'static str> {
    let points = summary.rooflines.iter().flat_map(|roofline| &roofline.points);
    let is_unused = |word: &&str| {
        points.clone().next().is_some()
            && points.clone().all(|point| !point.precision.to_lowercase().contains(word))
    };
    ["fp16", "tensor"].into_iter().filter(is_unused).collect()
}

fn details(summary: &Summary) -> Markup {
    let entries = Vec::from_iter(summary.entries.iter().filter(|entry| entry.scope != Scope::Line));
    let unused = unused_precisions(summary);
    let is_about_unused = |metric: &str| metric.split('_').any(|word| unused.contains(&word));
    html! {
        section {
            h2 { "All metrics" }
            @if summary.entries.is_empty() { p { "Nothing was measured." } }
            @else { p.aside { "Each figure covers all calls in one process. Min, mean and max are over processes." } }
            @if !unused.is_empty() {
                p.aside { "No entry shows arithmetic of the kind " (unused.join(" or ")) ", so its metrics are only in the JSON report." }
            }
            @for (place, entry) in entries.iter().take(SHOWN_DETAILS).enumerate() {
                details open[place == 0] {
                    summary.name title=(entry.merged.title()) { (entry.merged.short_title()) }
                    .scroll { table {
                        tr { (headings(&Line::HEADINGS, &Line::NUMBERS)) }
                        @for line in entry.shown_lines().filter(|line| !is_about_unused(line.name)) {
                            @let texts = line.cells(summary.expected_processes(), short);
                            tr { (cells(&texts[0], &texts, &Line::NUMBERS)) }
                        }
                    } }
                }
            }
            (rest(entries.len(), SHOWN_DETAILS))
        }
    }
}
