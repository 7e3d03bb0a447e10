//! What one process has counted, over all runs of the program.

use std::collections::BTreeMap;

use cuptie::command_support::job::{CountedEntry, HostWork, Outcome, Share, Workload};
use cuptie::command_support::{
    Copies, Entry, GpuLabel, Inventory, MeteredPeriod, Name, Padding, Process, Scope, counted,
    cupti_version, readable,
};

use super::request::{self, INSTRUCTIONS, Request, busy_seconds};
use crate::Result;

/// Polling and atomics make instruction counts vary a little.
const SAME_WORK_WITHIN: f64 = 0.02;

/// An entry's scope, name and device.
pub type Key = (Scope, Name, usize);

#[derive(Clone)]
pub struct Counted {
    pub process: Process,
    pub notes: Vec<String>,
    /// By device.
    pub gpus: BTreeMap<usize, GpuLabel>,
    /// Entries hold events by their full spellings.
    pub entries: BTreeMap<Key, CountedEntry>,
    /// The note of each GPU whose counters could not be had.
    pub refusals: BTreeMap<usize, String>,
    /// From the first run, as are the fields below.
    pub host: Option<HostWork>,
    pub energy: Option<Vec<MeteredPeriod>>,
    /// By device.
    pub copies: BTreeMap<usize, Copies>,
    /// The GPU time of all launches, if a multiplexed process has traced them all.
    pub traced_seconds: Option<f64>,
    /// Summed over the GPUs, if none had counters.
    pub busy_seconds: Option<f64>,
    work: Workload,
}

fn entries_of(share: Share) -> impl Iterator<Item = (Key, CountedEntry)> {
    let key = move |entry: &Entry| (entry.scope, entry.name.clone(), share.gpu.device);
    share.entries.into_iter().map(move |counted| (key(&counted.entry), counted))
}

impl Counted {
    pub fn new(mut outcome: Outcome, has_ended: bool) -> Self {
        drop_foreign_sums(&mut outcome);
        let Outcome { process, is_finished, mut notes, work, host, energy, shares, .. } = outcome;
        if !is_finished {
            let cause = match has_ended {
                true => "the process's last counts could not be taken",
                false => "the process was still running",
            };
            let is_python = process.command.first().is_some_and(|it| it.contains("python"));
            notes.push(match shares.is_empty() {
                true if has_ended && is_python => format!(
                    "{cause}, and no checkpoint had come before. A signal does that, as from a \
                     Python pool that is left without close() and join()"
                ),
                true => format!("{cause}, and no checkpoint had come before"),
                false => format!(
                    "{cause}, so its counts are from a checkpoint after {}",
                    counted(work.launches as usize, "launch", "launches")
                ),
            });
        }
        let gpus = shares.iter().map(|share| (share.gpu.device, share.gpu.clone())).collect();
        let refusals = shares.iter().filter_map(|it| Some((it.gpu.device, it.refusal.clone()?)));
        let refusals = refusals.collect();
        let busy_seconds = shares.iter().map(|it| it.busy_seconds).sum();
        let copies = shares.iter().map(|it| (it.gpu.device, it.copies.clone())).collect();
        let traced_seconds = shares.iter().map(|it| it.traced_seconds).sum::<Option<f64>>();
        let traced_seconds = traced_seconds.filter(|_| is_finished && !shares.is_empty());
        let entries = shares.into_iter().flat_map(entries_of).collect();
        Self {
            process,
            notes,
            gpus,
            entries,
            refusals,
            host,
            energy,
            copies,
            traced_seconds,
            busy_seconds,
            work,
        }
    }

    pub fn counted_devices(&self) -> impl Iterator<Item = usize> {
        self.gpus.keys().copied().filter(|device| !self.refusals.contains_key(device))
    }

    pub fn has_counters(&self) -> bool {
        self.counted_devices().next().is_some()
    }

    /// Adds a later run, and returns how that run differed from the first, if it did.
    pub fn add(&mut self, mut outcome: Outcome) -> Option<String> {
        drop_foreign_sums(&mut outcome);
        outcome.shares.retain(|share| !self.refusals.contains_key(&share.gpu.device));
        outcome.notes.extend(outcome.shares.iter().filter_map(|share| share.refusal.clone()));
        outcome.notes.retain(|note| !self.notes.contains(note));
        self.notes.extend(outcome.notes);
        if !outcome.is_finished {
            return Some("a process that ended early, and its values are left out".into());
        }
        let mut difference = (outcome.work != self.work).then(|| match outcome.work.launches {
            same if same == self.work.launches => "other kernels or launch sizes".to_owned(),
            other => format!("{other} launches, and the first {}", self.work.launches),
        });
        for (key, later) in outcome.shares.into_iter().flat_map(entries_of) {
            difference =
                difference.or(self.entries.get_mut(&key).and_then(|it| add_run(it, later)));
        }
        difference
    }

