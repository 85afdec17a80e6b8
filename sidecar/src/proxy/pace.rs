//! Limits how many queries have their panes built at once, and leaves a struggling store alone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Shared;
use super::audit::Schedule;
use super::plans::Standing;
use crate::config::Operation;
use crate::model::{Reason, Result};

/// Builds that a client waits for, because it has asked to.
const AWAITED_AT_ONCE: usize = 8;
/// Builds in the background that may wait for their turn. A query beyond them is built at a later ask.
const MOST_QUEUED: usize = 256;
/// After the store fails a build, none starts for the first of these, doubling up to the second.
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

/// The pace of one store.
pub struct Pace {
    shared: Arc<Shared>,
    pub audits: Mutex<Schedule>,
    awaited: Semaphore,
    background: Semaphore,
    queue: Semaphore,
    backoff: Mutex<Backoff>,
}

struct Backoff {
    until: Instant,
    next_pause: Duration,
}

impl Pace {
    pub fn new(shared: &Arc<Shared>, in_background_at_once: usize) -> Arc<Self> {
        let [awaited, background, queue] = [AWAITED_AT_ONCE, in_background_at_once, MOST_QUEUED].map(Semaphore::new);
        let backoff = Mutex::new(Backoff { until: Instant::now(), next_pause: PAUSES.0 });
        Arc::new(Self { shared: shared.clone(), audits: Mutex::default(), awaited, background, queue, backoff })
    }

    pub async fn awaited(&self) -> Result<SemaphorePermit<'_>> {
        self.awaited.acquire().await.map_err(|_| Reason::Internal)
    }

    /// Notes the status of a forwarded query.
    pub fn note_reply(&self, status: StatusCode) {
        if matches!(status.as_u16(), 429 | 502..=504) {
            let mut backoff = self.backoff.lock();
            backoff.until = backoff.until.max(Instant::now() + PAUSES.0);
        }
    }

    /// Runs `work`, which nobody waits for, once it has a turn and the store is well. It ends with its generation.
    pub async fn in_background<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.shared.ended.run_until_cancelled(self.in_turn(work)).await.unwrap_or(Err(Reason::Cancelled))
    }

    async fn in_turn<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let _place = self.queue.try_acquire().map_err(|_| Reason::OverBudget)?;
        let _turn = self.background.acquire().await;
        loop {
            let until = self.backoff.lock().until;
            if until <= Instant::now() {
                break;
            }
            tokio::time::sleep_until(until.into()).await;
        }
        (self.shared.control().mode != Operation::Forward).then_some(()).ok_or(Reason::SwitchedOff)?;
        let outcome = work.await;
        let mut backoff = self.backoff.lock();
        match outcome {
            Ok(_) => backoff.next_pause = PAUSES.0,
            Err(Reason::StoreError) => {
                let pause = backoff.next_pause;
                *backoff = Backoff { until: Instant::now() + pause, next_pause: PAUSES.1.min(2 * pause) };
            }
            Err(_) => {}
        }
        outcome
    }

    /// Builds the panes of a query whose standing has agreed to `start_warming`.
    pub async fn warm<T>(&self, standing: &Mutex<Standing>, build: impl Future<Output = Result<T>>) {
        let mut took = None;
        let timed = async {
            let (began, outcome) = (Instant::now(), build.await);
            took = Some(began.elapsed());
            outcome
        };
        if let Err(reason) = self.in_background(timed).await {
            tracing::debug!(reason = reason.name(), "panes were not built for a costly query");
        }
        standing.lock().stop_warming(took);
    }
}
