//! `stddev_over_time` and `stdvar_over_time`.

use std::ops::Range;

use super::Kernel;
use super::sliding::Sliding;
use super::timeline::{Layout, Timeline};
use crate::executor::numeric::{Moments, Total};
use crate::executor::vector::ABSENT;
use crate::model::{Reason, Result};

pub struct Spread {
    is_deviation: bool,
    sliding: Sliding<Moments>,
}

impl Spread {
    pub fn new(is_deviation: bool) -> Self {
        Self { is_deviation, sliding: Sliding::default() }
    }
}

fn moments(timeline: &Timeline, places: Range<usize>) -> Moments {
    let Timeline { layout, values, .. } = timeline;
    let (mut moments, mut from) = (Moments::default(), places.start);
    for &(place, count) in &layout.accumulators[layout.accumulators_in(&places)] {
        let accumulated = Moments { count, mean: values[place], squares: values[place + 1] };
        moments = moments.merge(Moments::of(&values[from..place])).merge(accumulated);
        from = place + 2;
    }
    moments.merge(Moments::of(&values[from..places.end]))
}

/// A running variance with compensated sums, which rounds as the store's does.
fn variance_in_order(values: &[f64]) -> f64 {
    let (mut mean, mut squares) = (Total::default(), Total::default());
    for (count, &value) in (1u32..).zip(values) {
        let distance = value - mean.value();
        mean.add(distance / f64::from(count));
        squares.add(distance * (value - mean.value()));
    }
    squares.value() / values.len() as f64
}

impl Kernel for Spread {
    fn prepare(&mut self, layout: &Layout) {
        self.sliding.prepare(layout);
    }

    fn evaluate(&mut self, timeline: &Timeline, out: &mut [f64]) -> Result<()> {
        let mut outcome = Ok(());
        out.fill(ABSENT);
        let finish = |number: usize, moments: Moments| {
            let (window, mut variance) = (&timeline.layout.windows[number], moments.variance());
            if moments.shows_rounding() {
                if timeline.layout.accumulators_in(window).is_empty() {
                    variance = variance_in_order(&timeline.values[window.clone()]);
                } else {
                    outcome = Err(Reason::Imprecise);
                }
            }
            out[number] = if self.is_deviation { variance.sqrt() } else { variance };
        };
        self.sliding.slide(Moments::default(), |segment| moments(timeline, segment), Moments::merge, finish);
        outcome
    }
}

pub fn state_of(timeline: &Timeline) -> [f64; 3] {
    let moments = moments(timeline, 0..timeline.values.len());
    [moments.mean, moments.squares, 0.0]
}
