//! Rewrites a query so that its result stands still while the clock moves and new rows arrive.

use std::ops::Range;

use super::{Dialect, Lowered, Statement};
use crate::model::{Nanos, SECOND, Slice};

/// New rows are taken to be younger than this.
const SETTLED: Nanos = 30 * SECOND;

/// A condition that bounds a window, as places in the statement's text.
pub(super) struct Comparison {
    pub whole: Range<usize>,
    pub column: Range<usize>,
    pub window: Slice,
}

impl Lowered {
    /// The query proper. If it reads the clock or the newest rows, its windows are given fixed bounds in the past.
    pub fn pinned(&self, statement: &Statement, dialect: &dyn Dialect, now: Nanos) -> String {
        let (text, settled) = (&statement.text[..statement.end], now - SETTLED);
        let reads_clock = |it: &Comparison| {
            let condition = text[it.whole.clone()].to_lowercase();
            ["now", "current_", "_timestamp("].iter().any(|word| condition.contains(word))
        };
        if !self.comparisons.iter().any(|it| it.window.end > settled || reads_clock(it)) {
            return text.into();
        }
        let mut comparisons = Vec::from_iter(&self.comparisons);
        comparisons.sort_by_key(|it| it.whole.start);
        let (mut pinned, mut copied) = (String::new(), 0);
        for Comparison { whole, column, window } in comparisons {
            // A named query may be lowered more than once.
            if whole.start >= copied {
                let [start, end] =
                    [window.start, window.end.min(settled)].map(|at| dialect.moment(at.div_euclid(SECOND)));
                let (before, column) = (&text[copied..whole.start], &text[column.clone()]);
                pinned += &format!("{before}({column} >= {start} AND {column} < {end})");
                copied = whole.end;
            }
        }
        pinned + &text[copied..]
    }
}
