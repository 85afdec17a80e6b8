//! Carries a sketch's bound through the operators above it. Where no rule gives a bound, the plan is rejected.

use std::fmt;

use transom_plugin_api::{self as api, Sizing, Statistic};

use super::{ErrorKind, Grant};
use crate::plan::{Aggregation, BinaryOp, MathFunction, Op, Plan, SetOp, Sketch, Summarize};
use crate::plugins::Registry;

/// Each value of the result is off by more than `epsilon` with probability at most `delta`.
#[derive(Clone, Debug, PartialEq)]
pub struct Guarantee {
    pub family: String,
    pub error: ErrorKind,
    pub epsilon: f64,
    pub delta: f64,
    /// The kind of error that a grant means for this statistic, unless it says.
    implied: ErrorKind,
    non_negative: bool,
    /// Whether the rows are those of the exact result. A ranking of estimates may pick others.
    same_rows: bool,
}

impl Guarantee {
    pub(super) fn of(plan: &Plan, plugins: &Registry, sizings: &[(Sketch, Sizing)]) -> Result<Self, String> {
        let mut bounds: Vec<Option<Self>> = Vec::new();
        for (_, node) in plan.nodes() {
            let inputs: Vec<_> = node.inputs.iter().map(|input| bounds[input.index()].clone()).collect();
            let is_guarded = node.inputs.iter().any(|&input| matches!(plan[input].op, Op::Clear { .. }));
            let constant = node.inputs.iter().find_map(|&input| plan.number(input));
            let bound = match (&node.op, inputs.iter().all(Option::is_none)) {
                (Op::Summary(sketch, summarize), true) => Self::of_sketch(sketch, summarize, plugins, sizings),
                (_, true) => {
                    bounds.push(None);
                    continue;
                }
                (op, false) => carry(op, &inputs, constant, is_guarded),
            };
            bounds.push(Some(bound.ok_or_else(|| format!("its bound cannot be stated after `{}`", node.op))?));
        }
        bounds.swap_remove(plan.root().index()).ok_or_else(|| "it has no part in the result".into())
    }

    fn of_sketch(
        sketch: &Sketch,
        summarize: &Summarize,
        plugins: &Registry,
        sizings: &[(Sketch, Sizing)],
    ) -> Option<Self> {
        let bound = sizings.iter().find(|sized| sized.0 == *sketch)?.1.bound;
        let (non_negative, same_rows) = match *summarize {
            Summarize::Windows { statistic, non_negative, .. } => {
                (non_negative || statistic != Statistic::Quantile, true)
            }
            Summarize::Quantile { non_negative, .. } => (non_negative, true),
            Summarize::JoinSize => (false, true),
            _ => (false, false),
        };
        Some(Self {
            non_negative,
            same_rows,
            ..Self::of_statistic(plugins.family(&sketch.family)?, bound, summarize.statistic())?
        })
    }

    pub(super) fn of_statistic(family: &api::host::Family, bound: api::Bound, statistic: Statistic) -> Option<Self> {
        let api::Bound { epsilon, delta } = bound;
        let error = match family.declaration().error {
            // A small entropy is bounded in bits, which is no share of its value.
            api::ErrorKind::RelativeValue if statistic == Statistic::Entropy && epsilon > 0.0 => ErrorKind::Share,
            api::ErrorKind::Exact | api::ErrorKind::RelativeValue => ErrorKind::Relative,
            api::ErrorKind::Rank => ErrorKind::Rank,
            // The root of a sum of squares is at most the sum of magnitudes.
            api::ErrorKind::ShareOfL1 | api::ErrorKind::ShareOfL2 => ErrorKind::Share,
            _ => return None,
        };
        let is_relative = matches!(statistic, Statistic::Quantile | Statistic::DistinctCount);
        let implied = if is_relative { ErrorKind::Relative } else { ErrorKind::Share };
        Some(Self {
            family: family.name().into(),
            error,
            epsilon,
            delta,
            implied,
            non_negative: false,
            same_rows: false,
        })
    }

    /// What holds for every value of a result that has estimates of both.
    pub(super) fn and(self, other: Self) -> Self {
        let is_named = self.family.split('+').any(|family| family == other.family);
        let family = if is_named { self.family.clone() } else { format!("{}+{}", self.family, other.family) };
        let error = if self.is_relative() { other.error } else { self.error };
        Self { family, error, epsilon: self.epsilon.max(other.epsilon), delta: self.delta.max(other.delta), ..self }
    }

    /// Pinning a family accepts its kind of error, unless the grant names another.
    pub(super) fn meets(&self, grant: &Grant, is_pinned: bool) -> Result<(), String> {
        let granted =
            grant.error.unwrap_or(if is_pinned && self.error == ErrorKind::Rank { self.error } else { self.implied });
        let is_tighter_kind = (self.error, granted) == (ErrorKind::Relative, ErrorKind::Share) || self.epsilon == 0.0;
        if self.error != granted && !is_tighter_kind {
            return Err(format!("its error is `{}`, and the grant is for `{granted}`", self.error));
        }
        if self.epsilon > grant.epsilon || self.delta > grant.delta {
            return Err(format!("it reaches only epsilon {} and delta {}", self.epsilon, self.delta));
        }
        Ok(())
    }

