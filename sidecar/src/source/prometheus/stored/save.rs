//! Brings a feed's shelf up to date, in the background after an ask and before a shutdown.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::super::Signals;
use super::super::feed::{Feed, Pane};
use super::super::head::Head;
use super::anchor::Anchor;
use super::index::{INDEX, Index, Tile};
use super::panes::Item;
use super::{Keeper, Notes, SAMPLES};
use crate::executor::SUMMARY_WIDTHS;
use crate::model::{Digest, Millis, Slice, Time};
use crate::panes::{AccumulatorPane, SamplePane, Weigh};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// The open tile is written whole each time: at most this often, and at most so many bytes of memory a second.
const HEAD_EVERY: (Duration, f64) = (Duration::from_secs(10), 262_144.0);
/// Nothing is stored from the anchor's time on, so an older one loses more than it saves.
const OLDEST_ANCHOR: Millis = 600_000;

pub struct Saved {
    looked: Instant,
    written: Instant,
    /// Of the sealed tiles alone, and of the whole index.
    digests: (Digest, Digest),
}

/// A tile, or its settled part, as the feed has it now.
struct Known {
    slice: Slice,
    checksum: u64,
    verified: Instant,
}

impl Feed {
    pub fn save_soon(self: &Arc<Self>) {
        let Some(keeper) = self.keeper.as_ref().filter(|keeper| !keeper.is_scheduled.swap(true, SeqCst)) else {
            return;
        };
        let looked = keeper.last_save.try_lock().map_or(Some(Instant::now()), |last| last.as_ref().map(|it| it.looked));
        let feed = Arc::downgrade(self);
        self.loader.session.prometheus().runtime.spawn(async move {
            tokio::time::sleep(looked.map_or(Duration::ZERO, |at| LOOK_EVERY.saturating_sub(at.elapsed()))).await;
            tokio::task::spawn_blocking(move || feed.upgrade().inspect(|feed| feed.save(false)));
        });
    }

    /// Blocks.
    pub fn save(&self, is_last: bool) {
        let Some(keeper) = self.keeper.as_ref().filter(|_| !self.loader.session.is_retired()) else { return };
        let mut last = keeper.last_save.lock();
        keeper.is_scheduled.store(false, SeqCst);
        let Some((now, _)) = keeper.notes.lock().newest(&self.loader.session) else { return };
        let (known, head) = self.known();
        head.iter().for_each(|head| self.anchor_at(keeper, head));
        self.put_resident(keeper, &known);

        let sealed = known.iter().filter(|tile| tile.slice.width() == self.width);
        let sealed = Digest::of(Vec::from_iter(sealed.map(|tile| (tile.slice, tile.checksum))));
        let head_bytes = head.as_ref().map_or(0, |head| head.panes[0].bytes());
        let pause = HEAD_EVERY.0.max(Duration::from_secs_f64(head_bytes as f64 / HEAD_EVERY.1));
        let before = last.take().filter(|_| !keeper.shelf.wants(INDEX));
        if let Some(before) =
            before.as_ref().filter(|it| !is_last && it.digests.0 == sealed && it.written.elapsed() < pause)
        {
            *last = Some(Saved { looked: Instant::now(), ..*before });
            return;
        }
        let (mut index, part) = self.index(keeper, known, head, &now);
        let whole = Digest::of(index.encode());
        if before.is_none_or(|before| before.digests.1 != whole) {
            part.iter().for_each(|part| self.put(Item::of(part), part, true));
            index.keep_others(keeper, &now);
            let superseded = self.superseded(keeper, &index);
            keeper.shelf.put(INDEX, 0, move || index.encode());
            superseded.iter().for_each(|name| keeper.shelf.remove(name));
        }
        *last = Some(Saved { looked: Instant::now(), written: Instant::now(), digests: (sealed, whole) });
    }

    fn known(&self) -> (Vec<Known>, Option<Arc<Head>>) {
        let state = self.state.lock();
        let records = state.tiles.all();
        let mut known: Vec<_> = records
            .filter_map(|(slice, it)| Some(Known { slice, checksum: it.checksum?, verified: it.verified }))
            .collect();
        let head =
            state.head.clone().filter(|head| known.last().is_none_or(|last| last.slice.end <= head.settled().start));
        let open = |head: &Arc<Head>| Known {
            slice: head.settled(),
            checksum: head.panes[0].checksum,
            verified: head.verified(),
        };
        known.extend(head.as_ref().map(open));
        (known, head)
    }

    fn put_resident(&self, keeper: &Keeper, known: &[Known]) {
        let wanted =
            |kind, summary, slice| self.places(kind, summary, slice).filter(|it| keeper.shelf.wants(&it.1.name()));
        let kinds = keeper.kinds.lock().clone();
        for times in SUMMARY_WIDTHS {
            let starts = known.iter().map(|tile| tile.slice.start).filter(|start| start % (times * self.width) == 0);
            for slice in starts.map(|start| Slice::around(start, times * self.width)) {
                for (key, item) in kinds.iter().filter_map(|(kind, summary)| wanted(kind, *summary, slice)) {
                    self.store().get::<AccumulatorPane>(&key).inspect(|pane| self.put(item, pane, false));
                }
            }
        }
        for (key, _) in known.iter().filter_map(|tile| wanted(SAMPLES, Digest::NONE, tile.slice)) {
            self.store().get::<SamplePane>(&key).inspect(|pane| self.put_samples(pane, true));
        }
    }

