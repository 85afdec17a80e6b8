//! Prometheus with a fleet whose pods come and go. Each dashboard is a tenant of its own.

use anyhow::Result;
use transom_harness::{Ask, Config, Fleet, Kind, Reply, Store, Time, Transom, hours, mins, same_answer, secs};

use super::{Question, Scene, Trial, Viewer};
use crate::site;

const PODS: usize = 2000;

pub struct Site(Store);

fn ask(Question { dashboard, panel, end, waits }: Question) -> Ask {
    let range = |query| Ask::range(query, end.floor(mins(1)) - hours(2), end.floor(mins(1)), mins(1));
    let ask = match panel {
        0 => Ask::instant("topk(10, sum_over_time(queue_depth[2h]))", end),
        1 => Ask::instant("sum by (service) (increase(jobs_total[2h]))", end),
        2 => range("sum by (zone) (rate(jobs_total[5m]))"),
        _ => range("histogram_quantile(0.9, sum by (tier, le) (rate(job_seconds_bucket[5m])))"),
    };
    if waits { ask.wait() } else { ask }.tenant(dashboard)
}

pub(super) fn route_of(reply: &Reply) -> String {
    reply.reason().or(reply.header("x-transom-route")).unwrap_or_default().into()
}

impl Scene for Site {
    const PANELS: usize = 4;

    fn start(seed: u64) -> Result<(Self, impl FnMut(Time) -> Result<()> + Send)> {
        let store = site::start_store(Kind::Prometheus3)?;
        let mut fleet = Fleet::new(seed, PODS, secs(15), Time::now() - mins(130));
        fleet.write_until(&[&store], Time::now())?;
        let write = store.writing();
        Ok((Self(store), move |until| write(&fleet.advance(until))))
    }

    fn in_front(&self, config: &Config) -> Result<Transom> {
        config.start(self.0.url())
    }

    fn viewer(&self, transom: &Transom) -> Result<Viewer> {
        let (transom, store) = (transom.client.clone(), self.0.client.clone());
        Ok(Box::new(move |question| {
            let ask = ask(question);
            let (own, truth) = (transom.ask(&ask)?.ok()?, store.ask(&ask)?.ok()?);
            let verdict = anyhow::Context::context(same_answer(&store, &ask, &truth, &own), ask.to_string());
            Ok(Trial { route: route_of(&own), transom: own.elapsed, store: truth.elapsed, verdict })
        }))
    }

    fn crash(&mut self) -> Result<()> {
        self.0.process.start_again(|| self.0.client.get("/-/ready")?.ok().map(drop))
    }
}
