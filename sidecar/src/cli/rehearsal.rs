//! A Transom for the length of one command. It leaves alone all that a server with the same settings keeps.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use bytesize::ByteSize;
use tokio_util::sync::CancellationToken;

use super::settings::load_plugins;
use crate::config::{Config, Operation};
use crate::proxy::Shared;
use crate::proxy::listener::Listener;
use crate::proxy::sidecar::Sidecar;
use crate::trial::Store;

/// Stores no panes. The crash markers of plugins go to the user's own folder unless `data_dir` is this user's Transom's,
/// since a server could not write to what another user has made there.
pub fn set_apart(config: &mut Config) {
    let is_own = |folder: &Path| folder.metadata().is_ok_and(|it| it.uid() == rustix::process::geteuid().as_raw());
    if !(is_own(&config.data_dir.join("plugins")) || is_own(&config.data_dir) && config.check_data_dir().is_ok()) {
        config.data_dir = Config::default().data_dir;
    }
    config.storage.max_size = ByteSize(0);
    (config.control.mode, config.control.request_headers, config.control.audit) = (Operation::Accelerate, true, 0.0);
}

pub fn shared(config: &mut Config) -> anyhow::Result<Arc<Shared>> {
    set_apart(config);
    Shared::new(config, load_plugins(config)?)
}

/// All that a server builds before it listens.
pub fn sidecar(mut config: Config) -> anyhow::Result<Arc<Sidecar>> {
    let shared = shared(&mut config)?;
    Sidecar::new(config, shared, Box::new(|| anyhow::bail!("only a server reloads")))
}

/// Serves each store on a free port of loopback, until the runtime ends.
pub async fn listen(sidecar: &Sidecar, memory: ByteSize) -> anyhow::Result<Vec<(Store, SocketAddr)>> {
    let (generation, mut addresses) = (sidecar.generation(), Vec::new());
    for store in generation.fronts.iter().map(|front| front.store) {
        let listener = Listener::bind(store.into(), (Ipv4Addr::LOCALHOST, 0).into(), memory.as_u64()).await?;
        addresses.push((store, listener.address()?));
        generation.serve_privately(store, listener, CancellationToken::new())?;
    }
    Ok(addresses)
}
