//! Random series with gaps, jitter, resets, stale markers and special values.
//!
//! Every finite value is a small multiple of a quarter, so sums are exact in any order.

use std::time::Duration;

use fastrand::Rng;
use transom_harness::{Series, Time, Value, hours, millis, secs};

pub const SPAN: Duration = hours(5);
pub const ZONES: [&str; 2] = ["east", "west"];
pub const APPS: [&str; 3] = ["cart", "feed", "mail"];
const PODS: usize = 7;

/// The gauges `level` and `odd`, the counter `events_total` and the classic histogram `wait_bucket`.
pub fn series(rng: &mut Rng) -> Vec<Series> {
    let mut all = Vec::new();
    for pod in 0..PODS {
        // The first pod has no zone.
        let zone = if pod == 0 { String::new() } else { format!(r#"zone="{}","#, ZONES[pod % ZONES.len()]) };
        let labels = format!(r#"{zone}app="{}",pod="p{pod}""#, APPS[pod % APPS.len()]);
        let scrapes = scrapes(rng);
        let mut add = |name: String, value: &mut dyn FnMut() -> f64| {
            let samples =
                scrapes.iter().map(|&(time, up)| (time, if up { Value::Float(value()) } else { Value::Stale }));
            all.push(Series { samples: samples.collect(), ..Series::new(&name) });
        };

        let mut level = 0.0;
        add(format!("level{{{labels}}}"), &mut || {
            if rng.u8(..4) > 0 {
                level = f64::from(rng.i32(-100..400)) / 4.0;
            }
            level
        });
        add(format!("odd{{{labels}}}"), &mut || match rng.u32(..400) {
            0 => f64::NAN,
            1 => f64::INFINITY,
            2 => f64::NEG_INFINITY,
            other => f64::from(other % 5) - 1.0,
        });
        let mut events = f64::from(rng.u32(..1000));
        add(format!("events_total{{{labels}}}"), &mut || {
            events = if rng.u32(..200) == 0 { 0.0 } else { events } + f64::from(rng.u32(..12));
            events
        });
        // Each bucket grows faster than the one below, so counts and their rates stay in order.
        for (position, bound) in (0..).zip(["0.1", "1", "10", "+Inf"]) {
            let mut count = 0.0;
            add(format!(r#"wait_bucket{{{labels},le="{bound}"}}"#), &mut || {
                count += f64::from(position * 4 + rng.u32(1..3));
                count
            });
        }
    }
    all
}

/// The times of one pod's scrapes, and whether each succeeded.
fn scrapes(rng: &mut Rng) -> Vec<(Time, bool)> {
    let interval = secs([10, 15, 15, 30, 60, 400][rng.usize(..6)]);
    let (on_grid, late_start) = (rng.bool(), rng.u8(..4) == 0);
    let mut due = Time::ORIGIN + if late_start { hours(rng.u64(1..3)) } else { Duration::ZERO };
    if !on_grid {
        due = due + millis(rng.u64(..10_000));
    }
    let mut scrapes = Vec::new();
    while due <= Time::ORIGIN + SPAN {
        let jitter = if on_grid || rng.u8(..10) > 0 { 0 } else { rng.u64(..500) };
        let fate = rng.u32(..300);
        scrapes.push((due + millis(jitter), fate > 0));
        // An outage follows a failed scrape, and sometimes comes with no marker at all.
        due = due + interval * if fate < 2 { rng.u32(1..60) } else { 1 };
    }
    scrapes
}
