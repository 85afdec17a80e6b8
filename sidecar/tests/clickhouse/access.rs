//! Panes give nobody what the store would not.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::sleep;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use transom_harness::{Route, Sql, millis};

use crate::setup::{Pair, START, config, create, has, rows, sql};

const QUERY: &str = "SELECT proto, sum(bytes) FROM flows WHERE $W GROUP BY proto ORDER BY proto";

fn with_users() -> Result<Pair> {
    let pair = Pair::start(config().top("max_staleness = \"200ms\"").variable("RUST_LOG", "transom=debug"))?;
    pair.run(&["CREATE ROLE reader", "GRANT SELECT ON default.* TO reader", "GRANT SELECT ON system.parts TO reader"])?;
    for user in ["alice", "bob"] {
        pair.run(&[&format!("CREATE USER {user}"), &format!("GRANT reader TO {user}")])?;
        pair.store.set_password(user, "sesame")?;
    }
    Ok(pair)
}

fn by(user: &str, password: &str) -> Sql {
    sql(QUERY).with("user", user).with("password", password)
}

fn change(pair: &Pair, statement: &str) -> Result<()> {
    pair.run(&[statement]).map(|()| sleep(millis(250)))
}

#[test]
fn each_way_of_logging_in_needs_the_right_password() -> Result<()> {
    let pair = with_users()?;
    let by_headers = |key| sql(QUERY).header("X-ClickHouse-User", "alice").header("X-ClickHouse-Key", key);
    let basic = |login| sql(QUERY).header("Authorization", &format!("Basic {login}"));
    let ways = [
        (by("alice", "sesame"), by("alice", "guess")),
        (by_headers("sesame"), by_headers("guess")),
        (basic("YWxpY2U6c2VzYW1l"), basic("YWxpY2U6Z3Vlc3M=")),
    ];
    for (right, wrong) in &ways {
        pair.by_panes(right.clone())?;
        ensure!(pair.forwarded(wrong.clone(), "refused")?.status == 403);
    }
    pair.store.set_password("alice", "another")?;
    sleep(millis(250));
    for (outdated, _) in ways {
        ensure!(pair.same(&outdated)?.by(Route::Upstream)?.status == 403);
    }
    let log = pair.transom.process.log();
    ensure!(!log.contains("sesame") && !log.contains("YWxpY2U6"), "{log}");
    Ok(())
}

#[test]
fn a_lost_role_or_column_and_a_new_row_policy_show() -> Result<()> {
    let pair = with_users()?;
    let (alice, bob) = (by("alice", "sesame"), by("bob", "sesame"));
    let all = pair.by_panes(alice.clone())?.text();
    pair.by_panes(bob.clone())?;
    change(&pair, "CREATE ROW POLICY udp ON flows USING proto = 'udp' TO bob")?;
    ensure!(pair.same(&bob)?.by(Route::Upstream)?.text() != all);
    pair.forwarded(bob.clone(), "untracked")?;
    change(&pair, "DROP ROW POLICY udp ON flows")?;
    pair.by_panes(bob.clone())?;
    change(&pair, "REVOKE reader FROM bob")?;
    ensure!(pair.same(&bob)?.status == 403);
    pair.by_panes(alice.clone())?;
    change(&pair, "REVOKE SELECT(bytes) ON default.flows FROM reader")?;
    ensure!(pair.same(&alice)?.status == 403 && pair.same(&alice.wait())?.status == 403);
    Ok(())
}

#[test]
fn a_read_only_user_gets_panes() -> Result<()> {
    with_users()?.by_panes(by("alice", "sesame").with("readonly", "1")).map(drop)
}

