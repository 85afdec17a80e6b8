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
    /// Equal for panes with equal content, in any process, if their series were pushed by name.
    pub checksum: u64,
    pub samples: usize,
    /// No series has more samples than this.
    pub longest_run: usize,
    /// Series that hold something other than plain floats here, such as native histograms. Sorted.
    pub foreign: Vec<SeriesId>,
    pub(super) foreign_names: Vec<u32>,
    pub(super) runs: BySeries<Run>,
    pub(super) timings: Vec<Timing>,
    pub(super) packed: Vec<u8>,
    pub(super) bytes: usize,
}

/// One series' samples.
#[derive(Debug)]
pub struct Run {
    pub timing: TimingId,
    /// Stands for the series in the checksum.
    pub(super) name: u32,
    pub(super) values: Packing,
}

impl SamplePane {
    #[inline(always)]
    pub fn run(&self, id: SeriesId) -> Option<&Run> {
        self.runs.get(id)
    }

    pub fn series_count(&self) -> usize {
        self.runs.count()
    }

    pub fn timing_count(&self) -> usize {
        self.timings.len()
    }

    pub fn timing(&self, id: TimingId) -> &Timing {
        &self.timings[id as usize]
    }

    #[inline(always)]
    pub fn append_values(&self, run: &Run, range: Range<usize>, out: &mut Vec<f64>) {
        run.values.unpack(&self.packed, range, out);
    }

    /// A byte near a series' value at `index`. Reading many in a row has the processor fetch them side by side.
    #[inline(always)]
    pub fn peek(&self, id: SeriesId, index: usize) -> u8 {
        let byte = |run: &Run| self.packed.get(run.values.offset + index * usize::from(run.values.width));
        self.run(id).and_then(byte).copied().unwrap_or_default()
    }

    /// Appends the values that a series has inside `slice`.
    #[inline]
    pub fn append_within(&self, id: SeriesId, slice: Slice, out: &mut Vec<f64>) {
        if let Some(run) = self.run(id) {
            self.append_values(run, self.timing(run.timing).within(slice), out);
        }
    }

    /// All that a series has inside `slice`, in a form that can be compared: times, the bits of values, stale markers.
    pub fn samples_of(&self, id: SeriesId, slice: Slice) -> (Vec<Time>, Vec<u64>, Vec<Time>) {
        let (mut times, mut values, mut stale) = Default::default();
        self.append_all(id, slice, (&mut times, &mut values, &mut stale));
        (times, values.into_iter().map(f64::to_bits).collect(), stale)
    }

    fn append_all(&self, id: SeriesId, slice: Slice, out: (&mut Vec<Time>, &mut Vec<f64>, &mut Vec<Time>)) {
        let Some(run) = self.run(id) else { return };
        let timing = self.timing(run.timing);
        let within = timing.within(slice);
        timing.append_times(within.clone(), out.0);
        self.append_values(run, within, out.1);
        out.2.extend(timing.stale.iter().filter(|time| (slice.start..slice.end).contains(time)));
    }

    /// The series that have a sample or a stale marker from `time` on.
    pub fn reaching(&self, time: Time) -> impl Iterator<Item = SeriesId> {
        let reaches = move |timing: &Timing| {
            !timing.within(Slice::new(time, Time::MAX)).is_empty() || timing.stale.last() >= Some(&time)
        };
        self.runs.ids().filter(move |&id| self.run(id).is_some_and(|run| reaches(self.timing(run.timing))))
    }

    /// This pane and the one that follows it, as one.
    pub fn followed_by(&self, next: &Self) -> Self {
        Self::joined(&[self, next], self.slice.hull(next.slice))
    }

    /// The part of this pane before `end`.
    pub fn before(&self, end: Time) -> Self {
        Self::joined(&[self], Slice::new(self.slice.start, end))
    }

