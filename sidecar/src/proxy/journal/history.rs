//! Latency by route and store time, for each period of the last hour and since the start.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::Event;

pub const PERIOD: Duration = Duration::from_secs(5);
const PERIODS_KEPT: u64 = 720;
/// Buckets start at 16 µs and reach to an hour. With so many to a doubling, a quantile is off by at most 4.5%.
const LEAST_SECONDS: f64 = 16e-6;
const PER_DOUBLING: f64 = 8.0;
const BUCKETS: usize = 224;

#[derive(Clone, Serialize)]
pub struct Period {
    /// When it began, in seconds from the start.
    at: u64,
    saved_seconds: f64,
    /// On forwarded queries.
    spent_seconds: f64,
    routes: BTreeMap<&'static str, Latency>,
}

#[derive(Clone, Serialize)]
struct Latency {
    count: u64,
    median: f64,
    p95: f64,
}

struct Spread {
    counts: [u64; BUCKETS],
    extremes: (f64, f64),
}

impl Spread {
    fn new() -> Self {
        Self { counts: [0; BUCKETS], extremes: (f64::MAX, 0.0) }
    }

    fn add(&mut self, seconds: f64) {
        self.counts[(((seconds / LEAST_SECONDS).log2() * PER_DOUBLING) as usize).min(BUCKETS - 1)] += 1;
        self.extremes = (self.extremes.0.min(seconds), self.extremes.1.max(seconds));
    }

    fn latency(&self) -> Latency {
        let count = self.counts.iter().sum::<u64>();
        let quantile = |rank: f64| {
            let mut left = (rank * count as f64).ceil();
            let reaches = |&bucket: &u64| {
                left -= bucket as f64;
                left <= 0.0
            };
            let middle = self.counts.iter().position(reaches).unwrap_or_default() as f64 + 0.5;
            (LEAST_SECONDS * (middle / PER_DOUBLING).exp2()).clamp(self.extremes.0, self.extremes.1)
        };
        Latency { count, median: quantile(0.5), p95: quantile(0.95) }
    }
}

#[derive(Default)]
struct Tally {
    at: u64,
    saved_seconds: f64,
    spent_seconds: f64,
    routes: BTreeMap<&'static str, Box<Spread>>,
}

impl Tally {
    fn add(&mut self, event: &Event) {
        self.saved_seconds += event.saved_seconds();
        self.spent_seconds += event.spent_seconds();
        self.routes.entry(event.route).or_insert_with(|| Spread::new().into()).add(event.took.as_secs_f64());
    }

    fn period(&self) -> Period {
        let routes = self.routes.iter().map(|(&route, spread)| (route, spread.latency())).collect();
        Period { at: self.at, saved_seconds: self.saved_seconds, spent_seconds: self.spent_seconds, routes }
    }
}

pub struct History {
    pub started: Instant,
    total: Tally,
    open: Tally,
    closed: VecDeque<Period>,
}

impl Default for History {
    fn default() -> Self {
        Self { started: Instant::now(), total: Tally::default(), open: Tally::default(), closed: VecDeque::new() }
    }
}

impl History {
    pub(super) fn add(&mut self, now: Instant, event: &Event) {
        let at = (now - self.started).as_secs() / PERIOD.as_secs() * PERIOD.as_secs();
        if at > self.open.at {
            let ended = std::mem::replace(&mut self.open, Tally { at, ..Tally::default() });
            self.closed.push_back(ended.period());
            self.closed.retain(|period| period.at + PERIODS_KEPT * PERIOD.as_secs() >= at);
        }
        self.total.add(event);
        self.open.add(event);
    }

    /// The total, and the periods that had queries.
    pub fn read(&self) -> (Period, Vec<Period>) {
        let periods = self.closed.iter().cloned().chain([self.open.period()]);
        (self.total.period(), periods.filter(|period| !period.routes.is_empty()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_of_periods_is_kept_and_the_total_has_all_with_close_quantiles() {
        let mut history = History::default();
        for second in 1..=10_000 {
            let (took, instead_of) = (Duration::from_millis(second), Some(Duration::from_millis(second + 1000)));
            let event = Event { route: "panes", reason: None, has_succeeded: true, took, instead_of };
            history.add(history.started + Duration::from_secs(second), &event);
        }
        let (total, periods) = history.read();
        assert_eq!((periods.len(), periods[0].at, periods[0].saved_seconds), (721, 6400, 5.0));
        let Latency { count, median, p95 } = total.routes["panes"];
        assert_eq!((count, total.saved_seconds, total.spent_seconds), (10_000, 10_000.0, 0.0));
        assert!((median / 5.0 - 1.0).abs() < 0.045 && (p95 / 9.5 - 1.0).abs() < 0.045, "{median} {p95}");
    }
}
