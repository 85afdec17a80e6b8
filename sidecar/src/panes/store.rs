//! Panes, and the budget that they share with running queries. Any of them can be evicted and built again.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cache::{Cache, Value};
use super::{Identity, Key, SourceId};
use crate::model::{Budget, Digest, Reservation, Result};

/// The program itself, its threads, and the pages that the allocator keeps for each.
const IDLE_PROCESS_BYTES: u64 = 96 << 20;
/// Shares of the rest of `memory`. What the budget leaves is for connections, parsed queries and the allocator's slack.
const BUDGET_SHARE: f64 = 0.75;
const CACHE_SHARE: f64 = 0.5;
/// What an entry costs beside its value.
const ENTRY_BYTES: usize = 400;
/// A source counts as at most one part in so many of the cache.
const HEAVIEST_SOURCE: usize = 2;

pub trait Weigh: Send + Sync + 'static {
    fn bytes(&self) -> usize;
}

/// A value that counts against the budget for as long as anyone has it, evicted or not.
pub struct Held<T> {
    value: T,
    _reservation: Reservation,
}

impl<T> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

pub struct PaneStore {
    cache: Arc<Cache>,
    budget: Arc<Budget>,
}

impl PaneStore {
    pub fn new(memory: u64) -> Self {
        Self::with_cache(memory, None)
    }

    /// The one store of a process, which also keeps the process's resident pages within `memory`.
    pub fn for_process(memory: u64) -> Self {
        Self::with_cache(memory, Some(memory as usize))
    }

    fn with_cache(memory: u64, most_resident: Option<usize>) -> Self {
        let rest = memory.saturating_sub(IDLE_PROCESS_BYTES) as f64;
        let cache = Arc::new(Cache::new((rest * CACHE_SHARE) as usize, most_resident));
        Self { budget: Budget::relieved_by((rest * BUDGET_SHARE) as usize, Arc::<Cache>::downgrade(&cache)), cache }
    }

    /// How many bytes of panes stay resident.
    pub fn capacity(&self) -> usize {
        self.cache.capacity
    }

