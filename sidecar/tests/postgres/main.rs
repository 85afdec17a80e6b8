//! Runs the `transom` binary in front of a real PostgreSQL, which judges every answer.

mod access;
mod changes;
mod drivers;
mod faults;
mod leaving;
mod meaning;
mod memory;
mod plans;
mod protocol;
mod random;
mod restart;
mod security;
mod sessions;
mod setup;
