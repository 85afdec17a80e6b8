//! What the executor asks of a source of tables.

use std::sync::Arc;

use parking_lot::MutexGuard;

use crate::model::{ColumnType, Digest, Nanos, Result, Slice, Table, Value};
use crate::panes::{Dictionary, Key, Lasting};
use crate::plan::{Ranking, Rollup, Rules};

/// All that a run reads.
pub struct Tables<'a> {
    pub rules: &'a dyn Rules,
    /// For each rollup of the plan, and each of its windows.
    pub scans: foldhash::HashMap<(Arc<Rollup>, usize), Arc<dyn TableScan>>,
}

/// A window as the tiles that it holds whole, and those that its bounds cut. Both ascend.
pub struct Cover {
    pub window: Slice,
    pub whole: Vec<Slice>,
    pub cut: Vec<Slice>,
}

/// How the rows of a slice are grouped in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Whole,
    /// By aligned tiles of this width, which is a whole number of seconds.
    Every(Nanos),
    /// By each row's own time.
    Instant,
}

/// One run of a rollup in the store. Its result has the keys, the measures and, unless the step is `Whole`, one more
/// column of integers: each group's time, or the start of its tile, in nanoseconds. Rows may come in any order.
///
/// A rollup without keys gives no row for a slice without rows, or one with empty measures.
#[derive(Clone, Copy)]
pub struct Fetch<'a> {
    /// Its bounds are whole seconds, or it ends at [`FOREVER`](crate::model::FOREVER).
    pub slice: Slice,
    pub step: Step,
    /// Only the first `k` groups of each partition, with NULL and NaN placed as the store's own `ORDER BY` would.
    pub heaviest: Option<&'a Ranking>,
    /// Only the groups with these keys are needed. Others may come too.
    pub among: Option<&'a Table>,
    /// Whether a 64-bit hash may stand for the last key. NULL stays NULL.
    pub hashes_last_key: bool,
}

impl Fetch<'_> {
    pub fn of(slice: Slice, step: Step) -> Self {
        Self { slice, step, heaviest: None, among: None, hashes_last_key: false }
    }
}

/// One feed over one window, for one run. Calls may block.
pub trait TableScan: Send + Sync {
    /// The feed's own rollup, which may have more measures than the plan's.
    fn rollup(&self) -> &Rollup;

    fn types(&self) -> &[ColumnType];

    fn cover(&self) -> &Cover;

    /// Where a summary of `slice` belongs.
    fn key(&self, summary: Digest, slice: Slice) -> Key;

    /// Tells of a pane that has just been filed under `key`.
    fn offer(&self, key: Key, pane: Lasting);

    /// The ids of the feed's groups by these of its keys.
    fn dictionary(&self, keys: &[usize]) -> Result<Arc<Dictionary>>;

    /// Leave to fetch these tiles, which one run has at a time. Fails if that would take longer than the run may.
    fn turn(&self, tiles: &[Slice]) -> Result<MutexGuard<'_, ()>>;

    fn fetch(&self, fetch: &Fetch) -> Result<Table>;

    /// For texts that are not `bytewise`, numbers that sort as the store sorts them.
    fn collate(&self, texts: &[&Value]) -> Result<Vec<usize>>;
}
