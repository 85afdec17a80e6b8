//! A feed: the panes of one rollup in one scope.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use prometheus_client::metrics::counter::Counter;

use super::tiling::{FINEST, cover};
use super::{Changes, Store, Terms};
use crate::executor::{Cover, Fetch, TableScan};
use crate::model::{ColumnType, Digest, FOREVER, Reason, Result, Slice, Table, Value};
use crate::panes::{Dictionary, Key, PaneStore, SourceId};
use crate::plan::Rollup;

/// Beyond so many, the one that was used longest ago is retired.
const MOST_FEEDS: usize = 512;
/// A dictionary may take one part in so many of the pane store.
const DICTIONARY_SHARE: usize = 4;
/// An ask that must beat the store fetches at most one part in so many of its window, or else a few finest tiles.
const FETCHED_SHARE: i64 = 8;

struct Feed {
    id: SourceId,
    rollup: Arc<Rollup>,
    types: Vec<ColumnType>,
    dictionaries: Mutex<HashMap<Vec<usize>, Arc<Dictionary>>>,
    fetching: Mutex<()>,
    used: Mutex<Instant>,
}

/// The feeds of one scope.
pub struct Feeds {
    pub store: Arc<dyn Store>,
    panes: Arc<PaneStore>,
    reads: Counter,
    feeds: Mutex<Vec<Arc<Feed>>>,
}

pub struct FeedScan {
    feeds: Arc<Feeds>,
    feed: Arc<Feed>,
    cover: Cover,
    changes: Arc<Changes>,
    terms: Terms,
}

impl Feeds {
    pub fn new(store: Arc<dyn Store>, panes: Arc<PaneStore>, reads: Counter) -> Arc<Self> {
        Arc::new(Self { store, panes, reads, feeds: Mutex::default() })
    }

    /// The oldest feed that has the rollup's groups and measures, and perhaps more measures.
    fn find(&self, rollup: &Rollup) -> Option<Arc<Feed>> {
        self.feeds.lock().iter().find(|feed| feed.rollup.serves(rollup).is_some()).cloned()
    }

    /// How many groups the rollup's feed has met, if that counts all of them.
    pub fn groups(&self, rollup: &Rollup) -> Option<usize> {
        let all = Vec::from_iter(0..rollup.keys.len());
        Some(self.find(rollup)?.dictionaries.lock().get(&all)?.count())
    }

    /// Brings the table's changes up to date. A new feed is started only by a run that may take its time.
    pub fn scan(self: &Arc<Self>, rollup: &Arc<Rollup>, window: Slice, terms: &Terms) -> Result<FeedScan> {
        self.retire(|feed| feed.dictionaries.lock().values().any(|dictionary| dictionary.is_full()));
        let cover = cover(window, self.store.now())?;
        let feed = match self.find(rollup) {
            Some(feed) => feed,
            None if terms.allowance.until.is_some() => return Err(Reason::Cold),
            None => self.start(rollup, terms)?,
        };
        *feed.used.lock() = Instant::now();
        let reach = cover.whole.iter().chain(&cover.cut).copied().reduce(Slice::hull).unwrap_or_default();
        let changes = self.store.changes(&feed.rollup, reach, terms)?;
        Ok(FeedScan { feeds: self.clone(), feed, cover, changes, terms: terms.clone() })
    }

    fn start(&self, rollup: &Arc<Rollup>, terms: &Terms) -> Result<Arc<Feed>> {
        let (types, used) = (self.store.describe(rollup, terms)?, Instant::now().into());
        let (dictionaries, fetching) = Default::default();
        let feed = Feed { id: SourceId::fresh(), rollup: rollup.clone(), types, dictionaries, fetching, used };
        let mut feeds = self.feeds.lock();
        if !feeds.iter().any(|feed| feed.rollup == *rollup) {
            feeds.push(Arc::new(feed));
        }
        let oldest = feeds.iter().min_by_key(|feed| *feed.used.lock()).filter(|_| feeds.len() > MOST_FEEDS);
        let oldest = oldest.map(|feed| feed.id);
        drop(feeds);
        self.retire(|feed| Some(feed.id) == oldest);
        self.find(rollup).ok_or(Reason::Cold)
    }

    pub fn retire_idle(&self, idle: Duration) {
        self.retire(|feed| feed.used.lock().elapsed() > idle);
    }

    fn retire(&self, is_done: impl Fn(&Feed) -> bool) {
        let gone: Vec<_> = self.feeds.lock().extract_if(.., |feed| is_done(feed)).map(|feed| feed.id).collect();
        if !gone.is_empty() {
            self.panes.purge(|key| gone.contains(&key.source));
        }
    }
}

impl Drop for Feeds {
    fn drop(&mut self) {
        self.panes.forget(self.feeds.get_mut().iter().map(|feed| feed.id));
    }
}

impl TableScan for FeedScan {
    fn rollup(&self) -> &Rollup {
        &self.feed.rollup
    }

    fn types(&self) -> &[ColumnType] {
        &self.feed.types
    }

    fn cover(&self) -> &Cover {
        &self.cover
    }

    fn key(&self, summary: Digest, slice: Slice) -> Key {
        Key { source: self.feed.id, summary, slice, generation: self.changes.generation(slice) }
    }

    fn dictionary(&self, keys: &[usize]) -> Result<Arc<Dictionary>> {
        let (panes, types) = (&self.feeds.panes, || keys.iter().map(|&key| self.feed.types[key]).collect());
        let room = panes.reserve(0)?;
        let new = || Arc::new(Dictionary::new(types(), room, panes.capacity() / DICTIONARY_SHARE));
        Ok(self.feed.dictionaries.lock().entry(keys.into()).or_insert_with(new).clone())
    }

    fn turn(&self, tiles: &[Slice]) -> Result<MutexGuard<'_, ()>> {
        let width =
            |tiles: &[Slice]| tiles.iter().filter(|tile| tile.end != FOREVER).map(|tile| tile.width()).sum::<i64>();
        let allowance = &self.terms.allowance;
        if allowance.until.is_some() && width(tiles) > (width(&self.cover.whole) / FETCHED_SHARE).max(4 * FINEST) {
            return Err(Reason::Cold);
        }
        allowance.lock(&self.feed.fetching)
    }

    fn collate(&self, texts: &[&Value]) -> Result<Vec<usize>> {
        self.feeds.store.collate(texts, &self.terms)
    }

    fn fetch(&self, fetch: &Fetch) -> Result<Table> {
        self.terms.allowance.afford(Duration::from_millis(1))?;
        self.feeds.reads.inc();
        let table = self.feeds.store.fetch(&self.feed.rollup, fetch, &self.terms)?;
        let width = self.feed.rollup.width() + usize::from(fetch.step != crate::executor::Step::Whole);
        if table.columns.len() == width { Ok(table) } else { Err(Reason::StoreError) }
    }
}
