//! Decides which launches to measure, and in which pass, within a budget of time.
//!
//! The counters go through the passes in order, and a round of them takes as long as 20 to 40
//! samples. So the counters stay in a pass while launches want it, and then return to the bulk count.

use super::passes::{BULK, Passes};

/// About how many times slower `sass` counters make a kernel. On an H100 it was 17 to 76.
pub(crate) const PATCHED_SLOWDOWN: f64 = 48.0;
/// The samples that show whether like launches vary: in the bulk pass, and in any other.
const SAMPLES: (u32, u32) = (3, 2);
/// The share of the GPU time for which a change of pass is always made.
const WORTH_A_CHANGE: f64 = 0.01;
/// Up to this many classes, even the negligible ones get their first samples.
const FEW_CLASSES: usize = 64;
const QUICK_SECONDS: f64 = 0.25;
/// A launch of this many seconds may be rare and still matter. In a wait, it counts as one more.
const LONG_SECONDS: f64 = 1e-3;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Urgency {
    /// To see whether anything has changed.
    #[default]
    Routine,
    /// To confirm a sample, or for a small kernel.
    Minor,
    /// For work that no sample explains.
    Major,
    /// For a notable kernel's first sample in a pass, if that is quick.
    First,
}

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

/// What one class wants of one pass.
#[derive(Clone, Default)]
struct Need {
    taken: u32,
    /// The first sample is still in the counters, so that nothing can be explained yet.
    is_owed: bool,
    /// Samples are wanted until this many are taken.
    target: u32,
    urgency: Urgency,
    /// The launches that are still to be measured in search of an unexplained kind.
    search: u32,
    search_urgency: Urgency,
    /// After searches in vain, the next waits for this many of the class's launches.
    not_before: u64,
    failed_searches: u32,
}

impl Need {
    /// The lower, the sooner.
    fn rank(&self, pass: usize, passes: &Passes) -> u8 {
        match pass {
            BULK if self.taken < passes.opening_samples || self.search > 0 => 0,
            _ if self.taken == 0 => 1,
            // A first launch is traced concurrently, which spoils its counts of some pipes.
            BULK if self.taken == 1 => 2,
            _ if self.search > 0 => 3,
            _ => 4,
        }
    }
}

/// What one class wants of all passes.
#[derive(Default)]
struct Demand {
    launches: u64,
    /// The launch from which the bulk pass takes another sample, in case the work has changed.
    next_look: Option<u64>,
    /// The number of the class's last launch among all launches, and the last and longest gaps.
    last: u64,
    gap: u64,
    longest_gap: u64,
    share: f64,
    is_notable: bool,
    /// By pass.
    needs: Vec<Need>,
    /// The passes that the class's next launch will want.
    wanted: Vec<usize>,
}

