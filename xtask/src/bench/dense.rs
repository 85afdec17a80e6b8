//! The scene in which summaries matter most: a quantile over an hour of samples taken every second.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use transom_harness::{Config, Fleet, Reply, Time, mins, secs};

use super::Options;
use super::cases::Case;
use super::rig::{Rig, Trial, verdict};
use super::table::{Table, print_peak_memory};

const EPSILON: f64 = 0.01;
const DELTA: f64 = 0.01;

/// Returns how many answers were wrong.
pub fn run(options: &Options, config: &Config) -> Result<usize> {
    let rig = Rig::start(Fleet::new(options.seed, options.series, secs(1), Time::now() - mins(61)).gauges_only())?;
    let case = Case::instant("quantile_over_time(0.99, queue_depth[1h])");
    let grant = format!("[[accuracy]]\nmetric = \"queue_depth\"\nepsilon = {EPSILON}\ndelta = {DELTA}");
    let exact = config.start(rig.prometheus.url())?;
    let granted = config.clone().table(&grant).start(rig.prometheus.url())?;
    for transom in [&exact, &granted] {
        rig.warm(transom, &case.at(rig.live.settled()?))?;
    }

    let (mut exact_trials, mut granted_trials) = (Vec::new(), Vec::new());
    for _ in 0..options.rounds {
        rig.pause()?;
        let ask = case.at(rig.live.settled()?);
        let estimate = granted.client.ask(&ask)?;
        let trial = rig.against_stores(&ask, exact.client.ask(&ask)?)?;
        let verdict = verdict(&ask, within_grant(&trial.prometheus, &estimate));
        granted_trials.push(Trial { transom: estimate, verdict, ..trial.clone() });
        exact_trials.push(trial);
    }

    let mut wrong = 0;
    for (title, trials, transom) in [("exact", exact_trials, exact), ("with a 1% grant", granted_trials, granted)] {
        let mut table = Table::start(&format!("Dense, {title}: a sample every second"));
        table.row(&case.title(), &trials);
        wrong += table.finish();
        print_peak_memory(&transom);
    }
    Ok(wrong)
}

/// Checks that at most a share `DELTA` of the values are off by more than `EPSILON` of the truth, and describes the
/// estimate.
fn within_grant(truth: &Reply, estimate: &Reply) -> Result<String> {
    let values = |reply: &Reply| -> Result<BTreeMap<_, _>> {
        reply.answer()?.rows.iter().map(|row| Ok((row.labels.clone(), row.value().context("no value")?))).collect()
    };
    let (expected, actual) = (values(truth)?, values(estimate)?);
    ensure!(expected.keys().eq(actual.keys()), "the series differ");
    let errors: Vec<f64> = expected.values().zip(actual.values()).map(|(a, b)| ((a - b) / a).abs()).collect();
    let beyond = errors.iter().filter(|error| error.is_nan() || **error > EPSILON).count();
    ensure!(beyond as f64 <= DELTA * errors.len() as f64, "{beyond} of {} values are beyond the grant", errors.len());
    let worst = errors.into_iter().fold(0.0, f64::max);
    Ok(format!("{}, off by at most {:.1}%", estimate.accuracy().context("no accuracy header")?, worst * 100.0))
}
