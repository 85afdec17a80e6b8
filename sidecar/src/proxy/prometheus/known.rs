//! Lets learned plans outlast the process, so that the first ask of a known query goes to its stored panes.
//!
//! Only the query, its cost to the store and the names of its feeds are kept. The planner chooses anew, so nothing of
//! an earlier grant, pin or plugin comes back.

mod record;

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::record::Record;
use super::Proxy;
use super::from_panes::Patience;
use super::routing::{Ask, dialect};
use crate::archive::{Archive, Shelf};
use crate::config::Operation;
use crate::model::{Digest, Reason, Result, Selector};
use crate::plan::Read;
use crate::proxy::headers::{Granted, Mode};
use crate::proxy::plans::COSTLY;
use crate::source::prometheus::{Allowance, Identity, Scope, Sources};

const SHELF: &[u8] = b"prometheus plans";
/// So many plans are taken up, the newest first, and they may take one part in so many of the pane store's size.
const MOST_PLANS: (usize, u64) = (1024, 64);
const READS_AT_ONCE: usize = 16;
const RECALLING_TAKES: Duration = Duration::from_secs(5);
/// A plan that is in use is written again so many times in each `idle`, to show that it is.
const WRITES_PER_IDLE: u32 = 3;
/// The share of the store's time that taking up stored feeds may cost an ask.
const RESTORING_SHARE: f64 = 0.8;

pub struct Known {
    shelf: Option<Shelf>,
    /// The stored plans whose feeds are not taken up yet, by the key of their asks.
    waiting: Mutex<HashMap<Digest, Arc<Record>>>,
    written: Cache<Digest, (), foldhash::fast::RandomState>,
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

impl Known {
    pub fn new(archive: &Archive, upstream: &str, idle: Duration) -> Self {
        let written = Cache::builder().max_capacity(8 * MOST_PLANS.0 as u64).eviction_policy(EvictionPolicy::lru());
        let lasts = (idle / WRITES_PER_IDLE).min(Duration::from_secs(3600));
        let written = written.time_to_live(lasts).build_with_hasher(Default::default());
        Self { shelf: archive.shelf(&[SHELF, upstream.as_bytes()]), waiting: Mutex::default(), written }
    }

    /// Whether the ask has a stored plan that is not taken up yet.
    pub fn is_waiting(&self, ask: &Ask) -> bool {
        self.waiting.lock().contains_key(&ask.key)
    }

    /// Gives such an ask the standing that it had.
    pub fn greet(&self, ask: &Ask) {
        let Some(record) = self.waiting.lock().get(&ask.key).cloned() else { return };
        let mut standing = ask.standing.lock();
        standing.store_time = standing.store_time.or(record.store_time);
        standing.is_forced |= record.is_forced;
    }

    /// Takes up the stored feeds of the ask's plan, if it has one. Blocks.
    pub fn restore(
        &self,
        ask: &Ask,
        scope: &Scope,
        reads: &[Read],
        patience: Patience,
        cancelled: &CancellationToken,
    ) -> Result<()> {
        let Some(record) = self.waiting.lock().get(&ask.key).cloned() else { return Ok(()) };
        let allowed = record.store_time.filter(|_| patience == Patience::BeatsTheStore);
        let until = allowed.and_then(|time| ask.arrived.checked_add(time.mul_f64(RESTORING_SHARE)));
        let feeds: Vec<Selector> = record.feeds(dialect(Some(scope)));
        let outcome = scope.restore(
            &feeds,
            reads,
            &Allowance { until, gives_up: until, cancelled: cancelled.clone(), awaited_by: None },
        );
        self.tried(ask, outcome);
        outcome
    }

    /// An ask that ran out of time, or met a store that is down, leaves its stored plan to a later one.
    pub fn tried(&self, ask: &Ask, outcome: Result<()>) {
        if !matches!(outcome, Err(Reason::Cold | Reason::Cancelled | Reason::StoreError)) {
            self.waiting.lock().remove(&ask.key);
        }
    }

