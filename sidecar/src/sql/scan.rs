//! Splits the conditions on a stored table into a window of time and the filters that the store applies.

use super::TableInfo;
use super::lower::{Lowering, place_of};
use super::pinned::Comparison;
use super::syntax::{Expr, Form};
use crate::model::{FOREVER, Nanos, Reason, Result, Slice};
use crate::plan::Rollup;

impl Lowering<'_> {
    /// A rollup without keys or measures, and the number of its window.
    pub fn scan(&mut self, table: &TableInfo, conditions: &[Expr]) -> Result<(Rollup, usize)> {
        let conditions: Vec<_> = conditions.iter().flat_map(Expr::conjuncts).collect();
        for time in &table.times {
            let (mut window, mut filters, mut bounds) = (Slice::new(Nanos::MIN, FOREVER), Vec::new(), Vec::new());
            let mut comparisons = Vec::new();
            for &condition in &conditions {
                match self.range(table, time, condition)? {
                    Some(range) => {
                        window = window.intersection(range);
                        let sides = condition.arguments.iter().filter(|side| !side.has_columns());
                        // A bound that came from an alias may be a column of the result too.
                        let is_in_place = |side: &&Expr| side.nodes().all(|node| is_within(node, condition));
                        bounds.extend(sides.filter(is_in_place).map(|side| side.range.clone()));
                        let column = condition.arguments.iter().filter(is_in_place).find(|side| side.has_columns());
                        comparisons.extend(column.map(|column| (condition.range.clone(), column.range.clone())));
                    }
                    None => filters.push(condition),
                }
            }
            if window.start == Nanos::MIN {
                continue;
            }
            let mut rollup = Rollup {
                table: table.table.clone(),
                time: time.clone(),
                filters: Vec::new(),
                keys: Vec::new(),
                measures: Vec::new(),
                counts_values: false,
                reads: vec![time.clone()],
            };
            for filter in filters {
                let text = self.for_the_store(filter, &mut rollup.reads)?;
                rollup.filters.push(text);
                let moving = filter.nodes().filter(|node| self.dialect.steadied(node).is_some());
                bounds.extend(moving.filter(|node| is_within(node, filter)).map(|node| node.range.clone()));
            }
            rollup.filters.sort();
            self.bounds.extend(bounds);
            self.comparisons.extend(comparisons.into_iter().map(|(whole, column)| Comparison {
                whole,
                column,
                window,
            }));
            return Ok((rollup, place_of(&mut self.windows, window, Slice::eq)));
        }
        Err(Reason::NoWindow)
    }

    /// The times for which a condition holds, if it only compares this column with instants.
    fn range(&self, table: &TableInfo, time: &String, condition: &Expr) -> Result<Option<Slice>> {
        let is_time = |side: &Expr| matches!(&side.bare().form, Form::Column(path) if path.first() == Some(time));
        let instant = |side: &Expr| match side.has_columns() {
            true => Ok(None),
            false => self.catalog.instant(table, time, side.bare()),
        };
        let (operator, bound) = match (&condition.form, &condition.arguments[..]) {
            (Form::Operator("between"), [column, from, until]) if is_time(column) => {
                let bounds = instant(from)?.zip(instant(until)?);
                return Ok(bounds.map(|(from, until)| Slice::new(from, until.saturating_add(1))));
            }
            (Form::Operator(operator), [column, bound]) if is_time(column) => (operator.to_string(), bound),
            (Form::Operator(operator), [bound, column]) if is_time(column) => (mirrored(operator), bound),
            _ => return Ok(None),
        };
        let range: fn(Nanos, Nanos) -> Slice = match &*operator {
            ">=" => |at, _| Slice::new(at, FOREVER),
            ">" => |_, after| Slice::new(after, FOREVER),
            "<=" => |_, after| Slice::new(Nanos::MIN, after),
            "<" => |at, _| Slice::new(Nanos::MIN, at),
            "=" => Slice::new,
            _ => return Ok(None),
        };
        Ok(instant(bound)?.map(|at| range(at, at.saturating_add(1))))
    }

    pub fn is_for_the_store(&self, expr: &Expr) -> bool {
        expr.nodes().all(|node| match node.form {
            Form::Column(_) => true,
            Form::Subquery(_) | Form::Word("*") => false,
            _ => self.dialect.aggregate(node).is_none() && self.dialect.is_deterministic(node),
        })
    }

    /// The text of an expression over single rows. Its columns are added to `reads`.
    pub fn for_the_store(&self, expr: &Expr, reads: &mut Vec<String>) -> Result<String> {
        self.is_for_the_store(expr).then_some(()).ok_or(Reason::Unsupported)?;
        let steady = expr.bare().rewritten(&mut |node| {
            if let Form::Column(path) = &node.form {
                place_of(reads, path[0].clone(), String::eq);
            }
            Ok(self.dialect.steadied(node).map(|text| Expr::leaf(Form::Word(""), text, node.range.clone())))
        });
        steady.map(|expr| expr.to_string())
    }
}

fn is_within(node: &Expr, outer: &Expr) -> bool {
    outer.range.start <= node.range.start && node.range.end <= outer.range.end
}

fn mirrored(operator: &str) -> String {
    operator
        .chars()
        .map(|sign| {
            if sign == '<' {
                '>'
            } else if sign == '>' {
                '<'
            } else {
                sign
            }
        })
        .collect()
}
