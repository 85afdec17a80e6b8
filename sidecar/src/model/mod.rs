//! The plain values that every other part speaks in. Nothing here does I/O.

mod digest;
mod floats;
mod labels;
mod memory;
mod pattern;
mod reason;
mod remedy;
mod selector;
mod table;
mod time;

pub use digest::Digest;
pub use floats::{plain_float, write_float};
pub use labels::{Grouping, Labels, LabelsBuilder, METRIC_NAME};
pub use memory::{Budget, Relief, Reservation};
pub use pattern::Pattern;
pub use reason::{Reason, Result};
pub use selector::{Filter, MatchOp, Matcher, Selector};
pub use table::{Column, ColumnType, FOREVER, Kind, Nanos, SECOND, Table, Value};
pub use time::{Grid, Millis, Slice, Time};
