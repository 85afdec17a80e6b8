//! The operator's controls, each taking effect in a running Transom.

use anyhow::Result;
use http::Method;
use transom_harness::postgres::{Address, Session};
use transom_harness::{secs, send};

use crate::setup::{Backend, PRODUCTS, Product, Site, config, promql, sql, until};

#[test]
fn the_switch_and_the_never_lists_forward_and_keep_the_panes() -> Result<()> {
    for product in PRODUCTS {
        let mut site = Site::start(product, config())?;
        site.check("usage", "panes")?;
        site.post("/-/mode?to=forward")?.ok()?;
        site.check("usage", "switched-off")?;
        assert_eq!(site.transom.admin.get("/-/mode")?.text(), "forward\n");
        site.reload("[control]\nnever_metrics = ['usage']\nnever_tables = ['default.usage', 'public.usage']")?;
        site.check("usage", "excluded")?;
        site.check("other", "panes")?;
        site.reload("[control]\nmode = 'forward'")?;
        site.check("other", "switched-off")?;
        site.reload("")?;
        site.check("usage", "panes")?;
        assert_eq!(site.metric("generation", "")?, 0.0, "{product:?}");
    }
    Ok(())
}

#[test]
fn a_selector_without_a_name_cannot_read_an_excluded_metric() -> Result<()> {
    let mut site = Site::start(Product::Prometheus, config().table("[control]\nnever_metrics = ['usage']"))?;
    site.check("{__name__=~'us.*'}", "excluded")?;
    site.check("{__name__='other'}", "panes")
}

#[test]
fn a_purge_drops_every_pane_and_plan() -> Result<()> {
    for product in PRODUCTS {
        let mut site = Site::start(product, config())?;
        site.check("usage", "panes")?;
        site.post("/-/purge")?.ok()?;
        let reads = site.metric("store_reads_total", "")?;
        assert_eq!(site.metric("plans", "")?, 0.0);
        site.check("usage", "panes")?;
        assert!(site.metric("store_reads_total", "")? > reads, "{product:?} answered from old panes");
    }
    Ok(())
}

#[test]
fn the_request_headers_can_be_turned_off() -> Result<()> {
    for product in PRODUCTS {
        let mut site = Site::start(product, config().table("[control]\nrequest_headers = false"))?;
        let (label, agreed) = site.try_ask("usage")?;
        agreed?;
        assert_eq!(label, "cold", "{product:?} waited");
    }
    let site = Site::start(Product::Prometheus, config())?;
    let garbled = promql("usage").header("X-Transom-Accuracy", "roughly");
    assert_eq!(site.transom.client.ask(&garbled)?.status, 400);
    site.reload("[control]\nrequest_headers = false")?;
    site.transom.client.ask(&garbled)?.ok().map(drop)
}

#[test]
fn shadow_mode_serves_the_stores_answers_and_compares_its_own() -> Result<()> {
    for product in PRODUCTS {
        let mut site = Site::start(product, config().table("[control]\nmode = 'shadow'"))?;
        site.await_audit("usage", "\"agreed")?;
        site.check("usage", "shadow")?;
        assert_eq!(site.metric("requests_total", "route=\"panes\"")?, 0.0);
        site.post("/-/mode?to=accelerate")?.ok()?;
        site.check("usage", "panes")?;
    }
    Ok(())
}

#[test]
fn repeated_purges_of_sql_scopes_never_stall() -> Result<()> {
    let mut site = Site::start(Product::Postgres, config())?;
    for _ in 0..8 {
        ["usage", "other", "public.usage"].into_iter().try_for_each(|table| site.check(table, "panes"))?;
        send(site.transom.admin.request(Method::POST, "/-/purge").timeout(secs(30)))?.ok()?;
    }
    Ok(())
}

#[test]
fn an_excluded_table_is_not_watched() -> Result<()> {
    let mut site = Site::start(Product::Postgres, config().table("[control]\nnever_tables = ['usage']"))?;
    site.check("usage", "excluded")?;
    let Backend::Postgres(pair) = &mut site.backend else { unreachable!() };
    assert_eq!(pair.direct.run("SELECT count(*) FROM pg_replication_slots")?, ["0"]);
    Ok(())
}

#[test]
fn shadow_mode_compares_for_clients_that_connect_for_each_query() -> Result<()> {
    let site = Site::start(Product::Postgres, config().table("[control]\nmode = 'shadow'"))?;
    until("an audit agrees", || {
        Session::open(Address::of(&site.transom)?, "postgres", "secret", &[("transom.mode", "wait")])?
            .run(&sql("usage"))?;
        Ok(site.metric("audits_total", "\"agreed")? > 0.0)
    })
}
