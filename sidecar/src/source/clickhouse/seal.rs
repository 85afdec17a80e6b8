//! Has the store vouch for a result: which server it is from, and that it came whole and unchanged.
//!
//! `RowBinary` has no end marker and no checksum, so a reply that was cut short, or that goes on as the text of an
//! exception, could pass for rows. A sealed result is one row: the server's name, a CRC, and an array of the rows.

use super::row_binary::{self, Rows, length, string};
use crate::model::{Reason, Reservation, Result};
use crate::sql::clickhouse::quoted;

/// Names the server that evaluates it. The UUID is kept in the data folder, and so is the same in a copy of that.
pub const NODE: &str = "concat(hostName(), ' ', toString(serverUUID()))";

/// Any server but `only_on` gives no rows, and spends no work on them.
pub fn sealed(sql: &str, only_on: Option<&str>) -> String {
    let condition = only_on.map_or(String::new(), |node| format!(" WHERE _transom_node = {}", quoted(node)));
    sealing("groupArray(tuple(*))", &format!("(\n{sql}\n){condition}"))
}

/// For one row of aggregates. It is no subquery, which would run under other settings than the caller's.
pub fn sealed_row(columns: &str, from: &str) -> String {
    sealing(&format!("[tuple({columns})]"), from)
}

fn sealing(rows: &str, from: &str) -> String {
    // As a subquery, the name stays that of the server that was asked, even if the rest runs on its shards.
    format!(
        "SELECT assumeNotNull((SELECT {NODE})) AS _transom_node, CRC32(concat(toTypeName(_transom_rows), _transom_node, \
         formatRowNoNewline('RowBinary', _transom_rows))) AS _transom_crc, {rows} AS _transom_rows FROM {from}"
    )
}

/// The server's name, and the rows.
pub fn open(body: &[u8], room: &mut Reservation) -> Result<(String, Rows)> {
    let (node, types, mut rest) = checked(body).ok_or(Reason::StoreError)?;
    let count = length(&mut rest).ok_or(Reason::StoreError)?;
    let rows = row_binary::read_rows(&members(types), rest, room)?;
    if rows.table.rows == count { Ok((node.into(), rows)) } else { Err(Reason::StoreError) }
}

/// The server's name, the types of a row, and the array.
fn checked(mut rest: &[u8]) -> Option<(&str, &str, &[u8])> {
    let [_, _, of_rows] = row_binary::header(&mut rest)?[..] else { return None };
    let (node, expected, mut crc) = (string(&mut rest)?, rest.split_off(..4)?, flate2::Crc::new());
    [of_rows.as_bytes(), node, rest].iter().for_each(|part| crc.update(part));
    (crc.sum().to_le_bytes() == expected).then_some(())?;
    Some((str::from_utf8(node).ok()?, of_rows.strip_prefix("Array(Tuple(")?.strip_suffix("))")?, rest))
}

/// Splits a list of types at the commas that are in none of them.
fn members(list: &str) -> Vec<&str> {
    let (mut members, mut start, mut depth, mut is_quoted, mut is_escaped) = (Vec::new(), 0, 0, false, false);
    for (place, sign) in list.char_indices() {
        match sign {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '\'' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            '(' => depth += 1,
            ')' => depth -= 1,
            ',' if depth == 0 => members.push(list[std::mem::replace(&mut start, place + 1)..place].trim()),
            _ => {}
        }
    }
    members.push(list[start..].trim());
    members
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{Budget, Value};

    const TYPES: &str = "Array(Tuple(Enum8('a(' = 1, 'b' = 2), Nullable(String), Decimal(9, 2)))";
    const ROWS: &[u8] = b"\x02\x01\0\x02hi\x05\0\0\0\x02\x01\xff\xff\xff\xff";

    fn reply() -> Vec<u8> {
        let mut crc = flate2::Crc::new();
        [TYPES.as_bytes(), b"node", ROWS].iter().for_each(|part| crc.update(part));
        let head = [b"\x03\x01n\x01c\x01r\x06String\x06UInt32", &[TYPES.len() as u8][..], TYPES.as_bytes()];
        [&head.concat()[..], b"\x04node", &crc.sum().to_le_bytes(), ROWS].concat()
    }

    fn opened(body: &[u8]) -> Result<(String, Vec<Vec<Value>>)> {
        let (node, rows) = open(body, &mut Budget::new(1 << 20).reserve(0)?)?;
        Ok((node, rows.table.columns.iter().map(|column| column.values.clone()).collect()))
    }

    #[test]
    fn only_the_whole_reply_opens() {
        let (whole, decimal) = (reply(), |digits| Value::Decimal(digits, 2));
        let columns = [[Value::Int(1), Value::Int(2)], [Value::text("hi"), Value::Null], [decimal(5), decimal(-1)]];
        assert_eq!(opened(&whole), Ok(("node".into(), columns.map(Vec::from).into())));
        assert!((0..whole.len()).all(|end| opened(&whole[..end]).is_err()));
        assert!(opened(&[&whole, &ROWS[1..]].concat()).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded(3000))]
        #[test]
        fn a_garbled_reply_gives_no_other_rows(changes in prop::collection::vec((0..reply().len(), any::<u8>()), 1..4)) {
            let mut garbled = reply();
            changes.into_iter().for_each(|(place, byte)| garbled[place] = byte);
            prop_assert!(opened(&garbled).is_err() || opened(&garbled) == opened(&reply()));
        }
    }
}
