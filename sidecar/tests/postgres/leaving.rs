//! What a client that leaves, or stays away, does to the work that runs on its behalf.

use anyhow::Result;
use transom_harness::millis;
use transom_harness::postgres::Session;

use crate::setup::{Site, await_activity, await_truth, windowed};

const AWAITS_LOCK: &str = "wait_event = 'advisory'";

#[test]
fn a_statement_that_may_write_is_not_cancelled_when_its_client_leaves() -> Result<()> {
    let mut site = Site::events()?;
    site.admin.run(
        "CREATE TABLE notes (n int); SELECT pg_advisory_lock(1);
        CREATE FUNCTION note() RETURNS int LANGUAGE sql AS 'SELECT pg_advisory_lock(1); INSERT INTO notes VALUES (1) RETURNING n'",
    )?;
    let mut session = site.proxy.connect()?;
    session.send(&windowed("SELECT count(*), note() FROM events WHERE $W").as_str().into())?;
    await_activity(&mut site.admin, AWAITS_LOCK)?;
    session.vanish()?;
    std::thread::sleep(millis(300));
    site.admin.run("SELECT pg_advisory_unlock(1)")?;
    await_truth(&mut site.admin, "EXISTS (TABLE notes)")
}

#[test]
fn a_database_can_be_dropped_while_its_slot_is_still_being_made() -> Result<()> {
    let mut site = Site::start()?;
    site.admin.run("CREATE DATABASE brief")?;
    let mut session = Session::open(site.proxy, "postgres", "", &[("database", "brief"), ("transom.mode", "wait")])?;
    session.run("CREATE TABLE events AS SELECT timestamptz '2024-03-10' AS at")?;
    let mut writer = site.store.address.connect()?;
    writer.run("BEGIN; SELECT pg_current_xact_id()")?;
    session.send(&windowed("SELECT count(*) FROM events WHERE $W").as_str().into())?;
    await_activity(&mut site.admin, "backend_type = 'walsender' AND wait_event = 'transactionid'")?;
    session.vanish()?;
    site.proxy.connect()?.run("DROP DATABASE brief").map(drop)
}

#[test]
fn a_read_that_is_queued_behind_a_long_statement_does_not_hold_up_other_sessions() -> Result<()> {
    let mut site = Site::events()?;
    let query =
        windowed("SELECT code, count(*) FROM events WHERE $W AND md5(repeat(pod, 8000)) > '1' GROUP BY 1 ORDER BY 1");
    let (mut away, mut other) = (site.proxy.connect()?, site.waiting("postgres")?);
    site.admin.run("SELECT pg_advisory_lock(1)")?;
    away.run(&query)?;
    await_activity(&mut site.admin, "state = 'active' AND query LIKE '%AS c0%md5%' AND query NOT LIKE '%LIMIT 0'")?;
    away.send(&"SELECT pg_advisory_lock(1)".into())?;
    await_activity(&mut site.admin, AWAITS_LOCK)?;
    assert!(other.check(&*query, "panes")?.elapsed.as_secs() < 200, "it waited until the read was overdue");
    await_activity(&mut site.admin, AWAITS_LOCK)
}
