//! What the messages that pass tell of a session: whether it is idle, what it has prepared, and its settings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;

use super::glance::{Interest, glance};
use crate::model::Digest;
use crate::source::postgres::wire::Reader;

/// Of the text of the statements that one session remembers.
const MOST_PREPARED_BYTES: usize = 1 << 20;
/// The reported settings under which the store reads a statement's literals, when it is prepared.
const READING_SETTINGS: [&[u8]; 5] =
    [b"TimeZone", b"DateStyle", b"IntervalStyle", b"client_encoding", b"standard_conforming_strings"];

#[derive(Clone)]
pub struct Prepared {
    pub text: Arc<str>,
    pub interest: Interest,
    pub read_under: Digest,
}

/// It may take a session for busier than it is, which only forwards queries, but never for less busy.
pub struct Traffic {
    /// How many times the store has yet to say that it is ready.
    awaited: usize,
    /// Whether extended messages were sent that no Sync has followed.
    is_batch_open: bool,
    /// Whether anything that is awaited runs a statement.
    is_running: bool,
    syncs_since_execute: usize,
    /// Syncs that the running COPY will swallow.
    swallowed: usize,
    pub status: u8,
    /// When the store last finished a statement of the client's.
    pub finished: Option<Instant>,
    /// Whether `transom.mode` or `transom.accuracy` may have been set since this was cleared.
    pub has_new_wish: bool,
    /// Only the statements of some interest. SQL can replace a named one unseen.
    prepared: HashMap<Vec<u8>, Prepared>,
    settings: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Traffic {
    /// Of a session that has been let in, and awaits its first ReadyForQuery.
    pub fn new() -> Self {
        Self {
            awaited: 1,
            is_batch_open: false,
            is_running: false,
            syncs_since_execute: 0,
            swallowed: 0,
            status: b'I',
            finished: None,
            has_new_wish: false,
            prepared: HashMap::default(),
            settings: BTreeMap::new(),
        }
    }

    /// Whether the store has answered all that it was sent.
    pub fn is_quiet(&self) -> bool {
        self.awaited == 0 && !self.is_batch_open
    }

    pub fn is_idle(&self) -> bool {
        self.is_quiet() && self.status == b'I'
    }

    /// Whether the store will be quiet without more from the client, and without running anything. Drivers close
    /// a statement without waiting, just ahead of their next.
    pub fn is_soon_quiet(&self) -> bool {
        !self.is_running && !self.is_batch_open
    }

    pub fn prepared(&self, name: &[u8]) -> Option<&Prepared> {
        self.prepared.get(name)
    }

    pub fn reading_settings(&self) -> Digest {
        Digest::of(READING_SETTINGS.map(|name| self.settings.get(name)))
    }

    pub fn interest(&self, tag: u8, mut body: Reader) -> Option<Interest> {
        match tag {
            b'Q' => glance(body.text()?),
            b'P' => glance(body.text().and(body.text())?),
            b'B' if !self.prepared.is_empty() => Some(self.prepared(body.text().and(body.text())?)?.interest),
            _ => None,
        }
    }

    /// Notes a message of the client's. The body is missing if it is too long to look at.
    pub fn sent(&mut self, tag: u8, body: Option<Reader>, interest: Option<Interest>) {
        self.has_new_wish |= interest == Some(Interest::Wish);
        match tag {
            b'Q' => drop(self.prepared.remove(&b""[..])),
            b'P' => self.prepare(body, interest),
            b'C' => {
                if let Some(name) = body.and_then(|body| Reader(body.0.strip_prefix(b"S")?).text()) {
                    self.prepared.remove(name);
                }
            }
            _ => {}
        }
        match tag {
            b'Q' | b'F' => (self.awaited, self.is_running) = (self.awaited + 1, true),
            b'E' => (self.is_batch_open, self.is_running, self.syncs_since_execute) = (true, true, 0),
            b'P' | b'B' | b'D' | b'C' => self.is_batch_open = true,
            b'S' => {
                (self.awaited, self.is_batch_open) = (self.awaited + 1, false);
                self.syncs_since_execute += 1;
            }
            _ => {}
        }
    }

    fn prepare(&mut self, body: Option<Reader>, interest: Option<Interest>) {
        let mut body = body.unwrap_or(Reader(b"\0"));
        let name = body.text().unwrap_or_default();
        let before = self.prepared.remove(name);
        // After an error the store skips messages, and would keep the unnamed statement that it had.
        let Some(interest) = interest.filter(|_| !name.is_empty() || !self.is_batch_open) else { return };
        let Some(text) = body.text().and_then(|text| str::from_utf8(text).ok()) else { return };
        if self.prepared.iter().map(|(name, known)| name.len() + known.text.len()).sum::<usize>() < MOST_PREPARED_BYTES
        {
            // If the name is taken, the store refuses this statement and keeps the old one.
            let kept = before.filter(|before| !name.is_empty() && *before.text == *text);
            let new = || Prepared { text: text.into(), interest, read_under: self.reading_settings() };
            let prepared = kept.unwrap_or_else(new);
            self.prepared.insert(name.to_vec(), prepared);
        }
    }

    /// Notes a message of the store's. Only those of `Z` and `S` need their body.
    pub fn received(&mut self, tag: u8, mut body: Reader) {
        match tag {
            b'Z' => {
                // One too many means that the count is lost, and the session never seems idle again.
                self.awaited = self.awaited.checked_sub(1).unwrap_or(usize::MAX / 2);
                self.syncs_since_execute = self.syncs_since_execute.min(self.awaited);
                self.status = body.0.first().copied().unwrap_or(b'E');
                if self.is_running {
                    (self.finished, self.is_running) = (Some(Instant::now()), !self.is_quiet());
                }
            }
            b'S' => drop(self.set(body.text().unwrap_or_default(), body.text().unwrap_or_default())),
            // Drivers send a Sync before they know that the statement is a COPY, and the store ignores it.
            b'G' if self.awaited == self.syncs_since_execute => self.swallowed = self.awaited,
            b'C' => self.awaited -= std::mem::take(&mut self.swallowed).min(self.awaited),
            // A COPY that fails may not have read as far as that Sync.
            b'E' => self.swallowed = 0,
            _ => {}
        }
    }

    /// Returns whether that is news to the client.
    pub fn set(&mut self, name: &[u8], value: &[u8]) -> bool {
        self.settings.insert(name.to_vec(), value.to_vec()).is_none_or(|before| before != value)
    }
}
