//! The exact `quantile_over_time`.

use std::ops::Range;

use multiversion::multiversion;

use super::Kernel;
use super::timeline::{Layout, Timeline};
use crate::executor::numeric::{Position, Quantiles, from_order_key, order_key};
use crate::executor::vector::ABSENT;
use crate::model::Result;

pub struct Quantile<'a> {
    /// For each window, a rank from 0 to 1.
    ranks: &'a [f64],
    /// Whether so few samples enter and leave at each step that keeping the window sorted beats selecting anew.
    keeps_sorted: bool,
    sorted: Vec<i64>,
    selection: Quantiles,
}

impl<'a> Quantile<'a> {
    pub fn new(ranks: &'a [f64]) -> Self {
        Self { ranks, keeps_sorted: false, sorted: Vec::new(), selection: Quantiles::default() }
    }

    /// Moves the sorted window from the places `old` to the places `new`.
    fn slide(&mut self, values: &[f64], old: &Range<usize>, new: &Range<usize>) {
        let (sorted, key) = (&mut self.sorted, |place: usize| order_key(values[place]));
        if new.start >= old.end {
            sorted.clear();
            sorted.extend(new.clone().map(key));
            return sorted.sort_unstable();
        }
        let (mut leaving, mut entering) = ((old.start..new.start).map(key), (old.end..new.end).map(key));
        loop {
            let place_of = |key: i64| sorted.partition_point(|&other| other < key);
            match (leaving.next().map(place_of), entering.next().map(|key| (place_of(key), key))) {
                (Some(hole), Some((place, key))) if place > hole => {
                    sorted.copy_within(hole + 1..place, hole);
                    sorted[place - 1] = key;
                }
                (Some(hole), Some((place, key))) => {
                    sorted.copy_within(place..hole, place + 1);
                    sorted[place] = key;
                }
                (Some(hole), None) => drop(sorted.remove(hole)),
                (None, Some((place, key))) => sorted.insert(place, key),
                (None, None) => return,
            }
        }
    }
}

impl Kernel for Quantile<'_> {
    fn prepare(&mut self, layout: &Layout) {
        let visits: usize = layout.windows.iter().map(Range::len).sum();
        let in_a_tail =
            self.ranks.first().is_some_and(|&rank| Quantiles::is_in_a_tail(rank, visits / self.ranks.len()));
        self.keeps_sorted = visits > layout.times.len() * if in_a_tail { 32 } else { 12 };
    }

    fn evaluate(&mut self, timeline: &Timeline, out: &mut [f64]) -> Result<()> {
        evaluate(self, timeline, out);
        Ok(())
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn evaluate(kernel: &mut Quantile<'_>, timeline: &Timeline, out: &mut [f64]) {
    let mut held = &(0..0);
    for ((window, &rank), out) in timeline.layout.windows.iter().zip(kernel.ranks).zip(out) {
        *out = if window.is_empty() {
            ABSENT
        } else if kernel.keeps_sorted {
            kernel.slide(&timeline.values, held, window);
            held = window;
            let position = Position::of(rank, window.len());
            position
                .between(from_order_key(kernel.sorted[position.below]), from_order_key(kernel.sorted[position.above]))
        } else {
            kernel.selection.of(rank, &timeline.values[window.clone()])
        };
    }
}
