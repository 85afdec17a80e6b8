//! A real PostgreSQL on loopback, its own tools, and a client that keeps every message.

mod judge;
mod server;
mod tap;
mod tools;
mod wire;

pub use judge::{Pair, same_replies};
pub use server::{Address, Bouncer, Postgres, PostgresOptions};
pub use tap::Tap;
pub use tools::tool;
pub use wire::{Replies, Script, Session};
