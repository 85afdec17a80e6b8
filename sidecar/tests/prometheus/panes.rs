//! Filling, sharing and evicting panes, none of which may change an answer.

use std::thread;

use anyhow::{Context, Result, ensure};
use http::StatusCode;
use transom_harness::{
    Ask, Fleet, Mock, Pair, Route, Series, Store, Time, eventually, hours, judge, millis, mins, same_answer, secs,
};

use crate::setup::{
    END, REMOTE_READ, VERSIONS, busiest, config, fleet_pair, fleet_store, gateway, minute, pair_with, prometheus,
    response,
};

#[test]
fn concurrent_asks_share_one_load() -> Result<()> {
    let store = fleet_store(prometheus())?;
    // A slow read makes sure that the asks overlap.
    let slow = gateway(&store, |request| {
        if request.uri().path() == REMOTE_READ {
            thread::sleep(millis(200));
        }
    })?;
    let bytes_read_by = |callers: usize| -> Result<u64> {
        let (transom, before) = (config().start(slow.url())?, store.bytes_read()?);
        let call = || judge(&store.client, &busiest(), &transom.client.ask(&busiest().wait())?.by(Route::Panes)?);
        thread::scope(|scope| {
            let calls: Vec<_> = (0..callers).map(|_| scope.spawn(call)).collect();
            calls.into_iter().try_for_each(|call| call.join().expect("a caller does not panic").map(drop))
        })?;
        Ok(store.bytes_read()? - before)
    };
    let (alone, together) = (bytes_read_by(1)?, bytes_read_by(12)?);
    assert!(together < alone * 3 / 2, "one caller read {alone} bytes, and twelve read {together}");
    Ok(())
}

