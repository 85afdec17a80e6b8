//! `/-/try`: runs a query of the operator's on both routes.
//!
//! Both go through the proxy, as asks of the one who uses the page. So the proxy's own rules decide what that caller
//! may see, and nothing here holds an identity of Transom's.

mod entrance;
mod form;
mod shown;

use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use tokio_util::sync::CancellationToken;

pub use self::form::Form;
use crate::model::Digest;
use crate::proxy::generation::Generation;
use crate::sql::Statement;
use crate::sql::postgres::Script;
use crate::trial::{Query, Store, Trial, check_reads_only};

const TIMEOUT: Duration = Duration::from_secs(120);
/// A run may take one part in so many of the pane store's size.
const MEMORY_SHARE: usize = 8;
/// It holds up to four replies, each several times its size once it is read.
const MEMORY_PER_REPLY_BYTE: usize = 32;
/// The timed ask waits no longer for `max_staleness` to pass.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The outcome as JSON.
pub async fn run(generation: &Generation, form: Form, peer: IpAddr) -> anyhow::Result<String> {
    let (shared, query) = (&generation.shared, form.query()?);
    check_reads_only(&query).context("the query is not run")?;
    ensure!(shared.control().request_headers, "choosing a route needs `request_headers = true` under `[control]`");
    let memory = shared.store.capacity() / MEMORY_SHARE;
    let _room = shared.store.reserve(memory).ok().context("there is no memory for the results at present")?;
    let stop = CancellationToken::new();
    let _closes = stop.clone().drop_guard();
    let address = entrance::open(generation, query.store, peer, stop).await?;
    let client = |bypasses| form.client(address, bypasses, memory / MEMORY_PER_REPLY_BYTE);
    let (store, transom) = (&client(true)?, &client(false)?);
    let (plugins, max_staleness) = (&shared.plugins, shared.max_staleness.min(LONGEST_PAUSE));
    let (trial, began) = (Trial { store, transom, plugins, max_staleness, timeout: TIMEOUT }, Instant::now());
    let outcome = trial.run(&query).await?;
    let planned = as_planned(&query);
    let readings = shared.plans.readings().into_iter();
    let reading = readings.filter(|it| Some(it.query) == planned && it.at >= began).max_by_key(|it| it.at);
    Ok(tokio::task::spawn_blocking(move || shown::json(&outcome, reading.as_deref())).await??)
}

/// Names the part of the text that a plan is made for.
fn as_planned(Query { store, text, .. }: &Query) -> Option<Digest> {
    let Some(dialect) = store.dialect() else { return Some(Digest::of(text.trim())) };
    let text = if *store == Store::Postgres { &text[Script::split(text).ok()?.start..] } else { text };
    Some(Digest::of(text[..Statement::parse(text, &*dialect).ok()?.end].trim()))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use http::StatusCode;
    use parking_lot::Mutex;

    use super::*;
    use crate::config::Config;
    use crate::plugins::Registry;
    use crate::proxy::listener::Listener;
    use crate::proxy::{Shared, response, server};

    /// Whether any request of a run reaches the store with Transom's password. Nothing if the run is refused.
    async fn is_lent(store: &str, listen: &str, peer: &str) -> Option<bool> {
        let (listener, seen) = (Listener::private([127, 0, 0, 1].into()).await.unwrap(), Arc::new(Mutex::new(None)));
        let (upstream, noted) = (format!("http://me:secret@{}", listener.address().unwrap()), seen.clone());
        let note = move |request: http::Request<_>, _| {
            *noted.lock().get_or_insert(false) |= request.headers().contains_key("authorization");
            async { response(StatusCode::FORBIDDEN, "text/plain", "no") }
        };
        tokio::spawn(server::serve(listener, CancellationToken::new(), || None, note));
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("config.toml");
        let settings = format!("data_dir = 'data'\n[{store}]\nlisten = '{listen}:1'\nupstream = '{upstream}'");
        std::fs::write(&file, settings).unwrap();
        let config = Config::load(Some(&file), &[]).unwrap();
        let generation = Generation::new(Shared::new(&config, Registry::linked()).unwrap(), &config).unwrap();
        let query = if store == "prometheus" { "up" } else { "SELECT count() FROM t" };
        let form = serde_json::from_value(serde_json::json!({ "store": store, "query": query })).unwrap();
        let outcome = run(&generation, form, peer.parse().unwrap()).await;
        assert_eq!(outcome.is_ok(), seen.lock().is_some(), "{outcome:?}");
        *seen.lock()
    }

    /// The addresses are only given to the proxy as values. Every connection is on loopback.
    #[tokio::test(flavor = "multi_thread")]
    async fn transoms_password_is_lent_only_where_its_listener_would_lend_it() {
        for store in ["prometheus", "clickhouse"] {
            for (listen, peer, expected) in [
                ("127.0.0.1", "127.0.0.1", Some(true)),
                ("0.0.0.0", "::ffff:127.0.0.1", Some(true)),
                ("0.0.0.0", "192.0.2.7", Some(false)),
                ("192.0.2.1", "127.0.0.1", Some(false)),
                ("127.0.0.1", "192.0.2.7", None),
            ] {
                assert_eq!(is_lent(store, listen, peer).await, expected, "{store} on {listen} for {peer}");
            }
        }
    }
}
