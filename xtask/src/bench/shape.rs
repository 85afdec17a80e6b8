//! A kind of data with the queries that suit it, and stores that hold it.

use std::time::{Duration, Instant};

use anyhow::Result;
use transom_harness::{Config, Fleet, Kind, Store, Time, mins, secs};

use super::Options;
use super::cases::Case;
use super::rig::{REPLAYED, Rig};
use crate::{interrupt, site};

/// The `--series` at which a shape has the pods that it states.
pub const USUAL_SERIES: usize = 10_000;
/// Writes lag while the machine is busy. Under a shorter declared interval, Transom would take them for late samples.
const SHORTEST_DECLARED_INTERVAL: Duration = secs(5);

#[derive(Clone, Copy)]
pub struct Shape {
    pub name: &'static str,
    pub pods: usize,
    pub interval: Duration,
    pub history: Duration,
    /// Chooses the fleet's metrics, targets and churn.
    pub adapt: fn(Fleet) -> Fleet,
    /// Whether new samples keep arriving.
    pub is_live: bool,
    pub cases: fn() -> Vec<Case>,
}

impl Shape {
    pub fn cases(&self, options: &Options) -> Vec<Case> {
        Case::matching((self.cases)(), options)
    }

    /// An empty Prometheus that declares the shape's scrape interval, from which Transom takes its settle time.
    pub fn store(&self) -> Result<Store> {
        let seconds = self.interval.max(SHORTEST_DECLARED_INTERVAL).as_secs();
        site::unlimited_store(Kind::Prometheus3).config(&format!("global: {{scrape_interval: {seconds}s}}")).start()
    }

    /// The fleet whose history ends at `end`.
    pub fn fleet(&self, options: &Options, end: Time) -> Fleet {
        let pods = (self.pods * options.series).div_ceil(USUAL_SERIES);
        (self.adapt)(Fleet::new(options.seed, pods, self.interval, end - self.history))
    }

    pub fn rig(&self, options: &Options) -> Result<Rig> {
        if self.is_live {
            return Rig::live(self.store()?, self.fleet(options, Time::now()));
        }
        let end = Time::now() - mins(5);
        Rig::replaying(self.store()?, self.fleet(options, end - REPLAYED), end)
    }

    /// Runs the stores and a Transom until Ctrl-C.
    pub fn keep_up(&self, options: &Options, config: &Config) -> Result<()> {
        let rig = self.rig(options)?;
        let transom = config.start(rig.prometheus.url())?;
        for case in self.cases(options) {
            println!("{}", case.at(rig.now()?));
        }
        println!("\nPrometheus       {}\nVictoriaMetrics  {}", rig.prometheus.url(), rig.victoria.url());
        println!("Transom          {}\nIts admin        {}", transom.client.url(), transom.admin.url());
        let data = if self.is_live { "New samples keep arriving" } else { "The samples end soon after those times" };
        println!("\n{data}. Ctrl-C stops everything and removes its data.");
        loop {
            interrupt::sleep_until(Instant::now() + secs(1))?;
            rig.now()?;
        }
    }
}
