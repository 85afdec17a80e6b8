//! Chooses the panes for a list of windows: the widest accumulators that no window cuts, and samples elsewhere.

use std::sync::Arc;

use super::accumulator::Accumulator;
use super::timeline::{Piece, Timelines};
use crate::executor::vector::in_parallel;
use crate::executor::{Context, SUMMARY_WIDTHS as WIDTHS, Scan};
use crate::model::{Digest, Result, Slice};
use crate::panes::{AccumulatorPane, Extent, Held, SamplePane, SeriesId};

/// The part of `tile` that the windows reach, and whether each of those that touch it holds all of it.
fn touched(windows: &[Slice], tile: Slice) -> Option<(Slice, bool)> {
    let first = windows.partition_point(|window| window.end <= tile.start);
    let touching = windows.get(first..windows.partition_point(|window| window.start < tile.end))?;
    let (first, last) = (touching.first()?, touching.last()?);
    Some((first.hull(*last).intersection(tile), last.start <= tile.start && first.end >= tile.end))
}

/// The sealed tiles that some windows touch, each kind in time order.
#[derive(Default)]
pub struct Tiles {
    /// Tiles that no window cuts.
    pub whole: Vec<Slice>,
    /// Tiles whose samples are needed.
    pub cut: Vec<Slice>,
}

impl Tiles {
    pub fn of(scan: &dyn Scan, windows: &[Slice], summarize: bool) -> Self {
        let mut tiles = Self::default();
        let (Some(first), Some(last)) = (windows.first(), windows.last()) else { return tiles };
        let sealed = Slice::new(first.start, last.end.min(scan.sealed_until()));
        let widest = WIDTHS.len() - 1;
        let mut pending: Vec<_> = sealed.tiles(scan.width() * WIDTHS[widest]).map(|tile| (tile, widest)).collect();
        while let Some((tile, level)) = pending.pop() {
            let Some((_, is_whole)) = touched(windows, tile).filter(|_| tile.start < sealed.end) else { continue };
            if summarize && is_whole && tile.end <= sealed.end {
                tiles.whole.push(tile);
            } else if level == 0 {
                tiles.cut.push(tile);
            } else {
                pending.extend(tile.tiles(scan.width() * WIDTHS[level - 1]).map(|part| (part, level - 1)));
            }
        }
        tiles.whole.reverse();
        tiles.cut.reverse();
        tiles
    }

    /// The samples that the windows need beside the whole tiles, in time order.
    pub fn edges(&self, scan: &dyn Scan, windows: &[Slice]) -> Result<Vec<Piece>> {
        let panes = scan.sealed(&self.cut, true)?.into_iter().chain(scan.open().iter().cloned());
        Ok(panes.filter_map(|pane| touched(windows, pane.slice).map(|found| Piece::Samples(pane, found.0))).collect())
    }
}

/// The pieces, in time order, that hold all that the windows need.
pub fn cover(context: &Context, scan: &dyn Scan, windows: &[Slice], using: Option<Accumulator>) -> Result<Vec<Piece>> {
    let tiles = Tiles::of(scan, windows, using.is_some());
    let Some(accumulator) = using else { return tiles.edges(scan, windows) };
    scan.recall(accumulator.stored_kind(), accumulator.definition(), &tiles.whole);
    let accumulators = summary_panes(context, scan, &accumulator, &tiles.whole, &tiles.cut)?;
    let mut whole = tiles.whole.iter().zip(accumulators).peekable();
    let mut pieces = Vec::new();
    for edge in tiles.edges(scan, windows)? {
        let is_older =
            |(tile, _): &(&Slice, _)| matches!(&edge, Piece::Samples(_, wanted) if tile.start < wanted.start);
        pieces.extend(std::iter::from_fn(|| whole.next_if(is_older)).map(|(_, pane)| Piece::Accumulators(pane)));
        pieces.push(edge);
    }
    pieces.extend(whole.map(|(_, pane)| Piece::Accumulators(pane)));
    Ok(pieces)
}

/// A kind of pane that is built from samples, and whose neighbours merge into wider ones.
pub trait Summary {
    type Pane: crate::panes::Weigh;

    fn definition(&self) -> Digest;
    /// Whether samples that are loaded to build this are worth keeping.
    fn keeps_samples(&self) -> bool;
    fn build(&self, context: &Context, scan: &dyn Scan, samples: Arc<Held<SamplePane>>) -> Result<Self::Pane>;
    /// `parts` are in time order, and fill `slice`.
    fn merge(
        &self,
        context: &Context,
        scan: &dyn Scan,
        slice: Slice,
        parts: Vec<Arc<Held<Self::Pane>>>,
    ) -> Result<Self::Pane>;
}

