//! Stored panes outlast the process, and are used just as far as the table's parts prove them true.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use transom_harness::{Route, Sql, Time, eventually, secs};

use crate::setup::{Pair, START, rows, sql, watchful};

const SUMS: &str = "SELECT proto, sum(bytes), sum(price) FROM flows WHERE $W GROUP BY proto ORDER BY proto";
const TOP: &str = "SELECT host, count() AS n FROM flows WHERE $W GROUP BY host ORDER BY n DESC, host LIMIT 3";

fn start() -> Result<Pair> {
    Pair::start(watchful().table("[control]\naudit = 0"))
}

fn reads_for(pair: &Pair, ask: Sql) -> Result<f64> {
    let before = pair.reads()?;
    pair.same(&ask)?.ok()?.by(Route::Panes)?;
    Ok(pair.reads()? - before)
}

fn start_again(pair: &mut Pair) -> Result<()> {
    pair.transom.process.start_again(|| pair.transom.admin.get("/-/ready")?.ok().map(drop))
}

/// Stops Transom in good order, which stores all that it has, and runs statements while it is down.
fn while_down(pair: &mut Pair, statements: &[&str]) -> Result<()> {
    pair.transom.process.terminate()?;
    pair.transom.process.wait_for_exit(secs(30))?;
    pair.run(statements).and_then(|()| start_again(pair))
}

#[test]
fn after_a_kill_the_first_ask_reads_only_what_changed() -> Result<()> {
    let mut pair = start()?;
    // Each round ends with a kill, so a body that was written in the midst of a build is only ever completed.
    eventually(secs(90), || {
        [SUMS, TOP].into_iter().try_for_each(|query| reads_for(&pair, sql(query).wait()).map(drop))?;
        eventually(secs(15), || {
            ensure!(pair.transom.admin.metric("transom_storage_objects_total", "event=\"written\"")? >= 3.0);
            Ok(())
        })?;
        start_again(&mut pair)?;
        ensure!(reads_for(&pair, sql(SUMS))? + reads_for(&pair, sql(TOP))? == 0.0, "not all panes were stored");
        Ok(())
    })?;
    pair.transom.process.kill();
    pair.run(&[&format!("INSERT INTO flows {}", rows(START + 9000, 5))])?;
    start_again(&mut pair)?;
    assert_eq!(reads_for(&pair, sql(SUMS).wait())?, 1.0);
    // The second feed of a table finds its parts already followed.
    assert!((1.0..=2.0).contains(&reads_for(&pair, sql(TOP).wait())?));
    Ok(())
}

#[test]
fn what_changed_while_transom_was_down_shows() -> Result<()> {
    let mut pair = start()?;
    let (all, insert) = (reads_for(&pair, sql(SUMS).wait())?, format!("INSERT INTO flows {}", rows(START + 9000, 5)));
    for (statements, expected) in [
        (&["OPTIMIZE TABLE flows FINAL"][..], 0.0..=0.0),
        (&[&*insert, "OPTIMIZE TABLE flows FINAL"], 1.0..=1.0),
        (&["ALTER TABLE flows UPDATE bytes = 1 WHERE port = 3 SETTINGS mutations_sync = 2"], 2.0..=all),
        (&["DELETE FROM flows WHERE port = 4"], 2.0..=all),
        (&["ALTER TABLE flows DROP PARTITION '2024-03-10 04:00:00'"], 1.0..=all - 1.0),
        (&["TRUNCATE TABLE flows", &insert], 1.0..=all),
    ] {
        while_down(&mut pair, statements)?;
        let reads = reads_for(&pair, sql(SUMS).wait())?;
        ensure!(expected.contains(&reads), "{reads} of {all} reads after {statements:?}");
    }
    Ok(())
}

#[test]
fn stored_panes_serve_only_their_caller_and_only_under_the_same_rights() -> Result<()> {
    let mut pair = start()?;
    for user in ["alice", "bob"] {
        let grants = ["default.*", "system.parts"].map(|what| format!("GRANT SELECT ON {what} TO {user}"));
        pair.run(&[&format!("CREATE USER {user}"), &grants[0], &grants[1]])?;
        pair.store.set_password(user, "sesame")?;
    }
    let by = |user| sql(SUMS).with("user", user).with("password", "sesame");
    let all = reads_for(&pair, by("alice").wait())?;
    while_down(&mut pair, &[])?;
    assert_eq!([reads_for(&pair, by("bob").wait())?, reads_for(&pair, by("alice"))?], [all, 0.0]);
    pair.store.set_password("bob", "another")?;
    while_down(&mut pair, &["CREATE ROW POLICY udp ON flows USING proto = 'udp' TO alice"])?;
    assert_eq!(pair.same(&by("alice").wait())?.text().matches("tcp").count(), 0);
    assert_eq!(pair.same(&by("bob"))?.by(Route::Upstream)?.status, 403);
    Ok(())
}

#[test]
fn the_panes_of_a_live_query_without_credentials_are_taken_back_before_its_next_ask() -> Result<()> {
    let mut pair = start()?;
    pair.run(&[&format!("INSERT INTO flows {}", rows(Time::now().0 / 1000 - 10_000, 9000))])?;
    pair.run(&["CREATE USER alice", "GRANT SELECT ON *.* TO alice"])?;
    pair.store.set_password("alice", "sesame")?;
    let live = sql(&SUMS.replace("$W", "time > now() - INTERVAL 1 DAY"));
    pair.by_panes(live.clone())?;
    pair.by_panes(
        sql(&live.text.replace("1 DAY", "1 DAY AND host != 'hers'")).with("user", "alice").with("password", "sesame"),
    )?;
    let stored = || {
        let grep = |text: &str| {
            Command::new("grep").args(["-rq", text]).arg(pair.transom.process.folder().join("data")).status()
        };
        anyhow::Ok([grep("INTERVAL 1 DAY GROUP")?.success(), grep("hers")?.success(), grep("sesame")?.success()])
    };
    eventually(secs(30), || (stored()? == [true, false, false]).then_some(()).context("not as expected on disk"))?;
    while_down(&mut pair, &[])?;
    let read = || pair.transom.admin.metric("transom_storage_objects_total", "event=\"read\"");
    // The plans, the recent queries, and then the panes.
    eventually(secs(30), || (read()? >= 3.0).then_some(()).context("no panes were read"))?;
    eventually(secs(30), || pair.same(&live)?.by(Route::Panes)).map(drop)
}
