//! The store, reached as one caller: its status pages, its clock, and whether it lets the caller in.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use http::header::{CONNECTION, HeaderMap};
use http::{Method, StatusCode};
use hyper_util::client::legacy::connect::HttpInfo;
use reqwest::{RequestBuilder, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::session::{failed, unreached};
use super::{Caller, Engine, Profile, Prometheus, Signals};
use crate::model::{Digest, Reason, Result, Time};

/// For Transom's own small requests.
pub const TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_PAGE: usize = 32 << 20;

#[derive(Deserialize)]
struct Reply<T> {
    data: T,
}

/// That the store let the caller in.
pub struct Access {
    pub asked: Instant,
    /// Those that the store puts on every answer, such as for CORS.
    pub headers: Arc<HeaderMap>,
}

/// Names one run of one Prometheus.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Instance(Digest);

/// Names the connection that a reply came on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Connection(Option<SocketAddr>);

impl Connection {
    pub fn of(reply: &Response) -> Self {
        Self(reply.extensions().get::<HttpInfo>().map(HttpInfo::local_addr))
    }
}

pub struct Line {
    pub prometheus: Arc<Prometheus>,
    pub caller: Caller,
    /// The store's clock, less this machine's.
    skew: AtomicI64,
}

pub fn local_now() -> Time {
    jiff::Timestamp::now().as_millisecond()
}

/// A page, or nothing if the store has none or closes it.
async fn page(request: RequestBuilder) -> Result<Option<Response>> {
    let reply = request.timeout(TIMEOUT).send().await.map_err(unreached)?;
    match reply.status() {
        StatusCode::OK => Ok(Some(reply)),
        StatusCode::NOT_IMPLEMENTED => Ok(None),
        status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => Err(failed(status)),
        _ => Ok(None),
    }
}

async fn body(mut reply: Response) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(bytes) = reply.chunk().await.map_err(unreached)? {
        if body.len() + bytes.len() > LARGEST_PAGE {
            return Err(failed("a page is too large"));
        }
        body.extend_from_slice(&bytes);
    }
    Ok(body)
}

/// The `data` of an API reply, if it has that form.
pub async fn data<T: DeserializeOwned>(reply: Response) -> Result<Option<T>> {
    Ok(serde_json::from_slice(&body(reply).await?).ok().map(|reply: Reply<T>| reply.data))
}

impl Line {
    pub fn new(prometheus: Arc<Prometheus>, caller: Caller) -> Self {
        Self { prometheus, caller, skew: AtomicI64::new(0) }
    }

    /// The time on the store's clock.
    pub fn now(&self) -> Time {
        local_now() + self.skew.load(Relaxed)
    }

    pub fn request(&self, method: Method, target: &str) -> RequestBuilder {
        let Caller { headers, parameters, identity, .. } = &self.caller;
        let separator = if parameters.is_empty() {
            ""
        } else if target.contains('?') {
            "&"
        } else {
            "?"
        };
        let target = format!("{target}{separator}{parameters}");
        self.prometheus.upstream.request(method, &target, headers.clone(), *identity)
    }

    async fn status<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let request = self.request(Method::GET, &format!("/api/v1/status/{name}"));
        if let Some(reply) = page(request).await? { data(reply).await } else { Ok(None) }
    }

    pub async fn profile(&self) -> Result<Profile> {
        let (build, flags, config) =
            tokio::try_join!(self.status("buildinfo"), self.status("flags"), self.status("config"))?;
        Ok(Profile::of(build.zip(flags).zip(config).map(|((build, flags), config)| (build, flags, config))))
    }

    pub async fn signals(&self, profile: &Profile) -> Option<Signals> {
        if profile.engine == Engine::Other {
            return None;
        }
        let text = body(page(self.request(Method::GET, "/metrics")).await.ok()??).await.ok()?;
        Signals::read(str::from_utf8(&text).ok()?, profile)
    }

    /// Who answers, if it is a Prometheus that says. A connection that is not kept makes a balancer choose again.
    pub async fn instance(&self, keeps_connection: bool) -> Result<Option<(Instance, Connection)>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Runtime {
            start_time: String,
            /// Queriers without storage have none, and any number of them are one store.
            storage_retention: String,
        }
        let request = self.request(Method::GET, "/api/v1/status/runtimeinfo");
        let request = if keeps_connection { request } else { request.header(CONNECTION, "close") };
        let Some(reply) = page(request).await? else { return Ok(None) };
        let (connection, runtime) = (Connection::of(&reply), data::<Runtime>(reply).await?);
        let runtime = runtime.filter(|runtime| !runtime.storage_retention.is_empty());
        Ok(runtime.map(|runtime| (Instance(Digest::of(runtime.start_time)), connection)))
    }

    pub async fn probe(&self) -> Result<Access> {
        #[derive(Deserialize)]
        struct Scalar {
            result: (f64, serde::de::IgnoredAny),
        }
        let (asked, sent) = (Instant::now(), local_now());
        let reply = page(self.request(Method::GET, "/api/v1/query?query=time()")).await?.ok_or(Reason::Refused)?;
        let (received, mut headers) = (local_now(), reply.headers().clone());
        for name in ["connection", "content-length", "date", "keep-alive", "set-cookie", "transfer-encoding"] {
            headers.remove(name);
        }
        // A gateway may answer 200 with a login page.
        let data: serde_json::Value = data(reply).await?.ok_or(Reason::Refused)?;
        if let Ok(Scalar { result: (seconds, _) }) = serde_json::from_value(data) {
            let there = (seconds * 1000.0).round() as Time;
            self.skew.store(there.saturating_sub(there.clamp(sent, received.max(sent))), Relaxed);
        }
        Ok(Access { asked, headers: Arc::new(headers) })
    }
}
