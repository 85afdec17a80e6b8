//! Merges the whole tiles of a window, and keeps what is made of them for as long as they stay the same.

use std::any::TypeId;
use std::sync::{Arc, Weak};

use super::tiles::{Reader, Summary};
use crate::model::{Digest, FOREVER, Nanos, Result, Slice};
use crate::panes::{GroupPane, Held, Key, Weigh};

/// Names the panes that a merger is made of. The merger is an entry of its own, so that it counts once.
struct Merged<P> {
    of: Digest,
    pane: Weak<Held<P>>,
}

impl<P: Weigh> Weigh for Merged<P> {
    fn bytes(&self) -> usize {
        0
    }
}

pub struct FromInterior<T> {
    of: Weak<Held<GroupPane>>,
    pub value: T,
}

impl<T: Weigh> Weigh for FromInterior<T> {
    fn bytes(&self) -> usize {
        self.value.bytes()
    }
}

impl Reader<'_> {
    /// What `build` makes of an interior. It is built again if the one that is kept no longer `serves`.
    pub fn derived<T: Weigh>(
        &self,
        interior: &Arc<Held<GroupPane>>,
        name: Digest,
        serves: impl FnOnce(&T) -> bool,
        build: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<Held<FromInterior<T>>>> {
        let (store, key) =
            (&self.context.store, self.place(name, self.scan.cover().cut.first().map_or(1, |tile| tile.width())));
        match store.get::<FromInterior<T>>(&key) {
            Some(kept) if kept.of.as_ptr() == Arc::as_ptr(interior) && serves(&kept.value) => Ok(kept),
            _ => store
                .hold(FromInterior { of: Arc::downgrade(interior), value: build()? })
                .inspect(|new| store.insert(key, new)),
        }
    }

    /// Where to keep something that is made anew whenever a bound of the window has moved by `width`. A few places serve
    /// all positions of a sliding window, so that what is outdated does not push panes out.
    fn place(&self, name: Digest, width: Nanos) -> Key {
        let window = self.scan.cover().window;
        let (size, turns) =
            ((window.width() >> 32).max(1).ilog2(), [window.start, window.end].map(|it| it / width % 2));
        Key::timeless(self.scan.key(name, Slice::default()).source, Digest::of((name, width, size, turns)))
    }

    /// One pane for all whole tiles.
    pub fn interior<S: Summary>(
        &self,
        summary: &S,
        merge: impl Fn(&[&S::Pane]) -> Result<S::Pane>,
    ) -> Result<Option<Arc<Held<S::Pane>>>> {
        self.interior_as(summary, |before, panes| merge(&[before.as_slice(), panes].concat()))
    }

    /// What `add` makes of the panes of all whole tiles. That is kept for the tiles down to each width, so that a window
    /// that has moved a little adds only its finest tiles again.
    pub fn interior_as<S: Summary, M: Weigh>(
        &self,
        summary: &S,
        add: impl Fn(Option<&M>, &[&S::Pane]) -> Result<M>,
    ) -> Result<Option<Arc<Held<M>>>> {
        let (store, cover, definition) = (&self.context.store, self.scan.cover(), summary.definition());
        let mut tiles = cover.whole.clone();
        tiles.sort_by_key(|tile| (tile.end == FOREVER, -tile.width()));
        let (mut levels, mut of) = (Vec::new(), Digest::NONE);
        for level in tiles.chunk_by(|one, other| one.width() == other.width()) {
            let keys: Vec<_> = level.iter().map(|&tile| self.scan.key(definition, tile)).collect();
            of = Digest::of((of, &keys));
            levels.push((level, of, self.place(Digest::of((definition, TypeId::of::<M>())), level[0].width())));
        }
        let label = |key: Key| Key { generation: 1, ..key };
        let kept = |&(_, of, key): &(_, Digest, Key)| {
            let (named, pane) = (store.get::<Merged<M>>(&label(key))?, store.get::<M>(&key)?);
            (named.of == of && named.pane.as_ptr() == Arc::as_ptr(&pane)).then_some(pane)
        };
        let found = levels.iter().enumerate().rev().find_map(|(place, level)| Some((place + 1, kept(level)?)));
        let (done, mut merged) = found.map_or((0, None), |(done, kept)| (done, Some(kept)));
        for &(level, of, key) in &levels[done..] {
            let panes = self.panes(summary, level)?;
            let pane =
                store.hold(add(merged.as_ref().map(|it| &***it), &Vec::from_iter(panes.iter().map(|it| &***it)))?)?;
            store.insert(key, &pane);
            store.insert(label(key), &store.hold(Merged { of, pane: Arc::downgrade(&pane) })?);
            merged = Some(pane);
        }
        Ok(merged)
    }
}
