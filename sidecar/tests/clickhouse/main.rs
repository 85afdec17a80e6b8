//! Black-box tests of the `transom` binary in front of ClickHouse's real engine.
//!
//! The store judges every answer, and tests assert the route too: a forwarded query always agrees with the store.

mod access;
mod changes;
mod clusters;
mod faults;
mod language;
mod many_groups;
mod protocol;
mod random;
mod restart;
mod setup;
mod summaries;
mod wire;
