//! When plans are installed, shared and retired, and what the admin listener says of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;

use anyhow::{Result, ensure};
use http::Method;
use transom_harness::{
    Ask, Fleet, Mock, Pair, Route, Store, Time, Transom, eventually, hours, millis, mins, secs, send,
};

use crate::setup::{
    END, REMOTE_READ, busiest, config, fleet_pair, fleet_store, gateway, minute, parameter, prometheus, recorder,
};

/// A gateway behind which [`busiest`] is a costly query.
fn costly(store: &Store) -> Result<Mock> {
    gateway(store, |request| {
        if parameter(request, "query") == Some(busiest().query) {
            sleep(millis(200));
        }
    })
}

fn recent_store() -> Result<Store> {
    let store = prometheus().start()?;
    Fleet::new(7, 20, secs(15), Time::now() - hours(2)).write_until(&[&store], Time::now())?;
    Ok(store)
}

fn await_plans(transom: &Transom, expected: u32) -> Result<()> {
    eventually(secs(30), || {
        let plans = transom.admin.metric("transom_plans", "")?;
        ensure!(plans == f64::from(expected), "expected {expected} plans, got {plans}");
        Ok(())
    })
}

#[test]
fn a_costly_query_installs_its_own_plan() -> Result<()> {
    let store = fleet_store(prometheus())?;
    let gateway = costly(&store)?;
    let pair = Pair::through(&gateway, store, &config())?;
    pair.check_forwarded(&busiest(), "cold")?;
    await_plans(&pair.transom, 1)?;
    eventually(secs(30), || pair.transom.client.ask(&busiest())?.by(Route::Panes))?;
    assert_eq!(pair.check(&busiest(), Route::Panes)?.accuracy(), Some("exact"));
    Ok(())
}

#[test]
fn a_cheap_query_is_left_to_the_store() -> Result<()> {
    let pair = fleet_pair()?;
    let mut attempt = 0;
    // A busy machine can make any one reply slow, so each attempt has a query of its own.
    eventually(secs(60), || {
        attempt += 1;
        let ask = Ask::instant(format!("absent(no_series_{attempt})"), END);
        pair.check_forwarded(&ask, "cold")?;
        pair.check_forwarded(&ask, "cheap").map(drop)
    })
}

#[test]
fn bypass_installs_no_plan_and_uses_none() -> Result<()> {
    let store = fleet_store(prometheus())?;
    let gateway = costly(&store)?;
    let pair = Pair::through(&gateway, store, &config())?;
    for _ in 0..3 {
        pair.check_forwarded(&busiest().bypass(), "bypass")?;
    }
    await_plans(&pair.transom, 0)?;
    assert_eq!(pair.store.bytes_read()?, 0);
    pair.check(&busiest().wait(), Route::Panes)?;
    pair.check_forwarded(&busiest().bypass(), "bypass").map(drop)
}

#[test]
fn a_warm_query_does_not_reach_the_store() -> Result<()> {
    let store = fleet_store(prometheus())?;
    let (gateway, queries) =
        recorder(&store, |request| parameter(request, "query").filter(|_| request.uri().path() == "/api/v1/query"))?;
    let pair = Pair::through(&gateway, store, &config())?;
    pair.check_cold_and_warm(&busiest(), Route::Panes)?;
    assert!(queries.try_iter().all(|query| query != busiest().query));
    Ok(())
}

#[test]
fn times_k_and_ranks_are_parameters_of_one_plan() -> Result<()> {
    let pair = fleet_pair()?;
    for (k, rank, time) in [(3, 0.5, END), (7, 0.99, minute(140)), (1, 0.1, minute(130))] {
        let query = format!("topk({k}, quantile_over_time({rank}, queue_depth[1h]))");
        assert_eq!(pair.check(&Ask::instant(query, time).wait(), Route::Panes)?.answer()?.rows.len(), k);
    }
    await_plans(&pair.transom, 1)
}

#[test]
fn a_declared_query_is_warm_before_its_first_ask() -> Result<()> {
    let declared = config().table(&format!("[[query]]\npromql = '{}'", busiest().query));
    let pair = Pair::start(recent_store()?, &declared)?;
    await_plans(&pair.transom, 1)?;
    // Asking before this would leave it open whether the declaration or the ask had filled the panes.
    eventually(secs(30), || {
        ensure!(pair.transom.admin.metric("transom_pane_bytes", "")? > 0.0, "no panes yet");
        Ok(())
    })?;
    let ask = || Ask::instant(busiest().query, Time::now());
    eventually(secs(30), || pair.transom.client.ask(&ask())?.by(Route::Panes))?;
    assert_eq!(pair.check(&ask(), Route::Panes)?.answer()?.rows.len(), 3);
    Ok(())
}