/// The summary pane of each tile, built if it is not resident. Samples are loaded a batch at a time, so a window
/// may be longer than fits in memory. `also_needed` are tiles whose samples the caller will ask for next.
pub fn summary_panes<S: Summary>(
    context: &Context,
    scan: &dyn Scan,
    summary: &S,
    tiles: &[Slice],
    also_needed: &[Slice],
) -> Result<Vec<Arc<Held<S::Pane>>>> {
    let definition = summary.definition();
    let narrower = |tile: Slice| WIDTHS.iter().rev().map(|w| w * scan.width()).find(|&width| width < tile.width());
    let mut found = foldhash::HashMap::default();
    let (mut pending, mut unbuilt, mut unmerged) = (tiles.to_vec(), Vec::new(), Vec::new());
    while let Some(tile) = pending.pop() {
        // The key is taken first: if the data changes meanwhile, the pane is filed under a generation that is over.
        let key = scan.key(definition, tile);
        if let Some(pane) = context.store.get::<S::Pane>(&key) {
            found.insert(tile, pane);
        } else if let Some(width) = narrower(tile) {
            pending.extend(tile.tiles(width));
            unmerged.push((key, width));
        } else {
            unbuilt.push(key);
        }
    }
    // One window may hold a wide tile of which another holds a part.
    unbuilt.sort_by_key(|key| key.slice.start);
    unbuilt.dedup_by_key(|key| key.slice);
    unmerged.sort_by_key(|(_, width)| *width);
    let slices: Vec<_> = unbuilt.iter().map(|key| key.slice).collect();
    scan.afford(&[&slices, also_needed].concat())?;
    let batch = scan.panes_per_load();
    for (keys, slices) in unbuilt.chunks(batch).zip(slices.chunks(batch)) {
        for (key, samples) in keys.iter().zip(scan.sealed(slices, summary.keeps_samples())?) {
            found.insert(key.slice, context.store.get_or_build(*key, || summary.build(context, scan, samples))?);
        }
    }
    for (key, width) in unmerged {
        let parts = key.slice.tiles(width).filter_map(|part| found.get(&part).cloned()).collect();
        found.insert(key.slice, context.store.get_or_build(key, || summary.merge(context, scan, key.slice, parts))?);
    }
    Ok(tiles.iter().map(|tile| found[tile].clone()).collect())
}

impl Summary for Accumulator {
    type Pane = AccumulatorPane;

    fn definition(&self) -> Digest {
        Digest::of(("accumulators", self))
    }

    fn keeps_samples(&self) -> bool {
        true
    }

    fn build(&self, context: &Context, scan: &dyn Scan, samples: Arc<Held<SamplePane>>) -> Result<AccumulatorPane> {
        let slice = samples.slice;
        accumulate(context, scan, *self, slice, vec![Piece::Samples(samples, slice)])
    }

    fn merge(
        &self,
        context: &Context,
        scan: &dyn Scan,
        slice: Slice,
        parts: Vec<Arc<Held<AccumulatorPane>>>,
    ) -> Result<AccumulatorPane> {
        accumulate(context, scan, *self, slice, parts.into_iter().map(Piece::Accumulators).collect())
    }
}

/// Covers every series of the source, whatever the query's filter, so that all queries share the pane.
pub(super) fn accumulate(
    context: &Context,
    scan: &dyn Scan,
    accumulator: Accumulator,
    slice: Slice,
    pieces: Vec<Piece>,
) -> Result<AccumulatorPane> {
    let mut foreign: Vec<SeriesId> = pieces.iter().flat_map(Piece::foreign).copied().collect();
    foreign.sort_unstable();
    foreign.dedup();
    let mut ids = scan.summarized_series();
    ids.retain(|id| foreign.binary_search(id).is_err());
    let timelines = Timelines::new(pieces, vec![slice], &ids)?.with_ends_only();
    let start = || Ok(Vec::new());
    let entries = in_parallel(context, timelines.parts(), start, |entries, part| {
        timelines.visit(part, |row, timeline, _| {
            let layout = &timeline.layout;
            if let (Some(&first), Some(&last)) = (layout.times.first(), layout.times.last()) {
                let extent = Extent { first, last, count: layout.counts[0] as u64 };
                entries.push((ids[row], extent, accumulator.state_of(timeline)?));
            }
            Ok(())
        })
    })?;
    Ok(AccumulatorPane::new(entries.into_iter().flatten(), foreign))
}
