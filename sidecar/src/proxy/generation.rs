//! One generation: the proxies of one set of plans, grants and plugins. It shares no panes with any other.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::listener::Listener;
use super::{Shared, clickhouse, postgres, prometheus, server};
use crate::config::{Config, Front};
use crate::trial::Store;

const RECALL_AWAITED: Duration = Duration::from_secs(5);

/// Dropping it stops its upkeep. Requests in flight keep what they need of it.
pub struct Generation {
    pub shared: Arc<Shared>,
    pub prometheus: Option<Arc<prometheus::Proxy>>,
    pub clickhouse: Option<Arc<clickhouse::Proxy>>,
    pub postgres: Option<Arc<postgres::Proxy>>,
    pub fronts: Vec<Front>,
    upkeep: parking_lot::Mutex<JoinSet<()>>,
}

impl Generation {
    /// Must be called inside the runtime. Nothing reaches a store before `start`.
    pub fn new(shared: Arc<Shared>, config: &Config) -> anyhow::Result<Self> {
        let queries = &config.query;
        let prometheus = config.prometheus.as_ref().map(|it| prometheus::Proxy::new(shared.clone(), it, queries));
        let clickhouse = config.clickhouse.as_ref().map(|it| clickhouse::Proxy::new(shared.clone(), it, queries));
        let postgres = config.postgres.as_ref().map(|it| postgres::Proxy::new(shared.clone(), it, queries));
        let (prometheus, clickhouse, postgres) =
            (prometheus.transpose()?, clickhouse.transpose()?, postgres.transpose()?);
        Ok(Self { shared, prometheus, clickhouse, postgres, fronts: config.fronts(), upkeep: Default::default() })
    }

    pub fn start(&self) {
        let mut upkeep = self.upkeep.lock();
        self.prometheus.iter().for_each(|proxy| drop(upkeep.spawn(proxy.clone().keep_up())));
        self.clickhouse.iter().for_each(|proxy| drop(upkeep.spawn(proxy.clone().keep_up())));
        self.postgres.iter().for_each(|proxy| drop(upkeep.spawn(proxy.clone().keep_up())));
    }

    /// Serves one store for Transom's own use until told to stop. No later generation takes over.
    pub fn serve_privately(&self, store: Store, listener: Listener, stop: CancellationToken) -> anyhow::Result<()> {
        let unset = || format!("the settings have no `[{store}]`");
        match store {
            Store::Prometheus => {
                let proxy = self.prometheus.clone().with_context(unset)?;
                tokio::spawn(server::serve(listener, stop, || None, move |it, peer| proxy.clone().handle(it, peer)))
            }
            Store::ClickHouse => {
                let proxy = self.clickhouse.clone().with_context(unset)?;
                tokio::spawn(server::serve(listener, stop, || None, move |it, peer| proxy.clone().handle(it, peer)))
            }
            Store::Postgres => tokio::spawn(self.postgres.clone().with_context(unset)?.serve(listener, stop)?),
        };
        Ok(())
    }

    /// Takes up the plans of an earlier process. What takes too long goes on in the background.
    pub async fn recall(&self) {
        let Some(proxy) = self.prometheus.clone() else { return };
        let (done, is_done) = tokio::sync::oneshot::channel();
        self.upkeep.lock().spawn(async move {
            proxy.recall().await;
            let _ = done.send(());
        });
        let _ = tokio::time::timeout(RECALL_AWAITED, is_done).await;
    }

    pub fn stop(&self) {
        self.upkeep.lock().abort_all();
        self.shared.ended.cancel();
    }

    /// Ends this generation, once `next` takes all new requests.
    pub fn hand_over(&self, next: &Self) {
        self.stop();
        self.shared.archive.stop_writing();
        self.postgres.iter().zip(&next.postgres).for_each(|(old, new)| old.hand_over(new));
        // No later generation can name these panes, nor those that a load in flight still adds.
        self.shared.store.purge(|_| true);
    }
}
