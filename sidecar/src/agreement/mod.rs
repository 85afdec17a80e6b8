//! Whether two answers to one query agree, as far as its language defines the answer.

mod rows;
mod series;
mod text_order;

pub use rows::{Cut, Order, of_rows, of_tables};
pub use series::of_series;

use crate::model::Value;

const RELATIVE_TOLERANCE: f64 = 1e-9;
/// What is left when nearly equal numbers cancel has no correct digits.
const NOISE: f64 = 1e-12;

#[derive(Clone, Debug, PartialEq)]
pub enum Agreement {
    Same,
    /// They differ, as a tie inside the query could make them.
    Unsure(Difference),
    Different(Difference),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// Such as `rows` or `order`.
    pub what: &'static str,
    /// An example. It quotes the caller's data, so it is for that caller alone.
    pub detail: String,
}

impl Agreement {
    fn different(what: &'static str, detail: String) -> Self {
        Self::Different(Difference { what, detail })
    }
}

fn is_close(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (&Value::Float(one), &Value::Float(other)) if one.is_finite() && other.is_finite() => {
            (one - other).abs() <= NOISE.max(RELATIVE_TOLERANCE * one.abs().max(other.abs()))
        }
        (Value::List(one), Value::List(other)) => are_close(one, other),
        _ => one == other || one.is_nan() && other.is_nan(),
    }
}

fn are_close(one: &[Value], other: &[Value]) -> bool {
    one.len() == other.len() && one.iter().zip(other).all(|(one, other)| is_close(one, other))
}
