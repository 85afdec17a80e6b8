//! `deriv` and `predict_linear`.
//!
//! The least-squares formula cancels heavily, so the result shows how each product was rounded. The products are
//! therefore taken window by window from the store's own origin, and nothing is carried between windows.

use multiversion::multiversion;

use super::Kernel;
use super::timeline::Timeline;
use crate::executor::numeric::Total;
use crate::executor::vector::ABSENT;
use crate::model::{Grid, Result, Time};

pub struct Regression<'a> {
    /// For a prediction: the steps, and how many seconds past each to predict.
    horizon: Option<(Grid, &'a [f64])>,
    seconds: Vec<f64>,
    products: Vec<f64>,
}

impl<'a> Regression<'a> {
    pub fn new(horizon: Option<(Grid, &'a [f64])>) -> Self {
        Self { horizon, seconds: Vec::new(), products: Vec::new() }
    }
}

impl Kernel for Regression<'_> {
    fn evaluate(&mut self, timeline: &Timeline, out: &mut [f64]) -> Result<()> {
        for (step, (window, out)) in timeline.layout.windows.iter().zip(out).enumerate() {
            let (times, values) = (&timeline.layout.times[window.clone()], &timeline.values[window.clone()]);
            *out = match self.horizon {
                _ if values.len() < 2 => ABSENT,
                None => fit(self, times, values, times[0]).0,
                Some((grid, ahead)) => {
                    let (slope, now) = fit(self, times, values, grid.time(step));
                    slope * ahead[step] + now
                }
            };
        }
        Ok(())
    }
}

/// The slope per second, and the line's value at `origin`.
#[multiversion(targets("x86_64+avx2+fma"))]
fn fit(scratch: &mut Regression<'_>, times: &[Time], values: &[f64], origin: Time) -> (f64, f64) {
    if values.iter().all(|&value| value == values[0]) {
        return if values[0].is_finite() { (0.0, values[0]) } else { (f64::NAN, f64::NAN) };
    }
    let Regression { seconds, products, .. } = scratch;
    seconds.resize(times.len(), 0.0);
    products.resize(times.len(), 0.0);
    for (seconds, time) in seconds.iter_mut().zip(times) {
        *seconds = (time - origin) as f64 / 1000.0;
    }
    let mut sum_of_products = |factors: &[f64]| {
        for ((product, seconds), factor) in products.iter_mut().zip(&*seconds).zip(factors) {
            *product = seconds * factor;
        }
        Total::of(products).0.value()
    };
    let (sum_xy, sum_xx) = (sum_of_products(values), sum_of_products(seconds));
    let (sum_x, sum_y, count) = (Total::of(seconds).0.value(), Total::of(values).0.value(), values.len() as f64);
    let slope = (sum_xy - sum_x * sum_y / count) / (sum_xx - sum_x * sum_x / count);
    (slope, sum_y / count - slope * sum_x / count)
}
