//! One client's session, from the store's first ReadyForQuery to its end.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use postgres_protocol::escape::escape_literal;
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;

use super::Proxy;
use super::glance::Interest;
use super::handshake::Greeted;
use super::relay::{Pause, Relay};
use crate::source::postgres::batch::{Batch, Format};
use crate::source::postgres::line::Errand;
use crate::source::postgres::wire::{write, write_report};

/// How long a client must have been silent before its session is borrowed: the first of these, doubling up to
/// the second while errands have to give way.
const LULLS: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(640));
/// How long a session may outlast its client to finish building panes.
const LINGER: Duration = Duration::from_secs(120);
/// How long a read may wait behind a statement that Transom knows nothing of.
const AWAY: Duration = Duration::from_secs(3);
const LAST_WORDS: Duration = Duration::from_secs(5);
const SLOT_DROPS_WITHIN: Duration = Duration::from_secs(1);
const OWN_SLOTS: &str = "SELECT 1 FROM pg_catalog.pg_replication_slots
    WHERE database OPERATOR(pg_catalog.=) $1 AND pg_catalog.starts_with(slot_name, 'transom_')";
const END_SLOTS: &str = "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots
    WHERE database = current_database() AND temporary AND starts_with(slot_name, 'transom_')";
/// Gives up what others could be waiting for, and tells whether the session takes a place that is rationed.
const LET_GO: &str = "UNLISTEN *; DISCARD TEMP; SELECT pg_catalog.pg_advisory_unlock_all(), rolconnlimit, datconnlimit
    FROM pg_catalog.pg_roles, pg_catalog.pg_database
    WHERE rolname OPERATOR(pg_catalog.=) session_user AND datname OPERATOR(pg_catalog.=) pg_catalog.current_database()";

pub struct Session {
    pub(super) proxy: Arc<Proxy>,
    pub(super) relay: Relay,
    pub(super) key: Vec<u8>,
    pub(super) cancels: Arc<Notify>,
    pub(super) sender: mpsc::UnboundedSender<Errand>,
    pub(super) errands: mpsc::UnboundedReceiver<Errand>,
    /// Errands for when the client is silent.
    pub(super) waiting: VecDeque<Errand>,
    pub(super) asking: super::answer::Asking,
    lull: Duration,
}

impl Session {
    pub fn new(proxy: Arc<Proxy>, greeted: Greeted, traffic: Arc<Notify>) -> Self {
        let Greeted { client, store, is_replication, login, key, settings } = greeted;
        let mut relay = Relay::new(client, store, is_replication, proxy.shared.clone(), traffic);
        settings.iter().for_each(|report| relay.traffic.received(report.tag(), report.body()));
        let ((sender, errands), (cancels, waiting, asking)) = (mpsc::unbounded_channel(), Default::default());
        proxy.sessions.load().lock().insert(key.clone(), (Arc::clone(&cancels), proxy.postgres.upstream.clone()));
        let session = Self { proxy, relay, key, cancels, sender, errands, waiting, asking, lull: LULLS.0 };
        if !is_replication {
            session.build_declared(login);
        }
        session
    }

    pub async fn run(mut self, stop: CancellationToken) {
        let outcome = self.relay_until(&stop).await;
        let _ = tokio::time::timeout(LAST_WORDS, self.relay.client.close()).await;
        match outcome {
            Ok(()) => {
                let _ = stop.run_until_cancelled(tokio::time::timeout(LINGER, self.linger())).await;
                write(&mut self.relay.store.output, b'X', |_| ());
            }
            Err(error) => {
                tracing::trace!(%error, "a session ended");
                // The store would notice only once it had rows to send.
                if self.asking.is_reading() {
                    let _ = self.proxy.postgres.upstream.cancel(&self.key).await;
                }
            }
        }
        let _ = tokio::time::timeout(LAST_WORDS, self.relay.store.close()).await;
    }

