//! Evaluates each node of a plan once for each grid that it is needed on.

mod inner_steps;

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use foldhash::HashMap;

use super::notes::{Note, Notes};
use super::table::{self, Rows, Tables};
use super::vector::{Frame, Scalar, Vector};
use super::window::Samples;
use super::{
    Context, Scans, aggregate, binary, histogram, join, math, rank, rename, reshape, rounding, sets, summary, window,
};
use crate::model::{Grid, Reason, Result, Slice};
use crate::plan::{NodeId, Op, Plan, Semantics, Summarize};

/// What an operator needs for each step beside its rows: windows, parameters, scratch space.
const BYTES_PER_STEP: usize = 128;

pub enum Output {
    Scalar(Scalar),
    Vector(Frame),
}

pub struct Outcome {
    pub output: Output,
    /// Each note, with a flag for every step.
    pub notes: Vec<(Note, Vec<bool>)>,
    pub load: Load,
    /// Whether the store's answer to a longer range is the answers to its parts, put together.
    pub splits: bool,
}

/// Bounds the samples that the store would hold at once for the same steps.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub per_step: usize,
    pub fixed: usize,
}

#[derive(Clone)]
pub(super) enum Value {
    Scalar(Scalar),
    Vector(Vector),
    Table(Rows),
}

/// A node's value, the peak of its load, and whether the store would have rounded it otherwise.
type Evaluated = (Value, usize, bool);

pub(super) struct Run<'a> {
    pub context: &'a Context,
    pub semantics: &'a Semantics,
    pub notes: Arc<Notes>,
    plan: &'a Plan,
    scans: &'a Scans,
    tables: Option<&'a Tables<'a>>,
    consumers: Vec<usize>,
    shared: RefCell<HashMap<(NodeId, Grid), Evaluated>>,
    splits: Cell<bool>,
    fixed_load: Cell<usize>,
    /// How many aggregations so far the store would have rounded otherwise.
    roundings: Cell<usize>,
}

/// Runs a plan that has been bound.
pub fn run(context: &Context, plan: &Plan, scans: &Scans, grid: Grid, semantics: &Semantics) -> Result<Outcome> {
    let run = Run::new(context, plan, scans, semantics);
    let (value, per_step) = run.evaluate(plan.root(), grid)?;
    let output = match value {
        Value::Scalar(scalar) => Output::Scalar(scalar),
        Value::Vector(vector) => Output::Vector(vector.collect(context)?),
        Value::Table(_) => return Err(Reason::Internal),
    };
    let mut notes = run.notes.finish();
    if !notes.is_empty() && plan.nodes().any(|(_, node)| matches!(node.op, Op::Subquery { .. })) {
        // A note from inside a subquery belongs to no one step.
        run.needs_whole_range();
        notes.iter_mut().for_each(|note| note.1 = vec![true; grid.len]);
    }
    Ok(Outcome { output, notes, load: Load { per_step, fixed: run.fixed_load.get() }, splits: run.splits.get() })
}

/// Runs a plan over tables that has been bound. If it ends in a limit, also says how many rows that was given.
pub fn run_tables(context: &Context, plan: &Plan, tables: &Tables) -> Result<(Rows, Option<usize>)> {
    let (scans, semantics, grid) = (Scans::default(), Semantics::default(), Grid::instant(0));
    let run = Run { tables: Some(tables), ..Run::new(context, plan, &scans, &semantics) };
    let read = table::read_tables(context, plan, tables)?.into_iter();
    run.shared.borrow_mut().extend(read.map(|(id, rows)| ((id, grid), (Value::Table(rows), 0, false))));
    let table = |id| {
        let (Value::Table(rows), _) = run.evaluate(id, grid)? else { return Err(Reason::Internal) };
        run.shared.borrow_mut().insert((id, grid), (Value::Table(rows.clone()), 0, false));
        Ok(rows)
    };
    let before_limit = plan.limited().map(table).transpose()?.map(|rows| rows.rows);
    Ok((table(plan.root())?, before_limit))
}

impl Value {
    fn width(&self) -> usize {
        if let Self::Vector(vector) = self { vector.width } else { 1 }
    }
}

impl<'a> Run<'a> {
    fn new(context: &'a Context, plan: &'a Plan, scans: &'a Scans, semantics: &'a Semantics) -> Self {
        let mut consumers = vec![0; plan.nodes().len()];
        plan.nodes().flat_map(|(_, node)| &node.inputs).for_each(|input| consumers[input.index()] += 1);
        let ((notes, shared, fixed_load, roundings), splits) = (Default::default(), Cell::new(true));
        Self { context, semantics, notes, plan, scans, tables: None, consumers, shared, splits, fixed_load, roundings }
    }

