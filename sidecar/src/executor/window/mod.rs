//! Window functions: each series is laid out once across its panes, and a kernel gives its value at every step.

mod accumulator;
mod counters;
pub(super) mod cover;
mod extension;
mod extremes;
mod newest;
mod quantile;
mod regression;
mod sliding;
mod spread;
mod subquery;
mod sums;
pub(super) mod timeline;

use std::sync::Arc;

use transom_plugin_api::host::Operator;

use self::accumulator::Accumulator;
use self::timeline::{Layout, Piece, Timeline, Timelines};
use super::Scan;
use super::numeric::check_ranks;
use super::rename::Clash;
use super::run::Run;
use super::vector::{ABSENT, Frame, Rows, Scalar, Sink, Vector, is_present};
use crate::model::{Grid, Grouping, METRIC_NAME, Millis, Reason, Result, Slice};
use crate::panes::{SeriesId, SeriesSet};
use crate::plan::{Anchor, Span, WindowFunction};

/// The store remarks on a rate of any metric whose name ends otherwise.
const COUNTER_SUFFIXES: [&str; 4] = ["_total", "_sum", "_count", "_bucket"];
/// Accumulators cover all series of a source, so a selection of less than this share does not build them.
const WORTH_ACCUMULATING: usize = 8;

/// A function's work on one series after another.
trait Kernel {
    /// Called before the first series of each layout.
    fn prepare(&mut self, _layout: &Layout) {}

    /// Sets `out` for every window.
    fn evaluate(&mut self, timeline: &Timeline, out: &mut [f64]) -> Result<()>;
}

pub enum Samples {
    Panes(Arc<dyn Scan>),
    /// A subquery's result, and its steps.
    Computed(Vector, Grid),
    Nothing,
}

impl Samples {
    pub fn panes(self) -> Result<Arc<dyn Scan>> {
        if let Self::Panes(scan) = self { Ok(scan) } else { Err(Reason::Internal) }
    }
}

pub struct Call<'a> {
    pub function: &'a WindowFunction,
    pub span: Span,
    pub origin: Option<usize>,
    /// Empty if the function takes none.
    pub parameter: Scalar,
}

pub fn evaluate(run: &Run, call: Call, samples: Samples, grid: Grid) -> Result<Vector> {
    let Call { function, span, origin, parameter } = call;
    if *function == WindowFunction::QuantileOverTime {
        check_ranks(&parameter)?;
    }
    let is_same_at_every_step = span.anchor != Anchor::Step && !function.takes_parameter();
    let distinct = if is_same_at_every_step { 1 } else { grid.len };
    let windows: Vec<_> = grid.times().take(distinct).map(|time| span.at(time, run.semantics)).collect();
    let (series, timelines) = match samples {
        Samples::Nothing => return Ok(Frame::of_rows(run.context, grid.len, Vec::new())?.into()),
        Samples::Panes(scan) => lay_out(run, &*scan, function, windows)?,
        Samples::Computed(vector, inner) => {
            let ids: Vec<_> = (0..vector.series.labels.len() as SeriesId).collect();
            let timelines = Timelines::new(subquery::as_pieces(run.context, &vector, inner)?, windows, &ids)?;
            (vector.series, timelines)
        }
    };
    let operator = match function {
        WindowFunction::Extension(name) => run.context.plugins.operator(name).cloned(),
        _ => None,
    };
    let (width, length) = (timelines.series_count(), span.millis(run.semantics));
    let store_compensates = run.semantics.compensated_sums;
    let rows = Windows { timelines, function: function.clone(), operator, parameter, grid, length, store_compensates };
    let mut vector = Vector { series, steps: grid.len, width, rows: Arc::new(rows) };
    if let Some(origin) = origin {
        vector = note_gauges(run, origin, vector)?;
    }
    match function {
        _ if function.keeps_name() => Ok(vector),
        WindowFunction::LatestTime => run.drop_name(&vector, Clash::AtOneStep),
        _ => run.drop_name(&vector, Clash::AtAnySteps),
    }
}

