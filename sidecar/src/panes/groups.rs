//! The partial aggregates of some groups in one slice of time.

use std::ops::Range;

use super::Weigh;
use crate::model::{Nanos, Slice, Value};

/// Stands for NULL in a column of words. As a float it is a NaN that no arithmetic gives.
const NULL: u64 = 0x7ff4_5d1e_9c3a_7b21;

pub struct GroupPane {
    pub ids: Vec<u32>,
    pub measures: Vec<Packed>,
    /// For an edge, the ascending time of each row.
    pub times: Vec<Nanos>,
}

/// A column, in eight bytes for each value if they all fit.
pub enum Packed {
    Ints(Vec<u64>),
    Floats(Vec<u64>),
    Values(Vec<Value>),
}

impl Packed {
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

    pub fn get(&self, row: usize) -> Value {
        let mut found = Value::Null;
        self.each(row..row + 1, |_, value| found = value.clone());
        found
    }
}

impl GroupPane {
    pub fn rows(&self) -> Range<usize> {
        0..self.ids.len()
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
