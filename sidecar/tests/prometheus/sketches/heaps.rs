//! Top-k from the two heap sketches, loaded as libraries, on Zipf 1.1 data.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;
use transom_harness::{Ask, Labels, Pair, Series, Store, Time, hours, millis, mins};

use super::{Values, check_exact, estimate, pinning, truth, values};
use crate::setup::{BINARY, config, minute, prometheus};

const K: usize = 3;
const SERIES: u32 = 4000;
const HOURS: u64 = 9;

/// The number of samples, their sum and their increase all follow Zipf's law, within each zone and over groups.
fn zipf_store() -> Result<Store> {
    let (store, mut rng, mut all) =
        (prometheus().out_of_order_window(hours(2 * HOURS)).start()?, fastrand::Rng::with_seed(1), Vec::new());
    for id in 0..SERIES {
        let count = (8000.0 / f64::from(id / 2 + 1).powf(1.1)) as u32 + 3;
        let (labels, interval) = (
            format!(r#"{{zone="z{}",group="g{}",id="{id}"}}"#, id % 2, id / 2),
            millis(HOURS * 3_600_000 / u64::from(count)),
        );
        let start = minute(0) + millis(rng.u64(..interval.as_millis() as u64));
        all.push(Series::new(&format!("load{labels}")).every(start, interval, (0..count).map(|_| 1.0 + rng.f64())));
        all.push(Series::new(&format!("load_total{labels}")).every(start, interval, (0..count).map(f64::from)));
    }
    store.write(&all)?;
    Ok(store)
}

/// A folder that holds only the library of this shipped family.
fn library_of(family: &str) -> Result<TempDir> {
    let built =
        Command::new(env!("CARGO")).args(["build", "--offline", "--package", &format!("transom-{family}")]).output()?;
    ensure!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let (folder, name) = (TempDir::new()?, format!("{DLL_PREFIX}transom_{}{DLL_SUFFIX}", family.replace('-', "_")));
    std::fs::copy(Path::new(BINARY).with_file_name(&name), folder.path().join(name))?;
    Ok(folder)
}

/// Each shape as its query and the inner query that it ranks.
fn shapes() -> Vec<(String, String)> {
    let windows = [
        "sum_over_time(load[7h])",
        r#"count_over_time(load{id!="7"}[7h] offset 11m)"#,
        "increase(load_total[7h])",
        "rate(load_total[7h])",
    ];
    let shapes = windows.into_iter().flat_map(|window| {
        let grouped = format!("sum by (group) ({window})");
        [
            (format!("topk by (zone) ({K}, {window})"), window.to_owned()),
            (format!("topk without (group, id) ({K}, {window})"), window.to_owned()),
            (format!("topk({K}, {grouped})"), grouped),
        ]
    });
    shapes.collect()
}

/// `is_within` takes an error, the stated epsilon, and the partition's exact weights.
fn check_family(family: &str, grant: &str, is_within: impl Fn(f64, f64, &[f64]) -> bool) -> Result<()> {
    // Multiplying by one hides the shape from heap panes, so the same heap is built at query time.
    let at_query_time = |(query, inner): &(String, String)| query.replace(inner, &format!("{inner} * 1"));
    let queries: Vec<_> = shapes().iter().flat_map(|shape| [shape.0.clone(), at_query_time(shape)]).collect();
    let folder = library_of(family)?;
    let config = pinning(config().top(&format!("plugin_dirs = [{:?}]", folder.path())), family, &queries);
    let (pair, end, mut largest_error) =
        (Pair::start(zipf_store()?, &config)?, minute(HOURS * 60) - millis(4321), 0.0f64);
    for shape @ (query, inner) in &shapes() {
        let asks = |query: &str| [Ask::instant(query, end), Ask::range(query, end - mins(90), end, mins(45))];
        for (ask, twin) in asks(query).iter().zip(&asks(&at_query_time(shape))) {
            let ((estimates, epsilon), exact) = (estimate(&pair, ask, grant, family)?, truth(&pair, ask, inner)?);
            let top = values(&pair.store.client.ask(ask)?)?;
            ensure!(estimates.keys().eq(top.keys()), "{ask}: {estimates:?} for {top:?}");
            for (key, estimate) in &estimates {
                let error = estimate - exact[key];
                ensure!(is_within(error, epsilon, &partition(&exact, key)), "{ask}: {key:?} is off by {error}");
                largest_error = largest_error.max(error.abs() / exact[key]);
            }
            let twin = estimate(&pair, twin, grant, family)?.0;
            let is_same = |(one, other): (&f64, &f64)| (one - other).abs() <= 1e-9 * one.abs();
            ensure!(
                twin.keys().eq(estimates.keys()) && twin.values().zip(estimates.values()).all(is_same),
                "{ask}: {twin:?} and {estimates:?}"
            );
            check_exact(&pair, ask, "exact")?;
        }
    }
    ensure!(largest_error > 1e-6, "no state grew into a sketch");
    Ok(())
}

fn partition(exact: &Values, (time, labels): &(Time, Labels)) -> Vec<f64> {
    let is_beside = |(at, other): &(Time, Labels)| at == time && other.get("zone") == labels.get("zone");
    exact.iter().filter(|(key, _)| is_beside(key)).map(|(_, &weight)| weight).collect()
}

#[test]
fn count_min_never_underestimates_and_keeps_its_share_of_the_total() -> Result<()> {
    check_family("count-min-heap", "epsilon=0.01, delta=0.001, non_negative", |error, epsilon, weights| {
        let total: f64 = weights.iter().sum();
        (-1e-12 * total..=epsilon * total).contains(&error)
    })
}

#[test]
fn count_sketch_keeps_its_share_of_the_euclidean_norm() -> Result<()> {
    check_family("count-sketch-heap", "epsilon=0.15, delta=0.01", |error, epsilon, weights| {
        error.abs() <= epsilon * weights.iter().map(|weight| weight * weight).sum::<f64>().sqrt()
    })
}

#[test]
fn weights_that_count_min_cannot_take_get_the_exact_answer() -> Result<()> {
    let store = prometheus().start()?;
    let series = |name: &str, value: f64| Series::new(name).every(minute(0), mins(1), [value; 300]);
    store.write(&[
        series(r#"signed{id="1"}"#, 5.0),
        series(r#"signed{id="2"}"#, -9.0),
        series(r#"odd{id="1"}"#, 5.0),
        series(r#"odd{id="2"}"#, f64::NAN),
        series(r#"plain{id="1"}"#, 5.0),
    ])?;
    let queries = ["signed", "odd", "plain"].map(|metric| format!("topk(2, sum_over_time({metric}[4h]))"));
    let pair = Pair::start(store, &pinning(config(), "count-min-heap", &queries))?;
    let [signed, odd, plain] = queries.map(|query| Ask::instant(query, minute(290)));
    let declared = "epsilon=0.01, delta=0.01, non_negative=true";
    check_exact(&pair, &signed, declared)?;
    check_exact(&pair, &odd, declared)?;
    check_exact(&pair, &plain, "epsilon=0.01, delta=0.01")?;
    estimate(&pair, &plain, declared, "count-min-heap").map(drop)
}
