//! The scenes over an ordinary fleet, scraped every 15 seconds. Each returns how many answers were wrong.

use anyhow::Result;
use transom_harness::{Ask, Config, Fleet, Route, Time, Transom, hours, mins, secs};

use super::cases::{self, Case};
use super::rig::Rig;
use super::table::{Table, median, print_peak_memory};
use super::{Options, Scene};
use crate::site::in_millis;

const FORWARDED_ASKS: usize = 2000;

pub fn run(options: &Options, config: &Config) -> Result<usize> {
    let start = Time::now() - hours(options.hours) - mins(15);
    let rig = Rig::start(Fleet::new(options.seed, options.series, secs(15), start))?;
    let mut wrong = 0;
    if options.wants(Scene::Forward) {
        forward(&rig, config)?;
    }
    if options.wants(Scene::Cold) {
        wrong += cold(&rig, config, options)?;
    }
    if options.wants(Scene::Refresh) || options.wants(Scene::New) {
        wrong += warm(&rig, config, options)?;
    }
    if options.wants(Scene::Restart) {
        wrong += super::restart::run(&rig, config, options)?;
    }
    Ok(wrong)
}

fn forward(rig: &Rig, config: &Config) -> Result<()> {
    let transom = config.start(rig.prometheus.url())?;
    println!("\n### Forwarding (goal: under 0.3 ms added)\n");
    println!("| Request | Direct | Through Transom | Added |\n| --- | ---: | ---: | ---: |");
    let cheap = Ask::now("no_such_metric");
    for (title, ask) in [("a cheap query", cheap.clone()), ("the same with `bypass`", cheap.bypass())] {
        let (mut direct, mut forwarded) = (Vec::new(), Vec::new());
        // Alternating spreads any drift in the machine's speed over both.
        for _ in 0..FORWARDED_ASKS {
            direct.push(rig.prometheus.client.ask(&ask)?.ok()?.elapsed);
            let reply = transom.client.ask(&ask)?.ok()?;
            // One slow reply from the store can make Transom take the query over, which is no longer forwarding.
            forwarded.extend((reply.route() == Some(Route::Upstream)).then_some(reply.elapsed));
        }
        anyhow::ensure!(!forwarded.is_empty(), "{ask} was never forwarded");
        let (direct, forwarded) = (median(direct), median(forwarded));
        let added = in_millis(forwarded.saturating_sub(direct));
        println!("| {title} | {} | {} | {added} |", in_millis(direct), in_millis(forwarded));
    }
    Ok(())
}

fn cold(rig: &Rig, config: &Config, options: &Options) -> Result<usize> {
    let mut table =
        Table::start("Cold: one first ask, with no panes (goal: a speed-up over Prometheus of 0.91 or more)");
    for case in Case::select(cases::COLD, options) {
        rig.pause()?;
        let ask = case.at(rig.live.settled()?);
        let transom = config.start(rig.prometheus.url())?;
        let reply = transom.client.ask(&ask)?;
        // Its panes are now being built, which must not slow the stores while they are timed.
        drop(transom);
        table.row(&case.title(), &[rig.against_stores(&ask, reply)?]);
    }
    Ok(table.finish())
}

fn warm(rig: &Rig, config: &Config, options: &Options) -> Result<usize> {
    let transom = config.start(rig.prometheus.url())?;
    let refreshed = Case::select(cases::REFRESHED, options);
    for case in &refreshed {
        rig.warm(&transom, &case.at(rig.live.settled()?))?;
    }
    let mut wrong = 0;
    if options.wants(Scene::Refresh) {
        wrong += timed(rig, &transom, "Refresh: the same query, a moment later", &refreshed, options.rounds)?;
    }
    if options.wants(Scene::New) {
        wrong += timed(rig, &transom, "New: one ask of a query never seen", &Case::select(cases::NEW, options), 1)?;
    }
    print_peak_memory(&transom);
    Ok(wrong)
}

fn timed(rig: &Rig, transom: &Transom, title: &str, cases: &[Case], rounds: usize) -> Result<usize> {
    let mut table = Table::start(title);
    for case in cases {
        let trials = (0..rounds).map(|_| {
            rig.pause()?;
            let ask = case.at(rig.live.settled()?);
            rig.against_stores(&ask, transom.client.ask(&ask)?)
        });
        table.row(&case.title(), &trials.collect::<Result<Vec<_>>>()?);
    }
    Ok(table.finish())
}
