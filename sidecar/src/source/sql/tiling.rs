//! Covers a window with few tiles.

use crate::executor::Cover;
use crate::model::{FOREVER, Nanos, Reason, Result, SECOND, Slice};

/// The width of an edge, and the grain at which changes are tracked.
pub const FINEST: Nanos = 30 * SECOND;
/// Each is a multiple of the next.
const WIDTHS: [Nanos; 4] = [86_400 * SECOND, 3_600 * SECOND, 300 * SECOND, FINEST];
/// Rows are expected to keep arriving for times this recent.
pub const SETTLING: Nanos = 60 * SECOND;
const LONGEST_WINDOW: Nanos = 4_000 * WIDTHS[0];
/// Keeps the arithmetic of tiles from overflowing.
const LATEST: Nanos = FOREVER - 2 * WIDTHS[0];

/// Tiles near `now` are the finest, since every insert has them read again.
pub fn cover(window: Slice, now: Nanos) -> Result<Cover> {
    let mut cover = Cover { window, whole: Vec::new(), cut: Vec::new() };
    if window.is_empty() {
        return Ok(cover);
    }
    let is_open = window.end == FOREVER;
    if window.start < 0 || window.start.max(if is_open { 0 } else { window.end }) > LATEST {
        return Err(Reason::Unsupported);
    }
    let end = if is_open { Slice::around(now.max(window.start) + SETTLING, WIDTHS[2]).end } else { window.end };
    if end - window.start > LONGEST_WINDOW {
        return Err(Reason::TooLarge);
    }
    let (bounded, recent) = (Slice::new(window.start, end), Slice::new(now - SETTLING, now + FINEST));
    split(bounded, recent, &WIDTHS, &mut cover);
    cover.whole.extend(is_open.then_some(Slice::new(end, FOREVER)));
    Ok(cover)
}

fn split(slice: Slice, recent: Slice, widths: &[Nanos], cover: &mut Cover) {
    let finer = &widths[1..];
    for tile in slice.tiles(widths[0]) {
        let inside = tile.intersection(slice);
        match (inside == tile, finer.is_empty()) {
            (true, is_finest) if is_finest || !tile.overlaps(recent) => cover.whole.push(tile),
            (_, true) => cover.cut.push(tile),
            _ => split(inside, recent, finer, cover),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(500))]
        #[test]
        fn tiles_hold_each_instant_of_the_window_once(start in 0..300_000 * SECOND, width in 1..300_000 * SECOND) {
            let window = Slice::new(start, start + width);
            let Cover { whole, cut, .. } = cover(window, 200_000 * SECOND).unwrap();
            let mut parts: Vec<_> = whole.into_iter().chain(cut.iter().map(|tile| tile.intersection(window))).collect();
            parts.sort_by_key(|part| part.start);
            prop_assert!(cut.len() <= 2 && parts.windows(2).all(|pair| pair[0].end == pair[1].start));
            prop_assert_eq!(parts[0].hull(parts[parts.len() - 1]), window);
        }
    }
}
