//! Prints rows as a table, CSV or JSON.

use clap::ValueEnum;
use comfy_table::{ContentArrangement, presets};
use serde_json::{Map, Value};

use crate::Result;

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

pub struct Rows<const COLUMNS: usize> {
    pub columns: [&'static str; COLUMNS],
    pub rows: Vec<[Value; COLUMNS]>,
}

impl<const COLUMNS: usize> Rows<COLUMNS> {
    pub fn render(&self, format: Format) -> Result<String> {
        match format {
            Format::Table => {
                let rows = self.rows.iter().map(|row| row.iter().map(plain).collect());
                Ok(table([self.columns.map(str::to_uppercase).into()].into_iter().chain(rows)))
            }
            Format::Csv => {
                let mut writer = csv::Writer::from_writer(Vec::new());
                writer.write_record(self.columns)?;
                for row in &self.rows {
                    writer.write_record(row.iter().map(spreadsheet_cell))?;
                }
                Ok(String::from_utf8(writer.into_inner()?)?)
            }
            Format::Json => {
                let object = |row: &[Value; COLUMNS]| -> Map<_, _> {
                    self.columns.map(str::to_owned).into_iter().zip(row.clone()).collect()
                };
                let objects: Vec<_> = self.rows.iter().map(object).collect();
                Ok(serde_json::to_string_pretty(&objects)? + "\n")
            }
        }
    }
}

/// Aligned columns. On a terminal the last one wraps, so that names stay whole.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    table.add_rows(rows);
    let last = table.column_count().saturating_sub(1);
    for column in table.column_iter_mut() {
        column.set_padding((0, 1));
        if column.index < last {
            column.set_constraint(comfy_table::ColumnConstraint::ContentWidth);
        }
    }
    table.trim_fmt() + "\n"
}

pub fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// An apostrophe keeps a spreadsheet from running text as a formula.
fn spreadsheet_cell(value: &Value) -> String {
    match value {
        Value::String(text) if text.starts_with(['=', '+', '-', '@']) => format!("'{text}"),
        other => plain(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn csv_text_stays_text() {
        let rows = Rows {
            columns: ["a", "b", "c"],
            rows: vec![["=1+1".into(), "x,\"y\"".into(), (-1).into()]],
        };
        assert_eq!(rows.render(Format::Csv).unwrap(), "a,b,c\n'=1+1,\"x,\"\"y\"\"\",-1\n");
    }
}
