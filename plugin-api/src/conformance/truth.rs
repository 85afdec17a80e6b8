//! Exact answers, and how far estimates are from them.

use std::collections::HashMap;

use super::{Outcome, require};
use crate::{Answer, Ask, Bound, ErrorKind, Estimate, Items, Margin, Quantiles, RankMethod, Weights, nan_first};

/// Sums in another order differ by about this share.
pub(super) const ROUNDING: f64 = 1e-9;

/// How a number of estimates did.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Score {
    pub estimates: usize,
    /// Those that were off by more than epsilon, or whose range did not hold the exact value.
    pub misses: usize,
    /// Those whose range did not hold the exact value.
    pub outside: usize,
    /// The largest error, in the units of epsilon.
    pub worst: f64,
}

impl Score {
    pub(super) fn add(&mut self, error: f64, inside: bool, epsilon: f64) {
        let error = if error.is_nan() { f64::INFINITY } else { error };
        self.estimates += 1;
        self.misses += usize::from(error > epsilon || !inside);
        self.outside += usize::from(!inside);
        self.worst = self.worst.max(error);
    }

    /// Allows for chance: a family that misses with probability delta exactly still passes.
    pub(super) fn keeps(&self, bound: Bound, certain: bool) -> Outcome {
        let Self { estimates, misses, outside, worst } = *self;
        require(!certain || outside == 0, || format!("{outside} of its certain bounds did not hold"))?;
        let expected = bound.delta * estimates as f64;
        require(misses as f64 <= expected + 4.0 * expected.sqrt(), || {
            format!("{misses} of {estimates} estimates miss {bound:?} or their own range; the worst error is {worst}")
        })
    }
}

/// Everything about some items.
pub(super) struct Truth {
    kind: ErrorKind,
    epsilon: f64,
    sorted: Vec<f64>,
    pub weights: HashMap<u64, f64>,
    l1: f64,
    l2: f64,
}

impl Truth {
    pub fn new(items: Items, taken: Weights, kind: ErrorKind, epsilon: f64) -> Self {
        let (mut sorted, mut weights, mut l1) = (Vec::new(), HashMap::new(), 0.0);
        if items.keys.is_empty() {
            sorted.extend(items.values);
            sorted.sort_unstable_by(nan_first);
        } else {
            for (key, weight) in items.weighted() {
                let weight = if taken == Weights::Ignored { 1.0 } else { weight };
                *weights.entry(key).or_default() += weight;
                l1 += weight.abs();
            }
        }
        let l2 = weights.values().fold(0.0, |sum: f64, weight| sum + weight * weight).sqrt();
        Self { kind, epsilon, sorted, weights, l1, l2 }
    }

    pub fn judge(&self, ask: &Ask, row: &[Estimate], margin: Margin, score: &mut Score) -> Outcome {
        let expect =
            |count: usize| require(row.len() == count, || format!("{ask:?} got {row:?}, not {count} estimates"));
        match *ask {
            Ask::Quantiles(quantiles) => {
                expect(if self.sorted.is_empty() { 0 } else { quantiles.ranks.len() })?;
                quantiles
                    .ranks
                    .iter()
                    .zip(row)
                    .for_each(|(&rank, got)| self.quantile(rank, quantiles.method, got, score));
            }
            Ask::HeavyItems(n) => {
                expect(self.weights.len().min(n as usize))?;
                require(row.iter().all(|got| self.weights.contains_key(&got.key)), || {
                    "it lists a key it never saw".into()
                })?;
                row.iter().for_each(|got| self.weight(got, score));
                self.unlisted(row, margin, score);
            }
            Ask::Weights(_) => row.iter().for_each(|got| self.weight(got, score)),
            Ask::Keys => {
                expect(self.weights.len())?;
                row.iter().for_each(|got| self.weight(got, score));
            }
            Ask::DistinctCount => {
                let count = self.weights.len() as f64;
                self.number(&row[0], count, count, 0.0, score);
            }
            Ask::Entropy => {
                expect(usize::from(self.l1 > 0.0))?;
                let shares = self.weights.values().map(|weight| weight / self.l1).filter(|&share| share > 0.0);
                let entropy: f64 = shares.map(|share| -share * share.log2()).sum();
                row.iter().for_each(|got| self.number(got, entropy, entropy.max(1.0), ROUNDING, score));
            }
        }
        Ok(())
    }

    /// What epsilon is a share of, for a value of this magnitude.
    fn base(&self, magnitude: f64) -> f64 {
        match self.kind {
            ErrorKind::ShareOfL1 => self.l1,
            ErrorKind::ShareOfL2 => self.l2,
            _ => magnitude,
        }
    }

    fn share(&self, excess: f64, magnitude: f64) -> f64 {
        if excess <= 0.0 { 0.0 } else { excess / self.base(magnitude) }
    }

    fn number(&self, got: &Estimate, exact: f64, magnitude: f64, rounding: f64, score: &mut Score) {
        let error = self.share((got.value - exact).abs() - rounding, magnitude);
        score.add(error, got.lower - rounding <= exact && exact <= got.upper + rounding, self.epsilon);
    }

    fn weight(&self, got: &Estimate, score: &mut Score) {
        let exact = self.weights.get(&got.key).copied().unwrap_or(0.0);
        self.number(got, exact, exact.abs(), 1e-12 * self.l1, score);
    }

    /// The margin must cover every key left out, and none may outweigh a listed key by more than two errors.
    fn unlisted(&self, row: &[Estimate], margin: Margin, score: &mut Score) {
        let left_out = self.weights.iter().filter(|(key, _)| row.iter().all(|got| got.key != **key));
        let (least, most) =
            left_out.fold((0.0, f64::NEG_INFINITY), |(least, most), (_, &w)| (w.min(least), w.max(most)));
        let lightest = row.iter().map(|got| self.weights[&got.key]).fold(f64::INFINITY, f64::min);
        let rounding = 1e-12 * self.l1;
        let inside = margin.unlisted_lower - rounding <= least && most.max(0.0) <= margin.unlisted_upper + rounding;
        score.add(self.share((most - lightest) / 2.0 - rounding, most.abs()), inside, self.epsilon);
    }

    fn quantile(&self, rank: f64, method: RankMethod, got: &Estimate, score: &mut Score) {
        let of = |map: fn(f64) -> f64| {
            let (mut estimates, mut margin) = (Vec::new(), Margin::UNKNOWN);
            let value_at = |position| Estimate::exact(map(self.sorted[position as usize]));
            let out = &mut Answer { estimates: &mut estimates, margin: &mut margin };
            Quantiles { ranks: &[rank], method }.answer(self.sorted.len() as u64, value_at, out);
            estimates[0].value
        };
        let (exact, magnitude) = (of(|value| value), of(f64::abs));
        if nan_first(&exact, &got.value).is_eq() {
            score.add(0.0, true, self.epsilon);
        } else if self.kind == ErrorKind::Rank {
            let count = self.sorted.len() as f64;
            // An interpolated value lies between its neighbours' positions.
            let first = self.sorted.partition_point(|value| nan_first(value, &got.value).is_lt()) as f64 - 1.0;
            let last = self.sorted.partition_point(|value| nan_first(value, &got.value).is_le()) as f64;
            let position = rank * (count - 1.0);
            let error = (first - position).max(position - last).max(0.0) / count;
            score.add(error, (got.lower..=got.upper).contains(&exact), self.epsilon);
        } else {
            self.number(got, exact, magnitude, 1e-14 * magnitude + f64::MIN_POSITIVE, score);
        }
    }
}
