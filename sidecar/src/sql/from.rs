//! Lowers `FROM`: one table of the store, or results of other queries and their joins.

use std::sync::Arc;

use super::TableInfo;
use super::formulas::Formulas;
use super::lower::Lowering;
use super::syntax::{Expr, Form, Join, Origin, Select, Source};
use crate::model::{Reason, Result};
use crate::plan::{Formula, Function, JoinKind, NodeId, Relation};

#[derive(Clone)]
pub struct Field {
    pub name: Option<String>,
    table: Option<String>,
    /// Whether `USING` has made its name alone mean another field.
    needs_table: bool,
}

pub struct Rows {
    pub node: NodeId,
    pub fields: Vec<Field>,
}

pub enum Input {
    /// With the name that qualifies its columns.
    Stored(Arc<TableInfo>, String),
    Rows(Rows),
}

impl Field {
    pub fn named(name: Option<String>) -> Self {
        Self { name, table: None, needs_table: false }
    }

    pub fn find(fields: &[Self], path: &[String]) -> Result<usize> {
        let is_meant = |field: &Self| match path {
            [name] => field.name.as_ref() == Some(name) && !field.needs_table,
            [table, name] => field.name.as_ref() == Some(name) && field.table.as_ref() == Some(table),
            _ => false,
        };
        let mut found = (0..fields.len()).filter(|&place| is_meant(&fields[place]));
        found.next().filter(|_| found.next().is_none()).ok_or(Reason::Unsupported)
    }

    fn path(&self) -> Vec<String> {
        self.table.iter().chain(&self.name).cloned().collect()
    }
}

impl Rows {
    /// The items that `*` stands for. Stores order the columns of `USING` differently.
    pub fn star(&self, select: &Select) -> Result<Vec<(Expr, Option<String>)>> {
        let is_plain = |join: &Join| join.using.is_empty() && !matches!(join.kind, JoinKind::Semi | JoinKind::Anti);
        let item = |field: &Field| {
            let name = field.name.clone().filter(|_| select.joins.iter().all(is_plain)).ok_or(Reason::Unsupported)?;
            let is_hidden = select.items.iter().any(|item| item.1.as_ref() == Some(&name));
            let column = Expr::leaf(Form::Column(field.path()), name.clone(), 0..0);
            if is_hidden { Err(Reason::Unsupported) } else { Ok((column, Some(name))) }
        };
        self.fields.iter().map(item).collect()
    }
}

impl Input {
    pub fn has_column(&self, name: &String) -> bool {
        match self {
            Self::Stored(table, _) => table.columns.contains(name),
            Self::Rows(rows) => rows.fields.iter().any(|field| field.name.as_ref() == Some(name)),
        }
    }

    /// A column under the one path that all mentions of it get.
    pub fn resolved(&self, column: &Expr) -> Result<Expr> {
        let Form::Column(path) = &column.form else { return Err(Reason::Internal) };
        let path = match (self, &path[..]) {
            (Self::Rows(rows), _) => rows.fields[Field::find(&rows.fields, path)?].path(),
            (Self::Stored(..), [name]) if self.has_column(name) => path.clone(),
            (Self::Stored(_, own), [table, name]) if table == own && self.has_column(name) && !self.has_column(own) => {
                vec![name.clone()]
            }
            _ => return Err(Reason::Unsupported),
        };
        Ok(Expr { form: Form::Column(path), ..column.clone() })
    }
}

impl<'a> Lowering<'a> {
    pub fn input(&mut self, select: &'a Select) -> Result<Input> {
        select.joins.iter().try_fold(self.source(&select.from)?, |left, join| {
            let (Input::Rows(left), Input::Rows(right)) = (left, self.source(&join.source)?) else {
                return Err(Reason::Unsupported);
            };
            // An alias of the `SELECT` would hide a column in `ON` and `USING` too.
            let mentioned = join.on.iter().flat_map(Expr::nodes).filter_map(|node| match &node.form {
                Form::Column(path) if path.len() == 1 => path.first(),
                _ => None,
            });
            let is_alias = |name: &String| select.items.iter().any(|item| item.1.as_ref() == Some(name));
            if self.dialect.habits().aliases_everywhere && mentioned.chain(&join.using).any(is_alias) {
                return Err(Reason::Unsupported);
            }
            if join.keeps_right { self.join(right, left, join) } else { self.join(left, right, join) }.map(Input::Rows)
        })
    }

