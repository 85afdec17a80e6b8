//! The columnar inputs of a call, and their checks.

use super::{Error, Part, Sketches, require};

/// Raw items for several states. State `i` gets those from `offsets[i]` up to `offsets[i + 1]`.
///
/// Either column may be empty: see [`Items::weighted`](crate::Items::weighted). Quantiles read only `values`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Batch<'a> {
    pub offsets: &'a [u32],
    pub keys: &'a [u64],
    pub values: &'a [f64],
}

/// The states that make up several outputs. Output `i` gets the parts from `offsets[i]` up to `offsets[i + 1]`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Parts<'a> {
    pub columns: &'a [&'a Sketches],
    pub offsets: &'a [u32],
    pub parts: &'a [Part],
}

/// The range that `offsets` span, if they ascend within `length`.
pub(super) fn span(offsets: &[u32], length: usize) -> Option<std::ops::Range<usize>> {
    let at = |offset: Option<&u32>| offset.map_or(0, |&offset| offset as usize);
    let range = at(offsets.first())..at(offsets.last());
    (offsets.is_sorted() && range.end <= length).then_some(range)
}

impl<'a> Batch<'a> {
    pub fn states(&self) -> usize {
        self.offsets.len().saturating_sub(1)
    }

    /// Checks the batch's shape, and returns the weights in use.
    pub(super) fn checked_weights(&self) -> Result<&'a [f64], Error> {
        let (keys, values) = (self.keys.len(), self.values.len());
        require(keys == values || keys == 0 || values == 0, "keys and values differ in length")?;
        let used = span(self.offsets, keys.max(values)).ok_or(Error::Invalid("offsets do not delimit the items"))?;
        Ok(if keys == values { &self.values[used] } else { &[] })
    }
}

impl Parts<'_> {
    pub fn outputs(&self) -> usize {
        self.offsets.len().saturating_sub(1)
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let used = span(self.offsets, self.parts.len()).ok_or(Error::Invalid("offsets do not delimit the parts"))?;
        let exists =
            |part: &Part| self.columns.get(part.column as usize).is_some_and(|c| (part.row as usize) < c.len());
        require(self.parts[used].iter().all(exists), "a part names a state that does not exist")
    }
}
