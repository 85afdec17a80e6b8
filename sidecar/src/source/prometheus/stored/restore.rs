//! Takes up a stored feed: only those tiles that the store is shown to hold still.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::super::feed::{Feed, Pane};
use super::super::load::Loader;
use super::super::{Session, Signals};
use super::index::{Index, Tile};
use super::panes::Item;
use super::{Keeper, SAMPLES};
use crate::model::{Reason, Result, Selector, Slice};
use crate::panes::SeriesId;
use crate::source::Allowance;

/// A feed from a process with more memory is left alone if one pane would take one part in so many of the store.
const PANE_SHARE: f64 = 8.0;

impl Tile {
    pub(super) fn is_inside(&self, slice: Slice) -> bool {
        slice.start <= self.slice.start && self.slice.end <= slice.end
    }

    pub(super) fn is_vouched_by(&self, now: &Signals) -> bool {
        self.is_inside(now.unchanged_since(&self.signals))
    }

    pub(super) fn item(&self) -> Item<'static> {
        Item { kind: SAMPLES, slice: self.slice, checksum: self.checksum }
    }
}

impl Keeper {
    fn read_index(&self, until: Option<Instant>) -> Option<Index> {
        self.shelf.block_on(self.shelf.list(until));
        self.stored_index(until)
    }
}

impl Feed {
    /// The stored feed of this selector, made ready for a read of `reach`. Blocks.
    pub fn restore(
        session: &Arc<Session>,
        selector: &Selector,
        reach: Slice,
        allowance: &Allowance,
    ) -> Result<Option<Self>> {
        let fits = |index: &Index| {
            index.density.bytes(index.width) * PANE_SHARE <= session.prometheus().store.capacity() as f64
        };
        let index = Keeper::new(session, selector).and_then(|keeper| keeper.read_index(allowance.until)).filter(fits);
        let (Some(index), Some((now, read))) = (index, session.signals()) else { return Ok(None) };
        // The anchor keeps its place among the tiles: after some, and before the others.
        let seen = read + Duration::from_nanos(1);
        let verified = |tile: &Tile| if tile.is_anchored { seen } else { read };
        let empty =
            || Ok(Self::with_width(Loader::new(session.clone(), selector.clone(), index.density)?, index.width));
        let start = || {
            let feed: Self = empty()?;
            for tile in index.tiles.iter().filter(|tile| tile.is_vouched_by(&now)) {
                feed.take_up(std::iter::once(tile), verified(tile));
            }
            feed.keeper.iter().zip(&index.anchor).for_each(|(keeper, anchor)| keeper.note_anchor(anchor.clone(), seen));
            Ok(feed)
        };
        let disowning = || {
            let feed: Self = empty()?;
            feed.keeper.iter().for_each(|keeper| keeper.is_stored_index_void.store(true, Relaxed));
            Ok(Some(feed))
        };
        let doubted = index.doubted(&now, reach);
        if !doubted.is_empty() {
            // Nobody else has this feed yet, so it may assume what the check has still to show.
            let feed = start()?;
            let outcome = feed.confirm(&index, &doubted, (&now, seen), reach, allowance);
            if outcome == Ok(true) {
                return Ok(Some(feed));
            }
            feed.store().purge(|key| key.source == feed.id);
            match outcome {
                Err(reason @ (Reason::Cold | Reason::Cancelled)) => return Err(reason),
                Err(Reason::Refused) => return disowning(),
                _ => tracing::debug!(%selector, "the newest stored tiles are read again"),
            }
        }
        let feed: Self = start()?;
        let vouched = index.tiles.iter().filter(|tile| tile.is_vouched_by(&now) && tile.slice.width() > 0);
        if let Some(tile) =
            vouched.max_by_key(|tile| (tile.slice.overlaps(reach), tile.slice.width(), tile.slice.start))
            && !feed.is_still_shown(tile, allowance)?
        {
            feed.store().purge(|key| key.source == feed.id);
            return disowning();
        }
        let head = index.tiles.last().filter(|last| last.slice.width() < index.width && last.is_vouched_by(&now));
        match head.and_then(|head| Some((feed.get_samples(head.item(), allowance.until)?, verified(head)))) {
            Some((settled, verified)) => feed.resume_head(settled, verified)?,
            // The planner needs to know the series.
            None => _ = index.tiles.iter().rev().take(2).find_map(|tile| feed.sample_pane(tile, allowance.until)),
        }
        Ok(Some(feed))
    }

