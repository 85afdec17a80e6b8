//! Aggregates the rows of a table exactly.

use foldhash::HashMap;
use transom_plugin_api::RankMethod;
use transom_plugin_api::host::Window;

use super::exact::Totals;
use super::order::{groups, have_one_scale};
use crate::executor::Context;
use crate::executor::summary::reason_of;
use crate::model::{Column, ColumnType, Kind, Reason, Result, Table, Value};
use crate::plan::{Fold, Folding, Merge, Rules};

/// A value that is not NULL, and how often it counts.
type Item<'a> = (&'a Value, u64);

pub fn aggregate(context: &Context, rules: &dyn Rules, table: &Table, keys: usize, folds: &[Folding]) -> Result<Table> {
    let counted = folds.iter().filter(|folding| folding.fold == Fold::Distinct).filter_map(|folding| folding.argument);
    // Stores differ on whether values that are equal but written differently make one group.
    let is_odd = |value: &Value| matches!(value, Value::Float(n) if n.is_sign_negative() && (*n == 0.0 || n.is_nan()));
    let is_plain = |column: &Column| have_one_scale(&[column]) && !column.values.iter().any(is_odd);
    if !(0..keys).chain(counted).all(|column| is_plain(&table.columns[column])) {
        return Err(Reason::Imprecise);
    }
    let groups = groups(table, &Vec::from_iter(0..keys));
    let firsts: Vec<_> = groups.iter().filter_map(|rows| rows.first().copied()).collect();
    let mut columns = Table { columns: table.columns[..keys].into(), rows: table.rows }.take(&firsts).columns;
    for Folding { fold, argument, weight, .. } in folds {
        context.check()?;
        let (argument, one) = (argument.map(|column| &*table.columns[column]), Value::Int(1));
        let of = result_type(rules, fold, argument.map(|column| column.of))?;
        let item = |&row: &usize| {
            let count = weight.map_or(Some(1), |column| table.columns[column].values[row].to_int());
            let value = argument.map_or(&one, |column| &column.values[row]);
            count.filter(|&count| count > 0 && !value.is_null()).map(|count| (value, count as u64))
        };
        let items = groups.iter().map(|rows| rows.iter().filter_map(item));
        columns.push(if let Fold::Merge(merge) = *fold {
            let mut totals = Totals::new(merge, groups.len());
            for (group, items) in items.enumerate() {
                items.for_each(|(value, _)| totals.add(rules, group, if merge == Merge::Count { &one } else { value }));
            }
            totals.finish(rules, of)?
        } else {
            Column::new(of, items.map(|items| whole(context, fold, items.collect(), of)).collect::<Result<_>>()?)
        });
    }
    Ok(Table { columns, rows: groups.len() })
}

pub fn result_type(rules: &dyn Rules, fold: &Fold, argument: Option<ColumnType>) -> Result<ColumnType> {
    argument.is_none_or(|of| fold.takes(of.kind)).then_some(()).ok_or(Reason::Unsupported)?;
    rules.fold_type(fold, argument)
}

/// Numbers, each with how often it and those before it count.
#[derive(Clone)]
pub struct Ascending(Vec<(f64, u64)>);

impl Ascending {
    /// `of` is the type of what is computed from it.
    pub fn item(value: &Value, count: u64, of: ColumnType) -> Result<(f64, u64)> {
        // An integer result must be one of the values, and a float cannot hold every 64-bit one.
        let greatest = if matches!(of.kind, Kind::Int { .. }) { 2f64.powi(53) } else { f64::INFINITY };
        Ok((value.to_float().filter(|number| number.abs() < greatest).ok_or(Reason::Unsupported)?, count))
    }

