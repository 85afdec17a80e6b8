//! The store's types, and its values in the binary format and in text.

use std::io::Write;

use bytes::BufMut;
use jiff::Timestamp;

use super::wire::Reader;
use crate::model::{Kind, Nanos, Value, plain_float};

pub const TEXT: u32 = 25;
pub const DATE: u32 = 1082;
pub const TIMESTAMP: u32 = 1114;
pub const TIMESTAMPTZ: u32 = 1184;
const INTERVAL: u32 = 1186;
const UUID: u32 = 2950;
/// The store counts from the year 2000.
const EPOCH_MICROS: i64 = 946_684_800_000_000;
const DAY_MICROS: i64 = 86_400_000_000;
const NEGATIVE: u16 = 0x4000;

#[derive(Clone, Copy, PartialEq)]
enum Codec {
    Bool,
    Int(u8),
    Float(u8),
    Numeric,
    Text,
    /// An integer of so many bits, in the values' own order.
    Counted(u8),
    /// Bytes that are equal exactly if the values are, and whether they are in the values' order too.
    Bytes(bool),
}

#[derive(Clone, Copy)]
pub struct Type {
    pub oid: u32,
    pub name: &'static str,
    /// The id of the type of its arrays, or 0 for an enum.
    pub array: u32,
    codec: Codec,
}

const fn of(oid: u32, name: &'static str, array: u32, codec: Codec) -> Type {
    Type { oid, name, array, codec }
}

const TYPES: [Type; 19] = [
    of(16, "bool", 1000, Codec::Bool),
    of(17, "bytea", 1001, Codec::Bytes(true)),
    of(19, "name", 1003, Codec::Text),
    of(20, "int8", 1016, Codec::Int(64)),
    of(21, "int2", 1005, Codec::Int(16)),
    of(23, "int4", 1007, Codec::Int(32)),
    of(TEXT, "text", 1009, Codec::Text),
    of(650, "cidr", 651, Codec::Bytes(false)),
    of(700, "float4", 1021, Codec::Float(32)),
    of(701, "float8", 1022, Codec::Float(64)),
    of(829, "macaddr", 1040, Codec::Bytes(true)),
    of(869, "inet", 1041, Codec::Bytes(false)),
    of(1043, "varchar", 1015, Codec::Text),
    of(DATE, "date", 1182, Codec::Counted(32)),
    of(1083, "time", 1183, Codec::Counted(64)),
    of(TIMESTAMP, "timestamp", 1115, Codec::Counted(64)),
    of(TIMESTAMPTZ, "timestamptz", 1185, Codec::Counted(64)),
    of(1700, "numeric", 1231, Codec::Numeric),
    of(UUID, "uuid", 2951, Codec::Bytes(true)),
];

impl Type {
    pub fn with_oid(oid: u32) -> Option<Self> {
        TYPES.into_iter().find(|known| known.oid == oid)
    }

    /// In either format, a value of an enum is its label.
    pub fn enumeration(oid: u32) -> Self {
        of(oid, "", 0, Codec::Bytes(false))
    }

    pub fn is_text(self) -> bool {
        self.codec == Codec::Text
    }

    pub fn kind(self, bytewise: bool) -> Kind {
        match self.codec {
            Codec::Bool => Kind::Bool,
            Codec::Int(bits) => Kind::Int { bits, signed: true },
            Codec::Float(bits) => Kind::Float { bits },
            Codec::Numeric => Kind::Decimal { scale: None, bits: 128 },
            Codec::Text => Kind::Text { bytewise },
            Codec::Counted(_) => Kind::Coded { class: self.oid.into(), ordered: true },
            Codec::Bytes(ordered) => Kind::Coded { class: self.oid.into(), ordered },
        }
    }

