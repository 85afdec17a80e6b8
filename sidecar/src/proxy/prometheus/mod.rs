//! The Prometheus proxy: answers a query from panes or stored steps where it can, and forwards all else.

mod attempt;
mod audit;
mod crowd;
mod encode;
mod explain;
mod from_panes;
mod from_steps;
mod known;
mod learning;
mod matrix;
mod params;
mod planning;
mod receiver;
mod reuse;
mod routing;
mod scopes;
mod store_query;
mod upkeep;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;

pub use explain::explain;

use self::crowd::Crowd;
use self::known::Known;
use self::learning::Lesson;
use self::params::Params;
use self::receiver::Receiver;
use self::routing::Ask;
use self::scopes::Scopes;
use self::upkeep::Declared;
use super::exchange::{Exchange, Routed};
use super::journal::Passage;
use super::pace::Pace;
use super::{Response, Shared, off_thread};
use crate::config;
use crate::model::{Digest, Reason, Result};
use crate::promql::{Dialect, LONGEST_QUERY, Query};
use crate::source::prometheus::{Census, Prometheus};
use crate::trial::Store;

/// Room for the longest query with every byte escaped.
const LONGEST_FORM: usize = 4 * LONGEST_QUERY;
/// The share of the pane store's size that parsed queries may take besides, and their size for each byte of text.
const PARSED: (u64, usize) = (64, 40);
const BYTES_PER_PATTERN: usize = 100_000;
/// Shorter queries without a regular expression parse in less time than it takes to change threads.
const PARSED_IN_PLACE: usize = 512;
const BUILDS_AT_ONCE: usize = 2;

pub struct Proxy {
    shared: Arc<Shared>,
    pace: Arc<Pace>,
    prometheus: Arc<Prometheus>,
    scopes: Scopes,
    crowd: Crowd,
    receiver: Option<Receiver>,
    declared: Vec<Declared>,
    known: Known,
    parsed: Cache<Digest, Result<Arc<Query>>, foldhash::fast::RandomState>,
}

impl Proxy {
    /// Must be called inside the runtime. Nothing reaches the store until a request does, or `keep_up` runs.
    pub fn new(
        shared: Arc<Shared>,
        config: &config::Prometheus,
        queries: &[config::DeclaredQuery],
    ) -> anyhow::Result<Arc<Self>> {
        let receiver = config.remote_write.as_ref().and_then(|section| Receiver::new(shared.clone(), section));
        let prometheus = Arc::new(Prometheus {
            upstream: config.client(shared.archive.scope_key())?,
            store: shared.store.clone(),
            archive: shared.archive.clone(),
            max_staleness: shared.max_staleness,
            recheck: config.recheck,
            idle: config.idle,
            runtime: tokio::runtime::Handle::current(),
            reads: shared.metrics.store_reads.clone(),
            census: Census::default(),
            inbox: receiver.as_ref().map(|receiver| receiver.inbox.clone()),
        });
        let weigh = |_: &Digest, query: &Result<Arc<Query>>| {
            let text = query.as_ref().map_or("", |query| &query.text);
            let patterns = text.matches('~').count() + text.matches("label_replace").count();
            ((text.len() + 20) * PARSED.1 + patterns * BYTES_PER_PATTERN) as u32
        };
        let parsed = Cache::builder().max_capacity(shared.store.capacity() as u64 / PARSED.0).weigher(weigh);
        let parsed = parsed.eviction_policy(EvictionPolicy::lru()).build_with_hasher(Default::default());
        let declared = Declared::all(queries, &shared.plugins)?;
        let (scopes, pace) = (Scopes::new(prometheus.clone()), Pace::new(&shared, BUILDS_AT_ONCE));
        let known = Known::new(&shared.archive, &config.upstream.to_string(), config.idle);
        // The parser builds its tables at its first use, which the first ask should not wait for.
        drop(Query::parse("sum(rate(m[1m]))", routing::dialect(None), &shared.plugins));
        let crowd = Crowd::new(shared.store.capacity());
        let proxy = Arc::new(Self { scopes, crowd, receiver, pace, shared, prometheus, declared, known, parsed });
        proxy.save_at_the_end();
        Ok(proxy)
    }

    pub async fn handle(self: Arc<Self>, request: Request<Incoming>, peer: IpAddr) -> Response {
        if let Some(receiver) = self.receiver.as_ref().filter(|_| request.uri().path() == receiver::PATH) {
            return receiver.handle(request).await;
        }
        let mut passage = self.shared.journal.begin(Store::Prometheus);
        let routed = self.route(request, peer, &mut passage).await;
        passage.reply(routed)
    }

    async fn route(self: &Arc<Self>, request: Request<Incoming>, peer: IpAddr, passage: &mut Passage) -> Routed {
        let (arrived, upstream, (head, body)) = (Instant::now(), &self.prometheus.upstream, request.into_parts());
        let identity = upstream.identity_for(peer, &head.headers).await;
        let exchange = Exchange { shared: &self.shared, upstream, head, identity, failure };
        let is_range = match (&exchange.head.method, upstream.unprefixed(exchange.head.uri.path())) {
            (&Method::GET | &Method::POST, "/api/v1/query") => false,
            (&Method::GET | &Method::POST, "/api/v1/query_range") => true,
            _ => return exchange.stream(body, Reason::NotAQuery).await,
        };
        let (exchange, wishes, form) = match exchange.open(body, LONGEST_FORM).await {
            Ok(opened) => opened,
            Err(routed) => return routed,
        };
        let head = &exchange.head;
        let gzip = encode::wants_gzip(&head.headers);
        let ask = match Params::read(head, &form, is_range) {
            Ok(params) => {
                passage.is_of(&params.query);
                let caller = upstream.caller(&head.headers, &params.foreign, identity);
                Ask::new(self, params, caller, wishes, gzip, arrived).await
            }
            Err(reason) => Err(reason),
        };
        ask.iter().for_each(|ask| passage.is_planned((ask.query.shape, is_range), &ask.standing));
        let reason = match &ask {
            Ok(ask) => match self.answer_client(ask).await {
                Ok(answered) => return answered,
                Err(reason) => reason,
            },
            Err(reason) => *reason,
        };
        passage.is_forwarded(reason);
        let mut lesson = Lesson { proxy: self, ask: ask.ok(), reason, sent: Instant::now(), is_complete: false };
        let (route, response) = exchange.forward((!form.is_empty()).then(|| form.into()), reason).await;
        self.pace.note_reply(response.status());
        match response.status() {
            StatusCode::OK => lesson.is_complete = true,
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::GATEWAY_TIMEOUT => {}
            _ => lesson.ask = None,
        }
        (route, response)
    }

    async fn parse(&self, text: &str, dialect: Dialect) -> Result<Arc<Query>> {
        let key = Digest::of((text, dialect));
        if let Some(known) = self.parsed.get(&key) {
            return known;
        }
        let is_quick = text.len() < PARSED_IN_PLACE && !text.contains('~') && !text.contains("label_replace");
        let (text, plugins) = (text.to_owned(), self.shared.plugins.clone());
        let parse = move || Query::parse(&text, dialect, &plugins).map(Arc::new);
        let query = if is_quick { parse() } else { off_thread(parse).await };
        self.parsed.insert(key, query.clone());
        query
    }
}

fn failure(status: StatusCode, cause: &str) -> Response {
    encode::error(status, if status == StatusCode::BAD_REQUEST { "bad_data" } else { "unavailable" }, cause)
}
