//! A PromQL query as the self-audit asks it: of Transom and of the store, at one fixed time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;

use super::Proxy;
use super::from_panes::Patience;
use super::params::{Params, When};
use super::routing::{Ask, leaves_steps};
use crate::agreement::{self, Agreement};
use crate::model::{Reason, Reservation, Result};
use crate::proxy::audit::{self, LARGEST_RESULT, Occasion, Subject};
use crate::proxy::headers::{Mode, Route};

/// What comparing takes for each byte of a reply.
const COMPARED_BYTES: usize = 10;

struct Audited {
    proxy: Arc<Proxy>,
    ask: Ask,
}

impl Proxy {
    pub(super) fn consider_audit(self: &Arc<Self>, ask: &Ask, occasion: Occasion) {
        let subject = || {
            let now = || {
                let store = self.scopes.get(&ask.caller).map(|scope| scope.session.now());
                store.unwrap_or_else(|| jiff::Timestamp::now().as_millisecond())
            };
            let when = if let When::Now = ask.params.when { When::At(now()) } else { ask.params.when };
            let params = Params { when, timeout: None, ..ask.params.clone() };
            Audited { proxy: self.clone(), ask: Ask { params, mode: Mode::Usual, gzip: false, ..ask.clone() } }
        };
        if !ask.is_local() {
            audit::consider(&self.shared, (&self.pace, &ask.standing), occasion, subject);
        }
    }
}

impl Audited {
    fn hold(&self, reply: Bytes) -> Result<(Bytes, Reservation)> {
        (reply.len() <= LARGEST_RESULT).then_some(()).ok_or(Reason::TooLarge)?;
        self.proxy.shared.store.reserve(COMPARED_BYTES * reply.len()).map(|room| (reply, room))
    }
}

impl Subject for Audited {
    type Answer = (Bytes, Reservation);

    fn text(&self) -> &str {
        &self.ask.query.text
    }

    fn lag(&self) -> Duration {
        let prometheus = &self.proxy.prometheus;
        let accepted = prometheus.inbox.as_ref().map_or(Duration::ZERO, |inbox| inbox.lag);
        prometheus.recheck + prometheus.max_staleness.max(accepted)
    }

    async fn own(&self) -> Result<Option<Self::Answer>> {
        let ask = Arc::new(Ask { arrived: Instant::now(), ..self.ask.clone() });
        let (route, reply) = match self.proxy.try_panes(&ask, Patience::Builds).await {
            Err(reason) if leaves_steps(reason) && ask.is_range() => self.proxy.try_steps(&ask, reason, true).await,
            outcome => outcome,
        }?;
        match route {
            Route::Panes(None) | Route::Steps => {
                self.hold(reply.into_body().collect().await.map_err(|_| Reason::Internal)?.to_bytes()).map(Some)
            }
            Route::Upstream(reason) => Err(reason),
            Route::Panes(Some(_)) | Route::Refused => Ok(None),
        }
    }

    async fn stores(&self) -> Result<Self::Answer> {
        let scope = self.proxy.scope(&self.ask.caller, false).await?;
        let reply = self.proxy.ask_store(&scope.session, &self.ask.params).await?;
        // These are verdicts on the query. Others say that the store is unwell.
        if matches!(reply.status, StatusCode::OK | StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY) {
            self.hold(reply.body)
        } else {
            Err(Reason::StoreError)
        }
    }

    fn compare(&self, stores: &Self::Answer, other: &Self::Answer) -> Agreement {
        agreement::of_series(&stores.0, &other.0, self.text(), self.ask.query.plan.as_ref().ok())
    }

    fn drop_panes(&self) {
        self.proxy.scopes.get(&self.ask.caller).inspect(|scope| scope.disown());
        self.proxy.scopes.close(&self.ask.caller);
    }
}
