//! Computes single values in a type that the store's rules have chosen.

use std::cmp::Ordering;

use crate::model::{Kind, Reason, Result, Value};
use crate::plan::{Function, Merge, Rules};

/// A value of a narrower type, in the form that `kind` has.
pub fn widen(value: &Value, kind: Kind) -> Result<Value> {
    let widened = match (value, kind) {
        (Value::Int(_) | Value::Decimal(..), Kind::Float { .. }) => value.to_float().map(Value::Float),
        (Value::Int(_) | Value::Decimal(..), Kind::Decimal { scale, .. }) => value
            .aligned(&Value::Decimal(0, scale.unwrap_or(0)))
            .map(|(digits, _, scale)| Value::Decimal(digits, scale)),
        _ => Some(value.clone()),
    };
    widened.ok_or(Reason::Unsupported)
}

/// An integer as its type holds it.
pub fn fit(rules: &dyn Rules, number: i128, kind: Kind) -> Result<Value> {
    let Kind::Int { bits, signed } = kind else { return widen(&Value::Int(number), kind) };
    let spare = 128 - u32::from(bits);
    let wrapped = if signed { number << spare >> spare } else { ((number as u128) << spare >> spare) as i128 };
    if wrapped == number || rules.wraps() { Ok(Value::Int(wrapped)) } else { Err(Reason::StoreVerdict) }
}

/// Nothing if one is a NaN that compares with nothing. Neither is NULL.
pub fn compare(rules: &dyn Rules, left: &Value, right: &Value) -> Option<Ordering> {
    left.compare(right).or_else(|| rules.nan_is_greatest().then(|| left.is_nan().cmp(&right.is_nan())))
}

/// Adds a value that is not NULL to a total. Fails where the outcome would depend on the store's order of work.
#[inline]
pub fn merge(rules: &dyn Rules, merge: Merge, total: &mut Value, value: &Value) -> Result<()> {
    match (merge, &mut *total, value) {
        (Merge::Count | Merge::Sum, Value::Int(total), Value::Int(more)) => {
            *total = total.checked_add(*more).ok_or(Reason::Unsupported)?;
        }
        (Merge::Sum, Value::Float(total), Value::Float(more)) => *total += more,
        (_, Value::Null, _) => *total = value.clone(),
        (Merge::Count | Merge::Sum, ..) => *total = decimals(Function::Add, total, value).ok_or(Reason::Unsupported)?,
        (Merge::Min | Merge::Max, ..) => {
            let order = compare(rules, value, total).ok_or(Reason::Imprecise)?;
            if order == if merge == Merge::Min { Ordering::Less } else { Ordering::Greater } {
                *total = value.clone();
            }
        }
    }
    Ok(())
}

/// A call that is NULL if an argument is. None is.
pub fn call(rules: &dyn Rules, function: Function, arguments: &[&Value], kind: Kind) -> Result<Value> {
    if let Some(own) = rules.call(function, arguments, kind) {
        return own;
    }
    let result = match (function, arguments, kind) {
        (Function::Cast(_), [Value::Int(number)], _) => return fit(rules, *number, kind),
        (Function::Cast(_), [value], Kind::Float { bits: 64 }) => value.to_float().map(Value::Float),
        (_, _, Kind::Float { bits: 64 }) => floats(function, arguments).map(Value::Float),
        (_, _, Kind::Int { .. }) => return fit(rules, ints(function, arguments).ok_or(Reason::StoreVerdict)?, kind),
        (Function::Negate, [only], Kind::Decimal { .. }) => decimals(Function::Subtract, &Value::Int(0), only),
        (Function::Abs, [Value::Decimal(digits, scale)], _) => digits.checked_abs().map(|n| Value::Decimal(n, *scale)),
        (_, [left, right], Kind::Decimal { .. }) => decimals(function, left, right),
        _ => None,
    };
    result.ok_or(Reason::Unsupported)
}

fn floats(function: Function, arguments: &[&Value]) -> Option<f64> {
    let first = arguments.first()?.to_float()?;
    Some(match (function, arguments.get(1).and_then(|second| second.to_float())) {
        (Function::Add, Some(second)) => first + second,
        (Function::Subtract, Some(second)) => first - second,
        (Function::Multiply, Some(second)) => first * second,
        (Function::Divide | Function::Average, Some(second)) => first / second,
        (Function::Negate, None) => -first,
        (Function::Abs, None) => first.abs(),
        (Function::Round, None) => first.round_ties_even(),
        (Function::Floor, None) => first.floor(),
        (Function::Ceil, None) => first.ceil(),
        (Function::Sqrt, None) => first.sqrt(),
        _ => return None,
    })
}

fn ints(function: Function, arguments: &[&Value]) -> Option<i128> {
    let first = arguments.first()?.to_int()?;
    match (function, arguments.get(1).map(|second| second.to_int())) {
        (Function::Add, Some(second)) => first.checked_add(second?),
        (Function::Subtract, Some(second)) => first.checked_sub(second?),
        // Two 64-bit factors can pass 127 bits, of which a type that wraps keeps only the lowest.
        (Function::Multiply, Some(second)) => Some(first.wrapping_mul(second?)),
        (Function::Divide | Function::Quotient, Some(second)) => first.checked_div(second?),
        (Function::Remainder, Some(second)) => first.checked_rem(second?),
        (Function::Negate, None) => first.checked_neg(),
        (Function::Abs, None) => first.checked_abs(),
        (Function::Round | Function::Floor | Function::Ceil, None) => Some(first),
        _ => None,
    }
}

fn decimals(function: Function, left: &Value, right: &Value) -> Option<Value> {
    if function == Function::Multiply {
        let (left, right) = (left.to_decimal()?, right.to_decimal()?);
        return Some(Value::Decimal(left.0.checked_mul(right.0)?, left.1.checked_add(right.1)?));
    }
    let (left, right, scale) = left.aligned(right)?;
    let digits = match function {
        Function::Add => left.checked_add(right),
        Function::Subtract => left.checked_sub(right),
        _ => None,
    };
    Some(Value::Decimal(digits?, scale))
}
