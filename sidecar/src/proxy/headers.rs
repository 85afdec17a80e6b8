//! The `X-Transom-*` headers of requests and replies.

use http::{HeaderMap, HeaderValue};

use super::Response;
use crate::config::{Control, Operation};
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
    /// The request is to be forwarded.
    Bypass(Reason),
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
pub fn wishes(headers: &HeaderMap, control: &Control) -> Result<(Mode, Granted), String> {
    let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into());
    read_wishes([("X-Transom-Mode", text(MODE)), ("X-Transom-Accuracy", text(ACCURACY))], control)
}

/// The mode and the accuracy, each with the name that the caller knows it by.
pub fn read_wishes(wishes: [(&str, Option<String>); 2], control: &Control) -> Result<(Mode, Granted), String> {
    if control.mode == Operation::Forward {
        return Ok((Mode::Bypass(Reason::SwitchedOff), Granted::Nothing));
    }
    let wishes = wishes.map(|(name, text)| (name, text.filter(|_| control.request_headers)));
    let [mode, accuracy] = wishes.map(|(name, text)| (name, text.unwrap_or_default().trim().to_lowercase()));
    let mode = match &*mode.1 {
        "" => Mode::Usual,
        "bypass" => Mode::Bypass(Reason::Bypass),
        "wait" => Mode::Wait,
        other => return Err(format!("{} is `{other}`, expected `bypass` or `wait`", mode.0)),
    };
    let granted = match &*accuracy.1 {
        "" => Granted::AsConfigured,
        "exact" => Granted::Nothing,
        grant => Granted::This(grant.parse().map_err(|cause| format!("{}: {cause}", accuracy.0))?),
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
    /// The route's name, and the reason's if there is one.
    pub fn names(&self) -> (&'static str, &'static str) {
        match self {
            Self::Panes(_) | Self::Refused => ("panes", ""),
            Self::Steps => ("steps", ""),
            Self::Upstream(reason) => ("upstream", reason.name()),
        }
    }

    pub fn accuracy(&self) -> String {
        if let Self::Panes(Some(guarantee)) = self { guarantee.to_string() } else { "exact".into() }
    }

    pub fn count(&self, metrics: &Metrics) {
        let (route, reason) = self.names();
        metrics.count_request(route, reason);
    }

    /// Labels and counts a reply.
    pub fn mark(&self, mut response: Response, metrics: &Metrics) -> Response {
        self.count(metrics);
        let (route, reason) = self.names();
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
