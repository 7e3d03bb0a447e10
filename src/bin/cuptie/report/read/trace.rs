//! Adds up the GPU work in a trace of cuptie or of torch.profiler, one event at a time.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fmt;
use std::io::{BufReader, Read};

use cuptie::command_support::{
    Entry, GpuLabel, Kind, Launch, Metric, Name, Note, PROCESS_IDS, Process, Results, Run, Scope,
    Time, demangled,
};
use itertools::Itertools;
use serde::Deserialize;
use serde::de::{Deserializer, Error, SeqAccess, Visitor};
use serde_json::Value;

use crate::Result;

const BYTES: &str = "bytes";
const BANDWIDTH: &str = "bandwidth";
const ON_NO_GPU: &str = "GPU work is on no GPU's track";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Trace {
    trace_events: Sums,
    /// Only cuptie's traces have this.
    other_data: Option<OtherData>,
    /// Only those of torch.profiler have these.
    schema_version: Option<u32>,
    #[serde(default)]
    device_properties: Vec<Device>,
    distributed_info: Option<Distributed>,
    #[serde(default, rename = "host_name")]
    host_name: String,
    /// Of the events' times. Older traces count from 1970.
    #[serde(default)]
    base_time_nanoseconds: u64,
}

#[derive(Deserialize)]
struct Device {
    id: usize,
    name: String,
}

#[derive(Default, Deserialize)]
struct Distributed {
    rank: Option<u32>,
    world_size: Option<u32>,
}

#[derive(Default, Deserialize)]
struct OtherData {
    notes: Vec<Note>,
    /// `None` in traces of the first release.
    run: Option<Run>,
    process: Option<Process>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(default)]
    cat: String,
    #[serde(default)]
    name: String,
    /// torch.profiler has texts too.
    #[serde(default)]
    pid: Value,
    /// Both in microseconds.
    ts: Option<f64>,
    dur: Option<f64>,
    #[serde(default)]
    args: Arguments,
}

/// Events other than GPU work have these keys with values of other types.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    name: Value,
    device: Value,
    bytes: Value,
    grid: Value,
    block: Value,
}

/// What a track's number means is known only at the end of the file.
#[derive(Default)]
struct Sums {
    /// By track, scope and name. Kernels' names have their launch sizes.
    work: BTreeMap<(u64, Scope, Name), Sum>,
    titles: BTreeMap<u64, String>,
    /// The track of torch.profiler's events on the CPU.
    host_track: Option<u64>,
    /// The first and the last event's time.
    span: Option<[f64; 2]>,
}

#[derive(Default)]
struct Work {
    /// A trace does not have the program's arguments.
    program: String,
    rank: Option<u32>,
    /// By GPU, scope and name. Kernels' names have their launch sizes.
    sums: BTreeMap<(usize, Scope, Name), Sum>,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    calls: u64,
    nanoseconds: f64,
    /// NaN if an event does not say.
    bytes: f64,
}

/// Each process's results. There is always one process, so that an empty trace's notes are shown.
pub fn read(source: impl Read, splits_sizes: bool) -> Result<Vec<Results>, String> {
    const FOREIGN: &str = "it is damaged, or not a trace that cuptie or torch.profiler wrote";
    let trace = serde_json::from_reader(BufReader::with_capacity(1 << 16, source));
    let trace: Trace = trace.map_err(|error| match error.classify() {
        serde_json::error::Category::Io => std::io::Error::from(error).to_string(),
        serde_json::error::Category::Eof => format!("the trace is cut short: {error}"),
        _ => format!("{FOREIGN}: {error}"),
    })?;
    let (mut processes, OtherData { mut notes, run, process }) = match trace.other_data {
        Some(other_data) => (trace.trace_events.of_cuptie()?, other_data),
        None if trace.schema_version.is_some() || trace.distributed_info.is_some() => {
            let Distributed { rank, world_size: ranks } =
                trace.distributed_info.unwrap_or_default();
            let base = (trace.base_time_nanoseconds / 1000) as f64;
            let run = trace.trace_events.span.and_then(|span| {
                let [began, saved] = span.map(|it| Time::from_microseconds((base + it) as u64));
                let launch = Launch { ranks, ..Launch::default() };
                Some(Run { origin: None, saved: saved?, ..Run::since(began?, launch) })
            });
            (trace.trace_events.of_torch(rank), OtherData { run, ..OtherData::default() })
        }
        None => return Err(FOREIGN.into()),
    };
    // The work of a run that had not ended may still be in its pieces.
    let has_ended = run.as_ref().is_none_or(|run| run.has_ended);
    if has_ended && processes.values().all(|work| work.sums.is_empty()) {
        notes.push(Note::Message("no kernel, copy or memset was traced".into()));
    }
    if processes.is_empty() {
        let (pid, rank, command) =
            process.map(|it| (it.pid, it.rank, it.command)).unwrap_or_default();
        let program = command.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        processes.insert(pid, Work { program: program.into(), rank, ..Work::default() });
    }
    let gpus_of = |work: &Work| {
        let is_used = |gpu: &&Device| work.sums.keys().any(|key| key.0 == gpu.id);
        let label =
            |gpu: &Device| GpuLabel { device: gpu.id, name: gpu.name.clone(), chip: String::new() };
        trace.device_properties.iter().filter(is_used).map(label).collect()
    };
    let metric = |name: &str, unit: &str, additive| Metric {
        name: name.into(),
        unit: unit.into(),
        additive,
    };
    let results = |(pid, work): (u32, Work)| Results {
        process: Process {
            host: trace.host_name.clone(),
            pid,
            rank: work.rank,
            command: vec![work.program.clone()],
        },
        run: run.clone(),
        gpus: gpus_of(&work),
        notes: notes.clone(),
        metrics: vec![metric(BYTES, "byte", true), metric(BANDWIDTH, "GB/s", false)],
        main_metrics: vec![BYTES.into(), BANDWIDTH.into()],
        entries: work.entries(splits_sizes),
    };
    Ok(processes.into_iter().map(results).collect())
}

