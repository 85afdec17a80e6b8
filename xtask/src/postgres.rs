//! PostgreSQL for the demo and the benchmark: a table of requests that keeps growing, and queries over it.

use std::time::SystemTime;

use anyhow::Result;
use transom_harness::postgres::{Address, Pair, Postgres, Replies, same_replies};
use transom_harness::{Config, Transom, secs};

use crate::interrupt;

/// `$W` stands for a window that ends now.
pub const QUERIES: [&str; 5] = [
    "SELECT client, count(*) FROM requests WHERE $W GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10",
    "SELECT client, method, sum(bytes) FROM requests WHERE $W AND status < 500 GROUP BY 1, 2 ORDER BY 3 DESC LIMIT 10",
    "SELECT floor(extract(epoch from at)/120)*120, method, avg(took) FROM requests WHERE $W GROUP BY 1, 2 ORDER BY 1, 2",
    "SELECT date_trunc('hour', at), 100.0 * count(*) FILTER (WHERE status >= 500) / count(*) FROM requests WHERE $W GROUP BY 1 ORDER BY 1",
    "SELECT method, count(DISTINCT status), max(took) FROM requests WHERE $W GROUP BY 1 ORDER BY 1",
];

pub struct Site {
    sessions: Pair,
    pub transom: Transom,
    pub store: Postgres,
    span: f64,
    per_second: f64,
    written: f64,
}

/// One refresh of a query.
pub struct Trial {
    pub direct: Replies,
    pub accelerated: Replies,
    pub route: String,
    pub verdict: Result<()>,
}

fn now() -> Result<f64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64())
}

impl Site {
    pub fn start(config: &Config, rows: u64, hours: u64, seed: u64) -> Result<Site> {
        eprintln!("Loading {rows} rows into PostgreSQL");
        let store = Postgres::options().setting("shared_buffers=1GB").setting("work_mem=256MB").start()?;
        let (transom, span) = (config.start(&store.url())?, (3600 * hours) as f64);
        let mut sessions = Pair { direct: store.address.connect()?, proxied: Address::of(&transom)?.connect()? };
        sessions.direct.run(&format!(
            "CREATE TABLE requests (at timestamptz, client text, method text, status int, bytes int, took float8);
            SELECT setseed(1.0 / (1 + {seed}))"
        ))?;
        let mut site = Site { sessions, transom, store, span, per_second: rows as f64 / span, written: now()? - span };
        site.catch_up()?;
        for sql in ["CREATE INDEX ON requests (at)", "VACUUM ANALYZE requests"] {
            site.sessions.direct.run(sql)?;
        }
        Ok(site)
    }

    /// Inserts the rows up to now. Their clients have Zipf-like weights.
    pub fn catch_up(&mut self) -> Result<()> {
        let (from, per_second) = (std::mem::replace(&mut self.written, now()?), self.per_second);
        let sql = format!(
            "INSERT INTO requests SELECT to_timestamp({from} + n / {per_second}), 'client-' || floor(pow(1e6::float8, random())),
                (ARRAY['GET', 'POST', 'PUT', 'DELETE'])[1 + floor(4 * random() ^ 3)], 200 + 100 * floor(4 * random() ^ 4),
                floor(5000 * random()), pow(1000, random())
            FROM generate_series(0, {} - 1) n",
            ((self.written - from) * per_second).floor()
        );
        self.sessions.direct.run(&sql).map(drop)
    }

    pub fn at_present(&self, query: &str) -> String {
        let (start, end) = (self.written - self.span, self.written);
        query.replace("$W", &format!("at BETWEEN to_timestamp({start}) AND to_timestamp({end})"))
    }

    /// Lets Transom learn what the query costs the store, and then has it build the panes.
    pub fn build(&mut self, query: &str) -> Result<()> {
        let query = self.at_present(query);
        let statements = [&*query, &format!("SET transom.mode = wait; {query}"), "RESET transom.mode"];
        statements.into_iter().try_for_each(|sql| self.sessions.proxied.run(sql).map(drop))
    }

    /// Adds rows, lets `max_staleness` pass, and asks both.
    pub fn refresh(&mut self, query: &str) -> Result<Trial> {
        interrupt::check()?;
        self.catch_up()?;
        std::thread::sleep(secs(1));
        let (query, Pair { direct, proxied }) = (self.at_present(query), &mut self.sessions);
        let (accelerated, direct) = (proxied.ask(&*query)?, direct.ask(&*query)?.ok()?);
        Ok(Trial { verdict: same_replies(&direct, &accelerated), route: proxied.route()?, direct, accelerated })
    }

    /// Kills Transom, adds rows, and starts it again.
    pub fn restart(&mut self) -> Result<()> {
        self.transom.process.kill();
        self.catch_up()?;
        self.transom.process.start_again(|| self.transom.admin.get("/-/ready")?.ok().map(drop))?;
        Address::of(&self.transom)?.connect().map(|session| self.sessions.proxied = session)
    }
}