#[test]
fn resident_panes_answer_queries_never_seen() -> Result<()> {
    let pair = fleet_pair()?;
    pair.check(&Ask::instant("sum(sum_over_time(queue_depth[150m]))", END).wait(), Route::Panes)?;
    let loaded = pair.store.bytes_read()?;
    for ask in [
        Ask::instant(r#"sum(sum_over_time(queue_depth{zone="east"}[150m]))"#, END),
        Ask::instant(r#"max by (tier) (max_over_time(queue_depth{pod=~"p1.*"}[47m] offset 9m))"#, END),
        Ask::instant("quantile_over_time(0.9, queue_depth[1h])", minute(100) + millis(1)),
        Ask::range("topk(2, avg_over_time(queue_depth[10m]))", minute(20), END, secs(45)),
        Ask::range("sum by (zone) (queue_depth)", minute(70), minute(80), secs(5)),
    ] {
        assert!(!pair.check(&ask, Route::Panes)?.answer()?.rows.is_empty(), "{ask}");
    }
    let again = pair.store.bytes_read()? - loaded;
    assert!(again < loaded / 10, "{again} bytes were read after the first {loaded}");
    Ok(())
}

#[test]
fn panes_that_cover_too_little_are_not_taken_for_the_whole() -> Result<()> {
    let pair = fleet_pair()?;
    for query in [
        r#"sum(count_over_time(queue_depth{zone="east",tier="web"}[5m]))"#,
        r#"sum(count_over_time(queue_depth{zone="east"}[5m]))"#,
        r#"sum(count_over_time(queue_depth{zone=~"east|west"}[5m]))"#,
        "sum(count_over_time(queue_depth[5m]))",
        "sum(count_over_time(queue_depth[5m] offset 140m))",
        "sum(count_over_time(queue_depth[1d]))",
    ] {
        let ask = Ask::instant(query, END);
        pair.agree(&ask)?;
        pair.check_cold_and_warm(&ask, Route::Panes)?;
    }
    Ok(())
}

#[test]
fn eviction_keeps_to_the_budget_and_changes_no_answer() -> Result<()> {
    const MEMORY: u64 = 256 << 20;
    let store = prometheus().start()?;
    Fleet::new(5, 1000, secs(15), Time::ORIGIN).gauges_only().write_until(&[&store], END)?;
    // With storage, an evicted pane would come back without a read to show for it.
    let config = config().top(&format!("memory = '{}MiB'", MEMORY >> 20)).table("[storage]\nmax_size = 0");
    let Pair { transom, store } = Pair::start(store, &config)?;
    let expected = store.client.ask(&busiest())?.ok()?;
    // Each tenant has panes of its own, so a small store can overfill the budget.
    let ask_as = |tenant: u64| {
        let reply = transom.client.ask(&busiest().tenant(tenant).wait())?.by(Route::Panes)?;
        same_answer(&store.client, &busiest(), &expected, &reply).with_context(|| format!("tenant {tenant}"))
    };
    let pane_bytes = || transom.admin.metric("transom_pane_bytes", "").map(|bytes| bytes as u64);

    ask_as(0)?;
    let each = eventually(secs(10), || {
        let bytes = pane_bytes()?;
        ensure!(bytes > 100_000, "half a million samples are counted as {bytes} bytes");
        Ok(bytes)
    })?;
    // The cache is less than half of the memory.
    let tenants = MEMORY / 2 / each + 1;
    (1..=tenants).try_for_each(ask_as)?;
    let filled = store.bytes_read()?;
    (0..=tenants).step_by(4).try_for_each(ask_as)?;
    assert!(store.bytes_read()? - filled > filled / (tenants + 1) / 2, "nothing was evicted");
    assert!(pane_bytes()? < MEMORY);
    let peak = transom.process.peak_memory()?;
    assert!(peak < MEMORY, "the process took {} MiB", peak >> 20);
    Ok(())
}

#[test]
fn external_labels_stay_out_of_answers() -> Result<()> {
    let series = [
        r#"plain{pod="a"}"#,
        r#"own{pod="a"}"#,
        r#"own{pod="b",site="us"}"#,
        r#"same{pod="a"}"#,
        r#"same{pod="a",site="eu"}"#,
        r#"same{pod="b",site="eu"}"#,
    ];
    let series = Vec::from_iter(
        (1..).zip(series).map(|(value, name)| Series::new(name).every(minute(0), mins(1), [f64::from(value); 150])),
    );
    for kind in VERSIONS {
        let pair =
            pair_with(Store::options(kind).config("global: {external_labels: {site: eu, replica: one}}"), &series)?;
        for query in ["plain", "sum by (site) (sum_over_time(plain[2h]))", "own", r#"own{site="us"}"#] {
            pair.check_cold_and_warm(&Ask::instant(query, END), Route::Panes)?;
        }
        // Remote read rewrites some of these matchers, and shows a stored `site="eu"` just like the external one.
        for metric in ["plain", "own", "same"] {
            for matcher in [r#"site="eu""#, r#"site="""#, r#"site!="eu""#, r#"site=~"e.""#, r#"replica="one""#, ""] {
                let ask = Ask::instant(format!("sum_over_time({metric}{{{matcher}}}[2h])"), END);
                for ask in [ask.tenant(matcher).wait(), ask.wait(), ask] {
                    pair.agree(&ask)?;
                }
            }
        }
    }
    Ok(())
}

#[test]
fn a_series_may_span_many_frames() -> Result<()> {
    let pair = Pair::start(fleet_store(prometheus().flag("--storage.remote.read-max-bytes-in-frame=200"))?, &config())?;
    pair.check_cold_and_warm(&Ask::instant("increase(jobs_total[150m])", END), Route::Panes).map(drop)
}

#[test]
fn a_long_history_with_gaps_and_churn_is_exact() -> Result<()> {
    for kind in VERSIONS {
        let (store, end) = (Store::start(kind)?, Time::ORIGIN + hours(30));
        let mut fleet = Fleet::new(11, 30, secs(30), Time::ORIGIN);
        fleet.write_until(&[&store], Time::ORIGIN + hours(11))?;
        // The store was down for these hours.
        fleet.advance(Time::ORIGIN + hours(16));
        fleet.write_until(&[&store], end)?;
        let pair = Pair::start(store, &config())?;
        for query in ["topk by (zone) (2, increase(jobs_total[1d]))", "avg by (tier) (avg_over_time(queue_depth[9h]))"]
        {
            pair.check_cold_and_warm(&Ask::instant(query, end - millis(54_321)), Route::Panes)?;
            pair.check_cold_and_warm(&Ask::range(query, minute(7), end, mins(37)), Route::Panes)?;
        }
    }
    Ok(())
}

#[test]
fn without_remote_read_an_instant_query_is_forwarded() -> Result<()> {
    let store = fleet_store(prometheus())?;
    for status in [StatusCode::NOT_FOUND, StatusCode::FORBIDDEN] {
        let client = store.client.clone();
        let closed = Mock::start(move |request| match request.uri().path() {
            REMOTE_READ => response(status, ""),
            _ => client.relay(request),
        })?;
        let reply = config().start(closed.url())?.client.ask(&busiest().wait())?.because("no-remote-read")?;
        judge(&store.client, &busiest(), &reply)?;
    }
    Ok(())
}
