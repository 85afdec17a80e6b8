//! `sum_over_time` and `avg_over_time`.

use multiversion::multiversion;

use super::Kernel;
use super::timeline::{Layout, Timeline};
use crate::executor::numeric::{CANCELLED, Total};
use crate::executor::vector::ABSENT;
use crate::model::{Reason, Result};

#[derive(Default)]
pub struct Sums {
    is_mean: bool,
    store_compensates: bool,
    slides: bool,
    /// The sum of the values before each place.
    running: Vec<Total>,
}

impl Sums {
    pub fn new(is_mean: bool, store_compensates: bool) -> Self {
        Self { is_mean, store_compensates, ..Self::default() }
    }

    #[inline(always)]
    fn finish(&self, total: Total, count: f64) -> f64 {
        if self.is_mean { total.mean(count) } else { total.value() }
    }

    /// For sums that cancel or are not finite, where the order of the terms shows.
    #[cold]
    fn in_order(&self, values: &[f64], count: f64) -> Result<f64> {
        let total = Total::in_order(values);
        let hides_the_mean = has_overflowed(total, values) || total.high.is_finite() && !self.store_compensates;
        if self.is_mean && hides_the_mean { Err(Reason::Imprecise) } else { Ok(self.finish(total, count)) }
    }
}

fn has_overflowed(total: Total, values: &[f64]) -> bool {
    !total.high.is_finite() && values.iter().filter(|value| value.is_finite()).sum::<f64>().is_infinite()
}

impl Kernel for Sums {
    fn prepare(&mut self, layout: &Layout) {
        self.slides = layout.slides();
    }

    fn evaluate(&mut self, timeline: &Timeline, out: &mut [f64]) -> Result<()> {
        evaluate(self, timeline, out)
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn evaluate(sums: &mut Sums, timeline: &Timeline, out: &mut [f64]) -> Result<()> {
    let Timeline { layout, values, extras } = timeline;
    let accumulated_magnitude: f64 = extras.iter().sum();
    // A difference of running sums is as good as the window's own sum if it is at least this large.
    let mut trusted_from = f64::NAN;
    if sums.slides {
        sums.running.resize(values.len() + 1, Total::default());
        let (mut total, mut magnitude, mut rounded) = (Total::default(), accumulated_magnitude, 0);
        for (running, &value) in sums.running[1..].iter_mut().zip(values) {
            total.add(value);
            magnitude += value.abs();
            rounded |= total.low.to_bits();
            *running = total;
        }
        if magnitude.is_finite() {
            trusted_from = if rounded == 0 { 0.0 } else { CANCELLED * magnitude };
        }
    }
    for ((window, &count), out) in layout.windows.iter().zip(&layout.counts).zip(out) {
        if window.is_empty() {
            *out = ABSENT;
            continue;
        }
        if sums.slides {
            let (before, mut total) = (sums.running[window.start], sums.running[window.end]);
            total.low -= before.low;
            total.add(-before.high);
            if total.high.abs() >= trusted_from {
                *out = sums.finish(total, count);
                continue;
            }
        }
        let values = &values[window.clone()];
        let (total, magnitude) = Total::of(values);
        let is_plain = magnitude.is_finite() && !total.has_cancelled(magnitude);
        let cancelled_inside = || total.has_cancelled(extras[layout.accumulators_in(window)].iter().sum());
        *out = if is_plain && !(total.has_cancelled(accumulated_magnitude) && cancelled_inside()) {
            sums.finish(total, count)
        } else {
            sums.in_order(values, count)?
        };
    }
    Ok(())
}

#[multiversion(targets("x86_64+avx2+fma"))]
pub fn state_of(timeline: &Timeline) -> Result<[f64; 3]> {
    let (mut total, magnitude) = Total::of(&timeline.values);
    if !magnitude.is_finite() || total.has_cancelled(magnitude) {
        total = Total::in_order(&timeline.values);
    }
    if has_overflowed(total, &timeline.values) {
        return Err(Reason::Imprecise);
    }
    let low = if total.high.is_finite() { total.low } else { 0.0 };
    Ok([total.high, low, magnitude.max(timeline.extras.iter().sum())])
}
