//! Slow, truncated, garbled and refused replies of the store become neither panes nor stored steps.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use reqwest::Body;
use transom_harness::{Ask, Fleet, Kind, Live, Mock, Pair, Route, Store, Time, block_on, mins, secs};

use crate::setup::{REMOTE_READ, config, fleet_store, minute, parameter, prometheus};

type Damage = fn(Vec<u8>) -> (StatusCode, Body);

fn ok(body: impl Into<Vec<u8>>) -> (StatusCode, Body) {
    (StatusCode::OK, body.into().into())
}

fn half(body: &[u8]) -> impl futures_util::Stream<Item = std::io::Result<Bytes>> + use<> {
    stream::iter([Ok(Bytes::copy_from_slice(&body[..body.len() / 2]))])
}

/// Where each frame of a streamed read ends.
fn frame_ends(body: &[u8]) -> Vec<usize> {
    let next = |&start: &usize| {
        let length = prost::decode_length_delimiter(body.get(start..)?).ok()?;
        Some(start + prost::length_delimiter_len(length) + 4 + length).filter(|&end| end <= body.len())
    };
    std::iter::successors(Some(0), next).collect()
}

fn replaced(body: Vec<u8>, old: &str, new: &str) -> (StatusCode, Body) {
    ok(String::from_utf8_lossy(&body).replacen(old, new, 1))
}

const OF_ANY_REPLY: [(&str, Damage); 10] = [
    ("429", |body| (StatusCode::TOO_MANY_REQUESTS, body.into())),
    ("500", |_| (StatusCode::INTERNAL_SERVER_ERROR, "out of disk".into())),
    ("503", |body| (StatusCode::SERVICE_UNAVAILABLE, body.into())),
    ("an error after status 200", |body| ok([&body[..], b"out of disk\n"].concat())),
    ("no body", |_| ok("")),
    ("a cut body", |body| ok(&body[..body.len() - 9])),
    ("zeros", |body| ok(vec![0; body.len() / 5 * 5])),
    ("a login page", |_| ok("<html>Sign in</html>")),
    ("a stated size of 4 GiB", |_| ok([0xff, 0xff, 0xff, 0xff, 0x0f, 0])),
    ("a broken connection", |body| {
        (StatusCode::OK, Body::wrap_stream(half(&body).chain(stream::iter([Err(std::io::Error::other("gone"))]))))
    }),
];
const STALL: (&str, Damage) =
    ("a stall", |body| (StatusCode::OK, Body::wrap_stream(half(&body).chain(stream::pending()))));

/// A pair whose gateway damages the replies to Transom's own reads and range queries.
struct Site {
    pair: Pair,
    damage: Arc<Mutex<Option<Damage>>>,
    _gateway: Mock,
}

impl Site {
    fn start(store: Store) -> Result<Site> {
        let damage = Arc::new(Mutex::new(None::<Damage>));
        let (client, current) = (store.client.clone(), damage.clone());
        let gateway = Mock::start(move |request| {
            let is_own = request.uri().path() == REMOTE_READ
                || parameter(&request, "step").is_some_and(|step| step.ends_with("ms"));
            let Some(damage) = current.lock().expect("no panic").filter(|_| is_own) else {
                return client.relay(request);
            };
            let (head, body) = client.relay(request)?.into_parts();
            let (status, body) = damage(block_on(body.collect())?.to_bytes().into());
            Ok(Response::builder().status(status).header("content-type", &head.headers["content-type"]).body(body)?)
        })?;
        Ok(Site { pair: Pair::through(&gateway, store, &config())?, damage, _gateway: gateway })
    }

    fn with<T>(&self, damage: Damage, act: impl FnOnce() -> T) -> T {
        *self.damage.lock().expect("no panic") = Some(damage);
        let outcome = act();
        *self.damage.lock().expect("no panic") = None;
        outcome
    }

    /// While the damage lasts an ask is forwarded, and afterwards `route` has the right answer.
    fn survives(&self, (name, damage): (&str, Damage), ask: &Ask, route: Route) -> Result<()> {
        let hurried = if name == STALL.0 { ask.param("timeout", "2s") } else { ask.clone() };
        self.with(damage, || self.pair.check(&hurried.wait(), Route::Upstream))
            .with_context(|| format!("during {name}"))?;
        self.pair.check_cold_and_warm(ask, route).map(drop).with_context(|| format!("after {name}"))
    }
}

