//! How long a run may wait for the store. Past that, forwarding is quicker.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use crate::model::{Reason, Result};

/// How soon a wait notices that its client has left.
const GLANCE: Duration = Duration::from_millis(25);

#[derive(Clone, Default)]
pub struct Allowance {
    /// No read starts that is not expected to end by then.
    pub until: Option<Instant>,
    /// A read that is still going then is broken off.
    pub gives_up: Option<Instant>,
    pub cancelled: CancellationToken,
    /// How many other runs wait for the load that this is for. While any does, the load is not cancelled.
    pub awaited_by: Option<Arc<AtomicUsize>>,
}

/// Lets one run at a time load a source's panes, so that the others find them loaded.
#[derive(Default)]
pub struct Turn {
    held: Mutex<()>,
    waiting: Arc<AtomicUsize>,
}

impl Turn {
    pub fn take(&self, allowance: &Allowance) -> Result<MutexGuard<'_, ()>> {
        self.waiting.fetch_add(1, Relaxed);
        let held = allowance.lock(&self.held);
        self.waiting.fetch_sub(1, Relaxed);
        held
    }

    /// The allowance for a load by whoever has the turn.
    pub fn for_load(&self, allowance: &Allowance) -> Allowance {
        Allowance { awaited_by: Some(self.waiting.clone()), ..allowance.clone() }
    }
}

impl Allowance {
    pub fn afford(&self, time: Duration) -> Result<()> {
        let is_late = !time.is_zero() && self.until.is_some_and(|until| Instant::now() + time > until);
        if is_late { Err(Reason::Cold) } else { self.check() }
    }

    pub fn check(&self) -> Result<()> {
        let is_awaited = || self.awaited_by.as_ref().is_some_and(|others| others.load(Relaxed) > 0);
        if self.cancelled.is_cancelled() && !is_awaited() { Err(Reason::Cancelled) } else { Ok(()) }
    }

    /// Runs `work` until nobody wants it any more.
    pub async fn while_wanted<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let abandoned = async {
            self.cancelled.cancelled().await;
            while self.check().is_ok() {
                tokio::time::sleep(GLANCE).await;
            }
        };
        tokio::select! {
            biased;
            () = abandoned => Err(Reason::Cancelled),
            done = work => Ok(done),
        }
    }

    pub fn lock<'a, T>(&self, mutex: &'a Mutex<T>) -> Result<MutexGuard<'a, T>> {
        loop {
            let left = self.until.map_or(Duration::MAX, |until| until.saturating_duration_since(Instant::now()));
            match mutex.try_lock_for(left.min(GLANCE)) {
                Some(held) => return Ok(held),
                None if left <= GLANCE => return Err(Reason::Cold),
                None => self.check()?,
            }
        }
    }
}
