//! Reads expressions. Where stores differ on precedence, as between two comparisons, it reads nothing.

use sqlparser::tokenizer::Token;

use super::syntax::{Expr, Form};
use super::tokens::{Cursor, DEEPEST};
use crate::model::{Reason, Result};

const NOT: u8 = 3;
const COMPARISON: u8 = 4;
const SIGN: u8 = 9;
/// Each operator that follows an operand, and how tightly it binds.
#[rustfmt::skip]
const OPERATORS: [(&str, u8); 32] = [
    ("or", 1), ("and", 2), ("=", 4), ("==", 4), ("<>", 4), ("!=", 4), ("<", 4), ("<=", 4), (">", 4), (">=", 4),
    ("is null", 4), ("is not null", 4), ("between", 4), ("not between", 4), ("in", 4), ("not in", 4), ("like", 4),
    ("not like", 4), ("ilike", 4), ("not ilike", 4), ("~", 4), ("~*", 4), ("!~", 4), ("||", 5), ("+", 6), ("-", 6),
    ("*", 7), ("/", 7), ("%", 7), ("at time zone", 8), ("::", 10), ("[", 10),
];
const UNITS: &str = "nanosecond microsecond millisecond second minute hour day week month quarter year";
const TYPE_ENDINGS: [&str; 4] = ["precision", "varying", "with time zone", "without time zone"];

/// Words that may name a column after a qualifier, and mean something else without one.
const VALUE_WORDS: &str = "user current_user session_user system_user current_role current_catalog current_schema \
    current_date current_time current_timestamp localtime localtimestamp true false null";

