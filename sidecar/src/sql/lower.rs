//! Lowers a query: resolves its names, and puts its clauses in the order in which they apply.

use std::ops::Range;

use super::aggregation::Grouped;
use super::formulas::Formulas;
use super::from::{Field, Input, Rows};
use super::pinned::Comparison;
use super::syntax::{Body, Expr, Form, Limit, Query, Select};
use super::{Catalog, Dialect, Statement};
use crate::model::{Digest, Reason, Result, Slice};
use crate::plan::{Formula, NodeId, Op, Plan, PlanBuilder, Relation, SortKey};

/// Aliases and `WITH` can make a short text into a huge tree.
const MOST_STEPS: usize = 20_000;
const DEEPEST_ALIAS: usize = 8;
/// Of formulas within each other. A query within another counts as the second of these.
const DEEPEST: (usize, usize) = (256, 12);
const MOST_NODES: usize = 256;

pub struct Lowered {
    pub plan: Plan,
    /// The parameters of the plan's reads.
    pub windows: Vec<Slice>,
    /// Names the text without its time bounds, and the tables as they are defined. Queries that share it have the same
    /// column names and types, and the store accepts all of them or none.
    pub template: Digest,
    pub(super) comparisons: Vec<Comparison>,
}

pub(super) struct Lowering<'a> {
    pub statement: &'a Statement,
    pub dialect: &'a dyn Dialect,
    pub catalog: &'a dyn Catalog,
    pub windows: Vec<Slice>,
    /// Where the time bounds are in the text.
    pub bounds: Vec<Range<usize>>,
    pub comparisons: Vec<Comparison>,
    pub versions: Vec<Digest>,
    /// The named queries and expressions in sight, the innermost last.
    pub with: Vec<&'a (String, Query)>,
    pub aliases: Vec<&'a (String, Expr)>,
    builder: PlanBuilder,
    nodes: usize,
    steps: usize,
    pub depth: usize,
}

/// The clauses of a `SELECT` with their aliases written out. `columns` are its items, then all it is ordered by.
pub(super) struct Clauses {
    pub columns: Vec<Expr>,
    pub conditions: Vec<Expr>,
    pub group: Vec<Expr>,
    pub having: Option<Expr>,
}

pub fn lower(statement: &Statement, dialect: &dyn Dialect, catalog: &dyn Catalog) -> Result<Lowered> {
    let (windows, bounds, comparisons, versions, with, aliases, builder, nodes, steps, depth) = Default::default();
    let mut lowering = Lowering {
        statement,
        dialect,
        catalog,
        windows,
        bounds,
        comparisons,
        versions,
        with,
        aliases,
        builder,
        nodes,
        steps,
        depth,
    };
    let root = lowering.query(&statement.query)?.node;
    let Lowering { windows, mut bounds, comparisons, versions, builder, .. } = lowering;
    bounds.sort_by_key(|range| range.start);
    let (mut kept, mut from) = (Vec::new(), 0);
    for range in bounds.into_iter().chain(std::iter::once(statement.end..statement.end)) {
        kept.push(&statement.text[from..range.start.max(from)]);
        from = from.max(range.end);
    }
    Ok(Lowered { plan: builder.finish(root), windows, template: Digest::of((kept, versions)), comparisons })
}

impl<'a> Lowering<'a> {
    pub fn add(&mut self, relation: Relation, inputs: impl Into<Vec<NodeId>>) -> Result<NodeId> {
        self.nodes += 1;
        if self.nodes > MOST_NODES { Err(Reason::TooLarge) } else { Ok(self.builder.add(Op::Table(relation), inputs)) }
    }

    pub fn step(&mut self) -> Result<()> {
        self.steps += 1;
        if self.steps > MOST_STEPS || self.depth > DEEPEST.0 { Err(Reason::TooLarge) } else { Ok(()) }
    }

    pub fn query(&mut self, query: &'a Query) -> Result<Rows> {
        self.depth += DEEPEST.1;
        self.step()?;
        let in_sight = (self.with.len(), self.aliases.len());
        self.with.extend(&query.with);
        self.aliases.extend(&query.aliases);
        let rows = match &query.body {
            Body::Select(select) => self.select(select, query)?,
            Body::Union(parts) => self.union(parts, query)?,
        };
        self.depth -= DEEPEST.1;
        self.with.truncate(in_sight.0);
        self.aliases.truncate(in_sight.1);
        Ok(rows)
    }

