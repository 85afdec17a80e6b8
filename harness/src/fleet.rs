//! A seeded fleet of worker pods, and the samples that scraping it would give.
//!
//! | Metric | Type | Series |
//! | --- | --- | --- |
//! | `queue_depth` | gauge, never negative | one for each pod |
//! | `jobs_total` | counter | one for each pod |
//! | `job_seconds_bucket` | classic histogram | eight for every tenth pod |
//!
//! Each has the labels `zone` (4 values), `service` (25), `tier` (`web` or `batch`) and `pod`. Load over the pods
//! follows Zipf's law. Pods restart now and then, which resets their counters, and one in ten is replaced every hour
//! or two by a pod of another name, leaving stale markers. Each pod has scrape times of its own, unless
//! [`Fleet::in_targets_of`] groups them.

use std::f64::consts::TAU;
use std::sync::Arc;
use std::thread::scope;
use std::time::Duration;

use anyhow::{Result, anyhow};
use fastrand::Rng;

use crate::{Labels, Series, Store, Time, Value, millis, mins, remote_write};

const ZIPF_EXPONENT: f64 = 1.1;
const ZONES: [&str; 4] = ["east", "north", "south", "west"];
const SERVICES: usize = 25;
const BUCKETS: [f64; 8] = [0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, f64::INFINITY];
const MEAN_UPTIME: Duration = mins(12 * 60);
/// About how many samples of each metric are held in memory while history is written.
const SLICE_SAMPLES: u32 = 1_000_000;

pub struct Fleet {
    pods: Vec<Pod>,
    interval: Duration,
    /// All scrapes up to this time have been handed out.
    reached: Time,
}

struct Pod {
    /// Each pod draws from its own generator, so the data does not depend on how time is sliced.
    rng: Rng,
    /// Where pods share a target, each has a copy of one generator for scrape times and replacements.
    target: Option<Rng>,
    index: usize,
    load: f64,
    next_scrape: Time,
    replaced_at: Option<Time>,
    /// A successor lives at least this many minutes, and less than twice as many.
    lifetime: u64,
    generation: u32,
    /// The gauge, then the counter, then the buckets; a pod may have only the first one or two.
    series: Vec<(Arc<Labels>, f64)>,
}

impl Fleet {
    /// A fleet whose first scrapes fall in the interval after `start`. The same arguments give the same samples.
    pub fn new(seed: u64, pods: usize, interval: Duration, start: Time) -> Fleet {
        let mut rng = Rng::with_seed(seed);
        let mut ranks: Vec<usize> = (1..=pods).collect();
        rng.shuffle(&mut ranks);
        let pods = ranks.into_iter().enumerate().map(|(index, rank)| {
            let mut pod = Pod {
                rng: rng.fork(),
                target: None,
                index,
                load: (pods as f64 / rank as f64).powf(ZIPF_EXPONENT),
                next_scrape: start + millis(rng.u64(1..=interval.as_millis() as u64)),
                replaced_at: (rng.u8(..10) == 0).then(|| start + mins(rng.u64(1..120))),
                lifetime: 60,
                generation: 0,
                series: Vec::new(),
            };
            pod.name_series(if index % 10 == 0 { 2 + BUCKETS.len() } else { 2 });
            pod
        });
        Fleet { pods: pods.collect(), interval, reached: start }
    }

    /// Keeps only `queue_depth`.
    pub fn gauges_only(self) -> Fleet {
        self.with_metrics(1)
    }

    /// Keeps only `queue_depth` and `jobs_total`.
    pub fn without_histograms(self) -> Fleet {
        self.with_metrics(2)
    }

    fn with_metrics(mut self, count: usize) -> Fleet {
        self.pods.iter_mut().for_each(|pod| pod.series.truncate(count));
        self
    }

