//! The places in a plan where a family can do the work, and the plan with the family in those places.

use std::collections::BTreeSet;

use transom_plugin_api::host::Family;
use transom_plugin_api::{self as api, Capability, Sizing, Statistic, Weights};

use super::sizing::{capacity_for, check_weights, sketch_for};
use super::{Grant, Guarantee, Setting};
use crate::model::{Grouping, METRIC_NAME, Selector};
use crate::plan::{Aggregation, BinaryOp, Cardinality, Direction, Heap, NodeId, Number, Op, Plan, Rewrite};
use crate::plan::{Sketch, Slide, Summarize, Weight, WindowFunction};

/// Certifying needs no grant. Its heaps are sized as for this one, and list at least this many keys.
const CERTIFYING: (f64, f64, u32) = (0.002, 0.001, 512);
/// A heap for a larger k is no smaller than the rows it ranks.
const GREATEST_K: f64 = 1024.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Estimate,
    Certify,
}

pub struct Rewritten {
    pub plan: Plan,
    pub guarantee: Option<Guarantee>,
    /// How each sketch of the plan was sized.
    pub costs: Vec<(Sketch, Sizing)>,
}

struct Site {
    node: NodeId,
    summarize: Summarize,
    inputs: Vec<NodeId>,
    /// For a heap, its k.
    k: u32,
    /// The nodes whose values are weights.
    weighed: Vec<NodeId>,
}

pub struct Sites<'a> {
    plan: &'a Plan,
    family: &'a Family,
    sites: Vec<Site>,
}

