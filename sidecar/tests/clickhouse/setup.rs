//! The table and the servers that the tests start from.

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Request, Response};
use reqwest::Body;
use transom_harness::{ClickHouse, Client, Config, Mock, Reply, Route, Sql, Transom, same_rows};

pub const BINARY: &str = env!("CARGO_BIN_EXE_transom");

/// Where the rows start: 2024-03-10 00:00:00 UTC. Seven hours later, New York's clocks go forward.
pub const START: i64 = 1_710_028_800;
/// There is a row for each second of so many.
pub const SECONDS: i64 = 36_000;
/// What `$W` stands for. Neither bound is on that of a pane.
pub const WINDOW: &str = "time BETWEEN '2024-03-10 00:50:17' AND '2024-03-10 08:07:43'";

pub fn config() -> Config {
    Config::new(BINARY).in_front_of_clickhouse()
}

/// Asks that come [`OUTDATED`] after a change must show it.
pub fn watchful() -> Config {
    config().top("max_staleness = \"200ms\"")
}

pub const OUTDATED: Duration = Duration::from_millis(250);

/// Whether a request's SQL has this text. Only a fetch of panes has [`FETCH`].
pub fn has(request: &Request<Bytes>, text: &str) -> bool {
    String::from_utf8_lossy(request.body()).contains(text)
}

pub const FETCH: &str = "_part))) NOT IN";

pub struct Pair {
    pub store: ClickHouse,
    pub transom: Transom,
}

/// `count` rows from the second `from` on. `host` is skewed, and `bytes` is always NULL on port 7.
pub fn rows(from: i64, count: i64) -> String {
    format!(
        "SELECT toDateTime({from} + number) AS time, toDate(time) AS day, \
         concat('h', toString(toUInt32(pow(300, cityHash64(time, 1) % 1000 / 1000)))) AS host, \
         ['tcp', 'udp', 'icmp'][1 + cityHash64(time, 2) % 3] AS proto, cityHash64(time, 3) % 20 AS port, \
         if(port = 7 OR number % 11 = 0, NULL, cityHash64(time, 4) % 1500) AS bytes, \
         toInt64(cityHash64(time, 5) % 2001) - 1000 AS delta, cityHash64(time, 6) % 100000 / 64 AS latency, \
         toDecimal64(cityHash64(time, 7) % 100000, 2) / 100 AS price, \
         if(number % 7 = 0, NULL, ['eu', 'us', ''][1 + cityHash64(time, 8) % 3]) AS region FROM numbers({count})"
    )
}

pub fn create(name: &str, engine: &str) -> String {
    format!(
        "CREATE TABLE {name} (time DateTime, day Date, host String, proto LowCardinality(String), port UInt16, \
         bytes Nullable(UInt32), delta Int32, latency Float64, price Decimal(12, 2), region Nullable(String)) \
         ENGINE = {engine}"
    )
}

pub fn sql(text: &str) -> Sql {
    Sql::new(text.replace("$W", WINDOW))
}

impl Pair {
    /// With the table `flows`.
    pub fn start(config: Config) -> Result<Pair> {
        let pair = Pair::empty(config)?;
        pair.fill("flows", "MergeTree PARTITION BY toStartOfInterval(time, INTERVAL 4 HOUR) ORDER BY time")?;
        Ok(pair)
    }

    pub fn empty(config: Config) -> Result<Pair> {
        let store = ClickHouse::start()?;
        Ok(Pair { transom: config.start(store.client.url())?, store })
    }

    /// Has Transom reach the store through a gateway, which is given the store's client with each request.
    pub fn through(
        config: Config,
        gateway: impl Fn(&Client, Request<Bytes>) -> Result<Response<Body>> + Send + Sync + 'static,
    ) -> Result<(Pair, Mock)> {
        let store = ClickHouse::start()?;
        let client = store.client.clone();
        let gateway = Mock::start(move |request| gateway(&client, request))?;
        Ok((Pair { transom: config.start(gateway.url())?, store }, gateway))
    }

    pub fn fill(&self, table: &str, engine: &str) -> Result<()> {
        self.run(&[&create(table, engine), &format!("INSERT INTO {table} {}", rows(START, SECONDS))])
    }

    /// Behind Transom's back.
    pub fn run(&self, statements: &[&str]) -> Result<()> {
        statements.iter().try_for_each(|statement| self.store.run(statement).map(drop))
    }

    /// Transom's reply, which must be the store's, by any route.
    pub fn same(&self, ask: &Sql) -> Result<Reply> {
        let ask = ask.clone().described();
        let (expected, actual) = (ask.to(&self.store.client)?, ask.to(&self.transom.client)?);
        same_rows(&expected, &actual, 1e-9).with_context(|| format!("{ask:?}"))?;
        Ok(actual)
    }

    /// Asks while panes are built and again from them.
    pub fn by_panes(&self, ask: Sql) -> Result<Reply> {
        let once = |ask: Sql| self.same(&ask)?.ok().and_then(|reply| reply.by(Route::Panes)).context(ask.text);
        once(ask.clone().wait())?;
        once(ask)
    }

    /// Reports every query that fails, one on each line of `queries`.
    pub fn all_by_panes(&self, queries: &str) -> Result<()> {
        let outcomes = queries.trim().lines().map(|query| self.by_panes(sql(query.trim())));
        let failures: Vec<_> = outcomes.filter_map(|outcome| Some(format!("{:#}", outcome.err()?))).collect();
        anyhow::ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
        Ok(())
    }

    pub fn forwarded(&self, ask: Sql, reason: &str) -> Result<Reply> {
        self.same(&ask.clone().wait())?.because(reason).context(ask.text)
    }

    /// How many partial aggregations Transom has had the store run.
    pub fn reads(&self) -> Result<f64> {
        self.transom.admin.metric("transom_store_reads_total", "")
    }
}
