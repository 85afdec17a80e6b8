//! One caller's standing with the store: whether it is still let in as the same user, and the tables that it reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::ledger::Ledger;
use super::watch::Watch;
use super::{Line, Profile, fetch};
use crate::executor::Fetch;
use crate::model::{ColumnType, Nanos, Reason, Result, Slice, Table};
use crate::plan::{Rollup, TableRef};
use crate::source::Allowance;
use crate::source::sql::{Changes, Marked, Store, Terms, local_now};
use crate::sql::clickhouse::{Base, ClickHouse, Clock, zone};
use crate::sql::{Dialect, Expr, Form, TableInfo};

const MOST_TABLES: usize = 1024;

pub struct Session {
    pub line: Line,
    /// A session whose profile is found to have changed is retired.
    pub profile: Profile,
    pub dialect: ClickHouse,
    confirmed: Mutex<Instant>,
    confirming: Mutex<()>,
    /// The store's clock, less this machine's.
    skew: AtomicI64,
    is_retired: AtomicBool,
    watches: Mutex<HashMap<(String, String), Arc<Watch>>>,
}

/// The profile, and the least skew that explains the store's clock.
fn probe(line: &Line, allowance: &Allowance) -> Result<(Profile, Nanos)> {
    let (sent, (profile, now)) = (local_now(), Profile::read(line, &[], allowance)?);
    Ok((profile, now - now.clamp(sent, local_now().max(sent))))
}

impl Session {
    /// Blocks.
    pub fn open(line: Line, allowance: &Allowance) -> Result<Self> {
        let (confirmed, (profile, skew)) = (Instant::now().into(), probe(&line, allowance)?);
        let (join_use_nulls, operators) = (profile.is_on("join_use_nulls"), line.server.operators.clone());
        let dialect = ClickHouse { join_use_nulls, zone: zone(&profile.zone), operators };
        let (confirming, is_retired, watches) = Default::default();
        Ok(Self { line, profile, dialect, confirmed, confirming, skew: skew.into(), is_retired, watches })
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed) || self.line.is_lost()
    }

    pub fn tidy(&self) {
        self.watches.lock().retain(|_, watch| Arc::strong_count(watch) > 1 || !watch.is_idle(&self.line));
    }

    pub fn is_fresh(&self, terms: &Terms) -> bool {
        terms.is_met_by(*self.confirmed.lock(), self.line.server.max_staleness)
    }

    /// Fails unless the same server still lets the caller in as before.
    pub fn confirm(&self, terms: &Terms) -> Result<()> {
        let is_fresh = || self.is_fresh(terms);
        let _turn = (!is_fresh()).then(|| terms.allowance.lock(&self.confirming)).transpose()?;
        if !is_fresh() {
            let asked = Instant::now();
            match probe(&self.line, &terms.allowance) {
                Ok((profile, skew)) if profile == self.profile => {
                    self.skew.store(skew, Relaxed);
                    *self.confirmed.lock() = asked;
                }
                Ok(_) | Err(Reason::Refused | Reason::OtherSemantics) => self.is_retired.store(true, Relaxed),
                Err(reason) => return Err(reason),
            }
        }
        if self.is_retired() { Err(Reason::Cold) } else { Ok(()) }
    }

    fn watch(&self, space: &str, name: &str) -> Result<Arc<Watch>> {
        let (name, mut watches) = ((space.to_owned(), name.to_owned()), self.watches.lock());
        if watches.len() >= MOST_TABLES && !watches.contains_key(&name) {
            return Err(Reason::OverBudget);
        }
        Ok(watches.entry(name).or_insert_with_key(|name| Watch::new(name.clone()).into()).clone())
    }

    fn watch_of(&self, table: &TableRef) -> Result<Arc<Watch>> {
        self.watch(&table.space, &table.name)
    }
}

impl Store for Session {
    fn dialect(&self) -> &dyn Dialect {
        &self.dialect
    }

    fn now(&self) -> Nanos {
        local_now() + self.skew.load(Relaxed)
    }

    fn table(&self, name: &[String], terms: &Terms) -> Result<Arc<TableInfo>> {
        self.confirm(terms)?;
        let watch = match name {
            [name] => self.watch(&self.profile.database, name),
            [space, name] => self.watch(space, name),
            _ => Err(Reason::Unsupported),
        };
        Ok(watch?.seen(&self.line, None, self.now(), terms)?.definition.info.clone())
    }

