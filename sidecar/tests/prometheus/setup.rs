//! The data and servers that many tests start from.

use std::sync::mpsc::{self, Receiver};

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use reqwest::Body;
use transom_harness::{
    Ask, Config, Fleet, Kind, Mock, Pair, Route, Series, Store, StoreOptions, Time, judge, mins, secs,
};

pub const BINARY: &str = env!("CARGO_BIN_EXE_transom");

/// Where the history of [`fleet_store`] ends.
pub const END: Time = Time(Time::ORIGIN.0 + 150 * 60_000);

pub const VERSIONS: [Kind; 2] = [Kind::Prometheus3, Kind::Prometheus2];

pub const REMOTE_READ: &str = "/api/v1/read";

pub fn config() -> Config {
    Config::new(BINARY)
}

pub fn prometheus() -> StoreOptions {
    Store::options(Kind::Prometheus3)
}

/// The time `count` minutes after [`Time::ORIGIN`].
pub fn minute(count: u64) -> Time {
    Time::ORIGIN + mins(count)
}

/// A store that holds a small fleet's samples from [`Time::ORIGIN`] to [`END`].
pub fn fleet_store(options: StoreOptions) -> Result<Store> {
    let store = options.start()?;
    Fleet::new(7, 60, secs(15), Time::ORIGIN).write_until(&[&store], END)?;
    Ok(store)
}

/// Transom on default settings, in front of a [`fleet_store`].
pub fn fleet_pair() -> Result<Pair> {
    Pair::start(fleet_store(prometheus())?, &config())
}

/// Transom on default settings, in front of a store that holds `series`.
pub fn pair_with(options: StoreOptions, series: &[Series]) -> Result<Pair> {
    let store = options.start()?;
    store.write(series)?;
    Pair::start(store, &config())
}

/// An ask that a fleet answers with several rows, and Transom from panes.
pub fn busiest() -> Ask {
    Ask::instant("topk(3, sum_over_time(queue_depth[2h]))", END)
}

/// A gateway that shows each request to `observe` before it passes it to the store.
pub fn gateway(store: &Store, observe: impl Fn(&Request<Bytes>) + Send + Sync + 'static) -> Result<Mock> {
    let store = store.client.clone();
    Mock::start(move |request| {
        observe(&request);
        store.relay(request)
    })
}

/// A gateway that keeps what `note` says of each request.
pub fn recorder<T: Send + 'static>(
    store: &Store,
    note: impl Fn(&Request<Bytes>) -> Option<T> + Send + Sync + 'static,
) -> Result<(Mock, Receiver<T>)> {
    let (sender, notes) = mpsc::channel();
    // Sending fails only once the test is over.
    let gateway = gateway(store, move |request| drop(note(request).map(|note| sender.send(note))))?;
    Ok((gateway, notes))
}

pub fn response(status: StatusCode, body: impl Into<Body>) -> Result<Response<Body>> {
    Ok(Response::builder().status(status).body(body.into())?)
}

/// Checks an ask by GET and by POST, with and without gzip, each after another.
pub fn check_every_encoding(pair: &Pair, ask: &Ask, route: Route) -> Result<()> {
    for encoding in ["gzip", "identity", "gzip"] {
        for variant in [ask.by_get(), ask.clone()] {
            let reply = pair.transom.client.ask(&variant.header("Accept-Encoding", encoding))?.by(route)?;
            let used = reply.header("content-encoding").unwrap_or("identity");
            ensure!(used == encoding || used == "identity", "asked for {encoding}, got {used}");
            let reply = reply.inflated()?;
            judge(&pair.store.client, ask, &reply)?;
            ensure!(!reply.answer()?.rows.is_empty(), "{ask} has no rows");
        }
    }
    Ok(())
}

/// A parameter of a request, from its URL or its form.
pub fn parameter(request: &Request<Bytes>, name: &str) -> Option<String> {
    let in_url = form_urlencoded::parse(request.uri().query().unwrap_or("").as_bytes());
    let mut all = form_urlencoded::parse(request.body()).chain(in_url);
    all.find(|(other, _)| other == name).map(|(_, value)| value.into_owned())
}
