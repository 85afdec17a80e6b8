//! The stored form of a learned plan.

use std::time::Duration;

use prost::Message;
use xxhash_rust::xxh3::xxh3_128;

use super::super::params::{Params, When};
use super::super::routing::Ask;
use crate::model::{Grid, MatchOp, Matcher, Millis, Selector, Time};
use crate::promql::Dialect;

pub const KIND: &str = "plan_";
const OPERATORS: [MatchOp; 4] = [MatchOp::Equal, MatchOp::NotEqual, MatchOp::Regex, MatchOp::NotRegex];
/// An ask that ended longer ago than its step and this is taken not to move with the clock.
const LIVE: Millis = 300_000;
/// Bounds every time and length, so that their sums cannot overflow.
const FURTHEST: Time = 1 << 48;
const MOST_STEPS: i64 = 11_001;

pub struct Record {
    pub scope: [u8; 32],
    pub params: Params,
    /// On this machine's clock.
    pub asked: Time,
    pub store_time: Option<Duration>,
    pub is_forced: bool,
    feeds: Vec<Feed>,
}

#[derive(Message)]
struct Plan {
    #[prost(bytes = "vec", tag = "1")]
    scope: Vec<u8>,
    #[prost(string, tag = "2")]
    query: String,
    #[prost(sint64, tag = "3")]
    asked: Time,
    /// Missing for an instant query without a time.
    #[prost(sint64, optional, tag = "4")]
    end: Option<Time>,
    #[prost(uint64, tag = "5")]
    span: u64,
    /// Zero for an instant query.
    #[prost(uint64, tag = "6")]
    step: u64,
    #[prost(uint64, optional, tag = "7")]
    lookback: Option<u64>,
    #[prost(uint64, optional, tag = "8")]
    store_micros: Option<u64>,
    #[prost(bool, tag = "9")]
    is_forced: bool,
    #[prost(message, repeated, tag = "10")]
    feeds: Vec<Feed>,
}

#[derive(Clone, PartialEq, Message)]
struct Feed {
    #[prost(message, repeated, tag = "1")]
    matchers: Vec<StoredMatcher>,
}

#[derive(Clone, PartialEq, Message)]
struct StoredMatcher {
    #[prost(string, tag = "1")]
    name: String,
    /// As PromQL writes it.
    #[prost(string, tag = "2")]
    operator: String,
    #[prost(string, tag = "3")]
    value: String,
}

