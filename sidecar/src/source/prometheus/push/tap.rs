//! One feed's view of the inbox. It sees only the series that the store has shown that feed by a read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::super::feed::Pane;
use super::super::load::Loader;
use super::super::witness::is_same_value;
use super::Inbox;
use super::metric::{Metric, Need};
use super::tally::{self, Tally};
use crate::model::{Labels, Reason, Result, Slice, Time};
use crate::panes::{SamplePaneBuilder, SeriesId};
use crate::source::Allowance;

/// How many series are looked at before the store is troubled.
const SPOT_CHECKS: usize = 32;
/// After each disagreement in a row, twice as many reads go by before the next try, up to 2 to this power.
const LONGEST_PAUSE: u32 = 5;

type Samples = [(Time, f64)];

pub struct Tap {
    inbox: Arc<Inbox>,
    metric: String,
    selector: String,
    need: Arc<Need>,
    places: Mutex<Places>,
    /// Disagreements in a row, and the reads that are still to go by.
    pause: Mutex<(u32, u32)>,
}

/// For each series of the feed, its number in the inbox.
#[derive(Default)]
struct Places {
    ids: Vec<Option<SeriesId>>,
    numbering: u64,
    /// How many series the inbox had when those without a number were last looked for.
    searched: usize,
}

fn within(samples: &Samples, slice: Slice) -> &Samples {
    let [start, end] = [slice.start, slice.end].map(|bound| samples.partition_point(|sample| sample.0 < bound));
    &samples[start..end.max(start)]
}

impl Places {
    fn update(&mut self, labels: &[Labels], metric: &Metric, external: &[(String, String)]) {
        if self.numbering != metric.numbering {
            *self = Self { numbering: metric.numbering, ..Self::default() };
        }
        let first = if self.searched == metric.series.len() { self.ids.len() } else { 0 };
        self.ids.resize(labels.len(), None);
        self.searched = metric.series.len();
        for (id, labels) in self.ids.iter_mut().zip(labels).skip(first).filter(|(id, _)| id.is_none()) {
            // The store pushes its external labels wherever a series has none of that name.
            let added = external.iter().filter(|(name, _)| labels.get(name).is_empty());
            *id =
                metric.table.id_of(&added.fold(labels.clone(), |all, (name, value)| all.with(name, value.as_bytes())));
        }
    }
}

impl Tap {
    /// Nothing if pushes cannot serve this loader.
    pub fn open(loader: &Loader, from: Time) -> Option<Arc<Self>> {
        let inbox = loader.session.inbox()?.clone();
        let (metric, selector) = (loader.selector.metric()?.to_owned(), tally::selector_text(&loader.selector)?);
        let need = Arc::new(Mutex::new((from - loader.session.profile.settle, Instant::now())));
        inbox.listen(&metric, &need);
        Some(Arc::new(Self { inbox, metric, selector, need, places: Mutex::default(), pause: Mutex::default() }))
    }

    /// Says that the feed holds all before `from` for good.
    pub fn move_on(&self, loader: &Loader, from: Time) {
        *self.need.lock() = (from - loader.session.profile.settle, Instant::now());
    }

    /// Gives `read` the samples of each series of the feed, unless from `from` on there is a native histogram, or a
    /// sample was dropped for lack of room.
    fn look<T>(&self, loader: &Loader, from: Time, read: impl FnOnce(&[&Samples]) -> Option<T>) -> Option<T> {
        let mut places = self.places.lock();
        self.inbox.with_metric(&self.metric, |metric| {
            (metric.dropped < Some(from)).then_some(())?;
            loader.with_labels(|labels| places.update(labels, metric, &loader.session.profile.external_labels));
            let samples = places.ids.iter().map(|id| match id.map(|id| &metric.series[id as usize]) {
                Some(series) => (series.newest_histogram < Some(from)).then_some(&series.samples[..]),
                None => Some(&[][..]),
            });
            read(&samples.collect::<Option<Vec<_>>>()?)
        })
    }

