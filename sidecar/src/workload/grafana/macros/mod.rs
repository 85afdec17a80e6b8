//! The macros of Grafana's SQL data sources.

mod altinity;
mod altinity_series;
mod clickhouse;
mod postgres;

use anyhow::{Context, bail};
use serde_json::Value as Json;

use super::Source;
use super::time::Range;
use super::variables::{Scope, references};
use crate::model::Millis;
use crate::trial::Store;
use crate::workload::scan::{depths, masked, pattern};

#[derive(Clone, Copy)]
pub struct Times {
    pub range: Range,
    pub interval: Millis,
}

struct Call<'a> {
    /// Without the `$`.
    name: &'a str,
    /// Between the parentheses, if any follow the name.
    inside: &'a str,
    arguments: Vec<&'a str>,
    /// The rest of the query.
    after: &'a str,
}

impl<'a> Call<'a> {
    /// The first `N` arguments.
    fn take<const N: usize>(&self) -> anyhow::Result<[&'a str; N]> {
        let first = self.arguments.first_chunk().filter(|first| first.iter().all(|argument| !argument.is_empty()));
        first.copied().with_context(|| format!("${} takes {N} or more arguments", self.name))
    }

    /// Whether the variable that the last argument names filters nothing.
    fn tests_open(&self, scope: &Scope) -> anyhow::Result<bool> {
        let name = self.arguments.last().and_then(|last| references(last).next()).map(|(_, name, ..)| name);
        let value = name.map(|name| scope.value(name)).transpose()?.flatten();
        Ok(value.with_context(|| format!("the last argument of ${} is no variable", self.name))?.is_open())
    }
}

pub fn expand(scope: &Scope, source: Source, model: &Json, text: &str, times: Times) -> anyhow::Result<String> {
    let (store, fill) = (source.store(), |text: &str| scope.fill(text, Some(source)));
    match source {
        Source::Prometheus => fill(text),
        Source::Postgres => replace(&fill(text)?, store, |call| postgres::expand(call, times)),
        Source::ClickHouse => {
            let text = fill(&replace(text, store, |call| clickhouse::conditional(call, scope))?)?;
            replace(&text, store, |call| clickhouse::expand(call, times))
        }
        Source::Altinity => {
            let text = fill(&replace(text, store, |call| altinity::conditional(call, scope))?)?;
            altinity::Target::of(model, scope, times)?.expand(&altinity_series::expand(&text, model)?)
        }
    }
}

/// The call of a macro at `start`, and where it ends.
fn call_at<'a>(text: &'a str, code: &str, start: usize) -> anyhow::Result<(Call<'a>, usize)> {
    let open = start + pattern!(r"\A\$\w*").find(&code[start..]).map_or(1, |name| name.end());
    let (name, mut arguments, mut from) = (&text[start + 1..open], Vec::new(), open + 1);
    if !code[open..].starts_with('(') {
        return Ok((Call { name, inside: "", arguments, after: &text[open..] }, open));
    }
    for (place, byte, depth) in depths(&code[open..]).map(|(place, byte, depth)| (open + place, byte, depth)) {
        if depth == 0 || depth == 1 && byte == b',' && !code[..place].ends_with('\\') {
            arguments.push(text[from..place].trim());
            from = place + 1;
        }
        if depth == 0 {
            return Ok((Call { name, inside: &text[open + 1..place], arguments, after: &text[from..] }, from));
        }
    }
    bail!("the parentheses of ${name} are not closed")
}

/// Replaces each macro that `expand` knows, the last first, so that those in an argument are done before their caller.
fn replace(
    text: &str,
    store: Store,
    expand: impl Fn(&Call) -> anyhow::Result<Option<String>>,
) -> anyhow::Result<String> {
    let mut text = text.to_owned();
    let starts = Vec::from_iter(masked(&text, store).rmatch_indices('$').map(|(start, _)| start));
    for start in starts {
        let (call, end) = call_at(&text, &masked(&text, store), start)?;
        if let Some(expansion) = expand(&call)? {
            text.replace_range(start..end, &expansion);
            anyhow::ensure!(text.len() <= crate::sql::LONGEST_QUERY, "it is longer than 64 KiB");
        }
    }
    Ok(text)
}
