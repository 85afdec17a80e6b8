//! Many viewers and many callers at once, and the same window again and again.

use std::thread;

use anyhow::{Context, Result, ensure};
use transom_harness::{
    Ask, Fleet, Pair, Route, STALENESS, Series, Time, eventually, hours, judge, millis, mins, same_answer, secs,
};

use crate::routes::{PATIENCE, QUICK_RECHECK};
use crate::setup::{REMOTE_READ, config, gateway, parameter, prometheus};

#[test]
fn viewers_wait_for_one_slow_read_sooner_than_all_go_to_the_store() -> Result<()> {
    let (store, now) = (prometheus().start()?, Time::now());
    Fleet::new(3, 20, secs(15), now - mins(30)).gauges_only().write_until(&[&store], now)?;
    let slow = gateway(&store, |request| {
        let is_the_query = parameter(request, "query").is_some_and(|query| query.starts_with("sum"));
        if request.uri().path() == REMOTE_READ || is_the_query && request.uri().path() == "/api/v1/query" {
            thread::sleep(millis(600));
        }
    })?;
    // Without a follower, each ask needs a read that takes as long as the store's answer.
    let transom = config().top("max_staleness = '0s'").table("[control]\naudit = 0").start(slow.url())?;
    let ask = Ask::instant("sum(sum_over_time(queue_depth[10m]))", now + mins(1));
    let crowd = || -> Result<usize> {
        let view = || {
            let reply = transom.client.ask(&ask)?;
            judge(&store.client, &ask, &reply).map(|_| usize::from(reply.route() == Some(Route::Panes)))
        };
        thread::scope(|scope| {
            let viewers: Vec<_> = (0..24).map(|_| scope.spawn(view)).collect();
            viewers.into_iter().map(|viewer| viewer.join().expect("a viewer does not panic")).sum()
        })
    };
    eventually(PATIENCE, || {
        let from_panes = crowd()?;
        ensure!(from_panes >= 20, "only {from_panes} of 24 viewers were answered from panes");
        Ok(())
    })
}

#[test]
fn the_newest_samples_of_many_callers_are_evicted_too() -> Result<()> {
    const MEMORY: u64 = 256 << 20;
    let (store, end) = (prometheus().start()?, Time::now() - secs(5));
    // Long labels make each caller's series take megabytes, though the store sends little.
    let series = |pod| Series::new(&format!(r#"m{{pod="{pod}",note="{}"}}"#, "x".repeat(20_000))).at(end, 1.0);
    store.write(&Vec::from_iter((0..200).map(series)))?;
    let config = config().top(&format!("memory = '{}MiB'", MEMORY >> 20)).table("[storage]\nmax_size = 0");
    let Pair { transom, store } = Pair::start(store, &config)?;
    let ask = Ask::instant("sum(sum_over_time(m[1m]))", end);
    let expected = store.client.ask(&ask)?.ok()?;
    for tenant in 0..60 {
        let reply = transom.client.ask(&ask.tenant(tenant).wait())?.by(Route::Panes);
        same_answer(&store.client, &ask, &expected, &reply.with_context(|| format!("tenant {tenant}"))?)?;
    }
    let peak = transom.process.peak_memory()?;
    assert!(peak < MEMORY, "the process took {} MiB", peak >> 20);
    Ok(())
}

#[test]
fn what_is_kept_of_a_window_or_a_subquery_follows_late_samples() -> Result<()> {
    let (store, now) = (prometheus().out_of_order_window(hours(4)).start()?, Time::now() - secs(5));
    let series = |pod| Series::new(&format!(r#"m_total{{pod="{pod}"}}"#));
    let rising = |pod| series(pod).every(now - mins(170), secs(15), (0..=680).map(|step| f64::from(step % 300)));
    store.write(&[rising(1), rising(2)])?;
    let pair = Pair::start(store, &config().prometheus(QUICK_RECHECK).table("[control]\naudit = 0"))?;
    let functions = ["sum_over_time", "increase", "resets", "changes", "max_over_time", "stddev_over_time"];
    let refresh = || {
        let windows = functions.map(|function| format!("{function}(m_total[150m])"));
        let subqueries = ["sum_over_time(m_total[150m:15s])", "sum_over_time(sum(rate(m_total[1m]))[2h:1m] offset 3m)"];
        let queries = windows.iter().map(String::as_str).chain(subqueries);
        let times = [now - secs(70), now - secs(69), now, now + millis(1), now + millis(2)];
        let mut asks = queries.flat_map(|query| times.map(|time| Ask::instant(query, time)));
        asks.try_for_each(|ask| pair.check(&ask.wait(), Route::Panes).map(drop))
    };
    refresh()?;
    // In the oldest tile, in a whole one, and in the settled part of the newest.
    for (pod, minutes) in [(1, 140), (2, 80), (3, 6), (1, 5)] {
        pair.store.write(&[series(pod).at(now - mins(minutes) + secs(1), 5000.0)])?;
        thread::sleep(STALENESS);
        eventually(PATIENCE, refresh)?;
    }
    Ok(())
}
