//! Starts real stores and Transom on loopback, fills the stores, and judges Transom's answers by theirs.
//!
//! The harness shares no code with the product and talks to it only as a client would. Every call blocks, and
//! everything that it starts stops when its owner is dropped.

mod answer;
mod ask;
pub mod browser;
mod clickhouse;
mod client;
mod compare;
mod fleet;
mod live;
mod mock;
mod outermost;
mod pair;
pub mod postgres;
mod process;
mod programs;
mod remote_write;
mod series;
mod sql_grammar;
mod store;
mod time;
mod transom;

pub use answer::{Answer, Point, Row};
pub use ask::Ask;
pub use clickhouse::{ClickHouse, Sql, WholeServer, lint_python, python, python_driver, same_lines, same_rows};
pub use client::{Client, Reply, Route, block_on, send};
pub use compare::{judge, same_answer};
pub use fleet::Fleet;
pub use live::{Live, STALENESS};
pub use mock::Mock;
pub use pair::Pair;
pub use process::{Process, free_address};
pub use programs::{Kind, promtool};
pub use series::{Labels, Series, Value};
pub use sql_grammar::{SqlGrammar, seed_and_cases};
pub use store::{Store, StoreOptions};
pub use time::{Time, eventually, hours, millis, mins, secs};
pub use transom::{Config, Transom};
