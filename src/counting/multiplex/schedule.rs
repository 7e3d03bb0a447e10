//! Decides which launches to measure, and in which pass, within a budget of time.
//!
//! The counters count one pass at a time. Launches are measured in bursts, since each stop of the
//! counters and each change of pass takes as long as about 30 samples.

/// Measuring what has too few samples may take this long for each pass, and this share of the run.
const ALLOWANCE_PER_PASS: f64 = 2.0;
const NEEDED_SHARE: f64 = 0.1;
/// A kernel's first sample in a pass may overdraw that by this many seconds.
const FIRST_OVERDRAFT: f64 = 10.0;

/// Further samples leave this share of the allowance to first ones.
const KEPT_FOR_FIRST: f64 = 0.4;
/// Samples that only confirm others are taken while all measuring is within this many seconds, or
/// within `ALL_SHARE` of the run.
const CONFIRMING_ALLOWANCE: f64 = 1.0;
/// The same for a short kernel's second `sass` sample, which costs little and settles much.
const SHORT_CONFIRMING_ALLOWANCE: f64 = 4.0;
/// After a needed sample, this many more launches are measured in case another is needed, if each
/// is slowed by less than that time.
const BRIDGE_LAUNCHES: u32 = 12;
const BRIDGE_SLOWDOWN: f64 = 0.01;

/// Routine measuring goes on while all measuring is within the first share of the run, or itself
/// within the second.
const ALL_SHARE: f64 = 0.03;
const ROUTINE_SHARE: f64 = 0.003;
/// A routine sample may cost this many seconds, or `ROUTINE_SHARE` of the run.
const ROUTINE_OVERDRAFT: f64 = 0.25;
/// A routine burst begins once it has this many seconds, and is in the next pass.
const BURST_SECONDS: f64 = 0.08;
const BURST_LAUNCHES: u32 = 24;

/// A launch of this many seconds may be rare and still matter, so its first samples never wait.
const LONG_SECONDS: f64 = 1e-3;
/// A launch's request for another pass counts once, and once more for each such time that it runs.
const SECONDS_PER_REQUEST: f64 = 1e-3;
/// This many requests for a further sample weigh as much as one for a first sample.
const FURTHER_PER_FIRST: f64 = 16.0;
/// Past one round and this many more changes of pass, each doubles the requests that the next needs.
const FREE_CHANGES: usize = 24;
/// After this long in one pass, a single request changes it again.
const CALM_SECONDS: f64 = 5.0;

/// How much a kind of launch needs another sample in one pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// The pass cannot measure it, or would show nothing.
    Never,
    Routine,
    /// Another would narrow the uncertainty, though nothing shows that its work varies.
    Confirming,
    Further,
    First,
}

/// A launch that could be measured.
pub trait Candidate {
    fn need(&self, pass: usize) -> Need;

    /// How long it runs unmeasured, or 0 if that is not known.
    fn seconds(&self) -> f64;

    /// How much longer it runs in this pass.
    fn slowdown(&self, pass: usize) -> f64;
}

/// The seconds that measuring has cost the process.
#[derive(Default)]
pub struct Budget {
    spent: f64,
    spent_on_routine: f64,
    is_routine: bool,
    /// Of all GPUs.
    pub passes: usize,
}

impl Budget {
    pub fn spend(&mut self, seconds: f64) {
        self.spent += seconds;
        self.spent_on_routine += if self.is_routine { seconds } else { 0.0 };
    }

    fn for_first(&self, elapsed: f64) -> f64 {
        let allowance = ALLOWANCE_PER_PASS * self.passes as f64 + NEEDED_SHARE * elapsed;
        allowance - (self.spent - self.spent_on_routine)
    }

    fn for_further(&self, elapsed: f64) -> f64 {
        self.for_first(elapsed) - KEPT_FOR_FIRST * ALLOWANCE_PER_PASS * self.passes as f64
    }

    fn can_confirm(&self, slowdown: f64, elapsed: f64) -> bool {
        let is_short_and_patched = slowdown > 0.0 && slowdown <= BRIDGE_SLOWDOWN;
        let allowance =
            if is_short_and_patched { SHORT_CONFIRMING_ALLOWANCE } else { CONFIRMING_ALLOWANCE };
        slowdown <= allowance.max(ALL_SHARE * elapsed) - self.spent
    }

