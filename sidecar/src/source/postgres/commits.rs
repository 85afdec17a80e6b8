//! Turns a slot's stream into the transactions that readers can see, and knows up to when that list is complete.
//!
//! The two orders differ. A commit is decoded once it is flushed: usually before readers see it, but after they do
//! if `synchronous_commit` is off. Panes that were refilled in between would miss it for good.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::catalog::{Catalog, Moment, Snapshot};
use super::decoding::Transaction;
use super::replay::Bookmark;
use super::slot::{Lsn, Slot};
use super::{Place, Postgres};
use crate::model::{Reason, Result};

/// How long a look at the store waits for decoding to catch up.
const CATCH_UP: Duration = Duration::from_millis(50);
const RETRY_AFTER: Duration = Duration::from_secs(30);
const MOST_UNSETTLED: usize = 1024;

struct Stream {
    slot: Slot,
    /// Transactions that were open when the slot was ready, and that it has not shown.
    unknown: Vec<u32>,
    /// Decoded, but not yet visible.
    pending: Vec<Transaction>,
    /// Moments at which a commit may have been visible that is not decoded yet.
    unsettled: VecDeque<Moment>,
    settled: Option<(Instant, Snapshot)>,
    /// All that any transaction wrote before this has been told, or was rolled back.
    horizon: Option<Lsn>,
    /// The next horizon, which holds once all transactions before this id have been told.
    awaited: Option<(Lsn, u32)>,
}

enum State {
    Off { retry: Instant },
    Starting(AbortOnDropHandle<()>, tokio::sync::oneshot::Receiver<anyhow::Result<Slot>>),
    On(Stream),
}

pub struct Commits {
    state: State,
    /// Of the latest slot.
    pub name: String,
    /// The last cause that was logged.
    complaint: String,
}

pub struct News {
    pub transactions: Vec<Transaction>,
    /// All that was visible at this time has now been told.
    pub complete_at: Option<Instant>,
    pub bookmark: Option<Bookmark>,
}

impl Commits {
    pub fn new() -> Self {
        Self { state: State::Off { retry: Instant::now() }, name: String::new(), complaint: String::new() }
    }

    /// `started` is notified when a slot that this call begins to make is ready.
    pub async fn news(
        &mut self,
        (postgres, place): (&Postgres, &Place),
        catalog: &mut Catalog,
        moment: &Moment,
        started: &Arc<Notify>,
    ) -> anyhow::Result<Result<News>> {
        let database = &*place.database;
        let is_lagging = moment.retained > postgres.max_slot_lag;
        if let Some(cause) = moment.obstacle.or(is_lagging.then_some("the slot kept more WAL than `max_slot_lag`")) {
            if !matches!(self.state, State::Off { .. }) {
                catalog.drop_slot(&self.name).await?;
            }
            return Ok(Err(self.stop(database, cause.into())));
        }
        match &mut self.state {
            State::Off { retry } if *retry > Instant::now() => return Ok(Err(Reason::NoDecoding)),
            State::Off { .. } => {
                self.name = Slot::fresh_name()?;
                let slot = Slot::create(postgres.upstream.clone(), place.clone(), self.name.clone());
                let ((sender, receiver), started) = (tokio::sync::oneshot::channel(), started.clone());
                let task = tokio::spawn(async move {
                    drop(sender.send(slot.await));
                    started.notify_one();
                });
                self.state = State::Starting(AbortOnDropHandle::new(task), receiver);
            }
            State::Starting(_task, receiver) => match receiver.try_recv() {
                Ok(Ok(slot)) => {
                    // One of these may have committed before the slot's start, and still be waiting for a standby.
                    let unknown = catalog.writers().await?;
                    let (pending, unsettled, settled, horizon, awaited) = Default::default();
                    self.state = State::On(Stream { slot, unknown, pending, unsettled, settled, horizon, awaited });
                    self.complaint.clear();
                    started.notify_one();
                }
                Ok(Err(error)) => return Ok(Err(self.stop(database, format!("{error:#}")))),
                Err(_) => {}
            },
            State::On(stream) => {
                return Ok(stream
                    .news(moment, &catalog.crash_mark)
                    .await
                    .map_err(|error| self.stop(database, format!("{error:#}"))));
            }
        }
        Ok(Err(if self.complaint.is_empty() { Reason::Cold } else { Reason::NoDecoding }))
    }

    fn stop(&mut self, database: &str, cause: String) -> Reason {
        if cause != self.complaint {
            tracing::warn!("no logical decoding in `{database}`: {cause}. Only `append_only` tables get panes");
        }
        (self.state, self.complaint) = (State::Off { retry: Instant::now() + RETRY_AFTER }, cause);
        Reason::NoDecoding
    }
}

impl Stream {
    async fn news(&mut self, moment: &Moment, crash_mark: &str) -> anyhow::Result<News> {
        if !self.is_unchanged(moment) {
            let _ = tokio::time::timeout(CATCH_UP, self.slot.reach(moment.flushed)).await;
        }
        let position = self.slot.position()?;
        self.pending.extend(self.slot.take());
        self.unknown.retain(|&xid| self.pending.iter().all(|decoded| decoded.xid != xid));
        let ended = self.unknown.extract_if(.., |&mut xid| moment.snapshot.shows(xid));
        self.pending.extend(ended.map(|xid| Transaction { xid, is_opaque: true, ..<_>::default() }));
        if self.unsettled.len() < MOST_UNSETTLED || position >= moment.inserted {
            self.unsettled.push_back(moment.clone());
        }
        let is_settled = |earlier: &Moment| {
            position >= earlier.inserted || position >= moment.flushed && earlier.at + moment.flush_delay <= moment.at
        };
        if let Some(last) = self.unsettled.iter().rposition(is_settled) {
            self.settled = self.unsettled.drain(..=last).next_back().map(|moment| (moment.at, moment.snapshot));
        }
        if self.is_unchanged(moment) {
            self.settled = Some((moment.at, moment.snapshot.clone()));
            self.unsettled.clear();
        }
        let transactions = self.pending.extract_if(.., |transaction| moment.snapshot.shows(transaction.xid)).collect();
        let newest = (moment.inserted, moment.unassigned);
        let is_told = |&(_, xid): &(_, u32)| self.settled.as_ref().is_some_and(|(_, it)| it.shows_all_before(xid));
        self.horizon = [Some(newest), self.awaited].into_iter().flatten().find(is_told).map(|it| it.0).or(self.horizon);
        self.awaited = self.awaited.filter(|awaited| !is_told(awaited)).or(Some(newest));
        let bookmark = self.horizon.map(|position| Bookmark::Log { position, crash_mark: crash_mark.into() });
        Ok(News { transactions, complete_at: self.settled.as_ref().map(|(at, _)| *at), bookmark })
    }

    /// Whether no transaction has ended since the last settled moment.
    fn is_unchanged(&self, moment: &Moment) -> bool {
        self.settled.as_ref().is_some_and(|(_, snapshot)| *snapshot == moment.snapshot)
    }
}
