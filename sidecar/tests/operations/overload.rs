//! Limits hold under the least `memory`, and a struggling store is left alone.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http::Request;
use transom_harness::{Config, Mock, Route, Sql, eventually, millis, secs, send};

use crate::setup::{PRODUCTS, Product, Site, config, promql, sql, until};

const MEMORY_MIB: usize = 256;

fn capped() -> Config {
    config().top(&format!("memory = '{MEMORY_MIB}MiB'"))
}

fn connect(site: &Site) -> Result<TcpStream> {
    let stream = TcpStream::connect(site.transom.client.url().trim_start_matches("http://"))?;
    stream.set_read_timeout(Some(secs(20)))?;
    Ok(stream)
}

fn reply_to(site: &Site, request: &[u8]) -> Result<String> {
    let (mut stream, mut reply) = (connect(site)?, [0; 4096]);
    stream.write_all(request)?;
    let length = stream.read(&mut reply)?;
    Ok(String::from_utf8_lossy(&reply[..length]).into())
}

#[test]
fn connections_beyond_the_limit_are_turned_away_and_those_within_it_fit_in_memory() -> Result<()> {
    for product in PRODUCTS {
        let mut site = Site::start(product, capped())?;
        site.check("usage", "panes")?;
        let path = if product == Product::Prometheus { "/api/v1/query" } else { "/" };
        // A request with a head and a body just within their limits, which never ends.
        let (padding, body) = ("x".repeat(120_000), " ".repeat(if path == "/" { 60_000 } else { 250_000 }));
        let unfinished =
            format!("POST {path} HTTP/1.1\r\nx-request-id: {padding}\r\ncontent-length: 999999\r\n\r\n{body}");
        let hold = |_| {
            let mut stream = connect(&site)?;
            // One beyond the limit may be closed already.
            let _ = stream.write_all(if product == Product::Postgres { b"\0" } else { unfinished.as_bytes() });
            Ok(stream)
        };
        let held = (0..MEMORY_MIB).map(hold).collect::<Result<Vec<_>>>()?;
        let refusal = reply_to(&site, b"GET / HTTP/1.1\r\n\r\n")?;
        assert!(refusal.contains("all that its `memory` allows"), "{product:?}: {refusal}");
        site.check("usage", "panes")?;
        assert!(site.transom.process.peak_memory()? < (MEMORY_MIB as u64) << 20);
        drop(held);
        eventually(secs(20), || {
            ensure!(
                !reply_to(&site, b"GET /ping HTTP/1.1\r\n\r\n").is_ok_and(|it| it.contains("allows")),
                "still full"
            );
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_head_beyond_the_limit_is_refused() -> Result<()> {
    let mut site = Site::start(Product::Prometheus, capped())?;
    let head = format!("GET / HTTP/1.1\r\nx-request-id: {}", "x".repeat(128 << 10));
    assert!(reply_to(&site, &head.as_bytes()[..128 << 10])?.starts_with("HTTP/1.1 431"));
    site.check("usage", "panes")
}

/// Transom in front of a store whose queries are costly, and which shows each remote read to `read`.
fn slow_site(read: impl Fn() -> Result<()> + Send + Sync + 'static) -> Result<Site> {
    let tamper = move |request: &mut Request<Bytes>| {
        if request.uri().path() == "/api/v1/read" {
            read()?;
        } else if request.body().starts_with(b"query=topk") && request.uri().path() == "/api/v1/query" {
            std::thread::sleep(millis(40));
        }
        Ok(())
    };
    Site::behind(Product::Prometheus, config(), Some(Box::new(tamper)))
}

/// Each has a scope of its own, so that none waits for another's load.
fn ask_as_tenants(site: &Site, tenants: usize) -> Result<usize> {
    let routes = (0..tenants).map(|tenant| Ok(site.transom.client.ask(&promql("usage").tenant(tenant))?.ok()?.route()));
    Ok(routes.collect::<Result<Vec<_>>>()?.into_iter().filter(|&route| route == Some(Route::Panes)).count())
}

#[test]
fn only_two_queries_have_their_panes_built_at_once() -> Result<()> {
    let (reading, is_held) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(true)));
    let (count, held) = (reading.clone(), is_held.clone());
    let site = slow_site(move || {
        count.fetch_add(1, Relaxed);
        until("the test lets go", || Ok(!held.load(Relaxed)))
    })?;
    for _ in 0..3 {
        assert_eq!(ask_as_tenants(&site, 8)?, 0);
    }
    until("two reads are held", || Ok(reading.load(Relaxed) == 2))?;
    is_held.store(false, Relaxed);
    until("all are warm", || Ok(ask_as_tenants(&site, 8)? == 8))
}

#[test]
fn building_backs_off_from_a_store_that_fails_and_resumes_after() -> Result<()> {
    let (reads, is_failing) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(true)));
    let (count, failing) = (reads.clone(), is_failing.clone());
    let site = slow_site(move || {
        count.fetch_add(1, Relaxed);
        if failing.load(Relaxed) { bail!("overloaded") } else { Ok(()) }
    })?;
    let began = std::time::Instant::now();
    for _ in 0..2 {
        assert_eq!(ask_as_tenants(&site, 16)?, 0);
    }
    // Two at a time, and then a pause of a second at the least.
    assert!((1..=2 + 2 * began.elapsed().as_secs() as usize).contains(&reads.load(Relaxed)), "{reads:?} reads");
    is_failing.store(false, Relaxed);
    until("most are warm", || Ok(ask_as_tenants(&site, 16)? > 8))
}

