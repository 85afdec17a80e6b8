//! The hard cases for families of keys.

use std::collections::HashMap;

use transom_plugin_api::conformance::{Data, Shape};
use transom_plugin_api::host::Error;
use transom_plugin_api::{Ask, Weights};

use crate::{Sized, weighted};

#[test]
fn a_steady_key_in_no_panes_heap_is_covered_by_the_margin() {
    for name in ["space-saving", "count-min-heap", "count-sketch-heap"] {
        let sized = Sized::new(name, 0.25, 0.1);
        let pane = |n: u64| sized.build(&weighted((1..=500).map(|key| (n * 1000 + key, 10.0)).chain([(0, 9.0)])));
        let panes: Vec<_> = (0..10).map(pane).collect();
        let (listed, margin) = sized.answer(&sized.merge(&panes.iter().collect::<Vec<_>>()), Ask::HeavyItems(3));
        assert!(listed.iter().all(|estimate| estimate.key != 0), "{name}");
        assert!(margin.unlisted_upper >= 90.0, "{name}: {margin:?}");
    }
}

#[test]
fn space_saving_certifies_the_top_of_skewed_series() {
    let sized = Sized::new("space-saving", 0.01, 0.01);
    let pane = sized.build(&weighted((1..=20_000).map(|key| (key, (key as f64).powf(-1.1)))));
    let (listed, margin) = sized.answer(&sized.merge(&[&pane; 24]), Ask::HeavyItems(10));
    assert!(listed.iter().map(|estimate| estimate.key).eq(1..=10));
    assert!(listed[9].lower > margin.unlisted_upper);
    assert!(pane.bytes() < 3000);
}

/// Weights are multiples of 2^-40 over eighteen orders of magnitude, so floats round and integers do not.
#[test]
fn space_saving_bounds_survive_rounding_and_cancellation() {
    let (sized, unit) = (Sized::new("space-saving", 0.1, 0.01), 2f64.powi(-40));
    for seed in 0..500 {
        let (mut random, mut exact) = (fastrand::Rng::with_seed(seed), HashMap::<u64, i128>::new());
        let mut state = sized.build(&Data::default());
        for _ in 0..random.usize(1..8) {
            let item = |_| (random.u64(..40), (i128::from(random.i32(..)) << random.u32(..60)) as f64 * unit);
            let pane = weighted((0..60).map(item));
            pane.items().weighted().for_each(|(key, weight)| *exact.entry(key).or_default() += (weight / unit) as i128);
            state = sized.merge(&[&sized.build(&pane), &state]);
        }
        let (listed, margin) = sized.answer(&state, Ask::HeavyItems(5));
        for (key, exact) in exact {
            let range = listed.iter().find(|estimate| estimate.key == key).map(|it| (it.lower, it.upper));
            let (lower, upper) = range.unwrap_or((margin.unlisted_lower, margin.unlisted_upper));
            assert!(((lower / unit) as i128..=(upper / unit) as i128).contains(&exact), "seed {seed}, key {key}");
        }
    }
}

#[test]
fn count_min_refuses_what_would_break_it() {
    let sized = Sized::new("count-min-heap", 0.01, 0.01);
    for weight in [-1.0, f64::NAN, f64::INFINITY, f64::MAX] {
        assert!(matches!(sized.try_build(&weighted([(1, weight)])), Err(Error::Refused { .. })), "{weight}");
    }
    let (whole, part) = (sized.build(&weighted([(1, 5.0)])), sized.build(&weighted([(2, 1.0)])));
    assert!(matches!(sized.family.subtract(&whole, &part), Err(Error::Refused { .. })));
    assert!(!sized.family.is_set_aside());
}

#[test]
fn a_sliding_window_does_not_drift() {
    for name in ["count-min-heap", "count-sketch-heap"] {
        let sized = Sized::new(name, 0.2, 0.1);
        let pane = |n: u64| {
            let mut data = Data::weighted(Shape::Uniform, 1000, Weights::Whole, n);
            data.keys.push(n / 50);
            data.values.push(5000.0);
            sized.build(&data)
        };
        let window = |first: u64| sized.merge(&[&pane(first), &pane(first + 1), &pane(first + 2)]);
        let slide = |window, n| sized.family.subtract(&sized.merge(&[&window, &pane(n + 3)]), &pane(n)).unwrap();
        let (slid, fresh) = ((0..220).fold(window(0), slide), window(220));
        let keys: Vec<_> = (0..100).collect();
        let weights = |state| sized.answer(state, Ask::Weights(&keys)).0.iter().map(|it| it.value).collect::<Vec<_>>();
        assert_eq!(weights(&slid), weights(&fresh), "{name}");
        assert_eq!(sized.answer(&slid, Ask::HeavyItems(1)).0[0].key, 4, "{name}");
    }
}

#[test]
fn a_key_sets_delta_names_added_and_removed_keys() {
    let sized = Sized::new("key-set", 0.01, 0.01);
    let set = |keys: &[u64]| sized.build(&Data { keys: keys.into(), values: Vec::new() });
    let keys = |state| sized.answer(state, Ask::Keys).0.iter().map(|it| (it.key, it.value)).collect::<Vec<_>>();
    let (old, new) = (set(&[1, 2, 3]), set(&[4, 3, 2]));
    let delta = sized.family.subtract(&new, &old).unwrap();
    let caught_up = sized.merge(&[&old, &delta]);
    assert_eq!(keys(&delta), [(1, -1.0), (4, 1.0)]);
    assert_eq!(keys(&caught_up), keys(&new));
}
