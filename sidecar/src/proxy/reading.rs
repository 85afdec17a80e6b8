//! What an installed plan read for its last answer, so that the status page can show its panes.

use std::sync::Arc;
use std::time::Instant;

use super::journal::Excerpt;
use crate::executor::{Scans, Tables};
use crate::model::{Digest, FOREVER, Nanos, SECOND, Slice};
use crate::panes::{SourceId, Weigh};
use crate::plan::Read;
use crate::planner::Choice;

const LONGEST_TEXT: usize = 1024;

pub struct Reading {
    pub query: Digest,
    pub text: Excerpt,
    pub at: Instant,
    pub choice: Arc<Choice>,
    /// Of the candidate that answered.
    pub place: usize,
    pub stretches: Vec<Stretch>,
}

/// The part of one source that a plan reads, in that source's unit of time.
pub struct Stretch {
    pub name: Excerpt,
    pub source: SourceId,
    pub ticks_per_second: Nanos,
    pub window: Slice,
    /// From when on the source holds the samples itself, outside the pane store, and their bytes.
    pub head: Option<(i64, usize)>,
}

impl Reading {
    pub fn new(text: &str, choice: &Arc<Choice>, place: usize, stretches: Vec<Stretch>) -> Arc<Self> {
        let (query, text, choice) = (Digest::of(text.trim()), Excerpt::of(text, LONGEST_TEXT), choice.clone());
        Arc::new(Self { query, text, at: Instant::now(), choice, place, stretches })
    }
}

impl Stretch {
    const LONGEST_NAME: usize = 80;
    const MOST: usize = 8;

    pub fn of_series(reads: &[Read], scans: &Scans) -> Vec<Self> {
        let stretch = |read: &Read| {
            let scan = scans.get(read.selector)?;
            let bytes = scan.open().iter().map(|pane| pane.bytes()).sum();
            Some(Self {
                name: Excerpt::of(&read.selector.to_string(), Self::LONGEST_NAME),
                source: scan.key(Digest::NONE, Slice::default()).source,
                ticks_per_second: 1000,
                window: read.reach,
                head: (!scan.open().is_empty()).then(|| (scan.sealed_until(), bytes)),
            })
        };
        reads.iter().filter_map(stretch).take(Self::MOST).collect()
    }

    /// A window without an end is taken to end `now`.
    pub fn of_tables(tables: &Tables, now: Nanos) -> Vec<Self> {
        let stretches = tables.scans.values().take(Self::MOST).map(|scan| {
            let Slice { start, end } = scan.cover().window;
            Self {
                name: Excerpt::of(&scan.rollup().table.name, Self::LONGEST_NAME),
                source: scan.key(Digest::NONE, Slice::default()).source,
                ticks_per_second: SECOND,
                window: Slice::new(start, if end == FOREVER { now } else { end }),
                head: None,
            }
        });
        stretches.collect()
    }
}
