//! The trial of one query, and its verdict.

use std::time::{Duration, Instant};

use anyhow::Context;
use serde::Serialize;

use super::{Answer, Client, Label, Mode, Query, Reply};
use crate::agreement::{Agreement, Difference, Order, of_rows, of_series};
use crate::plugins::Registry;
use crate::promql;

/// How the names start of ClickHouse's aggregates that estimate, and that Transom may compute exactly.
const STORES_ESTIMATES: [&str; 4] = ["quantile", "median", "uniq", "topk"];

pub struct Trial<'a> {
    pub store: &'a Client,
    pub transom: &'a Client,
    pub plugins: &'a Registry,
    /// The timed ask comes this long after the panes were built, so that it has to look at the store again.
    pub max_staleness: Duration,
    /// Of each ask.
    pub timeout: Duration,
}

pub struct Outcome {
    pub verdict: Verdict,
    pub store: Reply,
    /// Once the panes were built.
    pub transom: Reply,
    /// The time of the ask that built them.
    pub build: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(tag = "verdict", content = "detail", rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Same,
    /// They differ, and one of them is an estimate.
    Estimate(String),
    /// They differ, as a tie or a change in the store may have made them.
    Unsure(String),
    Differs(String),
    /// The store gave no answer to compare with.
    Failed(String),
}

impl Trial<'_> {
    /// Fails if the query may write, or either side sent no whole reply.
    pub async fn run(&self, query: &Query) -> anyhow::Result<Outcome> {
        let ask_store = async || self.store.ask(query, Mode::Direct, self.timeout).await.context("the store");
        let ask_transom = async |mode| self.transom.ask(query, mode, self.timeout).await.context("Transom");
        // Going first, this also warms the store's own caches, so that the store is timed at its best.
        let (first, built) = (ask_transom(Mode::Wait).await?, Instant::now());
        let store = ask_store().await?;
        if !first.label.as_ref().is_some_and(Label::is_forwarded) {
            tokio::time::sleep_until((built + self.max_staleness).into()).await;
        }
        let transom = ask_transom(Mode::Usual).await?;
        let mut verdict = self.judge(query, &store, &transom);
        if let Verdict::Differs(how) = &verdict {
            // Transom's answer lies between two of the store's. If those agree, no change explains the difference.
            let again = ask_store().await?;
            if self.judge(query, &again, &transom) == Verdict::Same {
                verdict = Verdict::Same;
            } else if self.judge(query, &store, &again) != Verdict::Same {
                verdict = Verdict::Unsure(format!("the store's own answer changes between asks; {how}"));
            }
        }
        Ok(Outcome { verdict, store, transom, build: first.took })
    }

    fn judge(&self, query: &Query, store: &Reply, transom: &Reply) -> Verdict {
        let calls_plugin = || self.plugins.operators().any(|operator| query.text.contains(operator.name()));
        let agreement = match (&store.answer, &transom.answer) {
            (Ok(store), Ok(transom)) => self.agreement(query, store, transom),
            (Err(_), Ok(_)) if calls_plugin() => return Verdict::Failed("only Transom knows operator plugins".into()),
            (Err(cause), Err(_)) => return Verdict::Failed(cause.clone()),
            (Err(cause), Ok(_)) => return Verdict::Differs(format!("only the store fails: {cause}")),
            (Ok(_), Err(cause)) => return Verdict::Differs(format!("only Transom fails: {cause}")),
        };
        let label = transom.label.as_ref();
        let guarantee = label.map(|label| &*label.accuracy).filter(|accuracy| *accuracy != "exact");
        let (is_sure, Difference { what, detail }) = match agreement {
            Agreement::Same => return Verdict::Same,
            Agreement::Unsure(difference) => (false, difference),
            Agreement::Different(difference) => (true, difference),
        };
        let may_be_estimated = ["values", "rows", "order"].contains(&what);
        match (guarantee, stores_estimate(query)) {
            (Some(guarantee), _) if may_be_estimated => Verdict::Estimate(format!("{guarantee}: {detail}")),
            (_, Some(name)) if may_be_estimated => Verdict::Estimate(format!("the store estimates {name}: {detail}")),
            _ if is_sure => Verdict::Differs(format!("{what}: {detail}")),
            _ => Verdict::Unsure(format!("a tie or a limit without an order may pick other rows: {detail}")),
        }
    }

    fn agreement(&self, Query { store, text, .. }: &Query, stores: &Answer, own: &Answer) -> Agreement {
        let different = |what, detail| Agreement::Different(Difference { what, detail });
        match (stores, own, store.dialect()) {
            (Answer::Series(stores), Answer::Series(own), _) => {
                let query = promql::Query::parse(text, promql::Dialect { dot_matches_newline: true }, self.plugins);
                of_series(
                    stores,
                    without_own_notes(own).as_ref().unwrap_or(own),
                    text,
                    query.ok().and_then(|query| query.plan.ok()).as_ref(),
                )
            }
            (Answer::Rows(stores), Answer::Rows(own), _) if stores.columns != own.columns => {
                different("columns", format!("the store has {:?}, where Transom has {:?}", stores.columns, own.columns))
            }
            (Answer::Rows(stores), Answer::Rows(own), Some(dialect)) => {
                let names = Vec::from_iter(stores.columns.iter().map(|(name, _)| &**name));
                of_rows(&stores.rows, &own.rows, &Order::of_text(text, &*dialect, &names))
            }
            _ => different("format", "the replies are of different kinds".into()),
        }
    }
}

/// The reply without the note that labels an estimate, if it has one. The store cannot have that note.
fn without_own_notes(reply: &[u8]) -> Option<Vec<u8>> {
    const OWN: &str = "Transom estimated";
    memchr::memmem::find(reply, OWN.as_bytes())?;
    let mut reply: serde_json::Map<_, _> = serde_json::from_slice(reply).ok()?;
    for notes in reply.values_mut().filter_map(serde_json::Value::as_array_mut) {
        notes.retain(|note| !note.as_str().is_some_and(|note| note.starts_with(OWN)));
    }
    serde_json::to_vec(&reply).ok()
}

/// The first function in the query that the store itself only estimates.
fn stores_estimate(query: &Query) -> Option<&str> {
    let dialect = query.store.dialect().filter(|_| query.store == super::Store::ClickHouse)?;
    let tokens = crate::sql::tokenize(&query.text, &*dialect).ok()?;
    let calls = tokens.windows(2).filter(|pair| &query.text[pair[1].1.clone()] == "(");
    calls.map(|pair| &query.text[pair[0].1.clone()]).find(|name| {
        let name = name.to_lowercase();
        STORES_ESTIMATES.iter().any(|start| name.starts_with(start)) && !name.contains("exact")
    })
}

impl Answer {
    /// How many rows or series it has.
    pub fn count(&self) -> usize {
        #[derive(serde::Deserialize)]
        struct Reply {
            data: Data,
        }
        #[derive(serde::Deserialize)]
        struct Data {
            #[serde(rename = "resultType")]
            kind: String,
            result: Vec<serde::de::IgnoredAny>,
        }
        match self {
            Self::Rows(rows) => rows.rows.len(),
            Self::Series(body) => serde_json::from_slice(body).map_or(0, |Reply { data }| match &*data.kind {
                "vector" | "matrix" => data.result.len(),
                _ => 1,
            }),
        }
    }
}
