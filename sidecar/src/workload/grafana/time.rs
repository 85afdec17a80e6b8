//! Grafana's times, durations and intervals.

use anyhow::{Context, ensure};
use jiff::civil::{self, Date};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};

use crate::model::{Millis, Time};
use crate::workload::scan::pattern;

const DAY: Millis = 86_400_000;
const UNITS: [(&str, Millis); 8] = [
    ("y", 365 * DAY),
    ("M", 30 * DAY),
    ("w", 7 * DAY),
    ("d", DAY),
    ("h", 3_600_000),
    ("m", 60_000),
    ("s", 1000),
    ("ms", 1),
];
/// Up to 6 hours, an interval is rounded to the nearest of these.
const ROUND: &str =
    "10ms 20ms 50ms 100ms 200ms 500ms 1s 2s 5s 10s 15s 20s 30s 1m 2m 5m 10m 15m 20m 30m 1h 2h 3h 6h 12h";
/// From a day on, an interval below the first of a pair becomes the second.
const ROUND_DAYS: [(Millis, Millis); 3] = [(7, 1), (21, 7), (42, 30)];
const LONGEST: f64 = 1000.0 * 365.0 * DAY as f64;

#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub from: Time,
    pub to: Time,
}

impl Range {
    pub fn width(self) -> Millis {
        self.to - self.from
    }

    pub fn interval(self, points: u32, least: Millis) -> Millis {
        rounded(self.width() / Millis::from(points.max(1))).max(least)
    }
}

fn rounded(interval: Millis) -> Millis {
    if interval >= DAY {
        return DAY * ROUND_DAYS.iter().find(|(below, _)| interval < below * DAY).map_or(365, |(_, days)| *days);
    }
    let known = ROUND.split(' ').filter_map(|text| parse_duration(text).ok());
    known.min_by_key(|known| ((known - interval).abs(), -known)).unwrap_or(interval)
}

/// Such as `90s`, `1h30m` or `>1.5d`. A bare number counts seconds.
pub fn parse_duration(text: &str) -> anyhow::Result<Millis> {
    let bare = text.trim().trim_matches(['>', '<', '\'', '"']);
    let is_duration = pattern!(r"\A(([0-9]+(\.[0-9]+)?(ms|[yMwdhms]))+|[0-9]+)\z").is_match(bare);
    let parts = pattern!(r"([0-9.]+)(ms|\w?)").captures_iter(bare).map(|part| {
        let unit = UNITS.iter().find(|unit| unit.0 == &part[2]).map_or(1000, |unit| unit.1);
        part[1].parse().unwrap_or(f64::NAN) * unit as f64
    });
    let millis: f64 = parts.sum();
    ensure!(is_duration && millis <= LONGEST, "{text:?} is no duration; expected one such as 5m");
    Ok(millis as Millis)
}

/// In its largest unit alone, as `$__interval` is written.
pub fn written(duration: Millis) -> String {
    let units = UNITS.iter().filter(|unit| !["M", "w"].contains(&unit.0));
    let (name, unit) = units.copied().find(|unit| duration >= unit.1).unwrap_or(("ms", 1));
    format!("{}{name}", duration / unit)
}

/// Such as `now-6h`, `now-1d/d`, a date, or milliseconds since 1970. The end of a range `rounds_up`.
pub fn parse_time(text: &str, now: Time, zone: &TimeZone, rounds_up: bool) -> anyhow::Result<Time> {
    let parsed = || {
        let (start, sums) = match text.trim().strip_prefix("now") {
            Some(sums) => (Timestamp::from_millisecond(now).ok()?, sums),
            None => {
                let (start, sums) = text.trim().split_once("||").unwrap_or((text.trim(), ""));
                (absolute(start, zone)?, sums)
            }
        };
        let (mut time, sums) = (start.to_zoned_datetime(zone.clone()), sums.replace(' ', ""));
        pattern!(r"\A([-+/][0-9]*f?[yQMwdhms])*\z").is_match(&sums).then_some(())?;
        for step in pattern!(r"([-+/])([0-9]*)f?(\w)").captures_iter(&sums) {
            let (count, unit) = (if step[2].is_empty() { 1 } else { step[2].parse().ok()? }, &step[3]);
            time = match &step[1] {
                "+" => time.checked_add(span(count, unit)?),
                "-" => time.checked_sub(span(count, unit)?),
                _ if rounds_up => start_of(&time, unit)?.checked_add(span(1, unit)?).ok()?.checked_sub(span(1, "ms")?),
                _ => Ok(start_of(&time, unit)?),
            }
            .ok()?;
        }
        Some(time.timestamp().as_millisecond())
    };
    parsed().with_context(|| format!("{text:?} is no time; expected one such as now-6h or 2025-03-10T08:00:00Z"))
}

