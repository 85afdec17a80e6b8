//! Prices a plan: its time for each ask, and the time to reload whatever does not fit beside the other plans.
//!
//! The constants are nanoseconds of one core, from the benchmark. A family declares its own.

use std::fmt;
use std::time::Duration;

use bytesize::ByteSize;
use foldhash::HashMap;
use transom_plugin_api::Sizing;

use super::Setting;
use crate::model::{Digest, Grid, Grouping, Millis, Selector, Slice};
use crate::plan::{NodeId, Op, Plan, Semantics, Sketch, Slide, Summarize, WindowFunction};

const STORE_NS_PER_SAMPLE: f64 = 50.0;
const STORE_NS_PER_SORTED_SAMPLE: f64 = 90.0;
const STORE_NS_PER_REVISIT: f64 = 3.0;
/// Between windows the store skips whole chunks, and passes over at most so many samples.
const SKIPPED_SAMPLES: f64 = 120.0;
const STORE_NS_PER_SERIES: f64 = 5_000.0;
const NS_PER_SAMPLE: f64 = 1.0;
const NS_PER_RANKED_SAMPLE: f64 = 1.5;
const NS_PER_PANE: f64 = 15.0;
const NS_PER_CELL: f64 = 4.0;
/// Weighing a series at a heap's edges, beside its samples.
const NS_PER_WEIGHT: f64 = 100.0;
/// Asking the store for the samples of certified candidates.
const NS_PER_NARROW_READ: f64 = 5e6;
pub const BYTES_PER_SAMPLE: f64 = 3.5;

/// What is known of the panes that serve a selector.
#[derive(Clone, Copy, Debug)]
pub struct SourceFacts {
    pub id: Digest,
    pub selected_series: f64,
    pub all_series: f64,
    pub interval: Millis,
    pub width: Millis,
    pub read_ns_per_sample: f64,
}

/// The bytes that plans want resident, by what they hold. Plans that share panes name them alike.
pub type Demands = HashMap<Digest, f64>;

pub trait Facts {
    fn source(&self, selector: &Selector) -> SourceFacts;

    /// How many keys the selector's series make, and how many partitions those make.
    fn groups(&self, selector: &Selector, key: &Grouping, by: &Grouping) -> (f64, f64);

    /// The bytes that panes may take, and what the other installed plans want of them.
    fn memory(&self) -> (f64, &Demands);
}

#[derive(Clone, Debug, Default)]
pub struct Cost {
    pub ask: Duration,
    pub reload: Duration,
    pub demands: Demands,
}

/// About how long the store takes for a plan.
pub fn store_time(plan: &Plan, grid: Grid, semantics: &Semantics, facts: &dyn Facts) -> Duration {
    let reads = plan.reads(grid, semantics).into_iter().map(|read| {
        let source = facts.source(read.selector);
        let of_node = |&(first, starts): &(Slice, Grid)| {
            let [window, step] = [first.width(), starts.step].map(|millis| millis as f64 / source.interval as f64);
            let (more, skipped) = ((starts.len - 1) as f64, (step - window).clamp(0.0, SKIPPED_SAMPLES));
            let each_step = window.min(step) * STORE_NS_PER_SAMPLE + (window + skipped) * STORE_NS_PER_REVISIT;
            STORE_NS_PER_SERIES + window * STORE_NS_PER_SAMPLE + more * each_step
        };
        source.selected_series * read.windows.iter().map(of_node).sum::<f64>()
    });
    let mut sorted = 0.0;
    plan.walk(grid, semantics, &mut |id, grid| {
        if let (Op::Window { function: WindowFunction::QuantileOverTime, span, .. }, Some(selector)) =
            (&plan[id].op, plan.selector_under(id))
        {
            let source = facts.source(selector);
            sorted += source.selected_series * grid.len as f64 * span.millis(semantics) as f64 / source.interval as f64;
        }
    });
    nanoseconds(reads.sum::<f64>() + sorted * STORE_NS_PER_SORTED_SAMPLE)
}

fn nanoseconds(count: f64) -> Duration {
    Duration::from_nanos(count as u64)
}

impl Cost {
    pub fn price(&self) -> Duration {
        self.ask + self.reload
    }

    pub(super) fn of(plan: &Plan, sizings: &[(Sketch, Sizing)], setting: &Setting) -> Self {
        let mut tally = Tally { plan, sizings, setting, ask: 0.0, reload: 0.0, demands: Demands::default() };
        plan.walk(setting.grid, setting.semantics, &mut |id, grid| tally.add(id, grid));
        let Tally { ask, reload, demands, .. } = tally;
        let (capacity, others) = setting.facts.memory();
        let more: f64 = demands.iter().map(|(id, bytes)| (bytes - others.get(id).unwrap_or(&0.0)).max(0.0)).sum();
        let unfit = (more - (capacity - others.values().sum::<f64>()).max(0.0)).max(0.0);
        let share_unfit = unfit / demands.values().sum::<f64>().max(1.0);
        Self { ask: nanoseconds(ask), reload: nanoseconds(reload * share_unfit), demands }
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.1?} an ask, {} of panes", self.price(), ByteSize(self.demands.values().sum::<f64>() as u64))
    }
}

