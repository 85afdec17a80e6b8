//! PostgreSQL: aggregates over a table that keeps growing, and `pgbench -S` beside pgbouncer.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use transom_harness::Config;
use transom_harness::postgres::{Address, Bouncer, Postgres};

use super::Options;
use super::table::{median, print_peak_memory};
use crate::interrupt;
use crate::postgres::{QUERIES, Site, Trial};
use crate::site::in_millis;

const HEADING: &str =
    "| Query | Route | Answer | Transom | PostgreSQL | Speed-up |\n| --- | --- | --- | ---: | ---: | ---: |";
const STORED_WITHIN: Duration = Duration::from_secs(6);
const CLIENTS: [&str; 2] = ["1", "8"];
const PGBENCH_SECONDS: &str = "3";

/// Returns how many answers were wrong.
pub fn aggregates(options: &Options, config: &Config) -> Result<usize> {
    let (mut site, mut wrong) = (Site::start(config, options.postgres_rows, options.hours, options.seed)?, 0);
    println!("\n### PostgreSQL, {} rows over {} h\n", options.postgres_rows, options.hours);
    let queries = Vec::from_iter(QUERIES.into_iter().filter(|query| query.contains(&options.matching)));
    let mut print = |query: &str, trials: &[Trial]| {
        let mut routes = Vec::from_iter(trials.iter().map(|trial| &*trial.route));
        routes.dedup();
        let error = trials.iter().find_map(|trial| trial.verdict.as_ref().err());
        wrong += usize::from(error.inspect(|error| eprintln!("Wrong answer: {error:#}")).is_some());
        let ours = median(trials.iter().map(|trial| trial.accelerated.elapsed));
        let theirs = median(trials.iter().map(|trial| trial.direct.elapsed));
        let (routes, verdict) = (routes.join(", "), if error.is_none() { "same" } else { "**wrong**" });
        let speedup = theirs.div_duration_f64(ours);
        println!("| `{query}` | {routes} | {verdict} | {} | {} | {speedup:.2} |", in_millis(ours), in_millis(theirs));
    };
    println!("{HEADING}");
    for query in &queries {
        site.build(query)?;
        print(query, &(0..options.rounds).map(|_| site.refresh(query)).collect::<Result<Vec<_>>>()?);
    }
    print_peak_memory(&site.transom);
    println!("\nThe first ask after `kill -9`, each with a restart of its own:\n\n{HEADING}");
    for query in &queries {
        site.refresh(query)?;
        std::thread::sleep(STORED_WITHIN);
        site.restart()?;
        print(query, &[site.refresh(query)?]);
    }
    Ok(wrong)
}

/// The time between two transactions.
fn pgbench(address: Address, protocol: &str, clients: &str) -> Result<Duration> {
    interrupt::check()?;
    let arguments = ["--select-only", "--no-vacuum", "--time", PGBENCH_SECONDS, "-M", protocol, "--client", clients];
    let printed = address.run("pgbench", &arguments, &[])?;
    let rate = printed.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse::<f64>().ok());
    let rate = rate.with_context(|| printed.clone())?;
    ensure!(rate > 0.0, printed);
    Ok(Duration::from_secs_f64(1.0 / rate))
}

pub fn forwarding(options: &Options, config: &Config) -> Result<()> {
    let store = Postgres::options().start()?;
    let (transom, bouncer) = (config.start(&store.url())?, Bouncer::start(&store)?);
    store.address.run("pgbench", &["--initialize", "--quiet", "--scale=5"], &[])?;
    println!("\n### `pgbench -S`, in transactions a second\n");
    println!("| Protocol | Clients | Direct | pgbouncer | Transom |\n| --- | ---: | ---: | ---: | ---: |");
    for (protocol, clients) in ["simple", "prepared"].into_iter().flat_map(|protocol| CLIENTS.map(|it| (protocol, it)))
    {
        // The three take turns, so that a slow spell of the machine falls on all.
        let mut times = [store.address, bouncer.address, Address::of(&transom)?].map(|address| (address, Vec::new()));
        for _ in 0..options.rounds {
            for (address, times) in &mut times {
                times.push(pgbench(*address, protocol, clients)?);
            }
        }
        let rates = times.map(|(_, times)| format!("{:.0}", 1.0 / median(times).as_secs_f64()));
        println!("| {protocol} | {clients} | {} |", rates.join(" | "));
    }
    Ok(())
}
