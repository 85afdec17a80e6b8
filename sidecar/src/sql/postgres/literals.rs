//! The values of literals, where the store's reading of them is beyond doubt.

use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::{Postgres, numeric};
use crate::model::{Kind, Nanos, Reason, Result, Value};
use crate::sql::syntax::Body;
use crate::sql::{Dialect, Expr, Form, Statement};

pub(super) const NUMERIC: Kind = Kind::Decimal { scale: None, bits: 128 };

pub(super) const fn integer(bits: u8) -> Kind {
    Kind::Int { bits, signed: true }
}

pub(super) fn fits(number: i128, bits: u8) -> bool {
    matches!(number >> (bits - 1), 0 | -1)
}

/// The types that Transom computes in.
pub(super) fn kind_named(name: &str) -> Option<Kind> {
    Some(match &*name.to_ascii_lowercase() {
        "bool" | "boolean" => Kind::Bool,
        "int2" | "smallint" => integer(16),
        "int4" | "int" | "integer" => integer(32),
        "int8" | "bigint" => integer(64),
        "float8" | "float" | "double precision" => Kind::FLOAT64,
        "numeric" | "decimal" => NUMERIC,
        "text" | "varchar" => Kind::Text { bytewise: false },
        _ => return None,
    })
}

fn unquoted(text: &str) -> String {
    text[1..text.len() - 1].replace("''", "'")
}

/// Whether a string would mean another time on another day.
pub(super) fn reads_clock(text: &str) -> bool {
    let mut words = text.split(|letter: char| !letter.is_ascii_alphabetic());
    words.any(|word| ["now", "today", "tomorrow", "yesterday"].iter().any(|time| word.eq_ignore_ascii_case(time)))
}

/// The columns that these expressions over single rows cast to a time. One of text could hold `now`.
pub fn read_as_times<'a>(expressions: impl Iterator<Item = &'a String>) -> Result<Vec<String>> {
    let items = expressions.fold("1".to_owned(), |items, text| format!("{items}, ({text})"));
    let statement = Statement::parse(&format!("SELECT {items} FROM t"), &Postgres)?;
    let Body::Select(select) = &statement.query.body else { return Err(Reason::Internal) };
    let is_cast = |node: &&Expr| match &node.form {
        Form::Cast(name) => ["time", "date"].iter().any(|start| name.to_ascii_lowercase().starts_with(start)),
        _ => node.called() == Some("date"),
    };
    let inside = select.items.iter().flat_map(|(item, _)| item.nodes()).filter(is_cast).flat_map(Expr::nodes);
    Ok(inside
        .filter_map(|node| if let Form::Column(path) = &node.form { path.last().cloned() } else { None })
        .collect())
}

fn number(text: &str) -> Option<(Value, Kind)> {
    let whole =
        text.parse().ok().and_then(|whole| Some((whole, [32, 64].into_iter().find(|&bits| fits(whole, bits))?)));
    match whole {
        Some((whole, bits)) => Some((Value::Int(whole), integer(bits))),
        None => Some((numeric::parse(text)?, NUMERIC)),
    }
}

pub(super) fn constant(node: &Expr) -> Option<(Value, Kind)> {
    match (&node.form, node.arguments.first().map(|argument| &argument.bare().form)) {
        (Form::Number(text), _) => number(text),
        (Form::Operator("negate"), Some(Form::Number(text))) => number(&format!("-{text}")),
        (Form::Text(text), _) => Some((Value::text(unquoted(text)), kind_named("text")?)),
        (Form::Word("null"), _) => Some((Value::Null, Kind::Nothing)),
        (Form::Word(word @ ("true" | "false")), _) => Some((Value::Int((*word == "true").into()), Kind::Bool)),
        (Form::Cast(name), Some(Form::Word("null"))) => Some((Value::Null, kind_named(name)?)),
        (Form::Cast(name), Some(Form::Text(text))) => {
            let (kind, text) = (kind_named(name)?, unquoted(text));
            let value = match (kind, &*text) {
                (Kind::Bool, "t" | "true" | "f" | "false") => Value::Int(text.starts_with('t').into()),
                (Kind::Int { .. }, _) => Value::Int(text.parse().ok()?),
                (Kind::Float { .. }, _) => Value::Float(text.parse().ok()?),
                (Kind::Decimal { .. }, _) => numeric::parse(&text)?,
                (Kind::Text { .. }, _) => Value::text(text),
                _ => return None,
            };
            Some((value, kind))
        }
        _ => None,
    }
}

/// The instant of an ISO literal that is compared with a time column, without asking the store. A zoneless time is
/// held as if it were in UTC. `is_utc` is about the session.
pub fn instant(bound: &Expr, column_has_zone: bool, is_utc: bool) -> Option<Nanos> {
    let own_type = if column_has_zone { "timestamptz" } else { "timestamp" };
    let text = match (&bound.form, bound.arguments.first().map(|argument| &argument.form)) {
        (Form::Text(text), _) => text,
        (Form::Cast(name), Some(Form::Text(text))) if name.eq_ignore_ascii_case(own_type) => text,
        _ => return None,
    };
    let (clock, rest) = text[1..text.len() - 1].split_at_checked(19)?;
    let has_shape = |text: &str, shape: &str| {
        let fits = |(byte, wanted): (u8, u8)| byte == wanted || wanted == b'0' && byte.is_ascii_digit();
        text.len() == shape.len() && text.bytes().zip(shape.bytes()).all(fits)
    };
    // The store moves a leap second on to the next minute, and jiff back.
    (has_shape(&clock.replace('T', " "), "0000-00-00 00:00:00") && !clock.ends_with("60")).then_some(())?;
    let (fraction, zone) = rest.split_at(rest.find(['Z', '+', '-']).unwrap_or(rest.len()));
    has_shape(fraction, ".000000".get(..fraction.len())?).then_some(())?;
    let minutes = match zone.split_at_checked(1) {
        None if is_utc || !column_has_zone => 0,
        Some(("Z", "")) => 0,
        Some((sign @ ("+" | "-"), offset)) if has_shape(offset, "00") || has_shape(offset, "00:00") => {
            let (hours, minutes): (i32, i32) =
                (offset[..2].parse().ok()?, offset.get(3..).unwrap_or("0").parse().ok()?);
            (hours < 16 && minutes < 60).then_some((60 * hours + minutes) * if sign == "-" { -1 } else { 1 })?
        }
        _ => return None,
    };
    // A type without a zone ignores the one in a literal.
    let offset = Offset::from_seconds(if column_has_zone { 60 * minutes } else { 0 }).ok()?;
    let civil: DateTime = format!("{clock}{fraction}").parse().ok()?;
    offset.to_timestamp(civil).ok()?.as_nanosecond().try_into().ok()
}

/// The text of a bound with `now` for the transaction's clock, so that all bounds of a query read the same time.
/// Nothing if anything else in it is not deterministic.
pub fn at_clock(bound: &Expr, now: &str) -> Option<String> {
    let fixed = bound.rewritten(&mut |node| {
        let kind = match (&node.form, node.called()) {
            (Form::Word("current_timestamp"), _) | (_, Some("now" | "transaction_timestamp")) => "",
            (Form::Word("current_date"), _) => "::date",
            _ => return if Postgres.is_deterministic(node) { Ok(None) } else { Err(()) },
        };
        Ok(Some(Expr::leaf(Form::Word(""), format!("('{now}'::timestamptz{kind})"), node.range.clone())))
    });
    fixed.ok().map(|fixed| fixed.to_string())
}