    pub fn in_words(&self) -> String {
        let of = match self.error {
            ErrorKind::Relative => "of its exact value",
            ErrorKind::Rank => "in rank",
            ErrorKind::Share => "of the total",
        };
        let Self { family, epsilon, delta, .. } = self;
        let odds =
            if *delta > 0.0 { format!(", except with probability {}", rounded_up(*delta)) } else { String::new() };
        format!(
            "Transom estimated this with {family}: each value is within {}% {of}{odds}",
            rounded_up(epsilon * 100.0)
        )
    }

    fn is_relative(&self) -> bool {
        self.error == ErrorKind::Relative
    }

    /// Whether all rows are right at once, as a result that is made of an unknown number of them needs.
    fn holds_for_all_rows(&self) -> bool {
        self.delta == 0.0 && self.same_rows
    }
}

/// `constant` is an operand that is a plain number. `is_guarded` says that estimates are clear of the threshold.
fn carry(op: &Op, inputs: &[Option<Guarantee>], constant: Option<f64>, is_guarded: bool) -> Option<Guarantee> {
    let first = || inputs[0].clone().filter(|_| inputs[1..].iter().all(Option::is_none));
    match op {
        Op::Sort(_) | Op::Relabel(_) => first(),
        Op::Negate => first().map(|bound| Guarantee { non_negative: false, ..bound }),
        Op::Math(MathFunction::Abs) => {
            first().filter(|b| b.error != ErrorKind::Rank).map(|b| Guarantee { non_negative: true, ..b })
        }
        Op::Math(MathFunction::Sqrt) => first().filter(Guarantee::is_relative),
        Op::Clear { margin } => first().filter(|b| b.is_relative() && b.epsilon / (1.0 - b.epsilon) <= margin.0),
        Op::Rank { .. } => {
            first().map(|bound| Guarantee { same_rows: bound.same_rows && bound.epsilon == 0.0, ..bound })
        }
        Op::Aggregate { function, .. } => {
            let bound = first().filter(|bound| bound.is_relative() && bound.holds_for_all_rows())?;
            match function {
                Aggregation::Min | Aggregation::Max | Aggregation::Count | Aggregation::Group => Some(bound),
                Aggregation::Sum | Aggregation::Avg | Aggregation::Quantile if bound.non_negative => Some(bound),
                Aggregation::Sum | Aggregation::Avg => Some(Guarantee { error: ErrorKind::Share, ..bound }),
                _ => None,
            }
        }
        Op::Set { op: SetOp::And | SetOp::Unless, .. } => first(),
        Op::Set { op: SetOp::Or, .. } => {
            first().filter(|b| b.same_rows).map(|b| Guarantee { non_negative: false, ..b })
        }
        Op::Binary { op, .. } if op.is_comparison() => inputs.iter().flatten().next().cloned().filter(|_| is_guarded),
        Op::Binary { op, .. } | Op::Join { op, .. } => arithmetic(*op, &inputs[0], &inputs[1], constant),
        _ => None,
    }
}

fn arithmetic(
    op: BinaryOp,
    left: &Option<Guarantee>,
    right: &Option<Guarantee>,
    constant: Option<f64>,
) -> Option<Guarantee> {
    let some = left.as_ref().or(right.as_ref())?;
    let [(a, left_delta), (b, right_delta)] =
        [left, right].map(|side| side.as_ref().map_or((0.0, 0.0), |s| (s.epsilon, s.delta)));
    let all = |holds: fn(&Guarantee) -> bool| left.iter().chain(right).all(holds);
    let has_known_sign = left.is_some() && right.is_some() || constant.is_some_and(|number| number >= 0.0);
    let non_negative = has_known_sign && all(|side| side.non_negative) && op != BinaryOp::Subtract;
    let (error, epsilon) = match op {
        // Scaling by a number scales the total too, and keeps ranks.
        BinaryOp::Multiply | BinaryOp::Divide if constant.is_some() && (left.is_some() || op == BinaryOp::Multiply) => {
            (some.error, some.epsilon)
        }
        _ if !all(Guarantee::is_relative) => return None,
        BinaryOp::Multiply => (ErrorKind::Relative, a + b + a * b),
        BinaryOp::Divide if b < 1.0 => (ErrorKind::Relative, (a + b) / (1.0 - b)),
        BinaryOp::Add if non_negative => (ErrorKind::Relative, a.max(b)),
        // Terms may cancel, so the error is a share of their magnitudes only.
        BinaryOp::Add | BinaryOp::Subtract => (ErrorKind::Share, a.max(b)),
        _ => return None,
    };
    let (delta, same_rows) = (left_delta + right_delta, all(|side| side.same_rows));
    Some(Guarantee { error, epsilon, delta, non_negative, same_rows, ..some.clone() })
}

/// Three significant digits that are never below the bound.
fn rounded_up(bound: f64) -> f64 {
    let scale = 10f64.powi(2 - bound.max(1e-18).log10().floor() as i32);
    (bound * scale * (1.0 - 1e-12)).ceil() / scale
}

/// The form of the reply header.
impl fmt::Display for Guarantee {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { family, error, epsilon, delta, .. } = self;
        write!(out, "{family}; error={error}; epsilon={}; delta={}", rounded_up(*epsilon), rounded_up(*delta))
    }
}
