//! Follows a scope's recent queries: reads what each would need if it were asked again about now.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Scope;
use crate::executor;
use crate::model::{Digest, FOREVER, Nanos, Result, SECOND, Slice};
use crate::plan::Plan;
use crate::source::Allowance;
use crate::source::interest::{Followed, Interest, note_ask};
use crate::source::sql::Terms;

const LONGEST_ROUND: Duration = Duration::from_secs(30);
const MOST_PACES: usize = 64;
/// A query whose latest window ends longer ago than this is taken not to move with the clock.
const LIVE: Nanos = 300 * SECOND;
/// How far a client's bounds may be from where its pace puts them.
const JITTER: Nanos = 2 * SECOND;

struct Pace {
    key: Digest,
    plan: Plan,
    windows: Vec<Slice>,
    /// For each window, whether its start and its end move with the clock.
    moves: Vec<[bool; 2]>,
    asked: Instant,
}

#[derive(Default)]
pub struct Paces(Mutex<Vec<Arc<Pace>>>);

impl Scope {
    /// Whether these windows are taken to move with the clock.
    pub fn are_live(&self, windows: &[Slice]) -> bool {
        windows.iter().any(|window| window.end > self.feeds.store.now() - LIVE)
    }

    pub(super) fn follow(self: &Arc<Self>, key: Digest, plan: &Plan, windows: &[Slice], spared: Duration) {
        let (is_live, mut paces) = (self.are_live(windows), self.paces.0.lock());
        // A bound that has stayed put since an earlier second, such as midnight, is expected to stay.
        let earlier = paces.iter().find(|pace| pace.key == key && pace.asked.elapsed() > Duration::from_secs(2));
        let moves = windows.iter().enumerate().map(|(place, window)| {
            let old = earlier.and_then(|pace| pace.windows.get(place)).copied().unwrap_or_default();
            [window.start != old.start, window.end != old.end && window.end != FOREVER].map(|moved| is_live && moved)
        });
        let pace =
            Pace { key, plan: plan.clone(), windows: windows.into(), moves: moves.collect(), asked: Instant::now() };
        paces.retain(|old| old.key != key);
        paces.insert(0, pace.into());
        paces.truncate(MOST_PACES);
        drop(paces);
        note_ask(self, spared, &self.runtime);
    }

    fn prepare_pace(&self, pace: &Pace, terms: &Terms) -> Result<()> {
        let passed = pace.asked.elapsed().as_nanos() as Nanos;
        [passed + JITTER, (passed - JITTER).max(0)].into_iter().try_for_each(|shift| {
            let moved = |bound: Nanos, moves: bool| if moves { bound.saturating_add(shift) } else { bound };
            let windows = pace.windows.iter().zip(&pace.moves);
            let windows =
                windows.map(|(window, moves)| Slice::new(moved(window.start, moves[0]), moved(window.end, moves[1])));
            let (context, tables) = self.open(&pace.plan, &windows.collect::<Vec<_>>(), terms)?;
            executor::prepare_tables(&context, &pace.plan, &tables)
        })
    }
}

impl Followed for Scope {
    fn interest(&self) -> &Interest {
        &self.interest
    }

    fn limits(&self) -> (Duration, Duration) {
        (self.shared.max_staleness, self.idle)
    }

    fn prepare(&self, ahead: Duration) -> Result<()> {
        // With a limit, only a small part of a window is fetched. Building it anew is left until it is asked for.
        let allowance = Allowance { until: Some(Instant::now() + LONGEST_ROUND), ..Allowance::default() };
        let terms =
            Terms { asked: Instant::now() + ahead, allowance, may_restore: false, takes_stale: false, caller: None };
        let memory = self.interest.memory();
        self.paces.0.lock().retain(|pace| pace.asked.elapsed() < memory);
        let paces = self.paces.0.lock().clone();
        // One that fails is left until it is asked again, and the others go on.
        for failed in paces.iter().filter(|pace| self.prepare_pace(pace, &terms).is_err()) {
            self.paces.0.lock().retain(|pace| !Arc::ptr_eq(pace, failed));
        }
        Ok(())
    }
}
