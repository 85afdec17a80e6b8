//! The `X-Transom-*` headers of requests and replies.

use http::{HeaderMap, HeaderValue};

use super::Response;
use crate::metrics::Metrics;
use crate::model::Reason;
use crate::planner::{Grant, Guarantee};

pub const MODE: &str = "x-transom-mode";
pub const ACCURACY: &str = "x-transom-accuracy";
const ROUTE: &str = "x-transom-route";
const REASON: &str = "x-transom-reason";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Usual,
    Bypass,
    Wait,
}

/// Which grants a request is under.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Granted {
    AsConfigured,
    Nothing,
    This(Grant),
}

/// What a request asks of Transom itself. An error names the header and the cause.
pub fn wishes(headers: &HeaderMap) -> Result<(Mode, Granted), String> {
    let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).trim().to_lowercase());
    let mode = match text(MODE).as_deref() {
        None | Some("") => Mode::Usual,
        Some("bypass") => Mode::Bypass,
        Some("wait") => Mode::Wait,
        Some(other) => return Err(format!("X-Transom-Mode is `{other}`, expected `bypass` or `wait`")),
    };
    let granted = match text(ACCURACY).as_deref() {
        None | Some("") => Granted::AsConfigured,
        Some("exact") => Granted::Nothing,
        Some(grant) => Granted::This(grant.parse().map_err(|cause| format!("X-Transom-Accuracy: {cause}"))?),
    };
    Ok((mode, granted))
}

#[derive(Clone, Debug)]
pub enum Route {
    Panes(Option<Guarantee>),
    Steps,
    Upstream(Reason),
    /// Transom itself turned the request down.
    Refused,
}

impl Route {
    /// Labels and counts a reply.
    pub fn mark(&self, mut response: Response, metrics: &Metrics) -> Response {
        let (route, reason) = match self {
            Self::Panes(_) | Self::Refused => ("panes", ""),
            Self::Steps => ("steps", ""),
            Self::Upstream(reason) => ("upstream", reason.name()),
        };
        metrics.count_request(route, reason);
        let headers = response.headers_mut();
        headers.insert(ROUTE, HeaderValue::from_static(route));
        if !reason.is_empty() {
            headers.insert(REASON, HeaderValue::from_static(reason));
        }
        match self {
            Self::Panes(Some(guarantee)) => headers
                .extend(guarantee.to_string().try_into().map(|value| (http::HeaderName::from_static(ACCURACY), value))),
            // The store may be another Transom, whose label then stands.
            _ => drop(headers.entry(ACCURACY).or_insert(HeaderValue::from_static("exact"))),
        }
        response
    }
}
