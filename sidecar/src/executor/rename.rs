//! Gives rows other labels. Rows that come out alike become one, unless the store would call that an error.

use std::sync::Arc;

use super::Context;
use super::run::Run;
use super::vector::{Frame, Vector, is_present};
use crate::model::{Grouping, Labels, Reason, Result};
use crate::panes::{Groups, Held, Identity, SeriesSet};
use crate::plan::Relabel;

/// When two rows with the same labels are an error.
#[derive(Clone, Copy, PartialEq)]
pub enum Clash {
    AtOneStep,
    AtAnySteps,
}

impl Context {
    pub fn groups(&self, series: &Arc<SeriesSet>, by: &Grouping) -> Result<Arc<Held<Groups>>> {
        let identity = series.derived(by);
        let keeps_all = *by == Grouping::Without(Vec::new());
        self.derived(identity, || {
            Ok(if keeps_all { Groups::apart(series.clone()) } else { Groups::by(&series.labels, by, identity) })
        })
    }
}

impl Run<'_> {
    pub fn drop_name(&self, vector: &Vector, clash: Clash) -> Result<Vector> {
        self.regroup(vector, &*self.context.groups(&vector.series, &Grouping::without_name())?, clash)
    }

    pub fn regroup(&self, vector: &Vector, groups: &Groups, clash: Clash) -> Result<Vector> {
        // A set that depends on values says nothing of the rows at other steps.
        if clash == Clash::AtAnySteps && (!groups.is_one_to_one() || vector.series.identity.is_none()) {
            self.needs_whole_range();
        }
        if groups.is_one_to_one() {
            return Ok(Vector { series: groups.series.clone(), ..vector.clone() });
        }
        let (frame, members) = (vector.collect(self.context)?, groups.members());
        let merged = Frame::build(self.context, groups.series.clone(), frame.steps, frame.cells(), |group, out| {
            for (number, row) in members[group].iter().filter_map(|&row| frame.row(row)).enumerate() {
                let overlaps = || out.iter().zip(row).any(|(&one, &other)| is_present(one) && is_present(other));
                if number > 0 && (clash == Clash::AtAnySteps || overlaps()) {
                    return Err(Reason::StoreVerdict);
                }
                out.iter_mut().zip(row).filter(|(_, value)| is_present(**value)).for_each(|(out, value)| *out = *value);
            }
            Ok(())
        })?;
        Ok(merged.into())
    }
}

impl SeriesSet {
    /// The identity of what `how` makes of this set.
    pub(super) fn derived(&self, how: impl std::hash::Hash) -> Option<Identity> {
        self.identity.map(|identity| identity.derived(how))
    }
}

pub fn relabel(run: &Run, relabel: &Relabel, input: &Vector) -> Result<Vector> {
    let identity = input.series.derived(("relabel", relabel));
    let groups = run.context.derived(identity, || {
        let mut made = run.context.store.reserve(0)?;
        let mut bytes = 0;
        let labels = input.series.labels.iter().map(|labels| {
            let new = relabelled(relabel, labels);
            bytes += new.bytes();
            made.grow_to(bytes).map(|()| new)
        });
        Ok(Groups::new(labels.collect::<Result<Vec<_>>>()?.into_iter(), identity))
    })?;
    run.regroup(input, &groups, Clash::AtAnySteps)
}

fn relabelled(relabel: &Relabel, labels: &Labels) -> Labels {
    match relabel {
        Relabel::Replace { target, template, source, pattern } => match pattern.expand(labels.get(source), template) {
            Some(value) => labels.with(target, &value),
            None => labels.clone(),
        },
        Relabel::Join { target, separator, sources } => {
            let values: Vec<_> = sources.iter().map(|source| labels.get(source)).collect();
            labels.with(target, &values.join(separator.as_bytes()))
        }
    }
}
