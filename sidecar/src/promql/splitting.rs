//! Whether a store's answer to a range is its answers to the parts of that range, put together.

use promql_parser::label::{MatchOp, Matcher};
use promql_parser::parser::token::{T_BOTTOMK, T_LIMIT_RATIO, T_LIMITK, T_TOPK};
use promql_parser::parser::{Expr, Offset, VectorSelector};

use super::lower::{children, is_constant};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Splitting {
    Unsafe,
    /// Safe where PromQL has Prometheus's meaning. Other engines look at the whole range for some functions.
    OnPrometheus,
    Safe,
}

impl Splitting {
    pub fn of(expression: &Expr) -> Self {
        let own = match expression {
            Expr::VectorSelector(selector) => Self::of_selector(selector),
            Expr::MatrixSelector(matrix) => Self::of_selector(&matrix.vs),
            Expr::Subquery(inner) if inner.at.is_some() || matches!(inner.offset, Some(Offset::Neg(_))) => Self::Unsafe,
            Expr::Subquery(_) => Self::OnPrometheus,
            Expr::Aggregate(aggregate) => match aggregate.op.id() {
                T_LIMITK | T_LIMIT_RATIO => Self::Unsafe,
                _ if !aggregate.param.as_deref().is_none_or(is_constant) => Self::Unsafe,
                T_TOPK | T_BOTTOMK => Self::OnPrometheus,
                _ => Self::Safe,
            },
            Expr::Call(call) => match call.func.name {
                // Series that come out alike are an error even if they never meet at a step.
                "label_replace" | "label_join" => Self::Unsafe,
                "info" | "start" | "end" | "range" | "step" => Self::Unsafe,
                name if name.starts_with("sort") || name.starts_with("absent") || name == "scalar" => {
                    Self::OnPrometheus
                }
                _ => Self::Safe,
            },
            Expr::Extension(_) => Self::Unsafe,
            _ => Self::Safe,
        };
        children(expression).into_iter().map(Self::of).fold(own, Self::min)
    }

    /// Series of several metrics can come out alike when a function drops their names.
    fn of_selector(selector: &VectorSelector) -> Self {
        let looks_back_only = selector.at.is_none() && !matches!(selector.offset, Some(Offset::Neg(_)));
        if metric(selector).is_some() && looks_back_only { Self::Safe } else { Self::Unsafe }
    }
}

fn metric(selector: &VectorSelector) -> Option<&String> {
    let is_name = |matcher: &&Matcher| matcher.name == crate::model::METRIC_NAME && matcher.op == MatchOp::Equal;
    selector.name.as_ref().or_else(|| selector.matchers.matchers.iter().find(is_name).map(|matcher| &matcher.value))
}

/// What each selector reads, if it names one metric.
pub fn metrics(expression: &Expr) -> Vec<Option<String>> {
    match expression {
        Expr::VectorSelector(selector) => vec![metric(selector).cloned()],
        Expr::MatrixSelector(matrix) => vec![metric(&matrix.vs).cloned()],
        _ => children(expression).into_iter().flat_map(metrics).collect(),
    }
}
