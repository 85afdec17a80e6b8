//! The asks that are on their way through panes at one time, and their turns at a thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::model::{Reason, Result};

/// Each thread keeps megabytes of the allocator's pages, so there is one turn for so many bytes of the pane store.
const BYTES_PER_TURN: usize = 16 << 20;
const MOST_TURNS: usize = 256;
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub struct Crowd {
    size: AtomicU32,
    /// Asks that may wait long for the store have the second, so that they hold up no others.
    turns: [Arc<Semaphore>; 2],
}

/// An ask that counts as one of the crowd until this is dropped.
pub struct Member<'a>(&'a Crowd);

impl Crowd {
    pub fn new(capacity: usize) -> Self {
        let turns = (capacity / BYTES_PER_TURN).clamp(1, MOST_TURNS);
        Self { size: 0.into(), turns: [turns; 2].map(|turns| Semaphore::new(turns).into()) }
    }

    pub fn join(&self) -> Member<'_> {
        self.size.fetch_add(1, Relaxed);
        Member(self)
    }

    /// How much longer than `alone` a forwarded query could take, if the whole crowd were forwarded with it.
    pub fn delay(&self, alone: Duration) -> Duration {
        alone.saturating_mul(self.size.load(Relaxed).saturating_sub(1)).min(LONGEST_WAIT)
    }
}

impl Member<'_> {
    /// Waits no longer than the store would take for the crowd, at `store_time` each.
    pub async fn turn(&self, store_time: Duration, is_patient: bool) -> Result<OwnedSemaphorePermit> {
        let turns = self.0.turns[usize::from(is_patient)].clone();
        let turn = tokio::time::timeout(self.0.delay(store_time), turns.acquire_owned()).await;
        turn.ok().and_then(Result::ok).ok_or(Reason::OverBudget)
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        self.0.size.fetch_sub(1, Relaxed);
    }
}
