//! Route `panes` for SQL: lowers a statement, chooses a plan, and runs it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::follower::Paces;
use super::{Ask, Keeper, Patience};
use crate::config::Control;
use crate::executor::{self, Context, Rows, TableScan, Tables};
use crate::model::{Digest, Nanos, Reason, Result, Slice};
use crate::plan::{Node, Op, Plan, Relation, Rollup};
use crate::planner::{Choice, Guarantee, Residents, TableSetting, choose_for_tables};
use crate::proxy::Shared;
use crate::proxy::headers::Granted;
use crate::proxy::reading::{Reading, Stretch};
use crate::source::Allowance;
use crate::source::interest::Interest;
use crate::source::sql::{Feeds, Store, Terms};
use crate::sql::{Catalog, Expr, Lowered, TableInfo, lower};

/// The share of the store's time that an ask may spend on fetching.
const FETCHING_SHARE: f64 = 0.8;
/// A plan that the user has asked for may take this long to catch up, however quick the store is.
const FORCED_PATIENCE: Duration = Duration::from_secs(10);
/// What is assumed of a query that has never been forwarded.
const ASSUMED_STORE_TIME: Duration = Duration::from_millis(250);
const ASSUMED_GROUPS: f64 = 1e6;

/// The store as one kind of caller sees it, with the panes that were filled for that caller.
pub struct Scope {
    pub feeds: Arc<Feeds>,
    pub(super) shared: Arc<Shared>,
    keeper: Arc<Keeper>,
    pub(super) idle: Duration,
    pub(super) runtime: Handle,
    pub(super) interest: Interest,
    pub(super) paces: Paces,
    residents: Residents,
}

pub struct Answer {
    pub table: Rows,
    /// At least so many rows came to the last `LIMIT`.
    pub before_limit: Option<usize>,
    pub guarantee: Option<Guarantee>,
}

struct Lookup<'a>(&'a dyn Store, &'a Terms, &'a Control);

impl Catalog for Lookup<'_> {
    fn table(&self, name: &[String]) -> Result<Arc<TableInfo>> {
        // Looking a table up starts watching it.
        if self.2.excludes_name(name) {
            return Err(Reason::Excluded);
        }
        let info = self.0.table(name, self.1)?;
        if self.2.excludes_table(&info.table) { Err(Reason::Excluded) } else { Ok(info) }
    }

    fn instant(&self, table: &TableInfo, column: &str, bound: &Expr) -> Result<Option<Nanos>> {
        self.0.instant(table, column, bound, self.1)
    }
}

impl Ask {
    /// `cancelled` stops the run.
    pub fn terms(&self, patience: Patience, cancelled: CancellationToken) -> Terms {
        let is_patient = self.standing.lock().is_forced || patience == Patience::Resumes;
        let least = if is_patient { FORCED_PATIENCE } else { Duration::ZERO };
        let fetching = self.spared().mul_f64(FETCHING_SHARE).max(least);
        let until = (patience != Patience::Builds).then(|| self.arrived + fetching);
        let allowance = Allowance { until, gives_up: until, cancelled, awaited_by: None };
        Terms { asked: self.arrived, allowance, may_restore: self.may_restore(), takes_stale: false, caller: None }
    }

    fn spared(&self) -> Duration {
        self.standing.lock().store_time.unwrap_or(ASSUMED_STORE_TIME)
    }
}

impl Scope {
    /// Must be called inside the runtime. Feeds that nobody asks for are retired after `idle`, by [`Self::tidy`].
    pub fn new(
        shared: Arc<Shared>,
        store: Arc<dyn Store>,
        (keeper, name): (&Arc<Keeper>, &[u8]),
        idle: Duration,
    ) -> Arc<Self> {
        let feeds = keeper.feeds(&shared, store, name);
        let (runtime, interest) = (Handle::current(), Interest::new());
        Arc::new(Self {
            feeds,
            keeper: keeper.clone(),
            shared,
            idle,
            runtime,
            interest,
            paces: Paces::default(),
            residents: Residents::default(),
        })
    }

    pub fn tidy(&self) {
        self.feeds.retire_idle(self.idle);
    }

    /// Blocks.
    pub fn lower(&self, ask: &Ask, terms: &Terms) -> Result<Lowered> {
        let store = &*self.feeds.store;
        let mut lowered = lower(&ask.statement, store.dialect(), &Lookup(store, terms, &self.shared.control()))?;
        // A window that ended with the earlier ask would have moved on by now. One that reads the clock has.
        let age = ask.age.as_nanos() as Nanos;
        for window in lowered.windows.iter_mut().filter(|window| window.end <= store.now() - age / 2) {
            *window = Slice::new(window.start.saturating_add(age), window.end + age);
        }
        Ok(lowered)
    }

