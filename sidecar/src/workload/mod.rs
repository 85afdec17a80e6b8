//! Turns the files in which people keep their queries into the queries that a store would be sent.

mod grafana;
mod plain;
mod query_log;
mod rules;
mod scan;

use std::io::Read;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use foldhash::HashSet;
use serde::Deserialize;
use serde_json::Value as Json;

pub use grafana::time::parse_duration;
pub use plain::is_sql;

use crate::model::{Millis, Time};
use crate::trial::{Query, Rows, Store, check_reads_only};

/// After decompression.
const LONGEST_FILE: u64 = 1 << 30;
const GZIP: [u8; 2] = [0x1f, 0x8b];

/// What the files leave open.
pub struct Setting<'a> {
    pub now: Time,
    /// In Grafana's words, in place of each file's own.
    pub from: Option<&'a str>,
    pub to: Option<&'a str>,
    /// A name that is repeated has several values.
    pub variables: &'a [(String, String)],
    /// The width of a panel.
    pub points: u32,
    pub scrape_interval: Millis,
    /// For SQL that does not say which store it is for.
    pub sql_store: Option<Store>,
    pub stores: &'a dyn Stores,
}

/// Where the options of a dashboard's variables come from.
pub trait Stores {
    /// The `data` of a page of Prometheus's API.
    fn prometheus(&self, path: &str, parameters: &[(&str, &str)]) -> anyhow::Result<Json>;
    fn rows(&self, query: &Query) -> anyhow::Result<Rows>;
}

#[derive(Debug)]
pub struct Entry {
    /// Where in its file it is.
    pub name: String,
    /// Or why there is none to run.
    pub query: Result<Query, String>,
}

impl Entry {
    fn new(name: String, query: anyhow::Result<Query>) -> Self {
        let query = query.and_then(|query| check_reads_only(&query).map(|()| query));
        Self { name, query: query.map_err(|cause| format!("{cause:#}")) }
    }
}

impl Setting<'_> {
    fn sql_store(&self) -> anyhow::Result<Store> {
        self.sql_store.context("it is SQL: set one of `--clickhouse` and `--postgres`, or choose with `--sql-store`")
    }

    /// Where a file without times of its own is evaluated.
    pub fn end(&self) -> anyhow::Result<Time> {
        grafana::time::parse_time(self.to.unwrap_or("now"), self.now, &jiff::tz::TimeZone::UTC, true)
    }
}

/// The file `-` is standard input. A query that an earlier entry has too is left out.
pub fn read(file: &Path, setting: &Setting) -> anyhow::Result<Vec<Entry>> {
    let entries = || {
        let is_sql = file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("sql"));
        let mut entries = parse(&crate::text::decode(&content(file)?)?, is_sql, setting)?;
        let mut seen = HashSet::default();
        entries.retain(|entry| entry.query.as_ref().map_or(true, |query| seen.insert(query.clone())));
        anyhow::Ok(entries)
    };
    entries().with_context(|| file.display().to_string())
}

fn content(file: &Path) -> anyhow::Result<Vec<u8>> {
    let all = |input: &mut dyn Read| {
        let mut bytes = Vec::new();
        input.take(LONGEST_FILE + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= LONGEST_FILE, "it is longer than 1 GiB; pass a part of it");
        Ok(bytes)
    };
    let bytes = if file == "-" { all(&mut std::io::stdin()) } else { all(&mut std::fs::File::open(file)?) }?;
    if bytes.starts_with(&GZIP) { all(&mut flate2::read::MultiGzDecoder::new(&bytes[..])) } else { Ok(bytes) }
}

fn parse(text: &str, is_sql: bool, setting: &Setting) -> anyhow::Result<Vec<Entry>> {
    if is_sql {
        return plain::read(text, true, setting);
    } else if query_log::is_one(text) {
        return query_log::read(text, setting);
    }
    // What a page or a chat puts around a document that is copied from it. The lines keep their numbers.
    let (whole, text) = (text, &*scan::pattern!(r"(?m)^(```|//|#).*").replace_all(text, ""));
    let documents = if scan::pattern!(r#"\A\s*(\[|\{\s*("[^"]*"\s*:|\}\s*\z))"#).is_match(text) {
        let documents = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>();
        documents.context("it is not valid JSON")?
    } else if scan::pattern!(r"(?m)^(---\s*$|(- )?\w+:(\s|$))").is_match(text) {
        let documents = serde_norway::Deserializer::from_str(text).map(|document| {
            let mut document = serde_norway::Value::deserialize(document)?;
            document.apply_merge()?;
            anyhow::Ok(serde_json::to_value(document)?)
        });
        documents.collect::<anyhow::Result<_>>().context("it is not valid YAML")?
    } else {
        return plain::read(whole, false, setting);
    };
    match of_document(&Json::Array(documents), setting)? {
        Some(entries) => Ok(entries),
        None => bail!("expected a Grafana dashboard, Prometheus's rules or query log, or a text of queries"),
    }
}

/// Looks through what APIs and Kubernetes wrap around dashboards and rules. Nothing if there are none.
fn of_document(document: &Json, setting: &Setting) -> anyhow::Result<Option<Vec<Entry>>> {
    if grafana::is_dashboard(document) {
        return grafana::read(document, setting).map(Some);
    } else if rules::is_group(document) {
        return rules::read(document, setting).map(Some);
    }
    let mut found = None::<Vec<Entry>>;
    let wrapped = ["dashboard", "spec", "groups", "items", "data"].iter().filter_map(|key| document.get(key));
    for inner in list(document).iter().chain(wrapped) {
        if let Some(entries) = of_document(inner, setting)? {
            found.get_or_insert_default().extend(entries);
        }
    }
    // A ConfigMap holds whole files, and the Grafana operator's resource one.
    let files = document["data"].as_object().filter(|_| document["kind"] == "ConfigMap").into_iter().flatten();
    let files = files.filter(|(name, _)| [".json", ".yaml", ".yml", ".rules"].iter().any(|end| name.ends_with(end)));
    for file in files.map(|(_, file)| file).chain(document.get("json")).filter_map(Json::as_str) {
        let entries = parse(file, false, setting);
        let unread = |cause| vec![Entry::new(text(&document["metadata"]["name"]), Err(cause))];
        found.get_or_insert_default().extend(entries.unwrap_or_else(unread));
    }
    Ok(found)
}

/// The items of an array. Anything else has none.
fn list(json: &Json) -> &[Json] {
    json.as_array().map_or(&[], Vec::as_slice)
}

/// A string, number or truth value as text. Anything else is empty.
fn text(json: &Json) -> String {
    match json {
        Json::String(text) => text.clone(),
        Json::Number(_) | Json::Bool(_) => json.to_string(),
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests;
