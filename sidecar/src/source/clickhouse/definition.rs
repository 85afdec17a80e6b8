//! What a table is, and whether a caller sees all of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::tz::TimeZone;

use super::Line;
use super::queries::table_name;
use super::row_binary::Rows;
use super::seal::NODE;
use super::storage::{Holder, Storage, untracked_if_refused};
use crate::model::{Nanos, Reason, Result};
use crate::plan::TableRef;
use crate::source::Allowance;
use crate::sql::TableInfo;
use crate::sql::clickhouse::{Base, DataType, quoted_name, zone};

/// An alias column is computed anew by each query, perhaps from the clock or a dictionary.
const IS_STORED: &str = "default_kind != 'ALIAS'";
/// So is a default in the parts that are older than its column, which no key can be.
const IS_STEADY: &str = "(is_in_sorting_key OR is_in_partition_key \
    OR NOT match(default_expression, '(?i)dict|joinGet|rand|generate|now|today|yesterday|current'))";

/// What a merge may do because of a TTL.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Expiry {
    Nothing,
    /// Drop the rows that a part says are due.
    Rows,
    Anything,
}

pub struct Definition {
    pub info: Arc<TableInfo>,
    pub storage: Storage,
    pub expiry: Expiry,
    /// For each of the time columns, its unit and the zone in which a string beside it is read.
    pub clocks: Vec<(Nanos, Option<TimeZone>)>,
}

impl Definition {
    /// The `known` one, if it still holds.
    pub fn read(
        line: &Line,
        (space, name): &(String, String),
        known: Option<&Arc<Self>>,
        allowance: &Allowance,
    ) -> Result<Arc<Self>> {
        let named = Storage::local(space, name);
        let (storage, holders, version) = named.resolve(line, allowance)?;
        if let Some(known) = known.filter(|known| known.info.table.version == version) {
            return Ok(known.clone());
        }
        let mut usable = columns(line, &storage, &format!("{IS_STORED} AND {IS_STEADY}"), holders.len(), allowance)?;
        if storage != named {
            let shown = columns(line, &named, IS_STORED, 1, allowance)?;
            usable.retain(|column| shown.contains(column));
        }
        let table = TableRef { space: space.clone(), name: name.clone(), version };
        let (mut info, mut clocks) = (TableInfo { table, columns: Vec::new(), times: Vec::new() }, Vec::new());
        for (column, of) in usable {
            if let Some((tick, of)) = DataType::parse(&of).and_then(|of| of.tick().zip(Some(of))) {
                let name = match of.base {
                    Base::DateTime(Some(name)) | Base::DateTime64(_, Some(name)) => Some(name),
                    _ => usual_zone(line, &storage, &column, allowance)?,
                };
                clocks.push((tick, name.and_then(|name| zone(&name))));
                info.times.push(column.clone());
            }
            info.columns.push(column);
        }
        let expiry =
            holders.iter().map(|Holder { definition, .. }| expiry(definition)).max().ok_or(Reason::Untracked)?;
        Ok(Arc::new(Self { info: info.into(), storage, expiry, clocks }))
    }

    /// Fails unless the caller may read these columns in every row. Returns the servers that have parts to read.
    ///
    /// A row policy can depend on anything, and most callers may not read its text, but it shows in the plan of a query
    /// that has no filter of its own.
    pub fn check_access(&self, line: &Line, columns: &[String], allowance: &Allowance) -> Result<BTreeSet<String>> {
        let columns = Vec::from_iter(columns.iter().map(|column| quoted_name(column))).join(", ");
        let (plan, node) = line.explain(&columns, &format!("{} LIMIT 1", table_name(&self.info.table)), allowance)?;
        let own = readers(&plan, |_| Ok(node.into()))?;
        if !self.storage.is_distributed() {
            return Ok(own);
        }
        let explain = format!("EXPLAIN actions = 1 SELECT {columns} FROM {} LIMIT 1", self.storage.table());
        let plans =
            line.rows(&self.storage.everywhere(format!("SELECT explain, {NODE} AS node FROM ({explain})")), allowance);
        let plans = plans.map_err(untracked_if_refused)?;
        readers(&plans, |row| plans.text(row, 1))
    }
}

/// The servers whose plans read parts. Fails if one filters them.
fn readers(plans: &Rows, node: impl Fn(usize) -> Result<String>) -> Result<BTreeSet<String>> {
    let mut readers = BTreeSet::new();
    for row in 0..plans.table.rows {
        let step =
            plans.text(row, 0)?.trim_start_matches(|sign: char| !sign.is_ascii_alphabetic()).to_ascii_lowercase();
        if ["filter", "prewhere", "row level", "row-level"].iter().any(|sign| step.starts_with(sign)) {
            return Err(Reason::Untracked);
        }
        if step.starts_with("readfrommergetree") {
            readers.insert(node(row)?);
        }
    }
    Ok(readers)
}

/// The names and types of the columns that meet a condition on each of so many servers, those in keys first.
fn columns(
    line: &Line,
    storage: &Storage,
    condition: &str,
    servers: usize,
    allowance: &Allowance,
) -> Result<Vec<(String, String)>> {
    let sql = storage.everywhere(format!(
        "SELECT name, type, -2 * is_in_sorting_key - is_in_partition_key AS unkeyed, position FROM system.columns \
         WHERE {} AND {condition}",
        storage.is_named("table")
    ));
    let rows = line.rows(&sql, allowance)?;
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for row in 0..rows.table.rows {
        let rank = (rows.number(row, 2)?, rows.number(row, 3)?);
        found.entry((rows.text(row, 0)?, rows.text(row, 1)?)).or_default().push(rank);
    }
    let mut common = Vec::from_iter(found.into_iter().filter(|(_, ranks)| ranks.len() == servers));
    common.sort_by_key(|(_, ranks)| ranks.iter().min().copied());
    Ok(common.into_iter().map(|(column, _)| column).collect())
}

/// The session's zone, if a string beside a column without one is read in it. Versions differ on that, so it is tried
/// on the zero that the column's `max` has over no rows.
fn usual_zone(line: &Line, storage: &Storage, column: &str, allowance: &Allowance) -> Result<Option<String>> {
    let (column, table) = (quoted_name(column), storage.table());
    let sql = format!(
        "WITH assumeNotNull(max({column})) AS _transom_zero SELECT timezone() AS zone, timezoneOf(_transom_zero) = zone \
         OR _transom_zero = toString(toDateTime(0)) AND _transom_zero < toString(toDateTime(1)) AS is_usual \
         FROM {table} WHERE 0"
    );
    match line.rows(&storage.everywhere(sql), allowance) {
        Ok(rows) => (0..rows.table.rows).all(|row| rows.number(row, 1) == Ok(1)).then(|| rows.text(0, 0)).transpose(),
        // The caller may not read this column.
        Err(Reason::Refused) => Ok(None),
        Err(reason) => Err(reason),
    }
}

/// A word in a comment or a name can only make this more wary.
fn expiry(definition: &str) -> Expiry {
    let (columns, clauses) = definition.rsplit_once(" ENGINE = ").unwrap_or((definition, ""));
    match clauses.split_once(" TTL ") {
        _ if columns.contains(" TTL ") => Expiry::Anything,
        Some((_, rules)) if rules.contains(" GROUP BY ") || rules.contains(" WHERE ") => Expiry::Anything,
        Some(_) => Expiry::Rows,
        None => Expiry::Nothing,
    }
}
