//! Keeps the recent readings of the store's signals, and so knows until when samples stayed as they were read.

use std::collections::VecDeque;
use std::time::Instant;

use super::Signals;
use crate::model::Slice;

const PERIODS_KEPT: usize = 256;

/// Between two readings, no sample in `unchanged` came or went.
struct Period {
    from: Instant,
    to: Instant,
    unchanged: Slice,
}

#[derive(Default)]
pub struct Watch {
    /// The last reading, and when it was complete.
    pub last: Option<(Signals, Instant)>,
    periods: VecDeque<Period>,
}

impl Watch {
    /// Takes a reading that was asked for at `asked`.
    pub fn record(&mut self, signals: Signals, asked: Instant) {
        if let Some((earlier, from)) = &self.last {
            self.periods.drain(..self.periods.len().saturating_sub(PERIODS_KEPT));
            self.periods.push_back(Period { from: *from, to: asked, unchanged: signals.unchanged_since(earlier) });
        }
        self.last = Some((signals, Instant::now()));
    }

    /// Until when the samples in `slice`, as read from `verified` on, are known to have stayed as they were.
    pub fn vouched(&self, slice: Slice, verified: Instant) -> Instant {
        let is_quiet = |period: &&Period| period.unchanged.start <= slice.start && slice.end <= period.unchanged.end;
        let first = self.periods.partition_point(|period| period.to <= verified);
        // A period says nothing of a change that its first reading already counted.
        let starts_in_time =
            |period: &Period| period.from <= verified || first > 0 && is_quiet(&&self.periods[first - 1]);
        if !self.periods.get(first).is_some_and(starts_in_time) {
            return verified;
        }
        self.periods.range(first..).take_while(is_quiet).last().map_or(verified, |period| period.to)
    }
}

#[cfg(test)]
mod tests {
    use super::super::signals::tests::reading;
    use super::*;

    #[test]
    fn only_history_that_cannot_have_changed_is_vouched_for() {
        let mut watch = Watch::default();
        let mut record = |appended, deletions| {
            let asked = Instant::now();
            watch.record(reading(&[("head_samples", appended), ("delete_series", deletions)]), asked);
            (asked, Instant::now())
        };
        let (_, loaded) = record(0, 0);
        let (idle, _) = record(0, 0);
        let (appending, _) = record(9, 0);
        record(9, 1);
        record(9, 1);
        let old = Slice::new(0, 99 * 3_600_000);
        assert_eq!(watch.vouched(Slice { end: old.end + 1, ..old }, loaded), idle);
        assert_eq!(watch.vouched(old, loaded), appending);
        assert_eq!(watch.vouched(old, appending), appending);
    }
}
