//! When a series has samples. The series of one scrape target share a timing, so it is stored and searched once.

use std::ops::Range;

use crate::model::{Slice, Time};

/// A timing's place in its pane.
pub type TimingId = u32;

#[derive(Debug)]
pub struct Timing {
    first: Time,
    len: u32,
    /// Milliseconds from the first sample to the last.
    span: u32,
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
        let span = times.last().map_or(0, |last| last - first) as u32;
        Self { first, len: times.len() as u32, span, spacing, stale: stale.into() }
    }

    /// `len` samples with `gaps` between them, of which one stands for all. Nothing, unless they make a timing.
    pub(super) fn of_gaps(first: Time, len: u32, gaps: &[f64], stale: Box<[Time]>) -> Option<Self> {
        let whole = |gap: f64| Some(gap as u32).filter(|&millis| millis > 0 && f64::from(millis) == gap);
        let (spacing, span) = match *gaps {
            [] => (Spacing::Even(1), 0),
            [gap] => (Spacing::Even(whole(gap)?), whole(gap)?.checked_mul(len.checked_sub(1)?)?),
            _ => {
                let (mut offsets, mut span) = (vec![0; gaps.len() + 1], 0u32);
                for (offset, &gap) in offsets[1..].iter_mut().zip(gaps) {
                    span = span.checked_add(whole(gap)?)?;
                    *offset = span;
                }
                (Spacing::Uneven(offsets.into()), span)
            }
        };
        Some(Self { first, len, span, spacing, stale })
    }

    pub fn all(&self) -> Range<usize> {
        0..self.len as usize
    }

    /// The samples that fall inside `slice`.
    #[inline]
    pub fn within(&self, slice: Slice) -> Range<usize> {
        self.count_before(slice.start)..self.count_before(slice.end)
    }

    #[inline]
    fn count_before(&self, time: Time) -> usize {
        let since_first = match u32::try_from(time.saturating_sub(self.first)) {
            Ok(since_first @ 1..) if since_first <= self.span => since_first,
            _ => return if time <= self.first { 0 } else { self.len as usize },
        };
        match &self.spacing {
            Spacing::Even(step) => since_first.div_ceil(*step) as usize,
            Spacing::Uneven(offsets) => {
                // Scrapes are nearly even, so a guess saves the cache misses of a search.
                let guess = (u64::from(since_first) * u64::from(self.len - 1) / u64::from(self.span)) as usize;
                let near = guess.saturating_sub(1)..(guess + 3).min(offsets.len());
                let is_near = offsets[near.start] < since_first && offsets[near.end - 1] >= since_first;
                let searched = if is_near { near } else { self.all() };
                searched.start + offsets[searched].partition_point(|&offset| offset < since_first)
            }
        }
    }

    pub fn append_times(&self, range: Range<usize>, out: &mut Vec<Time>) {
        match &self.spacing {
            Spacing::Even(step) => out.extend(range.map(|index| self.first + index as i64 * i64::from(*step))),
            Spacing::Uneven(offsets) => out.extend(offsets[range].iter().map(|&offset| self.first + i64::from(offset))),
        }
    }

    /// Like `append_times`, but only the first and the last are true. The first stands in for those between.
    #[inline]
    pub fn append_ends(&self, range: Range<usize>, out: &mut Vec<Time>) {
        if !range.is_empty() {
            out.resize(out.len() + range.len() - 1, self.time(range.start));
            out.push(self.time(range.end - 1));
        }
    }

    #[inline]
    fn time(&self, index: usize) -> Time {
        self.first
            + match &self.spacing {
                _ if index == 0 => 0,
                _ if index + 1 == self.len as usize => i64::from(self.span),
                Spacing::Even(step) => index as i64 * i64::from(*step),
                Spacing::Uneven(offsets) => i64::from(offsets[index]),
            }
    }

    pub fn bytes(&self) -> usize {
        let offsets = if let Spacing::Uneven(offsets) = &self.spacing { size_of_val(&**offsets) } else { 0 };
        size_of::<Self>() + offsets + size_of_val(&*self.stale)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn a_slice_holds_exactly_the_samples_inside_it(
            gaps in prop_oneof![prop::collection::vec(9..12i64, 0..30), prop::collection::vec(1..60i64, 0..30), Just(vec![7; 9])],
            start in -30..400i64,
            width in 0..400i64,
        ) {
            let times: Vec<_> = gaps.iter().scan(-20, |time, gap| Some(std::mem::replace(time, *time + gap))).collect();
            let (timing, mut found) = (Timing::new(&times, &[]), Vec::new());
            timing.append_times(timing.within(Slice::new(start, start + width)), &mut found);
            prop_assert!(found.iter().eq(times.iter().filter(|time| (start..start + width).contains(time))));
        }
    }
}
