//! `histogram_quantile` on classic buckets.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::numeric::check_ranks;
use super::rename::Clash;
use super::run::Run;
use super::vector::{Frame, Vector, is_present};
use crate::model::{Grouping, Labels, METRIC_NAME, Reason, Result};

const BOUND_LABEL: &str = "le";
/// Counts that differ by less than this share are taken to be equal.
const TOLERANCE: f64 = 1e-12;

#[derive(Clone, Copy)]
struct Bucket {
    bound: f64,
    count: f64,
}

/// With no `origin`, the plan already warns that the rank is not from 0 to 1.
pub fn quantile(run: &Run, origin: Option<usize>, input: &Vector, ranks: &[f64]) -> Result<Vector> {
    if origin.is_some() {
        check_ranks(ranks)?;
    }
    let histograms = run.context.groups(&input.series, &Grouping::Without(vec![BOUND_LABEL.into()]))?;
    let (frame, members, notes) = (input.collect(run.context)?, histograms.members(), &run.notes);
    // Older stores drop the name before they remark on it. Newer ones drop it after a histogram's first step.
    let has_name = |labels: &Labels| !labels.get(METRIC_NAME).is_empty();
    let (remarks_with_name, was_named) = (!run.semantics.closed_windows, AtomicBool::new(false));
    let series = histograms.series.clone();
    let quantiles = Frame::build(run.context, series, frame.steps, 4 * frame.cells(), |histogram, out| {
        let rows = members[histogram].iter().filter_map(|&row| Some((&frame.series.labels[row], frame.row(row)?)));
        let rows = rows.map(|(labels, counts)| Ok((parse_bound(labels.get(BOUND_LABEL))?, counts)));
        let mut rows = rows.collect::<Result<Vec<_>>>()?;
        rows.sort_by(|one, other| one.0.total_cmp(&other.0));
        let (mut buckets, mut marks) = (Vec::<Bucket>::new(), None);
        for (step, (out, &rank)) in out.iter_mut().zip(ranks).enumerate() {
            buckets.clear();
            for &(bound, counts) in rows.iter().filter(|row| is_present(row.1[step])) {
                match buckets.last_mut() {
                    Some(last) if last.bound == bound => last.count += counts[step],
                    _ => buckets.push(Bucket { bound, count: counts[step] }),
                }
            }
            let Some(top) = buckets.last() else { continue };
            let Some(origin) = origin else {
                *out = rank * f64::INFINITY;
                continue;
            };
            let has_top = top.bound == f64::INFINITY;
            let was_forced = make_monotonic(&mut buckets);
            if !has_top || buckets.len() < 2 || buckets[buckets.len() - 1].count == 0.0 {
                *out = f64::NAN;
                continue;
            }
            *out = interpolate(rank, &buckets);
            if was_forced {
                let labels =
                    Some(&histograms.series.labels[histogram]).filter(|labels| remarks_with_name && has_name(labels));
                let name = labels.map_or(&[][..], |labels| labels.get(METRIC_NAME));
                was_named.fetch_or(labels.is_some(), Relaxed);
                marks.get_or_insert_with(|| notes.marks(origin, name, frame.steps)).mark(step);
            }
        }
        Ok(())
    })?;
    if was_named.into_inner() {
        run.needs_whole_range();
        if frame.steps > 1 {
            return Err(Reason::StoreVerdict);
        }
    }
    run.drop_name(&quantiles.into(), Clash::AtOneStep)
}

/// The store warns of a bound that is no number, or too large a one.
fn parse_bound(text: &[u8]) -> Result<f64> {
    let bound = str::from_utf8(text).ok().and_then(|text| text.parse::<f64>().ok());
    let is_spelled_out = || !text.iter().any(u8::is_ascii_digit);
    bound.filter(|bound| bound.is_finite() || bound.is_infinite() && is_spelled_out()).ok_or(Reason::StoreVerdict)
}

/// Tells whether a count fell by more than rounding explains.
fn make_monotonic(buckets: &mut [Bucket]) -> bool {
    let (mut highest, mut was_forced) = (buckets[0].count, false);
    for Bucket { count, .. } in buckets {
        let is_rounding = (*count - highest).abs() / (count.abs() + highest.abs()).min(f64::MAX) < TOLERANCE;
        if is_rounding || *count < highest {
            was_forced |= !is_rounding;
            *count = highest;
        }
        highest = *count;
    }
    was_forced
}

fn interpolate(rank: f64, buckets: &[Bucket]) -> f64 {
    let top = buckets.len() - 1;
    let wanted = rank * buckets[top].count;
    // Counts may be NaN, so which buckets the search looks at shows in its result.
    let (mut low, mut high) = (0, top);
    while low < high {
        let middle = (low + high) / 2;
        if buckets[middle].count >= wanted { high = middle } else { low = middle + 1 }
    }
    let below = match low {
        _ if low == top => return buckets[top - 1].bound,
        0 if buckets[0].bound <= 0.0 => return buckets[0].bound,
        0 => Bucket { bound: 0.0, count: 0.0 },
        _ => buckets[low - 1],
    };
    below.bound + (buckets[low].bound - below.bound) * ((wanted - below.count) / (buckets[low].count - below.count))
}
