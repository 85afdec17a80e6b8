//! The checks of an operator. What it should compute is for its author's own tests.

use super::{Data, Outcome, Report, Shape, require};
use crate::host::{Error, Operator, Window};
use crate::key_of_value;

pub(super) fn check(operator: &Operator) -> Report {
    let (cost, mut report) = (operator.declaration().value_ns, Report::default());
    report.add("declaration", require(cost >= 0.0, || format!("it declares a cost of {cost} ns")));
    report.add("independent windows", independent_windows(operator));
    report.add("odd input", odd_input(operator));
    report
}

fn independent_windows(operator: &Operator) -> Outcome {
    let windows = [(0, 1000), (0, 1), (10, 500), (400, 400), (400, 402), (10, 500), (999, 1000)];
    let windows = windows.map(|(start, end)| Window { start, end });
    for shape in Shape::ALL {
        let values: Vec<_> = Data::values(shape, 1000, 1).values.into_iter().map(f64::round).collect();
        for (window, together) in windows.iter().zip(operator.evaluate(&values, &windows)?) {
            let alone = operator.evaluate(&values, &[*window])?[0];
            require(alone.map(key_of_value) == together.map(key_of_value), || {
                format!("{window:?} gives {alone:?} alone, and {together:?} after other windows")
            })?;
        }
    }
    Ok(())
}

/// Odd input may be refused, but must not set the operator aside.
fn odd_input(operator: &Operator) -> Outcome {
    let odd = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 5e-324, f64::MAX, f64::MIN, 1.0];
    let values = odd.repeat(8);
    for start in 0..odd.len() as u32 {
        for end in start..=values.len() as u32 {
            match operator.evaluate(&values, &[Window { start, end }]) {
                Ok(_) | Err(Error::Refused { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(())
}
