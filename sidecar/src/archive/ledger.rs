//! Which objects there are, as far as this process knows, and which must go to keep them under the cap.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use super::name::Name;

/// Each object is charged at least this share of the cap, which bounds their number and so the ledger's memory.
const MOST_OBJECTS: u64 = 50_000;
const BLOCK_BYTES: u64 = 4096;
/// Eviction frees one part in so many of the cap, so that it is seldom needed.
const SLACK: u64 = 10;
/// Without this pause, panes that outweigh the cap would be written and evicted without end.
const UNWANTED_FOR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub struct Entry {
    pub bytes: u64,
    pub written: SystemTime,
}

pub struct Ledger {
    cap: u64,
    /// Each with the time at which it was noted.
    entries: BTreeMap<Name, (Entry, Instant)>,
    charged: u64,
    bytes: u64,
    unwanted: BTreeMap<Name, Instant>,
}

impl Ledger {
    pub fn new(cap: u64) -> Self {
        Self { cap, entries: BTreeMap::new(), charged: 0, bytes: 0, unwanted: BTreeMap::new() }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.cap);
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    fn charge(&self, bytes: u64) -> u64 {
        bytes.min(self.cap).next_multiple_of(BLOCK_BYTES).max(self.cap / MOST_OBJECTS)
    }

    pub fn has(&self, name: &Name) -> bool {
        self.entries.contains_key(name)
    }

    pub fn wants(&self, name: &Name) -> bool {
        !self.has(name) && self.unwanted.get(name).is_none_or(|since| since.elapsed() > UNWANTED_FOR)
    }

    pub fn on_shelf(&self, shelf: &str) -> impl Iterator<Item = (&Name, Entry)> {
        let from = self.entries.range(Name { shelf: shelf.into(), item: String::new() }..);
        from.take_while(move |(name, _)| name.shelf == shelf).map(|(name, (entry, _))| (name, *entry))
    }

    pub fn add(&mut self, name: Name, entry: Entry) {
        self.remove(&name);
        self.charged += self.charge(entry.bytes);
        self.bytes += entry.bytes.min(self.cap);
        self.entries.insert(name, (entry, Instant::now()));
    }

    pub fn remove(&mut self, name: &Name) {
        if let Some((entry, _)) = self.entries.remove(name) {
            self.charged -= self.charge(entry.bytes);
            self.bytes -= entry.bytes.min(self.cap);
        }
    }

    /// Notes an object that there was no room for.
    pub fn turn_away(&mut self, name: Name) {
        self.remove(&name);
        if self.unwanted.len() as u64 >= MOST_OBJECTS {
            self.unwanted.clear();
        }
        self.unwanted.insert(name, Instant::now());
    }

    /// Takes a listing of one shelf or of all. What was noted since it `began` may be missing from it.
    pub fn surveyed(&mut self, shelf: Option<&str>, listed: Vec<(Name, Entry)>, began: Instant) {
        let covered: Vec<_> = match shelf {
            Some(shelf) => self.on_shelf(shelf).map(|(name, _)| name.clone()).collect(),
            None => self.entries.keys().cloned().collect(),
        };
        for name in covered {
            if self.entries[&name].1 < began {
                self.remove(&name);
            }
        }
        listed.into_iter().for_each(|(name, entry)| self.add(name, entry));
    }

    /// Whether an object is small enough to be stored at all.
    pub fn admits(&self, bytes: u64) -> bool {
        self.charge(bytes) <= self.cap / 2
    }

    pub fn has_room(&self, bytes: u64) -> bool {
        self.charged + self.charge(bytes) <= self.cap
    }

    /// The objects to evict before one of this size is written: those written longest ago.
    pub fn in_the_way(&self, bytes: u64) -> Vec<Name> {
        if self.has_room(bytes) {
            return Vec::new();
        }
        let mut by_age: Vec<_> = self.entries.iter().map(|(name, (entry, _))| (name, entry)).collect();
        by_age.sort_by_key(|(_, entry)| entry.written);
        let mut excess = self.charged + self.charge(bytes) - (self.cap - self.cap / SLACK);
        let is_needed = |(_, entry): &(_, &Entry)| {
            let left = excess.saturating_sub(self.charge(entry.bytes));
            std::mem::replace(&mut excess, left) > 0
        };
        by_age.into_iter().take_while(is_needed).map(|(name, _)| name.clone()).collect()
    }
}
