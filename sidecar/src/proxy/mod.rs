//! The listeners, and for each store the way from a request to its reply.

pub mod admin;
pub mod clickhouse;
mod forward;
mod headers;
mod plans;
pub mod postgres;
pub mod prometheus;
pub mod server;
pub mod sql;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use crate::archive::Archive;
use crate::config::Accuracy;
use crate::metrics::Metrics;
use crate::model::{Reason, Result};
use crate::panes::PaneStore;
use crate::plugins::Registry;

pub type Response = http::Response<reqwest::Body>;

/// What the proxies of all stores have in common.
pub struct Shared {
    pub store: Arc<PaneStore>,
    pub archive: Arc<Archive>,
    pub plugins: Arc<Registry>,
    pub metrics: Metrics,
    pub max_staleness: Duration,
    pub accuracy: Vec<Accuracy>,
    plans: plans::Plans,
}

impl Shared {
    pub fn new(config: &crate::config::Config, plugins: Registry) -> anyhow::Result<Arc<Self>> {
        let (store, metrics) = (Arc::new(PaneStore::new(config.memory.as_u64())), Metrics::default());
        Ok(Arc::new(Self {
            archive: Archive::open(&config.storage, &config.data_dir, store.clone(), metrics.archive.clone())?.into(),
            store,
            plugins: Arc::new(plugins),
            metrics,
            max_staleness: config.max_staleness,
            accuracy: config.accuracy.clone(),
            plans: plans::Plans::default(),
        }))
    }
}

fn response(status: http::StatusCode, content_type: &'static str, body: impl Into<reqwest::Body>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static(content_type));
    response
}

/// Runs CPU work away from the I/O threads. A panic in it forwards the request.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or(Err(Reason::Internal))
}
