//! The stored form of a pane of samples.

use bytes::Bytes;
use prost::Message;

use super::numbers::Numbers;
use super::{Intern, Stored, series};
use crate::model::{Labels, Slice, Time};
use crate::panes::samples::Run;
use crate::panes::values::Packing;
use crate::panes::{SamplePane, SamplePaneBuilder, Timing};

#[derive(Message)]
struct Samples {
    #[prost(sint64, tag = "1")]
    start: Time,
    #[prost(uint32, tag = "2")]
    width: u32,
    #[prost(fixed64, tag = "3")]
    checksum: u64,
    #[prost(bytes = "vec", tag = "4")]
    series: Vec<u8>,
    #[prost(bytes = "vec", tag = "5")]
    foreign: Vec<u8>,
    /// For each series, its place in `timings`.
    #[prost(uint32, repeated, tag = "6")]
    timing_of: Vec<u32>,
    #[prost(message, repeated, tag = "7")]
    timings: Vec<Times>,
    /// For each timing, the milliseconds from each sample to the next.
    #[prost(message, optional, tag = "8")]
    gaps: Option<Numbers>,
    /// For each series, its values.
    #[prost(message, optional, tag = "9")]
    values: Option<Numbers>,
}

/// Times count from the start of the pane.
#[derive(Message)]
struct Times {
    #[prost(uint32, tag = "1")]
    first: u32,
    #[prost(uint32, tag = "2")]
    count: u32,
    #[prost(uint32, repeated, tag = "3")]
    stale: Vec<u32>,
}

impl Times {
    fn gaps(&self) -> usize {
        self.count.saturating_sub(1) as usize
    }

    fn timing(&self, slice: Slice, gaps: Packing, packed: &[u8], scratch: &mut Vec<f64>) -> Option<Timing> {
        let time = |since: u32| Some(slice.start + Time::from(since)).filter(|&time| time < slice.end);
        let stale: Box<[_]> = self.stale.iter().map(|&since| time(since)).collect::<Option<_>>()?;
        stale.is_sorted().then_some(())?;
        scratch.clear();
        // Even gaps take no room, so their count is not bounded by the size of the payload.
        gaps.unpack(packed, 0..if gaps.width == 0 { self.gaps().min(1) } else { self.gaps() }, scratch);
        let timing = Timing::of_gaps(time(self.first)?, self.count, scratch, &stale)?;
        (timing.within(slice) == timing.all()).then_some(timing)
    }
}

impl Stored for SamplePane {
    fn encode(&self, table: &[Labels]) -> Vec<u8> {
        let since = |time: &Time| (time - self.slice.start) as u32;
        let (mut timings, mut gaps, mut packed) = (Vec::new(), Vec::new(), Vec::new());
        let (mut times, mut between) = (Vec::new(), Vec::new());
        for timing in &self.timings {
            times.clear();
            timing.append_times(timing.all(), &mut times);
            between.clear();
            between.extend(times.windows(2).map(|pair| (pair[1] - pair[0]) as f64));
            gaps.push((Packing::pack(&between, &mut packed), between.len()));
            let stale = timing.stale.iter().map(since).collect();
            timings.push(Times { first: times.first().map_or(0, since), count: times.len() as u32, stale });
        }
        let runs = || self.runs.ids().filter_map(|id| self.run(id));
        let values = runs().map(|run| (run.values, self.timing(run.timing).all().len()));
        let stored = Samples {
            start: self.slice.start,
            width: self.slice.width() as u32,
            checksum: self.checksum,
            series: series::encode(self.runs.ids(), table),
            foreign: series::encode(self.foreign.iter().copied(), table),
            timing_of: runs().map(|run| run.timing).collect(),
            timings,
            gaps: Some(Numbers::of(gaps.into_iter(), &packed)),
            values: Some(Numbers::of(values, &self.packed)),
        };
        stored.encode_to_vec()
    }

    fn decode(payload: Bytes, intern: Intern) -> Option<Self> {
        let stored = Samples::decode(payload).ok()?;
        let slice = Slice::new(stored.start, stored.start.checked_add(stored.width.into())?);
        let (gaps, values, mut scratch) = (stored.gaps?, stored.values?, Vec::new());
        let timings = stored.timings.iter().zip(gaps.runs(stored.timings.iter().map(Times::gaps))?);
        let timings = timings.map(|(times, run)| times.timing(slice, run, &gaps.data, &mut scratch));
        let timings: Vec<_> = timings.collect::<Option<_>>()?;
        let lengths = stored.timing_of.iter().map(|&timing| Some(timings.get(timing as usize)?.all().len()));
        let lengths: Vec<_> = lengths.collect::<Option<_>>()?;
        let packings = values.runs(lengths.iter().copied())?;
        let series = series::decode(&stored.series, intern).filter(|series| series.len() == packings.len())?;
        let run = |(((id, name), timing), values): (((_, u64), _), _)| (id, Run { timing, name: name as u32, values });
        let builder = SamplePaneBuilder {
            samples: lengths.iter().sum(),
            foreign: series::decode(&stored.foreign, intern)?.into_iter().map(|(id, name)| (id, name as u32)).collect(),
            runs: series.into_iter().zip(stored.timing_of).zip(packings).map(run).collect(),
            timing_bytes: timings.iter().map(Timing::bytes).sum(),
            timings,
            ..SamplePaneBuilder::new(slice)
        };
        Some(Self { checksum: stored.checksum, ..builder.finish_with(&values.data) })
    }
}
