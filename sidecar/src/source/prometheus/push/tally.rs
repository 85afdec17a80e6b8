//! Three totals over a stretch of samples, which the store can work out too without sending any sample.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::super::Session;
use super::super::line::{self, Connection, TIMEOUT};
use super::super::session::{failed, unreached};
use crate::model::{Matcher, Result, Selector, Slice, Time};
use crate::panes::STALE_MARKER;

/// For the store's order of addition: a share of the values' magnitude, and half a millisecond.
const SLACK: (f64, f64) = (1e-12, 5e-4);
const PARTS: [&str; 3] = ["count", "sum", "ends"];

#[derive(Debug, Default)]
pub struct Tally {
    count: f64,
    sum: f64,
    /// Of each series that no stale marker has ended, the seconds to its last sample. The others miss the markers.
    ends: f64,
    magnitude: f64,
}

/// Ends count from before the slice, so that each adds something.
fn origin(slice: Slice) -> i64 {
    slice.start.div_euclid(1000) - 1
}

/// A selector as PromQL that every version reads, if it can be written so.
pub fn selector_text(selector: &Selector) -> Option<String> {
    let matcher = |Matcher { name, op, value, .. }: &Matcher| {
        let is_plain = name.bytes().all(|letter| letter.is_ascii_alphanumeric() || letter == b'_');
        is_plain.then(|| format!("{name}{op}{}", serde_json::Value::from(&**value)))
    };
    Some(format!("{{{}}}", selector.matchers().iter().map(matcher).collect::<Option<Vec<_>>>()?.join(",")))
}

impl Tally {
    /// Adds all that one series has in `slice`.
    pub fn add(&mut self, samples: &[(Time, f64)], slice: Slice) {
        let is_real = |sample: &&(Time, f64)| sample.1.to_bits() != STALE_MARKER;
        let mut sum = 0.0;
        for (_, value) in samples.iter().filter(is_real) {
            (self.count, sum, self.magnitude) = (self.count + 1.0, sum + value, self.magnitude + value.abs());
        }
        self.sum += sum;
        self.ends += samples.last().filter(is_real).map_or(0.0, |last| last.0 as f64 / 1000.0 - origin(slice) as f64);
    }

    pub fn agrees_with(&self, store: &Self) -> bool {
        let sums_agree = if self.sum.is_finite() {
            (self.sum - store.sum).abs() <= SLACK.0 * self.magnitude
        } else {
            self.sum == store.sum || self.sum.is_nan() && store.sum.is_nan()
        };
        self.count == store.count && sums_agree && (self.ends - store.ends).abs() <= SLACK.1
    }

    /// Asks the store, as the session's caller.
    pub async fn of_store(session: &Session, selector: &str, slice: Slice) -> Result<Self> {
        #[derive(Deserialize)]
        struct Vector {
            result: Vec<Row>,
        }
        #[derive(Deserialize)]
        struct Row {
            metric: BTreeMap<String, String>,
            value: (f64, String),
        }
        // Before version 3 a window holds its left bound too.
        let width = format!("{}ms", slice.width() - i64::from(session.profile.is_before_3()));
        let totals = [
            format!("count_over_time({selector}[{width}])"),
            format!("sum_over_time({selector}[{width}])"),
            format!("timestamp({selector}) - {}", origin(slice)),
        ];
        let named = |(total, part)| format!(r#"label_replace(sum({total}), "part", "{part}", "", "")"#);
        let query = Vec::from_iter(totals.iter().zip(PARTS).map(named)).join(" or ");
        let time = jiff::Timestamp::from_millisecond(slice.end - 1).map_err(failed)?.to_string();
        let form = [("query", &*query), ("time", &time), ("lookback_delta", &width)];
        let reply = session.post_form("/api/v1/query", form).timeout(TIMEOUT).send().await.map_err(unreached)?;
        let connection = Connection::of(&reply);
        let vector = line::data::<Vector>(reply.error_for_status().map_err(unreached)?).await?;
        let rows = vector.ok_or_else(|| failed("a tally is no vector"))?.result;
        session.confirm_origin(connection).await?;
        let [count, sum, ends] = PARTS.map(|part| {
            let row = rows.iter().find(|row| row.metric.get("part").is_some_and(|name| name == part));
            row.map_or(Ok(0.0), |row| row.value.1.parse().map_err(failed))
        });
        Ok(Self { count: count?, sum: sum?, ends: ends?, magnitude: 0.0 })
    }
}