    /// Evaluates the events of several passes, and gives each entry the GPU's time.
    pub fn finish(&mut self, inventory: &Inventory, request: &Request) {
        let spread: Vec<_> = request.passes.iter().filter(|pass| pass.number.is_some()).collect();
        // The driver refused all launches of such a kernel.
        self.entries.retain(|_, it| it.entry.scope != Scope::Kernel || it.entry.calls > 0);
        for ((.., device), CountedEntry { entry, sums, recorded_seconds, .. }) in &mut self.entries
        {
            // Without counters, the process has given the entry its time.
            if !request.has_counters() || self.refusals.contains_key(device) {
                continue;
            }
            let gpu = &self.gpus[device];
            if !sums.is_empty() && sums.len() == spread.len() {
                match combine(inventory, gpu, sums, &spread[0].events) {
                    Ok(values) => entry.values.extend(values),
                    Err(error) => self.notes.push(format!("passes cannot be joined: {error}")),
                }
            }
            let padding = Padding::of_range(&gpu.chip, !request.launch_values.is_empty());
            entry.seconds = seconds(entry, recorded_seconds.unwrap_or(0.0), padding);
        }
        self.notes.dedup();
    }
}

/// As [`Counted::add`]. The launches are those of the first run that did not patch the kernel.
fn add_run(known: &mut CountedEntry, later: CountedEntry) -> Option<String> {
    if known.launches.is_none_or(|sums| sums.unpatched_launches == 0) {
        known.launches = later.launches.or(known.launches);
    }
    let (entry, title) = (&mut known.entry, later.entry.scope.title(&later.entry.name));
    if (known.leaves_out_calls || later.leaves_out_calls) && entry.calls != later.entry.calls {
        return Some(format!("counts for other calls of {title}, which are left out"));
    }
    let in_both = |name: &&str| entry.value(name).zip(later.entry.value(name));
    let instructions = INSTRUCTIONS.iter().find_map(in_both);
    known.sums.extend(later.sums);
    for (name, value) in later.entry.values {
        entry.values.entry(name).or_insert(value);
    }
    let (first, other) = instructions?;
    ((first - other).abs() > SAME_WORK_WITHIN * first).then(|| {
        let (first, other) = (readable(first), readable(other));
        format!("{other} instructions in {title}, and an earlier one {first}")
    })
}

/// How long the GPU ran kernels or copied. The two may overlap, so their sum is kept within the
/// time for which the entry was being counted.
fn seconds(counted: &Entry, copy_seconds: f64, padding: Padding) -> Option<f64> {
    let (busy, open) = (busy_seconds(counted)?, counted.seconds.unwrap_or(f64::INFINITY));
    let busy =
        padding.take_off(busy, if counted.scope == Scope::Kernel { counted.calls } else { 0 });
    Some((busy + copy_seconds).min(open).max(busy).max(copy_seconds))
}

/// Another CUPTI release may lay out raw counters differently, and CUPTI would not notice.
fn drop_foreign_sums(outcome: &mut Outcome) {
    let own = cupti_version();
    let entries = outcome.shares.iter_mut().flat_map(|share| &mut share.entries);
    let foreign = entries.filter(|it| outcome.cupti_version != own && !it.sums.is_empty());
    if foreign.map(|it| it.sums.clear()).count() > 0 {
        outcome.notes.push(format!(
            "metrics of several passes are left out, as the program uses another CUPTI than the \
             command (API version {}, not {}). Set PAPI_CUDA_CUPTI to the folder of the program's \
             libcupti",
            outcome.cupti_version.unwrap_or(0),
            own.unwrap_or(0)
        ));
    }
}

/// Evaluates multi-pass events. Empty for another chip than the passes were planned for.
fn combine(
    inventory: &Inventory,
    gpu: &GpuLabel,
    sums: &[Vec<u64>],
    events: &[String],
) -> Result<Vec<(String, f64)>> {
    if inventory.label(0)?.chip != gpu.chip {
        return Ok(Vec::new());
    }
    let (metrics, scales) = request::metrics(inventory, events)?;
    let values = inventory.combine_passes(0, sums, &metrics)?;
    let scaled = values.iter().zip(scales).map(|(value, scale)| value * scale);
    Ok(events.iter().cloned().zip(scaled).filter(|(_, value)| value.is_finite()).collect())
}
