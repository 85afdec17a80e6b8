//! A way into a proxy for one run. The proxy's own listener would take the run for a caller on loopback.

use std::net::{IpAddr, SocketAddr};

use anyhow::Context;
use tokio_util::sync::CancellationToken;

use crate::proxy::generation::Generation;
use crate::proxy::listener::Listener;
use crate::trial::Store;

/// Serves on a loopback port until told to stop. Whoever else finds that port gains nothing by it: it grants
/// loopback's rights only if the proxy's own listener does.
pub async fn open(
    generation: &Generation,
    store: Store,
    peer: IpAddr,
    stop: CancellationToken,
) -> anyhow::Result<SocketAddr> {
    let front = generation.fronts.iter().find(|front| front.store == store);
    let listen = front.with_context(|| format!("the settings have no `[{store}]`"))?.listen;
    let peer = as_seen_by(listen.ip().to_canonical(), peer.to_canonical())
        .with_context(|| format!("`{store}.listen` is open to Transom's own machine alone, and so is this box"))?;
    let listener = Listener::private(peer).await?;
    let address = listener.address()?;
    generation.serve_privately(store, listener, stop)?;
    Ok(address)
}

/// The address that `peer` would have at a listener. Nothing if it cannot reach that.
fn as_seen_by(listener: IpAddr, peer: IpAddr) -> Option<IpAddr> {
    match (peer.is_loopback(), listener.is_loopback()) {
        (false, true) => None,
        (true, false) if !listener.is_unspecified() => Some(listener),
        _ => Some(peer),
    }
}
