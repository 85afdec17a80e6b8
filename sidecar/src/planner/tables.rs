//! The candidates for a plan over tables: exact panes, certified heaps, and each family that can stand in for a read.

use std::sync::Arc;
use std::time::Duration;

use transom_plugin_api::host::Family;
use transom_plugin_api::{self as api, Statistic, Weights};

use super::{Choice, Cost, EXACT, Grant, Guarantee};
use crate::model::{Digest, Slice};
use crate::plan::{Fold, Folding, Merge, Method, NodeId, Number, Op, Plan, Ranking, Relation, Rollup, Sketch};
use crate::plugins::Registry;

/// How many groups a certifying heap lists, at least and for each rank: at first, and once widened.
const CAPACITIES: [(usize, usize, &str); 2] = [(1024, 32, "heap certified"), (16_384, 256, "wide heap certified")];
const GREATEST_K: usize = 2048;
/// About how many panes make a window.
const PANES: f64 = 40.0;
const NS_PER_MERGED_GROUP: f64 = 400.0;
const NS_PER_LISTED_GROUP: f64 = 5.0;
/// Asking the store for what heaps lack of their candidates.
const NS_PER_SEMI_JOIN: f64 = 5e6;

/// All that a choice depends on beside the plan.
pub struct TableSetting<'a> {
    pub plugins: &'a Registry,
    pub grant_for: &'a dyn Fn(&Rollup) -> Option<Grant>,
    /// Whether a function that is an estimate in the store grants one here.
    pub has_leeway: bool,
    pub pinned: Option<&'a str>,
    /// About how many groups a rollup has.
    pub groups: &'a dyn Fn(&Rollup) -> f64,
    pub windows: &'a [Slice],
}

/// A read that something other than exact panes can serve, and the node that it then stands for.
struct Site<'a> {
    node: NodeId,
    /// From the child of `node` down to the read, unless the summary stands for `node` itself.
    chain: Vec<NodeId>,
    rollup: &'a Arc<Rollup>,
    window: usize,
    need: Need<'a>,
}

enum Need<'a> {
    /// With whether the weights are part of the result only, so that estimates of them will do.
    Heaviest(Ranking, bool),
    Fold(&'a Folding),
}

/// A site's method, with the family's price and guarantee if it has one.
type Served = (Method, Option<(api::Cost, Guarantee)>);

fn relation(plan: &Plan, id: NodeId) -> Option<&Relation> {
    if let Op::Table(relation) = &plan[id].op { Some(relation) } else { None }
}

fn site_at(plan: &Plan, node: NodeId) -> Option<Site<'_>> {
    let below = std::iter::successors(plan[node].inputs.first().copied(), |&id| plan[id].inputs.first().copied());
    let chain: Vec<_> = below.collect();
    let Relation::Read { rollup, window, .. } = relation(plan, *chain.last()?)? else { return None };
    let (keys, window) = (rollup.keys.len(), *window);
    let (need, chain) = match (relation(plan, node)?, relation(plan, chain[0])?) {
        (Relation::Aggregate { folds, .. }, Relation::Read { .. }) => match folds.first()? {
            // One of the heaviest values may be NULL.
            Folding { fold: Fold::Frequent(count), .. } => {
                let ranking = Ranking { weight: 0, k: count + 1, by: (0..keys - 1).collect(), nulls_first: false };
                (Need::Heaviest(ranking, false), chain)
            }
            folding => (Need::Fold(folding), folding.fold.statistic().map(|_| Vec::new())?),
        },
        (Relation::Limit { by, offset, count }, Relation::Sort(order)) => {
            let origin = |column: usize| {
                chain[1..chain.len() - 1].iter().try_fold(column, |column, &id| match relation(plan, id)? {
                    Relation::Project(formulas) => formulas[column].as_column(),
                    _ => None,
                })
            };
            let first = order.iter().find(|key| !by.contains(&key.column)).filter(|key| key.descending)?;
            let weight = origin(first.column)?.checked_sub(keys)?;
            let by = by.iter().map(|&column| origin(column).filter(|&key| key < keys)).collect::<Option<Vec<_>>>()?;
            let is_additive = matches!(rollup.measures[weight].merge, Merge::Count | Merge::Sum) && by.len() < keys;
            let k = offset.checked_add((*count)?).filter(|_| is_additive)?;
            (
                Need::Heaviest(Ranking { weight, k, by, nulls_first: first.nulls_first }, rollup.measures.len() == 1),
                chain,
            )
        }
        _ => return None,
    };
    let fits = !matches!(&need, Need::Heaviest(ranking, _) if !(1..=GREATEST_K).contains(&ranking.k));
    fits.then_some(Site { node, chain, rollup, window, need })
}

