//! Writes `RowBinary` values and `Native` blocks. Nothing is written of a value that does not fit its type.

use foldhash::HashMap;

use super::formats::Heading;
use crate::model::{Table, Value};
use crate::sql::clickhouse::{Base, DataType};

/// Flags of a `LowCardinality` column: it brings its own dictionary, which replaces any earlier one.
const OWN_DICTIONARY: u64 = 0x600;

/// How the store writes `Native` for one protocol revision, as it showed when asked.
#[derive(Clone, Default)]
pub struct NativeStyle {
    pub block_info: Vec<u8>,
    /// Whether each column says that it has no special serialization.
    pub has_kinds: bool,
    pub writes_empty_block: bool,
}

pub fn length(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub fn string(bytes: &[u8], out: &mut Vec<u8>) {
    length(bytes.len(), out);
    out.extend(bytes);
}

/// The integer that stands for a value on the wire.
pub fn integer(value: &Value, of: &DataType) -> Option<i128> {
    let (bytes, signed) = of.as_integer()?;
    let scale = if let Base::Decimal { scale, .. } = of.base { scale } else { 0 };
    let (number, _) = value.to_decimal().filter(|number| number.1 == scale)?;
    let beyond = number >> (8 * bytes - usize::from(signed));
    (beyond == 0 || signed && beyond == -1).then_some(number)
}

pub fn row_value(value: &Value, of: &DataType, out: &mut Vec<u8>) -> Option<()> {
    out.extend(of.nullable.then_some(u8::from(value.is_null())));
    match (value, &of.base) {
        (Value::Null, _) => of.nullable.then_some(()),
        (Value::List(items), Base::Array(item)) => {
            length(items.len(), out);
            items.iter().try_for_each(|value| row_value(value, item, out))
        }
        _ => plain(value, of, out),
    }
}

/// NULL is written as the type's zero.
fn plain(value: &Value, of: &DataType, out: &mut Vec<u8>) -> Option<()> {
    let width = match of.base {
        Base::Float { bytes } | Base::FixedString(bytes) => bytes,
        Base::Ipv6 | Base::Uuid => 16,
        _ => of.as_integer().map_or(1, |integer| integer.0),
    };
    match (value, &of.base) {
        (Value::Null, Base::Nothing) => out.push(b'0'),
        (Value::Null, _) => out.resize(out.len() + width, 0),
        (Value::Float(number), Base::Float { bytes: 4 }) => out.extend((*number as f32).to_le_bytes()),
        (Value::Float(number), Base::Float { .. }) => out.extend(number.to_le_bytes()),
        (Value::Text(text), Base::String) => string(text, out),
        (Value::Text(text), Base::FixedString(_) | Base::Ipv6 | Base::Uuid) if text.len() == width => {
            out.extend(&**text)
        }
        _ => out.extend(&integer(value, of)?.to_le_bytes()[..width]),
    }
    Some(())
}

fn column(values: &[&Value], of: &DataType, out: &mut Vec<u8>) -> Option<()> {
    if !of.nullable && values.iter().any(|value| value.is_null()) {
        return None;
    }
    if of.low_cardinality {
        return low_cardinality(values, of, out);
    }
    out.extend(values.iter().filter(|_| of.nullable).map(|value| u8::from(value.is_null())));
    let Base::Array(item) = &of.base else { return values.iter().try_for_each(|value| plain(value, of, out)) };
    let mut items = Vec::new();
    for value in values {
        let Value::List(list) = value else { return None };
        items.extend(list.iter());
        out.extend((items.len() as u64).to_le_bytes());
    }
    column(&items, item, out)
}

/// The dictionary starts with a place for NULL, if the type has it, and then with the type's zero.
fn low_cardinality(values: &[&Value], of: &DataType, out: &mut Vec<u8>) -> Option<()> {
    let (mut keys, mut key, mut places) = (Vec::<u8>::new(), Vec::new(), HashMap::default());
    plain(&Value::Null, of, &mut key)?;
    let first = usize::from(of.nullable);
    (0..=first).for_each(|_| keys.extend(&key));
    places.insert(key.clone(), first);
    let mut indexes = Vec::with_capacity(values.len());
    for value in values {
        key.clear();
        plain(value, of, &mut key)?;
        if !places.contains_key(&key) {
            keys.extend(&key);
            places.insert(key.clone(), first + places.len());
        }
        indexes.push(if value.is_null() { 0 } else { places[&key] as u64 });
    }
    let count = (first + places.len()) as u64;
    let power = [1 << 8, 1 << 16, 1 << 32].iter().position(|&most| count <= most)?;
    out.extend([1, OWN_DICTIONARY | power as u64, count].map(u64::to_le_bytes).as_flattened());
    out.extend(keys);
    out.extend((indexes.len() as u64).to_le_bytes());
    indexes.iter().for_each(|index| out.extend(&index.to_le_bytes()[..1 << power]));
    Some(())
}

pub fn native(headings: &[Heading], table: &Table, style: &NativeStyle, out: &mut Vec<u8>) -> Option<()> {
    if table.rows == 0 && !style.writes_empty_block {
        return Some(());
    }
    out.extend(&style.block_info);
    length(headings.len(), out);
    length(table.rows, out);
    for (heading, values) in headings.iter().zip(&table.columns) {
        // Without a revision, the store writes for clients that know no zone in this type.
        let hides_zone = style.block_info.is_empty() && heading.type_name.starts_with("DateTime(");
        string(heading.name.as_bytes(), out);
        string(if hides_zone { "DateTime" } else { &heading.type_name }.as_bytes(), out);
        out.extend(style.has_kinds.then_some(0));
        if table.rows > 0 {
            column(&Vec::from_iter(&values.values), &heading.of, out)?;
        }
    }
    Some(())
}
