//! The names of panes.

use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::model::{Digest, Slice};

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
