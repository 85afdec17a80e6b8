//! The headers and bodies that pass through, and what their buffers take of the budget.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use http::header::CONNECTION;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::Sleep;

use super::Response;
use crate::model::{Reason, Reservation};
use crate::panes::PaneStore;

/// Past this length a reply grows the buffers between the store and a slow client, up to the second of these.
const SHORT_REPLY: u64 = 48 << 10;
const STREAM_BYTES: usize = 2 << 20;
const ROOM_RETRY: Duration = Duration::from_millis(20);
/// Headers that are about one connection.
const HOP_BY_HOP: [&str; 8] =
    ["connection", "expect", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"];

pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<String> = listed.flat_map(|names| names.split(',')).map(|name| name.trim().into()).collect();
    for name in listed.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

/// Has a reply that turns out to be long wait for room in the budget before more of it is read.
pub fn budgeted(reply: Response, store: &Arc<PaneStore>) -> Response {
    if reply.body().size_hint().upper().is_some_and(|length| length <= SHORT_REPLY) {
        return reply;
    }
    let store = store.clone();
    reply.map(|body| reqwest::Body::wrap(Budgeted { body, store, passed: 0, room: None, pause: None }))
}

struct Budgeted {
    body: reqwest::Body,
    store: Arc<PaneStore>,
    passed: u64,
    room: Option<Reservation>,
    pause: Option<Pin<Box<Sleep>>>,
}

impl Body for Budgeted {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<reqwest::Result<Frame<Bytes>>>> {
        while self.passed > SHORT_REPLY && self.room.is_none() {
            if let Some(pause) = &mut self.pause {
                ready!(pause.as_mut().poll(context));
            }
            self.room = self.store.reserve(STREAM_BYTES).ok();
            self.pause = self.room.is_none().then(|| Box::pin(tokio::time::sleep(ROOM_RETRY)));
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        self.passed += frame.iter().flatten().filter_map(Frame::data_ref).map(|data| data.len() as u64).sum::<u64>();
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// It counts against the budget for as long as anyone has it.
struct Buffered {
    bytes: Vec<u8>,
    room: Option<Reservation>,
}

impl AsRef<[u8]> for Buffered {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// All of a body of at most `limit` bytes. Any other is given back whole, as a stream, with the reason.
pub async fn read_up_to(mut body: Incoming, limit: usize, store: &PaneStore) -> Result<Bytes, (reqwest::Body, Reason)> {
    let mut read = Buffered { bytes: Vec::new(), room: store.reserve(0).ok() };
    let (failure, reason) = loop {
        match body.frame().await {
            None => return Ok(Bytes::from_owner(read)),
            Some(Ok(frame)) => read.bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
            Some(Err(error)) => break (Some(Err(error)), Reason::Unparsed),
        }
        if read.bytes.len() > limit {
            break (None, Reason::TooLarge);
        }
        if read.room.as_mut().is_none_or(|room| room.grow_to(read.bytes.capacity()).is_err()) {
            break (None, Reason::OverBudget);
        }
    };
    let so_far = stream::iter([Ok(Bytes::from_owner(read))].into_iter().chain(failure));
    Err((reqwest::Body::wrap_stream(so_far.chain(body.into_data_stream())), reason))
}
