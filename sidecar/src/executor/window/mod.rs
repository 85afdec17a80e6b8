//! Window functions: each series is laid out once across its panes, and a kernel gives its value at every step.

mod accumulator;
mod counters;
pub(super) mod cover;
mod extension;
mod extremes;
mod interior;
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
use super::notes::Marks;
use super::numeric::check_ranks;
use super::rename::Clash;
use super::run::Run;
use super::vector::{ABSENT, Frame, Rows, Scalar, Sink, Vector};
use crate::model::{Grid, Grouping, METRIC_NAME, Millis, Reason, Result, Slice};
use crate::panes::{Groups, Held, SeriesId, SeriesSet};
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
        Samples::Panes(scan) => lay_out(run, &*scan, (function, span), windows)?,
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
    let gauges = origin.map(|origin| Gauges::find(run, origin, &series, grid.len)).transpose()?.flatten();
    let rows =
        Windows { timelines, function: function.clone(), operator, parameter, gauges, grid, length, store_compensates };
    let vector = Vector { series, steps: grid.len, width, rows: Arc::new(rows) };
    match function {
        _ if function.keeps_name() => Ok(vector),
        WindowFunction::LatestTime => run.drop_name(&vector, Clash::AtOneStep),
        _ => run.drop_name(&vector, Clash::AtAnySteps),
    }
}

fn lay_out(
    run: &Run,
    scan: &dyn Scan,
    (function, span): (&WindowFunction, Span),
    windows: Vec<Slice>,
) -> Result<(Arc<SeriesSet>, Timelines)> {
    let mut using = Accumulator::serving(function).filter(|_| run.context.accumulates);
    if using.is_some()
        && scan.selection()?.ids.len() * WORTH_ACCUMULATING < scan.summarized_series().len()
        && scan.is_resident(windows[0].hull(windows[windows.len() - 1]))
    {
        using = None;
    }
    let kept = using.map(|using| interior::pieces(run.context, scan, (span, &windows), using)).transpose()?.flatten();
    let pieces = kept.map_or_else(|| cover::cover(run.context, scan, &windows, using), Ok)?;
    run.add_load(pieces.iter().map(Piece::longest_run).sum());
    let selection = scan.selection()?;
    let timelines = Timelines::new(pieces, windows, &selection.ids)?;
    let reads_all_times =
        matches!(function, WindowFunction::Deriv | WindowFunction::PredictLinear | WindowFunction::Irate);
    Ok((selection.series.clone(), if reads_all_times { timelines } else { timelines.with_ends_only() }))
}

/// The metrics under a rate that are not named like counters.
struct Gauges {
    names: Arc<Held<Groups>>,
    marks: Vec<Option<Arc<Marks>>>,
    /// How many samples a window needs for the store to remark on it.
    least: f64,
}

impl Gauges {
    fn find(run: &Run, origin: usize, series: &Arc<SeriesSet>, steps: usize) -> Result<Option<Self>> {
        let names = run.context.groups(series, &Grouping::By(vec![METRIC_NAME.into()]))?;
        let is_counter = |name: &[u8]| COUNTER_SUFFIXES.iter().any(|suffix| name.ends_with(suffix.as_bytes()));
        let all = names.series.labels.iter().map(|labels| labels.get(METRIC_NAME));
        let marks =
            all.map(|name| (!name.is_empty() && !is_counter(name)).then(|| run.notes.marks(origin, name, steps)));
        let marks: Vec<_> = marks.collect();
        match (marks.iter().any(Option::is_some), run.semantics.closed_windows) {
            (false, _) => Ok(None),
            (true, false) => Ok(Some(Self { names, marks, least: 2.0 })),
            (true, true) if marks.len() == 1 => Ok(Some(Self { names, marks, least: 1.0 })),
            // Older stores remark on one metric for the samples of another.
            (true, true) => Err(Reason::StoreVerdict),
        }
    }

    fn mark(&self, row: usize, layout: &Layout, steps: usize) {
        if let Some(marks) = &self.marks[self.names.of_row[row] as usize] {
            let counts = (0..steps).zip(layout.counts.iter().cycle());
            counts.filter(|(_, count)| **count >= self.least).for_each(|(step, _)| marks.mark(step));
        }
    }
}

struct Windows {
    timelines: Timelines,
    function: WindowFunction,
    operator: Option<Operator>,
    parameter: Scalar,
    gauges: Option<Gauges>,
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
            self.gauges.iter().for_each(|gauges| gauges.mark(row, &timeline.layout, self.grid.len));
            let (distinct, repeats) = out.split_at_mut(self.timelines.windows.len());
            kernel.evaluate(timeline, distinct)?;
            repeats.fill(distinct[0]);
            sink(row, &mut out)
        })
    }
}
