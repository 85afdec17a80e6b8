//! Accepts connections, up to a limit.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

/// A listener takes one connection for so much of `memory`.
const MEMORY_PER_CONNECTION: u64 = 1 << 20;
const PRIVATE_CONNECTIONS: usize = 8;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// So many clients at once are told why they are turned away, each for at most so long. Others are just closed.
const REFUSALS: (usize, Duration) = (64, Duration::from_secs(1));

pub struct Listener {
    socket: TcpListener,
    places: Arc<Semaphore>,
    refusals: Arc<Semaphore>,
    limit: usize,
    /// Whom all its connections count as coming from.
    on_behalf_of: Option<IpAddr>,
}

/// It counts against the limit until `place` is dropped.
pub struct Connection {
    pub stream: TcpStream,
    pub peer: IpAddr,
    pub place: OwnedSemaphorePermit,
}

impl Listener {
    pub async fn bind(section: &str, address: SocketAddr, memory: u64) -> anyhow::Result<Self> {
        let socket = TcpListener::bind(address).await;
        let socket = socket.with_context(|| format!("`{section}.listen`: cannot listen on {address}"))?;
        Ok(Self::on(socket, (memory / MEMORY_PER_CONNECTION) as usize, None))
    }

    /// On any free port of loopback, for connections that Transom itself makes on behalf of `peer`.
    pub async fn private(peer: IpAddr) -> std::io::Result<Self> {
        Ok(Self::on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, PRIVATE_CONNECTIONS, Some(peer)))
    }

    fn on(socket: TcpListener, limit: usize, on_behalf_of: Option<IpAddr>) -> Self {
        let [places, refusals] = [limit, REFUSALS.0].map(|count| Semaphore::new(count).into());
        Self { socket, places, refusals, limit, on_behalf_of }
    }

    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// The next connection, or nothing once told to stop. `refusal` words a cause in the listener's protocol.
    pub async fn accept(&self, stop: &CancellationToken, refusal: fn(&str) -> Vec<u8>) -> Option<Connection> {
        loop {
            let accepted = stop.run_until_cancelled(self.socket.accept()).await?;
            match accepted.and_then(|(stream, peer)| stream.set_nodelay(true).map(|()| (stream, peer.ip()))) {
                Ok((stream, peer)) => match self.places.clone().try_acquire_owned() {
                    Ok(place) => return Some(Connection { stream, peer: self.on_behalf_of.unwrap_or(peer), place }),
                    Err(_) => self.refuse(stream, refusal),
                },
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    fn refuse(&self, mut stream: TcpStream, refusal: fn(&str) -> Vec<u8>) {
        let Ok(turn) = self.refusals.clone().try_acquire_owned() else { return };
        let reply = refusal(&format!("Transom has {} connections, all that its `memory` allows", self.limit));
        tokio::spawn(tokio::time::timeout(REFUSALS.1, async move {
            let _turn = turn;
            // A client takes a reply that comes before its request for a broken connection.
            stream.readable().await?;
            stream.write_all(&reply).await?;
            stream.shutdown().await?;
            // Closing with input unread would reset the connection, and lose the reply.
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        }));
    }
}
