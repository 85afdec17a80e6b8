//! Finds the size of a join, which summary join can estimate: `sum(a.n * b.n)` over an inner join of two reads.

use std::sync::Arc;

use transom_plugin_api::host::Family;
use transom_plugin_api::{self as api, Capability, Statistic};

use super::estimates::{Sizing, is_only_shown, sized, takes_weights};
use super::{TableSetting, relation};
use crate::plan::{Fold, Folding, Formula, Function, JoinKind, Merge, Method, NodeId, Op, Plan, Relation, Rollup};
use crate::planner::Grant;

pub struct JoinSite<'a> {
    node: NodeId,
    sides: [Side<'a>; 2],
}

struct Side<'a> {
    rollup: &'a Arc<Rollup>,
    window: usize,
    on: Vec<usize>,
    weight: usize,
}

impl<'a> Side<'a> {
    /// `on` and `weight` are columns of `node`, which must only pass on those of a read.
    fn at(plan: &'a Plan, node: NodeId, on: Vec<usize>, weight: usize) -> Option<Self> {
        match relation(plan, node)? {
            Relation::Project(formulas) => {
                let on = on.iter().map(|&column| formulas[column].as_column()).collect::<Option<_>>()?;
                // The store may fail on what else is computed here.
                formulas.iter().all(|formula| formula.as_column().is_some()).then_some(())?;
                Self::at(plan, plan[node].inputs[0], on, formulas[weight].as_column()?)
            }
            &Relation::Read { ref rollup, window, .. } => {
                let weight = weight.checked_sub(rollup.keys.len())?;
                let is_additive = matches!(rollup.measures[weight].merge, Merge::Count | Merge::Sum);
                (is_additive && on.iter().all(|&key| key < rollup.keys.len())).then_some(Self {
                    rollup,
                    window,
                    on,
                    weight,
                })
            }
            _ => None,
        }
    }
}

impl<'a> JoinSite<'a> {
    pub fn at(plan: &'a Plan, node: NodeId) -> Option<Self> {
        let Relation::Aggregate { keys: 0, folds } = relation(plan, node)? else { return None };
        let [Folding { fold: Fold::Merge(Merge::Sum), argument: Some(product), weight: None, .. }] = folds[..] else {
            return None;
        };
        let project = plan[node].inputs[0];
        let (Relation::Project(formulas), &[join]) = (relation(plan, project)?, &plan[project].inputs[..]) else {
            return None;
        };
        let Formula::Call(Function::Multiply, factors) = &formulas[product] else { return None };
        let Relation::Join { kind: JoinKind::Inner, on, condition: None, .. } = relation(plan, join)? else {
            return None;
        };
        let (one, other, inputs) = (factors[0].as_column()?, factors[1].as_column()?, &plan[join].inputs);
        let Relation::Project(shown) = relation(plan, inputs[0])? else { return None };
        let (left_weight, right_weight) = (one.min(other), one.max(other).checked_sub(shown.len())?);
        (left_weight < shown.len() && !on.is_empty()).then_some(())?;
        let (left_on, right_on) = on.iter().copied().unzip();
        let sides =
            [Side::at(plan, inputs[0], left_on, left_weight)?, Side::at(plan, inputs[1], right_on, right_weight)?];
        Some(Self { node, sides })
    }

    /// The plan with this family in the join's place, and what one side costs.
    pub fn estimated(
        &self,
        plan: &Plan,
        family: &Family,
        setting: &TableSetting,
    ) -> Option<Result<(Plan, Sizing), String>> {
        family.declaration().has(Capability::Join).then_some(())?;
        let serve = || {
            let grants = self.sides.each_ref().map(|side| (setting.grant_for)(side.rollup));
            let [Some(left), Some(right)] = grants else { return Err("no grant allows an estimate".into()) };
            takes_weights(family, self.sides[0].rollup, self.sides[0].weight, &left)?;
            takes_weights(family, self.sides[1].rollup, self.sides[1].weight, &right)?;
            is_only_shown(plan, self.node, 0)?;
            let grant = Grant { epsilon: left.epsilon.min(right.epsilon), delta: left.delta.min(right.delta), ..left };
            let asked = api::Grant::new(grant.epsilon, grant.delta);
            let (sketch, cost, guarantee) = sized(family, &asked, Statistic::Weight)?;
            [left, right].iter().try_for_each(|grant| guarantee.meets(grant, false))?;
            let estimated = plan.rewritten(&|id, rewrite| {
                (id == self.node).then_some(())?;
                let reads = self.sides.each_ref().map(|&Side { rollup, window, ref on, weight }| {
                    let method = Method::JoinSide { on: on.clone(), weight, sketch: sketch.clone() };
                    rewrite.builder.add(Op::Table(Relation::Read { rollup: rollup.clone(), window, method }), [])
                });
                Some(rewrite.builder.add(Op::Table(Relation::JoinSize(sketch.clone())), reads))
            });
            Ok((estimated, (sketch, cost, guarantee)))
        };
        Some(serve())
    }
}
