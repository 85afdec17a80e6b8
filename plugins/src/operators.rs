//! Range functions over how often each value occurs. Both zeros are one value, and so are all NaNs.

use foldhash::HashMap;
use transom_plugin_api::{Operator, OperatorDeclaration, Refusal, key_of_value};

/// Counts the values of one window after another, in one table.
#[derive(Default)]
struct Occurrences {
    places: HashMap<u64, usize>,
    /// In order of first appearance, so that a sum over them does not depend on the hash seed.
    counts: Vec<u32>,
}

impl Occurrences {
    fn count(&mut self, values: &[f64]) -> &[u32] {
        self.places.clear();
        // Clearing takes time in proportion to capacity, which one long window would inflict on all later ones.
        self.places.shrink_to(4 * values.len());
        self.counts.clear();
        for run in values.chunk_by(|a, b| a == b) {
            let place = *self.places.entry(key_of_value(run[0])).or_insert(self.counts.len());
            match self.counts.get_mut(place) {
                Some(count) => *count += run.len() as u32,
                None => self.counts.push(run.len() as u32),
            }
        }
        &self.counts
    }
}

/// `distinct_over_time`.
#[derive(Default)]
pub struct DistinctOverTime(Occurrences);

impl Operator for DistinctOverTime {
    fn declare() -> OperatorDeclaration {
        OperatorDeclaration::new("distinct_over_time", "The number of different values in the window", 7.0)
    }

    fn evaluate(&mut self, values: &[f64]) -> Result<Option<f64>, Refusal> {
        Ok(Some(self.0.count(values).len() as f64))
    }
}

/// `entropy_over_time`.
#[derive(Default)]
pub struct EntropyOverTime(Occurrences);

impl Operator for EntropyOverTime {
    fn declare() -> OperatorDeclaration {
        OperatorDeclaration::new("entropy_over_time", "The Shannon entropy of the window's values, in bits", 8.0)
    }

    fn evaluate(&mut self, values: &[f64]) -> Result<Option<f64>, Refusal> {
        let total = values.len() as f64;
        Ok(Some(self.0.count(values).iter().map(|&count| entropy_term(count.into(), total)).sum()))
    }
}

/// What a key of this weight adds to the entropy, in bits.
pub(crate) fn entropy_term(weight: f64, total: f64) -> f64 {
    if weight > 0.0 && weight < total { weight / total * (total / weight).log2() } else { 0.0 }
}
