//! Families that summarise values, for quantiles.

mod ddsketch;
mod kll;

pub use ddsketch::DdSketch;
pub use kll::Kll;

/// The least and the greatest of some values, NaN aside.
#[derive(Clone, Copy, Debug)]
struct Extremes {
    least: f64,
    greatest: f64,
}

impl Extremes {
    const NONE: Self = Self { least: f64::INFINITY, greatest: f64::NEG_INFINITY };

    /// Plain comparisons skip NaN too, and cost less than `f64::min`.
    #[inline]
    fn with(self, other: Self) -> Self {
        Self {
            least: if other.least < self.least { other.least } else { self.least },
            greatest: if other.greatest > self.greatest { other.greatest } else { self.greatest },
        }
    }

    #[inline]
    fn with_value(self, value: f64) -> Self {
        self.with(Self { least: value, greatest: value })
    }

    fn clamp(self, value: f64) -> f64 {
        value.max(self.least).min(self.greatest)
    }
}
