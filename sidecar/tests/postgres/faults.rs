//! Servers that come and go, replies that break, and clients that leave.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier};

use anyhow::{Result, ensure};
use transom_harness::postgres::{Address, Pair, Postgres, Session, Tap};
use transom_harness::{eventually, millis, secs};

use crate::setup::{Site, await_activity, await_truth, config, let_staleness_pass, windowed};

const PODS: &str = "SELECT pod, count(*) FROM events WHERE $W GROUP BY 1 ORDER BY 1";
/// It would take the store many minutes.
const SLOW: &str = "SELECT count(*) FROM events WHERE $W AND md5(repeat(pod, 9000000)) > ''";
const READING: &str = "state = 'active' AND query LIKE '%md5(repeat%' AND query NOT LIKE '%LIMIT 0'";

fn tapped(site: &mut Site, servers: &[Address]) -> Result<Tap> {
    let tap = Tap::start(servers)?;
    site.transom = config().start(&tap.url())?;
    site.proxy = Address::of(&site.transom)?;
    Ok(tap)
}

fn await_flag(flag: &AtomicBool) -> Result<()> {
    eventually(secs(30), || {
        ensure!(flag.load(Ordering::Relaxed), "the message has not come");
        Ok(())
    })
}

/// A new session through Transom, beside one on the server that it has reached.
fn paired(site: &Site, servers: &[Address]) -> Result<(Pair, Address)> {
    let mut proxied = Session::open(site.proxy, "postgres", "", &[("transom.mode", "wait")])?;
    let port = proxied.run("SHOW port")?.concat();
    let server = *servers.iter().find(|server| server.0.port().to_string() == port).unwrap();
    Ok((Pair { direct: server.connect()?, proxied }, server))
}

#[test]
fn servers_behind_one_address_are_never_mixed_and_each_is_followed() -> Result<()> {
    let (mut site, mut other) = (Site::events()?, Site::events()?);
    other.admin.run("DELETE FROM events WHERE ok")?;
    let (servers, query) = ([site.store.address, other.store.address], windowed(PODS));
    let tap = tapped(&mut site, &servers)?;
    let mut pairs = [paired(&site, &servers)?.0, paired(&site, &servers)?.0];
    for round in 0..3 {
        let mut answers = Vec::new();
        for pair in &mut pairs {
            pair.direct.run(&format!("INSERT INTO events (at, pod) VALUES ('2024-03-10', 'new-{round}')"))?;
            let_staleness_pass();
            answers.push(pair.check(&*query, "panes")?.rows());
        }
        assert_ne!(answers[0], answers[1]);
    }
    // A failover, after which the old server lives on.
    for server in servers {
        tap.lead_to(&[server]);
        let (mut pair, reached) = paired(&site, &servers)?;
        assert_eq!(reached.0, server.0);
        pair.direct.run("DELETE FROM events WHERE code = 300")?;
        let_staleness_pass();
        pair.check(&*query, "panes")?;
    }
    Ok(())
}

#[test]
fn a_server_that_transom_itself_cannot_reach_gets_no_panes() -> Result<()> {
    let (mut site, other) = (Site::events()?, Site::events()?);
    let servers = [site.store.address, other.store.address];
    let tap = tapped(&mut site, &servers[..1])?;
    let (mut pair, _) = paired(&site, &servers)?;
    tap.lead_to(&servers[1..]);
    pair.check(&*windowed(PODS), "no-decoding")?;
    assert!(site.transom.process.log().contains("another server"));
    Ok(())
}

#[test]
fn a_restarted_store_is_noticed_with_what_changed_before_transom_was_back() -> Result<()> {
    let (mut site, query) = (Site::events()?, windowed(PODS));
    let before = site.waiting("postgres")?.check(&*query, "panes")?.rows();
    site.store.restart()?;
    site.store.address.connect()?.run("DELETE FROM events WHERE ok")?;
    assert_ne!(site.waiting("postgres")?.check(&*query, "panes")?.rows(), before);
    Ok(())
}

#[test]
fn a_cut_or_garbled_reply_never_becomes_a_pane() -> Result<()> {
    let mut site = Site::events()?;
    let servers = [site.store.address];
    let tap = tapped(&mut site, &servers)?;
    type Harm = fn(Vec<u8>) -> Option<Vec<u8>>;
    let harms: [Harm; 5] = [
        |_| None,
        |_| Some(Vec::new()),
        |row| Some(row.repeat(2)),
        |row| Some([b"?", &row[1..]].concat()),
        |row| Some([&row[..7], &[0, 0, 9, 9], &row[11..]].concat()),
    ];
    for (round, harm) in harms.into_iter().enumerate() {
        let query = windowed(&PODS.replace("$W", &format!("$W AND code > {round}")));
        let (has_come, mut pair) = (tap.tamper_once(b"pod-1", harm), site.waiting("postgres")?);
        let outcome = pair.check(&*query, "store-error");
        assert!(has_come.load(Ordering::Relaxed) && outcome.is_ok() == (round > 0), "{round}: {:?}", outcome.err());
        site.waiting("postgres")?.check(&*query, "panes")?;
    }
    Ok(())
}

