//! Counts the calls of NVTX ranges one by one. Calls of one name that overlap, in threads or by
//! recursion, are a single period to the counters.

use std::collections::BTreeMap;

use super::open_ranges::MOST_TIMED_NAMES;
use crate::os::thread::{self, ThreadId};
use crate::results::Scope;
use crate::tools::inject::job::Share;
use crate::tools::inject::ranges::Range;

#[derive(Default)]
pub struct RangeCalls {
    /// By thread and number, the names of the open ranges in which their thread has launched nothing.
    without_work: BTreeMap<(ThreadId, u64), String>,
    /// By GPU and name.
    with_work: BTreeMap<(usize, String), u64>,
}

impl RangeCalls {
    pub fn begin(&mut self, range: &Range) {
        self.without_work.insert((range.opener, range.number), range.name.clone());
    }

    pub fn end(&mut self, range: &Range) {
        self.without_work.remove(&(range.opener, range.number));
    }

    /// Whether the caller's launch is its first in some range.
    pub fn awaits_launch(&self) -> bool {
        !self.without_work.is_empty() && self.next_of(thread::current()).is_some()
    }

    fn next_of(&self, thread: ThreadId) -> Option<(ThreadId, u64)> {
        self.without_work.range((thread, 0)..=(thread, u64::MAX)).next().map(|it| *it.0)
    }

    /// Counts the caller's ranges that await a launch.
    pub fn launch(&mut self, device: usize) {
        let thread = thread::current();
        while let Some(name) = self.next_of(thread).and_then(|it| self.without_work.remove(&it)) {
            let key = (device, name);
            if self.with_work.len() < MOST_TIMED_NAMES || self.with_work.contains_key(&key) {
                *self.with_work.entry(key).or_default() += 1;
            }
        }
    }

    /// An entry has its periods as calls, which also cover those with only other threads' work.
    pub fn complete(&self, share: &mut Share) {
        let whole = share.entries.iter_mut().filter(|it| !it.leaves_out_calls);
        for entry in whole.map(|it| &mut it.entry).filter(|it| it.scope == Scope::Region) {
            let own = self.with_work.get(&(share.gpu.device, entry.name.subject.clone()));
            entry.calls = entry.calls.max(own.copied().unwrap_or(0));
        }
    }
}
