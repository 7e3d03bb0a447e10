//! `cuptie stat`

mod activity;
mod collected;
mod copies;
mod counted;
mod estimates;
mod merge;
mod request;
mod runs;

use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

use clap::Args;
use cuptie::command_support::job::{Breakdown, LaunchChoice};
use cuptie::command_support::{
    Format, Inventory, Launchers, Note, RangeChoice, Results, Run, Time, log_to_stderr,
    name_pattern,
};
use itertools::Itertools;
use os_display::Quotable;
pub use request::one_pass;

use super::destination::{Destination, Files};
use super::program::runner::Runner;
use super::program::{Program, end_after};
use crate::Result;
use crate::choice::groups::Group;
use crate::choice::names_in;
use crate::choice::shorthand::Shorthand;
use crate::report::View;
use request::Request;
use runs::Runs;

#[derive(Args)]
pub struct Stat {
    /// Events, separated by commas or blanks; a bare counter shows its sum, avg, min and max. Also patterns with *, regex:EXPRESSION and breakdown:METRIC
    #[arg(short, long)]
    events: Vec<String>,
    /// Groups or TOML files, separated by commas [default without -e: summary]
    #[arg(short, long)]
    groups: Vec<String>,
    /// Leave the counters alone, and give only times, launches, copies and energy
    #[arg(long, conflicts_with_all = ["events", "groups", "rerun", "multiplex", "exclude"])]
    no_counters: bool,
    /// Count each kernel by its name. Unless they are multiplexed, kernels then run one at a time
    #[arg(long)]
    per_kernel: bool,
    /// Count only kernels whose name or label has this part, or matches it with * and ?, in any letter case; may be repeated
    #[arg(long, requires = "per_kernel", value_name = "PATTERN")]
    kernel: Vec<String>,
    /// Count only kernels that are launched while any thread has an NVTX range with such a name open, or within ranges in Nsight Compute's syntax, such as solve/ or app@step/*/halo]; may be repeated
    #[arg(long, requires = "per_kernel", value_name = "PATTERN")]
    nvtx_include: Vec<String>,
    /// Leave out the first N launches that would be counted in each process
    #[arg(long, requires = "per_kernel", value_name = "N")]
    launch_skip: Option<u64>,
    /// Count only this many launches of each kernel name in each process
    #[arg(long, requires = "per_kernel", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit_per_kernel: Option<u64>,
    /// Count only this many launches in each process
    #[arg(long, requires = "per_kernel", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    launch_limit: Option<u64>,
    /// Count each NVTX range by its name
    #[arg(long)]
    regions: bool,
    /// Run the program once for each pass that the events need, which is exact
    #[arg(long)]
    rerun: bool,
    /// Measure only a few launches of each kernel, and give estimates [default for events of several passes]
    #[arg(long, conflicts_with = "rerun")]
    multiplex: bool,
    /// When multiplexing, never measure kernels of such a name, as they wait for others; separated by commas
    #[arg(long, conflicts_with = "rerun", value_name = "PATTERN", value_delimiter = ',')]
    exclude: Vec<String>,
    /// Write to this file and not to stderr; %p, %h and %r give each process, host or rank its own
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// [default: table on stderr, csv for a .csv file, json for any other]
    #[arg(long, value_enum)]
    format: Option<Format>,
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    program: Program,
}

