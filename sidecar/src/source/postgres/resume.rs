//! Bookmarks for stored panes, and the proof of what has changed since one.

use serde::{Deserialize, Serialize};

use super::batch::Format;
use super::ledger::touched;
use super::replay::{Bookmark, tiles_in};
use super::{View, ledger};
use crate::model::{Digest, Reason, Result, SECOND, Time};
use crate::plan::Rollup;
use crate::source::sql::{Changes, FINEST, Marked, Terms};

/// Whatever the caller's settings, the blocks are read by their numbers.
const PLANNING: [&str; 3] = ["jit = off", "enable_tidscan = on", "enable_seqscan = off"];

#[derive(Serialize, Deserialize)]
struct Resumption {
    bookmark: Bookmark,
    /// Those of the rollup's layout, which rows that are read later must agree with.
    scales: Vec<(usize, u8)>,
}

impl View {
    pub(super) fn marked(&self, rollup: &Rollup) -> Option<Marked> {
        let (sight, layout) = (self.sight(rollup).ok()?, self.layouts.get(&Digest::of(rollup))?);
        let ledger = self.postgres.watch(&self.place(), false)?.known_ledger(sight.oid)?;
        let (changes, bookmark) = ledger.lock().marked(&rollup.time)?;
        let scales = layout.scales.lock().clone().into_iter().collect();
        Some(Marked { changes, bookmark: postcard::to_stdvec(&Resumption { bookmark, scales }).ok()? })
    }

    /// The ledger must be marking the rollup's changes already, so that nothing falls between the two.
    pub(super) fn mark_missed(
        &self,
        rollup: &Rollup,
        bookmark: &[u8],
        missed: &mut Changes,
        terms: &Terms,
    ) -> Result<()> {
        let (sight, layout) = (self.sight(rollup)?, self.layouts.get(&Digest::of(rollup)).ok_or(Reason::Cold)?);
        let Resumption { bookmark, scales } = postcard::from_bytes(bookmark).map_err(|_| Reason::Untracked)?;
        let agrees = |(place, scale): (usize, u8)| *layout.scales.lock().entry(place).or_insert(scale) == scale;
        scales.into_iter().all(agrees).then_some(()).ok_or(Reason::Untracked)?;
        let (ledger, _) = self.ledger(sight.oid, terms)?;
        let members = ledger.lock().files().ok_or(Reason::Cold)?;
        let declared = ledger.lock().is_declared_by(&rollup.time);
        let (position, crash_mark) = match bookmark {
            Bookmark::Declared { column, settled } if declared && column == rollup.time => {
                missed.mark_from(ledger::nanos(settled));
                return Ok(());
            }
            Bookmark::Log { position, crash_mark } if !declared => (position, crash_mark),
            _ => return Err(Reason::Untracked),
        };
        let gained = self.wait(terms, async {
            let gained = self.postgres.gained_since(&self.place(), (position, &crash_mark), &members).await;
            gained.map_err(|error| {
                tracing::info!(table = rollup.table.name, "stored panes are not used: {error:#}");
                Reason::Untracked
            })
        })?;
        if gained.is_empty() {
            return Ok(());
        }
        // No row has gone, so the new ones are still in those blocks. Only those that this caller sees matter.
        let (sql, lists) = tiles_in(rollup, &gained);
        let (rows, _) = self.read(terms, &sight.guard, |batch| {
            PLANNING.iter().for_each(|setting| _ = batch.command(&format!("SET LOCAL {setting}")));
            batch.statement(&sql, &lists.each_ref().map(String::as_str), Format::Binary);
        })?;
        for tile in rows.values().flatten() {
            let tile = f64::from_be_bytes(tile.try_into().map_err(|_| Reason::StoreError)?);
            let start = (tile * (1000 * FINEST / SECOND) as f64) as Time;
            missed.mark(touched(start, start));
        }
        Ok(())
    }
}
