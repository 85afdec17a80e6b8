//! The scope of each kind of caller. One is opened only once the store has let that caller in.

use std::sync::Arc;

use foldhash::HashSet;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::model::Result;
use crate::panes::SourceId;
use crate::source::prometheus::{Caller, Prometheus, Scope, Session};

const MOST_SCOPES: u64 = 1024;

pub struct Scopes {
    prometheus: Arc<Prometheus>,
    scopes: Cache<[u8; 32], Arc<OnceCell<Arc<Scope>>>, foldhash::fast::RandomState>,
    /// The callers that have sent a costly query.
    seen: Cache<[u8; 32], (), foldhash::fast::RandomState>,
    /// The sources that were alive at the last tidying.
    alive: Mutex<HashSet<SourceId>>,
}

impl Scopes {
    pub fn new(prometheus: Arc<Prometheus>) -> Self {
        let scopes = Cache::builder().max_capacity(MOST_SCOPES).eviction_policy(EvictionPolicy::lru());
        let scopes = scopes.time_to_idle(prometheus.idle).build_with_hasher(Default::default());
        let seen = Cache::builder().max_capacity(MOST_SCOPES).eviction_policy(EvictionPolicy::lru());
        Self { prometheus, scopes, seen: seen.build_with_hasher(Default::default()), alive: Mutex::default() }
    }

    pub fn get(&self, caller: &Caller) -> Option<Arc<Scope>> {
        let scope = self.scopes.get(&caller.scope)?.get()?.clone();
        if scope.session.is_retired() {
            self.close(caller);
            return None;
        }
        Some(scope)
    }

    pub async fn open(&self, caller: &Caller) -> Result<Arc<Scope>> {
        let cell = self.scopes.get_with(caller.scope, Arc::default);
        let open = || async { Ok(Arc::new(Scope::new(Session::open(self.prometheus.clone(), caller.clone()).await?))) };
        cell.get_or_try_init(open).await.cloned().inspect_err(|_| self.close(caller))
    }

    /// Whether a caller is likely to ask again. One with a header that differs for each request never does.
    pub fn is_lasting(&self, caller: &Caller) -> bool {
        caller.headers.is_empty() && caller.parameters.is_empty()
            || self.get(caller).is_some()
            || !self.seen.entry(caller.scope).or_default().is_fresh()
    }

    pub fn close(&self, caller: &Caller) {
        self.scopes.invalidate(&caller.scope);
    }

    pub fn all(&self) -> Vec<Arc<Scope>> {
        self.scopes.iter().filter_map(|(_, cell)| cell.get().cloned()).collect()
    }

    /// Drops idle feeds, and the panes of all that has gone.
    pub fn tidy(&self) {
        self.scopes.run_pending_tasks();
        let alive: HashSet<_> = self.all().iter().flat_map(|scope| scope.tidy(self.prometheus.idle)).collect();
        let before = std::mem::replace(&mut *self.alive.lock(), alive.clone());
        let gone: HashSet<_> = before.difference(&alive).collect();
        if !gone.is_empty() {
            // What derives from labels is not filed by source, and is quickly made again.
            self.prometheus.store.purge(|key| key.source == SourceId::DERIVED || gone.contains(&key.source));
        }
        self.prometheus.store.tidy();
    }
}
