//! The launches whose activity records and samples may still come, by their correlation ids.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::Account;
use super::strata::{Stratum, Sums};
use crate::nvidia::cupti::Correlation;

/// Far more launches than pass before one's record comes, unless its thread has gone quiet.
const MOST_IN_ORDER: usize = 1 << 16;

#[derive(Clone, Default)]
pub struct RecentLaunch {
    pub correlation: Correlation,
    pub stratum: Stratum,
    pub sums: Sums,
    pub accounts: Arc<[Account]>,
    /// The launch's number among those of its class.
    pub number: u64,
    /// The pass that measures the launch.
    pub pass: Option<usize>,
    pub is_serial: bool,
    /// The number of the bulk count that holds the launch.
    pub bulk: Option<u64>,
    pub has_record: bool,
    /// The kernels among its records.
    pub kernels: f64,
}

#[derive(Default)]
pub struct Recent {
    /// The id of the first launch that was seen.
    pub first: Option<Correlation>,
    in_order: VecDeque<RecentLaunch>,
    /// Where the last launch was found. The next search is usually for that or the next one.
    last_found: usize,
    /// Older launches that have had no record.
    overdue: HashMap<Correlation, RecentLaunch>,
}

impl Recent {
    pub fn push(&mut self, launch: RecentLaunch) {
        if self.in_order.len() == MOST_IN_ORDER {
            let has_room = self.overdue.len() < MOST_IN_ORDER;
            let oldest = self.in_order.pop_front().filter(|it| !it.has_record && has_room);
            self.overdue.extend(oldest.map(|it| (it.correlation, it)));
        }
        // Threads get here a little out of order.
        let is_later = |it: &&RecentLaunch| it.correlation > launch.correlation;
        let later = self.in_order.iter().rev().take_while(is_later).count();
        self.in_order.insert(self.in_order.len() - later, launch);
    }

    fn position(&self, correlation: Correlation) -> Option<usize> {
        let all = &self.in_order;
        let is_at = |&at: &usize| all.get(at).is_some_and(|it| it.correlation == correlation);
        let search = || all.partition_point(|it| it.correlation < correlation);
        (self.last_found..self.last_found + 2).find(is_at).or_else(|| Some(search()).filter(is_at))
    }

    pub fn find(&mut self, correlation: Correlation) -> Option<&mut RecentLaunch> {
        let Some(at) = self.position(correlation) else {
            return self.overdue.get_mut(&correlation);
        };
        self.last_found = at;
        self.in_order.get_mut(at)
    }

    pub fn remove(&mut self, correlation: Correlation) -> Option<RecentLaunch> {
        self.position(correlation).and_then(|at| self.in_order.remove(at))
    }

    /// Whether a launch with this id would be remembered, had it had a callback.
    pub fn spans(&self, correlation: Correlation) -> bool {
        let oldest = self.in_order.front().filter(|_| self.in_order.len() == MOST_IN_ORDER);
        let oldest = oldest.map(|launch| launch.correlation).or(self.first);
        oldest.is_none_or(|oldest| correlation > oldest)
    }
}
