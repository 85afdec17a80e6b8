//! The self-audit catches panes that are wrong, and only those.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use bytes::Bytes;
use http::Request;
use transom_harness::{Config, Sql, millis};

use crate::setup::{Backend, PRODUCTS, Product, Site, config};

fn auditing() -> Config {
    config().table("[control]\naudit = 1")
}

/// Makes a read that fills panes get the numbers of `other`.
fn misdirect(request: &mut Request<Bytes>) -> Result<()> {
    let renamed = |body: &[u8]| regex::bytes::Regex::new("usage").map(|it| it.replace_all(body, b"other").into_owned());
    let text = String::from_utf8_lossy(request.body()).into_owned();
    if request.uri().path() == "/api/v1/read" {
        let plain = renamed(&snap::raw::Decoder::new().decompress_vec(request.body())?)?;
        *request.body_mut() = snap::raw::Encoder::new().compress_vec(&plain)?.into();
    } else if text.contains("GROUP BY") && text.contains("amount") && !text.contains("AS total") {
        *request.body_mut() = renamed(text.as_bytes())?.into();
    }
    Ok(())
}

fn check_caught(site: &mut Site) -> Result<()> {
    let (label, agreed) = site.try_ask("usage")?;
    assert!(label == "panes" && agreed.is_err(), "the panes are not corrupt: {label}");
    site.await_audit("usage", "disagreed")?;
    site.check("usage", "disagreed")?;
    assert!(site.transom.process.log().contains("disagreed with the store"));
    assert!(site.transom.admin.get("/-/audits")?.text().contains(r#""verdict":"disagreed""#));
    Ok(())
}

#[test]
fn a_pane_that_was_filled_wrongly_is_caught_and_dropped() -> Result<()> {
    for product in [Product::Prometheus, Product::ClickHouse] {
        let is_faulty = Arc::new(AtomicBool::new(true));
        let faulty = is_faulty.clone();
        let tamper = move |request: &mut _| if faulty.load(Relaxed) { misdirect(request) } else { Ok(()) };
        let mut site = Site::behind(product, auditing(), Some(Box::new(tamper)))?;
        check_caught(&mut site)?;
        is_faulty.store(false, Relaxed);
        // Another shape of query, which would share the panes.
        site.check(if product == Product::Prometheus { "usage{pod!='1'}" } else { "default.usage" }, "panes")?;
    }
    Ok(())
}

#[test]
fn an_update_of_a_table_that_was_declared_append_only_is_caught() -> Result<()> {
    let declared = "[[postgres.append_only]]\ntable = 'public.usage'\ncolumn = 'at'\nlateness = '1m'";
    let mut site = Site::start(Product::Postgres, auditing().table(declared))?;
    let Backend::Postgres(pair) = &mut site.backend else { unreachable!() };
    // This closes logical decoding to Transom.
    pair.direct.run("ALTER SYSTEM SET synchronous_standby_names = '*'")?;
    pair.direct.run("ALTER SYSTEM SET synchronous_commit = 'local'")?;
    pair.direct.run("SELECT pg_reload_conf(), pg_sleep(0.3)")?;
    site.check("usage", "panes")?;
    let Backend::Postgres(pair) = &mut site.backend else { unreachable!() };
    pair.direct.run("UPDATE usage SET amount = 2 * amount")?;
    check_caught(&mut site)?;
    site.check("public.usage", "panes")
}

#[test]
fn right_answers_pass() -> Result<()> {
    for product in PRODUCTS {
        let mut site = Site::start(product, auditing())?;
        site.await_audit("usage", "\"agreed")?;
        site.check("usage", "panes")?;
        assert_eq!(site.metric("audits_total", "disagreed")?, 0.0);
    }
    Ok(())
}

#[test]
fn a_query_that_moves_with_the_clock_is_audited_while_rows_arrive() -> Result<()> {
    let site = Site::start(Product::ClickHouse, auditing())?;
    let Backend::ClickHouse(store) = &site.backend else { unreachable!() };
    store.run("INSERT INTO usage SELECT now() - number, toString(number % 7), 1 FROM numbers(3600)")?;
    let ask =
        Sql::new("SELECT pod, count() AS n FROM usage WHERE at > now() - 1800 GROUP BY pod ORDER BY n DESC LIMIT 3");
    transom_harness::eventually(transom_harness::secs(60), || {
        store.run("INSERT INTO usage VALUES (now(), '1', 1)")?;
        ask.clone().wait().to(&site.transom.client)?.by(transom_harness::Route::Panes)?;
        std::thread::sleep(millis(50));
        anyhow::ensure!(site.metric("audits_total", "\"agreed")? >= 5.0, "too few audits");
        Ok(())
    })?;
    assert_eq!(site.metric("audits_total", "")?, site.metric("audits_total", "\"agreed")?);
    Ok(())
}

#[test]
fn an_answer_where_the_store_has_an_error_is_caught() -> Result<()> {
    let spoil = |request: &mut Request<Bytes>| {
        if request.uri().path() == "/api/v1/query" && String::from_utf8_lossy(request.body()).contains("topk") {
            *request.body_mut() = "query=topk(".into();
        }
        Ok(())
    };
    Site::behind(Product::Prometheus, auditing(), Some(Box::new(spoil)))?.await_audit("usage", "disagreed")
}
