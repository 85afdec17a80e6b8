//! The objects that belong together, such as those of one feed in one scope.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use bytes::Bytes;

use super::envelope::{self, Unreadable};
use super::ledger::Entry;
use super::name::Name;
use super::place::Place;
use super::writer::{Encode, Job};
use super::{Inner, PAUSE};
use crate::model::Reservation;

/// A read that is given up after this long counts as a failure of the place, and not as the reader's hurry.
const SLOW: Duration = Duration::from_millis(500);

/// An item is named by 1 to 200 of `a-z`, `0-9`, `-` and `_`. Its name should tell the kind of its payload, and a
/// payload that older releases would misread needs a new kind.
#[derive(Clone)]
pub struct Shelf {
    inner: Arc<Inner>,
    name: String,
}

pub struct Item {
    pub name: String,
    pub bytes: u64,
    pub written: SystemTime,
}

/// A payload, which counts against the memory budget until this is dropped.
pub struct Object {
    pub payload: Bytes,
    _room: Reservation,
}

impl Shelf {
    pub(super) fn new(inner: Arc<Inner>, name: String) -> Self {
        Self { inner, name }
    }

    fn name_of(&self, item: &str) -> Option<Name> {
        let name = Name::new(&self.name, item);
        debug_assert!(name.is_some(), "{item:?} cannot name an item");
        name
    }

    /// Whether the item was there when this process last looked. Does no I/O.
    pub fn has(&self, item: &str) -> bool {
        self.name_of(item).is_some_and(|name| self.inner.ledger.lock().has(&name))
    }

    /// Whether the item is missing, and was not evicted lately. Does no I/O.
    pub fn wants(&self, item: &str) -> bool {
        self.name_of(item).is_some_and(|name| self.inner.ledger.lock().wants(&name))
    }

    /// Has an item written in the background, in place of any that has its name. False if too much is waiting.
    ///
    /// `encode` runs later on a thread that may block, and gives nothing if it has changed its mind. `pinned` is the
    /// memory that it keeps alive until then.
    pub fn put(&self, item: &str, pinned: usize, encode: impl FnOnce() -> Option<Vec<u8>> + Send + 'static) -> bool {
        self.push(item, pinned, Some(Box::new(encode)))
    }

    /// Has an item removed, after all that was put before.
    pub fn remove(&self, item: &str) {
        self.push(item, 0, None);
    }

    fn push(&self, item: &str, pinned: usize, encode: Option<Encode>) -> bool {
        self.name_of(item).is_some_and(|name| self.inner.queue.push(Job { name, pinned, encode }))
    }

    /// The items that are there now, by name. None, if that cannot be found out by `until`.
    pub async fn list(&self, until: Option<Instant>) -> Vec<Item> {
        if self.attempt(until, self.inner.survey(Some(&self.name))).await.is_none() {
            return Vec::new();
        }
        self.known()
    }

    /// The items that were there when this process last looked. Does no I/O.
    pub fn known(&self) -> Vec<Item> {
        let item = |(name, Entry { bytes, written }): (&Name, _)| Item { name: name.item.clone(), bytes, written };
        self.inner.ledger.lock().on_shelf(&self.name).map(item).collect()
    }

    /// An item's payload, if it is there, is whole, fits in memory and comes by `until`.
    pub async fn get(&self, item: &str, until: Option<Instant>) -> Option<Object> {
        self.attempt(until, self.read(self.name_of(item)?)).await?
    }

    /// Waits for `list` or `get` on a thread that may block.
    pub fn block_on<T>(&self, request: impl Future<Output = T>) -> T {
        self.inner.runtime.block_on(request)
    }

    async fn read(&self, name: Name) -> Result<Option<Object>> {
        let inner = &self.inner;
        let Some(found) = inner.place.find(&name).await? else {
            inner.note(|ledger| ledger.remove(&name));
            inner.count("missing", 1);
            return Ok(None);
        };
        let Ok(room) = inner.panes.reserve(found.meta.size as usize) else { return Ok(None) };
        let (content, own) = (Place::read(found).await?, name.clone());
        match tokio::task::spawn_blocking(move || envelope::open(&own, &content)).await? {
            Ok(payload) => {
                inner.count("read", 1);
                return Ok(Some(Object { payload, _room: room }));
            }
            Err(Unreadable::Newer) => inner.count("newer", 1),
            Err(Unreadable::Damaged) => self.discard(&name.item),
        }
        Ok(None)
    }

    /// Removes an item whose payload makes no sense, so that a good one can take its place.
    pub fn discard(&self, item: &str) {
        tracing::debug!(shelf = self.name, item, "a stored object is damaged");
        self.inner.count("damaged", 1);
        self.name_of(item).inspect(|name| self.inner.note(|ledger| ledger.remove(name)));
        self.remove(item);
    }

    async fn attempt<T>(&self, until: Option<Instant>, request: impl Future<Output = Result<T>>) -> Option<T> {
        let began = Instant::now();
        if began < *self.inner.reads_resume.lock() {
            return None;
        }
        let outcome = match until {
            None => request.await,
            Some(until) => match tokio::time::timeout_at(until.into(), request).await {
                Ok(outcome) => outcome,
                Err(_) if began.elapsed() < SLOW => return None,
                Err(_) => Err(anyhow!("no reply in {:?}", began.elapsed())),
            },
        };
        let failed = |error: &anyhow::Error| {
            *self.inner.reads_resume.lock() = Instant::now() + PAUSE;
            self.inner.failed(error);
        };
        outcome.inspect_err(failed).ok()
    }
}
