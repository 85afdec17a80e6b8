//! Puts a feed's panes into the archive, and takes them out again.

use std::sync::Arc;
use std::time::Instant;

use xxhash_rust::xxh3::xxh3_64;

use super::super::feed::{Feed, Pane};
use super::SAMPLES;
use crate::executor::SUMMARY_WIDTHS;
use crate::model::{Digest, Slice};
use crate::panes::{AccumulatorPane, Held, Key, SamplePane, Stored};

/// So many panes are read and decoded side by side.
const READERS: usize = 4;
/// A pane in memory may be this many times the size of its stored form, which packs times more tightly.
const GROWTH: usize = 3;

/// What a pane is stored as.
#[derive(Clone, Copy, PartialEq)]
pub struct Item<'a> {
    pub kind: &'a str,
    pub slice: Slice,
    /// Of the samples that it was made from.
    pub checksum: u64,
}

impl<'a> Item<'a> {
    pub fn of(pane: &SamplePane) -> Self {
        Self { kind: SAMPLES, slice: pane.slice, checksum: pane.checksum }
    }

    pub fn name(self) -> String {
        format!("{}_{}_{}_{:016x}", self.kind, self.slice.start, self.slice.end, self.checksum)
    }

    pub fn parse(name: &'a str) -> Option<Self> {
        let [kind, start, end, checksum] = Vec::from_iter(name.split('_')).try_into().ok()?;
        let slice = Slice::new(start.parse().ok()?, end.parse().ok()?);
        Some(Self { kind, slice, checksum: u64::from_str_radix(checksum, 16).ok()? })
    }
}

impl Feed {
    /// Where a pane of these whole tiles belongs, in memory and in the archive. Nothing unless all have been read.
    pub(super) fn places<'a>(&self, kind: &'a str, summary: Digest, slice: Slice) -> Option<(Key, Item<'a>)> {
        let state = self.state.lock();
        let checksum = match state.tiles.checksums(slice)?[..] {
            [only] => only,
            ref several => xxh3_64(&Vec::from_iter(several.iter().flat_map(|checksum| checksum.to_le_bytes()))),
        };
        let key = Key { source: self.id, summary, slice, generation: state.tiles.generation(slice) };
        Some((key, Item { kind, slice, checksum }))
    }

    fn stored_places<'a>(&self, kind: &'a str, summary: Digest, slice: Slice) -> Option<(Key, Item<'a>)> {
        let shelf = &self.keeper.as_ref()?.shelf;
        self.places(kind, summary, slice).filter(|(_, item)| shelf.has(&item.name()))
    }

    pub fn is_stored(&self, tile: Slice) -> bool {
        self.stored_places(SAMPLES, Digest::NONE, tile).is_some()
    }

    /// Stores a pane, unless it is gone before its turn comes.
    pub(super) fn put<P: Stored>(&self, item: Item, pane: &Arc<Held<P>>, pins: bool) {
        let name = item.name();
        let Some(keeper) = self.keeper.as_ref().filter(|keeper| keeper.shelf.wants(&name)) else { return };
        let (weak, pinned, labels) = (Arc::downgrade(pane), pins.then(|| pane.clone()), self.loader.labels_later());
        keeper.shelf.put(&name, pinned.as_ref().map_or(0, |pane| pane.bytes()), move || {
            Some(pinned.or_else(|| weak.upgrade())?.encode(&labels()))
        });
    }

    /// Stores a whole tile that has just been read. If it will not be resident, it is kept until it is written.
    pub fn put_samples(&self, pane: &Pane, is_resident: bool) {
        self.put(Item::of(pane), pane, !is_resident);
    }

    fn get<P: Stored>(
        &self,
        item: Item,
        until: Option<Instant>,
        is_right: impl Fn(&P) -> bool,
    ) -> Option<Arc<Held<P>>> {
        let (shelf, name) = (&self.keeper.as_ref()?.shelf, item.name());
        let object = shelf.block_on(shelf.get(&name, until))?;
        let (room, mut has_room) = (self.store().reserve(GROWTH * object.payload.len()).ok()?, true);
        let pane = P::decode(object.payload.clone(), &mut |labels| {
            self.loader.intern_labels(labels).inspect_err(|_| has_room = false).ok()
        });
        drop((room, object));
        let pane = pane.filter(is_right);
        if pane.is_none() && has_room {
            shelf.discard(&name);
        }
        self.store().hold(pane?).ok()
    }

    pub(super) fn get_samples(&self, item: Item, until: Option<Instant>) -> Option<Pane> {
        self.get(item, until, |pane| Item::of(pane) == item)
    }

    /// The samples of those of these tiles that the archive has, in the same order. Blocks.
    pub fn recall_samples(&self, tiles: &[Slice], until: Option<Instant>) -> Vec<(Key, Pane)> {
        let stored: Vec<_> = tiles.iter().filter_map(|&tile| self.stored_places(SAMPLES, Digest::NONE, tile)).collect();
        side_by_side(&stored, |&(key, item)| Some((key, self.get_samples(item, until)?)))
    }

    /// Makes resident the widest stored accumulators inside these tiles, and has this kind stored from now on. Blocks.
    pub fn recall_accumulators(
        &self,
        (kind, summary): (&'static str, Digest),
        tiles: &[Slice],
        until: Option<Instant>,
    ) {
        let Some(keeper) = &self.keeper else { return };
        keeper.kinds.lock().insert(kind, summary);
        let (mut pending, mut stored) = (tiles.to_vec(), Vec::new());
        while let Some(tile) = pending.pop() {
            let narrower = SUMMARY_WIDTHS.iter().map(|times| times * self.width).rfind(|&width| width < tile.width());
            if !self.store().contains(&self.key(summary, tile)) {
                match self.stored_places(kind, summary, tile) {
                    Some(places) => stored.push(places),
                    None => pending.extend(narrower.into_iter().flat_map(|width| tile.tiles(width))),
                }
            }
        }
        side_by_side(&stored, |&(key, item)| {
            self.get(item, until, |pane: &AccumulatorPane| pane.is_inside(item.slice))
                .map(|pane| self.store().insert(key, &pane))
        });
    }
}

/// Threads of their own, because these wait for the archive while the caller holds a lock.
fn side_by_side<T: Sync, U: Send>(all: &[T], work: impl Fn(&T) -> Option<U> + Sync) -> Vec<U> {
    let some = |some: &[T]| Vec::from_iter(some.iter().filter_map(&work));
    if all.len() < 2 {
        return some(all);
    }
    std::thread::scope(|scope| {
        let threads: Vec<_> = all.chunks(all.len().div_ceil(READERS)).map(|part| scope.spawn(|| some(part))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap_or_default()).collect()
    })
}
