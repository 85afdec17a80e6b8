//! The steps of a range result, already encoded, so that a refresh copies the old ones and writes only the new.

mod parse;

use std::sync::Arc;

use rayon::prelude::*;

use super::encode::{BYTES_PER_POINT, Body, close, point_start, write_labels, write_point};
use crate::executor::{Output, is_present};
use crate::model::{Grid, Labels, Reservation, Result, Slice, Time};
use crate::panes::PaneStore;

/// A row has a list of floats and one of native histograms.
const LISTS: [&[u8]; 2] = [br#","values":["#, br#","histograms":["#];
/// The share by which a store that adds in no fixed order may differ from itself.
const ROUNDING: f64 = 1e-9;
/// How many points are worth handing to another thread.
const POINTS_PER_TASK: usize = 8192;

/// Points as JSON, each followed by a comma.
#[derive(Default)]
struct Points {
    /// The time of each, and where its text ends.
    ends: Vec<(Time, usize)>,
    text: Vec<u8>,
}

impl Points {
    fn push(&mut self, time: Time, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.text);
        self.ends.push((time, self.text.len()));
    }

    /// The points inside `slice`, where their text starts, and that text.
    fn within(&self, slice: Slice) -> (&[(Time, usize)], usize, &[u8]) {
        let [first, end] = [slice.start, slice.end].map(|bound| self.ends.partition_point(|point| point.0 < bound));
        let [from, to] =
            [first, end.max(first)].map(|place| place.checked_sub(1).map_or(0, |before| self.ends[before].1));
        (&self.ends[first..end.max(first)], from, &self.text[from..to])
    }
}

struct Row {
    labels: Labels,
    /// The labels as JSON.
    metric: Arc<[u8]>,
    lists: [Points; 2],
}

pub struct Matrix {
    pub grid: Grid,
    /// In the order of their labels.
    rows: Vec<Row>,
}

/// Some steps of a matrix. Parts are given in time order, and adjoin.
pub type Part<'a> = (&'a Matrix, Grid);

impl Matrix {
    fn new(grid: Grid, mut rows: Vec<Row>) -> Self {
        rows.sort_by(|one, other| one.labels.cmp(&other.labels));
        Self { grid, rows }
    }

    pub fn encode(store: &PaneStore, output: &Output, grid: Grid) -> Result<(Self, Reservation)> {
        let nameless = Labels::empty();
        let rows: Vec<_> = match output {
            Output::Scalar(values) => vec![(&nameless, &values[..])],
            Output::Vector(frame) => frame.rows().map(|(row, values)| (&frame.series.labels[row], values)).collect(),
        };
        let count = |values: &[f64]| values.iter().filter(|&&value| is_present(value)).count();
        let points: usize = rows.iter().map(|(_, values)| count(values)).sum();
        let room = store.reserve(points * (BYTES_PER_POINT + size_of::<(Time, usize)>()))?;
        let starts: Vec<_> = grid.times().map(|time| (time, point_start(time))).collect();
        let row = |&(labels, values): &(&Labels, &[f64])| {
            let (mut metric, count) = (Vec::new(), count(values));
            let mut points =
                Points { ends: Vec::with_capacity(count), text: Vec::with_capacity(count * BYTES_PER_POINT) };
            write_labels(labels, &mut metric);
            for ((time, start), &value) in starts.iter().zip(values).filter(|(_, value)| is_present(**value)) {
                points.push(*time, |text| write_point(start, value, text));
            }
            Row { labels: labels.clone(), metric: metric.into(), lists: [points, Points::default()] }
        };
        let rows =
            if points > POINTS_PER_TASK { rows.par_iter().map(row).collect() } else { rows.iter().map(row).collect() };
        Ok((Self::new(grid, rows), room))
    }

    pub fn bytes(&self) -> usize {
        let list = |points: &Points| points.text.capacity() + size_of_val(&*points.ends);
        self.rows
            .iter()
            .map(|row| size_of::<Row>() + 2 * row.metric.len() + row.lists.iter().map(list).sum::<usize>())
            .sum()
    }

