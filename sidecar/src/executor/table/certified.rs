//! Exact top-k from heap panes, which list only the heaviest groups of each tile.
//!
//! A group weighs at most its listed weights plus the cutoff of every other tile. The groups with the greatest bounds
//! get exact totals, and the kth of those must be above the bound of all that remain, unlisted ones included. What a
//! tile lacks of a candidate is fetched once, by a semi-join, and kept with the tile.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::exact::Totals;
use super::tiles::{PaneRows, Plain, Reader, Summary};
use super::{Fetch, Step};
use crate::model::{Digest, Reason, Result, Slice, Table, Value};
use crate::panes::{Codec, Derived, Dictionary, GroupPane, Held, Packed, Weigh};
use crate::plan::Ranking;

const MOST_CANDIDATES: usize = 20_000;
/// Bounds are floats, and this share of one covers their rounding.
const ROUNDING: f64 = 1e-9;
/// A weight below this may have a total that wraps around to a great one.
pub const MAY_WRAP: i128 = -(1 << 50);

/// Ascending groups with all their measures.
#[derive(Serialize, Deserialize)]
struct HeapPane {
    groups: GroupPane,
    /// For each partition that lists not all its groups, the most that another weighs, or 0 if that is more.
    cutoffs: Vec<(u32, f64)>,
    /// For each row, its weight less its partition's cutoff. NULL weighs nothing.
    excess: Vec<f64>,
}

/// What semi-joins have added to a heap pane.
#[derive(Serialize, Deserialize)]
struct Fetched {
    groups: GroupPane,
    asked: Vec<u32>,
}

impl Weigh for HeapPane {
    fn bytes(&self) -> usize {
        self.groups.bytes() + size_of_val(&*self.cutoffs) + size_of_val(&*self.excess)
    }
}

impl Weigh for Fetched {
    fn bytes(&self) -> usize {
        self.groups.bytes() + size_of_val(&*self.asked)
    }
}

struct Heaps<'a> {
    reader: Reader<'a>,
    /// Its `k` is the capacity.
    listing: Ranking,
    dictionary: &'a Dictionary,
    partitions: &'a Dictionary,
}

fn weight(value: &Value) -> Result<f64> {
    value.to_float().filter(|weight| (MAY_WRAP as f64..f64::INFINITY).contains(weight)).ok_or(Reason::NoGuarantee)
}

impl Heaps<'_> {
    fn ascending(&self, table: &Table) -> Result<GroupPane> {
        let (keys, measures) = table.columns.split_at(self.reader.keys());
        let (ids, mut rows) = (self.dictionary.intern(keys, table.rows)?, Vec::from_iter(0..table.rows));
        rows.sort_unstable_by_key(|&row| ids[row]);
        let measures = measures.iter().map(|column| Packed::new(rows.iter().map(|&row| &column.values[row]))).collect();
        Ok(GroupPane { ids: rows.iter().map(|&row| ids[row]).collect(), measures, times: Vec::new() })
    }

    fn partitions_of(&self, ids: &[u32]) -> Result<Vec<u32>> {
        if self.listing.by.is_empty() {
            return Ok(vec![0; ids.len()]);
        }
        let all = self.partitions.ids_of(self.dictionary, &self.listing.by)?;
        Ok(ids.iter().map(|&id| all[id as usize]).collect())
    }

    /// What a tile has of the groups that its heap may have left out. If any is unknown, `likely` ones are fetched too.
    fn complete(
        &self,
        tile: Slice,
        heap: &HeapPane,
        wanted: &[(u32, u32)],
        likely: &[u32],
    ) -> Result<Option<Arc<Held<Fetched>>>> {
        let (scan, store) = (self.reader.scan, &self.reader.context.store);
        let is_unlisted = |id: &u32| heap.groups.ids.binary_search(id).is_err();
        let is_cut = |partition| heap.cutoffs.binary_search_by_key(partition, |cutoff| cutoff.0).is_ok();
        let missing = wanted.iter().filter(|(id, partition)| is_cut(partition) && is_unlisted(id)).map(|group| group.0);
        let mut asked: Vec<_> = missing.collect();
        if asked.is_empty() {
            return Ok(None);
        }
        let key = scan.key(Digest::of((self.definition(), "fetched")), tile);
        let known = self.reader.resident::<Fetched>(&key, || Box::new(Derived));
        if known.as_ref().is_some_and(|known| asked.iter().all(|id| known.asked.binary_search(id).is_ok())) {
            return Ok(known);
        }
        let earlier = known.iter().flat_map(|known| &known.asked).take(MOST_CANDIDATES);
        asked.extend(likely.iter().chain(earlier).filter(|id| is_unlisted(id)));
        asked.sort_unstable();
        asked.dedup();
        self.reader.context.check()?;
        let (_turn, among) = (scan.turn(&[tile])?, self.dictionary.table(&asked));
        let groups = self.ascending(&scan.fetch(&Fetch { among: Some(&among), ..Fetch::of(tile, Step::Whole) })?)?;
        let fetched = store.hold(Fetched { groups, asked })?;
        self.reader.keep(key, &fetched, Box::new(Derived));
        Ok(Some(fetched))
    }
}

