//! `cargo xtask soak`: many clients, more panes than memory, and crashes of both sides, with every answer judged.

mod prometheus;
mod run;
mod sql;

use std::time::Duration;

use anyhow::{Result, ensure};
use transom_harness::{Config, Time, Transom};

use crate::site::Binary;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
    #[arg(long, value_enum, default_value = "prometheus")]
    store: Product,
    #[arg(long, default_value_t = 20.0)]
    minutes: f64,
    #[arg(long, default_value_t = 64)]
    clients: u64,
    /// Transom's `memory`, in MiB. The panes of all queries come to three times this
    #[arg(long, default_value_t = 256)]
    memory: u64,
    /// How many times each of the store and Transom is killed
    #[arg(long, default_value_t = 3)]
    kills: u32,
    /// The mean seconds between a client's queries
    #[arg(long, default_value_t = 12.0)]
    pause: f64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Product {
    Prometheus,
    Clickhouse,
    Postgres,
}

/// One query of one dashboard. No two dashboards share panes.
#[derive(Clone, Copy)]
struct Question {
    dashboard: usize,
    panel: usize,
    end: Time,
    waits: bool,
}

/// A question as both sides answered it.
struct Trial {
    route: String,
    transom: Duration,
    store: Duration,
    verdict: Result<()>,
}

/// A store with history in it.
trait Scene: Sized {
    const PANELS: usize;

    /// Also gives what writes the rows or samples since its last call, up to a time. Those of a failed call are lost.
    fn start(seed: u64) -> Result<(Self, impl FnMut(Time) -> Result<()> + Send)>;

    fn in_front(&self, config: &Config) -> Result<Transom>;

    /// What a client needs to ask both sides. It is made again after each crash.
    fn viewer(&self, transom: &Transom) -> Result<Viewer>;

    /// Kills the store, and starts it again with its data.
    fn crash(&mut self) -> Result<()>;
}

type Viewer = Box<dyn FnMut(Question) -> Result<Trial> + Send>;

pub fn run(options: &Options) -> Result<()> {
    ensure!(options.clients > 0 && options.minutes > 0.0 && options.pause >= 0.0, "expected numbers above zero");
    match options.store {
        Product::Prometheus => run::soak::<prometheus::Site>(options),
        Product::Clickhouse => run::soak::<sql::ClickHouse>(options),
        Product::Postgres => run::soak::<sql::Postgres>(options),
    }
}
