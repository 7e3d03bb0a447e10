//! Decides which launches to measure, and in which pass, within a budget of time.
//!
//! The counters go through the passes in order, and a round of them takes as long as 20 to 40
//! samples. So the counters stay in a pass while launches want it, and then return to the bulk count.

use super::need::{Need, Unexplained, Urgency};
use super::passes::BULK;

/// About how many times slower `sass` counters make a kernel. On an H100 it was 17 to 76.
pub(crate) const PATCHED_SLOWDOWN: f64 = 48.0;
/// A class's launches in the bulk pass, before any other. The first finds the caches cold, and is
/// traced concurrently, which spoils some counts.
const OPENING_SAMPLES: u32 = 2;
/// The share of the GPU time for which a change of pass is always made.
const WORTH_A_CHANGE: f64 = 0.01;
/// Up to this many classes, even the negligible ones get their first samples.
const FEW_CLASSES: usize = 64;
const QUICK_SECONDS: f64 = 0.25;
/// A launch of this many seconds may be rare and still matter. In a wait, it counts as one more.
const LONG_SECONDS: f64 = 1e-3;

/// The seconds that measuring has cost the process.
#[derive(Default)]
pub struct Budget {
    pub spent: f64,
    /// Of the run so far.
    pub elapsed: f64,
    /// Of all GPUs.
    pub passes: usize,
}

impl Budget {
    pub fn allows(&self, urgency: Urgency, seconds: f64) -> bool {
        let allowance = 2.0 + 0.15 * self.passes as f64;
        let (of_allowance, of_run) = match urgency {
            Urgency::First => (2.0, 0.1),
            Urgency::Major => (1.0, 0.1),
            Urgency::Minor => (0.15, 0.015),
            Urgency::Routine => (0.08, 0.01),
        };
        self.spent + seconds <= of_allowance * allowance + of_run * self.elapsed
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Measure(usize),
    /// In the bulk count.
    Count,
    /// The counters stay as they are.
    Skip,
}

/// A launch that could be measured.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub class: usize,
    /// The longest of its class's recent times.
    pub seconds: f64,
    pub may_be_measured: bool,
    /// Whether other passes than the bulk one may measure the launch, and whether `sass` ones may.
    pub may_leave_bulk: bool,
    pub may_be_patched: bool,
}

/// What one class wants of all passes.
#[derive(Default)]
struct Demand {
    launches: u64,
    /// The launch from which the bulk pass takes another sample, in case the work has changed.
    next_look: u64,
    /// The number of the class's last launch among all launches, and the last and longest gaps.
    last: u64,
    gap: u64,
    longest_gap: u64,
    /// Of the GPU time.
    share: f64,
    is_notable: bool,
    /// By pass.
    needs: Vec<Need>,
    /// The passes that the class's next launch will want.
    wanted: Vec<usize>,
}

#[derive(Default)]
pub struct Schedule {
    /// The pass that the counters are in.
    pub current: usize,
    /// Samples that may show unexplained work are still in the counters.
    pub awaits_news: bool,
    demands: Vec<Demand>,
    /// The launches of all classes, now and when the last new class came.
    launches: u64,
    at_last_new_class: u64,
    /// The launches since the last sample, with long ones counted as several.
    idle: f64,
}

impl Schedule {
    /// `needs` are by pass.
    pub fn add_class(&mut self, mut needs: Vec<Need>) {
        needs[BULK].ask(OPENING_SAMPLES, Urgency::First);
        let new = Demand { needs, share: 1.0, is_notable: true, ..Demand::default() };
        self.demands.push(Demand { last: self.launches, ..new });
        self.at_last_new_class = self.launches;
    }

    pub fn launches(&self, class: usize) -> u64 {
        self.demands[class].launches
    }

    /// How many launches the counters wait for one that wants them: two steps of a loop.
    fn patience(&self) -> u64 {
        2 * self.demands.len() as u64 + 8
    }

    /// The most launches from one of this launch's class to the next, up to this one.
    fn longest_gap(&self, launch: Candidate) -> u64 {
        let Demand { last, longest_gap, .. } = self.demands[launch.class];
        longest_gap.max(self.launches + 1 - last)
    }

    /// Whether samples are worth a round to collect them. A change of pass collects them anyway.
    pub fn has_news(&self) -> bool {
        let is_calm = self.launches - self.at_last_new_class >= 8 * self.demands.len() as u64;
        self.awaits_news && self.current == BULK && is_calm
    }

    /// How much a sample of the launch in this pass matters, if the budget allows it.
    fn weigh(&self, launch: Candidate, pass: usize, budget: &Budget) -> Option<Urgency> {
        let (demand, need) = (&self.demands[launch.class], &self.demands[launch.class].needs[pass]);
        if need.wanted == 0 {
            return None;
        }
        let slowdown = f64::from(need.patches_kernels) * PATCHED_SLOWDOWN * launch.seconds;
        // One round gives all its samples to a kernel that keeps coming at short intervals.
        let is_frequent = self.longest_gap(launch) < demand.launches;
        let is_change = pass != self.current && pass != BULK;
        let starts_round = is_change && (self.current == BULK || pass < self.current);
        let is_small = (!demand.is_notable && self.demands.len() > FEW_CLASSES)
            || (starts_round && demand.share < WORTH_A_CHANGE && !is_frequent);
        let urgency = match need.urgency {
            Urgency::First if is_small => Urgency::Minor,
            Urgency::First if slowdown >= QUICK_SECONDS => Urgency::Major,
            // A change of pass is too dear for a sample that only confirms.
            Urgency::Minor if is_change => Urgency::Routine,
            urgency => urgency,
        };
        let may_leave_bulk = launch.may_leave_bulk && demand.launches >= OPENING_SAMPLES.into();
        let is_possible = launch.may_be_measured
            && (pass == BULK || may_leave_bulk)
            && (!need.patches_kernels || launch.may_be_patched);
        (is_possible && budget.allows(urgency, slowdown)).then_some(urgency)
    }

