//! The queries, times and plans that the page is told of.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use http::Response;
use serde_json::json;
use transom_harness::postgres::Address;
use transom_harness::{Ask, Mock, Time, hours, millis, promtool};

use super::{ask_plainly, items, line, read, usual_text};
use crate::setup::{PRODUCTS, Product, Site, config, sql, until};

#[test]
fn each_store_shows_its_queries_with_their_routes_and_its_plans_with_their_panes() -> Result<()> {
    for product in PRODUCTS {
        let mut site = Site::start(product, config().table("[control]\naudit = 0"))?;
        assert_eq!(read(&site.transom, "/-/plans")?, json!({ "count": 0, "plans": [] }));
        ask_plainly(&site, &usual_text(product))?;
        let cold = line(&site.transom, "usage")?;
        assert_eq!((&cold["reason"], &cold["spent_seconds"]), (&json!("cold"), &cold["store_seconds"]), "{product:?}");
        site.check("usage", "panes")?;
        let warm = line(&site.transom, "usage")?;
        let seen = ["id", "text", "route", "answered", "forwarded"].map(|key| warm[key].clone());
        assert_eq!(json!(seen), json!([cold["id"], usual_text(product), "panes", 1, 1]), "{product:?}");
        for route in ["panes", "upstream"] {
            assert_eq!(site.metric("query_duration_seconds_count", route)?, 1.0, "{product:?} by {route}");
        }

        let plans = read(&site.transom, "/-/plans")?;
        let (plan, timeline) = (&plans["plans"][0], &plans["plans"][0]["timelines"][0]);
        assert_eq!(json!([plans["count"], plan["text"], plan["guarantee"]]), json!([1, usual_text(product), "exact"]));
        let end = if product == Product::Prometheus { (Time::ORIGIN + hours(2)).0 / 1000 } else { 1_710_035_400 };
        let number = |value: &serde_json::Value| value.as_f64().with_context(|| format!("{product:?}: {plan}"));
        assert!(number(&plan["bytes"])? > 0.0 && number(&timeline["covered"])? == 1.0, "{product:?}: {plan}");
        assert_eq!(number(&timeline["end"])?.round(), end as f64);

        site.post("/-/purge")?.ok()?;
        assert_eq!(read(&site.transom, "/-/plans")?["count"], 0);
        assert_eq!(line(&site.transom, "usage")?["answered"], 1);
    }
    Ok(())
}

#[test]
fn the_time_saved_is_the_stores_less_transoms_and_promtool_accepts_the_metrics() -> Result<()> {
    let slow = |request: &mut http::Request<bytes::Bytes>| {
        let is_costly = request.uri().path() == "/api/v1/query" && request.body().starts_with(b"query=topk");
        std::thread::sleep(millis(if is_costly { 500 } else { 0 }));
        Ok(())
    };
    let mut site = Site::behind(Product::Prometheus, config(), Some(Box::new(slow)))?;
    site.check("other", "panes")?;
    let journal = read(&site.transom, "/-/status")?["journal"].take();
    assert_eq!(json!([journal["unmeasured"], journal["total"]["saved_seconds"]]), json!([1, 0.0]));

    let text = usual_text(Product::Prometheus);
    until("time is saved", || {
        Ok(ask_plainly(&site, &text).and(site.metric("store_time_saved_seconds_total", ""))? > 0.0)
    })?;
    let (line, saved) = (line(&site.transom, "usage")?, site.metric("store_time_saved_seconds_total", "prometheus")?);
    let [stores, answered, own] = ["store_seconds", "answered", "saved_seconds"].map(|key| line[key].as_f64().unwrap());
    assert!(stores >= 0.5 && saved < answered * stores && (own - saved).abs() < 1e-9, "{line}");

    let mut check = Command::new(promtool()?).args(["check", "metrics"]).stdin(Stdio::piped()).spawn()?;
    check.stdin.take().context("no input")?.write_all(&site.transom.admin.get("/metrics")?.body)?;
    assert!(check.wait()?.success());
    Ok(())
}

#[test]
fn forwarded_sql_shows_its_reason_and_no_secret_and_other_statements_do_not_show() -> Result<()> {
    for product in [Product::ClickHouse, Product::Postgres] {
        let site = Site::start(product, config())?;
        for statement in [
            "INSERT INTO other (pod) VALUES ('hunter2')",
            "INSERT INTO other (pod) FORMAT CSV hunter2'",
            "CREATE USER ann PASSWORD 'hunter2'",
            "SELECT sum(length('hunter2')) OVER () AS windowed FROM usage -- hunter2",
        ] {
            ask_plainly(&site, statement)?;
        }
        let line = line(&site.transom, "windowed")?;
        let text = "SELECT sum(length('…')) OVER () AS windowed FROM usage";
        assert_eq!(json!([line["text"], line["reason"]]), json!([text, "unsupported"]), "{product:?}");
        let status = read(&site.transom, "/-/status")?;
        assert_eq!(items(&status["journal"]["queries"]).count(), 1, "{product:?}: {}", status["journal"]);
        assert!(!status.to_string().contains("hunter2") && !status.to_string().contains(":secret"), "{status}");
        if product == Product::Postgres {
            let mut session = Address::of(&site.transom)?.connect()?;
            ["BEGIN", &sql("other"), "COMMIT"].into_iter().try_for_each(|text| session.run(text).map(drop))?;
            assert_eq!(super::line(&site.transom, "other")?["reason"], "in-transaction");
            session.run(&format!("SET app.token = 'hunter2'; SET transom.mode = wait; {}", sql("usage")))?;
            let line = super::line(&site.transom, "app.token")?;
            let shown = json!([line, read(&site.transom, "/-/plans")?]).to_string();
            assert!(line["route"] == "panes" && !shown.contains("hunter2"), "{shown}");
        }
    }
    Ok(())
}

#[test]
fn a_flood_of_long_texts_leaves_a_short_page_that_still_has_the_costly_query() -> Result<()> {
    let store = Mock::start(|request| {
        std::thread::sleep(millis(if request.body().starts_with(b"query=costly") { 1000 } else { 0 }));
        Ok(Response::builder().status(400).body("no".into())?)
    })?;
    let transom = config().start(store.url())?;
    transom.client.ask(&Ask::now("costly"))?;
    let padding = "é".repeat(3000);
    for number in 0..700 {
        transom.client.ask(&Ask::now(format!("m_{number}{{a=\"{padding}\"}}")))?;
    }
    assert_eq!(line(&transom, "costly")?["failed"], 1);
    assert_eq!(line(&transom, "éé")?["is_whole"], false);
    assert!(transom.admin.get("/-/status")?.body.len() < 600_000);
    assert_eq!(read(&transom, "/-/status")?["journal"]["total"]["routes"]["upstream"]["count"], 701);
    Ok(())
}