#[test]
fn slow_readers_of_long_replies_fit_in_memory_and_get_them_whole() -> Result<()> {
    let long = Bytes::from(vec![b'x'; 12 << 20]);
    let length = long.len();
    let store = Mock::start(move |_| Ok(http::Response::new(long.clone().into())))?;
    let transom = capped().start(store.url())?;
    let ask = |_| {
        let mut stream = TcpStream::connect(transom.client.url().trim_start_matches("http://"))?;
        stream.write_all(b"GET /federate HTTP/1.1\r\nconnection: close\r\n\r\n")?;
        stream.read_exact(&mut [0; 1024])?;
        anyhow::Ok(stream)
    };
    let streams = (0..200).map(ask).collect::<Result<Vec<_>>>()?;
    std::thread::scope(|threads| {
        let read = |mut stream: TcpStream| threads.spawn(move || std::io::copy(&mut stream, &mut std::io::sink()));
        for reader in Vec::from_iter(streams.into_iter().map(read)) {
            assert!((length - 1024..length).contains(&(reader.join().unwrap().unwrap() as usize)));
        }
    });
    assert!(transom.process.peak_memory()? < (MEMORY_MIB as u64) << 20);
    Ok(())
}

#[test]
fn a_client_that_leaves_does_not_cancel_a_load_that_another_awaits() -> Result<()> {
    for product in [Product::Prometheus, Product::ClickHouse] {
        let is_load = |request: &Request<Bytes>| {
            let text = String::from_utf8_lossy(request.body());
            request.uri().path() == "/api/v1/read" || text.contains("GROUP BY") && text.contains("amount")
        };
        let (loads, is_held) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(false)));
        let (seen, held) = (loads.clone(), is_held.clone());
        let tamper = move |request: &mut Request<Bytes>| {
            if is_load(request) && held.load(Relaxed) {
                seen.lock().unwrap().push(request.body().clone());
                until("the test lets go", || Ok(!held.load(Relaxed)))?;
            } else if is_load(request) {
                seen.lock()
                    .unwrap()
                    .iter()
                    .all(|first| first != request.body())
                    .then_some(())
                    .context("loaded twice")?;
            }
            Ok(())
        };
        let site = Site::behind(product, config(), Some(Box::new(tamper)))?;
        let request = |is_short: bool| match product {
            Product::Prometheus => {
                let ask = format!("sum(sum_over_time(usage[{}]))", if is_short { "10m" } else { "2h" });
                let target = format!("/api/v1/query?time={}&query={ask}", 1_700_006_400 + 7199);
                site.transom.client.request(http::Method::GET, &target).header("X-Transom-Mode", "wait")
            }
            _ => {
                let text = sql("usage").replace("00:10:07", if is_short { "01:49:00" } else { "00:10:07" });
                Sql::new("").wait().request(&site.transom.client, http::Method::POST).body(text)
            }
        };
        send(request(true))?.by(Route::Panes)?;
        is_held.store(true, Relaxed);
        std::thread::scope(|threads| {
            let leaving = threads.spawn(|| send(request(false).timeout(secs(2))));
            until("the load has begun", || Ok(!loads.lock().unwrap().is_empty()))?;
            let staying = threads.spawn(|| send(request(false)));
            assert!(leaving.join().unwrap().is_err());
            std::thread::sleep(millis(300));
            is_held.store(false, Relaxed);
            staying.join().unwrap()?.by(Route::Panes)
        })?;
        let loads = loads.lock().unwrap();
        assert!(loads.iter().filter(|load| **load == loads[0]).count() == 1, "{product:?} began the load again");
    }
    Ok(())
}