fn until(last: u64, tenant: &str) -> Ask {
    Ask::range("sum by (zone) (sum_over_time(queue_depth[5m]))", minute(10), minute(last), mins(1)).tenant(tenant)
}

#[test]
fn a_damaged_read_of_history_leaves_no_pane_behind() -> Result<()> {
    let of_frames: [(&str, Damage); 3] = [
        ("a cut between frames", |body| {
            ok(&body[..frame_ends(&body).into_iter().take(6).max().unwrap_or_default().min(body.len() - 1)])
        }),
        ("a flipped bit", |mut body| {
            body.iter_mut().rev().skip(9).take(1).for_each(|byte| *byte ^= 1);
            ok(body)
        }),
        ("frames that come twice", |body| ok(body.repeat(2))),
    ];
    let site = Site::start(fleet_store(prometheus())?)?;
    for damage in OF_ANY_REPLY.into_iter().chain(of_frames) {
        site.survives(damage, &until(50, damage.0), Route::Panes).context("with no panes")?;
        site.survives(damage, &until(140, damage.0), Route::Panes).context("with some panes")?;
    }
    site.pair.check_cold_and_warm(&until(50, STALL.0), Route::Panes)?;
    site.survives(STALL, &until(140, STALL.0), Route::Panes)
}

#[test]
fn a_damaged_read_of_the_newest_samples_leaves_no_pane_behind() -> Result<()> {
    let store = prometheus().start()?;
    let live = Live::start(Fleet::new(3, 20, secs(1), Time::now() - mins(2)), &[&store])?;
    let site = Site::start(store)?;
    let ask =
        |tenant: &str| anyhow::Ok(Ask::instant("sum(sum_over_time(queue_depth[1m]))", live.settled()?).tenant(tenant));
    for (name, _) in OF_ANY_REPLY {
        site.pair.check_cold_and_warm(&ask(name)?, Route::Panes)?;
    }
    for (name, damage) in OF_ANY_REPLY {
        // A head may be fresh still, so it takes a few asks until one needs the store.
        site.with(damage, || {
            let forwarded = || {
                Ok(site.pair.agree(&ask(name)?.wait())).and_then(|reply| match reply {
                    Ok(reply) => reply.because("store-error").map(|_| Ok(())),
                    wrong => Ok(wrong.map(drop)),
                })
            };
            transom_harness::eventually(secs(60), forwarded)?
        })
        .context(name)?;
        site.pair.check_cold_and_warm(&ask(name)?, Route::Panes).context(name)?;
    }
    Ok(())
}

#[test]
fn a_damaged_range_leaves_no_stored_step_behind() -> Result<()> {
    let of_json: [(&str, Damage); 5] = [
        ("a slow half", |body| {
            let pause = stream::once(async { tokio::time::sleep(secs(1)).await }).map(|()| Ok(Bytes::new()));
            (StatusCode::OK, Body::wrap_stream(half(&body).chain(pause)))
        }),
        ("an error with data", |body| replaced(body, "success", "error")),
        ("a value that is no number", |body| replaced(body, "\"],[", "x\"],[")),
        ("a list of another name", |body| replaced(body, "values", "valuez")),
        ("another type of result", |body| replaced(body, "matrix", "vector")),
    ];
    let site = Site::start(fleet_store(Store::options(Kind::VictoriaMetrics))?)?;
    for damage in OF_ANY_REPLY.into_iter().chain(of_json) {
        // With no steps stored, the damaged reply is the store's answer to the whole question, and is passed on.
        let whole = site.with(damage.1, || site.pair.transom.client.ask(&until(50, damage.0).wait()))?;
        whole.because("store-error").context(damage.0)?;
        site.pair.check_cold_and_warm(&until(50, damage.0), Route::Steps).context(damage.0)?;
        site.survives(damage, &until(140, damage.0), Route::Steps)?;
    }
    Ok(())
}
