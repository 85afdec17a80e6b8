//! When a series has samples. The series of one scrape target share a timing, so it is stored and searched once.

use std::ops::Range;

use crate::model::{Slice, Time};

/// A timing's place in its pane.
pub type TimingId = u32;

#[derive(Debug)]
pub struct Timing {
    first: Time,
    len: u32,
    spacing: Spacing,
    /// Times of stale markers, which are not samples.
    pub stale: Box<[Time]>,
}

#[derive(Debug)]
enum Spacing {
    Even(u32),
    /// Milliseconds from the first sample.
    Uneven(Box<[u32]>),
}

impl Timing {
    /// `times` ascend, and span less than 49 days.
    pub fn new(times: &[Time], stale: &[Time]) -> Self {
        let first = times.first().copied().unwrap_or_default();
        let step = times.get(1).map_or(1, |second| second - first);
        let spacing = if times.windows(2).all(|pair| pair[1] - pair[0] == step) {
            Spacing::Even(step as u32)
        } else {
            Spacing::Uneven(times.iter().map(|time| (time - first) as u32).collect())
        };
        Self { first, len: times.len() as u32, spacing, stale: stale.into() }
    }

    pub fn all(&self) -> Range<usize> {
        0..self.len as usize
    }

    /// The samples that fall inside `slice`.
    pub fn within(&self, slice: Slice) -> Range<usize> {
        self.count_before(slice.start)..self.count_before(slice.end)
    }

    fn count_before(&self, time: Time) -> usize {
        let since_first = (time - self.first).max(0) as u64;
        match &self.spacing {
            Spacing::Even(step) => since_first.div_ceil((*step).into()).min(self.len.into()) as usize,
            Spacing::Uneven(offsets) => offsets.partition_point(|&offset| u64::from(offset) < since_first),
        }
    }

    pub fn append_times(&self, range: Range<usize>, out: &mut Vec<Time>) {
        match &self.spacing {
            Spacing::Even(step) => out.extend(range.map(|index| self.first + index as i64 * i64::from(*step))),
            Spacing::Uneven(offsets) => out.extend(offsets[range].iter().map(|&offset| self.first + i64::from(offset))),
        }
    }

    pub fn bytes(&self) -> usize {
        let offsets = if let Spacing::Uneven(offsets) = &self.spacing { size_of_val(&**offsets) } else { 0 };
        size_of::<Self>() + offsets + size_of_val(&*self.stale)
    }
}
