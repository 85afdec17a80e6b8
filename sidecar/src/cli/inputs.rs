//! The files of queries that `compare` and `warm` take.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use tokio::runtime::Handle;

use super::clients::{Clients, pair};
use super::output::{one_line, print, print_json};
use crate::model::Millis;
use crate::trial::{Answer, Client, Mode, Query, Rows, Store};
use crate::workload::{self, Setting, Stores, parse_duration};

/// The newest samples and rows are still arriving, and would make the store differ from itself.
const SETTLED: Millis = 60_000;
const LONGEST_EXCERPT: usize = 60;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The clients are the stores', and every ask of a query is as of one settled moment.
    Compare,
    /// The clients are Transom's, and the queries stay as their users will send them.
    Warm,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Queries")]
pub struct Inputs {
    /// Grafana dashboards, Prometheus's rule files or query logs, or texts of PromQL or SQL; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The start of the time range, such as now-24h or 2025-03-10T08:00:00Z [default: the dashboard's]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// The end of the time range, and the time of instant queries [default: the dashboard's, or now]
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Set a dashboard variable; repeat it for several values, or give All
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    var: Vec<(String, String)>,
    /// The width of a panel, which decides the step and $__interval
    #[arg(long, value_name = "COUNT", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    points: u32,
    /// The scrape interval in Grafana's data source, which decides $__rate_interval
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = positive)]
    scrape_interval: Millis,
    /// The store for SQL that names none, if both are set
    #[arg(long, value_name = "STORE", value_parser = sql_stores())]
    sql_store: Option<Store>,
    /// Take only the first so many queries of each file; a query log has its costliest first
    #[arg(long, value_name = "COUNT")]
    first: Option<std::num::NonZeroUsize>,
    /// Give up on an ask after this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = positive)]
    timeout: Millis,
    /// Print the queries as they would be sent, and run none but those of variables
    #[arg(long)]
    pub list: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

pub fn sql_stores() -> impl TypedValueParser<Value = Store> {
    PossibleValuesParser::new(["clickhouse", "postgres"]).try_map(|name| name.parse::<Store>())
}

fn positive(text: &str) -> anyhow::Result<Millis> {
    Some(parse_duration(text)?).filter(|&millis| millis > 0).context("expected a duration above zero")
}

#[derive(Serialize)]
pub struct Item {
    pub file: String,
    pub name: String,
    #[serde(flatten)]
    pub query: Option<Query>,
    /// Why it is not run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
}

impl Item {
    pub fn to_run(&self) -> Option<&Query> {
        self.query.as_ref().filter(|_| self.skipped.is_none())
    }
}

/// Asks for the options of variables. It blocks.
struct Lookups<'a> {
    clients: &'a Clients,
    mode: Mode,
    timeout: Duration,
}

fn unset(store: Store) -> String {
    format!("its store is not set: pass `--{store} URL`")
}

impl Stores for Lookups<'_> {
    fn prometheus(&self, path: &str, parameters: &[(&str, &str)]) -> anyhow::Result<serde_json::Value> {
        let Some(Client::Http(http)) = self.clients.get(&Store::Prometheus) else { bail!(unset(Store::Prometheus)) };
        Handle::current().block_on(tokio::time::timeout(self.timeout, http.data(path, parameters)))?
    }

    fn rows(&self, query: &Query) -> anyhow::Result<Rows> {
        let client = self.clients.get(&query.store).with_context(|| unset(query.store))?;
        match Handle::current().block_on(client.ask(query, self.mode, self.timeout))?.answer {
            Ok(Answer::Rows(rows)) => Ok(rows),
            Ok(Answer::Series(_)) => bail!("expected rows"),
            Err(cause) => bail!(cause),
        }
    }
}

impl Inputs {
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout as u64)
    }

    pub fn read(&self, clients: &Clients, purpose: Purpose) -> anyhow::Result<Vec<Item>> {
        let (mode, behind) = if purpose == Purpose::Compare { (Mode::Direct, SETTLED) } else { (Mode::Usual, 0) };
        let sql = Vec::from_iter(clients.keys().copied().filter(|&store| store != Store::Prometheus));
        let setting = Setting {
            now: jiff::Timestamp::now().as_millisecond() - behind,
            from: self.from.as_deref(),
            to: self.to.as_deref(),
            variables: &self.var,
            points: self.points,
            scrape_interval: self.scrape_interval,
            sql_store: self.sql_store.or(sql.first().copied().filter(|_| sql.len() == 1)),
            stores: &Lookups { clients, mode, timeout: self.timeout() },
        };
        let (mut items, end) = (Vec::new(), setting.end()?);
        let timed = |query: Query| if purpose == Purpose::Compare { query.with_stopped_clock(end) } else { query };
        for file in &self.files {
            let entries = tokio::task::block_in_place(|| workload::read(file, &setting))?;
            items.extend(entries.into_iter().take(self.first.map_or(usize::MAX, usize::from)).map(
                |workload::Entry { name, query }| {
                    let skipped = match &query {
                        Ok(query) => (!self.list && !clients.contains_key(&query.store)).then(|| unset(query.store)),
                        Err(cause) => Some(cause.clone()),
                    };
                    Item { file: file.display().to_string(), name, query: query.ok().map(timed), skipped }
                },
            ));
        }
        ensure!(!items.is_empty(), "there are no queries in {}", self.files[0].display());
        Ok(items)
    }

    /// With its file, if there are several.
    fn title(&self, item: &Item) -> String {
        one_line(&if self.files.len() > 1 { format!("{}: {}", item.file, item.name) } else { item.name.clone() })
    }

    /// A line's number says little, so the start of its query follows it.
    pub fn caption(&self, item: &Item) -> String {
        let query = item.query.as_ref().filter(|_| item.name.starts_with("line "));
        let excerpt = query.map(|query| format!(": {:.LONGEST_EXCERPT$}", one_line(&query.text)));
        self.title(item) + &excerpt.unwrap_or_default()
    }

    pub fn print_list(&self, items: &[Item]) -> anyhow::Result<()> {
        if self.json {
            return print_json(&serde_json::json!({"queries": items}));
        }
        items.iter().try_for_each(|item| match (&item.query, &item.skipped) {
            (Some(Query { store, text, when }), None) => {
                let when = when.map_or(String::new(), |when| format!(", {when}"));
                let lines = Vec::from_iter(text.lines().map(|line| line.replace(char::is_control, " ")));
                print(format_args!("# {} ({store}{when})\n{}\n\n", self.title(item), lines.join("\n")))
            }
            (_, why) => {
                let why = one_line(why.as_deref().unwrap_or_default());
                print(format_args!("# {} is skipped: {why}\n\n", self.title(item)))
            }
        })
    }
}
