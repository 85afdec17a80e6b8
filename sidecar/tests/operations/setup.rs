//! Each store with a little data and Transom in front of it, behind one interface.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Method, Request, Response};
use transom_harness::postgres::{self, Address, Postgres, Session};
use transom_harness::{
    Ask, ClickHouse, Config, Kind, Mock, Reply, Series, Sql, Store, Time, Transom, eventually, hours, judge, same_rows,
    secs, send,
};

pub fn config() -> Config {
    Config::new(env!("CARGO_BIN_EXE_transom")).top("max_staleness = '100ms'")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Product {
    Prometheus,
    ClickHouse,
    Postgres,
}

pub const PRODUCTS: [Product; 3] = [Product::Prometheus, Product::ClickHouse, Product::Postgres];

/// Each store has the metric or table `usage`, and one called `other` with different numbers.
pub enum Backend {
    Prometheus(Store),
    ClickHouse(ClickHouse),
    Postgres(Box<postgres::Pair>),
}

pub struct Site {
    pub transom: Transom,
    pub backend: Backend,
    /// A gateway, or PostgreSQL's server.
    _running: Box<dyn Send + Sync>,
    settings: String,
}

pub fn promql(metric: &str) -> Ask {
    Ask::instant(format!("topk(2, sum_over_time({metric}[2h]))"), Time::ORIGIN + hours(2))
}

pub fn sql(table: &str) -> String {
    format!(
        "SELECT pod, sum(amount) AS total FROM {table} WHERE at >= '2024-03-10 00:10:07' AND at < '2024-03-10 01:50:00' \
         GROUP BY pod ORDER BY total DESC LIMIT 2"
    )
}

pub fn prometheus() -> Result<Store> {
    let (store, mut all) = (Store::start(Kind::Prometheus3)?, Vec::new());
    for (metric, factor) in [("usage", 1.0), ("other", 2.0)] {
        let series = |pod: u8| Series::new(&format!("{metric}{{pod=\"{pod}\"}}"));
        all.extend((1..5).map(|pod| series(pod).every(Time::ORIGIN, secs(15), [factor * f64::from(pod); 600])));
    }
    store.write(&all).map(|()| store)
}

/// Polls until `holds` does.
pub fn until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    eventually(secs(90), || holds()?.then_some(()).with_context(|| format!("expected that {what}")))
}

type Tamper = Box<dyn Fn(&mut Request<Bytes>) -> Result<()> + Send + Sync>;

impl Site {
    pub fn start(product: Product, config: Config) -> Result<Site> {
        Site::behind(product, config, None)
    }

    /// `tamper` sees each request to a store that speaks HTTP.
    pub fn behind(product: Product, config: Config, tamper: Option<Tamper>) -> Result<Site> {
        let through = |store: &transom_harness::Client, config: Config| {
            let direct = store.clone();
            let relay = |tamper: Tamper| {
                Mock::start(move |mut request| -> Result<Response<_>> {
                    tamper(&mut request)?;
                    request.headers_mut().remove("content-length");
                    direct.relay(request)
                })
            };
            let gateway = tamper.map(relay).transpose()?;
            anyhow::Ok((
                config.start(gateway.as_ref().map_or(store.url(), Mock::url))?,
                Box::new(gateway) as Box<dyn Send + Sync>,
            ))
        };
        let ((transom, _running), backend) = match product {
            Product::Prometheus => {
                let store = prometheus()?;
                (through(&store.client, config.prometheus("recheck = '1s'"))?, Backend::Prometheus(store))
            }
            Product::ClickHouse => {
                let store = ClickHouse::start()?;
                for (table, factor) in [("usage", 1), ("other", 2)] {
                    store.run(&format!(
                        "CREATE TABLE {table} ENGINE = MergeTree ORDER BY at AS SELECT toDateTime(1710028800 + number) \
                         AS at, toString(number % 4) AS pod, {factor} * (number % 4) AS amount FROM numbers(7200)"
                    ))?;
                }
                (through(&store.client, config.in_front_of_clickhouse())?, Backend::ClickHouse(store))
            }
            Product::Postgres => {
                let store = Postgres::options().start()?;
                let (transom, mut direct) = (config.start(&store.url())?, store.address.connect()?);
                for (table, factor) in [("usage", 1), ("other", 2)] {
                    direct.run(&format!(
                        "CREATE TABLE {table} AS SELECT to_timestamp(1710028800 + n) AS at, (n % 4)::text AS pod, \
                         {factor} * (n % 4) AS amount FROM generate_series(0, 7199) n; CREATE INDEX ON {table} (at)"
                    ))?;
                }
                let proxied = Session::open(Address::of(&transom)?, "postgres", "secret", &[("transom.mode", "wait")])?;
                ((transom, Box::new(store) as _), Backend::Postgres(postgres::Pair { direct, proxied }.into()))
            }
        };
        let settings = std::fs::read_to_string(transom.process.folder().join("config.toml"))?;
        Ok(Site { transom, backend, _running, settings })
    }

    /// Asks Transom to wait for its panes. Returns `panes` or the reason for forwarding, and whether the answer is right.
    pub fn try_ask(&mut self, name: &str) -> Result<(String, Result<()>)> {
        let label = |reply: &Reply| reply.reason().or(reply.header("x-transom-route")).unwrap_or_default().to_owned();
        Ok(match &mut self.backend {
            Backend::Prometheus(store) => {
                let reply = self.transom.client.ask(&promql(name).wait())?;
                (label(&reply), judge(&store.client, &promql(name), &reply).map(drop))
            }
            Backend::ClickHouse(store) => {
                let ask = Sql::new(sql(name)).wait().described();
                let reply = ask.to(&self.transom.client)?;
                (label(&reply), same_rows(&ask.to(&store.client)?.ok()?, &reply, 0.0))
            }
            Backend::Postgres(pair) => {
                let agreed = pair.agree(&*sql(name)).map(drop);
                (pair.proxied.route()?, agreed)
            }
        })
    }

    /// Fails unless the answer is the store's, and comes from `panes` or is forwarded for the `expected` reason.
    pub fn check(&mut self, name: &str, expected: &str) -> Result<()> {
        let (label, agreed) = self.try_ask(name)?;
        agreed?;
        ensure!(label == expected, "expected {expected}, got {label}\n{}", self.transom.process.log());
        Ok(())
    }

    /// Saves the first config with `more` added at its end.
    pub fn edit(&self, more: &str) -> Result<()> {
        self.transom.process.replace_file("config.toml", &format!("{}\n{more}\n", self.settings))
    }

    pub fn reload(&self, more: &str) -> Result<String> {
        self.edit(more)?;
        Ok(self.post("/-/reload")?.ok()?.text())
    }

    pub fn post(&self, path: &str) -> Result<Reply> {
        send(self.transom.admin.request(Method::POST, path))
    }

    pub fn metric(&self, name: &str, labels: &str) -> Result<f64> {
        self.transom.admin.metric(&format!("transom_{name}"), labels)
    }

    /// Asks until an audit has come to this verdict.
    pub fn await_audit(&mut self, name: &str, verdict: &str) -> Result<()> {
        let audited = eventually(secs(30), || {
            drop(self.try_ask(name)?);
            std::thread::sleep(transom_harness::millis(100));
            (self.metric("audits_total", verdict)? > 0.0).then_some(()).context("no such verdict")
        });
        audited.with_context(|| self.transom.admin.get("/-/audits").map(|page| page.text()).unwrap_or_default())
    }
}
