use std::collections::BTreeMap;

use proptest::prelude::*;

use super::fuzzing::{edits, mutated};
use super::*;
use crate::model::{Slice, Time};
use crate::panes::{AccumulatorPane, Extent, STALE_MARKER, SamplePane, SamplePaneBuilder, SeriesTable};

const SLICE: Slice = Slice { start: -3_600_000, end: 0 };

/// The gaps and values of each series. One without samples is foreign.
type Content = Vec<Vec<(Time, f64)>>;

fn contents() -> impl Strategy<Value = Content> {
    let stale = f64::from_bits(STALE_MARKER);
    let series = |gaps: std::ops::Range<Time>, values: BoxedStrategy<f64>| prop::collection::vec((gaps, values), 0..12);
    let one = prop_oneof![
        series(15_000..15_001, (0..300).prop_map(f64::from).boxed()),
        series(14_990..15_010, (-90_000..90_000).prop_map(|cents| f64::from(cents) / 100.0).boxed()),
        series(1..200_000, prop_oneof![any::<f64>(), Just(f64::NAN), Just(stale), Just(-0.0)].boxed()),
    ];
    prop::collection::vec(one, 0..6)
}

fn labels(number: usize) -> Labels {
    Labels::empty().with("pod", &b"\xff\0p".repeat(100 * number + 1)).with("__name__", b"m")
}

fn samples(content: &Content, table: &mut SeriesTable) -> SamplePane {
    let mut builder = SamplePaneBuilder::new(SLICE);
    for (number, series) in content.iter().enumerate() {
        let (id, name) = (table.intern(labels(number)), labels(number).fingerprint());
        let times = series.iter().scan(SLICE.start, |time, sample| Some(std::mem::replace(time, *time + sample.0)));
        match Vec::from_iter(series.iter().map(|sample| sample.1)) {
            values if values.is_empty() => builder.push_foreign(id, name),
            values => builder.push_named(id, name, &Vec::from_iter(times), &values),
        }
    }
    builder.finish()
}

fn accumulators(content: &Content, table: &mut SeriesTable) -> AccumulatorPane {
    let entries = content.iter().enumerate().filter_map(|(number, series)| {
        let (first, last) = (series.first()?, series.last()?);
        let extent = Extent { first: -first.0, last: last.0, count: series.len() as u64 };
        Some((table.intern(labels(number)), extent, [first.1, last.1, 0.5]))
    });
    AccumulatorPane::new(entries, Vec::new())
}

/// A table that numbers the series otherwise.
fn other_table() -> SeriesTable {
    let mut table = SeriesTable::default();
    (2..9).rev().for_each(|number| _ = table.intern(labels(number)));
    table
}

fn decode<P: Stored>(payload: &[u8], table: &mut SeriesTable) -> Option<P> {
    P::decode(payload.to_vec().into(), &mut |labels| Some(table.intern_built(labels)))
}

fn shown(pane: &SamplePane, table: &SeriesTable) -> BTreeMap<Labels, impl PartialEq + std::fmt::Debug + use<>> {
    let show = |id| (pane.samples_of(id, pane.slice), pane.foreign.contains(&id));
    let ids = pane.runs.ids().chain(pane.foreign.iter().copied());
    ids.map(|id| (table.labels()[id as usize].clone(), show(id))).collect()
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn samples_come_back_bit_for_bit_under_other_ids(content in contents()) {
        let (mut table, mut other) = (SeriesTable::default(), other_table());
        let pane = samples(&content, &mut table);
        let back: SamplePane = decode(&pane.encode(table.labels()), &mut other).unwrap();
        prop_assert_eq!(shown(&back, &other), shown(&pane, &table));
        prop_assert_eq!((back.slice, back.samples, back.longest_run), (pane.slice, pane.samples, pane.longest_run));
        let checksums = [back.checksum, back.before(SLICE.end).checksum, samples(&content, &mut other).checksum];
        prop_assert_eq!(checksums, [pane.checksum; 3]);
    }

    #[test]
    fn accumulators_come_back_bit_for_bit_under_other_ids(content in contents()) {
        let (mut table, mut other) = (SeriesTable::default(), other_table());
        let pane = accumulators(&content, &mut table);
        let back: AccumulatorPane = decode(&pane.encode(table.labels()), &mut other).unwrap();
        for labels in (0..9).map(labels) {
            let show = |pane: &AccumulatorPane, table: &SeriesTable| {
                pane.get(table.id_of(&labels)?).map(|one| (pane.extent(one.extent), one.state.map(f64::to_bits)))
            };
            prop_assert_eq!(show(&back, &other), show(&pane, &table));
        }
    }
}

proptest! {
    #![proptest_config(fuzzing::config())]

    #[test]
    fn fuzzed_samples_are_refused_or_well_formed(content in contents(), edits in edits()) {
        let mut table = SeriesTable::default();
        let payload = mutated(samples(&content, &mut table).encode(table.labels()), &edits);
        if let Some(pane) = decode::<SamplePane>(&payload, &mut table) {
            for id in pane.runs.ids() {
                let (times, values, stale) = pane.samples_of(id, Slice::new(Time::MIN, Time::MAX));
                prop_assert!(times.is_sorted_by(|one, next| one < next) && times.len() == values.len());
                prop_assert!(times.iter().chain(&stale).all(|time| (pane.slice.start..pane.slice.end).contains(time)));
            }
            prop_assert!(decode::<SamplePane>(&pane.encode(table.labels()), &mut table).is_some());
        }
    }

    #[test]
    fn fuzzed_accumulators_are_refused_or_well_formed(content in contents(), edits in edits()) {
        let mut table = SeriesTable::default();
        let payload = mutated(accumulators(&content, &mut table).encode(table.labels()), &edits);
        if let Some(pane) = decode::<AccumulatorPane>(&payload, &mut table) {
            let mut extents = pane.states.ids().map(|id| pane.extent(pane.get(id).unwrap().extent));
            prop_assert!(extents.all(|extent| extent.first <= extent.last && extent.count > 0));
        }
    }
}
