//! The standing of every shape of query that is in use, and the panes that their plans want resident.

mod standing;

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;

use self::standing::CHOICE_LASTS;
pub use self::standing::{COSTLY, Standing};
use super::reading::Reading;
use crate::model::Digest;
use crate::planner::Demands;

const MOST_SHAPES: u64 = 8192;

/// Panes that some plans want resident.
struct Wanted {
    bytes: f64,
    /// Missing if several plans share them.
    only_by: Option<Digest>,
    until: Instant,
}

pub struct Plans {
    standings: Cache<Digest, Arc<Mutex<Standing>>, foldhash::fast::RandomState>,
    wanted: Mutex<HashMap<Digest, Wanted>>,
}

impl Default for Plans {
    fn default() -> Self {
        let standings = Cache::builder().max_capacity(MOST_SHAPES).eviction_policy(EvictionPolicy::lru());
        Self { standings: standings.build_with_hasher(Default::default()), wanted: Mutex::default() }
    }
}

impl Plans {
    /// The standing of a shape that is being asked for. It retires after `idle` without another ask.
    pub fn standing(&self, key: Digest, idle: Duration) -> Arc<Mutex<Standing>> {
        let standing = self.standings.get_with(key, Arc::default);
        standing.lock().retires = Instant::now().checked_add(idle);
        standing
    }

    pub fn installed(&self) -> usize {
        self.standings.iter().filter(|(_, standing)| standing.lock().is_installed).count()
    }

    /// Of the installed plans that have run.
    pub fn readings(&self) -> Vec<Arc<Reading>> {
        let reading = |standing: &Standing| standing.reading.clone().filter(|_| standing.is_installed);
        self.standings.iter().filter_map(|(_, standing)| reading(&standing.lock())).collect()
    }

    pub fn retire_idle(&self) {
        let now = Instant::now();
        let idle = self.standings.iter().filter(|(_, standing)| standing.lock().retires.is_some_and(|at| at < now));
        idle.for_each(|(key, _)| self.standings.invalidate(&*key));
        self.wanted.lock().retain(|_, wanted| wanted.until > now);
    }

    /// Notes what the plan for `key` wants resident.
    pub fn want(&self, key: Digest, demands: &Demands) {
        let (mut all, until) = (self.wanted.lock(), Instant::now() + 2 * CHOICE_LASTS);
        all.retain(|_, wanted| wanted.only_by != Some(key));
        for (&panes, &bytes) in demands {
            let shared =
                |wanted: &mut Wanted| *wanted = Wanted { bytes: wanted.bytes.max(bytes), only_by: None, until };
            all.entry(panes).and_modify(shared).or_insert(Wanted { bytes, only_by: Some(key), until });
        }
    }

    pub fn wanted_by_others(&self, key: Digest) -> Demands {
        let all = self.wanted.lock();
        all.iter()
            .filter(|(_, wanted)| wanted.only_by != Some(key))
            .map(|(&panes, wanted)| (panes, wanted.bytes))
            .collect()
    }
}
