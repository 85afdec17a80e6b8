//! The answers of a call, checked before anyone relies on them.

use abi_stable::std_types::RVec;

use super::Error;
use super::batch::span;
use super::link::Link;
use crate::abi::{Reply, delimited};
use crate::{Ask, Estimate, Margin};

/// One row of estimates for each output. [`Ask`] says what a row holds.
#[derive(Debug)]
pub struct Estimates {
    offsets: RVec<u32>,
    estimates: RVec<Estimate>,
    margins: RVec<Margin>,
}

impl Estimates {
    pub fn len(&self) -> usize {
        self.margins.len()
    }

    pub fn is_empty(&self) -> bool {
        self.margins.is_empty()
    }

    pub fn row(&self, output: usize) -> &[Estimate] {
        delimited(&self.estimates, &self.offsets, output)
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[Estimate]> {
        (0..self.len()).map(|output| self.row(output))
    }

    /// Set for heavy items and weights; otherwise [`Margin::UNKNOWN`].
    pub fn margin(&self, output: usize) -> Margin {
        self.margins[output]
    }

    /// Sets the plugin aside unless the reply has `outputs` well-formed rows that all `fit`.
    pub(super) fn checked(
        link: &Link,
        reply: Reply,
        outputs: usize,
        fit: impl Fn(&[Estimate]) -> bool,
    ) -> Result<Self, Error> {
        let Reply { offsets, estimates, margins, .. } = reply;
        if offsets.len() != outputs + 1 || margins.len() != outputs || span(&offsets, estimates.len()).is_none() {
            return Err(link.set_aside(format!("it did not return {outputs} answers")));
        }
        if let Some(bad) = estimates.iter().find(|e| !(e.value.is_nan() || (e.lower..=e.upper).contains(&e.value))) {
            return Err(link.set_aside(format!("it returned an estimate outside its own bounds: {bad:?}")));
        }
        if let Some(bad) = margins.iter().find(|m| !(m.error >= 0.0 && m.unlisted_lower <= m.unlisted_upper)) {
            return Err(link.set_aside(format!("it returned an impossible margin: {bad:?}")));
        }
        let all = Self { offsets, estimates, margins };
        if let Some(bad) = all.rows().find(|row| !fit(row)) {
            let (count, first) = (bad.len(), bad.first());
            return Err(link.set_aside(format!("its answer does not fit the ask: {count} estimates, first {first:?}")));
        }
        Ok(all)
    }
}

/// Whether `row` has the form that `ask` calls for.
pub(super) fn fits(ask: &Ask, row: &[Estimate]) -> bool {
    let numbers = || row.iter().all(|estimate| !estimate.value.is_nan());
    let keys = row.iter().map(|estimate| estimate.key);
    match *ask {
        Ask::Quantiles(quantiles) => row.is_empty() || row.len() == quantiles.ranks.len(),
        Ask::HeavyItems(n) => {
            let mut keys: Vec<_> = keys.collect();
            keys.sort_unstable();
            let ranked = row.is_sorted_by(|a, b| a.value >= b.value);
            row.len() <= n as usize && numbers() && ranked && keys.is_sorted_by(|a, b| a < b)
        }
        Ask::Weights(asked) => numbers() && keys.eq(asked.iter().copied()),
        Ask::DistinctCount => matches!(row, [count] if count.value >= 0.0),
        Ask::Entropy => row.len() <= 1 && numbers(),
        Ask::Keys => numbers() && keys.is_sorted_by(|a, b| a < b),
    }
}
