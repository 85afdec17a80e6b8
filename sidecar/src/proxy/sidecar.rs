//! The running process: the settings and the generation in force, and the ways to change them without a restart.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio_rustls::TlsAcceptor;

use super::Shared;
use super::admin::Guard;
use super::generation::Generation;
use crate::config::{Config, Control, Operation};
use crate::plugins::Registry;
use crate::tls;

/// Reads the settings and the plugins as they are at that moment.
pub type Loader = Box<dyn Fn() -> anyhow::Result<(Config, Registry)> + Send + Sync>;

pub struct Sidecar {
    generation: ArcSwap<Generation>,
    doors: ArcSwap<Doors>,
    /// Held while anything changes.
    config: Mutex<Config>,
    load: Loader,
}

/// What guards the HTTP listeners. It changes without a new generation.
pub struct Doors {
    pub guard: Guard,
    pub admin: Option<TlsAcceptor>,
    pub prometheus: Option<TlsAcceptor>,
    pub clickhouse: Option<TlsAcceptor>,
}

impl Doors {
    fn new(config: &Config) -> anyhow::Result<Self> {
        let acceptor = |section: &str, files: Option<tls::Files>| {
            let server = files.map_or(Ok(None), |files| files.server(b"http/1.1"));
            anyhow::Ok(server.with_context(|| format!("[{section}]"))?.map(|server| server.acceptor))
        };
        let Config { admin, prometheus, clickhouse, .. } = config;
        Ok(Self {
            guard: Guard(admin.token()?),
            admin: acceptor("admin", Some(admin.listen_certificate()))?,
            prometheus: acceptor("prometheus", prometheus.as_ref().map(|it| it.listen_certificate()))?,
            clickhouse: acceptor("clickhouse", clickhouse.as_ref().map(|it| it.listen_certificate()))?,
        })
    }
}

impl Sidecar {
    /// Must be called inside the runtime.
    pub fn new(config: Config, shared: Arc<Shared>, load: Loader) -> anyhow::Result<Arc<Self>> {
        let (doors, generation) = (Doors::new(&config)?, Generation::new(shared, &config)?);
        let (doors, generation) = (ArcSwap::from_pointee(doors), ArcSwap::from_pointee(generation));
        Ok(Arc::new(Self { generation, doors, config: config.into(), load }))
    }

    pub fn generation(&self) -> Arc<Generation> {
        self.generation.load_full()
    }

    pub fn doors(&self) -> Arc<Doors> {
        self.doors.load_full()
    }

    /// Reads the settings again, and logs the outcome. After an error the old ones stay in force.
    pub async fn reload(self: Arc<Self>) -> anyhow::Result<&'static str> {
        let metrics = self.generation().shared.metrics.clone();
        let outcome = tokio::task::spawn_blocking(move || self.apply_settings()).await?;
        metrics.count_reload(outcome.is_ok());
        match &outcome {
            Ok(what) => tracing::info!("reloaded the settings: {what}"),
            Err(error) => tracing::error!("the old settings stay in force: {error:#}"),
        }
        outcome
    }

    fn apply_settings(&self) -> anyhow::Result<&'static str> {
        let mut current = self.config.lock();
        let ((config, plugins), shared) = ((self.load)()?, self.generation().shared.clone());
        let fixed = current.fixed().into_iter().zip(config.fixed()).find(|(old, new)| old != new);
        ensure!(fixed.is_none(), "`{}` changes only with a restart", fixed.map_or("", |((key, _), _)| key));
        let was_skipped = |what: &str| shared.plugins.skipped().iter().any(|old| old.what == what);
        if let Some(broken) = plugins.skipped().iter().find(|new| !was_skipped(&new.what)) {
            bail!("the plugin {} cannot be used: {}", broken.what, broken.cause);
        }
        let is_new = (current.fingerprint, shared.plugins.fingerprint()) != (config.fingerprint, plugins.fingerprint());
        let doors = Doors::new(&config)?;
        let next = is_new
            .then(|| Generation::new(Shared::after(Some(&shared), &config, plugins.into())?, &config))
            .transpose()?;
        shared.control.store(config.control.clone().into());
        self.doors.store(doors.into());
        next.into_iter().for_each(|next| self.begin(next));
        *current = config;
        Ok(if is_new { "a new generation has begun" } else { "the panes stay" })
    }

    /// Drops all panes and learned plans, stored ones too.
    pub async fn purge(self: Arc<Self>) -> anyhow::Result<()> {
        let purge = move || {
            let (config, shared) = (self.config.lock(), self.generation().shared.clone());
            let next = Generation::new(Shared::after(Some(&shared), &config, shared.plugins.clone())?, &config)?;
            shared.archive.stop_writing();
            let removed = tokio::runtime::Handle::current().block_on(shared.archive.purge());
            self.begin(next);
            tracing::info!("purged the panes");
            removed.map(drop).context("the panes in memory are gone, but the stored ones could not be removed")
        };
        tokio::task::spawn_blocking(purge).await?
    }

    /// Holds until the settings are next read.
    pub fn switch(&self, mode: Operation) {
        self.generation().shared.control.rcu(|control| {
            let mut control = Control::clone(control);
            control.mode = mode;
            control
        });
        tracing::info!(%mode, "switched the mode");
    }

    fn begin(&self, next: Generation) {
        let next = Arc::new(next);
        self.generation.swap(next.clone()).hand_over(&next);
        next.shared.metrics.generation.inc();
        next.start();
    }
}
