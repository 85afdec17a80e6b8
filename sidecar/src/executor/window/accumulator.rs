//! The exact accumulators. Each is built by the code that answers from it, so it merges as it evaluates.

use super::timeline::Timeline;
use super::{counters, extremes, spread, sums};
use crate::model::Result;
use crate::plan::WindowFunction;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Accumulator {
    /// The two halves of the sum, and the sum of magnitudes.
    Sum,
    /// The least and the greatest value.
    Extremes,
    /// The mean, and the sum of squared distances from it.
    Spread,
    /// The first and last value, and what resets between them took away.
    Counter,
    /// The first and last value, and how often the value fell.
    Resets,
    /// The first and last value, and how often the value changed.
    Changes,
}

impl Accumulator {
    /// The accumulator that can stand in for samples under `function`, if one can.
    pub fn serving(function: &WindowFunction) -> Option<Self> {
        use WindowFunction::*;
        match function {
            SumOverTime | AvgOverTime => Some(Self::Sum),
            MinOverTime | MaxOverTime => Some(Self::Extremes),
            StddevOverTime | StdvarOverTime => Some(Self::Spread),
            Rate | Increase | Delta | CountOverTime | LastOverTime | PresentOverTime => Some(Self::Counter),
            Resets => Some(Self::Resets),
            Changes => Some(Self::Changes),
            Latest | LatestTime | Irate | Idelta | Deriv | PredictLinear | QuantileOverTime | Extension(_) => None,
        }
    }

    /// Stored panes go by this name, so a change in what a state means needs a new one.
    pub fn stored_kind(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Extremes => "extremes",
            Self::Spread => "spread",
            Self::Counter => "counter",
            Self::Resets => "resets",
            Self::Changes => "changes",
        }
    }

    /// The state that stands for a whole timeline, which is not empty.
    pub fn state_of(self, timeline: &Timeline) -> Result<[f64; 3]> {
        match self {
            Self::Sum => sums::state_of(timeline),
            Self::Extremes => Ok(extremes::state_of(timeline)),
            Self::Spread => Ok(spread::state_of(timeline)),
            Self::Counter | Self::Resets | Self::Changes => Ok(counters::state_of(self, timeline)),
        }
    }
}
