//! Lowers function calls.

use promql_parser::label::MatchOp;
use promql_parser::parser::value::ValueType;
use promql_parser::parser::{Call, Expr, VectorSelector};

use super::lower::{Lowering, label_name, text_of, unwrapped};
use super::remarks::Kind;
use super::wrong_rank::wrong_rank;
use crate::model::{Labels, METRIC_NAME, Pattern, Reason, Result};
use crate::plan::{Direction, MathFunction, NodeId, Op, Relabel, WindowFunction};

impl Lowering<'_> {
    pub fn call(&mut self, call: &Call) -> Result<NodeId> {
        let (name, nth) = (call.func.name, self.calls_seen);
        let arguments: Vec<&Expr> = call.args.args.iter().map(|argument| &**argument).collect();
        self.calls_seen += 1;
        if call.func.experimental && self.plugins.operator(name).is_none() {
            return Err(Reason::Unsupported);
        }
        if let ("quantile_over_time" | "histogram_quantile", &[rank, input]) = (name, &arguments[..])
            && let Some(rank) = wrong_rank(rank)
        {
            return self.call_of_wrong_rank(rank, input, nth);
        }
        if call.func.arg_types.contains(&ValueType::Matrix) {
            return self.range_function(name, nth, &arguments);
        }
        if let ("timestamp", [Expr::VectorSelector(selector)]) = (name, &unwrap_all(&arguments)[..]) {
            // With both modifiers the store ignores the offset, in some versions.
            let is_plain = selector.at.is_none() || selector.offset.is_none();
            return if is_plain { self.latest(selector, WindowFunction::LatestTime) } else { Err(Reason::Unsupported) };
        }
        let values = arguments.iter().filter(|argument| argument.value_type() != ValueType::String);
        let mut inputs = values.map(|argument| self.value(argument)).collect::<Result<Vec<_>>>()?;
        let op = match (name, &arguments[..]) {
            ("time", []) => Op::Time,
            ("pi", []) => return Ok(self.number(std::f64::consts::PI)),
            ("vector", _) => Op::ToVector,
            ("scalar", _) => Op::ToScalar,
            ("sort", _) => Op::Sort(Direction::Ascending),
            ("sort_desc", _) => Op::Sort(Direction::Descending),
            ("absent", [input]) => Op::Absent(absent_labels(input)),
            ("round", [_]) | ("clamp_min" | "clamp_max", [_, _]) => {
                let (place, implied, function) = match name {
                    "round" => (1, 1.0, MathFunction::Round),
                    "clamp_min" => (2, f64::INFINITY, MathFunction::Clamp),
                    _ => (1, f64::NEG_INFINITY, MathFunction::Clamp),
                };
                inputs.insert(place, self.number(implied));
                Op::Math(function)
            }
            ("histogram_quantile", [_, buckets]) => {
                inputs.reverse();
                let position = self.tokens.position(nth, 1, unwrapped(buckets).1);
                return self.remarked(
                    |origin| Op::HistogramQuantile { origin: Some(origin) },
                    inputs,
                    Kind::NotMonotonic,
                    position,
                );
            }
            ("label_replace", [_, target, template, source, pattern]) => {
                let template = Some(text_of(template)?).filter(|template| Pattern::expands_like_go(template));
                let pattern = Pattern::translate(&text_of(pattern)?, self.dialect.dot_matches_newline);
                let (template, pattern) = template.zip(pattern).ok_or(Reason::Unsupported)?;
                Op::Relabel(Relabel::Replace {
                    target: label_name(target)?,
                    template,
                    source: text_of(source)?,
                    pattern,
                })
            }
            ("label_join", [_, target, separator, sources @ ..]) => Op::Relabel(Relabel::Join {
                target: label_name(target)?,
                separator: text_of(separator)?,
                sources: sources.iter().map(|source| label_name(source)).collect::<Result<_>>()?,
            }),
            _ => name.parse().map(Op::Date).or_else(|_| name.parse().map(Op::Math)).map_err(|_| Reason::Unsupported)?,
        };
        if matches!(op, Op::Date(_)) && inputs.is_empty() {
            let time = self.builder.add(Op::Time, []);
            inputs.push(self.builder.add(Op::ToVector, [time]));
        }
        Ok(self.builder.add(op, inputs))
    }

    fn range_function(&mut self, name: &str, nth: usize, arguments: &[&Expr]) -> Result<NodeId> {
        let function = match name {
            _ if self.plugins.operator(name).is_some() => WindowFunction::Extension(name.into()),
            "absent_over_time" => WindowFunction::LastOverTime,
            _ => name.parse().map_err(|_| Reason::Unsupported)?,
        };
        let (mut inputs, mut window) = (Vec::new(), None);
        for argument in arguments {
            if argument.value_type() == ValueType::Matrix {
                let (samples, span) = self.samples(argument)?;
                inputs.insert(0, samples);
                window = Some((span, *argument));
            } else {
                inputs.push(self.value(argument)?);
            }
        }
        let (span, range) = window.ok_or(Reason::Unsupported)?;
        let op = |origin| Op::Window { function: function.clone(), span, origin };
        if matches!(function, WindowFunction::Rate | WindowFunction::Increase) {
            let position = match unwrapped(range) {
                // The store puts a selector of no position in the place of a subquery.
                (Expr::Subquery(_), _) => Some((1, 1)),
                (_, parentheses) => self.tokens.position(nth, 0, parentheses),
            };
            return self.remarked(|origin| op(Some(origin)), inputs, Kind::NotACounter, position);
        }
        let node = self.builder.add(op(None), inputs);
        Ok(if name == "absent_over_time" { self.builder.add(Op::Absent(absent_labels(range)), [node]) } else { node })
    }

    /// Adds a call that the store may remark on.
    pub fn remarked(
        &mut self,
        op: impl Fn(usize) -> Op,
        inputs: Vec<NodeId>,
        kind: Kind,
        position: Option<(usize, usize)>,
    ) -> Result<NodeId> {
        let origin = *self.origins.entry((op(0), inputs.clone())).or_insert(self.remarks.next_origin());
        self.remarks.set(origin, kind, position.ok_or(Reason::Unsupported)?);
        Ok(self.builder.add(op(origin), inputs))
    }
}

fn unwrap_all<'a>(arguments: &[&'a Expr]) -> Vec<&'a Expr> {
    arguments.iter().map(|argument| unwrapped(argument).0).collect()
}

/// The labels that a selector's equality matchers give. Any later matcher of the same name takes one back.
fn absent_labels(input: &Expr) -> Labels {
    let selector: &VectorSelector = match unwrapped(input).0 {
        Expr::VectorSelector(selector) => selector,
        Expr::MatrixSelector(matrix) => &matrix.vs,
        _ => return Labels::empty(),
    };
    let (mut labels, mut given) = (Labels::empty(), Vec::new());
    for matcher in selector.matchers.matchers.iter().filter(|matcher| matcher.name != METRIC_NAME) {
        let gives = matcher.op == MatchOp::Equal && !given.contains(&&matcher.name);
        given.extend(gives.then_some(&matcher.name));
        labels = labels.with(&matcher.name, if gives { matcher.value.as_bytes() } else { b"" });
    }
    labels
}
