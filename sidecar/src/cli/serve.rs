//! `transom serve`: starts the listeners, and drains them on SIGINT or SIGTERM.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::proxy::prometheus::Proxy;
use crate::proxy::{Shared, admin, server};

pub async fn serve(shared: Arc<Shared>, config: &Config) -> anyhow::Result<()> {
    let section =
        config.prometheus.as_ref().context("no store is set: pass `--prometheus URL`, or add [prometheus]")?;
    let proxy = Proxy::new(shared.clone(), section, &config.query)?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // The admin listener comes last, so that it is ready only when all are.
    let (listener, admin) = (bind("prometheus", section.listen).await?, bind("admin", config.admin.listen).await?);
    tracing::info!("serving {} on http://{}", section.upstream, listener.local_addr()?);
    tracing::info!("metrics are on http://{}/metrics", admin.local_addr()?);
    let stop = CancellationToken::new();
    let upkeep = tokio::spawn(proxy.clone().keep_up());
    let servers = [
        tokio::spawn(server::serve(listener, stop.clone(), move |request, peer| proxy.clone().handle(request, peer))),
        tokio::spawn(server::serve(admin, stop.clone(), move |request, _| {
            std::future::ready(admin::page(&shared, request.uri().path()))
        })),
    ];
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    tracing::info!("finishing the requests in flight");
    stop.cancel();
    upkeep.abort();
    futures_util::future::try_join_all(servers).await?;
    Ok(())
}

async fn bind(section: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("`{section}.listen`: cannot listen on {address}"))
}