    /// Says that the store's verdict on these steps depends on the other steps of the range.
    pub fn needs_whole_range(&self) {
        self.splits.set(false);
    }

    pub fn count_rounding(&self, is_rounded: bool) {
        self.roundings.set(self.roundings.get() + usize::from(is_rounded));
    }

    /// Counts samples that the store holds however many steps there are.
    pub fn add_load(&self, samples: usize) {
        self.fixed_load.set(self.fixed_load.get().saturating_add(samples));
    }

    /// A node's value, and the most samples per step that the store would hold to compute it.
    fn evaluate(&self, id: NodeId, grid: Grid) -> Result<(Value, usize)> {
        if let Some((value, peak, is_rounded)) = self.shared.borrow().get(&(id, grid)).cloned() {
            self.count_rounding(is_rounded);
            return Ok((value, peak));
        }
        let roundings = self.roundings.get();
        let is_rounded = || self.roundings.get() > roundings;
        self.context.check()?;
        let _steps = self.context.store.reserve(grid.len.saturating_mul(BYTES_PER_STEP))?;
        let node = &self.plan[id];
        let samples = match node.op.span() {
            Some(span) => Some(self.samples(node.inputs[0], grid, span.reach(grid, self.semantics))?),
            None => None,
        };
        let (mut inputs, mut held, mut peak) = (Vec::new(), 0, 0);
        for &input in &node.inputs[usize::from(samples.is_some())..] {
            let (value, input_peak) = self.evaluate(input, grid)?;
            peak = peak.max(held + input_peak);
            held += value.width();
            inputs.push(value);
        }
        if is_rounded() && rounding::compares_digits(&node.op) {
            return Err(Reason::Imprecise);
        }
        let mut value = match samples {
            Some(samples) => Value::Vector(self.read(&node.op, samples, inputs.pop(), grid)?),
            None => self.apply(id, inputs, grid, is_rounded())?,
        };
        peak = peak.max(held + value.width());
        if self.consumers[id.index()] > 1 {
            if let Value::Vector(vector) = &value {
                value = Value::Vector(vector.collect(self.context)?.into());
            }
            self.shared.borrow_mut().insert((id, grid), (value.clone(), peak, is_rounded()));
        }
        Ok((value, peak))
    }

    fn vector(&self, id: NodeId, grid: Grid) -> Result<(Vector, usize)> {
        let (Value::Vector(vector), peak) = self.evaluate(id, grid)? else { return Err(Reason::Internal) };
        Ok((vector, peak))
    }

    fn samples(&self, id: NodeId, grid: Grid, reach: Slice) -> Result<Samples> {
        let node = &self.plan[id];
        match &node.op {
            Op::Scan(selector) => Ok(Samples::Panes(self.scans.get(selector).ok_or(Reason::Internal)?.clone())),
            Op::Subquery { step } => {
                let inner = Grid::aligned(reach, step.unwrap_or(self.semantics.subquery_step));
                if inner.len == 0 {
                    return Ok(Samples::Nothing);
                }
                let (vector, peak) = self.inner_steps(node.inputs[0], inner)?;
                self.add_load(peak.saturating_mul(inner.len));
                Ok(Samples::Computed(vector, inner))
            }
            Op::SemiJoin { on } => {
                let scan = self.samples(node.inputs[0], grid, reach)?.panes()?;
                Ok(Samples::Panes(sets::semi_join(self, scan, &self.vector(node.inputs[1], grid)?.0, on)?))
            }
            _ => Err(Reason::Internal),
        }
    }

    fn read(&self, op: &Op, samples: Samples, parameter: Option<Value>, grid: Grid) -> Result<Vector> {
        let parameter = if let Some(Value::Scalar(scalar)) = parameter { scalar } else { Scalar::default() };
        match op {
            Op::Window { function, span, origin } => window::evaluate(
                self,
                window::Call { function, span: *span, origin: *origin, parameter },
                samples,
                grid,
            ),
            Op::Summary(sketch, summarize) => {
                summary::read(self, sketch, summarize, samples.panes()?, &parameter, grid)
            }
            _ => Err(Reason::Internal),
        }
    }

