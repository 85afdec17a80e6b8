//! The candidates for a plan over tables: exact panes, certified heaps, and each family that can stand in for a read.

mod estimates;
mod joins;
mod price;
mod residents;

use std::sync::Arc;

use transom_plugin_api::host::Family;
use transom_plugin_api::{self as api, Statistic};

use self::estimates::{is_only_shown, sized, takes_weights};
use self::joins::JoinSite;
use self::price::{Costs, price};
use self::residents::Resident;
pub use self::residents::Residents;
use super::sizing::capacity_for;
use super::{Choice, EXACT, Grant, Guarantee};
use crate::model::Slice;
use crate::plan::{Fold, Folding, Leeway, Merge, Method, NodeId, Op, Plan, Ranking, Relation, Rollup};
use crate::plugins::Registry;

/// How many groups a certifying heap lists, at least and for each rank: at first, and once widened.
const CAPACITIES: [(usize, usize, &str); 2] = [(1024, 32, "heap certified"), (16_384, 256, "wide heap certified")];
const GREATEST_K: usize = 2048;
const RESIDENT: &str = "resident";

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
    pub residents: &'a [Resident],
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

/// A site's method, with its guarantee if it estimates.
type Served = (Method, Option<Guarantee>);
type Priced = (Served, api::Cost);
type Rewritten = (Plan, Option<Guarantee>);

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

    /// The node and the column that an estimate would be.
    fn estimate(&self) -> (NodeId, usize) {
        let keys = self.rollup.keys.len();
        self.chain.last().map_or_else(|| (self.node, keys - 1), |&read| (read, keys))
    }

    fn leeway(&self, setting: &TableSetting) -> Option<Leeway> {
        let Need::Fold(folding) = self.need else { return None };
        folding.leeway.filter(|_| setting.has_leeway)
    }

    fn grant(&self, setting: &TableSetting) -> Option<Grant> {
        let implied = |it: Leeway| Grant { epsilon: it.epsilon.0, delta: it.delta.0, error: None, non_negative: false };
        (setting.grant_for)(self.rollup).or(self.leeway(setting).map(implied))
    }

    /// Without a grant of the user's own, an estimate must turn out no worse than the store's.
    fn folding(&self, folding: &Folding, setting: &TableSetting) -> Folding {
        let leeway = self.leeway(setting).filter(|_| (setting.grant_for)(self.rollup).is_none());
        Folding { leeway, ..folding.clone() }
    }

    /// With what a state costs. Nothing if the family does not answer what is asked here.
    fn estimated(&self, plan: &Plan, family: &Family, setting: &TableSetting) -> Option<Result<Priced, String>> {
        let (declared, is_pinned) = (family.declaration(), setting.pinned == Some(family.name()));
        let statistic = match &self.need {
            Need::Heaviest(_, may_estimate) => may_estimate.then_some(Statistic::Weight)?,
            Need::Fold(folding) => folding.fold.statistic()?,
        };
        // A family that ranks nothing itself is built only by name, with a key set to supply its keys.
        let is_apt = statistic != Statistic::Weight || declared.answers(Statistic::HeavyItems) || is_pinned;
        let is_estimate = declared.error != api::ErrorKind::Exact || is_pinned;
        (declared.answers(statistic) && is_apt && is_estimate).then_some(())?;
        let serve = || {
            let (grant, (source, column)) =
                (self.grant(setting).ok_or("no grant allows an estimate")?, self.estimate());
            if self.leeway(setting).is_none() {
                is_only_shown(plan, source, column)?;
            }
            let mut asked = api::Grant::new(grant.epsilon, grant.delta);
            if let Need::Heaviest(ranking, _) = &self.need {
                takes_weights(family, self.rollup, ranking.weight, &grant)?;
                asked = asked.with_capacity(capacity_for(ranking.k as u32));
            }
            let (sketch, cost, guarantee) = sized(family, &asked, statistic)?;
            guarantee.meets(&grant, is_pinned)?;
            let method = match self.need {
                Need::Heaviest(ref ranking, _) => Method::Heaviest { ranking: ranking.clone(), sketch },
                Need::Fold(it) if is_pinned => {
                    Method::Sketched { folding: Folding { leeway: None, ..it.clone() }, sketch }
                }
                Need::Fold(folding) => Method::Sketched { folding: self.folding(folding, setting), sketch },
            };
            Ok(((method, Some(guarantee)), cost))
        };
        Some(serve())
    }
}

