//! `transom compare`: runs each query both ways, and reports its route, its speed-up and any difference.

use std::collections::BTreeMap;

use anyhow::ensure;
use serde::Serialize;

use super::clients::{Clients, Login, Via};
use super::inputs::{Inputs, Item, Purpose};
use super::output::{counted, duration, one_line, print, print_json, progress, why_forwarded};
use super::settings::{NO_STORE, load_plugins};
use super::{Finding, rehearsal};
use crate::config::Config;
use crate::proxy::COSTLY;
use crate::trial::{Answer, Label, Outcome, Trial, Verdict};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  transom compare --prometheus http://localhost:9090 dashboard.json rules.yml
  transom compare --config config.toml --from now-7d --var region=eu --var region=us dashboard.json
  transom compare --postgres postgres://ann@localhost/shop reports.sql")]
pub struct Options {
    /// Use the Transom that is running with these settings; `--via` implies it
    #[arg(long)]
    running: bool,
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
    verdict: &'static str,
    detail: Option<String>,
    #[serde(flatten)]
    measures: Option<Measures>,
}

#[derive(Serialize)]
struct Measures {
    #[serde(flatten)]
    label: Option<Label>,
    /// Rows or series, in the store's answer.
    rows: usize,
    store_seconds: f64,
    build_seconds: f64,
    transom_seconds: f64,
    speed_up: f64,
}

#[derive(Default, Serialize)]
struct Summary {
    verdicts: BTreeMap<&'static str, usize>,
    /// The rest is of the queries that both sides answered.
    compared: usize,
    accelerated: usize,
    /// Those accelerated that a server would leave to the store.
    cheap: usize,
    empty: usize,
    store_seconds: f64,
    transom_seconds: f64,
}

pub async fn run(Options { running, inputs, login, via }: Options, mut config: Config) -> anyhow::Result<Finding> {
    let stores = login.stores(&config)?;
    ensure!(!stores.is_empty() || inputs.list, NO_STORE);
    let items = inputs.read(&stores, Purpose::Compare)?;
    if inputs.list {
        return inputs.print_list(&items).map(|()| Finding::Sound);
    }
    let (max_staleness, memory) = (config.max_staleness, config.memory);
    let (transoms, plugins) = if running || !via.via.is_empty() {
        rehearsal::set_apart(&mut config);
        (login.running(&config, &via)?, load_plugins(&config)?.into())
    } else {
        let postgres = config.postgres.as_ref().map(|section| section.upstream.clone());
        let sidecar = rehearsal::sidecar(config)?;
        let listeners = rehearsal::listen(&sidecar, memory).await?.into_iter();
        let clients = listeners.map(|listener| login.at_listener(listener, postgres.as_ref(), None));
        (clients.collect::<anyhow::Result<Clients>>()?, sidecar.generation().shared.plugins.clone())
    };
    if !inputs.json {
        print(row(["verdict", "route", "store", "Transom", "speed-up", "query"]))?;
    }
    let (bar, mut lines, mut summary) = (progress(items.len())?, Vec::new(), Summary::default());
    for item in items {
        let (title, mut outcome) = (inputs.caption(&item), None);
        bar.set_message(title.clone());
        if let Some(query) = item.to_run() {
            let (store, transom) = (&stores[&query.store], &transoms[&query.store]);
            let trial = Trial { store, transom, plugins: &plugins, max_staleness, timeout: inputs.timeout() };
            outcome = Some(trial.run(query).await);
        }
        let line = Line::of(item, outcome);
        summary.add(&line);
        if !inputs.json {
            bar.suspend(|| print(line.written(&title)))?;
        }
        bar.inc(1);
        lines.push(line);
    }
    drop(bar);
    match inputs.json {
        true => print_json(&serde_json::json!({"queries": lines, "summary": summary})),
        false => print(summary.written()),
    }?;
    let has = |verdict| summary.verdicts.contains_key(verdict);
    ensure!(summary.compared > 0 || has("differs"), "no query could be compared");
    Ok(Finding::unless(has("differs") || has("error")))
}

fn row([verdict, route, store, transom, speed_up, title]: [&str; 6]) -> String {
    format!("{verdict:9}{route:9}{store:>9}{transom:>9}{speed_up:>10}  {title}\n")
}

