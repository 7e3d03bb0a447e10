//! A session's tallies, sorted by phase. Thousands of regions or kernels may be paused, and a start
//! or a stop must not have to visit them.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use slotmap::SlotMap;

use super::{Phase, Request, Tally};

slotmap::new_key_type! { pub struct Key; }

#[derive(Default)]
pub struct Tallies {
    all: SlotMap<Key, Tally>,
    active: BTreeSet<Key>,
    /// One request for each choice of metrics and options, and how many paused tallies have it.
    paused: Vec<(Arc<Request>, usize)>,
}

impl Tallies {
    /// The new tally is joining.
    pub fn insert(&mut self, request: &Request) -> Key {
        let key = self.all.insert(Tally::new(request));
        self.active.insert(key);
        key
    }

    pub fn remove(&mut self, key: Key) {
        self.set_phase(key, Phase::Stopped);
        self.all.remove(key);
    }

    pub fn set_phase(&mut self, key: Key, phase: Phase) {
        let tally = &mut self.all[key];
        let was_paused = tally.is_paused();
        tally.phase = phase;
        let _ = if tally.is_active() { self.active.insert(key) } else { self.active.remove(&key) };
        if was_paused == tally.is_paused() {
            return;
        }
        let own = &tally.request;
        let is_alike = |it: &Request| it.options == own.options && it.metrics == own.metrics;
        match self.paused.iter_mut().find(|(request, _)| is_alike(request)) {
            Some((_, count)) if was_paused => *count -= 1,
            Some((_, count)) => *count += 1,
            None => self.paused.push((own.clone(), 1)),
        }
        self.paused.retain(|&(_, count)| count > 0);
    }

    pub fn get_mut(&mut self, key: Key) -> Option<&mut Tally> {
        self.all.get_mut(key)
    }

    pub fn all(&self) -> impl Iterator<Item = (Key, &Tally)> {
        self.all.iter()
    }

    /// Those that are joining or running.
    pub fn active(&self) -> impl Iterator<Item = (Key, &Tally)> {
        self.active.iter().map(|&key| (key, &self.all[key]))
    }

    /// Only the metrics and the options of these stand for all paused tallies.
    pub fn paused_requests(&self) -> impl Iterator<Item = &Request> {
        self.paused.iter().map(|(request, _)| &**request)
    }
}

impl Index<Key> for Tallies {
    type Output = Tally;

    fn index(&self, key: Key) -> &Tally {
        &self.all[key]
    }
}

impl IndexMut<Key> for Tallies {
    fn index_mut(&mut self, key: Key) -> &mut Tally {
        &mut self.all[key]
    }
}
