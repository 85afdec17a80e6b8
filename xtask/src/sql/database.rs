//! A running SQL store, and the words in which the two differ.

use anyhow::Result;
use transom_harness::postgres::{Address, Postgres};
use transom_harness::{ClickHouse, Config, Transom};

use super::Link;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Product {
    Clickhouse,
    Postgres,
}

impl Product {
    pub fn either<T>(self, clickhouse: T, postgres: T) -> T {
        if self == Self::Clickhouse { clickhouse } else { postgres }
    }

    pub fn name(self) -> &'static str {
        self.either("ClickHouse", "PostgreSQL")
    }

    /// The time that is so many seconds after the epoch.
    pub fn moment(self, seconds: impl std::fmt::Display) -> String {
        format!("{}({seconds})", self.either("toDateTime", "to_timestamp"))
    }

    pub fn window(self, from: i64, until: i64) -> String {
        format!("at >= {} AND at < {}", self.moment(from), self.moment(until))
    }

    /// Creates a table that is ordered or indexed by its time column `at`.
    pub fn create(self, table: &str, columns: &str) -> String {
        self.either(
            format!(
                "CREATE TABLE {table} (at DateTime, {columns}) ENGINE = MergeTree PARTITION BY toDate(at) ORDER BY at"
            ),
            format!("CREATE TABLE {table} (at timestamptz, {columns}); CREATE INDEX ON {table} (at)"),
        )
    }

    /// Inserts `count` rows, evenly spread over some seconds. Each `$U` in `values` is another draw from 0 up to 1.
    pub fn insert(self, table: &str, values: &str, (from, until): (i64, i64), count: u64, seed: u64) -> String {
        let draw =
            |salt| self.either(format!("(cityHash64(number, {from}, {seed}, {salt}) / 1.85e19)"), "random()".into());
        let drawn = |(salt, piece): (usize, &str)| if salt == 0 { piece.into() } else { draw(salt) + piece };
        let values = String::from_iter(values.split("$U").enumerate().map(drawn));
        let seconds = format!("{from} + number * {}", (until - from) as f64 / count.max(1) as f64);
        self.either(
            format!("INSERT INTO {table} SELECT toUInt32({seconds}), {values} FROM numbers({count})"),
            format!(
                "SELECT setseed(sin({from} + {seed})); INSERT INTO {table} SELECT to_timestamp({seconds}::float8), {values} \
                 FROM generate_series(0, {count} - 1) number"
            ),
        )
    }
}

pub enum Database {
    ClickHouse(ClickHouse),
    Postgres(Postgres),
}

impl Database {
    /// `settings` are PostgreSQL's.
    pub fn start(product: Product, settings: &[&str]) -> Result<Self> {
        match product {
            Product::Clickhouse => ClickHouse::start().map(Self::ClickHouse),
            Product::Postgres => {
                settings.iter().fold(Postgres::options(), |options, it| options.setting(it)).start().map(Self::Postgres)
            }
        }
    }

    pub fn product(&self) -> Product {
        if let Self::ClickHouse(_) = self { Product::Clickhouse } else { Product::Postgres }
    }

    pub fn in_front(&self, config: &Config) -> Result<Transom> {
        config.clone().in_front_of_clickhouse().start(&self.url(None)?)
    }

    /// Of the store itself, or of a Transom in front of it.
    pub fn url(&self, through: Option<&Transom>) -> Result<String> {
        Ok(match self {
            Self::ClickHouse(store) => through.map_or(&store.client, |it| &it.client).url().into(),
            Self::Postgres(store) => through.map_or(Ok(store.address), Address::of)?.url("postgres"),
        })
    }

    /// The same as a means to connect, now or later.
    pub fn dial(&self, through: Option<&Transom>) -> Result<Box<dyn Fn() -> Result<Link> + Send>> {
        Ok(match self {
            Self::ClickHouse(store) => {
                let client = through.map_or(&store.client, |it| &it.client).clone();
                Box::new(move || Ok(Link::Http(client.clone())))
            }
            Self::Postgres(store) => {
                let (address, is_proxied) = (through.map_or(Ok(store.address), Address::of)?, through.is_some());
                Box::new(move || Ok(Link::Wire { session: address.connect()?, is_proxied }))
            }
        })
    }

    pub fn link(&self, through: Option<&Transom>) -> Result<Link> {
        self.dial(through)?()
    }

    /// Kills the store, and starts it again with its data.
    pub fn crash(&mut self) -> Result<()> {
        match self {
            Self::ClickHouse(store) => store.process.start_again(|| store.client.get("/ping")?.ok().map(drop)),
            Self::Postgres(store) => store.process.start_again(|| store.address.connect().map(drop)),
        }
    }
}
