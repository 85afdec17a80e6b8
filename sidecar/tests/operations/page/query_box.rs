//! The query box: both routes, the caller's own rights, and no writes.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use transom_harness::postgres::Address;

use super::{form, items, read, run, submit, usual_text};
use crate::setup::{Backend, PRODUCTS, Product, Site, config};

fn with(mut form: Value, key: &str, value: impl Into<Value>) -> Value {
    form[key] = value.into();
    form
}

fn check_refusal(site: &Site, form: &Value, cause: &str) -> Result<()> {
    let reply = submit(&site.transom, form)?;
    ensure!(reply.status.is_client_error() && reply.text().contains(cause), "{form}: {}", reply.text());
    Ok(())
}

#[test]
fn it_runs_a_query_both_ways_in_each_store_and_writes_nothing() -> Result<()> {
    for product in PRODUCTS {
        let mut site = Site::start(product, config())?;
        let outcome = run(&site.transom, &form(product, &format!(" {}\n", usual_text(product))))?;
        assert_eq!(json!([outcome["verdict"], outcome["label"]["route"]]), json!(["same", "panes"]), "{outcome}");
        assert_eq!(outcome["store"]["answer"], outcome["transom"]["answer"]);
        assert_eq!(site.metric("requests_total", "bypass")?, 1.0, "{product:?}");
        let nodes = &outcome["graphs"][outcome["answered_by"].as_str().unwrap_or_default()];
        assert!(items(nodes).count() > 1 && nodes.to_string().contains("usage"), "{outcome}");
        assert!(items(&outcome["explanation"]["candidates"]).any(|it| it["outcome"] == "rejected"), "{outcome}");
        if product == Product::Prometheus {
            continue;
        }
        for text in ["TRUNCATE usage", "SELECT 1; DROP TABLE usage", "WITH a AS (SELECT 1) INSERT INTO usage SELECT 1"]
        {
            check_refusal(&site, &form(product, text), "the query is not run")?;
        }
        let count = match &mut site.backend {
            Backend::Postgres(pair) => {
                pair.direct.run("CREATE FUNCTION wipe() RETURNS int AS 'DELETE FROM usage; SELECT 1' LANGUAGE sql")?;
                let outcome = run(&site.transom, &form(product, "SELECT sum(wipe())"))?;
                assert!(outcome["detail"].to_string().contains("read-only"), "{outcome}");
                pair.direct.run("SELECT count(*) FROM usage")?.concat()
            }
            Backend::ClickHouse(store) => store.run("SELECT count() FROM usage")?,
            Backend::Prometheus(_) => unreachable!(),
        };
        assert_eq!(count.trim(), "7200");
    }
    Ok(())
}

#[test]
fn it_gets_only_what_the_given_tenant_may_see_and_keeps_no_credentials() -> Result<()> {
    let gateway = |request: &mut http::Request<bytes::Bytes>| {
        let has = |name: &str, value: &str| request.headers().get(name).is_some_and(|given| given == value);
        ensure!(has("x-scope-orgid", "team-hunter2") && has("authorization", "Basic YW5uOmh1bnRlcjI="), "who are you");
        Ok(())
    };
    let site = Site::behind(Product::Prometheus, config(), Some(Box::new(gateway)))?;
    let anonymous = form(Product::Prometheus, &usual_text(Product::Prometheus));
    let logged_in = with(with(anonymous.clone(), "user", "ann"), "password", "hunter2");
    let tenant = with(logged_in.clone(), "headers", "\nX-Scope-OrgID: team-hunter2\r\n");
    let outcome = run(&site.transom, &tenant)?;
    assert_eq!(json!([outcome["verdict"], outcome["label"]["route"]]), json!(["same", "panes"]), "{outcome}");
    for other in [&anonymous, &logged_in, &with(tenant.clone(), "password", "guess")] {
        let outcome = run(&site.transom, other)?;
        let is_empty = outcome["graphs"] == json!({}) && !outcome.to_string().contains("pod");
        assert!(outcome["verdict"] == "failed" && is_empty, "{outcome}");
    }
    let kept = [
        read(&site.transom, "/-/status")?,
        read(&site.transom, "/-/plans")?,
        outcome,
        site.transom.process.log().into(),
    ];
    assert!(!json!(kept).to_string().contains("hunter2") && !json!(kept).to_string().contains("YW5u"));

    check_refusal(&site, &with(tenant.clone(), "headers", "no colon"), "line 1 of the headers")?;
    check_refusal(&site, &with(tenant.clone(), "headers", "X-Transom-Mode: wait"), "sets `x-transom-mode` itself")?;
    check_refusal(&site, &with(tenant.clone(), "query", " "), "expected a query")?;
    check_refusal(&site, &with(tenant.clone(), "query", "m".repeat(300_000)), "too long")?;
    check_refusal(&site, &with(tenant.clone(), "end_ms", i64::MAX), "expected an earlier time")?;
    check_refusal(&site, &form(Product::Postgres, "SELECT 1"), "no `[postgres]`")?;
    check_refusal(&site, &json!([]), "the form cannot be read")?;
    site.reload("[control]\nrequest_headers = false")?;
    check_refusal(&site, &tenant, "request_headers")
}

#[test]
fn in_postgres_it_logs_in_as_the_given_role_and_never_as_transoms() -> Result<()> {
    let site = Site::start(Product::Postgres, config().top("memory = '256MiB'"))?;
    let usual = form(Product::Postgres, &usual_text(Product::Postgres));
    Address::of(&site.transom)?.connect()?.run("CREATE USER ann PASSWORD 'hunter2'")?;
    assert_eq!(run(&site.transom, &usual)?["verdict"], "same");
    check_refusal(&site, &with(usual.clone(), "user", ""), "needs a user")?;
    check_refusal(&site, &with(usual.clone(), "password", ""), "password authentication failed")?;
    check_refusal(
        &site,
        &with(usual.clone(), "query", "SELECT generate_series(1, 100000)"),
        "the reply is longer than",
    )?;
    let ann = with(with(with(usual, "user", "ann"), "password", "hunter2"), "database", "postgres");
    let outcome = run(&site.transom, &ann)?;
    assert!(outcome["transom"]["answer"]["error"].to_string().contains("permission denied"), "{outcome}");
    Ok(())
}
