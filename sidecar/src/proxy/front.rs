//! Where each store is, and where Transom listens in front of it.

use std::net::SocketAddr;

use serde::Serialize;

use crate::config::Config;
use crate::trial::Store;

#[derive(Serialize)]
pub struct Front {
    pub store: Store,
    pub listen: SocketAddr,
    /// Without credentials.
    pub upstream: String,
}

impl Front {
    pub fn all(Config { prometheus, clickhouse, postgres, .. }: &Config) -> Vec<Self> {
        let front = |store, listen, upstream: &dyn ToString| Self { store, listen, upstream: upstream.to_string() };
        let prometheus = prometheus.iter().map(|it| front(Store::Prometheus, it.listen, &it.upstream));
        let clickhouse = clickhouse.iter().map(|it| front(Store::ClickHouse, it.listen, &it.upstream));
        let postgres = postgres.iter().map(|it| front(Store::Postgres, it.listen, &it.upstream));
        prometheus.chain(clickhouse).chain(postgres).collect()
    }
}
