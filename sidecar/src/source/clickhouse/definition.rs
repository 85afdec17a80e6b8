//! What a table is, and whether a caller sees all of it.

use std::sync::Arc;

use jiff::tz::TimeZone;

use super::Line;
use super::queries::table_name;
use crate::model::{Digest, Nanos, Reason, Result};
use crate::plan::TableRef;
use crate::source::Allowance;
use crate::sql::TableInfo;
use crate::sql::clickhouse::{Base, DataType, quoted, quoted_name, zone};

/// The engines whose merges keep every row as it is.
const ENGINES: [&str; 3] = ["MergeTree", "ReplicatedMergeTree", "SharedMergeTree"];

/// What a merge may do because of a TTL.
#[derive(Clone, Copy, PartialEq)]
pub enum Expiry {
    Nothing,
    /// Drop the rows that a part says are due.
    Rows,
    Anything,
}

pub struct Definition {
    pub info: Arc<TableInfo>,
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
        let (database, table) = (quoted(space), quoted(name));
        let sql = format!(
            "SELECT engine, create_table_query, toString(uuid) FROM system.tables WHERE database = {database} AND name = {table}"
        );
        let rows = line.rows(&sql, allowance)?;
        if rows.table.rows != 1 || !ENGINES.contains(&&*rows.text(0, 0)?) {
            return Err(Reason::Untracked);
        }
        let text = rows.text(0, 1)?;
        let version = Digest::of((&text, rows.text(0, 2)?));
        if let Some(known) = known.filter(|known| known.info.table.version == version) {
            return Ok(known.clone());
        }
        // An alias column is computed anew by each query, perhaps from the clock or a dictionary. So is a default in
        // the parts that are older than its column, which no key can be.
        let sql = format!(
            "SELECT name, type FROM system.columns WHERE database = {database} AND table = {table} AND default_kind != 'ALIAS' \
             AND (is_in_sorting_key OR is_in_partition_key \
                 OR NOT match(default_expression, '(?i)dict|joinGet|rand|generate|now|today|yesterday|current')) \
             ORDER BY is_in_sorting_key DESC, is_in_partition_key DESC, position"
        );
        let (rows, table) =
            (line.rows(&sql, allowance)?, TableRef { space: space.clone(), name: name.clone(), version });
        let (mut info, mut clocks) = (TableInfo { table, columns: Vec::new(), times: Vec::new() }, Vec::new());
        for row in 0..rows.table.rows {
            let (column, of) = (rows.text(row, 0)?, DataType::parse(&rows.text(row, 1)?));
            if let Some((tick, of)) = of.and_then(|of| of.tick().zip(Some(of))) {
                let name = match of.base {
                    Base::DateTime(Some(name)) | Base::DateTime64(_, Some(name)) => Ok(name),
                    _ => usual_zone(line, &info.table, &column, allowance),
                };
                if matches!(name, Err(Reason::Cold | Reason::Cancelled)) {
                    return Err(Reason::Cold);
                }
                clocks.push((tick, name.ok().and_then(|name| zone(&name))));
                info.times.push(column.clone());
            }
            info.columns.push(column);
        }
        Ok(Arc::new(Self { info: info.into(), expiry: expiry(&text), clocks }))
    }

    /// Fails unless the caller may read these columns in every row. A row policy can depend on anything, and most
    /// callers may not read its text, but it shows in the plan of a query that has no filter of its own.
    pub fn check_access(&self, line: &Line, columns: &[String], allowance: &Allowance) -> Result<bool> {
        let columns = Vec::from_iter(columns.iter().map(|column| quoted_name(column))).join(", ");
        let sql = format!("EXPLAIN actions = 1 SELECT {columns} FROM {} LIMIT 1", table_name(&self.info.table));
        let (plan, mut reads_parts) = (line.rows(&sql, allowance)?, false);
        for row in 0..plan.table.rows {
            let step =
                plan.text(row, 0)?.trim_start_matches(|sign: char| !sign.is_ascii_alphabetic()).to_ascii_lowercase();
            if ["filter", "prewhere", "row level", "row-level"].iter().any(|sign| step.starts_with(sign)) {
                return Err(Reason::Untracked);
            }
            reads_parts |= step.starts_with("readfrommergetree");
        }
        Ok(reads_parts)
    }
}

/// The session's zone, if a string beside a column without one is read in it. Versions differ on that, so it is tried
/// on the zero that the column's `max` has over no rows.
fn usual_zone(line: &Line, table: &TableRef, column: &str, allowance: &Allowance) -> Result<String> {
    let (column, table) = (quoted_name(column), table_name(table));
    let sql = format!(
        "WITH assumeNotNull(max({column})) AS _transom_zero SELECT timezone(), timezoneOf(_transom_zero) = timezone() \
         OR _transom_zero = toString(toDateTime(0)) AND _transom_zero < toString(toDateTime(1)) FROM {table} WHERE 0"
    );
    let rows = line.rows(&sql, allowance)?;
    if rows.number(0, 1)? == 1 { rows.text(0, 0) } else { Err(Reason::OtherSemantics) }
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
