//! The usual spellings of a time bound, read without a trip to the store. Any other is left to the store.

use jiff::tz::TimeZone;

use super::{Base, ClickHouse, DataType, plain_text};
use crate::model::{Nanos, SECOND};
use crate::sql::{Dialect, Expr, Form};

/// Up to this many digits, the store reads a number as a year or a day in some places.
const EARLIEST_SECOND: i128 = 100_000;

pub fn zone(name: &str) -> Option<TimeZone> {
    if matches!(name, "UTC" | "Etc/UTC") { Some(TimeZone::UTC) } else { TimeZone::get(name).ok() }
}

pub struct Clock<'a> {
    pub dialect: &'a ClickHouse,
    pub now: Nanos,
}

/// An instant in a type of its own.
struct Typed {
    at: Nanos,
    /// Whether a day is always 24 hours in its zone.
    is_utc: bool,
}

/// `2024-05-17`, or with ` 12:00:00` and a fraction no finer than `tick`. A time that a zone skips or repeats is not read.
fn civil(text: &str, zone: &TimeZone, tick: Nanos) -> Option<Nanos> {
    let fits = |(given, expected): (u8, u8)| if expected == b'0' { given.is_ascii_digit() } else { given == expected };
    let is_plain = text.bytes().zip(*b"0000-00-00 00:00:00.000000000").all(fits) && text.get(17..19) != Some("60");
    (is_plain && matches!(text.len(), 10 | 19 | 21..=29)).then_some(())?;
    let at = zone.to_ambiguous_timestamp(text.parse().ok()?).unambiguous().ok()?.as_nanosecond();
    let is_in_range = (EARLIEST_SECOND..u32::MAX.into()).contains(&(at / i128::from(SECOND)));
    Nanos::try_from(at).ok().filter(|at| is_in_range && at % tick == 0 && (tick < SECOND || text.len() <= 19))
}

fn text(expr: &Expr) -> Option<&str> {
    match &expr.bare().form {
        Form::Text(literal) => plain_text(literal),
        Form::Cast(name) if name == "String" => text(&expr.bare().arguments[0]),
        _ => None,
    }
}

impl Clock<'_> {
    /// What `bound` means beside a column with this unit and zone.
    pub fn bound(&self, bound: &Expr, tick: Nanos, zone: Option<&TimeZone>) -> Option<Nanos> {
        match text(bound) {
            Some(text) => civil(text, zone?, tick),
            None if tick == SECOND && self.whole(bound).is_some() => self.seconds(bound),
            None => self.typed(bound).map(|typed| typed.at),
        }
    }

    fn whole(&self, expr: &Expr) -> Option<i128> {
        self.dialect.constant(expr.bare())?.0.to_int()
    }

    fn seconds(&self, expr: &Expr) -> Option<Nanos> {
        self.whole(expr)
            .filter(|seconds| (EARLIEST_SECOND..u32::MAX.into()).contains(seconds))
            .map(|n| n as Nanos * SECOND)
    }

    fn converted(&self, value: &Expr, tick: Nanos, named: Option<&str>) -> Option<Typed> {
        let zone = named.map_or_else(|| self.dialect.zone.clone(), zone)?;
        let at = text(value).map_or_else(|| self.seconds(value), |text| civil(text, &zone, tick))?;
        Some(Typed { at, is_utc: zone == TimeZone::UTC })
    }

    fn typed(&self, expr: &Expr) -> Option<Typed> {
        let (expr, is_utc) = (expr.bare(), self.dialect.zone == Some(TimeZone::UTC));
        let tick =
            |digits: &Expr| self.whole(digits).filter(|n| (0..=9).contains(n)).map(|n| SECOND / 10i64.pow(n as u32));
        match (&expr.form, expr.called().unwrap_or_default(), &expr.arguments[..]) {
            (_, "now" | "NOW", []) => Some(Typed { at: self.now / SECOND * SECOND, is_utc }),
            (_, "toDateTime", [value]) => self.converted(value, SECOND, None),
            (_, "toDateTime", [value, zone]) => self.converted(value, SECOND, Some(text(zone)?)),
            (_, "toDateTime64", [value, digits]) => self.converted(value, tick(digits)?, None),
            (_, "toDateTime64", [value, digits, zone]) => self.converted(value, tick(digits)?, Some(text(zone)?)),
            (_, "fromUnixTimestamp", [value]) => Some(Typed { at: self.seconds(value)?, is_utc }),
            (_, "fromUnixTimestamp64Milli", [value]) => {
                Some(Typed { at: Nanos::try_from(self.whole(value)? * 1_000_000).ok()?, is_utc })
            }
            (Form::Cast(name), _, [value]) => {
                let of = DataType::parse(name)?;
                let (Base::DateTime(zone) | Base::DateTime64(_, zone)) = &of.base else { return None };
                self.converted(value, of.tick()?, zone.as_deref())
            }
            (Form::Operator(sign @ ("+" | "-")), _, [from, length]) => {
                let (from, length) = (self.typed(from)?, length.bare());
                let (count, unit) = match (&length.form, &length.arguments[..]) {
                    (Form::Interval(unit), [count]) => (self.whole(count)?, &**unit),
                    _ => (self.whole(length)?, "second"),
                };
                let units = [("second", 1), ("minute", 60), ("hour", 3600), ("day", 86_400), ("week", 604_800)];
                let (_, seconds) =
                    units.into_iter().find(|known| known.0 == unit && (known.1 <= 3600 || from.is_utc))?;
                let at =
                    i128::from(from.at) + count * seconds * i128::from(if *sign == "+" { SECOND } else { -SECOND });
                (0..i128::from(u32::MAX) * i128::from(SECOND))
                    .contains(&at)
                    .then_some(Typed { at: at as Nanos, ..from })
            }
            _ => None,
        }
    }
}