    fn union(&mut self, parts: &'a [Query], query: &Query) -> Result<Rows> {
        let parts = parts.iter().map(|part| self.query(part)).collect::<Result<Vec<_>>>()?;
        let (fields, nodes) = (parts[0].fields.clone(), Vec::from_iter(parts.iter().map(|part| part.node)));
        let node = if let [only] = nodes[..] { only } else { self.add(Relation::Union, nodes)? };
        let names: Vec<_> = fields.iter().map(|field| field.name.clone()).collect();
        let column = |expr: &Expr| position(expr, names.len()).or_else(|| named(expr, &names));
        let columns = query.order.iter().map(|item| column(&item.expr).ok_or(Reason::Unsupported));
        Ok(Rows { node: self.ordered(node, query, &columns.collect::<Result<Vec<_>>>()?)?, fields })
    }

    fn select(&mut self, select: &'a Select, query: &'a Query) -> Result<Rows> {
        let input = self.input(select)?;
        let mut items = Vec::new();
        for (expr, alias) in &select.items {
            match (&expr.form, &input) {
                (Form::Word("*"), Input::Rows(rows)) => items.extend(rows.star(select)?),
                (Form::Column(path), _) => items.push((expr.clone(), alias.clone().or(path.last().cloned()))),
                _ => items.push((expr.clone(), alias.clone().or_else(|| self.dialect.implied_name(expr)))),
            }
        }
        let (names, shown) = (Vec::from_iter(items.iter().map(|item| item.1.clone())), items.len());
        let everywhere = self.dialect.habits().aliases_everywhere;
        let own = select.items.iter().filter_map(|(expr, alias)| Some((alias.as_deref()?, expr)));
        let mut aliases: Vec<_> = own.filter(|_| everywhere).collect();
        aliases.extend(self.aliases.iter().rev().map(|(name, expr)| (name.as_str(), expr)));
        // Which of the two an outer alias and a column mean depends on the store's version.
        if self.aliases.iter().any(|(name, _)| input.has_column(name)) {
            return Err(Reason::Unsupported);
        }
        let mut columns = Vec::new();
        for (expr, name) in &items {
            let is_own = |name: &&str| aliases.iter().any(|alias| alias.0 == *name && alias.1.range == expr.range);
            let mut open = Vec::from_iter(name.as_deref().filter(is_own));
            columns.push(self.expand(expr, &aliases, &mut open, &input)?);
        }
        let mut expand = |expr: &Expr| self.expand(expr, &aliases, &mut Vec::new(), &input);
        let mut item = |expr: &Expr, sees_names: bool| {
            // ClickHouse counts a negative position from the last column.
            let bare = expr.bare();
            if everywhere && bare.form == Form::Operator("negate") && matches!(bare.arguments[0].form, Form::Number(_))
            {
                return Err(Reason::Unsupported);
            }
            let place = position(expr, shown).or_else(|| named(expr, &names).filter(|_| sees_names && !everywhere));
            place.map_or_else(|| expand(expr), |place| Ok(columns[place].clone()))
        };
        let is_column = |expr: &Expr| matches!(&expr.bare().form, Form::Column(path) if input.has_column(&path[0]));
        let mut group = select.group.iter().map(|expr| item(expr, !is_column(expr))).collect::<Result<Vec<_>>>()?;
        let limited_by = query.limit_by.iter().flat_map(|(_, by)| by);
        let hidden = query.order.iter().map(|order| &order.expr).chain(limited_by).map(|expr| item(expr, true));
        let hidden = hidden.collect::<Result<Vec<_>>>()?;
        let conditions = select.conditions.iter().map(&mut expand).collect::<Result<_>>()?;
        let having = select.having.as_ref().map(expand).transpose()?;
        let places: Vec<_> = hidden.into_iter().map(|expr| place_of(&mut columns, expr, Expr::is_like)).collect();
        let has_aggregates = columns.iter().chain(&having).any(|expr| self.has_aggregate(expr));
        if select.groups_by_all || select.distinct && !has_aggregates && group.is_empty() {
            group = columns[..shown].iter().filter(|expr| !self.has_aggregate(expr)).cloned().collect();
        }
        // Both of these make one group of all rows, and keep it when there are none.
        let has_constant_keys = select.groups_by_all && !group.is_empty() && !group.iter().any(Expr::has_columns);
        if has_constant_keys
            || !everywhere && having.is_some() && !has_aggregates && (group.is_empty() || select.group.is_empty())
        {
            return Err(Reason::Unsupported);
        }
        let (width, clauses) = (columns.len(), Clauses { columns, conditions, group, having });
        let mut node = match input {
            Input::Rows(rows) if !has_aggregates && clauses.group.is_empty() => self.projected(rows, &clauses)?,
            input => Grouped::lower(self, input, &clauses)?,
        };
        if select.distinct {
            (width == shown).then_some(()).ok_or(Reason::Unsupported)?;
            node = self.add(Relation::Aggregate { keys: shown, folds: Vec::new() }, [node])?;
        }
        node = self.ordered(node, query, &places)?;
        if width > shown {
            node = self.add(Relation::Project((0..shown).map(Formula::Column).collect()), [node])?;
        }
        Ok(Rows { node, fields: names.into_iter().map(Field::named).collect() })
    }

