//! Where a table's parts are: on the server that is asked, or for a `Distributed` table on each server of a cluster.

use super::Line;
use super::seal::NODE;
use crate::model::{Digest, Reason, Result};
use crate::source::Allowance;
use crate::sql::clickhouse::{quoted, quoted_name};

/// The engines whose merges keep every row as it is. All but the first keep their replicas alike.
const ENGINES: [&str; 3] = ["MergeTree", "ReplicatedMergeTree", "SharedMergeTree"];
/// Settings by which a shard's own profile could leave rows out.
const CUTS_SHORT: &str = "name LIKE '%overflow_mode%' OR name LIKE 'additional_%filter%'";

#[derive(Clone, PartialEq)]
pub struct Storage {
    cluster: Option<String>,
    space: String,
    name: String,
}

/// A table as one server has it.
#[derive(Hash, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holder {
    node: String,
    engine: String,
    pub definition: String,
    engine_clause: String,
    zone: String,
    /// The table's UUID, the server's version, and a shard's settings.
    identity: String,
    cuts_short: bool,
}

/// For a query that only tracking needs the right to.
pub fn untracked_if_refused(reason: Reason) -> Reason {
    if reason == Reason::Refused { Reason::Untracked } else { reason }
}

impl Storage {
    pub fn local(space: &str, name: &str) -> Self {
        Self { cluster: None, space: space.into(), name: name.into() }
    }

    /// From `Distributed('cluster', 'database', 'table', ...)`, as the store prints it.
    fn behind(engine_clause: &str) -> Option<Self> {
        let mut pieces = engine_clause.strip_prefix("Distributed(")?.split('\'');
        let mut next = |before: &str| {
            pieces.next().filter(|gap| *gap == before)?;
            // Without a database, each replica names its own.
            pieces.next().filter(|name| !name.is_empty() && !name.contains('\\')).map(String::from)
        };
        let storage = Self { cluster: Some(next("")?), space: next(", ")?, name: next(", ")? };
        (!engine_clause.contains("skip_unavailable_shards")).then_some(storage)
    }

    pub fn is_distributed(&self) -> bool {
        self.cluster.is_some()
    }

    /// The table's name on each server.
    pub fn table(&self) -> String {
        format!("{}.{}", quoted_name(&self.space), quoted_name(&self.name))
    }

    /// The condition for its rows in a system table, which has the table's name in `column`.
    pub fn is_named(&self, column: &str) -> String {
        format!("database = {} AND {column} = {}", quoted(&self.space), quoted(&self.name))
    }

    /// A query for the rows that `sql` gives on each server. The columns of `sql` must have names.
    pub fn everywhere(&self, sql: String) -> String {
        match &self.cluster {
            Some(cluster) => format!("SELECT * FROM clusterAllReplicas({}, view({sql}))", quoted(cluster)),
            None => sql,
        }
    }

    /// The storage of this local table, the table on each of its servers, and a digest of all that defines them.
    pub fn resolve(&self, line: &Line, allowance: &Allowance) -> Result<(Self, Vec<Holder>, Digest)> {
        let own = self.holders(line, allowance)?;
        // A caller with rights to only some columns is not shown the definition.
        let table = own.first().filter(|table| !table.definition.is_empty()).ok_or(Reason::Untracked)?;
        if ENGINES.contains(&&*table.engine) {
            let version = Digest::of(table);
            return Ok((self.clone(), own, version));
        }
        let shards = Self::behind(&table.engine_clause).ok_or(Reason::Untracked)?;
        let holders = shards.holders(line, allowance).map_err(untracked_if_refused)?;
        let count = shards.count(line, allowance)?;
        // Each query reads any one replica of a shard, so panes would mix them.
        let engines = &ENGINES[usize::from(holders.len() != count)..];
        let is_tracked = |it: &Holder| engines.contains(&&*it.engine) && !it.definition.is_empty();
        let is_repeated = holders.windows(2).any(|pair| pair[0].node == pair[1].node);
        if is_repeated || holders.len() < count || !holders.iter().all(is_tracked) {
            return Err(Reason::Untracked);
        }
        // A shard reads the bounds of a query in its own zone.
        if holders.iter().any(|holder| holder.cuts_short || holder.zone != table.zone) {
            return Err(Reason::OtherSemantics);
        }
        let version = Digest::of((table, &holders, count));
        Ok((shards, holders, version))
    }

    fn holders(&self, line: &Line, allowance: &Allowance) -> Result<Vec<Holder>> {
        let of_settings = |what| match self.cluster {
            Some(_) => format!("toString(assumeNotNull((SELECT {what} FROM system.settings WHERE changed)))"),
            None => "'0'".into(),
        };
        let sql = format!(
            "SELECT {NODE} AS node, engine, create_table_query, engine_full, serverTimezone() AS zone, \
             concat(toString(uuid), version(), {}) AS identity, {} AS cutting FROM system.tables WHERE {}",
            of_settings("sum(cityHash64(name, value))"),
            of_settings(&format!("countIf({CUTS_SHORT})")),
            self.is_named("name")
        );
        let rows = line.rows(&self.everywhere(sql), allowance)?;
        let holder = |row| {
            let text = |column| rows.text(row, column);
            let (node, engine, definition, engine_clause) = (text(0)?, text(1)?, text(2)?, text(3)?);
            let (zone, identity, cuts_short) = (text(4)?, text(5)?, text(6)? != "0");
            Ok(Holder { node, engine, definition, engine_clause, zone, identity, cuts_short })
        };
        let mut holders = (0..rows.table.rows).map(holder).collect::<Result<Vec<_>>>()?;
        holders.sort();
        Ok(holders)
    }

    /// How many shards the cluster has.
    fn count(&self, line: &Line, allowance: &Allowance) -> Result<usize> {
        let cluster = quoted(self.cluster.as_ref().ok_or(Reason::Internal)?);
        Ok(line.rows(&format!("SELECT dummy FROM cluster({cluster}, system.one)"), allowance)?.table.rows)
    }
}