impl Measures {
    fn is_cheap(&self) -> bool {
        !self.label.as_ref().is_none_or(Label::is_forwarded) && self.store_seconds < COSTLY.as_secs_f64()
    }
}

impl Line {
    fn of(item: Item, outcome: Option<anyhow::Result<Outcome>>) -> Self {
        let Outcome { verdict, store, transom, build } = match outcome {
            None => return Self { verdict: "skipped", detail: item.skipped.clone(), item, measures: None },
            Some(Err(cause)) => {
                return Self { item, verdict: "error", detail: Some(format!("{cause:#}")), measures: None };
            }
            Some(Ok(outcome)) => outcome,
        };
        let [store_seconds, build_seconds, transom_seconds] =
            [store.took, build, transom.took].map(|it| it.as_secs_f64());
        let rows = store.answer.as_ref().ok().filter(|_| transom.answer.is_ok()).map(Answer::count);
        let (speed_up, label) = (store_seconds / transom_seconds, transom.label);
        let measures =
            rows.map(|rows| Measures { label, rows, store_seconds, build_seconds, transom_seconds, speed_up });
        let name = <&str>::from(&verdict);
        let detail = match verdict {
            Verdict::Same => None,
            Verdict::Estimate(it) | Verdict::Unsure(it) | Verdict::Differs(it) | Verdict::Failed(it) => Some(it),
        };
        Self { item, verdict: name, detail, measures }
    }

    fn written(&self, title: &str) -> String {
        let mut notes = Vec::from_iter(self.detail.clone());
        let first = match &self.measures {
            Some(measures @ Measures { label: Some(label), rows, store_seconds, transom_seconds, speed_up, .. }) => {
                notes.extend(why_forwarded(label));
                let is_lucky = self.verdict == "same" && label.accuracy != "exact";
                notes.extend(is_lucky.then(|| format!("an estimate that may differ another time: {}", label.accuracy)));
                notes.extend((*rows == 0).then(|| "the answer is empty, so it proves little".into()));
                let route = format!("{}{}", one_line(&label.route), if measures.is_cheap() { "*" } else { "" });
                let [store, transom] = [*store_seconds, *transom_seconds].map(duration);
                row([self.verdict, &route, &store, &transom, &format!("{speed_up:.1}x"), title])
            }
            _ => row([self.verdict, "", "", "", "", title]),
        };
        let is_suspect = !["same", "skipped"].contains(&self.verdict);
        notes.extend(self.item.query.as_ref().filter(|_| is_suspect).map(|query| query.text.clone()));
        notes.iter().fold(first, |text, note| format!("{text}{:9}{:.400}\n", "", one_line(note)))
    }
}

impl Summary {
    fn add(&mut self, line: &Line) {
        *self.verdicts.entry(line.verdict).or_default() += 1;
        if let Some(measures) = &line.measures {
            self.compared += 1;
            self.accelerated += usize::from(!measures.label.as_ref().is_none_or(Label::is_forwarded));
            self.cheap += usize::from(measures.is_cheap());
            self.empty += usize::from(measures.rows == 0);
            self.store_seconds += measures.store_seconds;
            self.transom_seconds += measures.transom_seconds;
        }
    }

    fn written(&self) -> String {
        let verdicts = Vec::from_iter(self.verdicts.iter().map(|(verdict, count)| format!("{count} {verdict}")));
        let mut text =
            format!("\n{}: {}.\n", counted(self.verdicts.values().sum(), "query", "queries"), verdicts.join(", "));
        if self.compared > 0 {
            let Self { compared, accelerated, store_seconds, transom_seconds, .. } = *self;
            let (store, transom, ratio) =
                (duration(store_seconds), duration(transom_seconds), store_seconds / transom_seconds);
            text += &format!("Transom answered {accelerated} of the {compared} compared. ");
            text += &format!("All of them took the store {store} and Transom {transom}: {ratio:.1}x.\n");
        }
        if self.empty > 0 {
            let empty = counted(self.empty, "answer was", "answers were");
            text += &format!("{empty} empty. `--list` shows the times and variables that were used.\n");
        }
        if self.verdicts.contains_key("unsure") {
            text +=
                "To settle what is unsure, give its window an upper bound in the past, and its order a tie-break.\n";
        }
        if self.cheap > 0 {
            text += &format!(
                "A route with * took the store under {COSTLY:?}, so a server builds no panes for it unasked.\n"
            );
        }
        text
    }
}
