//! Lowers a `SELECT` that aggregates. On a stored table, the store runs the aggregation slice by slice.

use std::sync::Arc;

use super::Aggregate;
use super::formulas::Formulas;
use super::from::{Input, Rows};
use super::lower::{Clauses, Lowering, place_of};
use super::syntax::{Expr, Form};
use crate::model::{Reason, Result};
use crate::plan::{
    Fold, Folding, Formula, Function, JoinKind, Leeway, Measure, Merge, Method, NodeId, Relation, Rollup,
};

/// One aggregate that has to be computed.
struct Part {
    fold: Fold,
    argument: Option<Expr>,
    condition: Option<Expr>,
    leeway: Option<Leeway>,
}

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Key(usize),
    Part(usize),
}

/// The keys and aggregates that a `SELECT` mentions. Until all are known, a column is a place in `slots`.
pub struct Grouped {
    keys: Vec<Expr>,
    parts: Vec<Part>,
    slots: Vec<Slot>,
    is_stored: bool,
}

impl Part {
    fn is_like(&self, other: &Self) -> bool {
        let alike = |one: &Option<Expr>, other: &Option<Expr>| match (one, other) {
            (Some(one), Some(other)) => one.is_like(other),
            _ => one.is_none() && other.is_none(),
        };
        (&self.fold, self.leeway) == (&other.fold, other.leeway)
            && alike(&self.argument, &other.argument)
            && alike(&self.condition, &other.condition)
    }
}

impl Grouped {
    pub fn lower(lowering: &mut Lowering, input: Input, clauses: &Clauses) -> Result<NodeId> {
        let is_stored = matches!(input, Input::Stored(..));
        let mut grouped = Self { keys: Vec::new(), parts: Vec::new(), slots: Vec::new(), is_stored };
        for key in &clauses.group {
            place_of(&mut grouped.keys, key.clone(), Expr::is_like);
        }
        let mut formulas = Formulas::new(lowering, Box::new(|lowering, node| grouped.leaf(lowering, node)));
        let columns = clauses.columns.iter().map(|expr| formulas.of(expr)).collect::<Result<Vec<_>>>()?;
        let having = clauses.having.as_ref().map(|expr| formulas.of(expr)).transpose()?;
        let subqueries = formulas.subqueries();
        let (mut node, places) = match input {
            Input::Stored(..) if grouped.keys.is_empty() && grouped.parts.is_empty() => {
                return Err(Reason::Unsupported);
            }
            Input::Stored(table, _) => {
                let (rollup, window) = lowering.scan(&table, &clauses.conditions)?;
                grouped.in_the_store(lowering, rollup, window)?
            }
            Input::Rows(rows) => {
                let rows = lowering.filtered(rows, clauses.conditions.iter())?;
                grouped.over_rows(lowering, &rows)?
            }
        };
        let placed = |formula: &Formula| {
            formula.with_columns(&|slot| match grouped.slots[slot] {
                Slot::Key(key) => Formula::Column(key),
                Slot::Part(part) => Formula::Column(places[part]),
            })
        };
        if let Some(having) = having {
            node = lowering.add(Relation::Filter(placed(&having)), [&[node], &subqueries[..]].concat())?;
        }
        lowering.add(Relation::Project(columns.iter().map(placed).collect()), [&[node], &subqueries[..]].concat())
    }

    fn column(&mut self, slot: Slot) -> Formula {
        Formula::Column(place_of(&mut self.slots, slot, Slot::eq))
    }

    fn leaf(&mut self, lowering: &Lowering, node: &Expr) -> Result<Option<Formula>> {
        if let Some(aggregate) = lowering.dialect.aggregate(node) {
            let Aggregate { fold, argument, condition, leeway } = aggregate?;
            let mut part = |fold| {
                let part = Part { fold, argument: argument.clone(), condition: condition.clone(), leeway };
                let place = place_of(&mut self.parts, part, Part::is_like);
                self.column(Slot::Part(place))
            };
            let average = [Merge::Sum, Merge::Count].map(Fold::Merge);
            return Ok(Some(match fold {
                Some(fold) => part(fold),
                None => Formula::call(Function::Average, average.map(part)),
            }));
        }
        // What follows from the keys splits no group, so the store can compute it as one more key.
        let follows = self.is_stored && !self.keys.is_empty() && self.follows(node) && lowering.is_for_the_store(node);
        if follows || self.keys.iter().any(|key| key.is_like(node)) {
            let key = place_of(&mut self.keys, node.clone(), Expr::is_like);
            return Ok(Some(self.column(Slot::Key(key))));
        }
        if matches!(node.form, Form::Column(_)) { Err(Reason::Unsupported) } else { Ok(None) }
    }

