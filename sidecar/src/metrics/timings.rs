//! How long queries take by each route, and what that spares the stores.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

const BOUNDS: [f64; 16] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0];

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Timings {
    durations: Family<Labels<2>, Histogram, fn() -> Histogram>,
    saved: Family<Labels<1>, Counter<f64, AtomicU64>>,
}

impl Default for Timings {
    fn default() -> Self {
        Self { durations: Family::new_with_constructor(|| Histogram::new(BOUNDS)), saved: Family::default() }
    }
}

impl Timings {
    pub fn observe(&self, store: &'static str, route: &'static str, seconds: f64, saved_seconds: f64) {
        self.durations.get_or_create(&[("store", store), ("route", route)]).observe(seconds);
        self.saved.get_or_create(&[("store", store)]).inc_by(saved_seconds);
    }

    pub(super) fn register(&self, all: &mut Registry) {
        let help = "Time from a query's arrival until its reply is ready, by store and route";
        all.register("query_duration_seconds", help, self.durations.clone());
        let help = "What answered queries last took the store, less what they took Transom";
        all.register("store_time_saved_seconds", help, self.saved.clone());
    }
}
