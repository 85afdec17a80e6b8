//! Writes objects in the background, one at a time and in the order in which they were put.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::ledger::Entry;
use super::name::Name;
use super::{Inner, PAUSE, envelope};

const MOST_JOBS: usize = 4096;
/// What waits to be written may keep one part in so many of the pane store alive.
const PINNED_SHARE: usize = 8;
/// How often a process that writes looks at what others have written.
const SURVEY_EVERY: Duration = Duration::from_secs(300);

pub type Encode = Box<dyn FnOnce() -> Option<Vec<u8>> + Send>;

pub struct Job {
    pub name: Name,
    pub pinned: usize,
    /// Missing for a removal.
    pub encode: Option<Encode>,
}

pub struct Queue {
    jobs: Mutex<VecDeque<Job>>,
    /// Whether a job waits or runs.
    is_busy: watch::Sender<bool>,
    is_closed: AtomicBool,
    most_pinned: usize,
}

impl Queue {
    pub fn new(capacity: usize) -> Self {
        let (jobs, is_busy, is_closed) = Default::default();
        Self { jobs, is_busy, is_closed, most_pinned: capacity / PINNED_SHARE }
    }

    /// A job takes the place of one that waits under the same name.
    pub fn push(&self, job: Job) -> bool {
        let mut jobs = self.jobs.lock();
        let same = jobs.iter().position(|waiting| waiting.name == job.name);
        let others = jobs.iter().filter(|waiting| waiting.name != job.name);
        let (count, pinned) = others.fold((0, job.pinned), |(count, sum), other| (count + 1, sum + other.pinned));
        if self.is_closed.load(Relaxed) || count >= MOST_JOBS || pinned > self.most_pinned {
            return false;
        }
        match same {
            Some(place) => jobs[place] = job,
            None => jobs.push_back(job),
        }
        self.is_busy.send_replace(true);
        true
    }

    pub fn clear(&self) {
        self.jobs.lock().clear();
    }

    fn pop(&self) -> Option<Job> {
        let mut jobs = self.jobs.lock();
        self.is_busy.send_replace(!jobs.is_empty());
        jobs.pop_front()
    }

    async fn until(&self, is_busy: bool) {
        let _ = self.is_busy.subscribe().wait_for(|now| *now == is_busy).await;
    }

    pub async fn drained(&self) {
        self.until(false).await;
    }

    /// Takes no more jobs, and lets go of what the waiting ones keep alive.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
        self.clear();
    }
}

impl Inner {
    pub(super) async fn keep_writing(self: Arc<Self>) {
        let mut surveyed = None;
        loop {
            self.queue.until(true).await;
            let changing = self.changing.lock().await;
            let Some(job) = self.queue.pop() else { continue };
            if let Err(error) = self.carry_out(job, &mut surveyed).await {
                drop(changing);
                self.failed(&error);
                // Neither memory nor a shutdown should wait for a disk that fails.
                self.queue.clear();
                self.queue.is_busy.send_replace(false);
                tokio::time::sleep(PAUSE).await;
                self.queue.is_busy.send_replace(true);
            }
        }
    }

    async fn carry_out(&self, Job { name, encode, .. }: Job, surveyed: &mut Option<Instant>) -> Result<()> {
        let Some(encode) = encode else {
            self.note(|ledger| ledger.remove(&name));
            return self.place.remove(&[name]).await;
        };
        let (own, panes) = (name.clone(), self.panes.clone());
        let seal = move || {
            let payload = encode()?;
            let room = panes.reserve(payload.capacity()).ok()?;
            Some(([envelope::header(&own, &payload), payload].map(Bytes::from), room))
        };
        let Some((parts, _room)) = tokio::task::spawn_blocking(seal).await? else { return Ok(()) };
        let bytes = parts.iter().map(|part| part.len() as u64).sum();
        if !self.ledger.lock().admits(bytes) {
            self.note(|ledger| ledger.turn_away(name));
            return Ok(());
        }
        if surveyed.is_none_or(|at| at.elapsed() > SURVEY_EVERY) || !self.ledger.lock().has_room(bytes) {
            self.place.remove_drafts().await;
            self.survey(None).await?;
            *surveyed = Some(Instant::now());
        }
        self.make_room(bytes).await?;
        self.place.write(&name, parts.into_iter().collect()).await?;
        self.note(|ledger| ledger.add(name, Entry { bytes, written: SystemTime::now() }));
        self.count("written", 1);
        Ok(())
    }

    async fn make_room(&self, bytes: u64) -> Result<()> {
        let evicted = self.ledger.lock().in_the_way(bytes);
        if !evicted.is_empty() {
            self.place.remove(&evicted).await?;
            self.count("evicted", evicted.len());
            self.note(|ledger| evicted.into_iter().for_each(|name| ledger.turn_away(name)));
        }
        Ok(())
    }
}
