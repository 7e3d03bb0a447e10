//! Reads result files and traces, and sorts their processes into runs.

mod runs;
mod source;
mod trace;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::take;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cuptie::command_support::{
    Entry, Estimate, Metric, Name, Process, Results, Run, Scope, Source,
};
use itertools::Itertools;

use super::merged::{Member, Merged, MergedEntry, Share, short_names};
use crate::Result;
use crate::choice::groups::guess_main_metrics;
use crate::output::folders::{STAT_PREFIX, TRACE_PREFIX};
use runs::Group;

const NAMED_BAD_FILES: usize = 20;

/// Rank, host, pid and command. In containers, these repeat from run to run.
type Identity = (Option<u32>, String, u32, Vec<String>);

/// Scope, name, and for a line its kernel.
type EntryKey = (Scope, Name, Option<String>);

/// A file that was read. A process may have one file of regions and another of kernels.
struct File<'a> {
    path: &'a Path,
    fingerprint: u64,
    scopes: BTreeSet<Scope>,
}

#[derive(Default)]
struct Reader<'a> {
    /// Gives each launch size of a trace's kernel its own entry.
    splits_sizes: bool,
    /// The processes of all runs, in the order of their first files.
    members: Vec<(Member, Vec<File<'a>>)>,
    /// Indices in `members`.
    places: BTreeMap<Identity, Vec<usize>>,
    metrics: Vec<Metric>,
    main_metrics: Vec<String>,
    /// Each metric's index, and the file that first listed it.
    metric_places: HashMap<String, (usize, &'a Path)>,
    /// The entries of all runs.
    entries: BTreeMap<EntryKey, (Option<Source>, Vec<Share>)>,
}

/// Returns the latest run first. Any bad file is an error, as totals without it would be wrong.
pub fn read(paths: &[PathBuf], splits_sizes: bool) -> Result<Vec<Merged>> {
    let mut reader = Reader { splits_sizes, ..Reader::default() };
    let mut failures: Vec<_> =
        paths.iter().filter_map(|path| Some(reader.add(path).err()?.to_string())).collect();
    match failures.len() {
        0 => Ok(reader.finish()),
        1 => Err(failures.remove(0).into()),
        count => {
            failures.truncate(NAMED_BAD_FILES);
            let more = if count > NAMED_BAD_FILES { "\n  ..." } else { "" };
            Err(format!("{count} files cannot be used:\n  {}{more}", failures.join("\n  ")).into())
        }
    }
}

/// The results of one process, as if read from a file.
pub fn of_one(results: &Results) -> Result<Merged> {
    let mut reader = Reader::default();
    reader.add_results(results.clone(), Path::new(""), false)?;
    Ok(reader.finish().remove(0))
}

pub fn is_readable(path: &Path) -> bool {
    source::open(path).is_ok_and(|(is_trace, bytes)| is_trace || Results::read(bytes, path).is_ok())
}

impl<'a> Reader<'a> {
    fn add(&mut self, path: &'a Path) -> Result<()> {
        if path.is_dir() {
            return Err(folder_given(path).into());
        }
        let unreadable = |why: &dyn Display| format!("cannot read {path:?}: {why}");
        let (is_trace, source) = source::open(path).map_err(|error| unreadable(&error))?;
        if is_trace {
            let all = trace::read(source, self.splits_sizes).map_err(|why| unreadable(&why))?;
            return all.into_iter().try_for_each(|results| self.add_results(results, path, true));
        }
        let mut results = Results::read(source, path)?;
        if self.splits_sizes {
            return Err(
                format!("{path:?} has no launch sizes; a file of `cuptie trace` has").into()
            );
        }
        results.add_caveats_of_a_file();
        if let Some(entry) = results.entries.iter().duplicates_by(|entry| key_of(entry)).next() {
            return Err(format!("{path:?} lists {} twice", entry.scope.title(&entry.name)).into());
        }
        self.add_results(results, path, false)
    }

    fn add_results(&mut self, results: Results, path: &'a Path, is_trace: bool) -> Result<()> {
        let known = self.metrics.len();
        results.metrics.iter().try_for_each(|metric| self.add_metric(metric, path))?;
        // Guessing parses the groups, so the guess is not repeated for each rank.
        let mut main = match &results.main_metrics[..] {
            [] if self.metrics.len() > known => guess_main_metrics(&results.metrics)?,
            listed => listed.to_vec(),
        };
        main.retain(|name| !self.main_metrics.contains(name));
        self.main_metrics.extend(main);
        if let Some(member) = self.add_member(&results, path)? {
            // A trace's times are all that was asked for.
            self.members[member].0.has_values |= is_trace;
            results.entries.into_iter().for_each(|each| self.add_entry(each, member));
        }
        Ok(())
    }

    fn add_metric(&mut self, metric: &Metric, path: &'a Path) -> Result<()> {
        match self.metric_places.get(&metric.name) {
            Some(&(place, _)) if self.metrics[place] == *metric => {}
            Some((_, first)) => Err(disagreement(path, first, metric))?,
            None => {
                self.metric_places.insert(metric.name.clone(), (self.metrics.len(), path));
                self.metrics.push(metric.clone());
            }
        }
        Ok(())
    }

    /// Returns the member's index, or `None` if these results were read before under any file name.
    fn add_member(&mut self, results: &Results, path: &'a Path) -> Result<Option<usize>> {
        let Process { host, pid, rank, command } = results.process.clone();
        let members = &mut self.members;
        let alike = self.places.entry((rank, host, pid, command)).or_default();
        let is_same = |place: &usize| match (&members[*place].0.run, &results.run) {
            (Some(known), Some(run)) => known.began <= run.saved && run.began <= known.saved,
            (known, run) => known == run,
        };
        let place = alike.iter().copied().find(is_same).unwrap_or(members.len());
        if place == members.len() {
            alike.push(place);
            let member = Member {
                process: results.process.clone(),
                run: results.run.clone(),
                repeats: Vec::new(),
                gpu_names: BTreeSet::new(),
                chips: BTreeSet::new(),
                notes: BTreeSet::new(),
                has_values: false,
            };
            members.push((member, Vec::new()));
        }
        let (member, files) = &mut members[place];
        member.notes.extend(results.notes.iter().cloned());
        if let Some((known, run)) = member.run.as_mut().zip(results.run.as_ref()) {
            known.include(run);
            known.activity = known.activity.or(run.activity);
            known.energy = known.energy.take().or(run.energy.clone());
        }
        let fingerprint = fingerprint(&results.entries);
        if files.iter().any(|file| file.fingerprint == fingerprint) {
            member.repeats.push(path.to_owned());
            return Ok(None);
        }
        let scopes = results.entries.iter().map(|entry| entry.scope).collect();
        if let Some(other) = files.iter().find(|each| !each.scopes.is_disjoint(&scopes)) {
            Err(format!(
                "{path:?} and {:?} hold different results of one process; give only one of them",
                other.path
            ))?;
        }
        files.push(File { path, fingerprint, scopes });
        member.gpu_names.extend(results.gpus.iter().map(|gpu| gpu.name.clone()));
        member.chips.extend(results.gpus.iter().map(|gpu| gpu.chip.clone()));
        member.has_values |= results.entries.iter().any(Entry::has_counts);
        Ok(Some(place))
    }

    fn add_entry(&mut self, mut entry: Entry, member: usize) {
        let (mut values, mut estimates) = (vec![f64::NAN; self.metrics.len()], BTreeMap::new());
        for (metric, &value) in &entry.values {
            // `Results::load` has checked that the file lists this metric.
            let place = self.metric_places[metric].0;
            values[place] = value;
            estimates.extend(entry.estimates.get(metric).map(|&estimate| (place, estimate)));
        }
        let is_shown =
            |name: &&String| entry.scope == Scope::Total || self.main_metrics.contains(name);
        let mut estimated = entry.estimates.keys().filter(is_shown);
        let lacks_value = estimated.any(|it| it != Estimate::SECONDS && entry.value(it).is_none());
        let estimate_of_time = entry.estimate_of_time();
        let (source, shares) = self.entries.entry(key_of(&entry)).or_default();
        let inner = entry.source.as_mut().map(|it| take(&mut it.inner)).unwrap_or_default();
        // Some hosts may lack the source file. The order of files must not decide the text.
        *source = source.take().into_iter().chain(entry.source).max_by(|a, b| a.text.cmp(&b.text));
        let calls = (entry.calls != 0 || !entry.values.is_empty()).then_some(entry.calls as f64);
        let Entry { seconds, host_seconds, verdict, .. } = entry;
        shares.push(Share {
            member,
            calls,
            seconds,
            estimate_of_time,
            host_seconds,
            values,
            estimates,
            lacks_value,
            verdict,
            inner,
        });
    }

    fn finish(self) -> Vec<Merged> {
        let order: Vec<_> = self.places.into_values().flatten().collect();
        let claims = order.iter().map(|&place| &self.members[place].0);
        let claims: Vec<_> = claims.map(|each| (each.process.rank, each.run.as_ref())).collect();
        let (groups, metrics) = (runs::tell_apart(&claims), Rc::from(self.metrics));

        // Each member's run and index there, so that the order of files changes no sum or tie.
        let mut homes = vec![(0, 0); order.len()];
        let mut unordered: Vec<_> = self.members.into_iter().map(|it| Some(it.0)).collect();
        let mut all = Vec::new();
        for Group { run, is_guessed, members: ordinals } in groups {
            let mut members = Vec::new();
            for place in ordinals.into_iter().map(|ordinal| order[ordinal]) {
                homes[place] = (all.len(), members.len());
                members.extend(unordered[place].take());
            }
            // The activity and the energy are those of one member.
            let run = run.map(|run| Run { activity: None, energy: None, ..run });
            let (metrics, main_metrics) = (Rc::clone(&metrics), self.main_metrics.clone());
            all.push(Merged { run, is_guessed, members, metrics, main_metrics, entries: vec![] });
        }
        for ((scope, name, _), (source, shares)) in self.entries {
            let shares = shares.into_iter().sorted_by_key(|share| homes[share.member]);
            for (run, shares) in &shares.chunk_by(|share| homes[share.member].0) {
                let shares =
                    shares.map(|it| Share { member: homes[it.member].1, ..it }).collect_vec();
                all[run].entries.push(MergedEntry {
                    scope,
                    name: name.clone(),
                    short_name: String::new(),
                    source: source.clone().map(|it| Source { inner: inner_of(&shares), ..it }),
                    shares,
                    metrics: Rc::clone(&metrics),
                });
            }
        }
        all.iter_mut().for_each(|merged| arrange(&mut merged.entries));
        all
    }
}

fn inner_of(shares: &[Share]) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::<_, u64>::new();
    for (place, &samples) in shares.iter().flat_map(|share| &share.inner) {
        let sum = sums.entry(place.clone()).or_default();
        *sum = sum.saturating_add(samples);
    }
    sums
}

