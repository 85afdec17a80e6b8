//! Estimates keep their stated bound, are made only under a grant, and are always labelled.

mod certified;
mod grants;
mod heaps;
mod statistics;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use transom_harness::{Ask, Config, Labels, Pair, Reply, Route, Time};

type Values = BTreeMap<(Time, Labels), f64>;

fn values(reply: &Reply) -> Result<Values> {
    let rows = reply.answer()?.rows;
    let points = rows.iter().flat_map(|row| row.points.iter().map(move |point| (row, point)));
    points.map(|(row, point)| Ok(((point.time, row.labels.clone()), point.float().context("no float")?))).collect()
}

/// The store's answer to another query at the same times.
fn truth(pair: &Pair, ask: &Ask, query: &str) -> Result<Values> {
    let mut ask = ask.clone();
    ask.query = query.into();
    values(&pair.store.client.ask(&ask)?.ok()?)
}

fn pinning(config: Config, family: &str, queries: &[impl AsRef<str>]) -> Config {
    let table = |query: &str| format!("[[query]]\npromql = '{query}'\nfamily = '{family}'");
    queries.iter().fold(config, |config, query| config.table(&table(query.as_ref())))
}

/// Asks under `grant`, and fails unless `family` answers and says so. Returns the values and the stated epsilon.
fn estimate(pair: &Pair, ask: &Ask, grant: &str, family: &str) -> Result<(Values, f64)> {
    let reply = pair.transom.client.ask(&ask.wait().header("X-Transom-Accuracy", grant))?.by(Route::Panes)?;
    let label = reply.accuracy().context("no accuracy header")?;
    ensure!(label.starts_with(&format!("{family};")), "{ask} is labelled {label}");
    ensure!(reply.answer()?.infos.iter().any(|info| info.contains(family)), "{ask} has no note of its estimate");
    let epsilon = label.split("; ").find_map(|part| part.strip_prefix("epsilon=")).context("no epsilon")?;
    Ok((values(&reply)?, epsilon.parse()?))
}

/// Fails unless the answer under `grant` is the store's own, from panes, and labelled so.
fn check_exact(pair: &Pair, ask: &Ask, grant: &str) -> Result<()> {
    let reply = pair.check(&ask.wait().header("X-Transom-Accuracy", grant), Route::Panes)?;
    ensure!(reply.accuracy() == Some("exact"), "{ask} is labelled {:?}", reply.accuracy());
    ensure!(!reply.answer()?.rows.is_empty(), "{ask} has no rows");
    Ok(())
}

fn check_relative(estimates: &Values, truth: &Values, epsilon: f64) -> Result<()> {
    ensure!(!truth.is_empty() && estimates.keys().eq(truth.keys()), "{} values for {}", estimates.len(), truth.len());
    for ((key, &estimate), &exact) in estimates.iter().zip(truth.values()) {
        let is_same = estimate == exact || estimate.is_nan() && exact.is_nan();
        ensure!(is_same || (estimate - exact).abs() <= epsilon * exact.abs(), "{key:?}: {estimate} for {exact}");
    }
    Ok(())
}
