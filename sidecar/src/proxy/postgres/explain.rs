//! `transom explain`: plans a query as the server would for the `upstream` role, and prints the choice.

use std::sync::Arc;

use anyhow::Context;

use super::Proxy;
use crate::config::Config;
use crate::model::Result;
use crate::planner::{Choice, Explanation};
use crate::proxy::Shared;
use crate::proxy::headers::Mode;
use crate::proxy::sql::Patience;
use crate::source::postgres::line::Line;

/// No panes are filled.
pub async fn explain(shared: Arc<Shared>, config: &Config, text: &str) -> anyhow::Result<Explanation> {
    let section = config.postgres.as_ref().context("no store is set: pass `--postgres URL`")?;
    let (proxy, text) = (Proxy::new(shared, section, &config.query)?, text.to_owned());
    let choice = proxy.on_own_session(move |proxy, line| choose(proxy, line, &text)).await?;
    Ok(match choice {
        Ok(choice) => choice.explain(Err("chosen only while the store answers quickly")),
        Err(reason) => Choice::default().explain(Ok(reason.in_words().trim_end_matches('.'))),
    })
}

fn choose(proxy: &Proxy, line: Line, text: &str) -> Result<Choice> {
    let asked = proxy.ask_on(line, text, Mode::Usual)?;
    let terms = asked.terms(Patience::Builds, Default::default());
    let lowered = asked.scope.lower(&asked.ask, &terms)?;
    asked.scope.open(&lowered.plan, &lowered.windows, &terms)?;
    Ok(asked.scope.choose(&asked.ask, &lowered))
}