    /// The pushed samples in `slice`, on the sender's word.
    pub fn unconfirmed(&self, loader: &Loader, slice: Slice) -> Result<Option<Pane>> {
        let panes = self.look(loader, slice.start, |series| Some(build(loader, series, &[slice], Time::MAX)));
        Ok(panes.transpose()?.and_then(|mut panes| panes.pop()))
    }

    /// A pane for each of these adjoining slices, which end at `until`, if the store has just these samples.
    /// `held` are the feed's newest panes so far.
    pub fn reconciled(
        &self,
        loader: &Loader,
        (slices, until): (&[Slice], Time),
        held: &[Pane],
        allowance: &Allowance,
    ) -> Result<Option<Vec<Pane>>> {
        // A lost stale marker shows only beside the sample before it.
        let compared = Slice::new(slices[0].start - loader.session.profile.settle, until);
        let (session, mut pause) = (&loader.session, self.pause.lock());
        if pause.1 > 0 {
            pause.1 -= 1;
            return Ok(None);
        }
        if self.look(loader, compared.start, |series| may_be_whole(series, held, compared).then_some(())).is_none() {
            return Ok(None);
        }
        let patience = allowance.gives_up.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
        let asked = async { tokio::time::timeout(patience, Tally::of_store(session, &self.selector, compared)).await };
        let theirs = match session.prometheus().runtime.block_on(asked).unwrap_or(Err(Reason::Cold)) {
            Err(Reason::StoreError) => None,
            theirs => Some(theirs?),
        };
        let panes = self.look(loader, compared.start, |series| {
            let mut ours = Tally::default();
            series.iter().for_each(|samples| ours.add(within(samples, compared), compared));
            ours.agrees_with(&theirs?).then(|| build(loader, series, slices, until))
        });
        self.inbox.outcomes[usize::from(panes.is_some())].inc();
        *pause = if panes.is_some() { (0, 0) } else { ((pause.0 + 1).min(LONGEST_PAUSE), (1 << pause.0) - 1) };
        panes.transpose()
    }
}

/// Whether anything was pushed in `slice`, and with it the first samples there that the feed knows of some series.
fn may_be_whole(series: &[&Samples], held: &[Pane], slice: Slice) -> bool {
    let first_held = |id: usize| {
        held.iter().find_map(|pane| {
            let (run, mut times, mut values) = (pane.run(id as SeriesId)?, Vec::new(), Vec::new());
            let first = pane.timing(run.timing).within(slice).next()?;
            pane.timing(run.timing).append_times(first..first + 1, &mut times);
            pane.append_values(run, first..first + 1, &mut values);
            Some((id, times.pop()?, values.pop()?))
        })
    };
    let was_pushed = |(id, time, value): (usize, Time, f64)| {
        within(series[id], Slice::new(time, time + 1)).iter().any(|sample| is_same_value(sample.1, value))
    };
    series.iter().any(|samples| !within(samples, slice).is_empty())
        && (0..series.len()).step_by(series.len() / SPOT_CHECKS + 1).filter_map(first_held).all(was_pushed)
}

fn build(loader: &Loader, series: &[&Samples], slices: &[Slice], until: Time) -> Result<Vec<Pane>> {
    let (store, mut times, mut values) = (&loader.session.prometheus().store, Vec::new(), Vec::new());
    // A recheck compares these panes with read ones, whose checksums name series so.
    let fingerprints = loader.with_labels(|all| Vec::from_iter(all.iter().map(Labels::fingerprint)));
    let pane = |&slice: &Slice| {
        let (mut builder, mut room) = (SamplePaneBuilder::new(slice), store.reserve(0)?);
        let filled = slice.intersection(Slice::new(Time::MIN, until));
        for (id, samples) in (0..).zip(series).filter(|_| !filled.is_empty()) {
            let samples = within(samples, filled);
            if !samples.is_empty() {
                times.splice(.., samples.iter().map(|sample| sample.0));
                values.splice(.., samples.iter().map(|sample| sample.1));
                builder.push_named(id, fingerprints[id as usize], &times, &values);
                room.grow_to(builder.bytes())?;
            }
        }
        drop(room);
        store.hold(builder.finish())
    };
    slices.iter().map(pane).collect()
}
