//! The operators on tables. The store evaluates all that is about single rows, so that stays the user's own text.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use transom_plugin_api::{RankMethod, Statistic};

use super::{Formula, NodeId, Number, Op, Plan, Sketch};
use crate::model::{Digest, Kind};

/// A partial aggregation that the store can run for any slice of time. Its columns are the keys, then the measures.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rollup {
    pub table: TableRef,
    /// The name of the column that slices it.
    pub time: String,
    /// Conditions that must all hold.
    pub filters: Vec<String>,
    pub keys: Vec<String>,
    pub measures: Vec<Measure>,
    /// Whether the last key is the argument of an aggregate that tells values apart, perhaps more finely than groups do.
    pub counts_values: bool,
    /// The names of all columns that it reads.
    pub reads: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableRef {
    /// The database or schema.
    pub space: String,
    pub name: String,
    /// Changes with the table's definition.
    pub version: Digest,
}

/// A partial aggregate. A slice in which it has no input gives NULL, or for a count 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Measure {
    pub merge: Merge,
    /// Missing for a count of rows.
    pub argument: Option<String>,
    pub condition: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Merge {
    Count,
    Sum,
    Min,
    Max,
}

/// The comment on each lists its inputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    /// A rollup over one of the query's windows, which are parameters.
    Read { rollup: Arc<Rollup>, window: usize, method: Method },
    /// `[table, subquery...]`
    Project(Vec<Formula>),
    /// `[table, subquery...]`
    Filter(Formula),
    /// `[table]`, whose first columns are the keys.
    Aggregate { keys: usize, folds: Vec<Folding> },
    /// `[table]`
    Sort(Vec<SortKey>),
    /// `[table]`, within each group `by` these columns.
    Limit { by: Vec<usize>, offset: usize, count: Option<usize> },
    /// `[left, right]`: the columns of both, or for a semi or anti join those of the left. With `unites_keys`, a row
    /// that only the right has carries its keys in the left's columns too.
    Join { kind: JoinKind, on: Vec<(usize, usize)>, unites_keys: bool, condition: Option<Formula> },
    /// `[table...]`
    Union,
    /// `[left, right]`, both read by [`Method::JoinSide`]: one row, with an estimate of the size of their join.
    JoinSize(Sketch),
}

/// Which panes a read uses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    /// Every group.
    Exact,
    /// Every group of these of the keys, which alone come before the measures.
    Regrouped(Vec<usize>),
    /// Groups, with exact measures, among which the heaviest are certain to be. A pane lists `capacity` of them.
    Certified { ranking: Ranking, capacity: usize },
    /// The heaviest groups, with estimated weights.
    Heaviest { ranking: Ranking, sketch: Sketch },
    /// For each group of all keys but the last, an estimate of this fold of the last.
    Sketched { folding: Folding, sketch: Sketch },
    /// One sketch of the measure `weight` by the keys `on`, for [`Relation::JoinSize`].
    JoinSide { on: Vec<usize>, weight: usize, sketch: Sketch },
}

/// The `k` groups with the greatest measure `weight`, in each partition `by` some of the keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ranking {
    pub weight: usize,
    pub k: usize,
    pub by: Vec<usize>,
    pub nulls_first: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fold {
    Merge(Merge),
    Distinct,
    Quantiles {
        ranks: Vec<Number>,
        method: RankMethod,
        as_list: bool,
    },
    /// A list of so many values, the most frequent first.
    Frequent(usize),
    /// An operator plugin.
    Extension(String),
}

/// One aggregate of an [`Relation::Aggregate`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Folding {
    pub fold: Fold,
    /// Missing for a count of rows.
    pub argument: Option<usize>,
    /// A column that says how often each row counts.
    pub weight: Option<usize>,
    /// Present if the function is an estimate in the store itself.
    pub leeway: Option<Leeway>,
}

