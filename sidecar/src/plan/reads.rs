//! Which samples a plan reads for a grid of steps.

use super::{NodeId, Op, Plan, Semantics, Span};
use crate::model::{Grid, Selector, Slice};

/// A selector, and the stretch of time that covers all its windows.
#[derive(Clone, Copy, Debug)]
pub struct Read<'a> {
    pub selector: &'a Selector,
    pub reach: Slice,
    /// How many samples the store visits for each one in `reach`, since it reads every window anew.
    pub visits: f64,
}

impl Op {
    /// The window through which this reads the samples of its first input.
    pub fn span(&self) -> Option<Span> {
        match self {
            Self::Window { span, .. } => Some(*span),
            Self::Summary(_, summarize) => summarize.span(),
            _ => None,
        }
    }
}

impl Plan {
    /// One entry for each selector.
    pub fn reads(&self, grid: Grid, semantics: &Semantics) -> Vec<Read<'_>> {
        let mut reads: Vec<Read> = Vec::new();
        self.walk(grid, semantics, &mut |id, grid| {
            let (Some(span), Some(selector)) = (self[id].op.span(), self.selector_under(id)) else { return };
            let reach = span.reach(grid, semantics);
            let visits = (grid.len as f64 * span.millis(semantics) as f64 / reach.width().max(1) as f64).max(1.0);
            match reads.iter_mut().find(|read| read.selector == selector) {
                Some(read) => (read.reach, read.visits) = (read.reach.hull(reach), read.visits.max(visits)),
                None => reads.push(Read { selector, reach, visits }),
            }
        });
        reads
    }

    /// The selector whose samples a node takes as its first input.
    pub fn selector_under(&self, id: NodeId) -> Option<&Selector> {
        let samples = *self[id].inputs.first()?;
        match &self[samples].op {
            Op::Scan(selector) => Some(selector),
            Op::SemiJoin { .. } => self.selector_under(samples),
            _ => None,
        }
    }

    /// Gives `visit` each node once for every grid on which it is evaluated.
    pub fn walk(&self, grid: Grid, semantics: &Semantics, visit: &mut dyn FnMut(NodeId, Grid)) {
        let (mut pending, mut seen) = (vec![(self.root(), grid)], foldhash::HashSet::default());
        while let Some((id, grid)) = pending.pop() {
            if grid.len == 0 || !seen.insert((id, grid)) {
                continue;
            }
            visit(id, grid);
            for &input in &self[id].inputs {
                match (&self[input].op, self[id].op.span()) {
                    (Op::Subquery { step }, Some(span)) => {
                        let inner = Grid::aligned(span.reach(grid, semantics), step.unwrap_or(semantics.subquery_step));
                        pending.push((self[input].inputs[0], inner));
                    }
                    _ => pending.push((input, grid)),
                }
            }
        }
    }
}
