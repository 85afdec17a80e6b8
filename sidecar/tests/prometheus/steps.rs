//! Route `steps`: settled steps of the store's own results are kept, and the store is asked only for the rest.

use std::sync::mpsc::Receiver;
use std::thread::sleep;

use anyhow::Result;
use http::StatusCode;
use transom_harness::{
    Ask, Kind, Mock, Pair, Route, STALENESS, Series, Store, Time, Value, eventually, millis, mins, secs,
};

use crate::setup::{
    END, REMOTE_READ, VERSIONS, check_every_encoding, config, fleet_store, minute, pair_with, parameter, prometheus,
    recorder, response,
};

const RATE: &str = "sum by (zone) (rate(jobs_total[5m]))";
const NATIVE: &str = "histogram_quantile(0.9, rate(native[5m]))";

/// A pair that notes which ranges Transom asks of the store.
struct Watched {
    pair: Pair,
    ranges: Receiver<(String, Time, Time)>,
    _gateway: Mock,
}

impl Watched {
    fn start(store: Store) -> Result<Watched> {
        let (gateway, ranges) = recorder(&store, |request| {
            let time = |name| Some(Time((parameter(request, name)?.parse::<f64>().ok()? * 1e3).round() as i64));
            Some((parameter(request, "query")?, time("start")?, time("end")?))
        })?;
        Ok(Watched { pair: Pair::through(&gateway, store, &config())?, ranges, _gateway: gateway })
    }

    /// Checks a range with a step of one minute, and returns how many of its steps the store was asked for.
    fn steps_asked(&self, ask: &Ask) -> Result<i64> {
        assert!(!self.pair.check(ask, Route::Steps)?.answer()?.rows.is_empty(), "{ask} has no rows");
        let ranges = self.ranges.try_iter().filter(|(query, ..)| *query == ask.query);
        Ok(ranges.map(|(_, start, end)| (end.0 - start.0) / 60_000 + 1).sum())
    }

    fn check_only_new_steps_are_asked(&self, query: &str, origin: Time) -> Result<()> {
        let range = |start, end| Ask::range(query, origin + mins(start), origin + mins(end), mins(1));
        assert_eq!(self.steps_asked(&range(30, 120).wait())?, 91, "{query}");
        assert_eq!(self.steps_asked(&range(30, 120))?, 0, "{query} again");
        assert_eq!(self.steps_asked(&range(50, 70))?, 0, "{query} zoomed in");
        assert_eq!(self.steps_asked(&range(40, 130))?, 11, "{query} moved on, with one step to compare");
        self.steps_asked(&range(10, 140)).map(drop)
    }
}

fn victoria() -> Result<Store> {
    fleet_store(Store::options(Kind::VictoriaMetrics))
}

