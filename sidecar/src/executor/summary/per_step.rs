//! Sketches that are built at query time, from the rows of a vector at each step.

use transom_plugin_api::host::Parts;
use transom_plugin_api::{Ask, Quantiles, RankMethod};

use super::{Items, Sketcher, reason_of};
use crate::executor::numeric::check_ranks;
use crate::executor::rank::limits;
use crate::executor::reshape::lone_row;
use crate::executor::run::Run;
use crate::executor::sets::combine;
use crate::executor::vector::{ABSENT, Cells, Frame, Vector, is_present};
use crate::model::{Grouping, Labels, Reason, Result};
use crate::plan::{SetOp, Sketch};

/// The rows that have a value at `step`, with that value.
fn column<'a>(frame: &'a Frame, rows: &'a [usize], step: usize) -> impl Iterator<Item = (usize, f64)> {
    rows.iter().filter_map(move |&row| Some((row, frame.row(row)?[step]))).filter(|(_, value)| is_present(*value))
}

pub fn rank(run: &Run, sketch: &Sketch, by: &Grouping, input: &Vector, k: &[f64]) -> Result<Vector> {
    let (sketcher, frame) = (Sketcher::new(run.context, sketch)?, input.collect(run.context)?);
    let (members, labels) = (run.context.groups(&frame.series, by)?.members(), &frame.series.labels);
    let (mut winners, mut items) = (Cells::new(run.context, frame.steps)?, Items::new());
    for (step, limit) in limits(k)?.into_iter().enumerate() {
        run.context.check()?;
        items.clear();
        for rows in &members {
            column(&frame, rows, step).for_each(|(row, value)| items.push(row, value));
            items.close();
        }
        let ask = Ask::HeavyItems(limit.try_into().unwrap_or(u32::MAX));
        for estimate in sketcher.estimate(Parts::default(), &items, &ask)?.rows().flatten() {
            let row = sketcher.checked_key(estimate, labels.len())?;
            *winners.at(row, || labels[row].clone(), step)? = estimate.value;
        }
    }
    winners.finish(run.context)
}

pub fn quantile(
    run: &Run,
    sketch: &Sketch,
    (by, non_negative): (&Grouping, bool),
    input: &Vector,
    ranks: &[f64],
) -> Result<Vector> {
    check_ranks(ranks)?;
    let (sketcher, frame) = (Sketcher::new(run.context, sketch)?, input.collect(run.context)?);
    let groups = run.context.groups(&frame.series, by)?;
    let members = groups.members();
    let quantiles = Frame::build(run.context, groups.series.clone(), frame.steps, 8 * frame.cells(), |group, out| {
        let mut items = Items::new();
        for (step, out) in out.iter_mut().enumerate() {
            items.clear();
            items.values.extend(column(&frame, &members[group], step).map(|(_, value)| value));
            items.close();
            let ask = Ask::Quantiles(Quantiles { ranks: &ranks[step..=step], method: RankMethod::Interpolated });
            if let Some(estimate) = sketcher.estimate(Parts::default(), &items, &ask)?.row(0).first() {
                *out = sketcher.checked_quantile(estimate, non_negative)?;
            }
        }
        Ok(())
    })?;
    Ok(quantiles.into())
}

/// Both sides come from aggregations, so a row's labels are its key.
pub fn join_size(run: &Run, sketch: &Sketch, left: &Vector, right: &Vector) -> Result<Vector> {
    let sketcher = Sketcher::new(run.context, sketch)?;
    let sides = [left.collect(run.context)?, right.collect(run.context)?];
    let [left, right] = sides.each_ref().map(|frame| {
        let (rows, mut items) = (Vec::from_iter(0..frame.series.labels.len()), Items::new());
        for step in 0..frame.steps {
            for (row, weight) in column(frame, &rows, step) {
                items.keys.push(frame.series.labels[row].fingerprint());
                items.values.push(weight);
            }
            items.close();
        }
        sketcher.family.build(sketcher.params, items.batch()).map_err(reason_of)
    });
    let sizes = sketcher.family.join_size(&left?, &right?).map_err(reason_of)?;
    if sizes.iter().any(|size| !size.value.is_finite()) {
        return Err(Reason::NoGuarantee);
    }
    // A join without a pair has no row, which a sketch cannot tell from a small size.
    let [left, right] = sides.map(Vector::from);
    let paired = combine(run, SetOp::And, &Grouping::without_name(), &left, &right)?.collect(run.context)?;
    let has_pair = |step: usize| paired.rows().any(|(_, values)| is_present(values[step]));
    lone_row(run, &Labels::empty(), left.steps, |step| if has_pair(step) { sizes[step].value } else { ABSENT })
}
