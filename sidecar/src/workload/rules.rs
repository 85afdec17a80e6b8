//! A group of Prometheus's recording and alerting rules, as in a rule file or the reply of `/api/v1/rules`.

use anyhow::Context;
use serde_json::Value as Json;

use super::{Entry, Setting, list, parse_duration, text};
use crate::trial::{Query, Store, When};

pub fn is_group(document: &Json) -> bool {
    document["rules"].is_array() && document.get("name").is_some()
}

pub fn read(group: &Json, setting: &Setting) -> anyhow::Result<Vec<Entry>> {
    let offset = text(&group["query_offset"]);
    let time_ms = setting.end()? - if offset.is_empty() { 0 } else { parse_duration(&offset)? };
    let entry = |rule: &Json| {
        let first = |keys: &[&str]| keys.iter().map(|key| text(&rule[key])).find(|value| !value.trim().is_empty());
        let name = first(&["record", "alert", "name", "title"]).unwrap_or_default();
        let query = first(&["expr", "query"]).context("the rule has no `expr`");
        let query = query.map(|it| Query {
            store: Store::Prometheus,
            text: it.trim().into(),
            when: Some(When::At { time_ms }),
        });
        Entry::new(format!("{} / {name}", text(&group["name"])), query)
    };
    Ok(list(&group["rules"]).iter().map(entry).collect())
}
