//! The store as one scope sees it, for the feeds of the SQL source.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use postgres_protocol::escape::escape_identifier;

use super::batch::{Field, Format, OWN};
use super::probe::{Named, values_of};
use super::sight::Sight;
use super::values::{self, TIMESTAMPTZ, Type};
use super::view::visit;
use super::{View, rollups};
use crate::executor::Fetch;
use crate::model::{ColumnType, Digest, Nanos, Reason, Result, Slice, Table, Value};
use crate::plan::Rollup;
use crate::source::sql::{Changes, Marked, Store, Terms, local_now};
use crate::sql::{Dialect, Expr, TableInfo, postgres};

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
        let (rows, mut memory) = self.read(terms, &sight.guard, |batch| {
            batch.parse(OWN, &sql, &[]).execute_with(OWN, (Format::Binary, &parameters), Format::Binary).close();
        })?;
        memory.grow_to(rows.decoding_bytes())?;
        let table = rollups::table(&rows, &layout.types, &layout.kinds)?;
        layout.check_keys(&table.columns[..rollup.keys.len()]).map(|()| table)
    }

    fn evaluate(&self, query: &str, terms: &Terms) -> Result<Table> {
        let (rows, mut memory) =
            self.read(terms, &self.guard(), |batch| _ = batch.statement(query, &[], Format::Binary))?;
        memory.grow_to(rows.decoding_bytes())?;
        let fields = Field::all(&rows.description).ok_or(Reason::StoreError)?;
        let types = Vec::from_iter(fields.iter().map(|it| Type::with_oid(it.oid).unwrap_or(Type::enumeration(it.oid))));
        rollups::table(&rows, &types, &Vec::from_iter(types.iter().map(|of| of.kind(false))))
    }

    fn collate(&self, texts: &[&Value], terms: &Terms) -> Result<Vec<usize>> {
        self.ranks(texts, terms)
    }
}
