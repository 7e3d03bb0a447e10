//! Runs the program once for each pass, and writes checkpoints meanwhile.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use cuptie::command_support::job::{Breakdown, Job, Method, Task};
use cuptie::command_support::mailbox::Inbox;
use cuptie::command_support::{
    self as results, Inventory, Note, is_counting_forbidden, patches_kernels,
};
use itertools::Itertools;

use super::activity;
use super::collected::Collected;
use super::counted::Counted;
use super::merge::merge;
use super::request::{Pass, Request};
use crate::Result;
use crate::measure::destination::{Destination, Files};
use crate::measure::program::runner::Runner;
use crate::measure::program::{Program, Run, by_file, signed};
use crate::output::{folders, say};

const BAR_WIDTH: usize = 20;

const UNCOUNTED: &str = ". So only what needs no counters is given; see `cuptie doctor`";

pub struct Runs<'a> {
    pub program: &'a Program,
    pub pattern: Option<&'a Path>,
    pub inventory: &'a Inventory,
    pub request: &'a Request,
    pub breakdown: Breakdown,
    pub exclusions: Vec<String>,
}

impl Runs<'_> {
    pub fn carry_out(
        &self,
        runner: &mut Runner,
        destination: &mut Destination,
    ) -> Result<(ExitStatus, Files)> {
        let mut folders = folders::for_stat(destination.file.as_deref())?;
        let mut passes = Vec::from_iter(&self.request.passes);
        let first_sparable = passes.iter().position(|pass| !pass.witnesses.is_empty());
        let (mut collected, mut status) = (Collected::new(), ExitStatus::default());
        let input = standard_input();
        for done in 0.. {
            if first_sparable == Some(done) {
                drop_needless(&mut passes, &mut collected);
            }
            let (Some(pass), runs) = (passes.get(done), passes.len()) else { break };
            if runs > 1 {
                let bar = "#".repeat(BAR_WIDTH * done / runs);
                say(format!("[{bar:-<BAR_WIDTH$}] run {} of {runs}", done + 1));
            }
            let records_launches =
                self.breakdown.kernels.is_some() && !self.request.launch_values.is_empty();
            let method = match self.request.is_multiplexed {
                true => Method::Multiplexed { exclusions: self.exclusions.clone() },
                false => Method::Exact {
                    pass: pass.number,
                    barred: collected.barred(),
                    records_launches,
                    expects_no_counters: pass.events.is_empty() || is_counting_forbidden(),
                },
            };
            let task = Task::Stat(self.breakdown.clone(), method);
            let job = Job {
                run_number: done,
                gives_receipts: destination.file.is_some(),
                ..self.program.job(task, pass.events.clone())
            };
            let publish = |inbox: &Inbox| {
                destination.write_checkpoint(|| self.files(collected.so_far(inbox), runs));
            };
            let run =
                rewind(&input).and_then(|()| self.program.run(runner, &job, &mut folders, publish));
            let run = match run {
                Ok(run) => run,
                Err(error) if done == 0 => return Err(error),
                Err(error) => {
                    collected.notes.push(error.to_string());
                    status = if status.success() { ExitStatus::from_raw(1 << 8) } else { status };
                    break;
                }
            };
            collected
                .notes
                .extend(run.notes.iter().cloned().chain(blame_patching(&run, &pass.events)));
            collected.add_run(&run.inbox, true);
            // The first failure is the one to report.
            if status.success() || run.status.signal().is_some() {
                status = run.status;
            }
            let has_work =
                run.inbox.outcomes().any(|each| each.work.launches > 0 && each.is_finished);
            // Other ranks' commands may go on, and their programs would wait for this one.
            if has_work && !collected.has_counters() && job.inherited.rank().is_none() {
                passes.truncate(1);
            }
            if done + 1 >= passes.len()
                || !has_work
                || runner.was_interrupted
                || status.signal().is_some()
            {
                break;
            }
            destination.write_checkpoint(|| self.files(collected.clone(), runs));
        }
        Ok((status, self.files(collected, passes.len())?))
    }

    fn files(&self, collected: Collected, needed_runs: usize) -> Result<Files> {
        let Collected { began, launch, wall, runs, processes, do_runs_agree, notes } = collected;
        let mut notes = notes.into_iter().unique().collect_vec();
        notes.extend(
            (runs < needed_runs).then(|| format!("only {runs} of {needed_runs} runs were made")),
        );
        let mut processes = processes.into_values().concat();
        if !self.request.is_multiplexed {
            processes.iter_mut().for_each(|counted| counted.finish(self.inventory, self.request));
        }
        let (whole, run) = (self.program.as_process(), results::Run::since(began, launch));
        let files = by_file(self.pattern, &whole, processes, |each| &each.process)?;
        let uncounted = self.request.without_counters(self.breakdown.kernels.is_some());
        let merged = files.into_iter().map(|(path, processes)| {
            let is_uncounted = processes.iter().any(|counted| !counted.refusals.is_empty())
                && !processes.iter().any(Counted::has_counters);
            let request = if is_uncounted { &uncounted } else { self.request };
            let activity = activity::of(&processes, wall, request);
            let energy = activity::energy(&processes, request);
            let run = results::Run { activity, energy, ..run.clone() };
            let refusals = self.refusal_notes(&processes, is_uncounted);
            let notes = [refusals, notes.clone()].concat();
            let mut results = merge(request, processes, &whole, run, notes, do_runs_agree);
            // What was asked for stays listed, without values.
            let metrics = self.request.metrics().into_iter().chain(results.metrics);
            results.metrics = metrics.unique_by(|metric| metric.name.clone()).collect();
            if results.entries.is_empty() && results.notes.is_empty() {
                results.notes.push(Note::Message(match self.breakdown.kernels {
                    None if self.breakdown.has_regions => "no NVTX range had GPU work".into(),
                    _ => "no kernel has such a name".into(),
                }));
            }
            (path, results)
        });
        Ok(merged.collect())
    }

    /// If no process has counted, each cause is told once.
    fn refusal_notes(&self, processes: &[Counted], is_uncounted: bool) -> Vec<String> {
        let notes = processes.iter().filter(|_| self.request.has_counters()).flat_map(|counted| {
            // `doctor` says how to get permission.
            let own = counted.refusals.iter().map(|(device, note)| match note.split_once(". ") {
                _ if counted.has_counters() => format!("GPU {device} was {note}"),
                Some((cause, _)) if is_uncounted && is_counting_forbidden() => cause.into(),
                _ => note.clone(),
            });
            signed(own, &counted.process, is_uncounted || processes.len() == 1)
        });
        let remark = if is_uncounted { UNCOUNTED } else { "" };
        notes.unique().map(|note| note + remark).collect()
    }
}

