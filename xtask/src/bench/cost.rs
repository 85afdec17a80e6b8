//! What one viewer of a dashboard costs in all, and what Transom costs once the viewer has left.
//!
//! Three stores take in the same samples: one behind Transom, one that is asked directly, and one that nobody asks.

use std::thread::scope;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use transom_harness::{Ask, Client, Config, Live, Reply, Store, Time, Transom, secs};

use super::Options;
use super::cases::Case;
use super::rig::count_wrong;
use super::shapes::DASHBOARD;
use crate::{interrupt, site};

const MINUTES: u64 = 10;
const PERIOD: Duration = secs(30);
/// Upkeep has ended after this many periods without a request, which together last as long as `recheck`.
const QUIET_PERIODS: usize = 2;
const MOST_UNWATCHED_PERIODS: u32 = 10;

/// Returns how many answers were wrong.
pub fn run(options: &Options, config: &Config) -> Result<usize> {
    let stores @ [behind, alone, idle] = [&DASHBOARD.store()?, &DASHBOARD.store()?, &DASHBOARD.store()?];
    let live = site::populate(DASHBOARD.fleet(options, Time::now()), &stores)?;
    stores.iter().try_for_each(|store| store.await_compaction())?;
    let (transom, panels) = (config.start(behind.url())?, DASHBOARD.cases(options));
    let minutes = options.minutes.unwrap_or(MINUTES);
    let cpu_seconds = || -> Result<[f64; 4]> {
        let [a, b, c, d] = [&transom.process, &behind.process, &alone.process, &idle.process].map(|it| it.cpu_time());
        Ok([a?, b?, c?, d?].map(|time| time.as_secs_f64()))
    };

    let (began, mut readings, mut replies) = (Instant::now(), vec![cpu_seconds()?], Vec::new());
    for start in (0..2 * minutes as u32).map(|period| began + PERIOD * period) {
        replies = scope(|threads| {
            // Half a period apart, the two sides seldom compete for the processor.
            let direct = threads.spawn(|| refresh(&alone.client, &panels, &live, start + PERIOD / 2));
            let replies = refresh(&transom.client, &panels, &live, start);
            direct.join().map_err(|_| anyhow!("a viewer panicked"))?.and(replies)
        })?;
        interrupt::sleep_until(start + PERIOD)?;
        readings.push(cpu_seconds()?);
        let forwarded = replies.iter().filter(|(_, reply)| reply.reason().is_some()).count();
        let cells = cells(&readings[readings.len() - 2..]);
        eprintln!("| Refresh {}, with {forwarded} panels forwarded | {cells} |", readings.len() - 1);
    }
    println!("\n### Cost: CPU seconds for {} panels, every 30 s for {minutes} min\n", panels.len());
    println!("| Span | Transom | The store behind it | The store alone | Ingestion | Gross ratio | Net of ingestion |");
    println!("| --- | ---: | ---: | ---: | ---: | ---: | ---: |");
    println!("| all, from cold | {} |", cells(&readings));
    println!("| the second half | {} |", cells(&readings[readings.len() / 2..]));
    print_upkeep(&transom, behind, idle)?;
    count_wrong(&alone.client, &replies)
}

fn refresh(client: &Client, panels: &[Case], live: &Live, due: Instant) -> Result<Vec<(Ask, Reply)>> {
    interrupt::sleep_until(due)?;
    let now = live.settled()?;
    panels.iter().map(|panel| panel.at(now)).map(|ask| Ok((ask.clone(), client.ask(&ask)?.ok()?))).collect()
}

/// What each process took between the first reading and the last, and the two ratios.
fn cells(readings: &[[f64; 4]]) -> String {
    let [own, behind, alone, idle] =
        std::array::from_fn(|place| readings[readings.len() - 1][place] - readings[0][place]);
    let (gross, net) = ((own + behind) / alone, (own + behind - idle) / (alone - idle));
    format!("{own:.2} | {behind:.2} | {alone:.2} | {idle:.2} | {gross:.3} | {net:.3}")
}

fn print_upkeep(transom: &Transom, behind: &Store, idle: &Store) -> Result<()> {
    println!("\n| Seconds since the viewer left | Transom's CPU seconds | Its requests to the store |");
    println!("| --- | ---: | ---: |");
    // The idle store's count stands for the requests that take these readings.
    let read = || anyhow::Ok((transom.process.cpu_time()?, requests(behind)? - requests(idle)?));
    let (began, mut before, mut quiet) = (Instant::now(), read()?, 0);
    for end in (1..=MOST_UNWATCHED_PERIODS).map(|period| PERIOD * period) {
        interrupt::sleep_until(began + end)?;
        let after = read()?;
        let (cpu, requests) = ((after.0 - before.0).as_secs_f64(), after.1 - before.1);
        println!("| {} to {} | {cpu:.2} | {requests} |", (end - PERIOD).as_secs(), end.as_secs());
        (before, quiet) = (after, if requests == 0.0 { quiet + 1 } else { 0 });
        if quiet == QUIET_PERIODS {
            break;
        }
    }
    Ok(())
}

/// How many requests other than writes the store has served, by its own count.
fn requests(store: &Store) -> Result<f64> {
    let page = store.client.get("/metrics")?.ok()?.text();
    let lines = page.lines().filter(|it| it.starts_with("prometheus_http_requests_total{") && !it.contains("/write"));
    lines.filter_map(|line| line.rsplit_once(' ')).map(|(_, count)| Ok(count.parse::<f64>()?)).sum()
}
