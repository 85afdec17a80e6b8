//! One caller's standing with the store: whether it is let in, and which store that is, by its profile and its signals.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use http::header::{CONTENT_TYPE, HeaderMap};
use http::{Method, StatusCode};
use parking_lot::Mutex;
use reqwest::RequestBuilder;

use super::line::{Access, Connection, Line, TIMEOUT};
use super::replicas::Origin;
use super::watch::Watch;
use super::witness::Witness;
use super::{Caller, Inbox, Profile, Prometheus, Signals};
use crate::model::{Digest, Reason, Result, Slice, Time};
use crate::panes::{Key, SourceId, Weigh};

const ANOTHER: &str = "the store was restarted, or another answers in its place";

/// That the store can parse a query.
struct Parses;

impl Weigh for Parses {
    fn bytes(&self) -> usize {
        0
    }
}

pub struct Session {
    pub id: SourceId,
    pub profile: Profile,
    line: Line,
    /// Missing if the store does not say who it is.
    origin: Option<Origin>,
    /// Whether several stores answer at the URL.
    is_balanced: bool,
    pub(super) witness: Mutex<Option<Witness>>,
    /// If pushes come from this caller's store, how long it may rely on them unconfirmed.
    pub(super) push_lag: Option<Duration>,
    access: Mutex<Access>,
    probing: tokio::sync::Mutex<()>,
    reviewed: Mutex<Instant>,
    reviewing: tokio::sync::Mutex<()>,
    watch: Mutex<Watch>,
    is_retired: AtomicBool,
}

/// The URL is left out of the log, since a caller's parameters may hold a secret.
pub(super) fn unreached(error: reqwest::Error) -> Reason {
    failed(error.without_url())
}

pub(super) fn failed(error: impl std::fmt::Display) -> Reason {
    tracing::debug!(%error, "a request to the store failed");
    Reason::StoreError
}

impl Session {
    pub async fn open(prometheus: Arc<Prometheus>, caller: Caller) -> Result<Self> {
        let line = Line::new(prometheus, caller);
        let access = line.probe().await?;
        let (profile, instance) = tokio::try_join!(line.profile(), line.instance(true))?;
        let (origin, mut watch) = (instance.map(|found| Origin::new(found.0)), Watch::default());
        let is_alone =
            OptionFuture::from(origin.as_ref().map(|origin| origin.is_alone(&line, line.prometheus.recheck)));
        let push_lag = super::push::lag_for(&line, instance.map(|found| found.0));
        let (signals, is_alone, push_lag) = tokio::join!(line.signals(&profile), is_alone, push_lag);
        signals.into_iter().for_each(|signals| watch.record(signals, access.asked));
        let is_balanced = is_alone.transpose()? == Some(false);
        if is_balanced {
            tracing::warn!("several Prometheus servers answer at the `upstream` URL, so queries are forwarded");
        }
        let (witness, probing, reviewing, is_retired) = Default::default();
        Ok(Self {
            id: SourceId::fresh(),
            profile,
            line,
            origin,
            is_balanced,
            witness,
            push_lag,
            reviewed: access.asked.into(),
            access: access.into(),
            probing,
            reviewing,
            watch: watch.into(),
            is_retired,
        })
    }

    pub fn prometheus(&self) -> &Prometheus {
        &self.line.prometheus
    }

    pub fn scope(&self) -> &[u8] {
        &self.line.caller.scope
    }

    /// The time on the store's clock.
    pub fn now(&self) -> Time {
        self.line.now()
    }

    pub fn post(&self, target: &str, content_type: &'static str, body: impl Into<reqwest::Body>) -> RequestBuilder {
        self.line.request(Method::POST, target).header(CONTENT_TYPE, content_type).body(body)
    }

