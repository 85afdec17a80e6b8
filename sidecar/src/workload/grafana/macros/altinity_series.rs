//! The macros of Altinity's ClickHouse data source that stand for a whole `SELECT`, such as `$rate(...) FROM t`.
//!
//! Each becomes a query with the same rows as the data source's, in which the other macros are still to be expanded.

use anyhow::{Context, ensure};
use serde_json::Value as Json;

use super::{Call, call_at};
use crate::trial::Store;
use crate::workload::scan::{depths, masked, outermost, pattern};

pub(super) fn expand(text: &str, model: &Json) -> anyhow::Result<String> {
    let code = masked(text, Store::ClickHouse);
    let head = pattern!(r"\$(?:(?:columns|lttb)(Ms)?|(rate|perSecond|delta|increase)(Columns(?:Aggregated)?)?)\(");
    let Some(found) = head.captures(&code) else { return Ok(text.into()) };
    let (start, part) = (found.get_match().start(), |group| found.get(group).map_or("", |part| part.as_str()));
    let (call, end) = call_at(text, &code, start)?;
    let length = depths(&code[end..]).find(|it| it.2 < 0).map_or(code.len() - end, |it| it.0);
    let clauses = Clauses::of(&text[end..end + length], &code[end..end + length], part(1))?;
    let change = Change { kind: part(2), by_window: model["useWindowFuncForMacros"] == true };
    let query = match (part(2), part(3)) {
        ("", _) if call.name.starts_with("lttb") => downsampled(&call, &clauses)?,
        ("", _) => columns(&call, &clauses)?,
        (_, "") => of_values(&call, &clauses, change)?,
        (_, "Columns") => of_keys(&call, &clauses, change)?,
        _ => of_subkeys(&call, &clauses, change)?,
    };
    Ok([&text[..start], &query, &text[end + length..]].concat())
}

/// What follows the macro.
struct Clauses<'a> {
    /// With the filter on time.
    from: String,
    group: &'a str,
    having: &'a str,
    order: &'a str,
    /// `Ms`, or nothing.
    unit: &'a str,
}

impl<'a> Clauses<'a> {
    fn of(text: &'a str, code: &str, unit: &'a str) -> anyhow::Result<Self> {
        ensure!(pattern!(r"(?i)\A\s*from\b").is_match(code), "expected FROM after the macro");
        let mut rest = text.trim_end_matches([';', ' ', '\n']);
        let [order, having, group] =
            [pattern!(r"(?i)\border\s+by\b"), pattern!(r"(?i)\bhaving\b"), pattern!(r"(?i)\bgroup\s+by\b")].map(
                |clause| {
                    let last;
                    (rest, last) =
                        rest.split_at(outermost(&code[..rest.len()], clause).map_or(rest.len(), |it| it.start));
                    last
                },
            );
        let from = match outermost(&code[..rest.len()], pattern!(r"(?i)\bwhere\b")) {
            Some(found) => format!("{} $timeFilter{unit} AND{}\n", &rest[..found.end], &rest[found.end..]),
            None => format!("{rest}\nWHERE $timeFilter{unit}"),
        };
        Ok(Self { from: from.trim_start().into(), group, having, order, unit })
    }

    /// `items` for each interval and each of `keys`, which end in a comma.
    fn select(&self, items: &[String], keys: &str) -> String {
        let (Self { from, having, unit, .. }, items) = (self, items.join(", "));
        format!("SELECT $timeSeries{unit} AS t, {items} {from} GROUP BY {keys}t {having}\nORDER BY {keys}t")
    }
}

#[derive(Clone, Copy)]
struct Change<'a> {
    kind: &'a str,
    by_window: bool,
}

impl Change<'_> {
    fn difference(self, of: &str) -> String {
        if self.by_window {
            format!("({of} - lagInFrame({of},1,0) OVER ())")
        } else {
            format!("runningDifference({of})")
        }
    }

    /// The change of `value` since the row before, which must have the same `key`.
    fn of(self, value: &str, key: Option<&str>) -> String {
        let (grown, seconds) = (self.difference(value), self.difference("t/1000"));
        let is_new = key.map_or("0".into(), |key| match self.by_window {
            true => format!("lagInFrame({key},1,{key}) OVER () != {key}"),
            false => format!("neighbor({key},-1,{key}) != {key}"),
        });
        match self.kind {
            "rate" => format!("{value} / {seconds}"),
            "perSecond" => format!("if({grown} < 0 OR {is_new}, nan, {grown} / {seconds})"),
            "increase" => format!("if({grown} < 0 OR {is_new}, 0, {grown})"),
            _ => format!("if({is_new}, 0, {grown})"),
        }
    }

    fn suffix(self) -> String {
        self.kind[..1].to_uppercase() + &self.kind[1..]
    }
}

fn alias(item: &str) -> anyhow::Result<&str> {
    let last = item.split_whitespace().last().filter(|last| !last.ends_with(')'));
    last.with_context(|| format!("expected a name after `{item}`"))
}