    fn for_routine(&self, elapsed: f64) -> f64 {
        (ALL_SHARE * elapsed - self.spent).max(ROUTINE_SHARE * elapsed - self.spent_on_routine)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Choice {
    pub pass: usize,
    reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reason {
    Need,
    Bridge,
    Routine,
}

/// The order of one GPU's passes. Lower numbers are the more useful.
pub struct Rotation {
    passes: usize,
    /// The pass that the counters are set up for.
    pub current: Option<usize>,
    requests: f64,
    /// Changes of pass since the last calm period.
    changes: usize,
    changed_at: f64,
    burst_left: u32,
    bridge_left: u32,
}

impl Rotation {
    pub fn new(passes: usize) -> Self {
        Self {
            passes,
            current: None,
            requests: 0.0,
            changes: 0,
            changed_at: 0.0,
            burst_left: 0,
            bridge_left: 0,
        }
    }

    /// `elapsed` is the seconds of the run so far. Call `begin` if the choice is carried out.
    pub fn choose(
        &mut self,
        launch: &impl Candidate,
        budget: &Budget,
        elapsed: f64,
    ) -> Option<Choice> {
        let because = |reason| move |pass| Choice { pass, reason };
        let can_bridge = |&pass: &usize| {
            launch.need(pass) != Need::Never && launch.slowdown(pass) <= BRIDGE_SLOWDOWN
        };
        let bridge = self.current.filter(|_| self.bridge_left > 0).filter(can_bridge);
        (self.choose_needed(launch, budget, elapsed).map(because(Reason::Need)))
            .or(bridge.map(because(Reason::Bridge)))
            .or_else(|| self.choose_routine(launch, budget, elapsed).map(because(Reason::Routine)))
    }

    fn choose_needed(
        &mut self,
        launch: &impl Candidate,
        budget: &Budget,
        elapsed: f64,
    ) -> Option<usize> {
        let (credit, spare) = (budget.for_first(elapsed), budget.for_further(elapsed));
        if credit <= 0.0 {
            return None;
        }
        let need = |pass| match launch.need(pass) {
            Need::First if launch.slowdown(pass) <= credit + FIRST_OVERDRAFT => Some(Need::First),
            Need::Further if launch.slowdown(pass) <= spare => Some(Need::Further),
            Need::Confirming if budget.can_confirm(launch.slowdown(pass), elapsed) => {
                Some(Need::Further)
            }
            _ => None,
        };
        let with = |wanted| (0..self.passes).find(|&pass| need(pass) == Some(wanted));
        let here = self.current.filter(|&pass| need(pass).is_some());
        let best = with(Need::First).or(here).or_else(|| with(Need::Further))?;
        let is_first = need(best) == Some(Need::First);
        // Outside a burst, one pass costs no more than another.
        let is_free = self.bridge_left == 0 || self.current == Some(best);
        if is_free || (is_first && launch.seconds() >= LONG_SECONDS) {
            self.requests = 0.0;
            return Some(best);
        }
        let weight = if is_first { 1.0 } else { 1.0 / FURTHER_PER_FIRST };
        self.requests += weight * (1.0 + launch.seconds() / SECONDS_PER_REQUEST);
        if elapsed - self.changed_at > CALM_SECONDS {
            self.changes = 0;
        }
        let patience = (self.changes.saturating_sub(self.passes + FREE_CHANGES) as f64).exp2();
        if self.requests >= patience { Some(best) } else { here }
    }

    fn choose_routine(
        &self,
        launch: &impl Candidate,
        budget: &Budget,
        elapsed: f64,
    ) -> Option<usize> {
        let is_new_burst = self.burst_left == 0;
        if budget.for_routine(elapsed) <= if is_new_burst { BURST_SECONDS } else { 0.0 } {
            return None;
        }
        let can_take = |&pass: &usize| {
            launch.need(pass) != Need::Never
                && launch.slowdown(pass) <= ROUTINE_OVERDRAFT.max(ROUTINE_SHARE * elapsed)
        };
        let current = self.current.unwrap_or(0);
        if is_new_burst {
            (1..=self.passes).map(|step| (current + step) % self.passes).find(can_take)
        } else {
            Some(current).filter(can_take)
        }
    }

    pub fn end_burst(&mut self) {
        (self.bridge_left, self.burst_left) = (0, 0);
    }

    pub fn begin(&mut self, choice: Choice, budget: &mut Budget, elapsed: f64) {
        budget.is_routine = choice.reason == Reason::Routine;
        match choice.reason {
            Reason::Need => self.bridge_left = BRIDGE_LAUNCHES,
            Reason::Bridge => self.bridge_left = self.bridge_left.saturating_sub(1),
            Reason::Routine => {
                self.burst_left = self.burst_left.checked_sub(1).unwrap_or(BURST_LAUNCHES - 1);
            }
        }
        if self.current.replace(choice.pass) != Some(choice.pass) {
            (self.requests, self.changes, self.changed_at) = (0.0, self.changes + 1, elapsed);
        }
    }
}
