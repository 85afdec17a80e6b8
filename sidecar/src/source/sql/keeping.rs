//! Stores a feed's settled panes, and takes them back once the store has shown which of them are still true.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::feed::{Feed, Feeds};
use super::stored::{BODY, Body, Measures, Note, Raw, body_name, note_name, prefix};
use super::tiling::SETTLING;
use super::{Changes, Marked, Terms};
use crate::archive::Shelf;
use crate::model::{Digest, Reason, Result, Slice};
use crate::panes::{Encoded, Key, Lasting};
use crate::plan::Rollup;

/// A body is written again for a few new panes only so often that it averages this many bytes a second.
const WRITE_RATE: f64 = 256e3;
/// Panes are held this many times over while they are encoded.
const COPIES: usize = 3;

/// What a feed has that could be stored, and what is.
#[derive(Default)]
pub struct Keeping {
    offered: HashMap<Key, Lasting>,
    written: Option<Written>,
}

struct Written {
    keys: Vec<Key>,
    note: Note,
    bytes: usize,
    at: Instant,
    /// Whether a larger pane has taken the place of one of them.
    has_grown: bool,
}

impl Written {
    fn new(keys: Vec<Key>, note: Note, bytes: usize) -> Self {
        Self { keys, note, bytes, at: Instant::now(), has_grown: false }
    }
}

fn is_true(key: &Key, changes: &Changes) -> bool {
    changes.generation(key.slice) == key.generation
}

impl Keeping {
    pub fn offer(&mut self, key: Key, pane: Lasting) {
        // A feed without bookmarks is never looked through otherwise.
        if self.offered.len() == self.offered.capacity() {
            self.offered.retain(|_, pane| pane.is_resident());
        }
        let replaces = self.offered.insert(key, pane).is_some_and(|old| !old.is_encoded);
        if let Some(written) = self.written.as_mut().filter(|written| replaces && written.keys.contains(&key)) {
            written.has_grown = true;
        }
    }
}

impl Feeds {
    /// Has the panes written that are worth it, and the notes that have changed. Blocks.
    pub fn store_settled(self: &Arc<Self>, is_closing: bool) {
        let Some(shelf) = &self.shelf else { return };
        for feed in self.all() {
            let Some(Marked { changes, bookmark }) = self.store.bookmark(&feed.rollup) else { continue };
            let (name, settled) = (body_name(&feed.rollup), self.settled(&feed, &changes));
            let mut keeping = feed.keeping.lock();
            let written = keeping.written.as_mut().filter(|_| !shelf.wants(&name));
            let known: HashSet<_> = written.iter().flat_map(|written| &written.keys).collect();
            let new: usize =
                settled.iter().filter(|(key, _)| !known.contains(key)).map(|(_, pane)| 1 + pane.bytes).sum();
            let is_due = |written: &Written| {
                let pause = Duration::from_secs_f64(written.bytes as f64 / WRITE_RATE);
                (new > 0 || written.has_grown)
                    && (is_closing || 2 * new > written.bytes || written.at.elapsed() > pause)
            };
            if written.as_deref().map_or(new > 0, is_due) {
                let (feeds, feed) = (Arc::downgrade(self), Arc::downgrade(&feed));
                shelf.put(&name, 0, move || feeds.upgrade()?.encode(&*feed.upgrade()?));
            } else if let Some(written) = written {
                let are_true = written.keys.iter().map(|key| is_true(key, &changes)).collect();
                let note = Note { body: written.note.body, bookmark, are_true };
                if note != std::mem::replace(&mut written.note, note.clone()) {
                    shelf.put(&note_name(&name), note.bookmark.len(), move || postcard::to_stdvec(&note).ok());
                }
            }
        }
    }

    fn settled(&self, feed: &Feed, changes: &Changes) -> Vec<(Key, Lasting)> {
        let (offered, settled) = (&mut feed.keeping.lock().offered, self.store.now() - SETTLING);
        // A pane that was filled after `changes` were taken has a later generation, and must stay.
        offered.retain(|key, pane| pane.is_resident() && key.generation >= changes.generation(key.slice));
        let panes = offered.iter().filter(|(key, _)| key.slice.end <= settled && is_true(key, changes));
        panes.map(|(key, pane)| (*key, pane.clone())).collect()
    }

