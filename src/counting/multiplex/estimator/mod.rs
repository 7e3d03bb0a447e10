//! Scales the values of a few launches to all launches like them, and says how far off that may be.
//!
//! Every launch's time is known. So where the measured launches differ in time, their values are
//! regressed on it, and where they do not, a difference from the other launches' times widens the
//! uncertainty.

/// Times that differ by less are taken for equal: tracing and clocks make that much noise.
const SAME_TIME_SHARE: f64 = 0.05;
const SAME_TIME_SECONDS: f64 = 1.5e-6;

/// About the traced time of an empty kernel.
const EMPTY_SECONDS: f64 = 1.5e-6;
/// The least share of a kernel's time that is taken to be work.
const LEAST_WORKING_SHARE: f64 = 0.1;

/// The fewest samples that a slope is fitted to.
const FEWEST_FOR_A_SLOPE: u64 = 4;

/// Where samples have the times of other launches, a slope must explain this share of their variance.
const LEAST_FIT_TO_STAND_INS: f64 = 0.98;

/// Samples whose standard deviation is below this share of their mean agree.
const AGREEMENT: f64 = 0.005;

/// With 99% confidence, n samples have missed no kind of launch that has more than this / n of all.
const UNSEEN: f64 = 4.6;

/// Student's t for a two-sided 99% interval, by degrees of freedom. Each holds up to the next.
const STUDENT: [(u64, f64); 12] = [
    (1, 63.66),
    (2, 9.93),
    (3, 5.85),
    (4, 4.61),
    (5, 4.04),
    (6, 3.71),
    (7, 3.5),
    (9, 3.25),
    (12, 3.06),
    (20, 2.85),
    (40, 2.71),
    (120, 2.62),
];

fn student(degrees: u64) -> f64 {
    STUDENT.iter().rfind(|(least, _)| *least <= degrees).map_or(f64::INFINITY, |&(_, t)| t)
}

fn tolerance(seconds: f64) -> f64 {
    SAME_TIME_SHARE * seconds + SAME_TIME_SECONDS
}

/// The part of a kernel's time that may follow its work.
fn working(seconds: f64) -> f64 {
    (seconds - EMPTY_SECONDS).max(LEAST_WORKING_SHARE * seconds)
}

/// By what share the work differs if it follows the time, or 0 if the times count as equal.
fn relative_distance(from: f64, to: f64) -> f64 {
    let differ = from > 0.0 && (to - from).abs() > tolerance(from);
    if differ { (working(to) / working(from) - 1.0).abs() } else { 0.0 }
}

/// The traced times of some launches.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    pub count: u64,
    pub seconds: f64,
    squares: f64,
    /// For a graph, that of its first kernel.
    shortest: f64,
}

impl Times {
    /// Adds to a launch's time, which was `earlier` so far. A graph's comes kernel by kernel.
    pub fn add(&mut self, earlier: Option<f64>, more: f64) {
        if earlier.is_none() {
            self.shortest = if self.count == 0 { more } else { self.shortest.min(more) };
            self.count += 1;
        }
        self.seconds += more;
        self.squares += more * (more + 2.0 * earlier.unwrap_or(0.0));
    }

    pub fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.seconds / self.count as f64)
    }

    /// The standard deviation beyond what noise explains, as a share of the mean.
    pub fn variation(&self) -> f64 {
        let Some(mean) = self.mean().filter(|&mean| mean > 0.0) else { return 0.0 };
        (self.variance().sqrt() - tolerance(mean)).max(0.0) / mean
    }

    fn variance(&self) -> f64 {
        self.mean().map_or(0.0, |mean| (self.squares / self.count as f64 - mean * mean).max(0.0))
    }

    /// By what share a launch may differ from the only sample. It is small among many of one time.
    fn doubt_of_lone_sample(&self) -> f64 {
        let is_steady = self.count > 0 && self.variation() == 0.0;
        if is_steady { (SAME_TIME_SHARE + UNSEEN / self.count as f64).min(1.0) } else { 1.0 }
    }

    /// The share of the work that long launches may add, if they are at most `rarity` of all.
    fn hidden_in_long_launches(&self, rarity: f64) -> f64 {
        let mean = self.mean().unwrap_or(0.0);
        let of_the_others = (mean * (1.0 - self.variation() * rarity.sqrt())).max(self.shortest);
        relative_distance(of_the_others, mean)
    }
}

/// The launches that a sum is wanted for.
#[derive(Clone, Copy, Debug)]
pub struct Population {
    pub launches: u64,
    /// How many of them are among the samples.
    pub measured: u64,
    pub times: Times,
}

