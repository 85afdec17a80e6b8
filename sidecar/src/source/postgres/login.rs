//! Transom's own sessions, as the `upstream` role. They watch for changes, and never run a caller's text.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;

use super::Place;
use super::batch::{Batch, Replies, Rows};
use super::upstream::{Party, Upstream};
use super::wire::{Link, malformed, write};

pub(super) const APPLICATION: &str = "transom";
const TIMEOUT: Duration = Duration::from_secs(10);
/// A balancer may hand out other servers first.
const MOST_TRIES: usize = 8;
const SERVER_START: &str = "SELECT (extract(epoch FROM pg_postmaster_start_time()) * 1000000000)::int8";

/// The codes of the store's authentication requests.
pub mod request {
    pub const OK: u32 = 0;
    pub const CLEARTEXT: u32 = 3;
    pub const MD5: u32 = 5;
    pub const SASL: u32 = 10;
    pub const SASL_CONTINUE: u32 = 11;
    pub const SASL_FINAL: u32 = 12;
}

impl Upstream {
    pub async fn log_in(&self, place: &Place, settings: &[(&str, &str)]) -> anyhow::Result<Link> {
        let guarded = [
            // No one else's function or operator may run as this role.
            ("search_path", "pg_catalog"),
            ("default_transaction_read_only", "on"),
            ("default_transaction_isolation", "read committed"),
        ];
        for _ in 0..MOST_TRIES {
            let mut link = self.start_session(&place.database, &[&guarded, settings].concat()).await?;
            let results = tokio::time::timeout(TIMEOUT, link.run(Batch::default().query(SERVER_START))).await??;
            let [start] = results.first().and_then(Rows::first).context("no start time")?;
            if place.server_start == Some(start.parse()?) {
                return Ok(link);
            }
            write(&mut link.output, b'X', |_| ());
            link.close().await?;
        }
        bail!("`upstream` leads to another server than the one that the caller has reached")
    }

    /// With the role's own settings, for a query of the operator's.
    pub async fn log_in_as_caller(&self, database: &str) -> anyhow::Result<Link> {
        self.start_session(database, &[]).await
    }

    async fn start_session(&self, database: &str, settings: &[(&str, &str)]) -> anyhow::Result<Link> {
        ensure!(!self.url.user.is_empty(), "`upstream` names no role");
        let mut link = self.connect(Party::Transom).await?.link;
        let usual = [
            ("user", &*self.url.user),
            ("database", database),
            ("application_name", APPLICATION),
            ("client_encoding", "UTF8"),
        ];
        frontend::startup_message(usual.into_iter().chain(settings.iter().copied()), &mut link.output)?;
        tokio::time::timeout(TIMEOUT, self.authenticate(&mut link)).await??;
        Ok(link)
    }

    async fn authenticate(&self, link: &mut Link) -> anyhow::Result<()> {
        let password = || self.url.password.as_deref().map(str::as_bytes).context("`upstream` has no password");
        let mut scram = None;
        loop {
            let message = link.receive().await?;
            let (mut body, out) = (message.body(), &mut link.output);
            match (message.tag(), body.u32(), &mut scram) {
                (b'E', ..) => bail!(message.field(b'M')),
                (b'Z', _, None) => return Ok(()),
                (b'R', Some(request::OK), None) => {}
                (b'R', Some(request::CLEARTEXT), None) => frontend::password_message(password()?, out)?,
                (b'R', Some(request::MD5), None) => {
                    let hash = md5_hash(self.url.user.as_bytes(), password()?, body.array().context("no salt")?);
                    frontend::password_message(hash.as_bytes(), out)?;
                }
                (b'R', Some(request::SASL), None) => {
                    let exchange = scram.insert(ScramSha256::new(password()?, ChannelBinding::unsupported()));
                    frontend::sasl_initial_response(SCRAM_SHA_256, exchange.message(), out)?;
                }
                (b'R', Some(request::SASL_CONTINUE), Some(exchange)) => {
                    exchange.update(body.0)?;
                    frontend::sasl_response(exchange.message(), out)?;
                }
                (b'R', Some(request::SASL_FINAL), Some(exchange)) => {
                    exchange.finish(body.0)?;
                    scram = None;
                }
                (b'R' | b'Z', ..) => bail!("expected to log in by password or by certificate"),
                _ => {}
            }
        }
    }
}

impl Link {
    /// Runs a batch on one of Transom's own sessions.
    pub async fn exchange(&mut self, batch: &Batch) -> std::io::Result<Replies> {
        self.exchange_within(batch, |_| true).await
    }

    /// The same, but it fails as soon as `fits` turns down the size of the rows so far.
    pub async fn exchange_within(
        &mut self,
        batch: &Batch,
        mut fits: impl FnMut(usize) -> bool,
    ) -> std::io::Result<Replies> {
        self.output.extend_from_slice(&batch.bytes);
        let mut replies = Replies::to(batch);
        while !replies.is_complete() {
            let message = self.receive().await?;
            (!message.is_cut() && fits(replies.size))
                .then(|| replies.add(&message))
                .ok_or(std::io::ErrorKind::OutOfMemory)?;
        }
        if replies.is_garbled { Err(malformed("reply")) } else { Ok(replies) }
    }

    /// The same, but an error of the store's fails it.
    pub async fn run(&mut self, batch: &Batch) -> anyhow::Result<Vec<Rows>> {
        let replies = self.exchange(batch).await?;
        match replies.error {
            Some(error) => bail!(error.field(b'M')),
            None => Ok(replies.results),
        }
    }
}