impl Record {
    pub fn of<'a>(
        ask: &Ask,
        feeds: impl Iterator<Item = &'a Selector>,
        (store_time, is_forced): (Option<Duration>, bool),
        asked: Time,
    ) -> Self {
        let matcher = |it: &Matcher| StoredMatcher {
            name: it.name.clone(),
            operator: it.op.to_string(),
            value: it.value.clone(),
        };
        let mut feeds: Vec<_> =
            feeds.map(|feed| Feed { matchers: feed.matchers().iter().map(matcher).collect() }).collect();
        feeds.dedup();
        let params =
            Params { when: ask.params.when, lookback: ask.params.lookback, ..Params::instant(&ask.params.query) };
        Self { scope: ask.caller.scope, params, asked, store_time, is_forced, feeds }
    }

    pub fn name(&self) -> String {
        let named =
            [&self.scope, &[self.params.size().map_or(u8::MAX, |size| size as u8)][..], self.params.query.as_bytes()];
        format!("{KIND}{:032x}", xxh3_128(&named.concat()))
    }

    pub fn feeds(&self, dialect: Dialect) -> Vec<Selector> {
        let matcher = |it: &StoredMatcher| {
            let op = OPERATORS.into_iter().find(|op| op.to_string() == it.operator)?;
            Some(Matcher::new(&it.name, op, &it.value, dialect.dot_matches_newline))
        };
        self.feeds
            .iter()
            .filter_map(|feed| feed.matchers.iter().map(matcher).collect::<Option<_>>().map(Selector::new))
            .collect()
    }

    /// The ask as a dashboard would repeat it at `now`.
    pub fn params_at(&self, now: Time) -> Params {
        let moved = |end: Time, step: Millis| {
            let is_live = (self.asked - end).abs() < step + LIVE;
            if is_live { (now - self.asked).max(0) / step * step } else { 0 }
        };
        let when = match self.params.when {
            When::Now => When::Now,
            When::At(time) => When::At(time + moved(time, 1)),
            When::Range(grid, end) => {
                let moved = moved(end, grid.step);
                When::Range(Grid { start: grid.start + moved, ..grid }, end + moved)
            }
        };
        Params { when, ..self.params.clone() }
    }

    pub fn encode(&self) -> Vec<u8> {
        let (end, span, step) = match self.params.when {
            When::Now => (None, 0, 0),
            When::At(time) => (Some(time), 0, 0),
            When::Range(grid, end) => (Some(end), (end - grid.start) as u64, grid.step as u64),
        };
        let plan = Plan {
            scope: self.scope.into(),
            query: self.params.query.clone(),
            asked: self.asked,
            end,
            span,
            step,
            lookback: self.params.lookback.map(|millis| millis as u64),
            store_micros: self.store_time.map(|time| time.as_micros() as u64),
            is_forced: self.is_forced,
            feeds: self.feeds.clone(),
        };
        plan.encode_to_vec()
    }

    pub fn decode(payload: &[u8]) -> Option<Self> {
        let plan = Plan::decode(payload).ok()?;
        let time = |time: Time| (-FURTHEST..FURTHEST).contains(&time).then_some(time);
        let length = |millis: u64| time(millis.try_into().ok()?);
        let when = match (plan.end, length(plan.span)?, length(plan.step)?) {
            (None, ..) => When::Now,
            (Some(end), _, 0) => When::At(time(end)?),
            (Some(end), span, step) if span / step < MOST_STEPS => {
                When::Range(Grid::through(time(end)? - span, end, step), end)
            }
            _ => return None,
        };
        let lookback = plan.lookback.and_then(length).filter(|&millis| millis > 0);
        Some(Self {
            scope: plan.scope.try_into().ok()?,
            params: Params { when, lookback, ..Params::instant(&plan.query) },
            asked: time(plan.asked)?,
            store_time: plan.store_micros.map(Duration::from_micros),
            is_forced: plan.is_forced,
            feeds: plan.feeds,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::archive::fixture;
    use crate::panes::fuzzing::{self, edits, mutated};

    fn panel(asked: Time) -> Record {
        let params =
            Params { when: When::Range(Grid::through(0, 3_600_000, 60_000), 3_600_000), ..Params::instant("m") };
        let matchers = vec![StoredMatcher { name: "a".into(), operator: "=~".into(), value: "b.*".into() }];
        Record { scope: [7; 32], params, asked, store_time: None, is_forced: true, feeds: vec![Feed { matchers }] }
    }

    #[test]
    fn only_a_panel_that_ended_when_it_was_asked_moves_on_and_by_whole_steps() {
        for (asked, expected) in [(3_610_000, 120_000), (9_000_000, 0)] {
            let when = Record::decode(&panel(asked).encode()).unwrap().params_at(asked + 150_000).when;
            assert!(
                matches!(when, When::Range(Grid { start, len: 61, .. }, end) if (start, end - 3_600_000) == (expected, expected))
            );
        }
    }

    #[tokio::test]
    async fn the_plan_of_the_first_format_opens() {
        let (archive, _folder) = fixture::archive();
        let shelf = archive.shelf(&[super::super::SHELF, b"http://127.0.0.1:9090"]).unwrap();
        let written = Record { store_time: Some(Duration::from_millis(790)), ..panel(3_610_000) };
        let record = Record::decode(&fixture::read(&archive, &shelf, &written.name(), written.encode()).await).unwrap();
        assert_eq!((record.scope, &*record.params.query, record.asked), ([7; 32], "m", 3_610_000));
        assert_eq!((record.store_time, record.is_forced), (written.store_time, true));
        assert!(matches!(record.params.when, When::Range(Grid { start: 0, step: 60_000, len: 61 }, 3_600_000)));
        assert_eq!(record.feeds(Dialect { dot_matches_newline: true })[0].to_string(), r#"{a=~"b.*"}"#);
    }

    proptest! {
        #![proptest_config(fuzzing::config())]

        #[test]
        fn a_fuzzed_plan_is_refused_or_can_be_asked(edits in edits()) {
            if let Some(record) = Record::decode(&mutated(panel(3_610_000).encode(), &edits)) {
                record.feeds(Dialect { dot_matches_newline: true });
                prop_assert!(record.name().starts_with(KIND) && record.params_at(1 << 41).size() != Some(63));
            }
        }
    }
}