/// How good a store's own estimate is. It is a grant for any sketch that is no worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Leeway {
    pub epsilon: Number,
    pub delta: Number,
    /// How many values the store keeps. Up to so many, it is exact.
    pub sample: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SortKey {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum JoinKind {
    /// Without conditions, a cross join.
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
    /// An inner join of groups, in which NULL equals NULL.
    Groups,
}

impl Plan {
    /// The input of the limit that a plan ends in.
    pub fn limited(&self) -> Option<NodeId> {
        let mut nodes = std::iter::successors(Some(&self[self.root()]), |node| Some(&self[*node.inputs.first()?]));
        let last = nodes.find(|node| !matches!(node.op, Op::Table(Relation::Project(_))))?;
        matches!(&last.op, Op::Table(Relation::Limit { by, .. }) if by.is_empty()).then(|| last.inputs[0])
    }
}

impl Rollup {
    pub fn width(&self) -> usize {
        self.keys.len() + self.measures.len()
    }

    /// Where each measure of `other` is among these, if this has the same groups and all of them.
    pub fn serves(&self, other: &Self) -> Option<Vec<usize>> {
        let groups = |it: &Self| Digest::of((&it.table, &it.time, &it.filters, &it.keys, it.counts_values));
        (groups(self) == groups(other)).then_some(())?;
        other.measures.iter().map(|wanted| self.measures.iter().position(|own| own == wanted)).collect()
    }
}

impl Fold {
    /// What a family must answer to stand in for this.
    pub fn statistic(&self) -> Option<Statistic> {
        match self {
            Self::Distinct => Some(Statistic::DistinctCount),
            Self::Quantiles { .. } => Some(Statistic::Quantile),
            _ => None,
        }
    }

    pub fn takes(&self, kind: Kind) -> bool {
        match self {
            Self::Merge(Merge::Count) | Self::Distinct | Self::Frequent(_) => true,
            Self::Merge(Merge::Min | Merge::Max) => kind.is_ordered(),
            Self::Merge(Merge::Sum) => kind.is_number() || kind == Kind::Bool,
            Self::Quantiles { .. } | Self::Extension(_) => matches!(kind, Kind::Int { .. } | Kind::Float { .. }),
        }
    }
}

impl Method {
    pub fn sketch(&self) -> Option<(&Sketch, Statistic)> {
        match self {
            Self::Heaviest { sketch, .. } | Self::JoinSide { sketch, .. } => Some((sketch, Statistic::Weight)),
            Self::Sketched { folding, sketch } => Some((sketch, folding.fold.statistic()?)),
            Self::Exact | Self::Regrouped(_) | Self::Certified { .. } => None,
        }
    }
}

pub(super) fn listed<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Display for Measure {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{}({})", self.merge, self.argument.as_deref().unwrap_or("*"))?;
        self.condition.iter().try_for_each(|condition| write!(out, " if {condition}"))
    }
}

impl Display for Folding {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match &self.fold {
            Fold::Merge(merge) => write!(out, "{merge}"),
            Fold::Distinct => write!(out, "distinct count"),
            Fold::Quantiles { ranks, .. } => write!(out, "quantiles({})", listed(ranks.iter().map(|rank| rank.0))),
            Fold::Frequent(count) => write!(out, "{count} most frequent"),
            Fold::Extension(name) => write!(out, "{name}"),
        }?;
        self.argument.iter().try_for_each(|column| write!(out, " of ${column}"))
    }
}

impl Display for Relation {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let columns = |columns: &[usize]| listed(columns.iter().map(|column| format!("${column}")));
        match self {
            Self::Read { rollup, method, .. } => {
                let heap = |ranking: &Ranking| format!("{}-weighted heap panes", rollup.measures[ranking.weight].merge);
                match method {
                    Method::Exact => write!(out, "read panes"),
                    Method::Regrouped(keys) => write!(out, "regroup by ({}) the panes", columns(keys)),
                    Method::JoinSide { on, sketch, .. } => {
                        write!(out, "{}: merge by ({}) the panes", sketch.family, columns(on))
                    }
                    Method::Certified { ranking, .. } => write!(out, "certify candidates from {}", heap(ranking)),
                    Method::Heaviest { ranking, sketch } => {
                        write!(out, "{}: estimate the heaviest from {}", sketch.family, heap(ranking))
                    }
                    Method::Sketched { folding, sketch } => {
                        write!(out, "{}: estimate {folding} from panes", sketch.family)
                    }
                }?;
                let Rollup { table, time, filters, keys, measures, .. } = &**rollup;
                write!(out, " of {} along {time} by ({}): {}", table.name, listed(keys), listed(measures))?;
                filters.iter().try_for_each(|filter| write!(out, "; where {filter}"))
            }
            Self::Project(formulas) => write!(out, "project {}", listed(formulas)),
            Self::Filter(formula) => write!(out, "filter {formula}"),
            Self::Aggregate { keys, folds } => write!(out, "aggregate by {keys} keys: {}", listed(folds)),
            Self::Sort(keys) => {
                let key = |key: &SortKey| format!("${}{}", key.column, if key.descending { " descending" } else { "" });
                write!(out, "sort {}", listed(keys.iter().map(key)))
            }
            Self::Limit { by, offset, count } => {
                let count = count.map_or("all".into(), |count| count.to_string());
                write!(out, "limit {count} from {offset} by ({})", columns(by))
            }
            Self::Join { kind, on, condition, .. } => {
                write!(
                    out,
                    "{kind} join on ({})",
                    listed(on.iter().map(|(left, right)| format!("${left} = ${right}")))
                )?;
                condition.iter().try_for_each(|condition| write!(out, " where {condition}"))
            }
            Self::JoinSize(sketch) => write!(out, "{}: estimate the size of the join", sketch.family),
            Self::Union => write!(out, "union all"),
        }
    }
}
