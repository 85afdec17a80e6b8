//! The store as one scope sees it, for the feeds of the SQL source.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use moka::sync::Cache;
use parking_lot::Mutex;
use postgres_protocol::escape::escape_identifier;

use super::batch::{Batch, Field, Format, OWN, Rows};
use super::ledger::Ledger;
use super::line::{Line, Urgency};
use super::probe::{Identity, Named, values_of};
use super::sight::Sight;
use super::texts::Texts;
use super::values::{self, TIMESTAMPTZ, Type};
use super::watch::Standing;
use super::{Place, Postgres, rollups};
use crate::executor::Fetch;
use crate::model::{ColumnType, Digest, Kind, Nanos, Reason, Reservation, Result, Slice, Table, Value};
use crate::plan::{Merge, Rollup};
use crate::source::Allowance;
use crate::source::sql::{Changes, Marked, Store, Terms};
use crate::sql::{Dialect, Expr, TableInfo, postgres};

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

pub(super) struct Layout {
    types: Vec<Type>,
    kinds: Vec<Kind>,
    /// For each `numeric` key, the scale that all its values have had.
    pub scales: Mutex<HashMap<usize, u8>>,
}

pub struct View {
    pub(super) postgres: Arc<Postgres>,
    pub(super) identity: Identity,
    /// The store's clock, less this machine's.
    skew: AtomicI64,
    /// The session that asked last, which the follower borrows.
    latest: Mutex<Option<Line>>,
    /// Each session that has asked holds one.
    presences: Arc<()>,
    attended: Mutex<Instant>,
    open: Cache<u32, Arc<Sight>>,
    by_version: Cache<Digest, Arc<Sight>>,
    pub(super) layouts: Cache<Digest, Arc<Layout>>,
    pub(super) texts: Texts,
}

fn local_now() -> Nanos {
    jiff::Timestamp::now().as_nanosecond() as Nanos
}

fn visit(terms: &Terms) -> Option<&Visit> {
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
        let guard = (format!("SELECT {}", super::probe::identity_columns()), self.identity.0.clone());
        self.read(terms, &guard, statement).map(|(rows, _)| rows)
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

    fn layout(&self, rollup: &Rollup, terms: &Terms) -> Result<Arc<Layout>> {
        let sight = self.sight(rollup)?;
        sight.check(rollup)?;
        let run = |sql: String| self.read(terms, &sight.guard, |batch| _ = batch.command(&sql)).map(|(rows, _)| rows);
        let fields = Field::all(&run(rollups::empty(rollup))?.description).ok_or(Reason::StoreError)?;
        let types = fields.iter().map(|field| sight.type_of(field.oid)).collect::<Result<Vec<_>>>()?;
        let mut kinds: Vec<_> = types.iter().map(|of| of.kind(false)).collect();
        let texts: Vec<_> = (0..types.len()).filter(|&place| types[place].is_text()).collect();
        if !texts.is_empty() {
            let collations = run(rollups::collations(rollup, &texts))?.texts().concat();
            texts
                .iter()
                .zip(collations)
                .try_for_each(|(&place, it)| rollups::text_kind(&it).map(|it| kinds[place] = it))?;
        }
        for (measure, kind) in rollup.measures.iter().zip(&kinds[rollup.keys.len()..]) {
            match (measure.merge, kind) {
                (Merge::Sum, Kind::Float { bits: 32 }) => return Err(Reason::Imprecise),
                (Merge::Sum, _) if !kind.is_number() => return Err(Reason::Unsupported),
                _ => kind.is_ordered().then_some(()).ok_or(Reason::Unsupported)?,
            }
        }
        Ok(Layout { types, kinds, scales: Mutex::default() }.into())
    }
}

impl Store for View {
    fn dialect(&self) -> &dyn Dialect {
        &postgres::Postgres
    }

    fn now(&self) -> Nanos {
        local_now() + self.skew.load(Relaxed)
    }

    fn table(&self, name: &[String], terms: &Terms) -> Result<Arc<TableInfo>> {
        let visit = visit(terms).ok_or(Reason::Internal)?;
        let name = name.iter().map(|part| escape_identifier(part)).collect::<Vec<_>>().join(".");
        let known = visit.tables.lock().iter().find(|(known, _)| *known == name).map(|(_, named)| *named);
        let resolve = || {
            let sql = format!("SELECT {}", Named::columns(&name));
            let rows = self.ask(terms, |batch| _ = batch.statement(&sql, &[], Format::Binary))?;
            let named = Named::read(&values_of(&rows)).ok_or(Reason::StoreVerdict)?;
            visit.tables.lock().push((name.clone(), named));
            Ok(named)
        };
        let Named { oid, is_open } = known.map_or_else(resolve, Ok)?;
        let (_, standing) = self.ledger(oid, terms)?;
        let sight = match self.open.get(&oid).filter(|sight| is_open && sight.is_open && sight.standing == standing) {
            Some(sight) => sight,
            None => {
                let sight =
                    Arc::new(self.wait(terms, Sight::read(&visit.line, &self.identity, oid, is_open, standing))?);
                self.open.insert(oid, sight.clone());
                sight
            }
        };
        self.by_version.insert(sight.info.table.version, sight.clone());
        let is_shadowed = !sight.shadows.is_empty() && postgres::may_call(&visit.text, &sight.shadows)?;
        if is_shadowed { Err(Reason::OtherSemantics) } else { Ok(sight.info.clone()) }
    }

