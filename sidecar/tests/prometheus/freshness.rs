//! Answers keep up with the store: with new samples within `max_staleness`, and with other changes within `recheck`.
//!
//! These tests sleep only to let a promised delay pass, so a slow machine cannot fail them.

use std::thread::sleep;

use anyhow::Result;
use transom_harness::{
    Ask, Fleet, Live, Pair, Route, STALENESS, Series, Store, Time, Value, eventually, hours, millis, mins, secs,
};

use crate::setup::{VERSIONS, busiest, config, fleet_store, pair_with, prometheus};

/// A sample of value 1 for every minute of the two hours that end a minute before `now`.
fn history(name: &str, now: Time) -> Series {
    Series::new(name).every(now - hours(2), mins(1), [1.0; 120])
}

fn value(pair: &Pair, ask: &Ask) -> Result<f64> {
    pair.check(ask, Route::Panes)?.answer()?.single()
}

fn write_and_settle(pair: &Pair, series: Series) -> Result<()> {
    pair.store.write(&[series])?;
    sleep(STALENESS);
    Ok(())
}

#[test]
fn refreshes_follow_live_samples() -> Result<()> {
    for kind in VERSIONS {
        let store = Store::start(kind)?;
        let live = Live::start(Fleet::new(3, 20, secs(1), Time::now() - mins(70)), &[&store])?;
        let pair = Pair::start(store, &config())?;
        let asks = |now: Time| {
            [
                Ask::instant("topk(3, sum_over_time(queue_depth[1h]))", now),
                Ask::instant("sum by (zone) (increase(jobs_total[1h]))", now),
                Ask::instant("queue_depth", now),
                Ask::range("sum(rate(jobs_total[30s]))", now.floor(secs(1)) - mins(5), now, secs(1)),
            ]
        };
        for ask in asks(live.settled()?) {
            pair.check_cold_and_warm(&ask, Route::Panes)?;
        }
        for _ in 0..5 {
            sleep(millis(600));
            for ask in asks(live.settled()?) {
                pair.check(&ask, Route::Panes)?;
            }
        }
    }
    Ok(())
}

#[test]
fn a_query_without_a_time_sees_new_samples_new_series_and_stale_markers() -> Result<()> {
    let pair = pair_with(prometheus(), &[history(r#"m{pod="a"}"#, Time::now())])?;
    // The store would evaluate this at another instant, so it cannot be the judge.
    let sum = |ask: Ask| pair.transom.client.ask(&ask)?.by(Route::Panes)?.answer()?.single();
    assert_eq!(sum(Ask::now("sum(m)").wait())?, 1.0);
    for (name, sample, expected) in [
        (r#"m{pod="a"}"#, Value::Float(2.0), 2.0),
        (r#"m{pod="b"}"#, Value::Float(40.0), 42.0),
        (r#"m{pod="a"}"#, Value::Stale, 40.0),
    ] {
        write_and_settle(&pair, Series::new(name).at(Time::now(), sample))?;
        assert_eq!(sum(Ask::now("sum(m)"))?, expected);
    }
    Ok(())
}

#[test]
fn a_slow_scrape_lands_in_time_that_was_already_read() -> Result<()> {
    let store = prometheus().config("global: {scrape_interval: 1m, scrape_timeout: 1m}").start()?;
    let now = Time::now();
    store.write(&[history("m", now)])?;
    let pair = Pair::start(store, &config())?;
    let ask = Ask::instant("sum_over_time(m[3h])", now);
    assert_eq!(value(&pair, &ask.wait())?, 120.0);
    write_and_settle(&pair, Series::new("m").at(now - secs(20), 1000.0))?;
    assert_eq!(value(&pair, &ask)?, 1120.0);
    Ok(())
}

#[test]
fn a_metric_that_was_absent_appears() -> Result<()> {
    let pair = pair_with(prometheus(), &[history("other", Time::now())])?;
    assert!(pair.check(&Ask::instant("m", Time::now()).wait(), Route::Panes)?.answer()?.rows.is_empty());
    write_and_settle(&pair, Series::new("m").at(Time::now(), 7.0))?;
    assert_eq!(value(&pair, &Ask::instant("m", Time::now()))?, 7.0);
    Ok(())
}

#[test]
fn a_late_sample_shows_within_recheck() -> Result<()> {
    let (store, now) = (prometheus().out_of_order_window(hours(3)).start()?, Time::now());
    store.write(&[history("m", now)])?;
    let pair = Pair::start(store, &config().prometheus("recheck = '1s'"))?;
    let ask = Ask::instant("sum(sum_over_time(m[3h]))", now);
    assert_eq!(value(&pair, &ask.wait())?, 120.0);
    for (late, expected) in [
        (Series::new(r#"m{pod="new"}"#).at(now - mins(20), 1000.0), 1120.0),
        (Series::new("m").at(now - mins(110) - secs(1), 2000.0), 3120.0),
    ] {
        pair.store.write(&[late])?;
        assert_eq!(eventually(secs(30), || value(&pair, &ask))?, expected);
    }
    Ok(())
}

#[test]
fn a_deletion_in_old_history_shows_within_recheck() -> Result<()> {
    for kind in VERSIONS {
        let pair = Pair::start(fleet_store(Store::options(kind))?, &config().prometheus("recheck = '1s'"))?;
        let leader = |ask: &Ask| anyhow::Ok(pair.check(ask, Route::Panes)?.answer()?.rows[0].labels["pod"].clone());
        let deleted = leader(&busiest().wait())?;
        pair.store.delete(&format!(r#"queue_depth{{pod="{deleted}"}}"#))?;
        assert_ne!(eventually(secs(30), || leader(&busiest()))?, deleted);
    }
    Ok(())
}
