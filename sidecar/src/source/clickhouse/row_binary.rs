//! Reads `RowBinaryWithNamesAndTypes`.

use crate::model::{Column, Reason, Reservation, Result, Table, Value};
use crate::sql::clickhouse::{Base, DataType};

/// The budget is told of so many rows at a time.
const ROWS_PER_RESERVATION: usize = 1 << 14;
const MOST_COLUMNS: usize = 1 << 16;

pub struct Rows {
    pub types: Vec<DataType>,
    pub table: Table,
}

impl Rows {
    pub fn value(&self, row: usize, column: usize) -> Result<&Value> {
        self.table.columns.get(column).and_then(|column| column.values.get(row)).ok_or(Reason::StoreError)
    }

    pub fn text(&self, row: usize, column: usize) -> Result<String> {
        text_of(self.value(row, column)?)
    }

    pub fn texts(&self, row: usize, column: usize) -> Result<Vec<String>> {
        let Value::List(items) = self.value(row, column)? else { return Err(Reason::StoreError) };
        items.iter().map(text_of).collect()
    }

    pub fn number(&self, row: usize, column: usize) -> Result<i64> {
        self.value(row, column)?.to_int().and_then(|number| number.try_into().ok()).ok_or(Reason::StoreError)
    }
}

fn text_of(value: &Value) -> Result<String> {
    let Value::Text(bytes) = value else { return Err(Reason::StoreError) };
    String::from_utf8(bytes.to_vec()).map_err(|_| Reason::Unsupported)
}

pub fn read(mut rest: &[u8], room: &mut Reservation) -> Result<Rows> {
    let types = header(&mut rest).ok_or(Reason::StoreError)?;
    read_rows(&types, rest, room)
}

/// The names of the columns' types.
pub fn header<'a>(rest: &mut &'a [u8]) -> Option<Vec<&'a str>> {
    let count = length(rest).filter(|count| (1..=MOST_COLUMNS).contains(count))?;
    (0..count).try_for_each(|_| string(rest).map(drop))?;
    (0..count).map(|_| str::from_utf8(string(rest)?).ok()).collect()
}

/// There is at least one type.
pub fn read_rows(types: &[&str], mut rest: &[u8], room: &mut Reservation) -> Result<Rows> {
    let types =
        types.iter().map(|name| DataType::parse(name)).collect::<Option<Vec<_>>>().ok_or(Reason::Unsupported)?;
    // Each byte of an array may become a value.
    let has_arrays = types.iter().any(|of| matches!(of.base, Base::Array(_)));
    let (size, count) = (rest.len() * if has_arrays { size_of::<Value>() } else { 1 }, types.len());
    let mut columns = vec![Vec::new(); count];
    while !rest.is_empty() {
        let rows = columns[0].len();
        if rows.is_multiple_of(ROWS_PER_RESERVATION) {
            room.grow_to(3 * size + 2 * rows * count * size_of::<Value>())?;
        }
        for (column, of) in columns.iter_mut().zip(&types) {
            column.push(value(&mut rest, of).ok_or(Reason::StoreError)?);
        }
    }
    let columns = types.iter().zip(columns).map(|(of, values)| Column::new(of.column_type(), values)).collect();
    Ok(Rows { types, table: Table::new(columns) })
}

pub fn length(rest: &mut &[u8]) -> Option<usize> {
    let last = rest.iter().take(9).position(|&byte| byte < 0x80)?;
    Some(rest.split_off(..=last)?.iter().rev().fold(0, |length, &byte| length << 7 | usize::from(byte & 0x7f)))
}

pub fn string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = length(rest)?;
    rest.split_off(..length)
}

#[inline]
fn value(rest: &mut &[u8], of: &DataType) -> Option<Value> {
    if of.nullable && *rest.split_off_first()? != 0 {
        return Some(Value::Null);
    }
    if let Some((bytes, signed)) = of.as_integer() {
        let (mut wide, spare) = ([0; 16], 128 - 8 * bytes);
        // Copying a fixed width is several times quicker, and the bytes beyond the value are shifted out.
        match rest.first_chunk() {
            Some(chunk) => wide = *chunk,
            None => wide[..rest.len()].copy_from_slice(rest),
        }
        let high = rest.split_off(..bytes).map(|_| u128::from_le_bytes(wide) << spare)?;
        let number = if signed { high as i128 >> spare } else { (high >> spare) as i128 };
        return Some(if let Base::Decimal { scale, .. } = of.base {
            Value::Decimal(number, scale)
        } else {
            Value::Int(number)
        });
    }
    Some(match &of.base {
        Base::Float { bytes: 4 } => Value::Float(f32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?).into()),
        Base::Float { .. } => Value::Float(f64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?)),
        Base::String => Value::text(string(rest)?),
        Base::FixedString(bytes) => Value::text(rest.split_off(..*bytes)?),
        Base::Ipv6 | Base::Uuid => Value::text(rest.split_off(..16)?),
        Base::Array(item) => Value::List((0..length(rest)?).map(|_| value(rest, item)).collect::<Option<_>>()?),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::Budget;

    fn decoded(of: &str, rows: &[u8]) -> Result<Rows> {
        read(
            &[b"\x01\x01x", &[of.len() as u8][..], of.as_bytes(), rows].concat(),
            &mut Budget::new(1 << 24).reserve(0)?,
        )
    }

    fn type_name() -> impl Strategy<Value = String> {
        let leaf = "U?Int(8|64|128)|Float(32|64)|String|Nothing|Bool|UUID|IPv[46]|Date(32|Time)?|DateTime64\\([0-9]{1,2}\\)\
                    |FixedString\\([0-9]{1,2}\\)|Decimal\\([0-9]{1,2}, [0-9]{1,2}\\)|Enum(8|16)\\('a' = -?[0-9]\\)|[ -~]{0,9}";
        leaf.prop_recursive(3, 4, 1, |inner| {
            ("Array|Nullable|LowCardinality", inner).prop_map(|(outer, inner)| format!("{outer}({inner})"))
        })
    }

    #[test]
    fn values_without_a_width_cannot_be_had_for_free() {
        assert!(decoded("Array(FixedString(0))", b"\xff\xff\xff\xff\xff\xff\xff\x7f").is_err());
        assert!(decoded("FixedString(0)", b"x").is_err_and(|reason| reason != Reason::OverBudget));
    }

    proptest! {
        #![proptest_config(crate::seeded(3000))]
        #[test]
        fn no_bytes_give_more_rows_than_there_are_bytes(
            of in type_name(),
            bytes in prop::collection::vec(prop_oneof![0..3u8, any::<u8>()], 0..48),
        ) {
            prop_assert!(decoded(&of, &bytes).map_or(0, |rows| rows.table.rows) <= bytes.len());
            let whole = read(&bytes, &mut Budget::new(1 << 24).reserve(0).unwrap());
            prop_assert!(whole.map_or(0, |rows| rows.table.rows) <= bytes.len());
        }
    }
}
