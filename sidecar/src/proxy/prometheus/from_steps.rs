//! Route `steps`: keeps the settled steps of the store's own results, and asks it only for the rest.

use std::sync::Arc;
use std::time::Instant;

use http::StatusCode;

use super::encode::Remarks;
use super::matrix::Matrix;
use super::params::{Params, When};
use super::reuse::{LARGEST_SHARE, Reuse};
use super::routing::Ask;
use super::store_query::StoreReply;
use super::{Proxy, off_thread};
use crate::model::{Digest, Grid, Reason, Result, Slice, Time};
use crate::panes::{Held, Key, Weigh};
use crate::promql::Splitting;
use crate::proxy::headers::Route;
use crate::proxy::{Response, forward};
use crate::source::prometheus::{Engine, Session};

struct Stored {
    matrix: Matrix,
    /// For each step, when the store was asked for it.
    asked: Vec<Instant>,
}

impl Weigh for Stored {
    fn bytes(&self) -> usize {
        self.matrix.bytes() + size_of_val(&*self.asked)
    }
}

impl Stored {
    fn asked_at(&self, time: Time) -> Instant {
        self.asked[((time - self.matrix.grid.start) / self.matrix.grid.step) as usize]
    }

    /// The steps from `start` on, up to the first that a request at `at` cannot rely on.
    fn still_true(&self, session: &Session, start: Time, at: Instant) -> Grid {
        let wanted = self.matrix.grid.within(Slice::new(start, Time::MAX));
        let holds = |&time: &Time| !session.is_due(Slice::new(Time::MIN, time + 1), &mut self.asked_at(time), at);
        Grid { len: wanted.times().take_while(holds).count(), ..wanted }
    }
}

/// That the store's answers to a query cannot be kept, and why.
struct Unkept(Reason, Instant);

impl Weigh for Unkept {
    fn bytes(&self) -> usize {
        0
    }
}

/// The store's answer for some steps.
struct Fetched {
    grid: Grid,
    reply: StoreReply,
}

impl Proxy {
    /// `reason` is why panes do not answer, and stands if steps cannot either.
    pub(super) async fn try_steps(
        self: &Arc<Self>,
        ask: &Arc<Ask>,
        reason: Reason,
        waits: bool,
    ) -> Result<(Route, Response)> {
        let (When::Range(grid, end), None) = (ask.params.when, ask.params.limit) else { return Err(reason) };
        if ask.query.splitting == Splitting::Unsafe {
            return Err(reason);
        }
        let scope =
            self.scope(&ask.caller, waits).await.map_err(|why| if why == Reason::Cold { reason } else { why })?;
        let (session, store) = (&scope.session, &self.shared.store);
        // VictoriaMetrics moves other ranges onto multiples of the step.
        let is_aligned = grid.start % grid.step == 0 && end == grid.last() && grid.len > 1;
        if session.profile.engine == Engine::Other && (ask.query.splitting != Splitting::Safe || !is_aligned) {
            return Err(reason);
        }
        let key = Key::timeless(
            session.id,
            Digest::of(("steps", &ask.query.text, ask.params.lookback, grid.step, grid.start % grid.step)),
        );
        if let Some(unkept) = store.get::<Unkept>(&key).filter(|unkept| unkept.1.elapsed() < self.prometheus.idle) {
            return Err(unkept.0);
        }
        let stored = store.get::<Stored>(&key);
        if stored.is_none() && !waits && !ask.standing.lock().is_installed {
            return Err(reason);
        }
        session.review(ask.arrived).await?;
        let reuse = Reuse::of(grid, stored.as_ref().map(|stored| stored.still_true(session, grid.start, ask.arrived)));
        let (asked, settled) =
            (Instant::now(), grid.within(Slice::new(Time::MIN, session.now() - session.profile.settle)));
        // Each part takes in one stored step, which shows whether the store still says the same.
        let seam = usize::from(reuse.reused.len > 0);
        let widened = |part: Grid, back: usize| {
            let start = part.start - back as Time * part.step;
            Grid { start, len: if part.len > 0 { part.len + seam } else { 0 }, ..part }
        };
        let [before, after] =
            [widened(reuse.before, 0), widened(reuse.after, seam)].map(|part| self.fetch(session, ask, part));
        let (headers, before, after) = tokio::try_join!(self.confirm_access(&scope, ask), before, after)?;
        let whole = after
            .as_ref()
            .filter(|_| reuse.reused.len == 0)
            .map(|Fetched { reply: whole, .. }| (whole.status, whole.headers.clone(), whole.body.clone()));
        let (proxy, gzip) = (self.clone(), ask.gzip);
        let assemble = move || {
            proxy.assemble([before, after], (key, stored), (reuse, settled), asked)?.finish(&Remarks::default(), gzip)
        };
        match off_thread(assemble).await {
            Ok(body) => {
                ask.standing.lock().is_installed = true;
                self.shared.metrics.count_steps(grid.len - reuse.reused.len, reuse.reused.len);
                Ok((Route::Steps, body.into_response(&headers)))
            }
            Err(why) => {
                if !matches!(why, Reason::StoreError | Reason::Cold) {
                    store.insert(key, &store.hold(Unkept(why, asked))?);
                }
                // The store has answered the very question already.
                let (status, headers, body) = whole.ok_or(why)?;
                let mut response = Response::new(body.into());
                (*response.status_mut(), *response.headers_mut()) = (status, headers);
                forward::remove_hop_by_hop(response.headers_mut());
                Ok((Route::Upstream(why), response))
            }
        }
    }