struct Tally<'a> {
    plan: &'a Plan,
    sizings: &'a [(Sketch, Sizing)],
    setting: &'a Setting<'a>,
    ask: f64,
    /// The time to read all that the plan reads.
    reload: f64,
    demands: Demands,
}

impl Tally<'_> {
    fn demand(&mut self, what: impl std::hash::Hash, bytes: f64) {
        let known = self.demands.entry(Digest::of(what)).or_default();
        *known = known.max(bytes);
    }

    /// The most rows that a node can have.
    fn rows(&self, id: NodeId) -> f64 {
        match &self.plan[id].op {
            Op::Scan(selector) => self.setting.facts.source(selector).selected_series,
            Op::SemiJoin { .. } => 0.0,
            _ => self.plan[id].inputs.first().map_or(0.0, |&input| self.rows(input)),
        }
    }

    fn add(&mut self, id: NodeId, grid: Grid) {
        let (node, steps, rows) = (&self.plan[id], grid.len as f64, self.rows(id));
        let sized = |sketch: &Sketch| self.sizings.iter().find(|sized| sized.0 == *sketch).map(|sized| sized.1.cost);
        let sketch =
            if let Op::Summary(sketch, _) = &node.op { sized(sketch).map(|cost| (sketch, cost)) } else { None };
        let (Some(span), Some(selector)) = (node.op.span(), self.plan.selector_under(id)) else {
            self.ask += rows * steps * (NS_PER_CELL + sketch.map_or(0.0, |(_, cost)| cost.update_ns));
            return;
        };
        if matches!(self.plan[node.inputs[0]].op, Op::SemiJoin { .. }) {
            self.ask += NS_PER_NARROW_READ;
            return;
        }
        let (source, semantics) = (self.setting.facts.source(selector), self.setting.semantics);
        let samples_in = |millis: Millis| millis as f64 / source.interval as f64;
        let (window, reach) = (samples_in(span.millis(semantics)), samples_in(span.reach(grid, semantics).width()));
        let pane = samples_in(source.width);
        let (edges, panes) = (window.min(pane), reach / pane + 1.0);
        // All samples are needed but those that every window holds.
        let cut = reach.min(2.0 * (reach - window) + edges);
        let mut kept = reach + pane;
        self.reload += source.all_series * reach * source.read_ns_per_sample;
        self.ask += match (&node.op, sketch) {
            (Op::Summary(_, Summarize::Heaviest(heap) | Summarize::Candidates(heap)), Some((sketch, cost))) => {
                let (keys, partitions) = self.setting.facts.groups(selector, &heap.key, &heap.by);
                let bytes = panes * partitions * cost.state_bytes(keys / partitions.max(1.0));
                self.demand((selector, sketch, heap.weight, &heap.key, &heap.by), bytes);
                kept = kept.min(cut + 2.0 * pane);
                let merging = partitions * cost.fill(keys / partitions.max(1.0)) * (cost.merge_ns + cost.estimate_ns);
                steps * (rows * (edges * NS_PER_SAMPLE + NS_PER_WEIGHT) + keys * cost.update_ns + merging)
            }
            (Op::Summary(_, Summarize::Windows { slide, .. }), Some((sketch, cost))) => {
                self.demand((source.id, sketch), panes * source.all_series * cost.state_bytes(pane));
                let merges = if grid.len == 1 {
                    0.0
                } else if *slide == Slide::Merge {
                    window / pane
                } else {
                    4.0
                };
                let each_step =
                    edges * (NS_PER_SAMPLE + cost.update_ns) + cost.fill(window) * (cost.merge_ns + cost.estimate_ns);
                rows * (steps * each_step + steps.min(panes) * merges * cost.fill(pane) * cost.merge_ns)
            }
            (Op::Window { function, .. }, _) => {
                let visited = match function {
                    WindowFunction::QuantileOverTime => NS_PER_RANKED_SAMPLE * (steps * window).min(32.0 * reach),
                    WindowFunction::Extension(name) => {
                        steps * window * self.setting.plugins.operator(name).map_or(0.0, |op| op.declaration().value_ns)
                    }
                    _ => NS_PER_SAMPLE * cut,
                };
                rows * (visited + panes.min(16.0) * NS_PER_PANE + steps * NS_PER_CELL)
            }
            _ => 0.0,
        };
        self.demand(source.id, source.all_series * kept * BYTES_PER_SAMPLE);
    }
}
