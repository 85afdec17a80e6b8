//! The `[control]` section: what an operator may change at any time without making panes cold.

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use crate::plan::TableRef;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Operation {
    Accelerate,
    /// Serves the store's answers, and compares Transom's own with them.
    Shadow,
    Forward,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Control {
    pub mode: Operation,
    never_metrics: Vec<String>,
    never_tables: Vec<String>,
    pub request_headers: bool,
    /// The share of answers that the store is asked again, and the most of its time that this takes.
    pub audit: f64,
}

impl Default for Control {
    fn default() -> Self {
        let (never_metrics, never_tables) = Default::default();
        Self { mode: Operation::Accelerate, never_metrics, never_tables, request_headers: true, audit: 0.01 }
    }
}

impl Control {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        ensure!((0.0..=1.0).contains(&self.audit), "`audit`: expected a share from 0 to 1, such as 0.01");
        Ok(())
    }

    /// A selector that names no one metric may read any.
    pub fn excludes_metric(&self, metric: Option<&str>) -> bool {
        self.never_metrics.iter().any(|never| metric.is_none_or(|metric| metric == never))
    }

    /// Whether a table's name, as a query has it, is enough to tell that it is excluded.
    pub fn excludes_name(&self, name: &[String]) -> bool {
        self.never_tables.iter().any(|never| name.last() == Some(never) || name.join(".") == *never)
    }

    pub fn excludes_table(&self, table: &TableRef) -> bool {
        self.never_tables.iter().any(|never| super::names_table(never, table))
    }
}
