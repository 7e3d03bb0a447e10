//! What launches are sorted by, and what is added up for them.

use std::cell::RefCell;
use std::sync::Arc;

use derive_more::{Add, AddAssign, Mul, Sub};
use foldhash::HashMap;

use crate::counting::multiplex::bounds::Bounds;
use crate::events::launch::LaunchSums;
use crate::nvidia::cupti::callbacks::Work;
use crate::results::Name;

/// More samples of one pass, size and time make no estimate better, and each one slower.
const MOST_OF_ONE_TIME: usize = 12;
/// The share by which the instructions of like work may differ.
const LIKE_WORK: f64 = 0.1;

/// The most that a kernel's measured launches have needed in order to end.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Ending {
    #[default]
    Unknown,
    /// Nothing that the host does after the launch.
    InItsLaunch,
    /// Perhaps something of the host's, but no later work on the GPU.
    BeforeLaterWork,
    /// Later work. Such a kernel is never measured.
    Waits,
    /// The user says that the kernel waits. A graph that has the kernel waits too.
    Excluded,
}

/// A kernel with all its grids, a graph, or a kind of copy.
pub struct Function {
    pub name: Name,
    pub work: Work,
    pub ending: Ending,
    /// A kernel's chosen runs: those launched singly, and those inside graphs.
    pub recorded: [Recorded; 2],
    /// Its latest sample of the bulk pass had more warps than its records.
    pub has_unrecorded_warps: bool,
    /// A graph's copies and memsets may run as kernels.
    pub has_copies: bool,
    pub samples: Vec<Arc<Sample>>,
    /// By a metric and its gauge. Placing a `sass` sample takes a curve, and so is done once.
    pub points: RefCell<HashMap<(usize, usize), Points>>,
}

/// Each sample's gauge and value.
pub type Points = Vec<(f64, f64)>;

/// What activity records say of some runs of a kernel.
#[derive(Clone, Copy, Default)]
pub struct Recorded {
    pub sums: LaunchSums,
    pub seconds: f64,
}

impl Function {
    pub fn new(name: Name, work: Work, is_excluded: bool) -> Self {
        let (recorded, has_unrecorded_warps, has_copies, samples, points) = Default::default();
        let ending = if is_excluded { Ending::Excluded } else { Ending::Unknown };
        Self { name, work, ending, recorded, has_unrecorded_warps, has_copies, samples, points }
    }

    /// A sample replaces a cold one of like work, and the most like it among many of its time.
    pub fn add_sample(&mut self, new: Arc<Sample>) {
        let is_warmed = |old: &Sample| old.distance(&new, 1).is_some_and(|it| it <= LIKE_WORK);
        self.samples.retain(|old| !(old.is_cold && is_warmed(old)));
        let rival = |(index, old): (usize, &Arc<Sample>)| Some((index, old.distance(&new, 0)?));
        let rivals = Vec::from_iter(self.samples.iter().enumerate().filter_map(rival));
        let nearest = rivals.iter().min_by(|one, other| one.1.total_cmp(&other.1));
        if let Some(&(index, _)) = nearest.filter(|_| rivals.len() >= MOST_OF_ONE_TIME) {
            self.samples.remove(index);
        }
        self.samples.push(new);
        self.points.take();
    }

    pub fn runs_kernels(&self) -> bool {
        matches!(self.work, Work::Kernel | Work::Graph)
    }

    /// Whether the GPU launches kernels for the function, which have no records.
    pub fn has_children(&self) -> bool {
        self.has_unrecorded_warps && !self.has_copies
    }
}

/// The octaves of a launch's warps or bytes, and of the warps in one of its blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Size {
    pub all: u8,
    pub block: u8,
}

impl Size {
    /// Above 1 for launches that are not taken to be alike.
    pub fn distance(self, other: Self) -> u8 {
        self.all.abs_diff(other.all) + 2 * self.block.abs_diff(other.block)
    }
}

/// Launches that are alike in all that is known of them without counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stratum {
    /// A function's launches of one [`Size`], as far as the launch call tells it.
    pub class: usize,
    pub size: Size,
    /// The quarter octave of the time. `None` for launches without a time of their own.
    pub time: Option<u8>,
    /// The launches ran beside other kernels, which may have slowed them.
    pub is_crowded: bool,
    /// Some account has the launches. The bulk count holds unchosen ones too.
    pub is_chosen: bool,
}

