//! Finds each group's quantiles exactly. The values of a window's interior are sorted once, and each ask sorts only those
//! of the edges.

use std::ops::Range;
use std::sync::Arc;

use super::aggregate::{Ascending, quantiles_of, result_type};
use super::exact;
use super::sieve::Groups;
use super::tiles::Reader;
use crate::model::{ColumnType, Digest, Result, Value};
use crate::panes::{Dictionary, GroupPane, Held, Packed, Weigh};
use crate::plan::Fold;

/// Keys are decoded so many at a time.
const CHUNK: usize = 4096;

/// By the id of a group, unless it has no rows.
#[derive(Default)]
struct Sorted(Vec<Option<Ascending>>);

impl Weigh for Sorted {
    fn bytes(&self) -> usize {
        size_of_val(&*self.0) + self.0.iter().flatten().map(Ascending::bytes).sum::<usize>()
    }
}

struct Sorting<'a> {
    reader: Reader<'a>,
    pairs: &'a Dictionary,
    groups: &'a Dictionary,
    count: usize,
    of: ColumnType,
}

impl Sorting<'_> {
    fn sorted<'p>(&self, parts: impl Iterator<Item = (&'p GroupPane, Range<usize>)>) -> Result<Sorted> {
        let keys = self.groups.types().len();
        let (group_of, context) = (self.groups.ids_of(self.pairs, &Vec::from_iter(0..keys))?, self.reader.context);
        let (mut items, mut total) = (vec![None::<Vec<_>>; self.groups.count()], 0);
        let mut room = context.store.reserve(0)?;
        for (pane, rows) in parts {
            total += rows.len();
            room.grow_to(2 * (size_of_val(&*items) + total * size_of::<(f64, u64)>()))?;
            for start in rows.clone().step_by(CHUNK) {
                context.check()?;
                let chunk = start..rows.end.min(start + CHUNK);
                let table = self.pairs.table(&pane.ids[chunk.clone()]);
                for (row, value) in chunk.zip(&table.columns[keys].values) {
                    let group = items[group_of[pane.ids[row] as usize] as usize].get_or_insert_default();
                    let count = pane.measures[self.count].get(row).to_int().filter(|&it| it > 0 && !value.is_null());
                    group.extend(count.map(|count| Ascending::item(value, count as u64, self.of)).transpose()?);
                }
            }
        }
        Ok(Sorted(items.into_iter().map(|items| items.map(Ascending::new)).collect()))
    }
}

/// The values are the last key. `count` is the measure that says how often each occurs.
pub fn read(reader: Reader, fold: &Fold, count: usize) -> Result<Groups> {
    let (keys, (interior, edges)) = (reader.keys(), exact::parts(reader)?);
    let (pairs, dictionary) = (reader.dictionary(keys)?, reader.dictionary(keys - 1)?);
    let of = result_type(reader.rules, fold, Some(reader.scan.types()[keys - 1]))?;
    let sorting = Sorting { reader, pairs: &pairs, groups: &dictionary, count, of };
    let sort = |pane: &Arc<Held<GroupPane>>| {
        let sorted = || sorting.sorted([(&***pane, pane.rows())].into_iter());
        reader.derived(pane, Digest::of(("sorted", count, of)), |_| true, sorted)
    };
    let (interior, none) = (interior.as_ref().map(sort).transpose()?, Sorted::default());
    // Without keys there is one group, even of no rows.
    let always = if keys == 1 { dictionary.intern(&[], 1)? } else { Vec::new() };
    let edges = sorting.sorted(edges.iter().map(|(pane, rows)| (&***pane, rows.clone())))?;
    let (mut ids, mut values) = (Vec::new(), Vec::<Value>::new());
    for id in 0..edges.0.len() as u32 {
        let sides = [interior.as_ref().map_or(&none, |it| &it.value), &edges];
        let parts = Vec::from_iter(sides.iter().filter_map(|side| side.0.get(id as usize)?.as_ref()));
        if !parts.is_empty() || always.contains(&id) {
            ids.push(id);
            values.push(quantiles_of(fold, &parts, of)?);
        }
    }
    let pane = GroupPane { ids, measures: vec![Packed::new(values.iter())], times: Vec::new() };
    Ok(Groups { dictionary, pane: reader.context.store.hold(pane)?, measures: vec![(0, of)] })
}
