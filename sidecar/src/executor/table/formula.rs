//! Evaluates formulas, a column at a time, with SQL's three truth values.

use std::cmp::Ordering;
use std::sync::Arc;

use foldhash::HashSet;

use super::arithmetic::{self, widen};
use crate::model::{Column, Kind, Reason, Result, Table, Value};
use crate::plan::{Formula, Function, Merge, Rules};

pub struct Evaluator<'a> {
    pub rules: &'a dyn Rules,
    /// The table, then the subqueries.
    pub inputs: &'a [&'a Table],
}

fn truth(holds: bool) -> Value {
    Value::Int(holds.into())
}

/// Whether values of these kinds are equal just when they are written alike.
pub fn match_by_hash(one: Kind, other: Kind) -> bool {
    match (one, other) {
        (Kind::Int { .. }, Kind::Int { .. }) | (Kind::Text { .. }, Kind::Text { .. }) => true,
        (Kind::Decimal { scale: Some(one), .. }, Kind::Decimal { scale: Some(other), .. }) => one == other,
        (Kind::Float { .. } | Kind::Decimal { scale: None, .. } | Kind::List, _) => false,
        _ => one == other,
    }
}

fn can_compare(function: Function, one: Kind, other: Kind) -> bool {
    let is_number = |kind: Kind| kind.is_number() || kind == Kind::Bool;
    let is_ordered = matches!(function, Function::Equal | Function::NotEqual) || one.is_ordered() && other.is_ordered();
    is_number(one) && is_number(other)
        || [one, other].contains(&Kind::Nothing)
        || is_ordered && match_by_hash(one, other)
}

impl Evaluator<'_> {
    pub fn rows_where(&self, condition: &Formula) -> Result<Vec<usize>> {
        let holds = self.column(condition)?;
        Ok((0..holds.values.len()).filter(|&row| holds.values[row].is_true()).collect())
    }

    pub fn column(&self, formula: &Formula) -> Result<Arc<Column>> {
        let rows = self.inputs[0].rows;
        match formula {
            Formula::Column(column) => Ok(self.inputs[0].columns[*column].clone()),
            Formula::Constant(value, of) => Ok(Column::new(*of, vec![value.clone(); rows])),
            Formula::Subquery(input) => {
                let Column { of, values } = &*self.inputs[*input].columns[0];
                let value = values.first().cloned().unwrap_or_default();
                (values.len() <= 1)
                    .then(|| Column::new(of.kind.or_null(true), vec![value; rows]))
                    .ok_or(Reason::StoreVerdict)
            }
            Formula::Among(value, input) => self.among(&*self.column(value)?, &self.inputs[*input].columns[0]),
            Formula::Call(function, arguments) => {
                let columns = arguments.iter().map(|argument| self.column(argument)).collect::<Result<Vec<_>>>()?;
                let types: Vec<_> = columns.iter().map(|column| column.of).collect();
                let of = self.rules.call_type(*function, &types)?;
                let compares = comparison(*function).is_some()
                    || matches!(function, Function::NullIf | Function::Least | Function::Greatest);
                if compares && !types.iter().all(|other| can_compare(*function, types[0].kind, other.kind)) {
                    return Err(Reason::Unsupported);
                }
                let (mut values, mut arguments) = (Vec::with_capacity(rows), Vec::new());
                for row in 0..rows {
                    arguments.clear();
                    arguments.extend(columns.iter().map(|column| &column.values[row]));
                    let value = self.call(*function, &arguments, of.kind)?;
                    self.rules.check(*function, &types, &arguments, &value)?;
                    values.push(value);
                }
                Ok(Column::new(of, values))
            }
        }
    }

    /// Stores differ on a NULL on either side.
    fn among(&self, asked: &Column, set: &Column) -> Result<Arc<Column>> {
        if !match_by_hash(asked.of.kind, set.of.kind) || asked.values.iter().chain(&set.values).any(Value::is_null) {
            return Err(Reason::Unsupported);
        }
        let members: HashSet<_> = set.values.iter().collect();
        let of = self.rules.call_type(Function::Equal, &[asked.of, asked.of])?;
        Ok(Column::new(of, asked.values.iter().map(|value| truth(members.contains(value))).collect()))
    }

    fn call(&self, function: Function, arguments: &[&Value], kind: Kind) -> Result<Value> {
        let (rules, mut known) = (self.rules, arguments.iter().filter(|value| !value.is_null()));
        let has_null = arguments.iter().any(|value| value.is_null());
        Ok(match (function, arguments) {
            (Function::IsNull, _) => truth(has_null),
            (Function::And, _) if known.clone().any(|value| !value.is_true()) => truth(false),
            (Function::Or, _) if known.clone().any(|value| value.is_true()) => truth(true),
            (Function::Coalesce, _) => known.next().map_or(Ok(Value::Null), |value| widen(value, kind))?,
            (Function::Least | Function::Greatest, _) => {
                let (merge, mut best) =
                    (if function == Function::Least { Merge::Min } else { Merge::Max }, Value::Null);
                known.try_for_each(|value| arithmetic::merge(rules, merge, &mut best, value))?;
                widen(&best, kind)?
            }
            (Function::Case, [branches @ .., otherwise]) => widen(
                branches.chunks(2).find(|branch| branch[0].is_true()).map_or(otherwise, |branch| branch[1]),
                kind,
            )?,
            (Function::NullIf, [value, other]) => {
                let is_equal = !has_null && arithmetic::compare(rules, value, other) == Some(Ordering::Equal);
                if is_equal { Value::Null } else { widen(value, kind)? }
            }
            _ if has_null => Value::Null,
            (Function::And | Function::Or, _) => truth(function == Function::And),
            (Function::Not, [value]) => truth(!value.is_true()),
            _ => match (comparison(function), arguments) {
                (Some(holds), [left, right]) => {
                    truth(arithmetic::compare(rules, left, right).map_or(function == Function::NotEqual, holds))
                }
                _ => arithmetic::call(rules, function, arguments, kind)?,
            },
        })
    }
}

fn comparison(function: Function) -> Option<fn(Ordering) -> bool> {
    Some(match function {
        Function::Equal => Ordering::is_eq,
        Function::NotEqual => Ordering::is_ne,
        Function::Less => Ordering::is_lt,
        Function::LessOrEqual => Ordering::is_le,
        Function::Greater => Ordering::is_gt,
        Function::GreaterOrEqual => Ordering::is_ge,
        _ => return None,
    })
}
