//! The ClickHouse proxy: answers a query from panes where it can, and forwards all else.

mod binary;
mod compression;
mod describe;
mod formats;
mod from_panes;
mod recent;
mod request;
mod text;
mod upkeep;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::request::Parts;
use http::{Method, StatusCode};
use hyper::body::Incoming;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use self::from_panes::{Call, Opened};
use self::request::Request;
use super::audit::{self, Occasion};
use super::exchange::{Exchange, Routed};
use super::headers::Route;
use super::journal::{Passage, is_select};
use super::pace::Pace;
use super::sql::{Audited, Declared, Keeper, Patience};
use super::{Response, Shared, off_thread, response};
use crate::config;
use crate::model::{Reason, Result};
use crate::source::clickhouse::Server;
use crate::source::upstream::Identity;
use crate::sql::LONGEST_QUERY;
use crate::sql::clickhouse::{ClickHouse, rename_calls};
use crate::trial::Store;

const MOST_SCOPES: u64 = 1024;
const BUILDS_AT_ONCE: usize = 2;
/// Shorter requests parse in less time than it takes to change threads.
const PARSED_IN_PLACE: usize = 4096;
/// A warming may take as long as so many asks. Where time is in no key of the table, each pane costs a whole scan.
const WARMING_ASKS: u32 = 20;
const TEXT: &str = "text/plain; charset=UTF-8";

pub struct Proxy {
    shared: Arc<Shared>,
    pace: Arc<Pace>,
    server: Arc<Server>,
    scopes: Cache<[u8; 32], Arc<Opened>, foldhash::fast::RandomState>,
    declared: Vec<Declared>,
    keeper: Arc<Keeper>,
    recent: parking_lot::Mutex<recent::Recent>,
}

impl Proxy {
    /// Must be called inside the runtime. Nothing reaches the store until a request does, or `keep_up` runs.
    pub fn new(
        shared: Arc<Shared>,
        config: &config::ClickHouse,
        queries: &[config::DeclaredQuery],
    ) -> anyhow::Result<Arc<Self>> {
        let server = Arc::new(Server {
            upstream: config.client(shared.archive.scope_key())?,
            store: shared.store.clone(),
            max_staleness: shared.max_staleness,
            idle: config.idle,
            runtime: tokio::runtime::Handle::current(),
            operators: shared.plugins.operators().map(|operator| operator.name().into()).collect(),
        });
        let scopes = Cache::builder().max_capacity(MOST_SCOPES).eviction_policy(EvictionPolicy::lru());
        let scopes = scopes.time_to_idle(config.idle).build_with_hasher(Default::default());
        let declared = Declared::all(queries, &ClickHouse::default(), &shared)?;
        let keeper = Keeper::new(&shared, "clickhouse", &declared, config.idle);
        let (pace, recent) = (Pace::new(&shared, BUILDS_AT_ONCE), Default::default());
        Ok(Arc::new(Self { pace, recent, shared, keeper, server, scopes, declared }))
    }

    pub async fn handle(self: Arc<Self>, request: http::Request<Incoming>, peer: IpAddr) -> Response {
        let mut passage = self.shared.journal.begin(Store::ClickHouse);
        let routed = self.route(request, peer, &mut passage).await;
        passage.reply(routed)
    }

