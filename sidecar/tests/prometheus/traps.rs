//! Faults that users of other accelerators have hit, each with one small input, cold and warm.

use std::thread::{self, sleep};

use anyhow::Result;
use http::Response;
use transom_harness::{
    Answer, Ask, Mock, Pair, Route, STALENESS, Series, Store, Time, Value, eventually, hours, millis, mins, secs,
};

use crate::setup::{
    END, VERSIONS, busiest, check_every_encoding, config, fleet_pair, fleet_store, minute, pair_with, parameter,
    prometheus,
};

/// Checks the asks in order on both versions, and returns the answers of Prometheus 3.
fn check<const N: usize>(series: &[Series], asks: [Ask; N]) -> Result<[Answer; N]> {
    let mut answers = std::array::from_fn(|_| Answer::default());
    for kind in VERSIONS.into_iter().rev() {
        let pair = pair_with(Store::options(kind), series)?;
        for (ask, answer) in asks.iter().zip(&mut answers) {
            *answer = pair.check_cold_and_warm(ask, Route::Panes)?.answer()?;
        }
    }
    Ok(answers)
}

/// The same value every 15 seconds, from the origin to [`END`].
fn steady(name: &str, value: f64) -> Series {
    Series::new(name).every(minute(0), secs(15), [value; 601])
}

fn at_end(query: &str) -> Ask {
    Ask::instant(query, END)
}

fn column<'a>(answer: &'a Answer, label: &str) -> Vec<&'a str> {
    answer.rows.iter().map(|row| row.labels[label].as_str()).collect()
}

#[test]
fn a_sample_on_a_bound_of_the_window() -> Result<()> {
    let series = Series::new("m").every(minute(0), hours(1), [1.0, 2.0, 4.0, 8.0]);
    let [answer] = check(&[series], [Ask::instant("sum_over_time(m[2h])", minute(120))])?;
    assert_eq!(answer.single()?, 6.0);
    Ok(())
}

#[test]
fn times_off_the_grid() -> Result<()> {
    let time = Time(1_700_000_000_946);
    let series = Series::new("m").every(time - secs(300), secs(1), (0..400).map(f64::from));
    let [seconds, date, _] = check(
        &[series],
        [
            Ask::instant("m", time),
            Ask::now("m").param("time", "2023-11-14T23:13:20.946+01:00"),
            Ask::range("sum_over_time(m[10s])", time - secs(200), time, secs(60)).param("step", "1m"),
        ],
    )?;
    assert_eq!([seconds.single()?, date.single()?], [300.0; 2]);
    Ok(())
}

