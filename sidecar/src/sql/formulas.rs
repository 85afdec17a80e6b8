//! Lowers the expressions that Transom itself computes.

use super::from::Field;
use super::lower::Lowering;
use super::syntax::{Expr, Form};
use crate::model::{Kind, Reason, Result, Value};
use crate::plan::{Formula, Function, NodeId};

/// Gives the formula of a node that is not computed from its arguments.
pub type Leaves<'f, 'a> = Box<dyn FnMut(&mut Lowering<'a>, &Expr) -> Result<Option<Formula>> + 'f>;

/// The formulas of one operator.
pub struct Formulas<'f, 'a> {
    lowering: &'f mut Lowering<'a>,
    leaves: Leaves<'f, 'a>,
    subqueries: Vec<NodeId>,
}

impl<'f, 'a> Formulas<'f, 'a> {
    pub fn new(lowering: &'f mut Lowering<'a>, leaves: Leaves<'f, 'a>) -> Self {
        Self { lowering, leaves, subqueries: Vec::new() }
    }

    pub fn over(lowering: &'f mut Lowering<'a>, fields: &'f [Field]) -> Self {
        let column = |_: &mut Lowering, node: &Expr| match &node.form {
            Form::Column(path) => Ok(Some(Formula::Column(Field::find(fields, path)?))),
            _ => Ok(None),
        };
        Self::new(lowering, Box::new(column))
    }

    /// The operator's inputs.
    pub fn inputs(self, table: NodeId) -> Vec<NodeId> {
        [&[table], &self.subqueries[..]].concat()
    }

    pub fn subqueries(self) -> Vec<NodeId> {
        self.subqueries
    }

    pub fn of(&mut self, expr: &Expr) -> Result<Formula> {
        self.lowering.depth += 1;
        let formula = self.lowering.step().and_then(|()| self.node(expr.bare()));
        self.lowering.depth -= 1;
        formula
    }

    fn node(&mut self, expr: &Expr) -> Result<Formula> {
        let dialect = self.lowering.dialect;
        if let Some((value, of)) = dialect.constant(expr) {
            return Ok(Formula::Constant(value, of));
        }
        if let Some(leaf) = (self.leaves)(self.lowering, expr)? {
            return Ok(leaf);
        }
        match expr.form {
            Form::Subquery(place) => self.subquery(place).map(Formula::Subquery),
            Form::Operator(operator) => self.operator(operator, &expr.arguments),
            _ => Ok(Formula::Call(dialect.function(expr).ok_or(Reason::Unsupported)?, self.all(&expr.arguments)?)),
        }
    }

    fn all(&mut self, exprs: &[Expr]) -> Result<Vec<Formula>> {
        exprs.iter().map(|expr| self.of(expr)).collect()
    }

    fn subquery(&mut self, place: usize) -> Result<usize> {
        let rows = self.lowering.query(&self.lowering.statement.subqueries[place])?;
        (rows.fields.len() == 1).then_some(()).ok_or(Reason::Unsupported)?;
        self.subqueries.push(rows.node);
        Ok(self.subqueries.len())
    }

    fn operator(&mut self, operator: &str, operands: &[Expr]) -> Result<Formula> {
        use Function::*;
        let function = match operator {
            "not in" => return Ok(Formula::call(Not, [self.operator("in", operands)?])),
            "not between" => {
                // This is no negation of `between` where NaN fails every comparison.
                let below = Formula::Call(Less, self.all(&operands[..2])?);
                let above = Formula::call(Greater, [self.of(&operands[0])?, self.of(&operands[2])?]);
                return Ok(Formula::call(Or, [below, above]));
            }
            "is not null" => return Ok(Formula::call(Not, [self.operator("is null", operands)?])),
            "in" => return self.among(&operands[0], operands[1].bare()),
            "between" => {
                let from = Formula::Call(GreaterOrEqual, self.all(&operands[..2])?);
                let until = Formula::call(LessOrEqual, [self.of(&operands[0])?, self.of(&operands[2])?]);
                return Ok(Formula::call(And, [from, until]));
            }
            "case" => {
                let otherwise = Formula::Constant(Value::Null, Kind::Nothing.or_null(true));
                let mut arguments = self.all(operands)?;
                arguments.extend(operands.len().is_multiple_of(2).then_some(otherwise));
                return Ok(Formula::Call(Case, arguments));
            }
            "+" => Add,
            "-" => Subtract,
            "*" => Multiply,
            "/" => Divide,
            "%" => Remainder,
            "negate" => Negate,
            "=" => Equal,
            "<>" => NotEqual,
            "<" => Less,
            "<=" => LessOrEqual,
            ">" => Greater,
            ">=" => GreaterOrEqual,
            "and" => And,
            "or" => Or,
            "not" => Not,
            "is null" => IsNull,
            _ => return Err(Reason::Unsupported),
        };
        Ok(Formula::Call(function, self.all(operands)?))
    }

    /// Stores differ on a NULL in the list, so it holds only other constants.
    fn among(&mut self, value: &Expr, list: &Expr) -> Result<Formula> {
        let items = match list.form {
            Form::Subquery(place) => return Ok(Formula::Among(self.of(value)?.into(), self.subquery(place)?)),
            Form::Operator("tuple") => &list.arguments[..],
            _ => std::slice::from_ref(list),
        };
        let mut tests = Vec::new();
        for item in self.all(items)? {
            if !matches!(&item, Formula::Constant(constant, _) if !constant.is_null()) {
                return Err(Reason::Unsupported);
            }
            tests.push(Formula::call(Function::Equal, [self.of(value)?, item]));
        }
        Ok(Formula::Call(Function::Or, tests))
    }
}