fn columns(call: &Call, Clauses { from, group, having, order, unit }: &Clauses) -> anyhow::Result<String> {
    let [key, value] = call.take()?;
    let (name, value_name) = (alias(key)?, alias(value)?);
    let or_usual = |own: &str, clause| if own.is_empty() { format!("{clause} BY t, {name}") } else { own.into() };
    let (group, order) = (or_usual(group, "GROUP"), or_usual(order, "ORDER"));
    let inner = format!("SELECT $timeSeries{unit} AS t, {key}, {value} {from} {group} {having} {order}");
    Ok(format!("SELECT t, groupArray(({name}, {value_name})) AS groupArr FROM ({inner}\n) GROUP BY t ORDER BY t"))
}

fn of_values(call: &Call, clauses: &Clauses, change: Change) -> anyhow::Result<String> {
    call.take::<1>()?;
    let (mut items, mut changes) = (Vec::new(), Vec::new());
    for (place, &value) in call.arguments.iter().enumerate() {
        let is_rate = change.kind == "rate";
        let item = if is_rate { value.into() } else { format!("max({value}) AS max_{place}") };
        let name = alias(&item)?;
        changes.push(format!(
            "{} AS {name}{}{}",
            change.of(name, None),
            if is_rate { "" } else { "_" },
            change.suffix()
        ));
        items.push(item);
    }
    Ok(format!("SELECT t, {} FROM ({})", changes.join(", "), clauses.select(&items, "")))
}

fn of_keys(call: &Call, clauses: &Clauses, change: Change) -> anyhow::Result<String> {
    if change.kind == "rate" {
        let inner = columns(call, clauses)?;
        return Ok(format!("SELECT t, arrayMap(a -> (a.1, {}), groupArr) FROM ({inner})", change.of("a.2", None)));
    }
    let [key, value] = call.take()?;
    let key =
        if pattern!(r"(?i)\sas\s").is_match(key) { key.into() } else { format!("{key} AS {}Columns", change.kind) };
    let (name, changed) = (alias(&key)?, format!("max_0_{}", change.suffix()));
    let inner = clauses.select(&[key.clone(), format!("max({value}) AS max_0")], &format!("{name}, "));
    let changes = format!("SELECT t, {name}, {} AS {changed} FROM ({inner})", change.of("max_0", Some(name)));
    Ok(format!("SELECT t, groupArray(({name}, {changed})) AS groupArr FROM ({changes}) GROUP BY t ORDER BY t"))
}

/// After two keys come pairs of an aggregate over the second key and a value.
fn of_subkeys(call: &Call, clauses: &Clauses, change: Change) -> anyhow::Result<String> {
    let ([key, subkey, ..], suffix) = (call.take::<4>()?, change.suffix());
    let (name, subname, (pairs, odd)) = (alias(key)?, alias(subkey)?, call.arguments[2..].as_chunks());
    ensure!(odd.is_empty(), "${} takes a value after each aggregate", call.name);
    let (mut items, mut changes, mut totals) = (vec![key.into(), subkey.into()], Vec::new(), Vec::new());
    for [aggregate, item] in pairs {
        let own = alias(item)?;
        let value = pattern!(r"(?i)(\s+as)?\s+\S+\z").replace(item, "");
        items.push(if value.contains('(') { format!("{value} AS {own}") } else { format!("max({value}) AS {own}") });
        changes.push(format!("{} AS {own}{suffix}", change.of(own, Some(subname))));
        totals.push(format!("{aggregate}({own}{suffix}) AS {own}{suffix}Agg"));
    }
    let inner = clauses.select(&items, &format!("{name}, {subname}, "));
    let changes = format!("SELECT t, {name}, {subname}, {} FROM ({inner})", changes.join(", "));
    Ok(format!("SELECT t, {name}, {} FROM ({changes}) GROUP BY {name}, t ORDER BY {name}, t", totals.join(", ")))
}

fn downsampled(call: &Call, Clauses { from, group, having, order, .. }: &Clauses) -> anyhow::Result<String> {
    let [buckets, ref keys @ .., x, y] = call.arguments[..] else {
        anyhow::bail!("${} takes 3 or more arguments", call.name)
    };
    let buckets = if buckets.eq_ignore_ascii_case("auto") { "toUInt64(($to - $from) / $interval)" } else { buckets };
    let (keys, x_name, y_name) = (String::from_iter(keys.iter().map(|key| format!("{key}, "))), alias(x)?, alias(y)?);
    let inner = format!(
        "SELECT {keys}untuple(arrayJoin(lttb({buckets})({x}, {y}))) AS lttb_result {from} {group} {having} {order}"
    );
    Ok(format!(
        "SELECT `lttb_result.1` AS {x_name}, {keys}`lttb_result.2` AS {y_name} FROM ({inner}\n) ORDER BY {x_name}"
    ))
}
