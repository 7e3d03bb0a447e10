//! The report as CSV.

use cuptie::command_support::{CsvRow, Energy, Estimate, Number, Source, csv_table, csv_text};

use super::summary::{Line, Summary};
use crate::Result;

const COLUMNS: [&str; 12] = [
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

/// For several runs, a further column has each row's run.
pub fn render(summary: &Summary) -> Result<String> {
    let mut rows = Vec::new();
    for (number, run) in (1..).zip(summary.of_each_run()) {
        let cell = (!summary.other_runs.is_empty()).then(|| ("run", format!("{number}")));
        rows.extend(
            rows_of(run).into_iter().map(|row| [row, Vec::from_iter(cell.clone())].concat()),
        );
    }
    let optional = [["run", "limit", "kernel", "text"].as_slice(), &Estimate::COLUMNS].concat();
    Ok(csv_table(&COLUMNS, &optional, &rows)?)
}

fn rows_of(summary: &Summary) -> Vec<CsvRow> {
    let row = |scope: &str, name: &str| vec![("scope", scope.into()), ("name", csv_text(name))];
    let mut rows = Vec::new();
    for entry in &summary.entries {
        let mut common = row(entry.scope.into(), &entry.name.to_string());
        let limit = entry.verdicts.first().map(|_| entry.limit_cell().unwrap_or_default());
        common.extend(limit.map(|limit| ("limit", limit.into())));
        common.extend(entry.source.into_iter().flat_map(Source::csv_cells));
        rows.extend(entry.lines().next().is_none().then(|| common.clone()));
        rows.extend(entry.lines().map(|line| [common.clone(), cells(line)].concat()));
    }
    for (name, value, unit) in summary.energy.iter().flat_map(Energy::figures) {
        let column = if name == "watts" { "mean" } else { "total" };
        let cells =
            vec![("metric", name.into()), ("unit", unit.into()), (column, value.to_string())];
        rows.push([row("energy", ""), cells].concat());
    }
    let processes = vec![("processes", summary.processes.to_string())];
    rows.push([row("job", &summary.command_lines()), processes].concat());
    rows.extend(summary.run.map(|run| row("run", &run.to_string())));
    rows.extend(summary.gpus.iter().map(|gpu| row("gpu", gpu)));
    rows.extend(summary.notes.iter().map(|note| row("note", &note.to_string())));
    rows
}

fn cells(line: &Line) -> CsvRow {
    let optional = |number: &Option<Number>| number.iter().map(|it| it.0.to_string()).collect();
    let mut cells = vec![
        ("metric", csv_text(line.name)),
        ("unit", csv_text(line.unit)),
        ("processes", line.processes.to_string()),
        ("total", optional(&line.total)),
        ("min", line.min.0.to_string()),
        ("min_at", csv_text(&line.min_at)),
        ("mean", line.mean.0.to_string()),
        ("max", line.max.0.to_string()),
        ("max_at", csv_text(&line.max_at)),
        ("imbalance_percent", optional(&line.imbalance_percent)),
    ];
    cells.extend(line.estimate.iter().flat_map(Estimate::csv_cells));
    cells
}
