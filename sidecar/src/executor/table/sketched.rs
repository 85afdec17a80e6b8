//! Estimates from sketch panes, through whichever family the plan names: a fold of each group's values, or the heaviest
//! groups of each partition.

use std::ops::Range;
use std::sync::Arc;

use transom_plugin_api::host::{Estimates, Part, Parts};
use transom_plugin_api::{Ask, Estimate, Quantiles, Statistic};

use super::aggregate::{quantile_result, result_type};
use super::sketch_pane::SketchPane;
use super::tiles::{Plain, Reader, Summary};
use super::{Fetch, Step};
use crate::executor::summary::{Items, Sketcher, reason_of};
use crate::model::{Column, Digest, Kind, Reason, Result, Slice, Table, Value};
use crate::panes::{Codec, Dictionary, GroupPane, Held};
use crate::plan::{Fold, Folding, Leeway, Ranking, Sketch};

/// Values are written out as often as they occur, so many at a time.
const VALUES_PER_BUILD: usize = 1 << 20;

#[derive(Clone, Copy, Hash)]
enum Input<'a> {
    /// The last key, with the measure that counts it.
    Values(usize),
    Hashes(usize),
    Weights(&'a Ranking),
}

struct Sketching<'a> {
    reader: Reader<'a>,
    sketcher: Sketcher<'a>,
    input: Input<'a>,
    plain: Plain<'a>,
    /// What there is one state for.
    groups: &'a Dictionary,
}

/// An item of a group, and how often it counts.
#[derive(Clone, Copy)]
struct Item {
    group: u32,
    key: u64,
    value: f64,
    count: u64,
}

