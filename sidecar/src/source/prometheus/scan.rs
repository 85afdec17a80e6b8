//! One run's view of a feed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::feed::{Feed, Pane};
use super::head::{HORIZON, Head};
use crate::executor::Scan;
use crate::model::{Digest, Filter, Millis, Reason, Result, Slice, Time};
use crate::panes::{Held, Identity, Key, Selection, SeriesId, SourceId};
use crate::source::Allowance;

/// A window of more tiles than this is left to the store.
const MOST_TILES: i64 = 100_000;
/// A stored pane comes back at least so many times as quickly as it is read from the store.
const STORED_QUICKER: Millis = 4;

const GRAINS_PER_TILE: [Millis; 4] = [16, 8, 4, 2];
/// In samples, and in time: what is kept for a grain should outlast a few refreshes.
const SMALLEST_GRAIN: (i64, Millis) = (10, 30_000);

/// How much longer an ask may take to make a feed fresh, since others need the same work.
#[derive(Clone, Copy)]
pub struct Grace {
    /// For each other ask that has just needed the feed.
    pub each: Duration,
    pub most: Duration,
}

/// The state of a feed that a result was made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    feed: SourceId,
    changes: u64,
}

#[derive(Clone)]
pub struct FeedScan {
    feed: Arc<Feed>,
    filter: Filter,
    filter_digest: Digest,
    head: Option<Arc<Head>>,
    sealed_until: Time,
    pub stamp: Stamp,
    allowance: Allowance,
    arrived: Instant,
    /// The series of a narrowed scan, and a name for them.
    only: Option<(Arc<Held<Selection>>, Digest)>,
}

impl FeedScan {
    /// Makes `reach` as fresh as a request at `at` needs.
    pub(super) fn open(
        feed: Arc<Feed>,
        filter: Filter,
        reach: Slice,
        at: Instant,
        (allowance, grace): (Allowance, Grace),
    ) -> Result<Self> {
        if reach.width() / feed.width > MOST_TILES {
            return Err(Reason::OverBudget);
        }
        if reach.end > feed.loader.session.now() + HORIZON / 2 {
            return Err(Reason::Unsupported);
        }
        // The count is taken first, so a change that is found from here on is never credited to older panes.
        let stamp = Stamp { feed: feed.id, changes: feed.state.lock().tiles.changes };
        let grace = grace.each.mul_f64(feed.note_demand()).min(grace.most);
        let [until, gives_up] = [allowance.until, allowance.gives_up].map(|limit| limit.map(|limit| limit + grace));
        let (open_from, upkeep) = (feed.open_from(), Allowance { until, gives_up, ..allowance.clone() });
        let head = (reach.end > open_from).then(|| feed.head(reach.end, (at, at), &upkeep)).transpose()?;
        let sealed_until = head.as_ref().map_or(open_from, |head| head.settled().start);
        feed.recheck(reach.intersection(Slice::new(Time::MIN, sealed_until)), at, &upkeep)?;
        Ok(Self {
            filter_digest: Digest::of(&filter),
            feed,
            filter,
            head,
            sealed_until,
            stamp,
            allowance,
            arrived: at,
            only: None,
        })
    }

    /// From when on a result that was made under `stamp` from the samples in `reach` may be wrong.
    pub fn changed_since(&self, stamp: Stamp, reach: Slice) -> Option<Time> {
        if stamp.feed == self.feed.id {
            self.feed.state.lock().tiles.changed_since(stamp.changes, reach)
        } else {
            Some(Time::MIN)
        }
    }

    fn is_missing(&self, tile: Slice) -> bool {
        let has = |only| self.feed.store().contains(&self.feed.samples_key(tile, only));
        !has(None) && !self.only.as_ref().is_some_and(|only| has(Some(only.1)))
    }
}

impl Scan for FeedScan {
    fn width(&self) -> Millis {
        self.feed.width
    }

    fn sealed_until(&self) -> Time {
        self.sealed_until
    }