fn histogram_store(kind: Kind) -> Result<Store> {
    let counts = |count| (1..=count).map(|count| Value::Histogram(count * count));
    let store = Store::options(kind).native_histograms().start()?;
    store.write(&[
        Series::new(r#"native{pod="steady"}"#).every(minute(0), mins(1), counts(150)),
        Series::new(r#"native{pod="early"}"#).every(minute(0), mins(1), counts(45)),
        Series::new(r#"native{pod="late"}"#).every(minute(124), mins(1), counts(26)),
        Series::new("turning").every(minute(0), mins(1), [1.0; 60]).every(minute(60), mins(1), counts(90)),
    ])?;
    Ok(store)
}

#[test]
fn victoria_metrics_is_asked_only_for_new_steps() -> Result<()> {
    let watched = Watched::start(victoria()?)?;
    for query in [RATE, "max_over_time(queue_depth[10m])", "sum(increase(jobs_total[10m])) / sum(queue_depth)"] {
        watched.check_only_new_steps_are_asked(query, Time::ORIGIN)?;
    }
    assert!(watched.pair.transom.admin.metric("transom_steps_total", r#"origin="reused""#)? > 0.0);
    Ok(())
}

#[test]
fn what_victoria_metrics_cannot_split_is_forwarded() -> Result<()> {
    let pair = Pair::start(victoria()?, &config())?;
    let range = |query| Ask::range(query, minute(30), minute(120), mins(1));
    for ask in [
        Ask::instant(RATE, END),
        Ask::range(RATE, minute(30) + secs(7), minute(60) + secs(7), mins(1)),
        range("sum(queue_depth @ end())"),
        range("running_sum(sum(queue_depth))"),
        range("topk_max(2, queue_depth)"),
        range("sum(rate(jobs_total))"),
    ] {
        pair.check_cold_and_warm(&ask, Route::Upstream)?;
    }
    Ok(())
}

#[test]
fn the_last_five_minutes_of_victoria_metrics_are_asked_again() -> Result<()> {
    // The store hides its own newest half minute.
    let end = Time::now().floor(secs(10)) - mins(1);
    let history = Series::new("m").every(end - mins(40), secs(10), [1.0; 240]);
    let pair = pair_with(Store::options(Kind::VictoriaMetrics), &[history])?;
    let ask = Ask::range("max_over_time(m[1m])", end - mins(30), end, secs(10));
    pair.check_cold_and_warm(&ask, Route::Steps)?;
    pair.store.write(&[Series::new("m").at(end - mins(2) - secs(1), 9.0)])?;
    sleep(STALENESS);
    assert!(pair.check(&ask, Route::Steps)?.answer()?.rows[0].points.iter().any(|point| point.text == "9"));
    Ok(())
}

#[test]
fn steps_suit_every_method_and_encoding() -> Result<()> {
    let ask = Ask::range(RATE, minute(30), minute(120), mins(1)).wait();
    check_every_encoding(&Pair::start(victoria()?, &config())?, &ask, Route::Steps)
}

#[test]
fn native_histograms_are_kept_as_steps_on_any_grid() -> Result<()> {
    for kind in VERSIONS {
        let watched = Watched::start(histogram_store(kind)?)?;
        for origin in [Time::ORIGIN, Time::ORIGIN + millis(7_321)] {
            for query in [NATIVE, "native", "turning"] {
                watched.check_only_new_steps_are_asked(query, origin)?;
            }
        }
    }
    Ok(())
}

#[test]
fn steps_are_kept_apart_by_tenant_and_by_parameters() -> Result<()> {
    let watched = Watched::start(histogram_store(Kind::Prometheus3)?)?;
    let ask = Ask::range("histogram_count(native)", minute(30), minute(120), mins(1)).wait();
    for ask in [&ask, &ask.tenant("other"), &ask.param("lookback_delta", "20m")] {
        assert_eq!(watched.steps_asked(ask)?, 91, "{ask}");
    }
    watched.pair.check(&ask.param("step", 90), Route::Steps)?;
    assert_eq!(watched.pair.agree(&ask.param("limit", 1))?.answer()?.rows.len(), 1);
    Ok(())
}

#[test]
fn what_prometheus_cannot_split_is_forwarded() -> Result<()> {
    let pair = Pair::start(histogram_store(Kind::Prometheus3)?, &config())?;
    let range = |query| Ask::range(query, minute(30), minute(120), mins(1));
    for ask in [Ask::instant(NATIVE, END), range("native @ end()"), range("histogram_count(native @ start())")] {
        pair.check_cold_and_warm(&ask, Route::Upstream)?;
    }
    let warned = pair.check_cold_and_warm(&range("rate(turning[10m])"), Route::Upstream)?;
    assert!(!warned.answer()?.warnings.is_empty());
    Ok(())
}

#[test]
fn a_deletion_reaches_stored_steps_within_recheck() -> Result<()> {
    let pair = Pair::start(histogram_store(Kind::Prometheus3)?, &config().prometheus("recheck = '1s'"))?;
    let ask = Ask::range(NATIVE, minute(30), minute(120), mins(1));
    assert_eq!(pair.check_cold_and_warm(&ask, Route::Steps)?.answer()?.rows.len(), 2);
    pair.store.delete(r#"native{pod="early"}"#)?;
    assert_eq!(eventually(secs(30), || pair.check(&ask, Route::Steps))?.answer()?.rows.len(), 1);
    Ok(())
}

#[test]
fn a_store_without_remote_read_still_gains() -> Result<()> {
    let store = fleet_store(prometheus())?;
    let client = store.client.clone();
    let closed = Mock::start(move |request| match request.uri().path() {
        REMOTE_READ => response(StatusCode::NOT_FOUND, ""),
        _ => client.relay(request),
    })?;
    let pair = Pair::through(&closed, store, &config())?;
    for end in [120, 130] {
        pair.check_cold_and_warm(&Ask::range(RATE, minute(end - 90), minute(end), mins(1)), Route::Steps)?;
    }
    Ok(())
}

#[test]
fn steps_of_a_store_that_reads_from_another_are_asked_again_within_recheck() -> Result<()> {
    let behind = fleet_store(prometheus())?;
    let reading = format!("remote_read: [{{url: '{}{REMOTE_READ}', read_recent: true}}]", behind.url());
    let front = prometheus().config(&reading).start()?;
    front.write(&[Series::new("own").at(END, 1.0)])?;
    let pair = Pair::start(front, &config().prometheus("recheck = '1s'"))?;
    let ask = Ask::range("count(queue_depth)", minute(30), minute(120), mins(1));
    pair.check_cold_and_warm(&ask, Route::Steps)?;
    behind.delete(r#"queue_depth{zone="east"}"#)?;
    sleep(STALENESS);
    pair.check(&ask, Route::Steps).map(drop)
}
