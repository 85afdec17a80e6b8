//! PostgreSQL with the same table and dashboards as ClickHouse.

use anyhow::{Context, Result};
use transom_harness::postgres::{Address, Postgres, Session, same_replies};
use transom_harness::{Config, Time, Transom, mins};

use super::clickhouse::{PANELS, sql};
use super::{Scene, Trial, Viewer};

const ROWS_PER_SECOND: i64 = 40;

pub struct Site(Postgres);

impl Scene for Site {
    const PANELS: usize = PANELS.len();

    fn start(seed: u64) -> Result<(Self, impl FnMut(Time) -> Result<()> + Send)> {
        let store = Postgres::options().setting("max_connections=400").setting("work_mem=32MB").start()?;
        let (address, mut written) = (store.address, (Time::now() - mins(130)).0 / 1000);
        let create =
            "CREATE TABLE visits (at timestamptz, visitor int, page int, bytes int); CREATE INDEX ON visits (at)";
        address.connect()?.run(create)?;
        let write = move |until: Time| {
            let from = std::mem::replace(&mut written, until.0 / 1000);
            let insert = format!(
                "SELECT setseed(sin({from} + {seed})); INSERT INTO visits SELECT to_timestamp(second), \
                 second / 600 % 1000 * 100000 + floor(pow(5000, random())), floor(8 * random()), floor(5000 * random()) \
                 FROM generate_series({from}, {written} - 1) second, generate_series(1, {ROWS_PER_SECOND})"
            );
            address.connect()?.run(&insert).map(drop)
        };
        Ok((Self(store), write))
    }

    fn in_front(&self, config: &Config) -> Result<Transom> {
        config.start(&self.0.url())
    }

    fn viewer(&self, transom: &Transom) -> Result<Viewer> {
        let (mut transom, mut store): (Session, _) = (Address::of(transom)?.connect()?, self.0.address.connect()?);
        Ok(Box::new(move |question| {
            if question.waits {
                transom.run("SET transom.mode = wait")?;
            }
            let sql = sql(question, "to_timestamp");
            let (own, truth) = (transom.ask(&*sql)?.ok()?, store.ask(&*sql)?.ok()?);
            let verdict = same_replies(&truth, &own).context(sql);
            Ok(Trial { route: transom.route()?, transom: own.elapsed, store: truth.elapsed, verdict })
        }))
    }

    fn crash(&mut self) -> Result<()> {
        self.0.process.start_again(|| self.0.address.connect().map(drop))
    }
}
