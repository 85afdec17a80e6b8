//! How PostgreSQL types and computes what lies above an aggregation.

use transom_plugin_api::RankMethod;

use super::literals::{NUMERIC, fits, integer};
use super::{Postgres, numeric};
use crate::model::{ColumnType, Kind, Reason, Result, Value};
use crate::plan::{Fold, Function, Merge, Rules};

/// `avg` also sums squares, and fails if those overflow.
const GREATEST_AVERAGED: f64 = 1e150;

/// The type that two values are brought to, to be compared or chosen between.
fn common(left: Kind, right: Kind) -> Option<Kind> {
    use Kind::*;
    Some(match (left, right) {
        // The store would compute in four bytes.
        (Float { bits: 32 }, _) | (_, Float { bits: 32 }) | (List, _) | (_, List) => return None,
        (Nothing, other) | (other, Nothing) => other,
        (Int { bits: left, .. }, Int { bits: right, .. }) => integer(left.max(right)),
        (Float { .. }, other) | (other, Float { .. }) if other.is_number() => Kind::FLOAT64,
        _ if left.is_number() && right.is_number() => NUMERIC,
        // A collation of a column's own wins over the database's.
        (Text { bytewise: left }, Text { bytewise: right }) => Text { bytewise: left || right },
        _ => (left == right).then_some(left)?,
    })
}

fn call_kind(function: Function, arguments: &[Kind]) -> Option<Kind> {
    use Function::*;
    let shared = |kinds: &[Kind]| kinds.iter().copied().try_fold(Kind::Nothing, common);
    let number = || shared(arguments).filter(|kind| kind.is_number());
    let is_exact = |kind: &Kind| matches!(kind, Kind::Int { .. } | Kind::Decimal { .. });
    let are_truths = |kinds: &[Kind]| matches!(shared(kinds), Some(Kind::Bool | Kind::Nothing));
    match (function, arguments) {
        (Add | Subtract | Multiply | Divide, [_, _]) | (Negate | Abs, [_]) => number(),
        (Remainder, [_, _]) => number().filter(is_exact),
        (Average, [sum, _]) => common(*sum, NUMERIC),
        (Round | Floor | Ceil, [Kind::Decimal { .. }]) => Some(NUMERIC),
        (Round, [value, Kind::Int { .. }]) if is_exact(value) => Some(NUMERIC),
        (Round | Floor | Ceil | Sqrt, [Kind::Int { .. } | Kind::Float { bits: 64 }]) => Some(Kind::FLOAT64),
        (Least | Greatest, _) => shared(arguments).filter(|kind| kind.is_ordered()),
        (Equal | NotEqual, _) => shared(arguments).and(Some(Kind::Bool)),
        (Less | LessOrEqual | Greater | GreaterOrEqual, _) => shared(arguments)?.is_ordered().then_some(Kind::Bool),
        (And | Or | Not, _) => are_truths(arguments).then_some(Kind::Bool),
        (IsNull, _) => Some(Kind::Bool),
        (Coalesce, _) => shared(arguments),
        // The result has the type that `=` takes its left side in, and integers of any two widths have an `=`.
        (NullIf, [left @ Kind::Int { .. }, Kind::Int { .. }]) => Some(*left),
        (NullIf, [_, _]) => shared(arguments),
        (Case, [choices @ .., otherwise]) => {
            let (conditions, values): (Vec<_>, Vec<_>) = choices.chunks_exact(2).map(|pair| (pair[0], pair[1])).unzip();
            common(shared(&values)?, *otherwise).filter(|_| are_truths(&conditions))
        }
        (Cast(to), [from]) if to.is_number() => common(*from, to).and(Some(to)),
        _ => None,
    }
}

fn to_float(value: &Value) -> Option<f64> {
    match *value {
        // Dividing by a power of ten would round twice.
        Value::Decimal(digits, scale) => format!("{digits}e-{scale}").parse().ok(),
        _ => value.to_float(),
    }
}

/// Nothing where the store reports an error.
fn float_call(function: Function, arguments: &[f64]) -> Option<Option<f64>> {
    let result = match (function, arguments) {
        (Function::Add, [left, right]) => left + right,
        (Function::Subtract, [left, right]) => left - right,
        (Function::Multiply, [left, right]) => left * right,
        (Function::Divide, [_, 0.0]) => return Some(None),
        (Function::Average, [sum, _]) if sum.is_finite() && sum.abs() > GREATEST_AVERAGED => return Some(None),
        (Function::Divide | Function::Average, [left, right]) => left / right,
        (Function::Round, [value]) => value.round_ties_even(),
        (Function::Sqrt, [value]) => return Some(Some(value.sqrt()).filter(|root| !root.is_nan())),
        (Function::Cast(_), [value]) => *value,
        _ => return None,
    };
    let overflows = result.is_infinite() && arguments.iter().all(|argument| argument.is_finite());
    let scales = matches!(function, Function::Multiply | Function::Divide);
    let underflows = scales && result == 0.0 && arguments.iter().all(|&it| it != 0.0 && it.is_finite());
    Some((!overflows && !underflows).then_some(result))
}