    fn instant(&self, table: &TableInfo, column: &str, bound: &Expr, terms: &Terms) -> Result<Option<Nanos>> {
        let seen = self.watch_of(&table.table)?.last().filter(|seen| seen.definition.info.table == table.table);
        let place = table.times.iter().position(|time| time == column).ok_or(Reason::Internal)?;
        let (tick, zone) = seen.ok_or(Reason::Cold)?.definition.clocks[place].clone();
        let now = self.now() - terms.asked.elapsed().as_nanos() as Nanos;
        if let Some(instant) = (Clock { dialect: &self.dialect, now }).bound(bound, tick, zone.as_ref()) {
            return Ok(Some(instant));
        }
        let reads_clock = |node: &Expr| {
            let is_clock = |name: &str| ["now", "now64", "today", "yesterday"].contains(&&*name.to_ascii_lowercase());
            matches!(node.form, Form::Word(_)) || node.called().is_some_and(is_clock)
        };
        if !bound.nodes().all(|node| self.dialect.is_deterministic(node) || reads_clock(node)) {
            return Ok(None);
        }
        let rows = self.line.rows(&format!("SELECT ({bound})"), &terms.allowance)?;
        let (of, number) = (&rows.types[0], rows.number(0, 0).ok());
        // The store reads a date in the server's zone, whatever the session's is.
        let is_usual = self.profile.setting("session_timezone").is_none();
        Ok(match (&of.base, zone.filter(|zone| is_usual && Some(zone) == self.dialect.zone.as_ref())) {
            (Base::Date, Some(zone)) => number.and_then(|days| {
                let midnight = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::from_second(days * 86_400).ok()?);
                zone.to_ambiguous_timestamp(midnight).unambiguous().ok()?.as_nanosecond().try_into().ok()
            }),
            _ => number.zip(of.tick()).and_then(|(ticks, tick)| ticks.checked_mul(tick)),
        })
    }

    fn describe(&self, rollup: &Rollup, terms: &Terms) -> Result<Vec<ColumnType>> {
        let types: Vec<_> =
            fetch::describe(&self.line, rollup, &terms.allowance)?.iter().map(|of| of.column_type()).collect();
        let merges = |(measure, of): (&crate::plan::Measure, &ColumnType)| {
            crate::plan::Fold::Merge(measure.merge).takes(of.kind)
        };
        let is_sound =
            types.len() == rollup.width() && rollup.measures.iter().zip(&types[rollup.keys.len()..]).all(merges);
        if is_sound { Ok(types) } else { Err(Reason::Unsupported) }
    }

    fn changes(&self, rollup: &Rollup, reach: Slice, terms: &Terms) -> Result<Arc<Changes>> {
        self.confirm(terms)?;
        let seen = self.watch_of(&rollup.table)?.seen(&self.line, Some((rollup, reach)), self.now(), terms)?;
        seen.changes(rollup, reach).ok_or(Reason::Cold)
    }

    fn bookmark(&self, rollup: &Rollup) -> Option<Marked> {
        let name = (rollup.table.space.clone(), rollup.table.name.clone());
        let watch = self.watches.lock().get(&name).filter(|_| !self.is_retired()).cloned();
        watch?.marked(rollup)
    }

    fn resume(
        &self,
        rollup: &Rollup,
        (bookmark, reach): (&[u8], Slice),
        missed: &mut Changes,
        terms: &Terms,
    ) -> Result<Arc<Changes>> {
        self.confirm(terms)?;
        let stored = Ledger::at_bookmark(bookmark, missed.clone()).ok_or(Reason::Untracked)?;
        let (seen, updated) =
            self.watch_of(&rollup.table)?.resume(&self.line, (rollup, reach), stored, self.now(), terms)?;
        *missed = Changes::clone(&updated.changes);
        seen.changes(rollup, reach).ok_or(Reason::Cold)
    }

    fn evaluate(&self, query: &str, terms: &Terms) -> Result<Table> {
        self.line.rows(query, &terms.allowance).map(|rows| rows.table)
    }

    fn fetch(&self, rollup: &Rollup, fetch: &Fetch, terms: &Terms) -> Result<Table> {
        let watch = self.watch_of(&rollup.table)?;
        // Each part that a long build meets unlisted would have its panes read again.
        if terms.allowance.until.is_none() {
            watch.seen(&self.line, None, self.now(), &Terms { asked: Instant::now(), ..terms.clone() })?;
        }
        fetch::run(&self.line, &watch, rollup, fetch, &terms.allowance)
    }
}
