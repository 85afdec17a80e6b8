//! Keeps the middle of a window that is asked for again and again as one or two accumulators for each series.
//!
//! A refresh then reads only a few samples at each end, and not half a tile.

use std::time::Duration;

use super::accumulator::Accumulator;
use super::cover::{accumulate, cover};
use super::timeline::Piece;
use crate::executor::{Context, Scan};
use crate::model::{Digest, Result, Slice, Time};
use crate::panes::Identity;
use crate::plan::Span;

/// A shorter middle is not worth a pane.
const LEAST_GRAINS: i64 = 2;
/// Nor is one that is refreshed fewer times than this before it moves on by a grain.
const LEAST_REFRESHES: i64 = 3;

/// The pieces for these windows, in time order. Nothing unless they share a middle, and have been asked for before.
pub fn pieces(
    context: &Context,
    scan: &dyn Scan,
    (span, windows): (Span, &[Slice]),
    using: Accumulator,
) -> Result<Option<Vec<Piece>>> {
    let (first, last, grain) = (windows[0], windows[windows.len() - 1], scan.grain());
    let middle = Slice::new(
        Slice::around(last.start - 1, grain).end,
        Slice::around(first.end.min(scan.settled_until()), grain).start,
    );
    // All that is not the middle is read as samples.
    if middle.width() < LEAST_GRAINS * grain || last.start - first.start > scan.width() {
        return Ok(None);
    }
    // Each part moves on by itself, and all windows that are longer than the open tile share the newer one.
    let [older, newer] = [Slice::new(Time::MIN, scan.sealed_until()), Slice::new(scan.sealed_until(), Time::MAX)];
    let is_long = middle.start <= scan.sealed_until();
    let (soon, mut kept) = (Duration::from_millis((grain / LEAST_REFRESHES) as u64), Vec::new());
    for (part, place) in [(older, ("older", Some(span))), (newer, ("newer", (!is_long).then_some(span)))] {
        let slice = middle.intersection(part);
        if slice.is_empty() {
            continue;
        }
        // The key comes first, so that a change from here on leaves the pane under a generation that is over.
        let key = scan.key(Digest::of(("interior", using)), slice);
        if !scan.is_current(slice) {
            return Ok(None);
        }
        let build = || accumulate(context, scan, using, slice, cover(context, scan, &[slice], Some(using))?);
        kept.push(context.store.derived_on_repeat(Identity::of((key.source, key.summary, place), key), soon, build)?);
    }
    let Some(kept) = kept.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
    let edge = |edge: Slice| if edge.is_empty() { Ok(Vec::new()) } else { cover(context, scan, &[edge], None) };
    let (before, after) = (edge(Slice::new(first.start, middle.start))?, edge(Slice::new(middle.end, last.end))?);
    Ok(Some(before.into_iter().chain(kept.into_iter().map(Piece::Accumulators)).chain(after).collect()))
}
