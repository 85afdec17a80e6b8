//! The newest samples of a feed: the settled part of the open tile, and a tail that is read again for freshness.

mod pushed;

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::feed::{Feed, Pane};
use super::push::Tap;
use crate::model::{Millis, Reason, Result, Slice, Time};
use crate::panes::SamplePaneBuilder;
use crate::source::Allowance;

/// How far the tail reaches into the future, where a pushed sample may lie.
pub const HORIZON: Millis = 24 * 3_600_000;

pub struct Head {
    /// The settled pane, which starts where the sealed tiles end, and then the tail.
    pub panes: [Pane; 2],
    /// When the tail was current.
    pub read: Instant,
    /// When the settled pane was last known to be the store's.
    verified: Instant,
    tap: Option<Arc<Tap>>,
    /// If the tail was pushed, until when the store has confirmed it.
    reconciled: Option<Instant>,
}

impl Head {
    pub fn settled(&self) -> Slice {
        self.panes[0].slice
    }

    pub fn verified(&self) -> Instant {
        self.verified
    }
}

impl Feed {
    /// Starts from a settled pane that another process has read. The tail is still to be read.
    pub fn resume_head(&self, settled: Pane, verified: Instant) -> Result<()> {
        let Slice { start, end } = settled.slice;
        let tail = self.store().hold(SamplePaneBuilder::new(Slice::new(end, end)).finish())?;
        let stale = self.loader.session.prometheus().max_staleness.saturating_add(Duration::from_secs(3600));
        let read = verified.checked_sub(stale).ok_or(Reason::Internal)?;
        let mut state = self.state.lock();
        state.tiles.open(Slice::around(start, self.width), verified);
        state.head = Some(Arc::new(Head { panes: [settled, tail], read, verified, tap: None, reconciled: None }));
        Ok(())
    }

    /// A head for the samples before `end`, that is fresh at `fresh_at` and needs no recheck at `at`.
    pub fn head(&self, end: Time, (fresh_at, at): (Instant, Instant), allowance: &Allowance) -> Result<Arc<Head>> {
        let session = &self.loader.session;
        let is_due = |head: &Head| session.is_due(head.settled(), &mut head.verified.clone(), at);
        let max_staleness = session.prometheus().max_staleness;
        // The store is not asked to confirm pushes of the future.
        let takes_pushes = end.saturating_sub(session.now()) as i128 <= 2 * max_staleness.as_millis() as i128 + 1;
        let is_fresh =
            |head: &Head| head.read + max_staleness >= fresh_at && (takes_pushes || head.reconciled.is_none());
        let serves = |head: &Arc<Head>| (end <= head.settled().end || is_fresh(head)) && !is_due(head);
        let current = || self.state.lock().head.clone();
        if let Some(head) = current().filter(serves) {
            return Ok(head);
        }
        let _advancing = allowance.lock(&self.advancing)?;
        let old = current();
        if let Some(head) = old.clone().filter(serves) {
            return Ok(head);
        }
        // A head that is more than a tile behind starts afresh. Its tile is then loaded like any sealed one.
        let (began, settled_until) = (Instant::now(), self.settled_until());
        let tap = old.as_ref().and_then(|old| old.tap.clone());
        let old = old.filter(|old| settled_until < old.settled().start + 2 * self.width);
        let kept = old.as_ref().filter(|old| !is_due(old));
        let pushed_to = kept.filter(|_| takes_pushes);
        if let Some(head) = pushed_to.map(|old| self.on_the_senders_word(old, began)).transpose()?.flatten() {
            self.state.lock().head = Some(head.clone());
            return Ok(head);
        }
        let tile = Slice::around(old.as_ref().map_or(settled_until, |old| old.settled().start), self.width);
        let old_cut = old.as_ref().map_or(tile.start, |old| old.settled().end);
        // Extending the settled pane copies it, so it is not done for every second.
        let is_worth_moving = settled_until - old_cut >= session.profile.settle / 2 || settled_until >= tile.end;
        let cut = if is_worth_moving { settled_until } else { old_cut };
        let from = if kept.is_some() { old_cut } else { tile.start };
        allowance.afford(self.loader.density().read_time(session.now() - from))?;
        let bounds = [from, old_cut, cut.min(tile.end), cut, session.now().max(cut) + HORIZON];
        let slices: Vec<_> = bounds.windows(2).map(|pair| Slice::new(pair[0], pair[1])).collect();
        let (panes, read, reconciled) = match pushed_to
            .map(|old| self.reconciled(old, &slices, began, allowance))
            .transpose()?
            .flatten()
        {
            Some((panes, read, reconciled)) => (panes, read, Some(reconciled)),
            None => (
                self.loader.load(&slices, None, &Allowance { gives_up: allowance.gives_up, ..Allowance::default() })?,
                began,
                None,
            ),
        };
        let [again, added, beyond, tail] = panes.try_into().map_err(|_| Reason::Internal)?;
        let mut verified = kept.map_or(began, |old| old.verified);
        session.is_due(Slice::new(tile.start, old_cut), &mut verified, at);
        let before = kept.map_or(&again, |old| &old.panes[0]);
        let settled = match (before.slice.is_empty(), added.slice.is_empty()) {
            (_, true) => before.clone(),
            (true, _) => added,
            _ => self.store().hold(before.followed_by(&added))?,
        };
        let (sealed, settled, verified_now) =
            if cut >= tile.end { (Some(settled), beyond, began) } else { (None, settled, verified) };
        let tap = tap.or_else(|| Tap::open(&self.loader, cut)).inspect(|tap| tap.move_on(&self.loader, cut));
        let head = Arc::new(Head { panes: [settled, tail], read, verified: verified_now, tap, reconciled });
        let mut state = self.state.lock();
        if old.as_ref().is_some_and(|old| old.panes[0].checksum != before.checksum) {
            state.tiles.change(tile, began);
        }
        sealed.iter().for_each(|pane| state.tiles.seal(tile, pane.checksum, verified));
        state.tiles.open(Slice::around(cut, self.width), began);
        state.head = Some(head.clone());
        drop(state);
        sealed.iter().for_each(|pane| self.store().insert(self.samples_key(tile, None), pane));
        Ok(head)
    }
}
