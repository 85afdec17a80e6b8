//! The self-audit: asks the store a sample of the answered queries again, and retires a plan that disagrees with it.
//!
//! Two answers may differ just because the data moved between them. So a difference counts only if it is still there
//! once Transom must have caught up, and the store's own answer has stayed the same meanwhile.

mod schedule;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;

pub use self::schedule::Schedule;
use super::Shared;
use super::pace::Pace;
use super::plans::Standing;
use crate::agreement::Agreement;
use crate::model::{Reason, Result};

/// Building the panes and asking the store may take as long as so many asks of the store, or else this long.
const PATIENCE_IN_ASKS: u32 = 20;
const LEAST_PATIENCE: Duration = Duration::from_secs(30);
const FINDINGS_KEPT: usize = 100;
/// A larger result is not compared.
pub const LARGEST_RESULT: usize = 16 << 20;

/// One query, with every time in it fixed.
pub trait Subject: Send + Sync + 'static {
    type Answer: Send + Sync;

    fn text(&self) -> &str;

    /// How far Transom's answers may lag behind the store.
    fn lag(&self) -> Duration;

    /// Transom's answer, whatever it takes to build. Nothing if it is an estimate. Called before the store's.
    fn own(&self) -> impl Future<Output = Result<Option<Self::Answer>>> + Send;

    fn stores(&self) -> impl Future<Output = Result<Self::Answer>> + Send;

    /// Blocks.
    fn compare(&self, stores: &Self::Answer, other: &Self::Answer) -> Agreement;

    /// Drops every pane that the query reads.
    fn drop_panes(&self);
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::IntoStaticStr, strum::EnumIter)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Agreed,
    Disagreed,
    /// The data kept changing, a tie may explain the difference, or one side gave no answer.
    Undecided,
}

#[derive(Clone, Serialize)]
pub struct Finding {
    pub unix_seconds: i64,
    pub query: String,
    pub verdict: Verdict,
    /// What differed, or why one side gave no answer.
    pub cause: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// Transom has answered the query exactly.
    Answered,
    /// The store has answered it, in shadow mode.
    Shadowed,
}

#[derive(Default)]
pub struct Auditor {
    findings: Mutex<VecDeque<Finding>>,
}

impl Auditor {
    /// The newest first.
    pub fn findings(&self) -> Vec<Finding> {
        self.findings.lock().iter().cloned().collect()
    }
}

/// Starts an audit in the background, if one is due. Must be called inside the runtime.
pub fn consider<S: Subject>(
    shared: &Arc<Shared>,
    (pace, standing): (&Arc<Pace>, &Arc<Mutex<Standing>>),
    occasion: Occasion,
    subject: impl FnOnce() -> S,
) {
    if !pace.audits.lock().admits(occasion, shared.control().audit, standing) {
        return;
    }
    let store_time = standing.lock().store_time;
    let audit = Audit { subject: subject().into(), pace: pace.clone(), store_time, took: Mutex::default() };
    let (shared, standing) = (shared.clone(), standing.clone());
    tokio::spawn(async move {
        let outcome = audit.run().await;
        audit.conclude(outcome, &shared, &standing).await;
        standing.lock().stop_audit();
        audit.pace.audits.lock().finish(*audit.took.lock());
    });
}

struct Audit<S> {
    subject: Arc<S>,
    pace: Arc<Pace>,
    store_time: Option<Duration>,
    took: Mutex<Duration>,
}

impl<S: Subject> Audit<S> {
    async fn run(&self) -> Result<Option<Agreement>> {
        let (before, agreement) = match self.round().await? {
            Some((stores, agreement)) => (stores, agreement),
            None => return Ok(None),
        };
        if agreement == Agreement::Same {
            return Ok(Some(agreement));
        }
        tokio::time::sleep(self.subject.lag()).await;
        let Some((after, agreement)) = self.round().await? else { return Ok(None) };
        let is_decided = agreement == Agreement::Same || self.compare(before, after).await? == Agreement::Same;
        if is_decided { Ok(Some(agreement)) } else { Err(Reason::Cold) }
    }

    /// The store's answer, and how Transom's compares with it.
    async fn round(&self) -> Result<Option<(Arc<S::Answer>, Agreement)>> {
        let round = async {
            let Some(own) = self.subject.own().await? else { return Ok(None) };
            let (asked, stores) = (Instant::now(), self.subject.stores().await);
            // The rest is time spent waiting for a session's client to pause.
            *self.took.lock() += asked.elapsed().min(self.store_time.map_or(Duration::MAX, |usual| 2 * usual));
            let stores = Arc::new(stores?);
            Ok(Some((stores.clone(), self.compare(stores, own.into()).await?)))
        };
        let patience = LEAST_PATIENCE.max(self.store_time.unwrap_or_default() * PATIENCE_IN_ASKS);
        self.pace
            .in_background(async { tokio::time::timeout(patience, round).await.unwrap_or(Err(Reason::Cancelled)) })
            .await
    }

    async fn compare(&self, stores: Arc<S::Answer>, other: Arc<S::Answer>) -> Result<Agreement> {
        let subject = self.subject.clone();
        super::off_thread(move || Ok(subject.compare(&stores, &other))).await
    }

    async fn conclude(&self, outcome: Result<Option<Agreement>>, shared: &Shared, standing: &Mutex<Standing>) {
        let failure = outcome.as_ref().err().copied();
        let (verdict, cause, drops_panes) = match outcome {
            Ok(None) | Err(Reason::SwitchedOff | Reason::Excluded) => return,
            Err(_) if shared.ended.is_cancelled() => return,
            Ok(Some(Agreement::Same)) => (Verdict::Agreed, "", false),
            Ok(Some(Agreement::Different(difference))) => (Verdict::Disagreed, difference.what, true),
            // Building the panes once more rules them out as the cause.
            Ok(Some(Agreement::Unsure(_))) => (Verdict::Undecided, "tie", standing.lock().doubt()),
            Err(Reason::Cold) => (Verdict::Undecided, "changing", false),
            Err(reason) => (Verdict::Undecided, reason.name(), false),
        };
        let query = self.subject.text();
        if let (Verdict::Undecided, Some(reason)) = (verdict, failure) {
            standing.lock().audit_failed(reason);
        }
        if drops_panes {
            self.subject.drop_panes();
        }
        if verdict == Verdict::Disagreed {
            tracing::error!(query, differs = cause, "an answer disagreed with the store's, so its plan is retired");
            standing.lock().disagreed();
            // Stored copies would bring the same panes back.
            if let Err(error) = shared.archive.purge().await {
                tracing::warn!("the stored panes could not be removed: {error}");
            }
        }

        shared.metrics.count_audit(verdict.into());
        let mut findings = shared.auditor.findings.lock();
        findings.truncate(FINDINGS_KEPT - 1);
        let unix_seconds = jiff::Timestamp::now().as_second();
        findings.push_front(Finding { unix_seconds, query: query.into(), verdict, cause });
    }
}