impl Site<'_> {
    fn certified(&self, (least, per_rank, _): (usize, usize, &str)) -> Option<Served> {
        let Need::Heaviest(ranking, _) = &self.need else { return None };
        let capacity = least.max((per_rank * ranking.k).next_power_of_two());
        Some((Method::Certified { ranking: ranking.clone(), capacity }, None))
    }

    /// Nothing if the family does not answer what is asked here.
    fn estimated(&self, plan: &Plan, family: &Family, setting: &TableSetting) -> Option<Result<Served, String>> {
        let (declared, is_pinned) = (family.declaration(), setting.pinned == Some(family.name()));
        let (statistic, leeway) = match &self.need {
            Need::Heaviest(_, may_estimate) => (may_estimate.then_some(Statistic::Weight)?, None),
            Need::Fold(folding) => (folding.fold.statistic()?, folding.leeway.filter(|_| setting.has_leeway)),
        };
        // A family that ranks nothing itself is used only by name, with a key set to supply its keys.
        let is_apt = statistic != Statistic::Weight || declared.answers(Statistic::HeavyItems) || is_pinned;
        let is_estimate = declared.error != api::ErrorKind::Exact || is_pinned;
        (declared.answers(statistic) && is_apt && is_estimate).then_some(())?;
        let serve = || {
            let given = (setting.grant_for)(self.rollup);
            let implied =
                leeway.map(|it| Grant { epsilon: it.epsilon.0, delta: it.delta.0, error: None, non_negative: false });
            let grant = given.or(implied).ok_or("no grant allows an estimate")?;
            if leeway.is_none() && !is_only_shown(plan, self) {
                return Err("its bound cannot be stated for what is computed from the estimate".into());
            }
            let mut asked = api::Grant::new(grant.epsilon, grant.delta);
            if let Need::Heaviest(ranking, _) = &self.need {
                let offered = match self.rollup.measures[ranking.weight].merge {
                    Merge::Count => Weights::Whole,
                    _ if grant.non_negative => Weights::NonNegative,
                    _ => Weights::Finite,
                };
                if !declared.weights.takes(offered) {
                    return Err(format!(
                        "it takes {:?} weights, and these are only known to be {offered:?}",
                        declared.weights
                    ));
                }
                asked = asked.with_capacity((4 * ranking.k as u32).next_power_of_two().max(32));
            }
            let sizing = family.size(&asked).map_err(|error| error.to_string())?;
            let guarantee =
                Guarantee::of_statistic(family, sizing.bound, statistic).ok_or("its error is of an unknown kind")?;
            guarantee.meets(&grant, is_pinned)?;
            let sketch =
                Sketch { family: family.name().into(), params: sizing.params, epsilon: Number(sizing.bound.epsilon) };
            let method = match &self.need {
                Need::Heaviest(ranking, _) => Method::Heaviest { ranking: ranking.clone(), sketch },
                Need::Fold(folding) => {
                    let leeway = leeway.filter(|_| given.is_none() && !is_pinned);
                    Method::Sketched { folding: Folding { leeway, ..(*folding).clone() }, sketch }
                }
            };
            Ok((method, Some((sizing.cost, guarantee))))
        };
        Some(serve())
    }
}

/// Whether a site's estimates are only passed on, sorted and limited.
fn is_only_shown(plan: &Plan, site: &Site) -> bool {
    let (source, column) = match site.chain.last() {
        Some(&read) => (read, site.rollup.keys.len()),
        None => (site.node, site.rollup.keys.len() - 1),
    };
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
            return false;
        }
        estimated.push(own.into_iter().enumerate().map(|(place, is)| is || id == source && place == column).collect());
    }
    true
}

