//! The scenes over an ordinary fleet, scraped every 15 seconds. Each returns how many answers were wrong.

use anyhow::Result;
use transom_harness::{Config, Fleet, Kind, Time, Transom, hours, mins, secs};

use super::cases::{self, Case};
use super::rig::Rig;
use super::table::{Table, print_peak_memory};
use super::{Options, Scene};
use crate::site;

pub fn run(options: &Options, config: &Config) -> Result<usize> {
    let start = Time::now() - hours(options.hours) - mins(15);
    let rig =
        Rig::live(site::start_store(Kind::Prometheus3)?, Fleet::new(options.seed, options.series, secs(15), start))?;
    let mut wrong = 0;
    if options.wants(Scene::Refresh) || options.wants(Scene::New) {
        wrong += warm(&rig, config, options)?;
    }
    if options.wants(Scene::Restart) {
        wrong += super::restart::run(&rig, config, options)?;
    }
    Ok(wrong)
}

fn warm(rig: &Rig, config: &Config, options: &Options) -> Result<usize> {
    let transom = config.start(rig.prometheus.url())?;
    let refreshed = Case::select(cases::REFRESHED, options);
    for case in &refreshed {
        rig.warm(&transom, &case.at(rig.now()?))?;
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
            let ask = case.at(rig.now()?);
            rig.against_stores(&ask, transom.client.ask(&ask)?)
        });
        table.row(&case.title(), &trials.collect::<Result<Vec<_>>>()?);
    }
    Ok(table.finish())
}
