//! Many kinds of query over tables of any size, each on a new Transom that is told nothing in advance.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use transom_harness::{Config, millis};

use super::Outcome;
use super::cases::Case;
use crate::bench::table::{geometric_mean, median};
use crate::site::in_millis;
use crate::sql::{Ask, Product, Requests, Site};
use crate::{bench, interrupt};

const HOURS: u64 = 25;
const GRANT: &str = "[[accuracy]]\ntable = 'requests'\nepsilon = 0.01\ndelta = 0.01";
/// A query that is still cold after so many refreshes is timed as it is.
const MOST_WARMING_ASKS: usize = 6;
/// A query is asked again and again in a round until the store has taken this long, since short times are noisy.
const LEAST_ROUND: Duration = Duration::from_millis(150);

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The tables of the SQL sweep, each as STORE:ROWS:KEYS:WEIGHTS
    #[arg(
        long,
        value_delimiter = ',',
        value_name = "TABLES",
        default_value = "clickhouse:1e5:10:flat,clickhouse:1e7:1e7:flat,clickhouse:1e8:1e6:skewed,clickhouse:3e8:1e7:skewed,\
            postgres:1e5:10:flat,postgres:1e6:1e7:flat,postgres:1e7:1e6:skewed,postgres:3e7:1e7:skewed"
    )]
    sql_tables: Vec<Requests>,
    /// Do not time ClickHouse's materialized views, which take long to fill
    #[arg(long)]
    no_views: bool,
}

struct Row {
    name: String,
    cold: Duration,
    warm: Outcome,
    view: Option<Duration>,
    peak_memory: u64,
}

/// Returns how many answers were wrong.
pub fn run(cases: fn(Product) -> Vec<Case>, options: &bench::Options, config: &Config) -> Result<usize> {
    let mut wrong = 0;
    for &table in &options.sql.sql_tables {
        let mut cases = cases(table.product);
        cases.retain(|case| options.matching.split('|').any(|text| case.name.contains(text)));
        let mut site = Site::start(config, table, HOURS, options.seed)?;
        let mut rows =
            cases.iter().map(|case| measure(&mut site, case, options, config)).collect::<Result<Vec<_>>>()?;
        rows.sort_by(|one, other| one.warm.speedup().total_cmp(&other.warm.speedup()));
        print(table, &rows);
        wrong += rows.iter().map(|row| row.warm.wrong).sum::<usize>();
    }
    Ok(wrong)
}

fn measure(site: &mut Site, case: &Case, options: &bench::Options, config: &Config) -> Result<Row> {
    site.replace_transom(&if case.has_grant { config.clone().table(GRANT) } else { config.clone() })?;
    let ask = |site: &Site| Ask { interface: case.interface, ..site.at_present(&case.sql) };
    // The store goes first, so that it shares the machine with no build of panes.
    let (direct, first) = (site.direct.ask(&ask(site))?, site.proxied.ask(&ask(site))?);
    let cold_verdict = first.agrees_with(&direct, case.tolerance);
    let (began, mut route) = (Instant::now(), first.route);
    for _ in 0..MOST_WARMING_ASKS {
        if route != "cold" {
            break;
        }
        await_lull(site, direct.elapsed)?;
        site.catch_up()?;
        route = site.proxied.ask(&ask(site))?.route;
    }
    let (warming, mut trials) = (began.elapsed(), Vec::new());
    for _ in 0..options.rounds {
        site.advance()?;
        let mut spent = Duration::ZERO;
        // A repeat from panes would find nothing new in the store, and so be too easy.
        while spent < LEAST_ROUND {
            let trial = site.trial(&ask(site), case.tolerance)?;
            spent += if trial.accelerated.route == "panes" { LEAST_ROUND } else { trial.direct.elapsed };
            trials.push(trial);
        }
    }
    if cold_verdict.is_err() {
        trials[0].verdict = cold_verdict;
    }
    let (warm, peak_memory) = (Outcome::of(&trials), site.transom.process.peak_memory().unwrap_or_default());
    site.transom.process.kill();
    let has_view = site.database.product() == Product::Clickhouse && !options.sql.no_views;
    let view = case.view.as_ref().filter(|_| has_view).map(|view| time_view(site, view, options.rounds)).transpose()?;
    eprintln!("{}: {} after {warming:.0?}, {:.2} times the store", case.name, warm.routes, warm.speedup());
    Ok(Row { name: case.name.clone(), cold: first.elapsed, warm, view, peak_memory })
}

/// Waits until Transom has started no read for longer than one is likely to take.
fn await_lull(site: &Site, store_time: Duration) -> Result<()> {
    let mut before = -1.0;
    loop {
        let reads = site.transom.admin.metric("transom_store_reads_total", "")?;
        if std::mem::replace(&mut before, reads) == reads {
            return Ok(());
        }
        interrupt::check().map(|()| sleep(store_time.max(millis(500))))?;
    }
}

fn time_view(site: &mut Site, (fill, read): &(String, &str), rounds: usize) -> Result<Duration> {
    let engine = "ENGINE = AggregatingMergeTree ORDER BY (at, k)";
    site.direct.run(&format!("CREATE MATERIALIZED VIEW hours {engine} POPULATE AS {fill}"))?;
    site.direct.run("OPTIMIZE TABLE hours FINAL")?;
    let ask = site.at_present(read);
    let times = (0..rounds).map(|_| Ok(site.direct.ask(&ask)?.elapsed)).collect::<Result<Vec<_>>>()?;
    site.direct.run("DROP VIEW hours SYNC").map(|_| median(times))
}

fn print(table: Requests, rows: &[Row]) {
    println!("\n### {table}\n\n| Query | Route | Answer | Cold | Warm | The store | Speed-up | View | Peak MiB |");
    println!("| --- | --- | --- | ---: | ---: | ---: | ---: | ---: | ---: |");
    for Row { name, cold, warm, view, peak_memory } in rows {
        let times = [*cold, warm.transom, warm.store].map(in_millis).join(" | ");
        let (view, peak) = (view.map(in_millis).unwrap_or_default(), peak_memory >> 20);
        println!("| {name} | {} | {} | {times} | {:.2} | {view} | {peak} |", warm.routes, warm.answer, warm.speedup());
    }
    println!("| Geometric mean | | | | | | {:.2} | | |", geometric_mean(rows.iter().map(|row| row.warm.speedup())));
}
