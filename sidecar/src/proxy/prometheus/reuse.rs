//! Which steps of a range are taken from an earlier answer, and which are then kept for the next.

use crate::model::{Grid, Slice, Time};

/// Steps before a request's first that are kept, since another viewer may look a little further back.
const KEPT_BEHIND: i64 = 128;
/// One stored answer may take at most this share of the pane store.
pub const LARGEST_SHARE: usize = 8;

/// How a request's steps divide around those that are stored.
#[derive(Clone, Copy)]
pub struct Reuse {
    pub before: Grid,
    pub reused: Grid,
    pub after: Grid,
    /// The stored steps that are worth keeping, once the request's own are added.
    pub kept: Grid,
}

impl Reuse {
    /// `valid` are the stored steps that are still true, if any.
    pub fn of(grid: Grid, valid: Option<Grid>) -> Self {
        let nothing = Grid { len: 0, ..grid };
        let Some((valid, reused)) =
            valid.map(|valid| (valid, grid.within(valid.span()))).filter(|found| found.1.len > 0)
        else {
            return Self { before: nothing, reused: nothing, after: grid, kept: nothing };
        };
        let (before, rest) = grid.split_at(((reused.start - grid.start) / grid.step) as usize);
        let kept = valid.within(Slice::new(grid.start - KEPT_BEHIND * grid.step, Time::MAX));
        Self { before, reused, after: rest.split_at(reused.len).1, kept }
    }

    /// The steps to store, given how far the request's own are settled. Nothing if they add none.
    pub fn to_store(self, settled: Grid) -> Option<Grid> {
        let adds = [self.before, self.after].iter().any(|new| new.within(settled.span()).len > 0);
        let all = if self.kept.len > 0 { self.kept.span().hull(settled.span()) } else { settled.span() };
        adds.then(|| Grid::through(all.start, all.end - 1, settled.step))
    }
}
