//! What flows between operators: rows of one value per step, streamed where possible and stored where not.

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Context;
use crate::model::{Labels, Reservation, Result};
use crate::panes::{STALE_MARKER, SeriesSet};

/// Stands where a row has no value. No result can have these bits, since they are a stale marker's.
pub const ABSENT: f64 = f64::from_bits(STALE_MARKER);
/// Roughly how many values are worth handing to another thread.
const WORK_PER_PART: usize = 40_000;
/// What a row costs beside its values.
const ROW_BYTES: usize = 200;

#[inline(always)]
pub fn is_present(value: f64) -> bool {
    value.to_bits() != STALE_MARKER
}

/// One number for each step.
pub type Scalar = Arc<[f64]>;

/// Takes a row's number and its values, which it may overwrite.
pub type Sink<'a> = dyn FnMut(usize, &mut [f64]) -> Result<()> + 'a;

/// Rows in parts that can be computed side by side.
///
/// Over all parts each row comes at most once, in no set order. A row that never comes has no values.
pub trait Rows: Send + Sync {
    fn parts(&self) -> usize;
    fn visit(&self, part: usize, sink: &mut Sink) -> Result<()>;

    /// The rows, if they are held in memory already.
    fn stored(&self) -> Option<&Frame> {
        None
    }
}

#[derive(Clone)]
pub struct Vector {
    /// For an instant query, the order of these is the order of the result.
    pub series: Arc<SeriesSet>,
    pub steps: usize,
    /// No step has more values than this.
    pub width: usize,
    pub rows: Arc<dyn Rows>,
}

impl Vector {
    /// Edits each row as it streams by.
    pub fn map(self, edit: impl Fn(usize, &mut [f64]) -> Result<()> + Send + Sync + 'static) -> Self {
        self.flat_map(move |row, values, sink| {
            edit(row, values)?;
            sink(row, values)
        })
    }

    /// Turns each row into any number of rows as it streams by.
    pub fn flat_map(self, edit: impl Fn(usize, &mut [f64], &mut Sink) -> Result<()> + Send + Sync + 'static) -> Self {
        struct Edited<F>(Arc<dyn Rows>, F);
        impl<F: Fn(usize, &mut [f64], &mut Sink) -> Result<()> + Send + Sync> Rows for Edited<F> {
            fn parts(&self) -> usize {
                self.0.parts()
            }

            fn visit(&self, part: usize, sink: &mut Sink) -> Result<()> {
                self.0.visit(part, &mut |row, values| self.1(row, values, sink))
            }
        }
        Self { rows: Arc::new(Edited(self.rows, edit)), ..self }
    }

    /// Adds every row to one of a few states, each on its own thread.
    pub fn fold<S: Send>(
        &self,
        context: &Context,
        start: impl Fn() -> Result<S> + Sync,
        add: impl Fn(&mut S, usize, &mut [f64]) -> Result<()> + Sync,
    ) -> Result<Vec<S>> {
        in_parallel(context, self.rows.parts(), start, |state, part| {
            self.rows.visit(part, &mut |row, values| add(state, row, values))
        })
    }

    pub fn collect(&self, context: &Context) -> Result<Frame> {
        if let Some(frame) = self.rows.stored() {
            return Ok(Frame { series: self.series.clone(), ..frame.clone() });
        }
        let blocks = self.fold(context, || Block::new(context), |block, row, values| block.push(row, values))?;
        Ok(Frame::new(self.series.clone(), self.steps, blocks))
    }
}

pub fn parts_for(work: usize) -> usize {
    (work / WORK_PER_PART).clamp(1, 8 * rayon::current_num_threads())
}

/// The share of `len` items that belongs to one of `parts`.
pub fn share(len: usize, part: usize, parts: usize) -> Range<usize> {
    len * part / parts..len * (part + 1) / parts
}

/// Does each part once. The calling thread works too, so that a small job never waits for another thread.
pub fn in_parallel<S: Send>(
    context: &Context,
    parts: usize,
    start: impl Fn() -> Result<S> + Sync,
    work: impl Fn(&mut S, usize) -> Result<()> + Sync,
) -> Result<Vec<S>> {
    let (next, states) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let drain = || {
        let mut claimed =
            std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&part| part < parts).peekable();
        if claimed.peek().is_none() {
            return;
        }
        let state = start().and_then(|mut state| {
            claimed.try_for_each(|part| context.check().and_then(|()| work(&mut state, part)))?;
            Ok(state)
        });
        if state.is_err() {
            next.store(parts, Relaxed);
        }
        states.lock().push(state);
    };
    rayon::in_place_scope(|scope| {
        (1..parts.min(rayon::current_num_threads())).for_each(|_| scope.spawn(|_| drain()));
        drain();
    });
    states.into_inner().into_iter().collect()
}

/// Rows that one thread has stored.
pub struct Block {
    rows: Vec<u32>,
    values: Vec<f64>,
    reservation: Reservation,
}

impl Block {
    pub fn new(context: &Context) -> Result<Self> {
        Ok(Self { rows: Vec::new(), values: Vec::new(), reservation: context.store.reserve(0)? })
    }

