//! A query as a dashboard asks it, and the queries of the scenes `refresh`, `new` and `restart`. In those, `$all` stands
//! for the whole history and `$half` for half of it.

use std::time::Duration;

use transom_harness::{Ask, Time, hours, secs};

use super::Options;

/// A query and, for a range panel over the whole history, its step in seconds.
type Spec = (&'static str, Option<u64>);

pub const REFRESHED: &[Spec] = &[
    ("topk(10, sum_over_time(queue_depth[$all]))", None),
    ("topk by (zone) (3, increase(jobs_total[$all]))", None),
    ("topk(5, sum by (service) (rate(jobs_total[$all])))", None),
    ("topk(5, sum by (service) (count_over_time(queue_depth[$all])))", None),
    ("max by (service) (quantile_over_time(0.95, queue_depth[$half]))", None),
    (r#"sum(increase(jobs_total{tier="batch"}[$all])) / sum(increase(jobs_total[$all]))"#, None),
    ("sum by (zone) (rate(jobs_total[5m]))", Some(60)),
    ("topk(5, avg by (service) (avg_over_time(queue_depth[10m])))", Some(120)),
    ("histogram_quantile(0.9, sum by (tier, le) (rate(job_seconds_bucket[5m])))", Some(60)),
];

/// Each differs from a refreshed query by its filter, window, grouping, function or step.
pub const NEW: &[Spec] = &[
    (r#"topk(10, sum_over_time(queue_depth{zone!="west"}[$all]))"#, None),
    ("topk by (zone) (3, increase(jobs_total[$half]))", None),
    ("bottomk(3, avg by (tier, zone) (max_over_time(queue_depth[$all])))", None),
    (r#"sum by (service) (rate(jobs_total{service=~"svc-[01].*"}[5m]))"#, Some(60)),
    ("sum by (zone) (rate(jobs_total[4m]))", Some(45)),
];

pub const RESTARTED: &[Spec] = &[REFRESHED[0], REFRESHED[2], REFRESHED[4], REFRESHED[6]];

#[derive(Clone)]
pub struct Case {
    query: String,
    /// The span and step of a range panel.
    panel: Option<(Duration, Duration)>,
    takes_gzip: bool,
}

impl Case {
    pub fn instant(query: &str) -> Case {
        Case { query: query.to_owned(), panel: None, takes_gzip: false }
    }

    pub fn range(query: &str, span: Duration, step: Duration) -> Case {
        Case { panel: Some((span, step)), ..Case::instant(query) }
    }

    pub fn gzip(self) -> Case {
        Case { takes_gzip: true, ..self }
    }

    /// The cases that `--matching` selects.
    pub fn matching(cases: impl IntoIterator<Item = Case>, options: &Options) -> Vec<Case> {
        cases.into_iter().filter(|case| case.query.contains(&options.matching)).collect()
    }

    /// The cases among `specs` that the options select, sized for the history.
    pub fn select(specs: &[Spec], options: &Options) -> Vec<Case> {
        let (all, half) = (format!("{}h", options.hours), format!("{}m", options.hours * 30));
        let cases = specs.iter().map(|(query, step)| Case {
            query: query.replace("$all", &all).replace("$half", &half),
            panel: step.map(|step| (hours(options.hours), secs(step))),
            takes_gzip: false,
        });
        Case::matching(cases, options)
    }

    /// The request that a dashboard would send at `now`. Like Grafana, it aligns a range to its step.
    pub fn at(&self, now: Time) -> Ask {
        let ask = match self.panel {
            None => Ask::instant(&self.query, now),
            Some((span, step)) => Ask::range(&self.query, (now - span).floor(step), now.floor(step), step),
        };
        if self.takes_gzip { ask.header("Accept-Encoding", "gzip") } else { ask }
    }

    /// For a cell of a Markdown table.
    pub fn title(&self) -> String {
        let panel = self.panel.map(|(span, step)| format!(" over {}, step {}", in_units(span), in_units(step)));
        let encoding = if self.takes_gzip { ", gzip" } else { "" };
        format!("`{}`{}{encoding}", self.query.replace('|', r"\|"), panel.unwrap_or_default())
    }
}

fn in_units(span: Duration) -> String {
    let units = [(86_400, "d"), (3600, "h"), (60, "min")];
    let (size, name) = units.into_iter().find(|(size, _)| span.as_secs().is_multiple_of(*size)).unwrap_or((1, "s"));
    format!("{} {name}", span.as_secs() / size)
}
