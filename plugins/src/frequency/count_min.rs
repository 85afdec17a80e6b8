//! Count-Min: never below the exact weight, and above it by at most `e / columns` of the total.

use std::f64::consts::E;

use asap_sketchlib::{CountMinSketch, DataInput, FastPath, Vector2D};
use transom_plugin_api::{Bound, ErrorKind, Estimate, Grant, Weights};

use super::interval::Interval;
use super::matrix::{Matrix, Shape};

#[derive(Clone)]
pub struct CountMin(CountMinSketch<Vector2D<f64>, FastPath>);

impl Matrix for CountMin {
    const NAME: &str = "count-min-heap";
    const SUMMARY: &str = "Heavy keys and their weights, never underestimated";
    const WEIGHTS: Weights = Weights::NonNegative;
    const ERROR: ErrorKind = ErrorKind::ShareOfL1;

    fn shape(grant: &Grant) -> Shape {
        let (rows, columns) = (grant.delta.recip().ln().ceil().max(1.0), (E / grant.epsilon).log2().ceil().exp2());
        // This many keys keep every key that outweighs the error, even one that is heavy in no single pane.
        Shape { rows, columns, keys: columns / E, bound: Bound { epsilon: E / columns, delta: (-rows).exp() } }
    }

    fn zeroed(rows: usize, columns: usize) -> Self {
        Self(CountMinSketch::with_dimensions(rows, columns))
    }

    fn counters(&self) -> &Vector2D<f64> {
        self.0.as_storage()
    }

    fn counters_mut(&mut self) -> &mut [f64] {
        self.0.as_storage_mut().as_mut_slice()
    }

    fn add(&mut self, key: u64, weight: f64) {
        self.0.update_weighted(&DataInput::U64(key), weight);
    }

    fn weight(&self, key: u64) -> f64 {
        self.0.estimate(&DataInput::U64(key))
    }

    fn norm(&self, mass: f64, _epsilon: f64) -> f64 {
        mass
    }

    fn range(estimate: f64, error: f64) -> Interval {
        Interval { lower: (estimate - error).max(0.0), upper: estimate.max(0.0) }
    }

    fn join(products: &mut [f64], error: f64) -> Estimate {
        let least = products.iter().copied().fold(f64::INFINITY, f64::min);
        let Interval { lower, upper } = Self::range(least, error);
        Estimate::within(least, lower, upper)
    }
}