impl Sketching<'_> {
    fn needs_key_set(&self) -> bool {
        matches!(self.input, Input::Weights(_)) && !self.sketcher.family.declaration().answers(Statistic::HeavyItems)
    }

    /// Every row gives an item, so that a group without values is still a group.
    fn items(&self, pane: &GroupPane, rows: Range<usize>) -> Result<Vec<Item>> {
        let (first, mut is_finite) = (rows.start, true);
        let empty = |&id: &u32| Item { group: id, key: id.into(), value: 0.0, count: 0 };
        let mut items: Vec<_> = pane.ids[rows.clone()].iter().map(empty).collect();
        let (values, counts) = match self.input {
            Input::Values(count) | Input::Hashes(count) => (0, Some(&pane.measures[1 + count])),
            Input::Weights(ranking) => {
                let partitions = self.groups.ids_of(self.plain.dictionary, &ranking.by)?;
                items.iter_mut().for_each(|item| item.group = partitions[item.key as usize]);
                (ranking.weight, None)
            }
        };
        pane.measures[values].each(rows.clone(), |row, value| {
            let item = &mut items[row - first];
            (item.value, item.count) = (value.to_float().unwrap_or(f64::NAN), 1);
            is_finite &= item.value.is_finite();
            if let Input::Hashes(_) = self.input {
                item.key = value.to_int().unwrap_or_default() as u64;
            }
        });
        if let Some(counts) = counts {
            let most = if matches!(self.input, Input::Hashes(_)) { 1 } else { u64::MAX };
            counts.each(rows, |row, count| items[row - first].count *= most.min(count.to_int().unwrap_or(0) as u64));
        }
        let has_null_weight = counts.is_none() && items.iter().any(|item| item.count == 0);
        let ranks_null = matches!(self.input, Input::Weights(ranking) if ranking.nulls_first && has_null_weight);
        if is_finite && !ranks_null { Ok(items) } else { Err(Reason::NoGuarantee) }
    }

    fn sketch(&self, items: Vec<Item>) -> Result<SketchPane> {
        let mut slots = self.groups.slots();
        let mut by_group: Vec<Vec<&Item>> = Vec::new();
        for item in &items {
            let slot = slots.of(item.group);
            if let Some(group) = by_group.get_mut(slot) { group.push(item) } else { by_group.push(vec![item]) }
        }
        let (mut batch, mut groups, mut counts, mut panes) = (Items::new(), Vec::new(), Vec::new(), Vec::new());
        let mut flush = |batch: &mut Items, groups: &mut Vec<u32>, counts: &mut Vec<u64>| {
            self.reader.context.check()?;
            let states = self.sketcher.family.build(self.sketcher.params, batch.batch()).map_err(reason_of)?;
            panes.push(SketchPane {
                groups: groups.split_off(0),
                states,
                counts: counts.split_off(0),
                keys: Vec::new(),
            });
            batch.clear();
            Ok(())
        };
        for (&group, members) in slots.ids.iter().zip(by_group) {
            counts.push(members.iter().map(|item| item.count).sum());
            for &Item { key, value, mut count, .. } in members {
                while count > 0 {
                    let taken = (count as usize).min(VALUES_PER_BUILD - batch.values.len());
                    match self.input {
                        Input::Values(_) => batch.values.extend(std::iter::repeat_n(value, taken)),
                        Input::Hashes(_) | Input::Weights(_) => batch.push(key as usize, value),
                    }
                    count -= taken as u64;
                    if batch.values.len() == VALUES_PER_BUILD {
                        batch.close();
                        groups.push(group);
                        flush(&mut batch, &mut groups, &mut counts)?;
                        counts.push(0);
                    }
                }
            }
            batch.close();
            groups.push(group);
        }
        flush(&mut batch, &mut groups, &mut counts)?;
        let pane = if panes.len() == 1 { panes.remove(0) } else { self.merge(&Vec::from_iter(&panes))? };
        let keys = items.iter().filter(|_| self.needs_key_set()).map(|item| item.key as u32);
        Ok(SketchPane { keys: key_set(keys), ..pane })
    }

    fn merge(&self, panes: &[&SketchPane]) -> Result<SketchPane> {
        let (groups, counts, states) =
            self.gathered(panes, |parts| self.sketcher.family.merge(self.sketcher.params, parts));
        let keys = key_set(panes.iter().flat_map(|pane| &pane.keys).copied());
        Ok(SketchPane { groups, states: states.map_err(reason_of)?, counts, keys })
    }

    /// The groups of some panes, their counts, and what `call` makes of their states.
    fn gathered<T>(&self, panes: &[&SketchPane], call: impl FnOnce(Parts) -> T) -> (Vec<u32>, Vec<u64>, T) {
        let (mut slots, mut all) = (self.groups.slots(), Vec::new());
        for (column, pane) in (0..).zip(panes) {
            all.extend((0..).zip(&pane.groups).map(|(row, &group)| (slots.of(group), Part { column, row })));
        }
        all.sort_by_key(|part| part.0);
        let (mut offsets, mut counts) = (vec![0], Vec::new());
        for run in all.chunk_by(|one, other| one.0 == other.0) {
            offsets.push(offsets[offsets.len() - 1] + run.len() as u32);
            counts.push(run.iter().map(|(_, part)| panes[part.column as usize].counts[part.row as usize]).sum());
        }
        let columns: Vec<_> = panes.iter().map(|pane| &pane.states).collect();
        let parts: Vec<_> = all.into_iter().map(|part| part.1).collect();
        (slots.ids.clone(), counts, call(Parts { columns: &columns, offsets: &offsets, parts: &parts }))
    }

    /// The panes of the window: its interior, and its edges.
    fn window(&self) -> Result<Vec<Arc<Held<SketchPane>>>> {
        let interior = self.reader.interior(self, |panes| self.merge(panes))?;
        let edges = self.reader.edges(Plain { ..self.plain })?;
        let items = edges.into_iter().map(|(edge, rows)| self.items(&edge, rows)).collect::<Result<Vec<_>>>()?;
        Ok(interior.into_iter().chain([self.reader.context.store.hold(self.sketch(items.concat())?)?]).collect())
    }

    fn estimate(&self, panes: &[Arc<Held<SketchPane>>], ask: &Ask) -> Result<(Vec<u32>, Vec<u64>, Estimates)> {
        let panes: Vec<_> = panes.iter().map(|pane| &***pane).collect();
        let (groups, counts, found) =
            self.gathered(&panes, |parts| self.sketcher.family.estimate(self.sketcher.params, parts, None, ask));
        Ok((groups, counts, found.map_err(reason_of)?))
    }
}

fn key_set(keys: impl Iterator<Item = u32>) -> Vec<u32> {
    let mut keys: Vec<_> = keys.collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}

impl Summary for Sketching<'_> {
    type Pane = SketchPane;

    fn codec(&self) -> Box<dyn Codec<Self::Pane>> {
        Box::new(self.sketcher.family.clone())
    }

    fn definition(&self) -> Digest {
        let input = match self.input {
            Input::Weights(ranking) => Digest::of((ranking.weight, &ranking.by, ranking.nulls_first)),
            other => Digest::of(other),
        };
        Digest::of((self.sketcher.definition(), input))
    }

    fn fetch(&self, tile: Slice) -> Fetch<'_> {
        self.plain.fetch(tile)
    }

    fn build(&self, table: &Table, rows: Vec<usize>) -> Result<SketchPane> {
        let pane = self.plain.build(table, rows)?;
        self.sketch(self.items(&pane, pane.rows())?)
    }
}

