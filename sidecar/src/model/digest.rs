//! A 128-bit name for a definition, wide enough to stand for it in a cache key.

use std::hash::Hash;

use xxhash_rust::xxh3::Xxh3Default;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Digest(pub u128);

impl Digest {
    pub const NONE: Self = Self(0);

    pub fn of(definition: impl Hash) -> Self {
        let mut hasher = Xxh3Default::new();
        definition.hash(&mut hasher);
        Self(hasher.digest128())
    }
}
