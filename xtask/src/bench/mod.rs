//! Measures Transom beside Prometheus and VictoriaMetrics over live data, comparing every answer with Prometheus's.

mod cases;
mod cost;
mod dashboard;
mod fast;
mod grant;
mod push;
mod restart;
mod rig;
mod shape;
mod shapes;
mod sql;
mod sweep;
pub mod table;
mod viewers;
mod wide;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, RangedU64ValueParser};

use crate::site::Binary;
use crate::sql::Product;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scene {
    /// The same queries again, a moment later
    Refresh,
    /// Queries never seen before, over metrics whose panes are resident
    New,
    /// The first ask of a known query after `kill -9`
    Restart,
    /// Queries of every kind over data of many shapes, cold and warm, sorted by speed-up
    Sweep,
    /// One, 8 and 64 viewers of a dashboard
    Viewers,
    /// The CPU time that one viewer costs, and that of upkeep without a viewer
    Cost,
    /// SQL aggregates on ClickHouse, a moment later each time
    Clickhouse,
    /// Windows over ten samples a second, exact and with a 1% grant
    Fast,
    /// Top-k over twenty times the series, by the exact plan and certified
    Wide,
    /// Remote write: the rate of samples into panes, and the reads that it spares
    Push,
    /// SQL aggregates on PostgreSQL, a moment later each time
    Postgres,
    /// `pgbench -S` on PostgreSQL, through pgbouncer and through Transom
    Pgbench,
    /// SQL queries of many kinds over tables of many sizes, cold and warm, sorted by speed-up
    Sql,
    /// One SQL query through each of ClickHouse's formats and PostgreSQL's protocols
    SqlInterfaces,
}

#[derive(clap::Args)]
pub struct Options {
    /// Run only these scenes
    #[arg(long, value_delimiter = ',', value_name = "SCENES")]
    only: Vec<Scene>,
    /// Run only the queries whose text contains this
    #[arg(long, default_value = "", hide_default_value = true, value_name = "TEXT")]
    matching: String,
    /// Sweep only these shapes
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(shapes::SWEPT.map(|it| it.name)))]
    shapes: Vec<String>,
    /// Measure nothing: keep the stores of this shape up, and print their URLs
    #[arg(long, value_name = "SHAPE", conflicts_with_all = ["only", "shapes"])]
    #[arg(value_parser = PossibleValuesParser::new(shapes::all().map(|it| it.name)))]
    keep_up: Option<String>,
    /// The longest window of `fast` [default: 20], and how long the viewer of `cost` stays [default: 10]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    minutes: Option<u64>,
    /// Series of each of the two main metrics; every shape grows or shrinks with it
    #[arg(long, default_value_t = shape::USUAL_SERIES)]
    series: usize,
    /// Rows in PostgreSQL
    #[arg(long, default_value_t = 3_000_000)]
    postgres_rows: u64,
    /// Hours of history, which is also the longest window
    #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(u64).range(1..))]
    hours: u64,
    /// Rows in ClickHouse
    #[arg(long, default_value_t = 30_000_000)]
    clickhouse_rows: u64,
    /// Timed asks of each repeated query; tables give the median
    #[arg(long, default_value_t = 3, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    rounds: usize,
    /// Seed of the generated data
    #[arg(long, default_value_t = 29)]
    seed: u64,
    #[command(flatten)]
    binary: Binary,
    #[command(flatten)]
    sql: sql::sweep::Options,
}

impl Options {
    fn wants(&self, scene: Scene) -> bool {
        self.only.is_empty() || self.only.contains(&scene)
    }
}

pub fn run(options: &Options) -> Result<()> {
    let config = options.binary.config()?;
    if let Some(shape) = shapes::all().find(|shape| options.keep_up.as_deref() == Some(shape.name)) {
        return shape.keep_up(options, &config);
    }
    let cores = std::thread::available_parallelism()?;
    println!("Median milliseconds on {cores} cores; {} series a metric; seed {}.", options.series, options.seed);
    let mut wrong = 0;
    if [Scene::Refresh, Scene::New, Scene::Restart].into_iter().any(|scene| options.wants(scene)) {
        wrong += dashboard::run(options, &config)?;
    }
    if options.wants(Scene::Clickhouse) {
        wrong += sql::dashboard::run(Product::Clickhouse, options, &config)?;
    }
    if options.wants(Scene::Sweep) {
        wrong += sweep::run(options, &config)?;
    }
    if options.wants(Scene::Viewers) {
        wrong += viewers::run(options, &config)?;
    }
    if options.wants(Scene::Cost) {
        wrong += cost::run(options, &config)?;
    }
    if options.wants(Scene::Fast) {
        wrong += fast::run(options, &config)?;
    }
    if options.wants(Scene::Wide) {
        wrong += wide::run(options, &config)?;
    }
    if options.wants(Scene::Push) {
        wrong += push::run(options, &config)?;
    }
    if options.wants(Scene::Postgres) {
        wrong += sql::dashboard::run(Product::Postgres, options, &config)?;
    }
    if options.wants(Scene::Pgbench) {
        sql::pgbench::run(options, &config)?;
    }
    if options.wants(Scene::Sql) {
        wrong += sql::sweep::run(sql::cases::queries, options, &config)?;
    }
    if options.wants(Scene::SqlInterfaces) {
        wrong += sql::sweep::run(sql::cases::interfaces, options, &config)?;
    }
    ensure!(wrong == 0, "{wrong} answers were wrong");
    Ok(())
}
