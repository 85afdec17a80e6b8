//! Tells from the store's own metrics which of its history cannot have changed, so that it need not be read again.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::Profile;
use crate::model::{Millis, Slice, Time};

const TSDB: &str = "prometheus_tsdb_";
const STARTED: &str = "process_start_time_seconds";
const RELOADED: &str = "prometheus_config_last_reload_success_timestamp_seconds";
const REQUESTS: &str = "prometheus_http_requests_total";
const DELETIONS: &str = "/admin/tsdb/delete_series";
/// The store merges its own blocks three into one, or fewer.
const FREED_BY_A_MERGE: i64 = 2;
const NOTHING: Slice = Slice { start: Time::MAX, end: Time::MIN };

/// One reading of the store's `/metrics`. It is plain data, so it can be stored and compared with one of a later day.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signals {
    started: Time,
    reloaded: Time,
    deletions: i64,
    blocks: Blocks,
    /// The bounds of the samples that are in no block yet.
    head: (Time, Time),
    retention: Millis,
    in_order: Appends,
    out_of_order: Appends,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Blocks {
    loaded: i64,
    bytes: i64,
    lowest: Time,
    /// Blocks that the store wrote, from its head or from other blocks.
    written: i64,
    cut_from_head: i64,
    merged_overlapping: i64,
    expired_by_time: i64,
    expired_by_size: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Appends {
    count: i64,
    /// How far behind the newest sample they are taken.
    window: Millis,
}

impl Signals {
    /// Nothing if the page lacks a signal.
    pub fn read(page: &str, profile: &Profile) -> Option<Self> {
        let mut sums = HashMap::<&str, f64>::default();
        for line in page.lines() {
            let name = match line.split(['{', ' ']).next()? {
                REQUESTS if line.contains(DELETIONS) => DELETIONS,
                name @ (STARTED | RELOADED) => name,
                name if name.starts_with(TSDB) => &name[TSDB.len()..],
                _ => continue,
            };
            *sums.entry(name).or_default() += line.rsplit(' ').next()?.parse::<f64>().ok()?;
        }
        let number = |name| sums.get(name).map(|&sum| sum as i64);
        let millis = |name| sums.get(name).map(|seconds| (seconds * 1000.0).round() as i64);
        // These counters appear with their first use.
        let appends = |name, window| Appends { count: number(name).unwrap_or_default(), window };
        Some(Self {
            started: millis(STARTED)?,
            reloaded: millis(RELOADED)?,
            deletions: number(DELETIONS).unwrap_or_default(),
            blocks: Blocks {
                loaded: number("blocks_loaded")?,
                bytes: number("storage_blocks_bytes")?,
                lowest: number("lowest_timestamp")?,
                written: number("compactions_total")?,
                cut_from_head: number("head_truncations_total")?,
                merged_overlapping: number("vertical_compactions_total")?,
                expired_by_time: number("time_retentions_total")?,
                expired_by_size: number("size_retentions_total")?,
            },
            head: (number("head_min_time")?, number("head_max_time")?),
            retention: millis("retention_limit_seconds")?,
            in_order: appends("head_samples_appended_total", profile.appendable),
            out_of_order: appends("head_out_of_order_samples_appended_total", profile.out_of_order),
        })
    }

    /// The times at which no sample came or went between an `earlier` reading and this one. History may have changed
    /// from its `end` on, and retention may have dropped what lies before its `start`. It is empty after a restart, a
    /// deletion or a backfill. Its bounds may be `Time::MIN` and `Time::MAX`.
    pub fn unchanged_since(&self, earlier: &Self) -> Slice {
        let took_late_samples = self.out_of_order.count != earlier.out_of_order.count;
        if (self.started, self.deletions) != (earlier.started, earlier.deletions)
            || !self.blocks.follow_from(&earlier.blocks)
            // The out-of-order window may have been wider for a while.
            || took_late_samples && self.reloaded != earlier.reloaded
        {
            return NOTHING;
        }
        let has_expired = self.blocks.expired_by_time != earlier.blocks.expired_by_time;
        // A block expires once it ends a retention before the newest does, and none ends after the head starts.
        let start =
            if has_expired { self.head.0.saturating_sub(self.retention.min(earlier.retention)) } else { Time::MIN };
        let kinds = [(&self.in_order, &earlier.in_order), (&self.out_of_order, &earlier.out_of_order)];
        let windows = kinds.iter().filter(|(now, then)| now.count != then.count).map(|(now, _)| now.window);
        Slice::new(start, windows.max().map_or(Time::MAX, |window| earlier.head.1.saturating_sub(window)))
    }

    /// The times at which nothing has changed, but that a series may have gained samples after its last.
    pub fn only_appended_since(&self, earlier: &Self) -> Slice {
        Self { in_order: earlier.in_order.clone(), ..self.clone() }.unchanged_since(earlier)
    }
}

impl Blocks {
    /// Whether the store's own upkeep accounts for every block. Each merge is credited with the most blocks that it
    /// can free, so a block from elsewhere leaves one too many.
    fn follow_from(&self, earlier: &Self) -> bool {
        let grown = |count: fn(&Self) -> i64| i128::from(count(self)) - i128::from(count(earlier));
        let (cut, expired) = (grown(|it| it.cut_from_head), grown(|it| it.expired_by_time));
        let merges = grown(|it| it.written) - cut;
        if (cut, merges, expired) == (0, 0, 0) {
            // Without a block, the lowest time is the head's, which appends account for.
            return *self == Self { lowest: if self.loaded == 0 { self.lowest } else { earlier.lowest }, ..*earlier };
        }
        // Overlap and a full disk are what a backfill brings about, and both can free any number of blocks.
        let is_routine = grown(|it| it.merged_overlapping) == 0 && grown(|it| it.expired_by_size) == 0;
        is_routine
            && merges >= 0
            && (0..=cut).contains(&expired)
            && (earlier.loaded == 0 || self.lowest >= earlier.lowest)
            && grown(|it| it.loaded) == cut - i128::from(FREED_BY_A_MERGE) * merges - expired
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    const HOUR: Time = 3_600_000;

    /// A reading of a store at hour 100, with these signals moved by these amounts.
    pub fn reading(moved: &[(&str, i64)]) -> Signals {
        let tsdb = [
            ("blocks_loaded", 9),
            ("storage_blocks_bytes", 5000),
            ("lowest_timestamp", 40 * HOUR),
            ("compactions_total", 7),
            ("head_truncations_total", 5),
            ("vertical_compactions_total", 0),
            ("time_retentions_total", 0),
            ("size_retentions_total", 0),
            ("head_min_time", 98 * HOUR),
            ("head_max_time", 100 * HOUR),
            ("retention_limit_seconds", 50 * 3600),
            ("head_samples_appended_total{type=\"float\"}", 70),
            ("head_out_of_order_samples_appended_total{type=\"float\"}", 0),
        ];
        let deletions = format!("{REQUESTS}{{code=\"204\",handler=\"/api/v1{DELETIONS}\"}}");
        let others = [(STARTED.into(), 1), (RELOADED.into(), 1), (deletions, 0)];
        let line = |(name, value): (String, i64)| {
            let by: i64 = moved.iter().filter(|(part, _)| name.contains(part)).map(|(_, by)| by).sum();
            format!("# HELP {name}\n{name} {:e}\n", (value + by) as f64)
        };
        let all = tsdb.into_iter().map(|(name, value)| (format!("{TSDB}{name}"), value)).chain(others);
        Signals::read(&String::from_iter(all.map(line)), &Profile { out_of_order: 30 * HOUR, ..Profile::USUAL })
            .unwrap()
    }

    #[test]
    fn each_kind_of_change_reaches_as_far_as_it_can() {
        let all = Slice::new(Time::MIN, Time::MAX);
        let (written, cut, loaded) = ("tsdb_compactions", "truncations", "blocks_loaded");
        type Case<'a> = (&'a str, &'a [(&'a str, i64)], Slice);
        let cases: [Case; 16] = [
            ("idle", &[], all),
            ("scrapes", &[("head_samples", 5), ("max_time", HOUR)], Slice::new(Time::MIN, 99 * HOUR)),
            ("late samples", &[("out_of_order", 1)], Slice::new(Time::MIN, 70 * HOUR)),
            ("late samples around a reload", &[("out_of_order", 1), (RELOADED, 9)], NOTHING),
            ("a new block", &[(written, 1), (cut, 1), (loaded, 1), ("bytes", 9)], all),
            ("a merge", &[(written, 2), (cut, 1), (loaded, -1)], all),
            ("retention", &[(written, 1), (cut, 1), ("time_retentions", 1)], Slice::new(48 * HOUR, Time::MAX)),
            ("a full disk", &[(written, 1), (cut, 1), (loaded, 1), ("size_retentions", 1)], NOTHING),
            ("a restart", &[(STARTED, 9)], NOTHING),
            ("a deletion", &[(DELETIONS, 1)], NOTHING),
            ("a backfill", &[(loaded, 1)], NOTHING),
            ("a swapped block", &[("bytes", 1)], NOTHING),
            ("a backfill beside a new block", &[(written, 1), (cut, 1), (loaded, 2)], NOTHING),
            ("a backfill beside a merge", &[(written, 2), (cut, 1)], NOTHING),
            ("a backfill beside retention", &[(written, 1), (cut, 1), (loaded, 1), ("time_retentions", 1)], NOTHING),
            ("a backfill that overlaps", &[(written, 1), (loaded, -2), ("vertical", 1)], NOTHING),
        ];
        for (name, moved, expected) in cases {
            assert_eq!(reading(moved).unchanged_since(&reading(&[])), expected, "{name}");
        }
    }

    #[test]
    fn a_stored_reading_compares_like_a_fresh_one() {
        let stored: Signals = postcard::from_bytes(&postcard::to_stdvec(&reading(&[])).unwrap()).unwrap();
        assert_eq!(stored, reading(&[]));
        assert_eq!(Signals::read("up 1\n", &Profile::USUAL), None);
    }
}
