//! The pane store weighs sketches by what they report, so that must be what they hold.

use transom_plugin_api::Weights;
use transom_plugin_api::conformance::{Data, Shape};

use crate::Sized;

#[test]
fn reported_bytes_are_allocated_bytes() {
    let names = ["count-min-heap", "count-sketch-heap", "space-saving", "ddsketch", "kll", "hll", "univmon", "key-set"];
    for name in names {
        let sized = Sized::new(name, 0.3, 0.1);
        for items in [20, 100_000] {
            let (data, mut state) = (Data::weighted(Shape::Uniform, items, Weights::Whole, 1), None);
            // The first use sets up hash seeds and the like, which stay.
            sized.build(&data);
            let held = allocation_counter::measure(|| state = Some(sized.build(&data))).bytes_current as f64;
            let reported = state.unwrap().bytes() as f64;
            assert!((held - reported).abs() <= 0.05 * held + 100.0, "{name}, {items} items: {reported} for {held}");
        }
    }
}
