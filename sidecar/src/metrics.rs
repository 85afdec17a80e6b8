//! Transom's own metrics.

mod timings;

use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type Labelled<const N: usize> = Family<[(&'static str, &'static str); N], Counter>;

#[derive(Default)]
pub struct Metrics {
    requests: Labelled<2>,
    steps: Labelled<1>,
    audits: Labelled<1>,
    reloads: Labelled<1>,
    pub store_reads: Counter,
    pub pane_bytes: Gauge,
    pub plans: Gauge,
    pub generation: Gauge,
    pub archive: crate::archive::Meters,
    pub pushes: PushMeters,
    pub timings: timings::Timings,
}

#[derive(Default)]
pub struct PushMeters {
    pub requests: Family<[(&'static str, u16); 1], Counter>,
    pub samples: Labelled<1>,
    pub reconciliations: Labelled<1>,
}

impl Metrics {
    pub fn count_request(&self, route: &'static str, reason: &'static str) {
        self.requests.get_or_create(&[("route", route), ("reason", reason)]).inc();
    }

    pub fn count_steps(&self, computed: usize, reused: usize) {
        for (origin, steps) in [("computed", computed), ("reused", reused)] {
            self.steps.get_or_create(&[("origin", origin)]).inc_by(steps as u64);
        }
    }

    pub fn count_audit(&self, verdict: &'static str) {
        self.audits.get_or_create(&[("verdict", verdict)]).inc();
    }

    pub fn count_reload(&self, has_succeeded: bool) {
        self.reloads.get_or_create(&[("outcome", if has_succeeded { "applied" } else { "refused" })]).inc();
    }

    pub fn requests(&self, route: &'static str, reason: &'static str) -> u64 {
        self.requests.get(&[("route", route), ("reason", reason)]).map_or(0, |counter| counter.get())
    }

    pub fn audits(&self, verdict: &'static str) -> u64 {
        self.audits.get(&[("verdict", verdict)]).map_or(0, |counter| counter.get())
    }

    /// In Prometheus's text format. `promtool` does not read OpenMetrics' names of counters.
    pub fn page(&self) -> Result<String, std::fmt::Error> {
        // An alert on a counter's increase misses a series that starts at 1.
        drop(self.audits.get_or_create(&[("verdict", "disagreed")]));
        drop(self.reloads.get_or_create(&[("outcome", "refused")]));
        let (mut all, mut page) = (Registry::with_prefix("transom"), String::new());
        all.register("requests", "Requests by route, and by the reason for forwarding", self.requests.clone());
        all.register("steps", "Steps of range queries, by whether they were computed or reused", self.steps.clone());
        all.register("audits", "Answers that were compared with the store's, by verdict", self.audits.clone());
        all.register("reloads", "Readings of the settings since the start, by outcome", self.reloads.clone());
        all.register("store_reads", "Reads from a store to fill or check panes", self.store_reads.clone());
        all.register("pane_bytes", "Memory held by panes and running queries", self.pane_bytes.clone());
        all.register("plans", "Installed plans", self.plans.clone());
        all.register("generation", "Reloads and purges that have made all panes cold", self.generation.clone());
        all.register("storage_bytes", "Size of the stored objects that are known of", self.archive.bytes.clone());
        all.register("storage_objects", "Stored objects, by what happened to them", self.archive.objects.clone());
        let PushMeters { requests, samples, reconciliations } = &self.pushes;
        all.register("pushes", "Remote write requests, by the status of the reply", requests.clone());
        all.register("pushed_samples", "Pushed samples, by what became of them", samples.clone());
        all.register("reconciliations", "Comparisons of pushed samples with the store", reconciliations.clone());
        self.timings.register(&mut all);
        encode(&mut page, &all).map(|()| page)
    }
}
