//! Sends Transom's own queries to the store, as one caller.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderMap, Method, StatusCode};

use super::Server;
use super::row_binary::{self, Rows};
use crate::model::{Reason, Reservation, Result};
use crate::source::Allowance;
use crate::source::upstream::Caller;

/// A store that takes longer is taken to be gone.
const TIMEOUT: Duration = Duration::from_secs(600);

pub struct Line {
    pub server: Arc<Server>,
    pub caller: Caller,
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
    /// Blocks. `more` are parameters for this request alone.
    pub fn send(&self, sql: String, more: &[(String, String)], allowance: &Allowance) -> Result<Reply> {
        // Without waiting, an error could follow a status of 200.
        let more = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(more)
            .append_pair("wait_end_of_query", "1")
            .finish();
        let target = format!("/?{}", [&*self.caller.parameters, &more].join("&").trim_start_matches('&'));
        let request =
            self.server.upstream.request(Method::POST, &target, self.caller.headers.clone(), self.caller.identity);
        let exchange = async {
            let mut reply = request.body(sql).send().await.map_err(failed)?;
            let code = reply.headers().get("x-clickhouse-exception-code");
            if code.is_some() || reply.status() != StatusCode::OK {
                // The store's message may quote the caller's data.
                tracing::debug!(status = %reply.status(), ?code, "the store turned down a query");
                let is_refusal = matches!(reply.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
                return Err(if is_refusal { Reason::Refused } else { Reason::StoreError });
            }
            let (headers, mut body, mut room) = (reply.headers().clone(), Vec::new(), self.server.store.reserve(0)?);
            while let Some(chunk) = reply.chunk().await.map_err(failed)? {
                room.grow_to(2 * (body.len() + chunk.len()))?;
                body.extend_from_slice(&chunk);
            }
            Ok(Reply { headers, body, room })
        };
        let (until, late) =
            allowance.gives_up.map_or((Instant::now() + TIMEOUT, Reason::StoreError), |at| (at, Reason::Cold));
        self.server.runtime.block_on(async {
            let exchange = tokio::time::timeout_at(until.into(), allowance.cancelled.run_until_cancelled(exchange));
            exchange.await.map_err(|_| late)?.ok_or(Reason::Cancelled)?
        })
    }

    pub fn rows_with(&self, sql: &str, more: &[(String, String)], allowance: &Allowance) -> Result<(Rows, HeaderMap)> {
        let mut reply = self.send(format!("{sql}\nFORMAT RowBinaryWithNamesAndTypes"), more, allowance)?;
        Ok((row_binary::read(&reply.body, &mut reply.room)?, reply.headers))
    }

    pub fn rows(&self, sql: &str, allowance: &Allowance) -> Result<Rows> {
        self.rows_with(sql, &[], allowance).map(|reply| reply.0)
    }
}
