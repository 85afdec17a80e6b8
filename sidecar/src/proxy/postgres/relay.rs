//! Moves bytes between a client and its session on the store, and pauses where Transom has something to do.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes, BytesMut};
use tokio::sync::Notify;

use super::glance::Interest;
use super::request::extent;
use super::traffic::Traffic;
use crate::model::Reason;
use crate::proxy::Shared;
use crate::proxy::headers::Route;
use crate::source::postgres::wire::{HEAD, Link, Reader, head};

/// Longer messages stream through unseen.
pub const LONGEST_REQUEST: usize = 64 << 10;
/// A side is not read while the other has this much to write.
const BACKLOG: usize = 64 << 10;

pub enum Pause {
    /// The store is quiet, and the client's input starts with this many bytes that are of interest.
    Before(Interest, usize),
    /// The query that was being timed has ended, and whether it succeeded.
    Timed(bool),
    /// The client has said goodbye to an idle session.
    Left,
}

pub struct Relay {
    pub client: Link,
    pub store: Link,
    pub traffic: Traffic,
    /// How the last query was answered.
    pub route: Route,
    shared: Arc<Shared>,
    /// Keeps the thread awake for the next message.
    stirred: Arc<Notify>,
    /// A replication connection speaks another language.
    is_opaque: bool,
    /// What is left of the message that is passing: the client's, and the store's.
    unfinished: [usize; 2],
    /// The route of the request at the start of the client's input, once that is decided.
    decided: Option<Route>,
    is_released: bool,
    /// Rows for the client, ahead of the store's next ReadyForQuery.
    spliced: Option<Bytes>,
    timed: Option<bool>,
}

fn pass(from: &mut BytesMut, to: &mut BytesMut, unfinished: &mut usize) {
    let count = from.len().min(*unfinished);
    to.extend_from_slice(&from[..count]);
    from.advance(count);
    *unfinished -= count;
}

impl Relay {
    pub fn new(client: Link, store: Link, is_opaque: bool, shared: Arc<Shared>, stirred: Arc<Notify>) -> Self {
        let (traffic, route) = (Traffic::new(), Route::Upstream(Reason::NotAQuery));
        let (unfinished, decided, is_released, spliced, timed) = Default::default();
        Self {
            client,
            store,
            traffic,
            route,
            shared,
            stirred,
            is_opaque,
            unfinished,
            decided,
            is_released,
            spliced,
            timed,
        }
    }

    /// Whether Transom may use the store's session, or write to the client.
    pub fn is_idle(&self) -> bool {
        self.traffic.is_idle() && self.unfinished == [0, 0] && self.client.input.is_empty()
    }

    /// Lets the message go on that the relay paused before.
    pub fn release(&mut self) {
        self.is_released = true;
    }

    pub fn forward(&mut self, reason: Reason, is_timed: bool) {
        (self.is_released, self.decided, self.timed) = (true, Some(Route::Upstream(reason)), is_timed.then_some(true));
    }

    /// Replies to the request of `len` bytes. The store is sent `instead`, and its replies to that come first.
    pub fn answer(&mut self, len: usize, instead: Bytes, rows: Bytes, route: Route) {
        self.client.input.advance(len);
        self.count(route);
        if instead.is_empty() {
            self.client.output.extend_from_slice(&rows);
            self.client.output.extend_from_slice(b"Z\0\0\0\x05I");
        }
        let mut rest = &instead[..];
        while let Ok(Some((tag, length))) = head(rest) {
            let body = Reader(&rest[HEAD..length]);
            self.traffic.sent(tag, Some(body), self.traffic.interest(tag, body));
            (rest, self.spliced) = (&rest[length..], Some(rows.clone()));
        }
        self.store.output.extend_from_slice(&instead);
    }

    fn count(&mut self, route: Route) {
        route.count(&self.shared.metrics);
        self.route = route;
    }

