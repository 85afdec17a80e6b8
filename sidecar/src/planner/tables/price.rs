//! What an ask of a plan over tables takes, and which panes it wants resident.

use std::time::Duration;

use transom_plugin_api as api;

use super::{TableSetting, relation};
use crate::model::Digest;
use crate::plan::{Method, Plan, Relation, Sketch};
use crate::planner::Cost;

/// About how many panes make a window.
const PANES: f64 = 40.0;
const NS_PER_MERGED_GROUP: f64 = 400.0;
const NS_PER_LISTED_GROUP: f64 = 5.0;
/// Asking the store for what heaps lack of their candidates.
const NS_PER_SEMI_JOIN: f64 = 5e6;

/// Of the sketches that a choice has sized. One that is resident already is not among them, and costs nothing more.
pub type Costs = Vec<(Sketch, api::Cost)>;

pub fn price(plan: &Plan, costs: &Costs, setting: &TableSetting) -> Cost {
    let (mut cost, mut nanoseconds) = (Cost::default(), 0.0);
    for (id, _) in plan.nodes() {
        let Some(Relation::Read { rollup, window, method }) = relation(plan, id) else { continue };
        let (groups, group_bytes) = ((setting.groups)(rollup), 4.0 + 8.0 * rollup.measures.len() as f64);
        let (ask, bytes) = match (method, method.sketch()) {
            (_, Some((sketch, _))) => {
                let Some((_, cost)) = costs.iter().find(|sized| sized.0 == *sketch) else { continue };
                (2.0 * cost.merge_ns + cost.estimate_ns, cost.state_bytes(groups))
            }
            (&Method::Certified { capacity, .. }, _) => {
                (PANES * capacity as f64 * NS_PER_LISTED_GROUP + NS_PER_SEMI_JOIN, capacity as f64 * group_bytes)
            }
            _ => (groups * NS_PER_MERGED_GROUP, groups * group_bytes),
        };
        nanoseconds += ask;
        let size = setting.windows[*window].width().max(1).ilog2();
        cost.demands.insert(Digest::of((rollup, method, size)), PANES * bytes);
    }
    Cost { ask: Duration::from_nanos(nanoseconds as u64), ..cost }
}