#[test]
fn a_matcher_after_the_same_query_without() -> Result<()> {
    let series = [steady(r#"m{job="a"}"#, 1.0), steady(r#"m{job="b"}"#, 2.0)];
    let [all, one] = check(&series, [at_end("sum(m)"), at_end(r#"sum(m{job="a"})"#)])?;
    assert_eq!([all.single()?, one.single()?], [3.0, 1.0]);
    Ok(())
}

#[test]
fn top_k_by_group() -> Result<()> {
    let series =
        Vec::from_iter((0..6).map(|pod| steady(&format!(r#"m{{region="r{}",pod="{pod}"}}"#, pod % 2), pod.into())));
    let [answer] = check(&series, [at_end("topk by (region) (2, sum_over_time(m[5m]))")])?;
    assert_eq!(answer.rows.len(), 4);
    assert!(answer.rows.iter().all(|row| row.labels.keys().eq(["pod", "region"])));
    Ok(())
}

#[test]
fn counter_resets_inside_a_pane_on_its_bound_and_after_a_gap() -> Result<()> {
    let counter = |name: &str, before: u32, restart: Time| {
        let series = Series::new(&format!(r#"c_total{{reset="{name}"}}"#));
        series.every(minute(0), secs(15), (0..before).map(f64::from)).every(restart, secs(15), (1..100).map(f64::from))
    };
    let series =
        [counter("inside", 440, minute(110)), counter("bound", 480, minute(120)), counter("gap", 300, minute(125))];
    let [answer, _] =
        check(&series, [at_end("increase(c_total[140m])"), Ask::range("rate(c_total[1h])", minute(0), END, mins(1))])?;
    assert!(answer.rows.iter().all(|row| row.value() > Some(300.0)));
    Ok(())
}

#[test]
fn one_sample_in_ten_steps() -> Result<()> {
    let series = Series::new("m").every(minute(5) + secs(1), mins(10), [1.0; 14]);
    let [answer] = check(&[series], [Ask::range("count_over_time(m[1m])", minute(0), END, mins(1))])?;
    assert_eq!(answer.rows[0].points.len(), 14);
    Ok(())
}

#[test]
fn labels_that_join_to_the_same_text() -> Result<()> {
    let series = [steady(r#"m{a="x;y",b="z"}"#, 1.0), steady(r#"m{a="x",b="y;z"}"#, 2.0)];
    let answers =
        check(&series, [at_end("sum by (a, b) (m)"), at_end("topk(5, sum by (a, b) (sum_over_time(m[2h])))")])?;
    assert!(answers.iter().all(|answer| answer.rows.len() == 2));
    Ok(())
}

#[test]
fn special_values_in_a_ranking() -> Result<()> {
    let values = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -3.0];
    let mut series = Vec::from(values.map(|value| steady(&format!(r#"m{{is="{value}"}}"#), value)));
    series.push(Series::new(r#"m{is="stale"}"#).at(minute(148), 5.0).at(minute(149), Value::Stale));
    let [window, instant] = check(&series, [at_end("topk(6, sum_over_time(m[2h]))"), at_end("bottomk(6, m)")])?;
    assert_eq!(column(&window, "is"), ["inf", "stale", "0", "-3", "-inf", "NaN"]);
    assert_eq!(column(&instant, "is"), ["-inf", "-3", "0", "inf", "NaN"]);
    Ok(())
}

#[test]
fn the_same_query_under_other_parameters() -> Result<()> {
    let series = [steady(r#"m{pod="a"}"#, 1.0), Series::new(r#"m{pod="b"}"#).at(minute(141), 2.0)];
    for ask in [at_end("m"), Ask::range("m", minute(145), END, mins(1))] {
        let (near, far) = (ask.param("lookback_delta", "1m"), ask.param("lookback_delta", "10m"));
        let pair = pair_with(prometheus(), &series)?;
        let cut = if ask.is_range() { Route::Panes } else { Route::Upstream };
        for (ask, route, rows) in [
            (&near, Route::Panes, 1),
            (&far, Route::Panes, 2),
            (&far.param("limit", 1), cut, 1),
            (&far, Route::Panes, 2),
        ] {
            assert_eq!(pair.check_cold_and_warm(ask, route)?.answer()?.rows.len(), rows, "{ask}");
        }
    }
    Ok(())
}

#[test]
fn a_window_that_reaches_into_the_future() -> Result<()> {
    let now = Time::now();
    let pair = pair_with(prometheus(), &[Series::new("m").every(now - mins(30), mins(1), [1.0; 30])])?;
    let later = now + mins(20);
    let asks = [
        Ask::instant("sum_over_time(m[1h])", later),
        Ask::instant("sum_over_time(m[1h] offset -40m)", now - mins(20)),
        Ask::instant(format!("sum_over_time(m[1h] @ {later})"), now - mins(20)),
        Ask::range("sum_over_time(m[1h])", now - mins(20), later, mins(1)),
        Ask::range("sum_over_time(m[1h] offset -40m)", now - mins(40), now - mins(20), mins(1)),
    ];
    for ask in &asks {
        pair.check_cold_and_warm(ask, Route::Panes)?;
    }
    pair.store.write(&[Series::new("m").at(Time::now(), 100.0)])?;
    sleep(STALENESS);
    for ask in &asks {
        let answer = pair.check(ask, Route::Panes)?.answer()?;
        assert_eq!(answer.rows[0].points.last().and_then(|point| point.float()), Some(130.0), "{ask}");
    }
    Ok(())
}

#[test]
fn a_metric_that_turns_into_a_native_histogram() -> Result<()> {
    let series = [Series::new("m").every(minute(0), mins(1), [1.0; 130]).every(
        minute(130),
        mins(1),
        (1..=20).map(Value::Histogram),
    )];
    for kind in VERSIONS {
        let pair = pair_with(Store::options(kind).native_histograms(), &series)?;
        pair.check_cold_and_warm(&Ask::instant("count_over_time(m[30m])", minute(50)), Route::Panes)?;
        let ask = at_end("count_over_time(m[3h])");
        assert_eq!(pair.check_forwarded(&ask.wait(), "native-histogram")?.answer()?.single()?, 150.0);
        pair.check(&ask, Route::Upstream)?;
        pair.check_cold_and_warm(&Ask::range("m", minute(0), END, mins(1)), Route::Steps)?;
    }
    Ok(())
}

#[test]
fn a_sorted_result() -> Result<()> {
    let series = [("a", 2.0), ("b", 9.0), ("c", 1.0), ("d", 5.0)]
        .map(|(pod, value)| steady(&format!(r#"m{{pod="{pod}"}}"#), value));
    let [answer] = check(&series, [at_end("sort_desc(sum by (pod) (m))")])?;
    assert_eq!(column(&answer, "pod"), ["b", "d", "a", "c"]);
    Ok(())
}

#[test]
fn get_then_post_and_gzip_then_identity() -> Result<()> {
    let pair = fleet_pair()?;
    for ask in [busiest(), Ask::range("queue_depth", minute(0), END, mins(1))] {
        check_every_encoding(&pair, &ask.bypass(), Route::Upstream)?;
        check_every_encoding(&pair, &ask.wait(), Route::Panes)?;
        check_every_encoding(&pair, &ask, Route::Panes)?;
    }
    Ok(())
}

#[test]
fn one_sender_an_hour_behind() -> Result<()> {
    let (store, now) = (prometheus().out_of_order_window(hours(2)).start()?, Time::now());
    let start = now - hours(12);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut sender = |name: &str, count| Series::new(name).every(start, secs(15), (0..count).map(|_| rng.f64()));
    store.write(&[
        sender(r#"m{sender="prompt"}"#, 12 * 240),
        sender(r#"m{sender="behind"}"#, 11 * 240),
        sender("other", 12 * 240),
    ])?;
    // Cutting blocks looks like a backfill, after which all history is rightly read again.
    store.await_compaction()?;
    let pair = Pair::start(store, &config().prometheus("recheck = '1s'"))?;
    let ask = Ask::range("sum(sum_over_time(m[10m])) + sum(other)", start, now, mins(5));
    pair.check_cold_and_warm(&ask, Route::Panes)?;
    let whole = pair.store.bytes_read()?;

    const BATCHES: u32 = 3;
    for batch in 0..BATCHES {
        let late = Series::new(r#"m{sender="behind"}"#).every(now - hours(1) + mins(1) * batch, secs(15), [1000.0; 4]);
        pair.store.write(&[late])?;
        eventually(secs(30), || pair.check(&ask, Route::Panes))?;
    }
    let again = pair.store.bytes_read()? - whole;
    assert!(again < whole * u64::from(BATCHES) / 2, "{again} bytes were read again, of a history of {whole}");
    Ok(())
}

#[test]
fn a_hundred_thousand_distinct_queries() -> Result<()> {
    const MEMORY: u64 = 256 << 20;
    const CALLERS: usize = 4;
    let store = fleet_store(prometheus())?;
    let client = store.client.clone();
    // Answering the flood here spares the store, whose work is not what is tested.
    let gateway = Mock::start(move |request| {
        if !parameter(&request, "query").is_some_and(|query| query.contains("flood")) {
            return client.relay(request);
        }
        let empty = r#"{"status":"success","data":{"resultType":"vector","result":[]}}"#;
        Ok(Response::builder().header("content-type", "application/json").body(empty.into())?)
    })?;
    let pair = Pair::through(&gateway, store, &config().top(&format!("memory = '{}MiB'", MEMORY >> 20)))?;
    // Together the texts alone are larger than the budget.
    let padding = "x".repeat(2800);
    let flood = |caller| -> Result<()> {
        for index in (caller..100_000).step_by(CALLERS) {
            let query = format!(r#"sum(rate(flood_total{{id="{index}{padding}"}}[5m]))"#);
            pair.transom.client.ask(&Ask::instant(query, END - millis(index as u64)))?.ok()?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let callers: Vec<_> = (0..CALLERS).map(|caller| scope.spawn(move || flood(caller))).collect();
        callers.into_iter().try_for_each(|caller| caller.join().expect("a caller does not panic"))
    })?;
    let peak = pair.transom.process.peak_memory()?;
    assert!(peak < MEMORY, "the process took {} MiB", peak >> 20);
    pair.check_cold_and_warm(&busiest(), Route::Panes).map(drop)
}

#[test]
fn labels_that_clash_only_across_stored_and_new_steps() -> Result<()> {
    let rising = Series::new(r#"w{i="a"}"#).every(minute(0), mins(1), (0..150).map(f64::from));
    let pair = pair_with(prometheus(), &[rising, Series::new(r#"w{i="b"}"#).every(minute(0), mins(1), [60.5; 150])])?;
    let until = |end| Ask::range(r#"label_replace(topk(1, w), "i", "x", "i", ".*")"#, minute(0), minute(end), mins(1));
    pair.check_cold_and_warm(&until(60), Route::Panes)?;
    assert!(pair.check(&until(120).wait(), Route::Upstream)?.answer()?.error.is_some());
    Ok(())
}

#[test]
fn the_last_digit_of_a_sum_never_shows() -> Result<()> {
    let tenths = |id: u32| {
        Series::new(&format!(r#"g{{id="{id}"}}"#)).every(
            minute(0),
            mins(1),
            (0..150).map(|nth| f64::from((id * 7 + nth) % 11) / 10.0),
        )
    };
    for kind in VERSIONS {
        let pair = pair_with(Store::options(kind), &Vec::from_iter((0..33).map(tenths)))?;
        for query in [
            "changes(sum(g)[30m:1m])",
            "floor(sum(g) * 10)",
            r#"count_values("v", avg(g))"#,
            "avg(g) > bool 0.5",
            "round(avg(g))",
        ] {
            pair.agree(&Ask::range(query, minute(40), END, mins(1)).wait())?;
        }
        pair.check_cold_and_warm(&Ask::range("floor(avg(g) * 7) > 0", minute(40), END, mins(1)), Route::Panes)?;
    }
    Ok(())
}