fn absolute(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    let local = || zone.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok();
    match text.parse() {
        // Ten digits are seconds to everyone but Grafana, for which they are a day in January 1970.
        Ok(seconds) if text.len() == 10 => Timestamp::from_second(seconds).ok(),
        Ok(millis) if text.len() > 10 => Timestamp::from_millisecond(millis).ok(),
        _ => text.parse().ok().or_else(local),
    }
}

fn span(count: i32, unit: &str) -> Option<Span> {
    let (span, count) = (Span::new(), i64::from(count));
    match unit {
        "y" => span.try_years(count),
        "Q" => span.try_months(3 * count),
        "M" => span.try_months(count),
        "w" => span.try_weeks(count),
        "d" => span.try_days(count),
        "h" => span.try_hours(count),
        "m" => span.try_minutes(count),
        "s" => span.try_seconds(count),
        _ => span.try_milliseconds(count),
    }
    .ok()
}

/// Weeks start on Sunday.
fn start_of(time: &ZonedDateTime, unit: &str) -> Option<ZonedDateTime> {
    let (date, midnight) = (time.date(), |date: Date| date.at(0, 0, 0, 0));
    let start = match unit {
        "y" => midnight(date.first_of_year()),
        "Q" => midnight(Date::new(date.year(), (date.month() - 1) / 3 * 3 + 1, 1).ok()?),
        "M" => midnight(date.first_of_month()),
        "w" => midnight(date.checked_sub(span(date.weekday().to_sunday_zero_offset().into(), "d")?).ok()?),
        "d" => midnight(date),
        "h" => date.at(time.hour(), 0, 0, 0),
        "m" => date.at(time.hour(), time.minute(), 0, 0),
        _ => date.at(time.hour(), time.minute(), time.second(), 0),
    };
    start.to_zoned_datetime(time.time_zone().clone()).ok()
}

/// In UTC.
pub fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_millisecond(time).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_reckoned_in_the_dashboards_zone() {
        let now = "2024-03-13T02:30:45.5Z".parse::<Timestamp>().unwrap().as_millisecond();
        let zone = TimeZone::fixed(jiff::tz::offset(-4));
        for (text, rounds_up, expected) in [
            ("now - 90m", false, "2024-03-13T01:00:45.5Z"),
            ("now-1d/d", false, "2024-03-11T04:00:00Z"),
            ("now-1d/d", true, "2024-03-12T03:59:59.999Z"),
            ("now/w", false, "2024-03-10T04:00:00Z"),
            ("now-1M/M", true, "2024-03-01T03:59:59.999Z"),
            ("now/fQ", false, "2024-01-01T04:00:00Z"),
            ("2024-01-02 03:04:05", false, "2024-01-02T07:04:05Z"),
            ("2024-01-02T03:04:05.000Z||+1h", false, "2024-01-02T04:04:05Z"),
            ("1700000000000", false, "2023-11-14T22:13:20Z"),
        ] {
            assert_eq!(timestamp(parse_time(text, now, &zone, rounds_up).unwrap()).to_string(), expected, "{text}");
        }
        for wrong in ["yesterday", "now-1", "now-99999999999y", ""] {
            assert!(parse_time(wrong, now, &zone, false).is_err(), "{wrong}");
        }
    }

    #[test]
    fn intervals_are_rounded_at_grafanas_bounds() {
        for (raw, expected) in [(17_499, "15s"), (17_500, "20s"), (209_999, "2m"), (DAY - 1, "12h"), (8 * DAY, "7d")] {
            assert_eq!(written(rounded(raw)), expected);
        }
    }
}