/// `count` is the measure that says how often each value occurs.
pub fn fold(reader: Reader, sketch: &Sketch, folding: &Folding, count: usize) -> Result<Table> {
    let (keys, hashes_last_key) = (reader.keys() - 1, folding.fold == Fold::Distinct);
    let (groups, sketcher) = (&*reader.dictionary(keys)?, Sketcher::new(reader.context, sketch)?);
    let of = result_type(reader.rules, &folding.fold, Some(reader.scan.types()[keys]))?;
    let input = if hashes_last_key { Input::Hashes(count) } else { Input::Values(count) };
    let plain = Plain { dictionary: groups, keys, step: Step::Whole, hashes_last_key };
    let sketching = Sketching { reader, sketcher, input, plain, groups };
    let (panes, sample) = (sketching.window()?, folding.leeway.map(|Leeway { sample, .. }| sample as f64));
    let is_exact = |estimate: &Estimate| estimate.lower == estimate.upper;
    let (ids, values): (_, Result<Vec<_>>) = if let Fold::Quantiles { ranks, method, .. } = &folding.fold {
        // The store's sample puts a rank off by about this much. A sketch is as good if it errs by less.
        let spread = |rank: f64| sample.map_or(0.0, |sample| (rank * (1.0 - rank) / sample).sqrt());
        let around = |rank: f64| [rank, (rank - spread(rank)).max(0.0), (rank + spread(rank)).min(1.0)];
        let ranks: Vec<_> = ranks.iter().flat_map(|rank| around(rank.0)).collect();
        let (ids, counts, found) =
            sketching.estimate(&panes, &Ask::Quantiles(Quantiles { ranks: &ranks, method: *method }))?;
        let value = |(row, count): (&[Estimate], u64)| {
            let checked = |near: &[Estimate]| {
                let is_as_good =
                    |sample| count as f64 > sample && near[1].upper <= near[0].value && near[0].value <= near[2].lower;
                let is_sound = is_exact(&near[0]) || sample.is_none_or(is_as_good);
                if is_sound { sketching.sketcher.checked_quantile(&near[0], false) } else { Err(Reason::NoGuarantee) }
            };
            Ok(quantile_result(&folding.fold, row.chunks(3).map(checked).collect::<Result<_>>()?, of))
        };
        (ids, found.rows().zip(counts).map(value).collect())
    } else {
        let (ids, _, found) = sketching.estimate(&panes, &Ask::DistinctCount)?;
        let is_sound = |count: &Estimate| is_exact(count) || sample.is_none_or(|sample| count.lower > sample);
        let value = |row: &[Estimate]| is_sound(&row[0]).then(|| Value::Int(row[0].value.round() as i128));
        (ids, found.rows().map(|row| value(row).ok_or(Reason::NoGuarantee)).collect())
    };
    let (mut table, mut values) = (groups.table(&ids), values?);
    if keys == 0 && values.is_empty() {
        values.push(if hashes_last_key { Value::Int(0) } else { quantile_result(&folding.fold, Vec::new(), of) });
    }
    table.columns.push(Column::new(of, values));
    Ok(Table::new(table.columns))
}

pub fn heaviest(reader: Reader, sketch: &Sketch, ranking: &Ranking) -> Result<Table> {
    let (keys, sketcher) = (reader.keys(), Sketcher::new(reader.context, sketch)?);
    let (dictionary, groups) = (&*reader.dictionary(keys)?, &*reader.scan.dictionary(&ranking.by)?);
    let plain = Plain { dictionary, keys, step: Step::Whole, hashes_last_key: false };
    let sketching = Sketching { reader, sketcher, input: Input::Weights(ranking), plain, groups };
    let panes = sketching.window()?;
    let known: Vec<_> = key_set(panes.iter().flat_map(|pane| &pane.keys).copied()).into_iter().map(u64::from).collect();
    let ask = if sketching.needs_key_set() { Ask::Weights(&known) } else { Ask::HeavyItems(ranking.k as u32) };
    let (partitions, _, found) = sketching.estimate(&panes, &ask)?;
    let (of, partition_of) = (reader.scan.types()[keys + ranking.weight], groups.ids_of(dictionary, &ranking.by)?);
    let (mut ids, mut weights) = (Vec::new(), Vec::new());
    for (row, partition) in found.rows().zip(partitions) {
        let before = ids.len();
        for (place, estimate) in row.iter().enumerate() {
            // Weights come in the order in which they were asked for.
            let estimate = &Estimate { key: known.get(place).copied().unwrap_or(estimate.key), ..*estimate };
            let id = sketching.sketcher.checked_key(estimate, partition_of.len())?;
            if partition_of[id] == partition {
                ids.push(id as u32);
                weights.push(match of.kind {
                    Kind::Int { .. } => Value::Int(estimate.value.round() as i128),
                    Kind::Float { .. } => Value::Float(estimate.value),
                    _ => return Err(Reason::NoGuarantee),
                });
            }
        }
        // Groups whose weight is NULL would fill a short list, and no sketch has them.
        if of.nullable && ids.len() - before < ranking.k {
            return Err(Reason::NoGuarantee);
        }
    }
    Ok(Table::new([dictionary.table(&ids).columns, vec![Column::new(of, weights)]].concat()))
}
