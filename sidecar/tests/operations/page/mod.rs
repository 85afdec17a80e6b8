//! The status page: what it is told, what its query box may do, and how it behaves in a browser.

mod browser;
mod journal;
mod query_box;

use anyhow::{Context, Result};
use http::Method;
use serde_json::{Value, json};
use transom_harness::postgres::Address;
use transom_harness::{Reply, Sql, Time, Transom, eventually, hours, secs, send};

use crate::setup::{Backend, Product, Site, promql, sql};

fn read(transom: &Transom, path: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&transom.admin.get(path)?.ok()?.body)?)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The journal's line whose text holds `part`.
fn line(transom: &Transom, part: &str) -> Result<Value> {
    eventually(secs(30), || {
        let status = read(transom, "/-/status")?;
        let found = items(&status["journal"]["queries"]).find(|line| line["text"].to_string().contains(part));
        found.cloned().with_context(|| format!("no line has {part}: {}", status["journal"]["queries"]))
    })
}

/// The query that [`Site::check`] asks of `usage`.
fn usual_text(product: Product) -> String {
    if product == Product::Prometheus { promql("usage").query } else { sql("usage") }
}

/// As a client that asks nothing of Transom itself. The store may well refuse it.
fn ask_plainly(site: &Site, text: &str) -> Result<()> {
    let client = &site.transom.client;
    match site.backend {
        Backend::Prometheus(_) => client.ask(&transom_harness::Ask::instant(text, Time::ORIGIN + hours(2))).map(drop),
        Backend::ClickHouse(_) => Sql::new(text).to(client).map(drop),
        Backend::Postgres(_) => Address::of(&site.transom)?.connect()?.ask(text).map(drop),
    }
}

/// The query box's form, with what it takes to log in.
fn form(product: Product, text: &str) -> Value {
    match product {
        Product::Prometheus => json!({ "store": "prometheus", "query": text, "end_ms": (Time::ORIGIN + hours(2)).0 }),
        Product::ClickHouse => json!({ "store": "clickhouse", "query": text }),
        Product::Postgres => json!({ "store": "postgres", "query": text, "user": "postgres", "password": "secret" }),
    }
}

fn submit(transom: &Transom, form: &Value) -> Result<Reply> {
    send(transom.admin.request(Method::POST, "/-/try").body(form.to_string()))
}

fn run(transom: &Transom, form: &Value) -> Result<Value> {
    Ok(serde_json::from_slice(&submit(transom, form)?.ok()?.body)?)
}
