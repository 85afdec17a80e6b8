//! Holds the pushed samples of the metrics that feeds follow, for as long as a feed may still need them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use prometheus_client::metrics::counter::Counter;

use super::super::line::local_now;
use super::super::wire::{self, Damage};
use super::decode::{self, Received, Version};
use super::metric::{BYTES_PER_SERIES, Metric, Need, Pushed};
use super::room::Room;
use crate::metrics::PushMeters;
use crate::model::{LabelsBuilder, METRIC_NAME, Millis, Time};
use crate::panes::PaneStore;

pub const LARGEST_INFLATED: usize = 32 << 20;
/// Samples further from now than this are left to reads.
const REACH: Millis = 1_800_000;
const TRIMMED_EVERY: Duration = Duration::from_secs(2);
/// When the inbox is full, it keeps nothing for a feed that has not looked for this long.
const ABSENT: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq)]
pub enum Refusal {
    Damaged(&'static str),
    TooLarge,
    /// The request may be sent again, whatever part of it was kept.
    Full,
}

impl From<Damage> for Refusal {
    fn from(damage: Damage) -> Self {
        Self::Damaged(damage.0)
    }
}

pub struct Inbox {
    /// How long pushed samples may be relied on before the store has confirmed them.
    pub lag: Duration,
    store: Arc<PaneStore>,
    /// A request holds the outer lock throughout, so that its series keep their numbers.
    metrics: RwLock<HashMap<Box<[u8]>, Mutex<Metric>>>,
    room: Mutex<Room>,
    trimmed: Mutex<Instant>,
    /// Samples that were kept, that were held already, and that no feed needs.
    fates: [Counter; 3],
    /// Comparisons with the store that differed, and that agreed.
    pub(super) outcomes: [Counter; 2],
}

impl Inbox {
    pub fn new(store: Arc<PaneStore>, limit: usize, lag: Duration, meters: &PushMeters) -> Self {
        Self {
            lag,
            room: Room::new(&store, limit).into(),
            store,
            metrics: RwLock::default(),
            trimmed: Instant::now().into(),
            fates: ["kept", "repeated", "unneeded"].map(|fate| meters.samples.get_or_create(&[("fate", fate)]).clone()),
            outcomes: ["differed", "agreed"]
                .map(|outcome| meters.reconciliations.get_or_create(&[("outcome", outcome)]).clone()),
        }
    }

    /// Takes the body of a request. Blocks. Taking it again changes nothing.
    pub fn receive(&self, version: Version, body: &[u8]) -> Result<Received, Refusal> {
        let size =
            Some(wire::inflated_size(body)?).filter(|&size| size <= LARGEST_INFLATED).ok_or(Refusal::TooLarge)?;
        let _room = self.store.reserve(size).map_err(|_| Refusal::Full)?;
        let request = wire::inflate(body)?;
        if self.trimmed.lock().elapsed() > TRIMMED_EVERY {
            self.tidy();
        }
        match self.take(version, &request) {
            Err(Refusal::Full) => {
                self.trim(ABSENT);
                self.take(version, &request)
            }
            outcome => outcome,
        }
    }

    fn take(&self, version: Version, request: &[u8]) -> Result<Received, Refusal> {
        let (metrics, latest) = (self.metrics.read(), local_now() + REACH);
        let (mut labels, mut staged, mut histograms) = (LabelsBuilder::default(), Vec::new(), Vec::new());
        let [mut for_decoding, mut for_staging] = [(); 2].map(|()| Room::new(&self.store, usize::MAX));
        let (mut stage, mut keep) = (|more| for_staging.grow(more), |more| self.room.lock().grow(more));
        // No sample is kept before the whole request has proved sound.
        let received = decode::decode(
            version,
            request,
            |more| for_decoding.grow(more),
            |series| {
                let name = series.labels.iter().find(|label| label.0 == METRIC_NAME.as_bytes());
                let Some(place) = name.and_then(|name| metrics.get(name.1)) else { return Ok(()) };
                let mut metric = place.lock();
                let needed = metric.kept_from..latest;
                let mut samples = series.samples.iter().filter(|sample| needed.contains(&sample.0)).peekable();
                let histogram = series.newest_histogram.filter(|time| needed.contains(time));
                if samples.peek().is_none() && histogram.is_none() {
                    return Ok(());
                }
                let id = match metric.table.find(labels.fill(series.labels.iter().copied())) {
                    Some(id) => id,
                    None => {
                        keep(
                            BYTES_PER_SERIES
                                + series.labels.iter().map(|label| label.0.len() + label.1.len()).sum::<usize>(),
                        )?;
                        metric.series.push(Pushed::default());
                        metric.table.intern_built(&labels)
                    }
                };
                histogram
                    .into_iter()
                    .try_for_each(|time| decode::push(&mut histograms, (place, id, time), &mut stage))?;
                samples.try_for_each(|&sample| decode::push(&mut staged, (place, id, sample), &mut stage))
            },
        )?;
        for (metric, id, time) in histograms {
            let newest = &mut metric.lock().series[id as usize].newest_histogram;
            *newest = Some(time).max(*newest);
        }
        let mut kept = 0;
        let outcome = staged.chunk_by(|one, next| std::ptr::eq(one.0, next.0)).try_for_each(|run| {
            let mut metric = run[0].0.lock();
            run.iter().try_for_each(|&(_, id, sample)| {
                metric.insert(id, sample, &mut keep).map(|is_new| kept += u64::from(is_new))
            })
        });
        self.fates[0].inc_by(kept);
        outcome?;
        self.fates[1].inc_by(staged.len() as u64 - kept);
        self.fates[2].inc_by((received.samples - staged.len()) as u64);
        Ok(received)
    }

