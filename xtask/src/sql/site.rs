//! A SQL store whose table of requests keeps growing, with Transom in front of it.

use std::thread::sleep;

use anyhow::Result;
use transom_harness::{Config, Time, Transom, millis, secs};

use super::{Answer, Ask, Database, Link, Product, Requests};
use crate::interrupt;

const SETTINGS: [&str; 3] = ["shared_buffers=2GB", "work_mem=256MB", "max_wal_size=4GB"];

pub struct Site {
    pub direct: Link,
    pub proxied: Link,
    pub transom: Transom,
    pub database: Database,
    table: Requests,
    seed: u64,
    /// In seconds, like the next.
    span: i64,
    written: i64,
}

/// One ask, as both answered it.
pub struct Trial {
    pub direct: Answer,
    pub accelerated: Answer,
    pub verdict: Result<()>,
}

fn now() -> i64 {
    Time::now().0 / 1000
}

impl Site {
    pub fn start(config: &Config, table: Requests, hours: u64, seed: u64) -> Result<Site> {
        eprintln!("Loading {table}");
        let (database, span) = (Database::start(table.product, &SETTINGS)?, 3600 * hours as i64);
        let transom = database.in_front(config)?;
        let (direct, proxied) = (database.link(None)?, database.link(Some(&transom))?);
        let mut site = Site { direct, proxied, transom, database, table, seed, span, written: now() - span };
        site.direct.run(&table.create())?;
        site.catch_up()?;
        // The store's own upkeep would slow whatever is timed first.
        match table.product {
            Product::Postgres => site.direct.run("VACUUM ANALYZE requests").map(drop)?,
            Product::Clickhouse => {
                while site.direct.run("SELECT count() FROM system.merges")? != ["0"] {
                    interrupt::check().map(|()| sleep(millis(200)))?;
                }
            }
        }
        site.catch_up().map(|()| site)
    }

    /// Inserts the rows up to now.
    pub fn catch_up(&mut self) -> Result<()> {
        let from = std::mem::replace(&mut self.written, now());
        let count = ((self.written - from) as u64 * self.table.rows).div_ceil(self.span as u64);
        self.direct.run(&self.table.insert((from, self.written), count, self.seed)).map(drop)
    }

    /// `$W` stands for the whole history, and `$6h` and its like for so many hours. All end with the last insert.
    pub fn at_present(&self, query: &str) -> Ask {
        let windows = (1..=24).map(|hours| (format!("${hours}h"), 3600 * hours)).chain([("$W".into(), self.span)]);
        let window = |seconds: i64| self.table.product.window(self.written - seconds, self.written);
        Ask::new(windows.fold(query.to_owned(), |text, (name, seconds)| text.replace(&name, &window(seconds))))
    }

    /// Lets Transom learn what the query costs the store, and then has it build the panes.
    pub fn build(&mut self, query: &str) -> Result<()> {
        let ask = self.at_present(query);
        self.proxied.ask(&ask)?;
        self.proxied.ask(&Ask { waits: true, ..ask }).map(drop)
    }

    /// Adds rows, and lets `max_staleness` pass.
    pub fn advance(&mut self) -> Result<()> {
        interrupt::check()?;
        self.catch_up().map(|()| sleep(secs(1)))
    }

    pub fn trial(&mut self, ask: &Ask, tolerance: f64) -> Result<Trial> {
        let (accelerated, direct) = (self.proxied.ask(ask)?, self.direct.ask(ask)?);
        Ok(Trial { verdict: accelerated.agrees_with(&direct, tolerance), direct, accelerated })
    }

    pub fn refresh(&mut self, query: &str) -> Result<Trial> {
        self.advance()?;
        self.trial(&self.at_present(query), 0.0)
    }

    /// Kills Transom, adds rows, and starts it again.
    pub fn restart(&mut self) -> Result<()> {
        self.transom.process.kill();
        self.catch_up()?;
        self.transom.process.start_again(|| self.transom.admin.get("/-/ready")?.ok().map(drop))?;
        self.database.link(Some(&self.transom)).map(|link| self.proxied = link)
    }

    /// Puts a Transom that knows nothing in the place of this one. Both sides get a new session.
    pub fn replace_transom(&mut self, config: &Config) -> Result<()> {
        self.transom.process.kill();
        (self.transom, self.direct) = (self.database.in_front(config)?, self.database.link(None)?);
        self.database.link(Some(&self.transom)).map(|link| self.proxied = link)
    }
}
