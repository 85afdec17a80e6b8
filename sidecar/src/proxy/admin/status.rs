//! `/-/status`: all that the status page shows, but for the plans.

use serde_json::{Value, json};
use strum::IntoEnumIterator;
use transom_plugin_api::host::Plugin;

use crate::model::Reason;
use crate::plugins::{Entry, Registry, Skipped};
use crate::proxy::Shared;
use crate::proxy::audit::{Finding, Verdict};
use crate::proxy::generation::Generation;
use crate::proxy::journal::{Toll, before_literals};

const MOST_QUERIES: usize = 100;

pub fn status(generation: &Generation) -> Value {
    let shared = &*generation.shared;
    let verdicts = Verdict::iter().map(|it| (<&str>::from(it).to_owned(), shared.metrics.audits(it.into()).into()));
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "unix_seconds": jiff::Timestamp::now().as_duration().as_secs_f64(),
        "uptime_seconds": shared.journal.age().as_secs_f64(),
        "mode": shared.control().mode,
        "stores": generation.fronts,
        "pane_bytes": shared.store.held_bytes(),
        "pane_capacity": shared.store.capacity(),
        "store_reads": shared.metrics.store_reads.get(),
        "journal": shared.journal.summary(MOST_QUERIES),
        "reasons": Vec::from_iter(Reason::iter().map(|reason| explained(shared, reason))),
        "plugins": plugins(&shared.plugins),
        "audits": { "verdicts": serde_json::Map::from_iter(verdicts), "findings": findings(shared) },
    })
}

fn explained(shared: &Shared, reason: Reason) -> Value {
    let Toll { count, seconds } = shared.journal.toll(reason);
    // PostgreSQL's relay counts some aggregates that it neither reads nor times.
    let is_relays = matches!(reason, Reason::Pipelined | Reason::InTransaction);
    let count = if is_relays { shared.metrics.requests("upstream", reason.name()) } else { count };
    json!({ "name": reason.name(), "words": reason.in_words(), "remedy": reason.remedy(), "count": count, "seconds": seconds })
}

/// A query that Transom could not answer may call anything, and pass it a secret.
pub fn findings(shared: &Shared) -> Vec<Finding> {
    let mut findings = shared.auditor.findings();
    for finding in findings.iter_mut().filter(|finding| finding.verdict == Verdict::Undecided) {
        let shown = before_literals(&finding.query);
        finding.query = format!("{}{}", shown.text, if shown.is_whole { "" } else { "…" });
    }
    findings
}

fn plugins(registry: &Registry) -> Vec<Value> {
    let loaded = registry.entries().map(|Entry { plugin, file }| {
        let (kind, summary) = match plugin {
            Plugin::Family(family) => ("family", &family.declaration().summary),
            Plugin::Operator(operator) => ("operator", &operator.declaration().summary),
        };
        let file = file.as_ref().map(|file| file.to_string_lossy());
        json!({ "name": plugin.name(), "kind": kind, "summary": summary, "file": file, "fault": plugin.fault() })
    });
    let left_out = |Skipped { what, cause }: &Skipped| json!({ "name": what, "kind": "left out", "fault": cause });
    registry.skipped().iter().map(left_out).chain(loaded).collect()
}
