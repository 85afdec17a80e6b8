//! Black-box tests of the commands beside `serve`, and of the documents and examples that describe them.

mod check;
mod documents;
mod examples;
mod promql;
mod settings;
mod setup;
mod sql;
mod tls;