    /// The newest anchor that came before every tile that is in use and can still take samples.
    fn anchor_for(&self, notes: &Notes, known: &[Known], head: &Head) -> Option<(Arc<Anchor>, Instant)> {
        let session = &self.loader.session;
        let in_use = 2 * session.prometheus().recheck;
        let open_from = head.settled().end - session.profile.appendable;
        let open = known.iter().filter(|tile| tile.slice.end > open_from && tile.verified + in_use > head.verified());
        let verified = open.map(|tile| tile.verified).min()?;
        let found = notes.anchors.iter().rfind(|(_, seen)| *seen <= verified);
        found.filter(|(anchor, _)| anchor.from >= head.settled().end - OLDEST_ANCHOR).cloned()
    }

    /// The index, and the part of a tile that it ends with.
    fn index(
        &self,
        keeper: &Keeper,
        known: Vec<Known>,
        head: Option<Arc<Head>>,
        now: &Arc<Signals>,
    ) -> (Index, Option<Pane>) {
        let mut notes = keeper.notes.lock();
        let anchor = head.as_ref().and_then(|head| self.anchor_for(&notes, &known, head));
        let tile = |Known { slice, checksum, verified }| {
            let earlier = notes.vouchers.get(&slice.start).filter(|it| it.0 == checksum).map(|it| it.1.clone());
            let is_anchored = anchor.as_ref().is_some_and(|(_, seen)| *seen <= verified);
            let tile = |signals| Tile { slice, checksum, signals, is_anchored };
            let candidates = [notes.reading_before(verified), earlier].map(|signals| signals.map(tile));
            let is_current = candidates.iter().flatten().any(|tile| tile.is_vouched_by(now));
            if is_current { Some(tile(now.clone())) } else { candidates.into_iter().flatten().next() }
        };
        let mut tiles: Vec<_> = known.into_iter().filter_map(tile).collect();
        notes.vouchers = tiles.iter().map(|tile| (tile.slice.start, (tile.checksum, tile.signals.clone()))).collect();
        drop(notes);

        let end = anchor.as_ref().map_or(Time::MAX, |(anchor, _)| anchor.from);
        let whole = tiles.partition_point(|tile| tile.slice.width() == self.width && tile.slice.end <= end);
        let cut = tiles.drain(whole..).next();
        let part = cut.filter(|tile| tile.slice.start <= end).and_then(|tile| {
            let open = head.map(|head| head.panes[0].clone()).filter(|pane| pane.slice == tile.slice);
            let pane = open.or_else(|| self.store().get(&self.samples_key(tile.slice, None)));
            let pane = pane.filter(|pane| pane.checksum == tile.checksum)?;
            let pane = if end < pane.slice.end { self.store().hold(pane.before(end)).ok()? } else { pane };
            tiles.push(Tile { slice: pane.slice, checksum: pane.checksum, ..tile });
            Some(pane)
        });
        (Index { width: self.width, density: self.loader.density(), tiles, anchor: anchor.map(|it| it.0) }, part)
    }

    /// The panes of samples that the store no longer holds, and earlier parts of an open tile.
    fn superseded(&self, keeper: &Keeper, index: &Index) -> Vec<String> {
        let is_superseded = |item: Item| match self.places(item.kind, Digest::NONE, item.slice) {
            Some((_, current)) => current != item,
            None => {
                let is_listed = index.tiles.iter().any(|tile| tile.item() == item);
                item.kind == SAMPLES && item.slice.width() < self.width && !is_listed
            }
        };
        keeper
            .shelf
            .known()
            .into_iter()
            .map(|it| it.name)
            .filter(|name| Item::parse(name).is_some_and(is_superseded))
            .collect()
    }
}

impl Index {
    /// Adds the tiles that only the stored index has: another replica may reach further back. Blocks.
    fn keep_others(&mut self, keeper: &Keeper, now: &Signals) {
        let Some(stored) = keeper.stored_index(None).filter(|stored| stored.width == self.width) else { return };
        let end =
            self.tiles.last().filter(|last| last.slice.width() < self.width).map_or(Time::MAX, |it| it.slice.start);
        let is_other = |tile: &Tile| self.tiles.binary_search_by_key(&tile.slice.start, |own| own.slice.start).is_err();
        let others = stored.tiles.into_iter().filter(|tile| {
            tile.slice.width() == self.width && tile.slice.end <= end && is_other(tile) && tile.is_vouched_by(now)
        });
        let others: Vec<_> = others.map(|tile| Tile { is_anchored: false, ..tile }).collect();
        self.tiles.extend(others);
        self.tiles.sort_by_key(|tile| tile.slice.start);
    }
}
