//! The first ask of a known query after `kill -9`, while samples keep arriving.

use std::time::{Duration, Instant};

use anyhow::Result;
use transom_harness::{Ask, Config, Route, Transom, eventually, mins, secs};

use super::Options;
use super::cases::{self, Case};
use super::rig::Rig;
use super::table::{Table, median};
use crate::site::in_millis;

/// Transom stores no header, so it cannot ask as the second caller until that one returns.
const CALLERS: [(&str, Option<&str>); 2] = [("without credentials", None), ("with a tenant header", Some("a"))];

pub fn run(rig: &Rig, config: &Config, options: &Options) -> Result<usize> {
    let mut wrong = 0;
    for (caller, tenant) in CALLERS {
        let mut first = config.start(rig.prometheus.url())?;
        let config =
            config.clone().variable("TRANSOM_DATA_DIR", &first.process.folder().join("data").to_string_lossy());
        let ask = |case: &Case| {
            let ask = case.at(rig.now()?);
            anyhow::Ok(tenant.map_or(ask.clone(), |tenant| ask.tenant(tenant)))
        };
        let (cases, mut starts) = (Case::select(cases::RESTARTED, options), Vec::new());
        cases.iter().try_for_each(|case| learn(&first, || ask(case)))?;
        std::thread::sleep(secs(2));
        let [memory, disk] = ["pane", "storage"].map(|what| first.admin.metric(&format!("transom_{what}_bytes"), ""));
        first.process.kill();
        let mut table = Table::start(&format!("Restart: the first ask after `kill -9`, {caller} (goal: 10 times)"));
        for case in &cases {
            let mut trials = Vec::new();
            for _ in 0..options.rounds {
                let began = Instant::now();
                let transom = config.start(rig.prometheus.url())?;
                starts.push(began.elapsed());
                rig.pause()?;
                let ask = ask(case)?;
                let reply = transom.client.ask(&ask)?;
                // It is killed once it has stored the newest samples, so that each round follows a short outage.
                std::thread::sleep(Duration::from_millis(300));
                drop(transom);
                trials.push(rig.against_stores(&ask, reply)?);
            }
            table.row(&case.title(), &trials);
        }
        wrong += table.finish();
        println!(
            "\nReady {} ms after the start. Before the first kill, panes took {:.0} MiB of memory and {:.0} MiB of disk.",
            in_millis(median(starts)),
            memory? / f64::from(1 << 20),
            disk? / f64::from(1 << 20),
        );
    }
    Ok(wrong)
}

/// Asks as a dashboard would, until the answer comes from panes.
fn learn(transom: &Transom, ask: impl Fn() -> Result<Ask>) -> Result<()> {
    eventually(mins(2), || {
        crate::interrupt::check()?;
        transom.client.ask(&ask()?)?.by(Route::Panes).map(drop)
    })
}
