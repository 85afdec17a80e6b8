//! The scope of each kind of caller. One is opened only once the store has let that caller in.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use moka::policy::EvictionPolicy;
use moka::sync::Cache;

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
    /// How many scopes there were at the last tidying.
    counted: AtomicUsize,
}

impl Scopes {
    pub fn new(prometheus: Arc<Prometheus>) -> Self {
        let scopes = Cache::builder().max_capacity(MOST_SCOPES).eviction_policy(EvictionPolicy::lru());
        let scopes = scopes.time_to_idle(prometheus.idle).build_with_hasher(Default::default());
        let seen = Cache::builder().max_capacity(MOST_SCOPES).eviction_policy(EvictionPolicy::lru());
        Self { prometheus, scopes, seen: seen.build_with_hasher(Default::default()), counted: 0.into() }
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
        let scopes = self.all();
        let has_shrunk = self.counted.swap(scopes.len(), Relaxed) > scopes.len();
        if scopes.iter().fold(has_shrunk, |gone, scope| gone | scope.tidy(self.prometheus.idle)) {
            // What derives from labels is not filed by source, and is quickly made again.
            self.prometheus.store.forget([SourceId::DERIVED]);
        }
        self.prometheus.store.tidy();
        self.prometheus.inbox.iter().for_each(|inbox| inbox.tidy());
    }
}
