//! A query that a client has sent whole, in either protocol, and that Transom may answer.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use super::traffic::Traffic;
use crate::model::{Reason, Result};
use crate::source::postgres::batch::Format;
use crate::source::postgres::wire::{HEAD, Reader, head};

/// The extended messages that make one query, in their order. Parse and the two Describes are optional.
const EXTENDED: &[u8] = b"PDBDES";

pub struct Request {
    pub text: Arc<str>,
    pub extended: Option<Extended>,
}

pub struct Extended {
    pub statement: Statement,
    pub parameters: Vec<(Format, Option<Vec<u8>>)>,
    /// None for text, one for all columns, or one for each.
    pub formats: Vec<Format>,
    /// The messages without their Execute. The store still parses, binds and describes.
    pub unexecuted: Bytes,
}

pub enum Statement {
    /// Parsed by this request, with these types of parameters.
    New(Vec<u32>),
    Prepared(Vec<u8>),
}

/// How many bytes at the start of `input` must be seen to judge the request there. Nothing if more must come.
pub fn extent(input: &[u8]) -> Option<usize> {
    let (mut end, mut expected) = (0, EXTENDED);
    loop {
        let Ok(next) = head(&input[end..]) else { return Some(end) };
        let (tag, length) = next?;
        let place = expected.iter().position(|&known| known == tag);
        if place.is_none() && end > 0 {
            return Some(end);
        }
        end = Some(end + length).filter(|&end| end <= input.len())?;
        expected = &expected[place.map_or(expected.len(), |place| place + 1)..];
        if expected.is_empty() {
            return Some(end);
        }
    }
}

/// The format of item `place`, from a list such as a Bind has.
pub fn format_of(formats: &[Format], place: usize) -> Option<Format> {
    match formats {
        [] => Some(Format::Text),
        [all] => Some(*all),
        _ => formats.get(place).copied(),
    }
}

fn formats(body: &mut Reader) -> Option<Vec<Format>> {
    body.list(|body| [Format::Text, Format::Binary].get(usize::from(body.u16()?)).copied())
}

impl Request {
    /// `input` is whole messages.
    pub fn read(input: &[u8], traffic: &Traffic) -> Result<Self> {
        let mut messages = Vec::new();
        let mut rest = input;
        while let Ok(Some((tag, length))) = head(rest) {
            messages.push((tag, rest.split_off(..length).ok_or(Reason::Unparsed)?));
        }
        if let [(b'Q', message)] = messages[..] {
            let text = message[HEAD..].strip_suffix(b"\0").filter(|text| !text.contains(&0));
            let text = text.and_then(|text| str::from_utf8(text).ok()).ok_or(Reason::Unparsed)?;
            return Ok(Self { text: text.into(), extended: None });
        }
        let (text, extended) = Extended::read(&messages, traffic).ok_or(Reason::Pipelined)?;
        Ok(Self { text, extended: Some(extended) })
    }
}

impl Extended {
    fn read(messages: &[(u8, &[u8])], traffic: &Traffic) -> Option<(Arc<str>, Self)> {
        let body = |tag| messages.iter().find(|message| message.0 == tag).map(|message| Reader(&message.1[HEAD..]));
        let (mut bind, mut execute, _sync) = (body(b'B')?, body(b'E')?, body(b'S')?);
        let (portal, name) = (bind.text()?, bind.text()?);
        let (given_as, values) = (formats(&mut bind)?, bind.list(Reader::value)?);
        let parameters = values.iter().enumerate();
        let parameters = parameters.map(|(place, value)| Some((format_of(&given_as, place)?, value.map(Vec::from))));
        let (parameters, formats) = (parameters.collect::<Option<_>>()?, formats(&mut bind)?);
        let fetches_all = execute.text()? == portal && execute.0 == [0; 4];
        let (text, statement) = match body(b'P') {
            Some(mut parse) => {
                parse.text().filter(|parsed| *parsed == name)?;
                (str::from_utf8(parse.text()?).ok()?.into(), Statement::New(parse.list(Reader::u32)?))
            }
            None => {
                let prepared = traffic.prepared(name).filter(|known| known.read_under == traffic.reading_settings())?;
                (prepared.text.clone(), Statement::Prepared(name.to_vec()))
            }
        };
        let mut unexecuted = BytesMut::new();
        messages.iter().filter(|message| message.0 != b'E').for_each(|message| unexecuted.extend_from_slice(message.1));
        fetches_all.then(|| (text, Self { statement, parameters, formats, unexecuted: unexecuted.freeze() }))
    }
}
