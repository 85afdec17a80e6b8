//! Runs Transom's own statements on a caller's session, without the caller noticing.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::relay::LONGEST_REQUEST;
use super::session::Session;
use crate::model::{Reason, Reservation, Result};
use crate::source::postgres::batch::{Batch, Replies};
use crate::source::postgres::line::{Errand, Urgency};
use crate::source::postgres::wire::{LONGEST_HELD, Message};

/// Rows are held twice over while they are decoded.
const COPIES: usize = 2;
/// How long an errand may keep a client waiting before it is cancelled.
const GRACE: Duration = Duration::from_millis(2);
const STUCK: Duration = Duration::from_millis(10);
const MOST_INTERRUPTIONS: u32 = 2;

/// A batch that the store is working on.
pub struct Run {
    replies: Replies,
    memory: Result<Reservation>,
    /// The last report of each setting. A change that is rolled back is none of the client's business.
    settings: BTreeMap<Vec<u8>, Message>,
    status: u8,
}

impl Session {
    pub(super) fn start(&mut self, batch: &Batch) -> Run {
        self.relay.store.output.extend_from_slice(&batch.bytes);
        let (memory, status) = (self.proxy.shared.store.reserve(0), self.relay.traffic.status);
        Run { replies: Replies::to(batch), memory, settings: BTreeMap::new(), status }
    }