    fn source(&mut self, source: &'a Source) -> Result<Input> {
        let (mut rows, name) = match &source.origin {
            Origin::Query(query) => (self.query(query)?, None),
            Origin::Named(path) => {
                let Some(place) = self.with.iter().rposition(|(name, _)| *path == [name.as_str()]) else {
                    let table = self.catalog.table(path)?;
                    self.versions.push(table.table.version);
                    let name = source.alias.clone().unwrap_or_else(|| table.table.name.clone());
                    return Ok(Input::Stored(table, name));
                };
                // A named query sees only those before it. Stores differ on a name that comes later.
                let hidden = self.with.split_off(place);
                if hidden[1..].iter().any(|(name, _)| hidden[0].1.mentions(name)) {
                    return Err(Reason::Unsupported);
                }
                let rows = self.query(&hidden[0].1)?;
                self.with.extend(hidden);
                (rows, path.first())
            }
        };
        rows.fields.iter_mut().for_each(|field| field.table = source.alias.as_ref().or(name).cloned());
        Ok(Input::Rows(rows))
    }

    pub fn filtered<'e>(&mut self, mut rows: Rows, conditions: impl Iterator<Item = &'e Expr>) -> Result<Rows> {
        for condition in conditions {
            let mut formulas = Formulas::over(self, &rows.fields);
            let (condition, inputs) = (formulas.of(condition)?, formulas.inputs(rows.node));
            rows.node = self.add(Relation::Filter(condition), inputs)?;
        }
        Ok(rows)
    }

    fn join(&mut self, left: Rows, right: Rows, join: &Join) -> Result<Rows> {
        let (split, mut fields) = (left.fields.len(), [&left.fields[..], &right.fields].concat());
        let (mut on, mut rest) = (Vec::new(), Vec::new());
        let mut formulas = Formulas::over(self, &fields);
        for condition in join.on.iter().flat_map(Expr::conjuncts) {
            let formula = formulas.of(condition)?;
            let sides = match &formula {
                Formula::Call(Function::Equal, sides) => sides[0].as_column().zip(sides[1].as_column()),
                _ => None,
            };
            match sides.map(|(one, other)| (one.min(other), one.max(other))) {
                Some((one, other)) if one < split && other >= split => on.push((one, other - split)),
                _ => rest.push(formula),
            }
        }
        (formulas.inputs(left.node).len() == 1).then_some(()).ok_or(Reason::Unsupported)?;
        for name in join.using.chunks(1) {
            on.push((Field::find(&left.fields, name)?, Field::find(&right.fields, name)?));
        }
        let shared = on[on.len() - join.using.len()..].to_vec();
        let condition = rest.into_iter().reduce(|one, other| Formula::call(Function::And, [one, other]));
        let unites_keys = !shared.is_empty();
        let node = self.add(Relation::Join { kind: join.kind, on, unites_keys, condition }, [left.node, right.node])?;
        if matches!(join.kind, JoinKind::Semi | JoinKind::Anti) {
            return Ok(Rows { node, fields: left.fields });
        }
        for (one, other) in shared.into_iter().map(|(one, other)| (one, split + other)) {
            // The join gives the left field the value of whichever side has one.
            fields[other].needs_table = true;
            if matches!(join.kind, JoinKind::Right | JoinKind::Full) {
                fields[one].table = None;
            }
            if join.kind != JoinKind::Inner {
                fields[other].name = None;
            }
        }
        Ok(Rows { node, fields })
    }
}
