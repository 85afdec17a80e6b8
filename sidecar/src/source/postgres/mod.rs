//! PostgreSQL as a source.
//!
//! Rows are only ever read on a caller's own session, through a [`Line`](line::Line). The `upstream` role only watches:
//! it decodes the log for the times that changed, and reads the catalog for what decoding does not show.

pub mod batch;
mod catalog;
mod commits;
mod decoding;
#[cfg(test)]
mod fuzz;
mod layout;
mod ledger;
pub mod line;
pub mod login;
mod policy;
pub mod probe;
mod replay;
mod resume;
mod rollups;
mod sight;
mod slot;
mod store;
mod texts;
mod trial_slot;
pub mod upstream;
pub mod values;
mod view;
mod wal;
mod watch;
pub mod wire;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::runtime::Handle;

pub use ledger::AppendOnly;
pub use view::{View, Visit};

use self::upstream::Upstream;
use self::watch::Watch;
use crate::model::Nanos;

pub struct Postgres {
    pub upstream: Arc<Upstream>,
    pub max_staleness: Duration,
    pub max_slot_lag: u64,
    pub append_only: Vec<AppendOnly>,
    pub runtime: Handle,
    pub watches: Mutex<HashMap<Place, Arc<Watch>>>,
    pub replay: tokio::sync::Mutex<Option<replay::Replay>>,
}

/// A database on one run of one server. Behind one address there may be several, in turn or at once.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Place {
    pub database: String,
    server_start: Option<Nanos>,
}

impl Postgres {
    /// None is started for a run that cannot wait for it.
    fn watch(self: &Arc<Self>, place: &Place, may_start: bool) -> Option<Arc<Watch>> {
        let mut watches = self.watches.lock();
        if may_start && !watches.contains_key(place) {
            watches.insert(place.clone(), Watch::start(self.clone(), place.clone()).into());
        }
        watches.get(place).cloned()
    }

    /// Stops watching what no one has asked for within `idle`. With a watch go its sessions and its slot.
    pub fn tidy(&self, idle: Duration, is_attended: impl Fn(&Place) -> bool) {
        self.watches.lock().retain(|place, watch| is_attended(place) && watch.tidy(idle));
    }
}

/// A cache that keeps the entries that were used last.
pub fn recent<K, V>(capacity: u64) -> moka::sync::Cache<K, V>
where
    K: std::hash::Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    moka::sync::Cache::builder().max_capacity(capacity).eviction_policy(moka::policy::EvictionPolicy::lru()).build()
}
