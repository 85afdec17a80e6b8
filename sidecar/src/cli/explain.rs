//! `transom explain`: hands a query to the planner of its store.

use anyhow::{Context, bail};

use super::output::{print, print_json};
use super::{Finding, inputs, rehearsal};
use crate::config::Config;
use crate::proxy;
use crate::trial::Store;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  transom explain 'topk(5, sum_over_time(data[1h]))'
  transom explain --clickhouse http://localhost:8123 'SELECT count() FROM flows WHERE time > now() - 3600'")]
pub struct Options {
    /// In PromQL or SQL. SQL is planned from the store's tables, so it needs a store
    #[arg(allow_hyphen_values = true)]
    query: String,
    /// The store for SQL, if both are set [default: clickhouse]
    #[arg(long, value_name = "STORE", value_parser = inputs::sql_stores())]
    sql_store: Option<Store>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(Options { query, sql_store, json }: Options, mut config: Config) -> anyhow::Result<Finding> {
    let is_sql = sql_store.is_some() || crate::workload::is_sql(&query);
    let shared = rehearsal::shared(&mut config)?;
    let explanation = match (sql_store, &config.clickhouse, &config.postgres) {
        _ if !is_sql => proxy::prometheus::explain(shared, &config, &query).await?,
        (None, None, None) => {
            bail!("SQL is planned from the store's tables: pass `--clickhouse URL` or `--postgres URL`")
        }
        (Some(Store::Postgres), ..) | (None, None, _) => proxy::postgres::explain(shared, &config, &query).await?,
        (_, section, _) => {
            let section = section.as_ref().context("no store is set: pass `--clickhouse URL`")?;
            proxy::clickhouse::Proxy::new(shared, section, &config.query)?.explain(&query).await?
        }
    };
    if json { print_json(&explanation) } else { print(explanation) }.map(|()| Finding::Sound)
}
