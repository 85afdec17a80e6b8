//! Background work: builds the panes of declared queries, and retires what nobody asks for.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use http::HeaderMap;

use super::Proxy;
use super::params::Params;
use super::routing::Ask;
use crate::config::DeclaredQuery;
use crate::model::{Digest, Result};
use crate::plugins::Registry;
use crate::promql::{Dialect, Query};
use crate::proxy::headers::{Granted, Mode};
use crate::proxy::upkeep;
use crate::source::prometheus::Identity;

/// A `[[query]]` of the config.
pub struct Declared {
    text: String,
    pub shape: Digest,
    pub family: Option<String>,
}

impl Declared {
    pub fn all(queries: &[DeclaredQuery], plugins: &Registry) -> anyhow::Result<Vec<Self>> {
        queries.iter().filter_map(|query| Some(Self::new(query, query.promql.as_ref()?, plugins))).collect()
    }

    fn new(declared: &DeclaredQuery, text: &str, plugins: &Registry) -> anyhow::Result<Self> {
        let context = || format!("[[query]] `promql` {text:?}");
        let query = parse_or_explain(text, plugins).with_context(context)?;
        if let Err(reason) = &query.plan {
            anyhow::bail!("{}: expected a query that panes can answer. {}", context(), reason.in_words());
        }
        declared.check_family(plugins).with_context(context)?;
        Ok(Self { text: text.into(), shape: query.shape, family: declared.family.clone() })
    }
}

/// Parses text that a person gave Transom itself, so that the store is not there to word the error.
pub fn parse_or_explain(text: &str, plugins: &Registry) -> anyhow::Result<Query> {
    Query::parse(text, Dialect { dot_matches_newline: true }, plugins).map_err(|reason| {
        anyhow::anyhow!("expected PromQL: {}", Query::complaint(text).unwrap_or_else(|| reason.in_words().into()))
    })
}

impl Proxy {
    /// Runs until it is dropped.
    pub async fn keep_up(self: Arc<Self>) {
        let (texts, proxy) = (self.declared.iter().map(|declared| &*declared.text).collect(), self.clone());
        let tidy = move || proxy.scopes.tidy();
        upkeep::keep_up((&self.shared, &self.pace), self.prometheus.idle, texts, |text| self.ask_as_self(text), tidy)
            .await
    }

    async fn ask_as_self(self: &Arc<Self>, text: &str) -> Result<()> {
        let caller = self.prometheus.upstream.caller(&HeaderMap::new(), "", Identity::CertificateAndCredentials);
        let wishes = (Mode::Wait, Granted::AsConfigured);
        self.answer(&Ask::new(self, Params::instant(text), caller, wishes, false, Instant::now()).await?)
            .await
            .map(drop)
    }
}
