//! What Transom's own session reads: the state of the log, and fingerprints of what decoding does not show.

use std::time::{Duration, Instant};

use anyhow::Context;
use foldhash::HashMap;
use serde::Deserialize;

use super::Place;
use super::batch::{Batch, Format};
use super::login::APPLICATION;
use super::slot::Lsn;
use super::upstream::Upstream;
use super::wire::Link;
use crate::model::{Digest, Time};

/// Objects that a user made have ids from this one on.
pub const FIRST_USER_OID: u32 = 16384;
const TIMEOUT: Duration = Duration::from_secs(10);
const SETTINGS: [(&str, &str); 2] = [("jit", "off"), ("plan_cache_mode", "force_generic_plan")];

/// The log's positions are read after the snapshot was taken, so they lie beyond all that it shows. The next
/// transaction id is read after them, as the age of the first one.
const MOMENT: &str = "SELECT txid_current_snapshot(),
    CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() - '0/0' END,
    CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_insert_lsn() - '0/0' END,
    (SELECT restart_lsn - '0/0' FROM pg_get_replication_slots() WHERE slot_name = $1::name),
    floor(extract(epoch FROM least(localtimestamp, now() AT TIME ZONE 'UTC')) * 1000)::int8,
    (extract(epoch FROM current_setting('wal_writer_delay')::interval) * 1000)::int8,
    current_setting('wal_level'), current_setting('synchronous_standby_names'),
    EXISTS (SELECT FROM pg_extension WHERE extname IN ('citus', 'timescaledb')), age('3'::xid)";
/// The store resets these statistics when it recovers from a crash, which need not change its start time.
pub const CRASH_MARK: &str = "extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time())";

/// Changing a catalog's row gives it a new `xmin`. VACUUM and ANALYZE do not.
const TABLES: &str = "WITH RECURSIVE tree (root, member, link) AS (
        SELECT root, root, '' FROM unnest($1::oid[]) root
        UNION SELECT root, inhrelid, xmin::text FROM tree, LATERAL (
            SELECT inhrelid, xmin FROM pg_inherits WHERE inhparent = member OFFSET 0) children)
    SELECT root, json_agg(json_build_object(
        'schema', (SELECT nspname FROM pg_namespace WHERE oid = relnamespace), 'name', relname,
        'oid', member::int8, 'file', relfilenode::int8,
        'is_logged', relpersistence = 'p' AND (relkind = 'p' OR relkind = 'r' AND relam = 2),
        'identity', ARRAY(SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid
            WHERE indrelid = member AND attnum = ANY (indkey[0:indnkeyatts - 1]) AND indisvalid AND indimmediate
            AND (relreplident = 'd' AND indisprimary OR relreplident = 'i' AND indisreplident) ORDER BY 1),
        'indexed', ARRAY(SELECT DISTINCT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid
            WHERE indrelid = member AND attnum = indkey[0] AND indisvalid AND indpred IS NULL
            AND atttypid IN ('date'::regtype, 'timestamp'::regtype, 'timestamptz'::regtype) ORDER BY 1),
        'version', concat_ws(' ', member, version, link, (SELECT xmin FROM pg_namespace WHERE oid = relnamespace),
            ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = member AND (indisprimary OR indisreplident) ORDER BY 1),
            ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = root AND member = root ORDER BY attnum),
            ARRAY(SELECT xmin FROM pg_policy WHERE polrelid = root AND member = root ORDER BY polname))
    ) ORDER BY member <> root, member, link)
    FROM tree, LATERAL (SELECT xmin AS version, * FROM pg_class WHERE oid = member OFFSET 0) class GROUP BY root";

/// Who may do what, and which names users have given a meaning.
const SURROUNDINGS: &str = "SELECT count(*), sum(hashtextextended(entry, 0)) FROM (
    SELECT concat_ws(' ', oid, rolname, rolsuper, rolinherit, rolbypassrls) FROM pg_roles
    UNION ALL SELECT concat_ws(' ', roleid, member, xmin) FROM pg_auth_members
    UNION ALL SELECT concat_ws(' ', oid, xmin) FROM pg_database WHERE datname = current_database()
    UNION ALL SELECT concat_ws(' ', oid, xmin) FROM pg_proc WHERE oid >= 16384
    UNION ALL SELECT concat_ws(' ', oid, xmin) FROM pg_operator WHERE oid >= 16384
    UNION ALL SELECT concat_ws(' ', oid, xmin) FROM pg_enum
    UNION ALL SELECT concat_ws(' ', oid, xmin) FROM pg_cast WHERE oid >= 16384) entries (entry)";

/// Which transactions had ended at some moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    next: u32,
    open: Vec<u32>,
}

impl Snapshot {
    fn read(text: &str) -> Option<Self> {
        // Decoding prints ids without their epoch.
        let mut ids = text.split([':', ',']).filter(|id| !id.is_empty()).map(|id| Some(id.parse::<u64>().ok()? as u32));
        Some(Self { next: ids.nth(1)??, open: ids.collect::<Option<_>>()? })
    }

    pub fn shows_all_before(&self, xid: u32) -> bool {
        self.open.iter().chain([&self.next]).all(|later| later.wrapping_sub(xid) as i32 >= 0)
    }

    pub fn shows(&self, xid: u32) -> bool {
        (xid.wrapping_sub(self.next) as i32) < 0 && !self.open.contains(&xid)
    }
}

