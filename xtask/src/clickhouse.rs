//! ClickHouse for the demo and the benchmark: a table of requests that keeps growing, and queries over it.

use std::thread::sleep;

use anyhow::Result;
use transom_harness::{ClickHouse, Config, Reply, Sql, Time, Transom, same_rows, secs};

use crate::interrupt;

/// `$W` stands for a window that ends now. The store's own estimates are within a few percent.
pub const QUERIES: [(&str, f64); 6] = [
    ("SELECT client, count() AS n FROM requests WHERE $W GROUP BY client ORDER BY n DESC, client LIMIT 5", 1e-9),
    (
        "SELECT client, method, sum(bytes) FROM requests WHERE $W AND status < 500 GROUP BY 1, 2 ORDER BY 3 DESC LIMIT 5",
        1e-9,
    ),
    (
        "SELECT toStartOfMinute(at) AS t, countIf(status >= 500) / count() FROM requests WHERE $W GROUP BY t ORDER BY t",
        1e-9,
    ),
    ("SELECT status, avg(took), max(bytes) FROM requests WHERE $W GROUP BY status HAVING count() > 9 ORDER BY 1", 1e-9),
    ("SELECT method, quantile(0.99)(took) FROM requests WHERE $W GROUP BY method ORDER BY method", 0.05),
    ("SELECT method, uniq(client) FROM requests WHERE $W GROUP BY method ORDER BY method", 0.05),
];

pub struct Site {
    pub store: ClickHouse,
    pub transom: Transom,
    span: i64,
    rows: u64,
    written: i64,
}

/// One refresh of a query.
pub struct Trial {
    pub direct: Reply,
    pub accelerated: Reply,
    pub verdict: Result<()>,
}

fn now() -> i64 {
    Time::now().0 / 1000
}

impl Site {
    pub fn start(config: &Config, rows: u64, hours: u64) -> Result<Site> {
        eprintln!("Loading {rows} rows into ClickHouse");
        let (store, span) = (ClickHouse::start()?, 3600 * hours as i64);
        store.run(
            "CREATE TABLE requests (at DateTime, client String, method LowCardinality(String), status UInt16, \
             bytes UInt32, took Float64) ENGINE = MergeTree PARTITION BY toDate(at) ORDER BY at",
        )?;
        let transom = config.clone().in_front_of_clickhouse().start(store.client.url())?;
        let mut site = Site { store, transom, span, rows, written: now() - span };
        site.catch_up().map(|()| site)
    }

    /// Inserts the rows up to now. Their clients have Zipf-like weights.
    pub fn catch_up(&mut self) -> Result<()> {
        let from = std::mem::replace(&mut self.written, now());
        let (seconds, draw) =
            ((self.written - from) as u64, |salt| format!("(sipHash64(number, {from}, {salt}) / 1.85e19)"));
        let (count, [a, b, c, d, e]) = ((seconds * self.rows).div_ceil(self.span as u64), [1, 2, 3, 4, 5].map(draw));
        let insert = format!(
            "INSERT INTO requests SELECT {from} + intDiv(number * {seconds}, greatest({count}, 1)), \
             concat('client-', toString(toUInt32(pow(1e6, {a})))), ['GET', 'POST', 'PUT'][1 + toUInt8(3 * pow({b}, 2))], \
             200 + 100 * toUInt8(4 * pow({c}, 4)), toUInt32(5000 * {d}), round(pow(1000, {e}), 2) FROM numbers({count})"
        );
        self.store.run(&insert).map(drop)
    }

    pub fn at_present(&self, query: &str) -> Sql {
        Sql::new(query.replace("$W", &format!("at BETWEEN {} AND {}", self.written - self.span, self.written)))
    }

    /// Lets Transom learn what the query costs the store, and then has it build the panes.
    pub fn build(&self, query: &str) -> Result<Reply> {
        self.at_present(query).to(&self.transom.client)?.ok()?;
        self.at_present(query).wait().to(&self.transom.client)?.ok()
    }

    /// Adds rows, lets `max_staleness` pass, and asks both.
    pub fn refresh(&mut self, (query, tolerance): (&str, f64)) -> Result<Trial> {
        interrupt::check()?;
        self.catch_up()?;
        sleep(secs(1));
        let ask = self.at_present(query);
        let (accelerated, direct) = (ask.to(&self.transom.client)?.ok()?, ask.to(&self.store.client)?.ok()?);
        Ok(Trial { verdict: same_rows(&direct, &accelerated, tolerance), direct, accelerated })
    }
}
