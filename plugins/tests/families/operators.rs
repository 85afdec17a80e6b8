//! What the shipped operators compute.

use transom_plugin_api::conformance;
use transom_plugin_api::host::Window;

fn results(name: &str) -> Vec<Option<f64>> {
    let plugin = crate::plugin(name);
    conformance::check(&plugin).assert_passed();
    let values = [0.0, -0.0, f64::NAN, -f64::NAN, 1.0, 2.0, 1.0, 2.0];
    let windows = [(0, 8), (0, 2), (0, 4), (3, 3), (3, 5)].map(|(start, end)| Window { start, end });
    plugin.as_operator().unwrap().evaluate(&values, &windows).unwrap()
}

#[test]
fn distinct_over_time() {
    assert_eq!(results("distinct_over_time"), [Some(4.0), Some(1.0), Some(2.0), None, Some(2.0)]);
}

#[test]
fn entropy_over_time() {
    assert_eq!(results("entropy_over_time"), [Some(2.0), Some(0.0), Some(1.0), None, Some(1.0)]);
}