    pub fn post_form<'a>(&self, target: &str, form: impl IntoIterator<Item = (&'a str, &'a str)>) -> RequestBuilder {
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        self.post(target, "application/x-www-form-urlencoded", body)
    }

    /// Whether the store has turned into another. A new session then takes this one's place.
    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed) || self.is_balanced && self.reviewed.lock().elapsed() > self.prometheus().recheck
    }

    /// Its panes are not to be trusted, nor stored.
    pub fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    /// Fails if nothing that the store says may be kept.
    pub fn check_single(&self) -> Result<()> {
        if self.is_balanced { Err(Reason::Replicas) } else { Ok(()) }
    }

    pub(super) fn inbox(&self) -> Option<&Arc<Inbox>> {
        self.push_lag.and(self.prometheus().inbox.as_ref())
    }

    /// Makes sure that the store has let the caller in no longer than `max_staleness` before `at`.
    pub async fn confirm_access(&self, at: Instant) -> Result<Arc<HeaderMap>> {
        let known = || {
            let access = self.access.lock();
            (access.asked + self.prometheus().max_staleness >= at).then(|| access.headers.clone())
        };
        if let Some(headers) = known() {
            return Ok(headers);
        }
        let _probing = self.probing.lock().await;
        if let Some(headers) = known() {
            return Ok(headers);
        }
        let access = self.line.probe().await?;
        let headers = access.headers.clone();
        *self.access.lock() = access;
        Ok(headers)
    }

    /// The store's own verdict on a query's text, which may differ from the parser's.
    pub async fn confirm_parses(&self, text: &str) -> Result<()> {
        let (store, key) = (&self.prometheus().store, Key::timeless(self.id, Digest::of(("parses", text))));
        if store.get::<Parses>(&key).is_none() {
            let reply = self.post_form("/api/v1/format_query", [("query", text)]).timeout(TIMEOUT).send().await;
            let reply = reply.map_err(unreached)?;
            match (reply.status(), reply.bytes().await) {
                (StatusCode::OK, Ok(_)) => store.insert(key, &store.hold(Parses)?),
                (StatusCode::BAD_REQUEST, _) => return Err(Reason::Unparsed),
                (status, _) => return Err(failed(status)),
            }
        }
        Ok(())
    }

    /// Makes sure that the profile and the signals were read no longer than `recheck` before `at`.
    pub async fn review(&self, at: Instant) -> Result<()> {
        self.check_single()?;
        let is_due = || *self.reviewed.lock() + self.prometheus().recheck < at;
        if is_due() {
            let _reviewing = self.reviewing.lock().await;
            if is_due() {
                let asked = Instant::now();
                let signals = async { Ok(self.line.signals(&self.profile).await) };
                let (signals, ..) = tokio::try_join!(signals, self.confirm_profile(), self.confirm_instance(None))?;
                signals.into_iter().for_each(|signals| self.watch.lock().record(signals, asked));
                *self.reviewed.lock() = asked;
            }
        }
        if self.is_retired() { Err(Reason::Cold) } else { Ok(()) }
    }

    /// The last reading of the store's signals, and when it was complete.
    pub fn signals(&self) -> Option<(Signals, Instant)> {
        self.watch.lock().last.clone()
    }

    pub(super) async fn confirm_profile(&self) -> Result<()> {
        self.retire_unless(self.line.profile().await? == self.profile, "the store's version or settings changed")
    }

    /// Makes sure that this session's store sent the reply that has just ended on `connection`.
    pub async fn confirm_origin(&self, connection: Connection) -> Result<()> {
        self.confirm_instance(Some(connection)).await
    }

    async fn confirm_instance(&self, connection: Option<Connection>) -> Result<()> {
        let Some(origin) = &self.origin else { return Ok(()) };
        self.retire_unless(origin.still_answers(&self.line, connection).await?, ANOTHER)
    }

    /// For when a sample has vanished: makes sure that it was deleted, and not sought in another store.
    pub(super) async fn confirm_alone(&self) -> Result<()> {
        let is_alone =
            OptionFuture::from(self.origin.as_ref().map(|origin| origin.is_alone(&self.line, Duration::ZERO)));
        self.retire_unless(is_alone.await.transpose()? == Some(true), ANOTHER)
    }

    fn retire_unless(&self, is_same: bool, change: &str) -> Result<()> {
        if !is_same && !self.is_retired.swap(true, Relaxed) {
            tracing::info!("{change}, so its panes are built anew");
            self.prometheus().census.forget();
        }
        if self.is_retired() { Err(Reason::Cold) } else { Ok(()) }
    }

    /// Whether the samples in `slice`, last read at `verified`, must be read again to answer a request at `at`.
    /// Moves `verified` on as far as the signals allow.
    pub fn is_due(&self, slice: Slice, verified: &mut Instant, at: Instant) -> bool {
        if *verified < *self.reviewed.lock() {
            *verified = self.watch.lock().vouched(slice, *verified);
        }
        *verified + self.prometheus().recheck < at
    }
}
