//! What passes through Transom arrives as it would without it.

use anyhow::Result;
use transom_harness::postgres::Script;
use transom_harness::secs;

use crate::setup::{Site, await_activity};

fn script() -> Script {
    Script::default()
}

#[test]
fn statements_of_every_kind_get_the_stores_own_replies() -> Result<()> {
    let site = Site::start()?;
    let mut pair = site.pair()?;
    let long = format!("SELECT length('{}'), count(*)", "x".repeat(3 << 20));
    for sql in [
        "SELECT 1 AS one, NULL, 'é'",
        "",
        "SELECT 1; SELECT 1 / 0; SELECT 3",
        "SELEC count(*)",
        "DO $$ BEGIN RAISE NOTICE 'hello'; END $$",
        "SET TIME ZONE 'Asia/Kolkata'; SELECT timestamptz '2024-01-01 00:00Z'",
        "CREATE TEMP TABLE t AS SELECT n, repeat('x', n) FROM generate_series(1, 3000) n",
        "COPY t TO STDOUT",
        "SELECT repeat('x', 20000000)",
        &long,
        "BEGIN; SELECT 1 / 0",
        "SHOW transom.route",
        "ROLLBACK",
    ] {
        pair.agree(sql)?;
    }
    let failing = script().parse("", "SELECT 1 / $1::int").run("", &["0"], false).parse("", "SELECT count(*) FROM t");
    pair.agree(failing.run("", &[], false).sync().run("", &["1"], true).sync())?;
    let (bind, fetch) = (&b"\0all\0\0\0\0\0\0\0"[..], &[0, 0, 0, 0, 2][..]);
    let in_parts = script().parse("all", "SELECT n, count(*) FROM t GROUP BY n ORDER BY n").message(b'B', &[bind]);
    assert_eq!(pair.agree(in_parts.message(b'E', &[fetch]).message(b'E', &[fetch]).sync())?.tags(), "12DDsDDsZ");
    // A flush must not wait for a Sync that the client sends only after the reply.
    pair.proxied.send(&script().parse("", "SELECT count(*) FROM t").run("", &[], false).message(b'H', &[]))?;
    assert_eq!(pair.proxied.receive_until(b'C', 1)?.rows(), ["3000"]);
    Ok(())
}

#[test]
fn a_long_pipeline_flows_in_both_directions_at_once() -> Result<()> {
    let site = Site::start()?;
    let variables = [("PGOPTIONS", "-c client_min_messages=error")];
    site.proxy.run("pgbench", &["--initialize", "--quiet"], &variables)?;
    for mode in ["simple", "extended", "prepared"] {
        let printed = site.proxy.run("pgbench", &["--protocol", mode, "--client=4", "--transactions=50"], &[])?;
        assert!(printed.contains("processed: 200/200"), "{printed}");
    }
    let pipeline = (0..2000).fold(script().parse("s", "SELECT repeat($1, 50), max(1)"), |script, number| {
        let script = script.run("s", &[&number.to_string()], number % 2 == 0);
        if number % 7 == 0 { script.sync() } else { script }
    });
    assert_eq!(site.pair()?.agree(pipeline.sync())?.rows().len(), 2000);
    Ok(())
}

#[test]
fn the_session_is_idle_again_after_a_copy_in_either_protocol() -> Result<()> {
    let mut site = Site::start()?;
    site.admin.run("CREATE TABLE t (n int)")?;
    let (mut session, copy) = (site.proxy.connect()?, "COPY t FROM STDIN");
    let data = script().message(b'd', &[&b"7\n".repeat(100_000)]).message(b'c', &[]);
    let extended = script().parse("", copy).run("", &[], false).sync();
    for (start, finish) in [(script().query(copy), data.clone()), (extended, data.sync())] {
        session.send(&start)?;
        session.receive_until(b'G', 1)?;
        session.send(&finish)?;
        assert_eq!(session.receive_until(b'Z', 1)?.report(b'C').as_deref(), Some("COPY 100000 "));
        session.run("BEGIN")?;
        session.run("SELECT count(*) FROM t")?;
        assert_eq!(session.route()?, "in-transaction");
        session.run("COMMIT")?;
        assert_eq!(session.route()?, "not-a-query");
    }
    Ok(())
}

#[test]
fn notifications_reach_an_idle_client() -> Result<()> {
    let mut site = Site::start()?;
    let mut session = site.proxy.connect()?;
    session.run("LISTEN news")?;
    site.admin.run("NOTIFY news, 'hello'")?;
    assert!(session.receive_until(b'A', 1)?.report(b'A').is_some_and(|body| body.ends_with("news hello ")));
    Ok(())
}

#[test]
fn a_cancel_request_reaches_the_store() -> Result<()> {
    let mut site = Site::start()?;
    let mut session = site.proxy.connect()?;
    session.send(&"SELECT pg_sleep(600)".into())?;
    await_activity(&mut site.admin, "wait_event = 'PgSleep'")?;
    session.cancel()?;
    assert!(session.receive_until(b'Z', 1)?.report(b'E').is_some_and(|error| error.contains("57014")));
    assert_eq!(session.run("SELECT 1")?, ["1"]);
    Ok(())
}

#[test]
fn shutdown_lets_a_transaction_finish() -> Result<()> {
    let mut site = Site::start()?;
    let (mut idle, mut busy) = (site.proxy.connect()?, site.proxy.connect()?);
    busy.run("BEGIN; CREATE TABLE t AS SELECT 1")?;
    site.transom.process.terminate()?;
    assert!(idle.receive_until(b'E', 1)?.report(b'E').is_some_and(|error| error.contains("57P01")));
    busy.run("COMMIT")?;
    assert!(site.transom.process.wait_for_exit(secs(20))?.success());
    assert_eq!(site.admin.run("TABLE t")?, ["1"]);
    Ok(())
}

#[test]
fn a_store_that_goes_away_is_reported() -> Result<()> {
    let mut site = Site::start()?;
    let mut session = site.proxy.connect()?;
    site.store.stop()?;
    assert!(session.receive_until(b'E', 1)?.report(b'E').is_some_and(|error| error.contains("administrator")));
    assert!(site.proxy.connect().is_err_and(|error| error.to_string().contains("cannot reach the store")));
    Ok(())
}