    fn encode(&self, feed: &Feed) -> Option<Vec<u8>> {
        let settled = self.settled(feed, &self.store.bookmark(&feed.rollup)?.changes);
        let sizes = feed.bytes();
        let _room = self.panes.reserve(COPIES * settled.iter().fold(sizes, |sum, (_, pane)| sum + pane.bytes)).ok()?;
        let panes: Vec<_> = settled.into_iter().filter_map(|(key, pane)| Some((key, pane.encode()?))).collect();
        // What is taken after the panes knows of all that is in them.
        let dictionaries = feed.dictionaries.lock().clone();
        let dictionaries: Vec<_> = dictionaries.into_iter().map(|(keys, all)| (keys, all.encoded())).collect();
        let Marked { changes, bookmark } = self.store.bookmark(&feed.rollup)?;
        let keys: Vec<_> = panes.iter().map(|(key, _)| *key).collect();
        let are_true = keys.iter().map(|key| is_true(key, &changes)).collect();
        let note = Note { body: getrandom::u64().ok()?, bookmark, are_true };
        let body = Body {
            measures: Measures::of(&feed.rollup)?,
            types: Digest::of(&feed.types).0,
            note: note.clone(),
            dictionaries: dictionaries.iter().map(|(keys, bytes)| (keys.clone(), Raw(bytes))).collect(),
            panes: panes
                .iter()
                .map(|(key, bytes)| (key.summary.0, [key.slice.start, key.slice.end], Raw(bytes)))
                .collect(),
        };
        let bytes = postcard::to_stdvec(&body).ok()?;
        feed.keeping.lock().written = Some(Written::new(keys, note, bytes.len()));
        Some(bytes)
    }

    /// A stored feed that serves the rollup. Fails only if the run has no time left to find out.
    pub(super) fn restore(&self, rollup: &Rollup, terms: &Terms) -> Result<Option<Feed>> {
        let Some(shelf) = self.shelf.as_ref().filter(|_| !self.distrusts_shelf.load(Relaxed)) else { return Ok(None) };
        let (mut items, prefix) = (shelf.block_on(shelf.list(terms.allowance.until)), prefix(rollup));
        items.retain(|item| item.name.starts_with(&prefix) && item.name.ends_with(BODY));
        items.sort_by_key(|item| std::cmp::Reverse(item.written));
        for item in items {
            match self.restore_from(shelf, &item.name, rollup, terms) {
                Ok(None) => {}
                Err(reason @ (Reason::Cold | Reason::Cancelled)) => return Err(reason),
                Err(reason) => tracing::debug!(reason = reason.name(), "stored panes are not proved true"),
                restored => return restored,
            }
        }
        terms.allowance.afford(Duration::from_nanos(1)).map(|()| None)
    }

    fn restore_from(&self, shelf: &Shelf, name: &str, wanted: &Rollup, terms: &Terms) -> Result<Option<Feed>> {
        let (note_name, until) = (note_name(name), terms.allowance.until);
        let newer = async { if shelf.has(&note_name) { shelf.get(&note_name, until).await } else { None } };
        let (Some(object), newer) = shelf.block_on(async { tokio::join!(shelf.get(name, until), newer) }) else {
            return Ok(None);
        };
        let Ok(Body { measures, types, note, dictionaries, panes }) = postcard::from_bytes(&object.payload) else {
            shelf.discard(name);
            return Ok(None);
        };
        let Some(rollup) = measures.rollup(wanted).filter(|it| it.serves(wanted).is_some()) else { return Ok(None) };
        let feed = Feed::new(rollup.clone().into(), self.store.describe(&rollup, terms)?);
        (Digest::of(&feed.types).0 == types).then_some(()).ok_or(Reason::Untracked)?;
        let tile = |[start, end]: [_; 2]| Slice::new(start, end);
        let newer = newer.and_then(|newer| postcard::from_bytes::<Note>(&newer.payload).ok());
        let note = newer.filter(|newer| newer.body == note.body).unwrap_or(note);
        let reach = panes.iter().map(|pane| tile(pane.1)).reduce(Slice::hull).unwrap_or_default();
        let untouched = Changes::default();
        let mut missed = untouched.clone();
        let changes = self.store.resume(&rollup, (&note.bookmark, reach), &mut missed, terms)?;
        for (keys, Raw(bytes)) in dictionaries {
            feed.dictionary(&keys, &self.panes)?.extend_encoded(bytes)?;
        }
        let mut keys = Vec::new();
        for ((summary, bounds, Raw(bytes)), &was_true) in panes.into_iter().zip(&note.are_true) {
            let (summary, slice) = (Digest(summary), tile(bounds));
            let is_kept = was_true && missed.generation(slice) == untouched.generation(slice);
            // No tile has generation 0.
            let key = Key {
                source: feed.id,
                summary,
                slice,
                generation: if is_kept { changes.generation(slice) } else { 0 },
            };
            if is_kept {
                let pane = self.panes.hold(Encoded(bytes.into()))?;
                self.panes.insert(key, &pane);
                feed.keeping.lock().offer(key, Lasting::of_encoded(&pane));
            }
            keys.push(key);
        }
        feed.keeping.lock().written = Some(Written::new(keys, note, object.payload.len()));
        Ok(Some(feed))
    }

    /// Removes a feed's objects. Nothing is taken back in this scope any more, since the removal takes time.
    pub(super) fn disown(&self, feed: &Feed) {
        self.distrusts_shelf.store(true, Relaxed);
        let name = body_name(&feed.rollup);
        self.shelf.iter().for_each(|shelf| [&note_name(&name), &name].into_iter().for_each(|item| shelf.remove(item)));
    }
}