#[test]
fn users_with_other_rights_share_nothing() -> Result<()> {
    let pair = with_users()?;
    pair.run(&["REVOKE reader FROM bob", "GRANT SELECT(time, proto) ON default.flows TO bob"])?;
    let count = sql("SELECT proto, count() FROM flows WHERE $W GROUP BY proto ORDER BY proto");
    let count_by = |user| count.clone().with("user", user).with("password", "sesame");
    pair.by_panes(by("alice", "sesame"))?;
    pair.by_panes(count_by("alice"))?;
    pair.forwarded(count_by("bob"), "untracked")?;
    for ask in [by("bob", "sesame"), by("bob", "sesame").wait()] {
        ensure!(pair.same(&ask)?.status == 403);
    }
    pair.run(&["GRANT SELECT ON system.parts TO bob"])?;
    change(&pair, "GRANT SELECT ON default.flows TO bob")?;
    let before = pair.reads()?;
    pair.by_panes(count_by("bob"))?;
    ensure!(pair.reads()? > before, "bob was answered from alice's panes");
    Ok(())
}

#[test]
fn the_same_text_in_another_database_is_another_query() -> Result<()> {
    let pair = Pair::start(config())?;
    let insert = format!("INSERT INTO other.flows {}", rows(START + 5000, 100));
    pair.run(&["CREATE DATABASE other", &create("other.flows", "MergeTree ORDER BY time"), &insert])?;
    let usual = pair.by_panes(sql(QUERY))?.text();
    for ask in [sql(QUERY).with("database", "other"), sql(QUERY).header("X-ClickHouse-Database", "other")] {
        ensure!(pair.by_panes(ask)?.text() != usual);
    }
    Ok(())
}

#[test]
fn a_session_uses_panes_only_while_it_has_changed_nothing() -> Result<()> {
    let pair = Pair::start(config())?;
    pair.run(&["CREATE DATABASE other", &create("other.flows", "MergeTree ORDER BY time")])?;
    let hiding = create("flows", "Memory").replace("TABLE", "TEMPORARY TABLE");
    for (session, change) in [("a", "SET limit = 1"), ("b", "USE other"), ("c", &hiding)] {
        let ask = sql(QUERY).with("session_id", session);
        let before = pair.by_panes(ask.clone())?.text();
        Sql::new(change).with("session_id", session).to(&pair.store.client)?.ok()?;
        ensure!(pair.forwarded(ask, "other-semantics")?.text() != before, "{change}");
    }
    Ok(())
}

/// The store runs one query of a session at a time, and goes on with one whose client has left.
#[test]
fn a_query_is_not_forwarded_into_a_session_that_is_still_being_probed() -> Result<()> {
    let (session, probes) = (Mutex::new(()), Arc::new(AtomicUsize::new(0)));
    let counted = probes.clone();
    let (pair, _gateway) = Pair::through(config(), move |store, request| {
        let is_in_session = request.uri().query().is_some_and(|query| query.contains("session_id"));
        let _held = is_in_session.then(|| session.try_lock().context("the session is locked")).transpose()?;
        if is_in_session && has(&request, "currentDatabase()") {
            counted.fetch_add(1, Relaxed);
            sleep(millis(700));
        }
        store.relay(request)
    })?;
    pair.fill("flows", "MergeTree ORDER BY time")?;
    pair.by_panes(sql(QUERY))?;
    pair.same(&sql("SELECT max(port) FROM flows WHERE $W").with("session_id", "a"))?.because("cold")?;
    assert_eq!(probes.load(Relaxed), 1);
    Ok(())
}

/// Transom's own queries would take the places of the caller's.
#[test]
fn a_caller_with_a_limit_on_concurrent_queries_is_forwarded() -> Result<()> {
    let pair = with_users()?;
    pair.run(&["ALTER USER alice SETTINGS max_concurrent_queries_for_user = 5"])?;
    for ask in [by("alice", "sesame"), by("bob", "sesame").with("max_concurrent_queries_for_all_users", "5")] {
        pair.forwarded(ask, "other-semantics")?.ok()?;
    }
    assert_eq!(pair.reads()?, 0.0);
    Ok(())
}
