//! A table's parts, as `system.parts` lists them.

use std::collections::BTreeSet;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::Line;
use super::seal::NODE;
use super::storage::{Storage, untracked_if_refused};
use crate::model::Result;
use crate::source::Allowance;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Part {
    /// See [`id_of`].
    pub id: i64,
    pub node: String,
    pub name: String,
    pub partition: String,
    pub blocks: (i64, i64),
    /// How many merges have led to it.
    pub level: i64,
    /// The last mutation that it has undergone, or else its first block.
    pub version: i64,
    pub rows: i64,
    /// Tells apart two parts that had one name.
    pub checksum: String,
}

/// What changes about a part that stays the same. All are seconds by the clock of its server.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Times {
    pub listed: i64,
    /// When its server started, to within a second.
    pub started: i64,
    /// When its first row expires, if the table has a TTL for rows.
    pub expires: i64,
}

pub struct Listing {
    pub parts: HashMap<Part, Times>,
}

/// A number for the part that the column `name` names, which differs from server to server.
pub fn id_of(name: &str) -> String {
    format!("toInt64(cityHash64(concat({NODE}, {name})))")
}

impl Part {
    pub fn covers(&self, other: &Self) -> bool {
        self.is_beside(other) && self.blocks.0 <= other.blocks.0 && other.blocks.1 <= self.blocks.1
    }

    /// Whether the two could be merged.
    fn is_beside(&self, other: &Self) -> bool {
        self.partition == other.partition && self.node == other.node
    }

    /// Whether its first and last block both come from these parts.
    pub fn is_spanned_by(&self, parts: &[&Self]) -> bool {
        parts.iter().any(|part| part.blocks.0 == self.blocks.0)
            && parts.iter().any(|part| part.blocks.1 == self.blocks.1)
    }

    /// It holds lightweight updates to rows of other parts.
    pub fn is_patch(&self) -> bool {
        self.partition.starts_with("patch-")
    }
}

impl Listing {
    /// The parts that queries read.
    pub fn active(line: &Line, storage: &Storage, allowance: &Allowance) -> Result<Self> {
        let listing = Self::read(line, storage, "active AND rows > 0", "hash_of_all_files", allowance);
        listing.map_err(untracked_if_refused)
    }

    /// The parts from a block on that were merged lately. The store keeps them for `old_parts_lifetime`.
    pub fn outdated(line: &Line, storage: &Storage, block: i64, allowance: &Allowance) -> Result<Self> {
        Self::read(line, storage, &format!("NOT active AND min_block_number >= {block}"), "''", allowance)
    }

    fn read(line: &Line, storage: &Storage, condition: &str, checksum: &str, allowance: &Allowance) -> Result<Self> {
        let sql = format!(
            "SELECT {} AS id, {NODE} AS node, name, partition_id, min_block_number, max_block_number, level, data_version, \
             rows, {checksum} AS checksum, now() AS listed, listed - uptime() AS started, delete_ttl_info_min \
             FROM system.parts WHERE {} AND {condition}",
            id_of("name"),
            storage.is_named("table")
        );
        let rows = line.rows(&storage.everywhere(sql), allowance)?;
        let part = |row| {
            let (text, number) = (|column| rows.text(row, column), |column| rows.number(row, column));
            let (id, node, name, partition) = (number(0)?, text(1)?, text(2)?, text(3)?);
            let (blocks, level, version, rows) = ((number(4)?, number(5)?), number(6)?, number(7)?, number(8)?);
            let part = Part { id, node, name, partition, blocks, level, version, rows, checksum: text(9)? };
            Ok((part, Times { listed: number(10)?, started: number(11)?, expires: number(12)? }))
        };
        Ok(Self { parts: (0..rows.table.rows).map(part).collect::<Result<_>>()? })
    }

    pub fn nodes(&self) -> BTreeSet<&String> {
        self.parts.keys().map(|part| &part.node).collect()
    }
}
