//! Reads a statement: one query, and ClickHouse's `FORMAT` and `SETTINGS` after it.

use sqlparser::tokenizer::Token;

use super::syntax::{Body, Join, Limit, OrderItem, Origin, Query, Select, Source};
use super::tokens::{Cursor, tokenize};
use super::{Dialect, Expr};
use crate::model::{Digest, Reason, Result};
use crate::plan::JoinKind;

pub struct Statement {
    pub text: String,
    /// Where the query proper ends, before any format, settings or semicolon.
    pub end: usize,
    pub format: Option<String>,
    /// Each name, and its value without quotes.
    pub settings: Vec<(String, String)>,
    /// Names the query with whatever looks like a time left out.
    pub shape: Digest,
    /// The logarithm of the seconds between those times.
    pub size: u32,
    pub(super) query: Query,
    pub(super) subqueries: Vec<Query>,
}

impl Statement {
    pub fn parse(text: &str, dialect: &dyn Dialect) -> Result<Self> {
        let tokens = tokenize(text, dialect)?;
        let mut cursor = Cursor { text, dialect, tokens, at: 0, depth: 0, subqueries: Vec::new() };
        if !["select", "with", "("].iter().any(|first| cursor.sees(first)) {
            return Err(Reason::NotAQuery);
        }
        let (query, end, length) = (cursor.query()?, cursor.end(), cursor.at);
        let mut settings = cursor.settings()?;
        let format = if cursor.takes("format") { Some(cursor.name()?) } else { None };
        settings.extend(cursor.settings()?);
        while cursor.takes(";") {}
        if *cursor.token(0) != Token::EOF {
            return Err(Reason::Unsupported);
        }
        let (mut times, mut words) = (Vec::new(), Vec::new());
        for (token, range) in &cursor.tokens[..length] {
            match rough_time(token) {
                Some(time) => times.push(time),
                None => words.push(&text[range.clone()]),
            }
        }
        let span = times.iter().max().zip(times.iter().min()).map_or(0, |(last, first)| last.abs_diff(*first));
        let (shape, size, subqueries) = (Digest::of(words), (span + 1).ilog2(), cursor.subqueries);
        Ok(Self { text: text.into(), end, format, settings, shape, size, query, subqueries })
    }
}

/// About the second that a literal stands for, if it looks like a time. Only routing relies on this.
fn rough_time(token: &Token) -> Option<i64> {
    let (Token::Number(text, _) | Token::SingleQuotedString(text)) = token else { return None };
    let civil = |length| text.get(..length)?.parse::<jiff::civil::DateTime>().ok();
    match civil(19).or_else(|| civil(10)) {
        Some(time) => Some(jiff::tz::Offset::UTC.to_timestamp(time).ok()?.as_second()),
        None => text.get(..10)?.parse().ok(),
    }
}

impl Query {
    fn of(body: Body) -> Self {
        let (with, aliases, order, limit) = Default::default();
        Self { with, aliases, body, order, limit_by: None, limit }
    }
}