    /// Keeps the samples of a metric for as long as the need lives.
    pub(super) fn listen(&self, name: &str, need: &Arc<Need>) {
        let mut metrics = self.metrics.write();
        let metric = metrics.entry(name.as_bytes().into()).or_default().get_mut();
        let from = need.lock().0;
        metric.kept_from = if metric.needs.is_empty() { from } else { metric.kept_from.min(from) };
        metric.needs.push(Arc::downgrade(need));
    }

    pub(super) fn with_metric<T>(&self, name: &str, read: impl FnOnce(&Metric) -> Option<T>) -> Option<T> {
        read(&self.metrics.read().get(name.as_bytes())?.lock())
    }

    /// Drops what no feed needs.
    pub fn tidy(&self) {
        self.trim(Duration::MAX);
    }

    /// Drops what no feed needs that has looked within `patience`.
    pub(super) fn trim(&self, patience: Duration) {
        *self.trimmed.lock() = Instant::now();
        let (mut metrics, now, mut bytes) = (self.metrics.write(), local_now(), 0);
        metrics.retain(|_, metric| {
            let metric = metric.get_mut();
            metric.needs.retain(|need| need.strong_count() > 0);
            let needs = metric.needs.iter().filter_map(|need| Some(*need.upgrade()?.lock()));
            let from = needs.filter(|need| need.1.elapsed() < patience).map(|need| need.0).min();
            metric.trim(from.unwrap_or(now + REACH).max(now - REACH));
            bytes += if metric.needs.is_empty() { 0 } else { metric.bytes() };
            !metric.needs.is_empty()
        });
        let mut room = self.room.lock();
        let limit = room.limit;
        *room = Room::new(&self.store, limit);
        if room.grow(bytes.min(limit)).is_err() {
            // Queries have taken the memory meanwhile, and reads can stand in for any pushed sample.
            metrics.values_mut().for_each(|metric| metric.get_mut().trim(Time::MAX));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::super::super::wire::testing::deflated;
    use super::super::decode::tests::request;
    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn any_order_and_any_retries_leave_each_needed_sample_once(
            batches in prop::collection::vec(prop::collection::vec(-9..40i64, 0..12), 1..8),
        ) {
            let inbox = Inbox::new(Arc::new(PaneStore::new(256 << 20)), 1 << 20, Duration::ZERO, &PushMeters::default());
            let start = local_now();
            let need = Arc::new(Mutex::new((start, Instant::now())));
            inbox.listen("m", &need);
            let sample = |&offset: &i64| (start + offset, offset as f64);
            for batch in batches.iter().chain(&batches[..1]) {
                let body = deflated(&request(Version::One, &[batch.iter().map(sample).collect()]));
                prop_assert!(inbox.receive(Version::One, &body[..body.len() - 1]).is_err());
                prop_assert_eq!(inbox.receive(Version::One, &body).unwrap().samples, batch.len());
            }
            let held = inbox.with_metric("m", |metric| Some(metric.series.first()?.samples.clone()));
            let needed = BTreeSet::from_iter(batches.iter().flatten().filter(|&&offset| offset >= 0));
            prop_assert_eq!(held.unwrap_or_default(), Vec::from_iter(needed.into_iter().map(sample)));
            drop(need);
            inbox.trim(Duration::MAX);
            prop_assert_eq!(inbox.store.held_bytes(), 0);
        }
    }
}