    /// Keeps the row unless it has no value.
    pub fn push(&mut self, row: usize, values: &[f64]) -> Result<()> {
        if values.iter().any(|&value| is_present(value)) {
            if self.values.len() + values.len() > self.values.capacity() {
                // While it grows, the old and the new allocation both exist.
                let capacity = (self.values.len() + values.len()) * 3 / 2;
                self.reservation.grow_to((capacity + self.values.len()) * size_of::<f64>())?;
                self.values.reserve_exact(capacity - self.values.len());
            }
            self.rows.push(row as u32);
            self.values.extend_from_slice(values);
        }
        Ok(())
    }
}

/// A vector held in memory. Only rows with a value take room.
#[derive(Clone)]
pub struct Frame {
    pub series: Arc<SeriesSet>,
    pub steps: usize,
    stored: Arc<Stored>,
}

struct Stored {
    blocks: Vec<Block>,
    /// For each row, its block and its place there.
    places: Vec<Option<(u16, u32)>>,
    count: usize,
}

impl Frame {
    pub fn new(series: Arc<SeriesSet>, steps: usize, blocks: Vec<Block>) -> Self {
        let mut places = vec![None; series.labels.len()];
        for (number, block) in (0..).zip(&blocks) {
            (0..).zip(&block.rows).for_each(|(place, &row)| places[row as usize] = Some((number, place)));
        }
        let count = blocks.iter().map(|block| block.rows.len()).sum();
        Self { series, steps, stored: Arc::new(Stored { blocks, places, count }) }
    }

    /// Computes rows side by side. `fill` gets a row's number and absent values; `work` counts the values it reads.
    pub fn build(
        context: &Context,
        series: Arc<SeriesSet>,
        steps: usize,
        work: usize,
        fill: impl Fn(usize, &mut [f64]) -> Result<()> + Sync,
    ) -> Result<Self> {
        let parts = parts_for(work).min(series.labels.len());
        let start = || Block::new(context);
        let blocks = in_parallel(context, parts, start, |block, part| {
            let mut values = vec![ABSENT; steps];
            share(series.labels.len(), part, parts).try_for_each(|row| {
                values.fill(ABSENT);
                fill(row, &mut values)?;
                block.push(row, &values)
            })
        })?;
        Ok(Self::new(series, steps, blocks))
    }

    /// A frame of the few rows that a caller has at hand.
    pub fn of_rows(context: &Context, steps: usize, rows: Vec<(Labels, Vec<f64>)>) -> Result<Self> {
        let (labels, values): (_, Vec<_>) = rows.into_iter().unzip();
        Self::build(context, SeriesSet::passing(labels), steps, 0, |row, out| {
            out.copy_from_slice(&values[row]);
            Ok(())
        })
    }

    #[inline]
    pub fn row(&self, row: usize) -> Option<&[f64]> {
        let (block, place) = self.stored.places[row]?;
        Some(&self.stored.blocks[usize::from(block)].values[place as usize * self.steps..][..self.steps])
    }

    /// The rows that have a value, in order.
    pub fn rows(&self) -> impl Iterator<Item = (usize, &[f64])> {
        (0..self.stored.places.len()).filter_map(|row| Some((row, self.row(row)?)))
    }

    pub fn cells(&self) -> usize {
        self.stored.count * self.steps
    }

    /// These rows alone, in this order.
    pub fn reordered(&self, context: &Context, order: &[usize]) -> Result<Self> {
        let series = SeriesSet::passing(order.iter().map(|&row| self.series.labels[row].clone()).collect());
        Self::build(context, series, self.steps, 0, |place, values| {
            self.row(order[place]).inspect(|row| values.copy_from_slice(row));
            Ok(())
        })
    }
}

impl From<Frame> for Vector {
    fn from(frame: Frame) -> Self {
        Self { series: frame.series.clone(), steps: frame.steps, width: frame.stored.count, rows: Arc::new(frame) }
    }
}

impl Rows for Frame {
    fn stored(&self) -> Option<&Frame> {
        Some(self)
    }

    fn parts(&self) -> usize {
        parts_for(self.cells())
    }

    fn visit(&self, part: usize, sink: &mut Sink) -> Result<()> {
        let mut copy = vec![ABSENT; self.steps];
        for row in share(self.stored.places.len(), part, self.parts()) {
            if let Some(values) = self.row(row) {
                copy.copy_from_slice(values);
                sink(row, &mut copy)?;
            }
        }
        Ok(())
    }
}

/// Values set one at a time, for rows that are known by a key and kept in the order of their first value.
pub struct Cells<K> {
    steps: usize,
    places: foldhash::HashMap<K, usize>,
    rows: Vec<(Labels, Vec<f64>)>,
    reservation: Reservation,
}

impl<K: Hash + Eq> Cells<K> {
    pub fn new(context: &Context, steps: usize) -> Result<Self> {
        Ok(Self { steps, places: Default::default(), rows: Vec::new(), reservation: context.store.reserve(0)? })
    }

    pub fn at(&mut self, key: K, labels: impl FnOnce() -> Labels, step: usize) -> Result<&mut f64> {
        let place = *self.places.entry(key).or_insert(self.rows.len());
        if place == self.rows.len() {
            self.reservation.grow_to((place + 1) * (self.steps * size_of::<f64>() + ROW_BYTES))?;
            self.rows.push((labels(), vec![ABSENT; self.steps]));
        }
        Ok(&mut self.rows[place].1[step])
    }

    pub fn finish(self, context: &Context) -> Result<Vector> {
        Ok(Frame::of_rows(context, self.steps, self.rows)?.into())
    }
}
