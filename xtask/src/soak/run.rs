//! The course of a soak, for any store.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use transom_harness::{STALENESS, Time, Transom, eventually, millis, secs};

use super::{Options, Question, Scene, Trial, Viewer};
use crate::bench::table::median;
use crate::interrupt;
use crate::site::in_millis;

const WORKING_SET: f64 = 3.0;
/// Some dashboards are far more popular than others.
const ZIPF_EXPONENT: f64 = 1.1;
const MIB: f64 = (1 << 20) as f64;

#[derive(Default)]
struct Tally {
    trials: Vec<Trial>,
    /// Errors while both sides were up.
    failures: usize,
    interrupted: usize,
    peak_memory: u64,
    disagreements: f64,
}

struct Soak<'a, S> {
    options: &'a Options,
    servers: Mutex<(S, Transom)>,
    /// The cumulative popularity of the dashboards.
    popularity: Vec<f64>,
    /// Odd while a server is down.
    era: AtomicU32,
    is_over: AtomicBool,
    /// When each write ended, and the time that it reached.
    writes: Mutex<Vec<(Instant, Time)>>,
    tally: Mutex<Tally>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What the panes of one dashboard take, measured on a Transom with room to spare.
fn bytes_per_dashboard<S: Scene>(scene: &S, options: &Options, end: Time) -> Result<f64> {
    let transom = scene.in_front(&options.binary.config()?)?;
    let mut viewer = scene.viewer(&transom)?;
    for panel in 0..S::PANELS {
        let Trial { route, verdict, .. } = viewer(Question { dashboard: 0, panel, end, waits: true })?;
        verdict?;
        ensure!(route == "panes", "panel {panel} is not answered from panes: {route}");
    }
    transom.admin.metric("transom_pane_bytes", "")
}

pub(super) fn soak<S: Scene + Send>(options: &Options) -> Result<()> {
    let config = options.binary.config()?.top(&format!("memory = '{}MiB'", options.memory));
    let ((scene, mut write), now) = (S::start(options.seed)?, Time::now());
    write(now)?;
    let writes = Mutex::new(vec![(Instant::now() - STALENESS, now)]);
    let each = bytes_per_dashboard(&scene, options, now)? / MIB;
    let dashboards = (WORKING_SET * options.memory as f64 / each).ceil() as usize;
    eprintln!("{dashboards} dashboards of {each:.1} MiB each, for {} minutes", options.minutes);
    let weights = (1..=dashboards).map(|rank| (rank as f64).powf(-ZIPF_EXPONENT));
    let popularity = weights.scan(0.0, |sum, weight| Some(*sum + weight).inspect(|total| *sum = *total)).collect();
    let (transom, (era, is_over, tally)) = (scene.in_front(&config)?, Default::default());
    let soak = Soak { options, servers: Mutex::new((scene, transom)), popularity, era, is_over, writes, tally };
    scope(|threads| {
        let soak = &soak;
        threads.spawn(move || {
            while soak.rest(secs(1)) {
                let now = Time::now();
                let _lost_in_a_crash = write(now);
                lock(&soak.writes).push((Instant::now(), now));
            }
        });
        for client in 0..options.clients {
            threads.spawn(move || soak.view(Rng::with_seed(options.seed << 16 | client)));
        }
        let outcome = soak.crash_by_turns();
        soak.is_over.store(true, SeqCst);
        outcome
    })?;
    soak.inspect(&mut lock(&soak.servers).1)?;
    report(&lock(&soak.tally), options)
}

