//! Targets that Prometheus really scrapes, and that turn slow, fail and vanish.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use http::{Response, StatusCode};
use transom_harness::{Ask, Mock, Pair, Store, StoreOptions, Time, eventually, millis, secs};

use crate::routes::{self, PATIENCE, both, judge_live};
use crate::setup::{VERSIONS, config};

const TARGETS: &str = "targets.yml";

/// Serves a target at each path. Each is sound until `troubles` is set.
pub struct Targets {
    server: Mock,
    troubles: Arc<AtomicU64>,
}

impl Targets {
    pub fn start() -> Result<Targets> {
        let (troubles, scrapes) = (Arc::new(AtomicU64::new(0)), AtomicU64::new(0));
        let troubled = troubles.clone();
        let server = Mock::start(move |request| {
            let (count, reply) =
                (scrapes.fetch_add(1, Relaxed), Response::builder().header("content-type", "text/plain"));
            match request.uri().path().strip_prefix('/').filter(|_| troubled.load(Relaxed) > 0) {
                Some("slow") => sleep(millis(800)),
                Some("stuck") => sleep(millis(1500)),
                Some("failing") => return Ok(reply.status(StatusCode::INTERNAL_SERVER_ERROR).body("".into())?),
                _ => {}
            }
            Ok(reply
                .body(format!("work_total {count}\nwork_total{{half=\"{}\"}} {}\n", count / 7 % 2, count % 7).into())?)
        })?;
        Ok(Targets { server, troubles })
    }

    fn list(&self, names: &[&str]) -> String {
        let address = self.server.url().trim_start_matches("http://");
        let entry =
            |name| format!("- {{targets: ['{address}'], labels: {{__metrics_path__: /{name}, instance: {name}}}}}\n");
        names.iter().map(entry).collect()
    }

    /// `global` holds more keys of that section, each after a comma.
    pub fn scraped_by(&self, options: StoreOptions, names: &[&str], interval: Duration, global: &str) -> StoreOptions {
        options
            .config(&format!("global: {{scrape_interval: {}ms{global}}}", interval.as_millis()))
            .config(&format!("scrape_configs: [{{job_name: work, file_sd_configs: [{{files: [{TARGETS}]}}]}}]"))
            .file(TARGETS, &self.list(names))
            .flag("--scrape.discovery-reload-interval=100ms")
    }
}

#[test]
fn slow_failing_and_vanishing_targets_give_the_stores_answers() -> Result<()> {
    let names = ["steady", "slow", "stuck", "failing", "vanishing"];
    let run = |kind| {
        let targets = Targets::start()?;
        let store = targets.scraped_by(Store::options(kind), &names, secs(1), "").start()?;
        let client = store.client.clone();
        let gateway = routes::gateway(move |request| client.relay(request))?;
        // No recheck comes to the rescue of a pane that was settled too early.
        let (pair, start) = (Pair::through(&gateway, store, &config().prometheus("recheck = '1h'"))?, Time::now());
        let follow_until = |condition: &str| {
            let mut judged = 0;
            eventually(PATIENCE, || {
                let (now, holds) = (Time::now(), pair.store.client.ask(&Ask::now(condition))?.answer()?.single());
                let ranges =
                    ["work_total", "count_over_time(work_total[1m])", "rate(work_total[5s])", "up"].map(|query| {
                        [now, now - secs(2)].map(|end| both(&Ask::range(query, start - secs(5), end, millis(250))))
                    });
                match judge_live(&pair, ranges.as_flattened().as_flattened()) {
                    Ok(count) => judged += count,
                    wrong => return Ok(wrong.map(drop)),
                }
                ensure!(holds.is_ok() && judged >= 8, "{condition}: {holds:?}, with {judged} answers judged");
                Ok(Ok(()))
            })?
        };
        follow_until("count(up == 1) == 5")?;
        targets.troubles.store(1, Relaxed);
        pair.store.process.replace_file(TARGETS, &targets.list(&names[..4]))?;
        follow_until("count(up) == 4 and count(up == 0) >= 2")?;
        targets.troubles.store(0, Relaxed);
        follow_until("count(min_over_time(up[3s]) == 1) == 4")
    };
    std::thread::scope(|scope| {
        VERSIONS
            .map(|kind| scope.spawn(move || run(kind)))
            .into_iter()
            .try_for_each(|run| run.join().expect("no panic"))
    })
}