pub fn choose_for_tables(plan: &Plan, setting: &TableSetting) -> Choice {
    let sites: Vec<_> = plan.nodes().filter_map(|(id, _)| site_at(plan, id)).collect();
    let (mut choice, mut costs) = (Choice::new(setting.pinned), Costs::new());
    let mut estimated = |site: &Site, family| {
        let way = site.estimated(plan, family, setting)?;
        Some(
            way.inspect(|((method, _), cost)| costs.extend(method.sketch().map(|(sketch, _)| (sketch.clone(), *cost)))),
        )
    };
    let certified = |capacity| Vec::from_iter(sites.iter().map(|site| site.certified(capacity)));
    let mut found = vec![(EXACT.to_owned(), (plan.clone(), None))];
    for capacity in CAPACITIES.into_iter().filter(|&capacity| certified(capacity).iter().any(Option::is_some)) {
        found.push((capacity.2.into(), rewritten(plan, &sites, &certified(capacity))));
    }
    // Whatever a family does not serve, the cheapest other way does, so that a quantile can stand beside a distinct count.
    let mut cheapest = certified(CAPACITIES[0]);
    for (site, best) in sites.iter().zip(&mut cheapest).filter(|(_, best)| best.is_none()) {
        let ways = setting.plugins.families().filter_map(|family| estimated(site, family)?.ok());
        *best = ways.min_by_key(|(_, cost)| (cost.merge_ns + cost.estimate_ns) as u64).map(|way| way.0);
    }
    for family in setting.plugins.families() {
        let own: Vec<_> = sites.iter().map(|site| estimated(site, family)).collect();
        if own.iter().flatten().any(Result::is_ok) {
            let served = own
                .into_iter()
                .zip(&cheapest)
                .map(|(own, other)| own.and_then(|own| Some(own.ok()?.0)).or(other.clone()));
            found.push((family.name().into(), rewritten(plan, &sites, &Vec::from_iter(served))));
        } else if let Some(Err(why)) = own.into_iter().flatten().next() {
            choice.rejected.push((family.name().into(), why));
        }
    }
    let join = plan.nodes().find_map(|(id, _)| JoinSite::at(plan, id));
    for family in setting.plugins.families() {
        match join.as_ref().and_then(|join| join.estimated(plan, family, setting)) {
            Some(Ok((plan, (sketch, cost, guarantee)))) => {
                costs.push((sketch, cost));
                found.push((family.name().into(), (plan, Some(guarantee))));
            }
            Some(Err(why)) => choice.rejected.push((family.name().into(), why)),
            None => {}
        }
    }
    let matched = setting.pinned.is_none().then(|| matched(plan, &sites, &cheapest, setting)).flatten();
    for (name, (plan, guarantee)) in found.into_iter().chain(matched.map(|matched| (RESIDENT.into(), matched))) {
        let guarantee = guarantee.filter(|it| it.epsilon > 0.0);
        choice.consider(name, plan, guarantee, setting.plugins, |plan| price(plan, &costs, setting));
    }
    let mut choice = choice.ordered(setting.plugins);
    // Panes that exist cost the store nothing more, which outweighs the time of an ask.
    choice.candidates.sort_by_key(|candidate| candidate.name != RESIDENT);
    choice
}

/// The plan that uses resident summaries wherever one is capable, if one is anywhere. `others` serve the other sites.
fn matched(plan: &Plan, sites: &[Site], others: &[Option<Served>], setting: &TableSetting) -> Option<Rewritten> {
    let ways: Vec<_> = sites.iter().map(|site| residents::serve(plan, site, setting)).collect();
    let is_served = ways.iter().any(Option::is_some);
    let served = ways.into_iter().zip(others).map(|(way, other)| way.unwrap_or_else(|| other.clone()));
    let (plan, guarantee) = rewritten(plan, sites, &Vec::from_iter(served));
    Some((residents::regrouped(&plan, setting).or(is_served.then_some(plan))?, guarantee))
}

fn rewritten(plan: &Plan, sites: &[Site], served: &[Option<Served>]) -> Rewritten {
    let guarantee = served.iter().flatten().filter_map(|served| served.1.clone()).reduce(Guarantee::and);
    let plan = plan.rewritten(&|id, rewrite| {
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
    });
    (plan, guarantee)
}