    pub fn new(mut items: Vec<(f64, u64)>) -> Self {
        items.sort_unstable_by(|one, other| one.0.total_cmp(&other.0));
        items.shrink_to_fit();
        (1..items.len()).for_each(|place| items[place].1 += items[place - 1].1);
        Self(items)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    fn count_through(&self, number: f64) -> u64 {
        self.0[..self.0.partition_point(|item| item.0.total_cmp(&number).is_le())].last().map_or(0, |item| item.1)
    }
}

/// Of the numbers of all parts together.
pub fn quantiles_of(fold: &Fold, parts: &[&Ascending], of: ColumnType) -> Result<Value> {
    let Fold::Quantiles { ranks, method, .. } = fold else { return Err(Reason::Internal) };
    let through = |number| parts.iter().map(|part| part.count_through(number)).sum::<u64>();
    let count = through(f64::INFINITY);
    let at = |position: u64| {
        let first_beyond = |part: &&Ascending| {
            part.0.get(part.0.partition_point(|item| through(item.0) <= position.min(count - 1))).map(|item| item.0)
        };
        parts.iter().filter_map(first_beyond).min_by(f64::total_cmp).unwrap_or(f64::NAN)
    };
    let quantile = |rank: f64| match method {
        RankMethod::Nearest => at(((rank * count as f64).ceil() as u64).saturating_sub(1)),
        RankMethod::Interpolated => {
            let position = rank * (count - 1) as f64;
            let (below, above) = (position.floor(), position.floor() + 1.0);
            let (low, high) = (at(below as u64), at(above as u64));
            if low == high { low } else { low * (above - position) + high * (position - below) }
        }
    };
    Ok(quantile_result(fold, ranks.iter().filter(|_| count > 0).map(|rank| quantile(rank.0)).collect(), of))
}

/// The quantiles of a group as its result. There are none if it has no values.
pub fn quantile_result(fold: &Fold, found: Vec<f64>, of: ColumnType) -> Value {
    match fold {
        Fold::Quantiles { ranks, as_list: true, .. } => Value::List(
            (0..ranks.len()).map(|place| Value::Float(found.get(place).copied().unwrap_or(f64::NAN))).collect(),
        ),
        _ if found.is_empty() && of.nullable => Value::Null,
        _ => {
            let number = found.first().copied().unwrap_or(f64::NAN);
            if matches!(of.kind, Kind::Int { .. }) { Value::Int(number as i128) } else { Value::Float(number) }
        }
    }
}

/// A fold that needs all of a group's values at once.
fn whole(context: &Context, fold: &Fold, items: Vec<Item>, of: ColumnType) -> Result<Value> {
    let counted = || {
        let mut counts = HashMap::<&Value, u64>::default();
        items.iter().for_each(|&(value, count)| *counts.entry(value).or_default() += count);
        counts
    };
    let sorted = || {
        let numbers = items.iter().map(|&(value, count)| Ascending::item(value, count, of));
        numbers.collect::<Result<_>>().map(Ascending::new)
    };
    Ok(match fold {
        Fold::Distinct => Value::Int(counted().len() as i128),
        Fold::Frequent(count) => {
            let mut counts: Vec<_> = counted().into_iter().collect();
            counts.sort_unstable_by_key(|&(_, count)| std::cmp::Reverse(count));
            Value::List(counts.into_iter().take(*count).map(|(value, _)| value.clone()).collect())
        }
        Fold::Quantiles { .. } => quantiles_of(fold, &[&sorted()?], of)?,
        Fold::Extension(name) => {
            let count = items.iter().map(|item| item.1).sum::<u64>();
            let end = u32::try_from(count).map_err(|_| Reason::OverBudget)?;
            let _room = context.store.reserve(count as usize * size_of::<f64>())?;
            let mut values = Vec::with_capacity(count as usize);
            sorted()?.0.into_iter().for_each(|(number, so_far)| values.resize(so_far as usize, number));
            let operator = context.plugins.operator(name).ok_or(Reason::Internal)?;
            let results = operator.evaluate(&values, &[Window { start: 0, end }]).map_err(reason_of)?;
            results[0].map_or(Value::Null, Value::Float)
        }
        Fold::Merge(_) => return Err(Reason::Internal),
    })
}
