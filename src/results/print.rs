//! The table and the CSV form.

use std::fmt::Display;

use super::text::{CsvRow, columns, counted, csv_table, csv_text, printable, readable};
use super::{
    Activity, Certainty, Energy, Entry, Estimate, Launch, Limit, Metric, Results, Scope, Source,
};
use crate::error::Result;

const CSV_COLUMNS: [&str; 11] = [
    "host", "pid", "rank", "scope", "name", "calls", "seconds", "metric", "value", "unit",
    "additive",
];

impl Results {
    /// The lines on the process, with which a table begins.
    pub fn opening(&self) -> String {
        opening(self)
    }

    /// The entry's full name, and a line for each metric.
    pub fn block(&self, entry: &Entry) -> String {
        let mut text = format!("\n{}\n", heading(entry));
        if !entry.values.is_empty() {
            text += &columns(self.metrics.iter().map(|metric| table_row(entry, metric)), &[1]);
        } else if !self.metrics.is_empty() && entry.scope != Scope::Copy {
            text += "  not counted\n";
        }
        text
    }
}

/// The end of a table.
pub fn note_lines(notes: &[impl Display]) -> String {
    let lines: String = notes.iter().map(|note| format!("Note: {}\n", printable(note))).collect();
    if lines.is_empty() { lines } else { format!("\n{lines}") }
}

pub(super) fn table(results: &Results) -> String {
    let blocks: String = results.entries.iter().map(|entry| results.block(entry)).collect();
    opening(results) + &blocks + &note_lines(&results.notes)
}

fn opening(results: &Results) -> String {
    let process = &results.process;
    let rank = process.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
    let mut lines = vec![format!(
        "cuptie: {} (process {} on {}{rank})",
        process.command_line(),
        process.pid,
        process.host
    )];
    let in_a_job = results.run.iter().filter(|run| run.launch != Launch::default());
    lines.extend(in_a_job.map(|run| format!("Run: {run}")));
    lines.extend(results.gpus.iter().map(ToString::to_string));
    lines.iter().map(|line| printable(line) + "\n").collect()
}

fn heading(entry: &Entry) -> String {
    let calls = counted(entry.calls as usize, "call", "calls");
    let mark = |seconds| Certainty::of(seconds, "s", entry.estimate_of_time());
    let time = entry.seconds.map(|seconds| format!(", {}{} s", mark(seconds), readable(seconds)));
    let host = entry.host_seconds.map(|seconds| format!(", {} s on the host", readable(seconds)));
    let limit = entry.verdict.limit.map(|limit| format!(", limit {}", limit.name()));
    let title = entry.scope.title(&entry.name);
    format!("{title}: {calls}{}", String::from_iter([time, host, limit].into_iter().flatten()))
}

fn table_row(entry: &Entry, metric: &Metric) -> Vec<String> {
    let name = format!("  {}", printable(&metric.name));
    match (entry.value(&metric.name), entry.estimates.get(&metric.name)) {
        (Some(value), None) => vec![name, readable(value), printable(&metric.unit)],
        (Some(value), Some(estimate)) => {
            let mark = Certainty::of(value, &metric.unit, Some(*estimate));
            let remark = estimate.remark(value);
            vec![name, format!("{mark}{}", readable(value)), printable(&metric.unit), remark]
        }
        (None, _) => vec![name, "not counted".into(), String::new()],
    }
}

/// A row for each entry and metric. The command, the run, the GPUs and the notes are rows with a
/// scope of their own, so that the file stays one plain table.
pub(super) fn csv(results: &Results) -> Result<String> {
    let process = &results.process;
    let row = |scope: &str, name: &dyn Display| -> CsvRow {
        vec![
            ("host", csv_text(&process.host)),
            ("pid", process.pid.to_string()),
            ("rank", cell(process.rank)),
            ("scope", scope.into()),
            ("name", csv_text(&name.to_string())),
        ]
    };
    let measurement = |name: &str, value: Option<f64>, unit: &str| {
        vec![("metric", csv_text(name)), ("value", cell(value)), ("unit", csv_text(unit))]
    };
    let mut rows = Vec::new();
    for entry @ Entry { calls, verdict, source, .. } in &results.entries {
        let mut common = row(entry.scope.into(), &entry.name);
        common.push(("calls", calls.to_string()));
        common.push(("seconds", cell(entry.seconds.filter(|seconds| seconds.is_finite()))));
        common.extend(entry.host_seconds.map(|seconds| ("host_seconds", seconds.to_string())));
        let doubt = entry.estimate_of_time().map(|it| it.uncertainty.to_string());
        common.extend(doubt.map(|doubt| ("seconds_uncertainty", doubt)));
        common.extend(verdict.is_given().then(|| ("limit", cell(verdict.limit.map(Limit::name)))));
        common.extend(source.iter().flat_map(Source::csv_cells));
        let metrics = if entry.scope == Scope::Copy { &[] } else { &results.metrics[..] };
        rows.extend(metrics.is_empty().then(|| common.clone()));
        for Metric { name, unit, additive } in metrics {
            let mut row = [common.clone(), measurement(name, entry.value(name), unit)].concat();
            row.push(("additive", additive.to_string()));
            row.extend(entry.estimates.get(name).into_iter().flat_map(Estimate::csv_cells));
            rows.push(row);
        }
    }
    rows.push(row("command", &process.command_line()));
    rows.extend(results.run.iter().map(|run| row("run", run)));
    rows.extend(results.gpus.iter().map(|gpu| row("gpu", gpu)));
    rows.extend(results.notes.iter().map(|note| row("note", note)));
    let activity = results.run.iter().filter_map(|run| run.activity.as_ref());
    for (name, value, unit) in activity.flat_map(Activity::figures) {
        rows.push([row("activity", &""), measurement(name, Some(value), unit)].concat());
    }
    let energy = results.run.iter().filter_map(|run| run.energy.as_ref());
    for (name, value, unit) in energy.flat_map(Energy::figures) {
        rows.push([row("energy", &""), measurement(name, Some(value), unit)].concat());
    }
    csv_table(
        &CSV_COLUMNS,
        &[
            ["host_seconds", "limit", "kernel", "text"].as_slice(),
            &Estimate::COLUMNS,
            &["seconds_uncertainty"],
        ]
        .concat(),
        &rows,
    )
}

fn cell(number: Option<impl ToString>) -> String {
    number.map(|number| number.to_string()).unwrap_or_default()
}
