//! A store that fails Transom's own queries costs speed and nothing else.

use std::sync::Arc;
use std::thread::sleep;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use reqwest::Body;
use transom_harness::{Route, Sql, block_on, eventually, millis, secs};

use crate::setup::{FETCH, OUTDATED, Pair, START, has, rows, sql, watchful};

const QUERY: &str = "SELECT port, count(), sum(delta) FROM flows \
    WHERE time >= '2024-03-10 01:00:00' AND time < '2024-03-10 02:00:00' GROUP BY port ORDER BY port";
/// The length of one of the query's rows, as they are fetched.
const ROW: usize = 19;

type Fault = fn(Bytes) -> Response<Body>;

fn with_status(status: StatusCode, body: Bytes) -> Response<Body> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response
}

fn followed_by(body: Bytes, more: &[u8]) -> Response<Body> {
    Response::new([&body, more].concat().into())
}

const FAULTS: [(&str, Fault); 8] = [
    ("429", |body| with_status(StatusCode::TOO_MANY_REQUESTS, body)),
    ("503", |body| with_status(StatusCode::SERVICE_UNAVAILABLE, body)),
    ("an empty reply", |_| Response::new("".into())),
    ("a lost row", |body| Response::new(body.slice(..body.len() - ROW).into())),
    ("a repeated row", |body| followed_by(body.clone(), &body[body.len() - ROW..])),
    ("an exception after status 200", |body| followed_by(body, &b"Code: 241. DB::Exception: Memory limit"[..2 * ROW])),
    ("a flipped bit", |body| {
        let mut body = Vec::from(body);
        body.iter_mut().nth_back(8 + fastrand::usize(..8)).into_iter().for_each(|byte| *byte ^= 1);
        Response::new(body.into())
    }),
    ("a broken connection", |body| {
        let chunks = [Ok(body), Err(std::io::Error::other("reset"))];
        Response::new(Body::wrap_stream(futures_util::stream::iter(chunks)))
    }),
];

#[test]
fn a_faulty_reply_never_becomes_a_pane() -> Result<()> {
    let next = Arc::new(Mutex::new(None::<(String, &str, Fault)>));
    let pending = next.clone();
    let (pair, _gateway) = Pair::through(watchful(), move |store, request| {
        let fault = pending
            .lock()
            .take_if(|(tenant, sign, _)| request.headers()["x-tenant"] == **tenant && has(&request, sign));
        let reply = store.relay(request)?;
        let Some((.., fault)) = fault else { return Ok(reply) };
        Ok(fault(block_on(reply.into_body().collect())?.to_bytes()))
    })?;
    pair.fill("flows", "MergeTree ORDER BY time")?;
    for (name, fault) in FAULTS {
        for (place, sign) in [FETCH, "system.parts", "_transom_tile", "DESCRIBE"].into_iter().enumerate() {
            // Each tenant starts without panes.
            let tenant = format!("{name} {place}");
            let ask = sql(QUERY).header("X-Tenant", &tenant);
            *next.lock() = Some((tenant, sign, fault));
            let outcome = pair.forwarded(ask.clone(), "store-error").and_then(|_| pair.by_panes(ask));
            outcome.with_context(|| format!("{name} in the reply to {sign}"))?;
        }
    }
    Ok(())
}

#[test]
fn a_reply_that_is_outdated_when_it_comes_is_not_kept() -> Result<()> {
    let late = Mutex::new(Some(format!("INSERT INTO flows {}", rows(START + 4000, 50))));
    let (pair, _gateway) = Pair::through(watchful(), move |store, request| {
        let (insert, reply) = (late.lock().take_if(|_| has(&request, FETCH)), store.relay(request));
        if let Some(insert) = insert {
            Sql::new(insert).to(store)?.ok()?;
            sleep(OUTDATED);
        }
        reply
    })?;
    pair.fill("flows", "MergeTree ORDER BY time")?;
    let early = sql(QUERY).wait().to(&pair.transom.client)?.by(Route::Panes)?;
    ensure!(early.text() != pair.store.run(QUERY)?);
    pair.by_panes(sql(QUERY)).map(drop)
}

#[test]
fn a_warming_stops_once_it_has_cost_as_much_as_twenty_asks() -> Result<()> {
    let pause = Arc::new(Mutex::new(None));
    let asked = pause.clone();
    let (pair, _gateway) = Pair::through(watchful().variable("RUST_LOG", "transom=debug"), move |store, request| {
        if has(&request, FETCH) {
            sleep(eventually(secs(30), || asked.lock().context("the first ask is not back"))?);
        } else if request.body().starts_with(b"SELECT proto") {
            sleep(millis(25));
        }
        store.relay(request)
    })?;
    pair.fill("flows", "MergeTree ORDER BY time")?;
    let ask = sql("SELECT proto, count() FROM flows WHERE $W GROUP BY proto");
    *pause.lock() = Some(21 * ask.to(&pair.transom.client)?.because("cold")?.elapsed);
    eventually(secs(60), || {
        ensure!(pair.transom.process.log().contains("cancelled"), "{}", pair.transom.process.log());
        Ok(())
    })?;
    ensure!(pair.reads()? <= 1.0, "the warming went on");
    Ok(())
}
