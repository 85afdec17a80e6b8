//! Transom's own metrics, and the files in `examples/`.

use std::fs::File;
use std::process::Command;

use anyhow::{Result, ensure};
use serde::Deserialize;
use transom_harness::{Ask, Kind, Route, Series, Store, Time, Transom, eventually, mins, promtool, secs};

use crate::documents::found;
use crate::setup::{Desk, columns, project, project_text, server};

fn succeeds(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    ensure!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
    Ok(())
}

/// Gives the metrics of both routes some series.
fn exercise(transom: &Transom) -> Result<()> {
    let ask = Ask::range("sum(m)", Time::ORIGIN, Time::ORIGIN + mins(9), mins(1));
    transom.client.ask(&ask.clone().header("X-Transom-Mode", "bypass"))?.ok()?;
    transom.client.ask(&ask.header("X-Transom-Mode", "wait"))?.by(Route::Panes).map(drop)
}

#[test]
fn the_metrics_pass_promtool_and_are_the_documented_ones() -> Result<()> {
    let store = Store::start(Kind::Prometheus3)?;
    store.write(&[Series::new("m").every(Time::ORIGIN, secs(15), [1.0; 40])])?;
    let transom = server().start(store.url())?;
    exercise(&transom)?;
    let page = transom.admin.get("/metrics")?.ok()?.text();
    let desk = Desk::new()?.file("page", &page)?;
    succeeds(Command::new(promtool()?).args(["check", "metrics"]).stdin(File::open(desk.folder.path().join("page"))?))?;
    let pages = std::fs::read_dir(project("docs"))?.filter_map(|page| std::fs::read_to_string(page.ok()?.path()).ok());
    let pages = String::from_iter(pages);
    let documented = found(r"`(transom_\w+)", &Vec::from_iter(found(r"(?m)^\|( `transom_[^|]*)", &pages)?).concat())?;
    assert!(found(r"(?m)^# TYPE (\w+)", &page)?.is_subset(&documented), "{page}\n{documented:?}");
    // A metric with labels shows only once it has a series.
    let registered = found(r#"register\(\s*"(\w+)""#, &project_text("sidecar/src/metrics.rs")?)?;
    let names = found(r"transom_(\w+?)(?:_total)?\b", &Vec::from_iter(documented.clone()).join(" "))?;
    assert!(registered.is_subset(&names), "{registered:?}");
    assert!(names.iter().all(|name| registered.contains(name) || page.contains(name)), "{names:?}");
    let used = project_text("examples/prometheus/alerts.yml")? + &project_text("examples/grafana/transom.json")?;
    assert!(found(r"(transom_\w+?)(?:_bucket|_sum|_count)?\b", &used)?.is_subset(&documented));
    for reasons in found(r#"reason[!=~]+\\?"([\w|-]+)"#, &used)? {
        let table = project_text("docs/configuration.md")?;
        assert!(reasons.split('|').all(|reason| table.contains(&format!("`{reason}`"))), "{reasons}");
    }
    Ok(())
}

#[test]
fn the_alerts_fire_as_their_test_says() -> Result<()> {
    for arguments in [["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]] {
        succeeds(Command::new(promtool()?).args(arguments).current_dir(project("examples/prometheus")))?;
    }
    Ok(())
}

#[test]
fn every_panel_of_the_dashboard_has_data_from_a_scraped_transom() -> Result<()> {
    let data = Store::start(Kind::Prometheus3)?;
    data.write(&[Series::new("m").every(Time::ORIGIN, secs(15), [1.0; 40])])?;
    let transom = server().start(data.url())?;
    let target = transom.admin.url().replace("http://", "");
    let job = format!(
        "scrape_configs: [{{job_name: transom, scrape_interval: 1s, static_configs: [{{targets: ['{target}']}}]}}]"
    );
    let store = Store::options(Kind::Prometheus3).config(&job).start()?;
    let desk =
        Desk::before("prometheus", store.url())?.file("board.json", project_text("examples/grafana/transom.json")?)?;
    eventually(secs(90), || {
        exercise(&transom)?;
        // For `compare`, now is a minute ago.
        let report = desk.json("compare board.json --from now --to now+70s --scrape-interval 5s", 0)?;
        let is_full = |query: &serde_json::Value| query["rows"].as_u64() > Some(0);
        ensure!(report["queries"].as_array().is_some_and(|queries| queries.iter().all(is_full)), "{report:#}");
        Ok(())
    })
}

#[test]
fn transom_accepts_the_variables_of_each_deployment() -> Result<()> {
    for file in
        ["docker/compose.yaml", "kubernetes/sidecar.yaml", "grafana/datasources.yaml", "grafana/dashboards.yaml"]
    {
        for document in serde_norway::Deserializer::from_str(&project_text(&format!("examples/{file}"))?) {
            ensure!(serde_norway::Value::deserialize(document)?.is_mapping(), file);
        }
    }
    let setting = regex::Regex::new(r#"(?m)^[^#\n]*\b(TRANSOM_\w+)(?:, value: |: |=)"?([^"}\s]+)"#)?;
    for file in ["docker/compose.yaml", "docker/Dockerfile", "kubernetes/sidecar.yaml", "systemd/transom.service"] {
        let text = project_text(&format!("examples/{file}"))?;
        // That one is Grafana's.
        let variables = Vec::from_iter(setting.captures_iter(&text).filter(|found| &found[1] != "TRANSOM_HOST"));
        let desk = variables.iter().fold(Desk::new()?, |desk, found| desk.variable(&found[1], &found[2]));
        let plugins = columns(&desk.json("plugin list", 0)?["plugins"], &["name"]);
        assert!(!variables.is_empty() && !plugins.is_empty(), "{file}");
    }
    Ok(())
}
