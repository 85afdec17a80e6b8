//! Writes a table as the rows of a reply, in the types that the store described.

use bytes::BufMut;

use super::request::format_of;
use crate::model::{Column, Kind, Reason, Result, Table, Value};
use crate::source::postgres::View;
use crate::source::postgres::batch::{Field, Format};
use crate::source::postgres::values::{Type, sized};
use crate::source::sql::Terms;

fn type_of(field: &Field, column: &Column) -> Result<Type> {
    let own = Type::with_oid(field.oid).unwrap_or(Type::enumeration(field.oid));
    let is_alike = match (own.kind(false), column.of.kind) {
        (_, Kind::Nothing) | (Kind::Text { .. }, Kind::Text { .. } | Kind::Coded { .. }) => true,
        (described, computed) => described == computed,
    };
    if !is_alike {
        tracing::debug!(field.oid, kind = ?column.of.kind, "a column's type is not the store's");
    }
    is_alike.then_some(own).ok_or(Reason::Unsupported)
}

/// The data rows and the command's tag.
pub fn rows(table: &Table, fields: &[Field], formats: &[Format], view: &View, terms: &Terms) -> Result<Vec<u8>> {
    (fields.len() == table.columns.len()).then_some(()).ok_or(Reason::Unsupported)?;
    let (mut columns, mut out, shortest) = (Vec::new(), Vec::new(), view.has_shortest_floats());
    for (place, (field, column)) in fields.iter().zip(&table.columns).enumerate() {
        let (of, format) = (type_of(field, column)?, format_of(formats, place).ok_or(Reason::StoreVerdict)?);
        let is_hard = |value: &&Value| format == Format::Text && !value.is_null() && !of.can_print(value, shortest);
        let hard: Vec<_> = column.values.iter().filter(is_hard).collect();
        columns.push((of, format, &column.values, view.printed(of, &hard, terms)?));
    }
    for row in 0..table.rows {
        let start = out.len();
        out.put_slice(b"D\0\0\0\0");
        out.put_u16(columns.len() as u16);
        for (of, format, values, printed) in &columns {
            let written = match (&values[row], format) {
                (Value::Null, _) => {
                    out.put_i32(-1);
                    continue;
                }
                (value, Format::Binary) => sized(&mut out, |out| of.encode(value, out)),
                (value, Format::Text) if of.can_print(value, shortest) => sized(&mut out, |out| of.print(value, out)),
                (value, Format::Text) => sized(&mut out, |out| printed.get(value).map(|text| out.put_slice(text))),
            };
            written.ok_or(Reason::Unsupported)?;
        }
        let length = (out.len() - start - 1) as u32;
        out[start + 1..start + 5].copy_from_slice(&length.to_be_bytes());
    }
    let tag = format!("SELECT {}\0", table.rows);
    out.put_u8(b'C');
    out.put_u32(4 + tag.len() as u32);
    out.put_slice(tag.as_bytes());
    Ok(out)
}
