//! A feed: the panes of one rollup in one scope.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use prometheus_client::metrics::counter::Counter;

use super::keeping::Keeping;
use super::tiling::{FINEST, cover};
use super::{Changes, Store, Terms};
use crate::archive::Shelf;
use crate::executor::{Cover, Fetch, TableScan};
use crate::model::{ColumnType, Digest, FOREVER, Reason, Result, Slice, Table, Value};
use crate::panes::{Dictionary, Key, Lasting, PaneStore, SourceId};
use crate::plan::Rollup;
use crate::source::Turn;

/// Beyond so many, the one that was used longest ago is retired.
const MOST_FEEDS: usize = 512;
/// A dictionary may take one part in so many of the pane store.
const DICTIONARY_SHARE: usize = 2;
/// An ask that must beat the store fetches at most one part in so many of its window, or else a few finest tiles.
const FETCHED_SHARE: i64 = 8;

pub(super) struct Feed {
    pub id: SourceId,
    pub rollup: Arc<Rollup>,
    pub types: Vec<ColumnType>,
    pub dictionaries: Mutex<HashMap<Vec<usize>, Arc<Dictionary>>>,
    pub keeping: Mutex<Keeping>,
    fetching: Turn,
    used: Mutex<Instant>,
}

/// The feeds of one scope.
pub struct Feeds {
    pub store: Arc<dyn Store>,
    pub(super) panes: Arc<PaneStore>,
    pub(super) shelf: Option<Shelf>,
    pub(super) distrusts_shelf: AtomicBool,
    reads: Counter,
    /// The pane store keeps them alive, so that their dictionaries are evicted like their panes.
    feeds: Mutex<Vec<(SourceId, Weak<Feed>)>>,
}

pub struct FeedScan {
    feeds: Arc<Feeds>,
    feed: Arc<Feed>,
    cover: Cover,
    changes: Arc<Changes>,
    terms: Terms,
}

impl Feed {
    pub fn new(rollup: Arc<Rollup>, types: Vec<ColumnType>) -> Self {
        let (dictionaries, keeping, fetching) = Default::default();
        Self { id: SourceId::fresh(), rollup, types, dictionaries, keeping, fetching, used: Instant::now().into() }
    }

    /// Of its dictionaries.
    pub fn bytes(&self) -> usize {
        self.all_dictionaries().iter().map(|dictionary| dictionary.bytes()).sum()
    }

    fn all_dictionaries(&self) -> Vec<Arc<Dictionary>> {
        self.dictionaries.lock().values().cloned().collect()
    }

    pub fn dictionary(&self, keys: &[usize], panes: &PaneStore) -> Result<Arc<Dictionary>> {
        if let Some(known) = self.dictionaries.lock().get(keys) {
            return Ok(known.clone());
        }
        let types = keys.iter().map(|&key| self.types.get(key).copied()).collect::<Option<_>>();
        let new =
            Dictionary::new(types.ok_or(Reason::Internal)?, panes.reserve(0)?, panes.capacity() / DICTIONARY_SHARE);
        Ok(self.dictionaries.lock().entry(keys.into()).or_insert(new.into()).clone())
    }
}

impl Feeds {
    pub fn new(store: Arc<dyn Store>, panes: Arc<PaneStore>, shelf: Option<Shelf>, reads: Counter) -> Arc<Self> {
        Arc::new(Self { store, panes, shelf, distrusts_shelf: false.into(), reads, feeds: Mutex::default() })
    }

    pub(super) fn all(&self) -> Vec<Arc<Feed>> {
        self.feeds.lock().iter().filter_map(|(_, feed)| feed.upgrade()).collect()
    }

    /// Counts as a use, and brings the feed's weight up to date.
    fn keep(&self, feed: &Arc<Feed>) {
        if self.feeds.lock().iter().any(|(id, _)| *id == feed.id) {
            self.panes.keep_source(feed.id, feed.clone(), feed.bytes());
        }
    }

    /// The oldest feed that has the rollup's groups and measures, and perhaps more measures.
    fn find(&self, rollup: &Rollup) -> Option<Arc<Feed>> {
        self.all().into_iter().find(|feed| feed.rollup.serves(rollup).is_some())
    }

    /// Whether any feed aggregates the same rows.
    pub fn has_rows_of(&self, rollup: &Rollup) -> bool {
        let is_alike =
            |own: &Rollup| (&own.table, &own.time, &own.filters) == (&rollup.table, &rollup.time, &rollup.filters);
        self.all().iter().any(|feed| is_alike(&feed.rollup))
    }

    /// How many groups the rollup's feed has met, if that counts all of them.
    pub fn groups(&self, rollup: &Rollup) -> Option<usize> {
        let all = Vec::from_iter(0..rollup.keys.len());
        Some(self.find(rollup)?.dictionaries.lock().get(&all)?.count())
    }

