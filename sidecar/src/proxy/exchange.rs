//! The steps that a request takes in both HTTP proxies: it is opened if it may be a query, and forwarded unless answered.

use bytes::Bytes;
use http::StatusCode;
use http::header::HOST;
use http::request::Parts;
use hyper::body::{Body, Incoming};

use super::forward::{budgeted, read_up_to, remove_hop_by_hop};
use super::headers::{ACCURACY, Granted, MODE, Mode, Route, wishes};
use super::{Response, Shared};
use crate::model::Reason;
use crate::source::upstream::{Identity, Upstream};

pub type Routed = (Route, Response);

pub struct Exchange<'a> {
    pub shared: &'a Shared,
    pub upstream: &'a Upstream,
    pub head: Parts,
    pub identity: Identity,
    /// Words an error of Transom's own as the store's clients expect one.
    pub failure: fn(StatusCode, &str) -> Response,
}

impl Exchange<'_> {
    /// Reads the request's wishes and a body of up to `longest` bytes. Gives the reply instead if either rules out panes.
    pub async fn open(self, body: Incoming, longest: usize) -> Result<(Self, (Mode, Granted), Bytes), Routed> {
        let wishes = match wishes(&self.head.headers, &self.shared.control()) {
            Ok((Mode::Bypass(reason), _)) => return Err(self.stream(body, reason).await),
            Ok(wishes) => wishes,
            Err(cause) => return Err((Route::Refused, (self.failure)(StatusCode::BAD_REQUEST, &cause))),
        };
        match read_up_to(body, longest, &self.shared.store).await {
            Ok(body) => Ok((self, wishes, body)),
            Err((body, reason)) => Err(self.forward(Some(body), reason).await),
        }
    }

    /// Forwards a request whose body is unread.
    pub async fn stream(self, body: Incoming, reason: Reason) -> Routed {
        self.forward((!body.is_end_stream()).then(|| reqwest::Body::wrap(body)), reason).await
    }

    pub async fn forward(self, body: Option<reqwest::Body>, reason: Reason) -> Routed {
        let Self { shared, upstream, mut head, identity, failure } = self;
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        if !upstream.is_inside(target) {
            return (Route::Refused, failure(StatusCode::BAD_REQUEST, "the path leads out of the upstream URL"));
        }
        remove_hop_by_hop(&mut head.headers);
        for name in [HOST.as_str(), MODE, ACCURACY] {
            head.headers.remove(name);
        }
        let request = upstream.request(head.method, target, head.headers, identity);
        let response = match if let Some(body) = body { request.body(body) } else { request }.send().await {
            Ok(reply) => {
                let mut response = Response::from(reply);
                remove_hop_by_hop(response.headers_mut());
                budgeted(response, &shared.store)
            }
            Err(error) => {
                let error = anyhow::Error::from(error.without_url());
                let cause = format!("Transom cannot reach the store: {}", error.root_cause());
                tracing::debug!("{cause}");
                failure(StatusCode::BAD_GATEWAY, &cause)
            }
        };
        (Route::Upstream(reason), response)
    }
}