    async fn route(self: &Arc<Self>, request: http::Request<Incoming>, peer: IpAddr, passage: &mut Passage) -> Routed {
        let (head, body) = request.into_parts();
        let parameters = request::parameters(&head);
        // A certificate can itself be a user's password here, so beyond loopback none of Transom's identity is lent.
        let identity = match (peer.to_canonical().is_loopback(), request::has_credentials(&head.headers, &parameters)) {
            (true, false) => Identity::CertificateAndCredentials,
            (true, true) => Identity::Certificate,
            (false, _) => Identity::Nothing,
        };
        let is_root = matches!(self.server.upstream.unprefixed(head.uri.path()), "" | "/");
        let may_be_a_query = is_root
            && matches!(head.method, Method::GET | Method::POST)
            && request::may_be_a_query(&head.headers, &parameters);
        let exchange = Exchange { shared: &self.shared, upstream: &self.server.upstream, head, identity, failure };
        if !may_be_a_query {
            return exchange.stream(body, Reason::NotAQuery).await;
        }
        let (exchange, wishes, body) = match exchange.open(body, LONGEST_QUERY).await {
            Ok(opened) => opened,
            Err(routed) => return routed,
        };
        let head = &exchange.head;
        let (headers, text) = (head.headers.clone(), body.clone());
        let read = move || Request::read(&headers, &parameters, &text);
        let request = match body.len() + head.uri.query().map_or(0, str::len) < PARSED_IN_PLACE {
            true => std::panic::catch_unwind(std::panic::AssertUnwindSafe(read)).unwrap_or(Err(Reason::Internal)),
            false => off_thread(read).await,
        };
        let call = match request {
            Ok(request) => Ok(self.call(request, identity, wishes).await),
            Err(reason) => Err(reason),
        };
        record(passage, &call, head, &body);
        let reason = match &call {
            Ok(call) => match self.answer(call).await {
                Ok(answered) => return answered,
                Err(reason) => reason,
            },
            Err(reason) => *reason,
        };
        passage.is_forwarded(reason);
        // The store wants the length of a POST, even of an empty one.
        let (sent, body) = (Instant::now(), (!body.is_empty() || head.method == Method::POST).then(|| body.into()));
        let (route, response) = exchange.forward(body, reason).await;
        self.pace.note_reply(response.status());
        if let (Ok(call), StatusCode::OK) = (call, response.status()) {
            self.learn(&call, reason, sent.elapsed());
        }
        (route, response)
    }

    async fn answer(self: &Arc<Self>, call: &Arc<Call>) -> Result<Routed> {
        // The store does not know operator plugins, so it cannot answer meanwhile.
        let (_, operators) = rename_calls(&call.request.statement.text, &self.server.operators, "")?;
        let patience = match call.ask.patience() {
            Err(reason) if operators.is_empty() || reason == Reason::Shadow => return Err(reason),
            Ok(patience) if operators.is_empty() => patience,
            _ => Patience::Builds,
        };
        let _turn = if patience == Patience::Builds { Some(self.pace.awaited().await?) } else { None };
        let (route, response) = self.try_panes(call, patience).await?;
        if matches!(route, Route::Panes(None)) {
            self.consider_audit(call, Occasion::Answered);
        }
        Ok((route, response))
    }

    fn consider_audit(self: &Arc<Self>, call: &Call, occasion: Occasion) {
        let subject = || {
            let (proxy, own) = (self.clone(), call.clone());
            Audited::new(&call.ask, self.shared.max_staleness, move || {
                let terms = own.ask.terms(Patience::Builds, Default::default());
                Ok((proxy.open(&own, &terms.allowance)?.scope.clone(), terms))
            })
        };
        audit::consider(&self.shared, (&self.pace, &call.ask.standing), occasion, subject);
    }

    /// Takes note of the store's time for a query, and builds its panes in the background if it is costly.
    fn learn(self: &Arc<Self>, call: &Call, reason: Reason, took: Duration) {
        if call.ask.should_warm(reason, took) {
            let (proxy, mut call, standing) = (self.clone(), call.clone(), call.ask.standing.clone());
            tokio::spawn(async move {
                let build = async {
                    // The client may be using its session again by now.
                    (call.ask.arrived, call.request.session) = (Instant::now(), Vec::new());
                    call.ask.deadline = Some(call.ask.arrived + WARMING_ASKS * took);
                    proxy.try_panes(&Arc::new(call), Patience::Builds).await
                };
                proxy.pace.warm(&standing, build).await
            });
        } else if call.ask.is_worth_shadowing(reason) {
            self.consider_audit(call, Occasion::Shadowed);
        }
    }
}

fn failure(status: StatusCode, cause: &str) -> Response {
    response(status, TEXT, format!("{cause}\n"))
}

fn record(passage: &mut Passage, call: &Result<Arc<Call>>, head: &Parts, body: &[u8]) {
    match call {
        Ok(call) => {
            passage.is_of(&call.ask.statement.text);
            passage.is_planned(call.ask.statement.shape, &call.ask.standing);
        }
        Err(Reason::NotAQuery | Reason::Internal) => {}
        Err(_) => {
            let text = request::text(&head.headers, &request::parameters(head), body);
            text.iter().filter(|text| is_select(text)).for_each(|text| passage.is_of(text));
        }
    }
}