/// Nothing where the store reports an error, or has more digits.
fn numeric_call(function: Function, arguments: &[&Value]) -> Option<Option<Value>> {
    if let (Function::Cast(_), [Value::Float(number)]) = (function, arguments) {
        return Some(numeric::from_float(*number));
    }
    let whole = |number: Option<i128>| number.map(|number| Value::Decimal(number, 0));
    let aligned = |combine: fn(i128, i128) -> Option<i128>| {
        let (left, right, scale) = arguments[0].aligned(arguments[1])?;
        Some(Value::Decimal(combine(left, right)?, scale))
    };
    let decimals = arguments.iter().map(|argument| argument.to_decimal()).collect::<Option<Vec<_>>>()?;
    Some(match (function, &decimals[..]) {
        (Function::Add, [_, _]) => aligned(i128::checked_add),
        (Function::Subtract, [_, _]) => aligned(i128::checked_sub),
        (Function::Remainder, [_, _]) => aligned(i128::checked_rem),
        (Function::Multiply, [left, right]) => {
            let product = left.0.checked_mul(right.0).zip(left.1.checked_add(right.1));
            product.map(|(digits, scale)| Value::Decimal(digits, scale))
        }
        (Function::Divide | Function::Average, [left, right]) => numeric::divide(*left, *right),
        (Function::Round, [value]) => numeric::round(*value, 0),
        (Function::Round, [value, (places, _)]) => numeric::round(*value, (*places).clamp(-999, 999) as i32),
        (Function::Floor, [value]) => whole(numeric::floor(*value)),
        (Function::Ceil, [(digits, scale)]) => whole(numeric::floor((-digits, *scale)).map(|floor| -floor)),
        (Function::Cast(_), [(digits, scale)]) => Some(Value::Decimal(*digits, *scale)),
        _ => return None,
    })
}

/// Nothing where the store reports an error.
fn integer_call(function: Function, arguments: &[&Value], bits: u8) -> Option<Option<Value>> {
    let result = match (function, arguments) {
        (Function::Divide | Function::Remainder, [_, Value::Int(0)]) => None,
        (Function::Cast(_), [Value::Float(number)]) => number.is_finite().then(|| number.round_ties_even() as i128),
        (Function::Cast(_), [value]) => numeric::round(value.to_decimal()?, 0).and_then(|it| Some(it.to_decimal()?.0)),
        _ => return None,
    };
    Some(result.filter(|&number| fits(number, bits)).map(Value::Int))
}

impl Rules for Postgres {
    fn call_type(&self, function: Function, arguments: &[ColumnType]) -> Result<ColumnType> {
        let kinds: Vec<_> = arguments.iter().map(|argument| argument.kind).collect();
        call_kind(function, &kinds).map(|kind| kind.or_null(true)).ok_or(Reason::Unsupported)
    }

    fn fold_type(&self, fold: &Fold, argument: Option<ColumnType>) -> Result<ColumnType> {
        let kind = match (fold, argument.map(|argument| argument.kind)) {
            (Fold::Merge(Merge::Count) | Fold::Distinct, _) => return Ok(Kind::INT64.or_null(false)),
            (Fold::Merge(Merge::Sum), Some(Kind::Int { bits: ..64, .. })) => Kind::INT64,
            (Fold::Merge(Merge::Sum), Some(kind)) => common(kind, NUMERIC).ok_or(Reason::Unsupported)?,
            (Fold::Quantiles { method: RankMethod::Interpolated, .. }, _) => Kind::FLOAT64,
            (Fold::Merge(Merge::Min | Merge::Max) | Fold::Quantiles { .. }, Some(kind)) => kind,
            _ => return Err(Reason::Unsupported),
        };
        Ok(kind.or_null(true))
    }

    fn call(&self, function: Function, arguments: &[&Value], result: Kind) -> Option<Result<Value>> {
        if let (Function::Average, [_, Value::Int(0)]) = (function, arguments) {
            return Some(Ok(Value::Null));
        }
        let value = match result {
            Kind::Float { .. } => {
                let floats = arguments.iter().map(|argument| to_float(argument)).collect::<Option<Vec<_>>>()?;
                float_call(function, &floats)?.map(Value::Float)
            }
            Kind::Decimal { .. } => numeric_call(function, arguments)?,
            Kind::Int { bits, .. } => integer_call(function, arguments, bits)?,
            _ => return None,
        };
        Some(value.ok_or(Reason::StoreVerdict))
    }

    fn wraps(&self) -> bool {
        false
    }

    fn nan_is_greatest(&self) -> bool {
        true
    }

    fn fills_with_null(&self) -> bool {
        true
    }
}
