//! The PostgreSQL proxy: gives each client a session of its own on the store, and answers from panes where it can.

mod answer;
mod attempt;
mod declared;
mod encode;
mod errands;
mod explain;
mod glance;
mod handshake;
mod relay;
mod request;
mod session;
mod threads;
mod traffic;

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwap;
use bytes::BytesMut;
use foldhash::{HashMap, HashSet};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use explain::explain;

use self::handshake::Gate;
use self::session::Session;
use self::threads::RelayThread;
use super::listener::{Connection, Listener};
use super::pace::Pace;
use super::sql::{Declared, Keeper, Scope};
use super::{Shared, server, upkeep};
use crate::config::{self, DeclaredQuery};
use crate::source::postgres::upstream::Upstream;
use crate::source::postgres::wire::write_report;
use crate::source::postgres::{Place, Postgres, View};

/// The store's own default for authentication.
const GREETING_TIMEOUT: Duration = Duration::from_secs(60);
const MOST_SCOPES: u64 = 256;
const TIDY_EVERY: Duration = Duration::from_secs(1);
/// A build spends much of its turn waiting for its session's client to pause.
const BUILDS_AT_ONCE: usize = 4;

/// Whom to tell of a cancel request, by its key: the session, and the store that it is on.
type Sessions = Mutex<HashMap<Vec<u8>, (Arc<Notify>, Arc<Upstream>)>>;

pub struct Proxy {
    shared: Arc<Shared>,
    postgres: Arc<Postgres>,
    scopes: Cache<Vec<u8>, (Arc<Scope>, Arc<View>)>,
    declared: Vec<Declared>,
    keeper: Arc<Keeper>,
    /// The roles and databases for which the declared queries were lately built.
    logins: Cache<Vec<u8>, ()>,
    /// Keeps the watch that the declared queries of the `upstream` role need.
    own_presence: Mutex<Option<Arc<()>>>,
    idle: Duration,
    release_after: Duration,
    gate: Gate,
    acceptor: Option<TlsAcceptor>,
    /// The one that clients are shown.
    certificate: Option<CertificateDer<'static>>,
    /// Those of all generations.
    sessions: ArcSwap<Sessions>,
    successor: OnceLock<Arc<Self>>,
    address: String,
    pace: Arc<Pace>,
    lingering: Semaphore,
    leaving: Notify,
}

impl Proxy {
    /// Must be called inside the runtime. Nothing reaches the store until a client connects.
    pub fn new(shared: Arc<Shared>, config: &config::Postgres, queries: &[DeclaredQuery]) -> anyhow::Result<Arc<Self>> {
        let upstream = config.client(config.upstream.clone()).context("[postgres]")?;
        let server = config.listen_certificate().server(b"postgresql").context("[postgres]")?;
        let (acceptor, certificate) = server.map(|server| (server.acceptor, server.certificate)).unzip();
        let postgres = Arc::new(Postgres {
            upstream: Arc::new(upstream),
            max_staleness: shared.max_staleness,
            max_slot_lag: config.max_slot_lag.as_u64(),
            append_only: config.append_only.clone(),
            runtime: Handle::current(),
            watches: Mutex::default(),
            replay: Default::default(),
        });
        let scopes = Cache::builder().max_capacity(MOST_SCOPES).eviction_policy(EvictionPolicy::lru());
        let (scopes, idle) = (scopes.time_to_idle(config.idle).build(), config.idle);
        let declared = Declared::all(queries, &crate::sql::postgres::Postgres, &shared)?;
        let (gate, (sessions, leaving)) = (Gate { clients: config.clients.clone() }, Default::default());
        let (lingering, pace) = (Semaphore::new(1), Pace::new(&shared, BUILDS_AT_ONCE));
        Ok(Arc::new(Self {
            keeper: Keeper::new(&shared, "postgres", &declared, idle),
            shared,
            postgres,
            scopes,
            declared,
            logins: Cache::builder().max_capacity(MOST_SCOPES).time_to_live(idle / 2).build(),
            own_presence: Mutex::default(),
            idle,
            release_after: config.release_after,
            gate,
            acceptor,
            certificate,
            sessions,
            successor: OnceLock::new(),
            address: config.upstream.to_string(),
            pace,
            lingering,
            leaving,
        }))
    }

