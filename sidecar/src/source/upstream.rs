//! The way to the store, and who a request to it is made as.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use http::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use reqwest::{Client, RequestBuilder};
use serde::Deserialize;
use tokio::sync::{Mutex, Semaphore};
use url::Url;

use crate::archive::ScopeKey;

/// The store serves ten remote reads at once, and others may need some.
const READS_AT_ONCE: usize = 4;
/// Each may keep a buffer of 400 kB.
const IDLE_CONNECTIONS: usize = 64;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long it stays known whether the store checks credentials.
const GUARD_KNOWN_FOR: Duration = Duration::from_secs(1);

/// Headers that cannot change what a caller sees. Every other one scopes panes, since a gateway may act on it.
const HARMLESS: &str = "accept accept-encoding accept-language b3 baggage cache-control cf-ray connection content-length \
    newrelic request-id sentry-trace sw8 x-cloud-trace-context x-correlation-id x-envoy-expected-rq-timeout-ms \
    content-type dnt expect fromalert host keep-alive pragma priority referer te traceparent tracestate \
    transfer-encoding uber-trace-id user-agent x-amzn-trace-id x-cache-skip x-datasource-uid x-grafana-device-id \
    x-grafana-referer x-grafana-request-id x-plugin-id x-query-group-id x-request-id";
const HARMLESS_PREFIXES: [&str; 8] =
    ["sec-ch-", "sec-fetch-", "x-b3-", "x-dashboard-", "x-datadog-", "x-panel-", "x-rule-", "x-transom-"];

/// An `http` or `https` URL. Credentials in it are kept apart, and never printed.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct UpstreamUrl {
    origin: String,
    prefix: String,
    user: Vec<u8>,
    credentials: Option<HeaderValue>,
}

impl TryFrom<String> for UpstreamUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("expected a URL that starts with http:// or https://")?;
        if url.query().or(url.fragment()).is_some() {
            return Err("expected a URL without `?` or `#`");
        }
        let [user, password] =
            [url.username(), url.password().unwrap_or_default()].map(|part| Vec::from_iter(percent_decode_str(part)));
        Ok(Self {
            origin: url.origin().ascii_serialization(),
            prefix: url.path().trim_end_matches('/').into(),
            credentials: basic(&user, &password),
            user,
        })
    }
}

fn basic(user: &[u8], password: &[u8]) -> Option<HeaderValue> {
    let login = Some([user, b":", password].concat()).filter(|login| login != b":")?;
    let mut value = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(login))).ok()?;
    value.set_sensitive(true);
    Some(value)
}

impl UpstreamUrl {
    pub fn set_password(&mut self, password: &str) -> Result<(), &'static str> {
        if self.user.is_empty() {
            return Err("expected a user in `upstream`, as in http://user@host");
        }
        self.credentials = basic(&self.user, password.as_bytes());
        Ok(())
    }
}

impl std::fmt::Display for UpstreamUrl {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}{}", self.origin, self.prefix)
    }
}

/// How much of Transom's own identity a request is sent with. Stored scopes are made from these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    Nothing = 0,
    Certificate = 1,
    CertificateAndCredentials = 2,
}

/// Whether a request says who sends it, in any of the ways that the stores know.
pub fn has_credentials(headers: &HeaderMap, parameters: &[(String, String)]) -> bool {
    [AUTHORIZATION.as_str(), "x-clickhouse-user", "x-clickhouse-key"].iter().any(|name| headers.contains_key(*name))
        || parameters.iter().any(|(name, _)| name == "user" || name == "password")
}

/// All of a request that can change what the store shows it.
#[derive(Clone)]
pub struct Caller {
    pub headers: HeaderMap,
    /// What is added to the query of every URL.
    pub parameters: String,
    pub identity: Identity,
    /// An HMAC of the rest, of the store's URL and of Transom's own identity. It stays the same across restarts.
    pub scope: [u8; 32],
}

pub struct Upstream {
    url: UpstreamUrl,
    plain: Client,
    with_certificate: Option<Client>,
    scope_key: ScopeKey,
    is_guarded: Mutex<Option<(Instant, bool)>>,
    pub(super) read_slots: Semaphore,
}

impl Upstream {
    /// `authorities` and `certificate` are PEM; the latter holds its key too.
    pub fn new(
        url: UpstreamUrl,
        authorities: Option<&[u8]>,
        certificate: Option<&[u8]>,
        scope_key: &ScopeKey,
    ) -> anyhow::Result<Self> {
        let builder = || {
            let builder = Client::builder()
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(CONNECT_TIMEOUT)
                .http1_only()
                .pool_max_idle_per_host(IDLE_CONNECTIONS);
            let roots = authorities.map(reqwest::Certificate::from_pem_bundle).transpose().context("`ca_file`")?;
            anyhow::ensure!(
                roots.as_ref().is_none_or(|roots| !roots.is_empty()),
                "`ca_file`: expected PEM certificates"
            );
            // The system's authorities are slow to load, and a small image may have none.
            let roots = roots.or(url.origin.starts_with("http:").then(Vec::new));
            Ok(if let Some(roots) = roots { builder.tls_certs_only(roots) } else { builder }.no_proxy())
        };
        let identified = |pem| {
            let identity = reqwest::Identity::from_pem(pem).context("`cert_file` and `key_file`: expected PEM")?;
            builder()?.identity(identity).build().context("`cert_file` and `key_file`")
        };
        let credentials = url.credentials.as_ref().map_or(&[][..], HeaderValue::as_bytes);
        Ok(Self {
            plain: builder()?.build()?,
            with_certificate: certificate.map(identified).transpose()?,
            scope_key: scope_key.derived(&[url.to_string().as_bytes(), credentials, certificate.unwrap_or_default()]),
            is_guarded: Mutex::default(),
            read_slots: Semaphore::new(READS_AT_ONCE),
            url,
        })
    }

