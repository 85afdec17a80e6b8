//! The SQL front end: reads a query, and lowers it to a plan whose leaves are rollups that the store can run.
//!
//! Nothing here knows a store. A store brings three things:
//!
//! - a [`Dialect`], for what its SQL means. Its supertrait [`Rules`](crate::plan::Rules) is all the executor sees.
//! - a `source::sql::Store`, which describes tables, runs rollups for slices of time, and reports what changed.
//! - a protocol. It writes parameters into the text, calls [`Statement::parse`] and `proxy::sql`, asks the store for
//!   the result's names and types (once for each [`Lowered::template`]), and encodes the table.
//!
//! The store's description also stands for its verdict on the text: lowering assumes a query that the store accepts.

mod aggregation;
pub mod clickhouse;
mod dialect;
mod expression;
mod formulas;
mod from;
mod lower;
mod parse;
mod pinned;
pub mod postgres;
mod scan;
mod syntax;
mod tokens;

pub use dialect::{Aggregate, Catalog, Dialect, Habits, TableInfo};
pub use lower::{Lowered, lower};
pub use parse::Statement;
pub use syntax::{Expr, Form};
pub use tokens::{LONGEST_QUERY, tokenize};
