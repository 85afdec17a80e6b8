//! Lowers the parser's tree to a plan. Whatever has no exact counterpart is `Unsupported`.

use std::time::{Duration, UNIX_EPOCH};

use foldhash::HashMap;
use promql_parser::label;
use promql_parser::parser::value::ValueType;
use promql_parser::parser::{AggregateExpr, AtModifier, BinaryExpr, Expr, LabelModifier, Offset};
use promql_parser::parser::{VectorMatchCardinality, VectorSelector};

use super::tokens::Tokens;
use super::wrong_rank::wrong_rank;
use super::{Dialect, Remarks};
use crate::model::{Grouping, METRIC_NAME, MatchOp, Matcher, Millis, Reason, Result, Selector};
use crate::plan::{
    Anchor, Cardinality, Direction, Length, NodeId, Number, Op, Plan, PlanBuilder, Span, WindowFunction,
};
use crate::plugins::Registry;

/// Times and durations beyond a thousand years are left to the store, so that sums of them cannot overflow.
const LONGEST: Duration = Duration::from_secs(1000 * 366 * 86_400);

pub(super) struct Lowering<'a> {
    pub builder: PlanBuilder,
    pub tokens: &'a Tokens<'a>,
    pub dialect: Dialect,
    pub plugins: &'a Registry,
    pub remarks: Remarks,
    /// The origin of each call that can draw a note, so that a call written twice is still one node.
    pub origins: HashMap<(Op, Vec<NodeId>), usize>,
    pub calls_seen: usize,
    quantiles_seen: usize,
}

pub fn lower(expression: &Expr, tokens: &Tokens, dialect: Dialect, plugins: &Registry) -> (Result<Plan>, Remarks) {
    let (builder, remarks, origins) = Default::default();
    let mut lowering =
        Lowering { builder, tokens, dialect, plugins, remarks, origins, calls_seen: 0, quantiles_seen: 0 };
    let root = if tokens.are_misread() { Err(Reason::Unsupported) } else { lowering.value(expression) };
    (root.map(|root| lowering.builder.finish(root)), lowering.remarks)
}

/// An expression's operands, in the order of the text.
pub fn children(expression: &Expr) -> Vec<&Expr> {
    match expression {
        Expr::Aggregate(aggregate) => aggregate.param.as_deref().into_iter().chain([&*aggregate.expr]).collect(),
        Expr::Unary(unary) => vec![&unary.expr],
        Expr::Binary(binary) => vec![&binary.lhs, &binary.rhs],
        Expr::Paren(paren) => vec![&paren.expr],
        Expr::Subquery(subquery) => vec![&subquery.expr],
        Expr::Call(call) => call.args.args.iter().map(|argument| &**argument).collect(),
        _ => Vec::new(),
    }
}

fn any_part(expression: &Expr, holds: &impl Fn(&Expr) -> bool) -> bool {
    holds(expression) || children(expression).into_iter().any(|child| any_part(child, holds))
}

pub fn is_constant(expression: &Expr) -> bool {
    !any_part(expression, &|part| matches!(part, Expr::Call(_)))
}

/// The expression inside any parentheses, and how many there are.
pub fn unwrapped(mut expression: &Expr) -> (&Expr, usize) {
    let mut parentheses = 0;
    while let Expr::Paren(paren) = expression {
        (expression, parentheses) = (&paren.expr, parentheses + 1);
    }
    (expression, parentheses)
}

pub fn text_of(expression: &Expr) -> Result<String> {
    if let Expr::StringLiteral(text) = unwrapped(expression).0 {
        Ok(text.val.clone())
    } else {
        Err(Reason::Unsupported)
    }
}

/// Versions differ on other names, and give two reserved ones a meaning.
pub fn label_name(expression: &Expr) -> Result<String> {
    let name = text_of(expression)?;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && name.starts_with(|first: char| !first.is_ascii_digit());
    if is_plain && name != "__type__" && name != "__unit__" { Ok(name) } else { Err(Reason::Unsupported) }
}

fn millis(duration: Duration) -> Result<Millis> {
    let is_plain = duration < LONGEST && duration.subsec_nanos().is_multiple_of(1_000_000);
    if is_plain { Ok(duration.as_millis() as Millis) } else { Err(Reason::Unsupported) }
}

