//! The SQL that runs a rollup.

use foldhash::HashSet;

use crate::executor::{Fetch, MAY_WRAP, Step};
use crate::model::{Column, FOREVER, Kind, Reason, Result, SECOND, Slice, Value};
use crate::plan::{Measure, Merge, Rollup, TableRef};
use crate::sql::clickhouse::{quoted, quoted_name};

/// Well below the store's usual `max_query_size`. A longer list of keys is left out, which only fetches more.
const LONGEST_LIST: usize = 60_000;

pub fn table_name(table: &TableRef) -> String {
    format!("{}.{}", quoted_name(&table.space), quoted_name(&table.name))
}

/// `time` is quoted.
pub fn within(time: &str, slice: Slice) -> Result<String> {
    let bound =
        |at| u32::try_from(at / SECOND).map(|second| format!("toDateTime({second})")).map_err(|_| Reason::Unsupported);
    let from = format!("{time} >= {}", bound(slice.start)?);
    Ok(if slice.end == FOREVER { from } else { format!("{from} AND {time} < {}", bound(slice.end)?) })
}

pub fn tile_start(time: &str, width: i64) -> String {
    format!("toDateTime(intDiv(toUInt32({time}), {0}) * {0})", width / SECOND)
}

/// Without input, the store's `min` and `max` give a zero, which a partial aggregate must not.
fn measure(Measure { merge, argument, condition }: &Measure, is_partial: bool) -> String {
    let or_null = if is_partial && matches!(merge, Merge::Min | Merge::Max) { "OrNull" } else { "" };
    let arguments: Vec<_> = argument.iter().chain(condition).map(|text| format!("({text})")).collect();
    format!("{merge}{or_null}{}({})", if condition.is_some() { "If" } else { "" }, arguments.join(", "))
}

fn among(key: &str, column: &Column) -> Option<String> {
    let literal = |value: &Value| match (value, column.of.kind) {
        (Value::Int(number), Kind::Int { .. }) => Some(number.to_string()),
        (Value::Text(text), Kind::Text { .. }) => Some(quoted(text)),
        _ => None,
    };
    let values: HashSet<_> = column.values.iter().collect();
    let list =
        values.iter().filter(|value| !value.is_null()).map(|value| literal(value)).collect::<Option<Vec<_>>>()?;
    let (list, or_null) =
        (list.join(", "), if values.contains(&Value::Null) { format!(" OR ({key}) IS NULL") } else { String::new() });
    (1..LONGEST_LIST).contains(&list.len()).then(|| format!("(({key}) IN ({list}){or_null})"))
}

/// Without a fetch, a query of no rows whose columns have the types of the user's own.
pub fn rollup(rollup: &Rollup, fetch: Option<&Fetch>) -> Result<String> {
    let (time, keys) = (quoted_name(&rollup.time), rollup.keys.len());
    let mut columns: Vec<_> = rollup.keys.iter().map(|key| format!("({key})")).collect();
    columns.extend(rollup.measures.iter().map(|it| measure(it, fetch.is_some())));
    let (mut groups, mut conditions) = (Vec::from_iter(0..keys), Vec::new());
    let (alias, mut ending) = (|place: &usize| format!("_transom_{place}"), String::from(" LIMIT 0"));
    let aliases = |places: &[usize]| Vec::from_iter(places.iter().map(alias)).join(", ");
    if let Some(fetch) = fetch {
        conditions.push(within(&time, fetch.slice)?);
        let wanted = fetch.among.iter().flat_map(|table| rollup.keys.iter().zip(&table.columns));
        conditions.extend(wanted.filter_map(|(key, column)| among(key, column)).take(4));
        if fetch.hashes_last_key {
            columns[keys - 1] = format!("toInt64(cityHash64{})", columns[keys - 1]);
        }
        groups.extend((fetch.step != Step::Whole).then_some(columns.len()));
        match fetch.step {
            Step::Whole => {}
            Step::Every(width) => columns.push(tile_start(&time, width)),
            Step::Instant => columns.push(time),
        }
        ending = fetch.heaviest.map_or(String::new(), |ranking| {
            let (weight, nulls) = (alias(&(keys + ranking.weight)), if ranking.nulls_first { "FIRST" } else { "LAST" });
            let by = if ranking.by.is_empty() { String::new() } else { format!(" BY {}", aliases(&ranking.by)) };
            // Weights that may wrap around come first, so that they cannot stay hidden.
            let wraps = format!("ifNull(toFloat64({weight}) < {MAY_WRAP}, 0) DESC, ");
            let wraps = if rollup.measures[ranking.weight].merge == Merge::Sum { &*wraps } else { "" };
            format!(" ORDER BY {wraps}{weight} DESC NULLS {nulls} LIMIT {}{by}", ranking.k)
        });
    }
    conditions.extend(rollup.filters.iter().map(|filter| format!("({filter})")));
    let columns: Vec<_> = (0..).zip(columns).map(|(place, column)| format!("{column} AS {}", alias(&place))).collect();
    let clause = |word: &str, items: String| if items.is_empty() { items } else { format!(" {word} {items}") };
    let (conditions, groups) = (clause("WHERE", conditions.join(" AND ")), clause("GROUP BY", aliases(&groups)));
    Ok(format!("SELECT {} FROM {}{conditions}{groups}{ending}", columns.join(", "), table_name(&rollup.table)))
}
