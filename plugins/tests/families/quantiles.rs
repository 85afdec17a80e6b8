//! The hard cases for families of values.

use transom_plugin_api::conformance::{Data, Shape};
use transom_plugin_api::host::{Batch, Error, Part, Parts, Sketches};
use transom_plugin_api::{Ask, Quantiles, RankMethod};

use crate::Sized;

fn values(values: impl IntoIterator<Item = f64>) -> Data {
    Data { keys: Vec::new(), values: values.into_iter().collect() }
}

/// As text, in which NaN equals NaN.
fn quantiles(sized: &Sized, state: &Sketches, ranks: &[f64]) -> String {
    let (estimates, _) = sized.answer(state, Ask::Quantiles(Quantiles { ranks, method: RankMethod::Interpolated }));
    estimates.iter().map(|estimate| estimate.value.to_string()).collect::<Vec<_>>().join(" ")
}

#[test]
fn few_values_interpolate_as_in_prometheus() {
    for sized in ["ddsketch", "kll"].map(|name| Sized::new(name, 0.01, 0.01)) {
        let state = sized.build(&values([4.0, 0.0, 1.0]));
        assert_eq!(quantiles(&sized, &state, &[0.75, 0.25, 0.0, 1.0, -1.0, 2.0, f64::NAN]), "2.5 0.5 0 4 -inf inf NaN");
    }
}

#[test]
fn special_values_keep_their_ranks_in_a_sketch() {
    let runs = [f64::INFINITY, 0.0, f64::NAN, f64::NEG_INFINITY];
    for sized in ["ddsketch", "kll"].map(|name| Sized::new(name, 0.01, 0.01)) {
        let state = sized.build(&values(runs.repeat(5000)));
        assert_eq!(quantiles(&sized, &state, &[0.249, 0.251, 0.499, 0.501, 0.749, 0.751]), "NaN -inf -inf 0 0 inf");
    }
}

#[test]
fn a_constant_series_is_exact_and_tiny_at_any_count() {
    let sized = Sized::new("ddsketch", 0.01, 0.01);
    let state = (0..40).fold(sized.build(&values([-7.25; 100])), |state, _| sized.merge(&[&state, &state]));
    assert_eq!(quantiles(&sized, &state, &[0.0, 1.0]), "-7.25 -7.25");
    assert!(state.bytes() < 200, "{state:?}");
}

#[test]
fn extreme_values_cost_ddsketch_no_room_between_them() {
    let state = Sized::new("ddsketch", 0.01, 0.01).build(&values([1e-300, 1e300, -1e300].repeat(50)));
    assert!(state.bytes() < 200, "{state:?}");
}

#[test]
fn ddsketch_refuses_to_subtract_what_it_never_held() {
    let sized = Sized::new("ddsketch", 0.01, 0.01);
    for count in [5, 500] {
        let (whole, part) = (sized.build(&values(vec![1.0; count])), sized.build(&values([2.0])));
        assert!(matches!(sized.family.subtract(&whole, &part), Err(Error::Refused { .. })));
    }
}

#[test]
fn ddsketch_answers_alike_from_a_pane_with_an_edge_and_from_one_state() {
    let sized = Sized::new("ddsketch", 0.01, 0.01);
    let odd = [f64::NAN, f64::NEG_INFINITY, f64::INFINITY, 0.0, -3.0, 1.0, 1.001];
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut data = Data::values(Shape::ALL[seed as usize % 3], random.usize(1..600), seed);
        let (share, kinds) = (random.f64() * 1.5, random.usize(..odd.len()));
        for value in &mut data.values {
            *value = if random.f64() < share { odd[random.usize(kinds..odd.len())] } else { *value };
        }
        let (pane, edge) = data.split_at(random.usize(..=data.values.len()));
        let rank = [0.5, 0.9, 0.99, 1.0, random.f64()][random.usize(..5)];
        let method = [RankMethod::Interpolated, RankMethod::Nearest][random.usize(..2)];
        let ask = Ask::Quantiles(Quantiles { ranks: &[rank], method });

        let parts = Parts { columns: &[&sized.build(&pane)], offsets: &[0, 1], parts: &[Part { column: 0, row: 0 }] };
        let edges = Batch { offsets: &[0, edge.values.len() as u32], keys: &[], values: &edge.values };
        let fused = sized.family.estimate(&sized.sizing.params, parts, Some(edges), &ask).unwrap();
        let whole = sized.answer(&sized.build(&data), ask).0;
        assert_eq!(format!("{:?}", fused.row(0)), format!("{whole:?}"), "seed {seed}");
    }
}
