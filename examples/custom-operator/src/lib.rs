//! A complete operator: `spread_over_time(m[5m])` is the greatest value in the window minus the least.

use transom_plugin_api::{Operator, OperatorDeclaration, Refusal, export_operator};

export_operator!(Spread);

#[derive(Default)]
struct Spread;

impl Operator for Spread {
    fn declare() -> OperatorDeclaration {
        OperatorDeclaration::new("spread_over_time", "The greatest value in the window minus the least", 2.0)
    }

    fn evaluate(&mut self, values: &[f64]) -> Result<Option<f64>, Refusal> {
        // Like `max_over_time` and `min_over_time`, these skip NaN unless there is nothing else.
        let greatest = values.iter().copied().fold(f64::NAN, f64::max);
        let least = values.iter().copied().fold(f64::NAN, f64::min);
        Ok(Some(greatest - least))
    }
}

#[test]
fn conforms() {
    transom_plugin_api::conformance::check_operator::<Spread>().assert_passed();
}

#[test]
fn skips_nan() {
    assert_eq!(Spread.evaluate(&[3.0, f64::NAN, -1.0]), Ok(Some(4.0)));
}
