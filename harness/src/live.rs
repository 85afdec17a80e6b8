//! Keeps writing a fleet's samples as the wall clock reaches them.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use crate::store::Writer;
use crate::{Fleet, Series, Store, Time, eventually, millis, secs};

const WRITE_EVERY: Duration = millis(250);
/// A little more than Transom's default `max_staleness`.
pub const STALENESS: Duration = millis(1050);

/// When each write ended and the time that it reached, or why writing stopped.
type Progress = Result<Vec<(Instant, Time)>, String>;

pub struct Live {
    progress: Arc<Mutex<Progress>>,
    running: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Store {
    /// Writes to the store from another thread, also across its restarts.
    pub fn writing(&self) -> impl Fn(&[Series]) -> Result<()> + Send + use<> {
        let writer = self.writer.clone();
        move |series| Writer::write_all([&writer], series)
    }
}

impl Live {
    /// Catches up with the present, and then follows it until dropped.
    pub fn start(mut fleet: Fleet, stores: &[&Store]) -> Result<Live> {
        fleet.write_until(stores, Time::now())?;
        let writers: Vec<Writer> = stores.iter().map(|store| store.writer.clone()).collect();
        let progress = Arc::new(Mutex::new(Ok(Vec::new())));
        let (stop, stopped) = mpsc::channel();
        let shared = progress.clone();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(WRITE_EVERY) == Err(RecvTimeoutError::Timeout) {
                let now = Time::now();
                let written = Writer::write_all(&writers, &fleet.advance(now));
                let mut progress = shared.lock().unwrap_or_else(PoisonError::into_inner);
                match (written, &mut *progress) {
                    (Ok(()), Ok(writes)) => writes.push((Instant::now(), now)),
                    (Err(error), _) => return *progress = Err(format!("{error:#}")),
                    (_, Err(_)) => return,
                }
            }
        });
        let live = Live { progress, running: Some((stop, thread)) };
        eventually(secs(30), || live.settled())?;
        Ok(live)
    }

    /// The newest time at which Transom and the store must agree: every sample up to it was committed more than
    /// `max_staleness` ago.
    pub fn settled(&self) -> Result<Time> {
        let progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        let writes = progress.as_ref().map_err(|error| anyhow!("live writing stopped: {error}"))?;
        let settled = writes.iter().rev().find(|(ended, _)| ended.elapsed() > STALENESS);
        Ok(settled.context("no live write has settled yet")?.1)
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // A panic in the thread has already been printed.
            let _ = thread.join();
        }
    }
}
