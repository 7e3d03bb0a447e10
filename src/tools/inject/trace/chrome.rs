//! Records as events of Chrome's trace format, one a line and each after a comma.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Write};

use crate::constants::{
    CUpti_ActivityUnifiedMemoryCounterKind as Paging, CUpti_CallbackDomain as Domain,
    CUpti_driver_api_trace_cbid as DriverCall, CUpti_runtime_api_trace_cbid as RuntimeCall,
    CUresult, cudaError,
};
use crate::nvidia::cupti::activity::{Activity, Record, Stream};
use crate::nvidia::cupti::callbacks::function_name;
use crate::nvidia::demangle::demangled;
use crate::results::Process;
use crate::tools::inject::ranges::Range;

/// Linux's process ids are below this, so each GPU of a process can pose as another process.
/// cbindgen:ignore
pub const PROCESS_IDS: u64 = 1 << 22;

/// Nanoseconds, shown as the format's microseconds.
struct Time(u64);

impl Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// `CUPTI_ACTIVITY_MEMORY_KIND_DEVICE_STATIC` after `KIND_` is `device static`.
fn in_words(constant: impl Display, after: &str) -> String {
    let name = constant.to_string();
    name.split_once(after).map_or(&*name, |(_, rest)| rest).replace('_', " ").to_lowercase()
}

pub struct Chrome {
    pub text: String,
    process: Process,
    origin: u64,
    /// Demangled names as JSON strings, by the address of the symbol.
    kernels: BTreeMap<usize, String>,
    /// Each API function's name as a JSON string, and whether it gives the GPU work.
    functions: BTreeMap<(Domain, u32), (String, bool)>,
    named_streams: BTreeSet<(usize, u32)>,
    last_id: u64,
}

impl Chrome {
    /// Writes the opening line, which only the first of several joined files keeps.
    pub fn new(process: Process, origin: u64) -> Self {
        let pid = process.pid;
        let first = format!(
            r#"{{"ph":"M","name":"process_sort_index","pid":{pid},"args":{{"sort_index":0}}}}"#
        );
        let text = format!("{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[{first}\n");
        let (kernels, functions, named_streams, last_id) = Default::default();
        let mut chrome = Self { text, process, origin, kernels, functions, named_streams, last_id };
        chrome.name("process", pid.into(), 0, &chrome.title());
        chrome
    }

    fn event(&mut self, fields: fmt::Arguments) {
        let _ = writeln!(self.text, ",{{{fields}}}");
    }

    fn at(&self, time: u64) -> Time {
        Time(time.saturating_sub(self.origin))
    }

    fn title(&self) -> String {
        let program = self.process.command.first().and_then(|path| path.rsplit('/').next());
        let rank = self.process.rank.map(|rank| format!(", rank {rank}"));
        format!("{}{}", program.unwrap_or_default(), rank.unwrap_or_default())
    }

    fn name(&mut self, what: &str, pid: u64, tid: u32, name: &str) {
        let name = quoted(name);
        self.event(format_args!(
            r#""ph":"M","name":"{what}_name","pid":{pid},"tid":{tid},"args":{{"name":{name}}}"#
        ));
    }

    fn gpu(&mut self, device: usize) -> u64 {
        let pid = (device as u64 + 1) * PROCESS_IDS + u64::from(self.process.pid);
        if self.named_streams.insert((device, u32::MAX)) {
            self.name("process", pid, 0, &format!("GPU {device} of {}", self.title()));
        }
        pid
    }

    /// Work in a stream, at the end of an arrow from the call that asked for it.
    fn work(
        &mut self,
        record: &Record,
        stream: Stream,
        category: &str,
        name: &str,
        arguments: fmt::Arguments,
    ) {
        let (pid, tid) = (self.gpu(stream.device), stream.id);
        if self.named_streams.insert((stream.device, tid)) {
            self.name("thread", pid, tid, &format!("Stream {tid}"));
        }
        let (start, duration) =
            (self.at(record.start), Time(record.end.saturating_sub(record.start)));
        let flow = self.flow(record);
        self.event(format_args!(
            r#""ph":"X","cat":"{category}","name":{name},"pid":{pid},"tid":{tid},"ts":{start},"dur":{duration},"bind_id":"{flow:#x}","flow_in":true,"args":{{{arguments}}}"#
        ));
    }

    fn flow(&self, record: &Record) -> u64 {
        u64::from(self.process.pid) << 32 | u64::from(record.correlation.0 as u32)
    }

