//! Top-k from heap panes: estimated under a grant, or as a set of candidates that is certain to hold the answer.
//!
//! A key is its number among the selection's keys, which never changes as the source gains series.

use std::sync::Arc;

use transom_plugin_api::host::{Estimates, Sketches};
use transom_plugin_api::{Ask, Estimate, Margin};

use super::cover::WindowPanes;
use super::{Gathered, Items, Sketcher, reason_of};
use crate::executor::numeric::Total;
use crate::executor::rank::limits;
use crate::executor::rename::Clash;
use crate::executor::run::Run;
use crate::executor::vector::{Cells, Vector, in_parallel, parts_for, share};
use crate::executor::window::cover::Summary;
use crate::executor::{Context, Scan};
use crate::model::{Digest, Reason, Result, Slice};
use crate::panes::{Groups, Held, SamplePane, Selection, Weigh};
use crate::plan::{Heap, Weight};

/// Candidates widen to a whole partition, and the exact plan takes over, past this many.
const MOST_CANDIDATES: usize = 4096;
/// Weights this close, as a share of themselves, are tied.
const TIE: f64 = 1e-10;
/// What rounding can hide in a weight, as a share of the heaviest one.
const ROUNDING: f64 = 1e-14;

pub struct HeapPane {
    /// One state for each partition that was known when it was built.
    partitions: Sketches,
    rest: Unsketched,
}

/// What a heap cannot say of its input.
#[derive(Default)]
struct Unsketched {
    /// Keys whose weight is NaN or infinite.
    unranked: Vec<usize>,
    heaviest: f64,
    longest_run: usize,
}

impl Unsketched {
    fn add(&mut self, other: &Self) {
        self.unranked.extend(&other.unranked);
        self.unranked.sort_unstable();
        self.unranked.dedup();
        self.heaviest += other.heaviest;
        self.longest_run += other.longest_run;
    }
}

impl Weigh for HeapPane {
    fn bytes(&self) -> usize {
        self.partitions.bytes() + size_of_val(&*self.rest.unranked)
    }
}

struct Keys {
    selection: Arc<Held<Selection>>,
    keys: Arc<Held<Groups>>,
    partitions: Arc<Held<Groups>>,
}

pub struct Heaps<'a> {
    sketcher: &'a Sketcher<'a>,
    heap: &'a Heap,
    filter: Digest,
}

impl<'a> Heaps<'a> {
    pub fn new(sketcher: &'a Sketcher, heap: &'a Heap, scan: &dyn Scan) -> Self {
        Self { sketcher, heap, filter: scan.filter() }
    }

    pub fn heaviest(&self, run: &Run, scan: &dyn Scan, windows: &[Slice], k: &[f64]) -> Result<Vector> {
        let (limits, mut winners) = (limits(k)?, Cells::new(run.context, windows.len())?);
        self.each_step(run, scan, windows, &limits, |step, keys, listed, rest| {
            if !rest.unranked.is_empty() {
                return Err(Reason::NoGuarantee);
            }
            for estimate in listed.rows().flatten() {
                let key = self.sketcher.checked_key(estimate, keys.keys.count())?;
                *winners.at(key, || keys.keys.series.labels[key].clone(), step)? = estimate.value;
            }
            Ok(())
        })?;
        run.drop_name(&winners.finish(run.context)?, Clash::AtOneStep)
    }

    pub fn candidates(&self, run: &Run, scan: &dyn Scan, windows: &[Slice], k: &[f64]) -> Result<Vector> {
        let (limits, mut candidates) = (limits(k)?, Cells::new(run.context, windows.len())?);
        let mut distinct = foldhash::HashSet::default();
        self.each_step(run, scan, windows, &vec![MOST_CANDIDATES; windows.len()], |step, keys, listed, rest| {
            let (mut chosen, mut is_widened) = (rest.unranked.clone(), vec![false; listed.len()]);
            for (partition, estimates) in listed.rows().enumerate() {
                let certain = certify(estimates, listed.margin(partition), limits[step], rest);
                is_widened[partition] = certain.is_none();
                for estimate in certain.into_iter().flatten() {
                    chosen.push(self.sketcher.checked_key(estimate, keys.keys.count())?);
                }
            }
            chosen.extend((0..keys.keys.count()).filter(|&key| is_widened[keys.partitions.of_row[key] as usize]));
            distinct.extend(chosen.iter().copied());
            if distinct.len() > MOST_CANDIDATES {
                return Err(Reason::NoGuarantee);
            }
            for key in chosen {
                *candidates.at(key, || keys.keys.series.labels[key].clone(), step)? = 1.0;
            }
            Ok(())
        })?;
        candidates.finish(run.context)
    }