impl<'a> Sites<'a> {
    pub fn find(plan: &'a Plan, family: &'a Family, way: Use) -> Self {
        let declared = family.declaration();
        let fits = |site: &Site| {
            let can_certify =
                matches!(site.summarize, Summarize::Heaviest(_)) && declared.has(Capability::CertainBounds);
            declared.answers(site.summarize.statistic()) && (way == Use::Estimate || can_certify)
        };
        Self { plan, family, sites: plan.nodes().filter_map(|(id, _)| site_at(plan, id)).filter(fits).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.sites.is_empty()
    }

    /// What the grants of all the selectors under the sites allow.
    pub fn grant(&self, setting: &Setting) -> Option<Grant> {
        let selectors = self.sites.iter().flat_map(|site| selectors_under(self.plan, site.node));
        selectors.map(setting.grant_for).reduce(|one, other| one?.and(other?))?
    }

    /// With `checks_sign`, quantile estimates must turn out non-negative, so that sums of them keep their bound.
    pub fn estimated(
        &self,
        setting: &Setting,
        grant: Grant,
        tightening: f64,
        checks_sign: bool,
    ) -> Result<Rewritten, String> {
        let asked = api::Grant::new(grant.epsilon / tightening, grant.delta / tightening);
        let costs = self.size(setting, |k| asked.with_capacity(capacity_for(k)))?;
        let slide = [(Capability::Subtract, Slide::Subtract), (Capability::Delete, Slide::Delete)]
            .into_iter()
            .find(|&(capability, _)| {
                setting.grid.len > 1 && self.family.declaration().supports(capability, Weights::Whole)
            })
            .map_or(Slide::Merge, |found| found.1);
        let plan = self.plan.rewritten(&|id, rewrite| {
            let Some((site, (sketch, _))) = self.sites.iter().zip(&costs).find(|(site, _)| site.node == id) else {
                return self.guarded_comparison(id, rewrite, grant.epsilon / (1.0 - grant.epsilon));
            };
            let summarize = match site.summarize.clone() {
                Summarize::Windows { statistic, span, .. } => {
                    Summarize::Windows { statistic, span, slide, non_negative: checks_sign }
                }
                Summarize::Quantile { by, .. } => Summarize::Quantile { by, non_negative: checks_sign },
                other => other,
            };
            let inputs: Vec<_> = site.inputs.iter().map(|&input| rewrite.copy(input)).collect();
            Some(rewrite.builder.add(Op::Summary(sketch.clone(), summarize), inputs))
        });
        Ok(Rewritten { plan, guarantee: None, costs })
    }

    /// The plan with each ranked scan narrowed, by a semi-join, to the candidates that heap panes certify.
    pub fn certified(&self, setting: &Setting) -> Result<Rewritten, String> {
        let (epsilon, delta, least) = CERTIFYING;
        let asked = |k: u32| api::Grant::new(epsilon, delta).with_capacity((8 * k).next_power_of_two().max(least));
        let (plan, costs) = (self.plan, self.size(setting, asked)?);
        let plan = plan.rewritten(&|id, rewrite| {
            let (site, (sketch, _)) = self.sites.iter().zip(&costs).find(|(site, _)| site.node == id)?;
            let Summarize::Heaviest(heap) = &site.summarize else { return None };
            let [scan, k] = [0, 1].map(|input| rewrite.copy(site.inputs[input]));
            let candidates =
                rewrite.builder.add(Op::Summary(sketch.clone(), Summarize::Candidates(heap.clone())), [scan, k]);
            let narrowed = rewrite.builder.add(Op::SemiJoin { on: heap.key.clone() }, [scan, candidates]);
            let down_to_scan =
                std::iter::successors(Some(plan[id].inputs[0]), |&node| plan[node].inputs.first().copied());
            let between: Vec<_> = down_to_scan.take_while(|&node| node != site.inputs[0]).collect();
            let ranked =
                between.iter().rev().fold(narrowed, |input, &node| rewrite.builder.add(plan[node].op.clone(), [input]));
            Some(rewrite.builder.add(plan[id].op.clone(), [ranked, k]))
        });
        Ok(Rewritten { plan, guarantee: None, costs })
    }

    fn size(&self, setting: &Setting, asked: impl Fn(u32) -> api::Grant) -> Result<Vec<(Sketch, Sizing)>, String> {
        let size = |site: &Site| {
            site.weighed.iter().try_for_each(|&node| check_weights(self.family, self.weights(node, setting)))?;
            sketch_for(self.family, &asked(site.k))
        };
        self.sites.iter().map(size).collect()
    }

    /// What is known of a node's values. The family's host checks each one all the same.
    fn weights(&self, id: NodeId, setting: &Setting) -> Weights {
        let node = &self.plan[id];
        match &node.op {
            Op::Window { function: WindowFunction::CountOverTime, .. } => Weights::Whole,
            Op::Aggregate { function: Aggregation::Count, .. } => Weights::Whole,
            Op::Window { function: WindowFunction::Rate | WindowFunction::Increase, .. } => Weights::NonNegative,
            Op::Aggregate { function: Aggregation::Sum, .. } => self.weights(node.inputs[0], setting),
            _ => {
                let is_declared = |selector| (setting.grant_for)(selector).is_some_and(|grant| grant.non_negative);
                if selectors_under(self.plan, id).into_iter().all(is_declared) {
                    Weights::NonNegative
                } else {
                    Weights::Finite
                }
            }
        }
    }

    /// A comparison of estimates with a threshold, behind a check that their error cannot change its outcome.
    fn guarded_comparison(&self, id: NodeId, rewrite: &mut Rewrite, margin: f64) -> Option<NodeId> {
        let node = &self.plan[id];
        matches!(node.op, Op::Binary { op, .. } if op.is_comparison()).then_some(())?;
        let is_site = |node: &NodeId| self.sites.iter().any(|site| site.node == *node);
        let holds_site = |&input: &NodeId| nodes_under(self.plan, input).iter().any(is_site);
        let estimated = node.inputs.iter().position(holds_site)?;
        let mut inputs: Vec<_> = node.inputs.iter().map(|&input| rewrite.copy(input)).collect();
        let guarded = [inputs[estimated], inputs[1 - estimated]];
        inputs[estimated] = rewrite.builder.add(Op::Clear { margin: Number(margin) }, guarded);
        Some(rewrite.builder.add(node.op.clone(), inputs))
    }
}

/// A node and all that it is computed from.
fn nodes_under(plan: &Plan, id: NodeId) -> BTreeSet<NodeId> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![id]);
    while let Some(node) = pending.pop() {
        if found.insert(node) {
            pending.extend(&plan[node].inputs);
        }
    }
    found
}

