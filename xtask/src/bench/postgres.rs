//! PostgreSQL: aggregates over a table that keeps growing, and `pgbench -S` beside pgbouncer.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use transom_harness::postgres::{Address, Bouncer, Postgres, Session, same_replies};
use transom_harness::{Config, secs};

use super::Options;
use super::table::{median, print_peak_memory};
use crate::interrupt;
use crate::site::in_millis;

/// `$W` stands for a window that ends now.
const QUERIES: [&str; 5] = [
    "SELECT client, count(*) FROM requests WHERE $W GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10",
    "SELECT client, method, sum(bytes) FROM requests WHERE $W AND status < 500 GROUP BY 1, 2 ORDER BY 3 DESC LIMIT 10",
    "SELECT floor(extract(epoch from at)/120)*120, method, avg(took) FROM requests WHERE $W GROUP BY 1, 2 ORDER BY 1, 2",
    "SELECT date_trunc('hour', at), 100.0 * count(*) FILTER (WHERE status >= 500) / count(*) FROM requests WHERE $W GROUP BY 1 ORDER BY 1",
    "SELECT method, count(DISTINCT status), max(took) FROM requests WHERE $W GROUP BY 1 ORDER BY 1",
];
const CLIENTS: [&str; 2] = ["1", "8"];
const PGBENCH_SECONDS: &str = "3";

fn now() -> Result<f64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64())
}

/// Rows between two times, whose clients have Zipf-like weights.
fn insert(session: &mut Session, (from, until): (f64, f64), per_second: f64) -> Result<()> {
    let sql = format!(
        "INSERT INTO requests SELECT to_timestamp({from} + n / {per_second}), 'client-' || floor(pow(1e6::float8, random())),
            (ARRAY['GET', 'POST', 'PUT', 'DELETE'])[1 + floor(4 * random() ^ 3)], 200 + 100 * floor(4 * random() ^ 4),
            floor(5000 * random()), pow(1000, random())
        FROM generate_series(0, {} - 1) n",
        ((until - from) * per_second).floor()
    );
    session.run(&sql).map(drop)
}

/// Returns how many answers were wrong.
pub fn aggregates(options: &Options, config: &Config) -> Result<usize> {
    let store = Postgres::options().setting("shared_buffers=1GB").setting("work_mem=256MB").start()?;
    let transom = config.start(&store.url())?;
    let (mut direct, mut proxied) = (store.address.connect()?, Address::of(&transom)?.connect()?);
    let (span, mut written, mut wrong) = ((3600 * options.hours) as f64, now()?, 0);
    let per_second = options.postgres_rows as f64 / span;
    eprintln!("Loading {} rows into PostgreSQL", options.postgres_rows);
    direct
        .run("CREATE TABLE requests (at timestamptz, client text, method text, status int, bytes int, took float8)")?;
    direct.run(&format!("SELECT setseed(1.0 / (1 + {}))", options.seed))?;
    insert(&mut direct, (written - span, written), per_second)?;
    ["CREATE INDEX ON requests (at)", "VACUUM ANALYZE requests"]
        .iter()
        .try_for_each(|sql| direct.run(sql).map(drop))?;
    println!("\n### PostgreSQL, {} rows over {} h\n", options.postgres_rows, options.hours);
    println!("| Query | Route | Answer | Transom | PostgreSQL | Speed-up |\n| --- | --- | --- | ---: | ---: | ---: |");
    for query in QUERIES.into_iter().filter(|query| query.contains(&options.matching)) {
        let until =
            |end: f64| query.replace("$W", &format!("at BETWEEN to_timestamp({}) AND to_timestamp({end})", end - span));
        // The first ask tells Transom what the query costs the store.
        proxied.run(&until(written))?;
        proxied.run(&format!("SET transom.mode = wait; {}", until(written)))?;
        proxied.run("RESET transom.mode")?;
        let (mut times, mut routes, mut is_right) = ([Vec::new(), Vec::new()], Vec::new(), true);
        for _ in 0..options.rounds {
            interrupt::check()?;
            let since = std::mem::replace(&mut written, now()?);
            insert(&mut direct, (since, written), per_second)?;
            std::thread::sleep(secs(1));
            let (got, want) = (proxied.ask(&*until(written))?, direct.ask(&*until(written))?.ok()?);
            is_right &= same_replies(&want, &got).inspect_err(|error| eprintln!("Wrong answer: {error:#}")).is_ok();
            times.iter_mut().zip([got.elapsed, want.elapsed]).for_each(|(times, time)| times.push(time));
            routes.push(proxied.route()?);
        }
        routes.dedup();
        let ([ours, theirs], verdict) = (times.map(median), if is_right { "same" } else { "**wrong**" });
        let (routes, speedup) = (routes.join(", "), theirs.div_duration_f64(ours));
        println!("| `{query}` | {routes} | {verdict} | {} | {} | {speedup:.2} |", in_millis(ours), in_millis(theirs));
        wrong += usize::from(!is_right);
    }
    print_peak_memory(&transom);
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