    /// Nothing for a `numeric` that is not finite or has over 38 digits.
    pub fn decode(self, bytes: &[u8]) -> Option<Value> {
        Some(match self.codec {
            Codec::Bool => Value::Int((u8::from_be_bytes(bytes.try_into().ok()?) != 0).into()),
            Codec::Int(16) => Value::Int(i16::from_be_bytes(bytes.try_into().ok()?).into()),
            Codec::Int(32) | Codec::Counted(32) => Value::Int(i32::from_be_bytes(bytes.try_into().ok()?).into()),
            Codec::Int(_) | Codec::Counted(_) => Value::Int(i64::from_be_bytes(bytes.try_into().ok()?).into()),
            Codec::Float(bits) => {
                let wide = || bytes.try_into().ok().map(f64::from_be_bytes);
                let number = if bits == 32 { f32::from_be_bytes(bytes.try_into().ok()?).into() } else { wide()? };
                // To the store, all NaNs are one.
                Value::Float(if number.is_nan() { f64::NAN } else { number })
            }
            Codec::Numeric => decode_numeric(Reader(bytes))?,
            Codec::Text | Codec::Bytes(_) => Value::text(bytes),
        })
    }

    /// Nothing for a value that is not of this type.
    pub fn encode(self, value: &Value, out: &mut Vec<u8>) -> Option<()> {
        match (self.codec, value) {
            (Codec::Bool, &Value::Int(truth)) => out.put_u8(truth.try_into().ok()?),
            (Codec::Int(16), &Value::Int(number)) => out.put_i16(number.try_into().ok()?),
            (Codec::Int(32) | Codec::Counted(32), &Value::Int(number)) => out.put_i32(number.try_into().ok()?),
            (Codec::Int(_) | Codec::Counted(_), &Value::Int(number)) => out.put_i64(number.try_into().ok()?),
            (Codec::Float(32), &Value::Float(number)) => out.put_f32(number as f32),
            (Codec::Float(_), &Value::Float(number)) => out.put_f64(number),
            (Codec::Numeric, _) => encode_numeric(value.to_decimal()?, out),
            (Codec::Text | Codec::Bytes(_), Value::Text(bytes)) => out.put_slice(bytes),
            _ => return None,
        }
        Some(())
    }

    /// False where the text depends on settings or on data of the store's, as that of a time does.
    pub fn can_print(self, value: &Value, has_shortest_floats: bool) -> bool {
        match (self.codec, value) {
            // Beyond this range the store writes an exponent, and not always the fewest digits.
            (Codec::Float(64), Value::Float(number)) => {
                has_shortest_floats && (*number == 0.0 || (1e-4..1e15).contains(&number.abs()))
            }
            (codec, _) => {
                matches!(codec, Codec::Bool | Codec::Int(_) | Codec::Numeric | Codec::Text) || self.array == 0
            }
        }
    }

    pub fn print(self, value: &Value, out: &mut Vec<u8>) -> Option<()> {
        match (self.codec, value) {
            (Codec::Bool, &Value::Int(truth)) => out.push(if truth == 0 { b'f' } else { b't' }),
            (Codec::Int(_), &Value::Int(number)) => out.put_slice(itoa::Buffer::new().format(number).as_bytes()),
            (Codec::Float(64), &Value::Float(number)) => out.put_slice(plain_float(number).as_bytes()),
            (Codec::Numeric, _) => {
                let (digits, scale) = value.to_decimal().map(|(digits, scale)| (digits, usize::from(scale)))?;
                write!(out, "{}{:02$}", if digits < 0 { "-" } else { "" }, digits.unsigned_abs(), scale + 1).ok()?;
                if scale > 0 {
                    out.insert(out.len() - scale, b'.');
                }
            }
            (_, Value::Text(bytes)) if self.is_text() || self.array == 0 => out.put_slice(bytes),
            _ => return None,
        }
        Some(())
    }

    /// An array in the binary format. No value is NULL.
    pub fn encode_array(self, values: &[&Value]) -> Option<Vec<u8>> {
        let (dimensions, has_nulls, first_index) = (1, 0, 1);
        let mut out =
            [dimensions, has_nulls, self.oid, values.len() as u32, first_index].map(u32::to_be_bytes).concat();
        values.iter().try_for_each(|value| sized(&mut out, |out| self.encode(value, out)))?;
        Some(out)
    }
}

/// Appends the length of what `write` appends after it.
pub fn sized(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Option<()>) -> Option<()> {
    let start = out.len();
    out.put_u32(0);
    write(out)?;
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Some(())
}