    /// Whether what was last seen of the tables shows that the query has no panes. It spares an ask that would be
    /// forwarded anyway a look at the store.
    pub fn lacks_panes(&self, ask: &Ask, terms: &Terms) -> bool {
        let at_once = Some(Instant::now());
        let allowance = Allowance { until: at_once, gives_up: at_once, ..terms.allowance.clone() };
        let lacks = |node: &Node| matches!(&node.op, Op::Table(Relation::Read { rollup, .. }) if !self.feeds.has_rows_of(rollup));
        let lowered = || self.lower(ask, &Terms { allowance, takes_stale: true, ..terms.clone() });
        terms.allowance.until.is_some()
            && !terms.may_restore
            && lowered().is_ok_and(|lowered| lowered.plan.nodes().any(|(_, node)| lacks(node)))
    }

    pub fn choose(&self, ask: &Ask, lowered: &Lowered) -> Choice {
        let rule = |rollup: &Rollup| self.shared.accuracy.iter().find(|rule| rule.covers(&rollup.table));
        let grant_for = |rollup: &Rollup| match ask.granted {
            Granted::Nothing => None,
            Granted::This(grant) => Some(grant),
            Granted::AsConfigured => rule(rollup).map(|rule| rule.grant()),
        };
        // Heaps and sketches leave most groups out of the dictionary, so only a small count is the whole truth.
        let counted = |rollup: &Rollup| self.feeds.groups(rollup).filter(|count| (1..1000).contains(count));
        let groups = |rollup: &Rollup| match rollup.keys.len() {
            0 => 1.0,
            _ => counted(rollup).map_or(ASSUMED_GROUPS, |count| count as f64),
        };
        let setting = TableSetting {
            plugins: &self.shared.plugins,
            grant_for: &grant_for,
            has_leeway: ask.granted != Granted::Nothing,
            pinned: ask.pinned.as_deref(),
            groups: &groups,
            windows: &lowered.windows,
            residents: &self.residents.current(self.idle),
        };
        choose_for_tables(&lowered.plan, &setting)
    }

    /// Blocks. The store must have accepted the statement, by describing it, before the answer is used.
    pub fn answer(self: &Arc<Self>, ask: &Ask, lowered: &Lowered, terms: &Terms) -> Result<Answer> {
        let made_for = Digest::of((&lowered.plan, format!("{:?}", ask.granted)));
        let known = ask.standing.lock().choice(made_for);
        let choice = known.unwrap_or_else(|| {
            let choice = Arc::new(self.choose(ask, lowered));
            choice.candidates.first().inspect(|best| self.shared.plans.want(ask.key, &best.cost.demands));
            let mut standing = ask.standing.lock();
            standing.set_choice(made_for, choice.clone());
            // After a restart, the stored panes are those of the candidate that answered last.
            if let Some(last) = self.keeper.last_plan(ask).filter(|_| standing.reading.is_none()) {
                standing.unable = choice.candidates.iter().position(|it| Digest::of(&it.plan) == last).unwrap_or(0);
            }
            choice
        });
        let (unable, mut outcome) = (ask.standing.lock().unable, Err(Reason::PluginFault));
        let first = unable.min(choice.candidates.len().saturating_sub(1));
        for (place, candidate) in choice.candidates.iter().enumerate().skip(first) {
            let (context, tables) = self.open(&candidate.plan, &lowered.windows, terms)?;
            let table = executor::run_tables(&Context { deadline: ask.deadline, ..context }, &candidate.plan, &tables);
            outcome = table.map(|(table, before_limit)| Answer {
                table,
                before_limit,
                guarantee: candidate.guarantee.clone(),
            });
            match outcome {
                Err(Reason::NoGuarantee | Reason::OverBudget | Reason::PluginFault) => {
                    ask.standing.lock().unable = place + 1
                }
                Err(_) => break,
                Ok(_) if ask.is_audit => break,
                Ok(_) => {
                    let (text, now) = (&ask.statement.text[..ask.statement.end], self.feeds.store.now());
                    let reading = Reading::new(text, &choice, place, Stretch::of_tables(&tables, now));
                    ask.standing.lock().reading = Some(reading);
                    self.residents.note(candidate, &lowered.windows, |rollup| self.feeds.groups(rollup));
                    self.keeper.learn(ask, Digest::of(&candidate.plan));
                    self.follow(ask.key, &candidate.plan, &lowered.windows, ask.spared());
                    break;
                }
            }
        }
        outcome
    }

    pub fn open(&self, plan: &Plan, windows: &[Slice], terms: &Terms) -> Result<(Context, Tables<'_>)> {
        let mut tables = Tables { rules: self.feeds.store.dialect(), scans: Default::default() };
        for (_, node) in plan.nodes() {
            if let Op::Table(Relation::Read { rollup, window, .. }) = &node.op {
                let scan: Arc<dyn TableScan> = Arc::new(self.feeds.scan(rollup, windows[*window], terms)?);
                tables.scans.insert((rollup.clone(), *window), scan);
            }
        }
        let (store, plugins) = (self.shared.store.clone(), self.shared.plugins.clone());
        let cancelled = terms.allowance.cancelled.clone();
        Ok((Context { store, plugins, cancelled, deadline: None, accumulates: true }, tables))
    }
}