#[test]
fn an_idle_plan_retires_and_leaves_the_store_in_peace() -> Result<()> {
    let store = recent_store()?;
    let (gateway, requests) = recorder(&store, |request| Some(request.uri().to_string()))?;
    let pair = Pair::through(&gateway, store, &config().prometheus("idle = '2s'\nrecheck = '1s'"))?;
    let ask = || Ask::instant(busiest().query, Time::now()).wait();
    pair.check(&ask(), Route::Panes)?;
    await_plans(&pair.transom, 0)?;
    eventually(secs(30), || {
        requests.try_iter().for_each(drop);
        let request = requests.recv_timeout(secs(3));
        ensure!(request.is_err(), "Transom still asks the store: {request:?}");
        Ok(())
    })?;
    pair.check(&ask(), Route::Panes).map(drop)
}

#[test]
fn a_refresh_computes_only_its_new_steps() -> Result<()> {
    let pair = fleet_pair()?;
    let panel = |end| Ask::range("sum by (zone) (rate(jobs_total[5m]))", minute(end - 100), minute(end), mins(1));
    let steps = |origin| pair.transom.admin.metric("transom_steps_total", &format!(r#"origin="{origin}""#));
    pair.check(&panel(140).wait(), Route::Panes)?;
    assert_eq!((steps("computed")?, steps("reused")?), (101.0, 0.0));
    pair.check(&panel(143), Route::Panes)?;
    assert_eq!((steps("computed")?, steps("reused")?), (104.0, 98.0));
    Ok(())
}

#[test]
fn metrics_count_requests_by_route_and_reason() -> Result<()> {
    let pair = fleet_pair()?;
    pair.check_cold_and_warm(&busiest(), Route::Panes)?;
    pair.check_forwarded(&busiest().bypass(), "bypass")?;
    pair.check_forwarded(&Ask::now("sum("), "unparsed")?;
    let metric = |name, labels| pair.transom.admin.metric(name, labels);
    for (labels, count) in [
        (r#"route="panes""#, 2.0),
        (r#"route="upstream""#, 2.0),
        (r#"reason="bypass""#, 1.0),
        (r#"reason="unparsed""#, 1.0),
    ] {
        assert_eq!(metric("transom_requests_total", labels)?, count, "{labels}");
    }
    assert!(metric("transom_store_reads_total", "")? > 0.0);
    Ok(())
}

/// A gateway behind which every query that names a metric takes long.
fn slow(store: &Store) -> Result<Mock> {
    gateway(store, |request| {
        let is_query = request.uri().path().starts_with("/api/v1/query");
        if is_query && parameter(request, "query").is_some_and(|query| query.contains('_')) {
            sleep(millis(300));
        }
    })
}

#[test]
fn a_query_whose_client_gives_up_gets_a_plan_too() -> Result<()> {
    let store = fleet_store(prometheus())?;
    let gateway = slow(&store)?;
    let pair = Pair::through(&gateway, store, &config())?;
    let target = format!("/api/v1/query?query=sum(queue_depth)&time={END}");
    assert!(send(pair.transom.client.request(Method::GET, &target).timeout(millis(150))).is_err());
    await_plans(&pair.transom, 1)
}

#[test]
fn windows_far_apart_come_from_panes_without_the_time_between() -> Result<()> {
    let store = fleet_store(prometheus())?;
    let gateway = slow(&store)?;
    let pair = Pair::through(&gateway, store, &config())?;
    let ask = Ask::instant("sum(rate(jobs_total[15m])) or sum(rate(jobs_total[15m] offset 5y))", END);
    pair.check_forwarded(&ask, "cold")?;
    eventually(secs(30), || pair.check(&ask, Route::Panes)).map(drop)
}

#[test]
fn a_header_that_differs_for_each_request_loads_no_panes() -> Result<()> {
    let store = fleet_store(prometheus())?;
    let gateway = costly(&store)?;
    let pair = Pair::through(&gateway, store, &config())?;
    for nonce in 0..4 {
        pair.check_forwarded(&busiest().header("X-Nonce", nonce), "cold")?;
    }
    assert_eq!(pair.store.bytes_read()?, 0);
    eventually(secs(30), || pair.check(&busiest().header("X-Nonce", "the same"), Route::Panes)).map(drop)
}

#[test]
fn a_read_that_hangs_does_not_hold_an_ask_up() -> Result<()> {
    let (store, hangs) = (fleet_store(prometheus())?, Arc::new(AtomicBool::new(false)));
    let is_hanging = hangs.clone();
    let gateway = gateway(&store, move |request| {
        while request.uri().path() == REMOTE_READ && is_hanging.load(Ordering::Relaxed) {
            sleep(millis(20));
        }
    })?;
    let pair = Pair::through(&gateway, store, &config())?;
    pair.check(&Ask::instant("sum(queue_depth)", END).wait(), Route::Panes)?;
    hangs.store(true, Ordering::Relaxed);
    let outcome = pair.check(&busiest().param("timeout", "1s").wait(), Route::Upstream);
    hangs.store(false, Ordering::Relaxed);
    outcome.map(drop)
}
