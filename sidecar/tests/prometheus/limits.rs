//! Bad and outsized requests get the store's own verdict, and the store's limits hold for panes too.

use anyhow::{Result, ensure};
use transom_harness::{Ask, Kind, Pair, Route, Series, Store, millis, mins, secs};

use crate::setup::{END, VERSIONS, busiest, config, fleet_pair, fleet_store, minute, pair_with, prometheus};

fn check_error(pair: &Pair, ask: &Ask) -> Result<()> {
    for ask in [&ask.wait(), ask] {
        ensure!(pair.check(ask, Route::Upstream)?.answer()?.error.is_some(), "the store accepts {ask}");
    }
    Ok(())
}

#[test]
fn the_store_words_the_error_of_a_query_that_does_not_parse() -> Result<()> {
    let pair = fleet_pair()?;
    for query in [
        "",
        "sum(",
        "queue_depth{zone=\"east}",
        "queue_depth[5m",
        "rate(queue_depth)",
        "rate(jobs_total[0s])",
        "rate(jobs_total[99999999999y])",
        "queue_depth @ 1e30",
        "queue_depth offset 1m offset 1m",
        "topk(queue_depth)",
        "queue_depth{zone=~\"a{9999}\"}",
        "queue_depth\0",
        "世界",
    ] {
        check_error(&pair, &Ask::instant(query, END))?;
    }
    pair.check_forwarded(&Ask::instant("sum(", END), "unparsed").map(drop)
}

#[test]
fn the_store_words_the_error_of_a_wrong_parameter() -> Result<()> {
    let pair = fleet_pair()?;
    let range = Ask::range("sum(queue_depth)", minute(0), END, mins(1));
    pair.check_cold_and_warm(&busiest(), Route::Panes)?;
    pair.check_cold_and_warm(&range, Route::Panes)?;
    for ask in [
        busiest().param("time", "noon"),
        busiest().param("timeout", "soon"),
        busiest().param("lookback_delta", "far"),
        busiest().param("limit", -1),
        range.param("step", 0),
        range.param("step", -60),
        range.param("step", "1e30"),
        range.param("start", ""),
        range.param("start", END + secs(1)),
        Ask::range("queue_depth[5m]", minute(0), END, mins(1)),
    ] {
        check_error(&pair, &ask)?;
    }
    Ok(())
}

#[test]
fn extreme_times_and_windows_get_the_stores_answer() -> Result<()> {
    let pair = fleet_pair()?;
    for time in ["0", "-1", "1e12", "9e15", "-9e15", "1e300", "NaN", "Inf"] {
        pair.agree(&busiest().param("time", time).wait())?;
    }
    for query in ["count(count_over_time(queue_depth[290y]))", "queue_depth offset 290y", "topk(1e18, queue_depth)"] {
        pair.agree(&Ask::instant(query, END).wait())?;
    }
    pair.check_cold_and_warm(&busiest(), Route::Panes).map(drop)
}

