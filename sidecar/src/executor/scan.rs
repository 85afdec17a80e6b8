//! What the executor asks of a source.

use std::sync::Arc;

use crate::model::{Digest, Millis, Result, Selector, Slice, Time};
use crate::panes::{Held, Key, SamplePane, Selection, SeriesId};

/// Summary panes come in these multiples of a source's pane width.
pub const SUMMARY_WIDTHS: [i64; 3] = [1, 8, 64];

/// The scan of each selector of a plan.
pub type Scans = foldhash::HashMap<Selector, Arc<dyn Scan>>;

/// One selector's view of a source, for one run. Calls may block while panes load.
///
/// Time is tiled by panes of one width. Tiles are sealed up to some time; the open panes hold all that follows.
pub trait Scan: Send + Sync {
    fn width(&self) -> Millis;

    /// A multiple of the width.
    fn sealed_until(&self) -> Time;

    /// Results that read no sample from this time on stay true until a change is found.
    fn settled_until(&self) -> Time {
        self.sealed_until()
    }

    /// A part of the width with a few samples of each series.
    fn grain(&self) -> Millis {
        self.width()
    }

    /// Whether no change in `slice` has been found since this scan began.
    fn is_current(&self, _slice: Slice) -> bool {
        true
    }

    /// In time order.
    fn open(&self) -> &[Arc<Held<SamplePane>>];

    /// The samples of each of these ascending tiles. Those that must be loaded stay resident if `keep`.
    fn sealed(&self, tiles: &[Slice], keep: bool) -> Result<Vec<Arc<Held<SamplePane>>>>;

    /// Fails if loading these tiles would take longer than the run may.
    fn afford(&self, tiles: &[Slice]) -> Result<()>;

    /// Whether the samples of all sealed tiles in `slice` are at hand.
    fn is_resident(&self, slice: Slice) -> bool;

    /// How many tiles to ask for at once when their samples need not all be held together.
    fn panes_per_load(&self) -> usize;

    /// Where a summary of `slice` belongs.
    fn key(&self, summary: Digest, slice: Slice) -> Key;

    /// Called before accumulators of these tiles are looked for, so that a source may bring back those that it stored.
    /// Their `definition` goes by the name `kind` in every release.
    fn recall(&self, _kind: &'static str, _definition: Digest, _tiles: &[Slice]) {}

    /// Names the selector within its source, for summaries of the selected series alone.
    fn filter(&self) -> Digest;

    /// The selected series among all panes obtained so far. A later call gives the same rows, and perhaps more.
    fn selection(&self) -> Result<Arc<Held<Selection>>>;

    /// The ascending series that a summary must cover for all selectors of the source to share it.
    fn summarized_series(&self) -> Vec<SeriesId>;

    /// A scan of these ascending series of the selection alone, which loads no others.
    fn narrowed(self: Arc<Self>, ids: Vec<SeriesId>) -> Result<Arc<dyn Scan>>;
}
