//! Decides which route answers a query.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::OptionFuture;
use http::StatusCode;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::from_panes::Patience;
use super::params::{Params, When};
use super::{Proxy, encode, off_thread};
use crate::config::Operation;
use crate::model::{Digest, Grid, Reason, Result};
use crate::plan::Semantics;
use crate::promql::{Dialect, Query};
use crate::proxy::Response;
use crate::proxy::audit::Occasion;
use crate::proxy::headers::{Granted, Mode, Route};
use crate::proxy::plans::{COSTLY, Standing};
use crate::source::prometheus::{Caller, Engine, Scope, Session};

/// One query of one caller.
#[derive(Clone)]
pub struct Ask {
    pub params: Params,
    pub caller: Caller,
    pub query: Arc<Query>,
    pub mode: Mode,
    pub granted: Granted,
    pub gzip: bool,
    pub arrived: Instant,
    /// Names the scope, the query's shape and its rough size.
    pub key: Digest,
    pub standing: Arc<Mutex<Standing>>,
}

pub fn dialect(scope: Option<&Scope>) -> Dialect {
    Dialect { dot_matches_newline: !scope.is_some_and(|scope| scope.session.profile.is_before_3()) }
}

impl Ask {
    pub async fn new(
        proxy: &Proxy,
        params: Params,
        caller: Caller,
        (mode, granted): (Mode, Granted),
        gzip: bool,
        arrived: Instant,
    ) -> Result<Arc<Self>> {
        let query = proxy.parse(&params.query, dialect(proxy.scopes.get(&caller).as_deref())).await?;
        let key = Self::key(caller.scope, &query, &params);
        let standing = proxy.shared.plans.standing(key, proxy.prometheus.idle);
        Ok(Arc::new(Self { params, caller, query, mode, granted, gzip, arrived, key, standing }))
    }

    pub fn key(scope: [u8; 32], query: &Query, params: &Params) -> Digest {
        Digest::of((scope, query.shape, params.size()))
    }

    pub fn evaluation(&self, session: &Session) -> (Grid, Semantics) {
        let (grid, end) = match self.params.when {
            When::Range(grid, end) => (grid, end),
            When::At(time) => (Grid::instant(time), time),
            When::Now => {
                let now = session.now();
                (Grid::instant(now), now)
            }
        };
        (grid, session.profile.semantics(self.params.lookback, (grid.start, end)))
    }

    pub fn is_range(&self) -> bool {
        matches!(self.params.when, When::Range(..))
    }

    /// The store does not know operator plugins, so a query that calls one cannot be forwarded.
    pub fn is_local(&self) -> bool {
        self.query.without_plugins.is_some()
    }
}

/// Whether stored steps may serve where panes cannot.
pub fn leaves_steps(reason: Reason) -> bool {
    matches!(reason, Reason::Unsupported | Reason::OtherSemantics | Reason::NoRemoteRead | Reason::NativeHistogram)
}

impl Proxy {
    /// A reply, or the reason to forward.
    pub(super) async fn answer_client(self: &Arc<Self>, ask: &Arc<Ask>) -> Result<(Route, Response)> {
        if self.shared.control().mode == Operation::Shadow {
            return self.admit(ask).and(Err(Reason::Shadow));
        }
        let (route, response) = self.answer(ask).await?;
        if matches!(route, Route::Panes(None) | Route::Steps) {
            self.consider_audit(ask, Occasion::Answered);
        }
        Ok((route, response))
    }

    /// Fails for a query that is not even to be tried. Returns whether it waits for its panes.
    pub(super) fn admit(&self, ask: &Ask) -> Result<bool> {
        let control = self.shared.control();
        if ask.query.metrics.iter().any(|metric| control.excludes_metric(metric.as_deref())) {
            return Err(Reason::Excluded);
        }
        self.known.greet(ask);
        let (waits, mut standing) = (ask.mode == Mode::Wait || ask.is_local(), ask.standing.lock());
        standing.is_forced |= waits || self.declared.iter().any(|declared| declared.shape == ask.query.shape);
        standing.ban().map_or(Ok(waits), Err)
    }

