//! Queries that no client has sent: those of `[[query]]`, and that of `transom explain`.

use std::sync::Arc;

use anyhow::Context;
use tokio::sync::mpsc;

use super::Proxy;
use super::attempt::Asked;
use super::session::Session;
use crate::config::Operation;
use crate::model::{Reason, Result};
use crate::proxy::headers::{Granted, Mode};
use crate::proxy::off_thread;
use crate::source::postgres::batch::Format;
use crate::source::postgres::line::{Errand, Line, Urgency};
use crate::source::postgres::probe::Probe;
use crate::sql::Statement;
use crate::sql::postgres::Postgres;

impl Proxy {
    /// Runs blocking work with a session of the `upstream` role, in the database of its URL.
    pub(super) async fn on_own_session<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, Line) -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        let (upstream, proxy) = (&self.postgres.upstream, self.clone());
        let session = upstream.log_in_as_caller(&upstream.url.database).await;
        let mut session = session.with_context(|| format!("cannot log in to {}", upstream.url))?;
        let (sender, mut errands) = mpsc::unbounded_channel();
        let line = Line { errands: sender, urgency: Urgency::Awaited, prelude: [].into() };
        let mut working = tokio::task::spawn_blocking(move || work(&proxy, line));
        loop {
            tokio::select! {
                done = &mut working => return Ok(done?),
                Some(Errand { batch, reply, .. }) = errands.recv() => {
                    let mut memory = self.shared.store.reserve(0).ok().context("`memory` is used up")?;
                    let replies = session.exchange_within(&batch, |size| memory.grow_to(2 * size).is_ok()).await?;
                    drop(reply.send(Ok((replies, memory))));
                }
            }
        }
    }

    /// The query as the session at the end of `line` would ask it. Blocks.
    pub(super) fn ask_on(&self, line: Line, text: &str, mode: Mode) -> Result<Asked> {
        let statement = Statement::parse(text, &Postgres)?;
        let probing = line.run(|batch| _ = batch.statement(&Probe::sql(&[]), &[], Format::Binary));
        let (results, _) = self.postgres.runtime.block_on(probing)?;
        let probe = results.first().and_then(|rows| Probe::read(rows, &[])).ok_or(Reason::StoreError)?;
        self.ask(statement, probe, (mode, Granted::AsConfigured), line, None)
    }

    /// Builds a declared query's panes for the `upstream` role, unless that may not read its tables.
    pub(super) async fn build_declared(self: &Arc<Self>, text: &str) -> Result<()> {
        let text = text.to_owned();
        let building = self.on_own_session(move |proxy, line| {
            let asked = proxy.ask_on(line, &text, Mode::Wait)?;
            asked.warm()?;
            *proxy.own_presence.lock() = Some(asked.view.presence());
            Ok(())
        });
        let failed = |error| {
            tracing::warn!("{error:#}");
            Reason::StoreError
        };
        match building.await.map_err(failed)? {
            Err(Reason::Refused) => Ok(()),
            outcome => outcome,
        }
    }
}

impl Session {
    /// Has the declared queries' panes built while the session is idle, unless another of the same login lately did.
    pub(super) fn build_declared(&self, login: Vec<u8>) {
        let proxy = self.proxy.clone();
        let is_wanted = !proxy.declared.is_empty() && proxy.shared.control().mode != Operation::Forward;
        if !is_wanted || !proxy.logins.entry(login).or_insert(()).is_fresh() {
            return;
        }
        let line = Line { errands: self.sender.clone(), urgency: Urgency::Warming, prelude: [].into() };
        let warming = self.asking.warmings.clone();
        self.proxy.postgres.runtime.spawn(async move {
            for declared in &proxy.declared {
                let (own, line, statement) = (proxy.clone(), line.clone(), declared.statement.clone());
                let build = off_thread(move || own.ask_on(line, &statement.text, Mode::Wait)?.warm());
                if let Err(reason) = proxy.pace.in_background(build).await {
                    tracing::debug!(reason = reason.name(), "a caller gets no panes for a declared query");
                }
            }
            drop(warming);
        });
    }
}