    /// A path as the store's API names it. The store's own pages link to paths that have its prefix already.
    pub fn unprefixed<'a>(&self, path: &'a str) -> &'a str {
        path.strip_prefix(&self.url.prefix)
            .filter(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
            .unwrap_or(path)
    }

    /// Transom's identity is lent on loopback. Beyond it, only its certificate is, and only to a caller whose own
    /// credentials the store is going to check.
    pub async fn identity_for(&self, peer: IpAddr, headers: &HeaderMap) -> Identity {
        match (peer.to_canonical().is_loopback(), headers.contains_key(AUTHORIZATION)) {
            (true, false) => Identity::CertificateAndCredentials,
            (true, true) => Identity::Certificate,
            (false, true) if self.with_certificate.is_some() && self.is_guarded().await => Identity::Certificate,
            (false, _) => Identity::Nothing,
        }
    }

    async fn is_guarded(&self) -> bool {
        let mut known = self.is_guarded.lock().await;
        if let Some((_, is_guarded)) = known.filter(|(at, _)| at.elapsed() < GUARD_KNOWN_FOR) {
            return is_guarded;
        }
        let request = self.request(Method::GET, "/api/v1/query?query=1", HeaderMap::new(), Identity::Certificate);
        let status = request.timeout(CONNECT_TIMEOUT).send().await.map(|reply| reply.status());
        known.insert((Instant::now(), matches!(status, Ok(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)))).1
    }

    pub fn caller(&self, all_headers: &HeaderMap, parameters: &str, identity: Identity) -> Caller {
        let is_harmless = |name: &str| {
            HARMLESS_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                || HARMLESS.split(' ').any(|known| known == name)
        };
        let mut scoping: Vec<_> = all_headers.iter().filter(|(name, _)| !is_harmless(name.as_str())).collect();
        scoping.sort_by_key(|(name, _)| name.as_str());
        let has_own_identity = self.with_certificate.is_some() || self.url.credentials.is_some();
        let lent = [if has_own_identity { identity as u8 } else { 0 }];
        let (mut parts, mut headers) = (vec![&lent, parameters.as_bytes()], HeaderMap::new());
        for (name, value) in scoping {
            parts.extend([name.as_str().as_bytes(), value.as_bytes()]);
            let mut value = value.clone();
            value.set_sensitive(true);
            headers.append(name, value);
        }
        Caller { headers, parameters: parameters.into(), identity, scope: self.scope_key.sign(&parts) }
    }

    /// `target` is a path, perhaps with a query.
    pub fn request(&self, method: Method, target: &str, mut headers: HeaderMap, identity: Identity) -> RequestBuilder {
        if let (Identity::CertificateAndCredentials, Some(credentials)) = (identity, &self.url.credentials) {
            headers.insert(AUTHORIZATION, credentials.clone());
        }
        let client = self.with_certificate.as_ref().filter(|_| identity != Identity::Nothing).unwrap_or(&self.plain);
        client.request(method, format!("{}{}", self.url, self.unprefixed(target))).headers(headers)
    }

    /// Whether `target` stays under the path prefix once its dot segments are resolved.
    pub fn is_inside(&self, target: &str) -> bool {
        let resolved = || Url::parse(&format!("{}{}", self.url, self.unprefixed(target)));
        let is_under = |url: Url| self.unprefixed(url.path()).len() < url.path().len();
        target.starts_with('/') && (self.url.prefix.is_empty() || resolved().is_ok_and(is_under))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upstream(url: &str) -> Upstream {
        Upstream::new(url.to_owned().try_into().unwrap(), None, None, &ScopeKey::random().unwrap()).unwrap()
    }

    #[tokio::test]
    async fn own_credentials_are_not_lent_beyond_loopback() {
        let upstream = upstream("http://me:p%40ss@127.0.0.1:1");
        let mut scopes = Vec::new();
        for (peer, expected) in [("127.0.0.1", Some("Basic bWU6cEBzcw==")), ("192.0.2.7", None)] {
            let identity = upstream.identity_for(peer.parse().unwrap(), &HeaderMap::new()).await;
            let request = upstream.request(Method::GET, "/", HeaderMap::new(), identity).build().unwrap();
            assert_eq!(request.headers().get(AUTHORIZATION).map(|value| value.to_str().unwrap()), expected);
            scopes.push(upstream.caller(&HeaderMap::new(), "", identity).scope);
        }
        assert_ne!(scopes[0], scopes[1]);
    }

    #[test]
    fn a_request_cannot_leave_the_path_prefix() {
        let upstream = upstream("http://127.0.0.1:1/team/");
        for (target, is_inside) in [("/graph", true), ("/team/graph", true), ("/../other", false), ("/%2e%2e/x", false)]
        {
            assert_eq!(upstream.is_inside(target), is_inside, "{target}");
        }
    }
}
