//! The functions that operators apply. Each is named as PromQL names it.

use strum::{Display, EnumString};

/// Reduces one series' samples in a window to a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum WindowFunction {
    /// The newest sample, unless a stale marker follows it.
    #[strum(to_string = "latest value")]
    Latest,
    /// The time of that sample.
    #[strum(to_string = "latest time")]
    LatestTime,
    Rate,
    Increase,
    Delta,
    Irate,
    Idelta,
    Changes,
    Resets,
    Deriv,
    PredictLinear,
    SumOverTime,
    AvgOverTime,
    CountOverTime,
    MinOverTime,
    MaxOverTime,
    LastOverTime,
    PresentOverTime,
    StddevOverTime,
    StdvarOverTime,
    QuantileOverTime,
    /// A function that an operator plugin adds.
    #[strum(to_string = "extension {0}")]
    Extension(String),
}

impl WindowFunction {
    pub fn takes_parameter(&self) -> bool {
        matches!(self, Self::QuantileOverTime | Self::PredictLinear)
    }

    pub fn keeps_name(&self) -> bool {
        matches!(self, Self::Latest | Self::LastOverTime)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Aggregation {
    Sum,
    Avg,
    Count,
    Min,
    Max,
    Group,
    Stddev,
    Stdvar,
    Quantile,
}

/// Maps each value to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum MathFunction {
    Abs,
    Ceil,
    Floor,
    Exp,
    Sqrt,
    Ln,
    Log2,
    Log10,
    Sgn,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Deg,
    Rad,
    /// Takes the multiple to round to.
    Round,
    /// Takes the least and the greatest value.
    Clamp,
    /// The time of the step.
    Timestamp,
}

/// A field of the UTC date of a value in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum DateField {
    Minute,
    Hour,
    DayOfWeek,
    DayOfMonth,
    DayOfYear,
    DaysInMonth,
    Month,
    Year,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString)]
pub enum BinaryOp {
    #[strum(to_string = "+")]
    Add,
    #[strum(to_string = "-")]
    Subtract,
    #[strum(to_string = "*")]
    Multiply,
    #[strum(to_string = "/")]
    Divide,
    #[strum(to_string = "%")]
    Modulo,
    #[strum(to_string = "^")]
    Power,
    #[strum(to_string = "atan2")]
    Atan2,
    #[strum(to_string = "==")]
    Equal,
    #[strum(to_string = "!=")]
    NotEqual,
    #[strum(to_string = ">")]
    Greater,
    #[strum(to_string = "<")]
    Less,
    #[strum(to_string = ">=")]
    GreaterOrEqual,
    #[strum(to_string = "<=")]
    LessOrEqual,
}

impl BinaryOp {
    pub fn is_comparison(self) -> bool {
        use BinaryOp::*;
        matches!(self, Equal | NotEqual | Greater | Less | GreaterOrEqual | LessOrEqual)
    }
}

/// A semi-join, an anti-join, and a union that prefers its left side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum SetOp {
    And,
    Unless,
    Or,
}
