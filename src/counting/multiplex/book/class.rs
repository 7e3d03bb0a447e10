//! Launches that are alike, and what is known of them.

use std::ffi::CStr;

use crate::counting::multiplex::estimator::{Samples, Times};
use crate::counting::multiplex::passes::{Pass, Passes};
use crate::counting::multiplex::schedule::{Candidate, Need};
use crate::counting::witness::{Witness, rule_out};
use crate::nvidia::cupti::callbacks::Work;

/// The samples that a pass needs. `sass` counts do not vary by chance, and cost far more.
const SAMPLES: u32 = 4;
const PATCHED_SAMPLES: u32 = 1;
/// Those that it takes if they are cheap. Hardware counts that differ at equal times are only noisy.
const WELCOME_PATCHED_SAMPLES: u32 = 2;
const WELCOME_IF_NOISY: u32 = 8;
/// Those that it needs where the launches' times differ, and where their work does.
const SAMPLES_IF_TIMES_VARY: u32 = 12;
const SAMPLES_IF_WORK_VARIES: u32 = 24;
const PATCHED_SAMPLES_IF_WORK_VARIES: u32 = 48;
/// Among fewer, a cold first launch would pass for variation.
const LAUNCHES_TO_SHOW_VARIATION: u64 = 64;
/// So among fewer, times must vary by this share of their mean.
const GREAT_VARIATION: f64 = 0.5;
/// The launches between two requests for samples after a change in time. It doubles with each.
const FIRST_RESAMPLING_GAP: u64 = 16;

/// About how many times slower a patched kernel runs if it does only arithmetic.
const PATCHED_SLOWDOWN: f64 = 64.0;
/// What each launch leaves of the weight of earlier ones in `Class::recent_seconds`.
const RECENT_DECAY: f64 = 0.875;

/// What the witnesses have said of a pass.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Open,
    RuledOut,
    /// Later launches had such operations, and the pass has no sample of those yet.
    Reopened,
}

pub struct Class {
    /// A kernel's mangled name, or empty.
    pub symbol: &'static CStr,
    pub work: Work,
    /// It may wait for another kernel, or its launches are not known to be alike.
    pub is_excluded: bool,
    /// The launches that ran unpatched, so that their times are known or soon will be.
    pub plain_launches: u64,
    /// The pass that counts its FP64 tensor operations, once a witness has seen some.
    fp64_pass: Option<usize>,
    pub times: Times,
    /// Decaying sums of seconds and of launches.
    recent: (f64, f64),
    /// By pass.
    taken: Vec<u32>,
    needed: Vec<u32>,
    welcome: Vec<u32>,
    standing: Vec<Standing>,
    /// By metric. Empty until there is one.
    samples: Vec<Samples>,
    /// The timed launches before the next request for samples, and the gap after that.
    resampling: (u64, u64),
}

impl Class {
    pub fn new(symbol: &'static CStr, work: Work, is_excluded: bool, passes: &Passes) -> Self {
        let by_pass = |patched, plain| {
            Vec::from_iter(
                passes.all.iter().map(|it| if it.patches_kernels { patched } else { plain }),
            )
        };
        Self {
            symbol,
            work,
            is_excluded,
            plain_launches: 0,
            fp64_pass: None,
            times: Times::default(),
            recent: (0.0, 0.0),
            taken: vec![0; passes.all.len()],
            needed: by_pass(PATCHED_SAMPLES, SAMPLES),
            welcome: by_pass(WELCOME_PATCHED_SAMPLES, SAMPLES),
            standing: vec![Standing::Open; passes.all.len()],
            samples: Vec::new(),
            resampling: (0, FIRST_RESAMPLING_GAP),
        }
    }

    /// See [`Times::add`].
    pub fn add_time(&mut self, earlier: Option<f64>, more: f64) {
        self.times.add(earlier, more);
        if earlier.is_none() {
            self.recent = (self.recent.0 * RECENT_DECAY, self.recent.1 * RECENT_DECAY + 1.0);
        }
        self.recent.0 += more;
    }