/// Drops the passes that the runs so far rule out, and fills in their values.
fn drop_needless(passes: &mut Vec<&Pass>, collected: &mut Collected) {
    let all = passes.len();
    passes.retain(|pass| pass.witnesses.is_empty() || !collected.spare(pass));
    let enough = passes.len();
    if enough < all {
        say(format!(
            "{enough} of the {all} runs are enough: the others count types of tensor operations \
             that no counted kernel has"
        ));
    }
}

/// The standard input and its position, if it is a file, so that each run can read the same.
fn standard_input() -> Option<(File, u64)> {
    let mut file = File::from(std::io::stdin().as_fd().try_clone_to_owned().ok()?);
    file.stream_position().ok().map(|start| (file, start))
}

fn rewind(input: &Option<(File, u64)>) -> Result<()> {
    Ok(input
        .iter()
        .try_for_each(|(file, start)| (&*file).seek(SeekFrom::Start(*start)).map(drop))?)
}

/// A note if the program crashed under `sass` counters.
fn blame_patching(run: &Run, events: &[String]) -> Option<String> {
    const CRASHES: [i32; 5] =
        [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGABRT, libc::SIGFPE];
    // A shell or launcher in between reports a signal as the status 128 + N.
    let signal = run.status.signal().or_else(|| Some(run.status.code()? - 128))?;
    let was_measured = run.inbox.outcomes().any(|outcome| !outcome.is_finished);
    let is_patching = events.iter().any(|event| patches_kernels(event));
    (CRASHES.contains(&signal) && was_measured && is_patching).then(|| {
        "the program crashed under sass counters, such as flops_fp32 and flops_fp64, which patch \
         its kernels. That patching is the likely cause, if it runs well without them. Hardware \
         counters, such as those of the default group, change no kernel"
            .to_owned()
    })
}
