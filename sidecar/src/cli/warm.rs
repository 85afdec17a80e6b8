//! `transom warm`: has a running Transom build the panes of each query.

use anyhow::ensure;
use serde::Serialize;

use super::Finding;
use super::clients::{Login, Via};
use super::inputs::{Inputs, Item, Purpose};
use super::output::{counted, duration, one_line, print, print_json, progress, why_forwarded};
use super::settings::NO_STORE;
use crate::config::Config;
use crate::trial::{Label, Mode, Reply};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  transom warm --config config.toml dashboards/*.json
  transom warm --via prometheus=http://localhost:9190 --prometheus-header 'X-Scope-OrgID: shop' rules.yml")]
pub struct Options {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    login: Login,
    #[command(flatten)]
    via: Via,
}

#[derive(Serialize)]
struct Line {
    #[serde(flatten)]
    item: Item,
    outcome: &'static str,
    detail: Option<String>,
    #[serde(flatten)]
    label: Option<Label>,
    seconds: Option<f64>,
}

pub async fn run(Options { inputs, login, via }: Options, config: Config) -> anyhow::Result<Finding> {
    let transoms = login.running(&config, &via)?;
    ensure!(!transoms.is_empty() || inputs.list, "{NO_STORE}, as to `serve`, or `--via STORE=URL`");
    let items = inputs.read(&transoms, Purpose::Warm)?;
    if inputs.list {
        return inputs.print_list(&items).map(|()| Finding::Sound);
    }
    let (bar, mut lines) = (progress(items.len())?, Vec::new());
    for item in items {
        let title = inputs.caption(&item);
        bar.set_message(title.clone());
        let (outcome, detail, label, seconds) = match item.to_run() {
            None => ("skipped", item.skipped.clone(), None, None),
            Some(query) => match transoms[&query.store].ask(query, Mode::Wait, inputs.timeout()).await {
                Err(cause) => ("error", Some(format!("Transom: {cause:#}")), None, None),
                Ok(Reply { answer: Err(cause), label, .. }) => ("failed", Some(cause), label, None),
                Ok(Reply { label, took, .. }) => {
                    let outcome = if label.as_ref().is_some_and(Label::is_forwarded) { "forwarded" } else { "warm" };
                    (outcome, label.as_ref().and_then(why_forwarded), label, Some(took.as_secs_f64()))
                }
            },
        };
        if !inputs.json {
            let took = seconds.map(duration).unwrap_or_default();
            let note = detail.as_ref().map(|note| format!("{:10}{}\n", "", one_line(note))).unwrap_or_default();
            bar.suspend(|| print(format_args!("{outcome:10}{took:>8}  {title}\n{note}")))?;
        }
        bar.inc(1);
        lines.push(Line { item, outcome, detail, label, seconds });
    }
    drop(bar);
    let count = |outcome| lines.iter().filter(|line| line.outcome == outcome).count();
    match inputs.json {
        true => print_json(&serde_json::json!({"queries": lines})),
        false => print(format_args!("\n{} of {} warm.\n", count("warm"), counted(lines.len(), "query", "queries"))),
    }?;
    let hint = if count("error") > 0 { "; is `transom serve` running with these settings?" } else { "" };
    ensure!(count("warm") + count("forwarded") > 0, "no query was answered{hint}");
    Ok(Finding::unless(count("error") + count("failed") > 0))
}
