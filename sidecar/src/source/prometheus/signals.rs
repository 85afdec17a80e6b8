//! Tells from the store's own metrics which of its history cannot have changed, so that it need not be read again.

use std::collections::VecDeque;
use std::time::Instant;

use crate::model::{Millis, Time};

/// If none of these moves, nothing was deleted, backfilled, expired or replayed.
const HISTORY: [&str; 6] = [
    "process_start_time_seconds",
    "prometheus_tsdb_blocks_loaded",
    "prometheus_tsdb_compactions_total",
    "prometheus_tsdb_head_truncations_total",
    "prometheus_tsdb_lowest_timestamp",
    "prometheus_tsdb_storage_blocks_bytes",
];
const APPENDED: &str = "prometheus_tsdb_head_samples_appended_total";
const APPENDED_LATE: &str = "prometheus_tsdb_head_out_of_order_samples_appended_total";
const NEWEST: &str = "prometheus_tsdb_head_max_time";
const REQUESTS: &str = "prometheus_http_requests_total";
const PERIODS_KEPT: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct Signals {
    history: Vec<String>,
    appended: f64,
    newest: Time,
}

impl Signals {
    pub fn read(page: &str) -> Option<Self> {
        let (mut history, mut appended, mut newest, mut found) = (Vec::new(), None, None, 0);
        for line in page.lines() {
            let name = line.split(['{', ' ']).next()?;
            let value = || line.rsplit(' ').next()?.parse::<f64>().ok();
            match name {
                APPENDED | APPENDED_LATE => *appended.get_or_insert(0.0) += value()?,
                NEWEST => newest = Some(value()? as Time),
                REQUESTS if line.contains("/admin/tsdb/") && !line.contains("snapshot") => history.push(line.into()),
                _ if HISTORY.contains(&name) => {
                    found += 1;
                    history.push(line.into());
                }
                _ => {}
            }
        }
        (found == HISTORY.len()).then_some(Self { history, appended: appended?, newest: newest? })
    }
}

/// Between two readings, no sample older than `changed_from` came or went.
struct Period {
    from: Instant,
    to: Instant,
    changed_from: Time,
}

#[derive(Default)]
pub struct Watch {
    /// The last reading, and when it was complete.
    last: Option<(Signals, Instant)>,
    periods: VecDeque<Period>,
}

impl Watch {
    /// Takes a reading that was asked for at `asked`.
    pub fn record(&mut self, signals: Option<Signals>, asked: Instant, appendable: Millis) {
        if let (Some((before, _)), Some(now)) = (&self.last, &signals) {
            let changed_from = if now.history != before.history {
                Time::MIN
            } else if now.appended != before.appended {
                before.newest.saturating_sub(appendable)
            } else {
                Time::MAX
            };
            let from = self.last.as_ref().map_or(asked, |last| last.1);
            self.periods.drain(..self.periods.len().saturating_sub(PERIODS_KEPT));
            self.periods.push_back(Period { from, to: asked, changed_from });
        } else {
            self.periods.clear();
        }
        self.last = signals.map(|signals| (signals, Instant::now()));
    }

    /// Until when the samples before `end`, as read from `verified` on, are known to have stayed as they were.
    pub fn vouched(&self, end: Time, verified: Instant) -> Instant {
        let first = self.periods.partition_point(|period| period.to <= verified);
        // A period says nothing of a change that its first reading already counted.
        let starts_in_time = |period: &Period| period.from <= verified || first > 0 && self.is_quiet(first - 1, end);
        if !self.periods.get(first).is_some_and(starts_in_time) {
            return verified;
        }
        let quiet = (first..self.periods.len()).take_while(|&period| self.is_quiet(period, end)).last();
        quiet.map_or(verified, |period| self.periods[period].to)
    }

    fn is_quiet(&self, period: usize, end: Time) -> bool {
        end <= self.periods[period].changed_from
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signals(deletions: u32, appended: u32) -> Option<Signals> {
        let history = HISTORY.map(|name| format!("{name} 1\n")).concat();
        let requests = format!("{REQUESTS}{{code=\"204\",handler=\"/api/v1/admin/tsdb/delete_series\"}} {deletions}");
        Signals::read(&format!(
            "# HELP\n{history}{requests}\n{APPENDED}{{type=\"float\"}} {appended}\n{NEWEST} 5e+03\n"
        ))
    }

    #[test]
    fn only_history_that_cannot_have_changed_is_vouched_for() {
        let mut watch = Watch::default();
        let mut record = |signals| {
            let asked = Instant::now();
            watch.record(signals, asked, 1000);
            (asked, Instant::now())
        };
        let (_, loaded) = record(signals(0, 0));
        let (idle, _) = record(signals(0, 0));
        let (appending, _) = record(signals(0, 9));
        record(signals(1, 9));
        record(signals(1, 9));
        assert_eq!(watch.vouched(4001, loaded), idle);
        assert_eq!(watch.vouched(4000, loaded), appending);
        assert_eq!(watch.vouched(4000, appending), appending);
    }
}
