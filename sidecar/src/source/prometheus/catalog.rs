//! The feeds of one scope, and the choice of a feed for each selector of a plan.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Session;
use super::feed::Feed;
use super::load::{Density, READ_NS_PER_SAMPLE};
use super::scan::{FeedScan, Grace};
use crate::executor::Scans;
use crate::model::{Digest, Filter, MatchOp, Matcher, Millis, Reason, Result, Selector, Slice, Time};
use crate::panes::{Held, Selection, SourceId};
use crate::plan::Read;
use crate::planner::SourceFacts;
use crate::source::Allowance;

/// A wider feed may take this many times as long to fill as a selector's own, since other queries share it.
const WORTH_SHARING: u32 = 4;
/// A selector is widened only if it then has at most so many series, and fills at most this share of the store.
const WIDEST: (usize, f64) = (100_000, 0.33);
/// A feed that is mostly series that have ended starts afresh, once it has this many.
const CHURNED: (usize, f64, Duration) = (100_000, 4.0, Duration::from_secs(6 * 3600));

pub struct Scope {
    pub session: Arc<Session>,
    /// Each with the time at which it was made. The pane store owns them.
    feeds: Mutex<Vec<(SourceId, Weak<Feed>, Instant)>>,
    /// Held while a feed is made, so that concurrent asks share it.
    creating: Mutex<()>,
}

struct Source {
    selector: Selector,
    reach: Slice,
    /// The parts of the reach that are read.
    stretches: Vec<Slice>,
    feed: Arc<Feed>,
    filter: Filter,
}

/// The feed for each selector of one plan.
pub struct Sources(Vec<Source>);

impl Scope {
    pub fn new(session: Session) -> Self {
        Self { session: Arc::new(session), feeds: Mutex::default(), creating: Mutex::default() }
    }

    fn feeds(&self) -> Vec<Arc<Feed>> {
        self.feeds.lock().iter().filter_map(|(_, feed, _)| feed.upgrade()).collect()
    }

    fn adopt(&self, feed: Feed) -> Arc<Feed> {
        let feed = Arc::new(feed);
        self.feeds.lock().push((feed.id, Arc::downgrade(&feed), Instant::now()));
        feed.keep();
        feed
    }

    /// Whether some feed could serve each of these reads.
    pub fn has_feeds(&self, reads: &[Read]) -> bool {
        let feeds = self.feeds();
        reads.iter().all(|read| feeds.iter().any(|feed| read.selector.within(&feed.loader.selector).is_some()))
    }

    /// Takes up those of these feeds that are stored, and that these reads can use. Blocks.
    pub fn restore(&self, selectors: &[Selector], reads: &[Read], allowance: &Allowance) -> Result<()> {
        let _creating = allowance.lock(&self.creating)?;
        for selector in selectors {
            let served = reads.iter().filter(|read| read.selector.within(selector).is_some());
            let is_there = self.feeds().iter().any(|feed| feed.loader.selector == *selector);
            if let Some(reach) = served.map(|read| read.reach).reduce(Slice::hull).filter(|_| !is_there) {
                Feed::restore(&self.session, selector, reach, allowance)?.map(|feed| self.adopt(feed));
            }
        }
        Ok(())
    }

    /// Has all that is not stored yet written, before a shutdown. Blocks.
    pub fn save(&self) {
        self.feeds().iter().for_each(|feed| feed.save(true));
    }

