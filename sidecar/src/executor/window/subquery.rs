//! Turns a subquery's result into sample panes, so that every window function reads it as it reads a source.

use super::timeline::Piece;
use crate::executor::Context;
use crate::executor::vector::{Vector, is_present};
use crate::model::{Grid, Millis, Result};
use crate::panes::{SamplePaneBuilder, SeriesId};

/// The widest that a sample pane can be, in round terms.
const TILE: Millis = 30 * 24 * 3_600_000;

/// Each thread makes panes of its own rows, so a series is in one of the panes for each tile.
pub fn as_pieces(context: &Context, vector: &Vector, grid: Grid) -> Result<Vec<Piece>> {
    let tiles: Vec<_> = grid.span().tiles(TILE).map(|tile| grid.within(tile)).filter(|steps| steps.len > 0).collect();
    let start = || {
        let builders: Vec<_> = tiles.iter().map(|steps| SamplePaneBuilder::new(steps.span())).collect();
        Ok((builders, Vec::new(), Vec::new(), context.store.reserve(0)?))
    };
    let threads = vector.fold(context, start, |(builders, times, values, reservation), row, all| {
        let mut rest = &*all;
        for (builder, steps) in builders.iter_mut().zip(&tiles) {
            let own = rest.split_off(..steps.len).unwrap_or_default();
            times.clear();
            values.clear();
            for (time, &value) in steps.times().zip(own).filter(|(_, value)| is_present(**value)) {
                times.push(time);
                values.push(value);
            }
            if !times.is_empty() {
                builder.push(row as SeriesId, times, values);
            }
        }
        reservation.grow_to(builders.iter().map(SamplePaneBuilder::bytes).sum())
    })?;
    let mut builders: Vec<_> = threads.into_iter().flat_map(|thread| thread.0).collect();
    builders.sort_by_key(|builder| builder.slice.start);
    let piece = |builder: SamplePaneBuilder| {
        let slice = builder.slice;
        Ok(Piece::Samples(context.store.hold(builder.finish())?, slice))
    };
    builders.into_iter().map(piece).collect()
}
