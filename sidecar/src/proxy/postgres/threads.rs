//! The threads that relay. Each has a runtime of its own, which spares every message the wake-ups with which a shared
//! runtime spreads its work.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::runtime::{Builder, Handle};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// One relaying thread keeps about this many of the store's cores busy.
const CORES_PER_THREAD: usize = 4;
/// With two, one relays while the other waits for its core.
const FEWEST_THREADS: usize = 2;
/// How long a thread looks for the next message before it sleeps. Going to sleep and being woken costs about as much.
const POLLING: Duration = Duration::from_micros(60);
/// A thread that had to wait this long for its core shares that with long work, and gets it back sooner by sleeping.
const CROWDED: Duration = Duration::from_millis(1);
const REST: Duration = Duration::from_millis(100);

pub struct RelayThread {
    pub runtime: Handle,
    /// To be notified whenever a session has relayed something.
    pub traffic: Arc<Notify>,
}

impl RelayThread {
    pub fn start_all(stopped: &CancellationToken) -> io::Result<Vec<Self>> {
        let cores = std::thread::available_parallelism()?.get();
        let count = cores.div_ceil(CORES_PER_THREAD).max(FEWEST_THREADS).min(cores);
        (0..count).map(|_| Self::start(stopped.clone())).collect()
    }

    fn start(stopped: CancellationToken) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let thread = Self { runtime: runtime.handle().clone(), traffic: Arc::default() };
        runtime.spawn(stay_awake(thread.traffic.clone()));
        std::thread::Builder::new().name("relay".into()).spawn(move || runtime.block_on(stopped.cancelled()))?;
        Ok(thread)
    }
}

/// Keeps the thread from sleeping while messages follow each other closely. Any other thread that wants the core gets it.
async fn stay_awake(traffic: Arc<Notify>) {
    loop {
        let asleep = Instant::now();
        traffic.notified().await;
        let mut last = Instant::now();
        let mut is_dense = last - asleep < 2 * POLLING;
        while is_dense {
            let before = Instant::now();
            std::thread::yield_now();
            if before.elapsed() > CROWDED {
                tokio::time::sleep(REST).await;
                break;
            }
            // The runtime looks at its sockets, and runs the sessions that are ready, before it comes back here.
            tokio::task::yield_now().await;
            match traffic.notified().now_or_never() {
                Some(()) => last = Instant::now(),
                None => is_dense = last.elapsed() < POLLING,
            }
        }
    }
}
