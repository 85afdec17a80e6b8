//! Two stores that hold the same data, and the timing of one ask on them and on Transom.

use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use transom_harness::{Ask, Client, Fleet, Kind, Live, Reply, Store, Time, Transom, millis, same_answer, secs};

use super::cases::Case;
use crate::{interrupt, site};

/// Without live data, asks move over this last stretch of the history.
pub const REPLAYED: Duration = secs(30);
const REPLAY_STEPS: u32 = 120;
/// A user asks at least so often before a forwarded query counts as staying forwarded.
const LEARNING_ASKS: usize = 3;

pub struct Rig {
    // Declared first, so that writing stops before the stores do.
    clock: Clock,
    pub prometheus: Store,
    pub victoria: Store,
}

enum Clock {
    Live(Live),
    Replay { end: Time, readings: AtomicU32 },
}

/// One ask, as each server answered it.
#[derive(Clone)]
pub struct Trial {
    pub transom: Reply,
    pub prometheus: Reply,
    pub victoria: Duration,
    /// What to say of Transom's answer, or `None` if it was wrong.
    pub verdict: Option<String>,
}

impl Rig {
    /// New samples keep arriving.
    pub fn live(prometheus: Store, fleet: Fleet) -> Result<Rig> {
        Rig::start(prometheus, |stores| site::populate(fleet, stores).map(Clock::Live))
    }

    /// The samples stop at `end`.
    pub fn replaying(prometheus: Store, mut fleet: Fleet, end: Time) -> Result<Rig> {
        let clock = Clock::Replay { end, readings: AtomicU32::new(0) };
        Rig::start(prometheus, |stores| site::load(&mut fleet, stores, end).map(|()| clock))
    }

    fn start(prometheus: Store, fill: impl FnOnce(&[&Store]) -> Result<Clock>) -> Result<Rig> {
        let victoria = site::start_store(Kind::VictoriaMetrics)?;
        let clock = fill(&[&prometheus, &victoria])?;
        // Compaction would slow whatever is timed first.
        prometheus.await_compaction()?;
        Ok(Rig { clock, prometheus, victoria })
    }

    /// The time to ask for next, at which Transom and the store must agree.
    pub fn now(&self) -> Result<Time> {
        interrupt::check()?;
        match &self.clock {
            Clock::Live(live) => live.settled(),
            Clock::Replay { end, readings } => {
                let step = readings.fetch_add(1, Ordering::Relaxed) % REPLAY_STEPS;
                Ok(*end - REPLAYED + REPLAYED * step / REPLAY_STEPS)
            }
        }
    }

    /// Has Transom build its panes and VictoriaMetrics fill its cache.
    pub fn warm(&self, transom: &Transom, ask: &Ask) -> Result<()> {
        interrupt::check()?;
        transom.client.ask(&ask.wait())?.ok()?;
        self.victoria.client.ask(ask)?.ok().map(drop)
    }

    /// Asks as a plain user would, until Transom has settled on a route for each case or `patience` has run out.
    pub fn learn(&self, transom: &Transom, cases: &[Case], patience: Duration) -> Result<()> {
        let (deadline, mut unsettled) = (Instant::now() + patience, cases.to_vec());
        for round in (1..).take_while(|_| Instant::now() < deadline) {
            let mut slowest = millis(100);
            for case in std::mem::take(&mut unsettled) {
                let reply = transom.client.ask(&case.at(self.now()?))?.ok()?;
                if reply.reason().is_some_and(|reason| reason == "cold" || round < LEARNING_ASKS) {
                    slowest = slowest.max(reply.elapsed);
                    unsettled.push(case);
                }
            }
            if unsettled.is_empty() {
                break;
            }
            // Leaves the store free for the reads that build panes.
            sleep(slowest);
        }
        Ok(())
    }

    /// Lets `max_staleness` pass, so that Transom must look at the store again as it would for a real refresh.
    pub fn pause(&self) -> Result<()> {
        interrupt::sleep_until(Instant::now() + secs(1))
    }

    /// Times the ask on both stores, and judges Transom's reply by Prometheus's.
    pub fn against_stores(&self, ask: &Ask, transom: Reply) -> Result<Trial> {
        self.trial(ask, transom, self.prometheus.client.ask(ask)?.ok()?)
    }

    /// The same, where Prometheus has been asked already. VictoriaMetrics gives functions other meanings, so its answer
    /// is not compared.
    pub fn trial(&self, ask: &Ask, transom: Reply, prometheus: Reply) -> Result<Trial> {
        let victoria = self.victoria.client.ask(ask)?.ok()?.elapsed;
        let verdict = verdict(ask, same(&self.prometheus.client, ask, &prometheus, &transom));
        Ok(Trial { transom, prometheus, victoria, verdict })
    }
}

/// Fails unless the replies, with or without gzip, give the same answer.
pub fn same(store: &Client, ask: &Ask, truth: &Reply, reply: &Reply) -> Result<String> {
    let ask = ask.header("Accept-Encoding", "identity");
    same_answer(store, &ask, &truth.clone().inflated()?, &reply.clone().inflated()?).map(|()| "same".into())
}

/// Asks the store now, and counts the replies that differ from its own.
pub fn count_wrong<'a>(store: &Client, replies: impl IntoIterator<Item = &'a (Ask, Reply)>) -> Result<usize> {
    let is_wrong = |(ask, reply): &(Ask, Reply)| {
        Ok(usize::from(verdict(ask, same(store, ask, &store.ask(ask)?, reply)).is_none()))
    };
    replies.into_iter().map(is_wrong).sum()
}

/// Reports a wrong answer, and lets the benchmark go on.
pub fn verdict(ask: &Ask, comparison: Result<String>) -> Option<String> {
    comparison.inspect_err(|error| eprintln!("Wrong answer to {ask}: {error:#}")).ok()
}
