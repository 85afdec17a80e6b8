//! Typed, nullable columns, as SQL sees them.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// SQL's times are nanoseconds since the Unix epoch, in a [`Slice`](super::Slice) too.
pub type Nanos = i64;
pub const SECOND: Nanos = 1_000_000_000;
/// The end of a window that has none.
pub const FOREVER: Nanos = Nanos::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// The type of a bare `NULL`.
    Nothing,
    Bool,
    Int {
        bits: u8,
        signed: bool,
    },
    Float {
        bits: u8,
    },
    /// Without a scale, each value has its own.
    Decimal {
        scale: Option<u8>,
        /// Of the integer that holds its digits.
        bits: u8,
    },
    /// Unless it is `bytewise`, only the store can order it.
    Text {
        bytewise: bool,
    },
    /// Held in the store's own encoding and never computed with: times, dates, enums, addresses. Values compare only
    /// within one `class`, which the source numbers.
    Coded {
        class: u64,
        ordered: bool,
    },
    List,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ColumnType {
    pub kind: Kind,
    pub nullable: bool,
}

/// A `Bool` is the `Int` 0 or 1. Two values are equal if they are written alike: NaN is itself, and 1.0 is not 1.00.
#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Null,
    Int(i128),
    Float(f64),
    /// Digits, and how many of them follow the point.
    Decimal(i128, u8),
    Text(Arc<[u8]>),
    List(Arc<[Value]>),
}

#[derive(Clone, Debug)]
pub struct Column {
    pub of: ColumnType,
    pub values: Vec<Value>,
}

#[derive(Clone, Debug, Default)]
pub struct Table {
    pub columns: Vec<Arc<Column>>,
    pub rows: usize,
}

impl Kind {
    pub const INT64: Self = Self::Int { bits: 64, signed: true };
    pub const FLOAT64: Self = Self::Float { bits: 64 };

    pub fn is_number(self) -> bool {
        matches!(self, Self::Int { .. } | Self::Float { .. } | Self::Decimal { .. })
    }

    pub fn is_ordered(self) -> bool {
        !matches!(self, Self::Text { bytewise: false } | Self::Coded { ordered: false, .. } | Self::List)
    }

    pub fn or_null(self, nullable: bool) -> ColumnType {
        ColumnType { kind: self, nullable }
    }
}

impl ColumnType {
    /// What stands for no value: NULL if the type has it, else its zero. Only the store knows that of a coded type.
    pub fn filler(self) -> Option<Value> {
        Some(match self.kind {
            _ if self.nullable => Value::Null,
            Kind::Bool | Kind::Int { .. } => Value::Int(0),
            Kind::Float { .. } => Value::Float(0.0),
            Kind::Decimal { scale, .. } => Value::Decimal(0, scale.unwrap_or(0)),
            Kind::Text { .. } => Value::text(""),
            Kind::List => Value::List([].into()),
            Kind::Nothing | Kind::Coded { .. } => return None,
        })
    }
}

impl Value {
    pub fn text(text: impl AsRef<[u8]>) -> Self {
        Self::Text(text.as_ref().into())
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_nan(&self) -> bool {
        matches!(self, Self::Float(number) if number.is_nan())
    }

    pub fn is_true(&self) -> bool {
        self.to_float().is_some_and(|number| number != 0.0)
    }

    pub fn to_int(&self) -> Option<i128> {
        if let Self::Int(number) = *self { Some(number) } else { None }
    }

    pub fn to_float(&self) -> Option<f64> {
        match *self {
            Self::Int(number) => Some(i64::try_from(number).map_or_else(|_| number as f64, |small| small as f64)),
            Self::Float(number) => Some(number),
            Self::Decimal(digits, scale) => Some(digits as f64 / 10f64.powi(scale.into())),
            _ => None,
        }
    }

    /// The digits and the scale of an exact number.
    pub fn to_decimal(&self) -> Option<(i128, u8)> {
        match *self {
            Self::Int(number) => Some((number, 0)),
            Self::Decimal(digits, scale) => Some((digits, scale)),
            _ => None,
        }
    }

    /// The digits of two exact numbers at the greater of their scales.
    pub fn aligned(&self, other: &Self) -> Option<(i128, i128, u8)> {
        let (left, right) = (self.to_decimal()?, other.to_decimal()?);
        let scale = left.1.max(right.1);
        let widen = |(digits, own): (i128, u8)| digits.checked_mul(10i128.checked_pow((scale - own).into())?);
        Some((widen(left)?, widen(right)?, scale))
    }

    /// Nothing for NULL, NaN and values of unlike kinds.
    #[inline]
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(left), Self::Int(right)) => Some(left.cmp(right)),
            (Self::Text(left), Self::Text(right)) => Some(left.cmp(right)),
            (Self::Float(_), _) | (_, Self::Float(_)) => self.to_float()?.partial_cmp(&other.to_float()?),
            _ => self.aligned(other).map(|(left, right, _)| left.cmp(&right)).or_else(|| {
                // The one with the lesser scale overflowed, so it is further from zero.
                let (left, right) = (self.to_decimal()?, other.to_decimal()?);
                Some(match (left.0.signum(), right.0.signum()) {
                    (one, other) if one != other || one == 0 => one.cmp(&other),
                    (sign, _) if (left.1 < right.1) == (sign > 0) => Ordering::Greater,
                    _ => Ordering::Less,
                })
            }),
        }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) => text.len() + 24,
                Self::List(items) => items.iter().map(Self::bytes).sum(),
                _ => 0,
            }
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Int(left), Self::Int(right)) => left == right,
            (Self::Float(left), Self::Float(right)) => left.to_bits() == right.to_bits(),
            (Self::Decimal(..), Self::Decimal(..)) => self.to_decimal() == other.to_decimal(),
            (Self::Text(left), Self::Text(right)) => left == right,
            (Self::List(left), Self::List(right)) => left == right,
            _ => false,
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Digests name cached results, so unequal values must differ here.
        std::mem::discriminant(self).hash(state);
        match self {
            Self::Null => {}
            Self::Int(number) => number.hash(state),
            Self::Decimal(digits, scale) => (digits, scale).hash(state),
            Self::Float(number) => number.to_bits().hash(state),
            Self::Text(text) => text.hash(state),
            Self::List(items) => items.hash(state),
        }
    }
}

impl Column {
    pub fn new(of: ColumnType, values: Vec<Value>) -> Arc<Self> {
        Arc::new(Self { of, values })
    }

    /// These rows, in this order.
    pub fn take(&self, rows: &[usize]) -> Arc<Self> {
        Self::new(self.of, rows.iter().map(|&row| self.values[row].clone()).collect())
    }
}

impl Table {
    pub fn new(columns: Vec<Arc<Column>>) -> Self {
        Self { rows: columns.first().map_or(0, |column| column.values.len()), columns }
    }

    /// These rows, in this order.
    pub fn take(&self, rows: &[usize]) -> Self {
        Self { columns: self.columns.iter().map(|column| column.take(rows)).collect(), rows: rows.len() }
    }

    pub fn bytes(&self) -> usize {
        self.columns.iter().flat_map(|column| &column.values).map(Value::bytes).sum()
    }
}
