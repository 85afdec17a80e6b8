//! Sends Transom's own queries to the store, as one caller and to one server.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use http::header::CONNECTION;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use tokio::time::{timeout, timeout_at};

use super::Server;
use super::row_binary::{self, Rows};
use super::seal::{self, NODE};
use crate::model::{Reason, Reservation, Result};
use crate::source::Allowance;
use crate::source::upstream::Caller;
use crate::sql::clickhouse::quoted;

/// A store that takes longer is taken to be gone.
const TIMEOUT: Duration = Duration::from_secs(600);
/// A reply starts only once it is ready, so one that pauses for this long has stalled.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A server that a balancer passes over so many times in a row is taken to be gone.
const MOST_MISSES: usize = 32;
/// The code of an exception from `throwIf`.
const THROWN: &str = "395";
const FORMAT: &str = "\nFORMAT RowBinaryWithNamesAndTypes";

pub struct Line {
    pub server: Arc<Server>,
    caller: Caller,
    /// The server that answered first. Its URL may lead to others too, whose data may be unlike its own.
    node: OnceLock<String>,
    is_lost: AtomicBool,
}

pub struct Reply {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    room: Reservation,
}

fn failed(error: reqwest::Error) -> Reason {
    tracing::debug!(error = %error.without_url(), "a request to the store failed");
    Reason::StoreError
}

impl Line {
    pub fn new(server: Arc<Server>, caller: Caller) -> Self {
        Self { server, caller, node: OnceLock::new(), is_lost: false.into() }
    }

    /// Whether only other servers answer by now.
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed)
    }

    /// Blocks. Any server may answer. `more` are parameters for this request alone.
    pub fn send(&self, sql: String, more: &[(String, String)], allowance: &Allowance) -> Result<Reply> {
        self.exchange(sql, more, self.caller.headers.clone(), allowance)?.ok_or(Reason::StoreError)
    }

    /// Nothing if the query has raised an exception of its own.
    fn exchange(
        &self,
        sql: String,
        more: &[(String, String)],
        headers: HeaderMap,
        allowance: &Allowance,
    ) -> Result<Option<Reply>> {
        // Without waiting, an error could follow a status of 200.
        let more = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(more)
            .append_pair("wait_end_of_query", "1")
            .finish();
        let target = format!("/?{}", [&*self.caller.parameters, &more].join("&").trim_start_matches('&'));
        let request = self.server.upstream.request(Method::POST, &target, headers, self.caller.identity);
        let exchange = async {
            let mut reply = request.body(sql).send().await.map_err(failed)?;
            let code = reply.headers().get("x-clickhouse-exception-code");
            if code.is_some_and(|code| code == THROWN) {
                return Ok(None);
            }
            if code.is_some() || reply.status() != StatusCode::OK {
                // The store's message may quote the caller's data.
                tracing::debug!(status = %reply.status(), ?code, "the store turned down a query");
                let is_refusal = matches!(reply.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
                return Err(if is_refusal { Reason::Refused } else { Reason::StoreError });
            }
            let (headers, mut body, mut room) = (reply.headers().clone(), Vec::new(), self.server.store.reserve(0)?);
            while let Some(chunk) =
                timeout(LONGEST_PAUSE, reply.chunk()).await.or(Err(Reason::StoreError))?.map_err(failed)?
            {
                room.grow_to(2 * (body.len() + chunk.len()))?;
                body.extend_from_slice(&chunk);
            }
            Ok(Some(Reply { headers, body, room }))
        };
        let (until, late) = allowance
            .gives_up
            .or(allowance.until)
            .map_or((Instant::now() + TIMEOUT, Reason::StoreError), |at| (at, Reason::Cold));
        self.server.runtime.block_on(async {
            let exchange = timeout_at(until.into(), allowance.while_wanted(exchange));
            exchange.await.map_err(|_| late)??
        })
    }

    /// The result of a statement that cannot be sealed, and the reply's headers. Two replies must agree on it.
    pub fn rows_twice(&self, sql: &str, more: &[(String, String)], allowance: &Allowance) -> Result<(Rows, HeaderMap)> {
        let send = || self.send(format!("{sql}{FORMAT}"), more, allowance);
        let (mut reply, again) = (send()?, send()?);
        (reply.body == again.body).then_some(()).ok_or(Reason::StoreError)?;
        Ok((row_binary::read(&reply.body, &mut reply.room)?, reply.headers))
    }

    /// One row of aggregates. If `session` names one of the caller's HTTP sessions, any server may answer.
    pub fn row(&self, columns: &str, from: &str, session: &[(String, String)], allowance: &Allowance) -> Result<Rows> {
        let sql = seal::sealed_row(columns, from);
        if session.is_empty() {
            return self.sealed(|_| sql.clone(), allowance);
        }
        let mut reply = self.send(sql + FORMAT, session, allowance)?;
        Ok(seal::open(&reply.body, &mut reply.room)?.1)
    }

    pub fn rows(&self, sql: &str, allowance: &Allowance) -> Result<Rows> {
        self.sealed(|node| seal::sealed(sql, node), allowance)
    }

    /// The plan of `SELECT columns FROM rest`, and the server's name. To seal it would take more rights than to select.
    pub fn explain(&self, columns: &str, rest: &str, allowance: &Allowance) -> Result<(Rows, &str)> {
        let node = self.node.get().ok_or(Reason::Internal)?;
        let guard = format!("(SELECT throwIf({NODE} != {}))", quoted(node));
        let sql = || format!("EXPLAIN actions = 1 SELECT {columns}, {guard} FROM {rest}");
        self.pinned(sql, |mut reply| Ok(Some((row_binary::read(&reply.body, &mut reply.room)?, &**node))), allowance)
    }

    fn sealed(&self, sql: impl Fn(Option<&str>) -> String, allowance: &Allowance) -> Result<Rows> {
        let open = |mut reply: Reply| {
            let (node, rows) = seal::open(&reply.body, &mut reply.room)?;
            Ok((*self.node.get_or_init(|| node.clone()) == node).then_some(rows))
        };
        self.pinned(|| sql(self.node.get().map(String::as_str)), open, allowance)
    }

    /// Asks until `read` finds that the line's own server has answered.
    fn pinned<T>(
        &self,
        sql: impl Fn() -> String,
        read: impl Fn(Reply) -> Result<Option<T>>,
        allowance: &Allowance,
    ) -> Result<T> {
        for misses in (0..MOST_MISSES).take_while(|_| !self.is_lost()) {
            let mut headers = self.caller.headers.clone();
            // A balancer may choose once for each connection.
            headers.extend((misses % 2 == 1).then_some((CONNECTION, HeaderValue::from_static("close"))));
            if let Some(found) = self.exchange(sql() + FORMAT, &[], headers, allowance)?.map_or(Ok(None), &read)? {
                return Ok(found);
            }
        }
        if !self.is_lost.swap(true, Relaxed) {
            tracing::info!(was = self.node.get(), "another ClickHouse server answers now, so its panes start afresh");
        }
        Err(Reason::Cold)
    }
}