    /// Gives `take` each step's heaviest keys, at most `wanted[step]` for each partition.
    fn each_step(
        &self,
        run: &Run,
        scan: &dyn Scan,
        windows: &[Slice],
        wanted: &[usize],
        mut take: impl FnMut(usize, &Keys, &Estimates, &Unsketched) -> Result<()>,
    ) -> Result<()> {
        let panes = WindowPanes::load(run.context, scan, self, windows, false)?;
        let keys = self.keys(run.context, scan)?;
        let selected = keys.selection.ids.len() + keys.keys.count();
        run.add_load(panes.longest_window(|pane| pane.rest.longest_run) + selected * windows.len());
        for (step, &window) in windows.iter().enumerate() {
            let (edges, mut rest) = self.weigh(run.context, &keys, &Vec::from_iter(panes.edges(step)), window)?;
            let whole = || panes.whole[step].iter().map(|tile| &panes.summaries[tile]);
            whole().for_each(|pane| rest.add(&pane.rest));
            let parts = Gathered::new(whole().map(|pane| &pane.partitions).collect(), 0..keys.partitions.count());
            let ask = Ask::HeavyItems(wanted[step].try_into().unwrap_or(u32::MAX));
            take(step, &keys, &self.sketcher.estimate(parts.parts(), &edges, &ask)?, &rest)?;
        }
        Ok(())
    }

    fn keys(&self, context: &Context, scan: &dyn Scan) -> Result<Keys> {
        let selection = scan.selection()?;
        let keys = context.groups(&selection.series, &self.heap.key)?;
        Ok(Keys { partitions: context.groups(&keys.series, &self.heap.by)?, keys, selection })
    }

    /// The weight of each key that has samples in `slice`, partition by partition.
    fn weigh(
        &self,
        context: &Context,
        keys: &Keys,
        panes: &[&SamplePane],
        slice: Slice,
    ) -> Result<(Items, Unsketched)> {
        let ids = &keys.selection.ids;
        if panes.iter().flat_map(|pane| &pane.foreign).any(|id| ids.binary_search(id).is_ok()) {
            return Err(Reason::NativeHistogram);
        }
        let _room = context.store.reserve(ids.len() * 100)?;
        let parts = parts_for(ids.len() * panes.iter().map(|pane| pane.longest_run + 8).sum::<usize>());
        let threads = in_parallel(
            context,
            parts,
            || Ok((Vec::new(), Vec::new())),
            |(weights, values), part| {
                for row in share(ids.len(), part, parts) {
                    values.clear();
                    panes.iter().for_each(|pane| pane.append_within(ids[row], slice, values));
                    match self.heap.weight {
                        _ if values.is_empty() => {}
                        Weight::Sum => weights.push((row, Total::of(values))),
                        Weight::Count => weights.push((row, (Total { high: values.len() as f64, low: 0.0 }, 0.0))),
                    }
                }
                Ok(())
            },
        )?;
        let (mut totals, mut rest) = (vec![None; keys.keys.count()], Unsketched::default());
        for (row, (weight, magnitude)) in threads.into_iter().flat_map(|thread| thread.0) {
            totals[keys.keys.of_row[row] as usize].get_or_insert(Total::default()).add(weight.value());
            rest.heaviest = rest.heaviest.max(if weight.value().is_finite() { magnitude } else { 0.0 });
        }
        let mut items = Items::new();
        for members in keys.partitions.members() {
            for (key, weight) in members.into_iter().filter_map(|key| Some((key, totals[key]?.value()))) {
                if weight.is_finite() { items.push(key, weight) } else { rest.unranked.push(key) }
            }
            items.close();
        }
        rest.unranked.sort_unstable();
        Ok((items, rest))
    }
}

/// The listed keys that may be among the k heaviest, if no other key can be heavier than the kth of them.
fn certify<'a>(listed: &'a [Estimate], margin: Margin, k: usize, rest: &Unsketched) -> Option<Vec<&'a Estimate>> {
    let Some(kth) = k.checked_sub(1) else { return Some(Vec::new()) };
    let ranked = || listed.iter().filter(|estimate| rest.unranked.binary_search(&(estimate.key as usize)).is_err());
    let mut lowers: Vec<_> = ranked().map(|estimate| estimate.lower).collect();
    lowers.sort_unstable_by(|one, other| other.total_cmp(one));
    let (floor, tie) = lowers.get(kth).map(|lower| (lower - ROUNDING * rest.heaviest, TIE * lower.abs()))?;
    (floor + tie >= margin.unlisted_upper).then(|| ranked().filter(|estimate| estimate.upper >= floor).collect())
}

impl Summary for Heaps<'_> {
    type Pane = HeapPane;

    fn definition(&self) -> Digest {
        let Heap { weight, key, by, .. } = self.heap;
        Digest::of(("heaps", self.sketcher.definition(), self.filter, weight, key, by))
    }

    fn keeps_samples(&self) -> bool {
        false
    }

    fn build(&self, context: &Context, scan: &dyn Scan, samples: Arc<Held<SamplePane>>) -> Result<HeapPane> {
        let (items, rest) = self.weigh(context, &self.keys(context, scan)?, &[&samples], samples.slice)?;
        let partitions = self.sketcher.family.build(self.sketcher.params, items.batch()).map_err(reason_of)?;
        Ok(HeapPane { partitions, rest: Unsketched { longest_run: samples.longest_run, ..rest } })
    }

    fn merge(&self, _: &Context, _: &dyn Scan, _: Slice, parts: Vec<Arc<Held<HeapPane>>>) -> Result<HeapPane> {
        let mut rest = Unsketched::default();
        parts.iter().for_each(|part| rest.add(&part.rest));
        let count = parts.iter().map(|part| part.partitions.len()).max().unwrap_or_default();
        let partitions = Gathered::new(parts.iter().map(|part| &part.partitions).collect(), 0..count);
        Ok(HeapPane { partitions: partitions.merge(self.sketcher)?, rest })
    }
}