    /// Stores the plan of an ask that panes have answered, with the store's time for it, measured or estimated.
    pub fn note(&self, ask: &Ask, sources: &Sources, store_time: Duration, is_declared: impl FnOnce() -> bool) {
        let Some(shelf) = &self.shelf else { return };
        let is_forced = ask.standing.lock().is_forced && !is_declared();
        // A cheap plan that nobody has asked for would not be tried anyway.
        if store_time < COSTLY && !is_forced || !self.written.entry(ask.key).or_default().is_fresh() {
            return;
        }
        let record = Record::of(ask, sources.feeds(), (Some(store_time), is_forced), now());
        shelf.put(&record.name(), record.params.query.len(), move || Some(record.encode()));
    }
}

impl Proxy {
    /// Takes up the stored plans, and gets those ready that were in use and need no caller's credentials.
    pub async fn recall(self: Arc<Self>) {
        let mut records = Vec::new();
        for record in self.stored_plans().await {
            if let Ok(query) = self.parse(&record.params.query, dialect(None)).await {
                let key = Ask::key(record.scope, &query, &record.params);
                self.known.waiting.lock().entry(key).or_insert_with(|| {
                    records.push(record.clone());
                    record
                });
            }
        }
        let in_use_from = now().saturating_sub(self.prometheus.idle.as_millis().try_into().unwrap_or(i64::MAX));
        for record in records.iter().filter(|record| record.asked > in_use_from) {
            if let Err(reason) = self.get_ready(record).await {
                tracing::debug!(reason = reason.name(), "a stored plan waits for its first ask");
            }
        }
    }

    async fn stored_plans(&self) -> Vec<Arc<Record>> {
        let Some(shelf) = &self.known.shelf else { return Vec::new() };
        let (until, mut room) =
            (Some(Instant::now() + RECALLING_TAKES), self.shared.store.capacity() as u64 / MOST_PLANS.1);
        let mut items = shelf.list(until).await;
        items.sort_by_key(|item| std::cmp::Reverse(item.written));
        items.retain(|item| item.name.starts_with(record::KIND));
        let fitting = items
            .into_iter()
            .take(MOST_PLANS.0)
            .take_while(|item| room.checked_sub(item.bytes).inspect(|left| room = *left).is_some());
        let reads = fitting.map(|item| async move {
            let record = Record::decode(&shelf.get(&item.name, until).await?.payload);
            if record.is_none() {
                shelf.discard(&item.name);
            }
            record.map(Arc::new)
        });
        let records: Vec<_> = stream::iter(Vec::from_iter(reads)).buffered(READS_AT_ONCE).collect().await;
        records.into_iter().flatten().collect()
    }

    /// Asks the query as its caller would now. No credentials are stored, so that caller must have sent none.
    async fn get_ready(self: &Arc<Self>, record: &Record) -> Result<()> {
        let identities = [Identity::Nothing, Identity::Certificate, Identity::CertificateAndCredentials];
        let mut callers = identities.into_iter().map(|it| self.prometheus.upstream.caller(&HeaderMap::new(), "", it));
        let caller = callers.find(|caller| caller.scope == record.scope).ok_or(Reason::Refused)?;
        (self.shared.control().mode == Operation::Accelerate).then_some(()).ok_or(Reason::Cold)?;
        let wishes = (Mode::Usual, Granted::AsConfigured);
        let ask = Ask::new(self, record.params_at(now()), caller, wishes, false, Instant::now()).await?;
        self.admit(&ask)?;
        // This ask is nobody's, so it must not keep the plan in use for the next start.
        self.known.written.insert(ask.key, ());
        let outcome = self.pace.in_background(self.try_panes(&ask, Patience::Builds)).await;
        outcome.map(|_| ask.standing.lock().answered())
    }

    /// Has the open tiles written before a shutdown.
    pub(super) fn save_at_the_end(self: &Arc<Self>) {
        let proxy = Arc::downgrade(self);
        self.shared.archive.before_closing(move || {
            proxy.upgrade().iter().flat_map(|proxy| proxy.scopes.all()).for_each(|scope| scope.save());
        });
    }
}
