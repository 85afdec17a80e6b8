//! Transom, a query accelerator. `docs/architecture.md` says what each part does and must never know.

mod agreement;
mod archive;
pub mod cli;
mod config;
pub mod executor;
mod metrics;
pub mod model;
pub mod panes;
pub mod plan;
pub mod planner;
pub mod plugins;
pub mod promql;
mod proxy;
mod source;
mod sql;
mod text;
mod tls;
mod trial;
mod workload;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
