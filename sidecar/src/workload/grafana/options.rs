//! The options of a variable. An export seldom has those of a query, so the store is asked for them.

use anyhow::{Context, bail};
use foldhash::HashSet;
use regex::Regex;
use serde_json::Value as Json;

use super::variables::Scope;
use super::{Source, target};
use crate::model::Value;
use crate::trial::{Rows, seconds};
use crate::workload::scan::pattern;
use crate::workload::{list, text};

#[derive(Clone)]
pub struct Choice {
    pub text: String,
    pub value: String,
}

impl Choice {
    fn of(value: String) -> Self {
        Self { text: value.clone(), value }
    }
}

impl Scope<'_> {
    /// Without All.
    pub(super) fn options(&self, definition: &Json) -> anyhow::Result<Vec<Choice>> {
        let choice = |option: &Json| Choice { text: text(&option["text"]), value: text(&option["value"]) };
        let saved = list(&definition["options"]).iter().map(choice).filter(|option| option.value != "$__all");
        let saved = Vec::from_iter(saved);
        if definition["type"] == "custom" {
            return Ok(if saved.is_empty() { custom(&self.fill(&text(&definition["query"]), None)?) } else { saved });
        }
        let never_refreshes = ["0", "false", "never"].contains(&&*text(&definition["refresh"]));
        if never_refreshes && !saved.is_empty() {
            return Ok(saved);
        }
        match self.look_up(definition) {
            Err(_) if !saved.is_empty() => Ok(saved),
            found => self.arranged(definition, found?),
        }
    }

    fn look_up(&self, definition: &Json) -> anyhow::Result<Vec<Choice>> {
        let query = &definition["query"];
        let places =
            [query, &query["query"], &query["rawSql"], &query["__legacyStringValue"], &definition["definition"]];
        let written = places.into_iter().map(text).find(|it| !it.trim().is_empty()).context("it has no query")?;
        let is_sql = pattern!(r"(?i)\A[\s(]*(select|with|show)\s").is_match(&written);
        let model = serde_json::json!({ (if is_sql { "rawSql" } else { "expr" }): written });
        let source = self.dashboard.source(&definition["datasource"], &model)?;
        let query = target::query(self, &Json::Null, &model, source, &written)?;
        match source {
            Source::Prometheus => Ok(self.look_up_labels(&query.text)?.into_iter().map(Choice::of).collect()),
            _ => Ok(of_rows(self.dashboard.setting.stores.rows(&query)?, source)),
        }
    }

    fn look_up_labels(&self, query: &str) -> anyhow::Result<Vec<String>> {
        let (stores, [start, end]) = (self.dashboard.setting.stores, [self.range.from, self.range.to].map(seconds));
        let page = |path: &str, selector: &str| {
            let parameters = [("start", &*start), ("end", &*end), ("match[]", selector.trim())];
            stores.prometheus(path, &parameters[..if selector.trim().is_empty() { 2 } else { 3 }])
        };
        let texts = |data: Json| Vec::from_iter(list(&data).iter().map(text));
        let call =
            pattern!(r"(?s)\A\s*(label_values|label_names|metrics|query_result)\s*\((.*)\)\s*\z").captures(query);
        Ok(match call.as_ref().map(|call| (&call[1], &call[2])) {
            Some(("label_values", inside)) => {
                let (selector, label) = inside.rsplit_once(',').unwrap_or(("", inside));
                let label =
                    String::from_iter(form_urlencoded::byte_serialize(label.trim().trim_matches('"').as_bytes()));
                texts(page(&format!("/api/v1/label/{label}/values"), selector)?)
            }
            Some(("label_names", selector)) => texts(page("/api/v1/labels", selector)?),
            Some(("metrics", wanted)) => {
                let (wanted, mut names) =
                    (Regex::new(wanted.trim())?, texts(page("/api/v1/label/__name__/values", "")?));
                names.retain(|name| wanted.is_match(name));
                names
            }
            Some((_, expression)) => {
                let data = stores.prometheus("/api/v1/query", &[("query", expression), ("time", &end)])?;
                if data["resultType"] != "vector" {
                    return Ok(vec![text(&data["result"][1])]);
                }
                let line = |it: &Json| format!("{} {} {}", series(&it["metric"]), text(&it["value"][1]), self.range.to);
                list(&data["result"]).iter().map(line).collect()
            }
            None => list(&page("/api/v1/series", query)?).iter().map(series).collect(),
        })
    }

    /// Applies the variable's own expression, which picks options or parts of them, and its order.
    fn arranged(&self, definition: &Json, mut options: Vec<Choice>) -> anyhow::Result<Vec<Choice>> {
        let written = self.fill(&text(&definition["regex"]), None)?;
        if !written.is_empty() {
            let whole = match written.strip_prefix('/').and_then(|rest| rest.rsplit_once('/')) {
                Some((inside, flags)) => format!("{}{inside}", if flags.contains('i') { "(?i)" } else { "" }),
                None => format!("^{written}$"),
            };
            let Ok(expression) = Regex::new(&whole) else { bail!("Transom cannot read its expression {written}") };
            let picked = |option: &Choice| {
                let found = expression.captures(&option.value)?;
                let [value, shown] = ["value", "text"].map(|name| found.name(name));
                let part = value.or(shown).or(found.get(1)).map(|part| part.as_str());
                Some(part.map_or(option.clone(), |value| Choice {
                    text: shown.map_or(value, |shown| shown.as_str()).into(),
                    value: value.into(),
                }))
            };
            options = options.iter().filter_map(picked).collect();
        }
        let mut seen = HashSet::default();
        options.retain(|option| seen.insert(option.value.clone()));
        // The first schema numbers the orders, and the second names them.
        let order = text(&definition["sort"]);
        let is = |numbers: &[&str], word| numbers.contains(&&*order) || order.contains(word);
        let number = |it: &Choice| pattern!(r"[0-9]+").find(&it.text).and_then(|it| it.as_str().parse::<u64>().ok());
        if is(&["3", "4"], "numerical") {
            options.sort_by_key(number);
        } else if is(&["7", "8"], "natural") {
            options.sort_by_key(|it| (it.text.split(char::is_numeric).next().map(str::to_lowercase), number(it)));
        } else if is(&["5", "6"], "Insensitive") {
            options.sort_by_key(|option| option.text.to_lowercase());
        } else if is(&["1", "2"], "alphabetical") {
            options.sort_by(|one, other| one.text.cmp(&other.text));
        }
        if is(&["2", "4", "6", "8"], "Desc") {
            options.reverse();
        }
        Ok(options)
    }
}

