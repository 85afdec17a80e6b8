//! Safe handles through which a host calls plugins, by column batch.
//!
//! Handles are cheap to clone and may be used from many threads at once. Arguments are checked before a call and
//! results after it. A plugin that panics or returns bad data is set aside, and every later call fails at once.

mod batch;
mod envelope;
mod estimates;
mod family;
mod link;
mod load;
mod operator;

pub use batch::{Batch, Parts};
pub use estimates::Estimates;
pub use family::{Family, Sketches};
pub use link::{CrashTag, on_set_aside, running_tag};
pub use load::{Linked, LoadError, Plugin};
pub use operator::Operator;

pub use crate::abi::{Part, Window};

/// Why a call gave no result.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The input is outside what the plugin takes, or the grant is one that it cannot meet.
    #[error("{plugin} refused: {reason}")]
    Refused { plugin: String, reason: String },
    /// The plugin does not declare what was asked.
    #[error("{plugin} does not support {what}")]
    Unsupported { plugin: String, what: String },
    /// The caller's arguments do not fit together. The plugin was not called.
    #[error("invalid call of a plugin: {0}")]
    Invalid(&'static str),
    /// The bytes are damaged, or were encoded by another family or version.
    #[error("cannot decode sketches: {0}")]
    Undecodable(String),
    /// The plugin panicked or returned bad data, in this call or an earlier one.
    #[error("{plugin} is set aside: {cause}")]
    Fault { plugin: String, cause: String },
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Invalid(otherwise)) }
}
