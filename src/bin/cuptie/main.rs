//! The `cuptie` command.

mod describe;
mod doctor;
mod explain;
mod groups;
mod hotspots;
mod job_list;
mod list;
mod manuals;
mod output;
mod plan;
mod program;
mod ranks;
mod report;
mod shorthand;
mod stat;
mod trace;

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{Args, Parser};
use cuptie::command_support::{Inventory, log_to_stderr, to_stderr};
use glob::Pattern;

use output::Format;

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

/// NVIDIA GPU hardware counters: measure a program, or see what there is to count.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run a program and count its GPU work
    Stat(stat::Stat),
    /// Run a program and show the hottest source lines of its kernels
    Hotspots(hotspots::Hotspots),
    /// Run a program and write a timeline for Perfetto
    Trace(trace::Trace),
    /// Put together the trace of a job that was killed
    Recover(trace::Recover),
    /// Show what was found, what works, and how to fix the rest
    Doctor(doctor::Doctor),
    /// List base metrics, or groups
    List(list::List),
    /// Explain one event: its meaning, unit, passes and qualifiers
    Describe(describe::Describe),
    /// Split events into sets that each fit one pass, ready for PAPI_EVENTS
    Plan(plan::Plan),
    /// Show result files and traces: a line for each kernel, the spread over ranks, and pictures
    Report(report::Report),
    /// Name a CUDA or CUPTI constant, or look up its number
    Explain(explain::Explain),
    /// Write the man pages and shell completions
    #[command(hide = true)]
    WriteManuals(manuals::WriteManuals),
}

#[derive(Args)]
struct CatalogOptions {
    /// Use the metrics of this GPU or chip (such as H100 or GH100), which needs no GPU [default: CUPTIE_CHIP, or this machine's GPUs]
    #[arg(long)]
    chip: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl CatalogOptions {
    fn inventory(&self) -> Result<Inventory> {
        log_to_stderr();
        Ok(Inventory::discover(self.chip.as_deref())?)
    }
}

/// Splits `-e` arguments at commas and blanks.
fn names_in(lists: &[String]) -> Result<Vec<&str>> {
    let names = lists.iter().flat_map(|list| list.split(',')).flat_map(str::split_whitespace);
    let names: Vec<_> = names.map(without_range_prefix).collect();
    if names.is_empty() && !lists.is_empty() {
        return Err("-e names no event".into());
    }
    Ok(names)
}

/// The names of PAPI's `cuda_range` component are ours too.
fn without_range_prefix(name: &str) -> &str {
    name.strip_prefix("cuda_range:::").unwrap_or(name)
}

/// Part of a name, or a whole name with `*` and `?`.
fn name_pattern(text: &str) -> Result<Pattern> {
    let glob = if text.contains(['*', '?']) {
        text.to_owned()
    } else {
        format!("*{}*", Pattern::escape(text))
    };
    Ok(Pattern::new(&glob).map_err(|error| format!("bad pattern {text:?}: {}", error.msg))?)
}

/// Prints a line on stderr, and ignores a failure to write.
fn say(text: impl Display) {
    to_stderr(&format!("cuptie: {text}\n"));
}

fn run(command: Command) -> Result<ExitCode> {
    let (text, status) = match command {
        Command::Stat(stat) => return stat.run(),
        Command::Hotspots(hotspots) => return hotspots.run(),
        Command::Trace(trace) => return trace.run(),
        Command::Recover(recover) => return recover.run(),
        Command::Doctor(doctor) => doctor::run(doctor)?,
        Command::List(list) => (list.run()?, ExitCode::SUCCESS),
        Command::Describe(describe) => (describe.run()?, ExitCode::SUCCESS),
        Command::Explain(explain) => (explain.run()?, ExitCode::SUCCESS),
        Command::WriteManuals(manuals) => (manuals.run()?, ExitCode::SUCCESS),
        Command::Report(report) => (report.run()?, ExitCode::SUCCESS),
        Command::Plan(plan) => (plan.run()?, ExitCode::SUCCESS),
    };
    match std::io::stdout().write_all(text.as_bytes()) {
        // The reader has gone, as with `| head`.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(status),
        written => Ok(written.map(|()| status)?),
    }
}

fn main() -> ExitCode {
    run(Command::parse()).unwrap_or_else(|error| {
        say(&error);
        error.downcast_ref().map_or(ExitCode::FAILURE, program::NotStarted::status)
    })
}
