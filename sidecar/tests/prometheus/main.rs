//! Black-box tests of the `transom` binary in front of real Prometheus and VictoriaMetrics.
//!
//! The store judges every answer, and tests assert the route too: a forwarded query always agrees with the store.

mod access;
mod command_line;
mod crowds;
mod faults;
mod freshness;
mod history;
mod limits;
mod panes;
mod plans;
mod proxy;
mod pushes;
mod random;
mod replicas;
mod routes;
mod scrapes;
mod script;
mod setup;
mod sketches;
mod steps;
mod traps;
