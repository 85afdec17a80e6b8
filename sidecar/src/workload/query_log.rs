//! Prometheus's query log. Each query is moved in time to end now, with its own width and step.

use anyhow::anyhow;
use foldhash::HashSet;
use jiff::Timestamp;
use serde::Deserialize;

use super::scan::pattern;
use super::{Entry, Setting};
use crate::trial::{Query, Store, When};

#[derive(Deserialize)]
struct Record {
    params: Params,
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
    pattern!(r#""params"\s*:\s*\{\s*"(end|start|query)"\s*:"#).is_match(text) && !text.contains("\"panels\"")
}

pub fn read(text: &str, setting: &Setting) -> anyhow::Result<Vec<Entry>> {
    let (end, mut entries, mut seen, mut unread) = (setting.end()?, Vec::new(), HashSet::default(), Vec::new());
    let mut read_until = 0;
    for (number, line) in (1..).zip(text.lines()) {
        let start = line.as_ptr().addr() - text.as_ptr().addr();
        if start < read_until || line.trim().is_empty() {
            continue;
        }
        // A log collector may put its own words before a record, and a formatter spreads one over many lines.
        let record = line.find('{').and_then(|open| {
            let mut records = serde_json::Deserializer::from_str(&text[start + open..]).into_iter::<Record>();
            let query = query(records.next()?.ok()?.params, end)?;
            read_until = start + open + records.byte_offset();
            Some(query)
        });
        match record {
            Some(query) if seen.insert(query.clone()) => entries.push(Entry::new(format!("line {number}"), Ok(query))),
            Some(_) => {}
            None => unread.push(number),
        }
    }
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
