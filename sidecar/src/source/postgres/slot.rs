//! A temporary logical replication slot, which the store drops when its connection ends.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::BufMut;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::Place;
use super::batch::Batch;
use super::decoding::{Decoder, Transaction};
use super::upstream::Upstream;
use super::wire::{Link, malformed, write};

/// A position in the write-ahead log.
pub type Lsn = u64;

/// The timeouts bound how long a slot holds WAL if Transom freezes, or dies while the slot is being made.
const SETTINGS: [(&str, &str); 6] = [
    ("replication", "database"),
    ("wal_sender_timeout", "30s"),
    ("lock_timeout", "30s"),
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO"),
    ("quote_all_identifiers", "off"),
];
const MOST_UNCLAIMED: usize = 100_000;
const REPORT_EVERY: Duration = Duration::from_secs(5);
/// How soon to ask again how far the store has decoded: the first of these, doubling up to the second.
const ASK_AGAIN: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(32));

#[derive(Default)]
struct Inbox {
    committed: Mutex<Vec<Transaction>>,
    is_position_wanted: Notify,
}

pub struct Slot {
    inbox: Arc<Inbox>,
    /// Every transaction that committed before this is in the inbox, or was taken from it.
    position: watch::Receiver<Lsn>,
    _stream: AbortOnDropHandle<()>,
}

impl Slot {
    pub fn fresh_name() -> anyhow::Result<String> {
        Ok(format!("transom_{:016x}", getrandom::u64()?))
    }

    /// Waits for the write transactions that are open.
    pub async fn create(upstream: Arc<Upstream>, place: Place, name: String) -> anyhow::Result<Self> {
        let mut link = upstream.log_in(&place, &SETTINGS).await?;
        let create = format!("CREATE_REPLICATION_SLOT {name} TEMPORARY LOGICAL test_decoding NOEXPORT_SNAPSHOT");
        link.run(Batch::default().query(&create)).await?;
        let start = format!("START_REPLICATION SLOT {name} LOGICAL 0/0 (\"skip-empty-xacts\" '1')");
        link.output.extend_from_slice(&Batch::default().query(&start).bytes);
        let (inbox, (progress, position)) = (Arc::<Inbox>::default(), watch::channel(0));
        let stream = tokio::spawn({
            let inbox = inbox.clone();
            async move {
                let Err(error) = follow(link, &inbox, &progress).await;
                tracing::warn!("the stream of changes in `{}` ended: {error:#}", place.database);
            }
        });
        Ok(Self { inbox, position, _stream: AbortOnDropHandle::new(stream) })
    }

    pub fn position(&self) -> anyhow::Result<Lsn> {
        self.position.has_changed().context("the stream of changes ended")?;
        Ok(*self.position.borrow())
    }

    /// Ends early if the stream does.
    pub async fn reach(&mut self, goal: Lsn) {
        let mut pause = ASK_AGAIN.0;
        while *self.position.borrow() < goal {
            self.inbox.is_position_wanted.notify_one();
            if tokio::time::timeout(pause, self.position.wait_for(|&position| position >= goal)).await.is_ok() {
                return;
            }
            pause = (2 * pause).min(ASK_AGAIN.1);
        }
    }

    pub fn take(&self) -> Vec<Transaction> {
        std::mem::take(&mut self.inbox.committed.lock())
    }
}

async fn follow(
    mut link: Link,
    inbox: &Inbox,
    progress: &watch::Sender<Lsn>,
) -> anyhow::Result<std::convert::Infallible> {
    let (mut decoder, mut reports) = (Decoder::default(), tokio::time::interval(REPORT_EVERY));
    let mut is_streaming = false;
    loop {
        let message = tokio::select! {
            message = link.receive() => message?,
            () = inbox.is_position_wanted.notified(), if is_streaming => {
                report(&mut link, *progress.borrow(), true);
                continue;
            }
            _ = reports.tick(), if is_streaming => {
                report(&mut link, *progress.borrow(), false);
                continue;
            }
        };
        let mut body = message.body();
        match (message.tag(), body.array()) {
            (b'W', _) => is_streaming = true,
            (b'd', Some([b'w'])) => {
                body.bytes(24).context("a change without its head")?;
                if let Some(transaction) = decoder.add(body.0, !message.is_cut())? {
                    let mut committed = inbox.committed.lock();
                    ensure!(committed.len() < MOST_UNCLAIMED, "changes come faster than they are used");
                    committed.push(transaction);
                }
            }
            (b'd', Some([b'k'])) => {
                let position = body.u64().context("a keepalive without a position")?;
                progress.send_modify(|known| *known = position.max(*known));
                if body.0.last() == Some(&1) {
                    report(&mut link, position, false);
                }
            }
            (b'E', _) => bail!(message.field(b'M')),
            (b'c' | b'C', _) => bail!("the store is shutting down"),
            (b'N' | b'S', _) => {}
            _ => bail!(malformed("stream")),
        }
    }
}

/// Lets the store recycle the log before `position`.
fn report(link: &mut Link, position: Lsn, wants_reply: bool) {
    write(&mut link.output, b'd', |out| {
        out.put_u8(b'r');
        let (written, flushed, applied, clock) = (position, position, position, 0);
        [written, flushed, applied, clock].into_iter().for_each(|number| out.put_u64(number));
        out.put_u8(wants_reply.into());
    });
}
