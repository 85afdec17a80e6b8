//! Finds what became of a table since a bookmark, while no slot was following it.
//!
//! The store keeps its log at least back to the last checkpoint, and streams it to a `REPLICATION` role without a slot.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use postgres_protocol::escape::escape_identifier;
use serde::{Deserialize, Serialize};

use super::batch::{Batch, Rows};
use super::catalog::CRASH_MARK;
use super::slot::Lsn;
use super::wal::{Scanner, Shape};
use super::wire::{Link, write};
use super::{Place, Postgres, rollups};
use crate::model::{SECOND, Time};
use crate::plan::Rollup;
use crate::source::sql::FINEST;

const KNOWN_VERSIONS: std::ops::RangeInclusive<u32> = 14..=18;
const TIMEOUT: Duration = Duration::from_secs(60);
const LOG: &str = "SELECT pg_current_wal_flush_lsn() - '0/0', current_setting('server_version_num')::int / 10000,
    current_setting('wal_block_size'), pg_size_bytes(current_setting('wal_segment_size')),
    (SELECT oid FROM pg_database WHERE datname = current_database())";

/// Up to where a ledger has marked a table's changes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Bookmark {
    /// All that any transaction wrote before this position.
    Log { position: Lsn, crash_mark: String },
    /// All rows that were declared to be earlier than this.
    Declared { column: String, settled: Time },
}

/// The last scan. The panels of a dashboard come with one bookmark, and each goes on where the last has stopped.
pub struct Replay {
    start: (Place, Lsn),
    scanner: Scanner,
}

/// A table or partition, and blocks of it.
pub type Gained = (u32, BTreeSet<u32>);

impl Postgres {
    /// The blocks that have gained rows since `position`, for members that are given with their files.
    pub(super) async fn gained_since(
        &self,
        place: &Place,
        (position, crash_mark): (Lsn, &str),
        members: &[(u32, u32)],
    ) -> anyhow::Result<Vec<Gained>> {
        // One at a time, since the store has few senders and its standbys need them.
        let mut last = self.replay.lock().await;
        let mut link = self.upstream.log_in(place, &[("replication", "database")]).await?;
        let replaying = async {
            let results = link.run(Batch::default().query(&format!("{LOG}, {CRASH_MARK}"))).await?;
            let [end, version, page, segment, database, mark] =
                results.first().and_then(Rows::first).context("no state of the log")?;
            let (version, end): (_, Lsn) = (version.parse()?, end.parse()?);
            let shape = Shape { version, page: page.parse()?, segment: segment.parse()?, database: database.parse()? };
            ensure!(KNOWN_VERSIONS.contains(&version), "the log of PostgreSQL {version} is not known");
            ensure!(mark == crash_mark, "the store may have crashed, and lost commits");
            ensure!(end.saturating_sub(position) <= self.max_slot_lag, "the log has grown by more than `max_slot_lag`");
            let start = (place.clone(), position);
            let begun = last.take().filter(|last| last.start == start).map(|last| last.scanner);
            let mut scanner = begun.unwrap_or_else(|| Scanner::new(shape, position));
            scan(&mut link, &mut scanner, end).await.map(|()| Replay { start, scanner })
        };
        let replayed = tokio::time::timeout(TIMEOUT, replaying).await?;
        write(&mut link.output, b'X', |_| ());
        let _ = link.close().await;
        let files = &last.insert(replayed?).scanner.files;
        let touched = members.iter().filter_map(|(member, file)| Some((*member, files.get(file)?.clone())));
        touched.map(|(member, blocks)| Ok((member, blocks.context("rows were updated or deleted")?))).collect()
    }
}

/// A record that `end` cuts belongs to a transaction whose commit is not flushed, and which the slot will show.
async fn scan(link: &mut Link, scanner: &mut Scanner, end: Lsn) -> anyhow::Result<()> {
    if scanner.position < end {
        let start = format!("START_REPLICATION PHYSICAL {:X}/{:X}", scanner.position >> 32, scanner.position as u32);
        link.output.extend_from_slice(&Batch::default().query(&start).bytes);
    }
    while scanner.position < end {
        let message = link.receive().await?;
        let mut body = message.body();
        match (message.tag(), body.array()) {
            (b'd', Some([b'w'])) => {
                ensure!(body.u64() == Some(scanner.position), "the log has a gap");
                body.bytes(16).context("a piece of the log without its head")?;
                scanner.add(body.0)?;
            }
            (b'E', _) => bail!(message.field(b'M')),
            (b'd' | b'W' | b'N' | b'S', _) => {}
            _ => bail!("the log has ended early"),
        }
    }
    Ok(())
}

/// A query for the finest tiles that have rows in these blocks, each as its number in a `float8`, and its parameters.
pub fn tiles_in(rollup: &Rollup, gained: &[Gained]) -> (String, [String; 3]) {
    let mut lists = [Vec::new(), Vec::new(), Vec::new()];
    for (member, blocks) in gained {
        for run in Vec::from_iter(blocks).chunk_by(|one, next| **one + 1 == **next) {
            let [first, after] = [*run[0], run[run.len() - 1] + 1].map(|block| format!("\"({block},0)\""));
            lists.iter_mut().zip([member.to_string(), first, after]).for_each(|(list, item)| list.push(item));
        }
    }
    let sql = format!(
        "SELECT DISTINCT pg_catalog.floor(pg_catalog.date_part('epoch', found.at) OPERATOR(pg_catalog./) '{}')
        FROM ROWS FROM (pg_catalog.unnest($1::pg_catalog._oid), pg_catalog.unnest($2::pg_catalog._tid),
            pg_catalog.unnest($3::pg_catalog._tid)) run (member, first, after),
        LATERAL (SELECT own.{} {} own WHERE own.tableoid OPERATOR(pg_catalog.=) run.member
            AND own.ctid OPERATOR(pg_catalog.>=) run.first AND own.ctid OPERATOR(pg_catalog.<) run.after OFFSET 0) found (at)",
        FINEST / SECOND,
        escape_identifier(&rollup.time),
        rollups::from(rollup),
    );
    (sql, lists.map(|list| format!("{{{}}}", list.join(","))))
}
