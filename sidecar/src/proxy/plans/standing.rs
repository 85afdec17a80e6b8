//! What is known of one shape of query in one scope: its cost to the store, and the plan installed for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::{Digest, Reason};
use crate::planner::Choice;
use crate::proxy::lead::Lead;
use crate::proxy::reading::Reading;

/// A query that the store answers in less is not worth its panes.
pub const COSTLY: Duration = Duration::from_millis(20);
/// The share of the store's time for a query that building its panes again earns from an answer, and from a forward.
const EARNED: (f64, f64) = (0.25, 0.05);
const FREE_WARMINGS: u32 = 1;
/// After a failure a shape is left to the store for the first of these, doubling up to the second.
const PAUSES: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(600));
/// A plan that has disagreed with the store is left alone for this long, doubling each time up to the second.
const BANS: (Duration, Duration) = (Duration::from_secs(600), Duration::from_secs(86_400));
const DOUBT_LASTS: Duration = Duration::from_secs(3600);
/// A choice is made again after this long, since the data and the other plans change.
pub(super) const CHOICE_LASTS: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Standing {
    /// How long the store took, the last time that it was asked.
    pub store_time: Option<Duration>,
    pub is_installed: bool,
    /// Whether the user asked for the plan, whatever it costs.
    pub is_forced: bool,
    pub(super) retires: Option<Instant>,
    failures: u32,
    paused: Option<(Reason, Instant)>,
    is_warming: bool,
    is_audited: bool,
    next_audit: Option<Instant>,
    failed_audits: u32,
    doubted: Option<Instant>,
    disagreements: u32,
    /// Until when an audit has retired the plan.
    banned: Option<Instant>,
    warmings: u32,
    /// Seconds of the store's time that building panes may still take. Answers earn them.
    balance: f64,
    choice: Option<(Digest, Instant, Arc<Choice>)>,
    /// How many of the choice's first candidates have turned out unable to answer.
    pub unable: usize,
    pub lead: Lead,
    /// Whether only an earlier process has tried the query, so that its panes may be stored.
    pub is_recalled: bool,
    pub reading: Option<Arc<Reading>>,
}

fn pause(failures: u32) -> Duration {
    PAUSES.0.saturating_mul(2u32.saturating_pow(failures)).min(PAUSES.1)
}

impl Standing {
    /// Why panes are not tried at present.
    pub fn held_back(&self) -> Option<Reason> {
        let is_cheap = !self.is_forced && self.store_time.is_some_and(|time| time < COSTLY);
        let paused = self.paused.filter(|(_, until)| Instant::now() < *until).map(|(reason, _)| reason);
        self.ban().or(is_cheap.then_some(Reason::Cheap)).or(paused)
    }

    /// This holds even for an ask that would wait.
    pub fn ban(&self) -> Option<Reason> {
        self.banned.filter(|&until| Instant::now() < until).map(|_| Reason::Disagreed)
    }

    /// Whether to audit the plan now. If so, `stop_audit` must follow.
    pub fn start_audit(&mut self) -> bool {
        self.ban().is_none()
            && self.next_audit.is_none_or(|at| at <= Instant::now())
            && !std::mem::replace(&mut self.is_audited, true)
    }

    pub fn stop_audit(&mut self) {
        self.is_audited = false;
    }

    /// An audit that got no answer from one side is not tried again at every ask.
    pub fn audit_failed(&mut self, reason: Reason) {
        if reason != Reason::Cold {
            (self.next_audit, self.failed_audits) =
                (Some(Instant::now() + pause(self.failed_audits)), self.failed_audits + 1);
        }
    }

    /// Notes a difference that a tie may explain. Returns whether it is the first in a while.
    pub fn doubt(&mut self) -> bool {
        let is_first = self.doubted.is_none_or(|at| at.elapsed() > DOUBT_LASTS);
        self.doubted = if is_first { Some(Instant::now()) } else { self.doubted };
        is_first
    }

    pub fn disagreed(&mut self) {
        let ban = BANS.0.saturating_mul(2u32.saturating_pow(self.disagreements)).min(BANS.1);
        (self.banned, self.disagreements) = (Some(Instant::now() + ban), self.disagreements + 1);
        (self.is_installed, self.choice) = (false, None);
    }

    pub fn answered(&mut self) {
        (self.is_installed, self.failures, self.paused) = (true, 0, None);
        self.earn(EARNED.0);
    }

    fn earn(&mut self, share: f64) {
        let store_time = self.store_time.unwrap_or_default().as_secs_f64();
        self.balance = (self.balance + share * store_time).min(store_time);
    }

    /// Remembers a failure that took work to find.
    pub fn failed(&mut self, reason: Reason) {
        if !matches!(reason, Reason::Cold | Reason::Cancelled | Reason::Refused | Reason::Unparsed | Reason::Excluded) {
            self.paused = Some((reason, Instant::now() + pause(self.failures)));
            (self.failures, self.choice) = (self.failures + 1, None);
        }
    }

    /// Notes the store's time, and installs a plan if the query is costly.
    pub fn forwarded(&mut self, took: Duration) {
        // One reply unlike the others is a hiccup of the store, or an ask of a time without data.
        let took = self.store_time.map_or(took, |before| took.clamp(before / 2, before * 2));
        (self.store_time, self.is_installed) = (Some(took), (self.is_forced || took >= COSTLY) && self.ban().is_none());
        self.earn(EARNED.1);
    }

    /// Whether to build panes now. If so, `stop_warming` must follow.
    pub fn start_warming(&mut self) -> bool {
        let starts = self.is_installed && !self.is_warming && self.balance >= 0.0;
        self.is_warming |= starts;
        starts
    }

    /// `took` is missing if the build never had its turn.
    pub fn stop_warming(&mut self, took: Option<Duration>) {
        (self.is_warming, self.warmings) = (false, self.warmings + u32::from(took.is_some()));
        self.balance -= took.filter(|_| self.warmings > FREE_WARMINGS).unwrap_or_default().as_secs_f64();
    }

    /// The choice that was made for exactly this `query`.
    pub fn choice(&self, query: Digest) -> Option<Arc<Choice>> {
        let current =
            self.choice.as_ref().filter(|(made_for, made, _)| *made_for == query && made.elapsed() < CHOICE_LASTS);
        current.map(|(_, _, choice)| choice.clone())
    }

    pub fn set_choice(&mut self, query: Digest, choice: Arc<Choice>) {
        (self.choice, self.unable) = (Some((query, Instant::now(), choice)), 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_unusual_reply_does_not_change_whether_a_query_is_costly() {
        for (usual, unusual, expected) in [(200, 2, None), (2, 200, Some(Reason::Cheap))] {
            let mut standing = Standing::default();
            [usual, unusual].into_iter().for_each(|millis| standing.forwarded(Duration::from_millis(millis)));
            assert_eq!(standing.held_back(), expected);
        }
    }

    #[test]
    fn panes_are_built_again_only_once_answers_have_paid_for_the_last_time() {
        let mut standing = Standing::default();
        standing.forwarded(Duration::from_secs(1));
        for _ in 0..=FREE_WARMINGS {
            assert!(standing.start_warming() && !standing.start_warming());
            standing.stop_warming(Some(Duration::from_secs(2)));
        }
        let answers = (0..20)
            .take_while(|_| {
                !standing.start_warming() && {
                    standing.answered();
                    true
                }
            })
            .count();
        assert_eq!(answers, 8);
    }
}
