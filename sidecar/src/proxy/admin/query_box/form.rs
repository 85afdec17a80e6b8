//! What the operator has typed: a query, and who to ask it as.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;

use crate::archive::ScopeKey;
use crate::model::{Millis, Time};
use crate::proxy::forward::remove_hop_by_hop;
use crate::proxy::headers::MODE;
use crate::source::postgres::upstream as postgres;
use crate::source::upstream::{Identity, Upstream};
use crate::trial::{Client, Http, Query, Store, When, read_headers};

/// A range has about so many steps, each a multiple of the second.
const STEPS: (Millis, Millis) = (240, 15_000);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Form {
    store: Store,
    query: String,
    /// Missing for now.
    end_ms: Option<Time>,
    /// Of PromQL. 0 for an instant.
    #[serde(default)]
    range_seconds: u32,
    #[serde(default)]
    user: String,
    #[serde(default)]
    password: String,
    #[serde(default)]
    database: String,
    /// One `Name: value` a line.
    #[serde(default)]
    headers: String,
}

impl Form {
    pub fn query(&self) -> anyhow::Result<Query> {
        ensure!(!self.query.trim().is_empty(), "expected a query");
        let end = self.end_ms.map_or(Ok(jiff::Timestamp::now()), jiff::Timestamp::from_millisecond);
        let (end, range) =
            (end.context("expected an earlier time")?.as_millisecond(), 1000 * Millis::from(self.range_seconds));
        if self.store != Store::Prometheus {
            return Ok(Query { store: self.store, text: self.query.clone(), when: None }.with_stopped_clock(end));
        }
        let when = match range {
            0 => When::At { time_ms: end },
            _ => When::aligned(end - range, end, (range / STEPS.0 / STEPS.1).max(1) * STEPS.1),
        };
        Ok(Query { store: self.store, text: self.query.clone(), when: Some(when) })
    }

    /// A client of the proxy at `address`. If it `bypasses`, it gets the store's own answers.
    pub fn client(&self, address: SocketAddr, bypasses: bool, longest_reply: usize) -> anyhow::Result<Client> {
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        if self.store == Store::Postgres {
            let user = given(&self.user).context("PostgreSQL needs a user: give one under Credentials")?;
            let url = postgres::UpstreamUrl::try_from(format!("postgres://{address}")).map_err(anyhow::Error::msg)?;
            let mut url = url.as_user(user.clone(), Some(self.password.clone()));
            url.database = given(&self.database).unwrap_or(user);
            return Ok(Client::Postgres { upstream: postgres::Upstream::new(url, None, None)?, longest_reply });
        }
        let mut headers = self.headers()?;
        headers.extend(bypasses.then_some((HeaderName::from_static(MODE), HeaderValue::from_static("bypass"))));
        let url = format!("http://{address}").try_into().map_err(anyhow::Error::msg)?;
        let database = given(&self.database).filter(|_| self.store == Store::ClickHouse);
        Ok(Client::Http(Http {
            upstream: Upstream::new(url, None, None, &ScopeKey::random()?)?,
            headers,
            parameters: Vec::from_iter(database.map(|name| ("database".into(), name))),
            identity: Identity::Nothing,
            longest_reply,
        }))
    }

    fn headers(&self) -> anyhow::Result<HeaderMap> {
        let mut headers = read_headers(&self.headers)?;
        for name in [MODE, "host", "content-length", "accept-encoding"] {
            ensure!(!headers.contains_key(name), "the box sets `{name}` itself");
        }
        remove_hop_by_hop(&mut headers);
        if !self.user.is_empty() || !self.password.is_empty() {
            let login = BASE64_STANDARD.encode(format!("{}:{}", self.user, self.password));
            headers.try_insert(AUTHORIZATION, format!("Basic {login}").try_into()?)?;
        }
        Ok(headers)
    }
}
