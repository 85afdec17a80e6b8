//! One line for each of the queries that have lately cost or saved the most.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use serde::{Serialize, Serializer};

use super::{Event, Excerpt, is_select};
use crate::model::Digest;
use crate::trial::Store;

/// At the first of these, the lightest lines go until the second is left.
const MOST_LINES: (usize, usize) = (512, 384);
/// A line that is not asked for loses half of its weight in this time.
const HALF_LIFE: Duration = Duration::from_secs(3600);
const TIMES_KEPT: usize = 5;

#[derive(Clone, Serialize)]
pub struct Line {
    /// Lasts as long as the line.
    id: u64,
    store: Store,
    /// The latest.
    #[serde(flatten)]
    text: Excerpt,
    route: &'static str,
    reason: Option<&'static str>,
    answered: u64,
    forwarded: u64,
    /// Of the forwarded ones: the store gave an error, or the client left.
    failed: u64,
    store_seconds: Option<f64>,
    #[serde(serialize_with = "median")]
    own_seconds: VecDeque<f64>,
    saved_seconds: f64,
    spent_seconds: f64,
    #[serde(rename = "idle_seconds", serialize_with = "elapsed")]
    asked: Instant,
}

fn median<S: Serializer>(times: &VecDeque<f64>, out: S) -> Result<S::Ok, S::Error> {
    let mut times = Vec::from(times.clone());
    times.sort_by(f64::total_cmp);
    times.get(times.len().saturating_sub(1) / 2).serialize(out)
}

fn elapsed<S: Serializer>(since: &Instant, out: S) -> Result<S::Ok, S::Error> {
    since.elapsed().as_secs_f64().serialize(out)
}

impl Line {
    fn new(id: u64, store: Store, asked: Instant) -> Self {
        let (text, route, reason, answered, forwarded, failed) = Default::default();
        let (store_seconds, own_seconds, saved_seconds, spent_seconds) = Default::default();
        Self {
            id,
            store,
            text,
            route,
            reason,
            answered,
            forwarded,
            failed,
            store_seconds,
            own_seconds,
            saved_seconds,
            spent_seconds,
            asked,
        }
    }

    fn weight(&self, now: Instant) -> f64 {
        (self.saved_seconds + self.spent_seconds) * (-(now - self.asked).div_duration_f64(HALF_LIFE)).exp2()
    }

    /// Panes answer only SQL whose functions are all known, and none of those takes a secret. A `SET` ahead of it may.
    pub fn without_secrets(self) -> Self {
        let is_known = self.reason.is_none() && is_select(&self.text.text);
        match self.store.dialect().filter(|_| !is_known) {
            Some(dialect) => Self { text: self.text.without_literals(&*dialect), ..self },
            None => self,
        }
    }
}

#[derive(Default)]
pub struct Lines {
    lines: HashMap<(Store, Digest), Line>,
    made: u64,
}

impl Lines {
    pub(super) fn add(&mut self, now: Instant, key: (Store, Digest), text: Excerpt, event: &Event) {
        if self.lines.len() >= MOST_LINES.0 {
            let mut weights = Vec::from_iter(self.lines.iter().map(|(key, line)| (line.weight(now), *key)));
            let (_, _, light) =
                weights.select_nth_unstable_by(MOST_LINES.1 - 1, |one, other| other.0.total_cmp(&one.0));
            light.iter().for_each(|(_, key)| drop(self.lines.remove(key)));
        }
        self.made += 1;
        let line = self.lines.entry(key).or_insert_with(|| Line::new(self.made, key.0, now));
        (line.text, line.route, line.reason, line.asked) = (text, event.route, event.reason.map(|it| it.name()), now);
        line.saved_seconds += event.saved_seconds();
        line.spent_seconds += event.spent_seconds();
        let store_time = if event.reason.is_some() {
            (line.forwarded, line.failed) = (line.forwarded + 1, line.failed + u64::from(!event.has_succeeded));
            event.has_succeeded.then_some(event.took)
        } else {
            line.answered += 1;
            line.own_seconds.truncate(TIMES_KEPT - 1);
            line.own_seconds.push_front(event.took.as_secs_f64());
            event.instead_of
        };
        line.store_seconds = store_time.map(|time| time.as_secs_f64()).or(line.store_seconds);
    }

    pub fn costliest(&self, most: usize) -> Vec<Line> {
        let now = Instant::now();
        let mut lines = Vec::from_iter(self.lines.values().map(|line| (line.weight(now), line)));
        lines.sort_by(|one, other| other.0.total_cmp(&one.0).then(other.1.asked.cmp(&one.1.asked)));
        lines.into_iter().take(most).map(|(_, line)| line.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Reason;

    fn add(lines: &mut Lines, now: Instant, text: &str, millis: u64) {
        let (reason, took) = (Some(Reason::Cold), Duration::from_millis(millis));
        let event = Event { route: "upstream", reason, has_succeeded: true, took, instead_of: None };
        lines.add(now, (Store::Prometheus, Digest::of(text)), Excerpt::of(text, 100), &event);
    }

    #[test]
    fn a_flood_of_quick_queries_pushes_out_only_what_is_long_forgotten() {
        let (mut lines, began) = (Lines::default(), Instant::now());
        add(&mut lines, began, "forgotten", 5000);
        let now = began + 24 * HALF_LIFE;
        add(&mut lines, now, "costly", 500);
        for number in 0..100_000 {
            add(&mut lines, now, &format!("quick_{number}"), 1);
            assert!(lines.lines.len() <= MOST_LINES.0);
        }
        let has = |text: &str| lines.lines.contains_key(&(Store::Prometheus, Digest::of(text)));
        assert_eq!([has("costly"), has("forgotten"), has("quick_99999")], [true, false, true]);
    }
}
