//! The shapes of the benchmark, and their queries.

use transom_harness::{hours, millis, mins, secs};

use super::cases::Case;
use super::fast;
use super::shape::Shape;

pub const SWEPT: [Shape; 8] = [SMALL, LONG, TENTH, MEDIUM, REPLIES, RAPID, CHURN, HUGE];

pub fn all() -> impl Iterator<Item = Shape> {
    SWEPT.into_iter().chain([FLEET, DASHBOARD, fast::SHAPE])
}

const SMALL: Shape = Shape {
    name: "small",
    pods: 100,
    interval: secs(15),
    history: hours(25),
    adapt: |fleet| fleet,
    is_live: true,
    cases: || {
        vec![
            Case::instant("vector(1) + 1"),
            Case::instant(r#"queue_depth{service="svc-04"}"#),
            Case::instant("sum(irate(jobs_total[1m]))").gzip(),
            Case::instant(r#"absent_over_time(queue_depth{zone="moon"}[1h])"#),
            Case::instant("sort_desc(stddev_over_time(queue_depth[1d]))"),
            Case::instant(r#"queue_depth{zone="north"}[30m]"#).gzip(),
            Case::instant("max_over_time(sum(rate(jobs_total[2m]))[1d:1m])"),
            Case::range("max by (tier) (queue_depth)", mins(15), secs(15)),
            Case::range("rate(jobs_total[2m])", hours(24), mins(2)).gzip(),
            Case::range("histogram_quantile(0.5, sum by (le) (rate(job_seconds_bucket[10m])))", hours(24), mins(1)),
        ]
    },
};

const LONG: Shape = Shape {
    name: "long",
    pods: 300,
    interval: secs(60),
    history: hours(7 * 24 + 2),
    cases: || {
        vec![
            Case::instant("sum by (tier) (increase(jobs_total[7d]))"),
            Case::instant("bottomk(10, min_over_time(queue_depth[7d]))").gzip(),
            Case::instant("avg by (zone) (quantile_over_time(0.5, queue_depth[3d]))"),
            Case::instant("sum(resets(jobs_total[7d]))"),
            Case::instant("sum(rate(jobs_total[1d])) / sum(rate(jobs_total[1d] offset 6d))"),
            Case::instant("histogram_quantile(0.99, sum by (le) (increase(job_seconds_bucket[7d])))"),
            Case::instant("min_over_time(sum by (zone) (queue_depth)[7d:10m])"),
            Case::range("sum by (service) (rate(jobs_total[1h]))", hours(7 * 24), mins(15)).gzip(),
            Case::range("max by (zone) (max_over_time(queue_depth[1d]))", hours(6 * 24), hours(1)),
        ]
    },
    ..SMALL
};

/// The same as [`MEDIUM`] in all but size.
pub const TENTH: Shape = Shape { name: "tenth", pods: MEDIUM.pods / 10, ..MEDIUM };

pub const MEDIUM: Shape = Shape {
    name: "medium",
    pods: 10_000,
    history: mins(130),
    adapt: |fleet| fleet.in_targets_of(20),
    cases: || {
        vec![
            Case::instant("count by (zone) (queue_depth > 50)"),
            Case::instant("stddev by (tier) (avg_over_time(queue_depth[2h]))"),
            Case::instant("topk by (tier) (7, changes(jobs_total[90m]) * rate(jobs_total[90m]))").gzip(),
            Case::instant("count(predict_linear(queue_depth[1h], 600) > 100)"),
            Case::instant("quantile by (zone) (0.75, max_over_time(rate(jobs_total[3m])[1h:2m]))"),
            Case::instant("histogram_quantile(0.95, sum by (service, le) (increase(job_seconds_bucket[2h])))"),
            Case::range("avg by (service) (queue_depth)", hours(2), secs(30)).gzip(),
            Case::range(
                "sum by (zone, tier) (rate(jobs_total[2m])) / on (zone) group_left sum by (zone) (rate(jobs_total[2m]))",
                hours(1),
                secs(15),
            ),
            Case::range("topk(3, irate(jobs_total[1m]))", hours(1), mins(1)).gzip(),
        ]
    },
    ..SMALL
};

/// Replies of 10, 400, 2,500 and 5,000 series.
const REPLIES: Shape = Shape {
    name: "replies",
    pods: 10_000,
    history: mins(70),
    adapt: |fleet| fleet.without_histograms(),
    cases: || {
        vec![
            Case::range(r#"rate(jobs_total{pod=~"p7.-.*"}[5m])"#, hours(1), secs(15)),
            Case::instant(r#"increase(jobs_total{service="svc-11"}[1h])"#),
            Case::range(r#"avg_over_time(queue_depth{service="svc-11"}[5m])"#, hours(1), secs(30)).gzip(),
            Case::range(r#"queue_depth{zone="south"}"#, mins(30), mins(1)),
            Case::instant(r#"queue_depth{zone=~"east|west"}"#).gzip(),
            Case::instant(r#"last_over_time(queue_depth{zone=~"east|west"}[1m]) / rate(jobs_total[1h])"#),
            Case::instant("topk(5000, max_over_time(queue_depth[1h]))").gzip(),
            Case::range(r#"rate(jobs_total{zone=~"east|west"}[3m])"#, hours(1), mins(1)),
            Case::range(r#"rate(jobs_total{zone=~"east|west"}[3m])"#, hours(1), mins(1)).gzip(),
        ]
    },
    ..SMALL
};

const RAPID: Shape = Shape {
    name: "rapid",
    pods: 500,
    interval: millis(100),
    history: mins(21),
    adapt: |fleet| fleet.without_histograms().in_targets_of(50),
    cases: || {
        vec![
            Case::instant("sum by (tier) (queue_depth)"),
            Case::instant("max by (zone) (stdvar_over_time(queue_depth[1m]))"),
            Case::instant("topk(4, rate(jobs_total[15m]))").gzip(),
            Case::instant("quantile_over_time(0.999, queue_depth[10m])"),
            Case::instant("sum(changes(queue_depth[20m]))"),
            Case::instant("avg_over_time(max(queue_depth)[10m:1s])"),
            Case::range("sum by (zone) (rate(jobs_total[10s]))", mins(15), secs(1)).gzip(),
            Case::range("min by (tier) (min_over_time(queue_depth[1m]))", mins(15), secs(5)),
        ]
    },
    ..SMALL
};

const CHURN: Shape = Shape {
    name: "churn",
    pods: 2000,
    history: mins(250),
    adapt: |fleet| fleet.in_targets_of(10).replaced_every(5),
    cases: || {
        vec![
            Case::instant("count by (service) (present_over_time(queue_depth[4h]))"),
            Case::instant("topk(20, increase(jobs_total[4h]))").gzip(),
            Case::instant("count(queue_depth unless queue_depth offset 5m)"),
            Case::instant("max by (zone) (quantile_over_time(0.8, queue_depth[2h]))"),
            Case::range("count by (tier) (queue_depth)", hours(4), mins(1)),
            Case::range("sum by (service) (increase(jobs_total[15m]))", hours(3), mins(1)).gzip(),
            Case::range(
                "histogram_quantile(0.75, sum by (zone, le) (rate(job_seconds_bucket[2m])))",
                hours(4),
                mins(2),
            ),
            Case::range(r#"rate(jobs_total{service="svc-02"}[2m])"#, hours(4), secs(30)).gzip(),
        ]
    },
    ..SMALL
};

const HUGE: Shape = Shape {
    name: "huge",
    pods: 200_000,
    interval: secs(60),
    history: mins(25),
    adapt: |fleet| fleet.gauges_only().in_targets_of(100),
    cases: || {
        vec![
            Case::instant("sum by (service) (queue_depth)"),
            Case::instant("topk(10, avg_over_time(queue_depth[20m]))").gzip(),
            Case::instant(r#"max_over_time(queue_depth{service="svc-08",zone="east"}[20m])"#).gzip(),
            Case::instant(r#"queue_depth{pod="p12-0"}"#),
            Case::instant(r#"quantile(0.9, delta(queue_depth{zone="north"}[10m]))"#),
            Case::range("max by (zone) (sum_over_time(queue_depth[5m]))", mins(15), mins(1)),
        ]
    },
    ..SMALL
};

/// The data of the scenes `refresh`, `new` and `restart`, to profile them on.
const FLEET: Shape = Shape { name: "fleet", pods: 10_000, history: mins(375), cases: Vec::new, ..SMALL };

/// What the viewers of the scenes `viewers` and `cost` look at. Like Grafana, they take gzip.
pub const DASHBOARD: Shape = Shape {
    name: "dashboard",
    history: mins(200),
    cases: || {
        let stats = [
            "count(queue_depth)",
            "sum(increase(jobs_total[3h]))",
            "max(max_over_time(queue_depth[3h]))",
            "sum(resets(jobs_total[1h]))",
            "topk(8, avg_over_time(queue_depth[3h]))",
            "topk(8, sum by (service) (increase(jobs_total[1h])))",
            "avg by (tier) (quantile_over_time(0.9, queue_depth[30m]))",
            "histogram_quantile(0.99, sum by (le) (increase(job_seconds_bucket[3h])))",
        ];
        let graphs = [
            "sum(rate(jobs_total[2m]))",
            "sum by (tier) (rate(jobs_total[2m]))",
            r#"sum by (service) (rate(jobs_total{zone="west"}[2m]))"#,
            r#"sum(rate(jobs_total{tier="web"}[10m])) / sum(rate(jobs_total[10m]))"#,
            "sum by (zone) (queue_depth)",
            "max by (service) (max_over_time(queue_depth[2m]))",
            "count(queue_depth > 1000)",
            "topk(4, sum by (service) (queue_depth))",
            r#"queue_depth{service="svc-05",zone="east"}"#,
            "histogram_quantile(0.5, sum by (le) (rate(job_seconds_bucket[2m])))",
            "histogram_quantile(0.99, sum by (zone, le) (rate(job_seconds_bucket[2m])))",
            "sum by (le) (increase(job_seconds_bucket[2m]))",
        ];
        let graphs = graphs.map(|query| Case::range(query, hours(3), secs(30)));
        stats.map(Case::instant).into_iter().chain(graphs).map(Case::gzip).collect()
    },
    ..MEDIUM
};
