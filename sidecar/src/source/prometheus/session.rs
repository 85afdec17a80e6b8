//! One caller's standing with the store: whether it is let in, the store's clock, its profile and its signals.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use http::header::{CONTENT_TYPE, HeaderMap};
use http::{Method, StatusCode};
use parking_lot::Mutex;
use reqwest::{RequestBuilder, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::watch::Watch;
use super::{Caller, Engine, Profile, Prometheus, Signals};
use crate::model::{Digest, Reason, Result, Slice, Time};
use crate::panes::{Key, SourceId, Weigh};

/// For Transom's own small requests.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
struct Reply<T> {
    data: T,
}

/// That the store let the caller in.
struct Access {
    asked: Instant,
    /// Those that the store puts on every answer, such as for CORS.
    headers: Arc<HeaderMap>,
}

/// That the store can parse a query.
struct Parses;

impl Weigh for Parses {
    fn bytes(&self) -> usize {
        0
    }
}

/// The store, reached as one caller.
struct Line {
    prometheus: Arc<Prometheus>,
    caller: Caller,
    /// The store's clock, less this machine's.
    skew: AtomicI64,
}

pub struct Session {
    pub id: SourceId,
    pub profile: Profile,
    line: Line,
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

fn local_now() -> Time {
    jiff::Timestamp::now().as_millisecond()
}

impl Line {
    fn request(&self, method: Method, target: &str) -> RequestBuilder {
        let Caller { headers, parameters, identity, .. } = &self.caller;
        let separator = if parameters.is_empty() {
            ""
        } else if target.contains('?') {
            "&"
        } else {
            "?"
        };
        self.prometheus.upstream.request(
            method,
            &format!("{target}{separator}{parameters}"),
            headers.clone(),
            *identity,
        )
    }

    /// A page, or nothing if the store has none or closes it.
    async fn page(&self, target: &str) -> Result<Option<Response>> {
        let reply = self.request(Method::GET, target).timeout(TIMEOUT).send().await.map_err(unreached)?;
        match reply.status() {
            StatusCode::OK => Ok(Some(reply)),
            StatusCode::NOT_IMPLEMENTED => Ok(None),
            status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => Err(failed(status)),
            _ => Ok(None),
        }
    }

    async fn status<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(reply) = self.page(&format!("/api/v1/status/{name}")).await? else { return Ok(None) };
        Ok(serde_json::from_slice(&reply.bytes().await.map_err(unreached)?).ok().map(|reply: Reply<T>| reply.data))
    }

    async fn profile(&self) -> Result<Profile> {
        let (build, flags, config) =
            tokio::try_join!(self.status("buildinfo"), self.status("flags"), self.status("config"))?;
        Ok(Profile::of(build.zip(flags).zip(config).map(|((build, flags), config)| (build, flags, config))))
    }

    async fn signals(&self, profile: &Profile) -> Option<Signals> {
        if profile.engine == Engine::Other {
            return None;
        }
        Signals::read(&self.page("/metrics").await.ok()??.text().await.ok()?, profile)
    }

    async fn probe(&self) -> Result<Access> {
        #[derive(Deserialize)]
        struct Scalar {
            result: (f64, serde::de::IgnoredAny),
        }
        let (asked, sent) = (Instant::now(), local_now());
        let reply = self.page("/api/v1/query?query=time()").await?.ok_or(Reason::Refused)?;
        let (received, mut headers) = (local_now(), reply.headers().clone());
        for name in ["connection", "content-length", "date", "keep-alive", "set-cookie", "transfer-encoding"] {
            headers.remove(name);
        }
        // A gateway may answer 200 with a login page.
        let body = reply.bytes().await.map_err(unreached)?;
        let Reply::<serde_json::Value> { data } = serde_json::from_slice(&body).map_err(|_| Reason::Refused)?;
        if let Ok(Scalar { result: (seconds, _) }) = serde_json::from_value(data) {
            let there = (seconds * 1000.0).round() as Time;
            self.skew.store(there.saturating_sub(there.clamp(sent, received.max(sent))), Relaxed);
        }
        Ok(Access { asked, headers: Arc::new(headers) })
    }
}

impl Session {
    pub async fn open(prometheus: Arc<Prometheus>, caller: Caller) -> Result<Self> {
        let line = Line { prometheus, caller, skew: AtomicI64::new(0) };
        let access = line.probe().await?;
        let (profile, mut watch) = (line.profile().await?, Watch::default());
        line.signals(&profile).await.into_iter().for_each(|signals| watch.record(signals, access.asked));
        let (reviewed, probing, reviewing, is_retired) =
            (access.asked.into(), <_>::default(), <_>::default(), false.into());
        let (access, watch) = (access.into(), watch.into());
        Ok(Self { id: SourceId::fresh(), profile, line, access, probing, reviewed, reviewing, watch, is_retired })
    }

    pub fn prometheus(&self) -> &Prometheus {
        &self.line.prometheus
    }

    /// The time on the store's clock.
    pub fn now(&self) -> Time {
        local_now() + self.line.skew.load(Relaxed)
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
        self.is_retired.load(Relaxed)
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
        let is_due = || *self.reviewed.lock() + self.prometheus().recheck < at;
        if is_due() {
            let _reviewing = self.reviewing.lock().await;
            if is_due() {
                let asked = Instant::now();
                let (same, signals) = tokio::join!(self.confirm_profile(), self.line.signals(&self.profile));
                same?;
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
        if self.line.profile().await? == self.profile {
            return Ok(());
        }
        tracing::info!("the store's version or settings changed, so its panes are built anew");
        self.is_retired.store(true, Relaxed);
        Err(Reason::Cold)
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
