//! `cuptie list`

use clap::Args;
use glob::{MatchOptions, Pattern};

use crate::output::Rows;
use crate::{CatalogOptions, Result};

#[derive(Args)]
pub struct List {
    /// Part of a name, or a whole name with * and ?, in any letter case
    pattern: Option<String>,
    #[command(flatten)]
    options: CatalogOptions,
}

impl List {
    pub fn run(self) -> Result<String> {
        let text = self.pattern.as_deref().unwrap_or("*").trim();
        let text = text.strip_prefix("cuda:::").unwrap_or(text);
        let glob = if text.contains(['*', '?']) {
            text.to_owned()
        } else {
            format!("*{}*", Pattern::escape(text))
        };
        let pattern =
            Pattern::new(&glob).map_err(|error| format!("bad pattern {text:?}: {}", error.msg))?;
        let any_case = MatchOptions { case_sensitive: false, ..MatchOptions::new() };

        let inventory = self.options.inventory()?;
        let mut rows = Vec::new();
        for name in
            inventory.base_names().iter().filter(|name| pattern.matches_with(name, any_case))
        {
            let event = inventory.find(name)?;
            let description = inventory.describe(&event)?;
            let cells =
                [name.clone(), event.kind.to_string(), description.unit, description.summary];
            rows.push(cells.map(Into::into));
        }
        if rows.is_empty() {
            return Err(format!("no metric matches {text:?}").into());
        }
        Rows { columns: ["name", "kind", "unit", "description"], rows }.render(self.options.format)
    }
}
