//! What outlasts the process for one SQL store: what its queries cost, and the shelves of its scopes' panes.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::{Ask, Declared};
use crate::archive::{Archive, Shelf};
use crate::model::Digest;
use crate::proxy::Shared;
use crate::source::sql::{Feeds, Store};

const LESSONS: &str = "sql1_plans";
const MOST_LESSONS: usize = 8192;
/// The first asks wait this long at most for the plans to be read.
const LOADING: Duration = Duration::from_millis(500);

/// A plan that panes have answered.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Lesson {
    /// The digest of the candidate.
    plan: u128,
    store_time: Option<Duration>,
    is_forced: bool,
    noted: SystemTime,
}

#[derive(Default)]
struct Lessons {
    /// By the key of an ask.
    all: HashMap<u128, Lesson>,
    has_news: bool,
}

pub struct Keeper {
    archive: Arc<Archive>,
    /// Names the store, and all that a pane's meaning rests on besides: the release, the plugins, grants and pins.
    generation: String,
    idle: Duration,
    pub shelf: Option<Shelf>,
    loaded: OnceCell<()>,
    lessons: Mutex<Lessons>,
    feeds: Mutex<Vec<Weak<Feeds>>>,
}

impl Keeper {
    pub fn new(shared: &Shared, kind: &str, declared: &[Declared], idle: Duration) -> Arc<Self> {
        let grants =
            Vec::from_iter(shared.accuracy.iter().filter(|rule| rule.metric.is_none()).map(|rule| rule.grant()));
        let plans = Vec::from_iter(declared.iter().map(|it| (&it.statement.text, &it.family)));
        let (release, plugins) = (env!("CARGO_PKG_VERSION"), shared.plugins.fingerprint());
        let generation = format!("{kind} {release} {plugins:?} {grants:?} {plans:?}");
        let (archive, (loaded, lessons, feeds)) = (shared.archive.clone(), Default::default());
        let shelf = archive.shelf(&[b"sql plans", generation.as_bytes()]);
        let keeper = Arc::new(Self { archive, generation, idle, shelf, loaded, lessons, feeds });
        let weak = Arc::downgrade(&keeper);
        keeper.archive.before_closing(move || weak.upgrade().into_iter().for_each(|keeper| keeper.store(true)));
        keeper
    }

    /// `scope` names all that can change what the caller sees, in a way that lasts.
    pub(super) fn feeds(&self, shared: &Shared, store: Arc<dyn Store>, scope: &[u8]) -> Arc<Feeds> {
        let shelf = self.archive.shelf(&[b"sql feeds", self.generation.as_bytes(), scope]);
        let feeds = Feeds::new(store, shared.store.clone(), shelf, shared.metrics.store_reads.clone());
        self.feeds.lock().push(Arc::downgrade(&feeds));
        feeds
    }

    /// Adds the stored plans to those that are known. Other replicas write them too.
    async fn read(&self, until: Option<Instant>) {
        let Some(shelf) = &self.shelf else { return };
        let Some(object) = shelf.get(LESSONS, until).await else { return };
        let stored: Vec<(u128, Lesson)> = postcard::from_bytes(&object.payload).unwrap_or_default();
        let all = &mut self.lessons.lock().all;
        for (key, lesson) in stored {
            let known = all.entry(key).or_insert(lesson);
            *known = std::cmp::max_by_key(*known, lesson, |it| it.noted);
        }
    }

    pub async fn load(&self) {
        self.loaded.get_or_init(|| self.read(Some(Instant::now() + LOADING))).await;
    }

    /// Installs the ask's plan if it is new to this process, but was learned before.
    pub async fn recall(&self, ask: &Ask) {
        self.load().await;
        let mut standing = ask.standing.lock();
        let is_new = standing.store_time.is_none() && !standing.is_installed;
        if let Some(lesson) = is_new.then(|| self.lessons.lock().all.get(&ask.key.0).copied()).flatten() {
            (standing.store_time, standing.is_installed, standing.is_recalled) = (lesson.store_time, true, true);
            standing.is_forced |= lesson.is_forced && lesson.noted.elapsed().is_ok_and(|age| age < self.idle);
        }
    }

    pub(super) fn last_plan(&self, ask: &Ask) -> Option<Digest> {
        self.lessons.lock().all.get(&ask.key.0).map(|lesson| Digest(lesson.plan))
    }

    /// Notes that panes have answered the ask.
    pub(super) fn learn(&self, ask: &Ask, Digest(plan): Digest) {
        let lesson = {
            let standing = ask.standing.lock();
            Lesson { plan, store_time: standing.store_time, is_forced: standing.is_forced, noted: SystemTime::now() }
        };
        let is_current = |known: &Lesson| {
            (known.plan, known.store_time, known.is_forced) == (plan, lesson.store_time, lesson.is_forced)
                && known.noted.elapsed().is_ok_and(|age| age < self.idle / 2)
        };
        let (mut lessons, Digest(key)) = (self.lessons.lock(), ask.key);
        if self.shelf.is_some() && !lessons.all.get(&key).is_some_and(is_current) {
            lessons.all.insert(key, lesson);
            lessons.has_news = true;
        }
    }

    /// Has all written that is due. Blocks.
    pub fn store(&self, is_closing: bool) {
        self.feeds.lock().retain(|feeds| feeds.strong_count() > 0);
        let all = self.feeds.lock().clone();
        all.iter().filter_map(Weak::upgrade).for_each(|feeds| feeds.store_settled(is_closing));
        let Some(shelf) = self.shelf.as_ref().filter(|_| std::mem::take(&mut self.lessons.lock().has_news)) else {
            return;
        };
        shelf.block_on(self.read(Some(Instant::now() + LOADING)));
        let mut lessons = self.lessons.lock();
        let mut newest = Vec::from_iter(lessons.all.drain());
        newest.sort_by_key(|(_, lesson)| std::cmp::Reverse(lesson.noted));
        newest.truncate(MOST_LESSONS);
        lessons.all.extend(newest.iter().copied());
        lessons.has_news |= !shelf.put(LESSONS, size_of_val(&*newest), move || postcard::to_stdvec(&newest).ok());
    }
}
