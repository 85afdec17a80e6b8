//! Keeps what is known of one table no older than `max_staleness`.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::Line;
use super::definition::Definition;
use super::ledger::{Audit, Ledger};
use super::parts::Listing;
use super::seal::NODE;
use crate::model::{FOREVER, Nanos, Reason, Result, SECOND, Slice};
use crate::plan::Rollup;
use crate::source::sql::{Changes, Marked, Terms};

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

/// A pane that has rows of a part which the ledger lacked. If that part is dropped, no listing may ever show it.
#[derive(Clone)]
pub struct Doubt {
    pub fetched: Instant,
    pub time: String,
    pub start: Nanos,
}

#[derive(Clone, Default)]
struct Known {
    seen: Option<Arc<Seen>>,
    /// The next look disowns these.
    doubts: Vec<Doubt>,
}

pub struct Watch {
    name: (String, String),
    known: Mutex<Known>,
    looking: Mutex<()>,
}

impl Seen {
    pub fn ledger(&self, time: &str) -> Option<&Ledger> {
        self.ledgers.get(time)
    }

    pub fn changes(&self, rollup: &Rollup, reach: Slice) -> Option<Arc<Changes>> {
        let ledger =
            self.ledger(&rollup.time).filter(|ledger| reach.is_empty() || ledger.reach.hull(reach) == ledger.reach)?;
        let is_same = rollup.table == self.definition.info.table;
        (is_same && rollup.reads.iter().all(|column| self.readable.contains(column))).then(|| ledger.changes.clone())
    }
}

impl Watch {
    pub fn new(name: (String, String)) -> Self {
        Self { name, known: Mutex::default(), looking: Mutex::default() }
    }

    pub fn last(&self) -> Option<Arc<Seen>> {
        self.known.lock().seen.clone()
    }

    pub fn doubt(&self, doubts: impl IntoIterator<Item = Doubt>) {
        self.known.lock().doubts.extend(doubts);
    }

    pub fn is_idle(&self, line: &Line) -> bool {
        !self.looking.is_locked() && self.last().is_none_or(|seen| seen.at.elapsed() > line.server.idle)
    }

    /// A view that is fresh enough, and that covers what is `needed` unless the table has been redefined.
    pub fn seen(&self, line: &Line, needed: Option<(&Rollup, Slice)>, now: Nanos, terms: &Terms) -> Result<Arc<Seen>> {
        let covers = |seen: &Seen| needed.is_none_or(|(rollup, reach)| seen.changes(rollup, reach).is_some());
        let is_fresh = |at| terms.is_met_by(at, line.server.max_staleness);
        let usable = || {
            let Known { seen, doubts } = &*self.known.lock();
            seen.clone()
                .filter(|seen| is_fresh(seen.at) && doubts.iter().all(|it| is_fresh(it.fetched)) && covers(seen))
        };
        if let Some(seen) = usable() {
            return Ok(seen);
        }
        // Counting a table's rows is no work for an ask that must beat the store.
        let counts = !self.last().map_or(needed.is_none() && terms.may_restore, |seen| covers(&seen));
        if terms.allowance.until.is_some() && counts {
            return Err(Reason::Cold);
        }
        let _turn = terms.allowance.lock(&self.looking)?;
        if let Some(seen) = usable() {
            return Ok(seen);
        }
        self.adopt(self.look(line, needed, None, now, terms))
    }

    pub fn marked(&self, rollup: &Rollup) -> Option<Marked> {
        let Known { seen, doubts } = self.known.lock().clone();
        let mut ledger = seen.filter(|seen| seen.definition.info.table == rollup.table)?.ledger(&rollup.time)?.clone();
        doubts.iter().filter(|doubt| doubt.time == rollup.time).for_each(|doubt| ledger.mark(doubt.start));
        Some(Marked { bookmark: ledger.bookmark()?, changes: ledger.changes })
    }

    /// A new view, and a stored ledger that is brought up to that view or beyond. If the table had no ledger, it goes on
    /// from the stored one, which spares counting its rows.
    pub fn resume(
        &self,
        line: &Line,
        needed: (&Rollup, Slice),
        stored: Ledger,
        now: Nanos,
        terms: &Terms,
    ) -> Result<(Arc<Seen>, Ledger)> {
        let (_turn, (rollup, _), allowance) = (terms.allowance.lock(&self.looking)?, needed, &terms.allowance);
        let is_first = self.last().is_none_or(|seen| seen.ledger(&rollup.time).is_none());
        let seen = self.adopt(self.look(line, Some(needed), is_first.then(|| stored.clone()), now, terms))?;
        let Some(live) = seen.ledger(&rollup.time).filter(|_| seen.definition.info.table == rollup.table) else {
            return Err(Reason::Cold);
        };
        let audit = Audit { line, definition: &seen.definition, time: &rollup.time, allowance };
        let updated = match is_first {
            true => live.clone(),
            false => {
                audit.updated(&stored, &Listing::active(line, &seen.definition.storage, allowance)?, stored.reach)?
            }
        };
        Ok((seen, updated))
    }

