//! Route `panes`: makes the sources of a query fresh, plans it, and tries each candidate in turn.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::Proxy;
use super::attempt::Attempt;
use super::encode::Body;
use super::planning::Planning;
use super::routing::Ask;
use crate::executor::Context;
use crate::model::{Digest, Grid, Reason, Result};
use crate::plan::{Plan, Read, Semantics};
use crate::planner::{Guarantee, store_time};
use crate::proxy::headers::Mode;
use crate::proxy::reading::{Reading, Stretch};
use crate::source::prometheus::{Allowance, Grace, Scope, Session, Sources};

/// The share of the store's time that an ask may spend on loading, when that time is measured and when estimated.
const LOADING_SHARE: (f64, f64) = (0.8, 0.5);
/// A read that takes this much longer than twice what was allowed for it is given up.
const SLOW_READ: Duration = Duration::from_millis(100);

/// How much an ask may load.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// Whatever it needs.
    Builds,
    /// Whatever it needs of the feeds that exist.
    Extends,
    /// Only what is quicker than forwarding.
    BeatsTheStore,
}

/// An ask, as its scope evaluates it.
struct Request<'a> {
    plan: &'a Plan,
    grid: Grid,
    semantics: Semantics,
    reads: Vec<Read<'a>>,
    patience: Patience,
}

impl Proxy {
    /// Blocks.
    pub(super) fn run_on_panes(
        &self,
        ask: &Ask,
        scope: &Scope,
        patience: Patience,
        cancelled: CancellationToken,
    ) -> Result<(Body, Option<Guarantee>)> {
        let plan = ask.query.plan.as_ref().map_err(|reason| *reason)?;
        let (grid, semantics) = ask.evaluation(&scope.session);
        let reads = plan.reads(grid, &semantics);
        self.known.restore(ask, scope, &reads, patience, &cancelled)?;
        let sources = scope.sources(&reads, patience == Patience::Builds)?;
        let request = Request { plan, grid, semantics, reads, patience };
        let outcome = self.run_on_sources(ask, &scope.session, &sources, request, cancelled);
        sources.keep();
        outcome
    }

    fn run_on_sources(
        &self,
        ask: &Ask,
        session: &Session,
        sources: &Sources,
        Request { plan, grid, semantics, reads, patience }: Request,
        cancelled: CancellationToken,
    ) -> Result<(Body, Option<Guarantee>)> {
        let shared = &self.shared;
        let timeout =
            Duration::from_millis(session.profile.timeout as u64).min(ask.params.timeout.unwrap_or(Duration::MAX));
        let (store, plugins, deadline) =
            (shared.store.clone(), shared.plugins.clone(), ask.arrived.checked_add(timeout));
        let context = Context { store, plugins, cancelled: cancelled.clone(), deadline, accumulates: true };
        let planning = Planning::new(shared, &context, Some(sources), ask.key);
        let measured = ask.standing.lock().store_time;
        let spared = measured.unwrap_or_else(|| store_time(plan, grid, &semantics, &planning));
        let loading = spared.mul_f64(if measured.is_some() { LOADING_SHARE.0 } else { LOADING_SHARE.1 });
        let allowance = {
            let until = (patience == Patience::BeatsTheStore).then(|| ask.arrived + loading);
            let gives_up = until.map(|until| until + loading + SLOW_READ).into_iter().chain(deadline).min();
            Allowance { until, gives_up, cancelled, awaited_by: None }
        };
        let before_timeout = deadline.zip(allowance.gives_up).map_or(Duration::MAX, |(end, gives_up)| end - gives_up);
        let grace = Grace { each: loading, most: self.crowd.delay(loading).min(before_timeout) };
        let opened = sources.open(ask.arrived, &allowance, grace)?;

        let made_for = Digest::of((&ask.query.text, format!("{:?}", ask.granted), session.id, grid.len.ilog2()));
        let known = ask.standing.lock().choice(made_for);
        let choice = known.unwrap_or_else(|| {
            let choice = Arc::new(planning.choose(&ask.query, plan, &self.declared, ask.granted, (grid, &semantics)));
            choice.candidates.first().inspect(|best| shared.plans.want(ask.key, &best.cost.demands));
            ask.standing.lock().set_choice(made_for, choice.clone());
            choice
        });
        let (scans, unable) = (Sources::as_scans(&opened), ask.standing.lock().unable);
        let mut outcome = Err(Reason::PluginFault);
        for (place, candidate) in
            choice.candidates.iter().enumerate().skip(unable.min(choice.candidates.len().saturating_sub(1)))
        {
            let (metrics, context, plan, semantics) = (&*shared.metrics, &context, &candidate.plan, &semantics);
            let attempt = Attempt { metrics, ask, session, context, plan, semantics, opened: &opened, scans: &scans };
            outcome = attempt.reply(grid, candidate.guarantee.as_ref()).map(|body| (body, candidate.guarantee.clone()));
            match outcome {
                Err(Reason::NoGuarantee | Reason::OverBudget) => ask.standing.lock().unable = place + 1,
                Err(_) => break,
                Ok(_) => {
                    let reading = Reading::new(&ask.query.text, &choice, place, Stretch::of_series(&reads, &scans));
                    ask.standing.lock().reading = Some(reading);
                    break;
                }
            }
        }
        if outcome.is_ok() {
            // Building panes in the background spares the store nothing.
            let is_asked = patience != Patience::Builds || ask.mode == Mode::Wait || ask.is_local();
            let net = if patience == Patience::Builds { spared } else { spared.saturating_sub(ask.arrived.elapsed()) };
            self.known
                .note(ask, sources, spared, || self.declared.iter().any(|declared| declared.shape == ask.query.shape));
            sources.note_ask(grid.step, if is_asked { net } else { Duration::ZERO });
        }
        context.check().and(outcome)
    }
}
