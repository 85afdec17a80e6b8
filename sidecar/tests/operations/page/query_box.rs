//! The query box: both routes, the caller's own rights, and no writes.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use transom_harness::Transom;
use transom_harness::postgres::Postgres;

use super::{form, items, read, run, submit, usual_text};
use crate::setup::{Backend, PRODUCTS, Product, Site, config, sql};

fn with(mut form: Value, key: &str, value: impl Into<Value>) -> Value {
    form[key] = value.into();
    form
}

fn check_refusal(transom: &Transom, form: &Value, cause: &str) -> Result<()> {
    let reply = submit(transom, form)?;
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
        let recent = "SELECT count(*) AS n FROM usage WHERE at > NOW() - INTERVAL '1' DAY";
        let outcome = run(&site.transom, &with(form(product, recent), "end_ms", 1_710_118_800_000_i64))?;
        let seen = json!([outcome["verdict"], outcome["label"]["route"], outcome["store"]["answer"]["table"]["rows"]]);
        assert_eq!(seen, json!(["same", "panes", [["3599"]]]), "{outcome}");
        let outcome = run(&site.transom, &form(product, "SELECT 'now()' AS text"))?;
        assert_eq!(outcome["store"]["answer"]["table"]["rows"], json!([["now()"]]), "{outcome}");
        for text in ["TRUNCATE usage", "SELECT 1; DROP TABLE usage", "WITH a AS (SELECT 1) INSERT INTO usage SELECT 1"]
        {
            check_refusal(&site.transom, &form(product, text), "the query is not run")?;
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

    check_refusal(&site.transom, &with(tenant.clone(), "headers", "no colon"), "line 1 of the headers")?;
    check_refusal(
        &site.transom,
        &with(tenant.clone(), "headers", "X-Transom-Mode: wait"),
        "sets `x-transom-mode` itself",
    )?;
    check_refusal(&site.transom, &with(tenant.clone(), "query", " "), "expected a query")?;
    check_refusal(&site.transom, &with(tenant.clone(), "query", "m".repeat(300_000)), "too long")?;
    check_refusal(&site.transom, &with(tenant.clone(), "end_ms", i64::MAX), "expected an earlier time")?;
    check_refusal(&site.transom, &form(Product::Postgres, "SELECT 1"), "no `[postgres]`")?;
    check_refusal(&site.transom, &json!([]), "the form cannot be read")?;
    site.reload("[control]\nrequest_headers = false")?;
    check_refusal(&site.transom, &tenant, "request_headers")
}

#[test]
fn in_postgres_it_logs_in_as_the_given_role_and_never_as_transoms() -> Result<()> {
    let store = Postgres::options().start()?;
    store.address.connect()?.run(
        "CREATE USER watcher SUPERUSER PASSWORD 'secret'; CREATE USER ann PASSWORD 'hunter2';
        CREATE TABLE usage AS SELECT timestamptz '2024-03-10 01:00' AS at, 'a' AS pod, 1 AS amount",
    )?;
    let transom = config().top("memory = '256MiB'").start(&store.address.url("watcher:secret"))?;
    let owner = with(with(form(Product::Postgres, &sql("usage")), "user", "watcher"), "database", "postgres");
    let outcome = run(&transom, &owner)?;
    assert_eq!(json!([outcome["verdict"], outcome["label"]["route"]]), json!(["same", "panes"]), "{outcome}");
    check_refusal(&transom, &with(owner.clone(), "user", ""), "needs a user")?;
    check_refusal(&transom, &with(owner.clone(), "password", ""), "password authentication failed")?;
    check_refusal(&transom, &with(owner.clone(), "query", "SELECT generate_series(1, 100000)"), "is longer than")?;
    let outcome = run(&transom, &with(with(owner, "user", "ann"), "password", "hunter2"))?;
    assert!(outcome["transom"]["answer"]["error"].to_string().contains("permission denied"), "{outcome}");
    Ok(())
}