    /// The passes that the launch wants most, from the current one on. A kernel may have few
    /// launches, so what no sample explains comes first.
    fn wanted(&self, launch: Candidate, budget: &Budget) -> Vec<usize> {
        let needs = &self.demands[launch.class].needs;
        let is_wanted = |&pass: &usize| self.weigh(launch, pass, budget).is_some();
        let mut wanted =
            Vec::from_iter((self.current..needs.len()).chain(0..self.current).filter(is_wanted));
        let rank = |&pass: &usize| needs[pass].urgency.max(Urgency::Minor);
        let most = wanted.iter().map(rank).max();
        wanted.retain(|pass| Some(rank(pass)) == most);
        wanted
    }

    /// Whether the counters had better stay than go on to that pass, for other launches' sake.
    fn stays(&self, launch: Candidate, next: usize) -> bool {
        let end = if next > self.current { next } else { usize::MAX };
        let passed = if self.current == BULK { 0..1 } else { self.current..end };
        let is_awaited = |(class, it): (usize, &Demand)| {
            let since = self.launches - it.last;
            let is_due = since <= 2 * it.longest_gap && since + self.patience() >= it.gap;
            is_due && class != launch.class && it.wanted.iter().any(|pass| passed.contains(pass))
        };
        self.idle + weight(launch) < self.patience() as f64
            && self.demands.iter().enumerate().any(is_awaited)
    }

    pub fn choose(&self, launch: Candidate, budget: &Budget) -> Step {
        let Demand { needs, launches, .. } = &self.demands[launch.class];
        match self.wanted(launch, budget).first().copied() {
            Some(pass) if pass == self.current || needs[BULK].taken == 0 => Step::Measure(pass),
            Some(pass) if !self.stays(launch, pass) => Step::Measure(pass),
            // A graph's first launch cannot be measured, and may be its only one.
            None if *launches == 0 && launch.may_leave_bulk => Step::Count,
            wanted if self.current != BULK && (wanted.is_some() || self.stays(launch, BULK)) => {
                Step::Skip
            }
            _ => Step::Count,
        }
    }

    /// Call for each launch, with what was done.
    pub fn note(&mut self, launch: Candidate, step: Step, budget: &Budget) {
        self.idle += weight(launch);
        if let Step::Measure(pass) = step {
            self.awaits_news |= self.weigh(launch, pass, budget) >= Some(Urgency::Major);
            (self.current, self.idle) = (pass, 0.0);
            let Demand { needs, launches, next_look, .. } = &mut self.demands[launch.class];
            needs[pass].note_sample();
            if pass == BULK {
                *next_look = ((*launches + 1) * 3 / 2).max(*launches + 17);
            }
        } else if step == Step::Count {
            self.current = BULK;
        }
        let (longest_gap, demand) = (self.longest_gap(launch), &mut self.demands[launch.class]);
        (demand.launches, self.launches) = (demand.launches + 1, self.launches + 1);
        demand.gap = self.launches - std::mem::replace(&mut demand.last, self.launches);
        demand.longest_gap = longest_gap;
        if demand.launches == demand.next_look && demand.is_notable {
            demand.needs[BULK].ask(1, Urgency::Minor);
        }
        if demand.launches > 1 {
            self.demands[launch.class].wanted = self.wanted(launch, budget);
        }
    }

    pub fn note_collection(&mut self) {
        self.awaits_news = false;
        self.demands.iter_mut().flat_map(|it| &mut it.needs).for_each(|it| it.is_owed = false);
    }

    /// Has each notable class measured once more: in the bulk pass, whose samples show what else is
    /// needed, or as a routine in all passes.
    pub fn refresh(&mut self, urgency: Urgency) {
        let passes = if urgency == Urgency::Routine { usize::MAX } else { 1 };
        let notable = self.demands.iter_mut().filter(|demand| demand.is_notable);
        let needs = notable.flat_map(|demand| demand.needs.iter_mut().take(passes));
        needs.filter(|need| need.taken > 0).for_each(|need| need.ask(1, urgency));
    }

    /// Takes in a class's share of the time, whether that is notable, and what each pass lacks.
    pub fn review(&mut self, class: usize, standing: (f64, bool), found: Vec<Unexplained>) {
        let demand = &mut self.demands[class];
        (demand.share, demand.is_notable) = standing;
        for (pass, (need, found)) in demand.needs.iter_mut().zip(found).enumerate() {
            need.search(found, demand.launches);
            need.confirm(OPENING_SAMPLES + u32::from(pass == BULK));
        }
    }
}

fn weight(launch: Candidate) -> f64 {
    1.0 + launch.seconds / LONG_SECONDS
}