    fn adopt(&self, looked: Result<Seen>) -> Result<Arc<Seen>> {
        let known = &mut *self.known.lock();
        match looked {
            Ok(mut seen) => {
                for Doubt { time, start, .. } in known.doubts.drain(..) {
                    seen.ledgers.get_mut(&time).into_iter().for_each(|ledger| ledger.mark(start));
                }
                Ok(known.seen.insert(seen.into()).clone())
            }
            Err(reason) => {
                // The caller may have lost one column only, so the others are confirmed anew as they are needed.
                if matches!(reason, Reason::Refused | Reason::StoreError) {
                    known.seen.iter_mut().for_each(|seen| Arc::make_mut(seen).readable.clear());
                }
                Err(reason)
            }
        }
    }

    fn look(
        &self,
        line: &Line,
        needed: Option<(&Rollup, Slice)>,
        seed: Option<Ledger>,
        now: Nanos,
        terms: &Terms,
    ) -> Result<Seen> {
        let (last, allowance) = (self.last(), &terms.allowance);
        // A first look reads only the definition, for the query to be lowered, and the one for its panes follows at once.
        let first = last.as_ref().filter(|last| last.readable.is_empty() && last.ledgers.is_empty());
        let (at, definition) = match first.filter(|first| terms.is_met_by(first.at, line.server.max_staleness / 4)) {
            Some(first) => (first.at, first.definition.clone()),
            None => {
                (Instant::now(), Definition::read(line, &self.name, last.as_ref().map(|it| &it.definition), allowance)?)
            }
        };
        let mut seen = match last.filter(|last| Arc::ptr_eq(&last.definition, &definition)) {
            Some(last) => Seen { at, ..Arc::unwrap_or_clone(last) },
            None => Seen { at, definition: definition.clone(), readable: Vec::new(), ledgers: HashMap::default() },
        };
        let needed = needed.filter(|(rollup, _)| rollup.table == definition.info.table);
        if let Some((rollup, _)) = needed {
            seen.ledgers.entry(rollup.time.clone()).or_insert(seed.unwrap_or_default());
            seen.readable.extend(rollup.reads.iter().cloned());
            seen.readable.sort();
            seen.readable.dedup();
        }
        if seen.readable.is_empty() {
            return Ok(seen);
        }
        let readers = definition.check_access(line, &seen.readable, allowance)?;
        let listing = Listing::active(line, &definition.storage, allowance)?;
        // Either the caller is shown no parts, or no rows. Or the first rows have just come, and the next look will do.
        let listed = listing.nodes();
        if !readers.iter().eq(listed.iter().copied()) {
            let with_rows = nodes_with_rows(line, &definition, terms)?;
            if listed.iter().any(|node| !readers.contains(*node)) || with_rows.iter().any(|it| !listed.contains(it)) {
                return Err(Reason::Cold);
            }
        }
        for (time, ledger) in &mut seen.ledgers {
            let more = needed.filter(|(rollup, reach)| rollup.time == *time && !reach.is_empty()).map(|(_, reach)| {
                let end = if reach.end > now - REACH_STEP { FOREVER } else { Slice::around(reach.end, REACH_STEP).end };
                Slice::new(Slice::around(reach.start, REACH_STEP).start, end)
            });
            let reach = more.into_iter().chain(Some(ledger.reach).filter(|old| !old.is_empty())).reduce(Slice::hull);
            let audit = Audit { line, definition: &definition, time, allowance };
            *ledger = audit.updated(ledger, &listing, reach.unwrap_or_default())?;
        }
        Ok(seen)
    }
}

fn nodes_with_rows(line: &Line, Definition { storage, .. }: &Definition, terms: &Terms) -> Result<Vec<String>> {
    let sql = format!("SELECT {NODE} AS _transom_holder FROM {} LIMIT 1", storage.table());
    let rows = line.rows(&storage.everywhere(sql), &terms.allowance)?;
    (0..rows.table.rows).map(|row| rows.text(row, 0)).collect()
}
