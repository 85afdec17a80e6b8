//! What a family says about itself, as data that a planner can compare without knowing the family.
//!
//! These types cross the boundary as JSON. A reader skips fields it does not know and reads unknown names as
//! `Unknown`, so either side may be the newer one. A field added later needs `#[serde(default)]`.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A family's name, abilities and kind of guarantee.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Declaration {
    /// Lower-case letters, digits, `-` and `_`.
    pub name: String,
    /// One line for `transom plugin list`.
    #[serde(default)]
    pub summary: String,
    pub statistics: Vec<Statistic>,
    pub weights: Weights,
    pub error: ErrorKind,
    #[serde(default)]
    pub capabilities: Vec<Capability>,
    /// The version of the family's encoding. States encoded under another version are not decoded.
    #[serde(default)]
    pub state_version: u32,
}

impl Declaration {
    pub fn new(name: &str, summary: &str, statistics: &[Statistic], weights: Weights, error: ErrorKind) -> Self {
        let (name, summary, statistics) = (name.into(), summary.into(), statistics.to_vec());
        Self { name, summary, statistics, weights, error, capabilities: Vec::new(), state_version: 0 }
    }

    pub fn with_capabilities(self, capabilities: &[Capability]) -> Self {
        Self { capabilities: capabilities.to_vec(), ..self }
    }

    pub fn with_state_version(self, state_version: u32) -> Self {
        Self { state_version, ..self }
    }

    pub fn answers(&self, statistic: Statistic) -> bool {
        self.statistics.contains(&statistic)
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }

    /// Whether a plan may use `capability` on weights known to be `weights`.
    pub fn supports(&self, capability: Capability, weights: Weights) -> bool {
        // Taking fractions back out of a float sum leaves rounding behind, which a sliding window would pile up.
        let drifts = matches!(capability, Capability::Subtract | Capability::Delete)
            && weights != Weights::Whole
            && self.weights != Weights::Ignored;
        self.has(capability) && self.weights.takes(weights) && !drifts
    }
}

/// What a family can be asked. Each has a variant in [`Ask`](crate::Ask).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Statistic {
    HeavyItems,
    Weight,
    Quantile,
    DistinctCount,
    Entropy,
    KeySet,
    #[serde(other)]
    Unknown,
}

/// The weights that a family takes with its keys, or that a column is known to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Weights {
    /// Whole numbers from 0 to 2^53.
    Whole,
    /// Finite and not below zero.
    NonNegative,
    Finite,
    /// The family weighs nothing, so any float will do, NaN included.
    Ignored,
    #[serde(other)]
    Unknown,
}

impl Weights {
    /// Whether every weight of the kind `offered` is one of these.
    pub fn takes(self, offered: Weights) -> bool {
        use Weights::*;
        matches!(
            (self, offered),
            (Ignored, _) | (Finite, Finite | NonNegative | Whole) | (NonNegative, NonNegative | Whole) | (Whole, Whole)
        )
    }

    #[inline]
    pub fn admits(self, weight: f64) -> bool {
        match self {
            Self::Whole => (0.0..=(1u64 << 53) as f64).contains(&weight) && weight as i64 as f64 == weight,
            Self::NonNegative => (0.0..f64::INFINITY).contains(&weight),
            Self::Finite => weight.is_finite(),
            Self::Ignored => true,
            Self::Unknown => false,
        }
    }
}

/// What a family's epsilon is a share of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// No error at all.
    Exact,
    /// The exact value. For a quantile between two values, their magnitudes interpolated; for entropy, at least a bit.
    RelativeValue,
    /// The number of values: the estimate is an exact quantile for some rank within epsilon of the one asked.
    Rank,
    /// The sum of the magnitudes of all the weights that were added, before any of them cancel.
    ShareOfL1,
    /// The root of the sum of the squares of all keys' weights.
    ShareOfL2,
    #[serde(other)]
    Unknown,
}

/// An optional operation or property.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Capability {
    /// Takes a merged state back out, without drift in any estimate. See [`Declaration::supports`]. A key that is
    /// heavy only once others have left may go unlisted, within the [`Margin`](crate::Margin).
    Subtract,
    /// Takes items back out, without drift.
    Delete,
    /// Estimates the size of an equi-join.
    Join,
    /// An estimate does not depend on how the items were split and merged, but for float rounding. Its range, and
    /// which keys are listed as heavy, still may.
    OrderFreeMerge,
    /// Lower and upper values always hold, not just with probability 1 - delta, so they can certify an exact answer.
    CertainBounds,
    #[serde(other)]
    Unknown,
}

/// The error that a user allows: more than `epsilon` with probability at most `delta`, for each estimate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grant {
    pub epsilon: f64,
    pub delta: f64,
    /// How many heavy items a state must be able to list.
    #[serde(default)]
    pub capacity: u32,
}

impl Grant {
    pub fn new(epsilon: f64, delta: f64) -> Self {
        Self { epsilon, delta, capacity: 0 }
    }

    pub fn with_capacity(self, capacity: u32) -> Self {
        Self { capacity, ..self }
    }
}

/// The guarantee that a sizing achieves, in the family's [`ErrorKind`]. Never looser than the grant.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bound {
    pub epsilon: f64,
    pub delta: f64,
}

/// What states of one sizing cost once they have outgrown their exact form.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// For each item built into a state or passed as an edge.
    pub update_ns: f64,
    /// For each part of a merge or an estimate.
    pub merge_ns: f64,
    /// For each output of an estimate.
    pub estimate_ns: f64,
    /// The size at which a typical state stops growing.
    pub bytes: f64,
    /// What each key (or value, without keys) adds until then.
    pub bytes_per_item: f64,
}

impl Cost {
    /// The expected size of a state of so many distinct keys, or so many values.
    pub fn state_bytes(&self, items: f64) -> f64 {
        self.bytes.min(items * self.bytes_per_item)
    }

    /// How much of its full size such a state has reached. `merge_ns` and `estimate_ns` shrink about in proportion.
    pub fn fill(&self, items: f64) -> f64 {
        if self.bytes > 0.0 { self.state_bytes(items) / self.bytes } else { 1.0 }
    }
}

/// A family's answer to a grant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sizing {
    pub params: Params,
    pub bound: Bound,
    pub cost: Cost,
}

impl Sizing {
    /// `params` come back to [`Family::new`](crate::Family::new) bit for bit.
    pub fn new(params: &[f64], bound: Bound, cost: Cost) -> Self {
        Self { params: Params(params.into()), bound, cost }
    }
}

/// A family's dimensions, opaque to the host. States combine only under equal params.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Vec<u64>", into = "Vec<u64>")]
pub struct Params(pub(crate) Arc<[f64]>);

impl Params {
    fn bits(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|number| number.to_bits())
    }
}

impl From<Vec<u64>> for Params {
    fn from(bits: Vec<u64>) -> Self {
        Self(bits.into_iter().map(f64::from_bits).collect())
    }
}

impl From<Params> for Vec<u64> {
    fn from(params: Params) -> Self {
        params.bits().collect()
    }
}

impl PartialEq for Params {
    fn eq(&self, other: &Self) -> bool {
        self.bits().eq(other.bits())
    }
}

impl Eq for Params {}

impl Hash for Params {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_usize(self.0.len());
        self.bits().for_each(|bits| hasher.write_u64(bits));
    }
}