    pub(super) async fn answer(self: &Arc<Self>, ask: &Arc<Ask>) -> Result<(Route, Response)> {
        let waits = self.admit(ask)?;
        let _turn = if waits { Some(self.pace.awaited().await?) } else { None };
        let (held_back, is_forced) = {
            let standing = ask.standing.lock();
            (standing.held_back().filter(|_| !waits), standing.is_forced)
        };
        let patience = match (waits, is_forced) {
            (true, _) => Patience::Builds,
            (_, true) => Patience::Extends,
            _ => Patience::BeatsTheStore,
        };
        let outcome = match held_back {
            Some(reason) => Err(reason),
            None => self.try_panes(ask, patience).await,
        };
        match outcome {
            Err(Reason::Refused) => Err(Reason::Refused),
            Err(reason) if ask.is_local() => Ok((Route::Refused, self.local_failure(ask, reason))),
            Err(reason) if leaves_steps(reason) && ask.is_range() => self.try_steps(ask, reason, waits).await,
            Ok(answered) => {
                ask.standing.lock().answered();
                Ok(answered)
            }
            failed => failed,
        }
    }

    pub(super) async fn scope(&self, caller: &Caller, may_open: bool) -> Result<Arc<Scope>> {
        let scope = match self.scopes.get(caller) {
            Some(scope) => scope,
            None if may_open => self.scopes.open(caller).await?,
            None => return Err(Reason::Cold),
        };
        scope.session.check_single().map(|()| scope)
    }

    pub(super) async fn try_panes(self: &Arc<Self>, ask: &Arc<Ask>, patience: Patience) -> Result<(Route, Response)> {
        ask.query.plan.as_ref().map_err(|reason| *reason)?;
        if !ask.params.foreign.is_empty() {
            // Whatever acts on them for a query may not for a remote read.
            return Err(Reason::Unsupported);
        }
        let is_stored = self.known.is_waiting(ask);
        let scope = self.scope(&ask.caller, patience == Patience::Builds || is_stored).await;
        let scope = scope.inspect_err(|&reason| self.known.tried(ask, Err(reason)))?;
        let (session, query) = (&scope.session, self.parse(&ask.params.query, dialect(Some(&scope))).await?);
        if session.profile.engine != Engine::Known {
            return Err(Reason::OtherSemantics);
        }
        let (grid, semantics) = ask.evaluation(session);
        let reads = query.plan.as_ref().map_err(|reason| *reason)?.reads(grid, &semantics);
        if patience != Patience::Builds
            && (reads.is_empty() && patience != Patience::Extends || !is_stored && !scope.has_feeds(&reads))
        {
            return Err(Reason::Cold);
        }
        // A client that leaves drops this future, and with it stops the run.
        let cancelled = CancellationToken::new();
        let _stop = cancelled.clone().drop_guard();
        let ask = Arc::new(Ask { query: query.clone(), ..(**ask).clone() });
        let run = async {
            session.review(ask.arrived).await?;
            // Builds have limits of their own.
            let member = (patience != Patience::Builds).then(|| self.crowd.join());
            let store_time = ask.standing.lock().store_time.unwrap_or(COSTLY);
            let turn = member.as_ref().map(|member| member.turn(store_time, patience == Patience::Extends));
            let turn = OptionFuture::from(turn).await.transpose()?;
            let (proxy, ask, scope) = (self.clone(), ask.clone(), scope.clone());
            let work = move || {
                let _turn = turn;
                proxy.run_on_panes(&ask, &scope, patience, cancelled)
            };
            Ok(off_thread(work).await)
        };
        // Nothing is sent before the store has accepted both the caller and the text.
        let parses = session.confirm_parses(query.without_plugins.as_ref().unwrap_or(&query.text));
        let (access, parses, run) = tokio::join!(self.confirm_access(&scope, &ask), parses, run);
        let (headers, (), run) = (access?, parses?, run?);
        let (body, guarantee) = run.inspect_err(|&reason| ask.standing.lock().failed(reason))?;
        Ok((Route::Panes(guarantee), body.into_response(&headers)))
    }

    pub(super) async fn confirm_access(&self, scope: &Scope, ask: &Ask) -> Result<Arc<http::HeaderMap>> {
        let access = scope.session.confirm_access(ask.arrived).await;
        if matches!(access, Err(Reason::Refused)) {
            self.scopes.close(&ask.caller);
        }
        access
    }

    fn local_failure(&self, ask: &Ask, reason: Reason) -> Response {
        let faulty = ask.query.operators().find_map(|name| Some((name, self.shared.plugins.operator(name)?.fault()?)));
        let cause = faulty.map_or(reason.in_words().into(), |(name, fault)| format!("{name} is set aside: {fault}"));
        let (status, kind) = match reason {
            Reason::Unparsed => (StatusCode::BAD_REQUEST, "bad_data"),
            Reason::StoreError => (StatusCode::BAD_GATEWAY, "unavailable"),
            _ => (StatusCode::UNPROCESSABLE_ENTITY, "execution"),
        };
        let text = format!(
            "only Transom can evaluate a query that calls an operator plugin, and it cannot ({}): {cause}",
            reason.name()
        );
        encode::error(status, kind, &text)
    }
}
