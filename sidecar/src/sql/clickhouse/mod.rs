//! ClickHouse's dialect.

mod functions;
mod instants;
mod parameters;
mod rules;
mod types;

use jiff::tz::TimeZone;
use transom_plugin_api::RankMethod;

pub use instants::{Clock, zone};
pub use parameters::{bind_parameters, quoted, quoted_name, rename_calls};
pub use types::{Base, DataType};

use super::{Aggregate, Dialect, Expr, Form, Habits};
use crate::model::{ColumnType, Kind, Reason, Result, Value};
use crate::plan::{Fold, Function, Leeway, Merge, Number};

/// `quantile` keeps a reservoir of 8192 values.
const QUANTILE: Leeway = Leeway { epsilon: Number(0.001), delta: Number(0.001), sample: 8192 };
/// `uniq` keeps up to 65536 hashes, which leaves it a standard error of at least 0.39%. This grant asks for that.
const UNIQ: Leeway = Leeway { epsilon: Number(0.01), delta: Number(0.01), sample: 65_536 };

/// The dialect under one caller's settings.
#[derive(Clone, Default)]
pub struct ClickHouse {
    pub join_use_nulls: bool,
    /// Of values that name none.
    pub zone: Option<TimeZone>,
    /// The names of the operator plugins.
    pub operators: Vec<String>,
}

impl ClickHouse {
    fn fold(&self, name: &str, parameters: &[Expr]) -> Option<Result<(Option<Fold>, Option<Leeway>)>> {
        let numbers = parameters.iter().map(|parameter| self.constant(parameter)?.0.to_float());
        let numbers = numbers.collect::<Option<Vec<_>>>().unwrap_or(vec![f64::NAN]);
        let quantiles = |ranks: &[f64], as_list| {
            let ranks = ranks.iter().map(|&rank| (0.0..=1.0).contains(&rank).then_some(Number(rank)));
            let ranks = ranks.collect::<Option<_>>().ok_or(Reason::Unsupported)?;
            Ok((Some(Fold::Quantiles { ranks, method: RankMethod::Interpolated, as_list }), Some(QUANTILE)))
        };
        let exact = |fold| Ok((Some(fold), None));
        Some(match (&*name.to_ascii_lowercase(), &numbers[..]) {
            ("count", []) => exact(Fold::Merge(Merge::Count)),
            ("sum", []) => exact(Fold::Merge(Merge::Sum)),
            ("min", []) => exact(Fold::Merge(Merge::Min)),
            ("max", []) => exact(Fold::Merge(Merge::Max)),
            ("avg", []) => Ok((None, None)),
            ("uniqexact" | "countdistinct", []) => exact(Fold::Distinct),
            ("uniq" | "uniqhll12" | "uniqcombined" | "uniqcombined64", []) => Ok((Some(Fold::Distinct), Some(UNIQ))),
            ("quantile" | "median", []) => quantiles(&[0.5], false),
            ("quantile" | "median", [_]) => quantiles(&numbers, false),
            ("quantiles", [_, ..]) => quantiles(&numbers, true),
            ("topk", []) => exact(Fold::Frequent(10)),
            ("topk", &[count]) if count >= 1.0 => exact(Fold::Frequent(count as usize)),
            (_, []) if self.operators.iter().any(|known| known == name) => exact(Fold::Extension(name.into())),
            _ => return None,
        })
    }
}

impl Dialect for ClickHouse {
    fn moment(&self, seconds: i64) -> String {
        format!("toDateTime({seconds})")
    }

    fn grammar(&self) -> &dyn sqlparser::dialect::Dialect {
        &sqlparser::dialect::ClickHouseDialect {}
    }

    fn habits(&self) -> Habits {
        Habits { folds_names: false, aliases_everywhere: true, nulls_first_descending: false, orders_last_select: true }
    }

    fn is_deterministic(&self, node: &Expr) -> bool {
        match &node.form {
            Form::Call { .. } => node.called().is_some_and(functions::is_deterministic),
            Form::Word(word) => !word.starts_with("current_"),
            _ => true,
        }
    }

