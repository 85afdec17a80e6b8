//! The listeners, and for each store the way from a request to its reply.

pub mod admin;
mod audit;
pub mod clickhouse;
mod exchange;
mod forward;
mod generation;
mod headers;
mod journal;
mod lead;
pub mod listener;
mod pace;
mod plans;
pub mod postgres;
pub mod prometheus;
mod reading;
pub mod server;
pub mod sidecar;
pub mod sql;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;

pub use self::plans::COSTLY;
use crate::archive::Archive;
use crate::config::{Accuracy, Config, Control};
use crate::metrics::Metrics;
use crate::model::{Reason, Result};
use crate::panes::PaneStore;
use crate::plugins::Registry;

pub type Response = http::Response<reqwest::Body>;

/// What the proxies of one generation have in common.
pub struct Shared {
    pub store: Arc<PaneStore>,
    pub archive: Arc<Archive>,
    pub plugins: Arc<Registry>,
    pub metrics: Arc<Metrics>,
    pub max_staleness: Duration,
    pub accuracy: Vec<Accuracy>,
    control: Arc<ArcSwap<Control>>,
    auditor: Arc<audit::Auditor>,
    journal: Arc<journal::Journal>,
    plans: plans::Plans,
    /// Cancelled once another generation has taken over.
    ended: CancellationToken,
}

impl Shared {
    /// Must be called inside the runtime.
    pub fn new(config: &Config, plugins: Registry) -> anyhow::Result<Arc<Self>> {
        Self::after(None, config, plugins.into())
    }

    /// The memory budget, the metrics, the controls, the audits and the journal pass from each generation to the next.
    fn after(earlier: Option<&Self>, config: &Config, plugins: Arc<Registry>) -> anyhow::Result<Arc<Self>> {
        let (store, metrics, control, auditor) = match earlier {
            Some(it) => (it.store.clone(), it.metrics.clone(), it.control.clone(), it.auditor.clone()),
            None => {
                let (store, control) = (PaneStore::for_process(config.memory.as_u64()), config.control.clone());
                (Arc::new(store), Arc::<Metrics>::default(), ArcSwap::from_pointee(control).into(), Arc::default())
            }
        };
        let journal = earlier.map_or_else(|| journal::Journal::new(metrics.clone()), |it| it.journal.clone());
        let archive = Archive::open(&config.storage, &config.data_dir, store.clone(), metrics.archive.clone())?.into();
        let (max_staleness, accuracy, (plans, ended)) =
            (config.max_staleness, config.accuracy.clone(), Default::default());
        Ok(Arc::new(Self {
            store,
            archive,
            plugins,
            metrics,
            max_staleness,
            accuracy,
            control,
            auditor,
            journal,
            plans,
            ended,
        }))
    }

    fn control(&self) -> Arc<Control> {
        self.control.load_full()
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
