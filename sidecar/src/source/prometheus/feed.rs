//! The sample panes of one selector in one scope: loads sealed tiles, and reads them again when they may have changed.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::Session;
use super::follower::Pace;
use super::head::Head;
use super::load::Loader;
use super::stored::Keeper;
use super::tiles::Tiles;
use crate::model::{Digest, Filter, Millis, Result, Selector, Slice, Time};
use crate::panes::{Held, Identity, Key, PaneStore, SamplePane, Selection, SeriesId, SourceId, Weigh};
use crate::source::interest::Interest;
use crate::source::{Allowance, Turn};

/// One read fills at most this share of the pane store, and this many panes.
const LOAD_SHARE: f64 = 0.125;
const MOST_PANES_PER_LOAD: usize = 512;

pub type Pane = Arc<Held<SamplePane>>;

pub struct State {
    pub tiles: Tiles,
    pub head: Option<Arc<Head>>,
}

pub struct Feed {
    pub id: SourceId,
    pub width: Millis,
    pub loader: Loader,
    pub state: Mutex<State>,
    pub interest: Interest,
    /// Missing if the feed is not stored.
    pub(super) keeper: Option<Keeper>,
    pub(super) paces: Mutex<Vec<Pace>>,
    /// How many asks came lately, as of when.
    demand: Mutex<(f64, Instant)>,
    /// Held while sealed tiles load, so that concurrent asks share one load.
    loading: Turn,
    /// The same for the head.
    pub(super) advancing: Mutex<()>,
}

impl Feed {
    /// A new feed, sized by the last minutes before `end`. Gives up on a selector of more than `most_series`.
    pub fn probe(session: &Arc<Session>, selector: &Selector, end: Time, most_series: usize) -> Result<Self> {
        let began = Instant::now();
        let (loader, newest) = Loader::probe(session.clone(), selector.clone(), end, most_series)?;
        let density = loader.density();
        let feed = Self::with_width(loader, density.pane_width(session.prometheus().store.capacity()));
        let from = density.lately(end.min(feed.settled_until()));
        feed.anchor(from, newest.iter().filter(|one| one.1 >= from).map(|one| one.0), began);
        Ok(feed)
    }

    pub(super) fn with_width(loader: Loader, width: Millis) -> Self {
        let state = Mutex::new(State { tiles: Tiles::new(width), head: None });
        let (loading, advancing) = Default::default();
        Self {
            id: SourceId::fresh(),
            width,
            keeper: Keeper::new(&loader.session, &loader.selector),
            loader,
            state,
            interest: Interest::new(),
            paces: Mutex::default(),
            demand: Mutex::new((0.0, Instant::now())),
            loading,
            advancing,
        }
    }

    pub fn store(&self) -> &PaneStore {
        &self.loader.session.prometheus().store
    }

    /// Counts as a use. The pane store owns the feed, so that its head and its series are evicted as panes are.
    pub fn keep(self: &Arc<Self>) {
        let head = self.state.lock().head.clone();
        let head_bytes: usize = head.iter().flat_map(|head| &head.panes).map(|pane| pane.bytes()).sum();
        self.store().keep_source(self.id, self.clone(), head_bytes + self.loader.table_bytes());
    }

    /// Counts an ask, and gives about how many others came in the last second.
    pub(super) fn note_demand(&self) -> f64 {
        let mut demand = self.demand.lock();
        let others = demand.0 * (-demand.1.elapsed().as_secs_f64()).exp();
        *demand = (others + 1.0, Instant::now());
        others
    }

    /// No sample before this time is still to come, unless it is late.
    pub fn settled_until(&self) -> Time {
        self.loader.session.now() - self.loader.session.profile.settle
    }

    /// Where the tile starts that is not settled to its end.
    pub fn open_from(&self) -> Time {
        Slice::around(self.settled_until(), self.width).start
    }

    pub fn key(&self, summary: Digest, slice: Slice) -> Key {
        Key { source: self.id, summary, slice, generation: self.state.lock().tiles.generation(slice) }
    }

    /// The key of a tile's samples, of all series or of `only` some.
    pub fn samples_key(&self, tile: Slice, only: Option<Digest>) -> Key {
        self.key(only.unwrap_or_default(), tile)
    }

