//! Runs one candidate over whatever steps are not stored, and encodes the result.

use std::sync::Arc;

use super::encode::{self, Body, Remarks};
use super::matrix::{Matrix, Part};
use super::reuse::{LARGEST_SHARE, Reuse};
use super::routing::Ask;
use crate::executor::{self, Context, Load, Note, Outcome, Output, Scan, Scans};
use crate::metrics::Metrics;
use crate::model::{Digest, Grid, Reason, Reservation, Result, Selector, Time};
use crate::panes::{Key, Weigh};
use crate::plan::{Plan, Semantics};
use crate::planner::Guarantee;
use crate::promql::WARNING;
use crate::source::prometheus::{FeedScan, Session, Stamp};

/// The newest version whose notes are known word for word.
const KNOWN_WORDING: (u32, u32) = (3, 5);

/// Some steps of a result, with all that the store would say of them.
struct Steps {
    matrix: Matrix,
    /// Each note, with the times at which it applies.
    notes: Vec<(Note, Vec<Time>)>,
    load: Load,
    splits: bool,
    /// The state of each source when the steps were made.
    stamps: Vec<(Selector, Stamp)>,
    _room: Option<Reservation>,
}

impl Weigh for Steps {
    fn bytes(&self) -> usize {
        self.matrix.bytes() + self.notes.iter().map(|(_, times)| size_of_val(&**times)).sum::<usize>()
    }
}

/// One candidate's attempt at one ask.
pub struct Attempt<'a> {
    pub metrics: &'a Metrics,
    pub ask: &'a Ask,
    pub session: &'a Session,
    pub context: &'a Context,
    pub plan: &'a Plan,
    pub semantics: &'a Semantics,
    pub opened: &'a [(Selector, Arc<FeedScan>)],
    pub scans: &'a Scans,
}

