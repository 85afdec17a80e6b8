//! `transom serve`: starts the listeners, and drains them on SIGINT or SIGTERM.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::proxy::{Shared, admin, clickhouse, postgres, prometheus, server};

pub async fn serve(shared: Arc<Shared>, config: &Config) -> anyhow::Result<()> {
    let has_store = config.prometheus.is_some() || config.postgres.is_some() || config.clickhouse.is_some();
    anyhow::ensure!(has_store, "no store is set: pass `--prometheus URL`, `--clickhouse URL` or `--postgres URL`");
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (stop, mut servers, mut upkeep) = (CancellationToken::new(), Vec::new(), JoinSet::new());
    if let Some(section) = &config.prometheus {
        let proxy = prometheus::Proxy::new(shared.clone(), section, &config.query)?;
        let listener = bind("prometheus", section.listen).await?;
        tracing::info!("serving {} on http://{}", section.upstream, listener.local_addr()?);
        upkeep.spawn(proxy.clone().keep_up());
        let handle = move |request, peer| proxy.clone().handle(request, peer);
        servers.push(tokio::spawn(server::serve(listener, stop.clone(), handle)));
    }
    if let Some(section) = &config.postgres {
        let proxy = postgres::Proxy::new(shared.clone(), section, &config.query)?;
        let listener = bind("postgres", section.listen).await?;
        tracing::info!("serving {} on postgres://{}", section.upstream, listener.local_addr()?);
        upkeep.spawn(proxy.clone().keep_up());
        servers.push(tokio::spawn(proxy.serve(listener, stop.clone())?));
    }
    if let Some(section) = &config.clickhouse {
        let proxy = clickhouse::Proxy::new(shared.clone(), section, &config.query)?;
        let listener = bind("clickhouse", section.listen).await?;
        tracing::info!("serving {} on http://{}", section.upstream, listener.local_addr()?);
        upkeep.spawn(proxy.clone().keep_up());
        let handle = move |request, peer| proxy.clone().handle(request, peer);
        servers.push(tokio::spawn(server::serve(listener, stop.clone(), handle)));
    }
    // The admin listener comes last, so that it is ready only when all are.
    let admin = bind("admin", config.admin.listen).await?;
    tracing::info!("metrics are on http://{}/metrics", admin.local_addr()?);
    let archive = shared.archive.clone();
    servers.push(tokio::spawn(server::serve(admin, stop.clone(), move |request, _| {
        std::future::ready(admin::page(&shared, request.uri().path()))
    })));
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    tracing::info!("finishing the requests in flight");
    stop.cancel();
    upkeep.abort_all();
    futures_util::future::try_join_all(servers).await?;
    archive.close().await;
    Ok(())
}

async fn bind(section: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("`{section}.listen`: cannot listen on {address}"))
}