/// The offset keeps the jitter of the shortest kernels within a stratum or two.
pub fn quarter_octave(nanoseconds: f64) -> u8 {
    (4.0 * (nanoseconds + 4e3).log2()) as u8
}

/// Sums over some launches. All are whole numbers, so taking a launch out again is exact.
#[derive(Clone, Copy, Debug, Default, Add, AddAssign, Mul, Sub)]
pub struct Sums {
    pub launches: f64,
    /// The warps of kernels, and the bytes of copies.
    pub size: f64,
    pub blocks: f64,
    pub threads: f64,
    pub nanoseconds: f64,
}

impl Sums {
    /// Of one launch without a grid.
    pub(crate) const ONE: Self =
        Self { launches: 1.0, size: 0.0, blocks: 0.0, threads: 0.0, nanoseconds: 0.0 };

    pub fn of_grid(grid: [u32; 3], block: [u32; 3]) -> Self {
        let [blocks, each] = [grid, block].map(|it| it.into_iter().map(f64::from).product::<f64>());
        Self { size: blocks * (each / 32.0).ceil(), blocks, threads: blocks * each, ..Self::ONE }
    }

    pub fn octaves(&self) -> Size {
        let octave = |size: f64| (size as u64).checked_ilog2().unwrap_or(0) as u8;
        Size {
            all: octave(self.size),
            block: if self.blocks > 0.0 { octave(self.size / self.blocks) } else { 0 },
        }
    }

    /// The share of its warps' lanes that have a thread.
    pub fn fill(&self) -> f64 {
        if self.threads > 0.0 { self.threads / (32.0 * self.size) } else { 1.0 }
    }

    pub fn seconds(&self) -> f64 {
        self.nanoseconds / 1e9
    }
}

pub type Strata = HashMap<Stratum, Sums>;

/// Negative `sums` take launches out.
pub fn file(strata: &mut Strata, stratum: Stratum, sums: Sums) {
    let all = strata.entry(stratum).or_default();
    *all += sums;
    if all.launches <= 0.0 {
        strata.remove(&stratum);
    }
}

/// One measured launch.
pub struct Sample {
    pub stratum: Stratum,
    /// A patched launch has its slowed time here.
    pub sums: Sums,
    /// By metric, without the power of time that each has. NaN where the sample has none.
    pub values: Vec<f64>,
    /// Of its class's first launch, which finds the caches cold.
    pub is_cold: bool,
}

impl Sample {
    /// By what share the first counts differ. `None` unless the samples are of one pass and size,
    /// and their times within so many quarter octaves.
    fn distance(&self, later: &Self, quarter_octaves: u8) -> Option<f64> {
        let kind = |it: &Self| (it.stratum.class, it.stratum.size, it.stratum.time.is_some());
        let [own, other] = [self, later].map(|it| quarter_octave(it.sums.nanoseconds));
        let is_like = kind(self) == kind(later) && own.abs_diff(other) <= quarter_octaves;
        let (own, other) =
            self.values.iter().zip(&later.values).find(|it| is_like && it.0.is_finite())?;
        other.is_finite().then(|| (own - other).abs() / own.max(f64::MIN_POSITIVE))
    }

    pub fn value(&self, metric: usize) -> Option<f64> {
        Some(self.values[metric]).filter(|value| value.is_finite())
    }

    pub fn seconds(&self) -> Option<f64> {
        self.stratum.time.map(|_| self.sums.seconds())
    }
}

/// Bulk counts, and the launches that they hold. Measured launches have been taken out of both.
#[derive(Default)]
pub struct Census {
    pub strata: Strata,
    /// By metric of the bulk pass. What tracing adds to a count is not always known.
    pub totals: Vec<Bounds>,
    /// The bulk counts that have been included.
    pub counts: u32,
}

impl Census {
    pub fn seconds(&self) -> f64 {
        self.strata.values().map(Sums::seconds).sum()
    }

    pub fn include(&mut self, later: &Self) {
        later.strata.iter().for_each(|(&stratum, &sums)| file(&mut self.strata, stratum, sums));
        self.counts += 1;
        self.totals.resize(later.totals.len(), Bounds::default());
        self.totals.iter_mut().zip(&later.totals).for_each(|(sum, &more)| *sum += more);
    }
}

/// One account's launches.
#[derive(Default)]
pub struct Tally {
    /// The launches without a sample.
    pub strata: Strata,
    pub samples: Vec<Arc<Sample>>,
    /// Of the bulk counts whose chosen launches were all this account's.
    pub census: Census,
}
