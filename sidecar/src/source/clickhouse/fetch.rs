//! Runs a rollup for a slice, and has the table's watch doubt each pane that got rows from an unlisted part.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::Line;
use super::queries::{self, LOWERED, Reading};
use super::watch::{Doubt, Watch};
use crate::executor::{Fetch, Step};
use crate::model::{Column, Digest, Kind, Nanos, Reason, Result, Table, Value};
use crate::panes::{Held, Key, SourceId, Weigh};
use crate::plan::Rollup;
use crate::source::Allowance;
use crate::sql::clickhouse::{Base, DataType};

pub fn run(line: &Line, watch: &Watch, rollup: &Rollup, fetch: &Fetch, allowance: &Allowance) -> Result<Table> {
    let seen = watch.last().filter(|seen| seen.definition.info.table == rollup.table).ok_or(Reason::Cold)?;
    let parts = seen.ledger(&rollup.time).ok_or(Reason::Cold)?.parts_in(fetch.slice);
    let spellings = spellings(line, rollup, || Ok(line.rows(&queries::rollup(rollup, None)?, allowance)?.types))?;
    let (reading, fetched) = (Reading { fetch: *fetch, parts: &parts, spellings: &spellings.0 }, Instant::now());
    let mut rows = line.rows(&queries::rollup(rollup, Some(&reading))?, allowance)?;
    let strangers = rows.types.pop().and(rows.table.columns.pop()).ok_or(Reason::StoreError)?;
    // The groups that came first for that are not the heaviest.
    if strangers.values.contains(&Value::Int(LOWERED)) {
        return run(line, watch, rollup, &Fetch { heaviest: None, ..*fetch }, allowance);
    }
    // Aggregates tell the zeros apart. Whether groups do depends on the store's version and on their other keys.
    let grouping = spellings.0.iter().filter(|(key, _)| !rollup.counts_values || key + 1 < rollup.keys.len());
    if grouping.flat_map(|&(key, _)| &rows.table.columns[key].values).any(has_negative_zero) {
        return Err(Reason::Imprecise);
    }
    if fetch.step != Step::Whole {
        let (times, tick) =
            rows.table.columns.pop().zip(rows.types.last().and_then(|of| of.tick())).ok_or(Reason::StoreError)?;
        let nanos = |ticks: &Value| ticks.to_int().map_or(Value::Null, |ticks| Value::Int(ticks * i128::from(tick)));
        rows.table.columns.push(Column::new(Kind::INT64.or_null(false), times.values.iter().map(nanos).collect()));
    }
    let start = |row| {
        if matches!(fetch.step, Step::Every(_)) { rows.number(row, rollup.width()) } else { Ok(fetch.slice.start) }
    };
    let doubted = (0..rows.table.rows).filter(|&row| strangers.values[row].is_true());
    let starts = doubted.map(start).collect::<Result<BTreeSet<Nanos>>>()?;
    watch.doubt(starts.into_iter().map(|start| Doubt { fetched, time: rollup.time.clone(), start }));
    Ok(rows.table)
}

fn has_negative_zero(value: &Value) -> bool {
    match value {
        Value::List(items) => items.iter().any(has_negative_zero),
        _ => *value == Value::Float(-0.0),
    }
}

/// See [`Reading::spellings`].
struct Spellings(Vec<(usize, &'static str)>);

impl Weigh for Spellings {
    fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

fn spelling(of: &DataType) -> Option<&'static str> {
    match &of.base {
        Base::Float { .. } => Some("reinterpretAsUInt64"),
        Base::Array(item) => spelling(item).and(Some("toString")),
        _ => None,
    }
}

/// The types of the rollup's columns, as the user's own query has them.
pub fn describe(line: &Line, rollup: &Rollup, allowance: &Allowance) -> Result<Vec<DataType>> {
    let types = line.rows(&queries::rollup(rollup, None)?, allowance)?.types;
    spellings(line, rollup, || Ok(types.clone())).map(|_| types)
}

fn spellings(
    line: &Line,
    rollup: &Rollup,
    types: impl FnOnce() -> Result<Vec<DataType>>,
) -> Result<Arc<Held<Spellings>>> {
    line.server.store.get_or_build(Key::timeless(SourceId::DERIVED, Digest::of(("spellings", rollup))), || {
        let types = types()?;
        let keys = types.iter().take(rollup.keys.len()).enumerate();
        Ok(Spellings(keys.filter_map(|(key, of)| Some((key, spelling(of)?))).collect()))
    })
}
