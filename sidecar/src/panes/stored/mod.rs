//! The stored forms of panes, as Protocol Buffers. `docs/storage.md` defines them, and a fixture holds them fixed.
//!
//! A stored pane carries the labels of its series, so it means the same to any process. Whatever the bytes, decoding
//! gives a well-formed pane or nothing.

mod accumulators;
#[cfg(test)]
pub mod fuzzing;
mod numbers;
mod samples;
mod series;
#[cfg(test)]
mod tests;

use super::{SeriesId, Weigh};
use crate::model::{Labels, LabelsBuilder};

/// Gives a series its id in the reader's source.
pub type Intern<'a> = &'a mut dyn FnMut(&LabelsBuilder) -> Option<SeriesId>;

pub trait Stored: Weigh + Sized {
    /// `table` has the labels of every series in the pane.
    fn encode(&self, table: &[Labels]) -> Vec<u8>;

    fn decode(payload: bytes::Bytes, intern: Intern) -> Option<Self>;
}