#[derive(Clone)]
pub struct Moment {
    pub at: Instant,
    pub snapshot: Snapshot,
    pub flushed: Lsn,
    pub inserted: Lsn,
    /// All that is in the log before `inserted` was written by transactions before this one.
    pub unassigned: u32,
    /// How much WAL the slot keeps.
    pub retained: u64,
    /// The earlier of the store's clock in UTC and in its own zone, which a column without a zone may hold.
    pub clock: Time,
    /// How long a commit with `synchronous_commit = off` may stay unflushed, and so undecoded.
    pub flush_delay: Duration,
    /// Why a slot must not be used.
    pub obstacle: Option<&'static str>,
}

/// A table, or one of its partitions or heirs.
#[derive(Debug, Deserialize, Hash)]
pub struct Member {
    pub schema: String,
    pub name: String,
    pub oid: u32,
    pub file: u32,
    /// Whether it is a plain table whose changes reach the log.
    pub is_logged: bool,
    /// The columns of its replica identity's index.
    pub identity: Vec<String>,
    /// The time columns that an index starts with.
    pub indexed: Vec<String>,
    version: String,
}

pub struct Definitions {
    /// The members of each table that still exists, itself first.
    pub tables: HashMap<u32, Vec<Member>>,
    pub surroundings: Digest,
}

pub struct Catalog {
    link: Link,
    pub crash_mark: String,
}

impl Catalog {
    pub async fn open(upstream: &Upstream, place: &Place) -> anyhow::Result<Self> {
        let (mut catalog, mut batch) =
            (Self { link: upstream.log_in(place, &SETTINGS).await?, crash_mark: String::new() }, Batch::default());
        batch.parse("moment", MOMENT, &[]).parse("tables", TABLES, &[]).parse("surroundings", SURROUNDINGS, &[]);
        let results = catalog.run(batch.command(&format!("SELECT {CRASH_MARK}"))).await?;
        [catalog.crash_mark] = results.first().and_then(|rows| rows.first()).context("no statistics")?;
        Ok(catalog)
    }

    async fn run(&mut self, batch: &mut Batch) -> anyhow::Result<Vec<super::batch::Rows>> {
        tokio::time::timeout(TIMEOUT, self.link.run(batch.sync())).await?
    }

    pub async fn moment(&mut self, slot: &str) -> anyhow::Result<Moment> {
        let at = Instant::now();
        let results = self.run(Batch::default().execute("moment", &[slot], Format::Text)).await?;
        let [snapshot, flushed, inserted, restart, clock, delay, wal_level, standbys, has_extension, age] =
            results.first().and_then(|rows| rows.first()).context("no state of the log")?;
        let mut standbys = standbys.split([',', '(', ')', '"', ' ']);
        let obstacles = [
            (flushed.is_empty(), "the store is a standby"),
            (wal_level != "logical", "`wal_level` is not `logical`"),
            (
                standbys.any(|name| name == "*" || name.eq_ignore_ascii_case(APPLICATION)),
                "`synchronous_standby_names` would count Transom as a standby",
            ),
            (has_extension == "t", "Citus and TimescaleDB keep rows where decoding does not show them"),
        ];
        let (flushed, inserted): (Lsn, Lsn) = (flushed.parse().unwrap_or(0), inserted.parse().unwrap_or(0));
        Ok(Moment {
            at,
            snapshot: Snapshot::read(&snapshot).context("no snapshot")?,
            flushed,
            inserted,
            unassigned: 3u32.wrapping_add_signed(age.parse()?),
            retained: restart.parse().map_or(0, |restart| flushed.saturating_sub(restart)),
            clock: clock.parse()?,
            // The manual's bound, under "Asynchronous Commit".
            flush_delay: 3 * Duration::from_millis(delay.parse()?),
            obstacle: obstacles.into_iter().find_map(|(applies, obstacle)| applies.then_some(obstacle)),
        })
    }

    pub async fn definitions(&mut self, tables: &[u32]) -> anyhow::Result<Definitions> {
        let list = format!("{{{}}}", tables.iter().map(u32::to_string).collect::<Vec<_>>().join(","));
        let mut batch = Batch::default();
        batch.execute("tables", &[&list], Format::Text).execute("surroundings", &[], Format::Text);
        let [tables, surroundings] = &self.run(&mut batch).await?[..] else { anyhow::bail!("no definitions") };
        let table = |row: Vec<String>| Some((row.first()?.parse().ok()?, serde_json::from_str(row.get(1)?).ok()?));
        let tables = tables.texts().into_iter().map(table).collect::<Option<_>>().context("unreadable definitions")?;
        Ok(Definitions { tables, surroundings: Digest::of(surroundings.texts()) })
    }

    /// The transactions that have written and are not yet visible.
    pub async fn writers(&mut self) -> anyhow::Result<Vec<u32>> {
        let sql = "SELECT transactionid FROM pg_locks WHERE locktype = 'transactionid' AND granted";
        let results = self.run(Batch::default().command(sql)).await?;
        results.iter().flat_map(|rows| rows.texts()).flatten().map(|xid| Ok(xid.parse()?)).collect()
    }

    /// A sender that is busy decoding would be slow to notice that its connection has closed.
    pub async fn drop_slot(&mut self, slot: &str) -> anyhow::Result<()> {
        let sql = "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = $1::name";
        self.run(Batch::default().statement(sql, &[slot], Format::Text)).await.map(drop)
    }
}
