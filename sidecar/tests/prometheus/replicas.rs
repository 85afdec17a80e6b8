//! One URL in front of two unlike Prometheus servers. Every answer is wholly one's or the other's.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Result, ensure};
use transom_harness::{Ask, Fleet, Mock, Reply, Route, Series, Store, Time, Transom, eventually, judge, mins, secs};

use crate::routes::{self, PATIENCE, QUICK_RECHECK, both};
use crate::setup::{END, REMOTE_READ, config, minute, prometheus};

/// Picks the replica for the next request or connection.
type Policy = Box<dyn FnMut() -> usize + Send>;

#[derive(Clone)]
struct Balancer(Arc<Mutex<Policy>>);

impl Balancer {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(Box::new(|| 0))))
    }

    fn set(&self, policy: Policy) {
        *self.0.lock().expect("no panic") = policy;
    }

    fn pick(&self) -> usize {
        self.0.lock().expect("no panic")()
    }

    fn for_each_request(&self, stores: &[Store; 2]) -> Result<Mock> {
        let (balancer, clients) = (self.clone(), stores.each_ref().map(|store| store.client.clone()));
        routes::gateway(move |request| clients[balancer.pick()].relay(request))
    }

    /// Gives its URL. Its threads last as long as the tests.
    fn for_each_connection(&self, gateways: &[Mock; 2]) -> Result<String> {
        let (balancer, listener) = (self.clone(), TcpListener::bind("127.0.0.1:0")?);
        let addresses = gateways.each_ref().map(|gateway| gateway.url().trim_start_matches("http://").to_owned());
        let url = format!("http://{}", listener.local_addr()?);
        thread::spawn(move || -> Result<()> {
            loop {
                let (front, back) = (listener.accept()?.0, TcpStream::connect(&addresses[balancer.pick()])?);
                for (mut from, mut to) in [(front.try_clone()?, back.try_clone()?), (back, front)] {
                    to.set_nodelay(true)?;
                    thread::spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
                }
            }
        });
        Ok(url)
    }
}

fn in_turn() -> Policy {
    let turns = AtomicUsize::new(1);
    Box::new(move || turns.fetch_add(1, Relaxed) % 2)
}

fn at_random() -> Policy {
    let mut rng = fastrand::Rng::with_seed(1);
    Box::new(move || rng.usize(..2))
}

