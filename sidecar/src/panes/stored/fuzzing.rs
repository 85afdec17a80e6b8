//! Seeded damage to a well-formed payload, which reaches far deeper into a decoder than random bytes do.

use proptest::prelude::*;
use proptest::sample::Index;

pub fn config() -> ProptestConfig {
    crate::seeded(std::env::var("FUZZ_CASES").map_or(5_000, |cases| cases.parse().expect("a number of cases")))
}

pub fn mutated(mut payload: Vec<u8>, edits: &[(Index, u8, u8)]) -> Vec<u8> {
    for &(place, how, byte) in edits {
        let place = place.index(payload.len().max(1)).min(payload.len());
        match how {
            0 => payload.truncate(place),
            1 => payload.insert(place, byte),
            2 => _ = payload.splice(place..place, [0xff, 0xff, 0xff, 0xff, byte]),
            _ => payload.get_mut(place).into_iter().for_each(|old| *old = byte),
        }
    }
    payload
}

pub fn edits() -> impl Strategy<Value = Vec<(Index, u8, u8)>> {
    prop::collection::vec((any::<Index>(), 0..12u8, prop_oneof![any::<u8>(), 0..10u8]), 1..4)
}
