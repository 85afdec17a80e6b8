//! Runs one query on a store and through Transom, as any client would, and says how the answers differ.
//!
//! Nothing here runs a statement that writes: see [`reading`].

mod clickhouse;
mod client;
mod clock;
mod headers;
mod judge;
mod postgres;
mod reading;

use serde::{Deserialize, Serialize};

pub use client::{Answer, Client, Http, LONGEST_REPLY, Label, Mode, Reply, Rows};
pub use headers::read_headers;
pub use judge::{Outcome, Trial, Verdict};
pub use reading::check_reads_only;

use crate::model::{Millis, Time};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Deserialize,
    Serialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Store {
    Prometheus,
    ClickHouse,
    Postgres,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Query {
    pub store: Store,
    #[serde(rename = "query")]
    pub text: String,
    /// SQL has its times in its text. PromQL without any is evaluated at the time of each ask.
    #[serde(flatten)]
    pub when: Option<When>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum When {
    At { time_ms: Time },
    Range { start_ms: Time, end_ms: Time, step_ms: Millis },
}

impl When {
    /// Both ends are moved back to a multiple of the step.
    pub fn aligned(start: Time, end: Time, step_ms: Millis) -> Self {
        let [start_ms, end_ms] = [start, end].map(|time| time - time.rem_euclid(step_ms));
        Self::Range { start_ms, end_ms, step_ms }
    }
}

/// As Prometheus's API takes a time or a step.
pub fn seconds(millis: i64) -> String {
    (millis as f64 / 1000.0).to_string()
}

impl std::fmt::Display for When {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let time = |millis| jiff::Timestamp::from_millisecond(millis).unwrap_or_default();
        match *self {
            Self::At { time_ms } => write!(out, "at {}", time(time_ms)),
            Self::Range { start_ms, end_ms, step_ms } => {
                write!(out, "from {} to {} every {} s", time(start_ms), time(end_ms), seconds(step_ms))
            }
        }
    }
}
