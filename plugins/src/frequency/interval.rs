//! Sums that round outwards, so that a bound survives float arithmetic.

use std::ops::{Add, Neg};

/// A range that holds an exact sum. It stays a single point for as long as no addition has to round.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Interval {
    pub lower: f64,
    pub upper: f64,
}

impl Interval {
    pub fn point(value: f64) -> Self {
        Self { lower: value, upper: value }
    }

    pub fn middle(self) -> f64 {
        (self.lower + self.upper) / 2.0
    }

    pub fn width(self) -> f64 {
        self.upper - self.lower
    }

    /// What must be added to `base`, end by end, to reach this.
    pub fn beyond(self, base: Self) -> Self {
        self + Self { lower: -base.lower, upper: -base.upper }
    }

    /// The overlap with `other`, or the nearest end of this where there is none.
    pub fn narrowed(self, other: Self) -> Self {
        let inside = |end: f64| end.max(self.lower).min(self.upper);
        Self { lower: inside(other.lower), upper: inside(other.upper) }
    }

    pub fn hull(self, other: Self) -> Self {
        Self { lower: self.lower.min(other.lower), upper: self.upper.max(other.upper) }
    }
}

impl Add for Interval {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { lower: 0.0 - sum_up(-self.lower, -other.lower), upper: sum_up(self.upper, other.upper) }
    }
}

impl Neg for Interval {
    type Output = Self;

    fn neg(self) -> Self {
        Self { lower: -self.upper, upper: -self.lower }
    }
}

#[inline]
fn sum_up(a: f64, b: f64) -> f64 {
    let sum = a + b;
    // Knuth's two-sum gives exactly what rounding lost.
    let from_b = sum - a;
    let lost = (a - (sum - from_b)) + (b - from_b);
    // At least one step up, without the branches of `next_up`.
    sum + if lost > 0.0 { sum.abs() * f64::EPSILON } else { 0.0 }
}