    fn apply(&self, id: NodeId, inputs: Vec<Value>, grid: Grid, is_rounded: bool) -> Result<Value> {
        let (mut vectors, mut scalars, mut rows) = (Vec::new(), Vec::new(), Vec::new());
        let scalar_comes_first = matches!(inputs.first(), Some(Value::Scalar(_)));
        for input in inputs {
            match input {
                Value::Vector(vector) => vectors.push(vector),
                Value::Scalar(scalar) => scalars.push(scalar),
                Value::Table(table) => rows.push(table),
            }
        }
        let op = &self.plan[id].op;
        if let (Op::Table(relation), Some(tables)) = (op, self.tables) {
            return table::apply(self.context, tables, relation, &rows).map(Value::Table);
        }
        if matches!(op, Op::Aggregate { .. } | Op::Rank { .. } | Op::Summary(..)) && !scalars.is_empty() {
            scalars[0] = self.as_parameter(id, &scalars[0]);
        }
        if let ([input], true) = (&mut vectors[..], is_rounded) {
            *input = rounding::away_from_jumps(op, input, scalars.first());
        }
        let scalar = |values: &mut dyn Iterator<Item = f64>| Ok(Value::Scalar(values.collect()));
        let vector = match (op, &vectors[..], &scalars[..]) {
            (Op::Number(number), [], []) => return scalar(&mut grid.times().map(|_| number.0)),
            (Op::Time, [], []) => return scalar(&mut grid.times().map(|time| time as f64 / 1000.0)),
            (Op::Negate, [], [input]) => return scalar(&mut input.iter().map(|value| -value)),
            (Op::Binary { op, .. }, [], [left, right]) => return Ok(Value::Scalar(binary::scalars(*op, left, right))),
            (Op::ToScalar, [input], []) => return reshape::to_scalar(self, input).map(Value::Scalar),
            (Op::ToVector, [], [input]) => reshape::to_vector(self, input),
            (Op::Negate, [input], []) => math::negate(self, input),
            (Op::Math(function), [input], parameters) => math::apply(self, *function, input, parameters, grid),
            (Op::Date(field), [input], []) => math::date(self, *field, input),
            (Op::Binary { op, as_bool }, [vector], [scalar]) => {
                binary::with_scalar(self, binary::Operation::new(*op, *as_bool, scalar_comes_first), vector, scalar)
            }
            (Op::Join { op, as_bool, on, cardinality }, [left, right], []) => {
                join::join(self, (*op, *as_bool), on, cardinality, left, right)
            }
            (Op::Set { op, on }, [left, right], []) => sets::combine(self, *op, on, left, right),
            (Op::Aggregate { by, .. }, [input], [ranks]) => aggregate::quantile(self, by, input, ranks),
            (Op::Aggregate { function, by }, [input], []) => aggregate::aggregate(self, *function, by, input),
            (Op::CountValues { label, by }, [input], []) => reshape::count_values(self, label, by, input),
            (Op::Rank { direction, by }, [input], [k]) => rank::rank(self, *direction, by, input, k),
            (Op::Sort(direction), [input], []) => rank::sort(self, *direction, input),
            (Op::HistogramQuantile { origin }, [input], [ranks]) => histogram::quantile(self, *origin, input, ranks),
            (Op::Relabel(relabel), [input], []) => rename::relabel(self, relabel, input),
            (&Op::Remark { origin, always }, [input], []) => Ok(self.notes.on_steps(origin, always, input)),
            (Op::Absent(labels), [input], []) => reshape::absent(self, labels, input),
            (Op::Clear { margin }, [input], [threshold]) => Ok(binary::clear_of(input, threshold, margin.0)),
            (Op::Summary(sketch, Summarize::Rank { by }), [input], [k]) => summary::rank(self, sketch, by, input, k),
            (Op::Summary(sketch, Summarize::Quantile { by, non_negative }), [input], [ranks]) => {
                summary::quantile(self, sketch, (by, *non_negative), input, ranks)
            }
            (Op::Summary(sketch, Summarize::JoinSize), [left, right], []) => {
                summary::join_size(self, sketch, left, right)
            }
            _ => Err(Reason::Internal),
        };
        vector.map(Value::Vector)
    }

    /// Older stores read an aggregation's parameter at the first step only.
    fn as_parameter(&self, id: NodeId, scalar: &Scalar) -> Scalar {
        if self.semantics.stepwise_parameters || self.plan.number(self.plan[id].inputs[1]).is_some() {
            return scalar.clone();
        }
        self.needs_whole_range();
        vec![scalar[0]; scalar.len()].into()
    }
}
