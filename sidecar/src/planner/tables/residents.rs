//! The summaries that a scope's queries keep resident, and which other reads each is capable of.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::estimates::is_only_shown;
use super::{Need, Served, Site, TableSetting, relation};
use crate::model::Slice;
use crate::plan::{Method, Op, Plan, Ranking, Relation, Rollup};
use crate::planner::{Candidate, Guarantee};

const MOST_RESIDENTS: usize = 256;
/// Merging more exact groups than this for each ask is slower than a summary of the query's own.
const MOST_GROUPS: usize = 20_000;
/// A summary serves a window that sticks out of its own by up to one part in so many.
const OVERHANG: i64 = 16;
/// A heap lists at least so many groups for each that is asked of it.
const LISTED_PER_RANK: usize = 8;

#[derive(Clone)]
pub struct Resident {
    rollup: Arc<Rollup>,
    method: Method,
    guarantee: Option<Guarantee>,
    window: Slice,
    groups: usize,
    used: Instant,
}

#[derive(Default)]
pub struct Residents(Mutex<Vec<Resident>>);

impl Residents {
    /// Notes the reads of a plan that has answered. `groups` counts those that a rollup's panes have met.
    pub fn note(&self, candidate: &Candidate, windows: &[Slice], groups: impl Fn(&Rollup) -> Option<usize>) {
        for (id, _) in candidate.plan.nodes() {
            let Some(Relation::Read { rollup, window, method }) = relation(&candidate.plan, id) else { continue };
            let (groups, guarantee) =
                (groups(rollup).unwrap_or(usize::MAX), method.sketch().and(candidate.guarantee.clone()));
            let (rollup, method, window, mut all) = (rollup.clone(), method.clone(), windows[*window], self.0.lock());
            let size = |window: Slice| window.width().max(1).ilog2();
            all.retain(|old| (&old.rollup, &old.method, size(old.window)) != (&rollup, &method, size(window)));
            all.insert(0, Resident { rollup, method, guarantee, window, groups, used: Instant::now() });
            all.truncate(MOST_RESIDENTS);
        }
    }

    /// Those that were used within `idle`.
    pub fn current(&self, idle: Duration) -> Vec<Resident> {
        self.0.lock().iter().filter(|resident| resident.used.elapsed() < idle).cloned().collect()
    }
}

impl Resident {
    fn spans(&self, window: Slice) -> bool {
        let overhang = (window.end.min(self.window.end).saturating_sub(window.start) / OVERHANG).max(0);
        self.window.start.saturating_sub(overhang) <= window.start
            && window.end.saturating_sub(overhang) <= self.window.end
    }

    /// Whether its heap ranks the site's groups by the same measure. A sum never matches a count.
    fn ranks_alike(&self, own: &Ranking, site: &Site, wanted: &Ranking) -> bool {
        self.rollup.measures[own.weight] == site.rollup.measures[wanted.weight]
            && (&own.by, own.nulls_first) == (&wanted.by, wanted.nulls_first)
    }

    fn serve(&self, plan: &Plan, site: &Site, setting: &TableSetting) -> Option<Served> {
        (self.rollup.serves(site.rollup).is_some() && self.spans(setting.windows[site.window])).then_some(())?;
        let method = match (&self.method, &site.need) {
            (&Method::Certified { ref ranking, capacity }, Need::Heaviest(wanted, _)) => {
                let fits = self.ranks_alike(ranking, site, wanted) && wanted.k * LISTED_PER_RANK <= capacity;
                return fits.then(|| (Method::Certified { ranking: wanted.clone(), capacity }, None));
            }
            (Method::Heaviest { ranking, sketch }, Need::Heaviest(wanted, true)) => {
                // A family without a heap ranks the whole key set.
                let has_heap = setting
                    .plugins
                    .family(&sketch.family)?
                    .declaration()
                    .answers(transom_plugin_api::Statistic::HeavyItems);
                let fits = self.ranks_alike(ranking, site, wanted)
                    && (!has_heap || wanted.k <= ranking.k.max(LISTED_PER_RANK));
                fits.then(|| Method::Heaviest { ranking: wanted.clone(), sketch: sketch.clone() })?
            }
            (Method::Sketched { folding, sketch }, Need::Fold(wanted)) => {
                (folding.fold.statistic() == wanted.fold.statistic()).then_some(())?;
                Method::Sketched { folding: site.folding(wanted, setting), sketch: sketch.clone() }
            }
            _ => return None,
        };
        let (grant, (source, column)) = (site.grant(setting)?, site.estimate());
        let is_granted = self.guarantee.as_ref().is_none_or(|guarantee| guarantee.meets(&grant, false).is_ok());
        let has_bound = site.leeway(setting).is_some() || is_only_shown(plan, source, column).is_ok();
        (is_granted && has_bound).then(|| (method, self.guarantee.clone()))
    }

    /// The read that gets a rollup's groups from these exact panes, which may have more keys.
    fn exactly(&self, rollup: &Rollup, window: usize, setting: &TableSetting) -> Option<Relation> {
        (self.method == Method::Exact && self.groups <= MOST_GROUPS && self.spans(setting.windows[window]))
            .then_some(())?;
        let place = |key| self.rollup.keys.iter().position(|own| own == key);
        let keys = rollup.keys.iter().map(place).collect::<Option<Vec<_>>>()?;
        let finer = Rollup { keys: self.rollup.keys.clone(), reads: self.rollup.reads.clone(), ..rollup.clone() };
        let is_same = finer.keys == rollup.keys;
        (self.rollup.serves(&finer).is_some() && (is_same || !rollup.counts_values)).then_some(())?;
        let (rollup, method) = if is_same { (rollup.clone(), Method::Exact) } else { (finer, Method::Regrouped(keys)) };
        Some(Relation::Read { rollup: rollup.into(), window, method })
    }
}

fn exact_read(rollup: &Rollup, window: usize, setting: &TableSetting) -> Option<Relation> {
    let capable = setting.residents.iter().filter_map(|it| Some((it.groups, it.exactly(rollup, window, setting)?)));
    capable.min_by_key(|(groups, _)| *groups).map(|(_, read)| read)
}

/// How resident summaries serve a site, if they can. `Some(None)` leaves it to exact panes.
pub(super) fn serve(plan: &Plan, site: &Site, setting: &TableSetting) -> Option<Option<Served>> {
    let ways = setting.residents.iter().filter_map(|resident| resident.serve(plan, site, setting));
    let best = ways.min_by_key(|(_, guarantee)| guarantee.is_some());
    exact_read(site.rollup, site.window, setting).map(|_| None).or(best.map(Some))
}

/// The plan with each exact read taken from resident panes where it can be, if any can.
pub(super) fn regrouped(plan: &Plan, setting: &TableSetting) -> Option<Plan> {
    let read = |id| match relation(plan, id)? {
        Relation::Read { rollup, window, method: Method::Exact } => exact_read(rollup, *window, setting),
        _ => None,
    };
    let is_served = plan.nodes().any(|(id, _)| read(id).is_some());
    is_served.then(|| plan.rewritten(&|id, rewrite| Some(rewrite.builder.add(Op::Table(read(id)?), []))))
}
