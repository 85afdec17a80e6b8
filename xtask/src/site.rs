//! What the demo and the benchmark both need: a binary to run, and stores with a fleet's history and live samples.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use transom_harness::{Config, Fleet, Kind, Live, Store, StoreOptions, Time};

use crate::{cargo, interrupt};

#[derive(clap::Args)]
pub struct Binary {
    /// Run this `transom` instead of building the release binary
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

impl Binary {
    pub fn config(&self) -> Result<Config> {
        Ok(Config::new(self.binary.as_ref().map_or_else(cargo::build_transom, |file| Ok(file.canonicalize()?))?))
    }
}

/// Starts a store with its query limits lifted, so that it answers every query, however long that takes.
pub fn start_store(kind: Kind) -> Result<Store> {
    unlimited_store(kind).start()
}

pub fn unlimited_store(kind: Kind) -> StoreOptions {
    let flags = match kind {
        Kind::VictoriaMetrics => ["-search.maxQueryDuration=10m", "-search.latencyOffset=1s"],
        Kind::Prometheus3 | Kind::Prometheus2 => ["--query.timeout=10m", "--query.max-samples=1000000000"],
    };
    flags.into_iter().fold(Store::options(kind), |options, flag| options.flag(flag))
}

/// Writes the fleet's history, and then keeps writing.
pub fn populate(mut fleet: Fleet, stores: &[&Store]) -> Result<Live> {
    load(&mut fleet, stores, Time::now())?;
    Live::start(fleet, stores)
}

/// Writes the fleet's history behind a progress bar.
pub fn load(fleet: &mut Fleet, stores: &[&Store], until: Time) -> Result<()> {
    const TICKS: u64 = 1000;
    eprintln!("Loading the history of {} series", fleet.series_count());
    let bar = ProgressBar::new(TICKS).with_style(ProgressStyle::with_template("{bar:50} {percent}%, {eta} left")?);
    fleet.write_with_progress(stores, until, |share| {
        bar.set_position((share * TICKS as f64) as u64);
        interrupt::check()
    })?;
    bar.finish_and_clear();
    Ok(())
}

/// A time in milliseconds, with about three digits.
pub fn in_millis(time: Duration) -> String {
    let millis = time.as_secs_f64() * 1e3;
    let decimals = [100.0, 10.0, 1.0].into_iter().filter(|bound| millis < *bound).count();
    format!("{millis:.decimals$}")
}
