//! `transom explain`: plans a query as the server would for the `upstream` role, and prints the choice.

use std::sync::Arc;

use anyhow::Context;
use tokio::sync::mpsc;

use super::Proxy;
use crate::config::Config;
use crate::model::{Reason, Result};
use crate::planner::{Choice, Explanation};
use crate::proxy::Shared;
use crate::proxy::headers::{Granted, Mode};
use crate::proxy::sql::Patience;
use crate::source::postgres::batch::Format;
use crate::source::postgres::line::{Errand, Line, Urgency};
use crate::source::postgres::probe::Probe;
use crate::sql::Statement;
use crate::sql::postgres::Postgres;

/// No panes are filled.
pub async fn explain(shared: Arc<Shared>, config: &Config, text: &str) -> anyhow::Result<Explanation> {
    let section = config.postgres.as_ref().context("no store is set: pass `--postgres URL`")?;
    let (proxy, text) = (Proxy::new(shared.clone(), section, &config.query)?, text.to_owned());
    let session = proxy.postgres.upstream.log_in_as_caller(&section.upstream.database).await;
    let mut session = session.with_context(|| format!("cannot log in to {}", section.upstream))?;
    let (sender, mut errands) = mpsc::unbounded_channel();
    let line = Line { errands: sender, urgency: Urgency::Awaited, prelude: [].into() };
    let mut planning = tokio::task::spawn_blocking(move || choose(&proxy, line, &text));
    let choice = loop {
        tokio::select! {
            choice = &mut planning => break choice?,
            Some(Errand { batch, reply, .. }) = errands.recv() => {
                let replies = session.exchange(&batch).await?;
                drop(reply.send(shared.store.reserve(replies.size).map(|memory| (replies, memory))));
            }
        }
    };
    Ok(match choice {
        Ok(choice) => choice.explain(Err("chosen only while the store answers quickly")),
        Err(reason) => Choice::default().explain(Ok(reason.in_words().trim_end_matches('.'))),
    })
}

fn choose(proxy: &Proxy, line: Line, text: &str) -> Result<Choice> {
    let statement = Statement::parse(text, &Postgres)?;
    let probing = line.run(|batch| _ = batch.statement(&Probe::sql(&[]), &[], Format::Binary));
    let (results, _) = proxy.postgres.runtime.block_on(probing)?;
    let probe = results.first().and_then(|rows| Probe::read(rows, &[])).ok_or(Reason::StoreError)?;
    let asked = proxy.ask(statement, probe, (Mode::Usual, Granted::AsConfigured), line, None)?;
    let terms = asked.terms(Patience::Builds, Default::default());
    let lowered = asked.scope.lower(&asked.ask, &terms)?;
    asked.scope.open(&lowered.plan, &lowered.windows, &terms)?;
    Ok(asked.scope.choose(&asked.ask, &lowered))
}
