//! Aggregations across series. Each row is added to its group's columns as it streams by, a vector of steps at a time.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use multiversion::multiversion;

use super::numeric::{CANCELLED, Moments, Quantiles, Total, check_ranks};
use super::run::Run;
use super::vector::{ABSENT, Frame, Vector, is_present};
use crate::model::{Grouping, Reason, Result};
use crate::plan::Aggregation;

/// Below this share of its terms' magnitude, even a compensated sum shows their order.
const CANCELLED_DESPITE_COMPENSATION: f64 = 1e-16;

/// How an aggregation folds values into `N` numbers for each step.
trait Fold<const N: usize>: Sync {
    const START: [f64; N];

    /// `value` may be absent.
    fn add(state: [f64; N], value: f64) -> [f64; N];
    fn merge(state: [f64; N], other: [f64; N]) -> [f64; N];
    fn finish(&self, state: [f64; N]) -> Result<f64>;

    /// Whether the store's result may differ from this one in its last digits.
    fn is_rounded(&self, _state: [f64; N]) -> bool {
        false
    }
}

pub fn aggregate(run: &Run, function: Aggregation, by: &Grouping, input: &Vector) -> Result<Vector> {
    let store_compensates = run.semantics.compensated_sums;
    match function {
        Aggregation::Sum => fold(run, by, input, Sum { is_mean: false, store_compensates }),
        Aggregation::Avg => fold(run, by, input, Sum { is_mean: true, store_compensates }),
        Aggregation::Count => fold(run, by, input, Count { at_most: f64::INFINITY }),
        Aggregation::Group => fold(run, by, input, Count { at_most: 1.0 }),
        Aggregation::Min => fold(run, by, input, Extreme::<false>),
        Aggregation::Max => fold(run, by, input, Extreme::<true>),
        Aggregation::Stddev => fold(run, by, input, Spread { is_deviation: true, store_compensates }),
        Aggregation::Stdvar => fold(run, by, input, Spread { is_deviation: false, store_compensates }),
        Aggregation::Quantile => Err(Reason::Internal),
    }
}

