//! Keeps a sum that the store rounds in another order away from operators that would show its last digit.

use super::vector::{Scalar, Vector, is_present};
use crate::model::{Reason, Result};
use crate::plan::{BinaryOp, MathFunction, Op, WindowFunction};

/// How far apart, as a share of themselves, two orders of rounding can leave a sum.
const LAST_DIGITS: f64 = 1e-13;

/// Whether `op` tells apart any two values that differ.
pub fn compares_digits(op: &Op) -> bool {
    use WindowFunction::{Changes, Extension, Resets};
    matches!(op, Op::CountValues { .. } | Op::Window { function: Changes | Resets | Extension(_), .. })
}

/// `input`, provided that no value is within rounding of a point at which `op` jumps.
pub fn away_from_jumps(op: &Op, input: &Vector, parameter: Option<&Scalar>) -> Vector {
    let nearest_jump: fn(f64, f64) -> f64 = match op {
        Op::Math(MathFunction::Floor | MathFunction::Ceil) | Op::Date(_) => |value, _| value.round(),
        Op::Math(MathFunction::Round) => |value, unit| ((value / unit).floor() + 0.5) * unit,
        Op::Binary { op: BinaryOp::Modulo, .. } => |value, divisor| (value / divisor).round() * divisor,
        Op::Binary { op, .. } if op.is_comparison() => |_, threshold| threshold,
        _ => return input.clone(),
    };
    let parameter = parameter.cloned();
    input.clone().map(move |_, values| -> Result<()> {
        let is_near = |(step, &value): (usize, &f64)| {
            let jump = nearest_jump(value, parameter.as_ref().map_or(1.0, |parameter| parameter[step]));
            is_present(value) && (value - jump).abs() < LAST_DIGITS * value.abs()
        };
        if values.iter().enumerate().any(is_near) { Err(Reason::Imprecise) } else { Ok(()) }
    })
}
