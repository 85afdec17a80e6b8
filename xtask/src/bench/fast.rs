//! Ten samples a second of skewed series, and windows of 1 to 20 minutes: the workload of sketch accelerators.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use transom_harness::{Ask, Config, Reply, Transom, millis, mins};

use super::cases::Case;
use super::grant::GRANT;
use super::rig::{Rig, Trial, same, verdict};
use super::shape::Shape;
use super::table::{Summary, geometric_mean, pane_mebibytes};
use super::{Options, grant};
use crate::site::in_millis;

const LONGEST: u64 = 20;
const MINUTES: [u64; 3] = [1, 5, LONGEST];
const TOP: &str = "topk by (zone) (3, ";
const QUERIES: [&str; 5] = [
    "sum by (service) (sum_over_time(queue_depth[$w]))",
    "avg by (service) (quantile_over_time(0.9, queue_depth[$w]))",
    "topk by (zone) (3, sum_over_time(queue_depth[$w]))",
    "topk by (zone) (3, increase(jobs_total[$w]))",
    "topk by (zone) (3, rate(jobs_total[$w]))",
];

pub const SHAPE: Shape = Shape {
    name: "fast",
    pods: 10_000,
    interval: millis(100),
    history: mins(LONGEST),
    adapt: |fleet| fleet.without_histograms(),
    // Two cores cannot both ingest this and be timed.
    is_live: false,
    cases: || QUERIES.iter().flat_map(|query| windows(query, LONGEST)).collect(),
};

fn windows(query: &str, longest: u64) -> impl Iterator<Item = Case> {
    let minutes = BTreeSet::from(MINUTES.map(|minutes| minutes.min(longest)));
    minutes.into_iter().map(|minutes| Case::instant(&query.replace("$w", &format!("{minutes}m"))))
}

/// Returns how many answers were wrong.
pub fn run(options: &Options, config: &Config) -> Result<usize> {
    let longest = options.minutes.unwrap_or(LONGEST).min(LONGEST);
    let groups = QUERIES.map(|query| Case::matching(windows(query, longest), options));
    let mut shape = Shape { history: mins(longest), ..SHAPE };
    // Leaving out the counters halves the loading.
    if !groups.iter().flatten().any(|case| case.title().contains("jobs_total")) {
        shape.adapt = |fleet| fleet.gauges_only();
    }
    let (rig, mut rows) = (shape.rig(options)?, Vec::new());
    let columns = "Route | Answer | Panes, MiB | Time | Over Prometheus | Over VictoriaMetrics";
    println!("\n### Fast: ten samples a second, exact and then with a 1% grant\n");
    println!("| Query | Prometheus | VictoriaMetrics | {columns} | {columns} |");
    println!("| --- | ---: | ---: |{}", " --- | --- | ---: | ---: | ---: | ---: |".repeat(2));
    for cases in groups.iter().filter(|cases| !cases.is_empty()) {
        let transoms = [config.start(rig.prometheus.url())?, config.start(rig.prometheus.url())?];
        for case in cases {
            let summaries = measure(&rig, &transoms, case, options.rounds)?;
            print!("| {} | {} |", case.title(), summaries[0].stores.map(in_millis).join(" | "));
            for (summary @ Summary { routes, verdicts, .. }, transom) in summaries.iter().zip(&transoms) {
                let (memory, time, [store, peer]) =
                    (pane_mebibytes(transom)?, in_millis(summary.transom), summary.speedups());
                print!(" {routes} | {verdicts} | {memory:.0} | {time} | {store:.1} | {peer:.1} |");
            }
            println!();
            rows.push(summaries);
        }
    }
    let means = |side: usize| {
        let [store, peer] = [0, 1].map(|store| geometric_mean(rows.iter().map(|row| row[side].speedups()[store])));
        format!("| | | | {store:.1} | {peer:.1} |")
    };
    println!("| Geometric mean | | | {} {}", means(0), means(1));
    Ok(rows.iter().flatten().map(|summary| summary.wrong).sum())
}

/// Times the first Transom without the grant and the second with it, against the same replies of the stores.
fn measure(rig: &Rig, [exact, granted]: &[Transom; 2], case: &Case, rounds: usize) -> Result<[Summary; 2]> {
    let with_grant = |ask: &Ask| ask.header("X-Transom-Accuracy", GRANT);
    let ask = case.at(rig.now()?);
    rig.warm(exact, &ask)?;
    granted.client.ask(&with_grant(&ask).wait())?.ok()?;
    let mut trials = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        rig.pause()?;
        let ask = case.at(rig.now()?);
        let plain = exact.client.ask(&ask)?;
        // Otherwise the second would find the processor's caches warm.
        rig.pause()?;
        let estimate = granted.client.ask(&with_grant(&ask))?;
        let trial = rig.against_stores(&ask, plain)?;
        let verdict = verdict(&ask, within_grant(rig, &ask, &trial.prometheus, &estimate));
        trials[1].push(Trial { transom: estimate, verdict, ..trial.clone() });
        trials[0].push(trial);
    }
    Ok(trials.map(|trials| Summary::of(&trials)))
}

fn within_grant(rig: &Rig, ask: &Ask, truth: &Reply, estimate: &Reply) -> Result<String> {
    if estimate.accuracy().is_none_or(|accuracy| accuracy == "exact") {
        return same(&rig.prometheus.client, ask, truth, estimate);
    }
    let Some(rest) = ask.query.strip_prefix(TOP) else { return grant::relatively(truth, estimate) };
    let mut operand = ask.clone();
    rest.strip_suffix(')').context("a top-k ends in a parenthesis")?.clone_into(&mut operand.query);
    grant::by_share(truth, &rig.prometheus.client.ask(&operand)?.ok()?, "zone", estimate)
}
