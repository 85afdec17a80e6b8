//! Reads what the `test_decoding` plugin prints, and keeps of each transaction only the times that it touched.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;

use foldhash::HashMap;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::wire::malformed;
use crate::model::{Millis, Slice, Time};

/// Beyond this many stretches, neighbours are joined.
const MOST_STRETCHES: usize = 256;
const TIME_TYPES: [&str; 3] = ["timestamp with time zone", "timestamp without time zone", "date"];

/// Stretches that cover a set of times.
#[derive(Debug, Default)]
pub struct Times {
    /// The first and the last time in each cell of a grid, whose width is a second shifted left by `coarseness`.
    cells: BTreeMap<i64, (Time, Time)>,
    coarseness: u32,
}

impl Times {
    fn add(&mut self, first: Time, last: Time) {
        let width: Millis = 1000 << self.coarseness;
        let cell = self.cells.entry(first.div_euclid(width)).or_insert((first, last));
        *cell = (cell.0.min(first), cell.1.max(last));
        if self.cells.len() > MOST_STRETCHES {
            self.coarseness += 1;
            std::mem::take(&mut self.cells).into_values().for_each(|(first, last)| self.add(first, last));
        }
    }
}

#[derive(Debug, Default)]
struct Column {
    times: Times,
    /// In how many new rows, and in how many old ones, the column's value was read.
    shown: [u64; 2],
}

/// What one transaction did to one relation.
#[derive(Debug, Default)]
pub struct Touch {
    columns: HashMap<String, Column>,
    /// How many new rows and how many old ones were printed.
    rows: [u64; 2],
    /// An update without an old row, which therefore left the replica identity as it was.
    kept_identity: bool,
    is_total: bool,
}

impl Touch {
    /// The stretches of `column` in which rows came or went. Nothing if they may be anywhere.
    pub fn slices(&self, column: &str, is_in_identity: bool) -> Option<Vec<Slice>> {
        let column = self.columns.get(column).filter(|column| column.shown == self.rows)?;
        let is_known = !self.is_total && (is_in_identity || !self.kept_identity);
        is_known.then(|| column.times.cells.values().map(|&(first, last)| Slice::new(first, last + 1)).collect())
    }

    fn add_change(&mut self, action: &str, rest: &str) -> Option<()> {
        match (action, rest.strip_prefix(" old-key:")) {
            ("INSERT", _) => self.add_row(rest, false)?,
            ("DELETE", _) => self.add_row(rest, true)?,
            ("UPDATE", Some(old)) => {
                let new = self.add_row(old, true)?.strip_prefix(" new-tuple:")?;
                self.add_row(new, false)?
            }
            ("UPDATE", None) => {
                self.kept_identity = true;
                self.add_row(rest, false)?
            }
            _ => return None,
        }
        .is_empty()
        .then_some(())
    }

    /// Reads ` name[type]:value` as often as it comes, and returns the rest.
    fn add_row<'a>(&mut self, mut rest: &'a str, is_old: bool) -> Option<&'a str> {
        self.rows[usize::from(is_old)] += 1;
        while !rest.is_empty() && !rest.starts_with(" new-tuple:") {
            rest = rest.strip_prefix(' ')?;
            let (name, kind, value) = (identifier(&mut rest)?, type_name(&mut rest)?, value(&mut rest)?);
            if TIME_TYPES.contains(&kind)
                && let Some(time) = time(value)
            {
                if !self.columns.contains_key(&*name) {
                    self.columns.insert(name.to_string(), Column::default());
                }
                let column = self.columns.get_mut(&*name)?;
                column.shown[usize::from(is_old)] += 1;
                time.into_iter().for_each(|time| column.times.add(time, time));
            }
        }
        Some(rest)
    }
}

#[derive(Debug, Default)]
pub struct Transaction {
    pub xid: u32,
    /// By schema and name.
    pub touched: HashMap<(String, String), Touch>,
    /// Whether it may have changed any relation in any way.
    pub is_opaque: bool,
}

impl Transaction {
    fn add_change(&mut self, mut rest: &str) -> Option<()> {
        let mut relations = Vec::new();
        loop {
            let schema = identifier(&mut rest)?.into_owned();
            rest = rest.strip_prefix('.')?;
            relations.push((schema, identifier(&mut rest)?.into_owned()));
            // One TRUNCATE may name several.
            let Some(more) = rest.strip_prefix(", ") else { break };
            rest = more;
        }
        let (action, rest) = rest.strip_prefix(": ")?.split_once(':')?;
        for relation in relations {
            let touch = self.touched.entry(relation).or_default();
            touch.is_total = touch.is_total || touch.add_change(action, rest).is_none();
        }
        Some(())
    }
}

/// The plugin prints whole transactions, once they have committed.
#[derive(Default)]
pub struct Decoder(Transaction);

