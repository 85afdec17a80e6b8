//! Writes single values as ClickHouse's text formats do. Nothing is written of a value that does not fit its type.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::binary::integer;
use crate::model::{Value, write_float};
use crate::sql::clickhouse::{Base, DataType, zone};

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Tabs,
    Csv,
    Json {
        quotes_integers: bool,
    },
    /// As in SQL, which is how the items of an array are written.
    Quoted,
}

pub fn string(bytes: &[u8], style: Style, out: &mut Vec<u8>) -> Option<()> {
    if let Style::Json { .. } = style {
        // The formats differ on bytes that are no UTF-8.
        return json_string(str::from_utf8(bytes).ok()?, out);
    }
    let quote = [(Style::Csv, b'"'), (Style::Quoted, b'\'')].iter().find(|known| known.0 == style).map(|known| known.1);
    out.extend(quote);
    for &byte in bytes {
        match b"\x08\x0c\n\r\t\0\\'".iter().position(|&special| special == byte) {
            _ if style == Style::Csv => out.extend(std::iter::repeat_n(byte, 1 + usize::from(byte == b'"'))),
            Some(place) => out.extend([b'\\', b"bfnrt0\\'"[place]]),
            None => out.push(byte),
        }
    }
    out.extend(quote);
    Some(())
}

fn json_string(text: &str, out: &mut Vec<u8>) -> Option<()> {
    out.push(b'"');
    for character in text.chars() {
        match "\x08\x0c\n\r\t\\/\"".find(character) {
            Some(place) => out.extend([b'\\', b"bfnrt\\/\""[place]]),
            None if matches!(character, ..' ' | '\u{2028}' | '\u{2029}') => {
                write!(out, "\\u{:04X}", character as u32).ok()?
            }
            None => out.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    out.push(b'"');
    Some(())
}

fn float(number: f64, is_single: bool, style: Style, out: &mut Vec<u8>) -> Option<()> {
    let is_plain =
        |magnitude| magnitude == 0.0 || (if is_single { 1e-6f32.into() } else { 1e-6 }..1e21).contains(&magnitude);
    match (is_single, is_plain(number.abs())) {
        _ if !number.is_finite() && matches!(style, Style::Json { .. }) => out.extend(b"null"),
        _ if number.is_nan() => out.extend(b"nan"),
        (true, true) => write!(out, "{}", number as f32).ok()?,
        (true, false) => write!(out, "{:e}", number as f32).ok()?,
        (false, true) => write_float(number, out),
        (false, false) => write!(out, "{number:e}").ok()?,
    }
    Some(())
}

fn decimal(digits: i128, scale: u8, out: &mut Vec<u8>) -> Option<()> {
    let (unit, magnitude) = (10u128.pow(scale.into()), digits.unsigned_abs());
    let text = format!("{}.{:02$}", magnitude / unit, magnitude % unit, scale.into());
    write!(out, "{}{}", if digits < 0 { "-" } else { "" }, text.trim_end_matches('0').trim_end_matches('.')).ok()
}

pub fn uuid(number: u128) -> String {
    let hex = format!("{number:032x}");
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// The zone in which a type's values are written. `usual` is that of the session.
pub fn zone_of(of: &DataType, usual: Option<&TimeZone>) -> Option<TimeZone> {
    match &of.base {
        Base::DateTime(Some(name)) | Base::DateTime64(_, Some(name)) => zone(name),
        Base::Array(item) => zone_of(item, usual),
        _ => usual.cloned(),
    }
}

pub fn value(value: &Value, of: &DataType, zone: Option<&TimeZone>, style: Style, out: &mut Vec<u8>) -> Option<()> {
    let is_json = matches!(style, Style::Json { .. });
    let civil = |seconds: i128, zone: &TimeZone| Some(zone.to_datetime(Timestamp::from_second(seconds as i64).ok()?));
    let time = |seconds| Some(civil(seconds, zone?)?.strftime("%Y-%m-%d %H:%M:%S").to_string());
    let text = match (value, &of.base, integer(value, of)) {
        (Value::Null, ..) if of.nullable => {
            return out
                .write_all(if is_json {
                    b"null"
                } else if style == Style::Quoted {
                    b"NULL"
                } else {
                    b"\\N"
                })
                .ok();
        }
        (Value::Float(number), Base::Float { bytes }, _) => return float(*number, *bytes == 4, style, out),
        (Value::Text(text), Base::String | Base::FixedString(_), _) => return string(text, style, out),
        (Value::List(items), Base::Array(item), _) => {
            let mut list = vec![b'['];
            for (place, value) in items.iter().enumerate() {
                list.extend((place > 0).then_some(b','));
                self::value(value, item, zone, if is_json { style } else { Style::Quoted }, &mut list)?;
            }
            list.push(b']');
            return if style == Style::Csv { string(&list, style, out) } else { out.write_all(&list).ok() };
        }
        (_, Base::Bool, Some(number)) => return write!(out, "{}", number != 0).ok(),
        (_, Base::Decimal { scale, .. }, Some(digits)) => return decimal(digits, *scale, out),
        (_, Base::Int { bytes: 8, .. }, Some(number)) if style == (Style::Json { quotes_integers: true }) => {
            number.to_string()
        }
        (_, Base::Int { .. }, Some(number)) => {
            return out.write_all(itoa::Buffer::new().format(number).as_bytes()).ok();
        }
        (_, Base::Date | Base::Date32, Some(days)) => civil(days * 86_400, &TimeZone::UTC)?.date().to_string(),
        (_, Base::DateTime(_) | Base::DateTime64(0, _), Some(seconds @ 0..)) => time(seconds)?,
        (_, &Base::DateTime64(digits, _), Some(ticks @ 0..)) => {
            format!("{}.{:02$}", time(ticks / 10i128.pow(digits))?, ticks % 10i128.pow(digits), digits as usize)
        }
        (_, Base::Enum { names, .. }, Some(code)) => names.iter().find(|member| member.0 == code)?.1.clone(),
        (_, Base::Ipv4, Some(number)) => Ipv4Addr::from(number as u32).to_string(),
        (Value::Text(bytes), Base::Ipv6, _) => {
            // The store writes the last 32 bits of these as an IPv4 address.
            let address = Ipv6Addr::from(*bytes.first_chunk::<16>()?);
            (!(2..1 << 32).contains(&address.to_bits())).then(|| address.to_string())?
        }
        (Value::Text(bytes), Base::Uuid, _) => uuid(u128::from_le_bytes(*bytes.first_chunk()?).rotate_left(64)),
        _ => return None,
    };
    string(text.as_bytes(), style, out)
}
