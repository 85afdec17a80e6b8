//! Functions that need only a window's count, or its last one or two samples.

use super::Kernel;
use super::timeline::{Layout, Timeline};
use crate::executor::vector::ABSENT;
use crate::model::{Result, Slice};
use crate::plan::WindowFunction;

pub struct Newest<'a> {
    function: &'a WindowFunction,
    windows: &'a [Slice],
    /// For each window, the place of the sample that counts, or one past all of them.
    places: Vec<usize>,
}

impl<'a> Newest<'a> {
    pub fn new(function: &'a WindowFunction, windows: &'a [Slice]) -> Self {
        Self { function, windows, places: Vec::new() }
    }
}

impl Kernel for Newest<'_> {
    fn prepare(&mut self, layout: &Layout) {
        use WindowFunction::*;
        let least = if matches!(self.function, Irate | Idelta) { 2 } else { 1 };
        let stale = if matches!(self.function, Latest | LatestTime) { &layout.stale[..] } else { &[] };
        let has_ended = |last: usize, window: &Slice| {
            let next_marker = stale.partition_point(|&marker| marker < layout.times[last]);
            stale.get(next_marker).is_some_and(|&marker| marker < window.end)
        };
        self.places.clear();
        self.places.extend(layout.windows.iter().zip(self.windows).map(|(places, window)| {
            if places.len() < least || has_ended(places.end - 1, window) { usize::MAX } else { places.end - 1 }
        }));
    }

    fn evaluate(&mut self, timeline: &Timeline, out: &mut [f64]) -> Result<()> {
        let Timeline { layout, values, .. } = timeline;
        let last_change = |last: usize| values[last] - values[last - 1];
        match self.function {
            WindowFunction::LatestTime => self.fill(out, |_, last| layout.times[last] as f64 / 1000.0),
            WindowFunction::CountOverTime => self.fill(out, |window, _| layout.counts[window]),
            WindowFunction::PresentOverTime => self.fill(out, |_, _| 1.0),
            WindowFunction::Idelta => self.fill(out, |_, last| last_change(last)),
            WindowFunction::Irate => self.fill(out, |_, last| {
                let increase = if values[last] < values[last - 1] { values[last] } else { last_change(last) };
                increase / ((layout.times[last] - layout.times[last - 1]) as f64 / 1000.0)
            }),
            _ => self.fill(out, |_, last| values[last]),
        }
        Ok(())
    }
}

impl Newest<'_> {
    #[inline(always)]
    fn fill(&self, out: &mut [f64], value: impl Fn(usize, usize) -> f64) {
        for (window, (&last, out)) in self.places.iter().zip(out).enumerate() {
            *out = if last == usize::MAX { ABSENT } else { value(window, last) };
        }
    }
}
