//! Reads `RowBinaryWithNamesAndTypes`.

use crate::model::{Column, Reason, Reservation, Result, Table, Value};
use crate::sql::clickhouse::{Base, DataType};

/// The budget is told of so many rows at a time.
const ROWS_PER_RESERVATION: usize = 1 << 14;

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
    let (size, count) = (rest.len(), length(&mut rest).ok_or(Reason::StoreError)?);
    let header = (0..count.saturating_mul(2)).map(|_| string(&mut rest)).collect::<Option<Vec<_>>>();
    let types = header.filter(|_| count > 0).ok_or(Reason::StoreError)?.split_off(count);
    let types = types.into_iter().map(|name| DataType::parse(str::from_utf8(name).ok()?));
    let types = types.collect::<Option<Vec<_>>>().ok_or(Reason::Unsupported)?;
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

fn length(rest: &mut &[u8]) -> Option<usize> {
    let last = rest.iter().take(9).position(|&byte| byte < 0x80)?;
    Some(rest.split_off(..=last)?.iter().rev().fold(0, |length, &byte| length << 7 | usize::from(byte & 0x7f)))
}

fn string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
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
