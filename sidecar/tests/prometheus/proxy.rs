//! What Transom does not answer passes through unchanged, whatever lies between it and the store.

#[path = "../common/authority.rs"]
mod authority;

use std::convert::Infallible;
use std::net::TcpStream;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Method, Response, StatusCode};
use reqwest::Body;
use tokio::sync::Notify;
use transom_harness::{Ask, Client, Mock, Pair, Reply, Route, STALENESS, block_on, eventually, judge, secs, send};

use self::authority::Authority;
use crate::setup::{END, busiest, config, fleet_pair, fleet_store, prometheus, response};

#[test]
fn every_other_path_gives_the_stores_own_reply() -> Result<()> {
    let pair = fleet_pair()?;
    for path in [
        "/",
        "/graph?g0.expr=up",
        "/-/healthy",
        "/-/ready",
        "/no/such/page",
        "/api/v1/labels",
        "/api/v1/label/zone/values",
        "/api/v1/series?match%5B%5D=queue_depth%7Bzone%3D%22east%22%7D",
        "/api/v1/series",
        "/api/v1/metadata",
        "/api/v1/query_exemplars?query=jobs_total",
        "/api/v1/format_query?query=1%2B1",
        "/api/v1/status/buildinfo",
        "/api/v1/status/flags",
        "/api/v1/rules",
    ] {
        let (expected, actual) = (pair.store.client.get(path)?, pair.transom.client.get(path)?.because("not-a-query")?);
        assert_eq!((actual.status, actual.text()), (expected.status, expected.text()), "{path}");
        for name in ["content-type", "location"] {
            assert_eq!(actual.header(name), expected.header(name), "{name} of {path}");
        }
    }
    let metrics = pair.transom.client.get("/metrics")?.text();
    assert!(metrics.contains("prometheus_build_info") && !metrics.contains("transom_plans"));
    Ok(())
}

#[test]
fn only_get_and_post_are_queries() -> Result<()> {
    let pair = fleet_pair()?;
    pair.check(&busiest().wait(), Route::Panes)?;
    for method in [Method::OPTIONS, Method::HEAD, Method::PUT, Method::DELETE] {
        let ask = |client: &Client| {
            send(client.request(method.clone(), &format!("/api/v1/query?query=queue_depth&time={END}")))
        };
        let (expected, actual) = (ask(&pair.store.client)?, ask(&pair.transom.client)?.by(Route::Upstream)?);
        assert_eq!((actual.status, actual.text()), (expected.status, expected.text()), "{method}");
    }
    Ok(())
}

#[test]
fn methods_targets_headers_and_bodies_pass_unchanged() -> Result<()> {
    let echo = Mock::start(|request| {
        let mut reply = Response::builder().status(StatusCode::IM_A_TEAPOT);
        reply = reply.header("x-request", format!("{} {}", request.method(), request.uri()));
        for value in request.headers().get_all("x-note") {
            reply = reply.header("x-note", value);
        }
        Ok(reply.body(request.into_body().into())?)
    })?;
    let transom = config().start(echo.url())?;
    // Larger than any form that Transom would read as a query.
    let mut rng = fastrand::Rng::with_seed(1);
    let body: Bytes = (0..12 << 20).map(|_| rng.u8(..)).collect();
    for (method, target) in [
        (Method::POST, "/api/v1/write"),
        (Method::POST, "/api/v1/query"),
        (Method::PUT, "/a%2Fb//c?x=%20+&x=&y"),
        (Method::PATCH, "/"),
        (Method::DELETE, "/api/v1/series?match[]=up"),
    ] {
        let request = transom.client.request(method.clone(), target).header("x-note", "one").header("x-note", "two");
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        let reply = send(request.body(body.clone()))?.by(Route::Upstream)?;
        assert_eq!(reply.status, StatusCode::IM_A_TEAPOT);
        assert_eq!(reply.header("x-request"), Some(format!("{method} {target}").as_str()));
        assert_eq!(Vec::from_iter(reply.headers.get_all("x-note")), ["one", "two"]);
        assert!(reply.body == body, "the body of {method} {target} changed");
    }
    Ok(())
}

#[test]
fn a_reply_reaches_the_client_before_it_ends() -> Result<()> {
    let seen = Arc::new(Notify::new());
    let awaited = seen.clone();
    let store = Mock::start(move |request| {
        if request.uri().path() != "/federate" {
            return response(StatusCode::NOT_FOUND, "");
        }
        let awaited = awaited.clone();
        let rest = stream::once(async move {
            awaited.notified().await;
            "!"
        });
        response(StatusCode::OK, Body::wrap_stream(stream::iter(["?"]).chain(rest).map(Ok::<_, Infallible>)))
    })?;
    let transom = config().start(store.url())?;
    block_on(async {
        let mut reply = transom.client.request(Method::GET, "/federate").timeout(secs(30)).send().await?;
        assert_eq!(reply.chunk().await?.context("no first part")?, "?");
        seen.notify_one();
        assert_eq!(reply.bytes().await?, "!");
        Ok(())
    })
}

#[test]
fn a_forwarded_reply_stays_compressed() -> Result<()> {
    let pair = fleet_pair()?;
    let reply = pair.transom.client.ask(&busiest().bypass().header("Accept-Encoding", "gzip"))?.because("bypass")?;
    assert_eq!(reply.header("content-encoding"), Some("gzip"));
    judge(&pair.store.client, &busiest(), &reply.inflated()?).map(drop)
}

