//! How many people can watch one dashboard.

use std::collections::BTreeMap;
use std::thread::scope;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use transom_harness::{Ask, Client, Config, Reply, millis, mins, secs};

use super::Options;
use super::cases::Case;
use super::rig::{Rig, count_wrong};
use super::shapes::DASHBOARD;
use super::table::distinct;
use crate::site::in_millis;

const VIEWERS: [usize; 3] = [1, 8, 64];
const VIEWING: Duration = secs(4);

/// What one viewer saw.
#[derive(Default)]
struct Visit {
    times: Vec<Duration>,
    /// Why each forwarded ask was forwarded.
    reasons: Vec<String>,
    /// The last reply for each panel.
    last: BTreeMap<usize, (Ask, Reply)>,
}

/// Returns how many answers were wrong.
pub fn run(options: &Options, config: &Config) -> Result<usize> {
    let panels = DASHBOARD.cases(options);
    ensure!(!panels.is_empty(), "no panel matches `{}`", options.matching);
    let rig = DASHBOARD.rig(options)?;
    let transom = config.start(rig.prometheus.url())?;
    rig.learn(&transom, &panels, mins(1))?;
    println!("\n### Viewers of {} panels\n", panels.len());
    println!("| Server | Viewers | Queries | Forwarded | Queries a second | Median | 99th percentile |");
    println!("| --- | ---: | ---: | ---: | ---: | ---: | ---: |");
    let replies = serve(&rig, "Transom", &transom.client, &panels)?;
    // Its upkeep must not slow the stores while they are timed.
    drop(transom);
    panels.iter().try_for_each(|panel| rig.victoria.client.ask(&panel.at(rig.now()?))?.ok().map(drop))?;
    serve(&rig, "VictoriaMetrics", &rig.victoria.client, &panels)?;
    serve(&rig, "Prometheus", &rig.prometheus.client, &panels)?;
    count_wrong(&rig.prometheus.client, replies.values())
}

/// Prints a row for each number of viewers. Returns a reply for each panel, from the largest crowd.
fn serve(rig: &Rig, server: &str, client: &Client, panels: &[Case]) -> Result<BTreeMap<usize, (Ask, Reply)>> {
    let mut last = BTreeMap::new();
    for viewers in VIEWERS {
        let began = Instant::now();
        let visits = scope(|threads| {
            let spawn = |viewer| threads.spawn(move || view(rig, client, panels, viewer, viewers));
            let running = Vec::from_iter((0..viewers).map(spawn));
            running
                .into_iter()
                .map(|it| it.join().map_err(|_| anyhow!("a viewer panicked"))?)
                .collect::<Result<Vec<_>>>()
        })?;
        let (lasted, reasons) = (began.elapsed(), visits.iter().flat_map(|visit| &visit.reasons));
        let forwarded = format!("{} {}", reasons.clone().count(), distinct(reasons.map(String::as_str)));
        let mut times = Vec::from_iter(visits.iter().flat_map(|visit| &visit.times));
        times.sort();
        let [median, tail] = [50, 99].map(|rank| in_millis(*times[times.len() * rank / 100]));
        let rate = times.len() as f64 / lasted.as_secs_f64();
        println!("| {server} | {viewers} | {} | {forwarded} | {rate:.1} | {median} | {tail} |", times.len());
        last.extend(visits.into_iter().flat_map(|visit| visit.last));
    }
    Ok(last)
}

/// Asks for one panel after another without a pause. However slow the server, the viewers see every panel between them.
fn view(rig: &Rig, client: &Client, panels: &[Case], viewer: usize, viewers: usize) -> Result<Visit> {
    let (began, mut visit, mut rng) = (Instant::now(), Visit::default(), fastrand::Rng::with_seed(viewer as u64));
    for (place, panel) in panels.iter().enumerate().cycle().skip(viewer * panels.len() / viewers) {
        if began.elapsed() > VIEWING && visit.times.len() * viewers >= panels.len() {
            break;
        }
        // Real viewers do not ask for the same millisecond.
        let ask = panel.at(rig.now()? - millis(rng.u64(..250)));
        let reply = client.ask(&ask)?.ok()?;
        visit.times.push(reply.elapsed);
        visit.reasons.extend(reply.reason().map(str::to_owned));
        visit.last.insert(place, (ask, reply));
    }
    Ok(visit)
}