/// Groups of four digits, the first of which counts 10,000 to the power of `weight`.
fn decode_numeric(mut bytes: Reader) -> Option<Value> {
    let (count, weight, sign, scale) = (bytes.u16()?, bytes.u16()? as i16, bytes.u16()?, bytes.u16()?);
    let mut digits = 0i128;
    for place in 0..i32::from(count) {
        let (group, exponent) = (i128::from(bytes.u16()?), 4 * (i32::from(weight) - place) + i32::from(scale));
        let unit = 10i128.checked_pow(exponent.unsigned_abs())?;
        digits = digits.checked_add(if exponent < 0 { group / unit } else { group.checked_mul(unit)? })?;
    }
    let digits = [(0, digits), (NEGATIVE, -digits)].into_iter().find(|(known, _)| *known == sign)?.1;
    Some(Value::Decimal(digits, scale.try_into().ok()?))
}

fn encode_numeric((digits, scale): (i128, u8), out: &mut Vec<u8>) {
    let after_point = scale.div_ceil(4);
    let (mut rest, mut groups) = (digits.unsigned_abs(), Vec::new());
    let mut padding = 10u128.pow(4 * u32::from(after_point) - u32::from(scale));
    while rest > 0 {
        let unit = 10_000 / padding;
        groups.push((rest % unit * padding) as u16);
        (rest, padding) = (rest / unit, 1);
    }
    let weight = if digits == 0 { 0 } else { groups.len() as i16 - i16::from(after_point) - 1 };
    let groups = &groups[groups.iter().take_while(|&&group| group == 0).count()..];
    let head = [groups.len() as u16, weight as u16, if digits < 0 { NEGATIVE } else { 0 }, scale.into()];
    head.iter().chain(groups.iter().rev()).for_each(|&number| out.put_u16(number));
}

/// The instant of a date or a timestamp in the binary format. Nothing if nanoseconds cannot hold it.
pub fn instant(bytes: &[u8]) -> Option<Nanos> {
    let micros = match bytes.try_into() {
        Ok(days) => i64::from(i32::from_be_bytes(days)).checked_mul(DAY_MICROS)?,
        Err(_) => i64::from_be_bytes(bytes.try_into().ok()?),
    };
    micros.checked_add(EPOCH_MICROS)?.checked_mul(1000)
}

/// In UTC and in the ISO style, which the store reads alike under all settings.
pub fn instant_text(instant: Nanos) -> Option<String> {
    Timestamp::from_nanosecond(instant.into()).ok().map(|time| time.to_string())
}

/// A parameter as a literal of its type. Whatever it holds stays inside the quotes.
pub fn literal(oid: u32, is_binary: bool, value: Option<&[u8]>) -> Option<String> {
    let known = Type::with_oid(oid);
    let array = || TYPES.iter().find(|known| known.array == oid).map(|known| format!("_{}", known.name));
    let name = if oid == INTERVAL { "interval".into() } else { known.map(|known| known.name.into()).or_else(array)? };
    let text = match (value, oid) {
        (None, _) => return Some(format!("(NULL::{name})")),
        (Some(text), _) if !is_binary => text.to_vec(),
        (Some(time), DATE | TIMESTAMP | TIMESTAMPTZ) => instant_text(instant(time)?)?.into(),
        (Some(bytes), UUID) => format!("{:032x}", u128::from_be_bytes(bytes.try_into().ok()?)).into(),
        (Some(bytes), INTERVAL) => {
            let mut parts = Reader(bytes);
            let (micros, days, months) = (parts.u64()? as i64, parts.u32()? as i32, parts.u32()? as i32);
            format!("{months:+} months {days:+} days {micros:+} microseconds").into()
        }
        (Some(bytes), _) => match known?.decode(bytes)? {
            Value::Float(number) => format!("{number:e}").into(),
            value => {
                let mut text = Vec::new();
                known?.print(&value, &mut text).map(|()| text)?
            }
        },
    };
    let text = String::from_utf8(text).ok().filter(|text| !text.contains('\0'))?;
    Some(format!("('{}'::{name})", text.replace('\'', "''")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(2000))]
        #[test]
        fn every_numeric_reads_back(digits in any::<i128>(), shift in 1..128u32, scale in 0..40u8) {
            let mut bytes = Vec::new();
            encode_numeric((digits >> shift, scale), &mut bytes);
            prop_assert_eq!(decode_numeric(Reader(&bytes)), Some(Value::Decimal(digits >> shift, scale)));
        }
    }
}
