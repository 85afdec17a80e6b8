//! Prometheus as a source. Panes are filled by remote read, so nothing in the store has to change.
//!
//! A [`Scope`] is the store as one kind of caller sees it. It has a feed for each selector that it follows.

mod catalog;
mod feed;
mod follower;
mod head;
mod line;
mod load;
mod messages;
mod profile;
mod push;
mod remote_read;
mod replicas;
mod reply;
mod scan;
mod session;
mod signals;
mod stored;
mod tiles;
mod watch;
mod wire;
mod witness;
mod xor;

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;

pub use super::Allowance;
pub use super::upstream::{Caller, Identity, Upstream};
pub use catalog::{Scope, Sources};
pub use line::Connection;
pub use load::READ_NS_PER_SAMPLE;
pub use profile::{Engine, Profile};
pub use push::{Inbox, LARGEST_INFLATED, Received, Refusal, Version};
pub use replicas::Census;
pub use scan::{FeedScan, Grace, Stamp};
pub use session::Session;
pub use signals::Signals;
#[cfg(test)]
pub use wire::testing;

use crate::archive::Archive;
use crate::panes::PaneStore;

/// What all scopes of one store have in common.
pub struct Prometheus {
    pub upstream: Upstream,
    pub store: Arc<PaneStore>,
    pub archive: Arc<Archive>,
    pub max_staleness: Duration,
    pub recheck: Duration,
    /// How long a plan or a feed lasts without an ask.
    pub idle: Duration,
    pub runtime: tokio::runtime::Handle,
    pub reads: Counter,
    pub census: Census,
    /// Missing unless remote write is on.
    pub inbox: Option<Arc<Inbox>>,
}
