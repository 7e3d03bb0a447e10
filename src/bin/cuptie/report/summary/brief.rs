//! The notes that go with a table: the gravest first, and about the entries that it shows.

use cuptie::command_support::{Note, Scope, TOLERABLE_LEFT_OUT};
use itertools::Itertools;

use super::notes::Signed;
use crate::output::percent;
use crate::report::merged::MergedEntry;

pub const MOST_NOTES: usize = 3;
const MOST_NAMED: usize = 2;
/// An entry with less than this share of the longest entry's time is not worth a note on estimates.
const NOTABLE_TIME: f64 = 0.01;

pub struct Brief {
    pub notes: Vec<String>,
    /// How many warnings are about entries that are not shown.
    pub hidden: usize,
}

impl Brief {
    pub fn of(all: &[Signed], shown: &[&MergedEntry]) -> Self {
        let (mut ranked, mut hidden) = (Vec::from_iter(left_out(shown).map(|it| (2, it))), 0);
        for signed @ Signed { note, .. } in all {
            let text = signed.to_string();
            match note {
                Note::NotEnded | Note::Message(_) => ranked.push((0, text)),
                Note::AbovePeak(figures) => {
                    let is_about = |title: &str| figures.starts_with(&format!("{title} has "));
                    match shown.iter().find(|entry| is_about(&entry.title())) {
                        Some(it) => {
                            ranked.push((1, text.replacen(&it.title(), &it.short_title(), 1)))
                        }
                        None => hidden += 1,
                    }
                }
                Note::TensorOperations(_) if shown.iter().any(|it| may_use_tensor_cores(it)) => {
                    ranked.push((3, text))
                }
                Note::TensorOperations(_) => {}
                Note::Estimates => ranked.push((4, text)),
                // Tables mark rough values and missing points where they stand.
                Note::LeftOut(_) | Note::Rough(_) | Note::NoHalfPoint(_) => {}
            }
        }
        ranked.sort_by_key(|&(rank, _)| rank);
        Self { notes: ranked.into_iter().map(|(_, text)| text).collect(), hidden }
    }
}

fn may_use_tensor_cores(entry: &MergedEntry) -> bool {
    let metric = entry.metrics.iter().position(|metric| metric.name == "flops_tensor");
    metric.is_none_or(|metric| entry.figure(metric).is_some_and(|flops| flops.value != 0.0))
}

fn left_out(shown: &[&MergedEntry]) -> Option<String> {
    let longest = shown.iter().filter_map(|entry| entry.seconds()).fold(0.0, f64::max);
    let partial = shown.iter().filter_map(|entry| {
        let estimates = entry.shares.iter().flat_map(|share| share.estimates.values());
        let least = f64::from(entry.shares.iter().any(|share| share.lacks_value));
        let share = estimates.map(|estimate| estimate.left_out).fold(least, f64::max);
        let is_notable = entry.seconds().is_none_or(|it| it >= NOTABLE_TIME * longest);
        match entry.scope {
            Scope::Total => (share > 0.0).then_some(("the whole run", share)),
            _ => (is_notable && share > TOLERABLE_LEFT_OUT).then_some((&*entry.short_name, share)),
        }
    });
    let (names, shares): (Vec<_>, Vec<_>) = partial.unzip();
    let most = percent(100.0 * shares.into_iter().reduce(f64::max)?);
    let mut named = names.iter().take(MOST_NAMED).join(", ");
    let more = names.len().saturating_sub(MOST_NAMED);
    named.extend((more > 0).then(|| format!(" and {more} more")));
    Some(format!("values leave out up to {most} of the time of {named}; --rerun measures all"))
}
