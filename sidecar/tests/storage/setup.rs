//! A store with recent history, and Transoms that come and go on one `data_dir`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use tempfile::TempDir;
use transom_harness::{
    Ask, Config, Kind, Reply, Route, Series, Store, StoreOptions, Time, Transom, eventually, hours, judge, mins, secs,
};

pub const INTERVAL: Duration = secs(15);
const PODS: u64 = 30;
const HISTORY: u64 = 170;

pub struct Site {
    pub store: Store,
    /// The time of the last samples.
    pub end: Time,
    pub data_dir: TempDir,
    /// The store's URL, or a gateway's.
    pub upstream: String,
    pub config: Config,
}

pub fn prometheus() -> StoreOptions {
    Store::options(Kind::Prometheus3)
}

pub fn pod(name: impl std::fmt::Display) -> Series {
    Series::new(&format!("m{{pod=\"{name}\",note=\"\\\\ é\"}}"))
}

/// Pods with samples up to `end`, and one that ended 20 minutes before. The history is too short to be compacted.
pub fn history(end: Time, seed: u64) -> Vec<Series> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut series = |series: Series, minutes| {
        series.every(end - mins(HISTORY), INTERVAL, Vec::from_iter((0..=minutes * 4).map(|_| rng.f64())))
    };
    let mut all: Vec<_> = (0..PODS).map(|number| series(pod(number), HISTORY)).collect();
    all.push(series(pod("ended"), HISTORY - 20));
    all
}

pub fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// Waits until so many plans, and the indexes of so many feeds, are stored. An index is written after its panes.
pub fn await_stored(folder: &Path, plans: usize, feeds: usize) -> Result<()> {
    eventually(secs(60), || {
        let names: Vec<_> = files(folder).iter().map(|file| file.display().to_string()).collect();
        let count = |part: &str| names.iter().filter(|name| name.contains(part) && !name.contains('#')).count();
        ensure!(count("/plan_") >= plans && count("/index.transom") >= feeds, "only these are stored: {names:?}");
        Ok(())
    })
}

pub fn objects(transom: &Transom, event: &str) -> Result<f64> {
    transom.admin.metric("transom_storage_objects_total", &format!("event=\"{event}\""))
}

impl Site {
    pub fn start(options: StoreOptions) -> Result<Site> {
        let (store, end) = (options.start()?, Time::now() - secs(5));
        store.write(&history(end, 1))?;
        let (upstream, data_dir) = (store.url().into(), tempfile::tempdir()?);
        let config =
            Config::new(env!("CARGO_BIN_EXE_transom")).variable("TRANSOM_DATA_DIR", &data_dir.path().to_string_lossy());
        Ok(Site { store, end, data_dir, upstream, config: config.table("[control]\naudit = 0") })
    }

    pub fn transom(&self) -> Result<Transom> {
        self.config.start(&self.upstream)
    }

    /// Reads every tile: some as accumulators, and some as samples. The header keeps Transom from asking it at start-up.
    pub fn sums(&self) -> Ask {
        self.open_sums().tenant("a")
    }

    pub fn open_sums(&self) -> Ask {
        Ask::instant("sum_over_time(m[6h])", self.end + secs(4))
    }

    pub fn panel(&self) -> Ask {
        Ask::range("max(max_over_time(m[5m]))", self.end - hours(3), self.end, mins(1)).tenant("a")
    }

    pub fn check(&self, transom: &Transom, ask: &Ask, route: Route) -> Result<Reply> {
        let reply = transom.client.ask(ask)?;
        judge(&self.store.client, ask, &reply)?;
        ensure!(!reply.answer()?.rows.is_empty(), "{ask} has no rows");
        reply.by(route)
    }

    /// How many bytes the store serves by remote read during `work`.
    pub fn read_during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(T, u64)> {
        let before = self.store.bytes_read()?;
        let outcome = work()?;
        Ok((outcome, self.store.bytes_read()? - before))
    }

    /// Has a Transom learn these asks of one caller, and kills it once they are stored.
    pub fn learn(&self, asks: &[Ask]) -> Result<()> {
        let transom = self.transom()?;
        asks.iter().try_for_each(|ask| self.check(&transom, &ask.wait(), Route::Panes).map(drop))?;
        await_stored(self.data_dir.path(), asks.len(), 1)
    }

    /// Checks that the ask comes from panes, for which the store has sent less than ten minutes of its samples.
    pub fn check_warm(&self, transom: &Transom, ask: &Ask) -> Result<()> {
        let (_, read) = self.read_during(|| self.check(transom, ask, Route::Panes))?;
        ensure!(read < PODS * 40 * 8, "{read} bytes were read for {ask}: {}", transom.process.log());
        Ok(())
    }

    /// Moves the store's count of samples, which makes its whole last hour uncertain.
    pub fn scrape(&self) -> Result<()> {
        self.store.write(&[Series::new("up").at(Time::now(), 1.0)])
    }
}
