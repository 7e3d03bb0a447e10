//! Notes on a whole run: missing processes, missing ranks and how the program ended.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use cuptie::command_support::family::Relative;
use cuptie::command_support::job::{Job, Outcome};
use cuptie::command_support::mailbox::{Folders, Inbox};
use cuptie::command_support::{Launch, Launchers, Process, abridged, printable};

use crate::output::ranks;

const ADVICE: &str = "For ranks on other nodes, put the cuptie command after the launcher";

/// Explains an empty result, unless the processes' own notes do.
pub fn why_empty(inbox: &Inbox, job: &Job) -> Option<String> {
    if inbox.outcomes().next().is_none() {
        return Some(format!("no process was seen to use CUDA. {ADVICE}"));
    }
    let since = if job.is_on_from_start { "" } else { " after a cudaProfilerStart" };
    (!inbox.outcomes().any(is_relevant)).then(|| format!("the program launched no kernel{since}"))
}

/// Launchers and helper processes may call `cuInit` and launch nothing.
pub fn is_relevant(outcome: &Outcome) -> bool {
    !outcome.is_finished || !outcome.notes.is_empty() || outcome.work.launches > 0
}

/// Notes on processes whose results are missing.
pub fn losses(inbox: &Inbox, folders: &Folders, abandoned: &[Relative]) -> Vec<String> {
    let unsaved = folders.has_unsaved().then(|| {
        "a process could not save what it had measured, as on a full disk, so that may be missing"
            .to_owned()
    });
    let unmeasured = (!abandoned.is_empty()).then(|| {
        format!(
            "the program has left processes running that had not used CUDA, and are not \
             measured: {}",
            names_of(abandoned)
        )
    });
    [unsaved, unreadable(inbox), unmeasured].into_iter().flatten().collect()
}

pub fn unreadable(inbox: &Inbox) -> Option<String> {
    let (count, first) = (inbox.failures().len(), inbox.failures().next()?);
    Some(format!("the last results of {count} of the processes are missing: {first}"))
}

/// The ranks that left an outcome, for each launcher that the program ran.
fn ranks_by_launch(inbox: &Inbox) -> BTreeMap<&Launch, BTreeSet<u32>> {
    let mut heard = BTreeMap::<_, BTreeSet<_>>::new();
    for outcome in inbox.outcomes() {
        if let Some(launch) = &outcome.launch {
            heard.entry(launch).or_default().extend(outcome.process.rank);
        }
    }
    heard
}

/// The job and step to record: those of the program's only launcher, or else the command's `own`.
pub fn launch_of(inbox: &Inbox, own: Launch) -> Launch {
    match Vec::from_iter(ranks_by_launch(inbox).into_keys())[..] {
        [] => own,
        [only] => only.clone(),
        ref several => Launch { ranks: several.iter().filter_map(|each| each.ranks).max(), ..own },
    }
}

/// Whether other commands see the launch's other ranks, as under `srun cuptie stat torchrun`.
fn has_other_commands(launch: &Launch) -> bool {
    let own = Launchers::current().launch();
    let is_own_step = own.job.is_some() && (&own.job, &own.step) == (&launch.job, &launch.step);
    is_own_step && own.ranks > Some(1)
}

pub fn missing_rank_notes(inbox: &Inbox) -> Vec<String> {
    let note = |(launch, heard): (&Launch, BTreeSet<u32>)| {
        let (seen, missing) = (heard.len(), ranks::missing(heard, launch.ranks));
        let but = (!missing.is_empty()).then(|| format!(", and not {}", ranks::list(&missing)));
        match (launch.ranks, but) {
            (Some(_), None) => None,
            (Some(all), Some(but)) => {
                Some(format!("only {seen} of {all} ranks were seen to use CUDA{but}. {ADVICE}"))
            }
            // An MPI program started without a launcher sets a launcher's variables itself.
            (None, None) if seen == 1 && launch.job.is_none() => None,
            (None, but) => Some(format!(
                "{seen} of an unknown number of ranks were seen to use CUDA{}. {ADVICE}",
                but.unwrap_or_default()
            )),
        }
    };
    let launches = ranks_by_launch(inbox).into_iter().filter(|it| !has_other_commands(it.0));
    let mut notes: Vec<_> = launches.filter_map(note).collect();
    notes.dedup();
    notes
}

pub fn ending(status: ExitStatus) -> Option<String> {
    status.signal().map(|_| format!("the program was ended by a {status}"))
}

pub fn names_of(processes: &[Relative]) -> String {
    let name = |process: &Relative| format!("{} ({})", printable(&process.name), process.pid);
    abridged(processes.iter().map(name))
}

/// Prefixes notes with the rank or pid, unless the process is the only one.
pub fn signed(
    notes: impl IntoIterator<Item = String>,
    process: &Process,
    is_alone: bool,
) -> Vec<String> {
    let author =
        process.rank.map_or(format!("process {}", process.pid), |rank| format!("rank {rank}"));
    let label = |note| if is_alone { note } else { format!("{author}: {note}") };
    notes.into_iter().map(label).collect()
}