fn lay_out(
    run: &Run,
    scan: &dyn Scan,
    function: &WindowFunction,
    windows: Vec<Slice>,
) -> Result<(Arc<SeriesSet>, Timelines)> {
    let mut using = Accumulator::serving(function).filter(|_| run.context.accumulates);
    if using.is_some()
        && scan.selection()?.ids.len() * WORTH_ACCUMULATING < scan.summarized_series().len()
        && scan.is_resident(windows[0].hull(windows[windows.len() - 1]))
    {
        using = None;
    }
    let pieces = cover::cover(run.context, scan, &windows, using)?;
    run.add_load(pieces.iter().map(Piece::longest_run).sum());
    let selection = scan.selection()?;
    Ok((selection.series.clone(), Timelines::new(pieces, windows, &selection.ids)?))
}

/// Marks the steps at which a metric that is not named like a counter has a rate.
fn note_gauges(run: &Run, origin: usize, vector: Vector) -> Result<Vector> {
    let names = run.context.groups(&vector.series, &Grouping::By(vec![METRIC_NAME.into()]))?;
    let is_gauge =
        |name: &&[u8]| !name.is_empty() && !COUNTER_SUFFIXES.iter().any(|end| name.ends_with(end.as_bytes()));
    let gauges = names.series.labels.iter().map(|labels| Some(labels.get(METRIC_NAME)).filter(is_gauge));
    let marks: Vec<_> = gauges.map(|name| name.map(|name| run.notes.marks(origin, name, vector.steps))).collect();
    if marks.iter().all(Option::is_none) {
        return Ok(vector);
    }
    Ok(vector.map(move |row, values| {
        if let Some(marks) = &marks[names.of_row[row] as usize] {
            (0..values.len()).filter(|&step| is_present(values[step])).for_each(|step| marks.mark(step));
        }
        Ok(())
    }))
}

struct Windows {
    timelines: Timelines,
    function: WindowFunction,
    operator: Option<Operator>,
    parameter: Scalar,
    grid: Grid,
    length: Millis,
    store_compensates: bool,
}

impl Windows {
    fn kernel(&self) -> Result<Box<dyn Kernel + '_>> {
        use WindowFunction::*;
        let (function, windows) = (&self.function, &self.timelines.windows[..]);
        Ok(match function {
            Rate | Increase | Delta => {
                Box::new(counters::Extrapolated::new(windows, self.length, *function != Delta, *function == Rate))
            }
            Changes => Box::new(counters::EventCount::new(Accumulator::Changes)),
            Resets => Box::new(counters::EventCount::new(Accumulator::Resets)),
            SumOverTime | AvgOverTime => Box::new(sums::Sums::new(*function == AvgOverTime, self.store_compensates)),
            MinOverTime => Box::new(extremes::Extreme::<false>::default()),
            MaxOverTime => Box::new(extremes::Extreme::<true>::default()),
            StddevOverTime | StdvarOverTime => Box::new(spread::Spread::new(*function == StddevOverTime)),
            QuantileOverTime => Box::new(quantile::Quantile::new(&self.parameter)),
            Deriv => Box::new(regression::Regression::new(None)),
            PredictLinear => Box::new(regression::Regression::new(Some((self.grid, &self.parameter)))),
            Latest | LatestTime | Irate | Idelta | CountOverTime | LastOverTime | PresentOverTime => {
                Box::new(newest::Newest::new(function, windows))
            }
            Extension(_) => Box::new(extension::Extension::new(self.operator.as_ref().ok_or(Reason::Internal)?)),
        })
    }
}

impl Rows for Windows {
    fn parts(&self) -> usize {
        self.timelines.parts()
    }

    fn visit(&self, part: usize, sink: &mut Sink) -> Result<()> {
        let (mut kernel, mut out) = (self.kernel()?, vec![ABSENT; self.grid.len]);
        self.timelines.visit(part, |row, timeline, has_new_layout| {
            if has_new_layout {
                kernel.prepare(&timeline.layout);
            }
            let (distinct, repeats) = out.split_at_mut(self.timelines.windows.len());
            kernel.evaluate(timeline, distinct)?;
            repeats.fill(distinct[0]);
            sink(row, &mut out)
        })
    }
}
