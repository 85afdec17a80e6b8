//! A feed as the first release stored it: its names, its checksums and its payloads must keep their meaning.

use http::HeaderMap;

use super::super::signals::tests::reading;
use super::super::{Identity, Profile, Upstream};
use super::index::{INDEX, Index, tests::index};
use super::panes::Item;
use super::shelf_of;
use crate::archive::fixture::{archive, read};
use crate::model::{Labels, MatchOp, Matcher, Selector, Slice, Time};
use crate::panes::{AccumulatorPane, Extent, STALE_MARKER, SamplePane, SamplePaneBuilder, SeriesTable, Stored};

const START: Time = 1_700_006_400_000;
const TILE: Slice = Slice { start: START, end: START + 60_000 };

fn labels(pod: &str) -> Labels {
    Labels::empty().with("__name__", b"m").with("pod", pod.as_bytes())
}

/// A series for each width of packing, and each kind of timing.
fn series() -> [(&'static str, [Time; 3], [f64; 3]); 6] {
    let (even, uneven) = ([0, 15_000, 30_000], [7, 15_001, 59_999]);
    [
        ("constant", even, [4.5; 3]),
        ("small", even, [1.0, 2.0, 200.0]),
        ("cents", uneven, [-1.25, 300.5, 0.01]),
        ("wide", uneven, [0.0, 2e9, 7.0]),
        ("floats", even, [std::f64::consts::PI, f64::NAN, -0.0]),
        ("ended é", even, [1.0, 1.0, f64::from_bits(STALE_MARKER)]),
    ]
}

#[tokio::test]
async fn the_feed_of_the_first_format_opens() {
    let (archive, _folder) = archive();
    let url = "http://me:secret@127.0.0.1:9090".to_owned().try_into().unwrap();
    let headers = HeaderMap::from_iter([("x-scope-orgid".parse().unwrap(), "a".parse().unwrap())]);
    let caller =
        Upstream::new(url, None, None, archive.scope_key()).unwrap().caller(&headers, "", Identity::Certificate);
    let selector =
        Selector::new(vec![Matcher::equal("__name__", "m"), Matcher::new("pod", MatchOp::NotRegex, "x.*", true)]);
    let shelf = shelf_of(&archive, &caller.scope, &Profile::USUAL, &selector).unwrap();

    let (mut table, mut builder) = (SeriesTable::default(), SamplePaneBuilder::new(TILE));
    for (pod, times, values) in series() {
        builder.push_named(
            table.intern(labels(pod)),
            labels(pod).fingerprint(),
            &times.map(|time| START + time),
            &values,
        );
    }
    let foreign = table.intern(labels("histogram"));
    builder.push_foreign(foreign, labels("histogram").fingerprint());
    let samples = builder.finish();
    let payload = read(&archive, &shelf, &Item::of(&samples).name(), samples.encode(table.labels())).await;
    let stored = SamplePane::decode(payload, &mut |labels| table.find(labels)).unwrap();
    assert_eq!(
        (stored.slice, stored.checksum, stored.samples, &stored.foreign),
        (TILE, samples.checksum, 17, &vec![foreign])
    );
    (0..foreign).for_each(|id| assert_eq!(stored.samples_of(id, TILE), samples.samples_of(id, TILE)));

    let (extent, state) = (Extent { first: START + 7, last: START + 59_999, count: 3 }, [299.26, 1e-14, 301.76]);
    let sums = AccumulatorPane::new([(2, extent, state)].into_iter(), vec![foreign]).encode(table.labels());
    let payload = read(&archive, &shelf, &Item { kind: "sum", ..Item::of(&samples) }.name(), sums).await;
    let stored = AccumulatorPane::decode(payload, &mut |labels| table.find(labels)).unwrap();
    assert_eq!(stored.get(2).map(|one| (stored.extent(one.extent), one.state)), Some((extent, state)));
    assert_eq!(stored.foreign, [foreign]);

    let stored = Index::decode(&read(&archive, &shelf, INDEX, index().encode().unwrap()).await).unwrap();
    let tiles = |index: &Index| Vec::from_iter(index.tiles.iter().map(|it| (it.slice, it.checksum, it.is_anchored)));
    assert_eq!((stored.width, stored.density.interval, tiles(&stored)), (60_000, 15_000, tiles(&index())));
    assert!(
        stored.tiles[0].is_vouched_by(&reading(&[]))
            && !stored.tiles[0].is_vouched_by(&reading(&[("delete_series", 1)]))
    );
    assert_eq!(stored.anchor.map(|anchor| (anchor.from, anchor.series.clone())), Some((120_500, vec![1, 7])));
}