    fn projected(&mut self, rows: Rows, clauses: &Clauses) -> Result<NodeId> {
        let rows = self.filtered(rows, clauses.conditions.iter().chain(&clauses.having))?;
        let mut formulas = Formulas::over(self, &rows.fields);
        let columns = clauses.columns.iter().map(|expr| formulas.of(expr)).collect::<Result<_>>()?;
        let inputs = formulas.inputs(rows.node);
        self.add(Relation::Project(columns), inputs)
    }

    /// `columns` are those of `ORDER BY`, then those of `LIMIT BY`.
    fn ordered(&mut self, mut node: NodeId, query: &Query, columns: &[usize]) -> Result<NodeId> {
        let (sorted, by) = columns.split_at(query.order.len());
        let nulls_lead = self.dialect.habits().nulls_first_descending;
        let keys = query.order.iter().zip(sorted).map(|(item, &column)| SortKey {
            column,
            descending: item.descending,
            nulls_first: item.nulls_first.unwrap_or(item.descending && nulls_lead),
        });
        if !sorted.is_empty() {
            node = self.add(Relation::Sort(keys.collect()), [node])?;
        }
        if let Some((limit, _)) = &query.limit_by {
            node = self.limited(node, limit, by)?;
        }
        self.limited(node, &query.limit, &[])
    }

    fn limited(&mut self, node: NodeId, limit: &Limit, by: &[usize]) -> Result<NodeId> {
        let number = |expr: &Expr| usize::try_from(self.dialect.constant(expr.bare())?.0.to_int()?).ok();
        let number = |expr: &Option<Expr>| expr.as_ref().map(|e| number(e).ok_or(Reason::Unsupported)).transpose();
        match (number(&limit.count)?, number(&limit.offset)?.unwrap_or(0)) {
            (None, 0) => Ok(node),
            (count, offset) => self.add(Relation::Limit { by: by.into(), offset, count }, [node]),
        }
    }

    pub fn has_aggregate(&self, expr: &Expr) -> bool {
        expr.nodes().any(|node| self.dialect.aggregate(node).is_some())
    }

    /// Writes out aliases, but for those that are `open`: within its own definition, a name is a column.
    fn expand<'e>(
        &mut self,
        expr: &Expr,
        aliases: &[(&'e str, &Expr)],
        open: &mut Vec<&'e str>,
        input: &Input,
    ) -> Result<Expr> {
        expr.rewritten(&mut |node| {
            self.step()?;
            let Form::Column(path) = &node.form else { return Ok(None) };
            let Some(&(name, meaning)) = aliases.iter().find(|(name, _)| *path == [*name] && !open.contains(name))
            else {
                return input.resolved(node).map(Some);
            };
            if open.len() >= DEEPEST_ALIAS {
                return Err(Reason::TooLarge);
            }
            open.push(name);
            let meaning = self.expand(meaning, aliases, open, input)?;
            open.pop();
            if meaning.height() > DEEPEST.0 { Err(Reason::TooLarge) } else { Ok(Some(meaning.in_parentheses())) }
        })
    }
}

/// The place of `item` in a list, to which it is added unless it is there.
pub(super) fn place_of<T>(list: &mut Vec<T>, item: T, is_like: impl Fn(&T, &T) -> bool) -> usize {
    list.iter().position(|known| is_like(known, &item)).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

fn position(expr: &Expr, count: usize) -> Option<usize> {
    let Form::Number(number) = &expr.bare().form else { return None };
    number.parse::<usize>().ok()?.checked_sub(1).filter(|&place| place < count)
}

fn named(expr: &Expr, names: &[Option<String>]) -> Option<usize> {
    let Form::Column(path) = &expr.bare().form else { return None };
    names.iter().position(|name| name.as_slice() == path)
}
