//! Expressions over the columns of a table, and the rules by which a store types and computes them.

use std::fmt::{self, Display, Formatter};

use super::Fold;
use super::relational::listed;
use crate::model::{ColumnType, Kind, Result, Value};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Formula {
    Column(usize),
    Constant(Value, ColumnType),
    Call(Function, Vec<Formula>),
    /// The one value of the node's input with this number.
    Subquery(usize),
    /// Whether the value is in the one column of the node's input with this number.
    Among(Box<Formula>, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Function {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// Division that drops the fraction, whatever `/` does.
    Quotient,
    Remainder,
    Negate,
    Abs,
    /// `[sum, count]`
    Average,
    /// `[number, digits?]`
    Round,
    Floor,
    Ceil,
    Sqrt,
    Least,
    Greatest,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    And,
    Or,
    Not,
    IsNull,
    Coalesce,
    NullIf,
    /// `[condition, value, ..., otherwise]`
    Case,
    Cast(Kind),
}

/// What stores disagree on when they compute. An error from any method forwards the query.
pub trait Rules: Send + Sync {
    /// The type of a call. The executor computes in that type, so an integer `Divide` drops the fraction.
    fn call_type(&self, function: Function, arguments: &[ColumnType]) -> Result<ColumnType>;

    /// The type of an aggregate that Transom computes. It is NULL without input if that type has NULL.
    fn fold_type(&self, fold: &Fold, argument: Option<ColumnType>) -> Result<ColumnType>;

    /// The store's own result, for the calls that plain arithmetic gets wrong or leaves open: the division and
    /// rounding of decimals, and a division by zero. No argument is NULL.
    fn call(&self, function: Function, arguments: &[&Value], result: Kind) -> Option<Result<Value>>;

    /// Fails if the store would not have reached this result of a call.
    fn check(&self, _: Function, _types: &[ColumnType], _arguments: &[&Value], _result: &Value) -> Result<()> {
        Ok(())
    }

    /// Whether an integer that leaves its type wraps around. If not, the store reports an error.
    fn wraps(&self) -> bool;

    /// Whether NaN equals itself and is above every number. If not, it compares with nothing and sorts beside NULL.
    fn nan_is_greatest(&self) -> bool;

    /// Whether an outer join fills with NULL, and not with the zero of a type that has no NULL.
    fn fills_with_null(&self) -> bool;

    /// What stands for no value in a type.
    fn filler(&self, of: ColumnType) -> Option<Value> {
        of.filler()
    }
}

impl Formula {
    pub fn call(function: Function, arguments: impl Into<Vec<Self>>) -> Self {
        Self::Call(function, arguments.into())
    }

    pub fn as_column(&self) -> Option<usize> {
        if let Self::Column(column) = *self { Some(column) } else { None }
    }

    /// How many columns it takes to compute.
    pub fn size(&self) -> usize {
        match self {
            Self::Column(_) => 0,
            Self::Constant(..) | Self::Subquery(_) => 1,
            Self::Among(value, _) => 1 + value.size(),
            Self::Call(_, arguments) => 1 + arguments.iter().map(Self::size).sum::<usize>(),
        }
    }

    /// Whether it reads a column for which `holds`.
    pub fn reads(&self, holds: &dyn Fn(usize) -> bool) -> bool {
        match self {
            Self::Column(column) => holds(*column),
            Self::Call(_, arguments) => arguments.iter().any(|argument| argument.reads(holds)),
            Self::Among(value, _) => value.reads(holds),
            Self::Constant(..) | Self::Subquery(_) => false,
        }
    }

    /// A copy with another formula for each column.
    pub fn with_columns(&self, column: &dyn Fn(usize) -> Self) -> Self {
        match self {
            Self::Column(number) => column(*number),
            Self::Call(function, arguments) => {
                Self::Call(*function, arguments.iter().map(|argument| argument.with_columns(column)).collect())
            }
            Self::Among(value, input) => Self::Among(value.with_columns(column).into(), *input),
            Self::Constant(..) | Self::Subquery(_) => self.clone(),
        }
    }
}

impl Display for Formula {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::Column(column) => write!(out, "${column}"),
            Self::Constant(Value::Text(text), _) => write!(out, "{:?}", String::from_utf8_lossy(text)),
            Self::Constant(value, _) => write!(out, "{}", value.to_float().map_or("null".into(), |n| n.to_string())),
            Self::Call(function, arguments) => write!(out, "{function}({})", listed(arguments)),
            Self::Subquery(input) => write!(out, "input {input}"),
            Self::Among(value, input) => write!(out, "{value} in input {input}"),
        }
    }
}