    async fn fetch(&self, session: &Session, ask: &Ask, mut grid: Grid) -> Result<Option<Fetched>> {
        if grid.len == 0 {
            return Ok(None);
        }
        if grid.len == 1 && session.profile.engine == Engine::Other {
            // VictoriaMetrics evaluates a range of one step as an instant query, which looks back otherwise.
            grid = Grid::through(grid.start - grid.step, grid.start, grid.step);
        }
        let params = Params { when: When::Range(grid, grid.last()), ..ask.params.clone() };
        let reply = self.ask_store(session, &params).await;
        if matches!(reply, Err(Reason::OverBudget)) {
            ask.standing.lock().failed(Reason::OverBudget);
        }
        Ok(Some(Fetched { grid, reply: reply? }))
    }

    fn assemble(
        &self,
        fetched: [Option<Fetched>; 2],
        (key, stored): (Key, Option<Arc<Held<Stored>>>),
        (reuse, settled): (Reuse, Grid),
        asked: Instant,
    ) -> Result<super::encode::Body> {
        let parse = |fetched: &Fetched| match fetched.reply.status {
            StatusCode::OK => Matrix::parse(&fetched.reply.body, fetched.grid),
            _ => Err(Reason::StoreError),
        };
        let [before, after] = fetched.each_ref().map(|fetched| fetched.as_ref().map(parse).transpose());
        let (store, before, after) = (&self.shared.store, before?, after?);
        if let Some(stored) = stored.as_ref().filter(|_| reuse.reused.len > 0) {
            let seams = [(&before, reuse.reused.start), (&after, reuse.reused.last())];
            if !seams.iter().all(|(new, time)| new.as_ref().is_none_or(|new| new.agrees_at(&stored.matrix, *time))) {
                store.purge(|other| *other == key);
                return Err(Reason::Cold);
            }
        }
        let parts = |old: Grid| {
            let all = [
                (before.as_ref(), reuse.before),
                (stored.as_ref().map(|stored| &stored.matrix), old),
                (after.as_ref(), reuse.after),
            ];
            Vec::from_iter(all.into_iter().filter_map(|(matrix, steps)| Some((matrix?, steps))))
        };
        let (body, _) = Matrix::write(store, &parts(reuse.reused), None)?;
        if let Some(kept) = reuse.to_store(settled).filter(|_| body.text.len() < store.capacity() / LARGEST_SHARE) {
            let old = |time| stored.as_ref().filter(|_| (reuse.kept.start..=reuse.kept.last()).contains(&time));
            let asked = kept.times().map(|time| old(time).map_or(asked, |stored| stored.asked_at(time))).collect();
            let steps = store.hold(Stored { matrix: Matrix::join(&parts(reuse.kept), kept), asked });
            steps.iter().for_each(|steps| store.insert(key, steps));
        }
        Ok(body)
    }
}
