//! Groups, sorts and limits rows.

use std::cmp::Ordering;
use std::sync::Arc;

use foldhash::HashMap;

use super::Tables;
use super::arithmetic::compare;
use crate::model::{Column, Kind, Reason, Result, Table, Value};
use crate::plan::{Rules, SortKey};

/// One row's values in some columns, as the key of a map.
#[derive(Clone, Copy)]
pub struct RowKey<'a>(pub &'a Table, pub &'a [usize], pub usize);

impl RowKey<'_> {
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.1.iter().map(|&column| &self.0.columns[column].values[self.2])
    }
}

impl PartialEq for RowKey<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.values().eq(other.values())
    }
}

impl Eq for RowKey<'_> {}

impl std::hash::Hash for RowKey<'_> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.values().for_each(|value| value.hash(state));
    }
}

/// Whether equal values in these columns are written alike, which 1.0 and 1.00 are not.
pub fn have_one_scale(columns: &[&Column]) -> bool {
    let unscaled = columns.iter().filter(|column| matches!(column.of.kind, Kind::Decimal { scale: None, .. }));
    let mut scales = unscaled.flat_map(|column| &column.values).filter_map(|value| Some(value.to_decimal()?.1));
    scales.next().is_none_or(|first| scales.all(|scale| scale == first))
}

/// The ascending rows of each group, in the order of their first rows.
pub fn groups(table: &Table, by: &[usize]) -> Vec<Vec<usize>> {
    if by.is_empty() {
        return vec![(0..table.rows).collect()];
    }
    let (mut places, mut groups) = (HashMap::default(), Vec::<Vec<usize>>::new());
    for row in 0..table.rows {
        let place = *places.entry(RowKey(table, by, row)).or_insert(groups.len());
        match groups.get_mut(place) {
            Some(group) => group.push(row),
            None => groups.push(vec![row]),
        }
    }
    groups
}

/// A column that sorts as this one does in the store.
fn sortable(tables: &Tables, column: &Arc<Column>) -> Result<Arc<Column>> {
    if column.of.kind.is_ordered() {
        return Ok(column.clone());
    }
    let scan = tables.scans.values().next().filter(|_| matches!(column.of.kind, Kind::Text { .. }));
    let texts: Vec<_> = column.values.iter().filter(|value| !value.is_null()).collect();
    let mut ranks = scan.ok_or(Reason::Unsupported)?.collate(&texts)?.into_iter().map(|rank| Value::Int(rank as i128));
    let values =
        column.values.iter().map(|value| if value.is_null() { None } else { ranks.next() }.unwrap_or_default());
    Ok(Column::new(Kind::INT64.or_null(true), values.collect()))
}

/// For values of a kind that is ordered.
#[inline]
pub fn compare_by(rules: &dyn Rules, key: &SortKey, one: &Value, other: &Value) -> Ordering {
    let apart = |value: &Value| if value.is_null() { 2 } else { u8::from(value.is_nan() && !rules.nan_is_greatest()) };
    let (order, is_reversed) = match (apart(one), apart(other)) {
        (0, 0) => (compare(rules, one, other).unwrap_or(Ordering::Equal), key.descending),
        (one, other) => (one.cmp(&other), key.nulls_first),
    };
    if is_reversed { order.reverse() } else { order }
}

pub fn sort(tables: &Tables, table: &Table, keys: &[SortKey]) -> Result<Table> {
    let (rules, mut columns) = (tables.rules, table.columns.clone());
    for key in keys {
        columns[key.column] = sortable(tables, &columns[key.column])?;
    }
    let by_key = |key: &SortKey, one: usize, other: usize| {
        let values = &columns[key.column].values;
        compare_by(rules, key, &values[one], &values[other])
    };
    let mut rows: Vec<_> = (0..table.rows).collect();
    rows.sort_by(|&one, &other| {
        keys.iter().map(|key| by_key(key, one, other)).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    });
    Ok(table.take(&rows))
}

pub fn limit(table: &Table, by: &[usize], offset: usize, count: usize) -> Table {
    let kept = groups(table, by).into_iter().flat_map(|rows| rows.into_iter().skip(offset).take(count));
    let mut rows: Vec<_> = kept.collect();
    rows.sort_unstable();
    table.take(&rows)
}
