//! A dashboard's variables: what each is set to, and its place in a query.

use std::cell::RefCell;

use anyhow::{Context, anyhow, bail};
use foldhash::HashMap;
use serde_json::Value as Json;

use super::options::Choice;
use super::time::{Range, parse_duration, written};
use super::{Dashboard, Source};
use crate::workload::scan::pattern;
use crate::workload::{list, text};

const ALL: &str = "$__all";
/// A value for All may name variables in its turn.
const DEEPEST: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Value {
    pub values: Vec<String>,
    pub texts: Vec<String>,
    /// Whether Grafana holds it as an array, even of one value.
    pub is_list: bool,
    /// Whether the variable allows several values or All.
    pub is_multi: bool,
    pub is_all: bool,
    /// What the dashboard writes for All, in place of the values.
    pub for_all: Option<String>,
}

impl Value {
    pub fn of(values: Vec<String>) -> Self {
        Self { texts: values.clone(), is_list: values.len() > 1, values, ..Self::default() }
    }

    pub fn one(value: impl ToString) -> Self {
        Self::of(vec![value.to_string()])
    }

    /// What the macros that test a variable take for no filter.
    pub fn is_open(&self) -> bool {
        self.is_all || self.values.concat().is_empty()
    }
}

/// The values that are settled, or why a variable has none.
#[derive(Default)]
pub struct Settled(RefCell<HashMap<String, Result<Value, String>>>);

/// The variables as one panel sees them.
#[derive(Clone)]
pub struct Scope<'a> {
    pub dashboard: &'a Dashboard<'a>,
    pub range: Range,
    /// Those of repeats, and Grafana's own. A later one hides an earlier.
    pub locals: Vec<(String, Value)>,
}

/// The name, field and format in each way of writing a variable.
pub fn references(text: &str) -> impl Iterator<Item = (regex::Match<'_>, &str, Option<&str>, Option<&str>)> {
    let syntax = pattern!(r"(?-u:\$(\w+)|\[\[(\w+)(?::(\w+))?\]\])|\$\{((?-u:\w)+)(?:\.([^:}]+))?(?::([^}]+))?\}");
    syntax.captures_iter(text).filter_map(|found| {
        let first = |groups: &[usize]| groups.iter().find_map(|&group| Some(found.get(group)?.as_str()));
        Some((found.get(0)?, first(&[1, 2, 4])?, first(&[5]), first(&[3, 6])))
    })
}