pub fn choose_for_tables(plan: &Plan, setting: &TableSetting) -> Choice {
    let sites: Vec<_> = plan.nodes().filter_map(|(id, _)| site_at(plan, id)).collect();
    let mut choice = Choice::new(setting.pinned);
    let consider = |choice: &mut Choice, name: String, served: Vec<Option<Served>>| {
        let (plan, cost) = (rewritten(plan, &sites, &served), price(plan, &sites, &served, setting));
        let guarantee = served.into_iter().filter_map(|served| Some(served?.1?.1)).reduce(Guarantee::and);
        choice.consider(name, plan, guarantee.filter(|it| it.epsilon > 0.0), setting.plugins, |_| cost);
    };
    let certified = |capacity| Vec::from_iter(sites.iter().map(|site| site.certified(capacity)));
    consider(&mut choice, EXACT.into(), vec![None; sites.len()]);
    for capacity in CAPACITIES.into_iter().filter(|&capacity| certified(capacity).iter().any(Option::is_some)) {
        consider(&mut choice, capacity.2.into(), certified(capacity));
    }
    // Whatever a family does not serve, the cheapest other way does, so that a quantile can stand beside a distinct count.
    let mut cheapest = certified(CAPACITIES[0]);
    for (site, best) in sites.iter().zip(&mut cheapest).filter(|(_, best)| best.is_none()) {
        let ways = setting.plugins.families().filter_map(|family| site.estimated(plan, family, setting)?.ok());
        *best = ways.min_by_key(|way| way.1.as_ref().map(|(cost, _)| (cost.merge_ns + cost.estimate_ns) as u64));
    }
    for family in setting.plugins.families() {
        let own: Vec<_> = sites.iter().map(|site| site.estimated(plan, family, setting)).collect();
        if own.iter().flatten().any(Result::is_ok) {
            let served = own.into_iter().zip(&cheapest).map(|(own, other)| own.and_then(Result::ok).or(other.clone()));
            consider(&mut choice, family.name().into(), served.collect());
        } else if let Some(Err(why)) = own.into_iter().flatten().next() {
            choice.rejected.push((family.name().into(), why));
        }
    }
    choice.ordered(setting.plugins)
}

fn rewritten(plan: &Plan, sites: &[Site], served: &[Option<Served>]) -> Plan {
    plan.rewritten(&|id, rewrite| {
        let (site, served) = sites.iter().zip(served).find(|(site, _)| site.node == id)?;
        let read =
            Relation::Read { rollup: site.rollup.clone(), window: site.window, method: served.as_ref()?.0.clone() };
        let mut top = rewrite.builder.add(Op::Table(read), []);
        for &above in site.chain.iter().rev().chain([&id]).skip(1) {
            let others = plan[above].inputs[1..].iter().map(|&input| rewrite.copy(input));
            let inputs: Vec<_> = [top].into_iter().chain(others).collect();
            top = rewrite.builder.add(plan[above].op.clone(), inputs);
        }
        Some(top)
    })
}

fn price(plan: &Plan, sites: &[Site], served: &[Option<Served>], setting: &TableSetting) -> Cost {
    let (mut cost, mut nanoseconds) = (Cost::default(), 0.0);
    for (id, _) in plan.nodes() {
        let Some(Relation::Read { rollup, window, .. }) = relation(plan, id) else { continue };
        let is_above = |site: &Site| site.chain.last().unwrap_or(&plan[site.node].inputs[0]) == &id;
        let way = sites.iter().zip(served).find(|(site, _)| is_above(site)).and_then(|(_, way)| way.as_ref());
        let (groups, group_bytes) = ((setting.groups)(rollup), 4.0 + 8.0 * rollup.measures.len() as f64);
        let (ask, bytes) = match way {
            Some((_, Some((cost, _)))) => (2.0 * cost.merge_ns + cost.estimate_ns, cost.state_bytes(groups)),
            Some(&(Method::Certified { capacity, .. }, _)) => {
                (PANES * capacity as f64 * NS_PER_LISTED_GROUP + NS_PER_SEMI_JOIN, capacity as f64 * group_bytes)
            }
            _ => (groups * NS_PER_MERGED_GROUP, groups * group_bytes),
        };
        nanoseconds += ask;
        let size = setting.windows[*window].width().max(1).ilog2();
        cost.demands.insert(Digest::of((rollup, way.map(|way| &way.0), size)), PANES * bytes);
    }
    Cost { ask: Duration::from_nanos(nanoseconds as u64), ..cost }
}
