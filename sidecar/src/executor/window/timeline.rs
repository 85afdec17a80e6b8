//! Lays each series out as one array of values across panes, and finds its windows in it.
//!
//! An accumulator takes two places in the array, at the times of its first and last sample.

use std::ops::Range;
use std::sync::Arc;

use multiversion::multiversion;

use crate::executor::vector::{parts_for, share};
use crate::model::{Reason, Result, Slice, Time};
use crate::panes::{AccumulatorPane, Held, SamplePane, SeriesId, Timing, TimingId};

/// So many values span few cache lines, too few for the processor to fetch ahead by itself.
const SLIVER: usize = 40;
const FETCHED_TOGETHER: usize = 32;

#[derive(Clone)]
pub enum Piece {
    /// Only the samples inside the slice are wanted.
    Samples(Arc<Held<SamplePane>>, Slice),
    Accumulators(Arc<Held<AccumulatorPane>>),
}

impl Piece {
    #[inline(always)]
    fn timing(&self, id: SeriesId) -> Option<TimingId> {
        match self {
            Self::Samples(pane, _) => pane.run(id).map(|run| run.timing),
            Self::Accumulators(pane) => pane.get(id).map(|state| state.extent),
        }
    }

    pub fn foreign(&self) -> &[SeriesId] {
        match self {
            Self::Samples(pane, _) => &pane.foreign,
            Self::Accumulators(pane) => &pane.foreign,
        }
    }

    pub fn longest_run(&self) -> usize {
        match self {
            Self::Samples(pane, _) => pane.longest_run,
            Self::Accumulators(pane) => pane.longest_run,
        }
    }

    /// If only a few samples of long runs are wanted, about which are the first and the last.
    fn sliver(&self) -> Option<(&SamplePane, [usize; 2])> {
        let Self::Samples(pane, wanted) = self else { return None };
        let share = |time: Time| (time - pane.slice.start) as f64 / pane.slice.width() as f64;
        let [first, last] = [wanted.start, wanted.end - 1].map(|time| (share(time) * pane.longest_run as f64) as usize);
        (pane.longest_run > SLIVER && last.saturating_sub(first) < SLIVER).then_some((pane, [first, last]))
    }

    fn timing_count(&self) -> usize {
        match self {
            Self::Samples(pane, _) => pane.timing_count(),
            Self::Accumulators(pane) => pane.extent_count(),
        }
    }

    /// About how many values each series has here.
    fn values_per_series(&self) -> usize {
        let Self::Samples(pane, wanted) = self else { return 2 };
        let share = wanted.intersection(pane.slice).width() as f64 / pane.slice.width().max(1) as f64;
        (share * (pane.samples / pane.series_count().max(1)) as f64) as usize
    }
}

/// All that depends on times alone. Series with the same timings share it.
#[derive(Default)]
pub struct Layout {
    /// For each piece, the timing that this was made for.
    timings: Vec<Option<TimingId>>,
    /// For each piece, which of its samples are taken.
    taken: Vec<Range<usize>>,
    pub times: Vec<Time>,
    pub stale: Vec<Time>,
    /// For each window, its places in `times`.
    pub windows: Vec<Range<usize>>,
    /// For each window, how many samples it stands for.
    pub counts: Vec<f64>,
    /// The first place and the sample count of each accumulator.
    pub accumulators: Vec<(usize, f64)>,
}

impl Layout {
    fn rebuild(&mut self, pieces: &[Piece], id: SeriesId, windows: &[Slice], ends_only: bool) {
        self.timings.clear();
        self.taken.clear();
        self.times.clear();
        self.stale.clear();
        self.accumulators.clear();
        for piece in pieces {
            let (timing, mut taken) = (piece.timing(id), 0..0);
            match (piece, timing) {
                (_, None) => {}
                (Piece::Samples(pane, wanted), Some(timing)) => {
                    let timing = pane.timing(timing);
                    taken = timing.within(*wanted);
                    let append = if ends_only { Timing::append_ends } else { Timing::append_times };
                    append(timing, taken.clone(), &mut self.times);
                    self.stale.extend_from_slice(&timing.stale);
                }
                (Piece::Accumulators(pane), Some(extent)) => {
                    let extent = pane.extent(extent);
                    self.accumulators.push((self.times.len(), extent.count as f64));
                    self.times.extend([extent.first, extent.last]);
                }
            }
            self.timings.push(timing);
            self.taken.push(taken);
        }
        let (mut starts, mut ends) = (Cursor::default(), Cursor::default());
        self.windows.clear();
        self.windows.extend(windows.iter().map(|w| starts.seek(&self.times, w.start)..ends.seek(&self.times, w.end)));
        self.counts.clear();
        self.counts.extend(self.windows.iter().map(|window| window.len() as f64));
        for &(place, count) in &self.accumulators {
            let first = self.windows.partition_point(|window| window.end <= place);
            let end = self.windows.partition_point(|window| window.start <= place);
            self.counts[first..end.max(first)].iter_mut().for_each(|total| *total += count - 2.0);
        }
    }

    /// Which of `accumulators` lie inside these places.
    pub fn accumulators_in(&self, places: &Range<usize>) -> Range<usize> {
        let before = |end: usize| self.accumulators.partition_point(|accumulator| accumulator.0 < end);
        before(places.start)..before(places.end)
    }

    /// Whether the windows overlap enough that sharing work between them pays.
    pub fn slides(&self) -> bool {
        self.windows.iter().map(Range::len).sum::<usize>() > 2 * self.times.len()
    }
}

