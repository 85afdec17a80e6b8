//! Any SQL store as a source. The store runs partial aggregations, and a feed keeps them as panes.
//!
//! A store implements [`Store`] for one kind of caller. [`Feeds`] does the rest: it tiles windows, shares panes among
//! rollups, and files each pane under the generation that the store's [`Changes`] give its slice.

mod changes;
mod feed;
mod keeping;
mod stored;
mod tiling;

use std::any::Any;
use std::sync::Arc;
use std::time::Instant;

pub use changes::Changes;
pub use feed::Feeds;
pub use tiling::FINEST;

use super::Allowance;
use crate::executor::Fetch;
use crate::model::{ColumnType, Nanos, Reason, Result, Slice, Table, Value};
use crate::plan::Rollup;
use crate::sql::{Dialect, Expr, TableInfo};

/// This machine's clock.
pub fn local_now() -> Nanos {
    jiff::Timestamp::now().as_nanosecond() as Nanos
}

/// The terms of one run.
#[derive(Clone)]
pub struct Terms {
    /// The answer must reflect all that the store committed `max_staleness` before this. A follower's is in the future.
    pub asked: Instant,
    pub allowance: Allowance,
    /// Whether the run may open what stored panes need, though its time is limited.
    pub may_restore: bool,
    /// Whether any look will do, however old, since no answer rests on it.
    pub takes_stale: bool,
    /// For a store that reads on the caller's own session, its means to reach that. A follower has none.
    pub caller: Option<Arc<dyn Any + Send + Sync>>,
}

impl Terms {
    /// Whether a look at the store that began `at` is recent enough.
    pub fn is_met_by(&self, at: Instant, max_staleness: std::time::Duration) -> bool {
        self.takes_stale || self.asked.saturating_duration_since(at) <= max_staleness
    }
}

/// A table's changes so far, and a bookmark from which any later process can find those that follow.
pub struct Marked {
    pub changes: Arc<Changes>,
    pub bookmark: Vec<u8>,
}

/// A store as one scope sees it. Calls block, and come from several threads at once.
pub trait Store: Send + Sync + 'static {
    fn dialect(&self) -> &dyn Dialect;

    /// The store's clock.
    fn now(&self) -> Nanos;

    /// A table as it is defined now. Fails for anything whose changes cannot be tracked.
    fn table(&self, name: &[String], terms: &Terms) -> Result<Arc<TableInfo>>;

    /// See [`Catalog::instant`](crate::sql::Catalog::instant).
    fn instant(&self, table: &TableInfo, column: &str, bound: &Expr, terms: &Terms) -> Result<Option<Nanos>>;

    /// The types of the keys and of the measures, as the user's own query would have them. Fails for a rollup that does
    /// not merge exactly.
    fn describe(&self, rollup: &Rollup, terms: &Terms) -> Result<Vec<ColumnType>>;

    /// What has changed in the rollup's table. Called before every use of its panes, and before any is filled.
    ///
    /// From then on, every change within `reach` must be marked. Fails unless the caller may still read the rollup's
    /// columns, and the table still has the rollup's version.
    fn changes(&self, rollup: &Rollup, reach: Slice, terms: &Terms) -> Result<Arc<Changes>>;

    /// Asks the store nothing, and keeps nothing alive.
    fn bookmark(&self, rollup: &Rollup) -> Option<Marked>;

    /// Does what `changes` does for a bookmark and a reach, and marks in `missed` all that changed there between the
    /// bookmark and its result. Fails if that cannot be proved.
    fn resume(
        &self,
        rollup: &Rollup,
        since: (&[u8], Slice),
        missed: &mut Changes,
        terms: &Terms,
    ) -> Result<Arc<Changes>>;

    /// Runs the rollup. The result is described at [`Fetch`].
    fn fetch(&self, rollup: &Rollup, fetch: &Fetch, terms: &Terms) -> Result<Table>;

    /// The store's own result for a whole query.
    fn evaluate(&self, query: &str, terms: &Terms) -> Result<Table>;

    /// See [`TableScan::collate`](crate::executor::TableScan::collate).
    fn collate(&self, _texts: &[&Value], _terms: &Terms) -> Result<Vec<usize>> {
        Err(Reason::Unsupported)
    }
}
