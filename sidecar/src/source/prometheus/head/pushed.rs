//! Moves a head on by pushed samples, in place of a read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Feed, Head, Pane};
use crate::model::{Millis, Result, Slice};
use crate::source::Allowance;

/// Pushes are given this share of the time that an answer may be behind, to arrive before they are reconciled.
const IN_FLIGHT: u32 = 4;

impl Feed {
    /// Panes of pushed samples that the store confirms, when they were current, and until when it confirms them.
    pub(super) fn reconciled(
        &self,
        old: &Head,
        slices: &[Slice],
        began: Instant,
        allowance: &Allowance,
    ) -> Result<Option<(Vec<Pane>, Instant, Instant)>> {
        let (session, Some(tap)) = (&self.loader.session, &old.tap) else { return Ok(None) };
        let (max_staleness, lag) = (session.prometheus().max_staleness, session.push_lag.unwrap_or_default());
        let in_flight = (max_staleness.max(lag) / IN_FLIGHT).min(Duration::from_millis(session.profile.settle as u64));
        let (Some(confirmed), until) =
            (began.checked_sub(in_flight), session.now() + 1 - in_flight.as_millis() as Millis)
        else {
            return Ok(None);
        };
        let Some(mut panes) = tap.reconciled(&self.loader, (slices, until), &old.panes, allowance)? else {
            return Ok(None);
        };
        if !self.is_within_lag(confirmed, began) {
            return Ok((in_flight <= max_staleness).then_some((panes, confirmed, confirmed)));
        }
        let Some(tail) = panes.pop().map(|tail| tap.unconfirmed(&self.loader, tail.slice)).transpose()?.flatten()
        else {
            return Ok(None);
        };
        panes.push(tail);
        Ok(Some((panes, began, confirmed)))
    }

    /// The old head with all that has been pushed since, while the config accepts that unconfirmed.
    pub(super) fn on_the_senders_word(&self, old: &Head, began: Instant) -> Result<Option<Arc<Head>>> {
        let (Some(tap), true) = (&old.tap, old.reconciled.is_some_and(|at| self.is_within_lag(at, began))) else {
            return Ok(None);
        };
        let head = |tail| Head { panes: [old.panes[0].clone(), tail], read: began, tap: Some(tap.clone()), ..*old };
        Ok(tap.unconfirmed(&self.loader, old.panes[1].slice)?.map(head).map(Arc::new))
    }

    /// Whether a head that is made at `began` stays within the accepted lag for as long as it serves.
    fn is_within_lag(&self, confirmed: Instant, began: Instant) -> bool {
        let session = &self.loader.session;
        let lag = session.push_lag.filter(|lag| !lag.is_zero());
        lag.is_some_and(|lag| began.duration_since(confirmed) + session.prometheus().max_staleness <= lag)
    }
}