    /// Blocks while feeds are made, if it `may_create` them.
    pub fn sources(&self, reads: &[Read], may_create: bool) -> Result<Sources> {
        let mut reads = reads.to_vec();
        reads.sort_by_key(|read| read.selector.matchers().len());
        let mut sources: Vec<Source> = Vec::new();
        for read in &reads {
            let Read { selector, reach, .. } = *read;
            let planned = |feed: &Arc<Feed>| {
                let filled = sources.iter().filter(|source| Arc::ptr_eq(&source.feed, feed));
                filled.map(|source| source.reach.intersection(reach).width()).max().unwrap_or_default()
            };
            let feed = match self.existing(read, &planned)? {
                Some(feed) => feed,
                None if may_create => {
                    let _creating = self.creating.lock();
                    self.existing(read, &planned)?.map_or_else(|| self.create(read), Ok)?
                }
                None => return Err(Reason::Cold),
            };
            let filter = selector.within(&feed.loader.selector).ok_or(Reason::Internal)?;
            sources.push(Source {
                selector: selector.clone(),
                reach,
                stretches: read.stretches(feed.width),
                feed,
                filter,
            });
        }
        Ok(Sources(sources))
    }

    /// `planned` tells how much of the read a feed is about to fill anyway.
    fn existing(&self, read: &Read, planned: &dyn Fn(&Arc<Feed>) -> Millis) -> Result<Option<Arc<Feed>>> {
        let selector = read.selector;
        let mut priced = Vec::new();
        for feed in self.feeds() {
            let Some(filter) = selector.within(&feed.loader.selector) else { continue };
            let (density, selected) = (feed.loader.density(), feed.selection(&filter, Digest::of(&filter))?.ids.len());
            let stretches = read.stretches(feed.width);
            let filling = density.read_time(feed.unread(&stretches) - planned(&feed));
            let own = Density { series: density.series.min(selected as f64), ..density }
                .read_time(stretches.iter().map(|stretch| stretch.width().max(feed.width)).sum());
            if filling <= own * WORTH_SHARING || feed.loader.selector == *selector {
                priced.push((filling, feed.loader.selector.matchers().len(), feed));
            }
        }
        Ok(priced.into_iter().min_by_key(|(filling, matchers, _)| (*filling, *matchers)).map(|found| found.2))
    }

    /// Leaves out the matchers that exclude a little, and those in which selectors of this metric have differed.
    fn create(&self, read: &Read) -> Result<Arc<Feed>> {
        let Read { selector, reach, .. } = *read;
        let known: Vec<_> = self.feeds().iter().map(|feed| feed.loader.selector.clone()).collect();
        let siblings = || known.iter().filter(|other| other.metric() == selector.metric());
        let narrows = |matcher: &Matcher| matches!(matcher.op, MatchOp::Equal | MatchOp::Regex);
        let wide =
            selector.widened(|matcher| narrows(matcher) && siblings().all(|other| other.matchers().contains(matcher)));
        let probe = |selector: &Selector, most_series| {
            let stored = Feed::restore(&self.session, selector, reach, &Allowance::default())?;
            stored.map_or_else(
                || Feed::probe(&self.session, selector, reach.end.min(self.session.now()), most_series),
                Ok,
            )
        };
        let room = self.session.prometheus().store.capacity() as f64 * WIDEST.1;
        let widened = match (wide != *selector && !known.contains(&wide)).then(|| probe(&wide, WIDEST.0)) {
            None | Some(Err(Reason::OverBudget)) => None,
            Some(feed) => Some(feed?).filter(|feed| feed.loader.density().bytes(reach.width()) <= room),
        };
        Ok(self.adopt(widened.map_or_else(|| probe(selector, usize::MAX), Ok)?))
    }

    /// Ends a scope whose panes may be wrong, so that no later one takes them up.
    pub fn disown(&self) {
        self.session.retire();
        self.feeds().iter().for_each(|feed| feed.forget_stored());
    }

    /// Drops the feeds that nobody asks for. Tells whether any has gone since the last call.
    pub fn tidy(&self, idle: Duration) -> bool {
        let is_wanted = |feed: Arc<Feed>, made: Instant| {
            let all = feed.loader.with_labels(<[_]>::len);
            let has_churned =
                all > CHURNED.0 && all as f64 > CHURNED.1 * feed.loader.density().series && made.elapsed() > CHURNED.2;
            // Beside this call, the pane store holds it.
            Arc::strong_count(&feed) > 2 || feed.interest.idle_for() < idle && !has_churned
        };
        let mut feeds = self.feeds.lock();
        let gone = feeds.extract_if(.., |(_, feed, made)| !feed.upgrade().is_some_and(|feed| is_wanted(feed, *made)));
        let gone = Vec::from_iter(gone.map(|(id, ..)| id));
        self.session.prometheus().store.forget(gone.iter().copied());
        !gone.is_empty()
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        let feeds = self.feeds.get_mut().iter().map(|(id, ..)| *id);
        self.session.prometheus().store.forget(feeds.chain([self.session.id]));
    }
}

