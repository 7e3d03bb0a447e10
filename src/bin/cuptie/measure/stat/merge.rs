//! One result from the processes that share a file.

use std::collections::{BTreeMap, BTreeSet};

use cuptie::command_support::job::CountedEntry;
use cuptie::command_support::{
    Entry, Estimate, Kind, Note, Process, Results, Run, Scope, SmLimits, Verdict,
};

use super::counted::Counted;
use super::request::Request;
use super::{copies, estimates};
use crate::measure::program::{common_process, signed};

const RUNS_DIFFER: &str = "Its figures come from runs that did different work.";
const PARTLY_MEASURED: &str =
    "Some of its launch sizes were not measured in every pass; --rerun measures all.";
const UNRECORDED: &str =
    "some kernels have no launch__ values, as not all of their launches were recorded";

pub fn merge(
    request: &Request,
    processes: Vec<Counted>,
    whole: &Process,
    run: Run,
    mut notes: Vec<String>,
    do_runs_agree: bool,
) -> Results {
    let is_alone = processes.len() == 1;
    let process = common_process(processes.iter().map(|counted| &counted.process), whole);
    let (mut gpus, mut shares) = (BTreeMap::new(), BTreeMap::<_, Vec<CountedEntry>>::new());
    let copies = copies::entries(&processes, request.groups.has_rules());
    let counted_devices = BTreeSet::from_iter(processes.iter().flat_map(Counted::counted_devices));
    for counted in processes {
        notes.extend(signed(counted.notes, &counted.process, is_alone));
        gpus.extend(counted.gpus);
        for ((scope, _, device), mut it) in counted.entries {
            // An entry's counts must be those of all its calls and time.
            it.entry.name.is_uncounted |=
                counted.refusals.contains_key(&device) && counted_devices.contains(&device);
            shares.entry((scope, it.entry.name.clone(), device)).or_default().push(it);
        }
    }
    let (mut entries, mut unmergeable) = (Vec::new(), BTreeSet::new());
    let (mut lacks_records, metrics) = (false, request.metrics());
    let (mut peaks, mut limits) = (BTreeMap::new(), BTreeMap::new());
    for ((.., device), shares) in shares {
        let gpu = &gpus[&device];
        let launches = shares.iter().filter_map(|share| share.launches).reduce(|mut sum, more| {
            sum.include(&more);
            sum
        });
        let shares = Vec::from_iter(shares.into_iter().map(|share| share.entry));
        // Peaks need the clock rate, which `add_up` drops as it is not additive.
        let own_peaks =
            shares.iter().map(|share| request.peaks.evaluate(share)).find(|of| !of.is_empty());
        let counted = add_up(request, shares, &mut unmergeable);
        let of_groups = request.groups.evaluate(&counted);
        let values = request.with_shown(of_groups.clone(), &counted);
        let estimates = estimates::of_metrics((request, &metrics), &counted, &of_groups, &values);
        let mut entry = Entry { values, estimates, ..counted };
        entry.host_seconds.take_if(|_| request.slows_first_run());
        entry.keep_estimated_shares_in_bounds(&metrics);
        // A mean over only some of the launches would pass for that of all.
        let sums = launches.filter(|it| entry.scope == Scope::Kernel && it.launches >= entry.calls);
        lacks_records |=
            sums.is_none() && entry.scope == Scope::Kernel && entry.name.kind != Kind::Graphs;
        let is_counted = !entry.values.is_empty();
        let free = request.free_launch_values.iter().filter(|_| is_counted);
        for value in request.launch_values.iter().chain(free) {
            let limits = limits.entry(device).or_insert_with(|| SmLimits::of_model(&gpu.name));
            let mean = sums.and_then(|sums| sums.mean(value, limits.as_ref()));
            entry.values.extend(mean.map(|mean| (value.name.into(), mean)));
        }
        if let Some(verdict) = request.groups.judge(&entry, &gpu.chip).filter(|_| is_counted) {
            let doubt = (!do_runs_agree)
                .then_some(RUNS_DIFFER)
                .or(entry.has_partial_value().then_some(PARTLY_MEASURED));
            entry.verdict = doubt.map_or(verdict, Verdict::none);
        }
        let entry = if gpus.len() > 1 { entry.on_gpu(device) } else { entry };
        peaks.extend(own_peaks.map(|own| (entry.name.clone(), own)));
        entries.push(entry);
    }
    let seconds =
        |entry: &Entry| entry.seconds.filter(|_| entry.scope != Scope::Total).unwrap_or(0.0);
    entries.sort_by(|left, right| {
        left.scope.cmp(&right.scope).then(seconds(right).total_cmp(&seconds(left)))
    });
    if !unmergeable.is_empty() {
        notes.push(format!(
            "several processes' values of {} do not add up; -o with %p gives each process a file",
            Vec::from_iter(unmergeable).join(", ")
        ));
    }
    if lacks_records && !request.launch_values.is_empty() {
        notes.push(UNRECORDED.into());
    }
    notes.extend(request.groups.note().filter(|_| !entries.is_empty()));
    if !entries.is_empty() && entries.iter().all(|entry| entry.scope != Scope::Kernel) {
        if request.groups.has_rules() {
            notes.push("only kernels get a verdict on their limit: use --per-kernel".into());
        }
        if !request.launch_values.is_empty() {
            notes.push("only kernels have launch__ values: use --per-kernel".into());
        }
    }
    let on_gpu = |(device, it): (_, Entry)| if gpus.len() > 1 { it.on_gpu(device) } else { it };
    entries.extend(copies.into_iter().map(on_gpu));
    let mut results = Results {
        process,
        run: Some(run),
        gpus: gpus.into_values().collect(),
        notes: notes.into_iter().map(Note::Message).collect(),
        main_metrics: request.main_metrics(),
        metrics,
        entries,
    };
    results.add_caveats_with(&request.event_names(), results.with_dram_peaks(peaks));
    results
}

