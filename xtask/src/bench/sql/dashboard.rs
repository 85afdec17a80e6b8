//! A dashboard over a table that keeps growing: its refreshes, and its first asks after `kill -9`.

use std::time::Duration;

use anyhow::Result;
use transom_harness::Config;

use super::Outcome;
use crate::bench::Options;
use crate::bench::table::print_peak_memory;
use crate::site::in_millis;
use crate::sql::{DASHBOARD, Product, Requests, Site, Trial};

const STORED_WITHIN: Duration = Duration::from_secs(6);

/// Returns how many answers were wrong.
pub fn run(product: Product, options: &Options, config: &Config) -> Result<usize> {
    let table = Requests::usual(product, product.either(options.clickhouse_rows, options.postgres_rows));
    let (mut site, mut wrong) = (Site::start(config, table, options.hours, options.seed)?, 0);
    let queries = Vec::from_iter(DASHBOARD.into_iter().filter(|query| query.contains(&options.matching)));
    let heading =
        "| Query | Route | Answer | Transom | The store | Speed-up |\n| --- | --- | --- | ---: | ---: | ---: |";
    let mut print = |query: &str, trials: &[Trial]| {
        let outcome @ Outcome { routes, answer, transom, store, .. } = &Outcome::of(trials);
        let (transom, store) = (in_millis(*transom), in_millis(*store));
        println!("| `{query}` | {routes} | {answer} | {transom} | {store} | {:.2} |", outcome.speedup());
        wrong += outcome.wrong;
    };
    println!("\n### {table}, over {} h\n\n{heading}", options.hours);
    for query in &queries {
        site.build(query)?;
        print(query, &(0..options.rounds).map(|_| site.refresh(query)).collect::<Result<Vec<_>>>()?);
    }
    print_peak_memory(&site.transom);
    println!("\nThe first ask after `kill -9`, each with a restart of its own (goal: 10 times):\n\n{heading}");
    for query in &queries {
        site.refresh(query)?;
        std::thread::sleep(STORED_WITHIN);
        site.restart()?;
        print(query, &[site.refresh(query)?]);
    }
    Ok(wrong)
}
