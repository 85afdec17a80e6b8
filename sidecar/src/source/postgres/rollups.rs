//! Writes the queries that describe and fetch a rollup, and reads their results.

use foldhash::HashSet;
use postgres_protocol::escape::escape_identifier;

use super::batch::{Field, Rows};
use super::sight::Sight;
use super::values::{self, TIMESTAMPTZ, Type};
use crate::executor::{Fetch, Step};
use crate::model::{Column, FOREVER, Kind, Reason, Result, SECOND, Table, Value};
use crate::plan::{Measure, Merge, Rollup};

pub fn from(rollup: &Rollup) -> String {
    format!("FROM {}.{}", escape_identifier(&rollup.table.space), escape_identifier(&rollup.table.name))
}

fn call(function: impl std::fmt::Display, Measure { argument, condition, .. }: &Measure) -> String {
    let filter = condition.as_ref().map(|condition| format!(" FILTER (WHERE {condition})"));
    format!("pg_catalog.{function}({}){}", argument.as_deref().unwrap_or("*"), filter.unwrap_or_default())
}

/// The keys and the measures as `c0`, `c1` and so on, then `time` if it is given.
fn select(rollup: &Rollup, time: Option<String>, conditions: &[String]) -> String {
    let (keys, has_time) = (rollup.keys.len(), time.is_some());
    let columns = rollup.keys.iter().cloned().chain(rollup.measures.iter().map(|it| call(it.merge, it))).chain(time);
    let columns: Vec<_> = columns.enumerate().map(|(place, column)| format!("{column} AS c{place}")).collect();
    let mut groups: Vec<_> = (1..=keys).chain(has_time.then_some(columns.len())).map(|it| it.to_string()).collect();
    groups.extend(groups.is_empty().then(|| "()".into()));
    let conditions = conditions.iter().chain(&rollup.filters).map(|condition| format!("({condition})"));
    let conditions = conditions.collect::<Vec<_>>().join(" AND ");
    format!("SELECT {} {} WHERE {conditions} GROUP BY {}", columns.join(", "), from(rollup), groups.join(", "))
}

/// Has the rollup's columns, and reads no row.
pub fn empty(rollup: &Rollup) -> String {
    select(rollup, None, &["false".into()]) + " LIMIT 0"
}

/// One row with, for each of these columns of text: whether its collation is the database's, whether it is bytewise,
/// and whether texts are equal under it only if their bytes are.
pub fn collations(rollup: &Rollup, places: &[usize]) -> String {
    let about = |place: &usize| {
        format!(
            "(SELECT pg_catalog.concat(collprovider = 'd', collisdeterministic, CASE collprovider
                WHEN 'd' THEN (SELECT datcollate IN ('C', 'POSIX') AND coalesce(to_jsonb(d) ->> 'datlocprovider', 'c') = 'c'
                    FROM pg_catalog.pg_database d WHERE datname = pg_catalog.current_database())
                ELSE collprovider = 'c' AND collcollate IN ('C', 'POSIX') END)
            FROM pg_catalog.pg_collation WHERE oid = pg_catalog.pg_collation_for(c{place})::regcollation::oid)"
        )
    };
    let columns = places.iter().map(about).collect::<Vec<_>>().join(", ");
    format!("SELECT {columns} FROM (SELECT) one LEFT JOIN ({}) nothing ON true", empty(rollup))
}

/// The kind of a column of text, from its value in [`collations`].
pub fn text_kind(collation: &str) -> Result<Kind> {
    match collation.as_bytes() {
        [_, b't', b't'] => Ok(Kind::Text { bytewise: true }),
        b"ttf" => Ok(Kind::Text { bytewise: false }),
        b"ftf" => Ok(Kind::Coded { class: values::TEXT.into(), ordered: false }),
        _ => Err(Reason::Unsupported),
    }
}

/// The store's `avg` of floats also sums squares, and fails if those overflow, though the sum may not. So does a rollup
/// that has its parts, by a condition that always holds.
fn having_averages(rollup: &Rollup, types: &[Type]) -> String {
    let is_averaged = |(sum, of): &(&Measure, &Type)| {
        let count = Measure { merge: Merge::Count, ..Measure::clone(sum) };
        sum.merge == Merge::Sum && of.kind(false) == Kind::FLOAT64 && rollup.measures.contains(&count)
    };
    let sums = rollup.measures.iter().zip(&types[rollup.keys.len()..]).filter(is_averaged);
    match Vec::from_iter(sums.map(|(sum, _)| call("avg", sum))).join(", ") {
        none if none.is_empty() => none,
        averages => format!(" HAVING pg_catalog.num_nulls({averages}) IS NOT NULL"),
    }
}

