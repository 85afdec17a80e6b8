//! What passing PostgreSQL's traffic through costs: `pgbench -S` beside pgbouncer.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use transom_harness::Config;
use transom_harness::postgres::{Address, Bouncer, Postgres};

use crate::bench::Options;
use crate::bench::table::median;
use crate::interrupt;

const CLIENTS: [&str; 2] = ["1", "8"];
const PGBENCH_SECONDS: &str = "3";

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

pub fn run(options: &Options, config: &Config) -> Result<()> {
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
