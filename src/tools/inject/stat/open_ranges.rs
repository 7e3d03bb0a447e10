//! The open NVTX ranges, and which of them each GPU is already counting.

use std::collections::BTreeMap;

use super::gpu_entries::Calls;
use crate::nvidia::cuda::Context;
use crate::results::{Name, Scope};
use crate::tools::inject::job::Share;

/// Several times as many as get an entry.
pub(super) const MOST_TIMED_NAMES: usize = 1 << 15;

struct Call {
    number: u64,
    depth: u64,
    /// By the host's clock.
    began: f64,
}

/// Of a name's calls that had GPU work.
#[derive(Clone, Copy, Default)]
struct HostTime {
    seconds: f64,
    was_outermost: bool,
}

#[derive(Default)]
pub struct OpenRanges {
    by_name: BTreeMap<String, Call>,
    ended: BTreeMap<Name, HostTime>,
    by_call: BTreeMap<u64, String>,
    last_call: u64,
    gpus: BTreeMap<usize, GpuState>,
}

#[derive(Default)]
struct GpuState {
    /// The newest call that this GPU was told of.
    last_call: u64,
    /// False once the GPU has closed a call that is still open, or kept one that has ended.
    is_in_step: bool,
    /// The address of the context in which the GPU has opened all calls so far.
    ready: Option<usize>,
}

impl OpenRanges {
    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// Whether a launch in the context at this address has nothing to open or close.
    pub fn is_ready(&self, context: usize) -> bool {
        let is_ready =
            |(&device, gpu): (_, &GpuState)| gpu.ready == Some(context) && !self.has_update(device);
        self.last_call == 0 || self.gpus.iter().any(is_ready)
    }

    /// Call once the context has opened the calls of its last update.
    pub fn mark_ready(&mut self, context: Context) {
        self.gpus.entry(context.device).or_default().ready = Some(context.address);
    }

    /// Returns false if the context is ready. Otherwise launches in its GPU's other contexts must
    /// wait from now on, as the counters may leave them.
    pub fn begin_update(&mut self, context: Context) -> bool {
        let is_due = !self.is_ready(context.address);
        if is_due {
            self.gpus.entry(context.device).or_default().ready = None;
        }
        is_due
    }

    pub fn forget(&mut self, context: usize) {
        for gpu in self.gpus.values_mut() {
            gpu.ready.take_if(|ready| *ready == context);
        }
    }

    /// `now` is by the host's clock, here and below.
    pub fn begin(&mut self, name: &str, now: f64) {
        let call = self.by_name.entry(name.to_owned()).or_insert_with(|| {
            self.last_call += 1;
            self.by_call.insert(self.last_call, name.to_owned());
            Call { number: self.last_call, depth: 0, began: now }
        });
        call.depth += 1;
    }

    /// At the outermost end, returns the call and the GPUs that may be counting it.
    pub fn end(&mut self, name: &str, now: f64) -> Option<(u64, Vec<usize>)> {
        let call = self.by_name.get_mut(name)?;
        call.depth -= 1;
        let call = (call.depth == 0).then_some(call.number)?;
        let key = Name::from(name);
        if let Some(time) = self.host_time(&key, now)
            && (self.ended.len() < MOST_TIMED_NAMES || self.ended.contains_key(&key))
        {
            self.ended.insert(key, time);
        }
        self.by_name.remove(name);
        self.by_call.remove(&call);
        Some((call, self.told_of(call).collect()))
    }

    fn told_of(&self, call: u64) -> impl Iterator<Item = usize> {
        self.gpus.iter().filter(move |(_, gpu)| gpu.last_call >= call).map(|(&device, _)| device)
    }

    /// With the name's open call, if that has had GPU work.
    fn host_time(&self, name: &Name, now: f64) -> Option<HostTime> {
        let ended = self.ended.get(name).copied();
        let open = self.by_name.get(&name.subject);
        let Some(call) = open.filter(|call| self.told_of(call.number).next().is_some()) else {
            return ended;
        };
        let HostTime { seconds, was_outermost } = ended.unwrap_or_default();
        let is_oldest = self.by_call.keys().next() == Some(&call.number);
        Some(HostTime {
            seconds: seconds + now - call.began,
            was_outermost: was_outermost || is_oldest,
        })
    }

    pub fn add_host_times(&self, share: &mut Share, now: f64) {
        for counted in share.entries.iter_mut().filter(|it| it.entry.scope == Scope::Region) {
            let time = self.host_time(&counted.entry.name, now);
            counted.entry.host_seconds = time.map(|time| time.seconds);
            counted.is_nested = time.is_some_and(|time| !time.was_outermost);
        }
    }

    pub fn has_update(&self, device: usize) -> bool {
        let gpu = self.gpus.get(&device).filter(|gpu| gpu.is_in_step);
        gpu.is_none_or(|gpu| gpu.last_call < self.last_call)
    }

    /// Returns the calls to open, and whether they are all open calls. Usually they are only the
    /// new ones, so that the cost does not grow with the open ranges.
    pub fn take_update(&mut self, device: usize, wants_all: bool) -> (Calls, bool) {
        let now = GpuState { last_call: self.last_call, is_in_step: true, ready: None };
        let before = self.gpus.insert(device, now).unwrap_or_default();
        let has_all = wants_all || !before.is_in_step;
        let new = self.by_call.range(if has_all { 0 } else { before.last_call + 1 }..);
        (new.map(|(&call, name)| (name.as_str().into(), call)).collect(), has_all)
    }

    /// Makes the GPU's next update list all open calls.
    pub fn resend_all(&mut self, device: usize) {
        self.gpus.entry(device).or_default().is_in_step = false;
    }
}
