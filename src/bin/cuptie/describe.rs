//! `cuptie describe`

use clap::Args;
use cuptie::command_support::{Event, Inventory, LaunchValue, Plan, Planned};
use serde_json::Value;

use crate::groups::{Group, Selection};
use crate::output::{Format, Rows, plain, table};
use crate::shorthand::{self, Shorthand};
use crate::{CatalogOptions, Result, without_range_prefix};

const COLUMNS: [&str; 12] = [
    "metric",
    "description",
    "kind",
    "unit",
    "bare_name_means",
    "passes",
    "countable",
    "additive",
    "qualifiers",
    "stands_for",
    "fast_read",
    "slow_because",
];

type Row = [Value; COLUMNS.len()];

#[derive(Args)]
pub struct Describe {
    /// An event in any spelling, or a group's metric
    name: String,
    #[command(flatten)]
    options: CatalogOptions,
}

impl Describe {
    pub fn run(self) -> Result<String> {
        let inventory = self.options.inventory()?;
        let name = without_range_prefix(self.name.trim());
        if !matches!(Shorthand::parse(name)?, Shorthand::Event(_)) {
            Err(format!("{name:?} may be several events; `cuptie plan -e` shows them"))?;
        }
        let row = match (LaunchValue::named(name), shorthand::group_of(&inventory, name)?) {
            (Some(value), _) => of_a_launch_value(value),
            (_, Some(group)) => of_a_groups_metric(&inventory, group)?,
            (None, None) => of_an_event(&inventory, name)?,
        };
        if self.options.format == Format::Table {
            let fields = COLUMNS.iter().zip(&row);
            let is_optional = |name| ["stands_for", "fast_read", "slow_because"].contains(name);
            let fields = fields.filter(|(name, value)| !(is_optional(*name) && value.is_null()));
            return Ok(table(
                fields.map(|(name, value)| vec![name.replace('_', " "), plain(value)]),
            ));
        }
        Rows { columns: COLUMNS, rows: vec![row] }.render(self.options.format)
    }
}

fn of_an_event(inventory: &Inventory, name: &str) -> Result<Row> {
    let event = inventory.find(name)?;
    let description = inventory.describe(&event)?;
    let qualifiers = inventory.qualifiers(&event)?;
    let qualifiers: Vec<_> =
        qualifiers.iter().map(|each| format!("{}  {}", each.example, each.help)).collect();
    let passes = inventory.passes(&event)?;
    let [fast_read, slow_because] = kind_of_read(inventory, passes, [&event].into_iter());
    Ok([
        Event { scale: 1.0, ..event.clone() }.spelling(None).into(),
        description.summary.into(),
        event.kind.to_string().into(),
        description.unit.into(),
        description.bare_meaning.into(),
        passes.into(),
        passes.is_some_and(|passes| passes <= 1).into(),
        event.is_additive().into(),
        qualifiers.join("\n").into(),
        inventory.stands_for(&event).into(),
        fast_read,
        slow_because,
    ])
}

/// Both are null for events that no set can read.
fn kind_of_read<'a>(
    inventory: &Inventory,
    passes: Option<usize>,
    events: impl Iterator<Item = &'a Event> + Clone,
) -> [Value; 2] {
    let cause = passes.filter(|&passes| passes <= 1).map(|_| inventory.slow_read_cause(events));
    [cause.as_ref().map(Option::is_none).into(), cause.flatten().into()]
}

fn of_a_launch_value(value: &LaunchValue) -> Row {
    [
        value.name.into(),
        format!("{}, as the mean over a kernel's launches", value.description).into(),
        "property of a launch, for `cuptie stat --per-kernel`".into(),
        value.unit.into(),
        "".into(),
        0.into(),
        true.into(),
        false.into(),
        "".into(),
        Value::Null,
        Value::Null,
        Value::Null,
    ]
}

fn of_a_groups_metric(inventory: &Inventory, group: Group) -> Result<Row> {
    let selection = Selection::new(std::slice::from_ref(&group), inventory)?;
    let plan = Plan::new(inventory, &selection.events())?;
    let of_left_out: Option<usize> = plan.left_out.iter().map(|(_, passes)| *passes).sum();
    let passes = of_left_out.map(|passes| passes + plan.sets.len());
    let events = plan.sets.iter().flatten().flat_map(Planned::events);
    let [fast_read, slow_because] = kind_of_read(inventory, passes, events);
    let definition = group.definitions.last().ok_or("the group is empty")?;
    let formulas = group.definitions.iter().rev().filter_map(|each| {
        Some(format!("{} = {}", each.metric.name, selection.formula(&each.metric.name)?))
    });
    Ok([
        definition.metric.name.as_str().into(),
        definition.explanation.as_str().into(),
        format!("metric of the group {}, for `cuptie stat`", group.name).into(),
        definition.metric.unit.as_str().into(),
        "".into(),
        passes.into(),
        passes.is_some_and(|passes| passes <= 1).into(),
        definition.metric.additive.into(),
        "".into(),
        formulas.collect::<Vec<_>>().join("\n").into(),
        fast_read,
        slow_because,
    ])
}
