//! Which times of a table have changed, as a generation for each slice.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::FINEST;
use crate::model::{Nanos, Slice};

/// Past this many marked tiles, starting afresh is cheaper than remembering them.
const MOST_MARKS: usize = 1 << 17;

/// Generations are never reused, so a new one of these disowns every pane.
#[derive(Clone)]
pub struct Changes {
    everywhere: u64,
    /// By the start of a finest tile.
    marks: BTreeMap<Nanos, u64>,
    /// Marks that have no end. Their generations ascend with their starts.
    onward: BTreeMap<Nanos, u64>,
}

fn next_generation() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

impl Default for Changes {
    fn default() -> Self {
        Self { everywhere: next_generation(), marks: BTreeMap::new(), onward: BTreeMap::new() }
    }
}

impl Changes {
    pub fn mark_all(&mut self) {
        *self = Self::default();
    }

    pub fn mark(&mut self, slice: Slice) {
        if (slice.end / FINEST - slice.start / FINEST).max(0) as usize + self.marks.len() > MOST_MARKS {
            return self.mark_all();
        }
        let generation = next_generation();
        self.marks.extend(slice.tiles(FINEST).map(|tile| (tile.start, generation)));
    }

    pub fn mark_from(&mut self, start: Nanos) {
        if self.onward.len() > MOST_MARKS {
            return self.mark_all();
        }
        let start = Slice::around(start, FINEST).start;
        self.onward.split_off(&start);
        self.onward.insert(start, next_generation());
    }

    /// `tile` is made of finest tiles.
    pub fn generation(&self, tile: Slice) -> u64 {
        let marks = self.marks.range(tile.start..tile.end).chain(self.onward.range(..tile.end).next_back());
        marks.map(|(_, &generation)| generation).fold(self.everywhere, u64::max)
    }
}
