//! What an exact plan keeps in place of a sketch.

use std::hint::black_box;

use foldhash::HashMap;
use transom_plugin_api::conformance::Data;
use transom_plugin_api::nan_first;

/// Keeps every value and selects a percentile, or totals every key. Returns the bytes kept.
pub fn build(data: &Data) -> usize {
    if data.keys.is_empty() {
        let mut values = data.values.clone();
        black_box(values.select_nth_unstable_by(data.values.len() * 99 / 100, nan_first));
        return size_of_val(&values[..]);
    }
    let mut totals = HashMap::<u64, f64>::default();
    data.items().weighted().for_each(|(key, weight)| *totals.entry(key).or_default() += weight);
    black_box(totals).len() * size_of::<(u64, f64)>()
}
