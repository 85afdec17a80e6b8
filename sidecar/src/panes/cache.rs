//! An LRU cache of values of any type, weighed in bytes, which gives way when the budget is short.

use std::any::Any;
use std::sync::Arc;

use foldhash::HashSet;
use moka::policy::EvictionPolicy;
use parking_lot::Mutex;

use super::{Key, SourceId, allocator};
use crate::model::{Digest, Relief};

/// Runs may shrink the cache to one part in so many of its capacity, by at least one part in so many at a time.
const LEAST_SHARE: usize = 2;
const LEAST_STEP: usize = 64;
const LEAST_SHARE_WHEN_CROWDED: usize = 4;

pub type Value = Arc<dyn Any + Send + Sync>;

#[derive(Clone)]
struct Entry {
    /// Emptied on removal, since moka drops an entry only once all threads have moved on.
    value: Arc<Mutex<Option<Value>>>,
    bytes: u32,
    version: Digest,
}

pub struct Cache {
    entries: moka::sync::Cache<Key, Entry, foldhash::fast::RandomState>,
    pub capacity: usize,
    /// The limit of the whole process, if this cache is to look after it.
    most_resident: Option<usize>,
    forgotten: Mutex<HashSet<SourceId>>,
    shrinking: Mutex<()>,
}

impl Cache {
    pub fn new(capacity: usize, most_resident: Option<usize>) -> Self {
        let entries = moka::sync::Cache::builder()
            .max_capacity(capacity as u64)
            // The default policy admits no fresh pane to a full cache.
            .eviction_policy(EvictionPolicy::lru())
            .weigher(|_, entry: &Entry| entry.bytes)
            .eviction_listener(|_, entry: Entry, _| {
                let value = entry.value.lock().take();
                drop(value);
            })
            .build_with_hasher(Default::default());
        Self { entries, capacity, most_resident, forgotten: Mutex::default(), shrinking: Mutex::default() }
    }

    pub fn get(&self, key: &Key, version: Digest) -> Option<Value> {
        self.entries.get(key).filter(|entry| entry.version == version)?.value.lock().clone()
    }

    /// Counts as a use, and gives the entry's weight.
    pub fn touch(&self, key: &Key) -> Option<usize> {
        self.entries.get(key).map(|entry| entry.bytes as usize)
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.entries.contains_key(key)
    }

    pub fn insert(&self, key: Key, version: Digest, value: Value, bytes: usize) {
        let Ok(bytes) = u32::try_from(bytes) else { return };
        self.entries.insert(key, Entry { value: Arc::new(Some(value).into()), bytes, version });
        // The cache evicts lazily, which a few large entries would turn into a large overshoot.
        if bytes as usize > self.capacity / 1024 {
            self.entries.run_pending_tasks();
        }
    }

    pub fn inventory(&self) -> impl Iterator<Item = (Key, usize)> {
        self.entries.iter().map(|(key, entry)| (*key, entry.bytes as usize))
    }

    pub fn purge(&self, is_dead: &dyn Fn(&Key) -> bool) {
        self.entries.iter().filter(|(key, _)| is_dead(key)).for_each(|(key, _)| self.entries.invalidate(&*key));
        self.tidy();
    }

    pub fn forget(&self, sources: impl IntoIterator<Item = SourceId>) {
        self.forgotten.lock().extend(sources);
    }

    pub fn tidy(&self) {
        self.entries.run_pending_tasks();
        let forgotten = std::mem::take(&mut *self.forgotten.lock());
        if !forgotten.is_empty() {
            self.purge(&|key| forgotten.contains(&key.source));
        }
    }

    /// moka cannot be told to evict, but it makes room for an entry that weighs much and holds nothing.
    fn shrink_to(&self, bytes: usize) {
        let (source, mut left) = (SourceId::fresh(), self.capacity - bytes);
        let mut ballast = Vec::new();
        while left > 0 {
            let (key, bytes) = (Key::timeless(source, Digest::of(left)), left.min(u32::MAX as usize));
            self.entries.insert(key, Entry { value: Arc::default(), bytes: bytes as u32, version: Digest::NONE });
            ballast.push(key);
            left -= bytes;
        }
        self.entries.run_pending_tasks();
        ballast.iter().for_each(|key| self.entries.invalidate(key));
        self.tidy();
    }
}

impl Relief for Cache {
    fn free(&self, lacking: &dyn Fn() -> usize) {
        let _shrinking = self.shrinking.lock();
        self.tidy();
        let (least, mut size) = (self.capacity / LEAST_SHARE, self.entries.weighted_size() as usize);
        // What a run still holds stays in the budget, so one step may not be enough.
        while (1..=size.saturating_sub(least)).contains(&lacking()) {
            let smaller = size.saturating_sub(lacking().max(self.capacity / LEAST_STEP)).clamp(least, self.capacity);
            self.shrink_to(smaller);
            size = smaller.min(self.entries.weighted_size() as usize);
        }
    }

    fn has_grown(&self) {
        let excess = self.most_resident.map_or(0, allocator::excess_over);
        // Pages that are partly free can take more than the budget has left for them.
        if excess > 0
            && let Some(_shrinking) = self.shrinking.try_lock()
        {
            let size = (self.entries.weighted_size() as usize).min(self.capacity);
            self.shrink_to(size.saturating_sub(excess).max(self.capacity / LEAST_SHARE_WHEN_CROWDED));
            mimalloc::collect(true);
        }
    }
}
