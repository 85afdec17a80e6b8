//! The way to run Transom's reads on a caller's own session, so with exactly the caller's rights and settings.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};

use super::batch::{Batch, Replies, Rows};
use crate::model::{Reason, Reservation, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    /// The session's client is waiting for it.
    Awaited,
    /// It gives way to the client, and is tried again.
    Warming,
    /// It gives way to the client for good.
    Following,
}

/// A batch for a session to run while it is idle. It is cancelled if no one waits for it any more.
pub struct Errand {
    pub batch: Batch,
    pub urgency: Urgency,
    pub made: Instant,
    pub interruptions: u32,
    pub reply: oneshot::Sender<Result<(Replies, Reservation)>>,
}

impl Errand {
    /// Whether to stop waiting for a busy session. Other sessions may be waiting for their turn at the same panes.
    pub fn is_overdue(&self) -> bool {
        self.made.elapsed() > Duration::from_secs(if self.urgency == Urgency::Warming { 300 } else { 1 })
    }
}

#[derive(Clone)]
pub struct Line {
    pub errands: mpsc::UnboundedSender<Errand>,
    pub urgency: Urgency,
    /// The `SET` statements that came in one string with the query. Each errand runs them, and takes them back.
    pub prelude: Arc<[String]>,
}

impl Line {
    /// Runs what `statements` adds to a batch, in a read-only transaction that is rolled back.
    pub async fn run(&self, statements: impl FnOnce(&mut Batch)) -> Result<(Vec<Rows>, Reservation)> {
        let (mut batch, (reply, replied)) = (Batch::default(), oneshot::channel());
        // A serializable read takes predicate locks, which can make another session's write fail.
        batch.close().command("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY");
        self.prelude.iter().fold(&mut batch, |batch, statement| batch.command(statement));
        statements(&mut batch);
        batch.sync().roll_back();
        let errand = Errand { batch, urgency: self.urgency, made: Instant::now(), interruptions: 0, reply };
        self.errands.send(errand).map_err(|_| Reason::Cancelled)?;
        let (replies, memory) = replied.await.map_err(|_| Reason::Cancelled)??;
        if replies.is_garbled {
            return Err(Reason::StoreError);
        }
        let Some(error) = replies.error else {
            return if replies.has_notice { Err(Reason::StoreVerdict) } else { Ok((replies.results, memory)) };
        };
        // The message may quote the caller's data.
        let code = error.field(b'C');
        tracing::debug!(code, "a read failed");
        Err(match &*code {
            "42501" => Reason::Refused,
            "57014" | "55P03" => Reason::StoreLimit,
            _ if code.starts_with("22") || code.starts_with("42") => Reason::StoreVerdict,
            _ => Reason::StoreError,
        })
    }
}
