//! Either SQL store with a table of visits, whose visitors come and go. Each dashboard has a filter of its own.

use anyhow::{Context, Result};
use transom_harness::{Config, Time, Transom, mins};

use super::{Question, Scene, Trial, Viewer};
use crate::sql::{Ask, Database, Product};

/// `$W` stands for the window and the dashboard's filter.
const PANELS: [&str; 3] = [
    "SELECT visitor, sum(bytes) AS total FROM visits WHERE $W GROUP BY visitor ORDER BY total DESC, visitor LIMIT 10",
    "SELECT page, count(DISTINCT visitor) FROM visits WHERE $W GROUP BY page ORDER BY page",
    "SELECT page, count(*), max(bytes) FROM visits WHERE $W GROUP BY page ORDER BY page",
];
const SETTINGS: [&str; 2] = ["max_connections=400", "work_mem=32MB"];

pub struct Site<const IS_POSTGRES: bool>(Database);

pub type ClickHouse = Site<false>;
pub type Postgres = Site<true>;

impl<const IS_POSTGRES: bool> Scene for Site<IS_POSTGRES> {
    const PANELS: usize = PANELS.len();

    fn start(seed: u64) -> Result<(Self, impl FnMut(Time) -> Result<()> + Send)> {
        let product = if IS_POSTGRES { Product::Postgres } else { Product::Clickhouse };
        let database = Database::start(product, &SETTINGS)?;
        let (connect, mut written) = (database.dial(None)?, (Time::now() - mins(130)).0 / 1000);
        connect()?.run(&product.create("visits", "visitor int, page int, bytes int"))?;
        let write = move |until: Time| {
            let (from, per_second) = (std::mem::replace(&mut written, until.0 / 1000), product.either(300, 40));
            let generation = format!("CAST(floor(({from} + number / {per_second}) / 600) AS int) % 1000");
            let values = format!("{generation} * 100000 + floor(pow(5000, $U)), floor(8 * $U), floor(5000 * $U)");
            let count = (written - from).max(0) as u64 * per_second;
            connect()?.run(&product.insert("visits", &values, (from, written), count, seed)).map(drop)
        };
        Ok((Self(database), write))
    }

    fn in_front(&self, config: &Config) -> Result<Transom> {
        self.0.in_front(config)
    }

    fn viewer(&self, transom: &Transom) -> Result<Viewer> {
        let (product, mut proxied, mut direct) = (self.0.product(), self.0.link(Some(transom))?, self.0.link(None)?);
        Ok(Box::new(move |Question { dashboard, panel, end, waits }| {
            let filter = format!("{} AND bytes <> {dashboard}", product.window(end.0 / 1000 - 7200, end.0 / 1000));
            let ask = Ask::new(PANELS[panel].replace("$W", &filter));
            let (own, truth) = (proxied.ask(&Ask { waits, ..ask.clone() })?, direct.ask(&ask)?);
            let verdict = own.agrees_with(&truth, 0.0).context(ask.text);
            Ok(Trial { route: own.route, transom: own.elapsed, store: truth.elapsed, verdict })
        }))
    }

    fn crash(&mut self) -> Result<()> {
        self.0.crash()
    }
}