    pub fn poll(&mut self, context: &mut Context) -> Poll<io::Result<Pause>> {
        loop {
            let pause = match self.pass_replies()? {
                None => self.pass_requests()?,
                pause => pause,
            };
            let _ = self.client.poll_flush(context)?;
            if let Some(pause) = pause {
                return Poll::Ready(Ok(pause));
            }
            let was_blocked = self.store.output.len() >= BACKLOG;
            // The store's last words may be still unread, and they say why it is gone.
            let is_store_open = !matches!(self.store.poll_flush(context), Poll::Ready(Err(_)));
            let mut has_moved = was_blocked && self.store.output.len() < BACKLOG;
            if self.client.output.len() < BACKLOG {
                has_moved |= self.store.poll_read(context)?.is_ready();
            }
            if is_store_open && self.store.output.len() < BACKLOG && self.client.input.len() <= LONGEST_REQUEST {
                has_moved = has_moved || self.client.poll_read(context)?.is_ready();
            }
            if !has_moved {
                return Poll::Pending;
            }
            self.stirred.notify_one();
        }
    }

    fn pass_requests(&mut self) -> io::Result<Option<Pause>> {
        loop {
            pass(&mut self.client.input, &mut self.store.output, &mut self.unfinished[0]);
            let input = &self.client.input;
            let Some((tag, length)) = head(input)? else { return Ok(None) };
            let is_read = matches!(tag, b'Q' | b'P' | b'B' | b'C') && length <= LONGEST_REQUEST && !self.is_opaque;
            if is_read && input.len() < length {
                return Ok(None);
            }
            let body = is_read.then(|| Reader(&input[HEAD..length]));
            let interest = body.and_then(|body| self.traffic.interest(tag, body));
            let is_free = self.traffic.is_quiet() && self.unfinished[1] == 0;
            if tag == b'X' && is_free && self.traffic.is_idle() {
                return Ok(Some(Pause::Left));
            }
            if let Some(interest) = interest.filter(|&interest| interest != Interest::Wish)
                && !self.is_released
                && self.traffic.is_soon_quiet()
            {
                let extent = if interest == Interest::Aggregate { extent(input) } else { Some(length) };
                match extent {
                    Some(extent) if is_free => return Ok(Some(Pause::Before(interest, extent))),
                    None if input.len() > LONGEST_REQUEST => {}
                    _ => return Ok(None),
                }
            }
            self.traffic.sent(tag, body, interest);
            (self.unfinished[0], self.is_released) = (length, false);
            if matches!(tag, b'Q' | b'B') && interest != Some(Interest::Label) {
                let reason = match interest {
                    Some(Interest::Aggregate) if self.traffic.status != b'I' => Reason::InTransaction,
                    Some(Interest::Aggregate) => Reason::Pipelined,
                    _ if length > LONGEST_REQUEST => Reason::TooLarge,
                    _ => Reason::NotAQuery,
                };
                let route = self.decided.take().unwrap_or(Route::Upstream(reason));
                self.count(route);
            } else if tag == b'S' {
                self.decided = None;
            }
        }
    }

    fn pass_replies(&mut self) -> io::Result<Option<Pause>> {
        let mut pause = None;
        loop {
            pass(&mut self.store.input, &mut self.client.output, &mut self.unfinished[1]);
            let input = &self.store.input;
            let Some((tag, length)) = head(input)? else { return Ok(pause) };
            let body = match (tag, input.get(HEAD..length)) {
                (b'Z' | b'S', None) => return Ok(pause),
                (_, body) => Reader(body.unwrap_or_default()),
            };
            self.traffic.received(tag, body);
            self.unfinished[1] = length;
            if tag == b'E' {
                (self.spliced, self.timed) = (None, self.timed.and(Some(false)));
            } else if matches!(tag, b'S' | b'Z') {
                // The store reports changed settings last, just before it is ready.
                self.client.output.extend_from_slice(&self.spliced.take().unwrap_or_default());
                pause = pause.or(self.timed.take_if(|_| tag == b'Z').map(Pause::Timed));
            }
        }
    }
}
