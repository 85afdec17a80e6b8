//! Questions for a state, and their answers.
#![allow(unsafe_code, reason = "deriving StableAbi implements an unsafe trait")]

use abi_stable::StableAbi;

use crate::{Quantiles, Statistic};

/// One question, put to every output of a call.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Ask<'a> {
    /// One estimate for each rank, in order, or none for an empty state.
    Quantiles(Quantiles<'a>),
    /// At most so many keys, heaviest first, and a [`Margin`].
    HeavyItems(u32),
    /// One estimate for each key, in order. A key that was never seen weighs 0.
    Weights(&'a [u64]),
    /// One estimate of the number of keys.
    DistinctCount,
    /// One estimate of the Shannon entropy of the keys' weights, in bits, or none without any weight.
    Entropy,
    /// Every key, ascending, with how often it was added. After a subtraction, a negative count marks a removal.
    Keys,
}

impl Ask<'_> {
    pub fn statistic(&self) -> Statistic {
        match self {
            Self::Quantiles(_) => Statistic::Quantile,
            Self::HeavyItems(_) => Statistic::HeavyItems,
            Self::Weights(_) => Statistic::Weight,
            Self::DistinctCount => Statistic::DistinctCount,
            Self::Entropy => Statistic::Entropy,
            Self::Keys => Statistic::KeySet,
        }
    }
}

/// An estimate, and the range in which the guarantee puts the exact value. A side without a bound is infinite.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, StableAbi)]
pub struct Estimate {
    /// 0 where the question is not about keys.
    pub key: u64,
    pub value: f64,
    pub lower: f64,
    pub upper: f64,
}

impl Estimate {
    pub fn exact(value: f64) -> Self {
        Self::within(value, value, value)
    }

    /// The range is widened, if need be, to hold `value`.
    pub fn within(value: f64, lower: f64, upper: f64) -> Self {
        Self { key: 0, value, lower: lower.min(value), upper: upper.max(value) }
    }

    pub fn of_key(self, key: u64) -> Self {
        Self { key, ..self }
    }
}

/// What an answer about weights says beyond the keys that it lists.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, StableAbi)]
pub struct Margin {
    /// The guarantee as an absolute number: how far an estimate may be from the exact weight.
    pub error: f64,
    /// No key that the answer leaves out weighs less.
    pub unlisted_lower: f64,
    /// No key that the answer leaves out weighs more.
    pub unlisted_upper: f64,
}

impl Margin {
    /// Promises nothing.
    pub const UNKNOWN: Self = Self::of_error(f64::INFINITY);

    /// Promises nothing about unlisted keys.
    pub const fn of_error(error: f64) -> Self {
        Self { error, unlisted_lower: f64::NEG_INFINITY, unlisted_upper: f64::INFINITY }
    }
}

/// Collects the answer for one output.
pub struct Answer<'a> {
    pub(crate) estimates: &'a mut Vec<Estimate>,
    pub(crate) margin: &'a mut Margin,
}

impl Answer<'_> {
    #[inline]
    pub fn push(&mut self, estimate: Estimate) {
        self.estimates.push(estimate);
    }

    pub fn set_margin(&mut self, margin: Margin) {
        *self.margin = margin;
    }

    /// Answers [`Ask::HeavyItems`] with the `n` heaviest `candidates`. `margin` covers the keys that are not
    /// candidates, and is widened here to cover the candidates that are cut.
    pub fn push_heaviest(&mut self, n: u32, mut candidates: Vec<Estimate>, mut margin: Margin) {
        let heaviest_first = |a: &Estimate, b: &Estimate| b.value.total_cmp(&a.value).then(a.key.cmp(&b.key));
        let n = n as usize;
        if n < candidates.len() {
            candidates.select_nth_unstable_by(n, heaviest_first);
            for cut in candidates.drain(n..) {
                margin.unlisted_lower = margin.unlisted_lower.min(cut.lower);
                margin.unlisted_upper = margin.unlisted_upper.max(cut.upper);
            }
        }
        candidates.sort_unstable_by(heaviest_first);
        self.estimates.extend(candidates);
        self.set_margin(margin);
    }
}
