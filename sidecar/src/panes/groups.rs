//! The partial aggregates of some groups in one slice of time.

use std::ops::Range;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Weigh, dictionary};
use crate::model::{Nanos, Slice, Value};

const NULL: u64 = Packed::NULL;

#[derive(Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct GroupPane {
    pub ids: Vec<u32>,
    pub measures: Vec<Packed>,
    /// For an edge, the ascending time of each row.
    pub times: Vec<Nanos>,
}

#[derive(Deserialize)]
struct Unchecked(Vec<u32>, Vec<Packed>, Vec<Nanos>);

impl TryFrom<Unchecked> for GroupPane {
    type Error = &'static str;

    fn try_from(Unchecked(ids, measures, times): Unchecked) -> Result<Self, Self::Error> {
        let length = |column: &Packed| match column {
            Packed::Ints(words) | Packed::Floats(words) => words.len(),
            Packed::Values(values) => values.len(),
        };
        let is_even = measures.iter().all(|it| length(it) == ids.len()) && [0, ids.len()].contains(&times.len());
        is_even.then_some(Self { ids, measures, times }).ok_or("columns of several lengths")
    }
}

/// A column, in eight bytes for each value if they all fit.
#[derive(Serialize, Deserialize)]
pub enum Packed {
    Ints(Vec<u64>),
    Floats(Vec<u64>),
    Values(#[serde(serialize_with = "write_values", deserialize_with = "read_values")] Vec<Value>),
}

fn write_values<S: Serializer>(values: &[Value], serializer: S) -> Result<S::Ok, S::Error> {
    let mut bytes = Vec::new();
    values.iter().for_each(|value| dictionary::encode(value, &mut bytes));
    serializer.serialize_bytes(&bytes)
}

fn read_values<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Vec<Value>, D::Error> {
    let (mut rest, mut values) = (<&[u8]>::deserialize(deserializer)?, Vec::new());
    while !rest.is_empty() {
        dictionary::skip(&mut { rest }, 0).ok_or_else(|| D::Error::custom("a broken value"))?;
        values.push(dictionary::decode(&mut rest));
    }
    Ok(values)
}

impl Packed {
    /// Stands for NULL in a column of words. As a float it is a NaN that no arithmetic gives.
    pub const NULL: u64 = 0x7ff4_5d1e_9c3a_7b21;

    pub fn new<'a>(values: impl Iterator<Item = &'a Value> + Clone) -> Self {
        let words = |word: fn(&Value) -> Option<u64>| {
            let word = |value: &Value| if value.is_null() { Some(NULL) } else { word(value).filter(|&w| w != NULL) };
            values.clone().map(word).collect::<Option<Vec<_>>>().map(|mut words| {
                words.shrink_to_fit();
                words
            })
        };
        let ints = words(|value| Some(i64::try_from(value.to_int()?).ok()? as u64)).map(Self::Ints);
        let floats = || words(|value| if let Value::Float(number) = value { Some(number.to_bits()) } else { None });
        ints.or_else(|| floats().map(Self::Floats)).unwrap_or_else(|| Self::Values(values.cloned().collect()))
    }

    /// Gives `take` each of these rows that is not NULL.
    #[inline]
    pub fn each(&self, rows: Range<usize>, mut take: impl FnMut(usize, &Value)) {
        // A number owns nothing, so the call that would drop it is spared.
        let mut lend = |row, value| take(row, &std::mem::ManuallyDrop::new(value));
        match self {
            Self::Ints(words) => {
                rows.filter(|&row| words[row] != NULL).for_each(|row| lend(row, Value::Int((words[row] as i64).into())))
            }
            Self::Floats(words) => rows
                .filter(|&row| words[row] != NULL)
                .for_each(|row| lend(row, Value::Float(f64::from_bits(words[row])))),
            Self::Values(values) => rows.filter(|&row| !values[row].is_null()).for_each(|row| take(row, &values[row])),
        }
    }

    #[inline]
    pub fn get(&self, row: usize) -> Value {
        match self {
            Self::Ints(words) | Self::Floats(words) if words[row] == NULL => Value::Null,
            Self::Ints(words) => Value::Int((words[row] as i64).into()),
            Self::Floats(words) => Value::Float(f64::from_bits(words[row])),
            Self::Values(values) => values[row].clone(),
        }
    }
}

impl GroupPane {
    pub fn rows(&self) -> Range<usize> {
        0..self.ids.len()
    }

    /// These rows of a pane that is no edge.
    pub fn take(&self, rows: &[usize]) -> Self {
        let taken = |column: &Packed| match column {
            Packed::Ints(words) => Packed::Ints(rows.iter().map(|&row| words[row]).collect()),
            Packed::Floats(words) => Packed::Floats(rows.iter().map(|&row| words[row]).collect()),
            Packed::Values(values) => Packed::Values(rows.iter().map(|&row| values[row].clone()).collect()),
        };
        let ids = rows.iter().map(|&row| self.ids[row]).collect();
        Self { ids, measures: self.measures.iter().map(taken).collect(), times: Vec::new() }
    }

    /// The rows of an edge that are in a window.
    pub fn within(&self, window: Slice) -> Range<usize> {
        let before = |bound| self.times.partition_point(|&time| time < bound);
        before(window.start)..before(window.end)
    }
}

impl Weigh for GroupPane {
    fn bytes(&self) -> usize {
        let column = |column: &Packed| match column {
            Packed::Ints(words) | Packed::Floats(words) => size_of_val(&**words),
            Packed::Values(values) => values.iter().map(Value::bytes).sum(),
        };
        size_of_val(&*self.ids) + size_of_val(&*self.times) + self.measures.iter().map(column).sum::<usize>()
    }
}
