//! The endpoint of remote write: checks the sender and the form of a request, and hands it to the inbox.

use std::sync::Arc;
use std::time::Duration;

use http::header::{ALLOW, CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::sync::Semaphore;

use crate::config::{RemoteWrite, Token};
use crate::model::Reservation;
use crate::proxy::{Response, Shared, response};
use crate::source::prometheus::{Inbox, LARGEST_INFLATED, Received, Refusal, Version};

/// No store has this path, so that the store's own `/api/v1/write` stays the store's.
pub const PATH: &str = "/transom/v1/write";
const LARGEST_BODY: usize = 8 << 20;
const SLOWEST_BODY: Duration = Duration::from_secs(30);

pub struct Receiver {
    pub inbox: Arc<Inbox>,
    shared: Arc<Shared>,
    token: Token,
    decoders: Arc<Semaphore>,
}

type Failure = (StatusCode, String);

fn refused(refusal: Refusal) -> Failure {
    match refusal {
        Refusal::Damaged(cause) => (StatusCode::BAD_REQUEST, cause.into()),
        Refusal::TooLarge => {
            let (sent, inflated) = (LARGEST_BODY >> 20, LARGEST_INFLATED >> 20);
            (StatusCode::PAYLOAD_TOO_LARGE, format!("expected at most {sent} MiB, and {inflated} MiB decompressed"))
        }
        // Prometheus sends again after a 5xx, but after a 429 only if it is told to.
        Refusal::Full => (StatusCode::SERVICE_UNAVAILABLE, "no room for more samples at present".into()),
    }
}

impl Receiver {
    pub fn new(shared: Arc<Shared>, config: &RemoteWrite) -> Option<Self> {
        let inbox =
            Inbox::new(shared.store.clone(), config.buffer.as_u64() as usize, config.lag, &shared.metrics.pushes);
        let decoders = Arc::new(Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));
        Some(Self { inbox: Arc::new(inbox), shared, token: config.token.clone()?, decoders })
    }

    pub async fn handle(&self, request: Request<Incoming>) -> Response {
        let (received, (status, text)) = match self.receive(request).await {
            Ok(received) => (received, (StatusCode::NO_CONTENT, String::new())),
            Err(failure) => (Received::default(), failure),
        };
        self.shared.metrics.pushes.requests.get_or_create(&[("status", status.as_u16())]).inc();
        let mut response = response(status, "text/plain; charset=utf-8", text);
        let headers = response.headers_mut();
        headers.insert("x-prometheus-remote-write-samples-written", received.samples.into());
        headers.insert("x-prometheus-remote-write-histograms-written", received.histograms.into());
        headers.insert("x-prometheus-remote-write-exemplars-written", received.exemplars.into());
        headers.extend(match status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            StatusCode::METHOD_NOT_ALLOWED => Some((ALLOW, HeaderValue::from_static("POST"))),
            StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, 1.into())),
            _ => None,
        });
        response
    }

    async fn receive(&self, request: Request<Incoming>) -> Result<Received, Failure> {
        let (head, body) = request.into_parts();
        if !self.token.is_in(&head.headers) {
            return Err((
                StatusCode::UNAUTHORIZED,
                "expected the remote write token as `Authorization: Bearer`".into(),
            ));
        }
        if head.method != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "expected POST".into()));
        }
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let version =
            Version::of(header(CONTENT_TYPE)).filter(|_| header(CONTENT_ENCODING).eq_ignore_ascii_case("snappy"));
        let Some(version) = version else {
            let expected = "expected `application/x-protobuf` of remote write 1.0 or 2.0, encoded as `snappy`";
            return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, expected.into()));
        };
        let collected = tokio::time::timeout(SLOWEST_BODY, self.collect(body)).await;
        let (body, room) =
            collected.map_err(|_| (StatusCode::SERVICE_UNAVAILABLE, "the body took over 30 s".into()))??;
        let (inbox, turn) = (self.inbox.clone(), self.decoders.clone().acquire_owned().await);
        let outcome = tokio::task::spawn_blocking(move || {
            let _held = (room, turn);
            inbox.receive(version, &body)
        });
        outcome
            .await
            .map_err(|_| (StatusCode::INTERNAL_SERVER_ERROR, "Transom failed; see its log".into()))?
            .map_err(refused)
    }

    /// Reads even a refused body to its end. A sender that is cut off sees no status, and would try for ever.
    async fn collect(&self, mut body: Incoming) -> Result<(Vec<u8>, Reservation), Failure> {
        let size = body.size_hint().exact().unwrap_or(LARGEST_BODY as u64);
        let room = if size > LARGEST_BODY as u64 { Err(Refusal::TooLarge) } else { Ok(size as usize) };
        let mut kept = room.and_then(|size| {
            let room = self.shared.store.reserve(size).map_err(|_| Refusal::Full)?;
            Ok((Vec::with_capacity(size), room))
        });
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| refused(Refusal::Damaged("the body broke off")))?;
            match (&mut kept, frame.data_ref()) {
                (Ok((bytes, _)), Some(more)) if bytes.len() + more.len() > LARGEST_BODY => {
                    kept = Err(Refusal::TooLarge)
                }
                (Ok((bytes, _)), Some(more)) => bytes.extend_from_slice(more),
                _ => {}
            }
        }
        kept.map_err(refused)
    }
}
