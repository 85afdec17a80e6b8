//! The page in Chromium.

use anyhow::Result;
use http::Response;
use serde_json::json;
use transom_harness::browser::{Browser, keys};
use transom_harness::{Mock, Series, Time, mins, secs};

use super::{ask_plainly, form, usual_text};
use crate::setup::{Backend, Product, Site, config, until};

const MARKUP: &str = "<img src=x id=planted onerror=window.planted=1><b id=planted>";

/// Runs what is in the box, by keyboard.
fn run(browser: &Browser, text: &str, expected: &str) -> Result<()> {
    browser.fill("#query", text)?;
    browser.evaluate("document.querySelector('#query').focus()", ())?;
    browser.press(&[keys::CONTROL, keys::ENTER])?;
    browser.await_text("#run-state", &[expected])
}

/// Fails unless so many charts have something in colour on them.
fn await_charts(browser: &Browser, within: &str, count: usize) -> Result<()> {
    let drawn = "[...document.querySelectorAll(arguments[0] + ' canvas')].filter((canvas) => canvas.getContext('2d')
        .getImageData(0, 0, canvas.width, canvas.height).data
        .some((red, at, all) => at % 4 === 0 && all[at + 3] > 200 && Math.abs(red - all[at + 2]) > 80)).length";
    until("the charts are drawn", || Ok(browser.evaluate(drawn, within)? == count))
}

fn check_layouts_and_text(browser: &Browser) -> Result<()> {
    let mut colours = Vec::new();
    for (width, scheme) in [(360, "dark"), (900, "dark"), (1280, "light")] {
        browser.emulate(width, scheme)?;
        let fits = "document.documentElement.scrollWidth <= document.documentElement.clientWidth";
        until(&format!("the page fits in {width} pixels"), || Ok(browser.evaluate(fits, ())? == true))?;
        colours.push(browser.evaluate("getComputedStyle(document.body).backgroundColor", ())?);
    }
    assert_ne!(colours[0], colours[2]);
    assert_eq!(browser.evaluate("'planted' in window", ())?, false);
    assert_eq!(browser.errors()?, [""; 0]);
    Ok(())
}

#[test]
fn it_follows_the_queries_works_by_keyboard_and_keeps_markup_as_text() -> Result<()> {
    let mut site = Site::start(Product::Prometheus, config().table("[control]\naudit = 1"))?;
    let Backend::Prometheus(store) = &site.backend else { unreachable!() };
    store.write(&[Series::new(&format!("odd{{pod=\"{MARKUP}\"}}")).every(
        Time::ORIGIN + mins(100),
        secs(15),
        [1.5; 99],
    )])?;
    let browser = Browser::start()?;
    browser.open(site.transom.admin.url())?;
    let listener = site.transom.client.url().trim_start_matches("http://");
    browser.await_text("main", &["No query has come through", listener, "No plan is installed", "count-min-heap"])?;

    let odd = format!("topk(1, sum_over_time(odd{{pod=\"{MARKUP}\"}}[1h]))");
    ask_plainly(&site, MARKUP)?;
    browser.await_text("#verdict", &["forwarded every query", "unparsed"])?;
    browser.await_text("#query-list", &[MARKUP, "could not be read", "Fix the query"])?;
    ask_plainly(&site, &odd)?;
    browser.await_text("#query-list", &[&odd])?;
    site.await_audit("usage", "agreed")?;
    browser.await_text("#plan-list", &[&usual_text(Product::Prometheus), "Exact", "100% of"])?;
    browser.await_text("#audit-list", &["usage", "agreed"])?;
    await_charts(&browser, "#charts", 2)?;

    browser.tab_to("#filter input")?;
    browser.press(&[keys::RIGHT])?;
    assert_eq!(browser.evaluate("document.querySelector('#query-list').innerText.includes('odd')", ())?, false);
    browser.tab_to("#query-list summary")?;
    browser.press(&[keys::ENTER])?;
    browser.tab_to("#query-list [data-try]")?;
    // The focus and the open row outlast a refresh.
    ask_plainly(&site, "vector(1)[1h:]")?;
    browser.await_text("#reason-list", &["unsupported"])?;
    browser.press(&[keys::ENTER])?;
    assert_eq!(browser.evaluate("document.activeElement.value", ())?, usual_text(Product::Prometheus));

    browser.fill("#end", "2023-11-15T02:00")?;
    run(&browser, &odd, "Both routes give the same answer")?;
    browser.await_text(".results", &[MARKUP, "121.5"])?;
    browser.await_text(".planning", &[MARKUP, "window sum_over_time", "chosen", "rejected"])?;
    until("edges are drawn", || {
        Ok(browser.evaluate("document.querySelectorAll('.graph path').length > 1", ())? == true)
    })?;
    check_layouts_and_text(&browser)?;
    browser.fill("#range", "3600")?;
    run(&browser, "sum by (pod) (odd or usage)", "Both routes give the same answer")?;
    browser.await_text(".legend", &[MARKUP])?;
    await_charts(&browser, "#outcome", 1)?;
    browser.await_text("#plan-list", &[&odd])?;
    check_layouts_and_text(&browser)?;
    run(&browser, MARKUP, "parse error")?;

    site.post("/-/mode?to=shadow")?.ok()?;
    browser.await_text("#verdict", &["Transom is in shadow mode"])?;
    site.transom.process.kill();
    browser.await_text("#trouble", &["Transom does not answer", "keeps trying"])?;
    browser.await_text("#query-list", &["usage"])
}

