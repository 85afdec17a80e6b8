//! The benchmark's queries. `$all` stands for the whole history and `$half` for half of it.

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

pub const COLD: &[Spec] = &[REFRESHED[0], REFRESHED[2], REFRESHED[6]];

pub const RESTARTED: &[Spec] = &[REFRESHED[0], REFRESHED[2], REFRESHED[4], REFRESHED[6]];

pub struct Case {
    query: String,
    /// The span and step of a range panel.
    panel: Option<(Duration, Duration)>,
}

impl Case {
    pub fn instant(query: &str) -> Case {
        Case { query: query.to_owned(), panel: None }
    }

    /// The cases among `specs` that the options select, sized for the history.
    pub fn select(specs: &[Spec], options: &Options) -> Vec<Case> {
        let (all, half) = (format!("{}h", options.hours), format!("{}m", options.hours * 30));
        let cases = specs.iter().map(|(query, step)| Case {
            query: query.replace("$all", &all).replace("$half", &half),
            panel: step.map(|step| (hours(options.hours), secs(step))),
        });
        cases.filter(|case| case.query.contains(&options.matching)).collect()
    }

    /// The request that a dashboard would send at `now`. Like Grafana, it aligns a range to its step.
    pub fn at(&self, now: Time) -> Ask {
        match self.panel {
            None => Ask::instant(&self.query, now),
            Some((span, step)) => Ask::range(&self.query, (now - span).floor(step), now.floor(step), step),
        }
    }

    pub fn title(&self) -> String {
        match self.panel {
            None => format!("`{}`", self.query),
            Some((span, step)) => {
                format!("`{}` over {} h, step {} s", self.query, span.as_secs() / 3600, step.as_secs())
            }
        }
    }
}
