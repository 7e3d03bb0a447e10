//! The energy of all processes' GPUs.

use cuptie::command_support::{Energy, readable};
use itertools::Itertools;

use crate::output::duration;
use crate::report::merged::{Member, Merged};

fn of_member(member: &Member) -> Option<&Energy> {
    member.run.as_ref()?.energy.as_ref()
}

pub fn total(merged: &Merged) -> Option<Energy> {
    Energy::of(merged.members.iter().filter_map(of_member).flat_map(|it| it.periods.clone()))
}

/// The total, if it leaves out no process, and no process's end.
pub fn whole(merged: &Merged) -> Option<Energy> {
    let has_ended = |member: &Member| member.run.as_ref().is_some_and(|run| run.has_ended);
    let has_all = merged.missing_ranks().is_empty() && merged.members.iter().all(has_ended);
    total(merged).filter(|_| has_all && note(merged).is_none())
}

/// Names the processes that used a GPU, and that a total leaves out.
pub fn note(merged: &Merged) -> Option<String> {
    let lacks = |member: &Member| !member.gpu_names.is_empty() && of_member(member).is_none();
    let places = merged.members.iter().positions(lacks).collect_vec();
    (!places.is_empty() && total(merged).is_some())
        .then(|| format!("The energy leaves out what was not metered: {}", merged.labels(&places)))
}

pub fn sentence(&Energy { joules, watts, seconds, gpus, .. }: &Energy) -> String {
    let (joules, time) = (readable(joules.round()), duration(seconds / gpus as f64));
    match gpus {
        1 => format!("The GPU used {joules} J in {time}, at a mean of {watts:.0} W."),
        _ => format!("{gpus} GPUs used {joules} J. On average, each drew {watts:.0} W for {time}."),
    }
}
