//! Puts one question to both routes. A gateway closes remote read to one tenant, which therefore gets stored steps.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use reqwest::Body;
use transom_harness::{Ask, Mock, Pair, Route, STALENESS, eventually, same_answer, secs};

use crate::setup::{REMOTE_READ, response};

pub const QUICK_RECHECK: &str = "recheck = '1s'";
pub const PATIENCE: Duration = secs(60);
const WITHOUT_READS: &str = "steps";

pub fn both(ask: &Ask) -> [(Ask, Route); 2] {
    [(ask.clone(), Route::Panes), (ask.tenant(WITHOUT_READS), Route::Steps)]
}

pub fn gateway(relay: impl Fn(Request<Bytes>) -> Result<Response<Body>> + Send + Sync + 'static) -> Result<Mock> {
    Mock::start(move |request| {
        let is_closed = request.headers().get("x-scope-orgid").is_some_and(|tenant| tenant == WITHOUT_READS);
        if is_closed && request.uri().path() == REMOTE_READ {
            response(StatusCode::NOT_FOUND, "")
        } else {
            relay(request)
        }
    })
}

pub fn warm(pair: &Pair, ask: &Ask) -> Result<()> {
    both(ask).iter().try_for_each(|(ask, route)| pair.check_cold_and_warm(ask, *route).map(drop))
}

/// Asks until `route` answers. No answer on the way may be wrong.
pub fn regains(pair: &Pair, ask: &Ask, route: Route) -> Result<()> {
    eventually(PATIENCE, || match pair.agree(ask) {
        Ok(reply) => reply.by(route).map(|_| Ok(())),
        wrong => Ok(wrong.map(drop)),
    })?
}

/// Judges asks of a store that is taking samples, and tells how many it could. An answer must be the store's if that
/// was the same `max_staleness` before it and just after it.
pub fn judge_live(pair: &Pair, asks: &[(Ask, Route)]) -> Result<usize> {
    let earlier = asks.iter().map(|(ask, _)| pair.store.client.ask(ask)).collect::<Result<Vec<_>>>()?;
    sleep(STALENESS);
    let mut judged = 0;
    for ((ask, route), earlier) in asks.iter().zip(earlier) {
        let (reply, later) = (pair.transom.client.ask(&ask.wait())?, pair.store.client.ask(ask)?);
        ensure!(reply.status.is_success(), "{ask}: {}", reply.text());
        if same_answer(&pair.store.client, ask, &later, &earlier).is_ok() {
            same_answer(&pair.store.client, ask, &later, &reply)
                .with_context(|| format!("{ask} by {:?}", reply.route()))?;
            judged += usize::from(reply.route() == Some(*route));
        }
    }
    Ok(judged)
}
