//! Keeps the settled steps of a subquery, so that a refresh computes only the newest.

use foldhash::HashMap;

use super::Run;
use crate::executor::vector::{Frame, Vector};
use crate::model::{Digest, Grid, Labels, Result, Time};
use crate::panes::{Key, SourceId, Weigh};
use crate::plan::NodeId;

/// Fewer steps are not worth keeping, nor are those that take more than one part in so many of the pane store.
const LEAST_STEPS: usize = 8;
const LARGEST_SHARE: usize = 32;

struct Kept {
    /// Its first steps are `settled`.
    frame: Frame,
    settled: Grid,
    /// The state of what each selector read for those steps.
    stamps: Vec<Key>,
    toll: Toll,
}

/// What evaluating some steps adds to the run's counts.
#[derive(Clone, Copy)]
struct Toll {
    peak: usize,
    fixed_load: usize,
    is_rounded: bool,
}

impl Weigh for Kept {
    fn bytes(&self) -> usize {
        (self.frame.cells() + self.frame.series.labels.len()) * size_of::<f64>()
    }
}

impl Run<'_> {
    /// The same as `vector`.
    pub(super) fn inner_steps(&self, id: NodeId, grid: Grid) -> Result<(Vector, usize)> {
        let end = |selector: &_| self.scans.get(selector).map_or(Time::MIN, |scan| scan.settled_until());
        let settled = self.plan.ending_by(id, grid, self.semantics, end);
        let definition = self.plan.stepwise_digest(self.semantics).filter(|_| settled.len >= LEAST_STEPS);
        let Some((definition, stamps)) = definition.zip(self.stamps(id, settled)) else { return self.vector(id, grid) };
        let sources = Vec::from_iter(stamps.iter().map(|stamp| stamp.source));
        let place = (definition, id, grid.step, self.context.accumulates, sources);
        let (store, key) = (&self.context.store, Key::timeless(SourceId::DERIVED, Digest::of(place)));
        let kept = store.get::<Kept>(&key).filter(|kept| self.stamps(id, kept.settled).as_ref() == Some(&kept.stamps));
        let extended = kept.as_ref().map(|kept| self.extended(id, kept, settled, grid)).transpose()?.flatten();
        let is_unmoved = extended.is_some() && kept.is_some_and(|kept| kept.settled.last() >= settled.last());
        let (vector, toll) = extended.map_or_else(|| self.tolled(id, grid), Ok)?;
        let bytes = vector.series.labels.len().saturating_mul(grid.len * size_of::<f64>());
        if is_unmoved || vector.series.identity.is_none() || bytes > store.capacity() / LARGEST_SHARE {
            return Ok((vector, toll.peak));
        }
        let frame = vector.collect(self.context)?;
        if self.is_stepwise() {
            let kept = store.hold(Kept { frame: frame.clone(), settled, stamps, toll });
            kept.iter().for_each(|kept| store.insert(key, kept));
        }
        Ok((Vector { width: vector.width, ..frame.into() }, toll.peak))
    }

    /// Nothing if the steps read no source, or one that has been found to change during this run.
    fn stamps(&self, id: NodeId, grid: Grid) -> Option<Vec<Key>> {
        let reads = self.plan.reads_under(id, grid, self.semantics).into_iter();
        let stamps = reads.map(|read| {
            let scan = self.scans.get(read.selector)?;
            Some(scan.key(Digest::NONE, read.reach)).filter(|_| scan.is_current(read.reach))
        });
        stamps.collect::<Option<Vec<_>>>().filter(|stamps| !stamps.is_empty())
    }

    /// Whether nothing so far ties one step to another.
    fn is_stepwise(&self) -> bool {
        self.splits.get() && self.notes.finish().is_empty()
    }

    fn tolled(&self, id: NodeId, grid: Grid) -> Result<(Vector, Toll)> {
        let (load, roundings) = (self.fixed_load.get(), self.roundings.get());
        let (vector, peak) = self.vector(id, grid)?;
        let (fixed_load, is_rounded) = (self.fixed_load.get() - load, self.roundings.get() > roundings);
        Ok((vector, Toll { peak, fixed_load, is_rounded }))
    }

    /// The steps of `grid`, if `kept` has the first of those that are `settled`.
    fn extended(&self, id: NodeId, kept: &Kept, settled: Grid, grid: Grid) -> Result<Option<(Vector, Toll)>> {
        let reused = kept.settled.within(settled.span());
        if reused.len < LEAST_STEPS || reused.start != grid.start {
            return Ok(None);
        }
        // One step at least is computed, which also brings the series up to date.
        let (reused, rest) = grid.split_at(reused.len.min(grid.len - 1));
        let (newest, toll) = self.tolled(id, rest)?;
        let (new, old) = (newest.collect(self.context)?, &kept.frame);
        let Some(old_rows) = rows_in(&old.series.labels, &new.series.labels).filter(|_| self.is_stepwise()) else {
            return Ok(None);
        };
        let skipped = ((grid.start - kept.settled.start) / grid.step) as usize;
        let work = new.series.labels.len() * grid.len / 4;
        let frame = Frame::build(self.context, new.series.clone(), grid.len, work, |row, out| {
            let (earlier, later) = out.split_at_mut(reused.len);
            let before = old_rows[row].and_then(|row| old.row(row));
            before.inspect(|values| earlier.copy_from_slice(&values[skipped..][..reused.len]));
            new.row(row).inspect(|values| later.copy_from_slice(values));
            Ok(())
        })?;
        self.add_load(kept.toll.fixed_load);
        self.count_rounding(kept.toll.is_rounded);
        let toll = Toll {
            peak: toll.peak.max(kept.toll.peak),
            fixed_load: toll.fixed_load.max(kept.toll.fixed_load),
            is_rounded: toll.is_rounded || kept.toll.is_rounded,
        };
        Ok(Some((frame.into(), toll)))
    }
}

/// For each of the `new` rows, the `old` one with its labels. Nothing unless all the old ones are among them.
fn rows_in(old: &[Labels], new: &[Labels]) -> Option<Vec<Option<usize>>> {
    let places: HashMap<&Labels, usize> = old.iter().zip(0..).collect();
    let rows = Vec::from_iter(new.iter().map(|labels| places.get(labels).copied()));
    (rows.iter().flatten().count() == old.len()).then_some(rows)
}
