//! Turns the targets of a panel into queries, with the intervals that Grafana would work out for them.

use anyhow::{Context, bail, ensure};
use serde_json::Value as Json;

use super::Source;
use super::macros::{self, Times};
use super::time::{parse_duration, written};
use super::variables::{Scope, Value, references};
use crate::model::Millis;
use crate::trial::{Query, Store, When};
use crate::workload::scan::masked;
use crate::workload::{Entry, list, text};

/// Prometheus refuses a range of more steps.
const MOST_STEPS: Millis = 11_000;
const LEAST_POSTGRES_INTERVAL: Millis = 60_000;

impl Source {
    pub(super) fn store(self) -> Store {
        match self {
            Self::Prometheus => Store::Prometheus,
            Self::Postgres => Store::Postgres,
            Self::ClickHouse | Self::Altinity => Store::ClickHouse,
        }
    }
}

pub fn entries(scope: &Scope, panel: &Json, title: &str) -> Vec<Entry> {
    let targets = list(&panel["targets"]);
    // Panels of text keep the empty target that every new panel has.
    let is_empty =
        |model: &&Json| model.as_object().is_none_or(|it| it.keys().all(|key| key == "refId" || key == "datasource"));
    let of_target = |model: &Json| {
        let name = if targets.len() > 1 { format!("{title} / {}", text(&model["refId"])) } else { title.into() };
        match queries(scope, panel, model) {
            Ok(queries) => queries.into_iter().map(|query| Entry::new(name.clone(), Ok(query))).collect(),
            Err(cause) => vec![Entry::new(name, Err(cause))],
        }
    };
    targets.iter().filter(|model| !is_empty(model)).flat_map(of_target).collect()
}

/// Grafana runs a hidden target only for an expression that reads it.
fn is_run(panel: &Json, model: &Json) -> bool {
    let name = text(&model["refId"]);
    let reads = |other: &Json| {
        let uses = format!("{} {}", text(&other["expression"]), other["conditions"]);
        uses.split(|sign: char| !sign.is_alphanumeric() && sign != '_').any(|word| word == name)
    };
    model["hide"] != true || !name.is_empty() && list(&panel["targets"]).iter().any(reads)
}

fn queries(scope: &Scope, panel: &Json, model: &Json) -> anyhow::Result<Vec<Query>> {
    ensure!(is_run(panel, model), "it is hidden");
    let is_mixed = panel["datasource"].to_string().contains("-- Mixed --");
    let has_own =
        model["datasource"]["type"].is_string() || model["datasource"].is_string() && panel["datasource"].is_null();
    let source = scope.dashboard.source(&if is_mixed || has_own { model } else { panel }["datasource"], model)?;
    let key = match source {
        Source::Prometheus => "expr",
        Source::Altinity => "query",
        Source::Postgres | Source::ClickHouse => "rawSql",
    };
    let scope = Scope { range: scope.dashboard.range_of(scope, panel)?, ..scope.clone() };
    let written = Some(text(&model[key])).filter(|text| !text.trim().is_empty()).context("it has no query")?;
    let query = query(&scope, panel, model, source, &written)?;
    if source != Source::Prometheus || model["instant"] != true {
        return Ok(vec![query]);
    }
    let instant = Query { when: Some(When::At { time_ms: scope.range.to }), ..query.clone() };
    Ok(if model["range"] == true { vec![query, instant] } else { vec![instant] })
}

/// Fills in the variables and macros of `written`. PromQL covers the scope's range.
pub fn query(scope: &Scope, panel: &Json, model: &Json, source: Source, written: &str) -> anyhow::Result<Query> {
    let (setting, range) = (scope.dashboard.setting, scope.range);
    let least = |owner: &Json| {
        let least = scope.fill(&text(&owner["interval"]), None)?;
        (!least.is_empty() && !least.contains('$')).then(|| parse_duration(&least)).transpose()
    };
    let usual_least = match source {
        Source::Prometheus => setting.scrape_interval,
        Source::Postgres => LEAST_POSTGRES_INTERVAL,
        Source::ClickHouse | Source::Altinity => 1,
    };
    let points = text(&panel["maxDataPoints"]).parse().unwrap_or(setting.points);
    let of_panel = range.interval(points, least(panel)?.unwrap_or(usual_least));
    let factor = Millis::from(text(&model["intervalFactor"]).parse::<u16>().unwrap_or(1).max(1));
    let (own_least, mut scope) = (least(model)?, scope.clone());
    let interval = match source {
        Source::Prometheus => {
            let step = range
                .interval(points, own_least.unwrap_or(of_panel))
                .max((range.width() / MOST_STEPS + 999) / 1000 * 1000);
            let scrape = own_least.unwrap_or(setting.scrape_interval);
            let rate = (of_panel + scrape).max(4 * scrape);
            let rate_text = if rate % 1000 == 0 { format!("{}s", rate / 1000) } else { format!("{rate}ms") };
            scope = scope.with("__rate_interval", Value::one(rate_text)).with("__rate_interval_ms", Value::one(rate));
            if text(&model["interval"]).contains("__rate_interval") { rate } else { step * factor }
        }
        Source::Altinity => own_least.unwrap_or(of_panel) * factor,
        Source::Postgres | Source::ClickHouse => of_panel,
    }
    .max(1);
    let scope =
        scope.with("__interval", Value::one(self::written(interval))).with("__interval_ms", Value::one(interval));
    let text = macros::expand(&scope, source, model, written.trim(), Times { range, interval })?;
    let code = masked(&text, source.store());
    // In a string, only Grafana's own names are surely variables: `label_replace` refers to its groups in the same way.
    let in_strings =
        references(&text).filter(|(found, name, ..)| name.starts_with("__") && code[found.start()..].starts_with('\''));
    if let Some((found, name, field, _)) =
        references(&code).filter(|it| it.0.as_str().starts_with('$')).chain(in_strings).next()
    {
        let name = field.map_or(name.into(), |field| format!("{name}.{field}"));
        bail!("{} is no variable or macro that Transom knows; pass `--var {name}=VALUE`", found.as_str());
    }
    let when = (source == Source::Prometheus).then(|| When::aligned(range.from, range.to, interval));
    Ok(Query { store: source.store(), text, when })
}