    fn follows(&self, node: &Expr) -> bool {
        self.keys.iter().any(|key| key.is_like(node))
            || !matches!(node.form, Form::Column(_)) && node.arguments.iter().all(|argument| self.follows(argument))
    }

    /// The groups, and the column of each part. One rollup holds all parts that merge. Each other part needs every
    /// value with its count, and so a rollup of its own.
    fn in_the_store(&self, lowering: &mut Lowering, mut groups: Rollup, window: usize) -> Result<(NodeId, Vec<usize>)> {
        for key in &self.keys {
            let text = lowering.for_the_store(key, &mut groups.reads)?;
            groups.keys.push(text);
        }
        let read = |rollup| Relation::Read { rollup: Arc::new(rollup), window, method: Method::Exact };
        let (keys, mut merged, mut places) = (self.keys.len(), groups.clone(), vec![0; self.parts.len()]);
        let mut tables = Vec::new();
        for (place, part) in self.parts.iter().enumerate() {
            let mut own = groups.clone();
            let rollup = if matches!(part.fold, Fold::Merge(_)) { &mut merged } else { &mut own };
            let mut text = |expr: &Option<Expr>| {
                expr.as_ref().map(|expr| lowering.for_the_store(expr, &mut rollup.reads)).transpose()
            };
            let (argument, condition) = (text(&part.argument)?, text(&part.condition)?);
            if let Fold::Merge(merge) = part.fold {
                places[place] =
                    keys + place_of(&mut merged.measures, Measure { merge, argument, condition }, Measure::eq);
                continue;
            }
            own.keys.push(argument.ok_or(Reason::Unsupported)?);
            own.counts_values = matches!(part.fold, Fold::Distinct | Fold::Frequent(_));
            own.measures.push(Measure { merge: Merge::Count, argument: None, condition });
            let (fold, leeway) = (part.fold.clone(), part.leeway);
            let folds = vec![Folding { fold, argument: Some(keys), weight: Some(keys + 1), leeway }];
            let values = lowering.add(read(own), [])?;
            tables.push((place, lowering.add(Relation::Aggregate { keys, folds }, [values])?));
        }
        let (mut width, mut whole) = (0, None);
        if !merged.measures.is_empty() || tables.is_empty() {
            (width, whole) = (merged.width(), Some(lowering.add(read(merged), [])?));
        }
        for (place, table) in tables {
            let on = (0..keys).map(|key| (key, key)).collect();
            let join = Relation::Join { kind: JoinKind::Groups, on, unites_keys: false, condition: None };
            whole = Some(whole.map_or(Ok(table), |left| lowering.add(join, [left, table]))?);
            (places[place], width) = (width + keys, width + keys + 1);
        }
        Ok((whole.ok_or(Reason::Internal)?, places))
    }

    fn over_rows(&self, lowering: &mut Lowering, rows: &Rows) -> Result<(NodeId, Vec<usize>)> {
        let mut formulas = Formulas::over(lowering, &rows.fields);
        let mut columns = self.keys.iter().map(|key| formulas.of(key)).collect::<Result<Vec<_>>>()?;
        let mut folds = Vec::new();
        for Part { fold, argument, condition, leeway } in &self.parts {
            let mut column = |formula: Option<Formula>| formula.map(|new| place_of(&mut columns, new, Formula::eq));
            let argument = column(argument.as_ref().map(|expr| formulas.of(expr)).transpose()?);
            // As a weight, a condition must be 0 or 1.
            let as_weight = |formula| Formula::call(Function::Not, [Formula::call(Function::Not, [formula])]);
            let weight = column(condition.as_ref().map(|expr| formulas.of(expr).map(as_weight)).transpose()?);
            folds.push(Folding { fold: fold.clone(), argument, weight, leeway: *leeway });
        }
        let (keys, inputs) = (self.keys.len(), formulas.inputs(rows.node));
        let projected = lowering.add(Relation::Project(columns), inputs)?;
        let node = lowering.add(Relation::Aggregate { keys, folds }, [projected])?;
        Ok((node, (keys..keys + self.parts.len()).collect()))
    }
}
