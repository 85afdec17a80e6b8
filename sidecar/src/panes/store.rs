//! The cache of panes, weighed in bytes. Anything in it can be evicted and built again.

use std::any::Any;
use std::hash::Hash;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashSet;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;

use crate::model::{Budget, Digest, Reservation, Result, Slice};

/// The program itself, its threads, and the pages that the allocator keeps for each.
const IDLE_PROCESS_BYTES: u64 = 96 << 20;
/// Shares of the rest of `memory`. What the budget leaves is for connections, parsed queries and the allocator's slack.
const BUDGET_SHARE: f64 = 0.75;
const CACHE_SHARE: f64 = 0.5;
/// What an entry costs beside its value.
const ENTRY_BYTES: usize = 400;

/// One source as one scope sees it. Ids are never reused, so nothing outlives its scope or crosses into another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceId(u64);

impl SourceId {
    /// For entries whose summary definition already holds the ids that they derive from.
    pub const DERIVED: Self = Self(0);

    pub fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub source: SourceId,
    pub summary: Digest,
    pub slice: Slice,
    /// Grows when the store's data in `slice` is found to have changed.
    pub generation: u64,
}

impl Key {
    pub fn timeless(source: SourceId, summary: Digest) -> Self {
        Self { source, summary, slice: Slice::default(), generation: 0 }
    }
}

/// Names something that is made again whenever its source gains series.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub lineage: Digest,
    pub version: Digest,
}

impl Identity {
    pub fn of(lineage: impl Hash, version: impl Hash) -> Self {
        Self { lineage: Digest::of(lineage), version: Digest::of(version) }
    }

    /// The identity of what `how` makes of this.
    pub fn derived(self, how: impl Hash) -> Self {
        Self { lineage: Digest::of((self.lineage, how)), ..self }
    }

    pub fn with(self, other: Self) -> Self {
        Self::of((self.lineage, other.lineage), (self.version, other.version))
    }
}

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

#[derive(Clone)]
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    bytes: u32,
    version: Digest,
}

pub struct PaneStore {
    cache: Cache<Key, Entry, foldhash::fast::RandomState>,
    budget: Arc<Budget>,
    capacity: usize,
    forgotten: Mutex<HashSet<SourceId>>,
}

impl PaneStore {
    pub fn new(memory: u64) -> Self {
        let memory = memory.saturating_sub(IDLE_PROCESS_BYTES);
        let capacity = (memory as f64 * CACHE_SHARE) as usize;
        let cache = Cache::builder()
            .max_capacity(capacity as u64)
            // The default policy admits no fresh pane to a full cache.
            .eviction_policy(EvictionPolicy::lru())
            .weigher(|_, entry: &Entry| entry.bytes)
            .build_with_hasher(Default::default());
        Self {
            cache,
            budget: Budget::new((memory as f64 * BUDGET_SHARE) as usize),
            capacity,
            forgotten: Mutex::default(),
        }
    }

    /// How many bytes of panes stay resident.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The bytes of all panes, resident or in use, and of running queries.
    pub fn held_bytes(&self) -> usize {
        self.budget.held()
    }

    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        self.budget.reserve(bytes).or_else(|_| {
            self.tidy();
            self.budget.reserve(bytes)
        })
    }

    pub fn hold<T: Weigh>(&self, value: T) -> Result<Arc<Held<T>>> {
        Ok(Arc::new(Held { _reservation: self.reserve(value.bytes() + ENTRY_BYTES)?, value }))
    }

    pub fn get<T: Weigh>(&self, key: &Key) -> Option<Arc<Held<T>>> {
        self.cache.get(key)?.value.downcast().ok()
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.cache.contains_key(key)
    }

    pub fn insert<T: Weigh>(&self, key: Key, value: &Arc<Held<T>>) {
        self.insert_version(key, Digest::NONE, value);
    }

    fn insert_version<T: Weigh>(&self, key: Key, version: Digest, value: &Arc<Held<T>>) {
        let Ok(bytes) = u32::try_from(value.bytes() + ENTRY_BYTES) else { return };
        self.cache.insert(key, Entry { value: value.clone(), bytes, version });
        // The cache evicts lazily, which a few large entries would turn into a large overshoot.
        if bytes as usize > self.capacity / 1024 {
            self.tidy();
        }
    }

    pub fn get_or_build<T: Weigh>(&self, key: Key, build: impl FnOnce() -> Result<T>) -> Result<Arc<Held<T>>> {
        if let Some(resident) = self.get(&key) {
            return Ok(resident);
        }
        let built = self.hold(build()?)?;
        self.insert(key, &built);
        Ok(built)
    }

    /// The value of this identity. A new version takes the place of the old, which nobody will ask for again.
    pub fn derived<T: Weigh>(&self, identity: Identity, build: impl FnOnce() -> Result<T>) -> Result<Arc<Held<T>>> {
        let key = Key::timeless(SourceId::DERIVED, identity.lineage);
        let resident = self.cache.get(&key).filter(|entry| entry.version == identity.version);
        if let Some(value) = resident.and_then(|entry| entry.value.downcast().ok()) {
            return Ok(value);
        }
        let built = self.hold(build()?)?;
        self.insert_version(key, identity.version, &built);
        Ok(built)
    }

    /// The key and the bytes of each resident entry. Looking does not count as a use.
    pub fn inventory(&self) -> impl Iterator<Item = (Key, usize)> {
        self.cache.iter().map(|(key, entry)| (*key, entry.bytes as usize))
    }

    /// Drops the entries that can never be asked for again.
    pub fn purge(&self, is_dead: impl Fn(&Key) -> bool) {
        self.cache.iter().filter(|(key, _)| is_dead(key)).for_each(|(key, _)| self.cache.invalidate(&*key));
        self.tidy();
    }

    /// Has the next tidying drop these sources' entries. Unlike all else here, a destructor may call this: any cache may
    /// run the destructors of another's values in the middle of its own upkeep.
    pub fn forget(&self, sources: impl IntoIterator<Item = SourceId>) {
        self.forgotten.lock().extend(sources);
    }

    pub fn tidy(&self) {
        let forgotten = std::mem::take(&mut *self.forgotten.lock());
        if !forgotten.is_empty() {
            return self.purge(|key| forgotten.contains(&key.source));
        }
        self.cache.run_pending_tasks();
    }
}
