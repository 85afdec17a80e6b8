//! The operators that use a sketch. They name a family; which one is the planner's choice.

use transom_plugin_api::{Capability, Params, Statistic, Weights};

use super::{Number, Span};
use crate::model::Grouping;

/// A family at one size.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sketch {
    pub family: String,
    pub params: Params,
    pub epsilon: Number,
}

/// The comment on each lists its inputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Summarize {
    /// `[samples, rank?]`: a statistic of each series' window, from sketch panes and raw edges.
    Windows { statistic: Statistic, span: Span, slide: Slide, non_negative: bool },
    /// `[samples, k]`: the k heaviest keys of each partition, with estimated weights.
    Heaviest(Heap),
    /// `[samples, k]`: keys among which the k heaviest of each partition are certain to be.
    Candidates(Heap),
    /// `[vector, k]`: the k greatest rows of each group, from heaps built at each step.
    Rank { by: Grouping },
    /// `[vector, rank]`: a quantile of each group, from sketches built at each step.
    Quantile { by: Grouping, non_negative: bool },
    /// `[vector, vector]`: the sum of the products of rows with equal labels.
    JoinSize,
}

/// Heap panes: for each partition `by`, the weight of each `key`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Heap {
    pub weight: Weight,
    pub span: Span,
    pub key: Grouping,
    pub by: Grouping,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Weight {
    Sum,
    Count,
}

/// How the merged panes of one step's window become those of the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Slide {
    /// They are merged anew.
    Merge,
    /// The panes that left are subtracted.
    Subtract,
    /// The samples that left are deleted.
    Delete,
}

impl Summarize {
    /// What the family must answer.
    pub fn statistic(&self) -> Statistic {
        match self {
            Self::Windows { statistic, .. } => *statistic,
            Self::Heaviest(_) | Self::Candidates(_) | Self::Rank { .. } => Statistic::HeavyItems,
            Self::Quantile { .. } => Statistic::Quantile,
            Self::JoinSize => Statistic::Weight,
        }
    }

    /// What else the family must declare, and on which weights.
    pub fn capability(&self) -> Option<(Capability, Option<Weights>)> {
        match self {
            Self::Windows { slide: Slide::Subtract, .. } => Some((Capability::Subtract, Some(Weights::Whole))),
            Self::Windows { slide: Slide::Delete, .. } => Some((Capability::Delete, Some(Weights::Whole))),
            Self::Candidates(_) => Some((Capability::CertainBounds, None)),
            Self::JoinSize => Some((Capability::Join, None)),
            _ => None,
        }
    }

    pub fn span(&self) -> Option<Span> {
        match self {
            Self::Windows { span, .. } | Self::Heaviest(Heap { span, .. }) | Self::Candidates(Heap { span, .. }) => {
                Some(*span)
            }
            _ => None,
        }
    }
}