impl Cursor<'_> {
    fn settings(&mut self) -> Result<Vec<(String, String)>> {
        if !self.takes("settings") {
            return Ok(Vec::new());
        }
        self.separated(",", |cursor| {
            let name = cursor.name()?;
            cursor.expect("=")?;
            let value = match cursor.token(0) {
                Token::Number(value, _) | Token::SingleQuotedString(value) => value.clone(),
                Token::Word(word) => word.value.clone(),
                _ => return Err(Reason::Unsupported),
            };
            cursor.at += 1;
            Ok((name, value))
        })
    }

    pub fn query_in_parentheses(&mut self) -> Result<Query> {
        self.expect("(")?;
        let query = self.query()?;
        self.expect(")").map(|()| query)
    }

    fn query(&mut self) -> Result<Query> {
        self.descend()?;
        let (mut with, mut aliases) = (Vec::new(), Vec::new());
        if self.takes("with") {
            self.separated(",", |cursor| {
                if cursor.spelling(1).eq_ignore_ascii_case("as") && cursor.spelling(2) == "(" {
                    let name = cursor.name()?;
                    cursor.expect("as")?;
                    with.push((name, cursor.query_in_parentheses()?));
                } else {
                    let expr = cursor.expr()?;
                    cursor.expect("as")?;
                    aliases.push((cursor.name()?, expr));
                }
                Ok(())
            })?;
        }
        let orders_each = self.dialect.habits().orders_last_select;
        let mut parts = self.separated("union all", |cursor| {
            if cursor.sees("(") {
                return Ok(Query::of(Body::Union(vec![cursor.query_in_parentheses()?])));
            }
            let part = Query::of(Body::Select(cursor.select()?.into()));
            if orders_each { cursor.ordered(part) } else { Ok(part) }
        })?;
        let whole = if parts.len() == 1 { parts.remove(0) } else { Query::of(Body::Union(parts)) };
        let whole = if orders_each { whole } else { self.ordered(whole)? };
        self.depth -= 1;
        Ok(Query { with, aliases, ..whole })
    }

    fn ordered(&mut self, mut query: Query) -> Result<Query> {
        if self.takes("order by") {
            query.order = self.separated(",", |cursor| {
                let (expr, descending) = (cursor.expr()?, !cursor.takes("asc") && cursor.takes("desc"));
                let nulls_first = cursor.takes("nulls first").then_some(true);
                let nulls_first = nulls_first.or_else(|| cursor.takes("nulls last").then_some(false));
                Ok(OrderItem { expr, descending, nulls_first })
            })?;
        }
        query.limit = self.limit()?;
        if self.takes("by") {
            let by = self.exprs()?;
            query.limit_by = Some((std::mem::replace(&mut query.limit, self.limit()?), by));
        }
        Ok(query)
    }

    fn limit(&mut self) -> Result<Limit> {
        let mut limit = Limit { count: self.after("limit")?, offset: None };
        if let Some(count) = self.after(",")? {
            limit.offset = limit.count.replace(count);
        } else if let Some(offset) = self.after("offset")? {
            limit.offset = Some(offset);
            limit.count = limit.count.map_or_else(|| self.after("limit"), |count| Ok(Some(count)))?;
        }
        Ok(limit)
    }

    fn after(&mut self, word: &str) -> Result<Option<Expr>> {
        self.takes(word).then(|| self.expr()).transpose()
    }

    fn alias(&mut self) -> Result<Option<String>> {
        (self.takes("as") || self.sees_name()).then(|| self.name()).transpose()
    }

    fn select(&mut self) -> Result<Select> {
        self.expect("select")?;
        if self.sees("distinct on") {
            return Err(Reason::Unsupported);
        }
        let distinct = self.takes("distinct");
        let items = self.separated(",", |cursor| Ok((cursor.expr()?, cursor.alias()?)))?;
        self.expect("from")?;
        let (from, mut joins) = (self.source()?, Vec::new());
        let mut has_comma = self.sees(",");
        while let Some(join) = self.join()? {
            // A comma binds more loosely than a join, which shows once the join keeps unmatched rows of its right side.
            if has_comma && matches!(join.kind, JoinKind::Right | JoinKind::Full) {
                return Err(Reason::Unsupported);
            }
            has_comma |= self.sees(",");
            self.descend()?;
            joins.push(join);
        }
        self.depth -= joins.len();
        let conditions = self.after("prewhere")?.into_iter().chain(self.after("where")?).collect();
        let groups_by_all = self.takes("group by all");
        let group = if self.takes("group by") { self.exprs()? } else { Vec::new() };
        Ok(Select { distinct, items, from, joins, conditions, group, groups_by_all, having: self.after("having")? })
    }

    fn source(&mut self) -> Result<Source> {
        let origin = match self.sees("(") {
            true => Origin::Query(self.query_in_parentheses()?.into()),
            false if self.sees_name() => Origin::Named(self.qualified_name()?),
            false => return Err(Reason::Unsupported),
        };
        Ok(Source { origin, alias: self.alias()? })
    }

    fn join(&mut self) -> Result<Option<Join>> {
        let (start, is_cross) = (self.at, self.takes(",") || self.takes("cross join"));
        let (mut kind, mut side, mut using) = (JoinKind::Inner, None, Vec::new());
        while !is_cross && !self.takes("join") {
            let words = ["inner", "outer", "all", "left", "right", "full", "semi", "anti"];
            match words.into_iter().find(|word| self.takes(word)) {
                Some("left") => side = Some(JoinKind::Left),
                Some("right") => side = Some(JoinKind::Right),
                Some("full") => side = Some(JoinKind::Full),
                Some("semi") => kind = JoinKind::Semi,
                Some("anti") => kind = JoinKind::Anti,
                Some(_) => {}
                None if self.at == start => return Ok(None),
                None => return Err(Reason::Unsupported),
            }
        }
        let keeps_right = kind != JoinKind::Inner && side == Some(JoinKind::Right);
        let kind = if kind == JoinKind::Inner { side.unwrap_or(kind) } else { kind };
        let (source, on) = (self.source()?, self.after("on")?);
        if self.takes("using") {
            let is_enclosed = self.takes("(");
            using = self.separated(",", Self::name)?;
            is_enclosed.then(|| self.expect(")")).transpose()?;
        }
        Ok(Some(Join { kind, keeps_right, source, on, using }))
    }
}
