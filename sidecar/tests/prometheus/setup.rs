//! The data and servers that many tests start from.

use anyhow::Result;
use bytes::Bytes;
use http::Request;
use transom_harness::{Ask, Config, Fleet, Kind, Mock, Pair, Store, StoreOptions, Time, mins, secs};

pub const BINARY: &str = env!("CARGO_BIN_EXE_transom");

/// Where the history of [`fleet_store`] ends.
pub const END: Time = Time(Time::ORIGIN.0 + 150 * 60_000);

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

/// A parameter of a request, from its URL or its form.
pub fn parameter(request: &Request<Bytes>, name: &str) -> Option<String> {
    let in_url = form_urlencoded::parse(request.uri().query().unwrap_or("").as_bytes());
    let mut all = form_urlencoded::parse(request.body()).chain(in_url);
    all.find(|(other, _)| other == name).map(|(_, value)| value.into_owned())
}
