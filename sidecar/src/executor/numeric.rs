//! Float arithmetic that several operators share: sums that make up for rounding, variance, ordering and quantiles.

use crate::model::{Reason, Result};

/// Below this share of its terms' magnitude, a result shows how they were rounded.
pub const CANCELLED: f64 = 1e-6;
pub const LANES: usize = 8;

/// A sum that keeps what rounding took from it, and so hardly depends on the order of its terms.
#[derive(Clone, Copy, Debug, Default)]
pub struct Total {
    pub high: f64,
    pub low: f64,
}

impl Total {
    #[inline(always)]
    pub fn add(&mut self, term: f64) {
        let sum = self.high + term;
        let absorbed = sum - self.high;
        self.low += (self.high - (sum - absorbed)) + (term - absorbed);
        self.high = sum;
    }

    #[inline(always)]
    pub fn value(self) -> f64 {
        if self.high.is_finite() { self.high + self.low } else { self.high }
    }

    /// The mean, rounded once, so that the mean of a constant is that constant.
    #[inline(always)]
    pub fn mean(self, count: f64) -> f64 {
        let rough = self.high / count;
        if rough.is_finite() { rough + (rough.mul_add(-count, self.high) + self.low) / count } else { rough }
    }

    /// Whether another order of adding could give a visibly different result.
    #[inline(always)]
    pub fn has_cancelled(self, magnitude: f64) -> bool {
        self.low != 0.0 && self.value().abs() < CANCELLED * magnitude
    }

    pub fn in_order(terms: &[f64]) -> Self {
        let mut total = Self::default();
        terms.iter().for_each(|&term| total.add(term));
        total
    }

    /// The sum of the terms and that of their magnitudes, a vector at a time.
    #[inline(always)]
    pub fn of(terms: &[f64]) -> (Self, f64) {
        let (chunks, rest) = terms.as_chunks::<LANES>();
        let (mut total, mut magnitude) = (Self::default(), 0.0);
        if !chunks.is_empty() {
            let [mut highs, mut lows, mut magnitudes] = [[0.0; LANES]; 3];
            for chunk in chunks {
                for lane in 0..LANES {
                    let mut sum = Self { high: highs[lane], low: lows[lane] };
                    sum.add(chunk[lane]);
                    (highs[lane], lows[lane]) = (sum.high, sum.low);
                    magnitudes[lane] += chunk[lane].abs();
                }
            }
            // Passing through memory keeps the compiler from undoing the vectors to suit this last part.
            let [highs, lows, magnitudes] = std::hint::black_box([highs, lows, magnitudes]);
            for lane in 0..LANES {
                total.add(highs[lane]);
                total.low += lows[lane];
                magnitude += magnitudes[lane];
            }
        }
        for &term in rest {
            total.add(term);
            magnitude += term.abs();
        }
        (total, magnitude)
    }
}

/// What a variance needs, in a form that merges. Any value that is not finite makes it NaN.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moments {
    pub count: f64,
    pub mean: f64,
    /// The sum of squared distances from the mean.
    pub squares: f64,
}

impl Moments {
    pub fn of(values: &[f64]) -> Self {
        let (Some(&first), count) = (values.first(), values.len() as f64) else { return Self::default() };
        // Measured from the first value, a constant has exactly no spread.
        let shift = values.iter().map(|value| value - first).sum::<f64>() / count;
        let squares = values.iter().map(|value| (value - first - shift).powi(2)).sum();
        Self { count, mean: first + shift, squares }
    }

    pub fn merge(self, other: Self) -> Self {
        if self.count == 0.0 || other.count == 0.0 {
            return if self.count == 0.0 { other } else { self };
        }
        let (count, distance) = (self.count + other.count, other.mean - self.mean);
        let shift = distance * (other.count / count);
        Self { count, mean: self.mean + shift, squares: self.squares + other.squares + distance * shift * self.count }
    }

    pub fn variance(self) -> f64 {
        self.squares / self.count
    }

    /// Whether the spread is so small beside the mean, or so vast, that other arithmetic gives another result.
    pub fn shows_rounding(self) -> bool {
        self.squares.is_infinite() || self.squares > 0.0 && self.variance().sqrt() < CANCELLED * self.mean.abs()
    }
}

/// An integer that orders as the value does, with NaN lowest.
#[inline(always)]
pub fn order_key(value: f64) -> i64 {
    let bits = value.to_bits() as i64;
    if value.is_nan() { i64::MIN } else { bits ^ ((bits >> 63) & i64::MAX) }
}