    /// Whether the caller is shown the end of this tile just as it was stored. A gateway may have changed its rights.
    fn is_still_shown(&self, tile: &Tile, allowance: &Allowance) -> Result<bool> {
        let read = |slice| self.loader.load(&[slice], None, allowance)?.pop().ok_or(Reason::Internal);
        let Some(stored) = self.sample_pane(tile, allowance.until) else {
            return Ok(read(tile.slice)?.checksum == tile.checksum);
        };
        let end = Slice::new(tile.slice.start.max(tile.slice.end - 2 * self.loader.density().interval), tile.slice.end);
        let fresh = read(end)?;
        let is_alike = |id: SeriesId| {
            stored.foreign.binary_search(&id).is_ok() || fresh.samples_of(id, end) == stored.samples_of(id, end)
        };
        Ok((0..self.loader.with_labels(<[_]>::len) as SeriesId).all(is_alike))
    }

    /// Removes what is stored of this feed.
    pub fn forget_stored(&self) {
        let Some(Keeper { shelf, .. }) = &self.keeper else { return };
        shelf.known().iter().for_each(|item| shelf.remove(&item.name));
    }

    /// Takes up the tiles that other processes have stored since this feed began. Blocks.
    pub fn catch_up(&self) {
        let index = self.keeper.as_ref().and_then(|keeper| keeper.read_index(None));
        if let (Some(index), Some((now, read))) =
            (index.filter(|it| it.width == self.width), self.loader.session.signals())
        {
            self.take_up(index.tiles.iter().filter(|tile| tile.is_vouched_by(&now)), read);
        }
    }

    fn take_up<'a>(&self, tiles: impl Iterator<Item = &'a Tile>, verified: Instant) {
        let (open_from, mut state) = (self.open_from(), self.state.lock());
        let sealed = tiles.filter(|tile| tile.slice.width() == self.width && tile.slice.end <= open_from);
        sealed.for_each(|tile| state.tiles.take_up(tile.slice, tile.checksum, verified));
    }

    /// A stored tile's samples, which stay resident if the feed has taken it up.
    fn sample_pane(&self, tile: &Tile, until: Option<Instant>) -> Option<Pane> {
        let pane = self.get_samples(tile.item(), until)?;
        let places = self.places(SAMPLES, Default::default(), tile.slice).filter(|(_, item)| *item == tile.item());
        places.inspect(|(key, _)| self.store().insert(*key, &pane));
        Some(pane)
    }

    /// Takes up tiles that may have gained samples, and tells whether they have not. The newest are read meanwhile.
    fn confirm(
        &self,
        index: &Index,
        tiles: &[&Tile],
        (now, seen): (&Signals, Instant),
        reach: Slice,
        allowance: &Allowance,
    ) -> Result<bool> {
        let (Some(anchor), Some(last)) = (&index.anchor, tiles.last()) else { return Ok(false) };
        let unsure =
            |tile: &&Tile| Slice::new(now.unchanged_since(&tile.signals).end.max(tile.slice.start), tile.slice.end);
        let doubted = tiles.iter().map(unsure).fold(unsure(last), Slice::hull);
        let began = Instant::now();
        // Deletions are ruled out only as of the signals.
        self.take_up(tiles.iter().copied(), seen);
        let (suspects, panes, head) = std::thread::scope(|scope| {
            let suspects = scope.spawn(|| self.read_suspects(anchor, doubted, allowance.gives_up));
            let older = tiles[..tiles.len() - 1].iter().map(|tile| self.sample_pane(tile, allowance.until));
            let older = scope.spawn(|| older.collect::<Option<Vec<_>>>());
            let newest = self.sample_pane(last, allowance.until);
            let head = newest.clone().filter(|pane| pane.slice.width() < self.width).map(|settled| {
                self.resume_head(settled, seen)?;
                let is_needed = reach.end > self.open_from();
                is_needed.then(|| self.head(reach.end, (began, began), allowance)).transpose()
            });
            let panes = older.join().ok().flatten().zip(newest).map(|(older, newest)| [older, vec![newest]].concat());
            (suspects.join().unwrap_or(Err(Reason::Internal)), panes, head)
        });
        let (Some(suspects), Some(panes), _) = (suspects?, panes, head.transpose()?) else { return Ok(false) };
        Ok(suspects.are_complete_in(&panes))
    }
}

impl Index {
    /// The tiles whose only possible change is a sample after the last of its series, if `reach` needs one of them.
    fn doubted(&self, now: &Signals, reach: Slice) -> Vec<&Tile> {
        let Some(anchor) = &self.anchor else { return Vec::new() };
        let only_appended = |tile: &Tile, earlier: &Signals| tile.is_inside(now.only_appended_since(earlier));
        let tiles = self.tiles.iter().filter(|tile| {
            tile.is_anchored
                && tile.slice.end <= anchor.from
                && !tile.is_vouched_by(now)
                && only_appended(tile, &tile.signals)
                && only_appended(tile, &anchor.signals)
        });
        Some(Vec::from_iter(tiles))
            .filter(|tiles| tiles.iter().any(|tile| tile.slice.overlaps(reach)))
            .unwrap_or_default()
    }
}