/// A value and its possible errors, at 99% confidence.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prediction {
    pub value: f64,
    /// From chance, so it adds up in quadrature over unlike kernels.
    pub noise: f64,
    /// From launches that may be unlike the measured ones.
    pub bias: f64,
}

impl Prediction {
    pub fn scaled(self, factor: f64) -> Self {
        let Self { value, noise, bias } = self;
        Self { value: value * factor, noise: noise * factor.abs(), bias: bias * factor.abs() }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            value: self.value + other.value,
            noise: self.noise.hypot(other.noise),
            bias: self.bias + other.bias,
        }
    }

    pub fn uncertainty(self) -> f64 {
        self.noise + self.bias
    }
}

/// One metric's values in the measured launches, against their times. Its size is fixed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Samples {
    pub count: u64,
    pub mean: f64,
    mean_time: f64,
    /// With each sample weighted by the number of its launch, and the sum of those.
    late_mean: f64,
    weights: f64,
    /// The mean time of all launches, when the last sample was taken.
    last_usual_time: f64,
    /// Sums of squares and products about the means, updated by Welford's method.
    squares: f64,
    time_squares: f64,
    products: f64,
    shortest: f64,
    longest: f64,
    least: f64,
    greatest: f64,
    /// The times are not the samples' own, but those of the launches before them.
    pub has_stand_ins: bool,
    /// The metric does not depend on the work, so unlike launches cast no doubt on it.
    pub is_of_gpu: bool,
}

impl Samples {
    /// `so_far` are the times of all launches up to now.
    pub fn add(&mut self, so_far: Times, seconds: f64, value: f64) {
        let weight = so_far.count.max(1) as f64;
        self.weights += weight;
        self.late_mean += (value - self.late_mean) * (weight / self.weights);
        self.last_usual_time = so_far.mean().unwrap_or(seconds);
        if self.count == 0 {
            (self.shortest, self.least, self.greatest) = (seconds, value, value);
        }
        (self.shortest, self.longest) = (self.shortest.min(seconds), self.longest.max(seconds));
        (self.least, self.greatest) = (self.least.min(value), self.greatest.max(value));
        self.count += 1;
        let (step, time_step) = (value - self.mean, seconds - self.mean_time);
        self.mean += step / self.count as f64;
        self.mean_time += time_step / self.count as f64;
        self.squares += step * (value - self.mean);
        self.time_squares += time_step * (seconds - self.mean_time);
        self.products += time_step * (value - self.mean);
    }

    /// The same launches, each with the value 0.
    pub fn zeroed(self) -> Self {
        let (mean, late_mean, squares, products, least, greatest) = Default::default();
        Self { mean, late_mean, squares, products, least, greatest, ..self }
    }

    pub fn are_zero(&self) -> bool {
        (self.least, self.greatest) == (0.0, 0.0)
    }

    fn deviation(&self) -> f64 {
        (self.squares / self.count.saturating_sub(1).max(1) as f64).sqrt()
    }

    pub fn agree(&self) -> bool {
        self.deviation() <= AGREEMENT * self.mean.abs()
    }

    /// How far this time lies outside those of the samples, as a share of the nearest.
    pub fn distance_to(&self, seconds: f64) -> f64 {
        relative_distance(seconds.clamp(self.shortest, self.longest), seconds)
    }

    /// The least share of the launches whose times are unlike those of all samples, by Cantelli's
    /// inequality. Their work may be of another kind.
    fn unlike_share(&self, times: Times) -> f64 {
        let Some(mean) = times.mean() else { return 0.0 };
        // Otherwise the last sample was of such a launch, and measuring changed its time. One that
        // overlaps others is faster alone.
        let has_changed = relative_distance(self.last_usual_time, mean) > 0.0;
        let gap = (mean - mean.clamp(self.shortest, self.longest)).powi(2);
        if has_changed && self.distance_to(mean) > 0.0 {
            gap / (gap + times.variance())
        } else {
            0.0
        }
    }

    /// The share of the population's time that the sum leaves out. Samples of 0 give no scale for
    /// the uncertainty of unlike launches.
    pub fn left_out(&self, population: Population) -> f64 {
        let Some(mean) = population.times.mean() else { return 0.0 };
        let unlike = self.unlike_share(population.times);
        if unlike > 0.0 && self.are_zero() && !self.is_of_gpu {
            (1.0 - (1.0 - unlike) * mean.clamp(self.shortest, self.longest) / mean).max(0.0)
        } else {
            0.0
        }
    }

