//! `cuptie plan`

use std::collections::BTreeSet;

use clap::Args;
use cuptie::command_support::{self, Inventory, LaunchValue, Planned, obstacle};
use serde_json::Value::Null;

use crate::groups::{Group, Selection};
use crate::job_list::{INSTANT, Item, Owner, without_shell_syntax};
use crate::output::{Format, Rows};
use crate::{CatalogOptions, Result, names_in, shorthand};

#[derive(Args)]
pub struct Plan {
    /// Events, separated by commas or blanks, or a job's PAPI_EVENTS; may be given several times
    #[arg(short, long, required_unless_present = "groups")]
    events: Vec<String>,
    /// Groups or TOML files, separated by commas; may be given several times
    #[arg(short, long)]
    groups: Vec<String>,
    #[command(flatten)]
    options: CatalogOptions,
}

impl Plan {
    pub fn run(self) -> Result<String> {
        let lists: Vec<_> = self.events.iter().map(|list| without_shell_syntax(list)).collect();
        let names = names_in(&lists)?;
        command_support::Plan::check_length(names.len())?;
        let items = names.into_iter().map(Item::parse).collect::<Result<Vec<_>>>()?;
        let mut groups = Group::load(&self.groups)?;
        let inventory = self.options.inventory()?;
        let (mut events, mut others) = (Vec::new(), Vec::new());
        let mut launch_values = BTreeSet::new();
        for Item { name, mode, owner } in items {
            let with_mode = |planned: Planned| Planned { name: planned.name + mode, ..planned };
            match owner {
                Owner::Cuptie => {
                    for name in shorthand::expand(&inventory, &[name])? {
                        if let Some(value) = LaunchValue::named(&name) {
                            launch_values.insert(value.name);
                            continue;
                        }
                        let is_in_groups = groups.iter().any(|group| group.defines(&name));
                        match shorthand::group_of(&inventory, &name)? {
                            _ if is_in_groups && inventory.find(&name).is_err() => {}
                            Some(group) => groups.push(group),
                            None => events.push(with_mode(Planned::new(&inventory, &name)?)),
                        }
                    }
                    command_support::Plan::check_length(events.len())?;
                }
                Owner::Preset(counted) => {
                    events.push(with_mode(preset(&inventory, name, &counted)?))
                }
                Owner::Other if others.contains(&format!("{name}{mode}")) => {}
                Owner::Other => others.push(format!("{name}{mode}")),
            }
        }
        let selection = Selection::new(&groups, &inventory)?;
        command_support::Plan::check_length(events.len() + selection.events().len())?;
        for name in selection.events() {
            events.push(Planned::new(&inventory, name)?);
        }
        let mut plan = command_support::Plan::of(&inventory, events)?;
        for set in &plan.sets {
            inventory.check_scopes(set.iter().map(|planned| &planned.event))?;
        }
        if plan.sets.is_empty() && !others.is_empty() {
            plan.sets.push(Vec::new());
        }
        let note = selection.note().map(|note| format!("# {note}\n")).unwrap_or_default();
        let slow_cause =
            |set: &Vec<Planned>| inventory.slow_read_cause(set.iter().flat_map(Planned::events));
        let slow_causes = Vec::from_iter(plan.sets.iter().map(slow_cause));
        match self.options.format {
            Format::Table => {
                Ok(for_the_shell(&plan, &slow_causes, &others, &launch_values) + &note)
            }
            format => as_rows(&plan, &slow_causes, &others, &launch_values).render(format),
        }
    }
}

fn preset(inventory: &Inventory, name: &str, counted: &[String]) -> Result<Planned> {
    let events = counted.iter().map(|event| inventory.resolve(event));
    let events: Result<Vec<_>, _> = events.collect();
    let mut companions = events.map_err(|error| format!("{name}: {error}"))?;
    Ok(Planned { name: name.to_owned(), event: companions.remove(0), companions })
}

/// Needs no escaping: a valid event name has no character that is special to a shell.
fn for_the_shell(
    plan: &command_support::Plan,
    slow_causes: &[Option<String>],
    others: &[String],
    launch_values: &BTreeSet<&str>,
) -> String {
    let mut lines = Vec::new();
    for (number, set) in (1..).zip(&plan.sets) {
        let names: Vec<_> =
            set.iter().map(|planned| &planned.name).chain(others).cloned().collect();
        lines.push(format!("# Set {number} of {}", plan.sets.len()));
        lines.extend((!set.is_empty()).then(|| match &slow_causes[number - 1] {
            None => "# Fast reads, on a GPU that the program has to itself".to_owned(),
            Some(cause) => format!("# Slow reads: {cause}"),
        }));
        lines.push(format!("PAPI_EVENTS=\"{}\"", names.join(",")));
    }
    for (planned, passes) in &plan.left_out {
        lines.extend(obstacle(*passes).map(|why| format!("# Left out: {} {why}", planned.name)));
    }
    for name in launch_values {
        lines.push(format!("# Left out: {name} is no counter, and only `cuptie stat` gives it"));
    }
    if !others.is_empty() {
        lines.push(format!("# Other components' events, unchecked: {}", others.join(", ")));
    }
    let subtracted = plan.sets.iter().flatten().filter(|planned| !planned.name.ends_with(INSTANT));
    let not_additive: Vec<_> = subtracted.filter(|planned| !planned.event.is_additive()).collect();
    if !not_additive.is_empty() {
        lines.push(
            "# PAPI_accum and high-level regions add and subtract readings, so they suit additive"
                .into(),
        );
        lines.push("# events only. Read these with PAPI_read or PAPI_stop:".into());
        lines.extend(not_additive.iter().map(|planned| format!("#   {}", planned.name)));
    }
    lines.join("\n") + "\n"
}

fn as_rows(
    plan: &command_support::Plan,
    slow_causes: &[Option<String>],
    others: &[String],
    launch_values: &BTreeSet<&str>,
) -> Rows<6> {
    let row = |set: Option<usize>, planned: &Planned, passes: Option<usize>| {
        let Planned { name, event, .. } = planned;
        let cause = set.map(|number| slow_causes[number - 1].clone());
        let (is_fast, cause) = (cause.as_ref().map(Option::is_none).into(), cause.flatten().into());
        [
            set.into(),
            name.as_str().into(),
            passes.into(),
            event.is_additive().into(),
            is_fast,
            cause,
        ]
    };
    let mut rows = Vec::new();
    for (number, set) in (1..).zip(&plan.sets) {
        rows.extend(set.iter().map(|planned| row(Some(number), planned, Some(1))));
        let other = |name: &String| [number.into(), name.as_str().into(), Null, Null, Null, Null];
        rows.extend(others.iter().map(other));
    }
    rows.extend(plan.left_out.iter().map(|(planned, passes)| row(None, planned, *passes)));
    rows.extend(
        launch_values.iter().map(|&name| [Null, name.into(), 0.into(), false.into(), Null, Null]),
    );
    Rows { columns: ["set", "event", "passes", "additive", "fast_read", "slow_because"], rows }
}
