//! A scripted HTTP server, for what a real store cannot be made to do: echo, stall, or route by tenant.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use reqwest::Body;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};

use crate::client::RUNTIME;
use crate::{Client, block_on};

type Handler = dyn Fn(Request<Bytes>) -> Result<Response<Body>> + Send + Sync;

pub struct Mock {
    pub client: Client,
    server: JoinHandle<()>,
}

impl Mock {
    /// Serves every request with `handler`, which may block. Its errors become status 500.
    pub fn start(handler: impl Fn(Request<Bytes>) -> Result<Response<Body>> + Send + Sync + 'static) -> Result<Mock> {
        let listener = block_on(TcpListener::bind("127.0.0.1:0"))?;
        let client = Client::new(format!("http://{}", listener.local_addr()?))?;
        Ok(Mock { client, server: RUNTIME.spawn(serve(listener, Arc::new(handler))) })
    }

    pub fn url(&self) -> &str {
        self.client.url()
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(listener: TcpListener, handler: Arc<Handler>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        // Only speed depends on it.
        let _ = stream.set_nodelay(true);
        let handler = handler.clone();
        let service = service_fn(move |request| {
            let response = respond(request, handler.clone());
            async { Ok::<_, Infallible>(response.await.unwrap_or_else(failure)) }
        });
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn respond(request: Request<Incoming>, handler: Arc<Handler>) -> Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, body.collect().await?.to_bytes());
    tokio::task::spawn_blocking(move || handler(request)).await?
}

fn failure(error: anyhow::Error) -> Response<Body> {
    let mut response = Response::new(format!("{error:#}").into());
    *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
    response
}
