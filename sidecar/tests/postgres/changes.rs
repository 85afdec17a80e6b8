//! Changes show within `max_staleness`, whoever makes them, and only once they are committed.

use anyhow::Result;
use transom_harness::postgres::{Pair, Postgres};
use transom_harness::{eventually, secs};

use crate::setup::{Site, await_activity, await_truth, config, let_staleness_pass, windowed};

const SUMS: &str = "SELECT code, count(*), sum(bytes) FROM events WHERE $W GROUP BY 1 ORDER BY 1";
const LATE_ROW: &str = "INSERT INTO events (at, code, bytes) VALUES ('2024-03-10 12:34:56', 200, 7)";
const NO_SLOT: &str = "NOT EXISTS (TABLE pg_replication_slots)";

/// Makes a change behind Transom's back, and returns how many reads it took to show.
fn change(site: &mut Site, pair: &mut Pair, query: &str, change: &str) -> Result<u64> {
    let (before, reads) = (pair.check(&*windowed(query), "panes")?.rows(), site.reads()?);
    site.admin.run(change)?;
    let_staleness_pass();
    assert_ne!(pair.check(&*windowed(query), "panes")?.rows(), before, "{change}");
    Ok(site.reads()? - reads)
}

#[test]
fn every_kind_of_change_shows_and_spares_the_panes_that_it_can() -> Result<()> {
    let mut site = Site::events()?;
    let mut pair = site.waiting("postgres")?;
    let moved = "UPDATE events SET at = at - interval '3 days' WHERE bytes = 7 AND at = '2024-03-10 12:34:56'";
    assert_eq!(change(&mut site, &mut pair, SUMS, LATE_ROW)?, 1);
    assert!(change(&mut site, &mut pair, SUMS, moved)? > 2, "the old time is unknown");
    site.admin.run(&format!("ALTER TABLE events REPLICA IDENTITY FULL; {LATE_ROW}"))?;
    let_staleness_pass();
    assert_eq!(change(&mut site, &mut pair, SUMS, moved)?, 1);
    for sql in [
        "DELETE FROM events WHERE code = 300",
        "COPY events (at, code) FROM PROGRAM 'echo 2024-03-09 07:13:41.25,1' CSV",
        "ALTER TABLE events ALTER bytes TYPE numeric USING bytes / 3.0",
        "ALTER TABLE events RENAME bytes TO old; ALTER TABLE events RENAME total TO bytes",
        "ALTER TABLE events DROP bytes, ADD bytes int DEFAULT 1",
        "ALTER TABLE events RENAME TO before; CREATE TABLE events AS SELECT * FROM before WHERE ok",
        "CREATE TABLE heir () INHERITS (events); INSERT INTO heir TABLE before",
        "INSERT INTO heir TABLE before",
        "TRUNCATE events",
    ] {
        change(&mut site, &mut pair, SUMS, sql)?;
    }
    Ok(())
}

#[test]
fn a_renamed_label_and_rows_at_infinity_show() -> Result<()> {
    let mut site = Site::events()?;
    let mut pair = site.waiting("postgres")?;
    let query = "SELECT level, count(*) FROM events WHERE at > now() - interval '1 hour' GROUP BY 1";
    for at in ["now()", "now() + interval '5 years'", "'infinity'", "'9999-01-01'"] {
        change(&mut site, &mut pair, query, &format!("INSERT INTO events (at, level) VALUES ({at}, 'low')"))?;
    }
    change(&mut site, &mut pair, query, "ALTER TYPE level RENAME VALUE 'low' TO 'slight'").map(drop)
}

#[test]
fn a_value_too_long_to_hold_breaks_neither_the_session_nor_the_watch() -> Result<()> {
    let mut site = Site::events()?;
    let mut pair = site.waiting("postgres")?;
    change(&mut site, &mut pair, SUMS, "INSERT INTO events (at, pod) VALUES ('2024-03-10', repeat('x', 17 << 20))")?;
    pair.check(&*windowed("SELECT count(DISTINCT pod) FROM events WHERE $W"), "over-budget").map(drop)
}

