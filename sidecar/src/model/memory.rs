//! One count of the bytes that panes and running queries hold.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::{Reason, Result};

/// The relief hears each time that reservations have added up to one part in so many of the limit.
const GROWTH_NOTED: usize = 64;

/// What can give memory back. It is called by whoever reserves, under any lock of theirs.
pub trait Relief: Send + Sync {
    /// Drops reservations until `lacking` gives zero, if it can.
    fn free(&self, lacking: &dyn Fn() -> usize);

    fn has_grown(&self);
}

#[derive(Debug)]
pub struct Budget {
    limit: usize,
    held: AtomicUsize,
    /// All that was ever reserved.
    granted: AtomicUsize,
    relief: Option<Weak<dyn Relief>>,
}

/// Bytes counted against a budget until this is dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, held: 0.into(), granted: 0.into(), relief: None })
    }

    pub fn relieved_by(limit: usize, relief: Weak<impl Relief + 'static>) -> Arc<Self> {
        Arc::new(Self { limit, held: 0.into(), granted: 0.into(), relief: Some(relief) })
    }

    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    pub fn reserve(self: &Arc<Self>, bytes: usize) -> Result<Reservation> {
        let mut reservation = Reservation { budget: self.clone(), bytes: 0 };
        reservation.grow_to(bytes)?;
        Ok(reservation)
    }

    fn take(&self, more: usize) -> Result<()> {
        let relief = || self.relief.as_ref()?.upgrade();
        let fits = |held: usize| held.checked_add(more).filter(|&total| total <= self.limit);
        let add = || self.held.fetch_update(Relaxed, Relaxed, fits);
        let relieved = |_| {
            relief().inspect(|relief| relief.free(&|| self.held().saturating_add(more).saturating_sub(self.limit)));
            add()
        };
        add().or_else(relieved).map_err(|_| Reason::OverBudget)?;
        let step = (self.limit / GROWTH_NOTED).max(1);
        if self.granted.fetch_add(more, Relaxed) % step + more >= step {
            relief().inspect(|relief| relief.has_grown());
        }
        Ok(())
    }
}

impl Reservation {
    pub fn grow_to(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.bytes {
            self.budget.take(bytes - self.bytes)?;
            self.bytes = bytes;
        }
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.held.fetch_sub(self.bytes, Relaxed);
    }
}
