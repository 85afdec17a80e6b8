//! How ClickHouse types and computes what lies above an aggregation.

use super::ClickHouse;
use super::types::ZEROED_CLASSES;
use crate::model::{ColumnType, Kind, Reason, Result, Value};
use crate::plan::{Fold, Function, Merge, Rules};

const UINT8: Kind = Kind::Int { bits: 8, signed: false };
const UINT64: Kind = Kind::Int { bits: 64, signed: false };

fn wider(bits: u8) -> u8 {
    (2 * bits).min(64)
}

fn as_number(kind: Kind) -> Kind {
    if kind == Kind::Bool { UINT8 } else { kind }
}

/// The least type that holds both, though a decimal may be wider. Where there is none, the store makes a `Variant`.
fn supertype(one: Kind, other: Kind) -> Option<Kind> {
    use Kind::{Decimal, Float, Int, Nothing};
    Some(match (as_number(one), as_number(other)) {
        _ if one == other || other == Nothing => one,
        (Nothing, _) => other,
        (Int { bits: a, signed }, Int { bits: b, signed: too }) if signed == too => Int { bits: a.max(b), signed },
        (Int { bits: a, signed: true }, Int { bits: b @ ..64, .. })
        | (Int { bits: b @ ..64, signed: false }, Int { bits: a, .. }) => Int { bits: a.max(2 * b), signed: true },
        (Float { bits: 64 }, Int { bits: ..64, .. } | Float { .. }) => Kind::FLOAT64,
        (Int { bits: ..64, .. } | Float { .. }, Float { bits: 64 }) => Kind::FLOAT64,
        (Decimal { scale: a, bits }, Decimal { scale: b, bits: too }) => {
            Decimal { scale: a.max(b), bits: bits.max(too) }
        }
        (decimal @ Decimal { .. }, Int { .. }) | (Int { .. }, decimal @ Decimal { .. }) => decimal,
        _ => return None,
    })
}

/// The width in which the store computes with these, if any is a decimal.
fn decimal_bits(kinds: impl Iterator<Item = Kind>) -> Option<u8> {
    kinds.filter_map(|kind| if let Kind::Decimal { bits, .. } = kind { Some(bits) } else { None }).max()
}

fn arithmetic(function: Function, kinds: &[Kind]) -> Option<Kind> {
    use Function::*;
    use Kind::{Decimal, Float, Int};
    let scale = |kind: Kind| if let Decimal { scale, .. } = kind { scale } else { Some(0) };
    let decimal = |scale| Some(Decimal { scale, bits: decimal_bits(kinds.iter().copied())? });
    kinds.iter().all(|kind| kind.is_number()).then_some(())?;
    Some(match (function, kinds) {
        (Average | Sqrt, _) | (Divide, [Int { .. }, Int { .. }]) => Kind::FLOAT64,
        (Cast(kind @ Int { .. }), [Int { .. }]) | (Cast(kind @ Float { bits: 64 }), _) => kind,
        (Add | Subtract | Multiply | Divide, [Float { .. }, _] | [_, Float { .. }]) => Kind::FLOAT64,
        (Add | Subtract | Multiply, &[Int { bits: a, signed }, Int { bits: b, signed: too }]) => {
            Int { bits: wider(a.max(b)), signed: signed || too || function == Subtract }
        }
        (Add | Subtract, &[one, other]) => decimal(scale(one).max(scale(other)))?,
        (Multiply, &[one, other]) => decimal(Some(scale(one)? + scale(other)?).filter(|&sum| sum <= 38))?,
        (Divide, &[Decimal { scale, .. }, _]) => decimal(scale)?,
        (Quotient, &[Int { bits, signed }, Int { signed: too, .. }]) => Int { bits, signed: signed || too },
        (Remainder, &[Int { signed, .. }, Int { bits, .. }]) => {
            Int { bits: if signed { wider(bits) } else { bits }, signed }
        }
        (Negate, &[Int { bits, signed: false }]) => Int { bits: wider(bits), signed: true },
        (Abs, &[Int { bits, .. }]) => Int { bits, signed: false },
        // The store scales and rounds these in 32 bits.
        (Round, [Float { bits: 32 }, ..]) => return None,
        (Negate | Abs | Round | Floor | Ceil, &[only]) | (Round, &[only, Int { .. }]) => only,
        _ => return None,
    })
}

impl Rules for ClickHouse {
    fn call_type(&self, function: Function, arguments: &[ColumnType]) -> Result<ColumnType> {
        use Function::*;
        let common = |types: &[ColumnType]| types.iter().try_fold(Kind::Nothing, |all, of| supertype(all, of.kind));
        let has_null = |types: &[ColumnType]| types.iter().any(|of| of.nullable);
        let (kind, nullable) = match function {
            IsNull => (Some(UINT8), false),
            Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual | And | Or | Not => {
                (Some(UINT8), has_null(arguments))
            }
            Coalesce => (common(arguments), arguments.iter().all(|of| of.nullable)),
            Least | Greatest => (common(arguments), has_null(arguments)),
            NullIf => (arguments.first().map(|of| of.kind), true),
            Case => {
                let values: Vec<_> = arguments.chunks(2).filter_map(|branch| branch.last().copied()).collect();
                (common(&values), has_null(&values))
            }
            _ => (
                arithmetic(function, &Vec::from_iter(arguments.iter().map(|of| as_number(of.kind)))),
                has_null(arguments),
            ),
        };
        kind.map(|kind| kind.or_null(nullable)).ok_or(Reason::Unsupported)
    }

