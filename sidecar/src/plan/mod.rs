//! The typed DAG that front ends produce, the planner rewrites and the executor runs.

mod formula;
mod functions;
mod op;
mod print;
mod reads;
mod relational;
mod summary;

use foldhash::HashMap;

pub use functions::{Aggregation, BinaryOp, DateField, MathFunction, SetOp, WindowFunction};
pub use op::{Anchor, Cardinality, Direction, Length, Number, Op, Relabel, Semantics, Span, Type};

pub use formula::{Formula, Function, Rules};
pub use reads::Read;
pub use relational::{
    Fold, Folding, JoinKind, Leeway, Measure, Merge, Method, Ranking, Relation, Rollup, SortKey, TableRef,
};
pub use summary::{Heap, Sketch, Slide, Summarize, Weight};

use crate::model::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(usize);

impl NodeId {
    pub fn index(self) -> usize {
        self.0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<NodeId>,
}

/// Nodes come after their inputs, and no two are alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Plan {
    nodes: Vec<Node>,
    root: NodeId,
}

#[derive(Default)]
pub struct PlanBuilder {
    nodes: Vec<Node>,
    ids: HashMap<Node, NodeId>,
}

impl PlanBuilder {
    /// Gives the existing node if there is one alike, so that a sub-expression used twice runs once.
    pub fn add(&mut self, op: Op, inputs: impl Into<Vec<NodeId>>) -> NodeId {
        *self.ids.entry(Node { op, inputs: inputs.into() }).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            NodeId(self.nodes.len() - 1)
        })
    }

    pub fn finish(self, root: NodeId) -> Plan {
        Plan { nodes: self.nodes, root }
    }
}

impl std::ops::Index<NodeId> for Plan {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }
}

impl Plan {
    pub fn root(&self) -> NodeId {
        self.root
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = (NodeId, &Node)> {
        self.nodes.iter().enumerate().map(|(index, node)| (NodeId(index), node))
    }

    /// The value of a node that is a plain number.
    pub fn number(&self, id: NodeId) -> Option<f64> {
        if let Op::Number(Number(value)) = self[id].op { Some(value) } else { None }
    }

    /// Names the plan with its times, k and quantile ranks left out as parameters.
    pub fn shape(&self) -> Digest {
        let mut shapes: Vec<Digest> = Vec::with_capacity(self.nodes.len());
        for Node { op, inputs } in &self.nodes {
            let own = match op {
                Op::Scan(selector) => Digest::of(selector.to_string()),
                Op::Window { function, span, .. } => Digest::of((function, span.length, span.offset)),
                _ => Digest::of(op),
            };
            let takes_parameter = matches!(op, Op::Window { .. } | Op::Aggregate { .. } | Op::Rank { .. })
                || matches!(op, Op::HistogramQuantile { .. });
            let is_parameter = |input: &&NodeId| takes_parameter && self.number(**input).is_some();
            let inputs: Vec<_> = inputs.iter().filter(|input| !is_parameter(input)).map(|id| shapes[id.0]).collect();
            shapes.push(Digest::of((own, inputs)));
        }
        shapes[self.root.0]
    }

    /// A copy in which `replace` may build something else for any node. It gets the node's id in this plan, and a
    /// function that copies other nodes.
    pub fn rewritten(&self, replace: &Replace) -> Self {
        let mut rewrite = Rewrite { from: self, builder: PlanBuilder::default(), replace };
        let root = rewrite.copy(self.root);
        rewrite.builder.finish(root)
    }
}

pub type Replace<'a> = dyn Fn(NodeId, &mut Rewrite) -> Option<NodeId> + 'a;

pub struct Rewrite<'a> {
    from: &'a Plan,
    pub builder: PlanBuilder,
    replace: &'a Replace<'a>,
}

impl Rewrite<'_> {
    pub fn copy(&mut self, id: NodeId) -> NodeId {
        (self.replace)(id, self).unwrap_or_else(|| {
            let Node { op, inputs } = &self.from[id];
            let inputs: Vec<_> = inputs.iter().map(|&input| self.copy(input)).collect();
            self.builder.add(op.clone(), inputs)
        })
    }
}
