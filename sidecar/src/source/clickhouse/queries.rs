//! The SQL that runs a rollup.

use foldhash::HashSet;

use super::parts::id_of;
use crate::executor::{Fetch, MAY_WRAP, Step};
use crate::model::{Column, FOREVER, Kind, Reason, Result, SECOND, Slice, Value};
use crate::plan::{Measure, Merge, Rollup, TableRef};
use crate::sql::clickhouse::{quoted, quoted_name};

/// Well below the store's usual `max_query_size`. A longer list of keys is left out, which only fetches more.
const LONGEST_LIST: usize = 60_000;
/// As many ids of parts as fit beside that.
const MOST_PARTS: usize = 6_000;

/// A fetch, with what its query needs to know of the table.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub fetch: Fetch<'a>,
    /// The ids of the parts that are known to have rows in the slice. The result ends in one more column, which says of
    /// each group whether it has rows from others: 0 if not, [`LOWERED`] if those take from its rank, and otherwise 1.
    pub parts: &'a [i64],
    /// The keys that have floats, each with a function of it that tells -0 from 0, as `GROUP BY` does only at times.
    pub spellings: &'a [(usize, &'static str)],
}

/// Such groups come first, since a part could otherwise push one out of a heap and leave no sign.
pub const LOWERED: i128 = 2;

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

/// The aggregate behind the last column of a [`Reading`].
fn strangers(rollup: &Rollup, Reading { fetch, parts, .. }: &Reading) -> Result<String> {
    (parts.len() <= MOST_PARTS).then_some(()).ok_or(Reason::TooLarge)?;
    let ids = Vec::from_iter([0].iter().chain(*parts).map(i64::to_string)).join(", ");
    let is_stranger = format!("{} NOT IN ({ids})", id_of("_part"));
    Ok(match fetch.heaviest.map(|ranking| &rollup.measures[ranking.weight]) {
        Some(Measure { merge: Merge::Sum, argument: Some(weight), .. }) => {
            format!("max(toUInt8({is_stranger}) + toUInt8({is_stranger} AND ifNull(({weight}) < 0, 0)))")
        }
        _ => format!("max({is_stranger})"),
    })
}

/// Without a reading, a query of no rows whose columns have the types of the user's own.
pub fn rollup(rollup: &Rollup, reading: Option<&Reading>) -> Result<String> {
    let (time, keys, alias) =
        (quoted_name(&rollup.time), rollup.keys.len(), |place: usize| format!("_transom_{place}"));
    let mut columns: Vec<_> = rollup.keys.iter().map(|key| format!("({key})")).collect();
    columns.extend(rollup.measures.iter().map(|it| measure(it, reading.is_some())));
    let (mut groups, mut conditions, mut ending) =
        (Vec::from_iter((0..keys).map(alias)), Vec::new(), " LIMIT 0".into());
    if let Some(reading @ Reading { fetch, spellings, .. }) = reading {
        conditions.push(within(&time, fetch.slice)?);
        let wanted = fetch.among.iter().flat_map(|table| rollup.keys.iter().zip(&table.columns));
        conditions.extend(wanted.filter_map(|(key, column)| among(key, column)).take(4));
        if fetch.hashes_last_key {
            columns[keys - 1] = format!("toInt64(cityHash64{})", columns[keys - 1]);
        }
        for &(key, spelling) in spellings.iter().filter(|(key, _)| !fetch.hashes_last_key || key + 1 < keys) {
            (groups[key], columns[key]) = (format!("{spelling}{}", columns[key]), format!("any{}", columns[key]));
        }
        groups.extend((fetch.step != Step::Whole).then(|| alias(columns.len())));
        match fetch.step {
            Step::Whole => {}
            Step::Every(width) => columns.push(tile_start(&time, width)),
            Step::Instant => columns.push(time),
        }
        let last = alias(columns.len());
        columns.push(strangers(rollup, reading)?);
        ending = fetch.heaviest.map_or(String::new(), |ranking| {
            let (weight, nulls) = (alias(keys + ranking.weight), if ranking.nulls_first { "FIRST" } else { "LAST" });
            let by = clause("BY", Vec::from_iter(ranking.by.iter().copied().map(alias)).join(", "));
            // Weights that may wrap around come first, so that they cannot stay hidden.
            let first = format!("{last} = {LOWERED} OR ifNull(toFloat64({weight}) < {MAY_WRAP}, 0) DESC, ");
            let first = if rollup.measures[ranking.weight].merge == Merge::Sum { &*first } else { "" };
            format!(" ORDER BY {first}{weight} DESC NULLS {nulls} LIMIT {}{by}", ranking.k)
        });
    }
    conditions.extend(rollup.filters.iter().map(|filter| format!("({filter})")));
    let columns: Vec<_> = (0..).zip(columns).map(|(place, column)| format!("{column} AS {}", alias(place))).collect();
    let (conditions, groups) = (clause("WHERE", conditions.join(" AND ")), clause("GROUP BY", groups.join(", ")));
    Ok(format!("SELECT {} FROM {}{conditions}{groups}{ending}", columns.join(", "), table_name(&rollup.table)))
}

fn clause(word: &str, items: String) -> String {
    if items.is_empty() { items } else { format!(" {word} {items}") }
}