    fn settled_until(&self) -> Time {
        self.head.as_ref().map_or(self.sealed_until, |head| head.settled().end)
    }

    fn grain(&self) -> Millis {
        let least = (SMALLEST_GRAIN.0 * self.feed.loader.density().interval).max(SMALLEST_GRAIN.1);
        GRAINS_PER_TILE
            .map(|grains| self.width() / grains)
            .into_iter()
            .find(|&grain| grain >= least)
            .unwrap_or(self.width())
    }

    fn is_current(&self, slice: Slice) -> bool {
        self.changed_since(self.stamp, slice).is_none()
    }

    fn open(&self) -> &[Pane] {
        self.head.as_ref().map_or(&[], |head| &head.panes)
    }

    fn sealed(&self, tiles: &[Slice], keep: bool) -> Result<Vec<Pane>> {
        let bytes = self.feed.loader.density().bytes(tiles.len() as Millis * self.width());
        if self.only.is_none()
            && bytes > self.feed.store().capacity() as f64
            && tiles.iter().any(|&tile| self.is_missing(tile))
        {
            return Err(Reason::OverBudget);
        }
        self.afford(tiles)?;
        let only = self.only.as_ref().map(|(selection, digest)| (&selection.ids[..], *digest));
        self.feed.sealed(tiles, only, keep, &self.allowance)
    }

    fn afford(&self, tiles: &[Slice]) -> Result<()> {
        if self.allowance.until.is_none() {
            return Ok(());
        }
        let mut density = self.feed.loader.density();
        self.only.iter().for_each(|(selection, _)| density.series = selection.ids.len() as f64);
        let is_stored = |tile| self.only.is_none() && self.feed.is_stored(tile);
        let width = |tile| if is_stored(tile) { self.width() / STORED_QUICKER } else { self.width() };
        let missing = tiles.iter().filter(|&&tile| self.is_missing(tile)).map(|&tile| width(tile)).sum();
        // Time that is spent is lost either way, so only what is left to load is weighed against forwarding now.
        let until = self.allowance.until.map(|until| until + self.arrived.elapsed());
        let until = until.into_iter().chain(self.allowance.gives_up).min();
        Allowance { until, ..self.allowance.clone() }.afford(density.read_time(missing))
    }

    fn is_resident(&self, slice: Slice) -> bool {
        !slice
            .intersection(Slice::new(Time::MIN, self.sealed_until))
            .tiles(self.width())
            .any(|tile| self.is_missing(tile))
    }

    fn panes_per_load(&self) -> usize {
        if self.only.is_some() { usize::MAX } else { self.feed.panes_per_load() }
    }

    fn key(&self, summary: Digest, slice: Slice) -> Key {
        self.feed.key(self.only.as_ref().map_or(summary, |only| Digest::of((summary, only.1))), slice)
    }

    fn recall(&self, kind: &'static str, definition: Digest, tiles: &[Slice]) {
        if self.only.is_none() {
            self.feed.recall_accumulators((kind, definition), tiles, self.allowance.until);
        }
    }

    fn filter(&self) -> Digest {
        self.filter_digest
    }

    fn selection(&self) -> Result<Arc<Held<Selection>>> {
        self.only
            .as_ref()
            .map_or_else(|| self.feed.selection(&self.filter, self.filter_digest), |only| Ok(only.0.clone()))
    }

    fn summarized_series(&self) -> Vec<SeriesId> {
        let all = || (0..self.feed.loader.with_labels(<[_]>::len) as SeriesId).collect();
        self.only.as_ref().map_or_else(all, |only| only.0.ids.clone())
    }

    fn narrowed(self: Arc<Self>, ids: Vec<SeriesId>) -> Result<Arc<dyn Scan>> {
        let digest = Digest::of((self.feed.id, "only", &ids));
        let selection = self.feed.loader.with_labels(|labels| Selection::of_ids(labels, ids, Identity::of(digest, ())));
        Ok(Arc::new(Self { only: Some((self.feed.store().hold(selection)?, digest)), ..Arc::unwrap_or_clone(self) }))
    }
}
