//! Operators whose result has another shape than their input: scalars, absence, and counts by value.

use std::sync::Arc;

use super::aggregate::aggregate;
use super::run::Run;
use super::sets::presence;
use super::vector::{ABSENT, Cells, Frame, Scalar, Vector, is_present};
use crate::model::{Grouping, Labels, Result, plain_float};
use crate::panes::{Identity, SeriesSet};
use crate::plan::Aggregation;

/// A vector of one row.
pub fn lone_row(run: &Run, labels: &Labels, steps: usize, value: impl Fn(usize) -> f64 + Sync) -> Result<Vector> {
    let series =
        Arc::new(SeriesSet { identity: Some(Identity::of(("lone", labels), ())), labels: vec![labels.clone()] });
    let frame = Frame::build(run.context, series, steps, 0, |_, out| {
        out.iter_mut().enumerate().for_each(|(step, out)| *out = value(step));
        Ok(())
    });
    Ok(frame?.into())
}

/// The value at `step` of a frame of at most one row.
fn lone_value(frame: &Frame, step: usize) -> f64 {
    frame.rows().next().map_or(ABSENT, |(_, values)| values[step])
}

pub fn to_vector(run: &Run, scalar: &Scalar) -> Result<Vector> {
    lone_row(run, &Labels::empty(), scalar.len(), |step| scalar[step])
}

pub fn to_scalar(run: &Run, input: &Vector) -> Result<Scalar> {
    let (input, all) = (Vector::from(input.collect(run.context)?), Grouping::all_in_one());
    let (counts, values) = (presence(run, &input, &all)?, aggregate(run, Aggregation::Max, &all, &input)?);
    let values = values.collect(run.context)?;
    let only = |step| if lone_value(&counts, step) == 1.0 { lone_value(&values, step) } else { f64::NAN };
    Ok((0..input.steps).map(only).collect())
}

pub fn absent(run: &Run, labels: &Labels, input: &Vector) -> Result<Vector> {
    let counts = presence(run, input, &Grouping::all_in_one())?;
    lone_row(run, labels, input.steps, |step| if is_present(lone_value(&counts, step)) { ABSENT } else { 1.0 })
}

/// `by` keeps `label`.
pub fn count_values(run: &Run, label: &str, by: &Grouping, input: &Vector) -> Result<Vector> {
    let others = match by {
        Grouping::By(names) => Grouping::By(names.iter().filter(|name| *name != label).cloned().collect()),
        Grouping::Without(names) => Grouping::Without([names, &[label.into()][..]].concat()),
    };
    let (groups, frame) = (run.context.groups(&input.series, &others)?, input.collect(run.context)?);
    let mut counts = Cells::new(run.context, input.steps)?;
    for (row, values) in frame.rows() {
        run.context.check()?;
        let group = groups.of_row[row] as usize;
        for (step, &value) in values.iter().enumerate().filter(|(_, value)| is_present(**value)) {
            let labels = || groups.series.labels[group].with(label, plain_float(value).as_bytes());
            let count = counts.at((group, if value.is_nan() { f64::NAN } else { value }.to_bits()), labels, step)?;
            *count = if is_present(*count) { *count + 1.0 } else { 1.0 };
        }
    }
    counts.finish(run.context)
}
