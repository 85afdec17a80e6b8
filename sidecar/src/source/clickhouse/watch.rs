//! Keeps what is known of one table no older than `max_staleness`.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::Line;
use super::definition::Definition;
use super::parts::{Audit, Ledger, Listing};
use crate::model::{FOREVER, Nanos, Reason, Result, SECOND, Slice};
use crate::plan::Rollup;
use crate::source::sql::{Changes, Terms};

/// A ledger's reach grows by so much at a time, since all parts are then counted again.
const REACH_STEP: Nanos = 6 * 3600 * SECOND;

/// The table as it was at one moment.
#[derive(Clone)]
pub struct Seen {
    at: Instant,
    pub definition: Arc<Definition>,
    /// The columns that the caller could read.
    readable: Vec<String>,
    /// By time column.
    ledgers: HashMap<String, Ledger>,
}

pub struct Watch {
    name: (String, String),
    seen: Mutex<Option<Arc<Seen>>>,
    looking: Mutex<()>,
}

impl Seen {
    pub fn changes(&self, rollup: &Rollup, reach: Slice) -> Option<Arc<Changes>> {
        let ledger = self
            .ledgers
            .get(&rollup.time)
            .filter(|ledger| reach.is_empty() || ledger.reach.hull(reach) == ledger.reach)?;
        let is_same = rollup.table == self.definition.info.table;
        (is_same && rollup.reads.iter().all(|column| self.readable.contains(column))).then(|| ledger.changes.clone())
    }
}

impl Watch {
    pub fn new(name: (String, String)) -> Self {
        Self { name, seen: Mutex::default(), looking: Mutex::default() }
    }

    pub fn last(&self) -> Option<Arc<Seen>> {
        self.seen.lock().clone()
    }

    pub fn is_idle(&self, line: &Line) -> bool {
        !self.looking.is_locked() && self.last().is_none_or(|seen| seen.at.elapsed() > line.server.idle)
    }

    /// A view that is fresh enough, and that covers what is `needed` unless the table has been redefined.
    pub fn seen(&self, line: &Line, needed: Option<(&Rollup, Slice)>, now: Nanos, terms: &Terms) -> Result<Arc<Seen>> {
        let covers = |seen: &Seen| needed.is_none_or(|(rollup, reach)| seen.changes(rollup, reach).is_some());
        let usable = || self.last().filter(|seen| terms.is_met_by(seen.at, line.server.max_staleness) && covers(seen));
        if let Some(seen) = usable() {
            return Ok(seen);
        }
        // Counting a table's rows is no work for an ask that must beat the store.
        if terms.allowance.until.is_some() && !self.last().is_some_and(|seen| covers(&seen)) {
            return Err(Reason::Cold);
        }
        let _turn = terms.allowance.lock(&self.looking)?;
        let seen = usable().map_or_else(|| self.look(line, needed, now, terms).map(Arc::new), Ok);
        match &seen {
            Ok(seen) => *self.seen.lock() = Some(seen.clone()),
            // The caller may have lost one column only, so the others are confirmed anew as they are needed.
            Err(Reason::Refused | Reason::StoreError) => {
                self.seen.lock().iter_mut().for_each(|seen| Arc::make_mut(seen).readable.clear())
            }
            Err(_) => {}
        }
        seen
    }

    fn look(&self, line: &Line, needed: Option<(&Rollup, Slice)>, now: Nanos, terms: &Terms) -> Result<Seen> {
        let (at, last, allowance) = (Instant::now(), self.last(), &terms.allowance);
        let definition = Definition::read(line, &self.name, last.as_ref().map(|last| &last.definition), allowance)?;
        let mut seen = match last.filter(|last| Arc::ptr_eq(&last.definition, &definition)) {
            Some(last) => Seen { at, ..Arc::unwrap_or_clone(last) },
            None => Seen { at, definition: definition.clone(), readable: Vec::new(), ledgers: HashMap::default() },
        };
        let needed = needed.filter(|(rollup, _)| rollup.table == definition.info.table);
        if let Some((rollup, _)) = needed {
            seen.ledgers.entry(rollup.time.clone()).or_default();
            seen.readable.extend(rollup.reads.iter().cloned());
            seen.readable.sort();
            seen.readable.dedup();
        }
        if seen.readable.is_empty() {
            return Ok(seen);
        }
        let reads_parts = definition.check_access(line, &seen.readable, allowance)?;
        let listing = Listing::read(line, &definition, allowance)
            .map_err(|why| if why == Reason::Refused { Reason::Untracked } else { why })?;
        // Either the caller is shown no parts, or no rows. Or the first rows have just come, and the next look will do.
        if reads_parts == listing.is_empty() && (!reads_parts || self.has_rows(line, &definition, terms)?) {
            return Err(Reason::Cold);
        }
        for (time, ledger) in &mut seen.ledgers {
            let more = needed.filter(|(rollup, reach)| rollup.time == *time && !reach.is_empty()).map(|(_, reach)| {
                let end = if reach.end > now - REACH_STEP { FOREVER } else { Slice::around(reach.end, REACH_STEP).end };
                Slice::new(Slice::around(reach.start, REACH_STEP).start, end)
            });
            let reach = more.into_iter().chain(Some(ledger.reach).filter(|old| !old.is_empty())).reduce(Slice::hull);
            Audit { line, definition: &definition, time, allowance }.update(
                ledger,
                &listing,
                reach.unwrap_or_default(),
            )?;
        }
        Ok(seen)
    }

    fn has_rows(&self, line: &Line, definition: &Definition, terms: &Terms) -> Result<bool> {
        let sql = format!("SELECT 1 FROM {} LIMIT 1", super::queries::table_name(&definition.info.table));
        Ok(line.rows(&sql, &terms.allowance)?.table.rows > 0)
    }
}