/// Finds ascending times. Steps and scrapes are both regular, so the last stride is nearly always right.
#[derive(Default)]
struct Cursor {
    place: usize,
    stride: usize,
}

impl Cursor {
    /// How many of `times` are before `time`.
    #[inline(always)]
    fn seek(&mut self, times: &[Time], time: Time) -> usize {
        let mut place = (self.place + self.stride).min(times.len());
        if place > 0 && times[place - 1] >= time || place < times.len() && times[place] < time {
            let near = (place + 2).min(times.len());
            let end = if near < times.len() && times[near] < time { times.len() } else { near };
            place = self.place + times[self.place..end].partition_point(|&other| other < time);
        }
        (self.stride, self.place) = (place - self.place, place);
        place
    }
}

/// One series, laid out.
#[derive(Default)]
pub struct Timeline {
    pub layout: Layout,
    pub values: Vec<f64>,
    /// The third number of each accumulator.
    pub extras: Vec<f64>,
}

/// Fills in a series' values. Fails if the layout is not that of the series.
#[multiversion(targets("x86_64+avx2+fma"))]
fn unpack(timeline: &mut Timeline, pieces: &[Piece], id: SeriesId) -> bool {
    let Timeline { layout, values, extras } = timeline;
    values.clear();
    extras.clear();
    for ((piece, timing), taken) in pieces.iter().zip(&layout.timings).zip(&layout.taken) {
        if piece.timing(id) != *timing {
            return false;
        }
        match piece {
            Piece::Samples(pane, _) => {
                if let Some(run) = pane.run(id) {
                    pane.append_values(run, taken.clone(), values);
                }
            }
            Piece::Accumulators(pane) => {
                if let Some(accumulated) = pane.get(id) {
                    values.extend_from_slice(&accumulated.state[..2]);
                    extras.push(accumulated.state[2]);
                }
            }
        }
    }
    true
}

/// Chosen series over pieces in time order, and windows whose starts and ends both ascend.
pub struct Timelines {
    pieces: Vec<Piece>,
    pub windows: Vec<Slice>,
    /// The row and id of each series that the pieces hold, those with like timings side by side.
    order: Vec<(u32, SeriesId)>,
    parts: usize,
    ends_only: bool,
}

impl Timelines {
    /// `ids` ascend. Refuses series that hold anything but floats.
    pub fn new(pieces: Vec<Piece>, windows: Vec<Slice>, ids: &[SeriesId]) -> Result<Self> {
        if pieces.iter().flat_map(Piece::foreign).any(|id| ids.binary_search(id).is_ok()) {
            return Err(Reason::NativeHistogram);
        }
        let (older, newer) = pieces.split_at(pieces.len() / 2);
        let some_timing = |id| newer.iter().chain(older).find_map(|piece| piece.timing(id));
        let mut keyed: Vec<_> = (0..).zip(ids).filter_map(|(row, &id)| Some((some_timing(id)?, row, id))).collect();
        // Where most series have times of their own, the order of their ids is the order in memory.
        if pieces.iter().map(Piece::timing_count).max().unwrap_or_default()
            < ids.last().map_or(0, |&last| last as usize / 2)
        {
            keyed.sort_by_key(|entry| entry.0);
        }
        let per_series = pieces.iter().map(|piece| 16 + piece.values_per_series()).sum::<usize>() + windows.len();
        let parts = parts_for(keyed.len() * per_series / 2);
        Ok(Self {
            pieces,
            windows,
            order: keyed.into_iter().map(|(_, row, id)| (row, id)).collect(),
            parts,
            ends_only: false,
        })
    }

    /// For a kernel that reads only the first and last time of a window. If the pieces hold just one window,
    /// the other times are then left out, which saves most of the work on series with timings of their own.
    pub fn with_ends_only(self) -> Self {
        let is_inside = |window: &Slice| {
            self.pieces
                .iter()
                .all(|piece| !matches!(piece, Piece::Samples(_, wanted) if wanted.intersection(*window) != *wanted))
        };
        Self { ends_only: matches!(&self.windows[..], [only] if is_inside(only)), ..self }
    }

    pub fn parts(&self) -> usize {
        self.parts
    }

    pub fn series_count(&self) -> usize {
        self.order.len()
    }

    /// Gives `take` each series' row and timeline, and whether the layout differs from the one before.
    pub fn visit(&self, part: usize, mut take: impl FnMut(usize, &Timeline, bool) -> Result<()>) -> Result<()> {
        let mut timeline = Timeline::default();
        let (own, slivers) = (
            &self.order[share(self.order.len(), part, self.parts)],
            Vec::from_iter(self.pieces.iter().filter_map(Piece::sliver)),
        );
        for (place, &(row, id)) in own.iter().enumerate() {
            if place % FETCHED_TOGETHER == 0 {
                for (pane, [first, last]) in &slivers {
                    let next = own[place..].iter().take(FETCHED_TOGETHER);
                    std::hint::black_box(
                        next.fold(0, |all, &(_, id)| all ^ pane.peek(id, *first) ^ pane.peek(id, *last)),
                    );
                }
            }
            let is_new = place == 0 || !unpack(&mut timeline, &self.pieces, id);
            if is_new {
                timeline.layout.rebuild(&self.pieces, id, &self.windows, self.ends_only);
                unpack(&mut timeline, &self.pieces, id);
            }
            take(row as usize, &timeline, is_new)?;
        }
        Ok(())
    }
}