impl Feed {
    /// How much of these stretches has never been read.
    fn unread(&self, stretches: &[Slice]) -> Millis {
        let (open_from, state) = (self.open_from(), self.state.lock());
        let lacks_head = stretches.last().is_some_and(|last| last.end > open_from) && state.head.is_none();
        let sealed =
            stretches.iter().map(|stretch| state.tiles.unread(stretch.intersection(Slice::new(Time::MIN, open_from))));
        sealed.sum::<Millis>() + if lacks_head { self.width / 2 } else { 0 }
    }
}

impl Sources {
    fn source(&self, selector: &Selector) -> Option<&Source> {
        self.0.iter().find(|source| source.selector == *selector)
    }

    pub fn selection(&self, selector: &Selector) -> Option<Arc<Held<Selection>>> {
        let Source { feed, filter, .. } = self.source(selector)?;
        feed.selection(filter, Digest::of(filter)).ok()
    }

    pub fn facts(&self, selector: &Selector) -> Option<SourceFacts> {
        let (feed, selected) = (&self.source(selector)?.feed, self.selection(selector)?.ids.len() as f64);
        let Density { series, interval, slowness } = feed.loader.density();
        let selected_series = selected * (series / feed.loader.with_labels(<[_]>::len).max(1) as f64).min(1.0);
        let (id, read_ns_per_sample) = (Digest::of(feed.id), READ_NS_PER_SAMPLE * slowness);
        Some(SourceFacts { id, selected_series, all_series: series, interval, width: feed.width, read_ns_per_sample })
    }

    /// Makes every source as fresh as a request at `at` needs.
    pub fn open(&self, at: Instant, allowance: &Allowance, grace: Grace) -> Result<Vec<(Selector, Arc<FeedScan>)>> {
        let unread = |source: &Source| source.feed.loader.density().read_time(source.feed.unread(&source.stretches));
        let is_behind =
            |source: &&Source| allowance.until.is_none() && source.feed.unread(&source.stretches) >= source.feed.width;
        self.0.iter().filter(is_behind).for_each(|source| source.feed.catch_up());
        // Failing before anything is loaded keeps a cold ask as quick as the store.
        allowance.afford(self.0.iter().map(unread).max().unwrap_or_default())?;
        let open = |Source { selector, reach, feed, filter, .. }: &Source| {
            let scan = FeedScan::open(feed.clone(), filter.clone(), *reach, at, (allowance.clone(), grace))?;
            Ok((selector.clone(), Arc::new(scan)))
        };
        self.0.iter().map(open).collect()
    }

    /// The selector of each feed.
    pub fn feeds(&self) -> impl Iterator<Item = &Selector> {
        self.0.iter().map(|source| &source.feed.loader.selector)
    }

    pub fn as_scans(opened: &[(Selector, Arc<FeedScan>)]) -> Scans {
        opened.iter().map(|(selector, scan)| (selector.clone(), scan.clone() as _)).collect()
    }

    /// Weighs the feeds anew, and has them evicted after the panes that a run has just used.
    pub fn keep(&self) {
        self.0.iter().for_each(|source| source.feed.keep());
    }

    /// Tells the feeds of an ask at this `step`, and shares among them the time that it spared the store.
    pub fn note_ask(&self, step: Millis, spared: Duration) {
        self.0.iter().for_each(|source| source.feed.note_ask(source.reach, step, spared / self.0.len() as u32));
        self.0.iter().for_each(|source| source.feed.save_soon());
    }
}