#[test]
fn a_form_overrides_the_url() -> Result<()> {
    let pair = fleet_pair()?;
    let ask = |client: &Client| {
        let request = client.request(Method::POST, &format!("/api/v1/query?query=sum(jobs_total)&time={END}"));
        let request = request.header("content-type", "application/x-www-form-urlencoded; charset=UTF-8");
        send(request.header("x-transom-mode", "wait").body("query=count(queue_depth)&query=1"))
    };
    let (expected, actual) = (ask(&pair.store.client)?, ask(&pair.transom.client)?.by(Route::Panes)?);
    assert_eq!([expected.answer()?.single()?, actual.answer()?.single()?], [60.0; 2]);
    Ok(())
}

#[test]
fn a_browser_gets_the_stores_cors_headers_from_panes_too() -> Result<()> {
    let pair = Pair::start(fleet_store(prometheus().flag(r"--web.cors.origin=https://allowed\.test"))?, &config())?;
    for (origin, allowed) in [("https://allowed.test", Some("https://allowed.test")), ("https://other.test", None)] {
        let ask = busiest().wait().header("Origin", origin);
        for reply in [pair.store.client.ask(&ask)?, pair.check(&ask, Route::Panes)?] {
            assert_eq!(reply.header("access-control-allow-origin"), allowed);
        }
    }
    Ok(())
}

#[test]
fn the_upstream_may_have_a_path_prefix() -> Result<()> {
    let store = fleet_store(prometheus().prefix("/monitoring/prom"))?;
    for slash in ["", "/"] {
        let transom = config().start(&format!("{}{slash}", store.url()))?;
        judge(&store.client, &busiest(), &transom.client.ask(&busiest().wait())?.by(Route::Panes)?)?;
        assert_eq!(transom.client.get("/api/v1/labels")?.ok()?.text(), store.client.get("/api/v1/labels")?.text());
    }
    Ok(())
}

#[test]
fn the_upstream_may_need_a_private_authority_and_a_client_certificate() -> Result<()> {
    let authority = Authority::new()?;
    let (ca, server, client) = (authority.pem(), authority.issue("127.0.0.1")?, authority.issue("transom")?);
    let web = "tls_server_config: {cert_file: cert.pem, key_file: key.pem, client_ca_file: ca.pem, \
               client_auth_type: RequireAndVerifyClientCert}";
    let options = prometheus().file("ca.pem", &ca).file("cert.pem", &server.0).file("key.pem", &server.1);
    let store = fleet_store(options.web_config(web).reached_by_tls(&ca, &format!("{}{}", client.0, client.1)))?;

    let files = config().file("ca.pem", &ca).file("cert.pem", &client.0).file("key.pem", &client.1);
    let (trust, identity) = ("ca_file = 'ca.pem'", "cert_file = 'cert.pem'\nkey_file = 'key.pem'");
    for half in [trust, identity] {
        let transom = files.clone().prometheus(half).start(store.url())?;
        unavailable(transom.client.ask(&busiest().wait())?).with_context(|| format!("with only {half}"))?;
    }
    let pair = Pair::start(store, &files.prometheus(trust).prometheus(identity))?;
    pair.check_forwarded(&busiest().bypass(), "bypass")?.ok()?;
    pair.check_cold_and_warm(&busiest(), Route::Panes).map(drop)
}

#[test]
fn a_dead_store_gives_an_error_in_its_own_shape() -> Result<()> {
    let mut pair = fleet_pair()?;
    pair.check_cold_and_warm(&busiest(), Route::Panes)?;
    pair.store.process.kill();
    // From here on the store has not vouched for the caller or for the panes.
    thread::sleep(STALENESS);
    for ask in [busiest(), busiest().wait(), busiest().bypass(), Ask::now("never_asked")] {
        unavailable(pair.transom.client.ask(&ask)?).with_context(|| ask.to_string())?;
    }
    unavailable(pair.transom.client.get("/api/v1/labels")?)?;
    pair.transom.admin.get("/-/healthy")?.ok().map(drop)
}

#[test]
fn shutdown_finishes_the_requests_in_flight() -> Result<()> {
    let ((arrive, arrived), (release, released)) = (mpsc::channel(), mpsc::channel());
    let released = Mutex::new(released);
    let store = Mock::start(move |request| {
        if request.uri().path() != "/slow" {
            return response(StatusCode::NOT_FOUND, "");
        }
        arrive.send(())?;
        released.lock().expect("one request comes").recv()?;
        response(StatusCode::OK, "finished")
    })?;
    let mut transom = config().start(store.url())?;
    let client = transom.client.clone();
    let in_flight = thread::spawn(move || client.get("/slow"));
    arrived.recv_timeout(secs(30))?;

    transom.process.terminate()?;
    eventually(secs(30), || {
        let address = transom.client.url().trim_start_matches("http://");
        TcpStream::connect(address).err().context("Transom still accepts connections")
    })?;
    release.send(())?;
    assert_eq!(in_flight.join().expect("the client does not panic")?.ok()?.text(), "finished");
    assert!(transom.process.wait_for_exit(secs(30))?.success());
    Ok(())
}

fn unavailable(reply: Reply) -> Result<()> {
    ensure!(reply.status == StatusCode::BAD_GATEWAY, "status {}: {:.300}", reply.status, reply.text());
    ensure!(reply.header("content-type") == Some("application/json"), "{:?}", reply.headers);
    let answer = reply.answer()?;
    let worded = answer.error.as_ref().is_some_and(|(kind, text)| kind == "unavailable" && !text.is_empty());
    ensure!(answer.status == "error" && worded, "{answer:?}");
    Ok(())
}
