//! Turns what a remote read brings into panes, and knows what such a read costs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::remote_read::{self, Series};
use super::session::{Session, failed};
use crate::model::{
    Labels, LabelsBuilder, MatchOp, Matcher, Millis, Reason, Reservation, Result, Selector, Slice, Time,
};
use crate::panes::{Held, SamplePane, SamplePaneBuilder, SeriesId, SeriesTable};
use crate::planner::BYTES_PER_SAMPLE;
use crate::source::Allowance;

pub const WIDTHS: [Millis; 6] = [30_000, 60_000, 300_000, 900_000, 3_600_000, 7_200_000];
/// A pane is cut at a window's edges, so it should hold few samples of each series, and not too many in all.
const SAMPLES_PER_SERIES: f64 = 320.0;
const SAMPLES_PER_PANE: f64 = 8e6;
const PROBED: Millis = 120_000;
const USUAL_INTERVAL: Millis = 15_000;
/// The time of a remote read on an idle store, in nanoseconds. Each feed corrects it by what it measures.
const NS_PER_READ: f64 = 1e6;
const NS_PER_SERIES: f64 = 8e3;
pub const READ_NS_PER_SAMPLE: f64 = 35.0;
/// Up to so many samples for each series, and in all, a read is quicker as plain samples.
const SHORT: (f64, f64) = (24.0, 2e6);

/// How dense a selector's samples are.
#[derive(Clone, Copy, Debug)]
pub struct Density {
    pub series: f64,
    pub interval: Millis,
    /// How much slower than an idle store this one has read.
    pub slowness: f64,
}

impl Density {
    pub fn samples(self, millis: Millis) -> f64 {
        self.series * millis as f64 / self.interval as f64
    }

    pub fn bytes(self, millis: Millis) -> f64 {
        self.samples(millis) * BYTES_PER_SAMPLE
    }

    pub fn read_time(self, millis: Millis) -> Duration {
        let idle = NS_PER_READ + self.series * NS_PER_SERIES + self.samples(millis) * READ_NS_PER_SAMPLE;
        if millis <= 0 { Duration::ZERO } else { Duration::from_nanos((idle * self.slowness) as u64) }
    }

    /// A series that is still scraped has a sample from this time on, and before `end`.
    pub fn lately(self, end: Time) -> Time {
        end - self.interval - self.interval / 2
    }

    pub fn pane_width(self, capacity: usize) -> Millis {
        let fits = |&width: &Millis| {
            width as f64 / self.interval as f64 <= SAMPLES_PER_SERIES
                && self.samples(width) <= SAMPLES_PER_PANE
                && self.bytes(width) <= capacity as f64 / 16.0
        };
        WIDTHS.into_iter().rfind(fits).unwrap_or(WIDTHS[0])
    }
}

/// Reads one selector, and numbers its series.
pub struct Loader {
    pub session: Arc<Session>,
    pub selector: Selector,
    table: Arc<RwLock<(SeriesTable, Reservation)>>,
    density: Mutex<Density>,
}

impl Loader {
    pub fn new(session: Arc<Session>, selector: Selector, density: Density) -> Result<Self> {
        let table = RwLock::new((SeriesTable::default(), session.prometheus().store.reserve(0)?));
        Ok(Self { session, selector, table: table.into(), density: density.into() })
    }

    /// Looks at the last minutes before `end`, and gives the time of each series' last sample there too. Gives up on a
    /// selector of more than `most_series`.
    pub fn probe(
        session: Arc<Session>,
        selector: Selector,
        end: Time,
        most_series: usize,
    ) -> Result<(Self, Vec<(SeriesId, Time)>)> {
        let loader = Self::new(session, selector, Density { series: 0.0, interval: USUAL_INTERVAL, slowness: 1.0 })?;
        let (mut series, mut spanned, mut gaps, mut newest) = (0, 0, 0, Vec::new());
        remote_read::read(
            &loader.session,
            &loader.selector,
            Slice::new(end - PROBED, end),
            (false, None),
            &mut |one| {
                if let [first, .., last] = one.times[..] {
                    (spanned, gaps) = (spanned + last - first, gaps + one.times.len() as i64 - 1);
                }
                series += 1;
                let id = if series > most_series { Err(Reason::OverBudget) } else { loader.intern(one) }?;
                newest.extend(one.times.last().map(|&time| (id, time)));
                Ok(())
            },
        )?;
        let interval = if gaps > 0 {
            (spanned / gaps).max(1)
        } else if series > 0 {
            PROBED
        } else {
            USUAL_INTERVAL
        };
        *loader.density.lock() = Density { series: series as f64, interval, slowness: 1.0 };
        Ok((loader, newest))
    }

    pub fn density(&self) -> Density {
        *self.density.lock()
    }

    pub fn with_labels<T>(&self, read: impl FnOnce(&[Labels]) -> T) -> T {
        read(self.table.read().0.labels())
    }

    pub fn table_bytes(&self) -> usize {
        self.table.read().0.bytes()
    }