    /// Whether both have the same series and values at `time`, rounding aside.
    pub fn agrees_at(&self, other: &Self, time: Time) -> bool {
        let step = Grid::instant(time);
        let (ours, theirs) = (pieces(&[(self, step)]), pieces(&[(other, step)]));
        let is_alike = |(one, other): (&(&Row, Slice), &(&Row, Slice))| {
            let texts = |list: usize| [one, other].map(|(row, slice)| row.lists[list].within(*slice).2);
            is_same_series(one, other) && [0, 1].map(texts).into_iter().all(is_same_but_for_rounding)
        };
        ours.len() == theirs.len() && ours.iter().zip(&theirs).all(is_alike)
    }

    /// The steps of `parts` that lie on `grid`, as one matrix.
    pub fn join(parts: &[Part], grid: Grid) -> Self {
        let parts: Vec<_> = parts.iter().map(|&(matrix, steps)| (matrix, steps.within(grid.span()))).collect();
        let join = |pieces: &[(&Row, Slice)], list: usize| {
            let found = || pieces.iter().map(|(row, slice)| row.lists[list].within(*slice));
            let mut joined =
                Points { ends: Vec::with_capacity(found().map(|piece| piece.0.len()).sum()), text: Vec::new() };
            joined.text.reserve_exact(found().map(|piece| piece.2.len()).sum());
            for (ends, from, text) in found() {
                joined.ends.extend(ends.iter().map(|&(time, end)| (time, end - from + joined.text.len())));
                joined.text.extend_from_slice(text);
            }
            joined
        };
        let pieces = pieces(&parts);
        let rows = pieces.chunk_by(is_same_series).map(|pieces| {
            let (labels, metric) = (pieces[0].0.labels.clone(), pieces[0].0.metric.clone());
            Row { labels, metric, lists: [0, 1].map(|list| join(pieces, list)) }
        });
        Self { grid, rows: rows.collect() }
    }

    /// Writes the first `limit` series of `parts`, and tells whether there are more.
    pub fn write(store: &PaneStore, parts: &[Part], limit: Option<usize>) -> Result<(Body, bool)> {
        let pieces = pieces(parts);
        let size =
            |(row, slice): &(&Row, Slice)| row.lists.iter().map(|list| list.within(*slice).2.len()).sum::<usize>();
        let mut body =
            Body::start(store, "matrix", pieces.iter().map(|piece| size(piece) + piece.0.metric.len() + 32).sum())?;
        let (mut series, out) = (pieces.chunk_by(is_same_series), &mut body.text);
        for pieces in series.by_ref().take(limit.unwrap_or(usize::MAX)) {
            out.extend_from_slice(br#"{"metric":"#);
            out.extend_from_slice(&pieces[0].0.metric);
            for (list, opening) in LISTS.into_iter().enumerate() {
                let texts = || pieces.iter().map(|(row, slice)| row.lists[list].within(*slice).2);
                if texts().any(|text| !text.is_empty()) {
                    out.extend_from_slice(opening);
                    texts().for_each(|text| out.extend_from_slice(text));
                    close(out, b"]");
                }
            }
            out.extend_from_slice(b"},");
        }
        Ok((body, series.next().is_some()))
    }
}

/// The rows that have points in their part, by labels and then by time.
fn pieces<'a>(parts: &[Part<'a>]) -> Vec<(&'a Row, Slice)> {
    let all = parts.iter().flat_map(|&(matrix, steps)| matrix.rows.iter().map(move |row| (row, steps.span())));
    let mut pieces: Vec<_> =
        all.filter(|(row, slice)| row.lists.iter().any(|list| !list.within(*slice).0.is_empty())).collect();
    pieces.sort_by(|one, other| one.0.labels.cmp(&other.0.labels));
    pieces
}

/// Every number of a point but its time is a string.
fn is_same_but_for_rounding(points: [&[u8]; 2]) -> bool {
    let [one, other] = points.map(|text| Vec::from_iter(text.split(|&byte| byte == b'"')));
    let number = |text: &[u8]| str::from_utf8(text).ok()?.parse::<f64>().ok().filter(|number| number.is_finite());
    let is_close = |(one, other): (f64, f64)| (one - other).abs() <= ROUNDING * one.abs().max(other.abs());
    one.len() == other.len()
        && one
            .iter()
            .zip(&other)
            .all(|(one, other)| one == other || number(one).zip(number(other)).is_some_and(is_close))
}

fn is_same_series(one: &(&Row, Slice), other: &(&Row, Slice)) -> bool {
    one.0.labels == other.0.labels
}
