//! Which samples a plan reads for a grid of steps.

use super::{Anchor, NodeId, Op, Plan, Semantics, Span};
use crate::model::{Digest, Grid, Millis, Selector, Slice, Time};

/// A selector, and the windows through which a plan reads it.
#[derive(Clone, Debug)]
pub struct Read<'a> {
    pub selector: &'a Selector,
    /// Covers all the windows.
    pub reach: Slice,
    /// For each node that reads it, the first window, and the starts of all its windows.
    pub windows: Vec<(Slice, Grid)>,
}

impl Read<'_> {
    /// The stretches of time that windows touch, in order. Those no more than `gap` apart count as one.
    pub fn stretches(&self, gap: Millis) -> Vec<Slice> {
        let mut all = Vec::new();
        for &(first, starts) in &self.windows {
            if starts.step <= first.width() + gap {
                all.push(Slice::new(first.start, starts.last() + first.width()));
            } else {
                all.extend(starts.times().map(|start| Slice::new(start, start + first.width())));
            }
        }
        all.sort_by_key(|slice| slice.start);
        all.dedup_by(|next, kept| {
            let joins = next.start <= kept.end + gap;
            *kept = if joins { kept.hull(*next) } else { *kept };
            joins
        });
        all
    }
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
        self.reads_under(self.root(), grid, semantics)
    }

    /// The same for the part of the plan that computes `top`.
    pub fn reads_under(&self, top: NodeId, grid: Grid, semantics: &Semantics) -> Vec<Read<'_>> {
        let mut reads: Vec<Read> = Vec::new();
        self.walk_under(top, grid, semantics, &mut |id, grid| {
            let (Some(span), Some(selector)) = (self[id].op.span(), self.selector_under(id)) else { return };
            let reach = span.reach(grid, semantics);
            let first = span.at(grid.start, semantics);
            let starts =
                Grid { start: first.start, len: if span.anchor == Anchor::Step { grid.len } else { 1 }, ..grid };
            match reads.iter_mut().find(|read| read.selector == selector) {
                Some(read) => {
                    read.reach = read.reach.hull(reach);
                    read.windows.push((first, starts));
                }
                None => reads.push(Read { selector, reach, windows: vec![(first, starts)] }),
            }
        });
        reads
    }

    /// The first steps of `grid`, at which `top` reads nothing from each selector's `end` on.
    pub fn ending_by(&self, top: NodeId, grid: Grid, semantics: &Semantics, end: impl Fn(&Selector) -> Time) -> Grid {
        let holds = |last| {
            let reads = self.reads_under(top, Grid::through(grid.start, last, grid.step), semantics);
            reads.iter().all(|read| read.reach.end <= end(read.selector))
        };
        if grid.len == 0 || holds(grid.last()) { grid } else { grid.take_while(holds) }
    }

    /// Names the result at each step, unless that depends on the bounds of the request.
    pub fn stepwise_digest(&self, semantics: &Semantics) -> Option<Digest> {
        let mut anchors = self.nodes().filter_map(|(_, node)| node.op.span()).map(|span| span.anchor);
        let is_free = !anchors.any(|anchor| matches!(anchor, Anchor::QueryStart | Anchor::QueryEnd));
        is_free.then(|| Digest::of((self, Semantics { query: (0, 0), ..*semantics })))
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
        self.walk_under(self.root(), grid, semantics, visit);
    }

    fn walk_under(&self, top: NodeId, grid: Grid, semantics: &Semantics, visit: &mut dyn FnMut(NodeId, Grid)) {
        let (mut pending, mut seen) = (vec![(top, grid)], foldhash::HashSet::default());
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
