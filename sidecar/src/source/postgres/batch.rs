//! Statements that are sent to the store together, and its replies to them.

use bytes::{BufMut, BytesMut};

use super::wire::{Message, Reader, put_text, write};
use crate::model::Value;

/// Transom's statements have a name, because an unnamed one would replace the caller's.
pub const OWN: &str = "transom read";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Binary,
}

#[derive(Clone, Default)]
pub struct Batch {
    pub bytes: BytesMut,
    /// How many times the store will say that it is ready.
    rounds: usize,
}

impl Batch {
    pub fn parse(&mut self, name: &str, sql: &str, types: &[u32]) -> &mut Self {
        write(&mut self.bytes, b'P', |out| {
            [name, sql].into_iter().for_each(|text| put_text(out, text));
            out.put_u16(types.len() as u16);
            types.iter().for_each(|&oid| out.put_u32(oid));
        });
        self
    }

    /// Runs a prepared statement with parameters in text.
    pub fn execute(&mut self, name: &str, parameters: &[&str], format: Format) -> &mut Self {
        self.execute_with(name, (Format::Text, parameters), format)
    }

    pub fn execute_with(
        &mut self,
        name: &str,
        (given_as, parameters): (Format, &[impl AsRef<[u8]>]),
        format: Format,
    ) -> &mut Self {
        write(&mut self.bytes, b'B', |out| {
            ["", name].into_iter().for_each(|text| put_text(out, text));
            [1, given_as as u16, parameters.len() as u16].into_iter().for_each(|count| out.put_u16(count));
            for parameter in parameters.iter().map(AsRef::as_ref) {
                out.put_u32(parameter.len() as u32);
                out.put_slice(parameter);
            }
            [1, format as u16].into_iter().for_each(|number| out.put_u16(number));
        });
        self.name(b'D', b'P', b"");
        write(&mut self.bytes, b'E', |out| out.put_bytes(0, 5));
        self
    }

    /// Runs one statement, and leaves nothing prepared unless it fails.
    pub fn statement(&mut self, sql: &str, parameters: &[&str], format: Format) -> &mut Self {
        self.parse(OWN, sql, &[]).execute(OWN, parameters, format).close()
    }

    pub fn command(&mut self, sql: &str) -> &mut Self {
        self.statement(sql, &[], Format::Text)
    }

    pub fn describe(&mut self, name: &[u8]) -> &mut Self {
        self.name(b'D', b'S', name)
    }

    pub fn close(&mut self) -> &mut Self {
        self.name(b'C', b'S', OWN.as_bytes())
    }

    fn name(&mut self, tag: u8, kind: u8, name: &[u8]) -> &mut Self {
        write(&mut self.bytes, tag, |out| {
            out.put_u8(kind);
            put_text(out, name);
        });
        self
    }

    pub fn sync(&mut self) -> &mut Self {
        write(&mut self.bytes, b'S', |_| ());
        self.rounds += 1;
        self
    }

    pub fn roll_back(&mut self) -> &mut Self {
        self.close().command("ROLLBACK").sync()
    }

    /// In the simple protocol, which drops the unnamed statement.
    pub fn query(&mut self, sql: &str) -> &mut Self {
        write(&mut self.bytes, b'Q', |out| put_text(out, sql));
        self.rounds += 1;
        self
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub oid: u32,
}

impl Field {
    /// The fields of a row description.
    pub fn all(description: &Message) -> Option<Vec<Self>> {
        description.body().list(|body| {
            let (_name, _origin, oid, _layout) = (body.text()?, body.bytes(6)?, body.u32()?, body.bytes(8)?);
            Some(Self { oid })
        })
    }
}

/// A statement's description and its rows, as they came.
#[derive(Clone, Debug)]
pub struct Rows {
    pub description: Message,
    /// The types of the parameters, if a statement was described rather than run.
    pub parameters: Vec<u32>,
    pub len: usize,
    width: usize,
    values: Vec<u8>,
}

impl Rows {
    /// All values, row by row.
    pub fn values(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let mut rest = Reader(&self.values);
        std::iter::from_fn(move || rest.value())
    }

    /// What they take together with a table of their values.
    pub fn decoding_bytes(&self) -> usize {
        self.values.capacity() + self.values.len() + self.len * self.width * Value::text("").bytes()
    }

    /// Rows in the text format, with NULL as the empty string.
    pub fn texts(&self) -> Vec<Vec<String>> {
        let mut values = self.values().map(|value| String::from_utf8_lossy(value.unwrap_or_default()).into_owned());
        (0..self.len).map(|_| values.by_ref().take(self.width).collect()).collect()
    }

    pub fn first<const WIDTH: usize>(&self) -> Option<[String; WIDTH]> {
        self.texts().into_iter().next()?.try_into().ok()
    }
}

#[derive(Default)]
pub struct Replies {
    /// One for each statement that has a row description.
    pub results: Vec<Rows>,
    /// The first one.
    pub error: Option<Message>,
    pub has_notice: bool,
    /// Whether a message had no place, or a result has not the rows and values that the store announced.
    pub is_garbled: bool,
    /// The bytes of all rows.
    pub size: usize,
    parameters: Vec<u32>,
    /// Whether the last result has rows that no command tag has counted yet.
    is_uncounted: bool,
    rounds_left: usize,
}

impl Replies {
    pub fn to(batch: &Batch) -> Self {
        Self { rounds_left: batch.rounds, ..Self::default() }
    }

    pub fn is_complete(&self) -> bool {
        self.rounds_left == 0
    }

    pub fn add(&mut self, message: &Message) {
        let mut body = message.body();
        match (message.tag(), self.results.last_mut()) {
            (b'D', Some(rows)) => {
                let (width, mut rest) = (body.u16().map(usize::from), body);
                let is_whole = (0..rows.width).all(|_| rest.value().is_some()) && rest.0.is_empty();
                (self.is_garbled, self.is_uncounted) =
                    (self.is_garbled || !is_whole || width != Some(rows.width), true);
                rows.values.extend_from_slice(body.0);
                (rows.len, self.size) = (rows.len + 1, self.size + body.0.len());
            }
            (b'C', rows) => {
                let count = body.text().and_then(|tag| str::from_utf8(tag.strip_prefix(b"SELECT ")?).ok());
                self.is_garbled |= count.is_some_and(|count| count.parse().ok() != rows.map(|rows| rows.len));
                self.is_uncounted = false;
            }
            (b't', _) => self.parameters = body.list(Reader::u32).unwrap_or_default(),
            (b'T', _) => {
                self.is_garbled |= self.is_uncounted;
                let (parameters, width) = (std::mem::take(&mut self.parameters), body.u16().unwrap_or(0).into());
                self.results.push(Rows { description: message.clone(), parameters, len: 0, width, values: Vec::new() });
            }
            (b'E', _) => {
                self.error.get_or_insert_with(|| message.clone());
                self.is_uncounted = false;
            }
            (b'N', _) => self.has_notice = true,
            (b'Z', _) => {
                self.is_garbled |= self.is_uncounted;
                self.rounds_left = self.rounds_left.saturating_sub(1);
            }
            (b'1' | b'2' | b'3' | b'n' | b'I' | b'A' | b'S', _) => {}
            _ => self.is_garbled = true,
        }
    }
}