    fn fold_type(&self, fold: &Fold, argument: Option<ColumnType>) -> Result<ColumnType> {
        let ColumnType { kind, nullable } = argument.unwrap_or(UINT8.or_null(false));
        Ok(match (fold, as_number(kind)) {
            (Fold::Merge(Merge::Count) | Fold::Distinct, _) => UINT64.or_null(false),
            (Fold::Merge(Merge::Sum), Kind::Int { signed, .. }) => Kind::Int { bits: 64, signed }.or_null(nullable),
            (Fold::Merge(Merge::Sum), Kind::Float { .. }) => Kind::FLOAT64.or_null(nullable),
            (Fold::Merge(Merge::Sum), Kind::Decimal { scale, .. }) => {
                Kind::Decimal { scale, bits: 128 }.or_null(nullable)
            }
            (Fold::Merge(_), _) => kind.or_null(nullable),
            (Fold::Quantiles { as_list: true, .. } | Fold::Frequent(_), _) => Kind::List.or_null(false),
            (Fold::Quantiles { .. }, _) => Kind::FLOAT64.or_null(nullable),
            (Fold::Extension(_), _) => Kind::FLOAT64.or_null(true),
        })
    }

    fn call(&self, function: Function, arguments: &[&Value], _: Kind) -> Option<Result<Value>> {
        let result = match (function, arguments) {
            // With a negative operand, the result depends on how C++ promotes the two types.
            (Function::Quotient | Function::Remainder, _) if arguments.iter().any(|value| value.to_int() < Some(0)) => {
                None
            }
            (Function::Divide, [Value::Decimal(digits, scale), divisor])
                if let Some((divisor, own)) = divisor.to_decimal() =>
            {
                let dividend = 10i128.checked_pow(own.into()).and_then(|shift| digits.checked_mul(shift));
                dividend.and_then(|dividend| dividend.checked_div(divisor)).map(|digits| Value::Decimal(digits, *scale))
            }
            (Function::Round, [Value::Float(number), Value::Int(places @ 0..=18)]) => {
                let shift = 10f64.powi(*places as i32);
                Some(Value::Float((number * shift).round_ties_even() / shift))
            }
            (Function::Round, [Value::Int(number), Value::Int(0..)]) => Some(Value::Int(*number)),
            (Function::Round, [Value::Decimal(digits, scale), rest @ ..]) => {
                let places = rest.first().map_or(Some(0), |places| u8::try_from(places.to_int()?).ok())?;
                let unit = 10i128.pow(scale.saturating_sub(places).into());
                digits
                    .checked_add(digits.signum() * (unit / 2))
                    .map(|digits| Value::Decimal(digits / unit * unit, *scale))
            }
            _ => return None,
        };
        Some(result.ok_or(Reason::StoreVerdict))
    }

    /// Operands are brought to one scale in the width of the widest decimal. What then overflows is an error, or wraps.
    fn check(&self, function: Function, types: &[ColumnType], arguments: &[&Value], result: &Value) -> Result<()> {
        let Some(bits) = decimal_bits(types.iter().map(|of| of.kind)) else { return Ok(()) };
        let only_chooses = matches!(function, Function::Case | Function::Coalesce | Function::Average);
        if only_chooses || types.iter().any(|of| matches!(of.kind, Kind::Float { .. })) {
            return Ok(());
        }
        let fits = |digits: i128, shift: u8| {
            let shifted = 10i128.checked_pow(shift.into()).and_then(|factor| digits.checked_mul(factor));
            shifted.is_some_and(|digits| matches!(digits >> (bits - 1), 0 | -1))
        };
        let numbers = || arguments.iter().filter_map(|value| value.to_decimal());
        let finest = numbers().map(|(_, scale)| scale).max().unwrap_or(0);
        let operand_fits = |(place, (digits, scale)): (usize, (i128, u8))| match (function, place) {
            (Function::Divide, 0) => fits(digits, numbers().nth(1).map_or(0, |divisor| divisor.1)),
            (Function::Multiply | Function::Divide | Function::Round, _) => fits(digits, 0),
            _ => fits(digits, finest - scale),
        };
        let result_fits = !matches!(*result, Value::Decimal(digits, _) if !fits(digits, 0));
        (result_fits && numbers().enumerate().all(operand_fits)).then_some(()).ok_or(Reason::StoreVerdict)
    }

    fn wraps(&self) -> bool {
        true
    }

    fn nan_is_greatest(&self) -> bool {
        false
    }

    fn fills_with_null(&self) -> bool {
        self.join_use_nulls
    }

    fn filler(&self, of: ColumnType) -> Option<Value> {
        of.filler().or(matches!(of.kind, Kind::Coded { class: ..ZEROED_CLASSES, .. }).then_some(Value::Int(0)))
    }
}
