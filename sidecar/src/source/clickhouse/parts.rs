//! Finds which times changed, from one listing of a table's parts to the next.
//!
//! Parts are immutable, and each has a census: its rows in each finest tile. A part that replaces others changed the
//! tiles whose counts differ from theirs, provided that none of their rows could have been altered or dropped.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Line;
use super::definition::{Definition, Expiry};
use super::queries::{table_name, tile_start, within};
use crate::model::{Nanos, Reason, Result, SECOND, Slice};
use crate::source::Allowance;
use crate::source::sql::{Changes, FINEST};
use crate::sql::clickhouse::{quoted, quoted_name};

/// How often to start over because a part was merged away before it could be counted.
const ATTEMPTS: usize = 6;
/// More parts than this are not named, but counted with all the others.
const MOST_NAMED: usize = 500;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Part {
    name: String,
    partition: String,
    blocks: (i64, i64),
    /// The last mutation that it has undergone, or else its first block.
    version: i64,
    rows: i64,
    /// Tells apart two parts that had one name.
    size: i64,
}

pub struct Listing {
    parts: Vec<Part>,
    /// When the first row of each part expires, in the store's seconds.
    expires: HashMap<String, i64>,
    now: i64,
}

type Census = Arc<BTreeMap<Nanos, i64>>;

/// The parts as they were last seen, counted along one time column within `reach`.
#[derive(Clone, Default)]
pub struct Ledger {
    pub reach: Slice,
    pub changes: Arc<Changes>,
    parts: HashMap<Part, Census>,
    expires: HashMap<String, i64>,
}

impl Part {
    fn covers(&self, other: &Self) -> bool {
        self.partition == other.partition && self.blocks.0 <= other.blocks.0 && other.blocks.1 <= self.blocks.1
    }

    /// Whether its first and last block both come from these parts.
    fn is_spanned_by<'a>(&self, mut parts: impl Iterator<Item = &'a Self> + Clone) -> bool {
        parts.clone().any(|part| part.blocks.0 == self.blocks.0) && parts.any(|part| part.blocks.1 == self.blocks.1)
    }

    /// It holds lightweight updates to rows of other parts.
    fn is_patch(&self) -> bool {
        self.partition.starts_with("patch-")
    }
}

impl Listing {
    pub fn read(line: &Line, definition: &Definition, allowance: &Allowance) -> Result<Self> {
        let table = &definition.info.table;
        let sql = format!(
            "SELECT name, partition_id, min_block_number, max_block_number, data_version, rows, bytes_on_disk, \
             delete_ttl_info_min, now() FROM system.parts WHERE database = {} AND table = {} AND active AND rows > 0",
            quoted(&table.space),
            quoted(&table.name)
        );
        let (rows, mut listing) =
            (line.rows(&sql, allowance)?, Self { parts: Vec::new(), expires: HashMap::default(), now: 0 });
        for row in 0..rows.table.rows {
            let (name, partition, number) = (rows.text(row, 0)?, rows.text(row, 1)?, |column| rows.number(row, column));
            listing.now = number(8)?;
            if definition.expiry == Expiry::Rows {
                listing.expires.insert(name.clone(), number(7)?);
            }
            let (blocks, version, rows, size) = ((number(2)?, number(3)?), number(4)?, number(5)?, number(6)?);
            listing.parts.push(Part { name, partition, blocks, version, rows, size });
        }
        Ok(listing)
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }
}

fn sum<'a>(censuses: impl Iterator<Item = &'a Census>) -> BTreeMap<Nanos, i64> {
    let mut total = BTreeMap::new();
    censuses.flat_map(|census| census.iter()).for_each(|(&tile, rows)| *total.entry(tile).or_default() += rows);
    total
}

/// One update of a ledger.
pub struct Audit<'a> {
    pub line: &'a Line,
    pub definition: &'a Definition,
    pub time: &'a str,
    pub allowance: &'a Allowance,
}