    /// Has every `size` pods be scraped and replaced together, as the series of one exporter are.
    pub fn in_targets_of(mut self, size: usize) -> Fleet {
        for pods in self.pods.chunks_mut(size).filter(|pods| pods.len() > 1) {
            let shared = (Some(pods[0].rng.fork()), pods[0].next_scrape, pods[0].replaced_at);
            pods.iter_mut().for_each(|pod| (pod.target, pod.next_scrape, pod.replaced_at) = shared.clone());
        }
        self
    }

    /// Replaces every pod again and again, after between `minutes` and twice as many.
    pub fn replaced_every(mut self, minutes: u64) -> Fleet {
        for pod in &mut self.pods {
            pod.lifetime = minutes;
            pod.replaced_at = Some(self.reached + mins(2 * minutes).mul_f64(pod.timing().f64()));
        }
        self
    }

    /// How many series are live at any one time.
    pub fn series_count(&self) -> usize {
        self.pods.iter().map(|pod| pod.series.len()).sum()
    }

    /// The samples of the scrapes that are due after the last call, up to and including `until`.
    pub fn advance(&mut self, until: Time) -> Vec<Series> {
        let mut scraped = Vec::new();
        for pod in &mut self.pods {
            while pod.next_scrape <= until {
                scraped.extend(pod.scrape_until(until, self.interval));
            }
        }
        self.reached = self.reached.max(until);
        scraped
    }

    /// Writes all scrapes up to `until` to each store.
    pub fn write_until(&mut self, stores: &[&Store], until: Time) -> Result<()> {
        self.write_with_progress(stores, until, |_| Ok(()))
    }

    /// Like [`Fleet::write_until`], and tells `progress` the share that is done, from 0 to 1. Its error stops
    /// the writing.
    pub fn write_with_progress(
        &mut self,
        stores: &[&Store],
        until: Time,
        mut progress: impl FnMut(f64) -> Result<()>,
    ) -> Result<()> {
        let start = self.reached;
        let slice = (self.interval * SLICE_SAMPLES / self.pods.len().max(1) as u32).min(mins(25));
        let mut bodies = Vec::new();
        while self.reached < until || !bodies.is_empty() {
            // The stores take in one slice while the next is made.
            bodies = scope(|threads| {
                let writers = stores.iter().map(|store| (&store.writer, &bodies));
                let sending = Vec::from_iter(writers.map(|(writer, bodies)| threads.spawn(|| writer.send(bodies))));
                let next = remote_write::bodies(&self.advance(until.min(self.reached + slice)));
                sending.into_iter().try_for_each(|it| it.join().map_err(|_| anyhow!("a writer panicked"))?).and(next)
            })?;
            progress((self.reached.0 - start.0) as f64 / (until.0 - start.0) as f64)?;
        }
        stores.iter().try_for_each(|store| store.flush())
    }
}

impl Pod {
    fn timing(&mut self) -> &mut Rng {
        self.target.as_mut().unwrap_or(&mut self.rng)
    }

