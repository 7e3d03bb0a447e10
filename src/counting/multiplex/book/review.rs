//! Finds the launches that no sample explains, so that the schedule can look for them.

use super::Book;
use super::estimator::Part;
use super::recent::RecentLaunch;
use super::strata::Sums;
use crate::counting::multiplex::need::{Unexplained, Urgency};
use crate::counting::multiplex::passes::BULK;

/// The classes with the least time, up to this share of all, get no samples at others' cost.
const NEGLIGIBLE_SHARE: f64 = 0.02;
/// Unexplained launches are looked for from this share of their class's time, and urgently from
/// this share of the GPU's.
const NOTABLE_SHARE: f64 = 0.01;

const NOTABLE_SECONDS: f64 = 5e-4;
const NOTABLE_LAUNCHES: u64 = 16;
/// The doubt in a kernel's time that needs no note, as a share of that time.
const TOLERABLE_DOUBT: f64 = 0.1;

/// A stratum's launches, and the numbers of its first and its last among those of its class.
#[derive(Clone, Copy)]
pub struct Recurrence {
    sums: Sums,
    first: u64,
    last: u64,
}

impl Recurrence {
    /// Every how many launches the stratum comes, unless it has not come for twice as long.
    fn period(&self, latest: u64) -> Option<f64> {
        let period = ((self.last - self.first) as f64 / (self.sums.launches - 1.0)).max(1.0);
        ((latest - self.last) as f64 <= 2.0 * period + 1.0).then_some(period)
    }
}

fn seconds_of(strata: &[(Part, Recurrence)]) -> f64 {
    strata.iter().map(|(part, _)| part.sums.seconds()).sum()
}

impl Book {
    pub(super) fn note_recurrence(&mut self, launch: &RecentLaunch, sign: f64) {
        let (stratum, number) = (launch.stratum, launch.number);
        if stratum.time.is_some() {
            let new = Recurrence { sums: Sums::default(), first: number, last: number };
            let known = self.recurrences.entry(stratum).or_insert(new);
            known.sums += launch.sums * sign;
            (known.first, known.last) = (known.first.min(number), known.last.max(number));
            if known.sums.launches <= 0.0 {
                self.recurrences.remove(&stratum);
            }
        }
    }

    /// Whether the times of some kernel's patched launches are in doubt by a notable share of its own.
    pub fn has_doubtful_times(&self) -> bool {
        let mut by_class = vec![(0.0, 0.0); self.classes.len()];
        self.recurrences.iter().for_each(|(it, all)| by_class[it.class].0 += all.sums.seconds());
        for sample in self.samples() {
            let seconds = Part::of_sample(self, sample).seconds().unwrap_or_default();
            by_class[sample.stratum.class].1 += seconds.uncertainty();
        }
        by_class.iter().any(|&(seconds, doubt)| doubt > TOLERABLE_DOUBT * seconds)
    }

    /// Call with the records and samples of all launches so far added.
    pub fn review(&mut self) {
        let mut by_class = vec![Vec::new(); self.classes.len()];
        for (&stratum, &recurrence) in &self.recurrences {
            by_class[stratum.class].push((Part::new(self, stratum, recurrence.sums), recurrence));
        }
        let mut times = Vec::from_iter(by_class.iter().map(|strata| seconds_of(strata)));
        times.sort_by(f64::total_cmp);
        let (all, mut so_far) = (times.iter().sum::<f64>(), 0.0);
        let least_notable = times.into_iter().find(|seconds| {
            so_far += seconds;
            so_far > NEGLIGIBLE_SHARE * all
        });
        let find = |strata: &Vec<_>| {
            let found = (0..self.passes.all.len()).map(|pass| self.find(strata, pass, all));
            (!strata.is_empty()).then(|| (seconds_of(strata), Vec::from_iter(found)))
        };
        for (class, found) in Vec::from_iter(by_class.iter().map(find)).into_iter().enumerate() {
            let Some(((seconds, found), least)) = found.zip(least_notable) else { continue };
            self.schedule.review(class, (seconds / all, seconds >= least), found);
        }
    }

    fn find(&self, strata: &[(Part, Recurrence)], pass: usize, all: f64) -> Unexplained {
        let latest = strata.iter().map(|(_, it)| it.last).max()?;
        let (mut unexplained, mut frequency) = (0.0, 0.0);
        for (part, recurrence) in strata {
            // A launch that runs faster or slower alone eludes the bulk pass, and so any pass.
            let is_wanted =
                || !self.explains(part, pass) && (pass == BULK || self.explains(part, BULK));
            if let Some(period) = recurrence.period(latest).filter(|_| is_wanted()) {
                (unexplained, frequency) =
                    (unexplained + part.sums.seconds(), frequency + period.recip());
            }
        }
        // While a program sets itself up, any kernel has a notable share of the time so far.
        let matters = unexplained > NOTABLE_SHARE * all
            && (unexplained > NOTABLE_SECONDS || latest >= NOTABLE_LAUNCHES);
        let urgency = if matters { Urgency::Major } else { Urgency::Minor };
        (unexplained > NOTABLE_SHARE * seconds_of(strata))
            .then(|| (frequency.recip().max(1.0), urgency))
    }

    fn explains(&self, part: &Part, pass: usize) -> bool {
        let pass = &self.passes.all[pass];
        let is_covered = |metric: usize| {
            // A witness's sample may yet show that the pass is not needed.
            let witness = self.passes.metrics[metric].witness_metric;
            part.is_covered(metric) || witness.is_some_and(|it| !part.is_covered(it))
        };
        // Tracing spoils some of a graph's counts.
        let mut usable = pass.metrics.clone().filter(|&it| !self.passes.metrics[it].counts_tracing);
        match pass.is_witnessed {
            true => usable.all(is_covered),
            false => part.is_covered(usable.next().unwrap_or(pass.metrics.start)),
        }
    }
}
