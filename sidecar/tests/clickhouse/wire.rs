//! The HTTP interface as a whole server has it: users, sessions, errors, compression and TLS.

#[path = "../common/authority.rs"]
mod authority;

use std::io::Write;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use http::{Method, Response};
use http_body_util::BodyExt;
use transom_harness::{ClickHouse, Client, Reply, Route, Sql, WholeServer, block_on, python_driver, send};

use self::authority::Authority;
use crate::setup::{Pair, config, sql};

const QUERY: &str = "SELECT host, count() FROM flows WHERE $W GROUP BY host ORDER BY host";

fn post(ask: &Sql, client: &Client, body: impl Into<Bytes>) -> Result<Reply> {
    send(ask.request(client, Method::POST).body(body.into()))
}

#[test]
fn a_server_too_old_for_panes_has_its_own_say_in_everything() -> Result<()> {
    let server = WholeServer::start()?;
    let transom = config().start(server.client.url())?;
    for statement in [
        "CREATE TABLE flows (time DateTime, host String) ENGINE = MergeTree ORDER BY time",
        "INSERT INTO flows SELECT 1710036000 + number, toString(number % 500) FROM numbers(5000)",
    ] {
        Sql::new(statement).to(&transom.client)?.ok()?;
    }
    let login = |password| sql(QUERY).with("user", "alice").with("password", password);
    let in_session = |text| sql(text).with("session_id", "mine");
    in_session("SET max_result_rows = 1").to(&transom.client)?.ok()?;
    for (ask, status) in [
        (login("sesame"), 200),
        (login("guess"), 401),
        (sql(QUERY).header("Authorization", "Basic YWxpY2U6c2VzYW1l"), 200),
        (sql(QUERY).header("X-ClickHouse-User", "alice").header("X-ClickHouse-Key", "guess"), 401),
        (in_session(QUERY), 500),
        (sql(QUERY).with("session_id", "unknown").with("session_check", "1"), 500),
        (sql(QUERY).with("enable_http_compression", "1").header("Accept-Encoding", "gzip"), 200),
        (sql(QUERY).with("enable_http_compression", "1").header("Accept-Encoding", "deflate"), 200),
        (sql(&QUERY.replace("flows", "missing")), 404),
        (sql("SELECT 1 FROM"), 400),
        // The error comes after status 200 and many rows.
        (sql("SELECT throwIf(number = 900000) FROM system.numbers").with("buffer_size", "1000"), 200),
    ] {
        let expected = ask.to(&server.client)?;
        ensure!(expected.status == status, "{ask:?}: {} {:.300}", expected.status, expected.text());
        for ask in [ask.clone(), ask.wait()] {
            let actual = ask.to(&transom.client)?.by(Route::Upstream)?;
            ensure!((actual.status, &actual.body) == (expected.status, &expected.body), "{ask:?}");
            for name in ["content-type", "content-encoding", "www-authenticate"] {
                ensure!(actual.header(name) == expected.header(name), "{name} of {ask:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn compressed_requests_and_replies_are_those_of_a_whole_server() -> Result<()> {
    let (pair, server, query) = (Pair::start(config())?, WholeServer::start()?, sql(QUERY).text);
    let (client, expected, ask) = (&pair.transom.client, pair.store.run(&query)?, Sql::new("").wait());
    // This server breaks off a short reply under `compress=1`, but its files are made of the same frames.
    let (length, literal) = (query.len(), query.replace('\'', "\\'"));
    let packing =
        format!("CREATE TABLE packed ENGINE = TinyLog AS SELECT toFixedString('{literal}', {length}) AS text");
    Sql::new(packing).to(&server.client)?.ok()?;
    let frames = std::fs::read(server.process.folder().join("data/data/default/packed/text.bin"))?;
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    let mut deflate = ZlibEncoder::new(Vec::new(), Compression::fast());
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    gzip.write_all(&frames).and(deflate.write_all(query.as_bytes())).and(lz4.write_all(query.as_bytes()))?;
    let (framed, encoded) = (ask.clone().with("decompress", "1"), |name| ask.clone().header("Content-Encoding", name));
    for (ask, body) in [
        (framed.clone(), frames.clone()),
        (framed.header("Content-Encoding", "gzip"), gzip.finish()?),
        (encoded("deflate"), deflate.finish()?),
        (encoded("lz4"), lz4.finish()?),
    ] {
        ensure!(post(&ask, client, body)?.by(Route::Panes).with_context(|| format!("{ask:?}"))?.text() == expected);
    }
    let reply = sql(QUERY).with("compress", "1").with("enable_http_compression", "1").header("Accept-Encoding", "gzip");
    let reply = reply.wait().to(client)?.by(Route::Panes)?;
    Sql::new("CREATE TABLE copy (host String, n UInt64) ENGINE = Memory").to(&server.client)?.ok()?;
    let insert = Sql::new("").with("query", "INSERT INTO copy FORMAT TSV").with("decompress", "1");
    let insert = insert.header("Content-Encoding", reply.header("content-encoding").context("not gzipped")?);
    post(&insert, &server.client, reply.body)?.ok()?;
    ensure!(Sql::new("SELECT * FROM copy").to(&server.client)?.text() == expected);
    Ok(())
}

/// The embedded engine knows no revision, so a gateway starts each short `Native` reply as a server would.
#[test]
fn the_python_driver_reads_blocks_of_the_revision_that_it_asks_for() -> Result<()> {
    let (pair, _gateway) = Pair::through(config(), |store, request| {
        let has_revision = request.uri().query().is_some_and(|query| query.contains("client_protocol_version"));
        let (mut head, body) = store.relay(request)?.into_parts();
        let body = block_on(body.collect())?.to_bytes();
        let start = if has_revision && !body.is_empty() { &b"\x01\0\x02\xff\xff\xff\xff\0"[..] } else { b"" };
        head.headers.remove("content-length");
        Ok(Response::from_parts(head, [start, &body].concat().into()))
    })?;
    pair.fill("flows", "MergeTree ORDER BY time")?;
    let query = sql(
        "SELECT proto, toTimeZone(time, 'Asia/Tokyo') AS t, count() FROM flows WHERE $W GROUP BY 1, 2 ORDER BY 2 LIMIT 1",
    );
    let printed = python_driver(pair.transom.client.url(), &query.text, &[])?;
    // Only with a revision does a block name the zone.
    ensure!(printed.contains("DateTime('Asia/Tokyo')") && printed.contains("2024, 3, 10, 9, 50, 17"), "{printed}");
    ensure!(pair.transom.admin.metric("transom_requests_total", "route=\"panes\"")? == 1.0);
    Ok(())
}

#[test]
fn the_upstream_may_use_tls_with_a_private_authority() -> Result<()> {
    let authority = Authority::new()?;
    let (certificate, key) = authority.issue("127.0.0.1")?;
    let store = ClickHouse::with_tls(&authority.pem(), &(certificate + &key))?;
    let wary = config().start(store.client.url())?;
    ensure!(sql(QUERY).wait().to(&wary.client)?.status == 502);
    let trusting = config().file("ca.pem", &authority.pem()).prometheus("ca_file = 'ca.pem'");
    let pair = Pair { transom: trusting.start(store.client.url())?, store };
    pair.fill("flows", "MergeTree ORDER BY time")?;
    pair.by_panes(sql(QUERY)).map(drop)
}