/// Sums the processes' entries. If any entry has counts, entries without are left out, as their
/// processes have a note.
fn add_up(request: &Request, mut shares: Vec<Entry>, unmergeable: &mut BTreeSet<String>) -> Entry {
    let has_counted = |share: &Entry| !share.values.is_empty() || !share.estimates.is_empty();
    if shares.iter().any(has_counted) {
        shares.retain(has_counted);
    }
    // A process without a value adds to the sum's uncertainty and `left_out`, if it has a bound.
    let measured = BTreeSet::from_iter(shares.iter().flat_map(|it| it.values.keys().cloned()));
    for Entry { values, estimates, .. } in &mut shares {
        for name in measured.iter().filter(|name| request.is_additive(name)) {
            if estimates.get(name).is_some_and(|it| it.left_out == 1.0 && it.uncertainty > 0.0) {
                values.entry(name.clone()).or_insert(0.0);
            }
        }
    }
    let add = |mut sum: Entry, share: Entry| {
        if share.estimates.contains_key(Estimate::SECONDS) {
            sum.estimates.entry(Estimate::SECONDS.into()).or_default();
        }
        for (name, estimate) in &mut sum.estimates {
            let more = share.estimates.get(name).map(|&more| (more, share.seconds));
            *estimate = Estimate::of_sum([(*estimate, sum.seconds)].into_iter().chain(more))
                .unwrap_or(*estimate);
        }
        sum.calls += share.calls;
        sum.seconds = sum.seconds.zip(share.seconds).map(|(left, right)| left + right);
        sum.host_seconds = sum.host_seconds.zip(share.host_seconds).map(|(own, more)| own + more);
        sum.values.retain(|name, value| {
            let is_additive = request.is_additive(name);
            unmergeable.extend((!is_additive && request.wants(name)).then(|| name.clone()));
            share.value(name).filter(|_| is_additive).map(|more| *value += more).is_some()
        });
        sum
    };
    let mut sum = shares.into_iter().reduce(add).expect("each name has an entry");
    for (name, estimate) in sum.estimates.iter_mut().filter(|it| request.is_additive(it.0)) {
        if estimate.is_partial() || (estimate.left_out > 0.0 && !sum.values.contains_key(name)) {
            sum.values.remove(name);
            *estimate = estimate.without_value(0.0);
        }
    }
    sum
}
