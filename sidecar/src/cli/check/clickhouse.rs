//! Probes ClickHouse's version, the user's settings, and the list of parts.

use super::{Notes, PATIENCE};
use crate::model::Value;
use crate::source::clickhouse::{OLDEST_VERSION, is_harmless_setting};
use crate::trial::{Answer, Client, Mode, Query, Store};

/// The first column of the rows, or the store's error.
async fn ask(client: &Client, text: &str) -> anyhow::Result<Result<Vec<String>, String>> {
    let query = Query { store: Store::ClickHouse, text: text.into(), when: None };
    let first = |row: &Vec<Value>| match row.first() {
        Some(Value::Text(text)) => String::from_utf8_lossy(text).into_owned(),
        _ => String::new(),
    };
    Ok(client.ask(&query, Mode::Direct, PATIENCE).await?.answer.map(|answer| match answer {
        Answer::Rows(rows) => rows.rows.iter().map(first).collect(),
        Answer::Series(_) => Vec::new(),
    }))
}

pub(super) async fn probe(client: &Client, url: &str, notes: &mut Notes) -> anyhow::Result<()> {
    let version = match ask(client, "SELECT version()").await? {
        Ok(version) => version.concat(),
        Err(complaint) if complaint.starts_with("401") || complaint.starts_with("403") => {
            notes.ok("reachable", url);
            notes.refused(matches!(client, Client::Http(http) if http.has_login()), &complaint);
            return Ok(());
        }
        Err(complaint) => {
            let fix = "set `upstream` to the HTTP interface, usually on port 8123, or 8443 with https://";
            notes.fail("reachable", format_args!("{url} does not answer queries: {complaint}"), fix);
            return Ok(());
        }
    };
    notes.ok("reachable", url);
    match version.split('.').next().and_then(|major| major.parse().ok()) {
        Some(OLDEST_VERSION..) => notes.ok("version", format_args!("ClickHouse {version}")),
        _ => {
            let found = format!("panes do not reproduce ClickHouse {version}, so every query is forwarded");
            notes.warn("version", found, &format!("upgrade to ClickHouse {OLDEST_VERSION} or later"));
        }
    }
    let changed = ask(client, "SELECT name FROM system.settings WHERE changed ORDER BY name").await?;
    match changed.map(|names| Vec::from_iter(names.into_iter().filter(|name| !is_harmless_setting(name))).join(", ")) {
        Ok(names) if names.is_empty() => notes.ok("settings", "none of this user's changes a result"),
        Ok(names) => {
            let found = format!("{names} may change results, so this user's queries are forwarded");
            notes.warn("settings", found, "reset them in the user's profile");
        }
        Err(complaint) => notes.warn("settings", complaint, "GRANT SELECT ON system.settings TO each user"),
    }
    match ask(client, "SELECT name FROM system.parts LIMIT 1").await? {
        Ok(_) => notes.ok("change tracking", "by system.parts"),
        Err(complaint) => {
            let found = format!("without system.parts, this user's queries are forwarded: {complaint}");
            notes.warn("change tracking", found, "GRANT SELECT ON system.parts TO each user");
        }
    }
    Ok(())
}
