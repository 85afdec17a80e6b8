//! ClickHouse with a table of visits, whose visitors come and go. Each dashboard has a filter of its own.

use anyhow::{Context, Result};
use transom_harness::{ClickHouse, Config, Sql, Time, Transom, mins, same_rows};

use super::prometheus::route_of;
use super::{Question, Scene, Trial, Viewer};

const ROWS_PER_SECOND: i64 = 300;

/// Both SQL stores read these alike. `$W` stands for the window and the dashboard's filter.
pub(super) const PANELS: [&str; 3] = [
    "SELECT visitor, sum(bytes) AS total FROM visits WHERE $W GROUP BY visitor ORDER BY total DESC, visitor LIMIT 10",
    "SELECT page, count(DISTINCT visitor) FROM visits WHERE $W GROUP BY page ORDER BY page",
    "SELECT page, count(*), max(bytes) FROM visits WHERE $W GROUP BY page ORDER BY page",
];

/// `moment` is the store's function from seconds to a time.
pub(super) fn sql(Question { dashboard, panel, end, .. }: Question, moment: &str) -> String {
    let end = end.0 / 1000;
    let filter = format!("at >= {moment}({}) AND at < {moment}({end}) AND bytes <> {dashboard}", end - 7200);
    PANELS[panel].replace("$W", &filter)
}

pub struct Site(ClickHouse);

impl Scene for Site {
    const PANELS: usize = PANELS.len();

    fn start(seed: u64) -> Result<(Self, impl FnMut(Time) -> Result<()> + Send)> {
        let store = ClickHouse::start()?;
        store.run(
            "CREATE TABLE visits (at DateTime, visitor UInt32, page UInt8, bytes UInt32) ENGINE = MergeTree ORDER BY at",
        )?;
        let (client, mut written) = (store.client.clone(), (Time::now() - mins(130)).0 / 1000);
        let write = move |until: Time| {
            let from = std::mem::replace(&mut written, until.0 / 1000);
            let draw = |salt| format!("(sipHash64(number, {from}, {seed}, {salt}) / 1.85e19)");
            let (count, [a, b, c]) = ((written - from) * ROWS_PER_SECOND, [1, 2, 3].map(draw));
            let insert = format!(
                "INSERT INTO visits SELECT {from} + intDiv(number, {ROWS_PER_SECOND}) AS second, \
                 intDiv(second, 600) % 1000 * 100000 + toUInt32(pow(5000, {a})), toUInt8(8 * {b}), toUInt32(5000 * {c}) \
                 FROM numbers({count})"
            );
            Sql::new(insert).to(&client)?.ok().map(drop)
        };
        Ok((Self(store), write))
    }

    fn in_front(&self, config: &Config) -> Result<Transom> {
        config.clone().in_front_of_clickhouse().start(self.0.client.url())
    }

    fn viewer(&self, transom: &Transom) -> Result<Viewer> {
        let (transom, store) = (transom.client.clone(), self.0.client.clone());
        Ok(Box::new(move |question| {
            let ask = Sql::new(sql(question, "toDateTime")).described();
            let ask = if question.waits { ask.wait() } else { ask };
            let (own, truth) = (ask.to(&transom)?.ok()?, ask.to(&store)?.ok()?);
            let verdict = same_rows(&truth, &own, 1e-9).context(ask.text);
            Ok(Trial { route: route_of(&own), transom: own.elapsed, store: truth.elapsed, verdict })
        }))
    }

    fn crash(&mut self) -> Result<()> {
        self.0.process.start_again(|| self.0.client.get("/ping")?.ok().map(drop))
    }
}
