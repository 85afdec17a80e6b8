//! ClickHouse as a source. Panes are filled by ordinary queries over HTTP, so nothing in the store has to change.
//!
//! A [`Session`] is the store as one kind of caller sees it. It has a watch on each table that it reads.

mod definition;
mod fetch;
mod ledger;
mod line;
mod lineage;
mod parts;
mod profile;
mod queries;
mod row_binary;
mod seal;
mod session;
mod storage;
mod watch;

use std::sync::Arc;
use std::time::Duration;

pub use line::Line;
pub use profile::{OLDEST_VERSION, Profile, is_harmless_setting};
pub use session::Session;

use super::upstream::Upstream;
use crate::panes::PaneStore;

/// What all scopes of one store have in common.
pub struct Server {
    pub upstream: Upstream,
    pub store: Arc<PaneStore>,
    pub max_staleness: Duration,
    /// How long a plan, a feed or a watch lasts without an ask.
    pub idle: Duration,
    pub runtime: tokio::runtime::Handle,
    /// The names of the operator plugins.
    pub operators: Vec<String>,
}
