//! Reads every group of a window by merging its panes.

use std::convert::identity;
use std::ops::Range;
use std::sync::Arc;

use super::Step;
use super::arithmetic::{fit, merge};
use super::shortlist;
use super::sieve::{Groups, Sieve};
use super::tiles::{PaneRows, Plain, Reader};
use super::words::Words;
use crate::model::{Column, ColumnType, Digest, Kind, Reason, Result, Value};
use crate::panes::{Dictionary, GroupPane, Held, Packed};
use crate::plan::{Merge, Rules};

type Interior = Arc<Held<GroupPane>>;

/// A sum of floats that is below this share of its terms shows the order in which they were added.
const CANCELLED: f64 = 1e-5;
/// A total, its magnitude, and the room that they have to grow.
const BYTES_PER_WORD: usize = 24;

pub fn has_cancelled(sum: f64, magnitudes: f64) -> bool {
    sum.abs() < CANCELLED * magnitudes || magnitudes.is_infinite()
}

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
        let is_imprecise =
            |(total, &terms): (&Value, _)| matches!(*total, Value::Float(sum) if has_cancelled(sum, terms));
        let imprecise = self.values.iter().zip(&self.magnitudes).any(is_imprecise).then_some(Reason::Imprecise);
        self.failure.or(imprecise).map_or(Ok(self.values), Err)
    }

    pub fn finish(self, rules: &dyn Rules, of: ColumnType) -> Result<Arc<Column>> {
        column(rules, self.checked()?.into_iter(), of)
    }
}

/// Totals as their type holds them.
pub fn column(rules: &dyn Rules, totals: impl Iterator<Item = Value>, of: ColumnType) -> Result<Arc<Column>> {
    let mut values = Vec::with_capacity(totals.size_hint().0);
    // Nearly all are in every type's range.
    let is_wide = matches!(of.kind, Kind::Int { bits: 64, .. });
    for total in totals {
        values.push(match total {
            Value::Null => rules.filler(of).ok_or(Reason::Unsupported)?,
            Value::Int(number) if !is_wide || number >> 63 != 0 => fit(rules, number, of.kind)?,
            other => other,
        });
    }
    Ok(Column::new(of, values))
}

/// The groups of `dictionary` in some rows of some panes, with their totals for these measures.
fn merged(
    reader: Reader,
    dictionary: &Dictionary,
    group_of: impl Fn(u32) -> u32,
    always: &[u32],
    parts: &[(&GroupPane, Range<usize>)],
    measures: &[usize],
) -> Result<GroupPane> {
    let (merge_of, store) = (|measure: usize| reader.scan.rollup().measures[measure].merge, &reader.context.store);
    let (mut slots, mut room) = (dictionary.slots(), store.reserve(0)?);
    let mut quick = Vec::from_iter(measures.iter().map(|&measure| Some(Words::new(merge_of(measure)))));
    always.iter().for_each(|&id| _ = slots.of(id));
    for (pane, rows) in parts {
        reader.context.check()?;
        let places = Vec::from_iter(pane.ids[rows.clone()].iter().map(|&id| slots.of(group_of(id)) as u32));
        room.grow_to(slots.ids.len() * (1 + measures.len()) * BYTES_PER_WORD)?;
        for (words, &measure) in quick.iter_mut().zip(measures) {
            words.take_if(|words| words.add(&pane.measures[measure], rows.clone(), &places, slots.ids.len()).is_none());
        }
    }
    let (count, mut all) = (slots.ids.len(), Vec::new());
    for (words, &measure) in quick.into_iter().zip(measures) {
        if let Some(packed) = words.and_then(|words| words.finish(count)) {
            all.push(packed);
            continue;
        }
        room.grow_to(count * (1 + measures.len()) * 2 * size_of::<Value>())?;
        let mut totals = Totals::new(merge_of(measure), count);
        for (pane, rows) in parts {
            reader.context.check()?;
            pane.measures[measure]
                .each(rows.clone(), |row, value| totals.add(reader.rules, slots.of(group_of(pane.ids[row])), value));
        }
        all.push(Packed::new(totals.checked()?.iter()));
    }
    Ok(GroupPane { ids: slots.ids.clone(), measures: all, times: Vec::new() })
}

/// The window's interior, and its edges.
pub fn parts(reader: Reader) -> Result<(Option<Interior>, Vec<PaneRows>)> {
    let (keys, all) = (reader.keys(), Vec::from_iter(0..reader.scan.rollup().measures.len()));
    let dictionary = &*reader.dictionary(keys)?;
    let plain = Plain { dictionary, keys, step: Step::Whole, hashes_last_key: false };
    let interior = reader.interior(&plain, |panes| {
        merged(reader, dictionary, identity, &[], &Vec::from_iter(panes.iter().map(|&pane| (pane, pane.rows()))), &all)
    })?;
    Ok((interior, reader.edges(plain)?))
}

/// With `by`, the groups are those of only these keys. Some that would not get through the sieve may be missing.
pub fn read(reader: Reader, by: Option<&[usize]>, measures: &[usize], sieve: &Sieve) -> Result<Groups> {
    let (keys, (mut interior, edges)) = (reader.keys(), parts(reader)?);
    let (whole, of) = (reader.dictionary(keys)?, |measure: usize| reader.scan.types()[keys + measure]);
    if let Some(pane) = interior.as_mut().filter(|_| by.is_none()) {
        let typed = measures.iter().map(|&measure| (measure, of(measure))).collect();
        let groups = Groups { dictionary: whole.clone(), pane: pane.clone(), measures: typed };
        if let Some(rows) = shortlist::rows(reader, sieve, &groups, &edges, Digest::of(measures))? {
            *pane = reader.context.store.hold(pane.take(&rows))?;
        }
    }
    let edges = edges.iter().map(|(pane, rows)| (&***pane, rows.clone()));
    let parts = Vec::from_iter(interior.iter().map(|pane| (&***pane, pane.rows())).chain(edges));
    let dictionary = by.map_or(Ok(whole.clone()), |by| reader.scan.dictionary(by))?;
    // Without keys there is one group, even of no rows.
    let always = if dictionary.types().is_empty() { dictionary.intern(&[], 1)? } else { Vec::new() };
    let pane = match by.map(|by| dictionary.ids_of(&whole, by)).transpose()? {
        Some(group_of) => merged(reader, &dictionary, |id| group_of[id as usize], &always, &parts, measures),
        None => merged(reader, &dictionary, identity, &always, &parts, measures),
    }?;
    let measures = measures.iter().map(|&measure| of(measure)).enumerate().collect();
    Ok(Groups { dictionary, pane: reader.context.store.hold(pane)?, measures })
}
