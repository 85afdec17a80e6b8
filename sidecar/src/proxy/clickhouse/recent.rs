//! The latest queries of callers without credentials, whose stored panes a new process takes back before they ask.
//!
//! That takes over a dozen small queries of the store, which together may take as long as the caller's own.

use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;
use http::HeaderMap;
use serde::{Deserialize, Serialize};

use super::Proxy;
use super::from_panes::Call;
use super::request::{Pairs, Request, has_credentials};
use crate::model::Digest;
use crate::proxy::headers::{Granted, Mode};
use crate::proxy::sql::Patience;
use crate::source::upstream::Identity;

const ITEM: &str = "sql1_recent";
const MOST_QUERIES: usize = 32;

#[derive(Clone, Serialize, Deserialize)]
struct Query {
    text: String,
    scoping: Pairs,
    is_from_loopback: bool,
    asked: SystemTime,
}

#[derive(Default)]
pub struct Recent {
    queries: HashMap<Digest, Query>,
    has_news: bool,
}

impl Proxy {
    /// For a query that follows the clock, and that panes have answered.
    pub(super) fn note_recent(&self, Call { request, caller, ask }: &Call) {
        let is_named = request.scoping.iter().any(|(name, _)| name == "quota_key");
        if is_named || !caller.headers.is_empty() || has_credentials(&caller.headers, &request.scoping) {
            return;
        }
        let (text, scoping) = (request.statement.text[..request.statement.end].into(), request.scoping.clone());
        let query =
            Query { text, scoping, is_from_loopback: caller.identity != Identity::Nothing, asked: SystemTime::now() };
        let Recent { queries, has_news } = &mut *self.recent.lock();
        queries.insert(ask.key, query);
        let oldest = queries.iter().min_by_key(|(_, query)| query.asked).map(|(key, _)| *key);
        oldest.filter(|_| queries.len() > MOST_QUERIES).map(|key| queries.remove(&key));
        *has_news = true;
    }

    pub(super) fn store_recent(&self) {
        let mut recent = self.recent.lock();
        let Some(shelf) = self.keeper.shelf.as_ref().filter(|_| recent.has_news) else { return };
        let queries = Vec::from_iter(recent.queries.values().cloned());
        let bytes = queries.iter().map(|query| query.text.len()).sum();
        recent.has_news = !shelf.put(ITEM, bytes, move || postcard::to_stdvec(&queries).ok());
    }

    pub(super) async fn resume_recent(self: &Arc<Self>) {
        let Some(shelf) = &self.keeper.shelf else { return };
        let Some(object) = shelf.get(ITEM, None).await else { return };
        let mut queries: Vec<Query> = postcard::from_bytes(&object.payload).unwrap_or_default();
        queries.sort_by_key(|query| std::cmp::Reverse(query.asked));
        for Query { text, scoping, is_from_loopback, asked } in queries.into_iter().take(MOST_QUERIES) {
            let Ok(request) = Request::read(&HeaderMap::new(), &scoping, text.as_bytes()) else { continue };
            let identity = if is_from_loopback { Identity::CertificateAndCredentials } else { Identity::Nothing };
            let mut call =
                Arc::unwrap_or_clone(self.call(request, identity, (Mode::Usual, Granted::AsConfigured)).await);
            call.ask.age = asked.elapsed().unwrap_or_default();
            // A plan is filed under the HMAC of its scope, so no query that was put here by another hand has one.
            let is_wanted = call.ask.standing.lock().is_recalled && call.ask.age < self.server.idle;
            if is_wanted && call.ask.patience().is_ok() {
                drop(self.pace.in_background(self.try_panes(&Arc::new(call), Patience::Resumes)).await);
            }
        }
    }
}
