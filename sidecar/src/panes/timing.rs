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

/// Offsets are milliseconds from the first sample.
#[derive(Debug)]
enum Spacing {
    Even(Beat),
    Uneven(Box<[u32]>),
}

/// Samples at a steady step, but for a few that stray by less than half of it.
#[derive(Debug)]
struct Beat {
    /// The offset at which the first sample was due.
    origin: i32,
    step: u32,
    /// Has bit `index % 64` set for each stray, which spares most lookups a cache miss.
    mask: u64,
    /// Ascending indices, each with its offset.
    strays: Box<[(u32, u32)]>,
}

/// With more than one stray in so many samples, all offsets are listed.
const SAMPLES_PER_STRAY: usize = 4;

impl Beat {
    fn plain(step: u32) -> Self {
        Self { origin: 0, step, mask: 0, strays: Box::default() }
    }

    /// Takes the beat from the first two gaps in a row that are equal.
    fn of(times: &[Time]) -> Option<Self> {
        let [first, _, _, ..] = *times else {
            return Some(Self::plain(times.get(1).map_or(1, |second| second - times[0]) as u32));
        };
        let steady = times.array_windows().position(|[one, two, three]| two - one == three - two)?;
        let step = times[steady + 1] - times[steady];
        let origin = times[steady] - steady as i64 * step;
        let (mut strays, mut mask, mut due) = (Vec::new(), 0, origin);
        for (index, &time) in times.iter().enumerate() {
            if time != due {
                (2 * (time - due).abs() < step && strays.len() * SAMPLES_PER_STRAY < times.len()).then_some(())?;
                strays.push((index as u32, (time - first) as u32));
                mask |= 1 << (index % 64);
            }
            due += step;
        }
        Some(Self { origin: (origin - first) as i32, step: step as u32, mask, strays: strays[..].into() })
    }

    #[inline(always)]
    fn due(&self, index: usize) -> i64 {
        i64::from(self.origin) + index as i64 * i64::from(self.step)
    }

    #[inline(always)]
    fn offset(&self, index: usize) -> i64 {
        if self.mask >> (index % 64) & 1 == 0 {
            return self.due(index);
        }
        let stray = self.strays.binary_search_by_key(&index, |stray| stray.0 as usize);
        stray.map_or(self.due(index), |place| self.strays[place].1.into())
    }
}

impl Timing {
    /// `times` ascend, and span less than 49 days.
    pub fn new(times: &[Time], stale: &[Time]) -> Self {
        let first = times.first().copied().unwrap_or_default();
        let listed = || Spacing::Uneven(times.iter().map(|time| (time - first) as u32).collect());
        let span = times.last().map_or(0, |last| last - first) as u32;
        let spacing = Beat::of(times).map_or_else(listed, Spacing::Even);
        Self { first, len: times.len() as u32, span, spacing, stale: stale.into() }
    }

    /// `len` samples with `gaps` between them, of which one stands for all. Nothing, unless they make a timing.
    pub(super) fn of_gaps(first: Time, len: u32, gaps: &[f64], stale: &[Time]) -> Option<Self> {
        let whole = |gap: f64| Some(gap as u32).filter(|&millis| millis > 0 && f64::from(millis) == gap);
        let (step, span) = match *gaps {
            [] => (1, 0),
            [gap] => (whole(gap)?, whole(gap)?.checked_mul(len.checked_sub(1)?)?),
            _ => {
                let (mut offsets, mut span) = (vec![0; gaps.len() + 1], 0u32);
                for (offset, &gap) in offsets[1..].iter_mut().zip(gaps) {
                    span = span.checked_add(whole(gap)?)?;
                    *offset = span.into();
                }
                return Some(Self { first, ..Self::new(&offsets, stale) });
            }
        };
        Some(Self { first, len, span, spacing: Spacing::Even(Beat::plain(step)), stale: stale.into() })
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
            Spacing::Even(beat) => {
                // Only the sample that was due nearest to the time can lie on either side of it.
                let step = u64::from(beat.step);
                let nearest =
                    (((i64::from(since_first) - i64::from(beat.origin)) as u64).wrapping_add(step / 2) / step) as usize;
                let nearest = nearest.min(self.len as usize - 1);
                nearest + usize::from(beat.offset(nearest) < since_first.into())
            }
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
            Spacing::Even(beat) => {
                let (start, mut due) = (out.len(), self.first + beat.due(range.start) - i64::from(beat.step));
                out.extend(range.clone().map(|_| {
                    due += i64::from(beat.step);
                    due
                }));
                // A short range is unlikely to have a stray, and the mask tells.
                let near = u64::MAX.unbounded_shl(range.len().min(64) as u32);
                if beat.mask.rotate_right(range.start as u32) & !near != 0 {
                    for &(index, offset) in beat.strays.iter().filter(|stray| range.contains(&(stray.0 as usize))) {
                        out[start + index as usize - range.start] = self.first + i64::from(offset);
                    }
                }
            }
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
                Spacing::Even(beat) => beat.offset(index),
                Spacing::Uneven(offsets) => i64::from(offsets[index]),
            }
    }

    pub fn bytes(&self) -> usize {
        let offsets = match &self.spacing {
            Spacing::Even(beat) => size_of_val(&*beat.strays),
            Spacing::Uneven(offsets) => size_of_val(&**offsets),
        };
        size_of::<Self>() + offsets + size_of_val(&*self.stale)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn times() -> impl Strategy<Value = Vec<Time>> {
        let gaps = prop_oneof![prop::collection::vec(9..12i64, 0..30), prop::collection::vec(1..60i64, 0..30)];
        let summed =
            |gaps: Vec<i64>| gaps.iter().scan(-20, |time, gap| Some(std::mem::replace(time, *time + gap))).collect();
        let shifts = prop::collection::vec(prop_oneof![12 => Just(0), 1 => -4..5i64], 0..150);
        let shifted = (shifts, 9..11i64)
            .prop_map(|(shifts, step)| (0..).zip(shifts).map(|(index, shift)| index * step + shift - 20).collect());
        prop_oneof![gaps.prop_map(summed), shifted]
    }

    proptest! {
        #![proptest_config(crate::seeded(3000))]

        #[test]
        fn a_slice_holds_exactly_the_samples_inside_it(times in times(), start in -30..1000i64, width in 0..900i64) {
            let (timing, slice) = (Timing::new(&times, &[]), Slice::new(start, start + width));
            let inside = Vec::from_iter(times.iter().copied().filter(|time| (start..start + width).contains(time)));
            let (mut found, mut ends) = (Vec::new(), Vec::new());
            timing.append_times(timing.within(slice), &mut found);
            timing.append_ends(timing.within(slice), &mut ends);
            prop_assert_eq!((ends.first(), ends.last()), (inside.first(), inside.last()));
            prop_assert_eq!(found, inside);
        }
    }

    #[test]
    fn a_few_late_scrapes_take_little_room() {
        let times = Vec::from_iter((0..240).map(|index| index * 15_000 + i64::from(index % 50 == 0) * 7));
        assert!(Timing::new(&times, &[]).bytes() < 128);
    }
}
