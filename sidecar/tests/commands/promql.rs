//! `compare`, `warm` and `explain` in front of Prometheus.

use anyhow::{Result, ensure};
use serde_json::json;
use transom_harness::{Ask, Fleet, Kind, Route, Series, Store, Time, eventually, free_address, mins, secs};

use crate::setup::{Desk, assert_mentions, assert_verdicts, columns, server};

const END: Time = Time(Time::ORIGIN.0 + 90 * 60_000);
const RULES: &str = "groups:\r\n- name: load\r\n  rules:\r\n  - record: busiest\r\n    expr: topk(3, sum_over_time(queue_depth[1h]))\r\n";

fn fleet(config: &str) -> Result<Store> {
    let store = Store::options(Kind::Prometheus3).config(config).start()?;
    Fleet::new(7, 30, secs(15), Time::ORIGIN).write_until(&[&store], END)?;
    Ok(store)
}

#[test]
fn a_shared_dashboard_is_filled_in_from_the_store_and_compared() -> Result<()> {
    let store = fleet("")?;
    let panel = |title: &str, expr: &str| json!({"title": title, "datasource": "${DS}", "targets": [{"expr": expr}]});
    let variable = |name: &str, query: &str, regex: &str| json!({"name": name, "type": "query", "datasource": "${DS}", "query": query, "regex": regex, "current": {}, "sort": 1});
    let mut zone = variable("zone", "label_values(queue_depth, zone)", "/^(east|west)$/");
    zone["includeAll"] = true.into();
    let dashboard = json!({
        "__inputs": [{"name": "DS", "type": "datasource", "pluginId": "prometheus"}],
        "time": {"from": "now-1h", "to": "now"},
        "templating": {"list": [
            zone,
            variable("metric", "metrics(^jobs)", ""),
            variable("label", "label_names(queue_depth)", "/t.er/"),
            variable("pod", "query_result(topk(1, queue_depth{zone=~\"$zone\"}))", "/pod=\"(.*?)\"/"),
            variable("service", "queue_depth{pod=\"$pod\"}", "/service=\"(?<value>[^\"]*)/"),
        ]},
        "panels": [
            panel("Rates", "sum by ($label) (rate(${metric}{zone=~\"$zone\"}[$__rate_interval]))"),
            panel("Busiest", "max_over_time(queue_depth{pod=\"$pod\", service=\"[[service]]\"}[$__range])"),
            panel("Broken", "sum(("),
            {"type": "row", "title": "$zone", "repeat": "zone", "collapsed": true, "panels": [
                panel("Top", "topk(2, avg_over_time(queue_depth{zone=\"$zone\"}[$__interval]))"),
            ]},
        ],
    });
    let desk = Desk::before("prometheus", store.url())?.file("board.json", format!("\u{feff}{dashboard:#}"))?;
    let expected =
        ["Rates same panes", "Busiest same panes", "Broken failed", "east / Top same panes", "west / Top same panes"];
    let report = desk.json(&format!("compare board.json --to {}", END.0), 0)?;
    assert_verdicts(&report, &expected);
    assert_eq!(report["queries"][0]["query"], r#"sum by (tier) (rate(jobs_total{zone=~"(east|west)"}[60s]))"#);
    assert_eq!((&report["summary"]["compared"], &report["summary"]["accelerated"]), (&json!(4), &json!(4)));
    let ran = desk.run(&format!("compare board.json --to {} --var zone=north", END.0))?;
    assert_mentions(&ran.out, &["speed-up", "north / Top", "parse error", "4 queries: 1 failed, 3 same"]);
    assert_eq!(ran.err, "");
    let ran = desk.run(&format!("compare board.json --to {} --var zone=nowhere --first 1", END.0))?;
    assert_mentions(&ran.out, &["1 query: 1 same", "1 answer was empty"]);
    Ok(())
}

#[test]
fn the_stores_own_query_log_rules_and_a_text_are_compared() -> Result<()> {
    let store = fleet("global:\n  query_log_file: queries.log\n")?;
    let range = Ask::range("sum(rate(jobs_total[5m]))", END - mins(30), END, mins(1));
    for ask in [&range, &Ask::instant("count(queue_depth)", END), &range] {
        store.client.ask(ask)?.ok()?;
    }
    let log = eventually(secs(30), || {
        let log = std::fs::read_to_string(store.process.folder().join("queries.log"))?;
        ensure!(log.lines().count() == 3);
        Ok(log)
    })?;
    let text = "# Estimated\nquantile_over_time(0.5, queue_depth[1h])\n\nqueue_depth[1m]\nquantile_over_time(0.5, queue_depth[15s])";
    let grant = "[[accuracy]]\nmetric = 'queue_depth'\nepsilon = 0.05\ndelta = 0.01\n\
                 [[query]]\npromql = 'quantile_over_time(0.5, queue_depth[1h])'\nfamily = 'ddsketch'\n\
                 [[query]]\npromql = 'quantile_over_time(0.5, queue_depth[15s])'\nfamily = 'ddsketch'";
    let desk = Desk::before("prometheus", store.url())?.file("log", log)?.file("rules", RULES)?;
    let desk = desk.file("text", text)?.file("grant.toml", grant)?;
    let mut report = desk.json(&format!("compare log rules text --config grant.toml --to {}", END.0), 0)?;
    // The log's queries come in the order of their cost.
    report["queries"].as_array_mut().into_iter().for_each(|all| all[..2].sort_by_key(|it| it["name"].to_string()));
    let expected = [
        "line 1 same panes",
        "line 2 same panes",
        "load / busiest same panes",
        "line 2 estimate panes",
        "line 4 same upstream",
        "line 5 same panes",
    ];
    assert_verdicts(&report, &expected);
    assert_eq!(report["queries"][0]["start_ms"], (END - mins(30)).0);
    // A sketch of one sample is exact, and still labelled.
    [3, 5]
        .into_iter()
        .for_each(|place| assert_mentions(&report["queries"][place]["accuracy"].to_string(), &["ddsketch"]));
    Ok(())
}

#[test]
fn a_wrong_answer_is_shown_and_fails_the_run() -> Result<()> {
    let stores = [Store::start(Kind::Prometheus3)?, Store::start(Kind::Prometheus3)?];
    for (store, value) in stores.iter().zip([2.0, 2.000001]) {
        store.write(&[Series::new(r#"m{pod="a"}"#).every(END, secs(15), [value])])?;
    }
    let other = server().start(stores[1].url())?;
    let desk = Desk::before("prometheus", stores[0].url())?.file("text", "m\ncount(m)")?;
    let report = desk.json(&format!("compare text --to {} --via prometheus={}", END.0, other.client.url()), 3)?;
    assert_verdicts(&report, &["line 1 differs panes", "line 2 same panes"]);
    assert_mentions(&report["queries"][0]["detail"].to_string(), &["pod=", "2.000001"]);
    let ran = desk.run(&format!("compare text --via prometheus={}", stores[1].url()))?;
    assert_eq!(ran.status, 1);
    assert_mentions(&ran.out, &["not Transom's"]);
    Ok(())
}

#[test]
fn after_warming_the_first_ask_of_that_caller_comes_from_panes() -> Result<()> {
    let store = fleet("")?;
    let transom = server().start(store.url())?;
    let listen = transom.client.url().replace("http://", "");
    let desk = Desk::before("prometheus", store.url())?.file("rules", RULES)?.file("who", "X-Tenant: shop\r\n")?;
    let warm = format!("warm rules --to {} --prometheus-header @who", END.0);
    let ran = desk.run(&warm)?;
    assert_eq!(ran.status, 1);
    assert_mentions(&ran.err, &["transom serve"]);
    let report = desk.variable("TRANSOM_PROMETHEUS_LISTEN", &listen).json(&warm, 0)?;
    assert_eq!(columns(&report["queries"], &["name", "outcome"]), ["load / busiest warm"]);
    let ask = Ask::instant("topk(3, sum_over_time(queue_depth[1h]))", END);
    transom.client.ask(&ask.clone().header("X-Tenant", "shop"))?.by(Route::Panes)?;
    transom.client.ask(&ask)?.by(Route::Upstream).map(drop)
}

#[test]
fn a_store_that_is_down_or_a_file_that_is_missing_is_named() -> Result<()> {
    let desk = Desk::before("prometheus", &format!("http://{}", free_address()?))?
        .file("text", "up")?
        .file("empty", "# up")?;
    for (file, words) in [("text", "refused"), ("absent.json", "absent.json"), ("empty", "no queries in empty")] {
        let ran = desk.run(&format!("compare {file}"))?;
        assert_eq!(ran.status, 1);
        assert_mentions(&(ran.out + &ran.err), &[words]);
    }
    Ok(())
}

#[test]
fn explain_and_plugin_print_json() -> Result<()> {
    let desk = Desk::new()?;
    let explained = desk.json("explain topk(5,sum_over_time(data[1h]))", 0)?;
    let chosen = format!("{} chosen", explained["chosen"].as_str().unwrap_or_default());
    assert_eq!(columns(&explained["candidates"], &["name", "outcome"])[0], chosen);
    assert_mentions(&explained["plan"].to_string(), &["sum_over_time"]);
    let plugins = columns(&desk.json("plugin list", 0)?["plugins"], &["kind", "name"]).join(",");
    assert_mentions(&plugins, &["family ddsketch", "operator entropy_over_time"]);
    assert_mentions(&desk.run("completions bash")?.out, &["compare", "--scrape-interval"]);
    Ok(())
}