fn fold<const N: usize, F: Fold<N>>(run: &Run, by: &Grouping, input: &Vector, fold: F) -> Result<Vector> {
    let (groups, steps) = (run.context.groups(&input.series, by)?, input.steps);
    // Each thread keeps, for each group that it has met, where that group's `N` columns start.
    let start = || Ok((vec![None; groups.count()], Vec::<f64>::new(), run.context.store.reserve(0)?));
    let threads = input.fold(run.context, start, |(places, columns, reservation), row, values| {
        let place = *places[groups.of_row[row] as usize].get_or_insert(columns.len());
        if place == columns.len() {
            reservation.grow_to(2 * (place + N * steps) * size_of::<f64>())?;
            F::START.iter().for_each(|&start| columns.resize(columns.len() + steps, start));
        }
        let columns = &mut columns[place..place + N * steps];
        match (&*values, columns.first_chunk_mut::<N>()) {
            (&[value], Some(state)) => *state = F::add(*state, value),
            _ => add_row::<N, F>(columns, values),
        }
        Ok(())
    })?;
    let (work, is_rounded) = (groups.count() * steps * N, AtomicBool::new(false));
    let frame = Frame::build(run.context, groups.series.clone(), steps, work, |group, out| {
        for (step, out) in out.iter_mut().enumerate() {
            let states = threads.iter().filter_map(|(places, columns, _)| {
                places[group].map(|place| std::array::from_fn(|column| columns[place + column * steps + step]))
            });
            let Some(state) = states.reduce(F::merge) else { continue };
            *out = fold.finish(state)?;
            if !is_rounded.load(Relaxed) && fold.is_rounded(state) {
                is_rounded.store(true, Relaxed);
            }
        }
        Ok(())
    })?;
    run.count_rounding(is_rounded.into_inner());
    Ok(frame.into())
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn add_row<const N: usize, F: Fold<N>>(columns: &mut [f64], values: &[f64]) {
    let mut chunks = columns.chunks_exact_mut(values.len());
    let columns: [&mut [f64]; N] = std::array::from_fn(|_| &mut chunks.next().unwrap_or_default()[..values.len()]);
    for (step, &value) in values.iter().enumerate() {
        let state = F::add(std::array::from_fn(|column| columns[column][step]), value);
        for column in 0..N {
            columns[column][step] = state[column];
        }
    }
}

/// The two halves of the sum, the magnitude of its finite terms, and their count.
struct Sum {
    is_mean: bool,
    store_compensates: bool,
}

impl Fold<4> for Sum {
    const START: [f64; 4] = [0.0; 4];

    #[inline(always)]
    fn add([high, low, magnitude, count]: [f64; 4], value: f64) -> [f64; 4] {
        let (term, one) = if is_present(value) { (value, 1.0) } else { (0.0, 0.0) };
        let mut total = Total { high, low };
        total.add(term);
        [total.high, total.low, magnitude + if term.is_finite() { term.abs() } else { 0.0 }, count + one]
    }

    fn merge([high, low, magnitude, count]: [f64; 4], other: [f64; 4]) -> [f64; 4] {
        let mut total = Total { high, low: low + other[1] };
        total.add(other[0]);
        [total.high, total.low, magnitude + other[2], count + other[3]]
    }

    fn finish(&self, [high, low, magnitude, count]: [f64; 4]) -> Result<f64> {
        let total = Total { high, low };
        // A store that does not compensate averages by a running mean, which rounds even where the sum does not.
        let was_rounded = low != 0.0 || self.is_mean && !self.store_compensates && count > 2.0;
        let least = magnitude * if self.store_compensates { CANCELLED_DESPITE_COMPENSATION } else { CANCELLED };
        if magnitude.is_infinite() || was_rounded && total.value().abs() < least {
            return Err(Reason::Imprecise);
        }
        Ok(match (count, self.is_mean) {
            (0.0, _) => ABSENT,
            (_, true) => total.mean(count),
            (_, false) => total.value(),
        })
    }

    fn is_rounded(&self, [_, low, _, count]: [f64; 4]) -> bool {
        match (self.is_mean, self.store_compensates) {
            (false, true) => false,
            (true, false) => count > 1.0,
            (false, false) => low != 0.0 && count > 2.0,
            (true, true) => low != 0.0,
        }
    }
}

struct Count {
    at_most: f64,
}

impl Fold<1> for Count {
    const START: [f64; 1] = [0.0];

    #[inline(always)]
    fn add([count]: [f64; 1], value: f64) -> [f64; 1] {
        [count + if is_present(value) { 1.0 } else { 0.0 }]
    }

    fn merge([count]: [f64; 1], [other]: [f64; 1]) -> [f64; 1] {
        [count + other]
    }

    fn finish(&self, [count]: [f64; 1]) -> Result<f64> {
        Ok(if count == 0.0 { ABSENT } else { count.min(self.at_most) })
    }
}

/// NaN wins only over nothing.
struct Extreme<const GREATEST: bool>;

impl<const GREATEST: bool> Fold<1> for Extreme<GREATEST> {
    const START: [f64; 1] = [ABSENT];

    #[inline(always)]
    fn add([best]: [f64; 1], value: f64) -> [f64; 1] {
        let beats = if GREATEST { value > best } else { value < best };
        [if beats | (best.is_nan() & is_present(value)) { value } else { best }]
    }

    fn merge(best: [f64; 1], [other]: [f64; 1]) -> [f64; 1] {
        Self::add(best, other)
    }

    fn finish(&self, [best]: [f64; 1]) -> Result<f64> {
        Ok(best)
    }
}

struct Spread {
    is_deviation: bool,
    store_compensates: bool,
}

fn moments([count, mean, squares]: [f64; 3]) -> Moments {
    Moments { count, mean, squares }
}

impl Fold<3> for Spread {
    const START: [f64; 3] = [0.0; 3];

    #[inline(always)]
    fn add(state: [f64; 3], value: f64) -> [f64; 3] {
        let squares = if value.is_finite() { 0.0 } else { f64::NAN };
        if is_present(value) { Self::merge(state, [1.0, value, squares]) } else { state }
    }

    #[inline(always)]
    fn merge(state: [f64; 3], other: [f64; 3]) -> [f64; 3] {
        let Moments { count, mean, squares } = moments(state).merge(moments(other));
        [count, mean, squares]
    }

    fn finish(&self, state: [f64; 3]) -> Result<f64> {
        let moments = moments(state);
        match moments.count {
            0.0 => Ok(ABSENT),
            // Older stores give a lone value no spread, even if it is not finite.
            1.0 if !self.store_compensates => Ok(0.0),
            _ if moments.shows_rounding() => Err(Reason::Imprecise),
            _ if self.is_deviation => Ok(moments.variance().sqrt()),
            _ => Ok(moments.variance()),
        }
    }

    fn is_rounded(&self, [_, _, squares]: [f64; 3]) -> bool {
        squares > 0.0
    }
}

pub fn quantile(run: &Run, by: &Grouping, input: &Vector, ranks: &[f64]) -> Result<Vector> {
    /// As many steps as share a cache line are gathered in one pass over the rows.
    const STEPS_AT_ONCE: usize = 8;
    check_ranks(ranks)?;
    let (groups, frame) = (run.context.groups(&input.series, by)?, input.collect(run.context)?);
    let members = groups.members();
    let quantiles = Frame::build(run.context, groups.series.clone(), frame.steps, 4 * frame.cells(), |group, out| {
        let rows: Vec<_> = members[group].iter().filter_map(|&row| frame.row(row)).collect();
        let (mut selection, mut gathered) = (Quantiles::default(), <[Vec<f64>; STEPS_AT_ONCE]>::default());
        for (first, out) in (0..).step_by(STEPS_AT_ONCE).zip(out.chunks_mut(STEPS_AT_ONCE)) {
            for row in &rows {
                let values = gathered.iter_mut().zip(&row[first..]).filter(|(_, value)| is_present(**value));
                values.for_each(|(gathered, &value)| gathered.push(value));
            }
            for ((values, out), &rank) in gathered.iter_mut().zip(out).zip(&ranks[first..]) {
                if !values.is_empty() {
                    *out = selection.of(rank, values);
                }
                values.clear();
            }
        }
        Ok(())
    })?;
    Ok(quantiles.into())
}