impl Audit<'_> {
    /// Brings a ledger up to `listing` or a later one, and widens it to `reach`. On failure it stays as it was.
    pub fn update(&self, ledger: &mut Ledger, listing: &Listing, reach: Slice) -> Result<()> {
        let (mut counted, mut later) = (HashMap::<Part, Census>::default(), None);
        for _ in 0..ATTEMPTS {
            let listing: &Listing = later.as_ref().unwrap_or(listing);
            let known = |part: &Part| {
                let kept = || ledger.parts.get(part).cloned().or_else(|| self.merged(ledger, listing, part));
                let patch = || part.is_patch().then(Census::default);
                counted.get(part).cloned().or_else(patch).or_else(|| (reach == ledger.reach).then(kept)?)
            };
            let mut parts: HashMap<_, _> =
                listing.parts.iter().filter_map(|part| Some((part.clone(), known(part)?))).collect();
            let unknown: Vec<_> = listing.parts.iter().filter(|part| !parts.contains_key(part)).collect();
            let mut found = self.count(&unknown, reach)?;
            // A part without rows in reach looks like one that has gone, so it must still be listed afterwards.
            let is_doubtful = unknown.iter().any(|part| !found.contains_key(&part.name));
            let again = is_doubtful.then(|| Listing::read(self.line, self.definition, self.allowance)).transpose()?;
            let lasting: HashSet<_> = again.iter().flat_map(|again| &again.parts).collect();
            for part in unknown {
                if let Some(census) = found.remove(&part.name).or_else(|| lasting.contains(part).then(BTreeMap::new)) {
                    parts.insert(part.clone(), counted.entry(part.clone()).or_insert(census.into()).clone());
                }
            }
            if parts.len() == listing.parts.len() {
                self.mark(ledger, listing, &parts);
                (ledger.parts, ledger.reach, ledger.expires) = (parts, reach, listing.expires.clone());
                return Ok(());
            }
            later = again;
        }
        Err(Reason::Cold)
    }

    /// Whether every row of `old` is in `new` as it was.
    fn carries_over(&self, ledger: &Ledger, listing: &Listing, old: &Part, new: &Part) -> bool {
        let may_expire = match self.definition.expiry {
            Expiry::Nothing => false,
            Expiry::Rows => ledger.expires.get(&old.name).is_none_or(|&first| first <= listing.now),
            Expiry::Anything => true,
        };
        let is_mutated = new.version != new.blocks.0 && old.version < new.version;
        new.covers(old) && new.name != old.name && !may_expire && !is_mutated
    }

    /// The census of a part that is nothing but known parts put together.
    fn merged(&self, ledger: &Ledger, listing: &Listing, new: &Part) -> Option<Census> {
        let sources: Vec<_> = ledger.parts.iter().filter(|(old, _)| new.covers(old)).collect();
        // A count alone proves nothing: a merge may drop as many deleted rows as an unseen part brought.
        let is_whole = new.is_spanned_by(sources.iter().map(|source| source.0))
            && sources.iter().map(|(old, _)| old.rows).sum::<i64>() == new.rows;
        let is_plain = is_whole && sources.iter().all(|(old, _)| self.carries_over(ledger, listing, old, new));
        is_plain.then(|| sum(sources.into_iter().map(|source| source.1)).into())
    }

    fn count(&self, parts: &[&Part], reach: Slice) -> Result<HashMap<String, BTreeMap<Nanos, i64>>> {
        let mut found = HashMap::<_, BTreeMap<_, _>>::default();
        if parts.is_empty() {
            return Ok(found);
        }
        let (time, names) = (quoted_name(self.time), Vec::from_iter(parts.iter().map(|part| quoted(&part.name))));
        let named =
            if parts.len() <= MOST_NAMED { format!(" AND _part IN ({})", names.join(", ")) } else { String::new() };
        let (tile, table) = (tile_start(&time, FINEST), table_name(&self.definition.info.table));
        let sql = format!(
            "SELECT _part, {tile} AS _transom_tile, count() FROM {table} WHERE {}{named} GROUP BY _part, _transom_tile",
            within(&time, reach)?
        );
        let rows = self.line.rows(&sql, self.allowance)?;
        for row in 0..rows.table.rows {
            found.entry(rows.text(row, 0)?).or_default().insert(rows.number(row, 1)? * SECOND, rows.number(row, 2)?);
        }
        Ok(found)
    }

    fn mark(&self, ledger: &mut Ledger, listing: &Listing, parts: &HashMap<Part, Census>) {
        let gone: Vec<_> = ledger.parts.iter().filter(|(old, _)| !parts.contains_key(old)).collect();
        let come: Vec<_> = parts.iter().filter(|(new, _)| !ledger.parts.contains_key(new)).collect();
        if gone.iter().chain(&come).any(|(part, _)| part.is_patch()) {
            ledger.changes = Arc::default();
            return;
        }
        // A part that took in unseen rows and did not grow has dropped others, as deduplication does.
        let has_swapped_rows = |new: &Part| {
            let sources = ledger.parts.keys().filter(|old| new.covers(old));
            !new.is_spanned_by(sources.clone()) && new.rows <= sources.map(|old| old.rows).sum()
        };
        let keeping: Vec<_> = come.iter().map(|(new, _)| *new).filter(|new| !has_swapped_rows(new)).collect();
        let is_carried = |old: &Part| keeping.iter().any(|new| self.carries_over(ledger, listing, old, new));
        let (carried, lost): (Vec<_>, Vec<_>) = gone.into_iter().partition(|(old, _)| is_carried(old));
        let [before, lost, after] = [carried, lost, come].map(|parts| sum(parts.into_iter().map(|part| part.1)));
        let differing = before.keys().chain(after.keys()).filter(|tile| before.get(tile) != after.get(tile));
        for tile in differing.chain(lost.keys()).map(|&start| Slice::new(start, start + FINEST)) {
            if tile.overlaps(ledger.reach) {
                Arc::make_mut(&mut ledger.changes).mark(tile);
            }
        }
    }
}
