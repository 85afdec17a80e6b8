//! The macros of Grafana's own ClickHouse data source.

use super::{Call, Scope, Times};
use crate::workload::grafana::time::timestamp;

pub(super) fn conditional(call: &Call, scope: &Scope) -> anyhow::Result<Option<String>> {
    if call.name != "__conditionalAll" {
        return Ok(None);
    }
    let [condition, _variable] = call.take()?;
    Ok(Some(if call.tests_open(scope)? { "1=1" } else { condition }.into()))
}

pub(super) fn expand(call: &Call, Times { range, interval }: Times) -> anyhow::Result<Option<String>> {
    let (ends, column) = ([range.from, range.to], || call.take().map(|[column]| column));
    let dates = ends.map(|time| format!("toDate('{}')", timestamp(time).strftime("%Y-%m-%d")));
    let times = ends.map(|time| format!("toDateTime({})", time.div_euclid(1000)));
    let precise = ends.map(|time| format!("fromUnixTimestamp64Milli({time})"));
    let between = |column: &str, [from, to]: &[String; 2]| format!("{column} >= {from} AND {column} <= {to}");
    let seconds = (interval / 1000).max(1);
    Ok(Some(match call.name {
        "__fromTime" => times[0].clone(),
        "__toTime" => times[1].clone(),
        "__fromTime_ms" => precise[0].clone(),
        "__toTime_ms" => precise[1].clone(),
        "__timeFilter" => between(column()?, &times),
        "__timeFilter_ms" => between(column()?, &precise),
        "__dateFilter" => between(column()?, &dates),
        "__dateTimeFilter" | "__dt" => {
            let [date, time] = call.take()?;
            format!("({}) AND ({})", between(date, &dates), between(time, &times))
        }
        "__timeInterval" => format!("toStartOfInterval(toDateTime({}), INTERVAL {seconds} second)", column()?),
        "__timeInterval_ms" => {
            format!("toStartOfInterval(toDateTime64({}, 3), INTERVAL {interval} millisecond)", column()?)
        }
        "__interval_s" => seconds.to_string(),
        "__adHocFilters" => "additional_table_filters={}".into(),
        _ => return Ok(None),
    }))
}