    /// The bytes of all panes, resident or in use, and of running queries.
    pub fn held_bytes(&self) -> usize {
        self.budget.held()
    }

    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        self.budget.reserve(bytes)
    }

    pub fn hold<T: Weigh>(&self, value: T) -> Result<Arc<Held<T>>> {
        Ok(Arc::new(Held { _reservation: self.reserve(value.bytes() + ENTRY_BYTES)?, value }))
    }

    pub fn get<T: Weigh>(&self, key: &Key) -> Option<Arc<Held<T>>> {
        self.cache.get(key, Digest::NONE)?.downcast().ok()
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.cache.contains(key)
    }

    pub fn insert<T: Weigh>(&self, key: Key, value: &Arc<Held<T>>) {
        self.cache.insert(key, Digest::NONE, value.clone(), value.bytes() + ENTRY_BYTES);
    }

    /// Keeps a source alive until it is the least recently used. It has reserved the `bytes` that it holds itself.
    /// Its destructor may run inside any reservation, so it must take no lock under which anything reserves.
    pub fn keep_source(&self, id: SourceId, source: Value, bytes: usize) {
        let key = Key::timeless(id, Digest::of("the source itself"));
        // One that outweighs the cache would be turned away, and so never answer twice.
        let bytes = (bytes + ENTRY_BYTES).min(self.capacity() / HEAVIEST_SOURCE);
        if self.cache.touch(&key).is_none_or(|weighed| weighed.abs_diff(bytes) > bytes / 16) {
            self.cache.insert(key, Digest::NONE, source, bytes);
        }
    }

    pub fn get_or_build<T: Weigh>(&self, key: Key, build: impl FnOnce() -> Result<T>) -> Result<Arc<Held<T>>> {
        self.version_of(key, Digest::NONE, build)
    }

    /// The value of this identity. A new version takes the place of the old, which nobody will ask for again.
    pub fn derived<T: Weigh>(&self, identity: Identity, build: impl FnOnce() -> Result<T>) -> Result<Arc<Held<T>>> {
        self.version_of(Key::timeless(SourceId::DERIVED, identity.lineage), identity.version, build)
    }

    /// The same, but nothing is built until a version is wanted twice `within` some time: it pays only if used again.
    pub fn derived_on_repeat<T: Weigh>(
        &self,
        identity: Identity,
        within: Duration,
        build: impl FnOnce() -> Result<T>,
    ) -> Result<Option<Arc<Held<T>>>> {
        let key = Key::timeless(SourceId::DERIVED, identity.lineage);
        let is_recent = |known: Value| known.downcast_ref::<Instant>().is_none_or(|wanted| wanted.elapsed() < within);
        if self.cache.get(&key, identity.version).is_some_and(is_recent) {
            return self.derived(identity, build).map(Some);
        }
        self.cache.insert(key, identity.version, Arc::new(Instant::now()), ENTRY_BYTES);
        Ok(None)
    }

    fn version_of<T: Weigh>(
        &self,
        key: Key,
        version: Digest,
        build: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<Held<T>>> {
        if let Some(resident) = self.cache.get(&key, version).and_then(|value| value.downcast().ok()) {
            return Ok(resident);
        }
        let built = self.hold(build()?)?;
        self.cache.insert(key, version, built.clone(), built.bytes() + ENTRY_BYTES);
        Ok(built)
    }

    /// The key and the bytes of each resident entry. Looking does not count as a use.
    pub fn inventory(&self) -> impl Iterator<Item = (Key, usize)> {
        self.cache.inventory()
    }

    /// Drops the entries that can never be asked for again.
    pub fn purge(&self, is_dead: impl Fn(&Key) -> bool) {
        self.cache.purge(&is_dead);
    }

    /// Has the next tidying drop these sources' entries. Unlike all else here, a destructor may call this: any cache may
    /// run the destructors of another's values in the middle of its own upkeep.
    pub fn forget(&self, sources: impl IntoIterator<Item = SourceId>) {
        self.cache.forget(sources);
    }

    pub fn tidy(&self) {
        self.cache.tidy();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Reason;

    const MIB: usize = 1 << 20;

    struct Block;

    impl Weigh for Block {
        fn bytes(&self) -> usize {
            MIB - ENTRY_BYTES
        }
    }

    /// A cache of 80 MiB that is full, in a budget of 120.
    fn full() -> (PaneStore, Vec<Key>) {
        let (store, source) = (PaneStore::new(256 << 20), SourceId::fresh());
        let keys = Vec::from_iter((0..200).map(|number| Key::timeless(source, Digest::of(number))));
        keys.iter().for_each(|&key| drop(store.get_or_build(key, || Ok(Block)).unwrap()));
        (store, keys)
    }

    #[test]
    fn an_evicted_pane_leaves_the_budget_at_once() {
        assert_eq!(full().0.held_bytes(), 80 * MIB);
    }

    #[test]
    fn a_run_takes_room_from_the_least_recently_used_panes_but_leaves_half() {
        let (store, keys) = full();
        store.get::<Block>(&keys[120]).unwrap();
        let mut room = store.reserve(60 * MIB).unwrap();
        assert_eq!([120, 121, 199].map(|place| store.contains(&keys[place])), [true, false, true]);
        assert_eq!(room.grow_to(80 * MIB), Ok(()));
        assert_eq!(room.grow_to(81 * MIB), Err(Reason::OverBudget));
        assert_eq!(store.inventory().count(), 40);
    }

    #[test]
    fn a_run_that_could_never_fit_evicts_nothing() {
        let (store, _) = full();
        assert!(store.reserve(81 * MIB).is_err());
        assert_eq!(store.inventory().count(), 80);
    }

    #[test]
    fn a_source_lasts_while_it_is_used() {
        let (store, (used, unused)) = (PaneStore::new(256 << 20), (Arc::new(1), Arc::new(2)));
        let [used_id, unused_id] = [(); 2].map(|()| SourceId::fresh());
        store.keep_source(unused_id, unused.clone(), MIB);
        for number in 0..100 {
            store.keep_source(used_id, used.clone(), MIB);
            store.get_or_build(Key::timeless(used_id, Digest::of(number)), || Ok(Block)).unwrap();
        }
        assert_eq!([&used, &unused].map(Arc::strong_count), [2, 1]);
    }
}
