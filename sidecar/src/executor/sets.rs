//! Operators that keep or drop rows by whether another vector has a match: `and`, `unless`, `or`, the semi-join.

use std::sync::Arc;

use super::rename::Clash;
use super::run::Run;
use super::vector::{ABSENT, Frame, Rows, Sink, Vector, is_present};
use super::{Scan, aggregate};
use crate::model::{Grouping, LabelsBuilder, Result};
use crate::panes::{Groups, Held, Identity, SeriesSet, SeriesTable, Weigh};
use crate::plan::{Aggregation, SetOp};

/// For each row of one set, the row of another that has its signature.
pub struct Matches(pub Vec<Option<u32>>);

impl Weigh for Matches {
    fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

/// The identity of what `how` makes of two sets.
pub fn derived_from_both(one: &SeriesSet, other: &SeriesSet, how: impl std::hash::Hash) -> Option<Identity> {
    Some(one.identity?.with(other.identity?).derived(how))
}

impl Run<'_> {
    /// `signatures` holds labels that are already reduced to `on`.
    pub fn matches(&self, rows: &SeriesSet, on: &Grouping, signatures: &SeriesSet) -> Result<Arc<Held<Matches>>> {
        self.context.derived(derived_from_both(rows, signatures, ("matches", on)), || {
            let (mut table, mut signature) = (SeriesTable::default(), LabelsBuilder::default());
            for labels in &signatures.labels {
                table.intern(labels.clone());
            }
            Ok(Matches(rows.labels.iter().map(|labels| table.find(signature.fill(on.project(labels)))).collect()))
        })
    }
}

pub fn combine(run: &Run, op: SetOp, on: &Grouping, left: &Vector, right: &Vector) -> Result<Vector> {
    let on = &on.ignoring_name();
    if op != SetOp::Or {
        return filter(run, left, on, right, op == SetOp::And);
    }
    let left = Vector::from(left.collect(run.context)?);
    let right = filter(run, right, on, &left, false)?;
    let identity = derived_from_both(&left.series, &right.series, "union");
    let labels = || left.series.labels.iter().chain(&right.series.labels).cloned();
    let groups = run.context.derived(identity, || Ok(Groups::new(labels(), identity)))?;
    let (series, width) = (groups.series.clone(), left.width + right.width);
    let rows = Arc::new(Chained { first: left.rows, second: right.rows, second_from: left.series.labels.len() });
    let series = if groups.is_one_to_one() { series } else { SeriesSet::passing(labels().collect()) };
    run.regroup(&Vector { series, steps: left.steps, width, rows }, &groups, Clash::AtOneStep)
}

/// Keeps the values of `vector` for which having a match in `other` is `wanted`.
fn filter(run: &Run, vector: &Vector, on: &Grouping, other: &Vector, wanted: bool) -> Result<Vector> {
    let present = presence(run, other, on)?;
    let matches = run.matches(&vector.series, on, &present.series)?;
    Ok(vector.clone().flat_map(move |row, values, sink| {
        match matches.0[row].and_then(|signature| present.row(signature as usize)) {
            Some(matched) => {
                let unwanted = values.iter_mut().zip(matched).filter(|(_, matched)| is_present(**matched) != wanted);
                unwanted.for_each(|(value, _)| *value = ABSENT);
            }
            None if wanted => return Ok(()),
            None => {}
        }
        sink(row, values)
    }))
}

/// How many rows have each signature, at each step.
pub fn presence(run: &Run, vector: &Vector, on: &Grouping) -> Result<Frame> {
    aggregate::aggregate(run, Aggregation::Count, on, vector)?.collect(run.context)
}

pub fn semi_join(run: &Run, scan: Arc<dyn Scan>, keys: &Vector, on: &Grouping) -> Result<Arc<dyn Scan>> {
    let (present, selection) = (presence(run, keys, on)?, scan.selection()?);
    // The store holds every selected series, however few of them are read here.
    run.add_load(selection.ids.len().saturating_mul(keys.steps));
    let groups = run.context.groups(&selection.series, on)?;
    let keys: foldhash::HashSet<_> = present.rows().map(|(row, _)| &present.series.labels[row]).collect();
    let is_wanted: Vec<_> = groups.series.labels.iter().map(|labels| keys.contains(labels)).collect();
    let wanted = selection.ids.iter().zip(&groups.of_row).filter(|(_, group)| is_wanted[**group as usize]);
    scan.narrowed(wanted.map(|(&id, _)| id).collect())
}

struct Chained {
    first: Arc<dyn Rows>,
    second: Arc<dyn Rows>,
    second_from: usize,
}

impl Rows for Chained {
    fn parts(&self) -> usize {
        self.first.parts() + self.second.parts()
    }

    fn visit(&self, part: usize, sink: &mut Sink) -> Result<()> {
        match part.checked_sub(self.first.parts()) {
            None => self.first.visit(part, sink),
            Some(part) => self.second.visit(part, &mut |row, values| sink(self.second_from + row, values)),
        }
    }
}
