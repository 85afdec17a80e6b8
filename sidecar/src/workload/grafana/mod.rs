//! A Grafana dashboard, opened as Grafana opens it: each panel sends the queries that it would send there.

mod formats;
mod layout;
mod macros;
mod options;
mod target;
pub mod time;
mod variables;

use anyhow::{anyhow, bail, ensure};
use jiff::tz::TimeZone;
use serde_json::{Value as Json, json};

use self::layout::{Layout, Placed};
use self::time::{Range, parse_time};
use self::variables::{Scope, Settled, Value, references};
use super::scan::pattern;
use super::{Entry, Setting, list, text};
use crate::trial::Store;

const MOST_COPIES: usize = 100;

/// The plugin that a query is written for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    Prometheus,
    Postgres,
    /// Grafana's own.
    ClickHouse,
    Altinity,
}

struct Dashboard<'a> {
    title: String,
    zone: TimeZone,
    range: Range,
    /// A panel's own time applies only where the dashboard's moves with the clock.
    is_relative: bool,
    layout: Layout,
    /// What an export for another Grafana asks its importer for.
    inputs: &'a [Json],
    settled: Settled,
    setting: &'a Setting<'a>,
}

pub fn is_dashboard(document: &Json) -> bool {
    document["panels"].is_array() || document["rows"].is_array() || document["elements"].is_object()
}

pub fn read(document: &Json, setting: &Setting) -> anyhow::Result<Vec<Entry>> {
    let dashboard = Dashboard::open(document, setting)?;
    let mut entries = Vec::from_iter(dashboard.layout.panels.iter().flat_map(|placed| dashboard.entries(placed)));
    for variable in dashboard.layout.variables.iter().filter(|variable| !list(&variable["filters"]).is_empty()) {
        entries
            .push(Entry::new(format!("${}", text(&variable["name"])), Err(anyhow!("ad hoc filters are not applied"))));
    }
    Ok(entries)
}

/// A query from outside a dashboard. PromQL covers a range only if the setting has a start.
pub fn read_query(name: String, query: &str, is_sql: bool, setting: &Setting) -> anyhow::Result<Vec<Entry>> {
    let model = json!({(if is_sql { "rawSql" } else { "expr" }): query, "instant": setting.from.is_none()});
    let document = json!({"panels": [{"title": name, "targets": [model]}]});
    read(&document, setting)
}

impl<'a> Dashboard<'a> {
    fn open(document: &'a Json, setting: &'a Setting) -> anyhow::Result<Self> {
        let time = |key: &str| {
            [&document["time"], &document["timeSettings"], document].into_iter().find_map(|it| it.get(key).map(text))
        };
        let zone = time("timezone").and_then(|name| TimeZone::get(&name).ok()).unwrap_or(TimeZone::UTC);
        let to = setting.to.map(String::from).or(time("to")).unwrap_or("now".into());
        let from = setting.from.map(String::from).or(time("from")).unwrap_or("now-6h".into());
        // With only a new end, a range such as `now-6h` keeps its width.
        let end = parse_time(&to, setting.now, &zone, true)?;
        let now = if setting.to.is_some() && setting.from.is_none() { end } else { setting.now };
        let range = Range { from: parse_time(&from, now, &zone, false)?, to: end };
        ensure!(range.from <= range.to, "the time range from {from} to {to} ends before it starts");
        let (title, layout, inputs) = (text(&document["title"]), Layout::of(document), list(&document["__inputs"]));
        let is_relative = from.starts_with("now");
        Ok(Self { title, zone, range, is_relative, layout, inputs, settled: Settled::default(), setting })
    }

