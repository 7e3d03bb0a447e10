//! A best estimate between the least and the most that the truth can be.

use std::iter::Sum;
use std::ops::{Add, Mul};

#[derive(Clone, Copy, Debug, Default, PartialEq, derive_more::Add, derive_more::AddAssign)]
pub struct Bounds {
    pub low: f64,
    pub best: f64,
    pub high: f64,
}

impl Bounds {
    pub fn exact(value: f64) -> Self {
        Self { low: value, best: value, high: value }
    }

    /// The least, the mean and the greatest. `None` without a value.
    pub fn of_all(values: impl Iterator<Item = f64> + Clone) -> Option<Self> {
        let mean = values.clone().reduce(f64::add)? / values.clone().count() as f64;
        Some(values.fold(Self::exact(mean), Self::including))
    }

    pub fn including(self, value: f64) -> Self {
        Self { low: self.low.min(value.max(0.0)), high: self.high.max(value), ..self }
    }

    pub fn spanning(self, other: Self) -> Self {
        self.including(other.low).including(other.high)
    }

    pub fn widened(self, by: f64) -> Self {
        self.including(self.low - by).including(self.high + by)
    }

    /// The limits win where the two disagree.
    pub fn within(self, least: f64, most: f64) -> Self {
        self.map(|value| value.min(most).max(least).max(0.0))
    }

    /// A part is what the others leave of the total. `all` includes the part.
    pub fn narrowed(self, all: Self, total: Self) -> Self {
        self.within(total.low - (all.high - self.high), total.high - (all.low - self.low))
    }

    pub fn map(self, change: impl Fn(f64) -> f64) -> Self {
        Self { low: change(self.low), best: change(self.best), high: change(self.high) }
    }

    pub fn uncertainty(self) -> f64 {
        (self.high - self.best).max(self.best - self.low)
    }
}

impl Mul<f64> for Bounds {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        let (one, other) = (self.low * factor, self.high * factor);
        Self { low: one.min(other), best: self.best * factor, high: one.max(other) }
    }
}

impl Sum for Bounds {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Self::add)
    }
}
