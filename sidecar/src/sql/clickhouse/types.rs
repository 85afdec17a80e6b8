//! The ClickHouse types that Transom can hold and write.

use std::hash::BuildHasher;

use crate::model::{ColumnType, Kind, Nanos, SECOND};

/// The classes of coded types below this have 0 as their default.
pub(super) const ZEROED_CLASSES: u64 = 32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    Nothing,
    Bool,
    Int {
        bytes: usize,
        signed: bool,
    },
    Float {
        bytes: usize,
    },
    Decimal {
        bytes: usize,
        scale: u8,
    },
    String,
    FixedString(usize),
    Date,
    Date32,
    /// With its zone, if it names one.
    DateTime(Option<String>),
    DateTime64(u32, Option<String>),
    Enum {
        bytes: usize,
        names: Vec<(i128, String)>,
    },
    Ipv4,
    Ipv6,
    Uuid,
    Array(Box<DataType>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DataType {
    pub base: Base,
    pub nullable: bool,
    pub low_cardinality: bool,
}

fn unquoted(text: &str) -> Option<String> {
    Some(text.trim().strip_prefix('\'')?.strip_suffix('\'').filter(|name| !name.contains(['\\', '\'']))?.into())
}

impl DataType {
    /// Reads a name as the store prints it.
    pub fn parse(name: &str) -> Option<Self> {
        let (head, inner) = name.strip_suffix(')').and_then(|open| open.split_once('(')).unwrap_or((name, ""));
        let (first, second) = inner.split_once(',').map_or((inner, None), |(first, rest)| (first, Some(rest.trim())));
        let bytes =
            |bits: &str| ["8", "16", "32", "64"].iter().position(|known| *known == bits).map(|power| 1 << power);
        let base = match head {
            _ if name.matches('(').count() > 40 => return None,
            "Nullable" => return Some(Self { nullable: true, ..Self::parse(inner)? }),
            "LowCardinality" => return Some(Self { low_cardinality: true, ..Self::parse(inner)? }),
            "Array" => Base::Array(Self::parse(inner).filter(|item| !item.low_cardinality)?.into()),
            "Nothing" => Base::Nothing,
            "Bool" => Base::Bool,
            "Float32" => Base::Float { bytes: 4 },
            "Float64" => Base::Float { bytes: 8 },
            "String" => Base::String,
            "FixedString" => Base::FixedString(inner.parse().ok().filter(|&bytes| bytes > 0)?),
            "Date" => Base::Date,
            "Date32" => Base::Date32,
            "DateTime" if inner.is_empty() => Base::DateTime(None),
            "DateTime" => Base::DateTime(Some(unquoted(inner)?)),
            "DateTime64" => {
                let zone = if let Some(zone) = second { Some(unquoted(zone)?) } else { None };
                Base::DateTime64(first.parse().ok().filter(|&digits| digits <= 9)?, zone)
            }
            "Decimal" => {
                let (precision, scale) =
                    (first.parse::<u8>().ok()?, second?.parse().ok().filter(|&scale| scale <= 38)?);
                Base::Decimal { bytes: 4 << [9, 18, 38].iter().position(|&most| precision <= most)?, scale }
            }
            "Enum8" | "Enum16" => {
                let member =
                    |text: &str| text.rsplit_once(" = ").and_then(|(name, code)| code.parse().ok().zip(unquoted(name)));
                Base::Enum { bytes: bytes(&head[4..])?, names: inner.split(", ").map(member).collect::<Option<_>>()? }
            }
            "IPv4" => Base::Ipv4,
            "IPv6" => Base::Ipv6,
            "UUID" => Base::Uuid,
            _ => {
                let (signed, rest) = head.strip_prefix('U').map_or((true, head), |rest| (false, rest));
                Base::Int { bytes: bytes(rest.strip_prefix("Int")?)?, signed }
            }
        };
        Some(Self { base, nullable: false, low_cardinality: false })
    }

    pub fn column_type(&self) -> ColumnType {
        let coded = |class| Kind::Coded { class, ordered: self.base != Base::Uuid };
        let kind = match self.base {
            Base::Nothing => Kind::Nothing,
            Base::Bool => Kind::Bool,
            Base::Int { bytes, signed } => Kind::Int { bits: 8 * bytes as u8, signed },
            Base::Float { bytes } => Kind::Float { bits: 8 * bytes as u8 },
            Base::Decimal { scale, bytes } => Kind::Decimal { scale: Some(scale), bits: 8 * bytes as u8 },
            Base::String => Kind::Text { bytewise: true },
            Base::Array(_) => Kind::List,
            Base::DateTime64(digits, _) => coded(digits.into()),
            Base::DateTime(_) => coded(10),
            Base::Date => coded(11),
            Base::Ipv4 => coded(12),
            _ => coded(foldhash::quality::FixedState::default().hash_one(&self.base) | ZEROED_CLASSES),
        };
        kind.or_null(self.nullable)
    }

    /// The width and the signedness of a type that is an integer on the wire.
    pub fn as_integer(&self) -> Option<(usize, bool)> {
        Some(match self.base {
            Base::Bool => (1, false),
            Base::Int { bytes, signed } => (bytes, signed),
            Base::Decimal { bytes, .. } | Base::Enum { bytes, .. } => (bytes, true),
            Base::Date => (2, false),
            Base::Date32 => (4, true),
            Base::DateTime(_) | Base::Ipv4 => (4, false),
            Base::DateTime64(..) => (8, true),
            _ => return None,
        })
    }

    /// For a type of instants, how long its unit is.
    pub fn tick(&self) -> Option<Nanos> {
        match self.base {
            Base::DateTime(_) => Some(SECOND),
            Base::DateTime64(digits, _) => Some(SECOND / 10i64.pow(digits)),
            _ => None,
        }
    }
}
