//! Immutable, columnar panes and the cache that holds them. Nothing here knows where they come from.

mod accumulators;
mod allocator;
mod by_series;
mod cache;
mod dictionary;
mod groups;
mod key;
mod lasting;
mod samples;
mod series;
mod store;
mod stored;
mod timing;
mod values;

pub use accumulators::{AccumulatorPane, Extent};
pub use by_series::BySeries;
pub use dictionary::Dictionary;
pub use groups::{GroupPane, Packed};
pub use key::{Identity, Key, SourceId};
pub use lasting::{Codec, Derived, Encoded, Lasting};
pub use samples::{STALE_MARKER, SamplePane, SamplePaneBuilder};
pub use series::{Groups, Selection, SeriesId, SeriesSet, SeriesTable};
pub use store::{Held, PaneStore, Weigh};
pub use stored::Stored;
#[cfg(test)]
pub use stored::fuzzing;
pub use timing::{Timing, TimingId};
