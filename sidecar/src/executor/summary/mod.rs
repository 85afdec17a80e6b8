//! Operators that build, merge and estimate from sketches, through whichever family the plan names.

mod cover;
mod heap;
mod per_step;
mod windows;

use std::sync::Arc;

use transom_plugin_api::host::{self, Batch, Estimates, Family, Parts};
use transom_plugin_api::{Ask, ErrorKind, Estimate, Params};

pub use per_step::{join_size, quantile, rank};

use super::run::Run;
use super::vector::Vector;
use super::{Context, Scan};
use crate::model::{Digest, Grid, Reason, Result};
use crate::plan::{Sketch, Summarize};

pub fn read(
    run: &Run,
    sketch: &Sketch,
    summarize: &Summarize,
    scan: Arc<dyn Scan>,
    parameter: &[f64],
    grid: Grid,
) -> Result<Vector> {
    let sketcher = Sketcher::new(run.context, sketch)?;
    let span = summarize.span().ok_or(Reason::Internal)?;
    let windows: Vec<_> = grid.times().map(|time| span.at(time, run.semantics)).collect();
    match summarize {
        &Summarize::Windows { statistic, slide, non_negative, .. } => {
            let question = windows::Question { statistic, ranks: parameter, slide, non_negative };
            windows::estimate(run, &sketcher, &*scan, &windows, question)
        }
        Summarize::Heaviest(heap) => {
            heap::Heaps::new(&sketcher, heap, &*scan).heaviest(run, &*scan, &windows, parameter)
        }
        Summarize::Candidates(heap) => {
            heap::Heaps::new(&sketcher, heap, &*scan).candidates(run, &*scan, &windows, parameter)
        }
        _ => Err(Reason::Internal),
    }
}

pub fn reason_of(error: host::Error) -> Reason {
    match error {
        host::Error::Refused { .. } => {
            tracing::debug!(%error, "a plugin refused its input");
            Reason::NoGuarantee
        }
        host::Error::Fault { .. } => Reason::PluginFault,
        _ => {
            tracing::error!(%error, "a plan misused a plugin");
            Reason::Internal
        }
    }
}

/// A family at the size that the plan chose.
pub(super) struct Sketcher<'a> {
    pub family: &'a Family,
    pub params: &'a Params,
    epsilon: f64,
}

/// Items for several states, as they are gathered.
pub(super) struct Items {
    offsets: Vec<u32>,
    keys: Vec<u64>,
    pub values: Vec<f64>,
}

impl<'a> Sketcher<'a> {
    pub(super) fn new(context: &'a Context, sketch: &'a Sketch) -> Result<Self> {
        let family = context.plugins.family(&sketch.family).ok_or(Reason::Internal)?;
        Ok(Self { family, params: &sketch.params, epsilon: sketch.epsilon.0 })
    }

    pub(super) fn definition(&self) -> Digest {
        Digest::of((self.family.name(), self.params))
    }

    fn estimate(&self, parts: Parts, edges: &Items, ask: &Ask) -> Result<Estimates> {
        self.family.estimate(self.params, parts, Some(edges.batch()), ask).map_err(reason_of)
    }

    /// A quantile between values of both signs has no relative bound, and sums of estimates need one sign.
    pub(super) fn checked_quantile(&self, estimate: &Estimate, non_negative: bool) -> Result<f64> {
        let &Estimate { value, lower, upper, .. } = estimate;
        let is_off = |end: f64| (value - end).abs() > self.epsilon * end.abs() * (1.0 + 1e-9);
        let is_relative = self.family.declaration().error == ErrorKind::RelativeValue;
        let is_unbounded = is_relative && (is_off(lower) || is_off(upper)) || non_negative && value < 0.0;
        if is_unbounded { Err(Reason::NoGuarantee) } else { Ok(value) }
    }

    /// The key of an estimate, as one of the `count` that were sent.
    pub(super) fn checked_key(&self, estimate: &Estimate, count: usize) -> Result<usize> {
        let key = usize::try_from(estimate.key).ok().filter(|&key| key < count);
        key.ok_or_else(|| reason_of(self.family.set_aside("it listed a key that it was never given")))
    }
}

impl Items {
    pub(super) fn new() -> Self {
        Self { offsets: vec![0], keys: Vec::new(), values: Vec::new() }
    }

    pub(super) fn clear(&mut self) {
        self.offsets.truncate(1);
        self.keys.clear();
        self.values.clear();
    }

    pub(super) fn push(&mut self, key: usize, weight: f64) {
        self.keys.push(key as u64);
        self.values.push(weight);
    }

    /// Ends the items of one state.
    pub(super) fn close(&mut self) {
        self.offsets.push(self.values.len() as u32);
    }

    pub(super) fn batch(&self) -> Batch<'_> {
        Batch { offsets: &self.offsets, keys: &self.keys, values: &self.values }
    }
}

/// For some rows, their states in every column that is long enough to have them.
struct Gathered<'a> {
    columns: Vec<&'a host::Sketches>,
    offsets: Vec<u32>,
    parts: Vec<host::Part>,
}

impl<'a> Gathered<'a> {
    fn new(columns: Vec<&'a host::Sketches>, rows: impl Iterator<Item = usize>) -> Self {
        let (mut offsets, mut parts) = (vec![0], Vec::new());
        for row in rows {
            let holding = (0..).zip(&columns).filter(|(_, column)| row < column.len());
            parts.extend(holding.map(|(column, _)| host::Part { column, row: row as u32 }));
            offsets.push(parts.len() as u32);
        }
        Self { columns, offsets, parts }
    }

    fn parts(&self) -> Parts<'_> {
        Parts { columns: &self.columns, offsets: &self.offsets, parts: &self.parts }
    }

    fn merge(&self, sketcher: &Sketcher) -> Result<host::Sketches> {
        sketcher.family.merge(sketcher.params, self.parts()).map_err(reason_of)
    }
}
