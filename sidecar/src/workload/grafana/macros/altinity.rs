//! The macros of Altinity's ClickHouse data source that stand for a part of a query.

use anyhow::ensure;
use serde_json::Value as Json;

use super::{Call, Scope, Times, replace};
use crate::model::{Millis, Time};
use crate::trial::Store;
use crate::workload::grafana::time::parse_duration;
use crate::workload::scan::pattern;
use crate::workload::text;

const HOUR: Millis = 3_600_000;
/// `$naturalTimeSeries` rounds by the first function whose range is wider than the query's.
const NATURAL: [(Millis, &str); 8] = [
    (HOUR / 3, "{}"),
    (4 * HOUR, "toStartOfMinute({})"),
    (24 * HOUR, "toStartOfFiveMinute({})"),
    (72 * HOUR, "toStartOfFifteenMinutes({})"),
    (15 * 24 * HOUR, "toStartOfHour({})"),
    (105 * 24 * HOUR, "toStartOfDay({})"),
    (300 * 24 * HOUR, "toDateTime(toMonday({}))"),
    (6 * 365 * 24 * HOUR, "toDateTime(toStartOfMonth({}))"),
];

/// `$conditionalTest(if, $variable)`, perhaps with an `else` in between.
pub(super) fn conditional(call: &Call, scope: &Scope) -> anyhow::Result<Option<String>> {
    if call.name != "conditionalTest" {
        return Ok(None);
    }
    let (then, otherwise) = match call.arguments[..] {
        [then, otherwise, _] if !then.is_empty() && !otherwise.is_empty() => (then, otherwise),
        _ => (call.inside.rsplit_once(',').map_or("", |(then, _)| then.trim()), ""),
    };
    Ok(Some(if call.tests_open(scope)? { otherwise } else { then }.replace("\\,", ",")))
}

/// What the query's editor holds beside its text.
pub(super) struct Target {
    database: String,
    table: String,
    date: String,
    time: String,
    /// The type of the time column, in the editor's words.
    kind: String,
    /// In seconds, after the editor's rounding.
    ends: [i64; 2],
    precise: [Time; 2],
    interval: Millis,
}

impl Target {
    pub fn of(model: &Json, scope: &Scope, Times { range, interval }: Times) -> anyhow::Result<Self> {
        let field = |key: &str| scope.fill(&text(&model[key]), None);
        let round = match &*field("round")? {
            "" => 0,
            "$step" => interval,
            round => parse_duration(round)?,
        };
        let (precise, round) = ([range.from, range.to], (round / 1000).max(1));
        Ok(Self {
            database: field("database")?,
            table: field("table")?,
            date: field("dateColDataType")?,
            time: field("dateTimeColDataType")?,
            kind: Some(field("dateTimeType")?).filter(|kind| !kind.is_empty()).unwrap_or("DATETIME".into()),
            ends: precise.map(|time| time.div_euclid(1000) / round * round),
            precise,
            interval,
        })
    }

    pub fn expand(&self, text: &str) -> anyhow::Result<String> {
        replace(text, Store::ClickHouse, |call| self.macro_text(call))
    }

    fn macro_text(&self, call: &Call) -> anyhow::Result<Option<String>> {
        let named = |name: &str, quote: char| {
            ensure!(!name.is_empty(), "${} needs a table or a column that the query's editor does not name", call.name);
            let is_plain =
                pattern!(r"\A\w+\z").is_match(name) || quote == '"' && name.contains(['(', '/', '*', '+', '-']);
            Ok(if is_plain {
                name.into()
            } else {
                format!("{quote}{}{quote}", name.replace(quote, &format!("\\{quote}")))
            })
        };
        let (time, [from, to]) = (|| named(&self.time, '"'), self.ends);
        let with_date = |filter: String| match &*self.date {
            "" => Ok(filter),
            date => named(date, '"').map(|it| format!("{it} >= toDate({from}) AND {it} <= toDate({to}) AND {filter}")),
        };
        Ok(Some(match call.name {
            "table" if self.database.is_empty() => named(&self.table, '`')?,
            "table" => format!("{}.{}", named(&self.database, '`')?, named(&self.table, '`')?),
            "dateCol" => named(&self.date, '"')?,
            "dateTimeCol" => time()?,
            "from" => from.to_string(),
            "to" => to.to_string(),
            "interval" => self.seconds().to_string(),
            "timeFilter" => with_date(self.filter(&time()?, false))?,
            "timeFilterMs" => with_date(self.filter(&time()?, true))?,
            "timeFilterByColumn" => self.filter(call.take::<1>()?[0], self.kind == "DATETIME64"),
            "timeFilter64ByColumn" => self.filter(call.take::<1>()?[0], true),
            "timeSeries" => self.series(&time()?, false),
            "timeSeriesMs" => self.series(&time()?, true),
            "naturalTimeSeries" if self.kind.starts_with("DATETIME") => {
                let natural = NATURAL.iter().find(|(below, _)| (to - from) * 1000 < *below);
                let function = natural.map_or("toDateTime(toStartOfQuarter({}))", |(_, function)| function);
                format!("toUInt32({}) * 1000", function.replace("{}", &time()?))
            }
            "naturalTimeSeries" => self.series(&time()?, false),
            "unescape" => call.inside.replace('\'', ""),
            "adhoc" => "1".into(),
            _ => return Ok(None),
        }))
    }

    fn seconds(&self) -> i64 {
        (self.interval / 1000).max(1)
    }

    /// How many of the column's units make a millisecond, if it counts in such.
    fn per_millisecond(&self) -> Option<i64> {
        Some(10_i64.pow(self.kind.strip_prefix("TIMESTAMP64_")?.parse::<u32>().ok()?.clamp(3, 9) - 3))
    }

    fn filter(&self, column: &str, is_precise: bool) -> String {
        let [from, to] = [0, 1].map(|end| {
            let seconds = if is_precise { format!("{}/1000", self.precise[end]) } else { self.ends[end].to_string() };
            match (&*self.kind, self.per_millisecond()) {
                ("DATETIME", _) => format!("toDateTime({seconds})"),
                ("DATETIME64", _) => format!("toDateTime64({seconds},3)"),
                (_, Some(units)) if is_precise => format!("{units}*{}", self.precise[end]),
                (_, Some(units)) => format!("{}*{seconds}", 1000 * units),
                _ => seconds,
            }
        });
        format!("{column} >= {from} AND {column} <= {to}")
    }

    /// The start of each row's interval, in milliseconds.
    fn series(&self, column: &str, is_precise: bool) -> String {
        let seconds = self.seconds();
        let millis = match (&*self.kind, self.per_millisecond(), is_precise) {
            ("DATETIME", _, false) => return format!("(intDiv(toUInt32({column}), {seconds}) * {seconds}) * 1000"),
            ("TIMESTAMP", _, false) => return format!("(intDiv({column}, {seconds}) * {seconds}) * 1000"),
            ("DATETIME", ..) => format!("toUInt32({column}) * 1000"),
            ("DATETIME64", ..) => format!("toFloat64({column}) * 1000"),
            (_, Some(1), _) => column.into(),
            (_, Some(units), _) => format!("{column} / {units}"),
            _ => format!("{column} * 1000"),
        };
        let width = if is_precise { self.interval.to_string() } else { format!("({seconds} * 1000)") };
        format!("(intDiv({millis}, {width}) * {width})")
    }
}
