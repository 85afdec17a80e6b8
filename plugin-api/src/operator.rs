//! The trait that an operator implements.

use serde::{Deserialize, Serialize};

use crate::Refusal;

/// The function that an operator adds to the query languages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OperatorDeclaration {
    /// As written in a query: lower-case letters, digits and `_`.
    pub name: String,
    /// One line for `transom plugin list`.
    #[serde(default)]
    pub summary: String,
    /// The time taken for each value in a window.
    pub value_ns: f64,
}

impl OperatorDeclaration {
    pub fn new(name: &str, summary: &str, value_ns: f64) -> Self {
        Self { name: name.into(), summary: summary.into(), value_ns }
    }
}

/// A range function: the values of one series in one window become a number.
///
/// The host makes one value for each batch of windows, so it may hold scratch space. A window's result must not depend
/// on the windows before it. A panic is caught, and sets the operator aside.
pub trait Operator: Default + 'static {
    fn declare() -> OperatorDeclaration;

    /// `values` are in time order, never empty, and may hold NaN and infinities. `None` leaves the point out.
    fn evaluate(&mut self, values: &[f64]) -> Result<Option<f64>, Refusal>;
}
