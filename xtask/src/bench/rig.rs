//! Two stores that hold the same live data, and the timing of one ask on them and on Transom.

use std::time::Duration;

use anyhow::Result;
use transom_harness::{Ask, Fleet, Kind, Live, Reply, Store, Transom, same_answer, secs};

use crate::{interrupt, site};

pub struct Rig {
    // Declared first, so that writing stops before the stores do.
    pub live: Live,
    pub prometheus: Store,
    pub victoria: Store,
}

/// One ask, as each server answered it.
#[derive(Clone)]
pub struct Trial {
    pub transom: Reply,
    pub prometheus: Reply,
    pub victoria: Duration,
    /// What to say of Transom's answer, or `None` if it was wrong.
    pub verdict: Option<String>,
}

impl Rig {
    pub fn start(fleet: Fleet) -> Result<Rig> {
        let (prometheus, victoria) = (site::start_store(Kind::Prometheus3)?, site::start_store(Kind::VictoriaMetrics)?);
        let live = site::populate(fleet, &[&prometheus, &victoria])?;
        // Compaction would slow whatever is timed first.
        prometheus.await_compaction()?;
        Ok(Rig { live, prometheus, victoria })
    }

    /// Has Transom build its panes and VictoriaMetrics fill its cache.
    pub fn warm(&self, transom: &Transom, ask: &Ask) -> Result<()> {
        interrupt::check()?;
        transom.client.ask(&ask.wait())?.ok()?;
        self.victoria.client.ask(ask)?.ok().map(drop)
    }

    /// Lets `max_staleness` pass, so that Transom must look at the store again as it would for a real refresh.
    pub fn pause(&self) -> Result<()> {
        std::thread::sleep(secs(1));
        interrupt::check()
    }

    /// Times the ask on both stores, and judges Transom's reply by Prometheus's. VictoriaMetrics gives functions other
    /// meanings, so its answer is not compared.
    pub fn against_stores(&self, ask: &Ask, transom: Reply) -> Result<Trial> {
        self.judged_by(ask, transom, |truth, reply| {
            same_answer(&self.prometheus.client, ask, truth, reply).map(|()| "same".into())
        })
    }

    /// The same, with a `judge` that takes Prometheus's reply and Transom's.
    pub fn judged_by(
        &self,
        ask: &Ask,
        transom: Reply,
        judge: impl Fn(&Reply, &Reply) -> Result<String>,
    ) -> Result<Trial> {
        let prometheus = self.prometheus.client.ask(ask)?.ok()?;
        let victoria = self.victoria.client.ask(ask)?.ok()?.elapsed;
        let verdict = verdict(ask, judge(&prometheus, &transom));
        Ok(Trial { transom, prometheus, victoria, verdict })
    }
}

/// Reports a wrong answer, and lets the benchmark go on.
pub fn verdict(ask: &Ask, comparison: Result<String>) -> Option<String> {
    comparison.inspect_err(|error| eprintln!("Wrong answer to {ask}: {error:#}")).ok()
}