    fn joined(panes: &[&Self], slice: Slice) -> Self {
        let mut builder = SamplePaneBuilder::new(slice);
        let foreign = panes.iter().flat_map(|pane| pane.foreign.iter().zip(&pane.foreign_names));
        builder.foreign.extend(foreign.map(|(&id, &name)| (id, name)));
        let (mut times, mut values, mut stale) = (Vec::new(), Vec::new(), Vec::new());
        let first_met = panes.iter().enumerate().flat_map(|(place, pane)| {
            let is_new = move |id: &SeriesId| panes[..place].iter().all(|earlier| earlier.run(*id).is_none());
            pane.runs.ids().filter(is_new).filter_map(|id| Some((id, pane.run(id)?.name)))
        });
        for (id, name) in first_met {
            panes.iter().for_each(|pane| pane.append_all(id, slice, (&mut times, &mut values, &mut stale)));
            if !times.is_empty() || !stale.is_empty() {
                builder.push_run((id, name), &times, &values, &stale);
            }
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
    pub(super) checksum: u64,
    pub(super) samples: usize,
    pub(super) foreign: Vec<(SeriesId, u32)>,
    pub(super) runs: Vec<(SeriesId, Run)>,
    pub(super) timings: Vec<Timing>,
    pub(super) timing_bytes: usize,
    pub(super) timing_ids: HashMap<u128, TimingId>,
    pub(super) packed: Vec<u8>,
}

impl SamplePaneBuilder {
    pub fn new(slice: Slice) -> Self {
        let (foreign, runs, timings, timing_ids, packed) = Default::default();
        Self { slice, checksum: 0, samples: 0, foreign, runs, timings, timing_bytes: 0, timing_ids, packed }
    }

    /// Adds all that one series has in the slice, stale markers included. `times` ascend.
    pub fn push(&mut self, id: SeriesId, times: &[Time], values: &[f64]) {
        self.push_named(id, id.into(), times, values);
    }

    /// The same, with the `fingerprint` of the series' labels to stand for it in the checksum.
    pub fn push_named(&mut self, id: SeriesId, fingerprint: u64, times: &[Time], values: &[f64]) {
        let series = (id, fingerprint as u32);
        let is_stale = |value: &f64| value.to_bits() == STALE_MARKER;
        if !values.iter().any(is_stale) {
            return self.push_run(series, times, values, &[]);
        }
        let pairs = || times.iter().copied().zip(values.iter().copied());
        let (times, values): (Vec<_>, Vec<_>) = pairs().filter(|pair| !is_stale(&pair.1)).unzip();
        let stale: Vec<_> = pairs().filter(|pair| is_stale(&pair.1)).map(|pair| pair.0).collect();
        self.push_run(series, &times, &values, &stale);
    }

    pub fn push_foreign(&mut self, id: SeriesId, fingerprint: u64) {
        self.foreign.push((id, fingerprint as u32));
    }

    fn push_run(&mut self, (id, name): (SeriesId, u32), times: &[Time], values: &[f64], stale: &[Time]) {
        let digest = xxh3_128(bytemuck::cast_slice(times)) ^ xxh3_128(bytemuck::cast_slice(stale)).rotate_left(1);
        let timing = *self.timing_ids.entry(digest).or_insert_with(|| {
            let timing = Timing::new(times, stale);
            self.timing_bytes += timing.bytes();
            self.timings.push(timing);
            self.timings.len() as TimingId - 1
        });
        // A sum, because the store gives series in no fixed order.
        let content = xxh3_64_with_seed(bytemuck::cast_slice(values), digest as u64 ^ u64::from(name));
        self.checksum = self.checksum.wrapping_add(content);
        self.samples += values.len();
        self.runs.push((id, Run { timing, name, values: Packing::pack(values, &mut self.packed) }));
    }

    pub fn bytes(&self) -> usize {
        let index = self.timing_ids.capacity() * size_of::<(u128, TimingId)>();
        self.packed.capacity() + self.runs.capacity() * size_of::<(SeriesId, Run)>() + self.timing_bytes + index
    }

    pub fn finish(mut self) -> SamplePane {
        let packed = std::mem::take(&mut self.packed);
        self.finish_with(&packed)
    }

    pub(super) fn finish_with(self, packed: &[u8]) -> SamplePane {
        let Self { slice, checksum, samples, mut foreign, runs, mut timings, timing_bytes, .. } = self;
        foreign.sort_unstable();
        foreign.dedup();
        let (foreign, foreign_names): (Vec<_>, Vec<_>) = foreign.into_iter().unzip();
        timings.shrink_to_fit();
        // A copy, because the allocator does not give back the end of a block that merely shrinks.
        let packed = packed.to_vec();
        let runs = BySeries::new(runs);
        let checksum =
            foreign_names.iter().fold(checksum, |sum, &name| sum.wrapping_add(xxh3_64_with_seed(&[], name.into())));
        let bytes = packed.len() + runs.bytes() + timing_bytes + 2 * size_of_val(&*foreign);
        let longest_run = timings.iter().map(|timing| timing.all().len()).max().unwrap_or_default();
        SamplePane { slice, checksum, samples, longest_run, foreign, foreign_names, runs, timings, packed, bytes }
    }
}
