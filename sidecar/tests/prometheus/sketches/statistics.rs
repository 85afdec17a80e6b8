//! Quantiles, distinct counts, entropy and join sizes from sketches, and the operator plugins.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use http::StatusCode;
use transom_harness::{Ask, Pair, Route, Series, Store, Time, Value, hours, millis, mins, secs};

use super::{Values, check_exact, check_relative, estimate, pinning, truth, values};
use crate::setup::{END, busiest, config, fleet_store, minute, prometheus};

const PERCENT: &str = "epsilon=0.01, delta=0.01";
const SAMPLES: usize = 7200;

/// Two hours of a sample every second, so that a window holds many panes.
fn dense_series() -> Vec<Series> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut series = |name: &str, value: fn(f64) -> f64| {
        Series::new(name).every(minute(0), secs(1), Vec::from_iter((0..SAMPLES).map(|_| value(rng.f64()))))
    };
    vec![
        series(r#"m{kind="wide"}"#, |unit| (20.0 * unit).exp()),
        series(r#"m{kind="negative"}"#, |unit| -1.0 - 100.0 * unit),
        series(r#"m{kind="few"}"#, |unit| (unit * unit * 40.0).floor()),
        series(r#"m{kind="zero"}"#, |_| 0.0),
        series(r#"m{kind="odd"}"#, |unit| {
            if unit < 0.2 {
                f64::NAN
            } else if unit > 0.97 {
                f64::INFINITY
            } else {
                unit
            }
        }),
    ]
}

fn dense_pair(family: &str, queries: &[impl AsRef<str>]) -> Result<Pair> {
    let store: Store = prometheus().out_of_order_window(hours(3)).start()?;
    store.write(&dense_series())?;
    Pair::start(store, &pinning(config(), family, queries))
}

fn asks(query: &str) -> [Ask; 2] {
    let end = minute(119) + millis(12_345);
    [Ask::instant(query, end), Ask::range(query, minute(10), end, secs(170))]
}

#[test]
fn ddsketch_keeps_a_relative_bound_on_every_kind_of_value() -> Result<()> {
    let query = |rank: f64| format!("quantile_over_time({rank}, m[50m])");
    let pair = dense_pair("ddsketch", &[query(0.5)])?;
    for ask in [0.0, 0.1, 0.5, 0.99, 1.0].into_iter().flat_map(|rank| asks(&query(rank))) {
        let (estimates, epsilon) = estimate(&pair, &ask, PERCENT, "ddsketch")?;
        let exact = truth(&pair, &ask, &ask.query)?;
        assert!(epsilon <= 0.01 && estimates != exact);
        check_relative(&estimates, &exact, epsilon)?;
    }
    Ok(())
}

#[test]
fn kll_keeps_a_bound_on_rank() -> Result<()> {
    let query = |rank: f64| format!(r#"quantile_over_time({rank}, m{{kind!="odd"}}[100m])"#);
    let pair = dense_pair("kll", &[query(0.5)])?;
    for ask in asks(&query(0.5)) {
        let (estimates, epsilon) = estimate(&pair, &ask, "epsilon=0.05, delta=0.001, error=rank", "kll")?;
        let (least, most) = (truth(&pair, &ask, &query(0.5 - epsilon))?, truth(&pair, &ask, &query(0.5 + epsilon))?);
        assert!(estimates.keys().eq(least.keys()));
        assert!(estimates.iter().all(|(key, estimate)| (least[key]..=most[key]).contains(estimate)), "{ask}");
        check_exact(&pair, &ask, "epsilon=0.05, delta=0.001, error=relative")?;
    }
    Ok(())
}

#[test]
fn quantiles_across_series_come_from_a_sketch() -> Result<()> {
    let query = "quantile by (tier) (0.9, queue_depth)";
    let pair = Pair::start(fleet_store(prometheus())?, &pinning(config(), "ddsketch", &[query]))?;
    for ask in asks(query) {
        let (estimates, epsilon) = estimate(&pair, &ask, PERCENT, "ddsketch")?;
        check_relative(&estimates, &truth(&pair, &ask, query)?, epsilon)?;
    }
    Ok(())
}

#[test]
fn the_size_of_a_join_is_estimated_from_two_sketches() -> Result<()> {
    let query = "sum(count by (service) (queue_depth) * count by (service) (jobs_total))";
    let pair = Pair::start(fleet_store(prometheus())?, &pinning(config(), "count-min-heap", &[query]))?;
    let ask = Ask::instant(query, END);
    let (estimates, epsilon) = estimate(&pair, &ask, "epsilon=0.5, delta=0.1", "count-min-heap")?;
    let [size, rows] = [query, "count(queue_depth) * count(jobs_total)"].map(|query| truth(&pair, &ask, query));
    let [estimate, size, rows] = [estimates, size?, rows?].map(|values| values.into_values().sum::<f64>());
    assert!((size..=size + epsilon * rows).contains(&estimate), "{estimate} for {size}");
    Ok(())
}

/// `statistic` of how often each value occurs in the last 50 minutes, at the times and for the series of `like`.
fn expected(like: &Values, statistic: impl Fn(&[f64]) -> f64) -> Values {
    let all = dense_series();
    let at = |(time, labels): &(Time, transom_harness::Labels)| {
        let mut counts = BTreeMap::<u64, f64>::new();
        let samples =
            all.iter().filter(|series| series.labels["kind"] == labels["kind"]).flat_map(|series| &series.samples);
        for (_, value) in samples.filter(|(at, _)| *time - mins(50) < *at && at <= time) {
            let Value::Float(value) = value else { continue };
            *counts.entry(value.to_bits()).or_default() += 1.0;
        }
        statistic(&Vec::from_iter(counts.into_values()))
    };
    like.keys().map(|key| (key.clone(), at(key))).collect()
}

fn entropy(counts: &[f64]) -> f64 {
    let total: f64 = counts.iter().sum();
    counts.iter().map(|count| count / total * (total / count).log2()).sum()
}

#[test]
fn operator_plugins_answer_exactly_without_being_asked_to_wait() -> Result<()> {
    let pair = dense_pair("key-set", &[] as &[&str])?;
    let distinct: fn(&[f64]) -> f64 = |counts| counts.len() as f64;
    for (query, statistic) in [("distinct_over_time(m[50m])", distinct), ("entropy_over_time(m[50m])", entropy)] {
        for ask in asks(query) {
            let reply = pair.transom.client.ask(&ask)?.by(Route::Panes)?;
            assert_eq!(reply.accuracy(), Some("exact"));
            check_relative(
                &values(&reply)?,
                &expected(&truth(&pair, &ask, "count_over_time(m[50m])")?, statistic),
                1e-9,
            )?;
        }
    }
    Ok(())
}

#[test]
fn distinct_counts_slide_by_subtraction_or_come_from_hll() -> Result<()> {
    let query = "distinct_over_time(m[50m])";
    let (sets, sketches) = (dense_pair("key-set", &[query])?, dense_pair("hll", &[query])?);
    for ask in asks(query) {
        let exact = expected(&truth(&sets, &ask, "count_over_time(m[50m])")?, |counts| counts.len() as f64);
        let reply = sets.transom.client.ask(&ask.header("X-Transom-Accuracy", PERCENT))?.by(Route::Panes)?;
        assert_eq!(values(&reply)?, exact);
        let (estimates, epsilon) = estimate(&sketches, &ask, "epsilon=0.1, delta=0.001", "hll")?;
        ensure!(estimates != exact, "no state grew into a sketch");
        check_relative(&estimates, &exact, epsilon)?;
    }
    Ok(())
}

#[test]
fn entropy_comes_from_univmon() -> Result<()> {
    let query = "entropy_over_time(m[50m])";
    let (pair, [ask, _]) = (dense_pair("univmon", &[query])?, asks(query));
    let (estimates, epsilon) = estimate(&pair, &ask, "epsilon=0.3, delta=0.05", "univmon")?;
    let exact = expected(&truth(&pair, &ask, "count_over_time(m[50m])")?, entropy);
    assert!(estimates.keys().eq(exact.keys()));
    assert!(
        exact.iter().all(|(key, exact)| (estimates[key] - exact).abs() <= epsilon * exact.max(1.0)),
        "{estimates:?}"
    );
    Ok(())
}

#[test]
fn a_query_with_an_operator_plugin_fails_with_its_cause() -> Result<()> {
    let pair = Pair::start(fleet_store(prometheus())?, &config())?;
    for (query, status, cause) in [
        (
            "distinct_over_time(queue_depth[5m]) + histogram_count(native)",
            StatusCode::UNPROCESSABLE_ENTITY,
            "unsupported",
        ),
        (r#"distinct_over_time({zone="east"}[5m])"#, StatusCode::UNPROCESSABLE_ENTITY, "store-verdict"),
        (r#"distinct_over_time(queue_depth{pod=~"a{9999}"}[5m])"#, StatusCode::BAD_REQUEST, "unparsed"),
    ] {
        let reply = pair.transom.client.ask(&Ask::instant(query, END))?;
        assert_eq!(reply.status, status, "{query}: {}", reply.text());
        assert!(reply.text().contains("operator plugin") && reply.text().contains(cause), "{}", reply.text());
    }
    pair.check(&busiest().wait(), Route::Panes).map(drop)
}
