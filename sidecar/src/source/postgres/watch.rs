//! Watches the tables of one database that queries ask for, as long as they do.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::catalog::{Catalog, Moment};
use super::commits::Commits;
use super::ledger::Ledger;
use super::{Place, Postgres};
use crate::model::{Digest, Reason, Result};

/// The store is looked at this share of `max_staleness` apart, so that a query seldom waits for a look.
const PERIOD_SHARE: f64 = 0.4;
const PERIODS: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(2));
/// Between looks that a waiting query asks for.
const HURRIED: Duration = Duration::from_millis(5);
const RECONNECT_AFTER: Duration = Duration::from_secs(5);
const MOST_TABLES: usize = 1024;

/// What the catalog said of a table and of all around it.
#[derive(Clone, PartialEq)]
pub struct Standing {
    /// With its schema.
    pub name: (String, String),
    pub fingerprint: Digest,
    pub indexed: Vec<String>,
    /// The time columns that are best to slice it by.
    pub preferred: Vec<String>,
    /// Of roles, and of what users have defined.
    pub surroundings: Digest,
}

#[derive(Default)]
struct Board {
    ledgers: Mutex<HashMap<u32, Arc<Mutex<Ledger>>>>,
    is_look_wanted: Arc<Notify>,
    /// Changes after each look, to the reason if it failed.
    looked: watch::Sender<Option<Reason>>,
}

pub struct Watch {
    board: Arc<Board>,
    _task: AbortOnDropHandle<()>,
}

impl Watch {
    pub fn start(postgres: Arc<Postgres>, place: Place) -> Self {
        let (board, runtime) = (Arc::<Board>::default(), postgres.runtime.clone());
        let task = runtime.spawn(keep_watch(postgres, place, board.clone()));
        Self { board, _task: AbortOnDropHandle::new(task) }
    }

    /// The table's ledger once it holds all that was committed at `as_of`.
    pub async fn ledger(&self, oid: u32, as_of: Instant, patience: Duration) -> Result<(Arc<Mutex<Ledger>>, Standing)> {
        let ledger = {
            let mut ledgers = self.board.ledgers.lock();
            if ledgers.len() >= MOST_TABLES && !ledgers.contains_key(&oid) {
                return Err(Reason::OverBudget);
            }
            ledgers.entry(oid).or_insert_with(|| Arc::new(Ledger::new(oid).into())).clone()
        };
        let mut looks = self.board.looked.subscribe();
        let wait = async {
            for attempt in 0u32.. {
                looks.borrow_and_update().map_or(Ok(()), Err)?;
                if let Some(standing) = ledger.lock().standing(as_of)? {
                    return Ok(standing);
                }
                if attempt > 1 {
                    tokio::time::sleep(HURRIED).await;
                }
                self.board.is_look_wanted.notify_one();
                looks.changed().await.map_err(|_| Reason::Internal)?;
            }
            Err(Reason::Cold)
        };
        let standing = tokio::time::timeout(patience, wait).await.unwrap_or(Err(Reason::Cold))?;
        Ok((ledger, standing))
    }

    pub fn known_ledger(&self, oid: u32) -> Option<Arc<Mutex<Ledger>>> {
        self.board.ledgers.lock().get(&oid).cloned()
    }

    /// Forgets the tables that no one has asked for. Returns whether any are left.
    pub fn tidy(&self, idle: Duration) -> bool {
        let mut ledgers = self.board.ledgers.lock();
        ledgers.retain(|_, ledger| ledger.lock().asked.elapsed() < idle);
        !ledgers.is_empty()
    }
}

async fn keep_watch(postgres: Arc<Postgres>, place: Place, board: Arc<Board>) {
    let (database, mut complaint) = (&place.database, String::new());
    loop {
        let Err(error) = look_until_failure(&postgres, &place, &board).await;
        board.looked.send_replace(Some(Reason::NoDecoding));
        board.ledgers.lock().values().for_each(|ledger| ledger.lock().lose_track());
        if std::mem::replace(&mut complaint, format!("{error:#}")) != complaint {
            tracing::warn!("cannot watch `{database}` as the `upstream` role, so it gets no panes: {complaint}");
        }
        tokio::time::sleep(RECONNECT_AFTER).await;
        // Its sessions may have been ended to let the database be dropped, so only a new query brings them back.
        board.is_look_wanted.notified().now_or_never();
        board.looked.send_replace(None);
        board.is_look_wanted.notified().await;
    }
}

async fn look_until_failure(
    postgres: &Postgres,
    place: &Place,
    board: &Board,
) -> anyhow::Result<std::convert::Infallible> {
    let (mut catalog, mut commits) = (Catalog::open(&postgres.upstream, place).await?, Commits::new());
    let period = postgres.max_staleness.mul_f64(PERIOD_SHARE).clamp(PERIODS.0, PERIODS.1);
    let mut previous = None::<Moment>;
    loop {
        // A table that is added during this look waits for the next.
        let (oids, ledgers): (Vec<u32>, Vec<_>) = board.ledgers.lock().clone().into_iter().unzip();
        let moment = catalog.moment(&commits.name).await?;
        let before = previous.replace(moment.clone());
        // Every change, to a definition too, ends a transaction.
        let has_moved = before.as_ref().is_none_or(|before| before.snapshot != moment.snapshot);
        let news = commits.news((postgres, place), &mut catalog, &moment, &board.is_look_wanted).await?;
        let mut definitions = None;
        if has_moved || ledgers.iter().any(|ledger| ledger.lock().is_undefined()) {
            definitions = Some(catalog.definitions(&oids).await?);
        }
        let appended_since = before.filter(|_| has_moved).map(|before| before.clock);
        for (oid, ledger) in oids.iter().zip(&ledgers) {
            let mut ledger = ledger.lock();
            if let Some(definitions) = &mut definitions {
                let members = definitions.tables.remove(oid).unwrap_or_default();
                ledger.define(members, definitions.surroundings);
            }
            match (&news, ledger.declaration(&place.database, &postgres.append_only)) {
                (Ok(news), _) => ledger.record_decoded(news, &commits.name),
                (Err(_), Some(declaration)) => ledger.record_declared(declaration, appended_since, &moment),
                (Err(reason), None) => ledger.record_nothing(*reason),
            }
        }
        board.looked.send_replace(None);
        let _ = tokio::time::timeout(period, board.is_look_wanted.notified()).await;
    }
}