#[test]
fn partitions_are_followed_as_they_come_and_go() -> Result<()> {
    let mut site = Site::events()?;
    site.admin.run(
        r#"CREATE TABLE parts (at timestamptz PRIMARY KEY, bytes int) PARTITION BY RANGE (at);
        CREATE TABLE "Odd ""one" PARTITION OF parts FOR VALUES FROM (MINVALUE) TO ('2024-03-11');
        CREATE TABLE late (LIKE parts); INSERT INTO late SELECT at, bytes FROM events WHERE at >= '2024-03-11';
        INSERT INTO parts SELECT at, bytes FROM events WHERE at < '2024-03-11'"#,
    )?;
    let (mut pair, query) = (site.waiting("postgres")?, "SELECT count(*), sum(bytes) FROM parts WHERE $W");
    let noon = "at BETWEEN '2024-03-10 12:00' AND '2024-03-10 12:05'";
    assert_eq!(change(&mut site, &mut pair, query, &format!("UPDATE parts SET bytes = 1 WHERE {noon}"))?, 1);
    change(&mut site, &mut pair, query, "ALTER TABLE parts ATTACH PARTITION late DEFAULT")?;
    change(&mut site, &mut pair, query, &format!("UPDATE parts SET at = at + interval '2 days' WHERE {noon}"))?;
    change(&mut site, &mut pair, query, "TRUNCATE late")?;
    change(&mut site, &mut pair, query, r#"ALTER TABLE parts DETACH PARTITION "Odd ""one""#)?;
    site.admin.run("ALTER TABLE late SET UNLOGGED")?;
    let_staleness_pass();
    pair.check(&*windowed(query), "untracked").map(drop)
}

#[test]
fn only_committed_rows_show_and_a_session_sees_its_own_at_once() -> Result<()> {
    let mut site = Site::with_events(Postgres::options(), config().variable("TRANSOM_MAX_STALENESS", "1h"))?;
    let (mut pair, query) = (site.waiting("postgres")?, windowed(SUMS));
    pair.check(&*query, "panes")?;
    site.admin.run(&format!("BEGIN; {LATE_ROW}"))?;
    for commit in ["on", "off", "off", "on"] {
        pair.proxied.run(&format!("SET synchronous_commit = {commit}; {LATE_ROW}"))?;
        pair.check(&*query, "panes")?;
    }
    site.admin.run("COMMIT")?;
    pair.proxied.run("SELECT 1")?;
    let committed = pair.check(&*query, "panes")?.rows();
    pair.proxied.run(&format!("BEGIN; {LATE_ROW}"))?;
    assert_ne!(pair.proxied.run(&query)?, committed);
    assert_eq!(pair.proxied.route()?, "in-transaction");
    pair.proxied.run("ROLLBACK")?;
    pair.check(&*query, "panes").map(drop)
}

/// A commit that waits for a standby is in the log, and so decoded, long before anyone can see it.
#[test]
fn a_commit_shows_when_it_becomes_visible_however_early_it_was_decoded() -> Result<()> {
    let options = Postgres::options().setting("synchronous_standby_names=absent").setting("synchronous_commit=local");
    let mut site = Site::with_events(options, config())?;
    let (mut pair, mut writer, query) = (site.waiting("postgres")?, site.store.address.connect()?, windowed(SUMS));
    let before = pair.check(&*query, "panes")?.rows();
    writer.send(&format!("SET synchronous_commit = on; {LATE_ROW}").as_str().into())?;
    await_activity(&mut site.admin, "wait_event = 'SyncRep'")?;
    let_staleness_pass();
    assert_eq!(pair.check(&*query, "panes")?.rows(), before);
    writer.cancel()?;
    writer.receive_until(b'Z', 1)?;
    let_staleness_pass();
    assert_ne!(pair.check(&*query, "panes")?.rows(), before);
    Ok(())
}

#[test]
fn queries_are_forwarded_while_the_slot_waits_for_a_writer() -> Result<()> {
    let mut site = Site::events()?;
    let (mut pair, query) = (site.waiting("postgres")?, windowed(SUMS));
    site.admin.run(&format!("BEGIN; {LATE_ROW}"))?;
    pair.check(&*query, "cold")?;
    site.admin.run("COMMIT")?;
    pair.check(&*query, "panes").map(drop)
}

#[test]
fn the_slot_is_dropped_past_the_lag_cap() -> Result<()> {
    let mut site = Site::with_events(Postgres::options(), config().postgres("max_slot_lag = '2MiB'"))?;
    let (mut pair, query) = (site.waiting("postgres")?, windowed(SUMS));
    pair.check(&*query, "panes")?;
    assert_eq!(site.admin.run("SELECT temporary, plugin FROM pg_replication_slots")?, ["t|test_decoding"]);
    // The slot must keep the log from the start of a transaction that is open.
    let mut writer = site.store.address.connect()?;
    writer.run("BEGIN; INSERT INTO events SELECT events.* FROM events, generate_series(1, 4)")?;
    await_truth(&mut site.admin, NO_SLOT)?;
    writer.run("COMMIT")?;
    pair.check(&*query, "no-decoding")?;
    assert!(site.transom.process.log().contains("max_slot_lag"));
    Ok(())
}

#[test]
fn the_slot_is_dropped_when_no_one_asks_and_when_transom_dies() -> Result<()> {
    let mut site = Site::with_events(Postgres::options(), config().postgres("idle = '2s'"))?;
    let (mut pair, query) = (site.waiting("postgres")?, windowed(SUMS));
    pair.check(&*query, "panes")?;
    await_truth(&mut site.admin, "NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'transom')")?;
    site.admin.run(LATE_ROW)?;
    pair.check(&*query, "panes")?;
    site.transom.process.kill();
    await_truth(&mut site.admin, NO_SLOT)
}

#[test]
fn changes_that_were_missed_while_the_watch_was_down_show() -> Result<()> {
    let mut site = Site::events()?;
    let (mut pair, query) = (site.waiting("postgres")?, windowed(SUMS));
    pair.check(&*query, "panes")?;
    site.admin
        .run("SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE application_name = 'transom'")?;
    site.admin.run(LATE_ROW)?;
    let_staleness_pass();
    pair.check(&*query, "no-decoding")?;
    eventually(secs(30), || pair.check(&*query, "panes")).map(drop)
}

#[test]
fn without_decoding_only_a_declared_table_gets_panes() -> Result<()> {
    let declared = "[[postgres.append_only]]\ntable = 'public.events'\ncolumn = 'at'\nlateness = '2h'";
    for setting in ["wal_level=replica", "synchronous_standby_names=*"] {
        let options = Postgres::options().setting(setting).setting("synchronous_commit=local");
        let mut site = Site::with_events(options, config().table(declared))?;
        site.admin.run("CREATE TABLE other AS TABLE events")?;
        let mut pair = site.waiting("postgres")?;
        pair.check(&*windowed("SELECT count(*) FROM other WHERE $W"), "no-decoding")?;
        pair.check("SELECT count(*) FROM events WHERE local > '2024-03-10'", "no-decoding")?;
        assert!(site.transom.process.log().contains(setting.split('=').next().unwrap()));
        let query = "SELECT count(*) FROM events WHERE at > now() - interval '1 day'";
        for at in ["now()", "now() - interval '1 hour'", "now() + interval '1 year'"] {
            change(&mut site, &mut pair, query, &format!("INSERT INTO events (at) VALUES ({at})"))?;
        }
        change(&mut site, &mut pair, SUMS, "TRUNCATE events")?;
        await_truth(&mut site.admin, NO_SLOT)?;
    }
    Ok(())
}

#[test]
fn an_update_made_while_the_key_was_absent_shows() -> Result<()> {
    let mut site = Site::start()?;
    site.admin.run("CREATE TABLE m (at timestamptz PRIMARY KEY); INSERT INTO m VALUES ('2024-03-10')")?;
    let mut pair = site.waiting("postgres")?;
    let moved =
        "ALTER TABLE m DROP CONSTRAINT m_pkey; UPDATE m SET at = '2025-01-01'; ALTER TABLE m ADD PRIMARY KEY (at)";
    change(&mut site, &mut pair, "SELECT count(*) FROM m WHERE $W", moved).map(drop)
}
