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
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

use super::Response;

/// Some replies, such as event streams, never end by themselves.
const DRAIN: Duration = Duration::from_secs(25);
/// As long as Prometheus keeps an idle connection, so that clients close theirs first.
const IDLE_CONNECTION: Duration = Duration::from_secs(300);
const LONGEST_HEAD: usize = 1 << 20;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub async fn serve<F: Future<Output = Response> + Send + 'static>(
    listener: TcpListener,
    stop: CancellationToken,
    handle: impl Fn(Request<Incoming>, IpAddr) -> F + Clone + Send + 'static,
) {
    let (connections, mut http) = (GracefulShutdown::new(), http1::Builder::new());
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_CONNECTION).max_buf_size(LONGEST_HEAD);
    while let Some((stream, peer)) = accept(&listener, &stop).await {
        let handle = handle.clone();
        let service = service_fn(move |request| {
            let reply = handle(request, peer);
            async { Ok::<_, Infallible>(reply.await) }
        });
        tokio::spawn(connections.watch(http.serve_connection(TokioIo::new(stream), service)));
    }
    drop(listener);
    drain(connections.shutdown()).await;
}

/// The next connection, or nothing once told to stop.
pub(super) async fn accept(listener: &TcpListener, stop: &CancellationToken) -> Option<(TcpStream, IpAddr)> {
    loop {
        let accepted = stop.run_until_cancelled(listener.accept()).await?;
        match accepted.and_then(|(stream, peer)| stream.set_nodelay(true).map(|()| (stream, peer.ip()))) {
            Ok(connection) => return Some(connection),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

pub(super) async fn drain(finished: impl Future<Output = ()>) {
    if tokio::time::timeout(DRAIN, finished).await.is_err() {
        tracing::warn!("stopping with requests still in flight");
    }
}
