//! Bytes that count against both a limit and the memory budget.

use super::inbox::Refusal;
use crate::model::Reservation;
use crate::panes::PaneStore;

pub struct Room {
    bytes: usize,
    pub limit: usize,
    reservation: Option<Reservation>,
}

impl Room {
    pub fn new(store: &PaneStore, limit: usize) -> Self {
        Self { bytes: 0, limit, reservation: store.reserve(0).ok() }
    }

    pub fn grow(&mut self, more: usize) -> Result<(), Refusal> {
        let reservation = self.reservation.as_mut().filter(|_| self.bytes + more <= self.limit);
        reservation.and_then(|reservation| reservation.grow_to(self.bytes + more).ok()).ok_or(Refusal::Full)?;
        self.bytes += more;
        Ok(())
    }
}
