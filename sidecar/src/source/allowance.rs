//! How long a run may wait for the store. Past that, forwarding is quicker.

use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use crate::model::{Reason, Result};

#[derive(Clone, Default)]
pub struct Allowance {
    /// No read starts that is not expected to end by then.
    pub until: Option<Instant>,
    /// A read that is still going then is broken off.
    pub gives_up: Option<Instant>,
    pub cancelled: CancellationToken,
}

impl Allowance {
    pub fn afford(&self, time: Duration) -> Result<()> {
        let is_late = !time.is_zero() && self.until.is_some_and(|until| Instant::now() + time > until);
        if is_late { Err(Reason::Cold) } else { self.check() }
    }

    pub fn check(&self) -> Result<()> {
        if self.cancelled.is_cancelled() { Err(Reason::Cancelled) } else { Ok(()) }
    }

    pub fn lock<'a, T>(&self, mutex: &'a Mutex<T>) -> Result<MutexGuard<'a, T>> {
        self.until.map_or_else(|| Some(mutex.lock()), |until| mutex.try_lock_until(until)).ok_or(Reason::Cold)
    }
}