impl Stat {
    pub fn run(self) -> Result<ExitCode> {
        let mut runner = Runner::before_any_thread();
        log_to_stderr();
        let names = names_in(&self.events)?;
        names.iter().try_for_each(|name| Shorthand::parse(name).map(drop))?;
        let default = ["summary".to_owned()];
        let has_choice = !names.is_empty() || !self.groups.is_empty() || self.no_counters;
        let groups = Group::load(if has_choice { &self.groups } else { &default })?;
        if self.program.name_by_range && !self.per_kernel {
            Err("--name-by-range names kernels: add --per-kernel")?;
        }
        let kernels = self.per_kernel.then(|| self.launch_choice()).transpose()?;
        let breakdown = Breakdown { kernels, has_regions: self.regions };
        // An empty pattern, as after a trailing comma, would match every kernel.
        let excluded = self.exclude.iter().map(|text| text.trim()).filter(|text| !text.is_empty());
        let exclusions = patterns(&Vec::from_iter(excluded.map(String::from)))?;
        let mut destination =
            Destination::new(self.output.as_deref(), self.format, self.view.clone())?;
        destination.next_command = self.next_command(has_choice, &groups);

        let (status, files) = match super::inventory() {
            Ok(inventory) => {
                let mut request = Request::new(&inventory, &names, &groups)?;
                if self.no_counters {
                    request = request.without_counters(self.per_kernel);
                }
                if let Some(value) = request.launch_values.first()
                    && !(self.per_kernel || request.has_counters())
                {
                    Err(format!("{} is a property of a kernel: add --per-kernel", value.name))?;
                }
                if self.is_multiplexed(&inventory, &mut request)? {
                    request.multiplex();
                }
                if self.per_kernel {
                    request.add_launch_values_of_rules();
                }
                request.add_checks(&inventory);
                self.view.check_key(&request.metrics())?;
                let runs = Runs {
                    program: &self.program,
                    pattern: self.output.as_deref(),
                    inventory: &inventory,
                    request: &request,
                    breakdown,
                    exclusions,
                };
                runs.carry_out(&mut runner, &mut destination)?
            }
            Err(obstacle) => self.run_uncounted(&mut runner, &obstacle)?,
        };
        Ok(end_after(status, destination.write_last(&files)))
    }

    /// What is worth asking next, and below it a line that can be pasted into a shell.
    fn next_command(&self, has_choice: bool, groups: &[Group]) -> Option<String> {
        let has_verdicts = self.per_kernel && groups.iter().any(|group| !group.rules.is_empty());
        let (question, command) = match (has_verdicts, has_choice) {
            (true, _) => ("which source lines take the time", "cuptie hotspots"),
            (false, false) => ("what limits each kernel", "cuptie stat -g limits --per-kernel"),
            (false, true) => return None,
        };
        let switch = if self.program.is_on_from_start() { "" } else { " --from-start off" };
        let naming = if self.program.name_by_range { " --name-by-range" } else { "" };
        let words = self.program.command.iter().map(|word| word.maybe_quote()).join(" ");
        Some(format!("\nNext, to see {question}:\n  {command}{switch}{naming} -- {words}\n"))
    }

    fn is_multiplexed(&self, inventory: &Inventory, request: &mut Request) -> Result<bool> {
        if !self.rerun && request.calls_for_multiplexing(inventory)? {
            return Ok(true);
        }
        request.plan(inventory)?;
        let passes = request.passes.len();
        if self.multiplex || (passes > 1 && !self.rerun) {
            let advice = match passes {
                1 => String::new(),
                _ => format!(
                    ". These events need {passes} passes, for which --rerun runs the program {passes} times"
                ),
            };
            inventory.check_multiplexing(0).map_err(|error| format!("{error}{advice}"))?;
            return Ok(true);
        }
        if self.per_kernel && self.regions {
            let instead = if self.no_counters { ", and so not with --no-counters" } else { "" };
            Err(format!("--per-kernel and --regions go together only with --multiplex{instead}"))?;
        }
        if !self.exclude.is_empty() {
            Err("--exclude is for multiplexing, and these events fit one pass. Add --multiplex")?;
        }
        Ok(false)
    }

    fn launch_choice(&self) -> Result<LaunchChoice> {
        self.nvtx_include.iter().try_for_each(|text| RangeChoice::parse(text).map(drop))?;
        Ok(LaunchChoice {
            kernels: patterns(&self.kernel)?,
            ranges: self.nvtx_include.clone(),
            skip: self.launch_skip.unwrap_or(0),
            limit: self.launch_limit,
            limit_per_kernel: self.limit_per_kernel,
        })
    }

    fn run_uncounted(&self, runner: &mut Runner, obstacle: &str) -> Result<(ExitStatus, Files)> {
        let began = Time::now();
        let run = self.program.run_unmeasured(runner, format!("not counted: {obstacle}"))?;
        let process = self.program.as_process();
        let path = self.output.as_deref().map(|pattern| process.expand(pattern)).transpose()?;
        let results = Results {
            process,
            run: Some(Run::since(began, Launchers::current().launch())),
            gpus: Vec::new(),
            notes: run.notes.into_iter().map(Note::Message).collect(),
            metrics: Vec::new(),
            main_metrics: Vec::new(),
            entries: Vec::new(),
        };
        Ok((run.status, Files::from([(path, results)])))
    }
}

fn patterns(texts: &[String]) -> Result<Vec<String>> {
    texts.iter().map(|text| Ok(name_pattern(text)?.to_string())).collect()
}