fn positive_millis(duration: Duration) -> Result<Millis> {
    if duration.is_zero() { Err(Reason::Unsupported) } else { millis(duration) }
}

fn span(length: Length, offset: &Option<Offset>, at: &Option<AtModifier>) -> Result<Span> {
    let offset = match *offset {
        None => 0,
        Some(Offset::Pos(back)) => millis(back)?,
        Some(Offset::Neg(ahead)) => -millis(ahead)?,
    };
    let anchor = match at {
        None => Anchor::Step,
        Some(AtModifier::Start) => Anchor::QueryStart,
        Some(AtModifier::End) => Anchor::QueryEnd,
        Some(AtModifier::At(time)) => Anchor::At(match time.duration_since(UNIX_EPOCH) {
            Ok(after) => millis(after)?,
            Err(before) => -millis(before.duration())?,
        }),
    };
    Ok(Span { length, offset, anchor })
}

fn grouping(modifier: &LabelModifier) -> Grouping {
    let mut names = modifier.labels().labels.clone();
    names.sort();
    names.dedup();
    if modifier.is_include() { Grouping::By(names) } else { Grouping::Without(names) }
}

impl Lowering<'_> {
    /// Lowers a scalar or an instant vector.
    pub fn value(&mut self, expression: &Expr) -> Result<NodeId> {
        match expression {
            Expr::NumberLiteral(number) => Ok(self.number(number.val)),
            Expr::Paren(paren) => self.value(&paren.expr),
            Expr::Unary(unary) => {
                let input = self.value(&unary.expr)?;
                Ok(self.builder.add(Op::Negate, [input]))
            }
            Expr::VectorSelector(selector) => self.latest(selector, WindowFunction::Latest),
            Expr::Binary(binary) => self.binary(binary),
            Expr::Aggregate(aggregate) => self.aggregate(aggregate),
            Expr::Call(call) => self.call(call),
            _ => Err(Reason::Unsupported),
        }
    }

    pub fn number(&mut self, value: f64) -> NodeId {
        self.builder.add(Op::Number(Number(value)), [])
    }

    pub fn latest(&mut self, selector: &VectorSelector, function: WindowFunction) -> Result<NodeId> {
        let (scan, span) = (self.scan(selector)?, span(Length::Lookback, &selector.offset, &selector.at)?);
        Ok(self.builder.add(Op::Window { function, span, origin: None }, [scan]))
    }

    /// Lowers a range vector to its samples and its window.
    pub fn samples(&mut self, expression: &Expr) -> Result<(NodeId, Span)> {
        match unwrapped(expression).0 {
            Expr::MatrixSelector(matrix) => {
                let length = Length::Fixed(positive_millis(matrix.range)?);
                Ok((self.scan(&matrix.vs)?, span(length, &matrix.vs.offset, &matrix.vs.at)?))
            }
            Expr::Subquery(subquery) => {
                let (input, step) = (self.value(&subquery.expr)?, subquery.step.map(positive_millis).transpose()?);
                let span = span(Length::Fixed(positive_millis(subquery.range)?), &subquery.offset, &subquery.at)?;
                Ok((self.builder.add(Op::Subquery { step }, [input]), span))
            }
            _ => Err(Reason::Unsupported),
        }
    }

    fn scan(&mut self, selector: &VectorSelector) -> Result<NodeId> {
        if !selector.matchers.or_matchers.is_empty() {
            return Err(Reason::Unsupported);
        }
        let matchers = selector.matchers.matchers.iter().map(|matcher| {
            let op = match matcher.op {
                label::MatchOp::Equal => MatchOp::Equal,
                label::MatchOp::NotEqual => MatchOp::NotEqual,
                label::MatchOp::Re(_) => MatchOp::Regex,
                label::MatchOp::NotRe(_) => MatchOp::NotRegex,
            };
            let is_regex = matches!(op, MatchOp::Regex | MatchOp::NotRegex);
            let value = if is_regex { self.tokens.pattern(&matcher.value)? } else { matcher.value.clone() };
            Ok(Matcher::new(&matcher.name, op, &value, self.dialect.dot_matches_newline))
        });
        let name = selector.name.iter().map(|name| Ok(Matcher::equal(METRIC_NAME, name)));
        let selector = Selector::new(matchers.chain(name).collect::<Result<_>>()?);
        Ok(self.builder.add(Op::Scan(selector), []))
    }

    fn binary(&mut self, binary: &BinaryExpr) -> Result<NodeId> {
        let (inputs, name) = ([self.value(&binary.lhs)?, self.value(&binary.rhs)?], binary.op.to_string());
        let modifier = binary.modifier.clone().unwrap_or_default();
        if modifier.fill_values.lhs.or(modifier.fill_values.rhs).is_some() {
            return Err(Reason::Unsupported);
        }
        let on = modifier.matching.as_ref().map_or(Grouping::Without(Vec::new()), grouping);
        if let Ok(op) = name.parse() {
            return Ok(self.builder.add(Op::Set { op, on }, inputs));
        }
        let (op, as_bool) = (name.parse().map_err(|_| Reason::Unsupported)?, modifier.return_bool);
        if [&binary.lhs, &binary.rhs].iter().any(|side| side.value_type() == ValueType::Scalar) {
            return Ok(self.builder.add(Op::Binary { op, as_bool }, inputs));
        }
        let cardinality = match modifier.card {
            VectorMatchCardinality::OneToOne => Cardinality::OneToOne,
            VectorMatchCardinality::ManyToOne(taken) => Cardinality::ManyToOne(taken.labels),
            VectorMatchCardinality::OneToMany(taken) => Cardinality::OneToMany(taken.labels),
            VectorMatchCardinality::ManyToMany => return Err(Reason::Unsupported),
        };
        Ok(self.builder.add(Op::Join { op, as_bool, on, cardinality }, inputs))
    }

    fn aggregate(&mut self, aggregate: &AggregateExpr) -> Result<NodeId> {
        let by = aggregate.modifier.as_ref().map_or(Grouping::all_in_one(), grouping).ignoring_name();
        let (name, parameter) = (aggregate.op.to_string(), aggregate.param.as_deref());
        if name == "quantile" {
            self.quantiles_seen += 1;
            if let Some(rank) = parameter.and_then(wrong_rank) {
                return self.quantile_of_wrong_rank(rank, &aggregate.expr, by, self.quantiles_seen - 1);
            }
        }
        if let ("count_values", Some(label)) = (&*name, parameter) {
            let label = Some(label_name(label)?).filter(|label| label != METRIC_NAME).ok_or(Reason::Unsupported)?;
            let input = self.value(&aggregate.expr)?;
            return Ok(self.builder.add(Op::CountValues { label, by }, [input]));
        }
        if parameter.is_some_and(|parameter| !is_constant(parameter) && may_freeze(parameter, &aggregate.expr)) {
            return Err(Reason::Unsupported);
        }
        let parameter = parameter.map(|parameter| self.value(parameter)).transpose()?;
        let inputs: Vec<_> = [self.value(&aggregate.expr)?].into_iter().chain(parameter).collect();
        let op = match &*name {
            "topk" => Op::Rank { direction: Direction::Descending, by },
            "bottomk" => Op::Rank { direction: Direction::Ascending, by },
            _ => Op::Aggregate { function: name.parse().map_err(|_| Reason::Unsupported)?, by },
        };
        Ok(self.builder.add(op, inputs))
    }
}

/// The store looks at an aggregation's input alone to decide that it is the same at every step, and does not
/// resolve `@` in its parameter.
fn may_freeze(parameter: &Expr, input: &Expr) -> bool {
    let is_anchored = |part: &Expr| match part {
        Expr::VectorSelector(selector) => selector.at.is_some(),
        Expr::MatrixSelector(matrix) => matrix.vs.at.is_some(),
        Expr::Subquery(subquery) => subquery.at.is_some(),
        _ => false,
    };
    let is_selector = |part: &Expr| matches!(part, Expr::VectorSelector(_) | Expr::MatrixSelector(_));
    any_part(parameter, &is_anchored) || any_part(input, &is_anchored) || !any_part(input, &is_selector)
}
