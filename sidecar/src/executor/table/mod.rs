//! The operators on tables.

mod aggregate;
mod arithmetic;
mod certified;
mod distinct;
mod exact;
mod formula;
mod interior;
mod join;
mod join_size;
mod leaves;
mod order;
mod quantiles;
mod scan;
mod shortlist;
mod sieve;
mod sketch_pane;
mod sketched;
mod tiles;
mod words;

use std::sync::Arc;

pub use certified::MAY_WRAP;
pub use leaves::{prepare_tables, read_tables};
pub use scan::{Cover, Fetch, Step, TableScan, Tables};

use self::formula::Evaluator;
use super::Context;
use crate::model::{Column, Reason, Result, Table};
use crate::panes::{Held, Weigh};
use crate::plan::{Function, Relation, Rules};

pub type Rows = Arc<Held<Table>>;

impl Weigh for Table {
    fn bytes(&self) -> usize {
        Table::bytes(self)
    }
}

/// Any operator but a read.
pub fn apply(context: &Context, tables: &Tables, relation: &Relation, inputs: &[Rows]) -> Result<Rows> {
    let (rules, inputs): (_, Vec<&Table>) = (tables.rules, inputs.iter().map(|input| &***input).collect());
    let computed = match relation {
        Relation::Project(formulas) => formulas.iter().map(|formula| formula.size()).sum(),
        Relation::Filter(formula) => formula.size(),
        Relation::Aggregate { folds, .. } => folds.len(),
        _ => 0,
    };
    let cells: usize = inputs.iter().map(|input| input.rows * (input.columns.len() + computed + 2)).sum();
    let _room = context.store.reserve(cells * size_of::<crate::model::Value>())?;
    let evaluator = Evaluator { rules, inputs: &inputs };
    context.store.hold(match relation {
        Relation::Read { .. } => return Err(Reason::Internal),
        Relation::Project(formulas) => {
            let columns = formulas.iter().map(|formula| evaluator.column(formula)).collect::<Result<_>>()?;
            Table { columns, rows: inputs[0].rows }
        }
        Relation::Filter(formula) => inputs[0].take(&evaluator.rows_where(formula)?),
        Relation::Aggregate { keys, folds } => aggregate::aggregate(context, rules, inputs[0], *keys, folds)?,
        Relation::Sort(keys) => order::sort(tables, inputs[0], keys)?,
        Relation::Limit { by, offset, count } => order::limit(inputs[0], by, *offset, count.unwrap_or(usize::MAX)),
        Relation::Join { kind, on, unites_keys, condition } => {
            let join = join::Join { rules, kind: *kind, on, unites_keys: *unites_keys, condition: condition.as_ref() };
            join.of(context, inputs[0], inputs[1])?
        }
        Relation::JoinSize(sketch) => join_size::estimate(context, rules, sketch, [inputs[0], inputs[1]])?,
        Relation::Union => union(rules, &inputs)?,
    })
}

fn union(rules: &dyn Rules, parts: &[&Table]) -> Result<Table> {
    let column = |place: usize| {
        let columns = parts.iter().map(|part| part.columns.get(place).ok_or(Reason::StoreVerdict));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let types: Vec<_> = columns.iter().map(|column| column.of).collect();
        let kind = rules.call_type(Function::Coalesce, &types)?.kind;
        let values = columns.iter().flat_map(|column| &column.values).map(|value| arithmetic::widen(value, kind));
        Ok(Column::new(kind.or_null(types.iter().any(|of| of.nullable)), values.collect::<Result<_>>()?))
    };
    (0..parts[0].columns.len()).map(column).collect::<Result<_>>().map(Table::new)
}