#[test]
fn a_commit_that_is_garbled_or_late_in_the_stream_is_not_missed() -> Result<()> {
    let mut site = Site::events()?;
    let servers = [site.store.address];
    let (tap, query) = (tapped(&mut site, &servers)?, windowed(PODS));
    let (mut pair, gate) = (site.waiting("postgres")?, Arc::new(Barrier::new(2)));
    pair.check(&*query, "panes")?;
    let held = gate.clone();
    tap.tamper_once(b"COMMIT ", move |line| Some((held.wait(), line).1));
    site.admin.run("DELETE FROM events WHERE code = 300")?;
    let_staleness_pass();
    pair.check(&*query, "cold")?;
    gate.wait();
    pair.check(&*query, "panes")?;
    tap.tamper_once(b"COMMIT ", |line| Some([&line[..line.len() - 1], b"?"].concat()));
    site.admin.run("DELETE FROM events WHERE code = 400")?;
    let_staleness_pass();
    pair.check(&*query, "no-decoding").map(drop)
}

/// The store is idle when the request comes, and so ignores it.
#[test]
fn a_cancel_request_that_the_store_loses_still_ends_the_query_and_no_other() -> Result<()> {
    let mut site = Site::events()?;
    let servers = [site.store.address];
    let (tap, query) = (tapped(&mut site, &servers)?, windowed(PODS));
    let (mut pair, gate) = (site.waiting("postgres")?, Arc::new(Barrier::new(2)));
    let held = gate.clone();
    let has_come = tap.tamper_once(b"pod-1", move |row| Some((held.wait(), row).1));
    pair.proxied.send(&query.as_str().into())?;
    await_flag(&has_come)?;
    await_truth(
        &mut site.admin,
        "NOT EXISTS (SELECT FROM pg_stat_activity WHERE state <> 'idle' AND query LIKE '%AS c0%' AND pid <> pg_backend_pid())",
    )?;
    pair.proxied.cancel()?;
    gate.wait();
    assert!(pair.proxied.receive_until(b'Z', 1)?.report(b'E').is_some_and(|error| error.contains("57014")));
    pair.agree("SELECT pg_sleep(0.1), current_setting('transaction_read_only')")?.ok()?;
    pair.check(&*query, "panes").map(drop)
}

#[test]
fn a_client_that_leaves_takes_its_work_along() -> Result<()> {
    let mut site = Site::events()?;
    for mut pair in [site.waiting("postgres")?, site.pair()?] {
        pair.proxied.send(&windowed(SLOW).as_str().into())?;
        await_activity(&mut site.admin, &format!("{READING} AND clock_timestamp() > query_start + '0.2 s'"))?;
        pair.proxied.vanish()?;
        let others = "SELECT FROM pg_stat_activity WHERE pid <> pg_backend_pid()";
        await_truth(&mut site.admin, &format!("NOT EXISTS ({others} AND {READING})"))?;
    }
    Ok(())
}

#[test]
fn a_load_that_another_client_awaits_goes_on_when_the_first_leaves() -> Result<()> {
    let mut site = Site::events()?;
    let servers = [site.store.address];
    let (tap, query) = (tapped(&mut site, &servers)?, windowed(PODS));
    let (mut first, mut second) = (site.waiting("postgres")?, site.waiting("postgres")?);
    let gate = Arc::new(Barrier::new(2));
    let held = gate.clone();
    let has_come = tap.tamper_once(b"pod-1", move |row| Some((held.wait(), row).1));
    first.proxied.send(&query.as_str().into())?;
    await_flag(&has_come)?;
    let waiting = std::thread::spawn(move || second.check(&*query, "panes"));
    std::thread::sleep(millis(100));
    first.proxied.vanish()?;
    let answered = waiting.join().unwrap();
    gate.wait();
    answered.map(drop)
}

#[test]
fn a_locked_table_costs_a_query_its_timeout_once() -> Result<()> {
    let mut site = Site::with_events(Postgres::options().setting("log_min_error_statement=panic"), config())?;
    let (mut pair, query) = (site.waiting("postgres")?, windowed(PODS));
    pair.check(&*query, "panes")?;
    pair.agree("SET statement_timeout = '1s'")?;
    site.admin.run("BEGIN; LOCK events")?;
    assert!(pair.check(&*query, "store-limit")?.report(b'E').is_some_and(|error| error.contains("57014")));
    assert_eq!(site.store.process.log().matches("due to statement timeout").count(), 2, "one for each session");
    site.admin.run("COMMIT")?;
    assert_eq!(pair.agree("SHOW lock_timeout")?.rows(), ["0"]);
    Ok(())
}

#[test]
fn a_database_can_be_dropped_on_the_store_once_its_clients_have_left() -> Result<()> {
    let mut site = Site::with(Postgres::options(), config().postgres("release_after = '200ms'"))?;
    site.admin.run("CREATE DATABASE brief")?;
    let mut session = Session::open(site.proxy, "postgres", "", &[("database", "brief"), ("transom.mode", "wait")])?;
    session.run("CREATE TABLE events AS SELECT timestamptz '2024-03-10' AS at, 'a' AS pod")?;
    assert_eq!((session.run(&windowed(PODS))?, session.route()?), (vec!["a|1".into()], "panes".into()));
    drop(session);
    eventually(secs(30), || site.admin.run("DROP DATABASE brief")).map(drop)
}