    fn slope(&self) -> Option<f64> {
        let is_spread = self.longest - self.shortest > 2.0 * tolerance(self.mean_time);
        let slope = self.products / self.time_squares;
        // Launches that take turns at large and small work make stand-ins misleading.
        let fits = slope > 0.0 && slope * self.products >= LEAST_FIT_TO_STAND_INS * self.squares;
        let is_sound = self.count >= FEWEST_FOR_A_SLOPE && (fits || !self.has_stand_ins);
        (is_sound && is_spread).then_some(slope)
    }

    fn are_all_of(&self, population: Population) -> bool {
        population.measured == self.count && population.launches == self.count
    }

    /// The sum over the population. `None` without a sample.
    pub fn sum(&self, population: Population) -> Option<Prediction> {
        let (n, all) = (self.count as f64, population.launches as f64);
        if self.count == 0 {
            return None;
        }
        if self.are_all_of(population) {
            return Some(Prediction { value: all * self.mean, ..Prediction::default() });
        }
        let time = population.times.mean().unwrap_or(self.mean_time);
        let offset = time.clamp(self.shortest, self.longest) - self.mean_time;
        let (each, residual, degrees, leverage) = match self.slope() {
            Some(slope) => (
                self.mean + slope * offset,
                (self.squares - slope * self.products).max(0.0),
                self.count - 2,
                offset * offset / self.time_squares,
            ),
            None => (self.mean, self.squares, self.count - 1, 0.0),
        };
        let measured = population.measured as f64;
        // The error of the mean, and that of the launches themselves, less what the two share.
        let weight = (all * all * (1.0 / n + leverage) + all - 2.0 * all * measured / n).max(0.0);
        let noise = match degrees {
            0 => 0.0,
            _ => student(degrees) * (residual / degrees as f64 * weight).sqrt(),
        };
        if self.is_of_gpu {
            return Some(Prediction { value: all * each, noise, bias: 0.0 });
        }
        // In launches. The value may follow the time, and a lone sample says little of the others.
        let unmeasured = (all - measured).max(1.0);
        let lone = if degrees == 0 { population.times.doubt_of_lone_sample() } else { 0.0 };
        let unlike = self.distance_to(time).max(self.unlike_share(population.times));
        let mut doubt = all * unlike + unmeasured * lone;
        if let Some(slope) = self.slope() {
            // Untimed launches are taken to be of the mean time.
            let untimed = population.launches.saturating_sub(population.times.count) as f64;
            let of_untimed = untimed * slope.abs() * population.times.variance().sqrt();
            // A perfect fit can be off by what counts as an equal time, as measuring changes times.
            let misfit = all * slope.abs() * tolerance(time);
            return Some(Prediction {
                value: all * each,
                noise,
                bias: each.abs() * doubt + of_untimed + misfit,
            });
        }
        let (variation, rarity) = (population.times.variation(), (UNSEEN / n).min(1.0));
        // Stand-ins cannot show whether the samples include any of the long launches.
        let is_blind = self.has_stand_ins && self.agree();
        let hidden = if is_blind { population.times.hidden_in_long_launches(rarity) } else { 0.0 };
        doubt += (variation * unmeasured * rarity).max(all * hidden);
        let distance = relative_distance(self.mean_time, time);
        doubt += all * (distance - self.distance_to(time)).max(0.0);
        // Values that differ are more likely to follow the time than not.
        let follows_time = distance > 0.0 && self.has_stand_ins && !self.agree();
        let factor = if follows_time { time / self.mean_time } else { 1.0 };
        // Stand-ins may be far off, so no launch is taken to lie beyond all samples.
        let scaled = (each * factor).clamp(self.least, self.greatest);
        let (value, noise) = (all * scaled, noise * factor.max(1.0));
        // Most samples are early ones, so their mean is off if the work has changed since.
        let drift = Some(all * (self.late_mean - self.mean).abs()).filter(|&drift| drift > noise);
        Some(Prediction { value, noise, bias: each.abs() * doubt + drift.unwrap_or(0.0) })
    }

    /// A ratio over the population, as the mean of its launches' ratios.
    pub fn ratio(&self, population: Population) -> Option<Prediction> {
        let mut mean = self.sum(population)?.scaled(1.0 / population.launches as f64);
        // What it would change if long launches weighed more, as they do in the true ratio.
        if self.mean_time > 0.0 {
            mean.bias += (self.products / self.count as f64 / self.mean_time).abs();
        }
        Some(mean)
    }
}

#[cfg(test)]
mod tests;
