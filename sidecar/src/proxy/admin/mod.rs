//! The admin listener: health, metrics, the status page and the operator's controls.

mod assets;
mod coverage;
mod guard;
mod query_box;
mod status;

use std::net::IpAddr;
use std::sync::Arc;

use http::header::{ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderName, HeaderValue, Method, Request, StatusCode};
use hyper::body::Incoming;
use prometheus_client::encoding::prometheus_text;
use serde::Serialize;
use tokio::sync::Semaphore;

pub use self::guard::Guard;
use super::generation::Generation;
use super::sidecar::Sidecar;
use super::{Response, Shared, forward, off_thread, response};
use crate::model::Reason;
use crate::sql::LONGEST_QUERY;

const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";
const OPEN_PAGES: [&str; 3] = ["/-/ready", "/-/healthy", "/metrics"];
const PAGES: &str = "GET / for the status page, /-/ready, /-/healthy, /metrics, /-/mode, /-/audits, /-/status or /-/plans; \
    or POST /-/reload, /-/purge or /-/mode?to=MODE.";
/// With trusted types required and no policy allowed, no script can turn a text into markup.
const POLICY: &str = "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
const RESOURCE_POLICY: HeaderName = HeaderName::from_static("cross-origin-resource-policy");
/// Room for the longest query with some of it escaped, and for credentials.
const LONGEST_FORM: usize = 4 * LONGEST_QUERY;

/// Runs that overlap would spoil each other's times.
static QUERY_BOX: Semaphore = Semaphore::const_new(1);
static COVERAGE: Semaphore = Semaphore::const_new(1);

pub async fn handle(sidecar: Arc<Sidecar>, request: Request<Incoming>, peer: IpAddr) -> Response {
    let mut reply =
        match sidecar.doors().guard.check(request.headers(), peer, OPEN_PAGES.contains(&request.uri().path())) {
            Ok(()) => page(sidecar, request, peer).await,
            Err((status, cause)) => say(status, cause),
        };
    let challenge =
        (reply.status() == StatusCode::UNAUTHORIZED).then_some((WWW_AUTHENTICATE, "Basic realm=\"Transom\""));
    let always = [
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CONTENT_SECURITY_POLICY, POLICY),
        (RESOURCE_POLICY, "same-origin"),
    ];
    let headers = always.into_iter().chain(challenge);
    reply.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    reply
}

fn say(status: StatusCode, line: impl std::fmt::Display) -> Response {
    response(status, TEXT, format!("{line}\n"))
}

/// What takes some work to gather.
async fn json<T: Serialize>(gather: impl FnOnce() -> T + Send + 'static) -> Response {
    match off_thread(move || Ok(serde_json::to_string(&gather()))).await {
        Ok(Ok(text)) => response(StatusCode::OK, JSON, text),
        _ => say(StatusCode::INTERNAL_SERVER_ERROR, Reason::Internal.in_words()),
    }
}

async fn page(sidecar: Arc<Sidecar>, request: Request<Incoming>, peer: IpAddr) -> Response {
    let (generation, (head, body)) = (sidecar.generation(), request.into_parts());
    let shared = generation.shared.clone();
    let outcome = |done: anyhow::Result<&str>| match done {
        Ok(what) => say(StatusCode::OK, what),
        Err(error) => say(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}")),
    };
    match (head.uri.path(), head.method == Method::POST) {
        ("/-/ready" | "/-/healthy", _) => say(StatusCode::OK, "ok"),
        ("/metrics", _) => metrics(&shared),
        ("/-/audits", _) => json(move || status::findings(&shared)).await,
        ("/-/status", _) => json(move || status::status(&generation)).await,
        ("/-/plans", _) => {
            let _turn = COVERAGE.acquire().await;
            json(move || coverage::installed(&shared)).await
        }
        ("/-/try", true) => {
            try_query(&generation, body, peer).await.unwrap_or_else(|(status, cause)| say(status, cause))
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
        ("/-/reload" | "/-/purge" | "/-/try", false) => {
            let mut reply = say(StatusCode::METHOD_NOT_ALLOWED, "expected POST");
            reply.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
            reply
        }
        (path, _) => match assets::at(path) {
            Some((content_type, content)) => response(StatusCode::OK, content_type, content),
            None => say(StatusCode::NOT_FOUND, PAGES),
        },
    }
}

async fn try_query(generation: &Generation, body: Incoming, peer: IpAddr) -> Result<Response, (StatusCode, String)> {
    let body = forward::read_up_to(body, LONGEST_FORM, &generation.shared.store).await;
    let body = body.map_err(|(_, reason)| (StatusCode::PAYLOAD_TOO_LARGE, reason.in_words().into()))?;
    let form = serde_json::from_slice(&body);
    let form = form.map_err(|error| (StatusCode::BAD_REQUEST, format!("the form cannot be read: {error}")))?;
    let _turn = QUERY_BOX.try_acquire().map_err(|_| (StatusCode::CONFLICT, "another run is under way".into()))?;
    let outcome = query_box::run(generation, form, peer).await;
    let outcome = outcome.map_err(|error| (StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}")))?;
    Ok(response(StatusCode::OK, JSON, outcome))
}

fn metrics(shared: &Shared) -> Response {
    shared.metrics.pane_bytes.set(shared.store.held_bytes() as i64);
    shared.metrics.plans.set(shared.plans.installed() as i64);
    match shared.metrics.page() {
        Ok(page) => response(StatusCode::OK, prometheus_text::CONTENT_TYPE, page),
        Err(error) => say(StatusCode::INTERNAL_SERVER_ERROR, error),
    }
}
