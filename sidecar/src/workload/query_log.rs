//! Prometheus's query log. Each query is moved in time to end now, with its own width and step.
//!
//! Those that took the store longest in all come first.

use anyhow::anyhow;
use foldhash::HashMap;
use jiff::Timestamp;
use serde::Deserialize;

use super::scan::pattern;
use super::{Entry, Setting};
use crate::trial::{Query, Store, When};

#[derive(Deserialize)]
struct Record {
    params: Params,
    #[serde(default)]
    stats: serde_json::Value,
}

#[derive(Deserialize)]
struct Params {
    query: String,
    start: String,
    end: String,
    /// In whole seconds.
    #[serde(default)]
    step: f64,
}

pub fn is_one(text: &str) -> bool {
    pattern!(r#""params"\s*:\s*\{\s*"(end|start|query|step)"\s*:"#).is_match(text) && !text.contains("\"panels\"")
}

pub fn read(text: &str, setting: &Setting) -> anyhow::Result<Vec<Entry>> {
    let (end, mut found, mut unread) = (setting.end()?, HashMap::default(), Vec::new());
    let mut read_until = 0;
    for (number, line) in (1..).zip(text.lines()) {
        let start = line.as_ptr().addr() - text.as_ptr().addr();
        if start < read_until || line.trim().is_empty() {
            continue;
        }
        // A log collector may put its own words before a record, and a formatter spreads one over many lines.
        let record = line.find('{').and_then(|open| {
            let mut records = serde_json::Deserializer::from_str(&text[start + open..]).into_iter::<Record>();
            let Record { params, stats } = records.next()?.ok()?;
            read_until = start + open + records.byte_offset();
            Some((query(params, end)?, stats["timings"]["evalTotalTime"].as_f64().unwrap_or_default()))
        });
        match record {
            Some((query, seconds)) => found.entry(query).or_insert((number, 0.0_f64)).1 += seconds,
            None => unread.push(number),
        }
    }
    let mut found = Vec::from_iter(found);
    found.sort_by(|(_, one), (_, other)| other.1.total_cmp(&one.1).then(one.0.cmp(&other.0)));
    let entry = |(query, (number, _))| Entry::new(format!("line {number}"), Ok(query));
    let mut entries = Vec::from_iter(found.into_iter().map(entry));
    if let Some(first) = unread.first() {
        let cause = anyhow!("it is no record of a query; lines like it: {}", unread.len() - 1);
        entries.push(Entry::new(format!("line {first}"), Err(cause)));
    }
    Ok(entries)
}

fn query(Params { query, start, end: logged_end, step }: Params, end: i64) -> Option<Query> {
    let time = |text: &str| text.parse().ok().map(Timestamp::as_millisecond);
    let (width, step_ms) = (time(&logged_end)? - time(&start)?, ((step * 1000.0) as i64).max(1000));
    let when = match width == 0 && step == 0.0 {
        true => When::At { time_ms: end },
        false => When::aligned(end - width / step_ms * step_ms, end, step_ms),
    };
    Some(Query { store: Store::Prometheus, text: query, when: Some(when) })
}