    /// An async event, which may overlap others. An `end` of 0 makes it an instant.
    fn span(
        &mut self,
        category: &str,
        name: &str,
        (start, end): (u64, u64),
        arguments: fmt::Arguments,
    ) {
        let (pid, name) = (self.process.pid, quoted(name));
        self.last_id += 1;
        let id = u64::from(pid) << 32 | self.last_id;
        let common = format!(
            r#""cat":"{category}","name":{name},"pid":{pid},"tid":{pid},"id2":{{"local":"{id:#x}"}}"#
        );
        let (phase, start_time, end_time) =
            (if end == 0 { 'n' } else { 'b' }, self.at(start), self.at(end));
        self.event(format_args!(
            r#""ph":"{phase}",{common},"ts":{start_time},"args":{{{arguments}}}"#
        ));
        if end != 0 {
            self.event(format_args!(r#""ph":"e",{common},"ts":{end_time}"#));
        }
    }

    pub fn range(&mut self, range: &Range, end: u64) {
        if !range.nests {
            return self.span("nvtx", &range.name, (range.began, end), format_args!(""));
        }
        let (pid, tid, name) = (self.process.pid, range.opener, quoted(&range.name));
        let (start, duration) = (self.at(range.began), Time(end.saturating_sub(range.began)));
        self.event(format_args!(
            r#""ph":"X","cat":"nvtx","name":{name},"pid":{pid},"tid":{tid},"ts":{start},"dur":{duration}"#
        ));
    }

    /// A counter's value from this time on.
    pub fn counter(&mut self, device: usize, name: &str, time: u64, value: f64) {
        let (pid, name, time) = (self.gpu(device), quoted(name), self.at(time));
        self.event(format_args!(r#""ph":"C","cat":"counter","name":{name},"pid":{pid},"ts":{time},"args":{{"value":{value}}}"#));
    }

    pub fn record(&mut self, record: &Record) {
        let times = (record.start, record.end);
        match &record.activity {
            Activity::Kernel(stream, kernel) => {
                let name = self.kernels.entry(kernel.symbol.as_ptr().addr());
                let name = name.or_insert_with(|| quoted(&demangled(kernel.symbol))).clone();
                let (grid, block, registers) = (kernel.grid, kernel.block, kernel.registers);
                let shared = kernel.static_shared_bytes + kernel.dynamic_shared_bytes;
                let arguments = format_args!(
                    r#""grid":{grid:?},"block":{block:?},"registers":{registers},"shared bytes":{shared}"#
                );
                self.work(record, *stream, "kernel", &name, arguments);
            }
            Activity::Copy(stream, copy) => {
                let (from, to) =
                    (in_words(copy.source, "KIND_"), in_words(copy.destination, "KIND_"));
                let (name, bytes) = (format!(r#""memcpy {}""#, copy.direction()), copy.bytes);
                let arguments = format_args!(r#""bytes":{bytes},"from":"{from}","to":"{to}""#);
                self.work(record, *stream, "memcpy", &name, arguments);
            }
            Activity::Memset(stream, bytes) => {
                let arguments = format_args!(r#""bytes":{bytes}"#);
                self.work(record, *stream, "memset", r#""memset""#, arguments);
            }
            Activity::Call { domain, function, thread, status } => {
                self.call(record, (*domain, *function), *thread, *status)
            }
            Activity::Synchronization(kind) => {
                self.span("synchronization", &in_words(kind, "TYPE_"), times, format_args!(""));
            }
            Activity::Memory { is_allocation, kind, address, bytes } => {
                let verb = if *is_allocation { "allocate" } else { "free" };
                let name = format!("{verb} {}", in_words(kind, "KIND_"));
                let arguments = format_args!(r#""bytes":{bytes},"address":"{address:#x}""#);
                self.span("memory", &name, (record.start, 0), arguments);
            }
            Activity::Paging { kind, address, value } => {
                let size = match *kind {
                    Paging::CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_CPU_PAGE_FAULT_COUNT => {
                        String::new()
                    }
                    Paging::CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_GPU_PAGE_FAULT => {
                        format!(r#","fault groups":{value}"#)
                    }
                    _ => format!(r#","bytes":{value}"#),
                };
                let arguments = format_args!(r#""address":"{address:#x}"{size}"#);
                self.span("unified memory", &in_words(kind, "KIND_"), times, arguments);
            }
            Activity::Overhead(kind) => {
                self.span("overhead", &in_words(kind, "OVERHEAD_"), times, format_args!(""))
            }
        }
    }

    fn call(&mut self, record: &Record, function: (Domain, u32), tid: u32, status: u32) {
        let (name, gives_work) = self.functions.entry(function).or_insert_with(|| {
            let name = api_name(function);
            (quoted(&name), ["Launch", "Memcpy", "Memset"].iter().any(|part| name.contains(part)))
        });
        let (name, gives_work, pid) = (name.clone(), *gives_work, self.process.pid);
        let (start, duration) =
            (self.at(record.start), Time(record.end.saturating_sub(record.start)));
        let is_runtime = function.0 == Domain::CUPTI_CB_DOMAIN_RUNTIME_API;
        let mut rest = String::new();
        if gives_work {
            let _ = write!(rest, r#","bind_id":"{:#x}","flow_out":true"#, self.flow(record));
        }
        if status != 0 {
            let error = if is_runtime {
                cudaError(status).to_string()
            } else {
                CUresult(status).to_string()
            };
            let _ = write!(rest, r#","args":{{"error":"{error}"}}"#);
        }
        let category = if is_runtime { "runtime" } else { "driver" };
        self.event(format_args!(
            r#""ph":"X","cat":"{category}","name":{name},"pid":{pid},"tid":{tid},"ts":{start},"dur":{duration}{rest}"#
        ));
    }
}

/// The name without CUPTI's `_v` suffix. The installed CUPTI names functions newer than our table.
fn api_name((domain, id): (Domain, u32)) -> String {
    let known = if domain == Domain::CUPTI_CB_DOMAIN_RUNTIME_API {
        RuntimeCall(id).name()
    } else {
        DriverCall(id).name()
    };
    let name = known.and_then(|name| Some(name.split_once("CBID_")?.1.to_owned()));
    let name = name.or_else(|| function_name(domain, id).ok()?);
    let name = name.unwrap_or_else(|| format!("function {id}"));
    match name.rsplit_once("_v") {
        Some((stem, version)) if version.parse::<u32>().is_ok() => stem.to_owned(),
        _ => name,
    }
}
