//! Reads every group of a window by merging its panes.

use std::convert::identity;
use std::sync::Arc;

use super::Step;
use super::arithmetic::{fit, merge};
use super::tiles::{PaneRows, Plain, Reader};
use crate::model::{Column, ColumnType, Reason, Result, Table, Value};
use crate::panes::{Dictionary, GroupPane, Held, Packed};
use crate::plan::{Merge, Rules};

/// A sum of floats that is below this share of its terms shows the order in which they were added.
const CANCELLED: f64 = 1e-5;

/// One measure of some groups.
pub struct Totals {
    merge: Merge,
    values: Vec<Value>,
    /// For each sum of floats, that of its terms' magnitudes.
    magnitudes: Vec<f64>,
    failure: Option<Reason>,
}

impl Totals {
    pub fn new(merge: Merge, groups: usize) -> Self {
        let empty = if merge == Merge::Count { Value::Int(0) } else { Value::Null };
        Self { merge, values: vec![empty; groups], magnitudes: vec![0.0; groups], failure: None }
    }

    #[inline]
    pub fn add(&mut self, rules: &dyn Rules, group: usize, value: &Value) {
        if let (Merge::Sum, Value::Float(term)) = (self.merge, value) {
            self.magnitudes[group] += term.abs();
        }
        if let Err(reason) = merge(rules, self.merge, &mut self.values[group], value) {
            self.failure = Some(reason);
        }
    }

    pub fn checked(self) -> Result<Vec<Value>> {
        let has_cancelled = |(total, terms): (&Value, &f64)| matches!(total, Value::Float(sum) if sum.abs() < CANCELLED * terms || terms.is_infinite());
        let imprecise = self.values.iter().zip(&self.magnitudes).any(has_cancelled).then_some(Reason::Imprecise);
        self.failure.or(imprecise).map_or(Ok(self.values), Err)
    }

    pub fn finish(self, rules: &dyn Rules, of: ColumnType) -> Result<Arc<Column>> {
        let finished = |total| match total {
            Value::Null => rules.filler(of).ok_or(Reason::Unsupported),
            Value::Int(number) => fit(rules, number, of.kind),
            other => Ok(other),
        };
        Ok(Column::new(of, self.checked()?.into_iter().map(finished).collect::<Result<_>>()?))
    }
}

/// The groups of `dictionary` in some rows of some panes, and their totals for these measures.
fn totals(
    reader: Reader,
    dictionary: &Dictionary,
    group_of: impl Fn(u32) -> u32,
    always: &[u32],
    parts: &[PaneRows],
    measures: &[usize],
) -> Result<(Vec<u32>, Vec<Totals>)> {
    let mut slots = dictionary.slots();
    let met = parts.iter().flat_map(|(pane, rows)| &pane.ids[rows.clone()]).map(|&id| group_of(id));
    for id in always.iter().copied().chain(met) {
        slots.of(id);
    }
    let _room =
        reader.context.store.reserve(slots.ids.len() * (measures.len() + reader.keys()) * 3 * size_of::<Value>())?;
    let mut all = Vec::new();
    for &measure in measures {
        reader.context.check()?;
        let mut totals = Totals::new(reader.scan.rollup().measures[measure].merge, slots.ids.len());
        for (pane, rows) in parts {
            pane.measures[measure]
                .each(rows.clone(), |row, value| totals.add(reader.rules, slots.of(group_of(pane.ids[row])), value));
        }
        all.push(totals);
    }
    Ok((slots.ids.clone(), all))
}

/// The table of these groups.
pub fn finish(
    reader: Reader,
    dictionary: &Dictionary,
    ids: &[u32],
    totals: Vec<Totals>,
    measures: &[usize],
) -> Result<Table> {
    let mut table = dictionary.table(ids);
    for (totals, measure) in totals.into_iter().zip(measures) {
        table.columns.push(totals.finish(reader.rules, reader.scan.types()[reader.keys() + measure])?);
    }
    Ok(table)
}

/// With `by`, the groups are those of only these keys.
pub fn read(reader: Reader, by: Option<&[usize]>, measures: &[usize]) -> Result<Table> {
    let (keys, all) = (reader.keys(), Vec::from_iter(0..reader.scan.rollup().measures.len()));
    let dictionary = &*reader.dictionary(keys)?;
    let plain = Plain { dictionary, keys, step: Step::Whole, hashes_last_key: false };
    let whole = |pane: &Arc<Held<GroupPane>>| (pane.clone(), pane.rows());
    let interior = reader.interior(&plain, |panes| {
        let (ids, totals) = totals(reader, dictionary, identity, &[], &Vec::from_iter(panes.iter().map(whole)), &all)?;
        let measures = totals.into_iter().map(|totals| Ok(Packed::new(totals.checked()?.iter())));
        Ok(GroupPane { ids, measures: measures.collect::<Result<_>>()?, times: Vec::new() })
    })?;
    let parts = [Vec::from_iter(interior.as_ref().map(whole)), reader.edges(plain)?].concat();
    let coarser = by.map(|by| reader.scan.dictionary(by)).transpose()?;
    let groups = coarser.as_deref().unwrap_or(dictionary);
    // Without keys there is one group, even of no rows.
    let always = if by.map_or(keys, <[_]>::len) == 0 { groups.intern(&[], 1)? } else { Vec::new() };
    let (ids, totals) = match by.map(|by| groups.ids_of(dictionary, by)).transpose()? {
        Some(group_of) => totals(reader, groups, |id| group_of[id as usize], &always, &parts, measures),
        None => totals(reader, groups, identity, &always, &parts, measures),
    }?;
    finish(reader, groups, &ids, totals, measures)
}
