//! `/-/plans`: the installed plans, each with the panes that are resident in the stretches that it reads.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use crate::model::{FOREVER, Slice};
use crate::panes::SourceId;
use crate::proxy::Shared;
use crate::proxy::journal::Excerpt;
use crate::proxy::reading::{Reading, Stretch};

const MOST_PLANS: usize = 100;
/// Gaps shorter than one part in so many of a window are too small to see.
const RESOLUTION: i64 = 500;

/// Each pane's slice and bytes, in time order.
type Panes = HashMap<SourceId, Vec<(Slice, usize)>>;

#[derive(Serialize)]
pub struct Installed {
    count: usize,
    /// Those that answered last.
    plans: Vec<Plan>,
}

#[derive(Serialize)]
struct Plan {
    #[serde(flatten)]
    text: Excerpt,
    family: String,
    guarantee: String,
    /// Plans that share panes each count them.
    bytes: usize,
    idle_seconds: f64,
    timelines: Vec<Timeline>,
}

/// Its times are seconds since the Unix epoch.
#[derive(Debug, PartialEq, Serialize)]
struct Timeline {
    name: String,
    start: f64,
    end: f64,
    /// The share of the window that some pane covers.
    covered: f64,
    lanes: Vec<Lane>,
}

/// The panes of one width.
#[derive(Debug, PartialEq, Serialize)]
struct Lane {
    /// The newest, open panes have none.
    width_seconds: Option<f64>,
    spans: Vec<[f64; 2]>,
}

/// Blocks, since it looks at every pane.
pub fn installed(shared: &Shared) -> Installed {
    let mut readings = shared.plans.readings();
    let count = readings.len();
    readings.sort_by_key(|reading| std::cmp::Reverse(reading.at));
    readings.truncate(MOST_PLANS);
    let stretches = readings.iter().flat_map(|reading| &reading.stretches);
    let mut panes: Panes = stretches.map(|stretch| (stretch.source, Vec::new())).collect();
    for (key, bytes) in shared.store.inventory() {
        panes.get_mut(&key.source).into_iter().for_each(|panes| panes.push((key.slice, bytes)));
    }
    panes.values_mut().for_each(|panes| panes.sort_by_key(|(slice, _)| slice.start));
    Installed { count, plans: readings.iter().map(|reading| plan(reading, &panes)).collect() }
}

fn plan(Reading { text, at, choice, place, stretches, .. }: &Reading, panes: &Panes) -> Plan {
    let bytes_of = |source: SourceId| {
        let own = || stretches.iter().filter(|stretch| stretch.source == source);
        let read = panes[&source].iter().filter(|(slice, _)| own().any(|stretch| stretch.window.overlaps(*slice)));
        read.map(|(_, bytes)| bytes).sum::<usize>() + own().filter_map(|it| Some(it.head?.1)).max().unwrap_or_default()
    };
    let candidate = &choice.candidates[*place];
    Plan {
        text: text.clone(),
        family: candidate.name.clone(),
        guarantee: candidate.guarantee.as_ref().map_or("exact".into(), ToString::to_string),
        bytes: HashSet::from_iter(stretches.iter().map(|it| it.source)).into_iter().map(bytes_of).sum(),
        idle_seconds: at.elapsed().as_secs_f64(),
        timelines: stretches.iter().map(|stretch| timeline(stretch, &panes[&stretch.source])).collect(),
    }
}

fn timeline(stretch: &Stretch, panes: &[(Slice, usize)]) -> Timeline {
    let (window, seconds) = (stretch.window, |ticks: i64| ticks as f64 / stretch.ticks_per_second as f64);
    let head = stretch.head.map(|(start, _)| Slice::new(start, FOREVER));
    let (mut lanes, mut all) = (BTreeMap::<_, Vec<Slice>>::new(), Vec::new());
    for slice in panes.iter().map(|pane| pane.0).chain(head).filter(|slice| slice.overlaps(window)) {
        let lane = lanes.entry((slice.end != FOREVER).then(|| slice.width())).or_default();
        extend(lane, slice.intersection(window), window.width() / RESOLUTION);
        extend(&mut all, slice.intersection(window), 0);
    }
    let lane = |(width, spans): (Option<i64>, Vec<Slice>)| Lane {
        width_seconds: width.map(seconds),
        spans: spans.into_iter().map(|span| [span.start, span.end].map(seconds)).collect(),
    };
    Timeline {
        name: stretch.name.text.to_string(),
        start: seconds(window.start),
        end: seconds(window.end),
        covered: all.iter().map(|span| span.width()).sum::<i64>() as f64 / window.width().max(1) as f64,
        lanes: lanes.into_iter().rev().map(lane).collect(),
    }
}

/// Adds a slice that starts no earlier than the last.
fn extend(spans: &mut Vec<Slice>, slice: Slice, gap: i64) {
    match spans.last_mut() {
        Some(last) if slice.start - last.end <= gap => *last = last.hull(slice),
        _ => spans.push(slice),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn panes_are_joined_by_width_and_a_gap_stays() {
        let (name, window) = (Excerpt::of("m", 9), Slice::new(5_000, 105_000));
        let stretch =
            Stretch { name, source: SourceId::fresh(), ticks_per_second: 1000, window, head: Some((90_000, 0)) };
        let panes = [(0, 10), (0, 40), (10, 20), (60, 70), (200, 210)];
        let found = timeline(&stretch, &panes.map(|(start, end)| (Slice::new(start * 1000, end * 1000), 1)));
        let lanes = [
            Lane { width_seconds: Some(40.0), spans: vec![[5.0, 40.0]] },
            Lane { width_seconds: Some(10.0), spans: vec![[5.0, 20.0], [60.0, 70.0]] },
            Lane { width_seconds: None, spans: vec![[90.0, 105.0]] },
        ];
        assert_eq!((found.covered, &found.lanes[..]), (0.6, &lanes[..]));
    }
}
