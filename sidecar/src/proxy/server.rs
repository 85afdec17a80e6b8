//! Serves HTTP on one listener until told to stop, then lets the requests in flight finish.

use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::Response;
use super::listener::{Connection, Listener};

/// Some replies, such as event streams, never end by themselves.
const DRAIN: Duration = Duration::from_secs(25);
/// As long as Prometheus keeps an idle connection, so that clients close theirs first.
const IDLE_CONNECTION: Duration = Duration::from_secs(300);
const HANDSHAKE: Duration = Duration::from_secs(10);
/// Room for the longest URL and as much again. It also bounds what a connection buffers in each direction.
const LONGEST_HEAD: usize = 128 << 10;

/// `tls` gives the settings for each new connection.
pub async fn serve<F: Future<Output = Response> + Send + 'static>(
    listener: Listener,
    stop: CancellationToken,
    tls: impl Fn() -> Option<TlsAcceptor>,
    handle: impl Fn(Request<Incoming>, IpAddr) -> F + Clone + Send + 'static,
) {
    let (connections, mut http) = (GracefulShutdown::new(), http1::Builder::new());
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_CONNECTION).max_buf_size(LONGEST_HEAD);
    while let Some(Connection { stream, peer, place }) = listener.accept(&stop, refusal).await {
        let (handle, http, tls, watcher) = (handle.clone(), http.clone(), tls(), connections.watcher());
        let service = service_fn(move |request| {
            let reply = handle(request, peer);
            async { Ok::<_, Infallible>(reply.await) }
        });
        tokio::spawn(async move {
            let _place = place;
            match tls {
                None => watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await.ok(),
                Some(tls) => {
                    let stream = tokio::time::timeout(HANDSHAKE, tls.accept(stream)).await.ok()?.ok()?;
                    watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await.ok()
                }
            }
        });
    }
    drop(listener);
    drain(connections.shutdown()).await;
}

fn refusal(cause: &str) -> Vec<u8> {
    let length = cause.len() + 1;
    let headers =
        format!("connection: close\r\nretry-after: 1\r\ncontent-type: text/plain\r\ncontent-length: {length}");
    format!("HTTP/1.1 503 Service Unavailable\r\n{headers}\r\n\r\n{cause}\n").into()
}

pub(super) async fn drain(finished: impl Future<Output = ()>) {
    if tokio::time::timeout(DRAIN, finished).await.is_err() {
        tracing::warn!("stopping with requests still in flight");
    }
}
