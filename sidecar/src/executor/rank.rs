//! Grouped sort and limit. NaN comes last in both directions, and ties go to the earlier row.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::numeric::{from_order_key, order_key};
use super::run::Run;
use super::vector::{Cells, Vector, is_present};
use crate::model::{Grouping, Reason, Result};
use crate::plan::Direction;

/// A key by which less is better, and a row. The worst entry is at the top of a heap.
type Entry = (Reverse<i64>, u32);

fn sign(direction: Direction) -> f64 {
    if direction == Direction::Descending { 1.0 } else { -1.0 }
}

/// The limit at each step. The store refuses a k that is no 64-bit integer.
pub fn limits(k: &[f64]) -> Result<Vec<usize>> {
    k.iter().map(|&k| if k.abs() < 9e18 { Ok(k as usize) } else { Err(Reason::StoreVerdict) }).collect()
}

/// The best rows of one group so far, at each step.
struct Leaders {
    /// A key below this cannot enter.
    floors: Vec<i64>,
    heaps: Vec<BinaryHeap<Entry>>,
}

pub fn rank(run: &Run, direction: Direction, by: &Grouping, input: &Vector, k: &[f64]) -> Result<Vector> {
    let (groups, limits, sign, steps) =
        (run.context.groups(&input.series, by)?, limits(k)?, sign(direction), input.steps);
    let start = || Ok((Vec::from_iter((0..groups.count()).map(|_| None)), 0, run.context.store.reserve(0)?));
    let threads = input.fold(run.context, start, |(leaders, bytes, reservation), row, values| {
        let before = *bytes;
        let Leaders { floors, heaps } = leaders[groups.of_row[row] as usize].get_or_insert_with(|| {
            *bytes += steps * 5 * size_of::<Entry>();
            Leaders { floors: vec![i64::MIN; steps], heaps: vec![BinaryHeap::new(); steps] }
        });
        for (step, (&value, floor)) in values.iter().zip(floors).enumerate() {
            let key = order_key(value * sign);
            if key < *floor || !is_present(value) {
                continue;
            }
            let heap = &mut heaps[step];
            heap.push((Reverse(key), row as u32));
            if heap.len() > limits[step] {
                heap.pop();
                *floor = heap.peek().map_or(i64::MAX, |worst| worst.0.0);
            } else {
                *bytes += 2 * size_of::<Entry>();
            }
        }
        if *bytes > before { reservation.grow_to(*bytes) } else { Ok(()) }
    })?;
    let (mut winners, mut entries) = (Cells::new(run.context, steps)?, Vec::<Entry>::new());
    for group in 0..groups.count() {
        for (step, &limit) in limits.iter().enumerate() {
            entries.clear();
            entries.extend(threads.iter().flat_map(|thread| &thread.0[group]).flat_map(|found| &found.heaps[step]));
            entries.sort_unstable();
            for &(Reverse(key), row) in entries.iter().take(limit) {
                *winners.at(row, || input.series.labels[row as usize].clone(), step)? = from_order_key(key) * sign;
            }
        }
    }
    winners.finish(run.context)
}

/// Only the result of an instant query has an order.
pub fn sort(run: &Run, direction: Direction, input: &Vector) -> Result<Vector> {
    if input.steps > 1 {
        return Ok(input.clone());
    }
    let frame = input.collect(run.context)?;
    let key = |value: f64| Reverse(order_key(value * sign(direction)));
    let mut entries: Vec<_> = frame.rows().map(|(row, values)| (key(values[0]), row)).collect();
    entries.sort_unstable();
    Ok(frame.reordered(run.context, &entries.iter().map(|entry| entry.1).collect::<Vec<_>>())?.into())
}
