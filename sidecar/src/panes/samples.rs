//! The finest pane: the samples themselves, of all series of a source in one slice.

use std::ops::Range;

use foldhash::HashMap;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use super::values::Packing;
use super::{BySeries, SeriesId, Timing, TimingId, Weigh};
use crate::model::{Slice, Time};

/// The bits of the NaN with which a store says that a series has ended.
pub const STALE_MARKER: u64 = 0x7ff0_0000_0000_0002;

#[derive(Debug)]
pub struct SamplePane {
    pub slice: Slice,
    /// Equal for panes of one source with equal content.
    pub checksum: u64,
    pub samples: usize,
    /// No series has more samples than this.
    pub longest_run: usize,
    /// Series that hold something other than plain floats here, such as native histograms. Sorted.
    pub foreign: Vec<SeriesId>,
    runs: BySeries<Run>,
    timings: Vec<Timing>,
    packed: Vec<u8>,
    bytes: usize,
}

/// One series' samples.
#[derive(Debug)]
pub struct Run {
    pub timing: TimingId,
    values: Packing,
}

impl SamplePane {
    #[inline(always)]
    pub fn run(&self, id: SeriesId) -> Option<&Run> {
        self.runs.get(id)
    }

    pub fn series_count(&self) -> usize {
        self.runs.count()
    }

    pub fn timing(&self, id: TimingId) -> &Timing {
        &self.timings[id as usize]
    }

    #[inline(always)]
    pub fn append_values(&self, run: &Run, range: Range<usize>, out: &mut Vec<f64>) {
        run.values.unpack(&self.packed, range, out);
    }

    /// Appends the values that a series has inside `slice`.
    #[inline]
    pub fn append_within(&self, id: SeriesId, slice: Slice, out: &mut Vec<f64>) {
        if let Some(run) = self.run(id) {
            self.append_values(run, self.timing(run.timing).within(slice), out);
        }
    }

    /// This pane and the one that follows it, as one.
    pub fn followed_by(&self, next: &Self) -> Self {
        let mut builder = SamplePaneBuilder::new(self.slice.hull(next.slice));
        builder.foreign.extend(self.foreign.iter().chain(&next.foreign));
        let (mut times, mut values, mut stale) = (Vec::new(), Vec::new(), Vec::new());
        for id in self.runs.ids().chain(next.runs.ids().filter(|&id| self.run(id).is_none())) {
            for (pane, run) in [self, next].into_iter().filter_map(|pane| Some((pane, pane.run(id)?))) {
                let timing = pane.timing(run.timing);
                timing.append_times(timing.all(), &mut times);
                pane.append_values(run, timing.all(), &mut values);
                stale.extend_from_slice(&timing.stale);
            }
            builder.push_run(id, &times, &values, &stale);
            times.clear();
            values.clear();
            stale.clear();
        }
        builder.finish()
    }
}

impl Weigh for SamplePane {
    fn bytes(&self) -> usize {
        self.bytes
    }
}

pub struct SamplePaneBuilder {
    pub slice: Slice,
    checksum: u64,
    samples: usize,
    foreign: Vec<SeriesId>,
    runs: Vec<(SeriesId, Run)>,
    timings: Vec<Timing>,
    timing_bytes: usize,
    timing_ids: HashMap<u128, TimingId>,
    packed: Vec<u8>,
}

impl SamplePaneBuilder {
    pub fn new(slice: Slice) -> Self {
        let (foreign, runs, timings, timing_ids, packed) = Default::default();
        Self { slice, checksum: 0, samples: 0, foreign, runs, timings, timing_bytes: 0, timing_ids, packed }
    }

    /// Adds all that one series has in the slice, stale markers included. `times` ascend.
    pub fn push(&mut self, id: SeriesId, times: &[Time], values: &[f64]) {
        let is_stale = |value: &f64| value.to_bits() == STALE_MARKER;
        if !values.iter().any(is_stale) {
            return self.push_run(id, times, values, &[]);
        }
        let pairs = || times.iter().copied().zip(values.iter().copied());
        let (times, values): (Vec<_>, Vec<_>) = pairs().filter(|pair| !is_stale(&pair.1)).unzip();
        let stale: Vec<_> = pairs().filter(|pair| is_stale(&pair.1)).map(|pair| pair.0).collect();
        self.push_run(id, &times, &values, &stale);
    }

    pub fn push_foreign(&mut self, id: SeriesId) {
        self.foreign.push(id);
    }

    fn push_run(&mut self, id: SeriesId, times: &[Time], values: &[f64], stale: &[Time]) {
        let digest = xxh3_128(bytemuck::cast_slice(times)) ^ xxh3_128(bytemuck::cast_slice(stale)).rotate_left(1);
        let timing = *self.timing_ids.entry(digest).or_insert_with(|| {
            let timing = Timing::new(times, stale);
            self.timing_bytes += timing.bytes();
            self.timings.push(timing);
            self.timings.len() as TimingId - 1
        });
        // A sum, because the store gives series in no fixed order.
        let content = xxh3_64_with_seed(bytemuck::cast_slice(values), digest as u64 ^ u64::from(id));
        self.checksum = self.checksum.wrapping_add(content);
        self.samples += values.len();
        self.runs.push((id, Run { timing, values: Packing::pack(values, &mut self.packed) }));
    }

    pub fn bytes(&self) -> usize {
        let index = self.timing_ids.capacity() * size_of::<(u128, TimingId)>();
        self.packed.capacity() + self.runs.capacity() * size_of::<(SeriesId, Run)>() + self.timing_bytes + index
    }

    pub fn finish(self) -> SamplePane {
        let Self { slice, checksum, samples, mut foreign, runs, mut timings, timing_bytes, packed, .. } = self;
        foreign.sort_unstable();
        foreign.dedup();
        timings.shrink_to_fit();
        // A copy, because the allocator does not give back the end of a block that merely shrinks.
        let packed = packed.as_slice().to_vec();
        let runs = BySeries::new(runs);
        let checksum = xxh3_64_with_seed(bytemuck::cast_slice(&foreign), checksum);
        let bytes = packed.len() + runs.bytes() + timing_bytes + size_of_val(&*foreign);
        let longest_run = timings.iter().map(|timing| timing.all().len()).max().unwrap_or_default();
        SamplePane { slice, checksum, samples, longest_run, foreign, runs, timings, packed, bytes }
    }
}