    fn scope(&'a self) -> Scope<'a> {
        Scope { dashboard: self, range: self.range, locals: Vec::new() }
    }

    fn variable(&self, name: &str) -> Option<&Json> {
        self.layout.variables.iter().find(|variable| variable["name"] == name)
    }

    fn input(&self, name: &str) -> Option<&Json> {
        self.inputs.iter().find(|input| input["name"] == name)
    }

    fn constant(&self, name: &str) -> Option<String> {
        self.input(name).filter(|input| input["type"] == "constant").map(|input| text(&input["value"]))
    }

    /// Where a dashboard names a data source without its type, the fields of the query tell.
    fn source(&self, reference: &Json, model: &Json) -> anyhow::Result<Source> {
        let name = text(reference.get("uid").unwrap_or(reference));
        let named = references(&name).next().and_then(|(_, name, ..)| {
            let of_variable = self.variable(name).map(|it| it.get("pluginId").unwrap_or(&it["query"]));
            of_variable.or(self.input(name).map(|input| &input["pluginId"]))
        });
        let kinds = [text(&reference["type"]).to_lowercase(), named.map_or(String::new(), text)];
        let kind = kinds.into_iter().find(|kind| !kind.is_empty() && !kind.starts_with('$') && kind != "dataquery");
        let has = |keys: &[&str]| keys.iter().any(|key| model.get(key).is_some());
        Ok(match kind.as_deref() {
            Some(kind) if kind.contains("prometheus") || kind.starts_with("victoriametrics-m") => Source::Prometheus,
            Some("victoriametrics-datasource") => Source::Prometheus,
            Some("postgres" | "grafana-postgresql-datasource") => Source::Postgres,
            Some("grafana-clickhouse-datasource") => Source::ClickHouse,
            Some("vertamedia-clickhouse-datasource") => Source::Altinity,
            Some("__expr__") => bail!("Grafana evaluates this expression itself"),
            Some("datasource" | "grafana") => bail!("its data source is Grafana itself"),
            Some(other) => bail!("its data source is {other}"),
            None if name.starts_with("-- ") || name == "__expr__" => bail!("its data source is Grafana itself"),
            None if has(&["expr"]) => Source::Prometheus,
            None if has(&["dateTimeType", "dateTimeColDataType", "formattedQuery"]) => Source::Altinity,
            None if has(&["editorType", "builderOptions"]) => Source::ClickHouse,
            None if has(&["rawSql"]) && self.setting.sql_store()? == Store::Postgres => Source::Postgres,
            None if has(&["rawSql"]) => Source::ClickHouse,
            None => bail!("its data source is unknown"),
        })
    }

    fn entries(&'a self, Placed { panel, path, repeats }: &Placed) -> Vec<Entry> {
        let title = |scope: &Scope| {
            let parts = path.iter().cloned().chain([text(&panel["title"])]).filter(|part| !part.is_empty());
            let title = Vec::from_iter(parts).join(" / ");
            let title = if title.is_empty() { format!("panel {}", text(&panel["id"])) } else { title };
            scope.fill(&title, None).unwrap_or(title)
        };
        let unrun = |cause| Entry::new(title(&self.scope()), Err(cause));
        if panel["libraryPanel"].is_object() && list(&panel["targets"]).is_empty() {
            return vec![unrun(anyhow!(
                "the export lacks this library panel; export the dashboard for another instance"
            ))];
        }
        let copies = match self.copies(repeats) {
            Ok(copies) => copies,
            Err(cause) => return vec![unrun(cause)],
        };
        let of_copy = |scope: &Scope| target::entries(scope, panel, &title(scope));
        let mut entries = Vec::from_iter(copies.iter().take(MOST_COPIES).flat_map(of_copy));
        if copies.len() > MOST_COPIES {
            entries.push(unrun(anyhow!("only its first {MOST_COPIES} copies are run; choose others with `--var`")));
        }
        entries
    }

    /// One scope for each combination of values, up to one more than are run.
    fn copies(&'a self, repeats: &[String]) -> anyhow::Result<Vec<Scope<'a>>> {
        let mut copies = vec![self.scope()];
        for name in repeats {
            let Some(all) = self.scope().value(name)?.filter(|all| !all.values.is_empty()) else { continue };
            let one = |value: &String| Value { is_multi: all.is_multi, ..Value::one(value) };
            let more = copies.iter().flat_map(|scope| all.values.iter().map(|value| scope.with(name, one(value))));
            copies = more.take(MOST_COPIES + 1).collect();
        }
        Ok(copies)
    }

    /// With the panel's relative time and its shift.
    fn range_of(&self, scope: &Scope, panel: &Json) -> anyhow::Result<Range> {
        let (from, shift) =
            (scope.fill(&text(&panel["timeFrom"]), None)?, scope.fill(&text(&panel["timeShift"]), None)?);
        let (mut range, at) = (self.range, |text: &str, now, rounds_up| parse_time(text, now, &self.zone, rounds_up));
        if !from.is_empty() && self.is_relative {
            let start = if from.starts_with("now") { from } else { format!("now-{from}") };
            // `now-1d/d` is all of yesterday, and `now-1d` reaches to the present.
            let end = if pattern!(r"/f?\w\z").is_match(&start) { &start } else { "now" };
            range = Range { from: at(&start, self.range.to, false)?, to: at(end, self.range.to, true)? };
        }
        if !shift.is_empty() {
            let back = format!("now-{shift}");
            range = Range { from: at(&back, range.from, false)?, to: at(&back, range.to, true)? };
        }
        Ok(range)
    }
}