    /// Builds the panes of declared queries, and retires what no one asks for any more. Runs until it is dropped.
    pub async fn keep_up(self: Arc<Self>) {
        self.keeper.load().await;
        let (texts, proxy) = (self.declared.iter().map(|declared| &*declared.statement.text).collect(), self.clone());
        upkeep::keep_up(
            (&self.shared, &self.pace),
            self.idle,
            texts,
            |text| self.build_declared(text),
            move || proxy.tidy(),
        )
        .await
    }

    fn tidy(&self) {
        self.keeper.store(false);
        self.scopes.run_pending_tasks();
        self.scopes.iter().for_each(|(_, (scope, _))| scope.tidy());
        // A slot makes the store refuse to drop its database, which only a client's own session should do.
        let views = self.scopes.iter().map(|(_, (_, view))| view);
        let attended = views.filter(|view| view.unattended_for() < self.release_after);
        let attended: HashSet<_> = attended.map(|view| view.place()).collect();
        self.postgres.tidy(self.idle, |place| attended.contains(place));
        let deserted = self.scopes.iter().filter(|(_, (_, view))| !attended.contains(&view.place()));
        deserted.for_each(|(name, _)| self.scopes.invalidate(&*name));
    }

    /// Sessions outlive a generation. Each moves on to `next` with its next aggregate, if that has the same store.
    pub fn hand_over(self: &Arc<Self>, next: &Arc<Self>) {
        next.sessions.store(self.sessions.load_full());
        self.successor.get_or_init(|| next.clone());
        // A query in flight may yet start a watch.
        let old = Arc::downgrade(self);
        tokio::spawn(async move {
            while let Some(old) = old.upgrade() {
                old.scopes.invalidate_all();
                old.scopes.run_pending_tasks();
                old.postgres.watches.lock().clear();
                drop(old);
                tokio::time::sleep(TIDY_EVERY).await;
            }
        });
    }

    fn latest(mut self: &Arc<Self>) -> &Arc<Self> {
        while let Some(next) = self.successor.get() {
            self = next;
        }
        self
    }

    /// Serves until told to stop, then lets each session finish its transaction.
    pub fn serve(
        mut self: Arc<Self>,
        listener: Listener,
        stop: CancellationToken,
    ) -> io::Result<impl Future<Output = ()>> {
        let (sessions, drained) = (TaskTracker::new(), CancellationToken::new());
        let threads = RelayThread::start_all(&drained)?;
        Ok(async move {
            for RelayThread { runtime, traffic } in threads.iter().cycle() {
                let Some(Connection { stream, peer, place }) = listener.accept(&stop, refusal).await else { break };
                self = self.latest().clone();
                let (proxy, stream, stop, traffic) =
                    (self.clone(), stream.into_std(), stop.child_token(), traffic.clone());
                let session = async move {
                    let _place = place;
                    proxy.serve_client(TcpStream::from_std(stream?)?, peer, stop, traffic).await
                };
                sessions.spawn_on(session, runtime);
            }
            drop(listener);
            sessions.close();
            server::drain(sessions.wait()).await;
            drained.cancel();
        })
    }

    async fn serve_client(
        self: Arc<Self>,
        stream: TcpStream,
        peer: IpAddr,
        stop: CancellationToken,
        traffic: Arc<Notify>,
    ) -> io::Result<()> {
        rustix::net::sockopt::set_socket_keepalive(&stream, true)?;
        let greeting = tokio::time::timeout(GREETING_TIMEOUT, self.greet(stream, peer));
        if let Some(greeted) = stop.run_until_cancelled(greeting).await.transpose()?.transpose()?.flatten() {
            Session::new(self, greeted, traffic).run(stop).await;
        }
        Ok(())
    }

    async fn cancel(&self, key: &[u8]) -> io::Result<()> {
        // The session must hear first. It would take a cancelled read for a failure, and forward the query.
        let session = self.sessions.load().lock().get(key).cloned().inspect(|(cancels, _)| cancels.notify_waiters());
        session.as_ref().map_or(&self.postgres.upstream, |(_, upstream)| upstream).cancel(key).await
    }

    /// Ends Transom's own sessions in the databases that a statement names. They start again with the next query that needs them.
    fn leave_databases(&self, statement: &str) -> Vec<Place> {
        let statement = statement.to_lowercase();
        self.leaving.notify_waiters();
        let is_named = |place: &Place, _: &mut _| statement.contains(&place.database.to_lowercase());
        self.postgres.watches.lock().extract_if(is_named).map(|(place, _)| place).collect()
    }
}

fn refusal(cause: &str) -> Vec<u8> {
    let mut report = BytesMut::new();
    write_report(&mut report, "FATAL", "53300", cause);
    report.into()
}