#[test]
fn a_huge_or_deep_query_is_forwarded_and_does_no_harm() -> Result<()> {
    let pair = fleet_pair()?;
    let nested = |open: &str, close: &str, depth| format!("{}no_series{}", open.repeat(depth), close.repeat(depth));
    for query in [
        nested("(", ")", 5000),
        nested("(", "", 100_000),
        nested("abs(", ")", 2000),
        nested("-", "", 5000),
        nested("", " + 1", 2000),
        nested("2 ^ ", "", 2000),
        format!(r#"queue_depth{{pod="{}"}}"#, "x".repeat(2 << 20)),
    ] {
        pair.check_forwarded(&Ask::instant(query, END).wait(), "too-large")?;
    }
    pair.check_cold_and_warm(
        &Ask::instant(format!("{}queue_depth{}", "abs(".repeat(20), ")".repeat(20)), END),
        Route::Panes,
    )
    .map(drop)
}

#[test]
fn a_range_has_at_most_eleven_thousand_steps() -> Result<()> {
    let pair = fleet_pair()?;
    let steps = |count: u32| Ask::range("sum(queue_depth)", minute(0), minute(0) + millis(500) * count, millis(500));
    pair.check_cold_and_warm(&steps(11_000), Route::Panes)?;
    check_error(&pair, &steps(11_001))
}

#[test]
fn the_stores_sample_limit_holds() -> Result<()> {
    for kind in VERSIONS {
        let pair = Pair::start(fleet_store(Store::options(kind).flag("--query.max-samples=5000"))?, &config())?;
        pair.check_cold_and_warm(&Ask::instant("sum(queue_depth)", END), Route::Panes)?;
        check_error(&pair, &Ask::range("queue_depth", minute(0), END, mins(1)))?;
        check_error(&pair, &Ask::instant("max(max_over_time(queue_depth[2h:15s]))", END))?;
    }
    Ok(())
}

#[test]
fn the_stores_lookback_and_subquery_step_apply() -> Result<()> {
    for kind in VERSIONS {
        let options =
            Store::options(kind).flag("--query.lookback-delta=20m").config("global: {evaluation_interval: 10s}");
        let pair = pair_with(options, &[Series::new("m").at(minute(0), 1.0)])?;
        for query in ["m", "count_over_time(m[10m:])"] {
            pair.check_cold_and_warm(&Ask::instant(query, minute(19)), Route::Panes)?;
        }
        assert!(pair.check(&Ask::instant("m", minute(21)).wait(), Route::Panes)?.answer()?.rows.is_empty());
    }
    Ok(())
}

#[test]
fn a_generous_timeout_changes_nothing_and_a_passed_one_fails() -> Result<()> {
    let pair = fleet_pair()?;
    // The error's type and text depend on where the store's deadline struck.
    let hurried = pair.transom.client.ask(&busiest().param("timeout", "0.000000001").wait())?.by(Route::Upstream)?;
    assert!(hurried.answer()?.error.is_some());
    pair.check_cold_and_warm(&busiest().param("timeout", "2m"), Route::Panes).map(drop)
}

#[test]
fn a_limit_cuts_as_the_store_does() -> Result<()> {
    let pair = fleet_pair()?;
    let unordered = Ask::instant("sum by (zone) (queue_depth)", END);
    for limit in [0, 4, 100] {
        pair.check_cold_and_warm(&unordered.param("limit", limit), Route::Panes)?;
    }
    let range = Ask::range(&unordered.query, minute(0), END, mins(5)).param("limit", 2);
    assert_eq!(pair.check_cold_and_warm(&range, Route::Panes)?.answer()?.rows.len(), 2);
    // Only the store knows which rows come first.
    assert_eq!(pair.check_cold_and_warm(&unordered.param("limit", 2), Route::Upstream)?.answer()?.rows.len(), 2);
    Ok(())
}

#[test]
fn prometheus_2_knows_no_limit() -> Result<()> {
    let pair = Pair::start(fleet_store(Store::options(Kind::Prometheus2))?, &config())?;
    let ask = Ask::instant("sum by (zone) (queue_depth)", END).param("limit", 2);
    assert_eq!(pair.check_cold_and_warm(&ask, Route::Panes)?.answer()?.rows.len(), 4);
    Ok(())
}

#[test]
fn experimental_functions_and_statistics_are_the_stores() -> Result<()> {
    let store = fleet_store(prometheus().flag("--enable-feature=promql-experimental-functions"))?;
    let pair = Pair::start(store, &config())?;
    for query in ["mad_over_time(queue_depth[10m])", r#"sort_by_label(queue_depth, "pod")"#, "limitk(2, queue_depth)"] {
        pair.check_cold_and_warm(&Ask::instant(query, END), Route::Upstream)?;
    }
    let reply = pair.check(&busiest().param("stats", "all").wait(), Route::Upstream)?;
    assert!(reply.text().contains("totalQueryableSamples"));
    Ok(())
}

#[test]
fn costly_regular_expressions_take_little_memory() -> Result<()> {
    let pair = fleet_pair()?;
    let query = |count| {
        format!("queue_depth{{{}}}", String::from_iter((0..count).map(|nth| format!(r#"a{nth}!~"\\w{{150}}","#))))
    };
    pair.check_cold_and_warm(&Ask::instant(query(200), END), Route::Panes)?;
    pair.check_forwarded(&Ask::instant(query(300), END).wait(), "too-large")?;
    for text in ["queue_depth offset NaN", "queue_depth[1e30]"] {
        pair.check_forwarded(&Ask::instant(text, END), "unparsed")?;
    }
    assert!(pair.transom.process.peak_memory()? < 128 << 20);
    assert!(!pair.transom.process.log().contains("panicked"));
    Ok(())
}
