//! The scenes of the two SQL stores.

pub mod cases;
pub mod dashboard;
pub mod pgbench;
pub mod sweep;

use std::time::Duration;

use super::table::{distinct, median};
use crate::sql::Trial;

/// Some trials of one query.
struct Outcome {
    routes: String,
    /// `exact`, the family that estimated it, or that it was wrong.
    answer: String,
    wrong: usize,
    transom: Duration,
    store: Duration,
}

impl Outcome {
    fn of(trials: &[Trial]) -> Self {
        let errors = trials.iter().filter_map(|trial| trial.verdict.as_ref().err());
        let wrong = errors.inspect(|error| eprintln!("Wrong answer: {error:#}")).count();
        let ours = || trials.iter().map(|trial| &trial.accelerated);
        Self {
            routes: distinct(ours().map(|answer| &*answer.route)),
            answer: if wrong > 0 { "**wrong**".into() } else { distinct(ours().map(|answer| &*answer.accuracy)) },
            wrong,
            transom: median(ours().map(|answer| answer.elapsed)),
            store: median(trials.iter().map(|trial| trial.direct.elapsed)),
        }
    }

    fn speedup(&self) -> f64 {
        self.store.div_duration_f64(self.transom)
    }
}
