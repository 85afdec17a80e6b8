//! Follows a feed: reads what its recent queries would need if they were asked again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::feed::Feed;
use crate::model::{Millis, Result, Slice, Time};
use crate::source::Allowance;
use crate::source::interest::{self, Followed, Interest};

/// A query that ends longer ago than its step and this is taken not to move with the clock.
const LIVE: Millis = 300_000;
const MOST_PACES: usize = 16;

/// The reach of a query, and how it moves on.
#[derive(Clone, Copy)]
pub struct Pace {
    reach: Slice,
    /// 1 for an instant query.
    step: Millis,
    asked: Time,
}

impl Pace {
    /// Where the reach of an ask at `now` would end.
    fn end_at(self, now: Time) -> Time {
        let passed = now - if self.step == 1 { self.asked } else { self.reach.end - 1 };
        let is_live = self.asked - self.reach.end < self.step + LIVE;
        self.reach.end + if is_live { passed.max(0) / self.step * self.step } else { 0 }
    }
}

impl Feed {
    /// Notes an ask, which spared the store some time.
    pub fn note_ask(self: &Arc<Self>, reach: Slice, step: Millis, spared: Duration) {
        let session = &self.loader.session;
        interest::note_ask(self, spared, &session.prometheus().runtime);
        let (pace, mut paces) = (Pace { reach, step, asked: session.now() }, self.paces.lock());
        let forgotten = pace.asked - self.interest.memory().as_millis() as Millis;
        paces.retain(|old| old.asked > forgotten && (old.step, old.reach.width()) != (step, reach.width()));
        paces.insert(0, pace);
        paces.truncate(MOST_PACES);
    }
}

impl Followed for Feed {
    fn interest(&self) -> &Interest {
        &self.interest
    }

    fn limits(&self) -> (Duration, Duration) {
        let prometheus = self.loader.session.prometheus();
        (prometheus.max_staleness, prometheus.idle)
    }

    fn prepare(&self, ahead: Duration) -> Result<()> {
        let (session, allowance) = (&self.loader.session, Allowance::default());
        let (prometheus, at) = (session.prometheus(), Instant::now() + ahead);
        // Rechecks take longer than tails, so they start earlier.
        let later = Instant::now() + (ahead + prometheus.recheck / 10).min(prometheus.recheck / 2);
        prometheus.runtime.block_on(async { tokio::try_join!(session.confirm_access(at), session.review(later)) })?;
        let (paces, then) = (self.paces.lock().clone(), session.now() + ahead.as_millis() as Millis);
        let open_from = self.open_from();
        if let Some(end) = paces.iter().map(|pace| pace.end_at(then)).max().filter(|&end| end > open_from) {
            self.head(end, (at, later), &allowance)?;
        }
        let sealed_until =
            self.state.lock().head.as_ref().map_or(open_from, |head| head.settled().start.min(open_from));
        let sealed = |pace: &Pace| Slice::new(pace.reach.start, pace.end_at(then).min(sealed_until));
        paces.iter().try_for_each(|pace| self.recheck(sealed(pace), later, &allowance))
    }
}