    /// Succeeds if it leaves the store's session idle.
    async fn relay_until(&mut self, stop: &CancellationToken) -> io::Result<()> {
        let (mut stopped, mut is_stopping) = (std::pin::pin!(stop.cancelled()), false);
        loop {
            let wants_lull = is_stopping || !self.waiting.is_empty();
            let lull = if is_stopping { LULLS.0 } else { self.lull };
            tokio::select! {
                biased;
                pause = poll_fn(|context| self.relay.poll(context)) => match pause? {
                    Pause::Before(Interest::Aggregate, len) => self.consider(len).await?,
                    Pause::Before(interest, len) => {
                        self.prepare_for(interest, len).await?;
                        self.relay.release();
                    }
                    Pause::Timed(has_succeeded) => self.learn(has_succeeded),
                    Pause::Left => return Ok(()),
                },
                errand = self.errands.recv() => self.waiting.extend(errand),
                () = &mut stopped, if !is_stopping => is_stopping = true,
                () = async { tokio::time::sleep(lull).await }, if wants_lull => {
                    let is_in_transaction = self.relay.traffic.status != b'I';
                    self.waiting.retain(|errand| !is_in_transaction && !errand.is_overdue());
                    // Other sessions may be waiting for the same panes, and this statement may be waiting for them.
                    let is_away = !self.relay.traffic.is_quiet() && !self.asking.is_reading();
                    self.waiting.retain(|errand| !is_away || errand.made.elapsed() < AWAY);
                    let is_silent = |at: Instant| is_stopping || at.elapsed() >= lull;
                    if !self.relay.is_idle() || !self.relay.traffic.finished.is_none_or(is_silent) {
                        continue;
                    }
                    if is_stopping {
                        write_report(&mut self.relay.client.output, "FATAL", "57P01", "Transom is shutting down");
                        return Ok(());
                    }
                    let gave_way = self.use_leisure(true).await?;
                    self.lull = if gave_way { (2 * lull).min(LULLS.1) } else { LULLS.0 };
                }
            }
        }
    }

    async fn prepare_for(&mut self, interest: Interest, len: usize) -> io::Result<()> {
        if interest == Interest::Database {
            let proxy = self.proxy.latest().clone();
            for place in proxy.leave_databases(&String::from_utf8_lossy(&self.relay.client.input[..len])) {
                // A slot that is still being made does not notice that its session has closed.
                let end_slots = async {
                    proxy.postgres.upstream.log_in(&place, &[]).await?.run(Batch::default().query(END_SLOTS)).await
                };
                drop(tokio::time::timeout(SLOT_DROPS_WITHIN, end_slots).await);
                self.await_no_slot(&place.database).await?;
            }
        } else if self.relay.traffic.status != b'E' {
            // As settings of the store's, the labels can be read in any way that a client reads settings.
            let (route, mut batch) = (&self.relay.route, Batch::default());
            let (name, reason) = route.names();
            batch.close();
            for (label, value) in [("route", name), ("reason", reason), ("guarantee", &route.accuracy())] {
                batch.command(&format!("SET transom.{label} = {}", escape_literal(value)));
            }
            drop(self.run_now(batch.sync()).await?);
        }
        Ok(())
    }

    /// The store waits for other sessions to leave a database, but not for a slot to be dropped.
    async fn await_no_slot(&mut self, database: &str) -> io::Result<()> {
        let (mut batch, began) = (Batch::default(), Instant::now());
        batch.close().statement(OWN_SLOTS, &[database], Format::Text).sync();
        while self.relay.traffic.is_idle() && began.elapsed() < SLOT_DROPS_WITHIN {
            if !self.run_now(&batch).await?.is_ok_and(|replies| replies.results.iter().any(|slots| slots.len > 0)) {
                break;
            }
            tokio::time::sleep(LULLS.0).await;
        }
        Ok(())
    }

    /// A client that connects for each query would otherwise never get panes. One session at a time may stay on.
    async fn linger(&mut self) -> io::Result<()> {
        let proxy = self.proxy.clone();
        let is_needed = self.asking.is_warming();
        let Some(_place) = is_needed.then(|| proxy.lingering.try_acquire().ok()).flatten() else { return Ok(()) };
        let let_go = self.run_now(Batch::default().query(LET_GO)).await?;
        let limits = let_go.ok().and_then(|replies| replies.results.first()?.first());
        if limits.is_none_or(|[_, role, database]| role != "-1" || database != "-1") {
            return Ok(());
        }
        let stay = async {
            while self.asking.is_warming() {
                if self.waiting.is_empty() {
                    self.waiting.extend(tokio::time::timeout(LULLS.0, self.errands.recv()).await.ok().flatten());
                }
                self.use_leisure(false).await?;
            }
            Ok(())
        };
        tokio::select! {
            stayed = stay => stayed,
            () = proxy.leaving.notified() => proxy.postgres.upstream.cancel(&self.key).await,
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.proxy.sessions.load().lock().remove(&self.key);
    }
}
