//! `transom serve`: starts the listeners, reloads on SIGHUP, and drains on SIGINT or SIGTERM.

use std::net::SocketAddr;
use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::proxy::listener::Listener;
use crate::proxy::sidecar::{Loader, Sidecar};
use crate::proxy::{Shared, admin, server};

const FIXED: &str = "a reload neither adds nor removes a store";

pub async fn serve(shared: Arc<Shared>, config: Config, load: Loader) -> anyhow::Result<()> {
    let prometheus = config.prometheus.as_ref().map(|it| (it.listen, it.upstream.to_string()));
    let clickhouse = config.clickhouse.as_ref().map(|it| (it.listen, it.upstream.to_string()));
    let postgres = config.postgres.as_ref().map(|it| (it.listen, it.upstream.to_string()));
    let has_store = prometheus.is_some() || clickhouse.is_some() || postgres.is_some();
    anyhow::ensure!(has_store, "no store is set: pass `--prometheus URL`, `--clickhouse URL` or `--postgres URL`");
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut hangup = signal(SignalKind::hangup())?;
    // The usual soft limit of 1,024 files is below what the listeners admit.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    let (admin, memory) = ((config.admin.listen, "its own pages".into()), config.memory.as_u64());
    let bind = async |section: &str, (address, what): (SocketAddr, String)| {
        let listener = Listener::bind(section, address, memory).await?;
        tracing::info!("serving {what} on {}", listener.address()?);
        anyhow::Ok(listener)
    };
    let (sidecar, stop, mut servers) = (Sidecar::new(config, shared, load)?, CancellationToken::new(), JoinSet::new());
    if let Some(section) = prometheus {
        let (listener, doors, sidecar) = (bind("prometheus", section).await?, sidecar.clone(), sidecar.clone());
        let handle = move |request, peer| sidecar.generation().prometheus.clone().expect(FIXED).handle(request, peer);
        servers.spawn(server::serve(listener, stop.clone(), move || doors.doors().prometheus.clone(), handle));
    }
    if let Some(section) = clickhouse {
        let (listener, doors, sidecar) = (bind("clickhouse", section).await?, sidecar.clone(), sidecar.clone());
        let handle = move |request, peer| sidecar.generation().clickhouse.clone().expect(FIXED).handle(request, peer);
        servers.spawn(server::serve(listener, stop.clone(), move || doors.doors().clickhouse.clone(), handle));
    }
    if let Some((section, proxy)) = postgres.zip(sidecar.generation().postgres.clone()) {
        servers.spawn(proxy.serve(bind("postgres", section).await?, stop.clone())?);
    }
    sidecar.generation().recall().await;
    // The admin listener comes last, so that it is ready only when all are.
    let (listener, doors, pages) = (bind("admin", admin).await?, sidecar.clone(), sidecar.clone());
    let handle = move |request, peer| admin::handle(pages.clone(), request, peer);
    sidecar.generation().start();
    servers.spawn(server::serve(listener, stop.clone(), move || doors.doors().admin.clone(), handle));
    loop {
        tokio::select! {
            _ = hangup.recv() => drop(tokio::spawn(sidecar.clone().reload())),
            _ = interrupt.recv() => break,
            _ = terminate.recv() => break,
        }
    }
    tracing::info!("finishing the requests in flight");
    stop.cancel();
    sidecar.generation().stop();
    servers.join_all().await;
    sidecar.generation().shared.archive.close().await;
    Ok(())
}