impl Cursor<'_> {
    pub fn expr(&mut self) -> Result<Expr> {
        self.tighter_than(0)
    }

    pub fn exprs(&mut self) -> Result<Vec<Expr>> {
        self.separated(",", Self::expr)
    }

    /// The node that reaches from `start` to here.
    fn node(&self, form: Form, start: usize, arguments: Vec<Expr>) -> Expr {
        let starts = [start].into_iter().chain(arguments.iter().map(|argument| argument.range.end));
        let ends = arguments.iter().map(|argument| argument.range.start).chain([self.end()]);
        let gaps = starts.zip(ends).map(|(start, end)| self.text[start..end].into()).collect();
        Expr { form, arguments, gaps, range: start..self.end() }
    }

    fn tighter_than(&mut self, least: u8) -> Result<Expr> {
        let (start, depth, mut has_compared) = (self.start(), self.depth, false);
        self.descend()?;
        let mut left = self.operand()?;
        while let Some(&(operator, binds)) = OPERATORS.iter().find(|(sign, binds)| *binds > least && self.sees(sign)) {
            self.expect(operator)?;
            self.descend()?;
            if binds >= COMPARISON && has_compared {
                return Err(Reason::Unsupported);
            }
            has_compared = binds == COMPARISON;
            let (mut form, mut arguments) = (Form::Operator(operator), vec![left]);
            match operator {
                "is null" | "is not null" => {}
                "::" => form = Form::Cast(self.type_name()?),
                "[" => {
                    form = Form::Operator("[]");
                    arguments.push(self.expr()?);
                    self.expect("]")?;
                }
                "between" | "not between" => {
                    arguments.push(self.tighter_than(binds)?);
                    self.expect("and")?;
                    arguments.push(self.tighter_than(binds)?);
                }
                // A name after `IN` is a table.
                "in" | "not in" if !self.sees("(") && !self.sees("[") && !self.sees("cast") => {
                    return Err(Reason::Unsupported);
                }
                "==" | "!=" => {
                    form = Form::Operator(if operator == "==" { "=" } else { "<>" });
                    arguments.push(self.tighter_than(binds)?);
                }
                _ => arguments.push(self.tighter_than(binds)?),
            }
            left = self.node(form, start, arguments);
        }
        self.depth = depth;
        // A chain grows on top of its first operand, which may be a chain in parentheses.
        if left.height() > DEEPEST { Err(Reason::TooLarge) } else { Ok(left) }
    }

    fn operand(&mut self) -> Result<Expr> {
        let (start, spelling) = (self.start(), self.spelling(0));
        let words = ["null", "true", "false", "*", "current_date", "current_timestamp"];
        let is_text = |token: &Token| matches!(token, Token::SingleQuotedString(_));
        let (form, arguments) = if let Some(word) = words.into_iter().find(|word| self.takes(word)) {
            (Form::Word(word), Vec::new())
        } else if matches!(self.token(0), Token::Number(_, false)) || is_text(self.token(0)) {
            let form = if is_text(self.token(0)) { Form::Text } else { Form::Number };
            self.at += 1;
            // `1x` is one name in ClickHouse, and `0b1` one number.
            if self.start() == self.end() && matches!(self.token(0), Token::Word(_)) {
                return Err(Reason::Unsupported);
            }
            (form(spelling.into()), Vec::new())
        } else if self.takes("not") {
            let (looks_called, operand) = (self.sees("("), self.tighter_than(NOT)?);
            if looks_called && !matches!(operand.form, Form::Operator("()")) {
                return Err(Reason::Unsupported);
            }
            (Form::Operator("not"), vec![operand])
        } else if self.takes("-") {
            (Form::Operator("negate"), vec![self.tighter_than(SIGN)?])
        } else if self.sees("( select") || self.sees("( with") {
            let query = self.query_in_parentheses()?;
            self.subqueries.push(query);
            (Form::Subquery(self.subqueries.len() - 1), Vec::new())
        } else if self.takes("(") {
            let items = self.list_until(")")?;
            (Form::Operator(if items.len() == 1 { "()" } else { "tuple" }), items)
        } else if self.takes("[") || self.takes("array [") {
            (Form::Operator("array"), self.list_until("]")?)
        } else if self.takes("case") {
            self.case()?
        } else if self.takes("interval") {
            let length = if is_text(self.token(0)) { self.operand()? } else { self.tighter_than(SIGN)? };
            let unit = UNITS.split(' ').find(|unit| self.takes(unit) || self.takes(&format!("{unit}s")));
            (Form::Interval(unit.unwrap_or_default().into()), vec![length])
        } else if self.takes("cast (") {
            self.cast()?
        } else if self.sees("extract (") && self.spelling(3).eq_ignore_ascii_case("from") {
            let field = self.spelling(2).to_ascii_lowercase();
            self.at += 4;
            (Form::Extract(field), self.list_until(")")?)
        } else if matches!(self.token(0), Token::Word(_)) && self.spelling(1) == "(" {
            self.call()?
        } else if self.sees_name() && is_text(self.token(1)) || self.sees("timestamp with time zone") {
            (Form::Cast(self.type_name()?), vec![self.operand()?])
        } else if self.sees_name() {
            return self.column();
        } else {
            return Err(Reason::Unsupported);
        };
        Ok(self.node(form, start, arguments))
    }

    /// It prints without its qualifiers, since a rollup reads one table and gives it no alias.
    fn column(&mut self) -> Result<Expr> {
        let (start, path) = (self.start(), self.qualified_name()?);
        let last: String = self.text[self.tokens[self.at - 1].1.clone()].into();
        if self.dialect.habits().folds_names && VALUE_WORDS.split(' ').any(|word| word.eq_ignore_ascii_case(&last)) {
            return Err(Reason::Unsupported);
        }
        Ok(Expr::leaf(Form::Column(path), last, start..self.end()))
    }

    fn list_until(&mut self, closing: &str) -> Result<Vec<Expr>> {
        let items = if self.sees(closing) { Vec::new() } else { self.exprs()? };
        self.expect(closing).map(|()| items)
    }

    fn case(&mut self) -> Result<(Form, Vec<Expr>)> {
        let mut arguments = if self.sees("when") { Vec::new() } else { vec![self.expr()?] };
        let form = Form::Operator(if arguments.is_empty() { "case" } else { "case of" });
        while self.takes("when") {
            arguments.push(self.expr()?);
            self.expect("then")?;
            arguments.push(self.expr()?);
        }
        if self.takes("else") {
            arguments.push(self.expr()?);
        }
        self.expect("end").map(|()| (form, arguments))
    }

    fn cast(&mut self) -> Result<(Form, Vec<Expr>)> {
        let value = self.expr()?;
        let name = match (self.takes(","), self.token(0).clone()) {
            (true, Token::SingleQuotedString(name)) => {
                self.at += 1;
                name
            }
            _ => self.expect("as").and_then(|()| self.type_name())?,
        };
        self.expect(")").map(|()| (Form::Cast(name), vec![value]))
    }

    fn type_name(&mut self) -> Result<String> {
        let (start, mut open) = (self.start(), 0);
        self.name()?;
        while open > 0 || self.sees("(") {
            open += i32::from(self.sees("(")) - i32::from(self.sees(")"));
            if *self.token(0) == Token::EOF {
                return Err(Reason::Unparsed);
            }
            self.at += 1;
        }
        TYPE_ENDINGS.iter().any(|ending| self.takes(ending));
        Ok(self.text[start..self.end()].into())
    }

    fn call(&mut self) -> Result<(Form, Vec<Expr>)> {
        let (name, mut parameters) = (self.name()?, 0);
        self.expect("(")?;
        let (mut distinct, mut arguments) = (self.takes("distinct"), self.list_until(")")?);
        if !distinct && self.takes("(") {
            (parameters, distinct) = (arguments.len(), self.takes("distinct"));
            arguments.extend(self.list_until(")")?);
        }
        let mut clause = |opening: &str| {
            let is_there = self.takes(opening);
            if is_there {
                arguments.push(self.expr()?);
                self.expect(")")?;
            }
            Ok(is_there)
        };
        let (within_group, filter) = (clause("within group ( order by")?, clause("filter ( where")?);
        Ok((Form::Call { name, parameters, distinct, within_group, filter }, arguments))
    }
}
