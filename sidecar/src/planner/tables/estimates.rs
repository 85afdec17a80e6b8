//! What it takes for a family's estimate to stand in a plan over tables.

use transom_plugin_api::host::Family;
use transom_plugin_api::{self as api, Statistic, Weights};

use super::relation;
use crate::plan::{Merge, NodeId, Plan, Relation, Rollup, Sketch};
use crate::planner::sizing::{check_weights, sketch_for};
use crate::planner::{Grant, Guarantee};

pub type Sizing = (Sketch, api::Cost, Guarantee);

pub fn takes_weights(family: &Family, rollup: &Rollup, measure: usize, grant: &Grant) -> Result<(), String> {
    let offered = match rollup.measures[measure].merge {
        Merge::Count => Weights::Whole,
        _ if grant.non_negative => Weights::NonNegative,
        _ => Weights::Finite,
    };
    check_weights(family, offered)
}

pub fn sized(family: &Family, asked: &api::Grant, statistic: Statistic) -> Result<Sizing, String> {
    let (sketch, sizing) = sketch_for(family, asked)?;
    let guarantee =
        Guarantee::of_statistic(family, sizing.bound, statistic).ok_or("its error is of an unknown kind")?;
    Ok((sketch, sizing.cost, guarantee))
}

/// Fails unless this column of `source` is only passed on, sorted and limited.
pub fn is_only_shown(plan: &Plan, source: NodeId, column: usize) -> Result<(), String> {
    let mut estimated: Vec<Vec<bool>> = Vec::new();
    for (id, node) in plan.nodes() {
        let inputs: Vec<_> = node.inputs.iter().map(|input| &estimated[input.index()][..]).collect();
        let (has_any, reads) = (|columns: &&[bool]| columns.contains(&true), |column: usize| inputs[0][column]);
        let (own, is_used) = match relation(plan, id) {
            Some(Relation::Read { rollup, .. }) => (vec![false; rollup.width()], false),
            Some(Relation::Aggregate { keys, folds }) => (vec![false; keys + folds.len()], has_any(&inputs[0])),
            Some(Relation::Project(formulas)) => {
                let computes = formulas.iter().any(|formula| formula.as_column().is_none() && formula.reads(&reads));
                (
                    formulas.iter().map(|formula| formula.reads(&reads)).collect(),
                    computes || inputs[1..].iter().any(has_any),
                )
            }
            Some(Relation::Filter(formula)) => {
                (inputs[0].into(), formula.reads(&reads) || inputs[1..].iter().any(has_any))
            }
            Some(Relation::Join { kind: crate::plan::JoinKind::Groups, .. }) => (inputs.concat(), false),
            Some(Relation::Join { .. }) => (inputs.concat(), inputs.iter().any(has_any)),
            _ => (
                (0..inputs[0].len()).map(|place| inputs.iter().any(|all| all.get(place) == Some(&true))).collect(),
                false,
            ),
        };
        if is_used {
            return Err("its bound cannot be stated for what is computed from the estimate".into());
        }
        estimated.push(own.into_iter().enumerate().map(|(place, is)| is || id == source && place == column).collect());
    }
    Ok(())
}
