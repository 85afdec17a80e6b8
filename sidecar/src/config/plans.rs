//! The `[[accuracy]]` and `[[query]]` sections.

use anyhow::{Context, bail, ensure};
use serde::Deserialize;

use super::names_table;
use crate::plan::TableRef;
use crate::planner::{EXACT, ErrorKind, Grant};
use crate::plugins::Registry;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Accuracy {
    pub metric: Option<String>,
    table: Option<String>,
    epsilon: f64,
    delta: f64,
    error: Option<ErrorKind>,
    #[serde(default)]
    non_negative: bool,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeclaredQuery {
    pub promql: Option<String>,
    pub sql: Option<String>,
    pub family: Option<String>,
}

impl Accuracy {
    pub fn covers(&self, table: &TableRef) -> bool {
        self.table.as_ref().is_some_and(|own| names_table(own, table))
    }

    pub fn grant(&self) -> Grant {
        Grant { epsilon: self.epsilon, delta: self.delta, error: self.error, non_negative: self.non_negative }
    }
}

impl DeclaredQuery {
    pub fn check_family(&self, plugins: &Registry) -> anyhow::Result<()> {
        let Some(family) = self.family.as_deref() else { return Ok(()) };
        let names: Vec<_> = plugins.families().map(|family| family.name()).chain([EXACT]).collect();
        let is_skipped = plugins.skipped().iter().any(|skipped| skipped.what.contains(&family.replace('-', "_")));
        ensure!(names.contains(&family) || is_skipped, "`family` is {family:?}, expected one of {}", names.join(", "));
        Ok(())
    }
}

pub(super) fn check(accuracy: &[Accuracy], queries: &[DeclaredQuery]) -> anyhow::Result<()> {
    for (place, rule) in accuracy.iter().enumerate() {
        let ((Some(subject), None) | (None, Some(subject))) = (&rule.metric, &rule.table) else {
            bail!("[[accuracy]]: expected either `metric` or `table`");
        };
        let context = || format!("[[accuracy]] for `{subject}`");
        rule.grant().checked().map_err(anyhow::Error::msg).with_context(context)?;
        let is_repeated =
            accuracy[..place].iter().any(|earlier| (&earlier.metric, &earlier.table) == (&rule.metric, &rule.table));
        ensure!(!is_repeated, "{}: expected one rule for each metric or table", context());
    }
    let is_plain = |query: &DeclaredQuery| query.promql.is_some() != query.sql.is_some();
    ensure!(queries.iter().all(is_plain), "[[query]]: expected either `promql` or `sql`");
    Ok(())
}