impl Summary for Heaps<'_> {
    type Pane = HeapPane;

    fn codec(&self) -> Box<dyn Codec<Self::Pane>> {
        Box::new(Derived)
    }

    fn definition(&self) -> Digest {
        Digest::of(&self.listing)
    }

    fn fetch(&self, tile: Slice) -> Fetch<'_> {
        Fetch { heaviest: Some(&self.listing), ..Fetch::of(tile, Step::Whole) }
    }

    fn build(&self, table: &Table, _: Vec<usize>) -> Result<HeapPane> {
        let groups = self.ascending(table)?;
        let (partitions, mut lists) = (self.partitions_of(&groups.ids)?, std::collections::BTreeMap::new());
        let weights = groups.rows().map(|row| groups.measures[self.listing.weight].get(row));
        let weights = weights.map(|value| (!value.is_null()).then(|| weight(&value)).transpose());
        let weights = weights.collect::<Result<Vec<_>>>()?;
        for (&partition, weight) in partitions.iter().zip(&weights) {
            let last = if self.listing.nulls_first { f64::INFINITY } else { 0.0 };
            let (count, least) = lists.entry(partition).or_insert((0, f64::INFINITY));
            (*count, *least) = (*count + 1, weight.unwrap_or(last).min(*least).max(0.0));
        }
        lists.retain(|_, (count, _)| *count >= self.listing.k);
        if lists.values().any(|(_, cutoff)| cutoff.is_infinite()) {
            return Err(Reason::NoGuarantee);
        }
        let cutoff = |partition| lists.get(partition).map_or(0.0, |list| list.1);
        let excess = partitions.iter().zip(weights).map(|(own, weight)| weight.unwrap_or(0.0) - cutoff(own)).collect();
        Ok(HeapPane {
            groups,
            excess,
            cutoffs: lists.into_iter().map(|(partition, list)| (partition, list.1)).collect(),
        })
    }
}

/// A group that some pane lists.
#[derive(Clone, Copy)]
struct Listed {
    id: u32,
    partition: u32,
    upper: f64,
}

struct Window<'a> {
    heaps: Heaps<'a>,
    panes: Vec<Arc<Held<HeapPane>>>,
    edges: Vec<PaneRows>,
}

impl Window<'_> {
    /// Every listed group, and for each partition the bound on the others, if there may be others.
    fn bounds(&self) -> Result<(Vec<Listed>, Vec<Option<f64>>)> {
        let (Ranking { weight: column, nulls_first, .. }, mut slots) =
            (&self.heaps.listing, self.heaps.dictionary.slots());
        let (mut excess, mut failure) = (Vec::new(), Ok(()));
        let mut add = |id, more: f64| {
            let slot = slots.of(id);
            if let Some(sum) = excess.get_mut(slot) { *sum += more } else { excess.push(more) }
        };
        self.panes
            .iter()
            .for_each(|pane| pane.groups.ids.iter().zip(&pane.excess).for_each(|(&id, &more)| add(id, more)));
        for (edge, rows) in &self.edges {
            edge.ids[rows.clone()].iter().for_each(|&id| add(id, 0.0));
            edge.measures[*column].each(rows.clone(), |row, value| match weight(value) {
                Ok(weight) => add(edge.ids[row], weight),
                Err(reason) => failure = Err(reason),
            });
        }
        failure?;
        if *nulls_first {
            let mut may_be_null = vec![true; excess.len()];
            let heaps = self.panes.iter().map(|pane| (&pane.groups, pane.groups.rows()));
            for (pane, rows) in heaps.chain(self.edges.iter().map(|(edge, rows)| (&***edge, rows.clone()))) {
                pane.measures[*column].each(rows, |row, _| may_be_null[slots.of(pane.ids[row])] = false);
            }
            excess.iter_mut().zip(may_be_null).filter(|pair| pair.1).for_each(|pair| *pair.0 = f64::INFINITY);
        }
        let partitions = self.heaps.partitions_of(&slots.ids)?;
        let mut unlisted = vec![None; self.heaps.partitions.count().max(1)];
        for &(partition, cutoff) in self.panes.iter().flat_map(|pane| &pane.cutoffs) {
            *unlisted[partition as usize].get_or_insert(0.0) += cutoff;
        }
        let listed = slots.ids.iter().zip(partitions).zip(excess).map(|((&id, partition), excess)| {
            let cutoffs = unlisted[partition as usize].unwrap_or(0.0);
            Listed { id, partition, upper: cutoffs + excess + ROUNDING * (cutoffs + excess.abs()) }
        });
        Ok((listed.collect(), unlisted))
    }

    fn totals(&self, groups: &[Listed], likely: &[u32], measures: &[usize]) -> Result<Vec<Totals>> {
        let (Reader { rules, scan, .. }, mut slots) = (self.heaps.reader, self.heaps.dictionary.slots());
        let wanted: Vec<_> = groups.iter().map(|group| (group.id, group.partition)).collect();
        let new = |&measure: &usize| Totals::new(scan.rollup().measures[measure].merge, groups.len());
        let mut totals: Vec<_> = measures.iter().map(new).collect();
        let mut add = |slot: usize, pane: &GroupPane, row: usize| {
            for (totals, &measure) in totals.iter_mut().zip(measures) {
                pane.measures[measure].each(row..row + 1, |_, value| totals.add(rules, slot, value));
            }
        };
        for (&tile, heap) in scan.cover().whole.iter().zip(&self.panes) {
            let fetched = self.heaps.complete(tile, heap, &wanted, likely)?;
            for &(id, _) in &wanted {
                let mut panes = [&heap.groups].into_iter().chain(fetched.as_ref().map(|fetched| &fetched.groups));
                let (slot, found) =
                    (slots.of(id), panes.find_map(|pane| Some((pane, pane.ids.binary_search(&id).ok()?))));
                found.into_iter().for_each(|(pane, row)| add(slot, pane, row));
            }
        }
        // A window may have no whole tile.
        wanted.iter().for_each(|&(id, _)| _ = slots.of(id));
        for (edge, rows) in &self.edges {
            rows.clone().for_each(|row| slots.get(edge.ids[row]).into_iter().for_each(|slot| add(slot, edge, row)));
        }
        Ok(totals)
    }
}