impl Scope<'_> {
    pub fn with(&self, name: &str, value: Value) -> Self {
        let mut scope = self.clone();
        scope.locals.push((name.into(), value));
        scope
    }

    /// A name that is no variable stays, as `$1` must. Without a `source`, several values are joined by commas.
    pub fn fill(&self, text: &str, source: Option<Source>) -> anyhow::Result<String> {
        self.fill_within(text, source, DEEPEST)
    }

    fn fill_within(&self, text: &str, source: Option<Source>, depth: usize) -> anyhow::Result<String> {
        let (mut out, mut from) = (String::new(), 0);
        for (found, name, field, format) in references(text) {
            let of_field = field.map(|field| self.value(&format!("{name}.{field}"))).transpose()?.flatten();
            let Some(value) = of_field.map_or_else(|| self.value(name), |value| Ok(Some(value)))? else { continue };
            out += &text[from..found.start()];
            from = found.end();
            out += &match (&value.for_all, format, source) {
                (Some(_), ..) if depth == 0 => bail!("the value for All of ${name} refers to itself"),
                (Some(all), format, _) if format != Some("text") => self.fill_within(all, None, depth - 1)?,
                (_, Some(format), _) => value.formatted(name, format, &self.dashboard.zone)?,
                (_, None, Some(source)) => value.as_in(source, &text[..found.start()]),
                (_, None, None) => value.values.join(","),
            };
        }
        Ok(out + &text[from..])
    }

    /// Nothing if there is no such variable.
    pub fn value(&self, name: &str) -> anyhow::Result<Option<Value>> {
        let Dashboard { settled: Settled(settled), setting, .. } = self.dashboard;
        if let Some((_, value)) = self.locals.iter().rfind(|local| local.0 == name) {
            return Ok(Some(value.clone()));
        }
        let given = Vec::from_iter(setting.variables.iter().filter(|it| it.0 == name).map(|it| it.1.clone()));
        let Some(definition) = self.dashboard.variable(name) else {
            return Ok(match name {
                _ if !given.is_empty() => Some(Value::of(given)),
                "__from" => Some(Value::one(self.range.from)),
                "__to" => Some(Value::one(self.range.to)),
                "__range" => Some(Value::one(format!("{}s", (self.range.width() + 500) / 1000))),
                "__range_s" => Some(Value::one((self.range.width() + 500) / 1000)),
                "__range_ms" => Some(Value::one(self.range.width())),
                "__timezone" => Some(Value::one(self.dashboard.zone.iana_name().unwrap_or("UTC"))),
                "__dashboard" => Some(Value::one(&self.dashboard.title)),
                _ => self.dashboard.constant(name).map(Value::one),
            });
        };
        if !settled.borrow().contains_key(name) {
            settled.borrow_mut().insert(name.into(), Err("it refers to itself".into()));
            let value = self.dashboard.scope().settle(definition, given).map_err(|cause| format!("{cause:#}"));
            settled.borrow_mut().insert(name.into(), value);
        }
        let value = settled.borrow()[name].clone();
        value.map(Some).map_err(|cause| anyhow!("${name} has no value, so pass `--var {name}=VALUE`: {cause}"))
    }

    /// As Grafana does when it opens a dashboard: a saved choice stands if it is still among the options.
    fn settle(&self, definition: &Json, given: Vec<String>) -> anyhow::Result<Value> {
        let (kind, current) = (text(&definition["type"]), &definition["current"]);
        let saved =
            |json: &Json| if json.is_array() { list(json).iter().map(text).collect() } else { vec![text(json)] };
        let is_given = !given.is_empty();
        let mut wanted = if is_given { given } else { saved(&current["value"]) };
        let has_all = definition["includeAll"] == true;
        let is_all = |wanted: &[String]| wanted.iter().any(|value| value == ALL || has_all && value == "All");
        let mut options = Ok(Vec::new());
        match &*kind {
            "query" | "custom" if !is_given || is_all(&wanted) => {
                options = self.options(definition);
                if let Some(options) = options.as_ref().ok().filter(|options| !options.is_empty() && !is_all(&wanted)) {
                    wanted.retain(|value| options.iter().any(|option| option.value == *value));
                    if wanted.is_empty() {
                        wanted.push(if has_all { ALL.into() } else { options[0].value.clone() });
                    }
                } else if wanted.concat().is_empty() && has_all {
                    wanted = vec![ALL.into()];
                } else if wanted.concat().is_empty() {
                    bail!(options.err().map_or("it has no options".into(), |cause| format!("{cause:#}")));
                }
            }
            "interval" => wanted = vec![self.interval(definition, wanted.concat())?],
            "constant" if !is_given => wanted = vec![self.fill(&text(&definition["query"]), None)?],
            "textbox" if !is_given && current["value"].is_null() => wanted = vec![text(&definition["query"])],
            _ => {}
        }
        let (is_all, is_multi) = (is_all(&wanted), has_all || definition["multi"] == true);
        let for_all = Some(text(&definition["allValue"])).filter(|all| is_all && !all.is_empty());
        if is_all {
            let options = if for_all.is_some() { options.unwrap_or_default() } else { options? };
            let values = Vec::from_iter(options.into_iter().map(|option| option.value));
            anyhow::ensure!(for_all.is_some() || !values.is_empty(), "it has no options");
            return Ok(Value { values, texts: vec!["All".into()], is_list: true, is_multi, is_all, for_all });
        }
        let options: Vec<Choice> = options.unwrap_or_default();
        let shown = |value: &String| options.iter().find(|it| it.value == *value).map_or(value, |it| &it.text).clone();
        let (texts, is_list) = (wanted.iter().map(shown).collect(), definition["multi"] == true || wanted.len() > 1);
        Ok(Value { values: wanted, texts, is_list, is_multi, is_all, for_all })
    }

    fn interval(&self, definition: &Json, wanted: String) -> anyhow::Result<String> {
        if wanted.starts_with("$__auto") || wanted == "auto" {
            let least = parse_duration(&text(&definition["auto_min"])).unwrap_or(10_000);
            return Ok(written(self.range.interval(text(&definition["auto_count"]).parse().unwrap_or(30), least)));
        }
        let first = text(&definition["query"]).split(',').next().map(|first| first.trim().to_owned());
        [wanted].into_iter().chain(first).find(|value| !value.is_empty()).context("it has no options")
    }
}
