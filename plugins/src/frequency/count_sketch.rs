//! Count Sketch: unbiased, for weights of either sign, with an error that is a share of the L2 norm.

use std::f64::consts::SQRT_2;

use asap_sketchlib::{DataInput, FastPath, Vector2D};
use transom_plugin_api::{Bound, ErrorKind, Estimate, Grant, Weights};

use super::interval::Interval;
use super::matrix::{MOST_ROWS, Matrix, Shape};

#[derive(Clone)]
pub struct CountSketch(asap_sketchlib::CountSketch<Vector2D<f64>, FastPath>);

/// The chance that the median of `rows` fails or that all of them understate the norm, if each fails with chance `p`.
fn failure(rows: i32, p: f64) -> f64 {
    let choose = |k: i32| (0..k).map(|i| f64::from(rows - i) / f64::from(i + 1)).product::<f64>();
    (rows / 2 + 1..=rows).map(|k| choose(k) * p.powi(k) * (1.0 - p).powi(rows - k)).sum::<f64>() + p.powi(rows)
}

impl Matrix for CountSketch {
    const NAME: &str = "count-sketch-heap";
    const SUMMARY: &str = "Heavy keys and their weights, of either sign";
    const WEIGHTS: Weights = Weights::Finite;
    const ERROR: ErrorKind = ErrorKind::ShareOfL2;

    fn shape(grant: &Grant) -> Shape {
        // Beyond a half, the rows could not bound the norm.
        let epsilon = grant.epsilon.min(0.5);
        let with_rows = |rows: i32| {
            // By Chebyshev, a row is off by more than epsilon with chance at most 1 / (columns * epsilon^2).
            let delta = |columns: f64| failure(rows, (columns * epsilon * epsilon).recip());
            let mut columns = (3.0 / (epsilon * epsilon)).log2().ceil().exp2();
            while delta(columns) > grant.delta {
                columns *= 2.0;
            }
            let bound = Bound { epsilon, delta: delta(columns) };
            Shape { rows: rows.into(), columns, keys: (epsilon * epsilon).recip(), bound }
        };
        let smaller = |a: Shape, b: Shape| if b.rows * b.columns < a.rows * a.columns { b } else { a };
        (3..=MOST_ROWS as i32).step_by(2).map(with_rows).fold(with_rows(1), smaller)
    }

    fn zeroed(rows: usize, columns: usize) -> Self {
        Self(asap_sketchlib::CountSketch::with_dimensions(rows, columns))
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
        // A negated empty counter is -0.
        self.0.estimate(&DataInput::U64(key)) + 0.0
    }

    fn norm(&self, _mass: f64, epsilon: f64) -> f64 {
        // A row's sum of squares estimates the squared norm, with twice the relative variance of a weight.
        let squares = |row| self.counters().row_slice(row).iter().map(|counter| counter * counter).sum();
        ((0..self.0.rows()).map(squares).fold(0.0, f64::max) / (1.0 - SQRT_2 * epsilon)).sqrt()
    }

    fn range(estimate: f64, error: f64) -> Interval {
        Interval { lower: estimate - error, upper: estimate + error }
    }

    fn join(products: &mut [f64], error: f64) -> Estimate {
        let median = *products.select_nth_unstable_by(products.len() / 2, f64::total_cmp).1;
        Estimate::within(median, median - SQRT_2 * error, median + SQRT_2 * error)
    }
}