    /// Ready once the run is complete, or has outgrown the budget.
    pub(super) fn poll_run(&mut self, run: &mut Run, context: &mut Context) -> Poll<io::Result<()>> {
        while !run.replies.is_complete() {
            let message = ready!(self.relay.store.poll_receive(context, LONGEST_HELD))?;
            match message.tag() {
                b'D' if run.memory.is_err() => continue,
                b'D' if message.is_cut() => run.memory = Err(Reason::OverBudget),
                b'S' => drop(run.settings.insert(message.body().text().unwrap_or_default().into(), message.clone())),
                b'Z' => run.status = message.body().0.first().copied().unwrap_or(b'E'),
                b'A' => self.relay.client.output.extend_from_slice(&message.0),
                b'E' if message.field(b'V') != "ERROR" => self.relay.client.output.extend_from_slice(&message.0),
                _ => {}
            }
            run.replies.add(&message);
            if let Ok(memory) = &mut run.memory
                && let Err(reason) = memory.grow_to(COPIES * run.replies.size.next_multiple_of(1 << 16))
            {
                run.memory = Err(reason);
                break;
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Keeps writing to the client and reading from it, to notice when it leaves. Ready when it has sent more.
    pub(super) fn poll_client(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        let client = &mut self.relay.client;
        let _ = client.poll_flush(context)?;
        if client.input.len() > LONGEST_REQUEST { Poll::Pending } else { client.poll_read(context) }
    }

    async fn complete(&mut self, run: &mut Run) -> io::Result<()> {
        while !run.replies.is_complete() {
            poll_fn(|context| self.poll_run(run, context)).await?;
        }
        Ok(())
    }

    /// Cancels the run if it is not complete, and leaves the session as the run found it.
    pub(super) async fn end(&mut self, mut run: Run) -> io::Result<Result<(Replies, Reservation)>> {
        let was_complete = run.replies.is_complete();
        if !was_complete {
            // Most errands end sooner than the store could act on a request to cancel them.
            match tokio::time::timeout(GRACE, self.complete(&mut run)).await {
                Ok(completed) => completed?,
                Err(_) => {
                    if let Err(error) = self.proxy.postgres.upstream.cancel(&self.key).await {
                        // The request may yet arrive, and would strike one of the client's own statements.
                        (error.kind() != io::ErrorKind::TimedOut).then_some(()).ok_or(error)?;
                    }
                    self.complete(&mut run).await?;
                }
            }
        }
        // A cancel request may have struck the ROLLBACK.
        while run.status != self.relay.traffic.status && self.relay.traffic.status == b'I' {
            let mut again = self.start(Batch::default().roll_back());
            self.complete(&mut again).await?;
            run.settings.append(&mut again.settings);
            run.status = again.status;
        }
        self.relay.traffic.status = run.status;
        for (name, report) in &run.settings {
            let mut body = report.body();
            if self.relay.traffic.set(name, body.text().and(body.text()).unwrap_or_default()) {
                self.relay.client.output.extend_from_slice(&report.0);
            }
        }
        let is_whole = was_complete || run.replies.error.is_none();
        Ok(run.memory.and_then(|memory| is_whole.then_some((run.replies, memory)).ok_or(Reason::Cancelled)))
    }

    /// Runs a quick batch to its end.
    pub(super) async fn run_now(&mut self, batch: &Batch) -> io::Result<Result<Replies>> {
        let mut run = self.start(batch);
        self.complete(&mut run).await?;
        Ok(self.end(run).await?.map(|(replies, _)| replies))
    }

    /// Ends a run and hands its replies over. One that was cut short waits for another turn.
    async fn deliver(&mut self, run: Run, mut errand: Errand) -> io::Result<()> {
        match self.end(run).await? {
            Err(Reason::Cancelled) if errand.urgency == Urgency::Warming && !errand.reply.is_closed() => {
                errand.interruptions += 1;
                self.waiting.push_front(errand);
            }
            outcome => drop(errand.reply.send(outcome)),
        }
        Ok(())
    }

    /// For a session that has broken. Whoever waits for the same panes takes over at once, and the store stops reading.
    async fn abandon(&mut self, running: Option<(Run, Errand)>, error: io::Error) -> io::Error {
        self.waiting.clear();
        if running.map(drop).is_some() {
            let _ = self.proxy.postgres.upstream.cancel(&self.key).await;
        }
        error
    }

    /// Runs the errands that come until `work` ends. Nothing if the client cancels it first.
    ///
    /// Errands that no client awaits run only while `work` seems to be stuck, since it may be waiting for their panes.
    pub(super) async fn serving<T>(&mut self, work: impl Future<Output = T>) -> io::Result<Option<T>> {
        let (cancels, stuck) = (self.cancels.clone(), tokio::time::sleep(STUCK));
        let (mut work, mut cancelled, mut stuck) = (pin!(work), pin!(cancels.notified()), pin!(stuck));
        let (mut awaited, mut running) = (VecDeque::new(), None::<(Run, Errand)>);
        loop {
            let ended = poll_fn(|context| {
                if cancelled.as_mut().poll(context).is_ready() {
                    return Poll::Ready(Ok(Some(None)));
                }
                if let Poll::Ready(output) = work.as_mut().poll(context) {
                    return Poll::Ready(Ok(Some(Some(output))));
                }
                while self.poll_client(context)?.is_ready() {}
                while let Poll::Ready(Some(errand)) = self.errands.poll_recv(context) {
                    if errand.urgency == Urgency::Awaited { &mut awaited } else { &mut self.waiting }.push_back(errand);
                }
                if running.is_none() {
                    let is_stuck = !self.waiting.is_empty() && stuck.as_mut().poll(context).is_ready();
                    let next = awaited.pop_front().or_else(|| self.waiting.pop_front_if(|_| is_stuck));
                    running = next.map(|errand| (self.start(&errand.batch), errand));
                }
                match &mut running {
                    Some((_, errand)) if errand.urgency != Urgency::Awaited && !awaited.is_empty() => {
                        Poll::Ready(Ok(None))
                    }
                    Some((run, _)) => self.poll_run(run, context).map_ok(|()| None),
                    None => Poll::Pending,
                }
            })
            .await;
            let ended = match ended {
                Ok(ended) => ended,
                Err(error) => return Err(self.abandon(running, error).await),
            };
            if let Some((run, errand)) = running.take() {
                // Transom has not cancelled this run yet, so the request was meant for the client's query.
                let was_struck =
                    run.replies.error.as_ref().is_some_and(|error| {
                        error.field(b'C') == "57014" && error.field(b'M').contains("user request")
                    });
                if errand.urgency == Urgency::Awaited {
                    stuck.as_mut().reset(tokio::time::Instant::now() + STUCK);
                }
                self.deliver(run, errand).await?;
                if was_struck {
                    return Ok(None);
                }
            }
            if let Some(output) = ended {
                return Ok(output);
            }
        }
    }

    /// A client whose pauses are too short for a read would never get panes. So a read that it keeps interrupting goes
    /// ahead of a query that lacks them. Returns false if the client cancels that query meanwhile.
    pub(super) async fn catch_up(&mut self) -> io::Result<bool> {
        let Some(mut errand) = self.waiting.pop_front_if(|errand| errand.interruptions >= MOST_INTERRUPTIONS) else {
            return Ok(true);
        };
        let (reply, replied) = tokio::sync::oneshot::channel();
        let reply = std::mem::replace(&mut errand.reply, reply);
        drop(self.sender.send(Errand { urgency: Urgency::Awaited, ..errand }));
        let outcome = self.serving(replied).await?;
        let was_run = outcome.is_some();
        drop(reply.send(outcome.and_then(std::result::Result::ok).unwrap_or(Err(Reason::Cancelled))));
        Ok(was_run)
    }

    /// Runs the next errand that no client is waiting for. Returns whether it had to give way to the client.
    pub(super) async fn use_leisure(&mut self, has_client: bool) -> io::Result<bool> {
        let Some(mut errand) = self.waiting.pop_front().filter(|errand| !errand.reply.is_closed()) else {
            return Ok(false);
        };
        let mut run = self.start(&errand.batch);
        let gave_way = poll_fn(|context| {
            if self.poll_run(&mut run, context)?.is_ready() || errand.reply.poll_closed(context).is_ready() {
                return Poll::Ready(Ok(false));
            }
            if has_client { self.poll_client(context).map_ok(|()| true) } else { Poll::Pending }
        })
        .await;
        match gave_way {
            Ok(gave_way) => self.deliver(run, errand).await.map(|()| gave_way),
            Err(error) => Err(self.abandon(Some((run, errand)), error).await),
        }
    }
}