    pub fn recent_seconds(&self) -> Option<f64> {
        (self.recent.1 > 0.0).then(|| self.recent.0 / self.recent.1)
    }

    /// Whether the activity records of its earlier launches are still to be read.
    pub fn awaits_records(&self) -> bool {
        self.plain_launches > 0 && self.times.count == 0
    }

    pub fn note_taken(&mut self, pass: usize) {
        self.taken[pass] += 1;
    }

    pub fn add_sample(&mut self, passes: &Passes, pass: usize, seconds: f64, values: &[f64]) {
        self.samples.resize(passes.metrics.len(), Samples::default());
        for (metric, &value) in passes.all[pass].metrics.clone().zip(values) {
            let is_spoilt = self.work == Work::Graph && counts_tracing(&passes.metrics[metric]);
            if value.is_finite() && !is_spoilt {
                self.samples[metric].add(self.times, seconds, value);
                // The passes of a joint metric each have another launch.
                self.samples[metric].has_stand_ins =
                    passes.all[pass].patches_kernels || passes.all[pass].joint.is_some();
                self.samples[metric].is_of_gpu = describes_gpu(&passes.counted[metric]);
            }
        }
        self.standing[pass] = Standing::Open;
        self.apply_witnesses(passes);
    }

    /// A pass that they rule out takes their launches as samples of 0, and keeps those if it is
    /// needed later.
    fn apply_witnesses(&mut self, passes: &Passes) {
        for (index, pass) in passes.all.iter().enumerate() {
            let mean = |metric: &str| self.mean(passes, metric);
            if self.has_only_zeros(pass) && rule_out(&pass.witnesses, mean) {
                self.standing[index] = Standing::RuledOut;
            } else if self.standing[index] == Standing::RuledOut {
                (self.standing[index], self.taken[index]) = (Standing::Reopened, 0);
            }
            if let Some(witness) = self.ruled_out_by(passes, index) {
                let zeros = self.samples[witness].zeroed();
                self.samples[pass.metrics.clone()].fill(zeros);
            }
        }
        let has_fp64 = Witness::Dmma.sees_products(|it| self.mean(passes, it)) == Some(true);
        let fp64_pass = passes.all.iter().position(|it| it.witnesses.contains(&Witness::Dmma));
        self.fp64_pass = fp64_pass.filter(|_| has_fp64);
    }

    fn has_only_zeros(&self, pass: &Pass) -> bool {
        self.samples[pass.metrics.clone()].iter().all(Samples::are_zero)
    }

    fn mean(&self, passes: &Passes, metric: &str) -> Option<f64> {
        let samples = self.samples[passes.find(metric)?];
        (samples.count > 0).then_some(samples.mean)
    }

    /// The witness's metric whose launches are the samples of a pass that is ruled out.
    fn ruled_out_by(&self, passes: &Passes, pass: usize) -> Option<usize> {
        let witness = passes.all[pass].witnesses.first()?;
        passes.find(witness.metrics()[0]).filter(|_| self.standing[pass] == Standing::RuledOut)
    }

    /// Raises the samples that each pass needs, if the launches differ or their time has changed.
    pub fn review(&mut self, passes: &Passes) {
        let Some(recent) = self.recent_seconds().filter(|_| !self.samples.is_empty()) else {
            return;
        };
        let (may_resample, mut has_resampled) = (self.times.count >= self.resampling.0, false);
        let is_few = self.times.count < LAUNCHES_TO_SHOW_VARIATION;
        let times_vary = self.times.variation() > if is_few { GREAT_VARIATION } else { 0.0 };
        for (index, pass) in passes.all.iter().enumerate() {
            let mut samples = self.samples[pass.metrics.clone()].iter().filter(|it| it.count > 0);
            let needed = match (samples.clone().all(Samples::agree), times_vary) {
                (false, _) if pass.patches_kernels => PATCHED_SAMPLES_IF_WORK_VARIES,
                (false, true) => SAMPLES_IF_WORK_VARIES,
                (false, false) => {
                    self.welcome[index] = WELCOME_IF_NOISY;
                    0
                }
                (true, true) => SAMPLES_IF_TIMES_VARY,
                (true, false) => 0,
            };
            self.needed[index] = self.needed[index].max(needed);
            if may_resample && samples.any(|samples| samples.distance_to(recent) > 0.0) {
                self.needed[index] = self.needed[index].max(self.taken[index] + SAMPLES);
                has_resampled = true;
            }
        }
        if has_resampled {
            self.resampling = (self.times.count + self.resampling.1, 2 * self.resampling.1);
        }
    }

