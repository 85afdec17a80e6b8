//! ClickHouse: aggregates over a table that keeps growing.

use anyhow::Result;
use transom_harness::Config;

use super::Options;
use super::table::{distinct, median, print_peak_memory};
use crate::clickhouse::{QUERIES, Site};
use crate::site::in_millis;

/// Returns how many answers were wrong.
pub fn run(options: &Options, config: &Config) -> Result<usize> {
    let (mut site, mut wrong) = (Site::start(config, options.clickhouse_rows, options.hours)?, 0);
    println!("\n### ClickHouse, {} rows over {} h\n", options.clickhouse_rows, options.hours);
    println!("| Query | Route | Answer | Transom | ClickHouse | Speed-up |\n| --- | --- | --- | ---: | ---: | ---: |");
    for case in QUERIES.into_iter().filter(|(query, _)| query.contains(&options.matching)) {
        site.build(case.0)?;
        let trials = (0..options.rounds).map(|_| site.refresh(case)).collect::<Result<Vec<_>>>()?;
        let failures: Vec<_> = trials.iter().filter_map(|trial| trial.verdict.as_ref().err()).collect();
        failures.iter().for_each(|error| eprintln!("Wrong answer: {error:#}"));
        wrong += failures.len();
        let labels =
            |name| distinct(trials.iter().filter_map(|trial| trial.accelerated.header(name)?.split(';').next()));
        let answer = if failures.is_empty() { labels("x-transom-accuracy") } else { "**wrong**".into() };
        let ours = median(trials.iter().map(|trial| trial.accelerated.elapsed));
        let theirs = median(trials.iter().map(|trial| trial.direct.elapsed));
        print!("| `{}` | {} | {answer} |", case.0, labels("x-transom-route"));
        println!(" {} | {} | {:.2} |", in_millis(ours), in_millis(theirs), theirs.div_duration_f64(ours));
    }
    print_peak_memory(&site.transom);
    Ok(wrong)
}