#[inline(always)]
pub fn from_order_key(key: i64) -> f64 {
    if key == i64::MIN { f64::NAN } else { f64::from_bits((key ^ ((key >> 63) & i64::MAX)) as u64) }
}

/// The store warns of a rank outside 0 to 1.
pub fn check_ranks(ranks: &[f64]) -> Result<()> {
    if ranks.iter().all(|rank| (0.0..=1.0).contains(rank)) { Ok(()) } else { Err(Reason::StoreVerdict) }
}

/// Where a quantile lies among sorted values.
#[derive(Clone, Copy)]
pub struct Position {
    pub below: usize,
    pub above: usize,
    weight: f64,
}

impl Position {
    #[inline(always)]
    pub fn of(rank: f64, count: usize) -> Self {
        let exact = rank * (count - 1) as f64;
        let below = exact as usize;
        Self { below, above: (below + 1).min(count - 1), weight: exact - below as f64 }
    }

    #[inline(always)]
    pub fn between(self, below: f64, above: f64) -> f64 {
        below * (1.0 - self.weight) + above * self.weight
    }
}

/// Finds exact quantiles without sorting.
#[derive(Default)]
pub struct Quantiles {
    keys: Vec<i64>,
    peaks: Vec<f64>,
}

impl Quantiles {
    /// `values` is not empty, and `rank` is from 0 to 1.
    #[inline(always)]
    pub fn of(&mut self, rank: f64, values: &[f64]) -> f64 {
        let position = Position::of(rank, values.len());
        let (from_top, from_bottom) = (values.len() - position.below, position.above + 1);
        self.keys.clear();
        let skipped = if Self::is_in_a_tail(rank, values.len()) && self.keep_tail(values, from_top, from_bottom) {
            if from_top < from_bottom { values.len() - self.keys.len() } else { 0 }
        } else {
            self.keys.extend(values.iter().map(|&value| order_key(value)));
            0
        };
        let (_, &mut below, rest) = self.keys.select_nth_unstable(position.below - skipped);
        let above = rest.iter().copied().min().unwrap_or(below);
        position.between(from_order_key(below), from_order_key(above))
    }

    pub fn is_in_a_tail(rank: f64, count: usize) -> bool {
        count >= 64 && rank.min(1.0 - rank) <= 0.11
    }

    /// Keeps a few more than the values at the nearer end. Fails if there is a NaN.
    ///
    /// If the values are dealt into piles, then n of them are at least the nth greatest of the piles' peaks.
    #[inline(always)]
    fn keep_tail(&mut self, values: &[f64], from_top: usize, from_bottom: usize) -> bool {
        let (wanted, sign) = if from_top < from_bottom { (from_top, 1.0) } else { (from_bottom, -1.0) };
        let piles = (2 * wanted).next_multiple_of(16);
        self.peaks.clear();
        self.peaks.resize(piles, f64::NEG_INFINITY);
        let mut has_nan = false;
        for round in values.chunks(piles) {
            for (peak, &value) in self.peaks.iter_mut().zip(round) {
                *peak = if value * sign > *peak { value * sign } else { *peak };
                has_nan |= value.is_nan();
            }
        }
        if has_nan {
            return false;
        }
        self.keys.extend(self.peaks.iter().map(|&peak| order_key(peak)));
        let threshold = from_order_key(*self.keys.select_nth_unstable(piles - wanted).1);
        self.keys.clear();
        for chunk in values.chunks(64) {
            let mut passing = 0u64;
            for (bit, &value) in chunk.iter().enumerate() {
                passing |= u64::from(value * sign >= threshold) << bit;
            }
            while passing != 0 {
                self.keys.push(order_key(chunk[passing.trailing_zeros() as usize]));
                passing &= passing - 1;
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(1000))]

        #[test]
        fn selection_agrees_with_sorting(
            mut values in prop::collection::vec(prop_oneof![(-5..5).prop_map(f64::from), -1e6..1e6], 1..600),
            odd in prop::sample::select(vec![0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY]),
            rank in prop_oneof![0.0..0.12, 0.88..1.0, 0.0..1.0, Just(0.0), Just(1.0)],
        ) {
            values[0] = odd;
            let found = Quantiles::default().of(rank, &values);
            values.sort_by_key(|&value| order_key(value));
            let position = Position::of(rank, values.len());
            let expected = position.between(values[position.below], values[position.above]);
            prop_assert!(found == expected || found.is_nan() && expected.is_nan(), "{found} is not {expected}");
        }

        #[test]
        fn the_mean_of_a_constant_is_that_constant(value in -1e12..1e12, count in 1..500usize) {
            prop_assert_eq!(Total::of(&vec![value; count]).0.mean(count as f64), value);
        }
    }
}
