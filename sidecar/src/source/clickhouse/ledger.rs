//! Finds which times changed, from one listing of a table's parts to the next.
//!
//! Parts are immutable, and each has a census: its rows in each finest tile. A part that replaces others changed the
//! tiles whose counts differ from theirs, provided that none of their rows could have been altered or replaced.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::Line;
use super::definition::{Definition, Expiry};
use super::lineage::{self, Merge};
use super::parts::{Listing, Part, Times, id_of};
use super::queries::{tile_start, within};
use crate::model::{Nanos, Reason, Result, SECOND, Slice};
use crate::source::Allowance;
use crate::source::sql::{Changes, FINEST};
use crate::sql::clickhouse::{quoted, quoted_name};

/// How often to start over because a part was merged away before it could be counted.
const ATTEMPTS: usize = 6;
/// More parts than this are not named, but counted with all the others.
const MOST_NAMED: usize = 500;

type Census = BTreeMap<Nanos, i64>;
type Counted = HashMap<Part, (Times, Arc<Census>)>;

/// The parts as they were last seen, counted along one time column within `reach`.
#[derive(Clone, Default)]
pub struct Ledger {
    pub reach: Slice,
    pub changes: Arc<Changes>,
    parts: Arc<Counted>,
}

/// For each new part, the known ones whose rows it has as they were, or has dropped with none in their place.
type Heirs<'a> = HashMap<Part, (Merge, Vec<&'a Part>)>;

impl Ledger {
    pub fn bookmark(&self) -> Option<Vec<u8>> {
        postcard::to_stdvec(&(self.reach.start, self.reach.end, &self.parts)).ok()
    }

    pub fn at_bookmark(bookmark: &[u8], changes: Changes) -> Option<Self> {
        let (start, end, parts) = postcard::from_bytes(bookmark).ok()?;
        Some(Self { reach: Slice::new(start, end), changes: changes.into(), parts })
    }

    /// The ids of the parts that have rows in a slice of finest tiles.
    pub fn parts_in(&self, slice: Slice) -> Vec<i64> {
        let has_rows = |census: &Census| census.range(slice.start..slice.end).next().is_some();
        self.parts.iter().filter(|(_, (_, census))| has_rows(census)).map(|(part, _)| part.id).collect()
    }

    /// Disowns every pane that has the finest tile which starts here.
    pub fn mark(&mut self, start: Nanos) {
        Arc::make_mut(&mut self.changes).mark(Slice::new(start, start + FINEST));
    }

    fn total<'a>(&self, parts: impl IntoIterator<Item = &'a Part>) -> Census {
        let (mut total, censuses) = (Census::new(), parts.into_iter().filter_map(|part| self.parts.get(part)));
        censuses
            .flat_map(|(_, census)| census.iter())
            .for_each(|(&tile, rows)| *total.entry(tile).or_default() += rows);
        total
    }

    fn mark_changes_since(&mut self, before: &Self, heirs: &Heirs) {
        let gone: Vec<_> = before.parts.keys().filter(|old| !self.parts.contains_key(old)).collect();
        let come: Vec<_> = self.parts.keys().filter(|new| !before.parts.contains_key(new)).collect();
        if gone.iter().chain(&come).any(|part| part.is_patch()) {
            self.changes = Arc::default();
            return;
        }
        let carried: foldhash::HashSet<_> = heirs.values().flat_map(|(_, sources)| sources.iter().copied()).collect();
        let lost = before.total(gone.into_iter().filter(|old| !carried.contains(old)));
        let mut starts = Vec::from_iter(lost.into_keys());
        // Part by part, since a row that one merge drops and a row that another part adds would cancel out.
        for part in come {
            let old = before.total(heirs.get(part).into_iter().flat_map(|(_, sources)| sources.iter().copied()));
            let new = self.total([part]);
            starts.extend(old.keys().chain(new.keys()).filter(|tile| old.get(tile) != new.get(tile)));
        }
        for start in starts {
            if Slice::new(start, start + FINEST).overlaps(before.reach) {
                self.mark(start);
            }
        }
    }
}

/// One update of a ledger.
pub struct Audit<'a> {
    pub line: &'a Line,
    pub definition: &'a Definition,
    pub time: &'a str,
    pub allowance: &'a Allowance,
}

