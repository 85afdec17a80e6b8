//! Certified top-k gives the store's own answer on any data, and on skewed data keeps few samples.

use anyhow::{Result, ensure};
use fastrand::Rng;
use transom_harness::{Ask, Pair, Route, Series, Store, hours, millis, mins, secs};

use super::{check_exact, pinning};
use crate::setup::{REMOTE_READ, config, minute, prometheus, recorder};

const FAMILY: &str = "space-saving";
/// More keys than a pane's heap lists.
const KEYS: u32 = 1200;
const SAMPLES: u32 = 40;

/// The value of a key's nth sample. Samples are 15 minutes apart, so a pane holds eight.
type Data = fn(u32, u32, &mut Rng) -> f64;

const KINDS: [(&str, Data); 7] = [
    ("skewed", |key, _, rng| 1e4 / f64::from(key + 1).powf(1.1) * (0.5 + rng.f64())),
    ("flat", |_, _, rng| 1.0 + rng.f64() / 100.0),
    ("tied", |key, _, _| f64::from(key % 3)),
    ("signed", |key, _, rng| 1e4 / f64::from(key + 1) * (rng.f64() - 0.5)),
    ("negative", |key, _, rng| -f64::from(key + 1) - rng.f64()),
    ("odd", |key, nth, rng| match (key, nth) {
        (0, 20) => f64::NAN,
        (1, 21) => f64::NEG_INFINITY,
        (900, 22) => f64::INFINITY,
        _ => 1e4 / f64::from(key + 1) * rng.f64(),
    }),
    // In each pane half of the other keys outweigh key 0, and then lose it all in the next.
    ("steady", |key, nth, rng| match (key, (key + nth / 8) % 2) {
        (0, _) => 6.0,
        (_, 0) => 10.0 + rng.f64(),
        _ => -10.0,
    }),
];

fn store(seed: u64) -> Result<Store> {
    let (store, mut rng) = (prometheus().out_of_order_window(hours(24)).start()?, Rng::with_seed(seed));
    for (name, data) in KINDS {
        let series = |key: u32| {
            let labels = format!(r#"{name}{{zone="z{}",group="g{}",key="{key}"}}"#, key % 2, key / 2);
            Series::new(&labels).every(
                minute(0),
                mins(15),
                Vec::from_iter((0..SAMPLES).map(|nth| data(key, nth, &mut rng))),
            )
        };
        store.write(&Vec::from_iter((0..KEYS).map(series)))?;
    }
    Ok(store)
}

fn queries(metric: &str, k: u32) -> [String; 4] {
    [
        format!("topk({k}, sum_over_time({metric}[8h]))"),
        format!("topk by (zone) ({k}, sum_over_time({metric}[7h] offset 20m))"),
        format!("topk({k}, sum by (group) (sum_over_time({metric}[8h])))"),
        format!("topk({k}, count_over_time({metric}[8h]))"),
    ]
}

#[test]
fn any_data_gets_the_stores_answer() -> Result<()> {
    let all: Vec<_> = KINDS.iter().flat_map(|(name, _)| queries(name, 1)).collect();
    let (pair, mut rng) = (Pair::start(store(1)?, &pinning(config(), FAMILY, &all))?, Rng::with_seed(2));
    for (name, _) in KINDS {
        for _ in 0..3 {
            let (k, end) = (rng.u32(1..12), minute(585) + millis(rng.u64(1..120_000)));
            for query in queries(name, k) {
                check_exact(&pair, &Ask::instant(&query, end), "exact")?;
                check_exact(&pair, &Ask::range(&query, end - mins(80), end, mins(40)), "exact")?;
            }
        }
    }
    let steady = pair.check(&Ask::instant(&queries("steady", 1)[0], minute(586)), Route::Panes)?;
    assert_eq!(steady.answer()?.rows[0].labels["key"], "0");
    Ok(())
}

#[test]
fn skewed_data_is_certified_from_heaps_and_a_few_series() -> Result<()> {
    let (store, query) = (prometheus().out_of_order_window(hours(48)).start()?, "topk(5, sum_over_time(m[39h]))");
    let mut rng = Rng::with_seed(3);
    for key in (0..800).collect::<Vec<u32>>().chunks(100) {
        let series = |&key: &u32| {
            let values = Vec::from_iter((0..2400).map(|nth| KINDS[0].1(key, nth, &mut rng)));
            Series::new(&format!(r#"m{{key="{key}"}}"#)).every(minute(0), secs(60), values)
        };
        store.write(&Vec::from_iter(key.iter().map(series)))?;
    }
    let ask = Ask::instant(query, minute(2400));
    let (gateway, reads) = recorder(&store, |request| (request.uri().path() == REMOTE_READ).then_some(()))?;
    let exact = pinning(config(), "exact", &[query]).start(store.url())?;
    exact.client.ask(&ask.wait())?.by(Route::Panes)?;
    let pair = Pair::through(&gateway, store, &pinning(config(), FAMILY, &[query]))?;
    check_exact(&pair, &ask, "exact")?;
    let [exact, certified] = [&exact, &pair.transom].map(|transom| transom.admin.metric("transom_pane_bytes", ""));
    let (exact, certified) = (exact?, certified?);
    ensure!(certified < exact / 5.0, "certified top-k holds {certified} bytes, and the exact plan {exact}");
    reads.try_iter().for_each(drop);
    check_exact(&pair, &Ask::instant(query, minute(2401)), "exact")?;
    assert_eq!(reads.try_iter().count(), 0, "the same candidates were read again");
    Ok(())
}