    pub fn has_unlike_patched_samples(&self, passes: &Passes) -> bool {
        let patched = passes.all.iter().filter(|pass| pass.patches_kernels);
        let mut samples =
            patched.filter_map(|pass| self.samples.get(pass.metrics.clone())).flatten();
        samples.any(|samples| !samples.agree())
    }

    /// The samples of a metric, and the pass that they came from.
    pub fn samples(&self, passes: &Passes, metric: usize) -> Option<(Samples, usize)> {
        let (samples, pass) = (*self.samples.get(metric)?, passes.counting(metric));
        let source =
            self.ruled_out_by(passes, pass).map_or(pass, |witness| passes.counting(witness));
        // A witness saw such operations in launches that this pass did not measure.
        let has_missed_them = self.standing[pass] == Standing::Reopened
            || (self.fp64_pass == Some(pass) && self.has_only_zeros(&passes.all[pass]));
        (samples.count > 0 && !has_missed_them).then_some((samples, source))
    }

    pub fn in_passes<'a>(&'a self, passes: &'a Passes) -> impl Candidate {
        (self, passes)
    }
}

/// Whether it is a peak or a clock, which does not depend on a kernel's work.
fn describes_gpu(metric: &str) -> bool {
    metric.ends_with(".peak_sustained") || metric.ends_with("__cycles_elapsed.avg.per_second")
}

/// Whether the instructions that tracing adds are counted. A graph is always traced.
fn counts_tracing(metric: &str) -> bool {
    metric.contains("inst_") && !metric.contains("pipe_tensor") && !metric.contains("pipe_fp64")
}

impl Candidate for (&Class, &Passes) {
    fn need(&self, index: usize) -> Need {
        let (class, passes) = *self;
        let pass = &passes.all[index];
        let is_possible = match class.work {
            // Only its records show whether one of its kernels is excluded.
            Work::Graph => class.plain_launches > 0 && !pass.patches_kernels,
            // A patched launch has no time of its own. So at most half are patched, and the first
            // only if there is no other pass.
            Work::Kernel if pass.patches_kernels => {
                let taken = u64::from(class.taken[index]);
                // The limit rises in doubling steps. Step by step, it would pick every second
                // launch, and so only one side of work that alternates.
                let limit = (1 << (class.plain_launches + 1).ilog2()) - 1;
                taken < limit || (passes.all[0].patches_kernels && taken == 0)
            }
            work => work == Work::Kernel,
        };
        // Nearly all FLOPs of a DGEMM are in that pass, and it may have no further launch.
        let awaits_fp64 = class.fp64_pass.is_some_and(|pass| class.taken[pass] == 0);
        match class.taken[index] {
            _ if class.is_excluded || !is_possible => Need::Never,
            _ if class.standing[index] == Standing::RuledOut => Need::Never,
            0 if pass.patches_kernels && awaits_fp64 => Need::Further,
            0 => Need::First,
            taken if taken >= class.needed[index].max(class.welcome[index]) => Need::Routine,
            taken if taken < class.needed[index] => Need::Further,
            _ => Need::Confirming,
        }
    }

    fn seconds(&self) -> f64 {
        self.0.recent_seconds().unwrap_or(0.0)
    }

    fn slowdown(&self, pass: usize) -> f64 {
        if self.1.all[pass].patches_kernels { PATCHED_SLOWDOWN * self.seconds() } else { 0.0 }
    }
}