/// Each has a series of its own. If they are `twins`, the rest is alike, so that hardly a sample tells them apart.
fn replicas(labels: [&str; 2], twins: bool) -> Result<[Store; 2]> {
    let [one, other] = [0, 1].map(|place| {
        let store = prometheus().config(&format!("global: {{external_labels: {{{}}}}}", labels[place])).start()?;
        let mut all = Fleet::new(if twins { 7 } else { 7 + place as u64 }, 10, secs(15), Time::ORIGIN).advance(END);
        all.push(Series::new(r#"queue_depth{zone="zenith"}"#).every(minute(0), mins(1), [place as f64 + 1.0; 150]));
        store.write(&all).map(|()| store)
    });
    Ok([one?, other?])
}

fn until(last: u64) -> Ask {
    Ask::range("sum(sum_over_time(queue_depth[5m]))", minute(10), minute(last), mins(1)).wait()
}

/// The reply, and which replica's answer it is.
fn unmixed(transom: &Transom, stores: &[Store; 2], ask: &Ask) -> Result<(Reply, usize)> {
    let reply = transom.client.ask(ask)?;
    let whose = stores.iter().position(|store| judge(&store.client, ask, &reply).is_ok());
    ensure!(whose.is_some(), "the answer by {:?} to {ask} is neither replica's", reply.route());
    Ok((reply, whose.unwrap_or_default()))
}

fn check_forwarded(transom: &Transom, stores: &[Store; 2]) -> Result<()> {
    for (ask, _) in [100, 140, 145].into_iter().flat_map(|last| both(&until(last))) {
        unmixed(transom, stores, &ask)?;
    }
    both(&until(150)).iter().try_for_each(|(ask, _)| unmixed(transom, stores, ask)?.0.because("replicas").map(drop))
}

fn check_served_by(transom: &Transom, stores: &[Store; 2], last: u64, replica: usize) -> Result<()> {
    both(&until(last)).iter().try_for_each(|(ask, route)| {
        eventually(PATIENCE, || match unmixed(transom, stores, ask) {
            Ok((reply, whose)) => reply.by(*route).map(|_| Ok(whose)),
            Err(wrong) => Ok(Err(wrong)),
        })?
        .map(|whose| assert_eq!(whose, replica))
    })
}

#[test]
fn a_balanced_pair_is_forwarded_to_from_the_start() -> Result<()> {
    for labels in [["", ""], ["replica: a", "replica: b"]] {
        let (stores, balancer) = (replicas(labels, true)?, Balancer::new());
        let [one, other] = stores
            .each_ref()
            .map(|store| store.client.clone())
            .map(|client| routes::gateway(move |it| client.relay(it)));
        let (gateways, per_request) = ([one?, other?], balancer.for_each_request(&stores)?);
        for url in [per_request.url(), &balancer.for_each_connection(&gateways)?] {
            for policy in [in_turn(), at_random()] {
                balancer.set(policy);
                let transom = config().start(url)?;
                unmixed(&transom, &stores, &until(50))?.0.by(Route::Upstream)?;
                check_forwarded(&transom, &stores)?;
            }
        }
    }
    Ok(())
}

#[test]
fn a_replica_that_takes_over_or_joins_is_not_mixed_in() -> Result<()> {
    for (labels, twins) in [(["", ""], true), (["", ""], false), (["replica: a", "replica: b"], true)] {
        let (stores, balancer) = (replicas(labels, twins)?, Balancer::new());
        let gateway = balancer.for_each_request(&stores)?;
        let transom = config().start(gateway.url())?;
        check_served_by(&transom, &stores, 50, 0)?;
        balancer.set(Box::new(|| 1));
        check_served_by(&transom, &stores, 70, 1)?;
        balancer.set(in_turn());
        for (ask, _) in both(&until(130)) {
            unmixed(&transom, &stores, &ask)?;
        }
        check_forwarded(&transom, &stores)?;
    }
    Ok(())
}

#[test]
fn a_request_that_alone_goes_astray_is_caught_by_its_content() -> Result<()> {
    for (labels, twins) in [(["", ""], false), (["replica: a", "replica: b"], true)] {
        let (stores, astray) = (replicas(labels, twins)?, Arc::new(AtomicUsize::new(0)));
        let (clients, next) = (stores.each_ref().map(|store| store.client.clone()), astray.clone());
        let gateway = routes::gateway(move |request| {
            let has_samples = [REMOTE_READ, "/api/v1/query_range"].contains(&request.uri().path());
            clients[if has_samples { next.swap(0, Relaxed) } else { 0 }].relay(request)
        })?;
        let transom = config().start(gateway.url())?;
        check_served_by(&transom, &stores, 50, 0)?;
        for (ask, _) in both(&until(140)) {
            astray.store(1, Relaxed);
            unmixed(&transom, &stores, &ask)?.0.by(Route::Upstream)?;
        }
        check_served_by(&transom, &stores, 140, 0)?;
    }
    Ok(())
}

#[test]
fn panes_return_once_one_replica_is_left() -> Result<()> {
    let (stores, balancer) = (replicas(["", ""], false)?, Balancer::new());
    let gateway = balancer.for_each_request(&stores)?;
    let transom = config().prometheus(QUICK_RECHECK).start(gateway.url())?;
    balancer.set(in_turn());
    unmixed(&transom, &stores, &until(50))?.0.because("replicas")?;
    balancer.set(Box::new(|| 1));
    check_served_by(&transom, &stores, 50, 1)
}
