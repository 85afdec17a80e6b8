//! A bounded record of the queries that pass: which ones cost the most, how they were answered, and what that saved.

mod excerpt;
mod history;
mod lines;

use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::Serialize;

pub use self::excerpt::{Excerpt, before_literals, is_select, outline};
use self::history::{History, Period};
use self::lines::{Line, Lines};
use super::Response;
use super::exchange::Routed;
use super::headers::Route;
use super::plans::Standing;
use crate::metrics::Metrics;
use crate::model::{Digest, Reason};
use crate::trial::Store;

const LONGEST_TEXT: usize = 4096;

pub struct Journal {
    book: Mutex<Book>,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct Book {
    lines: Lines,
    history: History,
    reasons: HashMap<Reason, Toll>,
    unmeasured: u64,
}

/// The queries that were forwarded for one reason, and their time.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Toll {
    pub count: u64,
    pub seconds: f64,
}

/// One request on its way. It is recorded when dropped, so that a query whose client gives up counts too.
pub struct Passage {
    journal: Arc<Journal>,
    store: Store,
    arrived: Instant,
    query: Option<(Digest, Excerpt)>,
    standing: Option<Arc<Mutex<Standing>>>,
    route: Route,
    has_succeeded: bool,
}

/// What is recorded of a passage.
struct Event {
    route: &'static str,
    reason: Option<Reason>,
    has_succeeded: bool,
    took: Duration,
    /// What the store last took for this query and caller, if Transom answered it.
    instead_of: Option<Duration>,
}

impl Event {
    fn saved_seconds(&self) -> f64 {
        self.instead_of.unwrap_or_default().saturating_sub(self.took).as_secs_f64()
    }

    fn spent_seconds(&self) -> f64 {
        self.reason.map_or(0.0, |_| self.took.as_secs_f64())
    }
}

#[derive(Serialize)]
pub struct Summary {
    /// Since the start.
    total: Period,
    /// Answers to queries that the store was never timed on.
    unmeasured: u64,
    /// The periods of the last hour that had queries.
    periods: Vec<Period>,
    period_seconds: u64,
    queries: Vec<Line>,
}

impl Journal {
    pub fn new(metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self { book: Mutex::default(), metrics })
    }

    pub fn begin(self: &Arc<Self>, store: Store) -> Passage {
        let (journal, arrived, route) = (self.clone(), Instant::now(), Route::Upstream(Reason::NotAQuery));
        Passage { journal, store, arrived, query: None, standing: None, route, has_succeeded: false }
    }

    pub fn age(&self) -> Duration {
        self.book.lock().history.started.elapsed()
    }

    pub fn toll(&self, reason: Reason) -> Toll {
        self.book.lock().reasons.get(&reason).copied().unwrap_or_default()
    }

    /// With the `most` costly queries, whose texts are fit to be shown.
    pub fn summary(&self, most: usize) -> Summary {
        let book = self.book.lock();
        let ((total, periods), queries, unmeasured) =
            (book.history.read(), book.lines.costliest(most), book.unmeasured);
        drop(book);
        let queries = queries.into_iter().map(Line::without_secrets).collect();
        Summary { total, unmeasured, periods, period_seconds: history::PERIOD.as_secs(), queries }
    }

    fn record(&self, store: Store, query: Option<(Digest, Excerpt)>, event: &Event) {
        self.metrics.timings.observe(store.into(), event.route, event.took.as_secs_f64(), event.saved_seconds());
        let (now, mut book) = (Instant::now(), self.book.lock());
        book.history.add(now, event);
        if let Some(reason) = event.reason {
            let toll = book.reasons.entry(reason).or_default();
            (toll.count, toll.seconds) = (toll.count + 1, toll.seconds + event.spent_seconds());
        }
        book.unmeasured += u64::from(event.reason.is_none() && event.instead_of.is_none());
        query.into_iter().for_each(|(shape, text)| book.lines.add(now, (store, shape), text, event));
    }
}

impl Passage {
    /// Queries that differ only in their digits share a line.
    pub fn is_of(&mut self, text: &str) {
        self.query = Some((outline(text), Excerpt::of(text, LONGEST_TEXT)));
        self.route = Route::Upstream(Reason::Cancelled);
    }

    /// Once the query is parsed, those of its `shape` share a line instead.
    pub fn is_planned(&mut self, shape: impl Hash, standing: &Arc<Mutex<Standing>>) {
        self.query.iter_mut().for_each(|query| query.0 = Digest::of(&shape));
        self.is_under(standing);
    }

    /// The standing knows the store's time.
    pub fn is_under(&mut self, standing: &Arc<Mutex<Standing>>) {
        self.standing = Some(standing.clone());
    }

    pub fn is_forwarded(&mut self, reason: Reason) {
        self.route = Route::Upstream(reason);
    }

    pub fn end(mut self, route: &Route, has_succeeded: bool) {
        self.route = route.clone();
        self.finish(has_succeeded);
    }

    /// Ends with an HTTP reply, which it labels.
    pub fn reply(self, (route, response): Routed) -> Response {
        let response = route.mark(response, &self.journal.metrics);
        self.end(&route, response.status().is_success());
        response
    }

    /// Ends by the route that is known already.
    pub fn finish(mut self, has_succeeded: bool) {
        self.has_succeeded = has_succeeded;
    }
}

impl Drop for Passage {
    fn drop(&mut self) {
        let (reason, instead_of) = match self.route {
            Route::Refused | Route::Upstream(Reason::NotAQuery) => return,
            Route::Upstream(reason @ (Reason::Bypass | Reason::SwitchedOff)) => (Some(reason), None),
            // SQL that was not read may as well be a write.
            Route::Upstream(_) if self.query.is_none() && self.store != Store::Prometheus => return,
            Route::Upstream(reason) => (Some(reason), None),
            Route::Panes(_) | Route::Steps => (None, self.standing.as_ref().and_then(|it| it.lock().store_time)),
        };
        let (route, took) = (self.route.names().0, self.arrived.elapsed());
        let event = Event { route, reason, has_succeeded: self.has_succeeded, took, instead_of };
        self.journal.record(self.store, self.query.take(), &event);
    }
}