impl<'de> Deserialize<'de> for Sums {
    fn deserialize<D: Deserializer<'de>>(events: D) -> Result<Self, D::Error> {
        events.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Sums {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut events: A) -> Result<Self, A::Error> {
        while let Some(event) = events.next_element()? {
            self.add(event).map_err(A::Error::custom)?;
        }
        Ok(self)
    }
}

impl Sums {
    fn add(&mut self, Event { cat, name, pid, ts, dur, args }: Event) -> Result<(), &'static str> {
        let track = pid.as_u64();
        if let Some((began, time)) = ts.zip(dur) {
            let [first, last] = self.span.unwrap_or([began; 2]);
            self.span = Some([first.min(began), last.max(began + time)]);
        }
        // Before PyTorch 1.13, categories had capitals.
        let (scope, name) = match cat.as_str() {
            "kernel" | "Kernel" => (Scope::Kernel, name),
            "memcpy" | "gpu_memcpy" | "Memcpy" => {
                (Scope::Copy, name.split_once(' ').map_or(&*name, |words| words.1).to_owned())
            }
            "memset" | "gpu_memset" | "Memset" => (Scope::Memset, String::new()),
            "cpu_op" | "cuda_runtime" | "cuda_driver" | "Operator" | "Runtime" => {
                self.host_track = self.host_track.or(track);
                return Ok(());
            }
            "" if name == "process_name" => {
                self.titles.extend(track.zip(args.name.as_str().map(String::from)));
                return Ok(());
            }
            _ => return Ok(()),
        };
        let track = args.device.as_u64().or(track).ok_or(ON_NO_GPU)?;
        let microseconds = dur.filter(|&time| time >= 0.0).ok_or("GPU work has no duration")?;
        let [grid, block] = [args.grid, args.block].map(|it| serde_json::from_value(it).ok());
        let size = grid.zip(block).map(|(grid, block)| Kind::OfSize(grid, block));
        let key = (track, scope, Name::new(name, size.unwrap_or_default()));
        let bytes = args.bytes.as_u64().map_or(f64::NAN, |bytes| bytes as f64);
        let nanoseconds = (microseconds * 1e3).round();
        self.work.entry(key).or_default().add(Sum { calls: 1, nanoseconds, bytes });
        Ok(())
    }

    /// By process id. A track's number holds both the process and the GPU.
    fn of_cuptie(self) -> Result<BTreeMap<u32, Work>, &'static str> {
        let mut processes = BTreeMap::<_, Work>::new();
        for (&pid, title) in self.titles.range(..PROCESS_IDS) {
            processes.entry(pid as u32).or_default().read_title(title);
        }
        for ((track, scope, name), sum) in self.work {
            let device = (track / PROCESS_IDS).checked_sub(1).ok_or(ON_NO_GPU)? as usize;
            let work = processes.entry((track % PROCESS_IDS) as u32).or_default();
            work.sums.insert((device, scope, name), sum);
        }
        Ok(processes)
    }

    /// The file has one process, and a track for each GPU.
    fn of_torch(mut self, rank: Option<u32>) -> BTreeMap<u32, Work> {
        let pid = self.host_track.unwrap_or_default();
        let program = self.titles.remove(&pid).unwrap_or_else(|| "PyTorch".into());
        let on_gpu = |((track, scope, name), sum)| ((track as usize, scope, name), sum);
        let sums = self.work.into_iter().map(on_gpu).collect();
        BTreeMap::from([(pid as u32, Work { program, rank, sums })])
    }
}

impl Work {
    /// A process's track has a title such as `solver, rank 3`.
    fn read_title(&mut self, title: &str) {
        let ranked = title.rsplit_once(", rank ");
        let ranked = ranked.and_then(|(program, rank)| Some((program, Some(rank.parse().ok()?))));
        let (program, rank) = ranked.unwrap_or((title, None));
        (self.program, self.rank) = (program.to_owned(), rank);
    }

    fn entries(self, splits_sizes: bool) -> Vec<Entry> {
        let has_several_gpus = !self.sums.keys().map(|key| key.0).all_equal();
        let mut named = BTreeMap::<_, Sum>::new();
        for ((device, scope, name), sum) in self.sums {
            let kind = if splits_sizes { name.kind } else { Kind::Whole };
            // torch.profiler leaves the longest names mangled.
            let subject = CString::new(&*name.subject).map_or(name.subject, |it| demangled(&it));
            let name = Name { gpu: has_several_gpus.then_some(device), ..Name::new(subject, kind) };
            named.entry((scope, name)).or_default().add(sum);
        }
        named.into_iter().map(|((scope, name), sum)| sum.entry(scope, name)).collect()
    }
}

impl Sum {
    fn add(&mut self, more: Self) {
        self.calls += more.calls;
        self.nanoseconds += more.nanoseconds;
        self.bytes += more.bytes;
    }

    fn entry(self, scope: Scope, name: Name) -> Entry {
        let figures = [(BYTES, self.bytes), (BANDWIDTH, self.bytes / self.nanoseconds)];
        let values =
            figures.into_iter().filter(|each| scope != Scope::Kernel && each.1.is_finite());
        let values = values.map(|(metric, value)| (metric.to_owned(), value)).collect();
        Entry::new(scope, name, self.calls, Some(self.nanoseconds / 1e9), values)
    }
}
