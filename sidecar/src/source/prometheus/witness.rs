//! A sample that the store is known to hold. Every read asks for it last.
//!
//! A streamed read has no end marker, so the witness serves as one. It also tells this store from an unlike replica.

use crate::model::{Labels, MatchOp, Matcher, Selector, Slice, Time};

use super::reply::Series;

#[derive(Clone)]
pub struct Witness {
    pub labels: Labels,
    pub time: Time,
    value: f64,
}

/// Plain samples lose the sign of a zero, which chunks keep.
pub fn is_same_value(one: f64, other: f64) -> bool {
    one == other || one.to_bits() == other.to_bits()
}

impl Witness {
    /// The newest sample of a series, if a selector can name it.
    pub fn of(series: &Series) -> Option<Self> {
        let (time, value) = (*series.times.last()?, *series.values.last()?);
        let labels = series.labels.finish();
        let is_text = labels.iter().all(|(name, value)| str::from_utf8(name).and(str::from_utf8(value)).is_ok());
        (is_text && time < Time::MAX).then_some(Self { labels, time, value })
    }

    pub fn selector(&self) -> Selector {
        let text = String::from_utf8_lossy;
        let matchers =
            self.labels.iter().map(|(name, value)| Matcher::for_the_store(&text(name), MatchOp::Equal, &text(value)));
        Selector::new(matchers.collect())
    }

    pub fn slice(&self) -> Slice {
        Slice::new(self.time, self.time + 1)
    }

    /// The number of the query that finds it: a bit for each external label that it has as its own.
    pub fn query(&self, external: &[(String, String)]) -> usize {
        let is_own = |(name, value): &(String, String)| self.labels.get(name) == value.as_bytes();
        external.iter().enumerate().map(|(place, label)| usize::from(is_own(label)) << place).sum()
    }

    pub fn is_in(&self, series: &Series) -> bool {
        series.labels.equals(&self.labels)
            && series.times.binary_search(&self.time).is_ok_and(|place| is_same_value(series.values[place], self.value))
    }
}