/// From a list such as `a, b\,c, Label : d`.
fn custom(list: &str) -> Vec<Choice> {
    let choice = |item: regex::Match| {
        let item = item.as_str().replace("\\,", ",");
        let (text, value) = item.rsplit_once(" : ").unwrap_or((&item, &item));
        Choice { text: text.trim().into(), value: value.trim().into() }
    };
    pattern!(r"(?:\\,|[^,])+").find_iter(list).map(choice).collect()
}

fn series(labels: &Json) -> String {
    let pairs = labels.as_object().into_iter().flatten().filter(|(name, _)| *name != "__name__");
    let pairs = Vec::from_iter(pairs.map(|(name, value)| format!("{name}=\"{}\"", text(value))));
    format!("{}{{{}}}", text(&labels["__name__"]), pairs.join(","))
}

fn of_rows(Rows { columns, rows }: Rows, source: Source) -> Vec<Choice> {
    let written = |value: &Value| match value {
        Value::Text(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
        Value::Float(number) => Some(number.to_string()),
        _ => None,
    };
    let place = |name: &str| columns.iter().position(|column| column.0 == name);
    let pairs = match place("__text").zip(place("__value")) {
        Some(pair) => vec![pair],
        None if source == Source::ClickHouse && columns.len() > 1 => vec![(1, 0)],
        None => (0..columns.len()).map(|column| (column, column)).collect(),
    };
    let choice = |row: &[Value], (text, value): (usize, usize)| {
        Some(Choice { text: written(row.get(text)?)?, value: written(row.get(value)?)? })
    };
    pairs.into_iter().flat_map(|pair| rows.iter().filter_map(move |row| choice(row, pair))).collect()
}
