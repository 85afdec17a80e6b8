//! Gives the planner what it needs to know of a Prometheus query: grants, pins and the facts of its sources.

use std::cell::OnceCell;

use super::upkeep::Declared;
use crate::executor::Context;
use crate::model::{Digest, Grid, Grouping, Selector};
use crate::plan::{Plan, Semantics};
use crate::planner::{self, Choice, Demands, Facts, Setting, SourceFacts};
use crate::promql::Query;
use crate::proxy::Shared;
use crate::proxy::headers::Granted;
use crate::source::prometheus::{READ_NS_PER_SAMPLE, Sources};

/// What is assumed of a selector when there is no store to ask.
pub const ASSUMED: SourceFacts = SourceFacts {
    id: Digest::NONE,
    selected_series: 10_000.0,
    all_series: 10_000.0,
    interval: 15_000,
    width: 3_600_000,
    read_ns_per_sample: READ_NS_PER_SAMPLE,
};
const ASSUMED_GROUPS: f64 = 10.0;

pub struct Planning<'a> {
    shared: &'a Shared,
    context: &'a Context,
    sources: Option<&'a Sources>,
    /// The plan's own key, so that its own panes are not counted as another's.
    key: Digest,
    others: OnceCell<Demands>,
}

impl<'a> Planning<'a> {
    pub fn new(shared: &'a Shared, context: &'a Context, sources: Option<&'a Sources>, key: Digest) -> Self {
        Self { shared, context, sources, key, others: OnceCell::new() }
    }

    pub fn choose(
        &self,
        query: &Query,
        plan: &Plan,
        declared: &[Declared],
        granted: Granted,
        at: (Grid, &Semantics),
    ) -> Choice {
        let grant_for = |selector: &Selector| match granted {
            Granted::Nothing => None,
            Granted::This(grant) => Some(grant),
            Granted::AsConfigured => self
                .shared
                .accuracy
                .iter()
                .find(|rule| rule.metric.is_some() && selector.metric() == rule.metric.as_deref())
                .map(|rule| rule.grant()),
        };
        let pinned =
            declared.iter().find(|declared| declared.shape == query.shape).and_then(|found| found.family.as_deref());
        let (plugins, (grid, semantics)) = (&self.shared.plugins, at);
        planner::choose(plan, &Setting { plugins, grant_for: &grant_for, pinned, facts: self, grid, semantics })
    }
}

impl Facts for Planning<'_> {
    fn source(&self, selector: &Selector) -> SourceFacts {
        self.sources
            .and_then(|sources| sources.facts(selector))
            .unwrap_or(SourceFacts { id: Digest::of(selector), ..ASSUMED })
    }

    fn groups(&self, selector: &Selector, key: &Grouping, by: &Grouping) -> (f64, f64) {
        let counted = || {
            let keys = self.context.groups(&self.sources?.selection(selector)?.series, key).ok()?;
            Some((keys.count() as f64, self.context.groups(&keys.series, by).ok()?.count() as f64))
        };
        let assumed = |grouping: &Grouping| match grouping {
            Grouping::By(names) => ASSUMED_GROUPS.powi(names.len() as i32).min(ASSUMED.all_series),
            Grouping::Without(_) => ASSUMED.all_series,
        };
        counted().unwrap_or_else(|| (assumed(key), assumed(by)))
    }

    fn memory(&self) -> (f64, &Demands) {
        (self.shared.store.capacity() as f64, self.others.get_or_init(|| self.shared.plans.wanted_by_others(self.key)))
    }
}