    pub fn selection(&self, filter: &Filter, filter_digest: Digest) -> Result<Arc<Held<Selection>>> {
        self.loader.with_labels(|labels| {
            let identity = Identity::of((self.id, filter_digest), labels.len());
            self.store().derived(identity, || Ok(Selection::new(labels, filter, identity)))
        })
    }

    pub fn panes_per_load(&self) -> usize {
        let fitting = self.store().capacity() as f64 * LOAD_SHARE / self.loader.density().bytes(self.width).max(1.0);
        (fitting as usize).clamp(1, MOST_PANES_PER_LOAD)
    }

    /// The samples of these ascending tiles. A pane of all series serves for `only` some too.
    pub fn sealed(
        &self,
        tiles: &[Slice],
        only: Option<(&[SeriesId], Digest)>,
        keep: bool,
        allowance: &Allowance,
    ) -> Result<Vec<Pane>> {
        let resident = |tile: Slice| {
            let all = self.store().get::<SamplePane>(&self.samples_key(tile, None));
            all.or_else(|| self.store().get(&self.samples_key(tile, Some(only?.1))))
        };
        let mut panes: Vec<_> = tiles.iter().map(|&tile| resident(tile)).collect();
        if panes.iter().any(Option::is_none) {
            let _loading = self.loading.take(allowance)?;
            panes
                .iter_mut()
                .zip(tiles)
                .filter(|(pane, _)| pane.is_none())
                .for_each(|(pane, &tile)| *pane = resident(tile));
            let missing = |panes: &[Option<Pane>]| -> Vec<_> {
                tiles.iter().zip(panes).filter(|(_, pane)| pane.is_none()).map(|(&tile, _)| tile).collect()
            };
            let place = |panes: &mut [Option<Pane>], key: Key, pane: Pane| {
                if keep {
                    self.store().insert(key, &pane);
                }
                panes[tiles.partition_point(|tile| tile.start < key.slice.start)] = Some(pane);
            };
            if only.is_none() {
                let recalled = self.recall_samples(&missing(&panes), allowance.until);
                recalled.into_iter().for_each(|(key, pane)| place(&mut panes, key, pane));
            }
            self.load(&missing(&panes), only, allowance, &mut |key, pane| {
                if only.is_none() {
                    self.put_samples(&pane, keep);
                }
                place(&mut panes, key, pane);
            })?;
        }
        Ok(panes.into_iter().flatten().collect())
    }

    fn load(
        &self,
        tiles: &[Slice],
        only: Option<(&[SeriesId], Digest)>,
        allowance: &Allowance,
        take: &mut dyn FnMut(Key, Pane),
    ) -> Result<()> {
        let at_once = if only.is_some() { MOST_PANES_PER_LOAD } else { self.panes_per_load() };
        for run in tiles.chunk_by(|one, next| one.end == next.start).flat_map(|run| run.chunks(at_once)) {
            allowance.check()?;
            let began = Instant::now();
            for pane in self.loader.load(run, only.map(|only| only.0), &self.loading.for_load(allowance))? {
                if only.is_none() {
                    self.state.lock().tiles.read(pane.slice, pane.checksum, began);
                }
                take(self.samples_key(pane.slice, only.map(|only| only.1)), pane);
            }
        }
        Ok(())
    }

    /// Reads again the sealed tiles in `reach` that a request at `at` cannot rely on.
    pub fn recheck(&self, reach: Slice, at: Instant, allowance: &Allowance) -> Result<()> {
        let session = &self.loader.session;
        let due = || -> Vec<Slice> {
            let mut state = self.state.lock();
            let records = state.tiles.within(reach);
            records
                .filter_map(|(tile, record)| session.is_due(tile, &mut record.verified, at).then_some(tile))
                .collect()
        };
        let tiles = due();
        if tiles.is_empty() {
            return Ok(());
        }
        allowance.afford(self.loader.density().read_time(tiles.len() as Millis * self.width))?;
        let _loading = self.loading.take(allowance)?;
        let tiles = due();
        let was_resident = |tile: &Slice| self.store().contains(&self.samples_key(*tile, None));
        let resident: Vec<_> = tiles.iter().copied().filter(was_resident).collect();
        self.load(&tiles, None, allowance, &mut |key, pane| {
            if resident.contains(&pane.slice) && !self.store().contains(&key) {
                self.store().insert(key, &pane);
            }
        })
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.store().forget([self.id]);
    }
}
