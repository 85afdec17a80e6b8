//! Asks the store a query of Transom's own making, as a caller.

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, StatusCode};

use super::Proxy;
use super::encode::seconds;
use super::params::{Params, When};
use crate::model::{Reason, Reservation, Result};
use crate::source::prometheus::{Connection, Session};

/// A reply is held as text, parsed, and written again.
const COPIES: usize = 4;

pub struct StoreReply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    _room: Reservation,
}

impl Proxy {
    pub(super) async fn ask_store(&self, session: &Session, params: &Params) -> Result<StoreReply> {
        let millis = |millis: i64| format!("{millis}ms");
        let (target, mut form) = match params.when {
            When::Now => ("/api/v1/query", Vec::new()),
            When::At(time) => ("/api/v1/query", vec![("time", seconds(time))]),
            When::Range(grid, end) => {
                let form = vec![("start", seconds(grid.start)), ("end", seconds(end)), ("step", millis(grid.step))];
                ("/api/v1/query_range", form)
            }
        };
        form.push(("query", params.query.clone()));
        form.extend(params.lookback.map(|lookback| ("lookback_delta", millis(lookback))));
        form.extend(params.timeout.map(|timeout| ("timeout", millis(timeout.as_millis() as i64))));
        form.extend(params.limit.map(|limit| ("limit", limit.to_string())));
        let form = form.iter().map(|(name, value)| (*name, &**value));
        let mut reply = session.post_form(target, form).send().await.map_err(|_| Reason::StoreError)?;
        let (mut body, mut room) = (BytesMut::new(), self.shared.store.reserve(0)?);
        while let Some(bytes) = reply.chunk().await.map_err(|_| Reason::StoreError)? {
            room.grow_to(COPIES * (body.len() + bytes.len()))?;
            body.extend_from_slice(&bytes);
        }
        if reply.status() == StatusCode::OK {
            session.confirm_origin(Connection::of(&reply)).await?;
        }
        Ok(StoreReply { status: reply.status(), headers: reply.headers().clone(), body: body.freeze(), _room: room })
    }
}
