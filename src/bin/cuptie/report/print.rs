//! The cells that tables and the page share, and the report as CSV.

use cuptie::command_support::{Estimate, Number, csv_rows, csv_text, printable, readable};

use super::roofline::Point;
use super::summary::{EntrySummary, Line, ROUGH, Summary};
use super::verdicts;
use crate::Result;
use crate::ranks::abridged;

pub const LINE_HEADINGS: [&str; 10] =
    ["Metric", "Unit", "Total", "Min", "At", "Mean", "Max", "At", "Imbalance", "Processes"];
pub const LINE_NUMBERS: [usize; 6] = [2, 3, 5, 6, 8, 9];

pub const POINT_HEADINGS: [&str; 6] =
    ["Name", "Precision", "FLOP/byte", "GFLOP/s", "Bound by", "Of its roof"];
pub const POINT_NUMBERS: [usize; 3] = [2, 3, 5];

const CSV_COLUMNS: [&str; 12] = [
    "scope",
    "name",
    "metric",
    "unit",
    "processes",
    "total",
    "min",
    "min_at",
    "mean",
    "max",
    "max_at",
    "imbalance_percent",
];

type Cell = for<'a> fn(&'a EntrySummary) -> Option<&'a str>;

/// These follow the others and `run`, if an entry has such a field.
const OPTIONAL_COLUMNS: [(&str, Cell); 3] = [
    ("limit", |entry| entry.verdicts.first().map(|_| verdicts::cell(entry).unwrap_or_default())),
    ("kernel", |entry| Some(&entry.source?.kernel)),
    ("text", |entry| Some(entry.source?.text.as_deref().unwrap_or_default())),
];

pub fn percent(value: f64) -> String {
    format!("{value:.1}%")
}

/// `number` formats the min, mean and max. The total is always written in full.
pub fn line_cells(line: &Line, all_processes: usize, number: fn(f64) -> String) -> Vec<String> {
    let number = |value| line.marked(number(value));
    vec![
        printable(line.name),
        printable(line.unit),
        line.total.as_ref().map(|total| line.marked(readable(total.0))).unwrap_or_default(),
        number(line.min.0),
        printable(&line.min_at),
        number(line.mean.0),
        number(line.max.0),
        printable(&line.max_at),
        line.imbalance_percent.as_ref().map(|excess| percent(excess.0)).unwrap_or_default(),
        format!("{} of {all_processes}", line.processes),
    ]
}

pub fn point_cells(point: &Point) -> Vec<String> {
    let marked = |text: String| if point.is_rough { format!("{ROUGH}{text}") } else { text };
    vec![
        point.scope.title(point.name),
        point.precision.into(),
        marked(point.flop_per_byte.map_or("no DRAM bytes".into(), readable)),
        marked(readable(point.gflop_per_second)),
        marked(point.bound_by.into()),
        marked(percent(point.percent_of_roof)),
    ]
}

/// Such as `2 processes on 1 host, 2 of 4 ranks`.
pub fn job_size(summary: &Summary) -> String {
    let counted = |count: usize, one: &str, ending: &str| {
        format!("{} {one}{}", readable(count as f64), if count == 1 { "" } else { ending })
    };
    let ranks = summary.ranks_given().map(|(given, all)| format!(", {given} of {all} ranks"));
    let hosts = (summary.hosts > 0).then(|| format!(" on {}", counted(summary.hosts, "host", "s")));
    format!(
        "{}{}{}",
        counted(summary.processes, "process", "es"),
        hosts.unwrap_or_default(),
        ranks.unwrap_or_default()
    )
}

pub fn commands(summary: &Summary) -> String {
    abridged(summary.commands.iter().map(|command| printable(command)).collect())
}

/// The lines that say which run this is.
pub fn opening(summary: &Summary) -> String {
    let mut text = format!("{}: {}\n", job_size(summary), commands(summary));
    text.extend(summary.run.map(|run| format!("Run: {}\n", printable(&run.to_string()))));
    text.extend(summary.gpus.iter().map(|gpu| format!("GPU: {}\n", printable(gpu))));
    text
}

/// For several runs, a further column has each row's run.
pub fn csv(summary: &Summary) -> Result<String> {
    let last_cell = |text: String| (!summary.other_runs.is_empty()).then_some(text);
    let headings = CSV_COLUMNS.map(str::to_owned).into_iter().chain(last_cell("run".into()));
    let entries = || summary.of_each_run().flat_map(|run| &run.entries);
    let mut optional = OPTIONAL_COLUMNS.to_vec();
    optional.retain(|(_, cell)| entries().any(|entry| cell(entry).is_some()));
    let is_estimated = entries().flat_map(EntrySummary::lines).any(|line| line.estimate.is_some());
    let more = optional
        .iter()
        .map(|column| column.0)
        .chain(Estimate::COLUMNS.into_iter().filter(|_| is_estimated));
    let mut rows: Vec<Vec<_>> = vec![headings.chain(more.map(str::to_owned)).collect()];
    for (number, summary) in (1..).zip(summary.of_each_run()) {
        for (entry, mut row) in rows_of_one_run(summary) {
            let estimate = row.split_off(CSV_COLUMNS.len());
            row.extend(last_cell(number.to_string()));
            row.extend(
                optional.iter().map(|it| csv_text(entry.and_then(it.1).unwrap_or_default())),
            );
            row.extend(estimate);
            row.resize(rows[0].len(), String::new());
            rows.push(row);
        }
    }
    Ok(csv_rows(rows)?)
}

/// Each with the entry that it is about, if any. An estimate's cells follow the usual ones.
fn rows_of_one_run<'a>(summary: &'a Summary) -> Vec<(Option<&'a EntrySummary<'a>>, Vec<String>)> {
    let row = |scope: &str, name: &str, rest: Vec<String>| {
        let mut row = [vec![scope.to_owned(), csv_text(name)], rest].concat();
        row.resize(CSV_COLUMNS.len(), String::new());
        row
    };
    let optional = |number: &Option<Number>| number.as_ref().map(|each| each.0.to_string());
    let mut rows = Vec::new();
    for entry in &summary.entries {
        if entry.lines().next().is_none() {
            rows.push((Some(entry), row(entry.scope.into(), entry.name, Vec::new())));
        }
        rows.extend(entry.lines().map(|line| {
            let cells = vec![
                csv_text(line.name),
                csv_text(line.unit),
                line.processes.to_string(),
                optional(&line.total).unwrap_or_default(),
                line.min.0.to_string(),
                csv_text(&line.min_at),
                line.mean.0.to_string(),
                line.max.0.to_string(),
                csv_text(&line.max_at),
                optional(&line.imbalance_percent).unwrap_or_default(),
            ];
            let mut row = row(entry.scope.into(), entry.name, cells);
            row.extend(line.estimate.iter().flat_map(Estimate::cells));
            (Some(entry), row)
        }));
    }
    let processes = vec![String::new(), String::new(), summary.processes.to_string()];
    let mut others = vec![row("job", &commands(summary), processes)];
    others.extend(summary.run.map(|run| row("run", &run.to_string(), Vec::new())));
    others.extend(summary.gpus.iter().map(|gpu| row("gpu", gpu, Vec::new())));
    others.extend(summary.notes.iter().map(|note| row("note", note, Vec::new())));
    rows.extend(others.into_iter().map(|row| (None, row)));
    rows
}
