//! The tree of a query. An expression keeps the user's own text around its arguments, and prints as it was written.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;

use crate::plan::JoinKind;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// With its qualifiers.
    Column(Vec<String>),
    /// A number as it is written.
    Number(String),
    /// A string as it is written, quotes included.
    Text(String),
    /// `null`, `true`, `false`, `*`, `current_date` or `current_timestamp`.
    Word(&'static str),
    /// In lower case, such as `+`, `<>`, `and`, `between`, `in`, `not like`, `is null`, `case`, `case of`, `tuple`,
    /// `array`, `[]`, `at time zone` and, for parentheses, `()`. A `case` has an odd number of arguments if it has `ELSE`.
    Operator(&'static str),
    /// Its arguments are so many `parameters`, the arguments proper, then those of `WITHIN GROUP` and of `FILTER`.
    Call { name: String, parameters: usize, distinct: bool, within_group: bool, filter: bool },
    /// To a type, as it is written. `timestamp '...'` is a cast too.
    Cast(String),
    /// With its unit in lower case, which is empty if the argument holds it.
    Interval(String),
    /// With its field in lower case.
    Extract(String),
    /// A place in the statement's subqueries.
    Subquery(usize),
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub form: Form,
    pub arguments: Vec<Expr>,
    /// The text before each argument, and after the last.
    pub(super) gaps: Vec<String>,
    /// Where it is in the statement.
    pub range: Range<usize>,
}

pub struct Query {
    pub with: Vec<(String, Query)>,
    /// ClickHouse's `WITH expression AS name`.
    pub aliases: Vec<(String, Expr)>,
    pub body: Body,
    pub order: Vec<OrderItem>,
    pub limit_by: Option<(Limit, Vec<Expr>)>,
    pub limit: Limit,
}

pub enum Body {
    Select(Box<Select>),
    /// One query in parentheses, or the parts of a `UNION ALL`.
    Union(Vec<Query>),
}

#[derive(Default)]
pub struct Limit {
    pub count: Option<Expr>,
    pub offset: Option<Expr>,
}

pub struct OrderItem {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: Option<bool>,
}

pub struct Select {
    pub distinct: bool,
    pub items: Vec<(Expr, Option<String>)>,
    pub from: Source,
    pub joins: Vec<Join>,
    pub conditions: Vec<Expr>,
    pub group: Vec<Expr>,
    pub groups_by_all: bool,
    pub having: Option<Expr>,
}

pub struct Source {
    pub origin: Origin,
    pub alias: Option<String>,
}

pub enum Origin {
    Named(Vec<String>),
    Query(Box<Query>),
}

pub struct Join {
    pub kind: JoinKind,
    /// For a semi or anti join, whether it keeps the rows of the right side.
    pub keeps_right: bool,
    pub source: Source,
    pub on: Option<Expr>,
    pub using: Vec<String>,
}

impl Query {
    /// Whether its `FROM` clauses, at any depth, hold this name.
    pub fn mentions(&self, name: &str) -> bool {
        let holds = |source: &Source| match &source.origin {
            Origin::Named(path) => *path == [name],
            Origin::Query(query) => query.mentions(name),
        };
        self.with.iter().any(|(_, query)| query.mentions(name))
            || match &self.body {
                Body::Select(select) => holds(&select.from) || select.joins.iter().any(|join| holds(&join.source)),
                Body::Union(parts) => parts.iter().any(|part| part.mentions(name)),
            }
    }
}

impl Expr {
    /// Without the parentheses around it.
    pub fn bare(&self) -> &Self {
        if self.form == Form::Operator("()") { self.arguments[0].bare() } else { self }
    }

    pub(super) fn in_parentheses(self) -> Self {
        if matches!(self.form, Form::Column(_) | Form::Call { .. } | Form::Operator("()")) {
            return self;
        }
        let (gaps, range) = (vec!["(".into(), ")".into()], self.range.clone());
        Self { form: Form::Operator("()"), arguments: vec![self], gaps, range }
    }

    /// The name of a plain call: one without parameters or clauses.
    pub fn called(&self) -> Option<&str> {
        match &self.form {
            Form::Call { name, parameters: 0, distinct: false, within_group: false, filter: false } => Some(name),
            _ => None,
        }
    }

    /// Whether both mean the same, however they are spaced.
    pub fn is_like(&self, other: &Self) -> bool {
        let (one, other) = (self.bare(), other.bare());
        let is_same_form = match (&one.form, &other.form) {
            (Form::Call { name, .. }, Form::Call { name: other_name, .. }) if name != other_name => {
                one.called().zip(other.called()).is_some_and(|(one, other)| one.eq_ignore_ascii_case(other))
            }
            (one, other) => one == other,
        };
        is_same_form
            && one.arguments.len() == other.arguments.len()
            && one.arguments.iter().zip(&other.arguments).all(|(one, other)| one.is_like(other))
    }

    /// Itself and all below it.
    pub fn nodes(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || pending.pop().inspect(|node| pending.extend(&node.arguments)))
    }

    pub(super) fn height(&self) -> usize {
        1 + self.arguments.iter().map(Self::height).max().unwrap_or(0)
    }

    pub fn has_columns(&self) -> bool {
        self.nodes().any(|node| matches!(node.form, Form::Column(_) | Form::Subquery(_)))
    }

    /// The operands of its outermost `AND`s.
    pub(super) fn conjuncts(&self) -> Vec<&Self> {
        match self.bare() {
            Self { form: Form::Operator("and"), arguments, .. } => arguments.iter().flat_map(Self::conjuncts).collect(),
            single => vec![single],
        }
    }

    /// A copy in which `replace` may put something else for any node.
    pub(super) fn rewritten<E>(&self, replace: &mut dyn FnMut(&Self) -> Result<Option<Self>, E>) -> Result<Self, E> {
        if let Some(replacement) = replace(self)? {
            return Ok(replacement);
        }
        let arguments = self.arguments.iter().map(|argument| argument.rewritten(replace)).collect::<Result<_, E>>()?;
        Ok(Self { form: self.form.clone(), arguments, gaps: self.gaps.clone(), range: self.range.clone() })
    }

    pub(super) fn leaf(form: Form, text: String, range: Range<usize>) -> Self {
        Self { form, arguments: Vec::new(), gaps: vec![text], range }
    }
}

impl Display for Expr {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        self.gaps.iter().zip(&self.arguments).try_for_each(|(gap, argument)| write!(out, "{gap}{argument}"))?;
        out.write_str(self.gaps.last().map_or("", String::as_str))
    }
}