impl Decoder {
    /// Returns the transaction that this line ends, if any. A change that cannot be read makes it opaque.
    ///
    /// Any other line that cannot be read is an error, since it may have been a commit.
    pub fn add(&mut self, line: &[u8], is_whole: bool) -> io::Result<Option<Transaction>> {
        if let Some(change) = line.strip_prefix(b"table ") {
            let change = str::from_utf8(change).ok().filter(|_| is_whole);
            self.0.is_opaque |= change.and_then(|change| self.0.add_change(change)).is_none();
            return Ok(None);
        }
        // Anyone may emit a message, in or out of a transaction, with any bytes in it.
        if line.starts_with(b"message:") || line.starts_with(b"BEGIN") {
            return Ok(None);
        }
        let xid = line.strip_prefix(b"COMMIT ").and_then(|xid| str::from_utf8(xid).ok()?.parse().ok());
        Ok(Some(Transaction { xid: xid.ok_or_else(|| malformed("change"))?, ..std::mem::take(&mut self.0) }))
    }
}

/// Takes text in `quote`s, inside which a quote is doubled, and returns it with its quotes.
fn quoted<'a>(rest: &mut &'a str, quote: char) -> Option<&'a str> {
    let mut end = 0;
    while rest[end..].starts_with(quote) {
        end += rest[end + 1..].find(quote)? + 2;
    }
    let text;
    (text, *rest) = rest.split_at(end);
    (end > 0).then_some(text)
}

fn identifier<'a>(rest: &mut &'a str) -> Option<Cow<'a, str>> {
    if rest.starts_with('"') {
        let name = &quoted(rest, '"')?[1..];
        let name = &name[..name.len() - 1];
        return Some(if name.contains('"') { name.replace("\"\"", "\"").into() } else { name.into() });
    }
    let name;
    (name, *rest) = rest.split_at(rest.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')?);
    (!name.is_empty()).then_some(name.into())
}

fn type_name<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let all = rest.strip_prefix('[')?;
    let mut after = all;
    while !after.starts_with("]:") {
        if after.starts_with('"') {
            quoted(&mut after, '"')?;
        } else {
            after = &after[after.chars().next()?.len_utf8()..];
        }
    }
    *rest = &after[2..];
    Some(&all[..all.len() - after.len()])
}

fn value<'a>(rest: &mut &'a str) -> Option<&'a str> {
    if rest.starts_with('\'') {
        return quoted(rest, '\'');
    }
    let value;
    (value, *rest) = rest.split_at(rest.find(' ').unwrap_or(rest.len()));
    Some(value)
}

/// Reads a time that was printed in the ISO style and in UTC. The inner option is a value in no pane.
fn time(value: &str) -> Option<Option<Time>> {
    let text = value.trim_matches('\'');
    match text {
        "null" | "-infinity" => return Some(None),
        "infinity" => return Some(Some(Timestamp::MAX.as_millisecond())),
        _ => {}
    }
    let civil: DateTime = text.strip_suffix("+00").unwrap_or(text).parse().ok()?;
    Some(Some(Offset::UTC.to_timestamp(civil).ok()?.as_microsecond().div_euclid(1000)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slices(change: &str, is_in_identity: bool) -> Option<Vec<Time>> {
        let mut decoder = Decoder::default();
        decoder
            .add(format!("table s.\"a\"\"b\": {}", change.replace('@', "\"time\"[date]:")).as_bytes(), true)
            .unwrap();
        let transaction = decoder.add(b"COMMIT 7", true).unwrap().unwrap();
        let slices = transaction.touched[&("s".into(), "a\"b".into())].slices("time", is_in_identity)?;
        Some(slices.iter().map(|slice| slice.start / 86_400_000).collect())
    }

    #[test]
    fn a_change_touches_its_old_and_new_times_or_else_everything() {
        for (change, is_in_identity, expected) in [
            ("INSERT: note[text]:'x'' new-tuple: y' @'1970-01-03' n[integer[]]:null", false, Some(vec![2])),
            ("INSERT: @null", false, Some(vec![])),
            ("INSERT: @'0044-03-15 BC'", false, None),
            ("UPDATE: old-key: @'1970-01-02' new-tuple: @'1970-01-05'", false, Some(vec![1, 4])),
            ("UPDATE: old-key: id[integer]:1 new-tuple: id[integer]:2 @'1970-01-05'", false, None),
            ("UPDATE: @'1970-01-05'", false, None),
            ("UPDATE: @'1970-01-05'", true, Some(vec![4])),
            ("DELETE: @'1970-01-05'", false, Some(vec![4])),
            ("DELETE: (no-tuple-data)", false, None),
            ("TRUNCATE: (no-flags)", true, None),
        ] {
            assert_eq!(slices(change, is_in_identity), expected, "{change}");
        }
    }
}