/// The query, and its parameters in binary.
pub fn fetch(rollup: &Rollup, sight: &Sight, types: &[Type], fetch: &Fetch) -> Result<(String, Vec<Vec<u8>>)> {
    let column = escape_identifier(&rollup.time);
    let kind = if sight.column(&rollup.time)?.oid == TIMESTAMPTZ { "timestamptz" } else { "timestamp" };
    let literal = |time| values::instant_text(time).map(|text| format!("'{text}'::pg_catalog.{kind}"));
    let literal = |time| literal(time).ok_or(Reason::Unsupported);
    let mut conditions = vec![format!("{column} >= {}", literal(fetch.slice.start)?)];
    if fetch.slice.end != FOREVER {
        conditions.push(format!("{column} < {}", literal(fetch.slice.end)?));
    }
    let mut parameters = Vec::new();
    for ((key, of), wanted) in rollup.keys.iter().zip(types).zip(fetch.among.iter().flat_map(|keys| &keys.columns)) {
        let (nulls, known): (Vec<_>, Vec<_>) =
            HashSet::from_iter(&wanted.values).into_iter().partition(|it| it.is_null());
        if let Some(array) = of.encode_array(&known).filter(|_| of.array != 0) {
            parameters.push(array);
            let or_null = if nulls.is_empty() { String::new() } else { format!(" OR ({key}) IS NULL") };
            conditions.push(format!("({key}) = ANY (${}::pg_catalog._{}){or_null}", parameters.len(), of.name));
        }
    }
    let time = match fetch.step {
        Step::Whole => None,
        Step::Instant => Some(column),
        Step::Every(width) => {
            let stride = format!("'{} seconds'::pg_catalog.interval", width / SECOND);
            Some(format!("pg_catalog.date_bin({stride}, {column}::pg_catalog.{kind}, {})", literal(0)?))
        }
    };
    let mut sql = select(rollup, time, &conditions) + &having_averages(rollup, types);
    if let Some(ranking) = fetch.heaviest {
        let listed =
            |places: &mut dyn Iterator<Item = usize>| Vec::from_iter(places.map(|it| format!("c{it}"))).join(", ");
        let nulls = if ranking.nulls_first { "FIRST" } else { "LAST" };
        let order = format!("ORDER BY c{} DESC NULLS {nulls}", rollup.keys.len() + ranking.weight);
        sql = match ranking.by.is_empty() {
            true => format!("{sql} {order} LIMIT {}", ranking.k),
            false => format!(
                "SELECT {} FROM (SELECT *, pg_catalog.row_number() OVER (PARTITION BY {} {order}) AS place
                FROM ({sql}) groups) ranked WHERE place <= {}",
                listed(&mut (0..rollup.width())),
                listed(&mut ranking.by.iter().copied()),
                ranking.k
            ),
        };
    }
    Ok((sql, parameters))
}

/// `types` and `kinds` are those of the keys and the measures. A further column holds times.
pub fn table(rows: &Rows, types: &[Type], kinds: &[Kind]) -> Result<Table> {
    let fields = Field::all(&rows.description).ok_or(Reason::StoreError)?;
    // The table may have been altered since it was described.
    types.iter().zip(&fields).all(|(of, field)| of.oid == field.oid).then_some(()).ok_or(Reason::Cold)?;
    let mut columns: Vec<_> = fields.iter().map(|_| Vec::with_capacity(rows.len)).collect();
    for (bytes, place) in rows.values().zip((0..fields.len()).cycle()) {
        let value = match (bytes, types.get(place)) {
            (None, _) => Some(Value::Null),
            (Some(bytes), Some(of)) => of.decode(bytes),
            (Some(bytes), None) => values::instant(bytes).map(|time| Value::Int(time.into())),
        };
        columns[place].push(value.ok_or(Reason::Unsupported)?);
    }
    let kinds = kinds.iter().copied().chain([Kind::INT64]);
    Ok(Table::new(
        columns.into_iter().zip(kinds).map(|(values, kind)| Column::new(kind.or_null(true), values)).collect(),
    ))
}
