//! Decides a query's route within its session, and learns from the queries that are forwarded.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;
use tokio_util::sync::CancellationToken;

use super::attempt::{Asked, Attempt, Outcome};
use super::glance::own_setting;
use super::request::Request;
use super::session::Session;
use crate::config::{Control, Operation};
use crate::model::{Digest, Reason, Result};
use crate::proxy::audit::Occasion;
use crate::proxy::headers::Route;
use crate::proxy::journal::{Passage, outline};
use crate::proxy::off_thread;
use crate::proxy::plans::COSTLY;
use crate::source::postgres::line::{Line, Urgency};
use crate::source::postgres::wire::write_report;
use crate::trial::Store;

const MOST_OUTLINES: usize = 256;
const MOST_TABLES: usize = 4;

struct Forwarded {
    outline: Digest,
    reason: Reason,
    sent: Instant,
    asked: Option<Asked>,
}

#[derive(Default)]
pub struct Asking {
    /// For each text without its digits: the reason to forward it unexamined, or nothing if it has ever been costly.
    /// Even asking the session who it is would slow a quick query down.
    outlines: HashMap<Digest, Option<Reason>>,
    /// The controls under which `outlines` were learned.
    control: Option<Arc<Control>>,
    tables: Vec<String>,
    forwarded: Option<Forwarded>,
    /// Of the aggregate that the store is running.
    passage: Option<Passage>,
    /// Each warming on this session holds one.
    pub(super) warmings: Arc<()>,
    /// In the scope of its last query.
    presence: Option<Arc<()>>,
}

impl Asking {
    /// Whether the store is running a query that only lacked panes, and so writes nothing.
    pub fn is_reading(&self) -> bool {
        let cold = self.forwarded.as_ref().filter(|forwarded| forwarded.reason == Reason::Cold);
        cold.and_then(|cold| cold.asked.as_ref()).is_some_and(|asked| asked.is_lowered.load(Relaxed))
    }

    pub fn is_warming(&self) -> bool {
        Arc::strong_count(&self.warmings) > 1
    }
}

impl Session {
    /// Answers or forwards the request in the first `len` bytes of the client's input.
    pub(super) async fn consider(&mut self, len: usize) -> io::Result<()> {
        let is_idle = self.relay.traffic.is_idle().then_some(()).ok_or(Reason::InTransaction);
        let mut passage = self.proxy.shared.journal.begin(Store::Postgres);
        let request = Request::read(&self.relay.client.input[..len], &self.relay.traffic);
        let is_whole = request.as_ref().map(|request| passage.is_of(&request.text)).is_ok();
        let request = match self.follow_changes().and(is_idle).and(request) {
            Ok(request) => request,
            Err(reason) => {
                self.forward(reason, is_whole.then_some(passage));
                return Ok(());
            }
        };
        if std::mem::take(&mut self.relay.traffic.has_new_wish) || own_setting(request.text.as_bytes()).is_some() {
            self.asking.outlines.clear();
        }
        let outline = outline(&request.text);
        let tried = match self.asking.outlines.get(&outline) {
            Some(&Some(reason)) => Some((Outcome::Forwarded(reason), None)),
            _ => self.attempt(request).await?,
        };
        let Some((outcome, asked)) = tried else {
            self.refuse(len, "57014", "canceling statement due to user request");
            return Ok(());
        };
        asked.iter().for_each(|asked| passage.is_under(&asked.ask.standing));
        match outcome {
            Outcome::Answered { instead, rows, route } => {
                if let (Route::Panes(None), Some(asked)) = (&route, asked) {
                    self.proxy.consider_audit(asked, Occasion::Answered, None);
                }
                passage.end(&route, true);
                self.relay.answer(len, instead, rows, route)
            }
            Outcome::Refused(cause) => {
                passage.end(&Route::Refused, false);
                self.refuse(len, "22023", &cause)
            }
            Outcome::Forwarded(reason) => {
                self.asking.forwarded = Some(Forwarded { outline, reason, sent: Instant::now(), asked });
                self.forward(reason, Some(passage));
            }
        }
        Ok(())
    }

