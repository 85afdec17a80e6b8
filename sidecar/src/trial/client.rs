//! A client of a store, or of Transom in front of one.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method, StatusCode};
use serde::Serialize;

use super::{Query, Store, When, check_reads_only, clickhouse, postgres, seconds};
use crate::model::Value;
use crate::source::upstream::{Identity, Upstream};

/// A reply is held whole, and takes several times its size once it is read into rows.
pub const LONGEST_REPLY: usize = 64 << 20;
const LONGEST_COMPLAINT: usize = 300;

#[allow(clippy::large_enum_variant, reason = "there is one for each store")]
pub enum Client {
    Http(Http),
    Postgres { upstream: crate::source::postgres::upstream::Upstream, longest_reply: usize },
}

pub struct Http {
    pub upstream: Upstream,
    pub headers: HeaderMap,
    /// Added to the URL of each request.
    pub parameters: Vec<(String, String)>,
    pub identity: Identity,
    pub longest_reply: usize,
}

pub(super) fn too_long(longest_reply: usize) -> String {
    format!("the reply is longer than {}", bytesize::ByteSize(longest_reply as u64))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// To the store itself, or through a Transom that is to forward it.
    Direct,
    Usual,
    /// Transom builds the panes first.
    Wait,
}

/// What Transom says of its reply.
#[derive(Clone, Debug, Serialize)]
pub struct Label {
    pub route: String,
    pub reason: Option<String>,
    pub accuracy: String,
}

impl Label {
    pub fn is_forwarded(&self) -> bool {
        self.route == "upstream"
    }
}

pub struct Reply {
    pub took: Duration,
    /// A store sends none.
    pub label: Option<Label>,
    /// Or the error in its place.
    pub answer: Result<Answer, String>,
}

pub enum Answer {
    /// A reply of Prometheus's query API.
    Series(Vec<u8>),
    Rows(Rows),
}

pub struct Rows {
    /// Each name and type.
    pub columns: Vec<(String, String)>,
    pub rows: Vec<Vec<Value>>,
}

pub struct Page {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Page {
    /// The start of what went wrong, in the server's words.
    pub fn complaint(&self) -> String {
        let json = serde_json::from_slice::<serde_json::Value>(&self.body).unwrap_or_default();
        let text = String::from_utf8_lossy(&self.body);
        let text = json["error"].as_str().unwrap_or(&text).trim();
        format!("{}: {text:.LONGEST_COMPLAINT$}", self.status)
    }

    fn label(&self) -> Option<Label> {
        let header = |name: &str| Some(self.headers.get(name)?.to_str().ok()?.to_owned());
        let accuracy = header("x-transom-accuracy")?;
        Some(Label { route: header("x-transom-route")?, reason: header("x-transom-reason"), accuracy })
    }
}

impl Http {
    /// Whether its requests may say who sends them.
    pub fn has_login(&self) -> bool {
        let request = self.upstream.request(Method::GET, "/", self.headers.clone(), self.identity).build();
        !self.parameters.is_empty() || request.is_ok_and(|request| !request.headers().is_empty())
    }

    /// A GET has `form` in its URL, and a POST in its body.
    pub async fn send(&self, method: Method, path: &str, form: &[(&str, &str)], mode: Mode) -> anyhow::Result<Page> {
        let encoder = || form_urlencoded::Serializer::new(String::new());
        let (in_url, in_body) = if method == Method::GET { (form, &[][..]) } else { (&[][..], form) };
        let target = format!("{path}?{}", encoder().extend_pairs(&self.parameters).extend_pairs(in_url).finish());
        let mut request =
            self.upstream.request(method, target.trim_end_matches('?'), self.headers.clone(), self.identity);
        if !in_body.is_empty() {
            let body = encoder().extend_pairs(in_body).finish();
            request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(body);
        }
        if mode == Mode::Wait {
            request = request.header("x-transom-mode", "wait");
        }
        // The URL may hold a secret.
        let failed = |error: reqwest::Error| anyhow::Error::from(error.without_url()).root_cause().to_string();
        let mut reply = request.send().await.map_err(failed).map_err(anyhow::Error::msg)?;
        let mut page = Page { status: reply.status(), headers: reply.headers().clone(), body: Vec::new() };
        while let Some(chunk) = reply.chunk().await.map_err(failed).map_err(anyhow::Error::msg)? {
            ensure!(page.body.len() + chunk.len() <= self.longest_reply, too_long(self.longest_reply));
            page.body.extend_from_slice(&chunk);
        }
        Ok(page)
    }

    /// The `data` of a reply of Prometheus's API.
    pub async fn data(&self, path: &str, parameters: &[(&str, &str)]) -> anyhow::Result<serde_json::Value> {
        let page = self.send(Method::GET, path, parameters, Mode::Direct).await?;
        ensure!(page.status == StatusCode::OK, page.complaint());
        let reply = serde_json::from_slice::<serde_json::Value>(&page.body).ok();
        reply.and_then(|mut reply| Some(reply.get_mut("data")?.take())).context("the reply is not Prometheus's")
    }

    async fn ask_prometheus(&self, query: &Query, mode: Mode) -> anyhow::Result<Page> {
        let (path, times) = match query.when {
            None => ("/api/v1/query", vec![]),
            Some(When::At { time_ms }) => ("/api/v1/query", vec![("time", time_ms)]),
            Some(When::Range { start_ms, end_ms, step_ms }) => {
                ("/api/v1/query_range", vec![("start", start_ms), ("end", end_ms), ("step", step_ms)])
            }
        };
        let times = Vec::from_iter(times.into_iter().map(|(name, millis)| (name, seconds(millis))));
        let form = times.iter().map(|(name, value)| (*name, &**value)).chain([("query", &*query.text)]);
        self.send(Method::POST, path, &Vec::from_iter(form), mode).await
    }

    async fn ask(&self, query: &Query, mode: Mode) -> anyhow::Result<Reply> {
        let sent = Instant::now();
        let page = match query.store {
            Store::Prometheus => self.ask_prometheus(query, mode).await?,
            _ => clickhouse::ask(self, &query.text, mode).await?,
        };
        let (took, label) = (sent.elapsed(), page.label());
        let answer = match query.store {
            _ if page.status != StatusCode::OK || page.headers.contains_key("x-clickhouse-exception-code") => {
                Err(page.complaint())
            }
            Store::Prometheus if page.body.trim_ascii_start().starts_with(b"{") => Ok(Answer::Series(page.body)),
            Store::Prometheus => Err("the reply is not Prometheus's".into()),
            _ => clickhouse::rows(&page.body).map(Answer::Rows).ok_or("the reply is not ClickHouse's".into()),
        };
        Ok(Reply { took, label, answer })
    }
}

impl Client {
    /// Fails if the query may write, or no whole reply came. An error of the store's own is a reply.
    pub async fn ask(&self, query: &Query, mode: Mode, timeout: Duration) -> anyhow::Result<Reply> {
        check_reads_only(query)?;
        let asking = async {
            match self {
                Self::Http(http) => http.ask(query, mode).await,
                Self::Postgres { upstream, longest_reply } => {
                    postgres::ask(upstream, &query.text, mode, timeout, *longest_reply).await
                }
            }
        };
        let reply = tokio::time::timeout(timeout, asking).await;
        let reply = reply.ok().with_context(|| format!("no reply within {timeout:?}"))??;
        ensure!(mode == Mode::Direct || reply.label.is_some(), "the reply is not Transom's: it names no route");
        Ok(reply)
    }
}
