//! What the front end must be told of a store's SQL and of its tables.

use std::sync::Arc;

use super::Expr;
use crate::model::{ColumnType, Nanos, Result, Value};
use crate::plan::{Fold, Function, Leeway, Rules, TableRef};

#[derive(Clone, Copy)]
pub struct Habits {
    /// Whether a name without quotes is read in lower case.
    pub folds_names: bool,
    /// Whether an alias is seen throughout its `SELECT` and hides a column. If not, it is seen only as a whole item of
    /// `ORDER BY`, or of `GROUP BY` where no column has its name.
    pub aliases_everywhere: bool,
    /// Whether `DESC` puts NULL first. `ASC` puts it last.
    pub nulls_first_descending: bool,
    /// Whether an `ORDER BY` or a `LIMIT` after a `UNION` belongs to the last `SELECT` alone.
    pub orders_last_select: bool,
}

/// A call of an aggregate function.
pub struct Aggregate {
    /// Missing for an average, which is a sum and a count.
    pub fold: Option<Fold>,
    pub argument: Option<Expr>,
    pub condition: Option<Expr>,
    pub leeway: Option<Leeway>,
}

pub trait Dialect: Rules {
    fn grammar(&self) -> &dyn sqlparser::dialect::Dialect;

    fn habits(&self) -> Habits;

    /// Whether this node's value depends on nothing but its arguments and the caller's scope. The store evaluates
    /// such nodes for single rows. It is not asked of columns, subqueries or aggregates.
    fn is_deterministic(&self, node: &Expr) -> bool;

    /// Nothing if the node is no call of an aggregate function.
    fn aggregate(&self, node: &Expr) -> Option<Result<Aggregate>>;

    /// What Transom computes for a call of a named function, or for a cast, above an aggregation.
    fn function(&self, node: &Expr) -> Option<Function>;

    /// The value and the type of a literal.
    fn constant(&self, node: &Expr) -> Option<(Value, ColumnType)>;

    /// The text of an instant, given in seconds since the Unix epoch.
    fn moment(&self, seconds: i64) -> String;

    /// The name by which `ORDER BY` knows an item without an alias, if it is more than a column.
    fn implied_name(&self, _node: &Expr) -> Option<String> {
        None
    }

    /// Text of the same meaning for a constant whose spelling moves with the clock more often than its value does.
    fn steadied(&self, _node: &Expr) -> Option<String> {
        None
    }
}

pub struct TableInfo {
    pub table: TableRef,
    pub columns: Vec<String>,
    /// The columns that can slice the table by time. Those in its keys come first.
    pub times: Vec<String>,
}

/// The store's tables, as one caller sees them. Calls may block.
pub trait Catalog {
    /// Fails for anything whose changes cannot be tracked.
    fn table(&self, name: &[String]) -> Result<Arc<TableInfo>>;

    /// The instant that `bound` stands for when it is compared with a time column. It has no columns, and may read the
    /// clock. Nothing if it is no such instant, and then the comparison is a filter like any other.
    fn instant(&self, table: &TableInfo, column: &str, bound: &Expr) -> Result<Option<Nanos>>;
}