    /// Brings the table's changes up to date. A new feed is started only by a run that may take its time,
    /// or that expects stored panes.
    pub fn scan(self: &Arc<Self>, rollup: &Arc<Rollup>, window: Slice, terms: &Terms) -> Result<FeedScan> {
        self.discard(|feed| feed.all_dictionaries().iter().any(|dictionary| dictionary.is_full()));
        let cover = cover(window, self.store.now())?;
        let feed = match self.find(rollup) {
            Some(feed) => feed,
            None if terms.allowance.until.is_some() && !terms.may_restore => return Err(Reason::Cold),
            None => self.start(rollup, terms)?,
        };
        *feed.used.lock() = Instant::now();
        self.keep(&feed);
        let reach = cover.whole.iter().chain(&cover.cut).copied().reduce(Slice::hull).unwrap_or_default();
        let changes = self.store.changes(&feed.rollup, reach, terms)?;
        Ok(FeedScan { feeds: self.clone(), feed, cover, changes, terms: terms.clone() })
    }

    fn start(&self, rollup: &Arc<Rollup>, terms: &Terms) -> Result<Arc<Feed>> {
        let fresh = || Ok(Feed::new(rollup.clone(), self.store.describe(rollup, terms)?));
        Ok(self.add(self.restore(rollup, terms)?.map_or_else(fresh, Ok)?.into()))
    }

    /// Gives the feed that another run has added meanwhile, if one has.
    fn add(&self, feed: Arc<Feed>) -> Arc<Feed> {
        let mut feeds = self.feeds.lock();
        let mut living = Vec::from_iter(feeds.iter().filter_map(|(_, known)| known.upgrade()));
        if let Some(known) = living.iter().find(|known| known.rollup == feed.rollup) {
            self.panes.forget([feed.id]);
            return known.clone();
        }
        feeds.push((feed.id, Arc::downgrade(&feed)));
        drop(feeds);
        living.sort_by_cached_key(|known| *known.used.lock());
        let oldest = living.first().filter(|_| living.len() >= MOST_FEEDS).map(|known| known.id);
        self.retire(|known| Some(known.id) == oldest);
        feed
    }

    pub fn retire_idle(&self, idle: Duration) {
        self.retire(|feed| feed.used.lock().elapsed() > idle);
    }

    /// For panes that have been found wrong.
    pub fn discard_all(&self) {
        self.discard(|_| true);
    }

    /// Retires feeds with what is stored of them.
    fn discard(&self, is_bad: impl Fn(&Feed) -> bool) {
        self.retire(|feed| is_bad(feed).then(|| self.disown(feed)).is_some());
    }

    /// Those that have been evicted go too.
    fn retire(&self, is_done: impl Fn(&Feed) -> bool) {
        let is_gone = |(_, feed): &mut (_, Weak<Feed>)| feed.upgrade().is_none_or(|feed| is_done(&feed));
        let gone: Vec<_> = self.feeds.lock().extract_if(.., is_gone).map(|(id, _)| id).collect();
        if !gone.is_empty() {
            self.panes.purge(|key| gone.contains(&key.source));
        }
    }
}

impl Drop for Feeds {
    fn drop(&mut self) {
        self.panes.forget(self.feeds.get_mut().iter().map(|(id, _)| *id));
    }
}

impl Drop for FeedScan {
    fn drop(&mut self) {
        self.feeds.keep(&self.feed);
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
        self.feed.dictionary(keys, &self.feeds.panes)
    }

    fn offer(&self, key: Key, pane: Lasting) {
        if self.feeds.shelf.is_some() {
            self.feed.keeping.lock().offer(key, pane);
        }
    }

    fn turn(&self, tiles: &[Slice]) -> Result<MutexGuard<'_, ()>> {
        let width =
            |tiles: &[Slice]| tiles.iter().filter(|tile| tile.end != FOREVER).map(|tile| tile.width()).sum::<i64>();
        let allowance = &self.terms.allowance;
        if allowance.until.is_some() && width(tiles) > (width(&self.cover.whole) / FETCHED_SHARE).max(4 * FINEST) {
            return Err(Reason::Cold);
        }
        self.feed.fetching.take(allowance)
    }

    fn collate(&self, texts: &[&Value]) -> Result<Vec<usize>> {
        self.feeds.store.collate(texts, &self.terms)
    }

    fn fetch(&self, fetch: &Fetch) -> Result<Table> {
        self.terms.allowance.afford(Duration::from_millis(1))?;
        self.feeds.reads.inc();
        let terms = Terms { allowance: self.feed.fetching.for_load(&self.terms.allowance), ..self.terms.clone() };
        let table = self.feeds.store.fetch(&self.feed.rollup, fetch, &terms)?;
        let width = self.feed.rollup.width() + usize::from(fetch.step != crate::executor::Step::Whole);
        if table.columns.len() == width { Ok(table) } else { Err(Reason::StoreError) }
    }
}
