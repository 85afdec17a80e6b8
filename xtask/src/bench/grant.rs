//! Judges an estimate by the grant that allowed it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use transom_harness::{Labels, Reply};

/// The value of `X-Transom-Accuracy` that states the two bounds below.
pub const GRANT: &str = "epsilon=0.01, delta=0.01";
const EPSILON: f64 = 0.01;
const DELTA: f64 = 0.01;

fn values(reply: &Reply) -> Result<BTreeMap<Labels, f64>> {
    reply.answer()?.rows.iter().map(|row| Ok((row.labels.clone(), row.value().context("no value")?))).collect()
}

/// Judges each value by its error relative to the truth, and describes the estimate.
pub fn relatively(truth: &Reply, estimate: &Reply) -> Result<String> {
    let (expected, actual) = (values(truth)?, values(estimate)?);
    ensure!(expected.keys().eq(actual.keys()), "the series differ");
    describe(estimate, expected.values().zip(actual.values()).map(|(a, b)| ((a - b) / a).abs()).collect())
}

/// Judges a top-k of `operand` within each value of `label`, where errors are shares of that partition's total.
pub fn by_share(truth: &Reply, operand: &Reply, label: &str, estimate: &Reply) -> Result<String> {
    let (operand, actual) = (values(operand)?, values(estimate)?);
    ensure!(values(truth)?.len() == actual.len(), "the count of series differs");
    let error = |(labels, value): (&Labels, &f64)| {
        let partition = operand.iter().filter(|(other, _)| other.get(label) == labels.get(label));
        let total: f64 = partition.clone().map(|(_, weight)| weight).sum();
        let left_out = partition.filter(|(other, _)| !actual.contains_key(*other)).map(|(_, weight)| *weight);
        let own = operand.get(labels).with_context(|| format!("unexpected series {labels:?}"))?;
        // To pass over a heavier series, the errors of the two must add up to their distance.
        let passed_over = (left_out.fold(0.0, f64::max) - own) / 2.0;
        Ok((value - own).abs().max(passed_over) / total)
    };
    describe(estimate, actual.iter().map(error).collect::<Result<_>>()?)
}

fn describe(estimate: &Reply, errors: Vec<f64>) -> Result<String> {
    let beyond = errors.iter().filter(|error| error.is_nan() || **error > EPSILON).count();
    ensure!(beyond as f64 <= DELTA * errors.len() as f64, "{beyond} of {} values are beyond the grant", errors.len());
    let family = estimate.accuracy().and_then(|header| header.split(';').next()).context("no accuracy header")?;
    Ok(format!("{family} within {:.1}%", errors.into_iter().fold(0.0, f64::max) * 100.0))
}