    /// Gives the labels of all series that are known when it is called. It keeps neither the feed nor its session.
    pub fn labels_later(&self) -> impl Fn() -> Vec<Labels> + use<> {
        let table = self.table.clone();
        move || table.read().0.labels().to_vec()
    }

    fn intern(&self, series: &Series) -> Result<SeriesId> {
        self.intern_labels(&series.labels)
    }

    pub fn intern_labels(&self, labels: &LabelsBuilder) -> Result<SeriesId> {
        if let Some(id) = self.table.read().0.find(labels) {
            return Ok(id);
        }
        let (table, room) = &mut *self.table.write();
        room.grow_to(table.bytes())?;
        Ok(table.intern_built(labels))
    }

    /// One pane for each of these adjoining slices, from one read, of all series or of `only` some.
    pub fn load(
        &self,
        slices: &[Slice],
        only: Option<&[SeriesId]>,
        allowance: &Allowance,
    ) -> Result<Vec<Arc<Held<SamplePane>>>> {
        let (prometheus, began, density) = (self.session.prometheus(), Instant::now(), self.density());
        let all = slices[0].hull(slices[slices.len() - 1]);
        let filled = all.intersection(Slice::new(Time::MIN, self.session.now())).width();
        let is_short = filled as f64 / density.interval as f64 <= SHORT.0 && density.samples(filled) <= SHORT.1;
        let selector = only.map_or_else(|| self.selector.clone(), |ids| self.selector_of(ids));
        let mut builders: Vec<_> = slices.iter().map(|&slice| SamplePaneBuilder::new(slice)).collect();
        let (known, mut seen, mut room) = (self.with_labels(<[_]>::len), Vec::new(), prometheus.store.reserve(0)?);
        remote_read::read(
            &self.session,
            &selector,
            all,
            (is_short && density.series > 0.0, allowance.gives_up),
            &mut |series| {
                allowance.check()?;
                if series.times.is_empty() && series.foreign.is_empty() {
                    return Ok(());
                }
                let id = self.intern(series)?;
                seen.resize(seen.len().max(id as usize + 1), false);
                if std::mem::replace(&mut seen[id as usize], true) {
                    return Err(failed("a series comes twice"));
                }
                if only.is_none_or(|ids| ids.binary_search(&id).is_ok()) {
                    let fingerprint = series.labels.fingerprint();
                    builders.iter_mut().for_each(|builder| push(builder, (id, fingerprint), series));
                }
                room.grow_to(builders.iter().map(SamplePaneBuilder::bytes).sum())
            },
        )?;
        if self.with_labels(<[_]>::len) > known {
            // A changed external label looks just like new series.
            prometheus.runtime.block_on(self.session.confirm_profile())?;
        }
        drop(room);
        let panes =
            builders.into_iter().map(|builder| prometheus.store.hold(builder.finish())).collect::<Result<Vec<_>>>()?;
        if only.is_none() {
            self.learn(&panes, filled, began.elapsed());
        }
        Ok(panes)
    }

    fn learn(&self, panes: &[Arc<Held<SamplePane>>], filled: Millis, took: Duration) {
        let mut density = self.density.lock();
        let series = panes.iter().map(|pane| pane.series_count()).max().unwrap_or_default() as f64;
        let samples: usize = panes.iter().map(|pane| pane.samples).sum();
        if filled >= 4 * density.interval && samples > 0 {
            density.series = density.series.max(series);
            density.interval = density.interval.min((series * filled as f64 / samples as f64).ceil() as Millis).max(1);
        }
        let idle = Density { slowness: 1.0, ..*density }.read_time(filled.max(1));
        density.slowness = (0.7 * density.slowness + 0.3 * took.div_duration_f64(idle)).clamp(0.3, 100.0);
    }

    /// A selector for these series, and perhaps a few more.
    fn selector_of(&self, ids: &[SeriesId]) -> Selector {
        let chosen: Vec<_> = self.with_labels(|all| ids.iter().map(|&id| all[id as usize].clone()).collect());
        let names = chosen.iter().take(1).flat_map(Labels::iter).filter_map(|(name, _)| str::from_utf8(name).ok());
        let any_of = names.filter_map(|name| {
            let values = chosen.iter().map(|labels| str::from_utf8(labels.get(name)).ok().map(regex_syntax::escape));
            let values = Vec::from_iter(values.collect::<Option<std::collections::BTreeSet<_>>>()?);
            Some(Matcher::for_the_store(name, MatchOp::Regex, &values.join("|")))
        });
        Selector::new(self.selector.matchers().iter().cloned().chain(any_of).collect())
    }
}

fn push(builder: &mut SamplePaneBuilder, (id, fingerprint): (SeriesId, u64), series: &Series) {
    let [start, end] =
        [builder.slice.start, builder.slice.end].map(|bound| series.times.partition_point(|&time| time < bound));
    if series.foreign.iter().any(|foreign| foreign.overlaps(builder.slice)) {
        builder.push_foreign(id, fingerprint);
    } else if start < end {
        builder.push_named(id, fingerprint, &series.times[start..end], &series.values[start..end]);
    }
}
