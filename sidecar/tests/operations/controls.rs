//! The operator's controls, each taking effect in a running Transom.

use anyhow::Result;

use crate::setup::{PRODUCTS, Product, Site, config, promql};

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
