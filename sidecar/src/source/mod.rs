//! Sources fill panes from a store, with the caller's own credentials, and keep them true to it.

pub mod prometheus;
