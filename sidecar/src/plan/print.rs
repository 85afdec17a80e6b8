//! Prints a plan as an indented tree, in which a shared node is spelled out once.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use promql_parser::util::display_duration;

use super::{Anchor, Cardinality, Heap, Length, NodeId, Op, Plan, Relabel, Span, Summarize};
use crate::model::Millis;

impl Display for Plan {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let mut printed = vec![false; self.nodes().len()];
        let mut pending: Vec<(NodeId, usize)> = vec![(self.root(), 0)];
        while let Some((id, depth)) = pending.pop() {
            let (node, indent) = (&self[id], "  ".repeat(depth));
            if std::mem::replace(&mut printed[id.index()], true) && !node.inputs.is_empty() {
                writeln!(out, "{indent}#{} (shared)", id.index())?;
            } else {
                writeln!(out, "{indent}#{} {}", id.index(), node.op)?;
                pending.extend(node.inputs.iter().rev().map(|&input| (input, depth + 1)));
            }
        }
        Ok(())
    }
}

impl Display for Op {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let bool_word = |as_bool: &bool| if *as_bool { " bool" } else { "" };
        match self {
            Self::Number(number) => write!(out, "number {}", number.0),
            Self::Time => write!(out, "time"),
            Self::Scan(selector) => write!(out, "read panes {selector}"),
            Self::Subquery { step: Some(step) } => write!(out, "subquery every {}", duration(*step)),
            Self::Subquery { step: None } => write!(out, "subquery"),
            Self::Window { function, span, .. } => write!(out, "window {function} {span}"),
            Self::Math(function) => write!(out, "map {function}"),
            Self::Date(field) => write!(out, "map {field}"),
            Self::Negate => write!(out, "negate"),
            Self::Binary { op, as_bool } => write!(out, "binary {op}{}", bool_word(as_bool)),
            Self::Join { op, as_bool, on, cardinality } => {
                write!(out, "join {op}{} {on}", bool_word(as_bool))?;
                match cardinality {
                    Cardinality::OneToOne => Ok(()),
                    Cardinality::ManyToOne(taken) => write!(out, " group_left ({})", taken.join(", ")),
                    Cardinality::OneToMany(taken) => write!(out, " group_right ({})", taken.join(", ")),
                }
            }
            Self::Set { op, on } => write!(out, "set {op} {on}"),
            Self::Aggregate { function, by } => write!(out, "aggregate {function} {by}"),
            Self::CountValues { label, by } => write!(out, "count values as {label} {by}"),
            Self::Rank { direction, by } => write!(out, "grouped sort {direction} and limit {by}"),
            Self::Sort(direction) => write!(out, "sort {direction}"),
            Self::HistogramQuantile { .. } => write!(out, "histogram quantile"),
            Self::Relabel(Relabel::Replace { target, .. } | Relabel::Join { target, .. }) => {
                write!(out, "relabel {target}")
            }
            Self::Absent(labels) => write!(out, "absent {labels:?}"),
            Self::Remark { .. } => write!(out, "add the store's warning"),
            Self::ToScalar => write!(out, "to scalar"),
            Self::ToVector => write!(out, "to vector"),
            Self::SemiJoin { on } => write!(out, "semi-join {on}"),
            Self::Clear { margin } => write!(out, "check that no value is within {:.3} of the threshold", margin.0),
            Self::Table(relation) => relation.fmt(out),
            Self::Summary(sketch, summarize) => write!(out, "{}: {summarize}", sketch.family),
        }
    }
}

impl Display for Summarize {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::Windows { statistic, span, slide, .. } => {
                write!(out, "estimate {statistic:?} from panes {span}, sliding by {slide}")
            }
            Self::Heaviest(heap) => write!(out, "estimate the heaviest from {heap}"),
            Self::Candidates(heap) => write!(out, "certify candidates from {heap}"),
            Self::Rank { by } => write!(out, "build heaps {by} and estimate the heaviest"),
            Self::Quantile { by, .. } => write!(out, "build {by} and estimate a quantile"),
            Self::JoinSize => write!(out, "build both sides and estimate their join"),
        }
    }
}

impl Display for Heap {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{}-weighted heap panes {} {}, keyed {}", self.weight, self.span, self.by, self.key)
    }
}

impl Display for Span {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self.length {
            Length::Fixed(millis) => write!(out, "[{}]", duration(millis))?,
            Length::Lookback => write!(out, "[lookback]")?,
        }
        if self.offset != 0 {
            write!(out, " offset {}", duration(self.offset))?;
        }
        match self.anchor {
            Anchor::Step => Ok(()),
            Anchor::At(time) => write!(out, " @ {}", time as f64 / 1000.0),
            Anchor::QueryStart => write!(out, " @ start()"),
            Anchor::QueryEnd => write!(out, " @ end()"),
        }
    }
}

fn duration(millis: Millis) -> String {
    let sign = if millis < 0 { "-" } else { "" };
    format!("{sign}{}", display_duration(&Duration::from_millis(millis.unsigned_abs())))
}