#[test]
fn it_plots_sql_of_both_stores_and_works_behind_the_token() -> Result<()> {
    let (browser, token) = (Browser::start()?, "0123456789abcdef");
    for (product, minute) in
        [(Product::ClickHouse, "toStartOfMinute(at)"), (Product::Postgres, "date_trunc('minute', at)")]
    {
        let site = Site::start(product, config().variable("TRANSOM_ADMIN_TOKEN", token))?;
        for path in ["/", "/assets/main.js", "/-/status", "/-/plans", "/-/try"] {
            assert_eq!([site.transom.admin.get(path)?.status, site.post(path)?.status], [401; 2], "{path}");
        }
        browser.open(&site.transom.admin.url().replace("//", &format!("//anyone:{token}@")))?;
        browser.await_text("#verdict", &["No query has come through"])?;
        if product == Product::Postgres {
            browser.fill("#user", "postgres").and(browser.fill("#password", "secret"))?;
        }
        let window = "FROM usage WHERE at >= '2024-03-10 00:10:00' AND at < '2024-03-10 01:00:00'";
        let labelled =
            format!("SELECT pod || '{MARKUP}' AS \"{MARKUP}\", sum(amount) AS total {window} GROUP BY 1 ORDER BY 2");
        run(&browser, &labelled, "Both routes give the same answer")?;
        browser.await_text(".results", &[&format!("{MARKUP}=3{MARKUP}"), "2250"])?;
        browser.await_text(".planning", &["read panes", "chosen"])?;
        check_layouts_and_text(&browser)?;
        run(
            &browser,
            &format!("SELECT {minute}, pod, avg(amount::float) {window} GROUP BY 1, 2 ORDER BY 1, 2"),
            "same answer",
        )?;
        await_charts(&browser, "#outcome", 1)?;
        run(&browser, "DROP TABLE usage", "The query is not run")?;
        browser.open("about:blank").and(browser.errors())?;
    }
    Ok(())
}

/// Tries each way that one page has of reading another origin, and of sending it a request.
const FOREIGN_PAGE: &str = "(async ([admin, form]) => {
    const read = [];
    const settled = (tag, properties) => new Promise((done) => document.body.append(
        Object.assign(document.createElement(tag), properties, { onload: done, onerror: done })));
    for (const path of ['/', '/-/status', '/-/plans', '/-/audits', '/metrics']) {
        await fetch(admin + path).then(() => read.push(path), () => {});
    }
    for (const [tag, path] of [['script', '/assets/vendor/uPlot.iife.min.js'], ['img', '/assets/icon.svg']]) {
        if ((await settled(tag, { src: admin + path })).type === 'load') read.push(path);
    }
    const frame = (await settled('iframe', { src: admin, name: 'frame' })).target;
    if (frame.contentDocument) read.push('a frame');
    for (const path of ['/-/purge', '/-/reload', '/-/mode?to=forward', '/-/try']) {
        await fetch(admin + path, { method: 'POST', mode: 'no-cors', body: JSON.stringify(form) }).catch(() => {});
        const sender = Object.assign(document.createElement('form'), { action: admin + path, method: 'POST', target: 'frame' });
        await new Promise((done) => { frame.onload = done; document.body.appendChild(sender).submit(); });
    }
    return read;
})(arguments[0])";

#[test]
fn a_page_on_another_loopback_port_can_neither_read_nor_drive_it() -> Result<()> {
    let site = Site::start(Product::Prometheus, config())?;
    let foreign =
        Mock::start(|_| Ok(Response::builder().header("content-type", "text/html").body("<body>".into())?))?;
    let (browser, admin) = (Browser::start()?, site.transom.admin.url());
    browser.open(foreign.url())?;
    assert_eq!(browser.evaluate(FOREIGN_PAGE, json!([admin, form(Product::Prometheus, "usage")]))?, json!([]));
    // The last word is a form that takes the whole window there.
    let leave = "document.body.appendChild(Object.assign(document.createElement('form'), arguments[0])).submit()";
    browser.evaluate(leave, json!({ "action": format!("{admin}/-/purge"), "method": "POST" }))?;
    browser.await_text("body", &["A page of another origin may not"])?;
    for metric in ["generation", "reloads_total", "requests_total"] {
        assert_eq!(site.metric(metric, "")?, 0.0, "{metric}");
    }
    assert_eq!(site.transom.admin.get("/-/mode")?.text(), "accelerate\n");
    Ok(())
}