impl<S: Scene> Soak<'_, S> {
    /// Returns whether the soak goes on.
    fn rest(&self, time: Duration) -> bool {
        let (until, goes_on) = (Instant::now() + time, || !self.is_over.load(SeqCst) && interrupt::check().is_ok());
        while goes_on() && Instant::now() < until {
            sleep(millis(200).min(until.saturating_duration_since(Instant::now())));
        }
        goes_on()
    }

    fn view(&self, mut rng: Rng) {
        let mut connected = None::<(u32, Viewer)>;
        while self.rest(Duration::from_secs_f64(2.0 * rng.f64() * self.options.pause)) {
            let (era, draw) = (self.era.load(SeqCst), rng.f64() * self.popularity.last().copied().unwrap_or_default());
            let settled = lock(&self.writes).iter().rev().find(|write| write.0.elapsed() > STALENESS).map(|it| it.1);
            let Some(end) = settled.filter(|_| era % 2 == 0) else { continue };
            let dashboard = self.popularity.partition_point(|&sum| sum < draw);
            let question = Question { dashboard, panel: rng.usize(..S::PANELS), end, waits: false };
            let mut ask = || {
                if connected.as_ref().is_none_or(|(since, _)| *since != era) {
                    let (scene, transom) = &*lock(&self.servers);
                    connected = Some((era, scene.viewer(transom)?));
                }
                connected.as_mut().context("no viewer")?.1(question)
            };
            let (trial, mut tally) = (ask(), lock(&self.tally));
            match trial {
                Ok(trial) => {
                    trial.verdict.as_ref().inspect_err(|error| eprintln!("Wrong, by {}: {error:#}", trial.route)).ok();
                    tally.trials.push(trial);
                }
                Err(_) if self.era.load(SeqCst) != era => tally.interrupted += 1,
                Err(error) => {
                    eprintln!("Failed: {error:#}");
                    (tally.failures, connected) = (tally.failures + 1, None);
                }
            }
        }
    }

    fn crash_by_turns(&self) -> Result<()> {
        let crashes = 2 * self.options.kills;
        let calm = Duration::from_secs_f64(60.0 * self.options.minutes) / (crashes + 1);
        let began = Instant::now();
        for crash in 0..=crashes {
            self.rest((calm * (crash + 1)).saturating_sub(began.elapsed()));
            interrupt::check()?;
            if crash == crashes {
                break;
            }
            self.era.fetch_add(1, SeqCst);
            let (scene, transom) = &mut *lock(&self.servers);
            if crash % 2 == 0 {
                eprintln!("Killing the store after {} answers", lock(&self.tally).trials.len());
                // PostgreSQL refuses to start while the sessions of its last life are still ending.
                eventually(secs(120), || scene.crash())?;
            } else {
                eprintln!("Killing Transom after {} answers", lock(&self.tally).trials.len());
                self.inspect(transom)?;
                transom.process.start_again(|| transom.admin.get("/-/ready")?.ok().map(drop))?;
            }
            self.era.fetch_add(1, SeqCst);
        }
        Ok(())
    }

    /// Takes what would be lost with the process.
    fn inspect(&self, transom: &mut Transom) -> Result<()> {
        let log = transom.process.log();
        ensure!(
            transom.process.wait_for_exit(secs(0)).is_err() && !log.contains("panicked"),
            "Transom crashed:\n{log}"
        );
        let mut tally = lock(&self.tally);
        tally.peak_memory = tally.peak_memory.max(transom.process.peak_memory()?);
        tally.disagreements += transom.admin.metric("transom_audits_total", "disagreed")?;
        Ok(())
    }
}

fn report(tally: &Tally, options: &Options) -> Result<()> {
    let Tally { trials, failures, interrupted, peak_memory, disagreements } = tally;
    let mut routes = BTreeMap::<_, Vec<_>>::new();
    trials.iter().for_each(|trial| routes.entry(&*trial.route).or_default().push(trial));
    let medians =
        |trials: &[&Trial]| (median(trials.iter().map(|it| it.transom)), median(trials.iter().map(|it| it.store)));
    println!("| Route or reason | Answers | Transom's median, ms | The store's |\n| --- | ---: | ---: | ---: |");
    let all = Vec::from_iter(trials);
    for (route, trials) in routes.iter().chain([(&"all", &all)]) {
        let (transom, store) = medians(trials);
        println!("| {route} | {} | {} | {} |", trials.len(), in_millis(transom), in_millis(store));
    }
    let (wrong, peak) = (trials.iter().filter(|it| it.verdict.is_err()).count(), *peak_memory as f64 / MIB);
    println!(
        "\n{wrong} wrong, {failures} failed, {interrupted} cut short by a kill, {disagreements} audits disagreed; \
         peak {peak:.0} MiB of {}",
        options.memory
    );
    ensure!(!trials.is_empty() && wrong + failures == 0 && *disagreements == 0.0, "some answers were wrong or missing");
    ensure!(peak <= options.memory as f64, "Transom took more than its `memory`");
    let (transom, store) = medians(&all);
    ensure!(transom <= store, "Transom's median is worse than the store's");
    Ok(())
}
