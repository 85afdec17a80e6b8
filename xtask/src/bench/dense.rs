//! The scene in which summaries matter most: a quantile over an hour of samples taken every second.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use transom_harness::{Config, Fleet, Reply, Time, mins, secs};

use super::Options;
use super::cases::Case;
use super::rig::Rig;
use super::table::{Table, print_peak_memory};

const EPSILON: f64 = 0.01;
const DELTA: f64 = 0.01;

/// Returns how many answers were wrong.
pub fn run(options: &Options, config: &Config) -> Result<usize> {
    let rig = Rig::start(Fleet::new(options.seed, options.series, secs(1), Time::now() - mins(61)).gauges_only())?;
    let case = Case::instant("quantile_over_time(0.99, queue_depth[1h])");
    let grant = format!("[[accuracy]]\nmetric = \"queue_depth\"\nepsilon = {EPSILON}\ndelta = {DELTA}");
    let mut wrong = 0;
    // One at a time, since each follows the store in the background.
    for (title, config, is_granted) in
        [("exact", config.clone(), false), ("with a 1% grant", config.clone().table(&grant), true)]
    {
        let (transom, mut trials) = (config.start(rig.prometheus.url())?, Vec::new());
        rig.warm(&transom, &case.at(rig.live.settled()?))?;
        for _ in 0..options.rounds {
            rig.pause()?;
            let ask = case.at(rig.live.settled()?);
            let reply = transom.client.ask(&ask)?;
            trials.push(match is_granted {
                true => rig.judged_by(&ask, reply, within_grant)?,
                false => rig.against_stores(&ask, reply)?,
            });
        }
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
