//! asap_sketchlib's own form of each family, at the plugin's dimensions and on its quickest path.

use std::hint::black_box;

use asap_sketchlib::DataInput::U64;
use asap_sketchlib::hll::{Ertl, HyperLogLogImpl};
use asap_sketchlib::{
    CountMinSketchWithHeap, CountSketchWithHeap, DdSketch, FastPath, KllDynamic, SetAggregator, SpaceSaving, UnivMon,
    Vector2D,
};
use transom_plugin_api::Sizing;
use transom_plugin_api::conformance::Data;

asap_sketchlib::impl_hll_registers!(P17, 17, 1 << 17);

fn fill<S>(mut sketch: S, data: &Data, update: impl Fn(&mut S, u64, f64)) {
    match &data.keys[..] {
        [] => data.values.iter().for_each(|&value| update(&mut sketch, 0, value)),
        keys => keys.iter().zip(&data.values).for_each(|(&key, &weight)| update(&mut sketch, key, weight)),
    }
    black_box(sketch);
}

pub fn build(family: &str, sizing: &Sizing, data: &Data) {
    let params: Vec<_> =
        Vec::from(sizing.params.clone()).into_iter().map(|bits| f64::from_bits(bits) as usize).collect();
    match (family, &params[..]) {
        ("count-min-heap", &[rows, columns, keys, _]) => {
            let sketch = CountMinSketchWithHeap::<Vector2D<f64>, FastPath>::new(rows, columns, keys);
            fill(sketch, data, |it, key, weight| it.update_weighted(&U64(key), weight));
        }
        ("count-sketch-heap", &[rows, columns, keys, _]) => {
            let sketch = CountSketchWithHeap::<Vector2D<f64>, FastPath>::new(rows, columns, keys);
            fill(sketch, data, |it, key, weight| it.update_weighted(&U64(key), weight));
        }
        ("space-saving", &[keys]) => {
            let sketch: SpaceSaving = SpaceSaving::with_capacity(keys);
            fill(sketch, data, |it, key, weight| it.update_weighted(&U64(key), weight as u64));
        }
        ("ddsketch", _) => fill(DdSketch::new(sizing.bound.epsilon), data, |it, _, value| it.add(&value)),
        ("kll", &[k, _]) => fill(KllDynamic::with_k_and_seed(k as i32, 1), data, |it, _, value| it.update(&value)),
        ("hll", &[17, _]) => fill(HyperLogLogImpl::<Ertl, P17>::default(), data, |it, key, _| it.update(&U64(key))),
        ("univmon", &[keys, _]) => {
            let sketch = UnivMon::new(keys, 3, (2 * keys).next_power_of_two(), 14);
            fill(sketch, data, |it, key, weight| it.update_weighted(&U64(key), weight as i64));
        }
        ("key-set", _) => fill(SetAggregator::new(), data, |it, key, _| it.update(&key.to_string())),
        _ => panic!("no direct form of {family} at {params:?}"),
    }
}
