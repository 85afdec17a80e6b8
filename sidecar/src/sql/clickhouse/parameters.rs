//! Writes values and names into ClickHouse's SQL so that they stay what they are.

use std::fmt::Write;

use sqlparser::tokenizer::Token;

use super::{Base, ClickHouse, DataType};
use crate::model::{Reason, Result};
use crate::sql::tokenize;

fn enclosed(bytes: &[u8], quote: char) -> String {
    let mut text = String::from(quote);
    for &byte in bytes {
        let is_plain = (b' '..=b'~').contains(&byte) && byte != b'\\' && char::from(byte) != quote;
        let _ = if is_plain { text.write_char(byte.into()) } else { write!(text, "\\x{byte:02x}") };
    }
    text + quote.encode_utf8(&mut [0; 4])
}

pub fn quoted(text: impl AsRef<[u8]>) -> String {
    enclosed(text.as_ref(), '\'')
}

pub fn quoted_name(name: &str) -> String {
    enclosed(name.as_bytes(), '`')
}

/// The text with each `{name:Type}` as a cast of its value.
pub fn bind_parameters(text: &str, value_of: impl Fn(&str) -> Option<String>) -> Result<String> {
    if !text.contains('{') {
        return Ok(text.into());
    }
    let (tokens, mut bound, mut from) = (tokenize(text, &ClickHouse::default())?, String::new(), 0);
    for (place, (_, open)) in tokens.iter().enumerate().filter(|(_, token)| token.0 == Token::LBrace) {
        let close = &tokens[place..].iter().find(|token| token.0 == Token::RBrace).ok_or(Reason::Unparsed)?.1;
        let (name, type_name) = text[open.end..close.start].split_once(':').ok_or(Reason::Unsupported)?;
        // The store reads a value as a field of TabSeparated, in which these have a meaning.
        let value = value_of(name.trim()).filter(|value| !value.contains(['\\', '\t', '\n', '\r']));
        let (value, type_name) = (value.ok_or(Reason::Unsupported)?, type_name.trim());
        let casts_alike =
            |of: DataType| !of.nullable && (of.base == Base::String || !value.is_empty() && value.trim() == value);
        bound += text.get(from..open.start).ok_or(Reason::Unparsed)?;
        bound += &match type_name {
            "Identifier" => quoted_name(&value),
            _ if DataType::parse(type_name).is_some_and(casts_alike) => {
                format!(" CAST({} AS {type_name})", quoted(&value))
            }
            _ => return Err(Reason::Unsupported),
        };
        from = close.end;
    }
    Ok(bound + &text[from..])
}

/// The text with `stand_in` for each call of one of `names`, and the names that were called.
pub fn rename_calls(text: &str, names: &[String], stand_in: &str) -> Result<(String, Vec<String>)> {
    let (mut renamed, mut called, mut from) = (String::new(), Vec::new(), 0);
    if names.iter().any(|name| text.contains(name)) {
        for pair in tokenize(text, &ClickHouse::default())?.windows(2) {
            let range = pair[0].1.clone();
            if let Some(name) = names.iter().find(|name| **name == text[range.clone()] && pair[1].0 == Token::LParen) {
                renamed.extend([&text[from..range.start], stand_in]);
                called.extend(Some(name.clone()).filter(|name| !called.contains(name)));
                from = range.end;
            }
        }
    }
    Ok((renamed + &text[from..], called))
}