fn selectors_under(plan: &Plan, id: NodeId) -> Vec<&Selector> {
    let selector = |node: NodeId| if let Op::Scan(selector) = &plan[node].op { Some(selector) } else { None };
    nodes_under(plan, id).into_iter().filter_map(selector).collect()
}

fn site_at(plan: &Plan, id: NodeId) -> Option<Site> {
    let (inputs, reads_panes) = (plan[id].inputs.clone(), plan.selector_under(id).is_some());
    let site = |summarize| Some(Site { node: id, summarize, inputs: inputs.clone(), k: 0, weighed: Vec::new() });
    match &plan[id].op {
        &Op::Window { ref function, span, .. } if reads_panes => {
            let statistic = match function {
                WindowFunction::QuantileOverTime => Statistic::Quantile,
                WindowFunction::Extension(name) if name == "distinct_over_time" => Statistic::DistinctCount,
                WindowFunction::Extension(name) if name == "entropy_over_time" => Statistic::Entropy,
                _ => return None,
            };
            site(Summarize::Windows { statistic, span, slide: Slide::Merge, non_negative: false })
        }
        Op::Aggregate { function: Aggregation::Quantile, by } => {
            site(Summarize::Quantile { by: by.clone(), non_negative: false })
        }
        Op::Aggregate { function: Aggregation::Sum, by } if *by == Grouping::all_in_one() => {
            let product = &plan[inputs[0]];
            let Op::Join { op: BinaryOp::Multiply, on, cardinality: Cardinality::OneToOne, .. } = &product.op else {
                return None;
            };
            let key = |side: usize| match &plan[product.inputs[side]].op {
                Op::Aggregate { by: by @ Grouping::By(_), .. } => Some(by),
                _ => None,
            };
            let is_equi_join = key(0)? == key(1)? && [key(0)?, &Grouping::Without(Vec::new())].contains(&on);
            let (inputs, weighed) = (product.inputs.clone(), product.inputs.clone());
            is_equi_join.then_some(Site { node: id, summarize: Summarize::JoinSize, inputs, k: 0, weighed })
        }
        Op::Rank { direction: Direction::Descending, by } => {
            let k = plan.number(inputs[1]).filter(|k| (1.0..=GREATEST_K).contains(k))? as u32;
            let weighed = vec![inputs[0]];
            Some(match heap_under(plan, inputs[0], by) {
                Some((heap, scan)) => {
                    Site { node: id, summarize: Summarize::Heaviest(heap), inputs: vec![scan, inputs[1]], k, weighed }
                }
                None => Site { node: id, summarize: Summarize::Rank { by: by.clone() }, inputs, k, weighed },
            })
        }
        _ => None,
    }
}

/// The heap panes that stand for `ranked`, and their scan. Only sums and counts add across panes.
fn heap_under(plan: &Plan, ranked: NodeId, by: &Grouping) -> Option<(Heap, NodeId)> {
    let (window, key) = match &plan[ranked].op {
        Op::Aggregate { function: Aggregation::Sum, by } => (plan[ranked].inputs[0], by.clone()),
        // With one metric, the labels with the name tell series apart as well, and need no copy.
        _ => (ranked, Grouping::Without(Vec::new())),
    };
    let (weight, span) = match plan[window].op {
        Op::Window { function: WindowFunction::SumOverTime, span, .. } => (Weight::Sum, span),
        Op::Window { function: WindowFunction::CountOverTime, span, .. } => (Weight::Count, span),
        _ => return None,
    };
    // Series of several metrics could come out alike without their names, which the store calls an error.
    plan.selector_under(window)?.metric()?;
    let drops_name = window == ranked || !key.keeps(METRIC_NAME.as_bytes());
    drops_name.then(|| (Heap { weight, span, key, by: by.clone() }, plan[window].inputs[0]))
}
