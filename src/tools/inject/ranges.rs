//! The program's open NVTX ranges.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::{nanoseconds_since_1970, tool};
use crate::os::thread::{self, ThreadId};

/// Kokkos' regions are in the default domain, but have a stack of their own, since they need not
/// nest with NVTX's ranges. No C string is equal to this.
pub const KOKKOS: &str = "\0";

#[derive(Clone)]
pub struct Range {
    /// `DOMAIN:MESSAGE`, or the message alone in the default domain.
    pub name: String,
    pub began: u64,
    pub opener: ThreadId,
    /// Only a range that is pushed in the default domain surely nests within its thread.
    pub nests: bool,
    /// Grows with each range, and is the id of a started one.
    pub number: u64,
}

/// An open range, and where it is.
struct Held {
    range: Range,
    /// Where the message begins in the range's name.
    message_at: usize,
    is_pushed: bool,
}

/// A range that is open around a launch.
pub struct Around<'a> {
    pub domain: &'a str,
    pub message: &'a str,
    pub is_pushed: bool,
}

impl Held {
    fn as_around(&self) -> Around<'_> {
        let (domain, message) = self.range.name.split_at(self.message_at);
        let domain = domain.strip_suffix(':').unwrap_or(domain);
        Around { domain, message, is_pushed: self.is_pushed }
    }
}

struct Open {
    /// By thread and domain.
    stacks: BTreeMap<(ThreadId, String), Vec<Held>>,
    started: BTreeMap<u64, Held>,
}

static OPEN: Mutex<Open> = Mutex::new(Open { stacks: BTreeMap::new(), started: BTreeMap::new() });

impl Open {
    fn stacks_of(&self, thread: ThreadId) -> impl Iterator<Item = &Vec<Held>> {
        let later = self.stacks.range((thread, String::new())..);
        later.take_while(move |(key, _)| key.0 == thread).map(|(_, stack)| stack)
    }
}

fn begin(domain: &str, message: &str, is_pushed: bool) -> Option<Held> {
    static LAST_NUMBER: AtomicU64 = AtomicU64::new(0);
    let name =
        if matches!(domain, "" | KOKKOS) { message.into() } else { format!("{domain}:{message}") };
    let (message_at, opener) = (name.len() - message.len(), thread::current());
    let nests = is_pushed && domain.is_empty();
    let number = LAST_NUMBER.fetch_add(1, Ordering::Relaxed) + 1;
    let range = Range { name, began: nanoseconds_since_1970(), opener, nests, number };
    tool()?.range_begins(&range);
    Some(Held { range, message_at, is_pushed })
}

/// Returns the range's nesting depth, from 0.
pub fn push(domain: &str, message: &str) -> Option<usize> {
    let held = begin(domain, message, true)?;
    let mut open = OPEN.lock();
    let stack = open.stacks.entry((held.range.opener, domain.to_owned())).or_default();
    stack.push(held);
    Some(stack.len() - 1)
}

pub fn pop(domain: &str) -> Option<usize> {
    let (tool, key) = (tool()?, (thread::current(), domain.to_owned()));
    let mut open = OPEN.lock();
    let stack = open.stacks.get_mut(&key)?;
    let (ended, depth) = (stack.pop()?, stack.len());
    if depth == 0 {
        open.stacks.remove(&key);
    }
    drop(open);
    tool.range_ends(&ended.range);
    Some(depth)
}

pub fn start(domain: &str, message: &str) -> Option<u64> {
    let held = begin(domain, message, false)?;
    let id = held.range.number;
    OPEN.lock().started.insert(id, held);
    Some(id)
}

pub fn end(id: u64) -> Option<()> {
    let tool = tool()?;
    let ended = OPEN.lock().started.remove(&id)?;
    tool.range_ends(&ended.range);
    Some(())
}

pub(super) fn open() -> Vec<Range> {
    let open = OPEN.lock();
    let all = open.stacks.values().flatten().chain(open.started.values());
    all.map(|it| it.range.clone()).collect()
}

/// The name of the newest open range of this thread's.
pub(super) fn innermost() -> Option<String> {
    let (thread, open) = (thread::current(), OPEN.lock());
    let started = open.started.values().rev().find(|it| it.range.opener == thread);
    let newest = open.stacks_of(thread).filter_map(|stack| stack.last()).chain(started);
    newest.max_by_key(|it| it.range.number).map(|it| it.range.name.clone())
}

/// Shows `look` the ranges that this thread has pushed or any has started, the oldest first.
pub(super) fn around<T>(look: impl FnOnce(&[Around]) -> T) -> T {
    let (thread, open) = (thread::current(), OPEN.lock());
    let mut around = Vec::from_iter(open.stacks_of(thread).flatten().chain(open.started.values()));
    around.sort_by_key(|it| it.range.number);
    look(&Vec::from_iter(around.into_iter().map(Held::as_around)))
}
