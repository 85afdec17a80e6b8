//! The operators. The comment on each lists its inputs.

use std::hash::{Hash, Hasher};

use super::{Aggregation, BinaryOp, DateField, MathFunction, Relation, SetOp, Sketch, Summarize, WindowFunction};
use crate::model::{Grid, Grouping, Labels, Millis, Pattern, Selector, Slice, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// One number per step.
    Scalar,
    /// At most one value per series and step.
    Vector,
    /// Series with samples at times of their own, which only windows read.
    Samples,
    /// Rows of typed columns.
    Table,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Number(Number),
    /// The time of each step, in seconds.
    Time,
    /// The samples of a selector, read from panes.
    Scan(Selector),
    /// `[vector]`, evaluated at the multiples of a step and read as samples.
    Subquery {
        step: Option<Millis>,
    },
    /// `[samples, parameter?]`. `origin` numbers the calls whose input the store may remark on.
    Window {
        function: WindowFunction,
        span: Span,
        origin: Option<usize>,
    },
    /// `[vector, scalar...]`
    Math(MathFunction),
    /// `[vector]`
    Date(DateField),
    /// `[vector or scalar]`
    Negate,
    /// `[left, right]`, at least one a scalar. A comparison filters unless it is `as_bool`.
    Binary {
        op: BinaryOp,
        as_bool: bool,
    },
    /// `[vector, vector]`: an inner join, then `op` on each pair.
    Join {
        op: BinaryOp,
        as_bool: bool,
        on: Grouping,
        cardinality: Cardinality,
    },
    /// `[vector, vector]`
    Set {
        op: SetOp,
        on: Grouping,
    },
    /// `[vector, parameter?]`
    Aggregate {
        function: Aggregation,
        by: Grouping,
    },
    /// `[vector]`
    CountValues {
        label: String,
        by: Grouping,
    },
    /// `[vector, k]`: a grouped sort and a grouped limit in one pass.
    Rank {
        direction: Direction,
        by: Grouping,
    },
    /// `[vector]`
    Sort(Direction),
    /// `[buckets, rank]`. It has no `origin` if the rank is a constant that is not from 0 to 1.
    HistogramQuantile {
        origin: Option<usize>,
    },
    /// `[vector]`
    Relabel(Relabel),
    /// `[vector]`: 1, under these labels, at the steps where it is empty.
    Absent(Labels),
    /// `[vector]`, unchanged. The call numbered `origin` draws a note at each step that has a value, or `always`.
    Remark {
        origin: usize,
        always: bool,
    },
    /// `[vector]`
    ToScalar,
    /// `[scalar]`
    ToVector,
    /// `[samples, vector]`: the series whose `on` labels are those of a row of the vector, at any step.
    SemiJoin {
        on: Grouping,
    },
    /// `[vector, scalar]`: the vector, provided that no value is within this share of itself from the scalar.
    Clear {
        margin: Number,
    },
    /// Work that a sketch family does.
    Summary(Sketch, Summarize),
    Table(Relation),
}

/// A float that is equal to itself, so that plans can be compared.
#[derive(Clone, Copy, Debug)]
pub struct Number(pub f64);

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Number {}

impl Hash for Number {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Direction {
    Ascending,
    Descending,
}

/// For many-to-one and one-to-many, the labels that the result takes from the side of one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cardinality {
    OneToOne,
    ManyToOne(Vec<String>),
    OneToMany(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Relabel {
    Replace { target: String, template: String, source: String, pattern: Pattern },
    Join { target: String, separator: String, sources: Vec<String> },
}

/// Where a window lies, seen from its step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    pub length: Length,
    pub offset: Millis,
    pub anchor: Anchor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Length {
    Fixed(Millis),
    Lookback,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Anchor {
    Step,
    At(Time),
    QueryStart,
    QueryEnd,
}

/// What a plan leaves to the store's version and settings, and to the request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Semantics {
    pub lookback: Millis,
    pub subquery_step: Millis,
    /// Whether a sample on a window's left bound is inside it.
    pub closed_windows: bool,
    /// Whether the store's sums and averages make up for rounding.
    pub compensated_sums: bool,
    /// Whether an aggregation's parameter is read at every step, and not just at the first.
    pub stepwise_parameters: bool,
    /// The start and end of the whole query, for plans anchored to them.
    pub query: (Time, Time),
}

impl Span {
    pub fn millis(self, semantics: &Semantics) -> Millis {
        match self.length {
            Length::Fixed(millis) => millis,
            Length::Lookback => semantics.lookback,
        }
    }

    /// The window of the step at `time`.
    pub fn at(self, time: Time, semantics: &Semantics) -> Slice {
        let anchor = match self.anchor {
            Anchor::Step => time,
            Anchor::At(fixed) => fixed,
            Anchor::QueryStart => semantics.query.0,
            Anchor::QueryEnd => semantics.query.1,
        };
        let last = anchor - self.offset;
        Slice::new(last - self.millis(semantics) + i64::from(!semantics.closed_windows), last + 1)
    }

    /// From the start of the first step's window to the end of the last one's.
    pub fn reach(self, grid: Grid, semantics: &Semantics) -> Slice {
        Slice::new(self.at(grid.start, semantics).start, self.at(grid.last(), semantics).end)
    }
}