    fn instant(&self, table: &TableInfo, column: &str, bound: &Expr, terms: &Terms) -> Result<Option<Nanos>> {
        let sight = self.by_version.get(&table.table.version).ok_or(Reason::Cold)?;
        let of = sight.type_of(sight.column(column)?.oid)?;
        let (has_zone, is_utc) = (of.oid == TIMESTAMPTZ, self.identity.is_utc());
        if let Some(instant) = postgres::instant(bound, has_zone, is_utc).filter(|_| of.oid != values::DATE) {
            return Ok(Some(instant));
        }
        let now = values::instant_text(visit(terms).ok_or(Reason::Internal)?.now).ok_or(Reason::Internal)?;
        let Some(bound) = postgres::at_clock(bound, &now) else { return Ok(None) };
        // CASE brings both to one type just as a comparison would.
        let sql = format!("SELECT CASE WHEN false THEN NULL::pg_catalog.{} ELSE {bound} END", of.name);
        let rows = self.ask(terms, |batch| _ = batch.statement(&sql, &[], Format::Binary))?;
        let compared_as = Field::all(&rows.description).and_then(|fields| Some(fields.first()?.oid));
        // In a zone with summer time, a column without a zone does not ascend with its instants.
        let is_monotonic = has_zone || is_utc || compared_as != Some(TIMESTAMPTZ);
        Ok(rows.values().next().flatten().and_then(values::instant).filter(|_| is_monotonic))
    }

    fn describe(&self, rollup: &Rollup, terms: &Terms) -> Result<Vec<ColumnType>> {
        let layout = self.layout(rollup, terms)?;
        let types = layout.kinds.iter().map(|kind| kind.or_null(true)).collect();
        self.layouts.entry(Digest::of(rollup)).or_insert(layout);
        Ok(types)
    }

    fn changes(&self, rollup: &Rollup, _: Slice, terms: &Terms) -> Result<Arc<Changes>> {
        let sight = self.sight(rollup)?;
        let (ledger, standing) = self.ledger(sight.oid, terms)?;
        if !standing.indexed.contains(&rollup.time) && !visit(terms).is_some_and(|visit| visit.is_forced) {
            return Err(Reason::Unindexed);
        }
        // A layout must stay for as long as its feed is used.
        self.layouts.get(&Digest::of(rollup));
        let mut ledger = ledger.lock();
        let is_current = standing == sight.standing && ledger.fingerprint() == Some(standing.fingerprint);
        if is_current { ledger.changes(&rollup.time) } else { Err(Reason::Cold) }
    }

    fn bookmark(&self, rollup: &Rollup) -> Option<Marked> {
        self.marked(rollup)
    }

    fn resume(
        &self,
        rollup: &Rollup,
        (bookmark, reach): (&[u8], Slice),
        missed: &mut Changes,
        terms: &Terms,
    ) -> Result<Arc<Changes>> {
        let changes = self.changes(rollup, reach, terms)?;
        self.mark_missed(rollup, bookmark, missed, terms).map(|()| changes)
    }

    fn fetch(&self, rollup: &Rollup, fetch: &Fetch, terms: &Terms) -> Result<Table> {
        let (sight, layout) = (self.sight(rollup)?, self.layouts.get(&Digest::of(rollup)).ok_or(Reason::OverBudget)?);
        let (sql, parameters) = rollups::fetch(rollup, &sight, &layout.types, fetch)?;
        let (rows, _memory) = self.read(terms, &sight.guard, |batch| {
            batch.parse(OWN, &sql, &[]).execute_with(OWN, (Format::Binary, &parameters), Format::Binary).close();
        })?;
        let table = rollups::table(&rows, &layout.types, &layout.kinds)?;
        // The store takes 1.0 and 1.00, or 0 and -0, for one group, and shows whichever it met first.
        let mut scales = layout.scales.lock();
        for (place, key) in table.columns[..rollup.keys.len()].iter().enumerate() {
            let is_ambiguous = |value: &Value| match *value {
                Value::Decimal(_, scale) => *scales.entry(place).or_insert(scale) != scale,
                Value::Float(number) => number == 0.0 && number.is_sign_negative(),
                _ => false,
            };
            if key.of.kind.is_number() && key.values.iter().any(is_ambiguous) {
                return Err(Reason::Imprecise);
            }
        }
        Ok(table)
    }

    fn evaluate(&self, query: &str, terms: &Terms) -> Result<Table> {
        let rows = self.ask(terms, |batch| _ = batch.statement(query, &[], Format::Binary))?;
        let fields = Field::all(&rows.description).ok_or(Reason::StoreError)?;
        let types = Vec::from_iter(fields.iter().map(|it| Type::with_oid(it.oid).unwrap_or(Type::enumeration(it.oid))));
        rollups::table(&rows, &types, &Vec::from_iter(types.iter().map(|of| of.kind(false))))
    }

    fn collate(&self, texts: &[&Value], terms: &Terms) -> Result<Vec<usize>> {
        self.ranks(texts, terms)
    }
}
