//! The sketch families and operators that ship with Transom.
//!
//! Two exports in one binary would collide, so all logic lives here and each crate under `libraries/` exports one
//! plugin. The costs that families declare are read from the `families` benchmark.

mod distinct;
mod frequency;
mod operators;
mod quantile;
mod sizing;

pub use distinct::{Hll, KeySet};
pub use frequency::{CountMinHeap, CountSketchHeap, SpaceSaving, UnivMon};
pub use operators::{DistinctOverTime, EntropyOverTime};
pub use quantile::{DdSketch, Kll};
use transom_plugin_api::host::Linked;

/// Every shipped plugin, for a host to link in.
pub fn shipped() -> Vec<Linked> {
    vec![
        Linked::family::<CountMinHeap>(),
        Linked::family::<CountSketchHeap>(),
        Linked::family::<SpaceSaving>(),
        Linked::family::<DdSketch>(),
        Linked::family::<Kll>(),
        Linked::family::<Hll>(),
        Linked::family::<UnivMon>(),
        Linked::family::<KeySet>(),
        Linked::operator::<DistinctOverTime>(),
        Linked::operator::<EntropyOverTime>(),
    ]
}
