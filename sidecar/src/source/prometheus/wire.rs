//! Reads protobuf in place. Decoding into structs would take up to 30 times a message's size, at its sender's choice.

use crate::model::Time;

/// Snappy copies at most 64 bytes for every 3.
const GREATEST_EXPANSION: usize = 22;
pub const MOST_LABELS: usize = 4096;

/// What is wrong with a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Damage(pub &'static str);

const CUT: Damage = Damage("a protobuf message is cut short");
const MISTYPED: Damage = Damage("a protobuf field has the wrong type");

pub type Label<'a> = (&'a [u8], &'a [u8]);

#[derive(Clone, Copy)]
pub enum Field<'a> {
    Varint(u64),
    Fixed(u64),
    Bytes(&'a [u8]),
}

impl<'a> Field<'a> {
    #[inline]
    pub fn bytes(self) -> Result<&'a [u8], Damage> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(MISTYPED) }
    }

    #[inline]
    pub fn integer(self) -> Result<i64, Damage> {
        if let Self::Varint(number) = self { Ok(number as i64) } else { Err(MISTYPED) }
    }
}

#[inline]
pub fn varint(rest: &mut &[u8]) -> Result<u64, Damage> {
    match rest.split_first() {
        Some((&byte @ ..0x80, after)) => {
            *rest = after;
            Ok(byte.into())
        }
        _ => prost::encoding::decode_varint(rest).map_err(|_| CUT),
    }
}

/// Gives `take` each field of a message, with its number.
#[inline]
pub fn fields<'a, E: From<Damage>>(
    mut rest: &'a [u8],
    mut take: impl FnMut(u64, Field<'a>) -> Result<(), E>,
) -> Result<(), E> {
    while !rest.is_empty() {
        let key = varint(&mut rest)?;
        let field = match key & 7 {
            _ if key < 8 => return Err(Damage("a protobuf field has the number 0").into()),
            0 => Field::Varint(varint(&mut rest)?),
            1 => {
                let (bytes, after) = rest.split_first_chunk().ok_or(CUT)?;
                rest = after;
                Field::Fixed(u64::from_le_bytes(*bytes))
            }
            2 => {
                let length = usize::try_from(varint(&mut rest)?).map_err(|_| CUT)?;
                Field::Bytes(rest.split_off(..length).ok_or(CUT)?)
            }
            // No field that is read here has 32 bits.
            5 => Field::Bytes(rest.split_off(..4).ok_or(CUT)?),
            _ => return Err(MISTYPED.into()),
        };
        take(key >> 3, field)?;
    }
    Ok(())
}

#[inline]
pub fn label(message: &[u8]) -> Result<Label<'_>, Damage> {
    let mut label = Label::default();
    fields(message, |number, field| {
        match number {
            1 => label.0 = field.bytes()?,
            2 => label.1 = field.bytes()?,
            _ => {}
        }
        Ok(())
    })
    .map(|()| label)
}

/// Adds the next label of a series.
#[inline]
pub fn push_label<'a>(labels: &mut Vec<Label<'a>>, label: Label<'a>) -> Result<(), Damage> {
    if label.0 <= labels.last().map_or(&[][..], |last| last.0) {
        return Err(Damage("the label names of a series are empty, repeated or not sorted"));
    }
    if labels.len() == MOST_LABELS {
        return Err(Damage("a series has more than 4096 labels"));
    }
    labels.push(label);
    Ok(())
}

#[inline]
pub fn sample(message: &[u8]) -> Result<(Time, f64), Damage> {
    let mut sample = (0, 0.0);
    fields(message, |number, field| {
        match (number, field) {
            (1, Field::Fixed(bits)) => sample.1 = f64::from_bits(bits),
            (1, _) => return Err(MISTYPED),
            (2, _) => sample.0 = field.integer()?,
            _ => {}
        }
        Ok(())
    })
    .map(|()| sample)
}

/// The last value of an integer field, or 0.
pub fn integer(message: &[u8], wanted: u64) -> Result<i64, Damage> {
    let mut found = 0;
    fields(message, |number, field| {
        found = if number == wanted { field.integer()? } else { found };
        Ok(())
    })
    .map(|()| found)
}

pub fn histogram_time(message: &[u8]) -> Result<Time, Damage> {
    integer(message, 15)
}

const NOT_SNAPPY: Damage = Damage("the body is not a snappy block");

/// The size that a snappy block states, if it can be true.
pub fn inflated_size(block: &[u8]) -> Result<usize, Damage> {
    let size = snap::raw::decompress_len(block).ok();
    size.filter(|&size| size <= block.len().saturating_mul(GREATEST_EXPANSION)).ok_or(NOT_SNAPPY)
}

pub fn inflate(block: &[u8]) -> Result<Vec<u8>, Damage> {
    inflated_size(block)?;
    snap::raw::Decoder::new().decompress_vec(block).map_err(|_| NOT_SNAPPY)
}

/// Writing and damaging messages, for the tests of their decoders.
#[cfg(test)]
pub mod testing {
    use proptest::prelude::*;
    use prost::encoding::encode_varint;

    pub fn integer(number: u64, value: i64) -> Vec<u8> {
        let mut out = Vec::new();
        [number << 3, value as u64].into_iter().for_each(|part| encode_varint(part, &mut out));
        out
    }

    pub fn nested(number: u64, content: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        [number << 3 | 2, content.len() as u64].into_iter().for_each(|part| encode_varint(part, &mut out));
        [&out, content].concat()
    }

    pub fn label(name: &str, value: &str) -> Vec<u8> {
        nested(1, &[nested(1, name.as_bytes()), nested(2, value.as_bytes())].concat())
    }

    pub fn sample(time: i64, value: f64) -> Vec<u8> {
        nested(2, &[&[9][..], &value.to_le_bytes(), &integer(2, time)].concat())
    }

    pub fn deflated(plain: &[u8]) -> Vec<u8> {
        snap::raw::Encoder::new().compress_vec(plain).unwrap()
    }

    /// A few places, each with a kind of damage and a byte.
    pub fn damages() -> impl Strategy<Value = Vec<(prop::sample::Index, u8, u8)>> {
        prop::collection::vec((any::<prop::sample::Index>(), 0..5u8, any::<u8>()), 1..4)
    }

    pub fn damaged(mut bytes: Vec<u8>, damages: &[(prop::sample::Index, u8, u8)]) -> Vec<u8> {
        for &(place, kind, byte) in damages {
            let place = place.index(bytes.len() + 1);
            match kind {
                0 => bytes.iter_mut().skip(place).take(1).for_each(|old| *old ^= 1 << (byte % 8)),
                1 => bytes.iter_mut().skip(place).take(usize::from(byte % 12)).for_each(|old| *old = 0xff),
                2 => bytes.insert(place, byte),
                3 => drop(bytes.drain(place..bytes.len().min(place + usize::from(byte % 8)))),
                _ => bytes.truncate(place),
            }
        }
        bytes
    }
}