/// What a review has found of one class.
pub struct Finding {
    /// Of the GPU time.
    pub share: f64,
    pub is_notable: bool,
    /// By pass: every how many launches one comes that no sample explains, and how much
    /// that matters.
    pub unexplained: Vec<Option<(f64, Urgency)>>,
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
    /// `first_passes` says which passes get a sample before anything is known.
    pub fn add_class(&mut self, first_passes: impl Iterator<Item = bool>) {
        let need = |is_first: bool| Need { target: is_first.into(), ..Need::default() };
        let mut needs = Vec::from_iter(first_passes.map(need));
        needs[BULK].target = 2;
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

    /// The launches since the last new class, for each class.
    fn calm(&self) -> f64 {
        (self.launches - self.at_last_new_class) as f64 / self.demands.len() as f64
    }

    /// Whether samples are worth a round to collect them. A change of pass collects them anyway.
    pub fn has_news(&self) -> bool {
        self.awaits_news && self.current == BULK && self.calm() >= 8.0
    }

    /// How much a sample of the launch in this pass matters, and by how long it slows the launch.
    fn weigh(&self, launch: Candidate, pass: usize, passes: &Passes) -> (Urgency, f64) {
        let demand = &self.demands[launch.class];
        let need = &demand.needs[pass];
        // One round gives all its samples to a kernel that keeps coming at short intervals.
        let is_frequent = self.longest_gap(launch) < demand.launches;
        let is_patched = passes.all[pass].patches_kernels;
        let slowdown = f64::from(is_patched) * PATCHED_SLOWDOWN * launch.seconds;
        let is_change = pass != self.current && pass != BULK;
        let starts_round = is_change && (self.current == BULK || pass < self.current);
        let is_small = (!demand.is_notable && self.demands.len() > FEW_CLASSES)
            || (starts_round && demand.share < WORTH_A_CHANGE && !is_frequent);
        let urgency = match need.rank(pass, passes) {
            _ if need.search > 0 && need.taken > 0 => need.search_urgency,
            0..=2 if is_small => Urgency::Minor,
            0..=2 if slowdown < QUICK_SECONDS => Urgency::First,
            0..=2 => Urgency::Major,
            // A change of pass is too dear for a sample that only confirms.
            _ if is_change && need.urgency < Urgency::Major => Urgency::Routine,
            _ => need.urgency,
        };
        (urgency, slowdown)
    }

    /// The passes that the launch wants most, from the current one on.
    fn wanted(&self, launch: Candidate, passes: &Passes, budget: &Budget) -> Vec<usize> {
        let Demand { needs, launches, .. } = &self.demands[launch.class];
        let may_leave_bulk = launch.may_leave_bulk && *launches >= passes.opening_samples.into();
        let is_allowed = |(urgency, seconds)| budget.allows(urgency, seconds);
        let is_wanted = |&pass: &usize| {
            (needs[pass].search > 0 || needs[pass].taken < needs[pass].target)
                && launch.may_be_measured
                && (pass == BULK || may_leave_bulk)
                && (!passes.all[pass].patches_kernels || launch.may_be_patched)
                && is_allowed(self.weigh(launch, pass, passes))
        };
        let in_turn = (self.current..needs.len()).chain(0..self.current);
        let mut wanted = Vec::from_iter(in_turn.filter(is_wanted));
        // A kernel may have few launches, so what no sample explains comes first.
        let rank = |&pass: &usize| needs[pass].rank(pass, passes);
        let first = wanted.iter().map(rank).min();
        wanted.retain(|pass| Some(rank(pass)) == first);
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
        // More new kernels may follow, and each begins in the bulk pass.
        let is_discovering = self.calm() < 1.0 / 3.0
            && self.demands[launch.class].last < self.launches
            && launch.seconds < LONG_SECONDS;
        // When a wait ends, launches that want a later pass go first, as theirs costs no round.
        let patience = self.patience() as f64 * if next < self.current { 1.5 } else { 1.0 };
        let is_patient = self.idle + weight(launch) < patience;
        (is_discovering && self.current == BULK)
            || (is_patient && self.demands.iter().enumerate().any(is_awaited))
    }

    pub fn choose(&self, launch: Candidate, passes: &Passes, budget: &Budget) -> Step {
        let needs = &self.demands[launch.class].needs;
        let is_rare = self.longest_gap(launch) > 2 * self.patience();
        let cannot_wait = |pass| is_rare && self.weigh(launch, pass, passes).0 >= Urgency::Major;
        match self.wanted(launch, passes, budget).first().copied() {
            Some(pass) if pass == self.current || needs[BULK].taken == 0 => Step::Measure(pass),
            Some(pass) if cannot_wait(pass) || !self.stays(launch, pass) => Step::Measure(pass),
            // The bulk pass needs two samples, and the kernel may have no launch to spare.
            Some(_) if self.current == BULK && needs[BULK].taken == 1 => Step::Measure(BULK),
            Some(_) if self.current != BULK => Step::Skip,
            // A graph's first launch cannot be measured, and may be its only one.
            None if self.launches(launch.class) == 0 && launch.may_leave_bulk => Step::Count,
            None if self.current != BULK && self.stays(launch, BULK) => Step::Skip,
            _ => Step::Count,
        }
    }

    /// Call for each launch, with what was done.
    pub fn note(&mut self, launch: Candidate, step: Step, passes: &Passes, budget: &Budget) {
        self.idle += weight(launch);
        match step {
            Step::Measure(pass) => self.note_sample(launch, pass, passes),
            Step::Count => self.current = BULK,
            Step::Skip => {}
        }
        let (longest_gap, demand) = (self.longest_gap(launch), &mut self.demands[launch.class]);
        (demand.launches, self.launches) = (demand.launches + 1, self.launches + 1);
        demand.gap = self.launches - std::mem::replace(&mut demand.last, self.launches);
        demand.longest_gap = longest_gap;
        let (need, is_due) = (&mut demand.needs[BULK], demand.next_look == Some(demand.launches));
        if is_due && demand.is_notable && need.taken >= need.target {
            (need.target, need.urgency) = (need.taken + 1, Urgency::Minor);
        }
        if demand.launches > 1 {
            self.demands[launch.class].wanted = self.wanted(launch, passes, budget);
        }
    }

    fn note_sample(&mut self, launch: Candidate, pass: usize, passes: &Passes) {
        self.awaits_news |= self.weigh(launch, pass, passes).0 >= Urgency::Major;
        (self.current, self.idle) = (pass, 0.0);
        let Demand { needs, launches, next_look, .. } = &mut self.demands[launch.class];
        let need = &mut needs[pass];
        need.is_owed |= need.taken == 0;
        (need.taken, need.search) = (need.taken + 1, need.search.saturating_sub(1));
        need.urgency = if need.taken < need.target { need.urgency } else { Urgency::Routine };
        if pass == BULK {
            *next_look = Some(((*launches + 1) * 3 / 2).max(*launches + 17));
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
        for need in notable.flat_map(|demand| demand.needs.iter_mut().take(passes)) {
            if need.taken > 0 && (need.taken >= need.target || urgency > need.urgency) {
                (need.target, need.urgency) = (need.target.max(need.taken + 1), urgency);
            }
        }
    }

    /// `findings` are by class, and `None` for one that has no time yet.
    pub fn review(&mut self, findings: &[Option<Finding>], passes: &Passes) {
        for (demand, finding) in self.demands.iter_mut().zip(findings) {
            finding.iter().for_each(|finding| demand.review(finding, passes));
        }
    }
}

impl Demand {
    fn review(&mut self, finding: &Finding, passes: &Passes) {
        (self.share, self.is_notable) = (finding.share, finding.is_notable);
        for (pass, need) in self.needs.iter_mut().enumerate() {
            need.search_urgency = finding.unexplained[pass].map_or(Urgency::Routine, |it| it.1);
            match finding.unexplained[pass].filter(|_| !need.is_owed) {
                None => (need.search, need.failed_searches) = (0, 0),
                Some((period, _)) if need.search == 0 && self.launches >= need.not_before => {
                    need.search = (1.25 * period).round() as u32;
                    let rest = 8_u64.pow(need.failed_searches.min(12)) - 1;
                    need.not_before = self.launches + rest * u64::from(need.search);
                    need.failed_searches += 1;
                }
                Some(_) => {}
            }
            let samples = if pass == BULK { SAMPLES.0 } else { SAMPLES.1 };
            if need.taken > 0 && need.target < samples {
                let is_dear = passes.all[pass].patches_kernels;
                need.urgency = if is_dear { Urgency::Routine } else { Urgency::Minor };
                need.target = samples;
            }
        }
    }
}

fn weight(launch: Candidate) -> f64 {
    1.0 + launch.seconds / LONG_SECONDS
}
