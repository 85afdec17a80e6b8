//! Keeps a feed fresh in the background, so that an ask need not wait for the store.
//!
//! It spends a share of the store time that answers have spared, and so stops soon after they do.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::feed::Feed;
use super::scan::Allowance;
use crate::model::{Millis, Result, Slice, Time};

const SHARE_OF_SPARED: f64 = 0.5;
/// Credit is saved for at most this many asks.
const SAVED_ASKS: f64 = 8.0;
/// Asks this close together are one refresh of a dashboard.
const BURST: Duration = Duration::from_secs(1);
/// Refreshes whose gaps differ by less than this are expected to keep their pace.
const JITTER: Duration = Duration::from_millis(500);
const LEAST_PATIENCE: Duration = Duration::from_secs(15);
/// A query that ends longer ago than its step and this is taken not to move with the clock.
const LIVE: Millis = 300_000;
const MOST_PACES: usize = 16;

/// The reach of a query, and how it moves on.
#[derive(Clone, Copy)]
struct Pace {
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

struct Asks {
    last: Instant,
    last_burst: Instant,
    /// Between the starts of the last bursts, the newer first.
    gaps: [Duration; 2],
    paces: Vec<Pace>,
    /// Seconds of the store's time that may still be spent.
    credit: f64,
    is_followed: bool,
}

pub struct Interest {
    asks: Mutex<Asks>,
    asked: Arc<Notify>,
}

impl Interest {
    pub fn new() -> Self {
        let (now, gaps) = (Instant::now(), [Duration::ZERO; 2]);
        let asks = Asks { last: now, last_burst: now, gaps, paces: Vec::new(), credit: 0.0, is_followed: false };
        Self { asks: Mutex::new(asks), asked: Arc::default() }
    }

    pub fn idle_for(&self) -> Duration {
        self.asks.lock().last.elapsed()
    }
}

impl Asks {
    /// From when until when the next ask is expected.
    fn expected(&self, idle: Duration) -> (Instant, Instant) {
        let [gap, earlier] = self.gaps;
        if gap > 4 * BURST && gap.abs_diff(earlier) < JITTER {
            (self.last_burst + gap - JITTER, self.last_burst + gap + JITTER + BURST)
        } else {
            (self.last, self.last + (3 * gap).max(LEAST_PATIENCE).min(idle))
        }
    }
}

impl Feed {
    /// Notes an ask, which spared the store some time.
    pub fn note_ask(self: &Arc<Self>, reach: Slice, step: Millis, spared: Duration) {
        let (now, session, mut asks) = (Instant::now(), &self.loader.session, self.interest.asks.lock());
        if now > asks.last + BURST {
            (asks.gaps, asks.last_burst) = ([now - asks.last_burst, asks.gaps[0]], now);
        }
        asks.last = now;
        let earned = spared.as_secs_f64() * SHARE_OF_SPARED;
        asks.credit = (asks.credit + earned).min(asks.credit.max(SAVED_ASKS * earned));
        let pace = Pace { reach, step, asked: session.now() };
        let forgotten = pace.asked - (2 * asks.gaps[0] + LEAST_PATIENCE).as_millis() as Millis;
        asks.paces.retain(|old| old.asked > forgotten && (old.step, old.reach.width()) != (step, reach.width()));
        asks.paces.insert(0, pace);
        asks.paces.truncate(MOST_PACES);
        if std::mem::replace(&mut asks.is_followed, true) {
            self.interest.asked.notify_one();
        } else {
            session.prometheus().runtime.spawn(follow(Arc::downgrade(self), self.interest.asked.clone()));
        }
    }

    /// Does all that an ask up to `ahead` from now would otherwise wait for.
    fn prepare(&self, ahead: Duration) -> Result<()> {
        let (session, allowance) = (&self.loader.session, Allowance::default());
        let (prometheus, at) = (session.prometheus(), Instant::now() + ahead);
        // Rechecks take longer than tails, so they start earlier.
        let later = Instant::now() + (ahead + prometheus.recheck / 10).min(prometheus.recheck / 2);
        prometheus.runtime.block_on(async { tokio::try_join!(session.confirm_access(at), session.review(later)) })?;
        let (paces, then) = (self.interest.asks.lock().paces.clone(), session.now() + ahead.as_millis() as Millis);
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

async fn follow(feed: Weak<Feed>, asked: Arc<Notify>) {
    let (mut took, mut next) = (Duration::ZERO, Instant::now());
    while let Some(feed) = feed.upgrade() {
        let prometheus = feed.loader.session.prometheus();
        let (max_staleness, now) = (prometheus.max_staleness, Instant::now());
        // A read must end before the last one is stale.
        let lead = (took * 3 / 2 + max_staleness / 10).min(max_staleness * 3 / 4);
        let wake = {
            let mut asks = feed.interest.asks.lock();
            let (from, until) = asks.expected(prometheus.idle);
            asks.is_followed = asks.credit > 0.0 && now < until && !max_staleness.is_zero();
            if !asks.is_followed {
                return;
            }
            next.max(from.checked_sub(took + lead).unwrap_or(from))
        };
        if wake > now {
            drop(feed);
            // An ask may have changed what is expected.
            let _ = tokio::time::timeout_at(wake.into(), asked.notified()).await;
            continue;
        }
        let working = feed.clone();
        let outcome = tokio::task::spawn_blocking(move || working.prepare(max_staleness)).await;
        let mut asks = feed.interest.asks.lock();
        asks.credit = if matches!(outcome, Ok(Ok(()))) { asks.credit - now.elapsed().as_secs_f64() } else { 0.0 };
        (took, next) = ((took + now.elapsed()) / 2, now + max_staleness - lead);
    }
}