    fn aggregate(&self, node: &Expr) -> Option<Result<Aggregate>> {
        let Form::Call { name, parameters, distinct, within_group, filter } = &node.form else { return None };
        let (name, has_if) = name.strip_suffix("If").map_or((&**name, false), |name| (name, true));
        let (parameters, mut arguments) = node.arguments.split_at(*parameters);
        let found = self.fold(name, parameters)?;
        Some(found.and_then(|(fold, leeway)| {
            let condition = if has_if || *filter { arguments.split_off_last().cloned() } else { None };
            let counts = fold == Some(Fold::Merge(Merge::Count));
            let argument = match arguments {
                _ if *within_group || has_if && *filter || *distinct && !counts => return Err(Reason::Unsupported),
                [] | [Expr { form: Form::Word("*"), .. }] if counts && !distinct => None,
                // The store moves a constant factor out of an average, so the product does not overflow there.
                [only]
                    if fold.is_none()
                        && only.bare().form == Form::Operator("*")
                        && only.bare().arguments.iter().any(|factor| !factor.has_columns()) =>
                {
                    return Err(Reason::Unsupported);
                }
                [only] => Some(only.clone()),
                _ => return Err(Reason::Unsupported),
            };
            Ok(Aggregate { fold: if *distinct { Some(Fold::Distinct) } else { fold }, argument, condition, leeway })
        }))
    }

    fn function(&self, node: &Expr) -> Option<Function> {
        functions::computed(node.called()?, node.arguments.len())
    }

    fn constant(&self, node: &Expr) -> Option<(Value, ColumnType)> {
        let whole = |number: i128| {
            let fits = |bits: &u8| if number < 0 { number >= -(1 << (bits - 1)) } else { number < 1 << bits };
            Some((Value::Int(number), Kind::Int { bits: [8, 16, 32, 64].into_iter().find(fits)?, signed: number < 0 }))
        };
        let number = |text: &str, sign: i8| match text.parse::<i128>() {
            Ok(number) => whole(number * i128::from(sign)),
            Err(_) => Some((Value::Float(text.parse::<f64>().ok()? * f64::from(sign)), Kind::FLOAT64)),
        };
        let (value, kind) = match (&node.form, node.arguments.first().map(|first| &first.form)) {
            (Form::Number(text), _) => number(text, 1)?,
            (Form::Operator("negate"), Some(Form::Number(text))) => number(text, -1)?,
            (Form::Text(text), _) => (Value::text(plain_text(text)?), Kind::Text { bytewise: true }),
            (Form::Word("null"), _) => (Value::Null, Kind::Nothing),
            (Form::Word(word @ ("true" | "false")), _) => (Value::Int((*word == "true").into()), Kind::Bool),
            // The form that a query parameter is given.
            (Form::Cast(name), Some(Form::Text(text))) => {
                let (of, text) = (DataType::parse(name).filter(|of| !of.nullable)?.column_type(), plain_text(text)?);
                match of.kind {
                    Kind::Int { bits, signed } => {
                        let number = text
                            .parse::<u64>()
                            .ok()
                            .filter(|&number| u128::from(number) < 1 << (bits - u8::from(signed)));
                        (Value::Int(number?.into()), of.kind)
                    }
                    Kind::Float { bits: 64 } => (Value::Float(text.parse().ok()?), of.kind),
                    Kind::Text { .. } => (Value::text(text), of.kind),
                    _ => return None,
                }
            }
            _ => return None,
        };
        Some((value, kind.or_null(kind == Kind::Nothing)))
    }

    fn steadied(&self, node: &Expr) -> Option<String> {
        let ("toDate", [Expr { form: Form::Number(seconds), .. }]) = (node.called()?, &node.arguments[..]) else {
            return None;
        };
        // A smaller number counts days.
        let seconds = seconds.parse::<u32>().ok().filter(|&seconds| seconds > 0xffff)?;
        let date = self.zone.as_ref()?.to_datetime(jiff::Timestamp::from_second(seconds.into()).ok()?).date();
        Some(format!("toDate('{date}')"))
    }
}

/// The content of a string that has no escapes.
fn plain_text(literal: &str) -> Option<&str> {
    literal.get(1..literal.len() - 1).filter(|content| !content.contains(['\\', '\'']))
}
