//! Transom's own metrics.

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type Labelled<const N: usize> = Family<[(&'static str, &'static str); N], Counter>;

pub struct Metrics {
    registry: Registry,
    requests: Labelled<2>,
    steps: Labelled<1>,
    pub store_reads: Counter,
    pub pane_bytes: Gauge,
    pub plans: Gauge,
    pub archive: crate::archive::Meters,
}

impl Default for Metrics {
    fn default() -> Self {
        let (requests, steps, store_reads, pane_bytes, plans): (Labelled<2>, Labelled<1>, Counter, Gauge, Gauge) =
            Default::default();
        let mut registry = Registry::with_prefix("transom");
        registry.register("requests", "Requests by route, and by the reason for forwarding", requests.clone());
        registry.register("steps", "Steps of range queries, by whether they were computed or reused", steps.clone());
        registry.register("store_reads", "Reads from a store to fill or check panes", store_reads.clone());
        registry.register("pane_bytes", "Memory held by panes and running queries", pane_bytes.clone());
        registry.register("plans", "Installed plans", plans.clone());
        let archive = crate::archive::Meters::default();
        registry.register("storage_bytes", "Size of the stored objects that are known of", archive.bytes.clone());
        registry.register("storage_objects", "Stored objects, by what happened to them", archive.objects.clone());
        Self { registry, requests, steps, store_reads, pane_bytes, plans, archive }
    }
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

    /// In the OpenMetrics text format.
    pub fn page(&self) -> Result<String, std::fmt::Error> {
        let mut page = String::new();
        encode(&mut page, &self.registry).map(|()| page)
    }
}