    /// Gives the pod `count` new series, named for its generation.
    fn name_series(&mut self, count: usize) {
        let (index, service) = (self.index, self.index / 10 % SERVICES);
        let (zone, tier) = (ZONES[index / 3 % ZONES.len()], if service % 3 == 0 { "batch" } else { "web" });
        let labels =
            format!(r#"zone="{zone}",tier="{tier}",service="svc-{service:02}",pod="p{index}-{}""#, self.generation);
        let plain = ["queue_depth", "jobs_total"].into_iter().map(|metric| format!("{metric}{{{labels}}}"));
        let bounds = BUCKETS.iter().map(|bound| bound.to_string().replace("inf", "+Inf"));
        let buckets = bounds.map(|bound| format!(r#"job_seconds_bucket{{{labels},le="{bound}"}}"#));
        self.series = plain.chain(buckets).take(count).map(|name| (Series::new(&name).labels, 0.0)).collect();
    }

    /// Scrapes up to `until`, but stops early if the pod is replaced.
    fn scrape_until(&mut self, until: Time, interval: Duration) -> Vec<Series> {
        let empty = |(labels, _): &(Arc<Labels>, f64)| Series { labels: labels.clone(), samples: Vec::new() };
        let mut scraped: Vec<Series> = self.series.iter().map(empty).collect();
        while self.next_scrape <= until {
            let due = self.next_scrape;
            self.next_scrape = due + interval;
            if self.replaced_at.is_some_and(|end| due >= end) {
                scraped.iter_mut().for_each(|series| series.samples.push((due, Value::Stale)));
                let lifetimes = self.lifetime..2 * self.lifetime;
                self.replaced_at = Some(due + mins(self.timing().u64(lifetimes)));
                self.generation += 1;
                self.name_series(scraped.len());
                break;
            }
            // Jitter is only ever late, so no sample lands at or before a time that was already handed out.
            let rng = self.timing();
            let time = if rng.u8(..50) == 0 { due + millis(rng.u64(1..20)).min(interval / 2) } else { due };
            self.work(time, interval);
            for (series, (_, value)) in scraped.iter_mut().zip(&self.series) {
                series.samples.push((time, Value::Float(*value)));
            }
        }
        scraped
    }

    /// Moves the pod's values on by one interval.
    fn work(&mut self, time: Time, interval: Duration) {
        // A three-hour tide, out of phase between pods, makes close ranks swap over time.
        let tide = 1.0 + 0.3 * (TAU * time.0 as f64 / 10_800_000.0 + self.index as f64).sin();
        let busy = self.load * tide * (0.5 + self.rng.f64());
        let restarted = self.rng.f64() < interval.div_duration_f64(MEAN_UPTIME);
        let jobs = (busy * interval.as_secs_f64() + self.rng.f64()).floor();
        let mean_seconds = 0.1 + 0.05 * (self.index % 7) as f64 * tide;
        for (position, (_, value)) in self.series.iter_mut().enumerate() {
            let before = if restarted { 0.0 } else { *value };
            *value = match position {
                0 => (busy * 1000.0).round() / 100.0,
                1 => before + jobs,
                bucket => before + (jobs * (1.0 - (-BUCKETS[bucket - 2] / mean_seconds).exp())).round(),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;
    use crate::{hours, secs};

    fn samples(seed: u64, slices: u32) -> BTreeMap<Arc<Labels>, Vec<(Time, Value)>> {
        let mut fleet = Fleet::new(seed, 50, secs(15), Time::ORIGIN);
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for series in (1..=slices).flat_map(|slice| fleet.advance(Time::ORIGIN + hours(3) * slice / slices)) {
            all.entry(series.labels).or_default().extend(series.samples);
        }
        all
    }

    #[test]
    fn data_depends_on_the_seed_and_not_on_the_slicing() {
        assert!(samples(1, 1) == samples(1, 36));
        assert!(samples(1, 1) != samples(2, 1));
    }

    #[test]
    fn pods_of_a_target_share_their_times_through_churn() {
        let fleet = Fleet::new(1, 50, secs(15), Time::ORIGIN).gauges_only();
        let all = fleet.in_targets_of(10).replaced_every(5).advance(Time::ORIGIN + hours(1));
        let times = |series: &Series| Vec::from_iter(series.samples.iter().map(|sample| sample.0));
        assert!(all.len() >= 6 * 50);
        assert_eq!(BTreeSet::from_iter(all.iter().map(times)).len() * 10, all.len());
    }

    #[test]
    fn a_fleet_has_churn_resets_and_jitter() {
        let all = samples(1, 1);
        let counters = all.iter().filter(|(labels, _)| labels["__name__"] == "jobs_total");
        let pairs: Vec<_> = counters.flat_map(|(_, samples)| samples.windows(2)).collect();
        assert!(pairs.iter().any(|pair| pair[1].1 == Value::Stale));
        assert!(pairs.iter().any(|pair| matches!(pair, [(_, Value::Float(a)), (_, Value::Float(b))] if b < a)));
        assert!(pairs.iter().any(|pair| pair[1].0 != pair[0].0 + secs(15)));
    }
}
