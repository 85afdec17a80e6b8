//! Arithmetic and comparison of two rows of values.

use multiversion::multiversion;

use super::rename::Clash;
use super::run::Run;
use super::vector::{ABSENT, Scalar, Vector, is_present};
use crate::model::{Reason, Result};
use crate::plan::BinaryOp;

/// An operator that overwrites one of its operands with its result.
#[derive(Clone, Copy)]
pub struct Operation {
    op: BinaryOp,
    as_bool: bool,
    /// Whether the operand that is overwritten is the right one.
    on_right: bool,
    /// Whether a comparison that holds gives the other operand.
    gives_other: bool,
}

impl Operation {
    pub fn new(op: BinaryOp, as_bool: bool, on_right: bool) -> Self {
        Self { op, as_bool, on_right, gives_other: false }
    }

    /// Between two vectors, a comparison gives the left operand.
    pub fn giving_left(self) -> Self {
        Self { gives_other: self.on_right, ..self }
    }

    pub fn filters(self) -> bool {
        self.op.is_comparison() && !self.as_bool
    }

    #[inline(always)]
    fn each(self, values: &mut [f64], others: &[f64], result: impl Fn(f64, f64, f64) -> f64) {
        for (value, &other) in values.iter_mut().zip(others) {
            let (left, right) = if self.on_right { (other, *value) } else { (*value, other) };
            let kept = if self.gives_other { other } else { *value };
            *value = if is_present(left) & is_present(right) { result(left, right, kept) } else { ABSENT };
        }
    }

    #[inline(always)]
    fn compare(self, values: &mut [f64], others: &[f64], holds: impl Fn(&f64, &f64) -> bool) {
        self.each(values, others, |left, right, kept| match (self.as_bool, holds(&left, &right)) {
            (true, holds) => f64::from(u8::from(holds)),
            (false, true) => kept,
            (false, false) => ABSENT,
        });
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
pub fn operate(operation: Operation, values: &mut [f64], others: &[f64]) {
    match operation.op {
        BinaryOp::Add => operation.each(values, others, |left, right, _| left + right),
        BinaryOp::Subtract => operation.each(values, others, |left, right, _| left - right),
        BinaryOp::Multiply => operation.each(values, others, |left, right, _| left * right),
        BinaryOp::Divide => operation.each(values, others, |left, right, _| left / right),
        BinaryOp::Modulo => operation.each(values, others, |left, right, _| left % right),
        BinaryOp::Power => operation.each(values, others, |left, right, _| left.powf(right)),
        BinaryOp::Atan2 => operation.each(values, others, |left, right, _| left.atan2(right)),
        BinaryOp::Equal => operation.compare(values, others, f64::eq),
        BinaryOp::NotEqual => operation.compare(values, others, f64::ne),
        BinaryOp::Greater => operation.compare(values, others, f64::gt),
        BinaryOp::Less => operation.compare(values, others, f64::lt),
        BinaryOp::GreaterOrEqual => operation.compare(values, others, f64::ge),
        BinaryOp::LessOrEqual => operation.compare(values, others, f64::le),
    }
}

pub fn scalars(op: BinaryOp, left: &[f64], right: &[f64]) -> Scalar {
    let mut values = left.to_vec();
    operate(Operation::new(op, true, false), &mut values, right);
    values.into()
}

pub fn with_scalar(run: &Run, operation: Operation, vector: &Vector, scalar: &Scalar) -> Result<Vector> {
    let scalar = scalar.clone();
    let result = vector.clone().map(move |_, values| {
        operate(operation, values, &scalar);
        Ok(())
    });
    if operation.filters() { Ok(result) } else { run.drop_name(&result, Clash::AtOneStep) }
}

/// Lets estimates through only if their error cannot change how they compare with the threshold.
pub fn clear_of(vector: &Vector, threshold: &Scalar, margin: f64) -> Vector {
    let threshold = threshold.clone();
    vector.clone().map(move |_, values| {
        let is_near = |(value, threshold): (&f64, &f64)| (value - threshold).abs() < margin * value.abs();
        if values.iter().zip(&*threshold).any(is_near) { Err(Reason::NoGuarantee) } else { Ok(()) }
    })
}
