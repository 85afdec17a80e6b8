//! The admin listener: health, metrics and the operator's controls.

mod guard;

use std::net::IpAddr;
use std::sync::Arc;

use http::header::{ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};

pub use self::guard::Guard;
use super::sidecar::Sidecar;
use super::{Response, Shared, response};

const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const OPEN_PAGES: [&str; 3] = ["/-/ready", "/-/healthy", "/metrics"];
const PAGES: &str =
    "GET /-/ready, /-/healthy, /metrics, /-/mode or /-/audits; or POST /-/reload, /-/purge or /-/mode?to=MODE.";

pub async fn handle(sidecar: Arc<Sidecar>, head: Parts, peer: IpAddr) -> Response {
    let mut reply = match sidecar.doors().guard.check(&head.headers, peer, OPEN_PAGES.contains(&head.uri.path())) {
        Ok(()) => page(sidecar, &head).await,
        Err((status, cause)) => say(status, cause),
    };
    let challenge =
        (reply.status() == StatusCode::UNAUTHORIZED).then_some((WWW_AUTHENTICATE, "Basic realm=\"Transom\""));
    let policy = "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";
    let always = [(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CONTENT_SECURITY_POLICY, policy)];
    let headers = always.into_iter().chain(challenge);
    reply.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    reply
}

fn say(status: StatusCode, line: impl std::fmt::Display) -> Response {
    response(status, TEXT, format!("{line}\n"))
}

async fn page(sidecar: Arc<Sidecar>, head: &Parts) -> Response {
    let shared = sidecar.generation().shared.clone();
    let outcome = |done: anyhow::Result<&str>| match done {
        Ok(what) => say(StatusCode::OK, what),
        Err(error) => say(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}")),
    };
    match (head.uri.path(), head.method == Method::POST) {
        ("/-/ready" | "/-/healthy", _) => say(StatusCode::OK, "ok"),
        ("/metrics", _) => metrics(&shared),
        ("/-/audits", _) => {
            let findings = serde_json::json!(shared.auditor.findings());
            response(StatusCode::OK, "application/json", findings.to_string())
        }
        ("/-/mode", false) => say(StatusCode::OK, shared.control().mode),
        ("/-/mode", true) => match head.uri.query().and_then(|query| query.strip_prefix("to=")?.parse().ok()) {
            Some(mode) => {
                sidecar.switch(mode);
                say(StatusCode::OK, mode)
            }
            None => say(StatusCode::BAD_REQUEST, "expected ?to=accelerate, ?to=shadow or ?to=forward"),
        },
        ("/-/reload", true) => outcome(sidecar.reload().await),
        ("/-/purge", true) => outcome(sidecar.purge().await.map(|()| "the panes are gone")),
        ("/-/reload" | "/-/purge", false) => {
            let mut reply = say(StatusCode::METHOD_NOT_ALLOWED, "expected POST");
            reply.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
            reply
        }
        _ => say(StatusCode::NOT_FOUND, PAGES),
    }
}

fn metrics(shared: &Shared) -> Response {
    shared.metrics.pane_bytes.set(shared.store.held_bytes() as i64);
    shared.metrics.plans.set(shared.plans.installed() as i64);
    match shared.metrics.page() {
        Ok(page) => response(StatusCode::OK, OPEN_METRICS, page),
        Err(error) => say(StatusCode::INTERNAL_SERVER_ERROR, error),
    }
}