impl Audit<'_> {
    /// A ledger as of `listing` or a later one, widened to `reach`.
    pub fn updated(&self, ledger: &Ledger, listing: &Listing, reach: Slice) -> Result<Ledger> {
        let (mut counted, mut later) = (HashMap::<Part, Arc<Census>>::default(), None);
        for _ in 0..ATTEMPTS {
            let listing: &Listing = later.as_ref().unwrap_or(listing);
            let heirs = self.heirs(ledger, listing)?;
            let known = |part: &Part| {
                let (merge, sources) = match ledger.parts.get(part) {
                    _ if part.is_patch() => return Some(Arc::default()),
                    _ if reach != ledger.reach => return None,
                    Some((_, census)) => return Some(census.clone()),
                    None => heirs.get(part)?,
                };
                let is_sum = *merge == Merge::OfKnown && sources.iter().map(|old| old.rows).sum::<i64>() == part.rows;
                is_sum.then(|| ledger.total(sources.iter().copied()).into())
            };
            counted.extend(listing.parts.keys().filter_map(|part| Some((part.clone(), known(part)?))));
            let unknown: Vec<_> = listing.parts.keys().filter(|part| !counted.contains_key(part)).collect();
            let mut found = self.count(&unknown, reach)?;
            // A part without rows in reach looks like one that has gone, so it must still be listed afterwards.
            let is_doubtful = unknown.iter().any(|part| !found.contains_key(&part.id));
            let again = is_doubtful.then(|| Listing::active(self.line, &self.definition.storage, self.allowance));
            let again = again.transpose()?;
            for part in unknown {
                let lasts = again.as_ref().is_some_and(|again| again.parts.contains_key(part));
                let census = found.remove(&part.id).or_else(|| lasts.then(Census::new));
                counted.extend(census.map(|census| (part.clone(), census.into())));
            }
            let with_census = |(part, &times): (&Part, _)| Some((part.clone(), (times, counted.get(part)?.clone())));
            if let Some(parts) = listing.parts.iter().map(with_census).collect::<Option<Counted>>() {
                let mut updated = Ledger { reach, changes: ledger.changes.clone(), parts: parts.into() };
                updated.mark_changes_since(ledger, &heirs);
                return Ok(updated);
            }
            later = again;
        }
        Err(Reason::Cold)
    }

    fn heirs<'a>(&self, ledger: &'a Ledger, listing: &Listing) -> Result<Heirs<'a>> {
        let gone: Vec<_> = ledger.parts.keys().filter(|old| !listing.parts.contains_key(old)).collect();
        let come = listing.parts.keys().filter(|new| !ledger.parts.contains_key(new));
        let merges = come.map(|new| (new, Vec::from_iter(gone.iter().copied().filter(|old| new.covers(old)))));
        let merges: Vec<_> = merges.filter(|(_, known)| !known.is_empty()).collect();
        let first = merges.iter().filter(|(new, known)| !lineage::is_filled(new, known)).map(|(new, _)| new.blocks.0);
        let outdated =
            first.min().map(|block| Listing::outdated(self.line, &self.definition.storage, block, self.allowance));
        let (outdated, mut heirs) = (outdated.transpose()?, Heirs::default());
        for (new, mut known) in merges {
            let merge = lineage::explain(new, &known, outdated.iter().flat_map(|listing| listing.parts.keys()));
            let count = known.len();
            known.retain(|old| self.carries_over((old, ledger.parts[*old].0), (new, listing.parts[new])));
            // The rows of a source that may have changed are as good as unknown.
            let merge = if merge == Merge::OfKnown && known.len() < count { Merge::Grown } else { merge };
            heirs.extend((merge != Merge::Unexplained).then(|| (new.clone(), (merge, known))));
        }
        Ok(heirs)
    }

    /// Whether the rows of `old` that are in `new` are there as they were.
    fn carries_over(&self, (old, then): (&Part, Times), (new, now): (&Part, Times)) -> bool {
        let may_expire = match self.definition.expiry {
            Expiry::Nothing => false,
            Expiry::Rows => then.expires <= now.listed,
            Expiry::Anything => true,
        };
        let is_mutated = new.version != new.blocks.0 && old.version < new.version;
        // After a restart, perhaps from a backup, the number of a block may be given out again.
        let has_restarted = then.started.abs_diff(now.started) > 1;
        new.level > old.level && !may_expire && !is_mutated && !has_restarted
    }

    fn count(&self, parts: &[&Part], reach: Slice) -> Result<HashMap<i64, Census>> {
        let mut found = HashMap::<_, Census>::default();
        if parts.is_empty() {
            return Ok(found);
        }
        let (time, names) = (quoted_name(self.time), Vec::from_iter(parts.iter().map(|part| quoted(&part.name))));
        let named =
            if parts.len() <= MOST_NAMED { format!(" AND _part IN ({})", names.join(", ")) } else { String::new() };
        let (tile, storage) = (tile_start(&time, FINEST), &self.definition.storage);
        let sql = format!(
            "SELECT {} AS _transom_part, {tile} AS _transom_tile, count() AS _transom_count FROM {} WHERE {}{named} \
             GROUP BY _part, _transom_tile",
            id_of("_part"),
            storage.table(),
            within(&time, reach)?
        );
        let rows = self.line.rows(&storage.everywhere(sql), self.allowance)?;
        for row in 0..rows.table.rows {
            found.entry(rows.number(row, 0)?).or_default().insert(rows.number(row, 1)? * SECOND, rows.number(row, 2)?);
        }
        Ok(found)
    }
}
