//! What the store's version and settings say about its answers, and about when samples may arrive.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::model::{Millis, Time};
use crate::plan::Semantics;
use crate::promql::duration_millis;

/// Feature flags that leave the meaning of a float query, and of remote read, as it is.
const HARMLESS_FEATURES: &str = "auto-gomaxprocs auto-gomemlimit auto-reload-config concurrent-rule-eval \
    created-timestamp-zero-ingestion delayed-compaction exemplar-storage expand-external-labels extra-scrape-metrics \
    memory-snapshot-on-shutdown metadata-wal-records native-histograms new-service-discovery-manager \
    no-default-scrape-port old-ui ooo-native-histograms otlp-deltatocumulative otlp-write-receiver promql-at-modifier \
    promql-duration-expr promql-experimental-functions promql-negative-offset promql-per-step-stats \
    remote-write-receiver use-uncached-io";
/// Each external label doubles the queries in a remote read.
const MOST_EXTERNAL_LABELS: usize = 6;
/// For commits, and for clocks that differ a little.
const SLACK: Millis = 2_000;
/// Other stores take pushed samples, and say nothing of how late they come.
const SETTLE_OF_OTHERS: Millis = 300_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// A Prometheus whose answers panes reproduce.
    Known,
    /// A Prometheus of another version, or with settings that change its answers.
    Prometheus,
    /// VictoriaMetrics, Thanos, Mimir, a Prometheus that reads from another store, or a store that does not say.
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub engine: Engine,
    pub version: (u32, u32),
    pub lookback: Millis,
    pub subquery_step: Millis,
    pub max_samples: usize,
    pub timeout: Millis,
    pub external_labels: Vec<(String, String)>,
    /// How long after its time a sample is committed, at the latest.
    pub settle: Millis,
    /// How far behind its newest sample the store still takes samples in order.
    pub appendable: Millis,
    /// The same for samples out of order.
    pub out_of_order: Millis,
}

#[derive(Deserialize)]
pub struct BuildInfo {
    version: String,
}

#[derive(Deserialize)]
pub struct ConfigText {
    yaml: String,
}

pub type Flags = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    global: Global,
    scrape_configs: Vec<Scrape>,
    rule_files: Vec<String>,
    remote_read: Vec<serde::de::IgnoredAny>,
    storage: BTreeMap<String, BTreeMap<String, serde_norway::Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Global {
    scrape_timeout: String,
    evaluation_interval: String,
    rule_query_offset: String,
    external_labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Scrape {
    scrape_interval: String,
    scrape_timeout: String,
}

/// A setting that is left out is zero.
fn millis(text: &str) -> Option<Millis> {
    if text.is_empty() { Some(0) } else { duration_millis(text) }
}

impl Profile {
    /// Prometheus 3 under its default settings.
    pub const USUAL: Self = Self {
        engine: Engine::Known,
        version: (3, 5),
        lookback: 300_000,
        subquery_step: 60_000,
        max_samples: 50_000_000,
        timeout: 120_000,
        external_labels: Vec::new(),
        settle: 12_000,
        appendable: 3_600_000,
        out_of_order: 0,
    };

    pub fn of(pages: Option<(BuildInfo, Flags, ConfigText)>) -> Self {
        let found = pages.and_then(|(build, flags, config)| Self::of_prometheus(&build, &flags, &config));
        found.unwrap_or(Self { engine: Engine::Other, settle: SETTLE_OF_OTHERS, ..Self::USUAL })
    }

    fn of_prometheus(build: &BuildInfo, flags: &Flags, config: &ConfigText) -> Option<Self> {
        let mut numbers = build.version.split('.').map(|number| number.parse::<u32>().ok());
        let version = (numbers.next()??, numbers.next()??);
        let Config { global, scrape_configs, rule_files, remote_read, storage } =
            serde_norway::from_str(&config.yaml).ok()?;
        // Such a store answers with samples that its own signals and intervals say nothing of.
        remote_read.is_empty().then_some(())?;
        let mut settle = millis(&global.scrape_timeout)?;
        for scrape in &scrape_configs {
            // The stale markers of a removed target come a little more than an interval late.
            settle = settle.max(millis(&scrape.scrape_timeout)?).max(millis(&scrape.scrape_interval)? * 11 / 10);
        }
        let subquery_step = millis(&global.evaluation_interval).filter(|&step| step > 0)?;
        if !rule_files.is_empty() {
            settle = settle.max(subquery_step + millis(&global.rule_query_offset)?);
        }
        let window = storage.get("tsdb").and_then(|tsdb| tsdb.get("outofordertimewindow")?.as_i64());
        let mut features = flags.get("enable-feature")?.split(',').map(str::trim).filter(|name| !name.is_empty());
        let is_known = (version == (2, 53) || version.0 == 3)
            && features.all(|name| HARMLESS_FEATURES.split(' ').any(|harmless| harmless == name))
            && global.external_labels.len() <= MOST_EXTERNAL_LABELS;
        Some(Self {
            engine: if is_known { Engine::Known } else { Engine::Prometheus },
            version,
            lookback: millis(flags.get("query.lookback-delta")?).filter(|&lookback| lookback > 0)?,
            subquery_step,
            max_samples: flags.get("query.max-samples")?.parse().ok()?,
            timeout: millis(flags.get("query.timeout")?)?,
            external_labels: global.external_labels.into_iter().filter(|(_, value)| !value.is_empty()).collect(),
            settle: settle + SLACK,
            appendable: millis(flags.get("storage.tsdb.min-block-duration")?)? / 2,
            out_of_order: window.unwrap_or_default(),
        })
    }

    pub fn is_before_3(&self) -> bool {
        self.version.0 < 3
    }

    /// `query` is the start and end of the request.
    pub fn semantics(&self, lookback: Option<Millis>, query: (Time, Time)) -> Semantics {
        Semantics {
            lookback: lookback.unwrap_or(self.lookback),
            subquery_step: self.subquery_step,
            closed_windows: self.is_before_3(),
            compensated_sums: !self.is_before_3(),
            stepwise_parameters: self.version >= (3, 5),
            query,
        }
    }
}