pub fn read(reader: Reader, measures: &[usize], ranking: &Ranking, capacity: usize) -> Result<Table> {
    let (keys, k) = (reader.keys(), ranking.k);
    let (dictionary, partitions) = (&*reader.dictionary(keys)?, &*reader.scan.dictionary(&ranking.by)?);
    let heaps = Heaps { reader, listing: Ranking { k: capacity, ..ranking.clone() }, dictionary, partitions };
    let panes = reader.panes(&heaps, &reader.scan.cover().whole)?;
    let edges = reader.edges(Plain { dictionary, keys, step: Step::Instant, hashes_last_key: false })?;
    let window = Window { heaps, panes, edges };
    let (mut listed, unlisted) = window.bounds()?;
    if !ranking.by.is_empty() {
        listed.sort_unstable_by_key(|group| group.partition);
    }
    let (mut leaders, mut likely) = (Vec::new(), Vec::new());
    for groups in listed.chunk_by_mut(|one, other| one.partition == other.partition) {
        let (near, greater) =
            (groups.len().min(2 * k + 16), |one: &Listed, other: &Listed| other.upper.total_cmp(&one.upper));
        groups.select_nth_unstable_by(near - 1, greater);
        groups[..near].sort_unstable_by(greater);
        // Fetching is in vain if even the bound of the kth is no clear lead.
        let kth = groups.get(k - 1).map_or(f64::NEG_INFINITY, |group| group.upper);
        if unlisted[groups[0].partition as usize].is_some_and(|bound| kth <= bound * 1.01) {
            return Err(Reason::NoGuarantee);
        }
        leaders.extend(groups.iter().take(k));
        likely.extend(groups[..near].iter().map(|group| group.id));
    }
    if likely.len() > MOST_CANDIDATES {
        return Err(Reason::NoGuarantee);
    }
    let of = reader.scan.types()[keys + ranking.weight];
    let weights = window.totals(&leaders, &likely, &[ranking.weight])?.remove(0).finish(reader.rules, of)?;
    let mut floors = vec![f64::INFINITY; unlisted.len()];
    for (leader, exact) in leaders.iter().zip(&weights.values) {
        let null = if ranking.nulls_first { f64::INFINITY } else { f64::NEG_INFINITY };
        let floor = &mut floors[leader.partition as usize];
        *floor = floor.min(if exact.is_null() { null } else { weight(exact)? });
    }
    listed.retain(|group| group.upper >= floors[group.partition as usize]);
    let is_clear = |(bound, floor): (&Option<f64>, &f64)| bound.is_none_or(|bound| bound * (1.0 + ROUNDING) < *floor);
    if listed.len() > MOST_CANDIDATES || !unlisted.iter().zip(&floors).all(is_clear) {
        return Err(Reason::NoGuarantee);
    }
    let mut table = dictionary.table(&Vec::from_iter(listed.iter().map(|group| group.id)));
    for (totals, measure) in window.totals(&listed, &likely, measures)?.into_iter().zip(measures) {
        table.columns.push(totals.finish(reader.rules, reader.scan.types()[keys + measure])?);
    }
    Ok(table)
}
