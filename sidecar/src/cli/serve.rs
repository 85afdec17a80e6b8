//! `transom serve`: starts the listeners, reloads on SIGHUP, and drains on SIGINT or SIGTERM.

use std::net::SocketAddr;
use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::settings::NO_STORE;
use crate::config::{Config, Front};
use crate::proxy::listener::Listener;
use crate::proxy::sidecar::{Loader, Sidecar};
use crate::proxy::{Shared, admin, server};
use crate::trial::Store;

const FIXED: &str = "a reload neither adds nor removes a store";

pub async fn serve(shared: Arc<Shared>, config: Config, load: Loader) -> anyhow::Result<()> {
    anyhow::ensure!(!config.fronts().is_empty(), NO_STORE);
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut hangup = signal(SignalKind::hangup())?;
    // The usual soft limit of 1,024 files is below what the listeners admit.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    let (admin, memory, fronts) = (config.admin.listen, config.memory.as_u64(), config.fronts());
    let bind = async |section: &str, address: SocketAddr, what: &str| {
        let listener = Listener::bind(section, address, memory).await?;
        tracing::info!("serving {what} on {}", listener.address()?);
        anyhow::Ok(listener)
    };
    let (sidecar, stop, mut servers) = (Sidecar::new(config, shared, load)?, CancellationToken::new(), JoinSet::new());
    for Front { store, listen, upstream, .. } in fronts {
        let (listener, stop) = (bind(store.into(), listen, &upstream).await?, stop.clone());
        let (doors, sidecar) = (sidecar.clone(), sidecar.clone());
        match store {
            Store::Prometheus => {
                let handle = move |it, peer| sidecar.generation().prometheus.clone().expect(FIXED).handle(it, peer);
                servers.spawn(server::serve(listener, stop, move || doors.doors().prometheus.clone(), handle))
            }
            Store::ClickHouse => {
                let handle = move |it, peer| sidecar.generation().clickhouse.clone().expect(FIXED).handle(it, peer);
                servers.spawn(server::serve(listener, stop, move || doors.doors().clickhouse.clone(), handle))
            }
            Store::Postgres => {
                servers.spawn(sidecar.generation().postgres.clone().expect(FIXED).serve(listener, stop)?)
            }
        };
    }
    sidecar.generation().recall().await;
    // The admin listener comes last, so that it is ready only when all are.
    let (listener, doors, pages) = (bind("admin", admin, "the status page").await?, sidecar.clone(), sidecar.clone());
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
