//! Sources fill panes from a store, with the caller's own credentials, and keep them true to it.

mod allowance;
pub mod clickhouse;
pub mod interest;
pub mod postgres;
pub mod prometheus;
pub mod sql;
pub mod upstream;

pub use allowance::{Allowance, Turn};