impl Attempt<'_> {
    pub fn reply(&self, grid: Grid, guarantee: Option<&Guarantee>) -> Result<Body> {
        let (profile, mut remarks) = (&self.session.profile, Remarks::default());
        let limit = self.ask.params.limit.filter(|_| profile.version >= (3, 2));
        let (body, notes, load) =
            if self.ask.is_range() { self.range(grid, limit, &mut remarks)? } else { self.instant(grid, limit)? };
        if load.per_step.saturating_mul(grid.len).saturating_add(load.fixed) > profile.max_samples {
            return Err(Reason::StoreLimit);
        }
        let notes = self.ask.query.remarks.word(notes.iter(), profile.version <= KNOWN_WORDING)?;
        let (warnings, infos): (Vec<_>, _) =
            notes.into_iter().partition(|note| profile.is_before_3() || note.starts_with(WARNING));
        remarks.warnings.extend(warnings);
        remarks.infos = infos;
        remarks.infos.extend(guarantee.map(Guarantee::in_words));
        body.finish(&remarks, self.ask.gzip)
    }

    fn execute(&self, grid: Grid) -> Result<Outcome> {
        match executor::run(self.context, self.plan, self.scans, grid, self.semantics) {
            Err(Reason::Imprecise) => executor::run(
                &Context { accumulates: false, ..self.context.clone() },
                self.plan,
                self.scans,
                grid,
                self.semantics,
            ),
            outcome => outcome,
        }
    }

    fn instant(&self, grid: Grid, limit: Option<usize>) -> Result<(Body, Vec<Note>, Load)> {
        let Outcome { output, notes, load, .. } = self.execute(grid)?;
        let body = match output {
            Output::Scalar(values) => encode::scalar(&self.context.store, grid.start, values[0])?,
            // Which rows come first is the store's secret.
            Output::Vector(frame) if limit.is_some_and(|limit| frame.cells() > limit) => {
                return Err(Reason::StoreLimit);
            }
            Output::Vector(frame) => encode::vector(&self.context.store, grid.start, &frame)?,
        };
        Ok((body, notes.into_iter().map(|(note, _)| note).collect(), load))
    }

    /// Computes `grid`, in halves if its panes do not fit in memory together.
    fn compute(&self, grid: Grid, out: &mut Vec<Steps>) -> Result<()> {
        if grid.len == 0 {
            return Ok(());
        }
        match self.execute(grid) {
            Err(Reason::OverBudget) if grid.len > 1 => {
                let (earlier, later) = grid.split_at(grid.len / 2);
                self.compute(earlier, out).and_then(|()| self.compute(later, out))
            }
            outcome => {
                let Outcome { output, notes, load, splits } = outcome?;
                let (matrix, room) = Matrix::encode(&self.context.store, &output, grid)?;
                let times =
                    |flags: Vec<bool>| grid.times().zip(flags).filter(|step| step.1).map(|step| step.0).collect();
                let notes = notes.into_iter().map(|(note, flags)| (note, times(flags))).collect();
                out.push(Steps { matrix, notes, load, splits, stamps: Vec::new(), _room: Some(room) });
                Ok(())
            }
        }
    }

    fn scan(&self, selector: &Selector) -> Option<&FeedScan> {
        self.opened.iter().find(|opened| opened.0 == *selector).map(|opened| &*opened.1)
    }

    fn ending_by(&self, grid: Grid, end: impl Fn(&Selector) -> Time) -> Grid {
        self.plan.ending_by(self.plan.root(), grid, self.semantics, end)
    }

    /// The stored steps whose samples have not changed since.
    fn still_true(&self, stored: &Steps) -> Grid {
        let reads = self.plan.reads(stored.matrix.grid, self.semantics);
        let changed = reads.iter().map(|read| {
            let stamp = stored.stamps.iter().find(|stamp| stamp.0 == *read.selector).zip(self.scan(read.selector));
            (read.selector, stamp.map_or(Some(Time::MIN), |((_, stamp), scan)| scan.changed_since(*stamp, read.reach)))
        });
        let changed: Vec<_> = changed.filter_map(|(selector, time)| Some((selector, time?))).collect();
        self.ending_by(stored.matrix.grid, |selector| {
            changed.iter().find(|one| one.0 == selector).map_or(Time::MAX, |one| one.1)
        })
    }

    /// Where this plan's steps are stored, unless they depend on the bounds of the request.
    fn key(&self, grid: Grid) -> Option<Key> {
        let definition = (self.plan.stepwise_digest(self.semantics)?, grid.step, grid.start % grid.step);
        Some(Key::timeless(self.session.id, Digest::of(definition)))
    }

    fn range(&self, grid: Grid, limit: Option<usize>, remarks: &mut Remarks) -> Result<(Body, Vec<Note>, Load)> {
        let (store, key) = (&self.context.store, self.key(grid));
        let stored = key.and_then(|key| store.get::<Steps>(&key));
        let (mut reuse, mut computed) =
            (Reuse::of(grid, stored.as_ref().map(|stored| self.still_true(stored))), Vec::new());
        self.compute(reuse.before, &mut computed)?;
        self.compute(reuse.after, &mut computed)?;
        let splits = computed.iter().all(|steps| steps.splits);
        if !splits && reuse.reused.len > 0 {
            (reuse, computed) = (Reuse::of(grid, None), Vec::new());
            self.compute(grid, &mut computed)?;
        }
        if !splits && computed.len() > 1 {
            return Err(Reason::OverBudget);
        }
        self.metrics.count_steps(grid.len - reuse.reused.len, reuse.reused.len);
        let with_stored = |steps: Grid| {
            let old = stored.iter().filter(|_| steps.len > 0).map(|stored| (&***stored, steps));
            let mut parts: Vec<_> = computed.iter().map(|new| (new, new.matrix.grid)).chain(old).collect();
            parts.sort_by_key(|(_, steps)| steps.start);
            parts
        };
        let parts = with_stored(reuse.reused);
        let (body, is_cut) = Matrix::write(store, &matrices(&parts), limit)?;
        remarks.warnings.extend(is_cut.then(|| "results truncated due to limit".into()));
        let settled = self.ending_by(grid, |selector| self.scan(selector).map_or(Time::MIN, FeedScan::settled_until));
        if let (Some(key), Some(kept), true) =
            (key, reuse.to_store(settled), splits && body.text.len() < store.capacity() / LARGEST_SHARE)
        {
            let parts = with_stored(reuse.kept);
            let (matrix, notes) = (Matrix::join(&matrices(&parts), kept), notes_of(&parts, kept));
            let stamps = self.opened.iter().map(|(selector, scan)| (selector.clone(), scan.stamp)).collect();
            let steps = Steps { matrix, notes, load: load_of(&parts), splits, stamps, _room: None };
            store.hold(steps).iter().for_each(|steps| store.insert(key, steps));
        }
        Ok((body, notes_of(&parts, grid).into_iter().map(|(note, _)| note).collect(), load_of(&parts)))
    }
}

fn matrices<'a>(parts: &[(&'a Steps, Grid)]) -> Vec<Part<'a>> {
    parts.iter().map(|&(steps, grid)| (&steps.matrix, grid)).collect()
}

fn notes_of(parts: &[(&Steps, Grid)], grid: Grid) -> Vec<(Note, Vec<Time>)> {
    let mut notes = std::collections::BTreeMap::<_, Vec<Time>>::new();
    for (steps, own) in parts {
        let slice = own.span().intersection(grid.span());
        for (note, times) in &steps.notes {
            notes
                .entry(note.clone())
                .or_default()
                .extend(times.iter().filter(|time| (slice.start..slice.end).contains(time)));
        }
    }
    notes.into_iter().filter(|(_, times)| !times.is_empty()).collect()
}

/// Steps that were computed apart are bounded as if the heaviest part were true of them all.
fn load_of(parts: &[(&Steps, Grid)]) -> Load {
    let most = |of: fn(&Load) -> usize| parts.iter().map(|(steps, _)| of(&steps.load)).max().unwrap_or_default();
    Load { per_step: most(|load| load.per_step), fixed: most(|load| load.fixed) }
}