fn key_of(entry: &Entry) -> EntryKey {
    (entry.scope, entry.name.clone(), entry.source.as_ref().map(|source| source.kernel.clone()))
}

/// Sorts the entries of a run, and gives them their short names.
fn arrange(entries: &mut [MergedEntry]) {
    entries.sort_by_cached_key(|entry| (entry.scope, entry.longest_first()));
    let short = short_names::of(&Vec::from_iter(entries.iter().map(|it| (it.scope, &it.name))));
    entries.iter_mut().zip(short).for_each(|(entry, short)| entry.short_name = short);
}

pub fn disagreement(path: &Path, other: &Path, Metric { name, .. }: &Metric) -> String {
    format!("{path:?} and {other:?} disagree on the unit of {name:?}, or on whether it is additive")
}

fn folder_given(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let advice = match name {
        _ if name.starts_with(STAT_PREFIX) => {
            "It can go: the results are in the file that -o named"
        }
        _ if name.starts_with(TRACE_PREFIX) => "`cuptie recover` makes a trace of it",
        _ => "Name the files in it",
    };
    format!("{path:?} is a folder. {advice}")
}

fn fingerprint(entries: &[Entry]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for Entry { scope, name, calls, seconds, values, verdict, source, .. } in entries {
        (scope, name, calls, seconds.map(f64::to_bits), verdict.limit, source).hash(&mut hasher);
        values.iter().for_each(|(metric, value)| (metric, value.to_bits()).hash(&mut hasher));
    }
    hasher.finish()
}
