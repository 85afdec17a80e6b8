//! Keeps bytes beyond the life of the process, in a folder or a bucket. It knows no store, and no kind of pane.
//!
//! The archive is a cache. Any object may be missing, and whatever goes wrong with it is a miss, never an error. It
//! says only that an object is what some Transom with the same key wrote under that name: whether that is still true of
//! the store is for the reader to find out. `docs/storage.md` has the format.

mod bucket;
mod envelope;
#[cfg(test)]
pub mod fixture;
mod key;
mod ledger;
mod name;
mod place;
mod settings;
mod shelf;
#[cfg(test)]
mod tests;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use tokio_util::task::AbortOnDropHandle;

pub use self::bucket::Bucket;
pub use self::key::ScopeKey;
use self::ledger::Ledger;
use self::place::Place;
pub use self::settings::Storage;
pub use self::shelf::Shelf;
use self::writer::Queue;
use crate::panes::PaneStore;

/// The names that the archive takes in `data_dir`.
pub const FOLDERS: [&str; 2] = ["keys", "panes"];
/// After a failure, reads or writes are not tried for this long.
const PAUSE: Duration = Duration::from_secs(5);
const CLOSING_TAKES: Duration = Duration::from_secs(4);
const WARN_EVERY: Duration = Duration::from_secs(600);

#[derive(Clone, Default)]
pub struct Meters {
    pub bytes: Gauge,
    pub objects: Family<[(&'static str, &'static str); 1], Counter>,
}

/// Dropping it stops the writing. Shelves that outlive it can still be read.
pub struct Archive {
    key: ScopeKey,
    closing: Mutex<Vec<Box<dyn Fn() + Send>>>,
    /// Missing if storage is turned off, or its folder cannot be used.
    open: Option<(Arc<Inner>, AbortOnDropHandle<()>)>,
}

struct Inner {
    place: Place,
    ledger: Mutex<Ledger>,
    queue: Queue,
    /// Held while objects are written or removed.
    changing: tokio::sync::Mutex<()>,
    reads_resume: Mutex<Instant>,
    warned: Mutex<Option<Instant>>,
    panes: Arc<PaneStore>,
    meters: Meters,
    runtime: tokio::runtime::Handle,
}

impl Archive {
    /// Must be called inside the runtime. Fails for wrong settings, and never for the state of a disk or a bucket.
    pub fn open(settings: &Storage, data_dir: &Path, panes: Arc<PaneStore>, meters: Meters) -> anyhow::Result<Self> {
        let given = ScopeKey::given(settings)?;
        let off = || Ok(Self { key: ScopeKey::random()?, closing: <_>::default(), open: None });
        let [keys, folder] = FOLDERS.map(|name| data_dir.join(name));
        let opened = match Bucket::of(settings)? {
            _ if settings.max_size.as_u64() == 0 => return off(),
            Some(Bucket { place, key }) => Ok((place, key)),
            None => Place::folder(&folder)
                .and_then(|place| Ok((place, given.map_or_else(|| ScopeKey::kept_in(&keys), Ok)?))),
        };
        let (place, key) = match opened {
            Ok(opened) => opened,
            Err(error) => {
                tracing::warn!("panes will not outlast this process, since {} fails: {error}", data_dir.display());
                return off();
            }
        };
        let inner = Arc::new(Inner {
            place,
            ledger: Ledger::new(settings.max_size.as_u64()).into(),
            queue: Queue::new(panes.capacity()),
            changing: <_>::default(),
            reads_resume: Instant::now().into(),
            warned: <_>::default(),
            panes,
            meters,
            runtime: tokio::runtime::Handle::current(),
        });
        let writing = AbortOnDropHandle::new(tokio::spawn(inner.clone().keep_writing()));
        Ok(Self { key, closing: <_>::default(), open: Some((inner, writing)) })
    }

    /// It lasts as long as the stored objects do.
    pub fn scope_key(&self) -> &ScopeKey {
        &self.key
    }

    /// The shelf that these parts name, unless nothing is stored. They may hold secrets, since only an HMAC of them is
    /// written. They must hold all that gives the objects their meaning, and nothing that comes from Rust's `Hash`.
    pub fn shelf(&self, parts: &[&[u8]]) -> Option<Shelf> {
        Some(Shelf::new(self.open.as_ref()?.0.clone(), name::hex(&self.key.sign(parts)[..name::SHELF_BYTES])))
    }

    /// Has `put_the_rest` called by `close`, for what is not worth writing at every change. It may block, and should
    /// hold its owner weakly.
    pub fn before_closing(&self, put_the_rest: impl Fn() + Send + 'static) {
        self.closing.lock().push(Box::new(put_the_rest));
    }

    /// Writes what is pending, before a shutdown.
    pub async fn close(&self) {
        let (began, hooks) = (Instant::now(), std::mem::take(&mut *self.closing.lock()));
        let putting = tokio::task::spawn_blocking(move || hooks.iter().for_each(|put_the_rest| put_the_rest()));
        let _ = tokio::time::timeout(CLOSING_TAKES, putting).await;
        self.flush(CLOSING_TAKES.saturating_sub(began.elapsed())).await;
    }

    /// Waits until all that was put has been written or given up, but no longer than `patience`.
    pub async fn flush(&self, patience: Duration) {
        if let Some((inner, _)) = &self.open {
            let _ = tokio::time::timeout(patience, inner.queue.drained()).await;
        }
    }

    /// Whatever is put from now on is dropped.
    pub fn stop_writing(&self) {
        self.open.iter().for_each(|(inner, _)| inner.queue.close());
    }

    /// Removes every object, those of other processes too, and all that waits to be written. Gives their number.
    pub async fn purge(&self) -> anyhow::Result<usize> {
        let Some((inner, _)) = &self.open else { return Ok(0) };
        inner.queue.clear();
        let _changing = inner.changing.lock().await;
        let names: Vec<_> = inner.place.list(None).await?.into_iter().map(|(name, _)| name).collect();
        inner.place.remove(&names).await?;
        inner.note(Ledger::clear);
        Ok(names.len())
    }
}

impl Drop for Archive {
    fn drop(&mut self) {
        self.stop_writing();
    }
}

impl Inner {
    fn count(&self, event: &'static str, objects: usize) {
        self.meters.objects.get_or_create(&[("event", event)]).inc_by(objects as u64);
    }

    fn note<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.ledger.lock();
        let outcome = change(&mut ledger);
        self.meters.bytes.set(ledger.bytes() as i64);
        outcome
    }

    fn failed(&self, error: &anyhow::Error) {
        self.count("failed", 1);
        let mut warned = self.warned.lock();
        if warned.is_none_or(|at| at.elapsed() > WARN_EVERY) {
            *warned = Some(Instant::now());
            tracing::warn!("the storage of panes fails, which costs speed after a restart: {error}");
        }
    }

    /// Brings the ledger up to date with one shelf, or with all.
    async fn survey(&self, shelf: Option<&str>) -> anyhow::Result<()> {
        let began = Instant::now();
        let listed = self.place.list(shelf).await?;
        self.note(|ledger| ledger.surveyed(shelf, listed, began));
        Ok(())
    }
}
