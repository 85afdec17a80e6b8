//! One scope's way to the store: the sessions that it reads on, and what it remembers of their tables.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use moka::sync::Cache;
use parking_lot::Mutex;

use super::batch::{Batch, Format, Rows};
use super::layout::Layout;
use super::ledger::Ledger;
use super::line::{Line, Urgency};
use super::probe::{Identity, Named, values_of};
use super::sight::Sight;
use super::texts::Texts;
use super::watch::Standing;
use super::{Place, Postgres};
use crate::model::{Digest, Nanos, Reason, Reservation, Result};
use crate::plan::Rollup;
use crate::source::Allowance;
use crate::source::sql::{Terms, local_now};

const MOST_REMEMBERED: u64 = 1024;
/// How long a run that may take its time waits for a slot, which waits for open write transactions.
const SLOT_PATIENCE: Duration = Duration::from_secs(5);

/// One query of one session.
pub struct Visit {
    pub line: Line,
    pub text: Arc<str>,
    /// The store's clock when the query came.
    pub now: Nanos,
    /// When the session's last statement ended. The answer must show what that wrote.
    pub wrote: Option<Instant>,
    /// Whether the user wants panes whatever they cost.
    pub is_forced: bool,
    /// The names that the probe resolved, and then those that the query needed besides.
    pub tables: Mutex<Vec<(String, Named)>>,
}

pub struct View {
    pub(super) postgres: Arc<Postgres>,
    pub(super) identity: Identity,
    /// The store's clock, less this machine's.
    pub(super) skew: AtomicI64,
    /// The session that asked last, which the follower borrows.
    latest: Mutex<Option<Line>>,
    /// Each session that has asked holds one.
    presences: Arc<()>,
    attended: Mutex<Instant>,
    pub(super) open: Cache<u32, Arc<Sight>>,
    pub(super) by_version: Cache<Digest, Arc<Sight>>,
    pub(super) layouts: Cache<Digest, Arc<Layout>>,
    pub(super) texts: Texts,
}

pub(super) fn visit(terms: &Terms) -> Option<&Visit> {
    terms.caller.as_deref()?.downcast_ref()
}

impl View {
    pub fn new(postgres: Arc<Postgres>, identity: Identity) -> Self {
        let ((skew, latest, presences, texts), attended) = (Default::default(), Instant::now().into());
        let (open, by_version) = (super::recent(MOST_REMEMBERED), super::recent(MOST_REMEMBERED));
        let layouts = super::recent(MOST_REMEMBERED);
        Self { postgres, identity, skew, latest, presences, attended, open, by_version, layouts, texts }
    }

    pub fn place(&self) -> Place {
        self.identity.place()
    }

    /// The scope counts as attended while this is held.
    pub fn presence(&self) -> Arc<()> {
        self.presences.clone()
    }

    /// Since the last query, or the last call of this that found a presence.
    pub fn unattended_for(&self) -> Duration {
        let mut attended = self.attended.lock();
        if Arc::strong_count(&self.presences) > 1 {
            *attended = Instant::now();
        }
        attended.elapsed()
    }

    pub fn welcome(&self, visit: &Visit) {
        *self.attended.lock() = Instant::now();
        self.skew.store(visit.now - local_now(), Relaxed);
        *self.latest.lock() = Some(Line { urgency: Urgency::Following, ..visit.line.clone() });
    }

    fn line(&self, terms: &Terms) -> Result<Line> {
        visit(terms).map(|visit| visit.line.clone()).or_else(|| self.latest.lock().clone()).ok_or(Reason::Cold)
    }

    pub(super) fn wait<T>(&self, terms: &Terms, work: impl Future<Output = Result<T>>) -> Result<T> {
        let Allowance { gives_up, cancelled, .. } = &terms.allowance;
        let left = gives_up.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        let timed = async { tokio::time::timeout(left, work).await.unwrap_or(Err(Reason::Cold)) };
        self.postgres.runtime.block_on(cancelled.run_until_cancelled(timed)).unwrap_or(Err(Reason::Cancelled))
    }

    /// The result of one statement, which is run only in a session that `guard` finds unchanged before and after.
    pub(super) fn read(
        &self,
        terms: &Terms,
        (guard, expected): &(String, super::probe::Values),
        statement: impl FnOnce(&mut Batch),
    ) -> Result<(Rows, Reservation)> {
        let line = self.line(terms)?;
        let run = line.run(|batch| {
            statement(batch.statement(guard, &[], Format::Binary));
            batch.statement(guard, &[], Format::Binary);
        });
        let (results, memory) = self.wait(terms, run)?;
        let [before, rows, after] = <[Rows; 3]>::try_from(results).map_err(|_| Reason::StoreError)?;
        [before, after].iter().all(|rows| values_of(rows) == *expected).then_some((rows, memory)).ok_or(Reason::Cold)
    }

    /// The same for a statement that reads no table.
    pub(super) fn ask(&self, terms: &Terms, statement: impl FnOnce(&mut Batch)) -> Result<Rows> {
        self.read(terms, &self.guard(), statement).map(|(rows, _)| rows)
    }

    /// The guard that looks only at who the session is.
    pub(super) fn guard(&self) -> (String, super::probe::Values) {
        (format!("SELECT {}", super::probe::identity_columns()), self.identity.0.clone())
    }

    /// The table's ledger, once it is as fresh as the run needs it.
    pub(super) fn ledger(&self, oid: u32, terms: &Terms) -> Result<(Arc<Mutex<Ledger>>, Standing)> {
        let stale_before = terms.asked.checked_sub(self.postgres.max_staleness).unwrap_or(terms.asked);
        let as_of = stale_before.max(visit(terms).and_then(|visit| visit.wrote).unwrap_or(stale_before));
        let left = terms.allowance.until.map(|until| until.saturating_duration_since(Instant::now()));
        let watch = self.postgres.watch(&self.place(), left.is_none() || terms.may_restore).ok_or(Reason::Cold)?;
        self.wait(terms, watch.ledger(oid, as_of, left.unwrap_or(SLOT_PATIENCE)))
    }

    pub(super) fn sight(&self, rollup: &Rollup) -> Result<Arc<Sight>> {
        self.by_version.get(&rollup.table.version).ok_or(Reason::Cold)
    }
}
