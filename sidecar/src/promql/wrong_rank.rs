//! Lowers a quantile whose rank is a constant outside 0 to 1. The store warns, and gives an infinity or NaN.

use promql_parser::parser::Expr;
use promql_parser::parser::value::ValueType;

use super::lower::Lowering;
use super::remarks::Kind;
use crate::model::{Grouping, METRIC_NAME, Reason, Result};
use crate::plan::{Aggregation, BinaryOp, NodeId, Op, WindowFunction};

/// The rank, if it is such a constant and the store prints it without an exponent.
pub fn wrong_rank(parameter: &Expr) -> Option<f64> {
    let Expr::NumberLiteral(number) = parameter else { return None };
    let is_plain = !number.val.is_finite() || (1e-4..1e6).contains(&number.val.abs());
    let rank = if number.val.is_nan() { f64::NAN } else { number.val };
    (is_plain && !(0.0..=1.0).contains(&rank)).then_some(rank)
}

impl Lowering<'_> {
    pub fn quantile_of_wrong_rank(&mut self, rank: f64, input: &Expr, by: Grouping, nth: usize) -> Result<NodeId> {
        if by.keeps(METRIC_NAME.as_bytes()) {
            return Err(Reason::StoreVerdict);
        }
        let input = self.value(input)?;
        let ones = self.builder.add(Op::Aggregate { function: Aggregation::Group, by }, [input]);
        let result = self.extreme(ones, rank);
        self.warned(result, rank, true, self.tokens.position_of_rank(nth))
    }

    /// For `quantile_over_time` and `histogram_quantile`.
    pub fn call_of_wrong_rank(&mut self, rank: f64, input: &Expr, nth: usize) -> Result<NodeId> {
        let is_histogram = input.value_type() == ValueType::Vector;
        let result = if is_histogram {
            let inputs = [self.value(input)?, self.number(rank)];
            self.builder.add(Op::HistogramQuantile { origin: None }, inputs)
        } else {
            let ((samples, span), function) = (self.samples(input)?, WindowFunction::PresentOverTime);
            let ones = self.builder.add(Op::Window { function, span, origin: None }, [samples]);
            self.extreme(ones, rank)
        };
        self.warned(result, rank, is_histogram, self.tokens.position(nth, 0, 0))
    }

    fn extreme(&mut self, ones: NodeId, rank: f64) -> NodeId {
        let value = self.number(rank * f64::INFINITY);
        self.builder.add(Op::Binary { op: BinaryOp::Multiply, as_bool: false }, [ones, value])
    }

    fn warned(&mut self, result: NodeId, rank: f64, always: bool, position: Option<(usize, usize)>) -> Result<NodeId> {
        self.remarked(|origin| Op::Remark { origin, always }, vec![result], Kind::WrongRank(rank.to_bits()), position)
    }
}
