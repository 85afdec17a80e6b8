//! PostgreSQL's SQL.

mod literals;
mod numeric;
mod rules;
mod script;

use sqlparser::dialect::PostgreSqlDialect;
use transom_plugin_api::RankMethod;

pub use literals::{at_clock, instant, read_as_times};
pub use script::{Script, may_call};

use self::literals::{constant, kind_named, reads_clock};
use super::{Aggregate, Dialect, Expr, Form, Habits};
use crate::model::{ColumnType, Reason, Result, Value};
use crate::plan::{Fold, Function, Merge, Number};

/// Functions whose value follows from their arguments and from the settings that a scope holds.
const DETERMINISTIC: &str = "abs all any array_length array_position ascii bit_length broadcast btrim cardinality cbrt \
    ceil ceiling char_length character_length chr coalesce concat concat_ws date date_bin date_part date_trunc \
    degrees div exp family floor gcd greatest host initcap isfinite json_extract_path_text jsonb_array_length \
    jsonb_exists jsonb_extract_path jsonb_extract_path_text jsonb_typeof lcm least left length ln log log10 lower lpad \
    ltrim make_date make_interval make_timestamp masklen md5 mod network nullif num_nonnulls num_nulls octet_length pi \
    pow power radians regexp_like regexp_replace regexp_substr repeat replace reverse right round rpad rtrim \
    set_masklen sign split_part sqrt starts_with string_to_array strpos substr substring timezone to_char to_date \
    to_hex to_timestamp translate trim trunc upper width_bucket";

/// The types that a value may be cast to besides numbers and text. Casts to others read the catalog.
const CAST_TARGETS: &str = "timestamptz timestamp date time interval uuid inet cidr json jsonb bytea bpchar char \
    character varchar name numeric decimal real float4 _bool _int2 _int4 _int8 _float8 _numeric _text _varchar _uuid";

pub struct Postgres;

fn is_among(list: &str, name: &str) -> bool {
    list.split(' ').any(|known| known == name)
}

impl Dialect for Postgres {
    fn moment(&self, seconds: i64) -> String {
        format!("to_timestamp({seconds})")
    }

    fn grammar(&self) -> &dyn sqlparser::dialect::Dialect {
        &PostgreSqlDialect {}
    }

    fn habits(&self) -> Habits {
        Habits { folds_names: true, aliases_everywhere: false, nulls_first_descending: true, orders_last_select: false }
    }

    fn is_deterministic(&self, node: &Expr) -> bool {
        match &node.form {
            Form::Text(text) => !reads_clock(text),
            Form::Word(word) => matches!(*word, "null" | "true" | "false"),
            Form::Call { .. } => node.called().is_some_and(|name| is_among(DETERMINISTIC, name)),
            Form::Cast(name) => {
                let base = name.split(['(', ' ']).next().unwrap_or_default().to_ascii_lowercase();
                kind_named(name).is_some() || is_among(CAST_TARGETS, &base)
            }
            Form::Number(_) | Form::Operator(_) | Form::Interval(_) | Form::Extract(_) => true,
            Form::Column(_) | Form::Subquery(_) => false,
        }
    }

    fn aggregate(&self, node: &Expr) -> Option<Result<Aggregate>> {
        let Form::Call { name, parameters: 0, distinct, within_group, filter } = &node.form else { return None };
        let merge = |merge| Some(Fold::Merge(merge));
        let (arguments, condition) = node.arguments.split_at(node.arguments.len() - usize::from(*filter));
        let percentile = |method| {
            let rank = constant(arguments.first()?.bare())?.0.to_float().filter(|rank| (0.0..=1.0).contains(rank));
            Some(Fold::Quantiles { ranks: vec![Number(rank?)], method, as_list: false })
        };
        let (fold, argument) = match (&**name, distinct, within_group, arguments) {
            ("count", false, false, [all]) if all.form == Form::Word("*") => (merge(Merge::Count), None),
            ("count", false, false, [argument]) => (merge(Merge::Count), Some(argument)),
            ("count", true, false, [argument]) => (Some(Fold::Distinct), Some(argument)),
            ("sum", false, false, [argument]) => (merge(Merge::Sum), Some(argument)),
            ("min", _, false, [argument]) => (merge(Merge::Min), Some(argument)),
            ("max", _, false, [argument]) => (merge(Merge::Max), Some(argument)),
            ("avg", false, false, [argument]) => (None, Some(argument)),
            ("percentile_cont" | "percentile_disc", false, true, [_, argument]) => {
                let method = if name.ends_with("cont") { RankMethod::Interpolated } else { RankMethod::Nearest };
                let Some(fold) = percentile(method) else { return Some(Err(Reason::Unsupported)) };
                (Some(fold), Some(argument))
            }
            // Any other aggregate is a function that is not known to be deterministic, and so is forwarded.
            _ => return None,
        };
        Some(Ok(Aggregate { fold, argument: argument.cloned(), condition: condition.first().cloned(), leeway: None }))
    }

    fn function(&self, node: &Expr) -> Option<Function> {
        if let Form::Cast(name) = &node.form {
            return kind_named(name).map(Function::Cast);
        }
        Some(match node.called()? {
            "abs" => Function::Abs,
            "ceil" | "ceiling" => Function::Ceil,
            "coalesce" => Function::Coalesce,
            "floor" => Function::Floor,
            "greatest" => Function::Greatest,
            "least" => Function::Least,
            "mod" => Function::Remainder,
            "nullif" => Function::NullIf,
            "round" => Function::Round,
            "sqrt" => Function::Sqrt,
            _ => return None,
        })
    }

    fn constant(&self, node: &Expr) -> Option<(Value, ColumnType)> {
        constant(node).map(|(value, kind)| {
            let of = kind.or_null(value.is_null());
            (value, of)
        })
    }

    fn implied_name(&self, node: &Expr) -> Option<String> {
        let first = || self.implied_name(node.arguments.first()?);
        match &node.form {
            Form::Column(path) => path.last().cloned(),
            Form::Call { name, .. } => Some(name.clone()),
            Form::Extract(_) => Some("extract".into()),
            Form::Operator("at time zone") => Some("timezone".into()),
            Form::Operator("()" | "[]") | Form::Cast(_) => first(),
            Form::Operator("case" | "case of") => {
                let has_else = node.arguments.len().is_multiple_of(2) == (node.form == Form::Operator("case of"));
                self.implied_name(node.arguments.last().filter(|_| has_else)?)
            }
            _ => None,
        }
    }
}
