//! The macros of the PostgreSQL data source, without its option for TimescaleDB.

use super::{Call, Times};
use crate::workload::grafana::time::{parse_duration, timestamp};

pub(super) fn expand(call: &Call, Times { range, .. }: Times) -> anyhow::Result<Option<String>> {
    let column = || call.take().map(|[column]| column);
    let [from, to] = [range.from, range.to].map(|time| format!("'{}'", timestamp(time)));
    let between = |[from, to]: [i128; 2]| column().map(|column| format!("{column} >= {from} AND {column} <= {to}"));
    let seconds = [range.from, range.to].map(|time| time.div_euclid(1000).into());
    let nanoseconds = [range.from, range.to].map(|time| timestamp(time).as_nanosecond());
    let group = |function: &str, is_named: bool| {
        let [column, width] = call.take()?;
        let (width, name) = (parse_duration(width)? as f64 / 1000.0, if is_named { " AS \"time\"" } else { "" });
        anyhow::Ok(format!("floor({function}{column})/{width})*{width}{name}"))
    };
    Ok(Some(match call.name {
        "__time" => format!("{} AS \"time\"", column()?),
        "__timeEpoch" => format!("extract(epoch from {}) as \"time\"", column()?),
        "__timeFilter" => format!("{} BETWEEN {from} AND {to}", column()?),
        "__timeFrom" => from,
        "__timeTo" => to,
        // Grafana names a column that ends at a comma, as its early versions did.
        "__timeGroup" => group("extract(epoch from ", call.after.starts_with(','))?,
        "__timeGroupAlias" => group("extract(epoch from ", true)?,
        "__unixEpochFilter" => between(seconds)?,
        "__unixEpochFrom" => seconds[0].to_string(),
        "__unixEpochTo" => seconds[1].to_string(),
        "__unixEpochNanoFilter" => between(nanoseconds)?,
        "__unixEpochNanoFrom" => nanoseconds[0].to_string(),
        "__unixEpochNanoTo" => nanoseconds[1].to_string(),
        "__unixEpochGroup" => group("(", false)?,
        "__unixEpochGroupAlias" => group("(", true)?,
        _ => return Ok(None),
    }))
}
