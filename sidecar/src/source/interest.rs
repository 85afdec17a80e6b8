//! Keeps panes fresh in the background, so that an ask need not wait for the store.
//!
//! A follower spends a share of the store time that answers have spared, and so stops soon after they do.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::model::Result;

const SHARE_OF_SPARED: f64 = 0.5;
/// Credit is saved for at most this many asks.
const SAVED_ASKS: f64 = 8.0;
/// Asks this close together are one refresh of a dashboard.
const BURST: Duration = Duration::from_secs(1);
/// Refreshes whose gaps differ by less than this are expected to keep their pace.
const JITTER: Duration = Duration::from_millis(500);
/// Reading all through a longer gap would cost far more than the one wait that it spares.
const SLOW_PACE: Duration = Duration::from_secs(20);
/// At such a pace, one forwarded panel should not split a refresh in two.
const SLOW_BURST: Duration = Duration::from_secs(3);
const LEAST_PATIENCE: Duration = Duration::from_secs(15);

pub trait Followed: Send + Sync + 'static {
    fn interest(&self) -> &Interest;

    /// `max_staleness`, and how long it lasts without an ask.
    fn limits(&self) -> (Duration, Duration);

    /// Does all that an ask up to `ahead` from now would otherwise wait for. Blocks.
    fn prepare(&self, ahead: Duration) -> Result<()>;
}

struct Asks {
    last: Instant,
    last_burst: Instant,
    /// Between the starts of the last bursts, the newer first.
    gaps: [Duration; 2],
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
        let asks = Asks { last: now, last_burst: now, gaps, credit: 0.0, is_followed: false };
        Self { asks: Mutex::new(asks), asked: Arc::default() }
    }

    pub fn idle_for(&self) -> Duration {
        self.asks.lock().last.elapsed()
    }

    /// How long ago an ask may have been and still be expected again.
    pub fn memory(&self) -> Duration {
        2 * self.asks.lock().gaps[0] + LEAST_PATIENCE
    }
}

impl Asks {
    /// From when until when the next ask is expected.
    fn expected(&self, idle: Duration) -> (Instant, Instant) {
        let [gap, earlier] = self.gaps;
        if gap > SLOW_PACE || gap > 4 * BURST && gap.abs_diff(earlier) < JITTER {
            (self.last_burst + gap - JITTER, self.last_burst + gap + JITTER + BURST)
        } else {
            (self.last, self.last + (3 * gap).max(LEAST_PATIENCE).min(idle))
        }
    }
}

/// Notes an ask, which spared the store some time.
pub fn note_ask(followed: &Arc<impl Followed>, spared: Duration, runtime: &Handle) {
    let (now, interest) = (Instant::now(), followed.interest());
    let mut asks = interest.asks.lock();
    let burst_lasts = if asks.gaps[0] > SLOW_PACE { SLOW_BURST } else { Duration::ZERO };
    if now > (asks.last + BURST).max(asks.last_burst + burst_lasts) {
        (asks.gaps, asks.last_burst) = ([now - asks.last_burst, asks.gaps[0]], now);
    }
    asks.last = now;
    let earned = spared.as_secs_f64() * SHARE_OF_SPARED;
    asks.credit = (asks.credit + earned).min(asks.credit.max(SAVED_ASKS * earned));
    if std::mem::replace(&mut asks.is_followed, true) {
        interest.asked.notify_one();
    } else {
        runtime.spawn(follow(Arc::downgrade(followed), interest.asked.clone()));
    }
}

async fn follow(followed: Weak<impl Followed>, asked: Arc<Notify>) {
    let (mut took, mut next) = (Duration::ZERO, Instant::now());
    while let Some(followed) = followed.upgrade() {
        let ((max_staleness, idle), now) = (followed.limits(), Instant::now());
        // A read must end before the last one is stale.
        let lead = (took * 3 / 2 + max_staleness / 10).min(max_staleness * 3 / 4);
        let wake = {
            let mut asks = followed.interest().asks.lock();
            let (from, until) = asks.expected(idle);
            asks.is_followed = asks.credit > 0.0 && now < until && !max_staleness.is_zero();
            if !asks.is_followed {
                return;
            }
            next.max(from.checked_sub(took + lead).unwrap_or(from))
        };
        if wake > now {
            drop(followed);
            // An ask may have changed what is expected.
            let _ = tokio::time::timeout_at(wake.into(), asked.notified()).await;
            continue;
        }
        let working = followed.clone();
        let outcome = tokio::task::spawn_blocking(move || working.prepare(max_staleness)).await;
        let mut asks = followed.interest().asks.lock();
        asks.credit = if matches!(outcome, Ok(Ok(()))) { asks.credit - now.elapsed().as_secs_f64() } else { 0.0 };
        (took, next) = ((took + now.elapsed()) / 2, now + max_staleness - lead);
    }
}