    /// A query that has a passage is timed.
    fn forward(&mut self, reason: Reason, mut passage: Option<Passage>) {
        passage.iter_mut().for_each(|passage| passage.is_forwarded(reason));
        self.relay.forward(reason, passage.is_some());
        self.asking.passage = passage;
    }

    /// Takes up the generation and the controls that are now in force. Fails if nothing is to be tried under them.
    fn follow_changes(&mut self) -> Result<()> {
        let latest = self.proxy.latest().clone();
        (latest.address == self.proxy.address).then_some(()).ok_or(Reason::Untracked)?;
        let control = latest.shared.control();
        if !self.asking.control.as_ref().is_some_and(|known| Arc::ptr_eq(known, &control)) {
            self.asking.outlines.clear();
        }
        let is_off = control.mode == Operation::Forward;
        (self.proxy, self.asking.control) = (latest, Some(control));
        if is_off { Err(Reason::SwitchedOff) } else { Ok(()) }
    }

    fn refuse(&mut self, len: usize, code: &str, cause: &str) {
        let mut error = BytesMut::new();
        write_report(&mut error, "ERROR", code, cause);
        self.relay.answer(len, Bytes::new(), error.freeze(), Route::Refused);
    }

    /// Nothing if the client cancels the query.
    async fn attempt(&mut self, request: Request) -> io::Result<Option<(Outcome, Option<Asked>)>> {
        let (proxy, cancelled) = (self.proxy.clone(), CancellationToken::new());
        let _stops_the_attempt = cancelled.clone().drop_guard();
        let line = Line { errands: self.sender.clone(), urgency: Urgency::Awaited, prelude: [].into() };
        let (tables, wrote) = (std::mem::take(&mut self.asking.tables), self.relay.traffic.finished);
        let attempt = Attempt { proxy, request, line, tables, wrote, cancelled };
        let working = self.proxy.postgres.runtime.spawn_blocking(|| attempt.run());
        let Some(tried) = self.serving(working).await? else { return Ok(None) };
        let (outcome, asked) = tried.unwrap_or((Outcome::Forwarded(Reason::Internal), None));
        if let Some(asked) = &asked {
            self.asking.presence = Some(asked.view.presence());
            let names = asked.visit.tables.lock();
            let latest = &names[names.len().saturating_sub(MOST_TABLES)..];
            self.asking.tables = latest.iter().map(|(name, _)| name.clone()).collect();
        }
        if matches!(outcome, Outcome::Forwarded(Reason::Cold)) && !self.catch_up().await? {
            return Ok(None);
        }
        Ok(Some((outcome, asked)))
    }

    /// Called when a query that `consider` forwarded has ended.
    pub(super) fn learn(&mut self, has_succeeded: bool) {
        self.asking.passage.take().into_iter().for_each(|passage| passage.finish(has_succeeded));
        let Some(Forwarded { outline, reason, sent, asked }) = self.asking.forwarded.take() else { return };
        let (took, outlines) = (sent.elapsed(), &mut self.asking.outlines);
        if outlines.len() >= MOST_OUTLINES {
            outlines.clear();
        }
        let is_final =
            asked.as_ref().map_or(matches!(reason, Reason::Unsupported | Reason::Unparsed), |it| it.is_usual);
        if took >= COSTLY {
            outlines.insert(outline, None);
        } else if has_succeeded && is_final {
            outlines.entry(outline).or_insert(Some(if reason == Reason::Cold { Reason::Cheap } else { reason }));
        }
        let Some(asked) = asked.filter(|_| has_succeeded) else { return };
        if asked.ask.should_warm(reason, took) {
            let (warming, pace, standing) =
                (self.asking.warmings.clone(), self.proxy.pace.clone(), asked.ask.standing.clone());
            self.proxy.postgres.runtime.spawn(async move {
                pace.warm(&standing, off_thread(move || asked.warm())).await;
                drop(warming);
            });
        } else if asked.ask.is_worth_shadowing(reason) {
            self.proxy.consider_audit(asked, Occasion::Shadowed, Some(self.asking.warmings.clone()));
        }
    }
}
