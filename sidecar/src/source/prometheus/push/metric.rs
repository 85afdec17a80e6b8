//! The pushed samples of one metric.

use std::sync::Weak;
use std::time::Instant;

use parking_lot::Mutex;

use super::decode;
use super::inbox::Refusal;
use crate::model::Time;
use crate::panes::{SeriesId, SeriesTable};

/// What a series takes beside the text of its labels, in lists that grow by doubling.
pub const BYTES_PER_SERIES: usize = 200;

/// From when on a feed needs samples, and when it said so.
pub type Need = Mutex<(Time, Instant)>;

#[derive(Default)]
pub struct Pushed {
    /// In time order.
    pub samples: Vec<(Time, f64)>,
    pub newest_histogram: Option<Time>,
}

#[derive(Default)]
pub struct Metric {
    /// Labels as they were pushed, external ones included.
    pub table: SeriesTable,
    pub series: Vec<Pushed>,
    /// Grows when the series are numbered anew.
    pub numbering: u64,
    /// The newest sample that was held and then dropped.
    pub dropped: Option<Time>,
    pub kept_from: Time,
    pub needs: Vec<Weak<Need>>,
}

impl Metric {
    /// Tells whether the sample is new. Of two with one time the first stands, as in the store.
    #[inline]
    pub fn insert(
        &mut self,
        id: SeriesId,
        sample: (Time, f64),
        reserve: &mut impl FnMut(usize) -> Result<(), Refusal>,
    ) -> Result<bool, Refusal> {
        let samples = &mut self.series[id as usize].samples;
        if samples.last().is_none_or(|last| last.0 < sample.0) {
            return decode::push(samples, sample, reserve).map(|()| true);
        }
        let Err(place) = samples.binary_search_by_key(&sample.0, |held| held.0) else { return Ok(false) };
        decode::push(samples, sample, reserve)?;
        samples[place..].rotate_right(1);
        Ok(true)
    }

    pub fn trim(&mut self, from: Time) {
        self.kept_from = from;
        for Pushed { samples, newest_histogram } in &mut self.series {
            let dropped = samples.drain(..samples.partition_point(|sample| sample.0 < from)).next_back();
            self.dropped = self.dropped.max(dropped.map(|sample| sample.0));
            if samples.len() < samples.capacity() / 4 {
                samples.shrink_to(2 * samples.len());
            }
            *newest_histogram = newest_histogram.filter(|&time| time >= from);
        }
        let is_live = |series: &Pushed| !series.samples.is_empty() || series.newest_histogram.is_some();
        if 2 * self.series.iter().filter(|series| is_live(series)).count() < self.series.len() {
            let (table, series) = (std::mem::take(&mut self.table), std::mem::take(&mut self.series));
            for (labels, series) in table.labels().iter().zip(series).filter(|(_, series)| is_live(series)) {
                self.table.intern(labels.clone());
                self.series.push(series);
            }
            self.numbering += 1;
        }
    }

    pub fn bytes(&self) -> usize {
        let samples: usize = self.series.iter().map(|series| series.samples.capacity()).sum();
        self.table.bytes() + self.series.len() * BYTES_PER_SERIES + samples * size_of::<(Time, f64)>()
    }
}
