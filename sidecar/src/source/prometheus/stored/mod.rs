//! Lets a feed outlast the process.
//!
//! A pane is stored under the checksum of its samples, so it never goes out of date: it is merely no longer asked for.
//! The feed's index says which checksum each tile had, and what the store's signals were then.

mod anchor;
#[cfg(test)]
mod fixture;
mod index;
mod panes;
mod restore;
mod save;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;

use self::anchor::Anchor;
use self::index::{INDEX, Index};
use super::{Profile, Session, Signals};
use crate::archive::{Archive, Shelf};
use crate::model::{Digest, Selector, Time};

/// The kind of a pane of samples. Accumulators have their own.
const SAMPLES: &str = "samples";
const READINGS_KEPT: usize = 16;

/// A feed's place in the archive.
pub struct Keeper {
    shelf: Shelf,
    /// The accumulators that queries have used, by their stored kind.
    kinds: Mutex<HashMap<&'static str, Digest>>,
    notes: Mutex<Notes>,
    is_scheduled: AtomicBool,
    /// Set if the stored index has series that the caller no longer sees.
    is_stored_index_void: AtomicBool,
    /// Held while an index is made.
    last_save: Mutex<Option<save::Saved>>,
}

#[derive(Default)]
struct Notes {
    /// The store's signals, each with the time at which it was complete. The newest is last.
    readings: VecDeque<(Arc<Signals>, Instant)>,
    /// For the start of a tile, its checksum and the newest reading that it is known to have been true under.
    vouchers: HashMap<Time, (u64, Arc<Signals>)>,
    /// Each with the time by which its series were seen. The newest is last.
    anchors: VecDeque<(Arc<Anchor>, Instant)>,
}

fn shelf_of(archive: &Archive, scope: &[u8], profile: &Profile, selector: &Selector) -> Option<Shelf> {
    // From version 3 on, a regular expression selects other series.
    let dialect: &[u8] = if profile.is_before_3() { b"2" } else { b"3" };
    let matchers = selector.matchers().iter().flat_map(|it| [it.name.clone(), it.op.to_string(), it.value.clone()]);
    let matchers: Vec<_> = matchers.collect();
    let parts = [b"prometheus feed", scope, dialect].into_iter().chain(matchers.iter().map(String::as_bytes));
    archive.shelf(&Vec::from_iter(parts))
}

impl Keeper {
    /// The index that is stored, as far as the shelf was last listed. Blocks.
    fn stored_index(&self, until: Option<Instant>) -> Option<Index> {
        (self.shelf.has(INDEX) && !self.is_stored_index_void.load(Relaxed)).then(|| Index::read(&self.shelf, until))?
    }

    /// Nothing if panes are not stored, or could never be checked without reading them all again.
    pub fn new(session: &Session, selector: &Selector) -> Option<Self> {
        let shelf = shelf_of(&session.prometheus().archive, session.scope(), &session.profile, selector)?;
        let notes =
            Notes { readings: [session.signals().map(|(signals, at)| (signals.into(), at))?].into(), ..<_>::default() };
        let (kinds, is_scheduled, is_stored_index_void, last_save) = Default::default();
        Some(Self { shelf, kinds, notes: notes.into(), is_scheduled, is_stored_index_void, last_save })
    }
}

impl Notes {
    /// Takes note of the session's last reading, and gives it.
    fn newest(&mut self, session: &Session) -> Option<(Arc<Signals>, Instant)> {
        let (signals, at) = session.signals()?;
        if self.readings.back().is_none_or(|last| last.1 < at) {
            self.readings.drain(..self.readings.len().saturating_sub(READINGS_KEPT));
            self.readings.push_back((signals.into(), at));
        }
        self.readings.back().cloned()
    }

    /// The newest reading that came before samples that were read at `verified`.
    fn reading_before(&self, verified: Instant) -> Option<Arc<Signals>> {
        self.readings.iter().rfind(|reading| reading.1 <= verified).map(|reading| reading.0.clone())
    }
}
